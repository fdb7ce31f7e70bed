#include "harness/ladder/rungs/kernel.h"

#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "quantized/kernels/saturation.h"
#include "reference/kernels/base/eval.h"
#include "reference/tensor/simd.h"

/* In steps: how near a tie a value may be rounded either way. */
static const double TIE_WINDOW = 4e-3;
/* In epsilons of a float32 kernel: of the result's own size, and of the terms that were summed into it. */
static const double OF_RESULT = 64, OF_TERMS = 4;
static const double OF_RANGE = 1.0 / 1024; /* the most that those may add to an integer output */
static const double STORED_ROUNDINGS = 4;  /* in a coarser float that the step reads or writes */

/* |actual - exact| may reach absolute + relative * |exact|. For integers, both are in steps. */
typedef struct {
    double absolute, relative;
} Bound;

typedef struct {
    size_t count, first;
    double largest, energy;
} Violations;

/* The mean, over stretches that are spread evenly if there are many. */
static double usual_magnitude(const QcParameter *weight) {
    enum { MOST_STRETCHES = 128 };
    size_t count = weight->stored->count, stride = MAX((size_t)QC_CHUNK, count / MOST_STRETCHES), seen = 0;
    double sum = 0, values[QC_CHUNK];
    for (size_t first = 0; first < count; first += stride) {
        QcTensor stretch = {QC_F64, .count = MIN((size_t)QC_CHUNK, count - first), values};
        qc_parameter_read(weight, first, stretch.count, values, NULL);
        sum += qc_mean_magnitude(&stretch) * (double)stretch.count;
        seen += stretch.count;
    }
    return sum / (double)MAX(seen, 1);
}

/* An upper bound on the sum of |term| in any output of the step's first heavy operator. */
static double largest_terms(const QcGraph *body, const QcFrame *values) {
    double terms = 0;
    for (int n = 0; n < body->n_nodes; n++) {
        const QcNode *node = body->nodes[n];
        bool sums = qc_node_has(node, QC_OP_SHIFT | QC_OP_FIXED_NORM),
             multiplies = qc_node_has(node, QC_OP_LAYER);
        for (int i = multiplies ? 2 : 0; (sums || multiplies) && i < node->n_inputs; i++)
            terms = fmax(terms, node->inputs[i] == QC_NONE
                                    ? 0
                                    : fmin(qc_tensor_max_abs(values->at[node->inputs[i]]), 1e6));
        if (!multiplies)
            continue;
        QcParameter real;
        if (!qc_parameter_of(body, node->inputs[1], &real))
            real = (QcParameter){values->at[node->inputs[1]], .axis = QC_NONE};
        const QcTensor *weight = real.stored;
        int axis = qc_layer_weight_axis(node, weight->shape.rank);
        double width = qc_node_has(node, QC_OP_BATCHED)
                           ? (double)weight->shape.dims[MAX(axis - 1, 0)]
                           : (double)weight->count / (double)MAX(weight->shape.dims[axis], 1);
        terms += width * usual_magnitude(&real) * qc_tensor_max_abs(values->at[node->inputs[0]]);
    }
    return terms;
}

/* A step in a coarse float rounds its inner tensors too, by up to a step of the largest of them. */
static double inner_rounding(const QcGraph *body, const QcFrame *exact) {
    double reach = 0;
    for (int n = 0; n + 1 < body->n_nodes; n++) {
        int value = body->nodes[n]->outputs[0];
        double epsilon = value == QC_NONE ? 0 : qc_format(body->values[value]->dtype)->epsilon;
        if (epsilon > QC_WORKING_FORMAT->epsilon && !qc_node_has(body->nodes[n], QC_OP_QDQ | QC_OP_CAST))
            reach = fmax(reach, epsilon * qc_tensor_max_abs(exact->at[value]));
    }
    return reach;
}

/* In steps. Fixed-point kernels, as TFLite's, multiply the accumulator by a fraction and round, and then
 * shift it right by n bits and round again. The first rounding adds up to 2^-(n+1). */
static double double_rounding(const QcGraph *body) {
    QcLayer layer;
    if (!qc_layer_of(body, &layer) || !layer.weight.scale || layer.input_qparams.dtype == QC_UNDEFINED)
        return 0;
    double largest = 0;
    for (size_t c = 0; c < layer.weight.scale->count; c++) {
        double multiplier =
            layer.input_qparams.scale * qc_tensor_get(layer.weight.scale, c) / layer.output_qparams.scale;
        largest = multiplier < 0.5 ? fmax(largest, multiplier) : largest;
    }
    return largest > 0 ? ldexp(1, ilogb(largest)) : 0;
}

