#include "harness/ladder/bounds/probe.h"

#include <math.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/tensor/simd.h"

/* Made-up inputs go far out, where an exponential or a difference magnifies that rounding. */
static const double FAR_OUT = 16;

static QcFrame *inputs_for(const QcProbe *probe, const QcGraph *graph) {
    const QcGraph *reference = probe->check->pipeline->reference;
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++) {
        int value = qc_graph_find_value(reference, graph->values[graph->inputs[i]]->name);
        inputs->at[i] =
            qc_tensor_ref(probe->floats->at[value] ? probe->floats->at[value]
                                                   : qc_tape_get(probe->check->tape, value, NULL));
    }
    return inputs;
}

QcFrame *qc_replay_values(const QcProbe *probe, const QcGraph *graph) {
    g_autoptr(QcFrame) inputs = inputs_for(probe, graph);
    return qc_graph_eval(graph, inputs->at, QC_IN_DOUBLE, NULL);
}

/* Outside of attention a padded position is one more input, on which a faithful node agrees. And what a node
 * does there may reach the real ones, as when a mean over the tokens loses its mask. */
static QcTensor *comparable(const QcProbe *probe, const QcTensor *output) {
    int value = probe->node->segment->reference_value;
    QcAttentionRole role = probe->check->roles[value];
    g_autoptr(QcTensor) real =
        role.is_scores ? qc_scores_with_keys_hidden(output) : qc_tensor_cast(output, QC_F64);
    return role.is_scores || role.is_result ? qc_padding_clear_queries(&probe->check->padding, value, real)
                                            : g_steal_pointer(&real);
}

QcTensor *qc_replay(const QcProbe *probe, const QcGraph *graph, GError **error) {
    g_autoptr(QcFrame) inputs = inputs_for(probe, graph);
    g_autoptr(QcFrame) values = qc_graph_bind(graph, inputs->at);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (!qc_graph_node_eval(graph, node, values, QC_IN_DOUBLE, error))
            return NULL;
        for (int i = 0; i < node->n_inputs; i++)
            if (node->inputs[i] != QC_NONE && qc_readers_sole(readers, node->inputs[i]) == n)
                qc_frame_take(values, node->inputs[i], NULL);
    }
    return comparable(probe, values->at[graph->outputs[0]]);
}

bool qc_probe_begin(QcProbe *probe, GError **error) {
    /* A cast to float16 inside the model rounds on both sides, and the forms are compared without it. */
    const QcGraph *source = probe->node->segment->source;
    g_autoptr(QcGraph) uncast = qc_graph_has(source, QC_OP_CAST) ? qc_strip_quantizers(source, false) : NULL;
    probe->expected = qc_replay(probe, uncast ? uncast : source, error);
    probe->typical = probe->expected ? qc_mean_magnitude(probe->expected) : 0;
    return probe->expected != NULL;
}

void qc_probe_clear(QcProbe *probe) {
    qc_tensor_unref(probe->expected);
}

/* Within half a step of an end, values round to that end anyway. */
QcWindow qc_window_of(QcQparams qparams) {
    if (qparams.dtype == QC_UNDEFINED || !(qparams.scale > 0 && isfinite(qparams.scale)))
        return (QcWindow){-INFINITY, INFINITY};
    double half_step = 0.5001 * qparams.scale;
    return (QcWindow){qc_qparams_low(qparams) + half_step, qc_qparams_high(qparams) - half_step};
}

static inline double clamp(double value, double low, double high) {
    value = value < low ? low : value;
    return value > high ? high : value;
}

static inline double gap(double a, double b) {
    bool same = (a == b) | (isnan(a) & isnan(b));
    double difference = fabs(a - b);
    return same ? 0 : difference < INFINITY ? difference : INFINITY;
}

QC_VECTORIZED static bool all_agree(const double *expected, const double *actual, size_t count,
                                    QcWindow window, double relative, double absolute) {
    double excess = 0;
#pragma omp simd reduction(max : excess)
    for (size_t i = 0; i < count; i++) {
        double ours = clamp(expected[i], window.low, window.high);
        double over =
            fabs(ours - clamp(actual[i], window.low, window.high)) - relative * fabs(ours) - absolute;
        over = over <= 0 ? 0 : 1;
        excess = over > excess ? over : excess;
    }
    return excess == 0;
}

