/* A MatMul of dynamically quantized bytes by a large int8 matrix, which is read where it lies. Where pairs of
 * products can saturate, the few weights beyond 64 are cut down for oneDNN, and the rest of them is added
 * here. */
#include <float.h>
#include <math.h>
#include <oneapi/dnnl/dnnl.h>

#include "quantized/kernels/specialists.h"

enum { MOST_CHANNELS = 384, CHANNEL_UNIT = 48, SAFE_WEIGHT = 64, RARE = 256, MOST_TERMS = 1 << 15 };

typedef struct {
    int32_t term, channel, rest;
} Excess;

typedef struct {
    QcShortcut base;
    const QcNode *core;
    int integers, scale, zero; /* among the body's inputs */
    QcParameter weight;
    const QcTensor *bias; /* or NULL */
    int64_t depth, channels, each;
    /* From the first run on. */
    int32_t *sums;     /* of each channel's weights */
    float *factors;    /* by channel: the weight's scale, and then the bias */
    GPtrArray *excess; /* by tile: an array of Excess; NULL if there are too many */
    QcSampler sampler;
} DynamicLayer;

static bool pairs_saturate(void) {
    static gsize answer;
    if (g_once_init_enter(&answer)) {
        enum { SIDE = 64 };
        uint8_t inputs[SIDE * SIDE];
        int8_t weights[SIDE * SIDE];
        int32_t sums[SIDE * SIDE] = {0}, none = 0;
        for (int i = 0; i < SIDE * SIDE; i++)
            inputs[i] = UINT8_MAX, weights[i] = INT8_MAX;
        dnnl_gemm_u8s8s32('N', 'N', 'F', SIDE, SIDE, SIDE, 1, inputs, SIDE, 0, weights, SIDE, 0, 0, sums,
                          SIDE, &none);
        g_once_init_leave(&answer, 1 + (sums[0] != SIDE * UINT8_MAX * INT8_MAX));
    }
    return answer == 2;
}

/* Says whether any is beyond what is safe. */
QC_VECTORIZED static bool add_weights(const int8_t *weights, int64_t count, int32_t *restrict sums) {
    int beyond = 0;
    for (int64_t i = 0; i < count; i++) {
        sums[i] += weights[i];
        beyond |= (weights[i] > SAFE_WEIGHT) | (weights[i] < -SAFE_WEIGHT);
    }
    return beyond;
}

static void prepare(DynamicLayer *self) {
    self->sums = g_new0(int32_t, self->channels);
    self->factors = g_new0(float, 2 * self->channels);
    self->excess = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (int64_t c = 0; c < self->channels; c++) {
        self->factors[c] = (float)qc_tensor_get(self->weight.scale, c % self->weight.scale->count);
        self->factors[self->channels + c] = self->bias ? (float)qc_tensor_get(self->bias, c) : 0;
        if (c % self->each == 0)
            g_ptr_array_add(self->excess, g_array_new(FALSE, FALSE, sizeof(Excess)));
    }
    int64_t room = self->depth * self->channels / RARE;
    for (int32_t term = 0; term < self->depth && room >= 0; term++) {
        const int8_t *row = (const int8_t *)self->weight.stored->data + term * self->channels;
        if (!add_weights(row, self->channels, self->sums) || !pairs_saturate())
            continue;
        for (int32_t c = 0; c < self->channels; c++) {
            Excess excess = {term, (int32_t)(c % self->each),
                             row[c] - CLAMP(row[c], -SAFE_WEIGHT, SAFE_WEIGHT)};
            if (G_UNLIKELY(excess.rest != 0) && room-- > 0)
                g_array_append_val(self->excess->pdata[c / self->each], excess);
        }
    }
    if (room < 0)
        g_clear_pointer(&self->excess, g_ptr_array_unref);
}

QC_VECTORIZED static void cut_down(const int8_t *weights, int64_t pitch, int64_t rows, int64_t count,
                                   int8_t *restrict tile) {
    enum { ROWS_AHEAD = 16, CACHE_LINE = 64 };
    for (int64_t row = 0; row < rows; row++, weights += pitch, tile += count) {
        for (int64_t i = 0; row + ROWS_AHEAD < rows && i < count; i += CACHE_LINE)
            __builtin_prefetch(weights + ROWS_AHEAD * pitch + i);
        for (int64_t i = 0; i < count; i++) {
            int8_t above = MAX(weights[i], (int8_t)-SAFE_WEIGHT);
            tile[i] = MIN(above, (int8_t)SAFE_WEIGHT);
        }
    }
}

/* In place: the sums become floats. */
QC_VECTORIZED static void make_real(void *row, const DynamicLayer *self, int64_t first, int64_t count,
                                    int32_t zero, float scale) {
    union {
        int32_t sum;
        float real;
    } *values = row;
    const int32_t *sums = self->sums + first;
    const float *scales = self->factors + first, *bias = scales + self->channels;
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        values[i].real = (float)(values[i].sum - zero * sums[i]) * (scale * scales[i]) + bias[i];
}

