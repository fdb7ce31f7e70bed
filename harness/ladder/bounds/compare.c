/* Holds a form's parameters against the source's. */
#include <math.h>

#include "harness/ladder/bounds/form.h"
#include "harness/pairing/columns.h"
#include "reference/tensor/simd.h"

enum { TILE_ROWS = 32 };

/* In steps: how near a tie a weight may be rounded either way, by a tool that divides in another order. */
static const double TIE_WINDOW = 1e-3;
/* A source that is folded already does not show the terms of its biases. They may be this much of the
 * largest. */
static const double HIDDEN_TERMS = 4;

/* A fold rounds a square root, a quotient and a product or two; storing it, the operands and the result. */
static double relative_tolerance(const QcFormat *format) {
    return qc_rounding_share(format, 4, 2);
}

static double absolute_tolerance(const QcFormat *format) {
    return qc_rounding_floor(format, 4);
}

static double typical_if_folded(const QcTensor *constant) {
    g_autoptr(QcTensor) sums = constant->is_folded_sum ? qc_tensor_cast(constant, QC_F64) : NULL;
    return sums ? qc_mean_magnitude(sums) : 0;
}

/* Where the source computes a constant from sums, another tool's fold of it has the bound of a result. */
static double folding_tolerance(double value, double typical) {
    return typical > 0 ? qc_result_share(QC_WORKING_FORMAT) * (fabs(value) + typical) : 0;
}

double qc_weight_tolerance(const QcComparison *comparison, int64_t channel, double expected, double step) {
    const QcAffine *actual = comparison->actual;
    double gain_share = actual->gain_slack[channel] > 0
                            ? actual->gain_slack[channel] /
                                  fabs(comparison->expected->gain[channel] != 0 && actual->gain[channel] == 0
                                           ? comparison->expected->gain[channel]
                                           : actual->gain[channel])
                            : 0;
    /* Before it was rounded to steps, a weight may have been through a half-width float. */
    double relative = fmax(relative_tolerance(actual->format), step > 0 ? qc_format(QC_F16)->epsilon : 0);
    return step * (0.5 + TIE_WINDOW) * (1 + gain_share) + (relative + gain_share) * fabs(expected) +
           absolute_tolerance(actual->format) +
           folding_tolerance(expected,
                             comparison->typical_folded * fabs(comparison->expected->gain[channel]));
}

static void note_mismatch(QcMismatch *mismatch, int64_t channel, double difference, double allowed) {
    if (difference <= allowed)
        return;
    if (mismatch->channels == 0 || !(difference <= mismatch->difference)) {
        mismatch->worst_channel = channel;
        mismatch->difference = difference;
        mismatch->allowed = allowed;
    }
    mismatch->channels += !mismatch->in_channel[channel];
    mismatch->in_channel[channel] = true;
}

typedef struct {
    double signal, noise, pinned, nearest_noise;
    bool beyond_a_step;
    double difference, allowed;
} RowVerdict;

QC_VECTORIZED static bool row_is_close(const double *expected, const double *actual, const double *steps,
                                       size_t width, double relative, RowVerdict *verdict) {
    double signal = 0, noise = 0, outside = 0;
#pragma omp simd reduction(+ : signal, noise, outside)
    for (size_t i = 0; i < width; i++) {
        double difference = actual[i] - expected[i];
        signal += expected[i] * expected[i];
        noise += difference * difference;
        outside += fabs(difference) <= steps[i] / 2 + relative * fabs(expected[i]) ? 0 : 1;
    }
    *verdict = (RowVerdict){signal, noise};
    return outside == 0;
}

/* An observer that clips leaves weights at the end of their range, short of their true values. */
static bool is_pinned(const QcAffine *layer, int64_t channel, int64_t column, double expected,
                      double actual) {
    const QcTensor *levels = layer->weight.stored;
    return layer->weight.scale && expected * actual >= 0 && fabs(expected) > fabs(actual) &&
           qc_format_may_end_at(qc_format(levels->dtype),
                                qc_tensor_get(levels, qc_rows_index(&layer->rows, channel, column)));
}

