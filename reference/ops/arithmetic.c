/* Elementwise operators of several broadcast operands. Floats are combined in double, integers in 64 bits
 * with wraparound. An integer divided by zero gives 0. */
#include "reference/ops/functions.h"
#include "reference/ops/view.h"

/* Each folds `right` into `left`. Only uint64 needs `is_unsigned`: narrower types fit int64. */
typedef struct {
    void (*real)(double *restrict left, const double *restrict right, size_t count);
    void (*integer)(int64_t *restrict left, const int64_t *restrict right, size_t count, bool is_unsigned);
    bool averages;
    /* Where rounding once to float32 gives what rounding through double does. */
    void (*single)(const float *left, const float *right, float *result, size_t count);
} Binary;

enum { SINGLE_CHUNK = 4 * QC_CHUNK };

#define SINGLE(name, operator)                                                                               \
    QC_VECTORIZED static void name(const float *left, const float *right, float *restrict result,            \
                                   size_t count) {                                                           \
        for (size_t i = 0; i < count; i++)                                                                   \
            result[i] = left[i] operator right[i];                                                           \
    }

#define REAL(name, expression)                                                                               \
    QC_VECTORIZED static void name(double *restrict left, const double *restrict right, size_t count) {      \
        for (size_t i = 0; i < count; i++) {                                                                 \
            double a = left[i], b = right[i];                                                                \
            left[i] = (expression);                                                                          \
        }                                                                                                    \
    }

/* The operands are a and b, and as unsigned numbers u and v. */
#define INTEGER(name, expression)                                                                            \
    static void name(int64_t *restrict left, const int64_t *restrict right, size_t count,                    \
                     G_GNUC_UNUSED bool is_unsigned) {                                                       \
        for (size_t i = 0; i < count; i++) {                                                                 \
            G_GNUC_UNUSED int64_t a = left[i], b = right[i];                                                 \
            G_GNUC_UNUSED uint64_t u = a, v = b;                                                             \
            left[i] = (int64_t)(expression);                                                                 \
        }                                                                                                    \
    }

static uint64_t whole_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    uint64_t result = 1, square = base;
    for (uint64_t bits = exponent; bits; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return result;
}

static uint64_t truncated_remainder(int64_t a, int64_t b) {
    return b == -1 ? 0 : a % b;
}