static Bound strict_bound(const QcKernelCase *subject, const QcFrame *exact, const QcTensor *unrounded,
                          QcQparams qparams) {
    const QcGraph *body = subject->step->body;
    const QcFormat *output = qc_format(subject->actual->dtype),
                   *stored = subject->inputs->count > 0
                                 ? qc_format_coarser(output, qc_format(subject->inputs->at[0]->dtype))
                                 : output;
    /* A variance loses digits in float32 whenever the mean is large beside it. */
    bool normalizes = qc_graph_has(body, QC_OP_NORM | QC_OP_TRANSCENDENTAL | QC_OP_RESAMPLE);
    Bound bound = {0, qc_rounding_share(stored, OF_RESULT * (subject->recorded && normalizes ? 16 : 1),
                                        STORED_ROUNDINGS)};
    bound.absolute = inner_rounding(body, exact) + bound.relative * qc_mean_magnitude(unrounded) +
                     QC_WORKING_FORMAT->epsilon * OF_TERMS * largest_terms(body, exact) +
                     qc_rounding_floor(output, 1);
    if (qparams.dtype != QC_UNDEFINED)
        return (Bound){0.5 + TIE_WINDOW + (subject->recorded ? double_rounding(body) : 0) +
                           fmin(bound.absolute / qparams.scale, OF_RANGE * qc_format_levels(output)),
                       bound.relative};
    /* Where qparams vary, the integers themselves are compared, and a tie may fall either way. */
    if (!qc_dtype_is_float(subject->actual->dtype))
        return (Bound){qc_graph_has(body, QC_OP_QUANTIZE) ? 1 : 0, 0};
    return bound;
}

double qc_device_allowance(const QcThreshold *policy, const QcGraph *body) {
    if (qc_graph_has(body, QC_OP_LAYER))
        return 0;
    if (qc_graph_has(body, QC_OP_TRANSCENDENTAL | QC_OP_NORM))
        return policy[QC_TABLE_STEPS].value;
    return qc_graph_has(body, QC_OP_ARITHMETIC | QC_OP_BLEND | QC_OP_LEAK | QC_OP_JOIN)
               ? policy[QC_ARITHMETIC_STEPS].value
               : 0;
}

/* Between two quantizers, a runtime may round float weights to 8 bits itself, as ONNX Runtime does. Such
 * errors add up as a root of their number; this is over three standard deviations with the largest input. */
static double late_weight_rounding(const QcGraph *body, const QcFrame *values) {
    QcLayer layer;
    if (body->n_outputs != 1 || !qc_layer_of(body, &layer) || layer.weight.scale ||
        layer.input_qparams.dtype == QC_UNDEFINED)
        return 0;
    return sqrt((double)layer.weight.stored->count / (double)layer.channels) *
           qc_tensor_max_abs(layer.weight.stored) / qc_format(QC_I8)->max *
           qc_tensor_max_abs(values->at[layer.core->inputs[0]]);
}

QC_VECTORIZED static void to_levels(double *levels, size_t count, QcQparams qparams) {
    double low = qc_qparams_integers(qparams).min - qparams.zero_point,
           high = qc_qparams_integers(qparams).max - qparams.zero_point;
    for (size_t i = 0; i < count; i++) {
        double level = levels[i] / qparams.scale;
        levels[i] = level < low ? low : level > high ? high : level;
    }
}

QC_VECTORIZED static bool all_within(const double *exact, const double *actual, size_t count, double zero,
                                     Bound bound) {
    double outside = 0;
#pragma omp simd reduction(+ : outside)
    for (size_t i = 0; i < count; i++)
        outside +=
            fabs(actual[i] - zero - exact[i]) <= bound.absolute + bound.relative * fabs(exact[i]) ? 0 : 1;
    return outside == 0;
}

/* Integers cannot hold a NaN, so any will do for one; floats may overflow where double does not. */
static bool is_excused(double exact, double actual, QcDtype dtype) {
    if (!qc_dtype_is_float(dtype))
        return isnan(exact);
    return exact == actual || (isnan(exact) && isnan(actual)) ||
           (fabs(exact) > qc_format(dtype)->max && exact * actual == INFINITY);
}

