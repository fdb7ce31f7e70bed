#include "reports/stats/gauge.h"

#include <math.h>

#include "reference/kernels/base/eval.h"
#include "reference/ops/functions.h"
#include "reference/ops/traits.h"
#include "reference/passes/caches.h"
#include "reference/tensor/simd.h"
#include "reports/stats/statistics.h"

static const QcNode *behind_movers(const QcGraph *graph, int value) {
    const QcNode *node = qc_graph_producer(graph, value);
    while (qc_node_has(node, QC_OP_MOVER | QC_OP_CAST))
        node = qc_graph_producer(graph, node->inputs[0]);
    return node;
}

/* Its last axis runs over the rows of an embedding table, and its values come from a layer. */
static bool scores_tokens(const QcGraph *graph, int value) {
    QcShape shape = graph->values[value]->shape;
    bool fits = false, is_width = false;
    for (int n = 0; shape.rank == 3 && n < graph->n_nodes; n++) {
        const QcValue *table = qc_lookup_table(graph, graph->nodes[n]);
        fits |= table && table->shape.dims[0] == shape.dims[2];
        is_width |= table && table->shape.dims[1] == shape.dims[2];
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

QcGauge *qc_gauge_new(const QcGraph *graph, const char *mask, GError **error) {
    QcSequences sequences;
    if (!qc_sequences_find(graph, mask, &sequences, error))
        return NULL;

    GArray *caches = qc_graph_caches(graph);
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
    QcGauge gauge = {graph, (int)parts->len, NULL, g_array_new(FALSE, FALSE, sizeof(int)), caches, sequences};
    gauge.parts = (QcPart *)(void *)g_array_free(parts, FALSE);
    for (int n = 0; n < graph->n_nodes; n++)
        if (joins[n])
            g_array_append_val(gauge.joins, n);
    return g_memdup2(&gauge, sizeof gauge);
}

void qc_gauge_free(QcGauge *gauge) {
    g_array_unref(gauge->joins);
    g_array_unref(gauge->caches);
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

QcTargets qc_targets_of(const QcGauge *gauge, const QcFrame *values, int64_t samples, int64_t rows) {
    const QcGraph *graph = gauge->graph;
    QcTargets targets = {qc_frame_new(graph->n_outputs),
                         qc_frame_new(graph->n_outputs),
                         qc_padding_of(&gauge->sequences, values),
                         NULL,
                         samples,
                         rows};
    g_autoptr(QcFrame) traced = gauge->joins->len ? trace_origins(gauge, values) : NULL;
    for (int i = 0; i < graph->n_outputs; i++) {
        targets.expected->at[i] = qc_tensor_ref(values->at[graph->outputs[i]]);
        targets.origins->at[i] = traced ? qc_tensor_ref(traced->at[graph->outputs[i]]) : NULL;
    }
    if (targets.padding.causal)
        targets.tokens = qc_tensor_ref(values->at[gauge->sequences.tokens]);
    return targets;
}

void qc_targets_clear(QcTargets *targets) {
    qc_frame_free(targets->expected);
    qc_frame_free(targets->origins);
    qc_tensor_unref(targets->tokens);
    qc_padding_clear(&targets->padding);
}

/* What both sides share of infinities is left out, and what only the subject has ruins the part. */
QC_VECTORIZED static void add_elements(QcPartSums *sums, const double *expected, const double *actual,
                                       size_t length) {
    double count = 0, signal = 0, sum = 0, noise = 0, actual_sum = 0, actual_squares = 0;
#pragma omp simd reduction(+ : count, signal, sum, noise, actual_sum, actual_squares)
    for (size_t i = 0; i < length; i++) {
        bool counts = fabs(expected[i]) < QC_MASK_MAGNITUDE;
        double ours = counts ? expected[i] : 0, theirs = counts ? actual[i] : 0;
        count += counts ? 1.0 : 0.0;
        signal += ours * ours;
        sum += ours;
        noise += fabs(theirs) < INFINITY ? (theirs - ours) * (theirs - ours) : INFINITY;
        actual_sum += theirs;
        actual_squares += theirs * theirs;
    }
    sums->count += count;
    sums->signal += signal;
    sums->sum += sum;
    sums->noise += noise;
    sums->actual_sum += actual_sum;
    sums->actual_squares += actual_squares;
}

static size_t best_of(const double *scores, size_t count) {
    size_t best = 0;
    double highest = scores[0];
    for (size_t i = 1; i < count; i++)
        if (G_UNLIKELY(scores[i] > highest))
            highest = scores[best = i];
    return best;
}

/* Of exp(score - highest): the sum, and the sum of its products with the score's lead over the other. */
QC_VECTORIZED static double sum_exponentials(const double *scores, const double *others, size_t count,
                                             double highest, double *leads) {
    double total = 0, lead = 0;
#pragma omp simd reduction(+ : total, lead)
    for (size_t i = 0; i < count; i++) {
        double weight = qc_exp(scores[i] - highest);
        total += weight;
        lead += weight > 0 ? weight * (scores[i] - others[i]) : 0;
    }
    *leads = lead;
    return total;
}

/* The token after that at `index`, if both are real; else QC_NONE. */
static int64_t token_after(const QcTargets *targets, QcShape scores, size_t index) {
    const QcTensor *tokens = targets->tokens;
    int64_t length = scores.dims[1], row = (int64_t)index / length, next = (int64_t)index % length + 1;
    bool known = tokens && qc_shape_equal(tokens->shape, QC_SHAPE(scores.dims[0], length)) && next < length &&
                 qc_padding_is_real(&targets->padding, row, next);
    return known ? qc_tensor_get_int(tokens, index + 1) : QC_NONE;
}

static void add_position(QcPartSums *sums, const double *expected, const double *actual, size_t count,
                         int64_t next) {
    size_t ours = best_of(expected, count), theirs = best_of(actual, count);
    double leads,
        their_total = actual[theirs] + log(sum_exponentials(actual, expected, count, actual[theirs], &leads));
    double weights = sum_exponentials(expected, actual, count, expected[ours], &leads),
           our_total = expected[ours] + log(weights);
    if (next >= 0 && (size_t)next < count) {
        sums->foretold++;
        sums->float_surprise += our_total - expected[next];
        sums->surprise += their_total - actual[next];
    }
    sums->positions++;
    sums->agreed += expected[theirs] == expected[ours] && !isnan(their_total);
    if (!isnan(our_total))
        sums->divergence += MAX(0, leads / weights - our_total + their_total);
}

/* Of the first `count` scores. */
static void add_positions(QcPartSums *sums, const QcTargets *targets, const QcTensor *expected,
                          const QcTensor *actual, size_t count, bool masked) {
    QcShape shape = expected->shape;
    size_t width = qc_shape_product(shape, 2, shape.rank), positions = count / width;
    g_autofree QcPartSums *each = g_new0(QcPartSums, positions + 1);
#pragma omp parallel if (count > QC_PARALLEL_ELEMENTS)
    {
        g_autofree double *ours = g_new(double, 2 * width);
#pragma omp for schedule(dynamic)
        for (size_t p = 0; p < positions; p++) {
            if (masked && !qc_padding_is_real(&targets->padding, (int64_t)p / shape.dims[1],
                                              (int64_t)p % shape.dims[1]))
                continue;
            qc_tensor_read(expected, p * width, width, ours);
            qc_tensor_read(actual, p * width, width, ours + width);
            add_position(&each[p], ours, ours + width, width, token_after(targets, shape, p));
            add_elements(&each[p], ours, ours + width, width);
        }
    }
    for (const QcPartSums *own = each; own < each + positions; own++)
        *sums = (QcPartSums){sums->count + own->count,
                             sums->signal + own->signal,
                             sums->noise + own->noise,
                             sums->sum + own->sum,
                             sums->actual_sum + own->actual_sum,
                             sums->actual_squares + own->actual_squares,
                             sums->positions + own->positions,
                             sums->agreed + own->agreed,
                             sums->divergence + own->divergence,
                             sums->foretold + own->foretold,
                             sums->float_surprise + own->float_surprise,
                             sums->surprise + own->surprise};
}

/* A sentence's embedding is the mean of its tokens' hidden states. */
static void add_pooled(QcPartSums *sums, const QcTargets *targets, const QcTensor *expected,
                       const QcTensor *actual) {
    int64_t length = expected->shape.dims[1], width = expected->shape.dims[2];
    for (int64_t row = 0; row < MIN(targets->samples, expected->shape.dims[0]); row++) {
        double product = 0, our_squares = 0, their_squares = 0;
        for (int64_t feature = 0; feature < width; feature++) {
            double ours = 0, theirs = 0;
            for (int64_t position = 0; position < length; position++) {
                bool real = qc_padding_is_real(&targets->padding, row, position);
                ours += real ? qc_tensor_get(expected, (row * length + position) * width + feature) : 0;
                theirs += real ? qc_tensor_get(actual, (row * length + position) * width + feature) : 0;
            }
            product += ours * theirs;
            our_squares += ours * ours;
            their_squares += theirs * theirs;
        }
        sums->pooled += our_squares > 0;
        sums->cosines +=
            our_squares > 0 && their_squares != 0 ? product / sqrt(our_squares * their_squares) : 0;
    }
}

void qc_gauge_add(const QcGauge *gauge, const QcTargets *targets, int output, const QcTensor *actual,
                  QcPartSums *sums) {
    const QcTensor *expected = targets->expected->at[output], *origins = targets->origins->at[output];
    QcShape shape = expected->shape;
    int whole = 0;
    while (whole < gauge->n_parts && gauge->parts[whole].output != output)
        whole++;
    if (whole == gauge->n_parts || !qc_shape_equal(shape, actual->shape) || expected->count == 0)
        return;
    QcPartKind kind = gauge->parts[whole].kind;
    bool by_position = qc_padding_has_positions(&targets->padding, gauge->parts[whole].value, shape),
         masked = by_position && targets->padding.any;
    if (by_position && kind == QC_PART_VALUES && shape.rank == 3 && !targets->decoded)
        add_pooled(&sums[whole], targets, expected, actual);
    size_t run = masked ? qc_shape_product(shape, 2, shape.rank) : 4096, count = expected->count;
    if (shape.rank > 0 && shape.dims[0] == targets->rows)
        count = count / (size_t)targets->rows * (size_t)targets->samples;
    if (kind == QC_PART_TOKENS) {
        add_positions(&sums[whole], targets, expected, actual, count, masked);
        return;
    }
    g_autofree double *ours = g_new(double, 2 * run);
    for (size_t first = 0, part = (size_t)whole; first < count; first += run) {
        size_t length = MIN(run, count - first);
        if (masked && !qc_padding_is_real(&targets->padding, (int64_t)(first / run) / shape.dims[1],
                                          (int64_t)(first / run) % shape.dims[1]))
            continue;
        qc_tensor_read(expected, first, length, ours);
        qc_tensor_read(actual, first, length, ours + run);

        add_elements(&sums[whole], ours, ours + run, length);
        for (size_t i = 0; (kind == QC_PART_CLASSES || origins) && i < length; i++) {
            sums[whole].positions += kind == QC_PART_CLASSES;
            sums[whole].agreed += kind == QC_PART_CLASSES && ours[i] == ours[run + i];
            int origin =
                origins && origins->dtype == QC_I32 ? ((const int32_t *)origins->data)[first + i] : QC_NONE;
            for (int p = whole + 1; origin != QC_NONE && gauge->parts[part].value != origin &&
                                    p < gauge->n_parts && !gauge->parts[p].whole;
                 p++)
                part = (size_t)p;
            if (gauge->parts[part].value == origin && !gauge->parts[part].whole)
                add_elements(&sums[part], &ours[i], &ours[run + i], 1);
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
