#include "harness/run/rows.h"

#include "harness/ladder/bounds/probe.h"
#include "reference/tensor/simd.h"

enum { WORST_ROWS = 6 };

typedef struct {
    const QcCheck *check;
    const QcSegment *segment;
    int64_t length;
    bool *chosen;
    int count;
} Choice;

static bool is_padding(const Choice *choice, int64_t row) {
    const QcPadding *padding = &choice->check->padding;
    return choice->length == padding->length && !qc_padding_is_real(padding, 0, row);
}

static void choose(Choice *choice, int64_t row) {
    choice->count += !choice->chosen[row];
    choice->chosen[row] = true;
}

/* They set a dynamic quantizer's scale, padding or not. In an attention, padded queries mean nothing. */
static void choose_extremes(Choice *choice, const QcTensor *input) {
    size_t width = (size_t)qc_dim_from_end(input->shape, 1);
    bool attends = choice->check->roles[choice->segment->reference_value].attention != QC_NONE;
    g_autofree double *values = g_new(double, width + 1);
    double low = INFINITY, high = -INFINITY;
    int64_t lowest = 0, highest = 0;
    for (size_t first = 0; !attends && first < input->count; first += width) {
        int64_t row = (int64_t)(first / width) % choice->length;
        qc_tensor_read(input, first, width, values);
        for (size_t i = 0; i < width; i++) {
            if (G_UNLIKELY(values[i] < low))
                low = values[i], lowest = row;
            if (G_UNLIKELY(values[i] > high))
                high = values[i], highest = row;
        }
    }
    if (!attends) {
        choose(choice, lowest);
        choose(choice, highest);
    }
}

static void choose_worst(Choice *choice, const QcTensor *expected, const QcTensor *actual) {
    size_t width = (size_t)qc_dim_from_end(expected->shape, 1);
    QcQparams qparams = choice->segment->view.qparams;
    g_autofree double *errors = g_new0(double, choice->length);
#pragma omp parallel if (expected->count > QC_PARALLEL_ELEMENTS)
    {
        g_autofree double *values = g_new(double, 2 * width + 1);
        QcTensor ours = {QC_F64, .count = width, values}, theirs = {QC_F64, .count = width, values + width};
#pragma omp for
        for (int64_t row = 0; row < choice->length; row++) {
            for (size_t first = row * width; first < expected->count; first += choice->length * width) {
                qc_tensor_read(expected, first, width, ours.data);
                qc_tensor_read(actual, first, width, theirs.data);
                qc_dequantize_doubles(theirs.data, width, qparams.scale, qparams.zero_point);
                errors[row] += qc_distance(&ours, &theirs);
            }
        }
    }
    for (int i = 0; i < WORST_ROWS; i++) {
        int64_t worst = QC_NONE;
        for (int64_t row = 0; row < choice->length; row++)
            if (!choice->chosen[row] && !is_padding(choice, row) &&
                (worst == QC_NONE || errors[row] > errors[worst]))
                worst = row;
        if (worst != QC_NONE)
            choose(choice, worst);
    }
}

/* The rest are spread evenly over the real rows, the first and the last among them. */
static GArray *complete(Choice *choice) {
    g_autoptr(GArray) real = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (int64_t row = 0; row < choice->length; row++)
        g_array_append_vals(real, &row, !is_padding(choice, row) && !choice->chosen[row]);
    int64_t wanted = MIN(QC_REPLAYED_ROWS - choice->count, (int64_t)real->len);
    for (int64_t i = 0; i < wanted; i++)
        choose(choice, g_array_index(real, int64_t, i * (real->len - 1) / MAX(wanted - 1, 1)));
    GArray *rows = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (int64_t row = 0; row < choice->length; row++)
        g_array_append_vals(rows, &row, choice->chosen[row]);
    return rows;
}

