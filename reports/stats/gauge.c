#include "reports/stats/gauge.h"

#include <math.h>

#include "reference/kernels/base/eval.h"
#include "reference/ops/traits.h"
#include "reference/passes/caches.h"
#include "reports/stats/statistics.h"

static const QcNode *behind_movers(const QcGraph *graph, int value) {
    const QcNode *node = qc_graph_producer(graph, value);
    while (qc_node_has(node, QC_OP_MOVER | QC_OP_CAST))
        node = qc_graph_producer(graph, node->inputs[0]);
    return node;
}

static bool is_lookup(const QcGraph *graph, const QcNode *node) {
    return qc_node_is(node, "Gather") && graph->values[node->inputs[0]]->shape.rank == 2 &&
           qc_graph_constant(graph, node->inputs[0]);
}

/* Its last axis runs over the rows of an embedding table, and its values come from a layer. */
static bool scores_tokens(const QcGraph *graph, int value) {
    QcShape shape = graph->values[value]->shape;
    bool fits = false, is_width = false;
    for (int n = 0; shape.rank == 3 && n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        fits |= is_lookup(graph, node) && graph->values[node->inputs[0]]->shape.dims[0] == shape.dims[2];
        is_width |= is_lookup(graph, node) && graph->values[node->inputs[0]]->shape.dims[1] == shape.dims[2];
    }
    return fits && !is_width && !qc_node_has(behind_movers(graph, value), QC_OP_SOFTMAX);
}

/* Walks back from an output through Concats, and through what only moves their elements. */
static void add_joined_parts(const QcGraph *graph, int output, GArray *parts, bool *joins) {
    g_autofree bool *reached = g_new0(bool, graph->n_values + 1);
    for (int n = graph->values[graph->outputs[output]]->producer, last = n; n >= 0; n--) {
        const QcNode *node = graph->nodes[n];
        if ((n < last && (node->outputs[0] == QC_NONE || !reached[node->outputs[0]])) ||
            !qc_node_has(behind_movers(graph, node->outputs[0]), QC_OP_JOIN) || qc_node_has(node, QC_OP_CAST))
            continue;
        joins[n] = true;
        reached[node->outputs[0]] = false;
        for (int i = 0; i < (qc_node_has(node, QC_OP_JOIN) ? node->n_inputs : 1); i++)
            reached[node->inputs[i]] = true;
    }
    for (int value = 0; value < graph->n_values; value++)
        if (reached[value])
            g_array_append_vals(parts, &(QcPart){output, value, QC_PART_VALUES}, 1);
}

static GArray *find_masks(const QcGraph *graph, const QcReaders *readers) {
    GArray *masks = g_array_new(FALSE, FALSE, sizeof(int));
    for (const int *input = graph->inputs; input < graph->inputs + graph->n_inputs; input++) {
        bool may = graph->values[*input]->shape.rank == 2 && !qc_dtype_is_float(graph->values[*input]->dtype);
        for (int r = readers->first[*input]; may && r < readers->first[*input + 1]; r++)
            may = !is_lookup(graph, graph->nodes[readers->nodes[r]]);
        if (may)
            g_array_append_vals(masks, input, 1);
    }
    return masks;
}

QcGauge *qc_gauge_new(const QcGraph *graph) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    g_autoptr(GArray) caches = qc_graph_caches(graph);
    g_autofree bool *joins = g_new0(bool, graph->n_nodes + 1);
    GArray *parts = g_array_new(FALSE, FALSE, sizeof(QcPart));
    for (int i = 0; i < graph->n_outputs; i++) {
        int value = graph->outputs[i];
        bool chooses = qc_node_is(behind_movers(graph, value), "ArgMax");
        if (!chooses && (!qc_dtype_is_float(graph->values[value]->dtype) || qc_cache_at_output(caches, i)))
            continue;
        QcPart whole = {i, value,
                        chooses                       ? QC_PART_CLASSES
                        : scores_tokens(graph, value) ? QC_PART_TOKENS
                                                      : QC_PART_VALUES,
                        true};
        g_array_append_val(parts, whole);
        if (whole.kind == QC_PART_VALUES)
            add_joined_parts(graph, i, parts, joins);
    }
    QcGauge gauge = {graph, (int)parts->len, NULL, g_array_new(FALSE, FALSE, sizeof(int)),
                     find_masks(graph, readers)};
    gauge.parts = (QcPart *)(void *)g_array_free(parts, FALSE);
    for (int n = 0; n < graph->n_nodes; n++)
        if (joins[n])
            g_array_append_val(gauge.joins, n);
    return g_memdup2(&gauge, sizeof gauge);
}