/* The same for a bias or another constant, of which a tool that tries powers of two cuts off less than half.
 * An int32 bias has no observer, and overflows. */
static bool constant_is_pinned(const QcParameter *stored, size_t index, double expected, double actual) {
    const QcTensor *levels = stored->stored;
    if (!stored->scale || levels->dtype == QC_I32 || levels->count == 1 ||
        !(expected / actual > 1 && expected / actual < 2))
        return false;
    const QcFormat *integers = qc_format(levels->dtype);
    double level = qc_tensor_get(levels, index % levels->count);
    return level == integers->max || level <= integers->min + 1;
}

static RowVerdict judge_row(const QcComparison *comparison, int64_t c, const double *expected,
                            const double *actual, const double *steps) {
    size_t width = comparison->actual->width;
    RowVerdict verdict;
    if (row_is_close(expected, actual, steps, width, relative_tolerance(comparison->actual->format),
                     &verdict))
        return verdict;
    bool in_block = comparison->actual->weight.block > 0;
    double low = 0, high = 0;
    for (size_t i = 0; !in_block && i < width; i++) {
        low = MIN(actual[i], low);
        high = MAX(actual[i], high);
    }
    for (size_t i = 0; i < width; i++) {
        double difference = fabs(actual[i] - expected[i]);
        if (G_LIKELY(difference < steps[i] / 2 && steps[i] < INFINITY))
            continue;
        double allowed = qc_weight_tolerance(comparison, c, expected[i], steps[i]);
        if (difference <= allowed && isfinite(allowed))
            continue;
        /* A symmetric block's range is one level short on one side, so what that pins is only rounding. */
        if (in_block && difference <= 2 * allowed &&
            is_pinned(comparison->actual, c, (int64_t)i, expected[i], actual[i]))
            continue;
        if ((in_block || actual[i] == low || actual[i] == high) &&
            is_pinned(comparison->actual, c, (int64_t)i, expected[i], actual[i])) {
            verdict.pinned++;
            continue;
        }
        verdict.beyond_a_step |= !(difference <= allowed + steps[i] / 2);
        if (!(difference <= verdict.difference)) {
            verdict.difference = isnan(difference) ? INFINITY : difference;
            verdict.allowed = isfinite(allowed) ? allowed : 0;
        }
    }
    for (size_t i = 0; !(verdict.difference <= verdict.allowed) && i < width; i++)
        verdict.nearest_noise +=
            steps[i] > 0 ? pow(expected[i] - rint(expected[i] / steps[i]) * steps[i], 2) : 0;
    return verdict;
}

