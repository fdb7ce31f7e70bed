/* Why a layer's weights are not the source's. Each hypothesis is a family of changes; it holds if one member
 * carries every weight to within rounding of the source's. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_WEIGHT_FACTOR = {
    "weight-factor",
    "fusion",
    QC_MISTAKE,
    "the weights are off by a factor per channel",
    "The weights are the source's, times a factor for each output or input channel. A BatchNorm folded with "
    "the wrong epsilon, twice, not at all, along the wrong axis or from a sibling gives this. In a quantized "
    "file with no bias to compare, a wrong weight scale looks the same, and the message says so.",
    "fold once, along the output channels, with gamma / sqrt(variance + epsilon) and the node's own epsilon",
};

const QcCause QC_WEIGHT_LAYOUT = {
    "weight-layout",
    "fusion",
    QC_MISTAKE,
    "the weights have the right values in the wrong order",
    "Sorted, the weights equal the source's up to rounding, so they were transposed, flipped or permuted. "
    "Equal channel counts let this pass every shape check.",
    "check the axis order in which this weight is packed, and Gemm's transB",
};

const QcCause QC_WEIGHT_QPARAMS = {
    "weight-qparams",
    "quantization",
    QC_MISTAKE,
    "the weight's scale, zero point or axis does not give the float weights back",
    "Each dequantized weight must lie within half a step of the source's. Here the integers are sound, and "
    "another scale, zero point or axis would give the weights back.",
    "store the scale, zero point and axis with which the weights were rounded",
};

/* Both weights as [channels, width] in double, with the gain applied. */
typedef struct {
    const QcForm *form;
    const QcComparison *comparison;
    size_t channels, width;
    double *expected, *actual, *steps;
    double top; /* the highest level of the stored integers, counted from their middle */
} Weights;

static void clear_weights(Weights *weights) {
    g_free(weights->expected);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Weights, clear_weights)

static Weights read_weights(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    size_t channels = comparison->actual->channels, width = comparison->actual->width;
    double *values = g_new(double, 3 * channels * width);
    Weights weights = {form,
                       comparison,
                       channels,
                       width,
                       values,
                       values + channels * width,
                       values + 2 * channels * width,
                       qc_format_levels(qc_format(comparison->actual->weight.stored->dtype)) / 2 - 1};
    for (size_t c = 0; c < channels; c++) {
        qc_affine_rows(comparison->expected, (int64_t)c, 1, weights.expected + c * width, NULL);
        qc_affine_rows(comparison->actual, (int64_t)c, 1, weights.actual + c * width,
                       weights.steps + c * width);
    }
    return weights;
}

/* An observer that clips leaves a weight at the integers' end, short of the value that it was given. */
static bool may_be_pinned(const Weights *weights, size_t i, double shortfall) {
    return weights->steps[i] > 0 && fabs(weights->actual[i]) >= floor(weights->top / 2) * weights->steps[i] &&
           shortfall > 1;
}

static bool misses(const Weights *weights, size_t i, double predicted, double slack) {
    double allowed = slack * qc_weight_tolerance(weights->comparison, (int64_t)(i / weights->width),
                                                 predicted, weights->steps[i]);
    return !(fabs(weights->actual[i] - predicted) <= allowed) &&
           !may_be_pinned(weights, i, predicted / weights->actual[i]);
}

/* Whether the subject's weights are the predicted ones, and more nearly than `free` fitted numbers in each
 * channel could make them by chance. The slack is for those, and for integers that were rounded twice. */
static bool predicts(const Weights *weights, const double *predicted, double slack, double free) {
    double missed = 0, unexplained = 0, total = 0;
    for (size_t c = 0; c < weights->channels; c++) {
        for (size_t i = c * weights->width;
             weights->comparison->weights.in_channel[c] && i < (c + 1) * weights->width; i++) {
            missed += misses(weights, i, predicted[i], slack);
            unexplained += pow(weights->actual[i] - predicted[i], 2);
            total += pow(weights->actual[i] - weights->expected[i], 2);
        }
    }
    double by_chance = unexplained * free / fmax((double)weights->width - free, 1);
    return missed == 0 &&
           total - unexplained > weights->form->probe->check->policy[QC_PATTERN_GAIN].value * by_chance;
}