static uint64_t floored_remainder(int64_t a, int64_t b) {
    int64_t rest = (int64_t)truncated_remainder(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* clang-format off */
SINGLE(add_singles, +)
SINGLE(subtract_singles, -)
SINGLE(multiply_singles, *)
SINGLE(divide_singles, /)
REAL(add, a + b)
REAL(subtract, a - b)
REAL(multiply, a * b)
REAL(divide, a / b)
REAL(power, b == 2 ? a * a : pow(a, b))
REAL(modulo, fmod(a, b))
REAL(maximum, qc_max(a, b))
REAL(minimum, qc_min(a, b))
REAL(prelu, a < 0 ? a * b : a)
REAL(equal, a == b)
REAL(less, a < b)
REAL(at_most, a <= b)
REAL(greater, a > b)
REAL(at_least, a >= b)
INTEGER(add_int, u + v)
INTEGER(subtract_int, u - v)
INTEGER(multiply_int, u * v)
INTEGER(divide_int, b == 0 ? 0 : is_unsigned ? u / v : b == -1 ? -u : (uint64_t)(a / b))
INTEGER(power_int, whole_power(a, b))
INTEGER(truncated_modulo_int, b == 0 ? 0 : is_unsigned ? u % v : truncated_remainder(a, b))
INTEGER(floored_modulo_int, b == 0 ? 0 : is_unsigned ? u % v : floored_remainder(a, b))
INTEGER(maximum_int, is_unsigned ? MAX(u, v) : (uint64_t)MAX(a, b))
INTEGER(minimum_int, is_unsigned ? MIN(u, v) : (uint64_t)MIN(a, b))
INTEGER(prelu_int, a < 0 && !is_unsigned ? u * v : u)
INTEGER(equal_int, a == b)
INTEGER(less_int, is_unsigned ? u < v : a < b)
INTEGER(at_most_int, is_unsigned ? u <= v : a <= b)
INTEGER(greater_int, is_unsigned ? u > v : a > b)
INTEGER(at_least_int, is_unsigned ? u >= v : a >= b)
INTEGER(and_int, u & v)
INTEGER(or_int, u | v)
INTEGER(xor_int, u ^ v)
INTEGER(shift_left_int, v < 64 ? u << v : 0)
INTEGER(shift_right_int, a < 0 && !is_unsigned ? ~(~u >> MIN(v, 63)) : v < 64 ? u >> v : 0)

static bool infer_broadcast(QcCall *call) {
    call->out[0].shape = call->in[0].shape;
    for (int i = 1; i < call->node->n_inputs; i++)
        if (!qc_check_broadcast(call, call->out[0].shape, call->in[i].shape, &call->out[0].shape))
            return false;
    return true;
}
/* clang-format on */

static void combine_reals(const Binary *binary, const QcView *views, int n_views, size_t first, size_t count,
                          QcTensor *result) {
    double left[QC_CHUNK], right[QC_CHUNK];
    qc_view_read(&views[0], first, count, left);
    for (int i = 1; i < n_views; i++) {
        qc_view_read(&views[i], first, count, right);
        binary->real(left, right, count);
    }
    for (size_t i = 0; binary->averages && i < count; i++)
        left[i] /= n_views;
    qc_tensor_write(result, first, count, left);
}

static void combine_ints(const Binary *binary, const QcView *views, int n_views, size_t first, size_t count,
                         QcTensor *result) {
    int64_t left[QC_CHUNK], right[QC_CHUNK];
    qc_view_read_ints(&views[0], first, count, left);
    for (int i = 1; i < n_views; i++) {
        qc_view_read_ints(&views[i], first, count, right);
        binary->integer(left, right, count, views[0].tensor->dtype == QC_U64);
    }
    qc_write_ints(result, first, count, left);
}

static const float *singles_of(const QcView *view, size_t first, size_t count, float *buffer) {
    if (view->rank == 1 && view->strides[0] == 1)
        return (const float *)view->tensor->data + first;
    qc_view_fetch(view, first, count, buffer);
    return buffer;
}

static void combine_singles(const Binary *binary, const QcTensor *left, const QcTensor *right,
                            QcTensor *result) {
    QcView views[] = {qc_view_broadcast(left, result->shape), qc_view_broadcast(right, result->shape)};
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < result->count; first += SINGLE_CHUNK) {
        float buffers[2][SINGLE_CHUNK];
        size_t count = MIN((size_t)SINGLE_CHUNK, result->count - first);
        binary->single(singles_of(&views[0], first, count, buffers[0]),
                       singles_of(&views[1], first, count, buffers[1]), (float *)result->data + first, count);
    }
}

static bool combine(QcCall *call, const Binary *binary) {
    if (binary->single && call->y[0]->dtype == QC_F32) {
        combine_singles(binary, call->x[0], call->x[1], call->y[0]);
        return true;
    }
    QcTensor *result = call->y[0];
    g_autofree QcView *views = g_new(QcView, call->node->n_inputs);
    int n_views = 0;
    bool real = false;
    for (; n_views < call->node->n_inputs && call->x[n_views]; n_views++) {
        views[n_views] = qc_view_broadcast(call->x[n_views], result->shape);
        real |= qc_dtype_is_float(call->x[n_views]->dtype);
    }
    g_assert(real ? binary->real != NULL : binary->integer != NULL);
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < result->count; first += QC_CHUNK)
        (real ? combine_reals : combine_ints)(binary, views, n_views, first,
                                              MIN((size_t)QC_CHUNK, result->count - first), result);
    return true;
}

static bool run_binary(QcCall *call) {
    return combine(call, call->op->detail);
}

static bool run_mod(QcCall *call) {
    bool truncated = qc_node_int(call->node, "fmod", 0) != 0;
    if (!truncated && qc_dtype_is_float(call->x[0]->dtype))
        return qc_reject(call, "floats need the attribute fmod = 1");
    return combine(call, &(Binary){modulo, truncated ? truncated_modulo_int : floored_modulo_int});
}

static bool run_bit_shift(QcCall *call) {
    int right = 0;
    return qc_check_choice(call, "direction", (const char *const[]){"LEFT", "RIGHT", NULL}, &right) &&
           combine(call, &(Binary){NULL, right ? shift_right_int : shift_left_int});
}

static bool infer_prelu(QcCall *call) {
    return qc_check_stretch(call, 1, call->in[0].shape) && qc_infer_same(call);
}

