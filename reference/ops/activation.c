/* Functions of one element: activations and unary mathematics. */
#include "reference/ops/functions.h"
#include "reference/ops/view.h"

/* Works in place, on at most QC_CHUNK values. */
typedef void (*Function)(double *values, size_t count, double alpha, double beta);

typedef struct {
    Function real;
    double alpha, beta;                              /* the attributes' defaults */
    int64_t (*integer)(int64_t x, bool is_unsigned); /* where double would not be exact */
} Unary;

#define FUNCTION(name, expression)                                                                           \
    static void name(double *values, size_t count, G_GNUC_UNUSED double alpha, G_GNUC_UNUSED double beta) {  \
        for (size_t i = 0; i < count; i++) {                                                                 \
            double x = values[i];                                                                            \
            values[i] = (expression);                                                                        \
        }                                                                                                    \
    }

enum { ERF_STEPS = 128, ERF_END = 6 }; /* past 6, erf is 1 to double rounding */

static struct { double value, slope; } erf_table[ERF_STEPS * ERF_END + 1];

__attribute__((constructor)) static void tabulate_erf(void) {
    for (size_t i = 0; i < G_N_ELEMENTS(erf_table); i++) {
        double x = (double)i / ERF_STEPS;
        erf_table[i].value = erf(x);
        erf_table[i].slope = M_2_SQRTPI * exp(-x * x);
    }
}

QC_INLINE double erf_argument(double x) {
    return fabs(x) < ERF_END ? fabs(x) : ERF_END;
}

/* Taylor's series about the nearest tabulated point p, whose coefficients are Hermite polynomials in p. The
 * look-up has a loop of its own, so that the others vectorise. */
QC_VECTORIZED static void error_function(double *values, size_t count, G_GNUC_UNUSED double alpha,
                                         G_GNUC_UNUSED double beta) {
    int indices[QC_CHUNK];
    double results[QC_CHUNK];
    for (size_t i = 0; i < count; i++) {
        double x = erf_argument(values[i]), index = rint(x * ERF_STEPS);
        double p = index * (1. / ERF_STEPS), p2 = p * p, d = x - p;
        double c3 = (2 * p2 - 1) * (1. / 3), c4 = p * (3 - 2 * p2) * (1. / 6);
        double c5 = (p2 * (4 * p2 - 12) + 3) * (1. / 30), c6 = p * (p2 * (20 - 4 * p2) - 15) * (1. / 90);
        results[i] = d + d * d * (-p + d * (c3 + d * (c4 + d * (c5 + d * c6))));
        indices[i] = (int)index;
    }
    for (size_t i = 0; i < count; i++)
        results[i] = erf_table[indices[i]].value + erf_table[indices[i]].slope * results[i];
    for (size_t i = 0; i < count; i++) {
        double result = copysign(results[i], values[i]);
        values[i] = isnan(values[i]) ? values[i] : result;
    }
}

QC_VECTORIZED static void gelu(double *values, size_t count, double alpha, double beta) {
    double errors[QC_CHUNK];
    for (size_t i = 0; i < count; i++)
        errors[i] = values[i] * M_SQRT1_2;
    error_function(errors, count, alpha, beta);
    for (size_t i = 0; i < count; i++)
        values[i] *= 0.5 * (1 + errors[i]);
}

