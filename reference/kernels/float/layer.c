/* oneDNN computes only the sums. Bias, residual and activation follow in our own pass, on each span as it
 * returns to the model's layout: that costs as little as oneDNN's post-ops, and keeps NaN. */
#include "reference/kernels/float/layer.h"

#include <float.h>
#include <math.h>

#include "reference/kernels/base/shortcut.h"
#include "reference/kernels/float/scores.h"
#include "reference/kernels/float/tiled.h"
#include "reference/kernels/float/winograd.h"
#include "reference/kernels/onednn/dnn.h"
#include "reference/tensor/simd.h"

typedef struct {
    int input;             /* of the body, or QC_NONE for a constant */
    QcParameter parameter; /* an input lacks `stored`; an absent operand lacks both */
} Operand;

typedef struct {
    QcShortcut base;
    const QcGraph *body;
    const QcNode *core;
    Operand input, weight, bias;
    int residual;
    float alpha, beta;
    QcActivation activation;
    bool bias_fits; /* known at creation to lie along the channels */
    bool weights_met, non_finite_filter;
    double largest_weight; /* at least 1, once measured */
    QcDnn *dnn;
    QcWinograd *winograd;
    QcSampler sampler;
} FloatLayer;

/* One run. */
typedef struct {
    const FloatLayer *layer;
    QcProduct product;
    QcParameter input, weight;
    const float *bias, *residual;
    QcTensor *output;
    int saw_non_finite;
} Pass;

static QcParameter operand_in(Operand operand, QcTensor *const *inputs) {
    if (operand.input != QC_NONE)
        operand.parameter.stored = inputs[operand.input];
    return operand.parameter;
}

static QcTensor *float_weights(const void *context) {
    return qc_parameter_real(&((const FloatLayer *)context)->weight.parameter, QC_F32);
}

/* The bias has a stride of 0 or 1. Returns whether a sum was not finite. */
QC_VECTORIZED static bool finish_values(float *restrict values, size_t count, float alpha, const float *bias,
                                        size_t stride, const float *residual, QcActivation activation) {
    float slope = (float)activation.slope, low = (float)activation.low, high = (float)activation.high;
    int non_finite = 0;
    for (size_t i = 0; i < count; i++) {
        float x = values[i] * alpha + bias[stride ? i : 0];
        non_finite |= !(fabsf(x) < INFINITY);
        x = residual ? x + residual[i] : x;
        x = x < 0 ? slope * x : x;
        x = x < low ? low : x;
        values[i] = x > high ? high : x;
    }
    return non_finite;
}

static void finish_span(void *context, size_t first, size_t count) {
    Pass *pass = context;
    if (finish_values((float *)pass->output->data + first, count, pass->layer->alpha,
                      pass->bias + qc_product_channel(&pass->product, first), !pass->product.convolves,
                      pass->residual ? pass->residual + first : NULL, pass->layer->activation))
        g_atomic_int_set(&pass->saw_non_finite, true);
}

QC_VECTORIZED static bool are_finite_as_floats(const double *values, size_t count) {
    int finite = 1;
    for (size_t i = 0; i < count; i++)
        finite &= fabsf((float)values[i]) < INFINITY;
    return finite;
}

static bool is_finite_as_float(const QcParameter *weight) {
    bool finite = true;
#pragma omp parallel for reduction(&& : finite) if (weight->stored->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < weight->stored->count; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, weight->stored->count - first);
        qc_parameter_read(weight, first, count, values, NULL);
        finite = finite && are_finite_as_floats(values, count);
    }
    return finite;
}

/* Kernels differ in whether they multiply padding by the weights, which shows once a weight is not finite. */
static bool padding_matters(FloatLayer *self, const Pass *pass) {
    if (pass->product.convolves && (!self->weights_met || self->weight.input != QC_NONE)) {
        self->non_finite_filter = !is_finite_as_float(&pass->weight);
        self->weights_met = true;
    }
    return self->non_finite_filter;
}

/* NaN and infinity spread alike in any order of summation. Only an overflow of float32 differs. */
static bool may_have_overflowed(FloatLayer *self, const Pass *pass) {
    if (self->largest_weight == 0 || self->weight.input != QC_NONE)
        self->largest_weight = fmax(qc_parameter_max_abs(&pass->weight), 1);
    double terms = (double)(pass->product.taps * pass->product.depth);
    return fmax(qc_parameter_max_abs(&pass->input), 1) * self->largest_weight * terms *
               fmaxf(fabsf(self->alpha), 1) >
           FLT_MAX / 2;
}