/* The rows of a product's right operand are summed over, as an attention's values are. */
static bool has_rows(const Choice *choice, int value, const QcTensor *tensor) {
    const QcGraph *source = choice->segment->source;
    int own = qc_graph_find_value(source, choice->check->pipeline->reference->values[value]->name);
    for (int n = 0; own != QC_NONE && n < source->n_nodes; n++)
        if (qc_node_has(source->nodes[n], QC_OP_MATRIX) && source->nodes[n]->inputs[1] == own)
            return false;
    return tensor->shape.rank >= 2 && qc_dim_from_end(tensor->shape, 2) == choice->length;
}

static bool gives_its_rows(const QcTensor *part, const QcTensor *whole, const GArray *rows) {
    g_autoptr(QcTensor) picked = qc_pick_rows(whole, rows);
    g_autoptr(QcTensor) wanted = qc_tensor_cast(picked, QC_F64);
    g_autoptr(QcTensor) given = part ? qc_tensor_cast(part, QC_F64) : NULL;
    return qc_distance(wanted, given) <= pow(qc_format(QC_F16)->epsilon, 2) * qc_energy(wanted);
}

static GArray *inputs_of(const QcCheck *check, const QcSegment *segment) {
    GArray *values = g_array_new(FALSE, FALSE, sizeof(int));
    for (int i = 0; i < segment->source->n_inputs; i++)
        g_array_append_vals(
            values,
            (int[]){qc_graph_find_value(check->pipeline->reference,
                                        segment->source->values[segment->source->inputs[i]]->name)},
            1);
    for (guint i = 0; i < segment->inputs->len; i++) {
        int twin = check->pairing->twin[g_array_index(segment->inputs, int, i)];
        g_array_append_vals(values, &twin,
                            qc_ids_find((int *)values->data, (int)values->len, twin) == QC_NONE);
    }
    return values;
}

QcRowCut qc_cut_rows(QcPass *pass, const QcSegment *segment, const QcFrame *floats, const QcTensor *actual) {
    const QcCheck *check = pass->check;
    const QcTensor *expected = floats->at[segment->reference_value];
    int64_t length = qc_dim_from_end(expected->shape, 2);
    if (!check->job->workload.is_heavy || pass->batch.rows != 1 || length <= 2 * QC_REPLAYED_ROWS ||
        expected->count == 0 || !qc_shape_equal(expected->shape, actual->shape) ||
        qc_graph_has(segment->source, QC_OP_CONVOLUTION | QC_OP_POOL))
        return (QcRowCut){0};
    g_autofree bool *chosen = g_new0(bool, length);
    g_autoptr(GArray) inputs = inputs_of(check, segment);
    Choice choice = {check, segment, length, chosen};
    const int *values = (const int *)inputs->data;
    for (guint i = 0; i < inputs->len; i++)
        if (has_rows(&choice, values[i], floats->at[values[i]]))
            choose_extremes(&choice, floats->at[values[i]]);
    choose_worst(&choice, expected, actual);
    QcRowCut cut = {complete(&choice), qc_frame_new(floats->count)};
    for (guint i = 0; i < inputs->len; i++) {
        const QcTensor *input = floats->at[values[i]];
        cut.floats->at[values[i]] =
            has_rows(&choice, values[i], input) ? qc_pick_rows(input, cut.rows) : qc_tensor_ref(input);
    }
    bool holds = true;
    for (guint i = 0; holds && i < segment->reference_steps->len; i++)
        holds = qc_step_run(
            &check->pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, i)],
            cut.floats, NULL);
    holds = holds && gives_its_rows(cut.floats->at[segment->reference_value], expected, cut.rows);
    if (holds) {
        cut.actual = qc_pass_shadow(pass, segment, cut.floats, NULL);
        if (gives_its_rows(cut.actual, actual, cut.rows))
            return cut;
        qc_tensor_unref(qc_pass_shadow(pass, segment, floats, NULL));
    }
    qc_row_cut_clear(&cut);
    return cut;
}

void qc_row_cut_clear(QcRowCut *cut) {
    g_clear_pointer(&cut->rows, g_array_unref);
    g_clear_pointer(&cut->floats, qc_frame_free);
    g_clear_pointer(&cut->actual, qc_tensor_unref);
}