void qc_gauge_free(QcGauge *gauge) {
    g_array_unref(gauge->joins);
    g_array_unref(gauge->masks);
    g_free(gauge->parts);
    g_free(gauge);
}

const char *qc_part_name(const QcGauge *gauge, int part) {
    return gauge->graph->values[gauge->parts[part].value]->name;
}

/* Runs the joins on tensors that hold their own value's id. */
static QcFrame *trace_origins(const QcGauge *gauge, const QcFrame *values) {
    QcFrame *traced = qc_frame_new(values->count);
    for (guint j = 0; j < gauge->joins->len; j++) {
        const QcNode *node = gauge->graph->nodes[g_array_index(gauge->joins, int, j)];
        bool complete = true;
        for (int i = 0; i < node->n_inputs; i++) {
            int value = node->inputs[i];
            if (value == QC_NONE || traced->at[value])
                continue;
            const QcTensor *real =
                values->at[value] ? values->at[value] : qc_graph_constant(gauge->graph, value);
            bool is_data = i == 0 || qc_node_has(node, QC_OP_JOIN);
            complete &= real != NULL;
            traced->at[value] = real && is_data ? qc_tensor_empty(QC_I32, real->shape) : qc_tensor_ref(real);
            for (size_t e = 0; real && is_data && e < real->count; e++)
                ((int32_t *)traced->at[value]->data)[e] = value;
        }
        if (complete)
            qc_node_eval(node, traced, QC_AS_DECLARED, NULL);
    }
    return traced;
}

/* Zeros and ones, with a one in every row. */
static bool is_mask(const QcTensor *tensor) {
    size_t width = (size_t)tensor->shape.dims[1], ones = 0;
    for (size_t i = 0; i < tensor->count; i++) {
        double value = qc_tensor_get(tensor, i);
        ones = (i % width ? ones : 0) + (value == 1);
        if ((value != 0 && value != 1) || (i % width == width - 1 && ones == 0))
            return false;
    }
    return tensor->count > 0;
}

QcTargets qc_targets_of(const QcGauge *gauge, const QcFrame *values, int64_t samples, int64_t rows) {
    const QcGraph *graph = gauge->graph;
    QcTargets targets = {qc_frame_new(graph->n_outputs), qc_frame_new(graph->n_outputs), NULL, samples, rows};
    g_autoptr(QcFrame) traced = gauge->joins->len ? trace_origins(gauge, values) : NULL;
    for (int i = 0; i < graph->n_outputs; i++) {
        targets.expected->at[i] = qc_tensor_ref(values->at[graph->outputs[i]]);
        targets.origins->at[i] = traced ? qc_tensor_ref(traced->at[graph->outputs[i]]) : NULL;
    }
    for (guint i = 0; !targets.mask && i < gauge->masks->len; i++) {
        const QcTensor *input = values->at[g_array_index(gauge->masks, int, i)];
        targets.mask = is_mask(input) ? qc_tensor_ref(input) : NULL;
    }
    return targets;
}

void qc_targets_clear(QcTargets *targets) {
    qc_frame_free(targets->expected);
    qc_frame_free(targets->origins);
    qc_tensor_unref(targets->mask);
}

/* What both sides share of infinities is left out, and what only the subject has ruins the part. */
static void add_element(QcPartSums *sums, double expected, double actual) {
    if (!isfinite(expected) || fabs(expected) >= 1e30)
        return;
    sums->count++;
    sums->signal += expected * expected;
    sums->sum += expected;
    sums->noise += isfinite(actual) ? (actual - expected) * (actual - expected) : INFINITY;
    sums->actual_sum += actual;
    sums->actual_squares += actual * actual;
}