/* An attention's scores are far larger than their operands, so it pays to rule an overflow out beforehand. */
static bool needs_finishing(FloatLayer *self, const Pass *pass) {
    return pass->product.convolves || self->weight.input == QC_NONE || self->bias.input != QC_NONE ||
           self->bias.parameter.stored || self->alpha != 1 ||
           pass->output->count < pass->input.stored->count + pass->weight.stored->count ||
           may_have_overflowed(self, pass);
}

/* Gives false if some sample disagrees: with an error, unless the plain kernel should decide the matter. */
static bool check_samples(FloatLayer *self, const Pass *pass, GError **error) {
    size_t indices[QC_MAX_SAMPLES];
    int samples = qc_sampler_pick(&self->sampler, pass->output->count, indices);
    double roundings = (double)(pass->product.taps * pass->product.depth + 8);
    for (int i = 0; i < samples; i++) {
        /* A matrix's column lies all over memory, so all samples but the corners share one. */
        size_t index = pass->product.convolves || i == 0 || (i + 1 == samples && samples == QC_MAX_SAMPLES)
                           ? indices[i]
                           : indices[i] - qc_product_channel(&pass->product, indices[i]) +
                                 qc_product_channel(&pass->product, indices[samples == QC_MAX_SAMPLES]);
        double magnitude,
            sum = qc_product_element(&pass->product, &pass->input, &pass->weight, index, &magnitude);
        double bias = pass->bias[qc_product_channel(&pass->product, index)];
        double residual = pass->residual ? pass->residual[index] : 0;
        double expected = qc_activation_apply(self->activation, sum * self->alpha + bias + residual);
        double actual = qc_tensor_get(pass->output, index);
        double size = magnitude * fabsf(self->alpha) + fabs(bias) + fabs(residual) + fabs(expected);
        double allowed = roundings * (FLT_EPSILON * size + FLT_MIN) * MAX(fabs(self->activation.slope), 1);
        if (actual == expected || (isnan(actual) && isnan(expected)) ||
            (isfinite(allowed) && fabs(actual - expected) <= allowed))
            continue;
        bool within_float32 = !pass->saw_non_finite && size < FLT_MAX / 2 && size > FLT_MIN / FLT_EPSILON;
        return within_float32 &&
               qc_sampler_fail(self->core, self->base.kernel.implementation, index, actual, expected, error);
    }
    return true;
}

/* One float per channel, or NULL for a Gemm's addend that varies by row, or a bias that does not fit. */
static QcTensor *bias_by_channel(const FloatLayer *self, const QcProduct *product, QcTensor *const *inputs) {
    QcParameter bias = operand_in(self->bias, inputs);
    if (!bias.stored)
        return qc_tensor_zeros(QC_F32, QC_SHAPE(product->channels));
    QcShape shape = bias.stored->shape, row = QC_SHAPE(product->channels);
    bool broadcasts =
        shape.rank <= 2 && (bias.stored->count == 1 || qc_shape_equal(shape, QC_SHAPE(1, product->channels)));
    if (!self->bias_fits && !qc_shape_equal(shape, row) && (product->convolves || !broadcasts))
        return NULL;
    g_autoptr(QcTensor) real = qc_parameter_real(&bias, QC_F32);
    if (self->beta == 1 && real->count == (size_t)product->channels)
        return g_steal_pointer(&real);
    QcTensor *result = qc_tensor_empty(QC_F32, row);
    for (size_t i = 0; i < result->count; i++)
        qc_tensor_set(result, i, self->beta * qc_tensor_get(real, i % real->count));
    return result;
}

/* Winograd's differences turn an infinity into NaN, so such a call is left to oneDNN. */
static bool run_winograd(FloatLayer *self, Pass *pass, const QcDnnCall *call) {
    if (self->weight.input != QC_NONE || !qc_winograd_suits(&pass->product))
        return false;
    if (!self->winograd) {
        g_autoptr(QcTensor) weight = float_weights(self);
        self->winograd = qc_winograd_new(weight);
    }
    qc_winograd_run(self->winograd, call->input, call->output, call->hook);
    return !pass->saw_non_finite;
}

