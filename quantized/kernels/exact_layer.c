/* Exact integer sums from oneDNN on any CPU, then bias, residual, activation and rounding in double.
 *
 * The weights, less their zero points, are split into parts that add up to them and are each small enough:
 * within 64 for the int8 kernels, whose pairs of products then cannot saturate; or, where oneDNN has no good
 * int8 kernel, small enough for every float32 partial sum to be a whole number. A 16-bit input runs as two
 * digits of 8 bits. */
#include <math.h>
#include <stdlib.h>

#include "quantized/kernels/specialists.h"
#include "reference/kernels/onednn/dnn.h"

enum { MAX_PARTS = 8, MAX_DIGITS = 2, SAFE_WEIGHT = 64 };

typedef struct {
    const QcParameter *integers;
    QcDtype dtype;
    int index, count;
    QcDnn *dnn;
} Part;

typedef struct {
    int count;             /* 0 until first used; QC_NONE if the weights cannot be split so */
    int32_t trusted_below; /* an int32 sum of this magnitude may have been rounded */
    Part parts[MAX_PARTS];
} Split;

typedef struct {
    QcShortcut base;
    QcLayer layer;
    QcDtype dtype;
    QcTensor *units, *bias;
    QcTensor *ones;
    QcParameter integers; /* the weight with scales of 1; with none if it is int8 about 0 */
    Split in_int8, in_float;
    QcSampler sampler;
} ExactLayer;

/* One run. There is a sum for each digit and each part, with the low digit's first. */
typedef struct {
    const ExactLayer *kernel;
    QcProduct product;
    QcParameter input;
    const QcTensor *residual;
    QcTensor *output;
    const Split *split;
    int n_sums;
    QcTensor *sums[MAX_DIGITS * MAX_PARTS];
} Pass;

QC_VECTORIZED static int largest_magnitude(const int8_t *values, size_t count) {
    int8_t low = 0, high = 0;
    for (size_t i = 0; i < count; i++) {
        low = MIN(low, values[i]);
        high = MAX(high, values[i]);
    }
    return MAX(-low, high);
}

/* floor((w + i) / n), summed over i from 0 to n - 1, is w. */
QC_VECTORIZED static void take_part(double *values, size_t length, int index, int count) {
    for (size_t i = 0; i < length; i++)
        values[i] = floor((values[i] + index) / count);
}

static QcTensor *weights_of_part(const void *context) {
    const Part *part = context;
    if (part->count == 1)
        return qc_parameter_real(part->integers, part->dtype);
    QcTensor *weights = qc_tensor_empty(part->dtype, part->integers->stored->shape);
#pragma omp parallel for if (weights->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < weights->count; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t length = MIN((size_t)QC_CHUNK, weights->count - first);
        qc_parameter_read(part->integers, first, length, values, NULL);
        take_part(values, length, part->index, part->count);
        qc_tensor_write(weights, first, length, values);
    }
    return weights;
}

/* Each weight of a part is within 1 of its share, which the bounds below allow for by adding `terms`. */
static void size_for_float(const ExactLayer *self, Split *split, const QcProduct *product) {
    double terms = (double)(product->taps * product->depth), room = QC_WHOLE_FLOATS / UINT8_MAX - terms;
    double count =
        floor(qc_weight_sums(self->layer.core, &self->integers, product->taps).magnitudes / room) + 1;
    split->count = room > 0 && count <= MAX_PARTS ? (int)count : QC_NONE;
}

static void size_for_int8(const ExactLayer *self, Split *split, const QcProduct *product,
                          bool has_zero_point) {
    double terms = (double)(product->taps * product->depth);
    int largest = self->integers.scale
                      ? (int)qc_parameter_max_abs(&self->integers)
                      : largest_magnitude(self->integers.stored->data, self->integers.stored->count);
    int count = MAX((largest + SAFE_WEIGHT - 1) / SAFE_WEIGHT, 1);
    split->count = terms * SAFE_WEIGHT * UINT8_MAX < INT32_MAX ? count : QC_NONE;
    /* Some kernels take the zero point's share off only after the raw sum has become a float. */
    double share = has_zero_point ? terms * SAFE_WEIGHT * UINT8_MAX : 0;
    if (share > QC_WHOLE_FLOATS / 2)
        share = (qc_weight_sums(self->layer.core, &self->integers, product->taps).imbalance / count + terms) *
                UINT8_MAX;
    split->trusted_below = (int32_t)MAX(QC_WHOLE_FLOATS - share, 0);
}