#define SELECT(type)                                                                                         \
    for (size_t i = 0; i < count; i++)                                                                       \
        ((type *)chosen)[i] = conditions[i] ? ((type *)chosen)[i] : ((const type *)others)[i];

QC_VECTORIZED static void select_elements(const uint8_t *conditions, void *restrict chosen,
                                          const void *others, size_t count, size_t size) {
    QC_FOR_ELEMENT_SIZE(size, SELECT);
}

static bool run_where(QcCall *call) {
    QcTensor *result = call->y[0];
    QcView views[3];
    for (int i = 0; i < 3; i++)
        views[i] = qc_view_broadcast(call->x[i], result->shape);
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < result->count; first += QC_CHUNK) {
        uint8_t conditions[QC_CHUNK];
        uint64_t others[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, result->count - first);
        qc_view_fetch(&views[0], first, count, conditions);
        qc_view_fetch(&views[1], first, count, qc_element(result, first));
        qc_view_fetch(&views[2], first, count, others);
        select_elements(conditions, qc_element(result, first), others, count, qc_dtype_size(result->dtype));
    }
    return true;
}

/* Norms are spelled with squares. */
static bool run_power(QcCall *call) {
    if (call->y[0]->dtype != QC_F32 || call->x[1]->count != 1 || qc_tensor_get(call->x[1], 0) != 2)
        return combine(call, &(const Binary){power, power_int});
    combine_singles(&(const Binary){.single = multiply_singles}, call->x[0], call->x[0], call->y[0]);
    return true;
}

#define BINARY(...) infer_broadcast, run_binary, (&(const Binary){__VA_ARGS__})

const QcOperator QC_ARITHMETIC_OPERATORS[] = {
    {"Add", "NN", "T", BINARY(add, add_int, .single = add_singles), .traits = QC_OP_POINTWISE | QC_OP_SHIFT},
    {"And", "BB", "T", BINARY(NULL, and_int)},
    {"BitShift", "ZZ", "T", infer_broadcast, run_bit_shift, .attributes = "direction:s"},
    {"BitwiseAnd", "ZZ", "T", BINARY(NULL, and_int)},
    {"BitwiseOr", "ZZ", "T", BINARY(NULL, or_int)},
    {"BitwiseXor", "ZZ", "T", BINARY(NULL, xor_int)},
    {"Div", "NN", "T", BINARY(divide, divide_int, .single = divide_singles),
     .traits = QC_OP_POINTWISE | QC_OP_SCALE | QC_OP_ORDERED},
    {"Equal", "AA", "b", BINARY(equal, equal_int)},
    {"Greater", "NN", "b", BINARY(greater, greater_int)},
    {"GreaterOrEqual", "NN", "b", BINARY(at_least, at_least_int)},
    {"Less", "NN", "b", BINARY(less, less_int)},
    {"LessOrEqual", "NN", "b", BINARY(at_most, at_most_int)},
    {"Max", "N*", "T", BINARY(maximum, maximum_int), .traits = QC_OP_POINTWISE},
    {"Mean", "F*", "T", BINARY(add, .averages = true)},
    {"Min", "N*", "T", BINARY(minimum, minimum_int), .traits = QC_OP_POINTWISE},
    {"Mod", "NN", "T", infer_broadcast, run_mod, .attributes = "fmod:i"},
    {"Mul", "NN", "T", BINARY(multiply, multiply_int, .single = multiply_singles),
     .traits = QC_OP_POINTWISE | QC_OP_SCALE},
    {"Or", "BB", "T", BINARY(NULL, or_int)},
    {"PRelu", "NN", "T", infer_prelu, run_binary, &(const Binary){prelu, prelu_int},
     .traits = QC_OP_ACTIVATION | QC_OP_LEAK},
    {"Pow", "Nn", "T", infer_broadcast, run_power,
     .traits = QC_OP_POINTWISE | QC_OP_ORDERED | QC_OP_SETTINGS},
    {"Sub", "NN", "T", BINARY(subtract, subtract_int, .single = subtract_singles),
     .traits = QC_OP_POINTWISE | QC_OP_SHIFT | QC_OP_ORDERED},
    {"Sum", "N*", "T", BINARY(add, add_int)},
    {"Where", "bAA", "T", infer_broadcast, run_where},
    {"Xor", "BB", "T", BINARY(NULL, xor_int)},
    {NULL},
};