static void compare_layers(QcComparison *comparison) {
    const QcAffine *expected = comparison->expected, *actual = comparison->actual;
    comparison->typical_folded = typical_if_folded(expected->weight.stored);
    g_autofree RowVerdict *verdicts = g_new(RowVerdict, actual->channels);
    int64_t width = actual->width, tile = MIN(TILE_ROWS, actual->channels);
    g_autofree QcColumn *columns =
        qc_compare_columns(&expected->rows, &actual->rows, relative_tolerance(actual->format));
#pragma omp parallel if (actual->weight.stored->count > QC_PARALLEL_ELEMENTS)
    {
        double *ours = g_new(double, 3 * tile * width), *theirs = ours + tile * width,
               *steps = theirs + tile * width;
#pragma omp for
        for (int64_t first = 0; first < actual->channels; first += tile) {
            int64_t count = MIN(tile, actual->channels - first);
            bool is_close = columns != NULL;
            for (int64_t c = first; is_close && c < first + count; c++) {
                double gain = expected->gain[c];
                is_close = columns[c].is_close && actual->gain[c] == gain;
                verdicts[c] = (RowVerdict){gain * gain * columns[c].signal, gain * gain * columns[c].noise};
            }
            if (is_close)
                continue;
            qc_affine_rows(expected, first, count, ours, NULL);
            qc_affine_rows(actual, first, count, theirs, steps);
            for (int64_t c = 0; c < count; c++)
                verdicts[first + c] =
                    judge_row(comparison, first + c, ours + c * width, theirs + c * width, steps + c * width);
        }
        g_free(ours);
    }
    comparison->weights.in_channel = g_new0(bool, actual->channels);
    comparison->biases.in_channel = g_new0(bool, actual->channels);
    double hidden = 0;
    for (int64_t c = 0; !expected->has_norm && c < actual->channels; c++)
        hidden = fmax(hidden, HIDDEN_TERMS * expected->bias_terms[c]);
    for (int64_t c = 0; c < actual->channels; c++) {
        comparison->weight_signal += verdicts[c].signal;
        comparison->weight_noise += verdicts[c].noise;
        comparison->flattest_db =
            fmin(comparison->flattest_db,
                 verdicts[c].signal > 0 ? qc_sqnr_db(verdicts[c].signal, verdicts[c].noise) : INFINITY);
        comparison->clipped_share += verdicts[c].pinned / (double)actual->weight.stored->count;
        comparison->beyond_a_step |= verdicts[c].beyond_a_step;
        note_mismatch(&comparison->weights, c, verdicts[c].difference, verdicts[c].allowed);
        comparison->nearest_noise += comparison->weights.in_channel[c] ? verdicts[c].nearest_noise : 0;
        comparison->mismatch_noise += comparison->weights.in_channel[c] ? verdicts[c].noise : 0;
        /* A whole step, as tools truncate it too. Its terms, which may cancel, set the rounding of its
         * fold. */
        double allowed = 2 * actual->bias_slack[c] +
                         relative_tolerance(actual->format) *
                             fmax(expected->bias_terms[c], actual->has_norm ? actual->bias_terms[c] : 0) +
                         relative_tolerance(QC_WORKING_FORMAT) * hidden + absolute_tolerance(actual->format);
        if (!constant_is_pinned(&actual->stored_bias, c, expected->bias[c], actual->bias[c]))
            note_mismatch(&comparison->biases, c, fabs(actual->bias[c] - expected->bias[c]),
                          isfinite(allowed) ? allowed : 0);
    }
}

/* Counted from the end, where both graphs meet. */
const QcNode *qc_counterpart(const QcGraph *own, const QcNode *node, const QcGraph *graph) {
    int later = 0;
    for (int n = own->n_nodes - 1; own->nodes[n] != node; n--)
        later += qc_nodes_are_akin(own->nodes[n], node);
    for (int n = graph->n_nodes - 1; n >= 0; n--)
        if (qc_nodes_are_akin(graph->nodes[n], node) && later-- == 0)
            return graph->nodes[n];
    return NULL;
}

typedef struct {
    double signal, noise, difference, allowed;
} StretchVerdict;

static StretchVerdict judge_stretch(const QcParameter *actual, const QcTensor *expected, size_t first,
                                    bool rounded, double typical) {
    size_t count = MIN((size_t)QC_CHUNK, expected->count - first);
    double expecteds[QC_CHUNK], actuals[QC_CHUNK], steps[QC_CHUNK] = {0};
    qc_tensor_read(expected, first, count, expecteds);
    qc_parameter_read(actual, first, count, actuals, rounded ? steps : NULL);
    const QcFormat *format = qc_parameter_format(actual);
    double levels = qc_format(actual->stored->dtype)->bits < format->bits
                        ? qc_format_levels(qc_format(actual->stored->dtype))
                        : 0;
    RowVerdict sums;
    bool close = row_is_close(expecteds, actuals, steps, count, relative_tolerance(format), &sums) &&
                 isfinite(sums.noise);
    StretchVerdict verdict = {sums.signal, sums.noise};
    for (size_t i = first; !close && i < first + count; i++) {
        double ours = expecteds[i - first], theirs = actuals[i - first], step = steps[i - first];
        if (G_LIKELY(fabs(ours - theirs) < step / 2))
            continue;
        /* One number that sets its own scale is exact, unless that scale leaves it just past the last
         * level. */
        bool any_rule =
            expected->count > 1 || (rounded && qc_format_may_end_at(qc_format(actual->stored->dtype),
                                                                    qc_tensor_get(actual->stored, i)));
        double allowed = step * (any_rule ? 1 : 0.5) +
                         relative_tolerance(format) * (fabs(ours) + levels * step) +
                         absolute_tolerance(format) + folding_tolerance(ours, typical);
        /* A mask constant that does not fit float16 is replaced by some large number, and tools swap the
         * lowest float for -10000 and back. */
        bool stands_for_mask = (fabs(ours) > format->max && ours * theirs > 0 && fabs(theirs) >= 1e4) ||
                               (fmin(ours, theirs) < -QC_MASK_MAGNITUDE && fmax(ours, theirs) <= -1e4);
        double difference = ours == theirs || stands_for_mask || constant_is_pinned(actual, i, ours, theirs)
                                ? 0
                                : fabs(ours - theirs);
        if (!(difference <= allowed && isfinite(difference)) && !(difference <= verdict.difference)) {
            verdict.difference = isnan(difference) ? INFINITY : difference;
            verdict.allowed = allowed;
        }
    }
    return verdict;
}