static void prepare(ExactLayer *self, Split *split, const QcProduct *product) {
    QcQparams input = self->layer.input_qparams;
    bool in_float = split == &self->in_float;
    bool has_zero_point = !in_float && input.zero_point != qc_format(input.dtype)->min;
    if (in_float)
        size_for_float(self, split, product);
    else
        size_for_int8(self, split, product, has_zero_point);
    for (int i = 0; i < split->count; i++) {
        Part *part = &split->parts[i];
        *part = (Part){&self->integers, in_float ? QC_F32 : QC_I8, i, split->count};
        part->dnn = qc_dnn_new(&(QcDnnRecipe){in_float ? QC_F32 : QC_U8, in_float ? QC_F32 : QC_I32,
                                              weights_of_part, part, has_zero_point});
    }
}

/* Digit 0 is the low byte. Like *zero_point, it counts from the lowest value of the input's dtype. */
static QcTensor *digit_of(const QcTensor *input, QcQparams qparams, int digit, int32_t *zero_point) {
    *zero_point = (qparams.zero_point - (int32_t)qc_format(qparams.dtype)->min) >> (8 * digit) & UINT8_MAX;
    if (qc_dtype_size(input->dtype) == 1)
        return qc_tensor_ref(input);
    QcTensor *bytes = qc_tensor_empty(QC_U8, input->shape);
    const uint16_t *words = input->data;
    uint8_t *digits = bytes->data;
    unsigned flip = input->dtype == QC_I16 ? 0x8000 : 0;
    for (size_t i = 0, count = input->count; i < count; i++)
        digits[i] = (uint8_t)((words[i] ^ flip) >> (8 * digit));
    return bytes;
}

QC_VECTORIZED static bool add_sums(const QcTensor *sums, size_t first, size_t count, double factor,
                                   int32_t trusted_below, double *restrict totals) {
    int rounded = 0;
    if (sums->dtype == QC_F32) {
        const float *values = (const float *)sums->data + first;
        for (size_t i = 0; i < count; i++)
            totals[i] += factor * values[i];
    } else {
        const int32_t *values = (const int32_t *)sums->data + first;
        for (size_t i = 0; i < count; i++) {
            totals[i] += factor * values[i];
            rounded |= abs(values[i]) >= trusted_below;
        }
    }
    return rounded;
}

static double sum_by_definition(const Pass *pass, size_t index) {
    double magnitude;
    return qc_product_element(&pass->product, &pass->input, &pass->kernel->integers, index, &magnitude);
}

/* Returns whether oneDNN may have rounded any of them. */
static bool gather_sums(const Pass *pass, size_t first, size_t count, double *totals) {
    bool rounded = false;
    for (size_t i = 0; i < count; i++)
        totals[i] = 0;
    for (int s = 0; s < pass->n_sums; s++)
        rounded |= add_sums(pass->sums[s], first, count, s < pass->split->count ? 1 : 256,
                            pass->split->trusted_below, totals);
    return rounded;
}

/* Units and bias have a stride of 0 or 1. */
QC_VECTORIZED static void to_real(double *restrict values, size_t count, const double *units,
                                  const double *bias, size_t stride, const double *residual) {
    for (size_t i = 0; i < count; i++) {
        double real = values[i] * units[stride ? i : 0] + bias[stride ? i : 0];
        values[i] = residual ? real + residual[i] : real;
    }
}

static void finish_chunk(const Pass *pass, size_t first, size_t count) {
    const ExactLayer *self = pass->kernel;
    double values[QC_CHUNK], residual[QC_CHUNK];
    if (gather_sums(pass, first, count, values))
        for (size_t i = 0; i < count; i++)
            if (gather_sums(pass, first + i, 1, &values[i]))
                values[i] = sum_by_definition(pass, first + i);
    if (pass->residual)
        qc_read_real(pass->residual, self->layer.residual_qparams, first, count, residual);
    size_t channel = qc_product_channel(&pass->product, first);
    to_real(values, count, (const double *)self->units->data + channel,
            (const double *)self->bias->data + channel, !pass->product.convolves,
            pass->residual ? residual : NULL);
    qc_write_through((QcTail){self->layer.activation, self->layer.output_qparams}, values, count,
                     pass->output, first);
}

static void finish_span(void *context, size_t first, size_t count) {
    for (size_t done = 0; done < count; done += QC_CHUNK)
        finish_chunk(context, first + done, MIN((size_t)QC_CHUNK, count - done));
}

static void drop_sums(Pass *pass) {
    while (pass->n_sums > 0)
        qc_tensor_unref(pass->sums[--pass->n_sums]);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pass, drop_sums)