/* Returns the implementation; NULL if there is none. */
static const char *run_fastest(FloatLayer *self, Pass *pass, const QcDnnCall *call) {
    if (call->weight && qc_scores_suit(&pass->product))
        return qc_scores_run(&pass->product, call);
    if (!call->weight && qc_tiled_suits(&pass->product, &pass->weight))
        return qc_tiled_run(&pass->product, &pass->weight, call);
    return run_winograd(self, pass, call) ? "winograd" : qc_dnn_run(self->dnn, &pass->product, call);
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    FloatLayer *self = (FloatLayer *)shortcut;
    Pass pass = {self, .input = operand_in(self->input, inputs), .weight = operand_in(self->weight, inputs)};
    const QcTensor *residual = self->residual == QC_NONE ? NULL : inputs[self->residual];
    if (!qc_product_of(self->core, pass.input.stored->shape, pass.weight.stored->shape, &pass.product) ||
        padding_matters(self, &pass) ||
        (residual && (residual->dtype != QC_F32 || !qc_shape_equal(residual->shape, pass.product.output))))
        return NULL;
    g_autoptr(QcTensor) bias = bias_by_channel(self, &pass.product, inputs);
    g_autoptr(QcTensor) output = bias ? qc_tensor_new(QC_F32, pass.product.output, error) : NULL;
    if (!output)
        return NULL;
    g_autoptr(QcTensor) input = qc_parameter_real(&pass.input, QC_F32);
    g_autoptr(QcTensor) weight =
        self->weight.input == QC_NONE ? NULL : qc_parameter_real(&pass.weight, QC_F32);
    pass.bias = bias->data;
    pass.residual = residual ? residual->data : NULL;
    pass.output = output;
    QcDnnCall call = {input, weight, .output = output,
                      .hook = {needs_finishing(self, &pass) ? finish_span : NULL, &pass}};
    const char *implementation = run_fastest(self, &pass, &call);
    if (!implementation)
        return NULL;
    self->base.kernel.implementation = implementation;
    self->base.kernel.slow_fallback =
        qc_dnn_is_unoptimised(implementation) && qc_product_work(&pass.product) >= QC_HEAVY_WORK;
    if ((pass.saw_non_finite && may_have_overflowed(self, &pass)) || !check_samples(self, &pass, error))
        return NULL;
    return qc_tensor_cast(output, qc_body_output_dtype(self->body, 0));
}

static void clear(QcShortcut *shortcut) {
    qc_dnn_free(((FloatLayer *)shortcut)->dnn);
    qc_winograd_free(((FloatLayer *)shortcut)->winograd);
}

static QcKernel *finish_making(const FloatLayer *fields) {
    FloatLayer *self = g_memdup2(fields, sizeof *fields);
    bool in_double = qc_body_output_dtype(self->body, 0) == QC_F64;
    self->dnn = qc_dnn_new(
        &(QcDnnRecipe){QC_F32, QC_F32, self->weight.input == QC_NONE ? float_weights : NULL, self});
    return qc_shortcut_init(&self->base, attempt, clear,
                            qc_kernel_stepwise(self->body, in_double ? QC_IN_DOUBLE : QC_AS_DECLARED, NULL));
}

QcKernel *qc_kernel_float_layer(const QcGraph *body) {
    QcLayer layer;
    if (!qc_layer_of(body, &layer) || qc_body_output_dtype(body, 0) != QC_F32 ||
        body->values[body->inputs[layer.input]]->dtype != QC_F32 ||
        layer.residual_qparams.dtype != QC_UNDEFINED)
        return NULL;
    return finish_making(&(FloatLayer){
        .body = body,
        .core = layer.core,
        .input = {layer.input, {.axis = QC_NONE}},
        .weight = {QC_NONE, layer.weight},
        .bias = {QC_NONE, layer.bias},
        .residual = layer.residual,
        .alpha = 1,
        .beta = 1,
        .activation = layer.activation,
        .bias_fits = true,
    });
}

static bool operand_of(const QcGraph *body, int value, Operand *operand) {
    *operand = (Operand){QC_NONE, {.axis = QC_NONE}};
    QcQparams qparams;
    if (!qc_body_input_of(body, value, &operand->input, &qparams))
        return value == QC_NONE || qc_parameter_of(body, value, &operand->parameter);
    const QcNode *dequantize = qc_graph_producer(body, value);
    if (dequantize) {
        operand->parameter.scale = qc_graph_constant(body, qc_node_input(dequantize, 1));
        operand->parameter.zero_point = qc_graph_constant(body, qc_node_input(dequantize, 2));
    }
    return true;
}

QcKernel *qc_kernel_float_product(const QcGraph *body) {
    const QcNode *core = body->n_outputs == 1 ? qc_graph_producer(body, body->outputs[0]) : NULL;
    FloatLayer fields = {
        .body = body, .core = core, .residual = QC_NONE, .activation = qc_activation_identity()};
    if (!core || !qc_node_has(core, QC_OP_LAYER) || qc_node_input(core, 0) == QC_NONE ||
        qc_node_input(core, 1) == QC_NONE || !operand_of(body, core->inputs[0], &fields.input) ||
        !operand_of(body, core->inputs[1], &fields.weight) ||
        !operand_of(body, qc_node_input(core, 2), &fields.bias))
        return NULL;
    fields.alpha = (float)qc_node_float(core, "alpha", 1);
    fields.beta = (float)qc_node_float(core, "beta", 1);
    return finish_making(&fields);
}