static double log_sum_exp(const double *scores, size_t count, size_t *best) {
    double total = 0;
    for (size_t i = *best = 0; i < count; i++)
        *best = scores[i] > scores[*best] ? i : *best;
    for (size_t i = 0; i < count; i++)
        total += exp(scores[i] - scores[*best]);
    return scores[*best] + log(total);
}

static void add_position(QcPartSums *sums, const double *expected, const double *actual, size_t count) {
    size_t ours = 0, theirs = 0;
    double our_total = log_sum_exp(expected, count, &ours), their_total = log_sum_exp(actual, count, &theirs);
    sums->positions++;
    sums->agreed += expected[theirs] == expected[ours] && !isnan(their_total);
    for (size_t i = 0; i < count; i++)
        if (exp(expected[i] - our_total) > 0)
            sums->divergence +=
                exp(expected[i] - our_total) * (expected[i] - our_total - actual[i] + their_total);
}

void qc_gauge_add(const QcGauge *gauge, const QcTargets *targets, int output, const QcTensor *actual,
                  QcPartSums *sums) {
    const QcTensor *expected = targets->expected->at[output], *origins = targets->origins->at[output],
                   *mask = targets->mask;
    QcShape shape = expected->shape;
    int whole = 0;
    while (whole < gauge->n_parts && gauge->parts[whole].output != output)
        whole++;
    if (whole == gauge->n_parts || !qc_shape_equal(shape, actual->shape) || expected->count == 0)
        return;
    QcPartKind kind = gauge->parts[whole].kind;
    bool masked = mask && shape.rank >= (kind == QC_PART_CLASSES ? 2 : 3) &&
                  shape.dims[0] == mask->shape.dims[0] && shape.dims[1] == mask->shape.dims[1];
    size_t run = masked || kind == QC_PART_TOKENS ? qc_shape_product(shape, 2, shape.rank) : 4096,
           count = expected->count;
    if (shape.rank > 0 && shape.dims[0] == targets->rows)
        count = count / (size_t)targets->rows * (size_t)targets->samples;
    g_autofree double *ours = g_new(double, 2 * run);
    for (size_t first = 0, part = (size_t)whole; first < count; first += run) {
        size_t length = MIN(run, count - first);
        if (masked && qc_tensor_get(mask, first / run) == 0)
            continue;
        qc_tensor_read(expected, first, length, ours);
        qc_tensor_read(actual, first, length, ours + run);
        if (kind == QC_PART_TOKENS)
            add_position(&sums[whole], ours, ours + run, length);
        for (size_t i = 0; i < length; i++) {
            add_element(&sums[whole], ours[i], ours[run + i]);
            sums[whole].positions += kind == QC_PART_CLASSES;
            sums[whole].agreed += kind == QC_PART_CLASSES && ours[i] == ours[run + i];
            int origin =
                origins && origins->dtype == QC_I32 ? ((const int32_t *)origins->data)[first + i] : QC_NONE;
            for (int p = whole + 1; origin != QC_NONE && gauge->parts[part].value != origin &&
                                    p < gauge->n_parts && !gauge->parts[p].whole;
                 p++)
                part = (size_t)p;
            if (gauge->parts[part].value == origin && !gauge->parts[part].whole)
                add_element(&sums[part], ours[i], ours[run + i]);
        }
    }
}

double qc_part_db(const QcPartSums *sums) {
    return sums->signal > 0 ? qc_sqnr_db(sums->signal, fmin(sums->noise, G_MAXDOUBLE)) : NAN;
}

double qc_part_loss(const QcPart *part, const QcPartSums *sums) {
    if (!(part->kind == QC_PART_VALUES ? sums->signal > 0 : sums->positions > 0))
        return 0;
    double loss = part->kind == QC_PART_VALUES   ? sums->noise / sums->signal
                  : part->kind == QC_PART_TOKENS ? sums->divergence / sums->positions
                                                 : 1 - sums->agreed / sums->positions;
    return fmin(loss, G_MAXFLOAT);
}