/* The last call to oneDNN also writes the output. Gives the implementation, or NULL. */
static const char *run_split(ExactLayer *self, Split *split, Pass *pass) {
    if (split->count == 0)
        prepare(self, split, &pass->product);
    drop_sums(pass);
    pass->split = split;
    const char *implementation = NULL;
    bool in_float = split == &self->in_float;
    int digits = (int)qc_dtype_size(pass->input.stored->dtype);
    for (int digit = 0; digit < digits; digit++) {
        QcDnnCall call = {0};
        g_autoptr(QcTensor) bytes =
            digit_of(pass->input.stored, self->layer.input_qparams, digit, &call.input_zero_point);
        QcQparams centring = {bytes->dtype, 1, call.input_zero_point + (int32_t)qc_format(bytes->dtype)->min};
        g_autoptr(QcTensor) floats = in_float ? qc_dequantize(bytes, centring, QC_F32) : NULL;
        call.input = in_float ? floats : bytes;
        for (int part = 0; part < split->count; part++) {
            call.output = pass->sums[pass->n_sums++] =
                qc_tensor_empty(in_float ? QC_F32 : QC_I32, pass->product.output);
            if (pass->n_sums == digits * split->count)
                call.hook = (QcSpanHook){finish_span, pass};
            implementation = qc_dnn_run(split->parts[part].dnn, &pass->product, &call);
            if (!implementation)
                return NULL;
        }
    }
    return implementation;
}

static bool check_samples(ExactLayer *self, const Pass *pass, const char *implementation, GError **error) {
    size_t indices[QC_MAX_SAMPLES];
    int samples = qc_sampler_pick(&self->sampler, pass->output->count, indices);
    for (int i = 0; i < samples; i++) {
        double actual, expected = sum_by_definition(pass, indices[i]);
        if (!gather_sums(pass, indices[i], 1, &actual) && actual != expected)
            return qc_sampler_fail(self->layer.core, implementation, indices[i], actual, expected, error);
    }
    return true;
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    ExactLayer *self = (ExactLayer *)shortcut;
    const QcLayer *layer = &self->layer;
    g_auto(Pass) pass = {self, .residual = layer->residual == QC_NONE ? NULL : inputs[layer->residual]};
    if (!qc_layer_product(layer, inputs, &pass.product))
        return NULL;
    g_autoptr(QcTensor) one = qc_tensor_scalar(QC_F32, 1);
    g_autoptr(QcTensor) zero = qc_tensor_scalar(QC_I32, layer->input_qparams.zero_point);
    pass.input = (QcParameter){inputs[layer->input], one, zero, QC_NONE};
    g_autoptr(QcTensor) output = pass.output = qc_tensor_new(self->dtype, pass.product.output, error);
    if (!output)
        return NULL;
    const char *implementation = run_split(self, &self->in_int8, &pass);
    if (!implementation)
        implementation = run_split(self, &self->in_float, &pass);
    if (!implementation || !check_samples(self, &pass, implementation, error))
        return NULL;
    shortcut->kernel.implementation = implementation;
    shortcut->kernel.slow_fallback =
        qc_dnn_is_unoptimised(implementation) && qc_product_work(&pass.product) >= QC_HEAVY_WORK;
    return g_steal_pointer(&output);
}

static void clear(QcShortcut *shortcut) {
    ExactLayer *self = (ExactLayer *)shortcut;
    for (int i = 0; i < MAX_PARTS; i++) {
        qc_dnn_free(self->in_int8.parts[i].dnn);
        qc_dnn_free(self->in_float.parts[i].dnn);
    }
    qc_tensor_unref(self->units);
    qc_tensor_unref(self->bias);
    qc_tensor_unref(self->ones);
}

QcKernel *qc_kernel_exact_layer(const QcGraph *body) {
    QcLayer layer;
    QcTensor *units = qc_layer_of(body, &layer) && qc_qparams_are_regular(layer.output_qparams)
                          ? qc_layer_units(&layer)
                          : NULL;
    if (!units)
        return NULL;
    ExactLayer *self = g_new(ExactLayer, 1);
    *self = (ExactLayer){
        .layer = layer,
        .dtype = qc_body_output_dtype(body, 0),
        .units = units,
        .bias = qc_layer_real_bias(&layer),
        .ones = qc_tensor_empty(QC_F32, layer.weight.scale->shape),
        .integers = layer.weight,
    };
    for (size_t i = 0; i < self->ones->count; i++)
        ((float *)self->ones->data)[i] = 1;
    const QcTensor *zero = layer.weight.zero_point;
    bool is_bare = layer.weight.stored->dtype == QC_I8 && (!zero || qc_tensor_max_abs(zero) == 0);
    self->integers.scale = is_bare ? NULL : self->ones;
    /* Node by node, the core would come back here; so a body that is only the core falls back for good. */
    bool only_core = qc_graph_producer(body, body->outputs[0]) == layer.core;
    return qc_shortcut_init(&self->base, attempt, clear,
                            only_core ? qc_kernel_stepwise(body, QC_IN_DOUBLE, NULL)
                                      : qc_kernel_in_double(body));
}
