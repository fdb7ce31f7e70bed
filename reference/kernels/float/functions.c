#include "reference/kernels/float/functions.h"

#include <float.h>

#include "reference/kernels/base/product.h"
#include "reference/kernels/base/shortcut.h"
#include "reference/ops.h"
#include "reference/ops/functions.h"
#include "reference/tensor/simd.h"

typedef void (*RowFunction)(const float *x, float *y, size_t count);

/* Of x <= 0, as qc_exp does it. Below `lowest` it is 0. */
QC_INLINE float decay_to(float x, float lowest) {
    const float ln2_high = 0x1.62e4p-1F, ln2_low = 0x1.7f7d1cp-20F;
    float held = x < lowest ? lowest : x, n = rintf(held * (float)M_LOG2E),
          r = held - n * ln2_high - n * ln2_low, r2 = r * r;
    float tail =
        1.F / 2 + r * (1.F / 6) + r2 * (1.F / 24 + r * (1.F / 120) + r2 * (1.F / 720 + r * (1.F / 5040)));
    union {
        float real;
        uint32_t bits;
    } power = {n + (0x1p23F + 127)};
    power.bits <<= 23;
    return x < lowest ? 0 : (1 + (r + r2 * tail)) * power.real;
}

/* What would be subnormal, which is slow, is 0. */
QC_INLINE float decay(float x) {
    return decay_to(x, -87);
}

enum { WAYS = 32 }; /* running totals, which keep the order of the terms the same on every CPU */

QC_VECTORIZED static void softmax(const float *restrict x, float *restrict y, size_t count) {
    float largest = -INFINITY, totals[WAYS] = {0};
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++)
        largest = x[i] > largest ? x[i] : largest;
    double total = 0;
    size_t whole = count / WAYS * WAYS;
    for (size_t i = 0; i < whole; i += WAYS) {
        /* The next row comes in while this one is computed. */
        for (int way = 0; way < WAYS; way += WAYS / 2) {
            __builtin_prefetch(x + count + i + way);
            __builtin_prefetch(y + count + i + way, 1);
        }
        for (int way = 0; way < WAYS; way++)
            totals[way] += y[i + way] = decay(x[i + way] - largest);
    }
    for (size_t i = whole; i < count; i++)
        totals[i - whole] += y[i] = decay(x[i] - largest);
    for (int way = 0; way < WAYS / 4; way++)
        total +=
            (totals[way] + totals[way + WAYS / 4]) + (totals[way + WAYS / 2] + totals[way + 3 * WAYS / 4]);
    float factor = (float)(1 / total);
    for (size_t i = 0; i < count; i++)
        y[i] *= factor;
}

QC_VECTORIZED static void sigmoid(const float *restrict x, float *restrict y, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float small = decay(-fabsf(x[i]));
        y[i] = (x[i] < 0 ? small : 1) / (1 + small);
    }
}

/* 1 - erf(x) for x >= 0, within 1.5e-7: Abramowitz and Stegun, 7.1.26. */
QC_INLINE float upper_tail(float x) {
    const float negligible = -25; /* far below a rounding of 1, and far from a subnormal product */
    float t = 1 / (1 + 0.3275911F * x);
    return t *
           (0.254829592F +
            t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)))) *
           decay_to(-x * x, negligible);
}

/* Near 0 that cancels, and Taylor's series takes over. */
QC_INLINE float erf_of(float x) {
    float s = x * x,
          series = 1 + s * (-1.F / 3 + s * (1.F / 10 + s * (-1.F / 42 + s * (1.F / 216 - s * (1.F / 1320)))));
    return fabsf(x) < 0.5F ? (float)M_2_SQRTPI * x * series : copysignf(1 - upper_tail(fabsf(x)), x);
}

QC_VECTORIZED static void error_function(const float *restrict x, float *restrict y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = erf_of(x[i]);
}

QC_VECTORIZED static void gelu(const float *restrict x, float *restrict y, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = x[i] * (0.5F * (1 + erf_of(x[i] * (float)M_SQRT1_2)));
}

/* What the rounding of a result is relative to. */
typedef enum { OF_RESULT, OF_INPUT, OF_ROW } Scale;

typedef struct {
    QcShortcut base;
    const QcNode *node;
    RowFunction function;
    Scale scale;
    QcSampler sampler;
} Function;

static bool check_row(const Function *self, const QcTensor *input, const QcTensor *output, int64_t row,
                      GError **error) {
    enum { ROUNDINGS = 32 };
    int64_t width = qc_dim_from_end(input->shape, 1);
    QcShape shape = {input->shape.rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.dims[shape.rank - 1] = width;
    g_autoptr(QcTensor) given = qc_tensor_of_bytes(QC_F32, shape, (const float *)input->data + row * width);
    g_autoptr(QcTensor) plain = NULL;
    if (!qc_operator_run(self->node, &given, &plain, error))
        return false;
    for (int64_t i = 0; i < width; i++) {
        float x = ((const float *)given->data)[i], expected = ((const float *)plain->data)[i],
              actual = ((const float *)output->data)[row * width + i];
        float size = self->scale == OF_INPUT ? fabsf(x) : self->scale == OF_ROW ? 1 : fabsf(expected);
        if (fabsf(actual - expected) > ROUNDINGS * FLT_EPSILON * size + 2 * FLT_MIN ||
            isnan(actual) != isnan(expected))
            return qc_sampler_fail(self->node, self->base.kernel.implementation, row * width + i, actual,
                                   expected, error);
    }
    return true;
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    Function *self = (Function *)shortcut;
    const QcTensor *input = inputs[0];
    int64_t axis = qc_node_int(self->node, "axis", -1);
    if (input->dtype != QC_F32 || input->count <= QC_PARALLEL_ELEMENTS ||
        (axis != -1 && axis != input->shape.rank - 1))
        return NULL;
    g_autoptr(QcTensor) output = qc_tensor_new(QC_F32, input->shape, error);
    size_t width = (size_t)qc_dim_from_end(input->shape, 1),
           run = self->scale == OF_ROW ? width : (size_t)4 * QC_CHUNK, rows[QC_MAX_SAMPLES];
    if (!output)
        return NULL;
#pragma omp parallel for
    for (size_t first = 0; first < input->count; first += run)
        self->function((const float *)input->data + first, (float *)output->data + first,
                       MIN(run, input->count - first));
    shortcut->kernel.implementation = "plain:float32";
    int picked = qc_sampler_pick(&self->sampler, input->count / width, rows);
    return check_row(self, input, output, (int64_t)rows[picked / 2], error) ? g_steal_pointer(&output) : NULL;
}

QcKernel *qc_kernel_float_function(const QcGraph *body) {
    static const struct {
        const char *op;
        RowFunction function;
        Scale scale;
    } FUNCTIONS[] = {{"Erf", error_function},
                     {"Gelu", gelu, OF_INPUT},
                     {"Sigmoid", sigmoid},
                     {"Softmax", softmax, OF_ROW}};
    const QcNode *node =
        body->n_nodes == 1 && body->n_inputs == 1 && body->n_outputs == 1 ? body->nodes[0] : NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(FUNCTIONS); i++) {
        if (!qc_node_is(node, FUNCTIONS[i].op) ||
            !g_str_equal(qc_node_string(node, "approximate", "none"), "none"))
            continue;
        Function *self = g_new(Function, 1);
        *self = (Function){.node = node, FUNCTIONS[i].function, FUNCTIONS[i].scale};
        return qc_shortcut_init(&self->base, attempt, NULL, qc_kernel_plain(body));
    }
    return NULL;
}