/* Near 0 the closed form cancels, and the series takes over. */
QC_INLINE double fast_tanh(double x) {
    double s = x * x, closed = 1 - 2 / (qc_exp(2 * x) + 1);
    double tail = 2. / 15 + s * (-17. / 315 + s * (62. / 2835 + s * (-1382. / 155925)));
    return fabs(x) < 1. / 16 ? x * (1 + s * (-1. / 3 + s * tail)) : closed;
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* clang-format off */
QC_VECTORIZED FUNCTION(absolute, fabs(x))
QC_VECTORIZED FUNCTION(ceiling, ceil(x))
QC_VECTORIZED FUNCTION(clip, qc_min(qc_max(x, alpha), beta))
QC_VECTORIZED FUNCTION(exponential, qc_exp(x))
QC_VECTORIZED FUNCTION(flooring, floor(x))
QC_VECTORIZED FUNCTION(gelu_tanh, x * qc_sigmoid(M_2_SQRTPI * M_SQRT2 * (x + 0.044715 * x * x * x)))
QC_VECTORIZED FUNCTION(hard_sigmoid, qc_min(qc_max(alpha * x + beta, 0), 1))
QC_VECTORIZED FUNCTION(hard_swish, x * qc_min(qc_max(x * (1. / 6) + 0.5, 0), 1))
QC_VECTORIZED FUNCTION(hyperbolic_tangent, fast_tanh(x))
QC_VECTORIZED FUNCTION(leaky_relu, x < 0 ? alpha * x : x)
QC_VECTORIZED FUNCTION(negative, -x)
QC_VECTORIZED FUNCTION(reciprocal, 1 / x)
QC_VECTORIZED FUNCTION(relu, x < 0 ? 0 : x)
QC_VECTORIZED FUNCTION(rounding, rint(x))
QC_VECTORIZED FUNCTION(sigmoid, qc_sigmoid(x))
QC_VECTORIZED FUNCTION(square_root, sqrt(x))
FUNCTION(arc_cosine, acos(x))
FUNCTION(arc_sine, asin(x))
FUNCTION(arc_tangent, atan(x))
FUNCTION(area_cosine, acosh(x))
FUNCTION(area_sine, asinh(x))
FUNCTION(area_tangent, atanh(x))
FUNCTION(celu, x < 0 ? alpha * expm1(x / alpha) : x)
FUNCTION(cosine, cos(x))
FUNCTION(elu, x < 0 ? alpha * expm1(x) : x)
FUNCTION(hyperbolic_cosine, cosh(x))
FUNCTION(hyperbolic_sine, sinh(x))
FUNCTION(is_infinite, (x == INFINITY && alpha != 0) || (x == -INFINITY && beta != 0))
FUNCTION(is_nan, isnan(x) != 0)
FUNCTION(is_zero, x == 0)
FUNCTION(logarithm, log(x))
FUNCTION(mish, x * tanh(softplus(x)))
FUNCTION(selu, beta * (x < 0 ? alpha * expm1(x) : x))
FUNCTION(shrink, x < -alpha ? x + beta : x > alpha ? x - beta : 0)
FUNCTION(sign, x > 0 ? 1 : x < 0 ? -1 : x)
FUNCTION(sine, sin(x))
FUNCTION(soft_plus, softplus(x))
FUNCTION(soft_sign, x / (1 + fabs(x)))
FUNCTION(tangent, tan(x))
FUNCTION(thresholded_relu, x > alpha ? x : 0)

static int64_t negative_int(int64_t x, G_GNUC_UNUSED bool is_unsigned) {
    return (int64_t)-(uint64_t)x;
}
/* clang-format on */

static int64_t absolute_int(int64_t x, bool is_unsigned) {
    return x < 0 && !is_unsigned ? negative_int(x, false) : x;
}

static int64_t relu_int(int64_t x, bool is_unsigned) {
    return x < 0 && !is_unsigned ? 0 : x;
}

static int64_t complement_int(int64_t x, G_GNUC_UNUSED bool is_unsigned) {
    return ~x;
}

static bool apply(QcCall *call, Function function, double alpha, double beta) {
    size_t total = call->x[0]->count;
#pragma omp parallel for if (total > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < total; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, total - first);
        qc_tensor_read(call->x[0], first, count, values);
        function(values, count, alpha, beta);
        qc_tensor_write(call->y[0], first, count, values);
    }
    return true;
}

static bool run_unary(QcCall *call) {
    const Unary *unary = call->op->detail;
    const QcTensor *x = call->x[0];
    if (!unary->integer || qc_dtype_is_float(x->dtype))
        return apply(call, unary->real, qc_node_float(call->node, "alpha", unary->alpha),
                     qc_node_float(call->node, "beta", unary->beta));
    for (size_t i = 0; i < x->count; i++) {
        int64_t value = unary->integer(qc_tensor_get_int(x, i), x->dtype == QC_U64);
        qc_write_ints(call->y[0], i, 1, &value);
    }
    return true;
}

static bool run_selu(QcCall *call) {
    return apply(call, selu, qc_node_float(call->node, "alpha", 1.67326319217681884765625),
                 qc_node_float(call->node, "gamma", 1.05070102214813232421875));
}

static bool run_shrink(QcCall *call) {
    return apply(call, shrink, qc_node_float(call->node, "lambd", 0.5), qc_node_float(call->node, "bias", 0));
}

static bool run_is_inf(QcCall *call) {
    return apply(call, is_infinite, qc_node_int(call->node, "detect_positive", 1) != 0,
                 qc_node_int(call->node, "detect_negative", 1) != 0);
}

static const char *const GELU_FORMS[] = {"none", "tanh", NULL};

static bool infer_gelu(QcCall *call) {
    int form = 0;
    return qc_check_choice(call, "approximate", GELU_FORMS, &form) && qc_infer_same(call);
}

static bool run_gelu(QcCall *call) {
    int form = 0;
    return qc_check_choice(call, "approximate", GELU_FORMS, &form) &&
           apply(call, form ? gelu_tanh : gelu, 0, 0);
}

static bool infer_clip(QcCall *call) {
    return qc_check_count(call, 1, 1) && qc_check_count(call, 2, 1) && qc_infer_same(call);
}

static bool run_clip(QcCall *call) {
    const QcTensor *x = call->x[0], *low = call->x[1], *high = call->x[2];
    if (x->dtype != QC_I64 && x->dtype != QC_U64)
        return apply(call, clip, low ? qc_tensor_get(low, 0) : -INFINITY,
                     high ? qc_tensor_get(high, 0) : INFINITY);
    int64_t flip = x->dtype == QC_U64 ? INT64_MIN : 0; /* puts unsigned numbers in signed order */
    int64_t least = low ? qc_tensor_get_int(low, 0) ^ flip : INT64_MIN;
    int64_t most = high ? qc_tensor_get_int(high, 0) ^ flip : INT64_MAX;
    for (size_t i = 0; i < x->count; i++)
        ((int64_t *)call->y[0]->data)[i] = MIN(MAX(qc_tensor_get_int(x, i) ^ flip, least), most) ^ flip;
    return true;
}

