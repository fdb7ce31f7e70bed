/* A lowered layer as one oneDNN int8 primitive. Every factor is given in steps of the output, and whatever
 * float32 could not carry to a thousandth of a step is left to the exact kernel. */
#include <math.h>

#include "quantized/kernels.h"
#include "quantized/kernels/specialists.h"
#include "reference/kernels/onednn/dnn.h"

#define LARGEST_ADDEND 2048 /* in output steps: float32 spaces its values 2.4e-4 apart there */
#define LARGEST_FACTOR 1e25 /* of scales, and of their inverses, so that no product leaves float32 */

typedef struct {
    QcShortcut base;
    QcLayer layer;
    QcDtype dtype;
    QcTensor *scales, *bias;
    QcDnn *dnn;
    double imbalance; /* of the weights; negative until measured */
} OnednnLayer;

static bool is_byte(QcQparams qparams) {
    return qparams.dtype == QC_U8 || qparams.dtype == QC_I8;
}

static int32_t unsigned_zero_point(QcQparams qparams) {
    return qparams.zero_point + (qparams.dtype == QC_I8 ? 128 : 0);
}

static QcTensor *stored_weights(const void *context) {
    return qc_tensor_ref(context);
}

/* Some kernels take the zero point's share off in float32, where a large raw sum has lost its low bits. */
static bool zero_point_cancels_digits(OnednnLayer *self, const QcProduct *product) {
    double zero_point = unsigned_zero_point(self->layer.input_qparams), limit = QC_WHOLE_FLOATS / 2;
    if (zero_point * (double)(product->taps * product->depth) * 128 < limit)
        return false;
    if (self->imbalance < 0)
        self->imbalance =
            qc_weight_sums(self->layer.core, &(QcParameter){self->layer.weight.stored, .axis = QC_NONE},
                           product->taps)
                .imbalance;
    return zero_point * self->imbalance >= limit;
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, GError **error) {
    OnednnLayer *self = (OnednnLayer *)shortcut;
    const QcLayer *layer = &self->layer;
    QcProduct product;
    if (!qc_layer_product(layer, inputs, &product) || zero_point_cancels_digits(self, &product))
        return NULL;
    g_autoptr(QcTensor) output = qc_tensor_new(self->dtype, product.output, error);
    if (!output)
        return NULL;
    g_autoptr(QcTensor) residual = NULL;
    if (layer->residual != QC_NONE) {
        QcTail to_float = {qc_activation_identity(), QC_UNQUANTIZED};
        residual = self->dtype == QC_F32
                       ? qc_requantize(inputs[layer->residual], layer->residual_qparams, to_float, QC_F32)
                       : qc_tensor_ref(inputs[layer->residual]);
    }
    QcDnnCall call = {inputs[layer->input], NULL, residual, unsigned_zero_point(layer->input_qparams),
                      output};
    const char *implementation = qc_dnn_run(self->dnn, &product, &call);
    if (!implementation)
        return NULL;
    shortcut->kernel.implementation = implementation;
    return g_steal_pointer(&output);
}

static void clear(QcShortcut *shortcut) {
    OnednnLayer *self = (OnednnLayer *)shortcut;
    qc_dnn_free(self->dnn);
    qc_tensor_unref(self->scales);
    qc_tensor_unref(self->bias);
}

static bool has_native_form(const QcLayer *layer, QcDtype dtype) {
    const QcParameter *weight = &layer->weight;
    QcActivation activation = layer->activation;
    bool residual_fits = layer->residual == QC_NONE || (is_byte(layer->residual_qparams) &&
                                                        qc_qparams_are_regular(layer->residual_qparams));
    return is_byte(layer->input_qparams) && weight->stored->dtype == QC_I8 &&
           (!weight->zero_point || qc_tensor_max_abs(weight->zero_point) == 0) && residual_fits &&
           (is_byte(layer->output_qparams) || dtype == QC_F32) &&
           qc_qparams_are_regular(layer->output_qparams) && fabs(activation.slope) <= 1 &&
           activation.low <= activation.high;
}

/* Fills in the scales and the bias, which takes the residual's zero point in. False if float32 falls
 * short. */
static bool convert_to_steps(OnednnLayer *self, const QcTensor *units, double residual_scale) {
    const QcLayer *layer = &self->layer;
    g_autoptr(QcTensor) real_bias = qc_layer_real_bias(layer);
    bool rounds = self->dtype != QC_F32;
    double step = layer->output_qparams.scale, residual_reach = rounds ? UINT8_MAX * residual_scale : 0;
    double residual_offset = rounds ? unsigned_zero_point(layer->residual_qparams) * residual_scale : 0;
    double largest_sum = (double)layer->weight.stored->count / (double)layer->channels * UINT8_MAX * 128;
    for (int64_t channel = 0; channel < layer->channels; channel++) {
        double scale = qc_tensor_get(units, channel) / step;
        double bias = qc_tensor_get(real_bias, channel) / step - residual_offset;
        /* A large bias matters only where the sum can cancel it. */
        double addend = MIN(fabs(bias), 2 * largest_sum * scale) + residual_reach;
        if (!(scale > 1 / LARGEST_FACTOR && scale < LARGEST_FACTOR && fabs(bias) / scale < LARGEST_FACTOR &&
              fabs(bias) < LARGEST_FACTOR) ||
            (rounds && addend > LARGEST_ADDEND))
            return false;
        ((float *)self->scales->data)[channel] = (float)scale;
        ((float *)self->bias->data)[channel] = (float)bias;
    }
    return largest_sum <= INT32_MAX;
}

QcKernel *qc_kernel_onednn_layer(const QcGraph *body) {
    QcLayer layer;
    QcDtype dtype = qc_body_output_dtype(body, 0);
    g_autoptr(QcTensor) units =
        qc_layer_of(body, &layer) && has_native_form(&layer, dtype) ? qc_layer_units(&layer) : NULL;
    if (!units)
        return NULL;
    g_autofree OnednnLayer *self = g_new0(OnednnLayer, 1);
    self->layer = layer;
    self->dtype = dtype;
    self->imbalance = -1;
    self->scales = qc_tensor_empty(QC_F32, units->shape);
    self->bias = qc_tensor_empty(QC_F32, units->shape);
    double step = layer.output_qparams.scale;
    double residual_scale = layer.residual == QC_NONE ? 0
                            : dtype == QC_F32         ? 1
                                                      : layer.residual_qparams.scale / step;
    if (!convert_to_steps(self, units, residual_scale)) {
        clear(&self->base);
        return NULL;
    }
    self->dnn = qc_dnn_new(&(QcDnnRecipe){
        .input = QC_U8,
        .output = dtype == QC_F32 ? QC_F32 : QC_U8,
        .weights = stored_weights,
        .context = layer.weight.stored,
        .has_input_zero_point = unsigned_zero_point(layer.input_qparams) != 0,
        .scales = self->scales->data,
        .bias = self->bias->data,
        .has_residual = layer.residual != QC_NONE,
        .residual_scale = (float)residual_scale,
        .activation = {layer.activation.slope, layer.activation.low / step, layer.activation.high / step},
        .output_zero_point = unsigned_zero_point(layer.output_qparams),
    });
    return qc_shortcut_init(&g_steal_pointer(&self)->base, attempt, clear, qc_kernel_exact(body));
}