static bool run_tile(const DynamicLayer *self, const QcParameter *input, int64_t first, int8_t *tile,
                     QcTensor *output) {
    int64_t count = MIN(self->each, self->channels - first), rows = (int64_t)output->count / self->channels;
    const GArray *excess = self->excess->pdata[first / self->each];
    const uint8_t *bytes = input->stored->data;
    int32_t *sums = (int32_t *)output->data + first, none = 0;
    cut_down((const int8_t *)self->weight.stored->data + first, self->channels, excess->len ? self->depth : 0,
             count, tile);
    bool ran = dnnl_gemm_u8s8s32('N', 'N', 'F', rows, count, self->depth, 1, bytes, self->depth, 0,
                                 excess->len ? tile : (const int8_t *)self->weight.stored->data + first,
                                 excess->len ? count : self->channels, 0, 0, sums, self->channels,
                                 &none) == dnnl_success;
    for (int64_t row = 0; row < rows; row++, sums += self->channels, bytes += self->depth) {
        for (guint i = 0; i < excess->len; i++) {
            const Excess *at = &g_array_index(excess, Excess, i);
            sums[at->channel] += at->rest * bytes[at->term];
        }
        make_real(sums, self, first, count, (int32_t)qc_tensor_get(input->zero_point, 0),
                  (float)qc_tensor_get(input->scale, 0));
    }
    return ran;
}

static bool check_samples(DynamicLayer *self, const QcProduct *product, const QcParameter *input,
                          const QcTensor *output, GError **error) {
    enum { MOST_CHECKED = 4, ROUNDINGS = 4 };
    size_t indices[QC_MAX_SAMPLES];
    int picked = qc_sampler_pick(&self->sampler, output->count, indices);
    for (int i = 0; i < picked; i += QC_MAX_SAMPLES / MOST_CHECKED) {
        double magnitude, bias = self->factors[self->channels + qc_product_channel(product, indices[i])],
                          actual = qc_tensor_get(output, indices[i]);
        double expected = qc_product_element(product, input, &self->weight, indices[i], &magnitude) + bias;
        if (fabs(actual - expected) > ROUNDINGS * FLT_EPSILON * (magnitude + fabs(bias)) + sqrtf(FLT_MIN) &&
            isfinite(actual))
            return qc_sampler_fail(self->core, self->base.kernel.implementation, indices[i], actual, expected,
                                   error);
    }
    return true;
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    DynamicLayer *self = (DynamicLayer *)shortcut;
    QcParameter input = {inputs[self->integers], inputs[self->scale], inputs[self->zero], QC_NONE};
    QcProduct product;
    if (!self->sums)
        prepare(self);
    if (!self->excess || input.stored->dtype != QC_U8 || input.zero_point->dtype != QC_U8 ||
        input.scale->count != 1 || input.zero_point->count != 1 || !isnormal(qc_tensor_get(input.scale, 0)) ||
        !qc_product_of(self->core, input.stored->shape, self->weight.stored->shape, &product))
        return NULL;
    g_autoptr(QcTensor) output = qc_tensor_new(QC_F32, product.output, error);
    bool ran = output != NULL;
#pragma omp parallel reduction(&& : ran)
    {
        g_autofree int8_t *tile = g_malloc(self->depth * self->each);
#pragma omp for schedule(dynamic)
        for (int64_t first = 0; first < self->channels; first += self->each)
            ran = output && run_tile(self, &input, first, tile, output) && ran;
    }
    shortcut->kernel.implementation = "onednn:gemm_u8s8s32";
    return ran && check_samples(self, &product, &input, output, error) ? g_steal_pointer(&output) : NULL;
}

static void clear(QcShortcut *shortcut) {
    DynamicLayer *self = (DynamicLayer *)shortcut;
    g_free(self->sums);
    g_free(self->factors);
    g_clear_pointer(&self->excess, g_ptr_array_unref);
}

static int input_number(const QcGraph *body, const QcNode *node, int operand) {
    return qc_ids_find(body->inputs, body->n_inputs, qc_node_input(node, operand));
}

QcKernel *qc_kernel_dynamic_layer(const QcGraph *body) {
    const QcNode *last = qc_graph_producer(body, body->outputs[0]);
    bool adds = qc_node_is(last, "Add");
    int bias_side = adds && qc_graph_constant(body, last->inputs[1]);
    DynamicLayer fields = {.core = adds ? qc_graph_producer(body, last->inputs[!bias_side]) : last,
                           .bias = adds ? qc_graph_constant(body, last->inputs[bias_side]) : NULL};
    const QcParameter *weight = &fields.weight;
    const QcNode *reader =
        qc_node_is(fields.core, "MatMul") ? qc_graph_producer(body, fields.core->inputs[0]) : NULL;
    if (!qc_node_is(reader, "DequantizeLinear") || qc_body_output_dtype(body, 0) != QC_F32 ||
        !qc_parameter_of(body, fields.core->inputs[1], &fields.weight) || !weight->scale ||
        !qc_parameter_is_streamed(weight) || weight->stored->dtype != QC_I8 || weight->block ||
        weight->axis == 0 || (weight->zero_point && qc_tensor_max_abs(weight->zero_point) > 0))
        return NULL;
    fields.depth = weight->stored->shape.dims[0];
    fields.channels = weight->stored->shape.dims[1];
    fields.integers = input_number(body, reader, 0);
    fields.scale = input_number(body, reader, 1);
    fields.zero = input_number(body, reader, 2);
    if (MIN(fields.integers, MIN(fields.scale, fields.zero)) == QC_NONE || fields.depth > MOST_TERMS ||
        (adds && (!fields.bias || !qc_shape_equal(fields.bias->shape, QC_SHAPE(fields.channels)))))
        return NULL;
    int64_t units = (fields.channels + 2 * MOST_CHANNELS - 1) / (2 * MOST_CHANNELS) * 2 * CHANNEL_UNIT;
    fields.each = (fields.channels + units - 1) / units * CHANNEL_UNIT;
    DynamicLayer *self = g_memdup2(&fields, sizeof fields);
    return qc_shortcut_init(&self->base, attempt, clear, qc_kernel_without_rounding(body));
}