static QcObservation *report(const Weights *weights, const QcCause *cause, const char *message) {
    QcObservation *seen =
        qc_report(weights->form->probe->check, weights->form->probe->node, cause, "%s", message);
    qc_describe_mismatch(seen, weights->form, &weights->comparison->weights);
    return seen;
}

/* The edit takes the predicted change out of the subject's weights, and leaves their rounding. With no
 * prediction it puts the source's weights in. */
static bool confirm(const Weights *weights, QcObservation *seen, const char *remedy,
                    const double *predicted) {
    g_autoptr(QcTensor) undone = qc_tensor_from(
        QC_F64, QC_SHAPE((int64_t)weights->channels, (int64_t)weights->width), weights->expected);
    for (size_t i = 0; predicted && i < undone->count; i++)
        if (weights->comparison->weights.in_channel[i / weights->width])
            ((double *)undone->data)[i] += weights->actual[i] - predicted[i];
        else
            ((double *)undone->data)[i] = weights->actual[i];
    g_autoptr(QcGraph) edited =
        qc_form_with_layer(weights->form, undone, weights->comparison->expected->bias);
    g_autofree char *words =
        g_strconcat(remedy, weights->comparison->biases.channels ? ", with the source's bias," : "", NULL);
    qc_confirm(seen, weights->form, words, edited);
    return true;
}

static bool explain_unusable_scale(const Weights *weights) {
    const QcTensor *scale = weights->comparison->actual->weight.scale;
    if (!scale)
        return false;
    double value = qc_tensor_get(scale, weights->comparison->weights.worst_channel % scale->count);
    /* A block's scale may take the sign of its largest weight. */
    value = weights->comparison->actual->weight.block ? fabs(value) : value;
    if (qc_scale_is_usable(value) && !qc_scale_is_default(weights->form->probe->check, value))
        return false;
    g_autofree char *message = g_strdup_printf("the weight's scale is %g", value);
    return confirm(weights, report(weights, &QC_UNCALIBRATED, message), "restoring the weights", NULL);
}

static bool explain_non_finite(const Weights *weights) {
    size_t spoilt = 0;
    for (size_t i = 0; i < weights->channels * weights->width; i++)
        spoilt += !isfinite(weights->actual[i]) && isfinite(weights->expected[i]);
    if (spoilt == 0)
        return false;
    g_autofree char *message =
        g_strdup_printf("%zu of the weights are NaN or infinite, and the source's are not", spoilt);
    return confirm(weights, report(weights, &QC_NON_FINITE, message), "restoring the weights", NULL);
}

static bool explain_zero_point(const Weights *weights, double *predicted) {
    double worst_offset = 0;
    for (size_t c = 0; c < weights->channels; c++) {
        size_t first = c * weights->width, end = first + weights->width;
        double offset = 0;
        for (size_t i = first; i < end; i++)
            offset +=
                (weights->actual[i] - weights->expected[i]) / weights->steps[i] / (double)weights->width;
        for (size_t i = first; i < end; i++)
            predicted[i] = weights->expected[i] + rint(offset) * weights->steps[i];
        worst_offset = c == (size_t)weights->comparison->weights.worst_channel ? rint(offset) : worst_offset;
    }
    if (!weights->comparison->actual->weight.scale || weights->width < 2 ||
        !predicts(weights, predicted, 1, 0))
        return false;
    g_autofree char *message = g_strdup_printf("the weight's zero point is off by %.0f", -worst_offset);
    return confirm(weights, report(weights, &QC_WEIGHT_QPARAMS, message), "moving it back", predicted);
}