QcResidual qc_residual(const QcProbe *probe, const QcTensor *actual, QcWindow window,
                       const QcFormat *format) {
    if (!actual || !qc_shape_equal(actual->shape, probe->expected->shape))
        return (QcResidual){false, INFINITY, INFINITY, 0};
    const double *expected = probe->expected->data, *values = actual->data;
    double relative = qc_result_share(format) * (probe->made_up ? FAR_OUT : 1),
           absolute = relative * probe->typical;
    QcResidual residual = {true, 0, 0, absolute};
    if (all_agree(expected, values, actual->count, window, relative, absolute))
        return residual;
    for (size_t i = 0; i < actual->count; i++) {
        double ours = clamp(expected[i], window.low, window.high),
               theirs = clamp(values[i], window.low, window.high);
        /* Masks are alike whatever their size: converters swap -inf for the lowest float. */
        if (fabs(ours) > QC_MASK_MAGNITUDE && fabs(theirs) > QC_MASK_MAGNITUDE && (ours < 0) == (theirs < 0))
            continue;
        double error = gap(ours, theirs), allowed = absolute + (isfinite(ours) ? relative * fabs(ours) : 0);
        residual.energy += error * error;
        residual.agrees &= error <= allowed;
        if (error > allowed && error > residual.largest) {
            residual.largest = error;
            residual.allowed = allowed;
        }
    }
    return residual;
}

QC_VECTORIZED static double sum_of_squares(const double *a, const double *b, double b_weight, size_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        double difference = a[i] - b_weight * b[i];
        sum += fabs(difference) < QC_MASK_MAGNITUDE ? difference * difference : 0;
    }
    return sum;
}

double qc_energy(const QcTensor *tensor) {
    return sum_of_squares(tensor->data, tensor->data, 0, tensor->count);
}

double qc_distance(const QcTensor *a, const QcTensor *b) {
    if (!a || !b || !qc_shape_equal(a->shape, b->shape))
        return INFINITY;
    return a == b ? 0 : sum_of_squares(a->data, b->data, 1, a->count);
}

QC_VECTORIZED static double sum_of_magnitudes(const double *values, size_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += fabs(values[i]) < QC_MASK_MAGNITUDE ? fabs(values[i]) : 0;
    return sum;
}

double qc_mean_magnitude(const QcTensor *tensor) {
    return sum_of_magnitudes(tensor->data, tensor->count) / (double)MAX(tensor->count, 1);
}

QC_VECTORIZED static void clamp_all(const double *values, double *clamped, size_t count, double low,
                                    double high) {
    for (size_t i = 0; i < count; i++)
        clamped[i] = clamp(values[i], low, high);
}

QcTensor *qc_pick_rows(const QcTensor *tensor, const GArray *rows) {
    QcShape shape = tensor->shape;
    size_t length = shape.dims[shape.rank - 2],
           bytes = shape.dims[shape.rank - 1] * qc_dtype_size(tensor->dtype);
    shape.dims[shape.rank - 2] = rows->len;
    QcTensor *picked = qc_tensor_empty(tensor->dtype, shape);
    for (size_t row = 0; row < qc_shape_product(shape, 0, shape.rank - 1); row++)
        memcpy((char *)picked->data + row * bytes,
               (const char *)tensor->data +
                   (row / rows->len * length + g_array_index(rows, int64_t, row % rows->len)) * bytes,
               bytes);
    return picked;
}

QcTensor *qc_clamp(const QcTensor *tensor, double low, double high) {
    if (low == -INFINITY && high == INFINITY)
        return qc_tensor_ref(tensor);
    QcTensor *clamped = qc_tensor_empty(QC_F64, tensor->shape);
    clamp_all(tensor->data, clamped->data, tensor->count, low, high);
    return clamped;
}

void qc_add_error(QcErrorStats *stats, const QcProbe *probe, const QcTensor *from, const QcTensor *to,
                  QcWindow window) {
    g_autoptr(QcTensor) ours = qc_clamp(from, window.low, window.high);
    g_autoptr(QcTensor) theirs = qc_clamp(to, window.low, window.high);
    int axis = probe->node->row->channel_axis;
    qc_error_stats_add(stats, ours, theirs, QC_UNQUANTIZED, axis < ours->shape.rank ? axis : QC_NONE);
}

bool qc_is_under_a_root(const QcGraph *graph, int value) {
    for (int n = graph->values[value]->producer + 1; n < graph->n_nodes; n++)
        if (qc_node_is(graph->nodes[n], "Sqrt") && graph->nodes[n]->inputs[0] == value)
            return true;
    return false;
}