/* May excuse an element; `deviation` is actual - exact. */
typedef bool (*Excuse)(size_t index, double deviation, void *data);

static Violations find_violations(const QcKernelCase *subject, const QcFrame *values, Bound bound,
                                  Excuse excuse, void *data) {
    enum { CHUNK = 1024 };
    const QcGraph *body = subject->step->body;
    QcQparams qparams = qc_written_qparams(body, body->outputs[subject->output]);
    g_autoptr(QcTensor) unrounded = qc_unrounded(body, values, body->outputs[subject->output]);
    Violations violations = {0};
    if (!qc_shape_equal(unrounded->shape, subject->actual->shape))
        return (Violations){subject->actual->count + 1, 0, INFINITY, INFINITY};
    for (size_t first = 0; first < unrounded->count; first += CHUNK) {
        double exact[CHUNK], actual[CHUNK];
        size_t count = MIN((size_t)CHUNK, unrounded->count - first);
        qc_tensor_read(unrounded, first, count, exact);
        qc_tensor_read(subject->actual, first, count, actual);
        if (qparams.dtype != QC_UNDEFINED)
            to_levels(exact, count, qparams);
        if (all_within(exact, actual, count, qparams.zero_point, bound) && qparams.dtype != QC_UNDEFINED)
            continue;
        for (size_t i = 0; i < count; i++) {
            double deviation = actual[i] - qparams.zero_point - exact[i];
            if ((fabs(deviation) <= bound.absolute + bound.relative * fabs(exact[i]) &&
                 isfinite(deviation)) ||
                is_excused(exact[i], actual[i], subject->actual->dtype) ||
                (excuse && excuse(first + i, deviation, data)))
                continue;
            violations.first = violations.count++ ? violations.first : first + i;
            violations.largest = fmax(violations.largest, isnan(deviation) ? INFINITY : fabs(deviation));
            violations.energy += deviation * deviation;
        }
    }
    return violations;
}

typedef struct {
    QcSaturation *saturation;
    const QcTensor *input;
    double step;
    int tries_left; /* each try walks a whole receptive field */
} SaturationExcuse;

static bool may_have_saturated(size_t index, double deviation, void *data) {
    SaturationExcuse *excuse = data;
    double lowest = 0, highest = 0;
    if (excuse->tries_left-- <= 0)
        return true;
    qc_saturation_bounds(excuse->saturation, excuse->input, index, &lowest, &highest);
    return deviation < 0 ? lowest < 0 && deviation >= lowest / excuse->step - 1
                         : highest > 0 && deviation <= highest / excuse->step + 1;
}

/* For a kernel that pairs its products in an order that we do not know. */
static bool fits_some_saturation(const QcKernelCase *subject, const QcFrame *exact, Bound bound) {
    QcLayer layer;
    g_autoptr(QcSaturation) saturation =
        qc_layer_of(subject->step->body, &layer) ? qc_saturation_new(&layer) : NULL;
    if (!saturation)
        return false;
    SaturationExcuse excuse = {saturation, subject->inputs->at[layer.input], layer.output_qparams.scale,
                               4096};
    return find_violations(subject, exact, bound, may_have_saturated, &excuse).count == 0;
}

static void describe(QcObservation *seen, const QcKernelCase *subject, Violations violations, Bound bound) {
    bool in_steps = !qc_dtype_is_float(subject->actual->dtype);
    g_autofree char *who = subject->recorded
                               ? g_strdup("the recording")
                               : g_strdup_printf("the kernel (%s)", subject->step->kernel->implementation);
    if (in_steps)
        qc_detail(
            seen,
            "%s differs from exact arithmetic in %zu of %zu outputs, by up to %.0f step%s, away from any tie",
            who, violations.count, subject->actual->count, fmax(rint(violations.largest), 1),
            violations.largest < 1.5 ? "" : "s");
    else
        qc_detail(seen,
                  "%s differs from exact arithmetic in %zu of %zu outputs, by up to %.3g; rounding "
                  "allows about %.1g",
                  who, violations.count, subject->actual->count, violations.largest, bound.absolute);
    qc_figure(seen, "elements", violations.count);
    qc_figure(seen, "first_element", violations.first);
    qc_figure(seen, in_steps ? "steps" : "difference",
              in_steps ? rint(violations.largest) : violations.largest);
}