static bool explain_axis(const Weights *weights, double *predicted) {
    const QcAffine *actual = weights->comparison->actual;
    QcAffine turned = *actual;
    QcParameter *other = &turned.rows.parameter;
    g_autofree double *row = g_new(double, 2 * weights->width);
    for (other->axis = 0; actual->weight.axis != QC_NONE && other->axis < other->stored->shape.rank;
         other->axis++) {
        if (other->axis == actual->weight.axis || other->block ||
            (size_t)other->stored->shape.dims[other->axis] != other->scale->count)
            continue;
        size_t missed = 0;
        for (int64_t c = 0; c < actual->channels; c++) {
            const double *expected = weights->expected + c * weights->width, *steps = row + weights->width;
            qc_affine_rows(&turned, c, 1, row, row + weights->width);
            for (size_t i = 0, at = c * weights->width; i < weights->width; i++, at++) {
                missed += !(fabs(row[i] - expected[i]) <=
                            qc_weight_tolerance(weights->comparison, c, expected[i], steps[i]));
                predicted[at] = weights->actual[at] - row[i] + expected[i];
            }
        }
        if (missed > other->stored->count / 100) /* an observer may have clipped a few */
            continue;
        g_autofree char *message =
            g_strdup_printf("the weight's scales are applied along axis %d, and were made along axis %d",
                            actual->weight.axis, other->axis);
        return confirm(weights, report(weights, &QC_WEIGHT_QPARAMS, message), "applying them there",
                       predicted);
    }
    return false;
}

/* Least squares for actual = factor * basis, over a run of elements in each of some rows. Those at the
 * integers' end are left out if others remain, as they may have been pinned. */
static double fit_factor(const Weights *weights, const double *basis, size_t first, size_t rows, size_t run) {
    double product[2] = {0}, square[2] = {0};
    for (size_t n = 0; n < rows * run; n++) {
        size_t i = first + n / run * weights->width + n % run;
        double level = weights->steps[i] > 0 ? fabs(weights->actual[i]) / weights->steps[i] : 0;
        bool at_end = fabs(level - weights->top - 0.5) < 1;
        product[at_end] += weights->actual[i] * basis[i];
        square[at_end] += basis[i] * basis[i];
    }
    int which = square[0] > square[1] / 16 ? 0 : 1;
    return square[which] > 0 ? product[which] / square[which] : 1;
}

static void fit_rows(const Weights *weights, double *predicted, double *factors) {
    for (size_t c = 0; c < weights->channels; c++) {
        factors[c] = fit_factor(weights, predicted, c * weights->width, 1, weights->width);
        for (size_t i = c * weights->width; i < (c + 1) * weights->width; i++)
            predicted[i] *= factors[c];
    }
}

static bool one_factor_fits_all(const Weights *weights) {
    size_t count = weights->channels * weights->width;
    double factor = fit_factor(weights, weights->expected, 0, 1, count);
    for (size_t i = 0; i < count; i++)
        if (misses(weights, i, factor * weights->expected[i], 2))
            return false;
    return true;
}

/* Whether a scale that is wrong by these factors, rather than wrong weights, is the likelier story. */
static bool blames_the_scale(const Weights *weights, const double *factors, bool *certain) {
    const QcComparison *comparison = weights->comparison;
    const QcAffine *actual = comparison->actual, *expected = comparison->expected;
    int64_t worst = comparison->weights.worst_channel;
    double factor = factors[worst], product = 0, declared = 0, largest = 0;
    *certain = true;
    if (!actual->weight.scale || weights->form->probe->node->segment->fused)
        return actual->weight.scale != NULL;
    if (qc_bias_scales(weights->form, worst, &product, &declared) && fabs(product / declared - 1) > 1e-3)
        return true; /* the bias still has the scale that the weight had */
    for (size_t i = 0; i < weights->channels * weights->width; i++) {
        if (actual->weight.axis == QC_NONE || i / weights->width == (size_t)worst) {
            largest = fmax(largest, fabs(weights->expected[i]));
        }
    }
    double bias_factor = actual->bias[worst] / expected->bias[worst],
           step = weights->steps[worst * weights->width];
    bool has_bias = fabs(expected->bias[worst] * (factor - 1)) > 4 * actual->bias_slack[worst];
    bool uniform = true;
    for (size_t c = 0; c < weights->channels; c++)
        uniform &= !comparison->weights.in_channel[c] || fabs(factors[c] - factor) < 0.25 * fabs(factor - 1);
    /* One scale cannot be wrong for some of its channels only. */
    if (actual->weight.axis == QC_NONE && !(uniform = one_factor_fits_all(weights)))
        return false;
    *certain = false;
    if (fabs(largest / step - weights->top - 0.25) < 0.3) /* the scale that the right weights call for */
        return false;
    /* Only an int32 bias has a scale that follows the weight's. */
    bool follows = has_bias && actual->stored_bias.scale && actual->stored_bias.stored->dtype == QC_I32;
    return follows ? fabs(bias_factor - factor) <= 0.25 * fabs(factor - 1) : uniform;
}