/* Whether they agree; if not, *odd has the worst element. */
static bool constant_agrees(const QcParameter *actual, const QcTensor *expected, QcOddConstant *odd) {
    *odd = (QcOddConstant){.actual = *actual, .expected = expected};
    if (!actual->scale && qc_tensor_equal(actual->stored, expected))
        return true;
    bool rounded = qc_parameter_is_rounded(actual);
    double typical = typical_if_folded(expected);
    size_t count = (expected->count + QC_CHUNK - 1) / QC_CHUNK;
    g_autofree StretchVerdict *verdicts = g_new(StretchVerdict, count + 1);
#pragma omp parallel for if (expected->count > QC_PARALLEL_ELEMENTS)
    for (size_t i = 0; i < count; i++)
        verdicts[i] = judge_stretch(actual, expected, i * QC_CHUNK, rounded, typical);
    double signal = 0, noise = 0;
    for (size_t i = 0; i < count; i++) {
        signal += isfinite(verdicts[i].noise) ? verdicts[i].signal : 0;
        noise += isfinite(verdicts[i].noise) ? verdicts[i].noise : 0;
        if (verdicts[i].difference > odd->difference) {
            odd->difference = verdicts[i].difference;
            odd->allowed = verdicts[i].allowed;
        }
    }
    odd->sqnr_db = qc_sqnr_db(signal, noise);
    return odd->difference == 0;
}

static const QcTensor *source_constant(const QcGraph *source, const QcNode *node, int operand, size_t count) {
    const QcTensor *constant = node ? qc_graph_constant(source, qc_node_input(node, operand)) : NULL;
    return constant && constant->count == count && qc_dtype_is_float(constant->dtype) ? constant : NULL;
}

/* The source's constant for this operand: the one in the same place, unless another one fits and it does
 * not. */
static const QcTensor *match_constant(QcComparison *comparison, const QcGraph *source, const QcNode *node,
                                      int operand, const QcParameter *actual, double *sqnr_db) {
    const QcNode *twin = qc_counterpart(comparison->form, node, source);
    size_t count = actual->stored->count;
    const QcTensor *placed =
        twin && twin->op == node->op ? source_constant(source, twin, operand, count) : NULL;
    if (!placed && qc_node_has(node, QC_OP_ARITHMETIC) && !qc_node_has(node, QC_OP_ORDERED) && twin)
        placed = source_constant(source, twin, 1 - operand, count);
    QcOddConstant odd = {0}, other;
    bool agrees = placed && constant_agrees(actual, placed, &odd);
    *sqnr_db = odd.sqnr_db;
    if (agrees)
        return placed;
    for (int n = 0; n < source->n_nodes; n++) {
        for (int i = 0; (!placed || source->nodes[n] != twin) && i < source->nodes[n]->n_inputs; i++) {
            const QcTensor *constant = source_constant(source, source->nodes[n], i, count);
            if (constant && constant_agrees(actual, constant, &other)) {
                *sqnr_db = other.sqnr_db;
                return constant;
            }
        }
    }
    if (placed && comparison->n_odd++ == 0) {
        comparison->odd = odd;
        comparison->odd.reader = node;
        comparison->odd.operand = operand;
    }
    return placed;
}

