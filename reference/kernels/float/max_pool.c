/* For each output row, the input rows under the window merge into one padded line, along which it slides. */
#include "reference/kernels/float/max_pool.h"

#include "reference/ops/window.h"

enum { MAX_KERNEL = 32 };

/* The elements of a line that the windows of one output row cover, padding included. */
static int64_t line_length(const QcConvolution *g) {
    return MAX((g->out[2] - 1) * g->stride[2] + (g->kernel[2] - 1) * g->dilation[2] + 1,
               g->pad_before[2] + g->in[2]);
}

/* Where in its plane the input row under one tap of output row `row` starts; QC_NONE in the padding. */
static inline int64_t row_start(const QcConvolution *g, int64_t layer, int64_t row, int64_t deep,
                                int64_t high) {
    int64_t d = layer * g->stride[0] + deep * g->dilation[0] - g->pad_before[0];
    int64_t h = row * g->stride[1] + high * g->dilation[1] - g->pad_before[1];
    return d >= 0 && d < g->in[0] && h >= 0 && h < g->in[1] ? (d * g->in[1] + h) * g->in[2] : QC_NONE;
}

#define LARGER_OR_NAN(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))

/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type */
#define DEFINE_POOL(name, T, lowest, larger)                                                                 \
    static inline void name##_merge(T *restrict into, const T *from, int64_t count, int64_t stride) {        \
        for (int64_t i = 0; i < count; i++)                                                                  \
            into[i] = larger(into[i], from[i * stride]);                                                     \
    }                                                                                                        \
    QC_VECTORIZED static void name(const QcConvolution *g, const T *input, T *output, T *line) {             \
        int64_t length = line_length(g), width = g->out[2], stride = g->stride[2];                           \
        for (int64_t i = 0, count = qc_volume(g->out); i < count; i++)                                       \
            output[i] = lowest;                                                                              \
        for (int64_t layer = 0; layer < g->out[0]; layer++)                                                  \
            for (int64_t row = 0; row < g->out[1]; row++, output += width) {                                 \
                for (int64_t i = 0; i < length; i++)                                                         \
                    line[i] = lowest;                                                                        \
                for (int64_t deep = 0; deep < g->kernel[0]; deep++)                                          \
                    for (int64_t high = 0; high < g->kernel[1]; high++) {                                    \
                        int64_t start = row_start(g, layer, row, deep, high);                                \
                        if (start != QC_NONE)                                                                \
                            name##_merge(line + g->pad_before[2], input + start, g->in[2], 1);               \
                    }                                                                                        \
                for (int64_t tap = 0; tap < g->kernel[2]; tap++)                                             \
                    if (stride == 2) /* as a constant, it vectorises */                                      \
                        name##_merge(output, line + tap * g->dilation[2], width, 2);                         \
                    else                                                                                     \
                        name##_merge(output, line + tap * g->dilation[2], width, stride);                    \
            }                                                                                                \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_POOL(pool_floats, float, -INFINITY, LARGER_OR_NAN)
DEFINE_POOL(pool_unsigned, uint8_t, 0, MAX)
DEFINE_POOL(pool_signed, int8_t, INT8_MIN, MAX)

QcTensor *qc_max_pool(const QcNode *node, const QcTensor *input) {
    QcConvolution g;
    QcDtype dtype = input->dtype;
    if ((dtype != QC_F32 && dtype != QC_U8 && dtype != QC_I8) || input->count == 0 ||
        !qc_pool_of(node, input->shape, &g, NULL) ||
        MAX(g.kernel[0], MAX(g.kernel[1], g.kernel[2])) > MAX_KERNEL ||
        line_length(&g) > 2 * (g.in[2] + MAX_KERNEL))
        return NULL;
    QcTensor *output = qc_tensor_new(dtype, g.output, NULL);
    if (!output)
        return NULL;
    size_t size = qc_dtype_size(dtype);
#pragma omp parallel if (input->count > QC_PARALLEL_ELEMENTS)
    {
        g_autofree void *line = g_malloc0_n(line_length(&g), size);
#pragma omp for
        for (int64_t plane = 0; plane < g.batch * g.in_channels; plane++) {
            const void *from = (const char *)input->data + plane * qc_volume(g.in) * size;
            void *to = (char *)output->data + plane * qc_volume(g.out) * size;
            if (dtype == QC_F32)
                pool_floats(&g, from, to, line);
            else if (dtype == QC_U8)
                pool_unsigned(&g, from, to, line);
            else
                pool_signed(&g, from, to, line);
        }
    }
    return output;
}