static bool explain_row_factors(const Weights *weights, double *predicted) {
    g_autofree double *factors = g_new(double, weights->channels);
    memcpy(predicted, weights->expected, weights->channels * weights->width * sizeof(double));
    fit_rows(weights, predicted, factors);
    double low = INFINITY, high = -INFINITY;
    for (size_t c = 0; c < weights->channels; c++) {
        low = weights->comparison->weights.in_channel[c] ? fmin(low, factors[c]) : low;
        high = weights->comparison->weights.in_channel[c] ? fmax(high, factors[c]) : high;
    }
    /* With no factor to speak of, the slack alone would explain any small change. */
    bool is_a_factor =
        fmax(fabs(low - 1), fabs(high - 1)) > (weights->comparison->actual->weight.scale ? 1e-3 : 0);
    if (!is_a_factor || !predicts(weights, predicted, 2 + fmin(fmax(fabs(low), fabs(high)), 8), 1))
        return false;
    bool certain, scale = blames_the_scale(weights, factors, &certain);
    g_autofree char *amount = high - low < 0.1 * fabs(high - 1)
                                  ? g_strdup_printf("%.5g", (low + high) / 2)
                                  : g_strdup_printf("%.5g to %.5g, by channel", low, high);
    g_autofree char *message = g_strdup_printf(scale ? "the weight's scale is off by a factor of %s"
                                                     : "the weights are off by a factor of %s",
                                               amount);
    QcObservation *seen = report(weights, scale ? &QC_WEIGHT_QPARAMS : &QC_WEIGHT_FACTOR, message);
    qc_figure(seen, "factor", factors[weights->comparison->weights.worst_channel]);
    if (!certain)
        qc_detail(seen, "the files cannot tell a wrong scale (weight-qparams) from weights that "
                        "were scaled (weight-factor)");
    seen->of_parameters = fmax(fabs(low - 1), fabs(high - 1)) < 0.02;
    return confirm(weights, seen, "dividing it out", predicted);
}

/* A fold along the wrong axis: the source's unfolded weights, times a factor for each input channel. */
static bool explain_column_factors(const Weights *weights, double *predicted) {
    const QcAffine *expected = weights->comparison->expected;
    QcShape shape = expected->weight.stored->shape;
    size_t taps = qc_shape_product(shape, 2, shape.rank), rows = expected->rows.per_group,
           count = weights->channels * weights->width;
    for (int unfolded = 0; rows * taps > 2 && unfolded < 2; unfolded++) {
        if (unfolded)
            qc_rows_read(&expected->rows, 0, (int64_t)weights->channels, predicted, NULL);
        else
            memcpy(predicted, weights->expected, count * sizeof(double));
        for (size_t first = 0; first < count;
             first += (first + taps) % weights->width ? taps : taps + (rows - 1) * weights->width) {
            double factor = fit_factor(weights, predicted, first, rows, taps);
            for (size_t i = 0; i < rows * taps; i++)
                predicted[first + i / taps * weights->width + i % taps] *= factor;
        }
        if (weights->comparison->beyond_a_step &&
            predicts(weights, predicted, 3, (double)weights->width / (double)(rows * taps)))
            return confirm(weights,
                           report(weights, &QC_WEIGHT_FACTOR,
                                  "the weights are off by a factor per input channel, as after a fold along "
                                  "the wrong axis"),
                           "dividing it out", predicted);
    }
    return false;
}

typedef enum { AS_FOLDED, BEFORE_THE_FOLD, AS_INTEGERS, UNIT_COUNT } Unit;

typedef struct {
    double value, unit;
    size_t index;
} Placed;

static int ascending(const void *a, const void *b) {
    return (((const Placed *)a)->value > ((const Placed *)b)->value) -
           (((const Placed *)a)->value < ((const Placed *)b)->value);
}