static void note_rounding(QcComparison *comparison, const QcNode *reader, int operand,
                          const QcParameter *actual, const QcTensor *expected, double sqnr) {
    if (actual->scale ? actual->stored->dtype == QC_I32 : actual->stored->dtype == expected->dtype)
        return;
    QcTensor *ours = qc_tensor_reshape(expected, actual->stored->shape);
    g_hash_table_insert(comparison->originals, (void *)actual->stored, ours);
    if (actual->scale && sqnr < (comparison->coarsest.reader ? comparison->coarsest.sqnr_db : INFINITY))
        comparison->coarsest = (QcCoarseConstant){reader, operand, sqnr};
}

static void restore_constants(QcComparison *comparison, const QcGraph *source, const QcNode *node,
                              QcGraph *restored) {
    QcNode *copy = qc_graph_copy_node(restored, node);
    for (int i = 0; !qc_node_has(node, QC_OP_DEQUANTIZE) && i < node->n_inputs; i++) {
        QcParameter actual;
        if (!qc_real_parameter_of(comparison->form, node->inputs[i], &actual))
            continue;
        double sqnr_db = NAN;
        const QcTensor *expected = match_constant(comparison, source, node, i, &actual, &sqnr_db);
        if (expected) {
            note_rounding(comparison, node, i, &actual, expected, sqnr_db);
            copy->inputs[i] = qc_graph_add_constant(restored, "constant",
                                                    qc_tensor_reshape(expected, actual.stored->shape));
        } else {
            comparison->unmatched |= actual.scale != NULL;
            comparison->format = qc_format_coarser(comparison->format, qc_parameter_format(&actual));
        }
    }
}

QcComparison *qc_compare_parameters(const QcGraph *source, const QcGraph *form) {
    QcComparison *comparison = g_new0(QcComparison, 1);
    comparison->form = form;
    comparison->flattest_db = INFINITY;
    comparison->originals = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)qc_tensor_unref);
    comparison->format = QC_WORKING_FORMAT;
    /* A BatchNorm that both keep is judged in its own steps, as ordinary constants. */
    bool through_norm = !qc_graph_has(form, QC_OP_FIXED_NORM) || !qc_graph_has(source, QC_OP_FIXED_NORM);
    const QcAffine *expected = comparison->expected = qc_affine_new(source, through_norm);
    const QcAffine *actual = comparison->actual = qc_affine_new(form, through_norm);
    if (expected && actual && expected->channels == actual->channels && expected->width == actual->width) {
        compare_layers(comparison);
    } else {
        g_clear_pointer(&comparison->expected, qc_affine_free);
        g_clear_pointer(&comparison->actual, qc_affine_free);
        actual = NULL;
    }
    g_autoptr(QcGraph) restored = qc_graph_copy_values(form);
    for (int n = 0; n < form->n_nodes; n++) {
        if (actual && form->nodes[n] == actual->core)
            qc_affine_append(restored, actual, expected);
        else if (!actual || !actual->absorbed[n])
            restore_constants(comparison, source, form->nodes[n], restored);
    }
    comparison->restored = qc_graph_prune(restored);
    return comparison;
}

QcComparison *qc_subject_comparison(QcNodeCheck *node) {
    if (!g_datalist_get_data(&node->memos, "comparison"))
        g_datalist_set_data_full(&node->memos, "comparison",
                                 qc_compare_parameters(node->segment->source, node->segment->bare),
                                 (GDestroyNotify)qc_comparison_free);
    return g_datalist_get_data(&node->memos, "comparison");
}

bool qc_parameters_agree(const QcComparison *comparison) {
    return comparison->weights.channels == 0 && comparison->biases.channels == 0 && comparison->n_odd == 0;
}

void qc_comparison_free(QcComparison *comparison) {
    if (!comparison)
        return;
    qc_affine_free(comparison->expected);
    qc_affine_free(comparison->actual);
    g_hash_table_unref(comparison->originals);
    qc_graph_free(comparison->restored);
    g_free(comparison->weights.in_channel);
    g_free(comparison->biases.in_channel);
    g_free(comparison);
}