#define UNARY(...) qc_infer_same, run_unary, (&(const Unary){__VA_ARGS__})

const QcOperator QC_ACTIVATION_OPERATORS[] = {
    {"Abs", "N", "T", UNARY(absolute, .integer = absolute_int), .traits = QC_OP_POINTWISE},
    {"Acos", "F", "T", UNARY(arc_cosine)},
    {"Acosh", "F", "T", UNARY(area_cosine)},
    {"Asin", "F", "T", UNARY(arc_sine)},
    {"Asinh", "F", "T", UNARY(area_sine)},
    {"Atan", "F", "T", UNARY(arc_tangent)},
    {"Atanh", "F", "T", UNARY(area_tangent)},
    {"BitwiseNot", "Z", "T", UNARY(.integer = complement_int)},
    {"Ceil", "F", "T", UNARY(ceiling)},
    {"Celu", "F", "T", UNARY(celu, 1), .traits = QC_OP_ACTIVATION | QC_OP_LEAK, .attributes = "alpha:f"},
    {"Clip", "N|NN", "T", infer_clip, run_clip, .traits = QC_OP_ACTIVATION | QC_OP_CLAMP | QC_OP_SETTINGS},
    {"Cos", "F", "T", UNARY(cosine)},
    {"Cosh", "F", "T", UNARY(hyperbolic_cosine)},
    {"Elu", "F", "T", UNARY(elu, 1), .traits = QC_OP_ACTIVATION | QC_OP_LEAK | QC_OP_TRANSCENDENTAL,
     .attributes = "alpha:f"},
    {"Erf", "N", "T", UNARY(error_function),
     .traits = QC_OP_GAUSSIAN | QC_OP_POINTWISE | QC_OP_TRANSCENDENTAL},
    {"Exp", "F", "T", UNARY(exponential), .traits = QC_OP_POINTWISE | QC_OP_TRANSCENDENTAL},
    {"Floor", "F", "T", UNARY(flooring)},
    {"Gelu", "F", "T", infer_gelu, run_gelu,
     .traits = QC_OP_GAUSSIAN | QC_OP_ACTIVATION | QC_OP_TRANSCENDENTAL, .attributes = "approximate:s"},
    {"HardSigmoid", "F", "T", UNARY(hard_sigmoid, 0.2, 0.5), .traits = QC_OP_ACTIVATION,
     .attributes = "alpha:f beta:f"},
    {"HardSwish", "F", "T", UNARY(hard_swish), .traits = QC_OP_ACTIVATION | QC_OP_TRANSCENDENTAL},
    {"IsInf", "F", "b", qc_infer_same, run_is_inf, .attributes = "detect_negative:i detect_positive:i"},
    {"IsNaN", "F", "b", UNARY(is_nan)},
    {"LeakyRelu", "F", "T", UNARY(leaky_relu, 0.01), .traits = QC_OP_ACTIVATION | QC_OP_LEAK,
     .attributes = "alpha:f"},
    {"Log", "F", "T", UNARY(logarithm)},
    {"Mish", "F", "T", UNARY(mish), .traits = QC_OP_ACTIVATION},
    {"Neg", "N", "T", UNARY(negative, .integer = negative_int), .traits = QC_OP_POINTWISE},
    {"Not", "B", "T", UNARY(is_zero)},
    {"Reciprocal", "F", "T", UNARY(reciprocal)},
    {"Relu", "N", "T", UNARY(relu, .integer = relu_int), .traits = QC_OP_ACTIVATION | QC_OP_CLAMP},
    {"Round", "F", "T", UNARY(rounding)},
    {"Selu", "F", "T", qc_infer_same, run_selu, .traits = QC_OP_ACTIVATION | QC_OP_LEAK,
     .attributes = "alpha:f gamma:f"},
    {"Shrink", "N", "T", qc_infer_same, run_shrink, .attributes = "bias:f lambd:f"},
    {"Sigmoid", "F", "T", UNARY(sigmoid), .traits = QC_OP_ACTIVATION | QC_OP_TRANSCENDENTAL},
    {"Sign", "N", "T", UNARY(sign)},
    {"Sin", "F", "T", UNARY(sine)},
    {"Sinh", "F", "T", UNARY(hyperbolic_sine)},
    {"Softplus", "F", "T", UNARY(soft_plus), .traits = QC_OP_ACTIVATION},
    {"Softsign", "F", "T", UNARY(soft_sign), .traits = QC_OP_ACTIVATION},
    {"Sqrt", "F", "T", UNARY(square_root)},
    {"Tan", "F", "T", UNARY(tangent)},
    {"Tanh", "F", "T", UNARY(hyperbolic_tangent), .traits = QC_OP_ACTIVATION | QC_OP_TRANSCENDENTAL},
    {"ThresholdedRelu", "F", "T", UNARY(thresholded_relu, 1), .traits = QC_OP_ACTIVATION,
     .attributes = "alpha:f"},
    {NULL},
};