static QcObservation *explain(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, Bound bound) {
    for (QcEdit edit = {QC_QUIRKS}; edit.kind->apply; edit.kind++) {
        for (edit.variant = 0; edit.variant < edit.kind->variants; edit.variant++) {
            QcStory story = {0};
            g_autoptr(QcFrame) values = qc_quirk_replay(subject->step, subject->inputs, &edit, &story);
            if (values && find_violations(subject, values, bound, NULL, NULL).count == 0)
                return qc_quirk_report(check, node, subject->step, &story);
        }
    }
    return NULL;
}

bool qc_differs_only_at_ties(const QcKernelCase *subject, const QcFrame *exact) {
    const QcGraph *body = subject->step->body;
    return qc_written_qparams(body, body->outputs[subject->output]).dtype != QC_UNDEFINED &&
           find_violations(subject, exact, (Bound){0.5 + TIE_WINDOW, 0}, NULL, NULL).count == 0;
}

static QcRungEnd judge(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact,
                       bool finally) {
    const QcGraph *body = subject->step->body;
    QcQparams qparams = qc_written_qparams(body, body->outputs[subject->output]);
    if (!qc_scale_is_usable(qparams.scale))
        return QC_RUNG_SKIPPED;
    if (qc_differs_only_at_ties(subject, exact))
        return QC_RUNG_HELD;
    g_autoptr(QcTensor) unrounded = qc_unrounded(body, exact, body->outputs[subject->output]);
    Bound bound = strict_bound(subject, exact, unrounded, qparams);
    Violations violations = find_violations(subject, exact, bound, NULL, NULL);
    /* Floor, comparisons and overflow jump, so float32 may rightly land on the other side from double. */
    g_autoptr(QcFrame) as_declared =
        violations.count ? qc_graph_eval(body, subject->inputs->at, QC_AS_DECLARED, NULL) : NULL;
    if (violations.count == 0 ||
        (as_declared && find_violations(subject, as_declared, bound, NULL, NULL).count == 0))
        return QC_RUNG_HELD;

    Bound lenient = {bound.absolute + (subject->recorded && qparams.dtype != QC_UNDEFINED
                                           ? qc_device_allowance(check->policy, body) +
                                                 late_weight_rounding(body, exact) / qparams.scale
                                           : 0),
                     bound.relative};
    bool within_allowance = find_violations(subject, exact, lenient, NULL, NULL).count == 0;
    /* Within a device's allowance, a handful of elements could fit truncation by chance. */
    QcObservation *seen =
        within_allowance && violations.count < 16 ? NULL : explain(check, node, subject, bound);
    if (!seen && within_allowance)
        return QC_RUNG_EXCUSED;
    if (!seen && !finally)
        return QC_RUNG_UNKNOWN;
    const char *confirmation = seen ? "a replay with that mistake gives every output" : NULL;
    if (!seen && fits_some_saturation(subject, exact, bound)) {
        seen = qc_quirk_report(check, node, subject->step, &QC_SATURATED);
        confirmation =
            "each of those outputs has products that can overflow 16 bits, in that direction and that far";
    } else if (!seen) {
        seen = qc_report(check, node,
                         isinf(violations.largest) && qc_dtype_is_float(subject->actual->dtype)
                             ? &QC_NON_FINITE
                             : &QC_UNEXPLAINED,
                         "the kernel's output is not what its inputs give");
        qc_stage(seen, QC_RUNG_KERNEL);
        qc_help(seen,
                "the model is sound here, so look at the kernel; `qcheck repro` cuts out a test case for it");
    }
    describe(seen, subject, violations, bound);
    if (confirmation)
        qc_detail(seen, "%s", confirmation);
    seen->account->impact =
        fmin(violations.energy * qparams.scale * qparams.scale / qc_energy(unrounded), G_MAXFLOAT);
    return seen->kind == QC_MISTAKE ? QC_RUNG_BROKEN : QC_RUNG_EXCUSED;
}

void qc_judge_kernel(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact) {
    if (!qc_rung_is_broken(node, QC_RUNG_KERNEL))
        qc_rung_ends(node, QC_RUNG_KERNEL, judge(check, node, subject, exact, true));
}

bool qc_try_kernel(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact) {
    QcRungEnd end =
        qc_rung_is_broken(node, QC_RUNG_KERNEL) ? QC_RUNG_BROKEN : judge(check, node, subject, exact, false);
    qc_rung_ends(node, QC_RUNG_KERNEL, end);
    return end != QC_RUNG_UNKNOWN;
}