/* A permutation may have come after the fold, before it, or after rounding. */
static bool is_permutation(const Weights *weights, Unit unit, double *predicted) {
    size_t count = weights->channels * weights->width;
    g_autofree Placed *ours = g_new(Placed, 2 * count);
    Placed *theirs = ours + count;
    double allowed = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t c = (int64_t)(i / weights->width);
        double divisor = unit == AS_FOLDED         ? 1
                         : unit == BEFORE_THE_FOLD ? weights->comparison->expected->gain[c]
                                                   : weights->steps[i];
        ours[i] = (Placed){weights->expected[i] / divisor, divisor, i};
        theirs[i] = (Placed){weights->actual[i] / divisor, divisor, i};
        if (!isfinite(ours[i].value + theirs[i].value))
            return false;
        allowed = fmax(allowed,
                       qc_weight_tolerance(weights->comparison, c, weights->expected[i], weights->steps[i]) /
                           fabs(divisor));
    }
    qsort(ours, count, sizeof *ours, ascending);
    qsort(theirs, count, sizeof *ours, ascending);
    for (size_t i = 0; i < count; i++) {
        bool is_extreme = theirs[i].value == theirs[0].value || theirs[i].value == theirs[count - 1].value;
        if (fabs(ours[i].value - theirs[i].value) > allowed &&
            !(is_extreme && may_be_pinned(weights, theirs[i].index, ours[i].value / theirs[i].value)))
            return false;
        predicted[ours[i].index] =
            weights->actual[ours[i].index] - (theirs[i].value - ours[i].value) * ours[i].unit;
    }
    return true;
}

static bool explain_layout(const Weights *weights, double *predicted) {
    const QcMismatch *mismatch = &weights->comparison->weights;
    /* Sorting forgives any one stray value in a crowd, so more of a channel must be out of place. */
    size_t displaced = 0, first = mismatch->worst_channel * weights->width;
    for (size_t i = first; i < first + weights->width; i++)
        displaced += fabs(weights->actual[i] - weights->expected[i]) > 6 * mismatch->allowed;
    for (Unit unit = AS_FOLDED; displaced >= 2 && unit < UNIT_COUNT; unit++)
        if (is_permutation(weights, unit, predicted))
            return confirm(
                weights,
                report(weights, &QC_WEIGHT_LAYOUT, "the weights have the source's values, in another order"),
                "restoring their order", predicted);
    return false;
}

/* An observer may cut off outliers, but it does not make its scale for the whole range and then use half. */
static bool explain_reduced_range(const Weights *weights, double *predicted) {
    double wanted = 0, used = 0, half = ceil(weights->top / 2);
    for (size_t i = 0; weights->comparison->actual->weight.scale && i < weights->channels * weights->width;
         i++) {
        wanted = fmax(wanted, fabs(weights->expected[i]) / weights->steps[i]);
        used = fmax(used, fabs(weights->actual[i]) / weights->steps[i]);
        predicted[i] = CLAMP(weights->expected[i], -half * weights->steps[i], half * weights->steps[i]);
    }
    if (!(fabs(wanted - weights->top) <= 1 && fabs(used - half) <= 1.01))
        return false;
    QcObservation *seen = qc_report(
        weights->form->probe->check, weights->form->probe->node, &QC_WEIGHT_QPARAMS,
        "the weight's scale is made for %.0f steps, and its integers stop at %.0f", weights->top, used);
    qc_help(seen, "for a reduced range, compute the scale from the reduced range too");
    return confirm(weights, seen, "restoring the weights", NULL);
}

bool qc_explain_weights(const QcForm *form) {
    if (!form->comparison->actual ||
        (form->comparison->weights.channels == 0 && form->comparison->clipped_share == 0))
        return false;
    if (qc_explain_blocks(form))
        return true;
    g_auto(Weights) weights = read_weights(form);
    size_t count = weights.channels * weights.width;
    g_autofree double *predicted = g_new0(double, count);
    return explain_reduced_range(&weights, predicted) ||
           (form->comparison->weights.channels > 0 &&
            (explain_unusable_scale(&weights) || explain_non_finite(&weights) ||
             explain_zero_point(&weights, predicted) || explain_axis(&weights, predicted) ||
             explain_row_factors(&weights, predicted) || explain_layout(&weights, predicted) ||
             explain_column_factors(&weights, predicted)));
}
