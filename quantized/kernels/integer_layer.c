/* What the exact kernel, the oneDNN kernel and the saturation model all need to know of a lowered layer. */
#include <math.h>
#include <stdlib.h>

#include "quantized/kernels/specialists.h"

/* Which of the weight's scales serves an output channel; QC_NONE if no single one does. */
static int64_t slice_of_channel(const QcLayer *layer, int64_t channel) {
    const QcParameter *weight = &layer->weight;
    QcShape shape = weight->stored->shape;
    if (weight->axis == QC_NONE)
        return 0;
    if (weight->axis == qc_layer_weight_axis(layer->core, shape.rank))
        return channel % shape.dims[weight->axis];
    bool one_input_per_group =
        qc_node_is(layer->core, "ConvTranspose") && layer->channels == shape.dims[0] * shape.dims[1];
    return weight->axis == 0 && one_input_per_group ? channel / shape.dims[1] : QC_NONE;
}

QcTensor *qc_layer_units(const QcLayer *layer) {
    const QcParameter *weight = &layer->weight;
    size_t input_size = qc_dtype_size(layer->input_qparams.dtype);
    if (input_size < 1 || input_size > 2 || qc_dtype_is_float(layer->input_qparams.dtype) || !weight->scale ||
        weight->block || (weight->stored->dtype != QC_I8 && weight->stored->dtype != QC_U8) ||
        weight->stored->count == 0 ||
        (weight->zero_point && weight->zero_point->dtype != weight->stored->dtype))
        return NULL;
    g_autoptr(QcTensor) units = qc_tensor_empty(QC_F64, QC_SHAPE(layer->channels));
    for (int64_t channel = 0; channel < layer->channels; channel++) {
        int64_t slice = slice_of_channel(layer, channel);
        double unit =
            slice == QC_NONE ? NAN : layer->input_qparams.scale * qc_tensor_get(weight->scale, slice);
        if (!isfinite(unit))
            return NULL;
        ((double *)units->data)[channel] = unit;
    }
    return g_steal_pointer(&units);
}

QcTensor *qc_layer_real_bias(const QcLayer *layer) {
    return layer->bias.stored ? qc_parameter_real(&layer->bias, QC_F64)
                              : qc_tensor_zeros(QC_F64, QC_SHAPE(layer->channels));
}

bool qc_layer_product(const QcLayer *layer, QcTensor *const *inputs, QcProduct *product) {
    const QcTensor *input = inputs[layer->input];
    return input->dtype == layer->input_qparams.dtype &&
           qc_product_of(layer->core, input->shape, layer->weight.stored->shape, product) &&
           (layer->residual == QC_NONE || qc_shape_equal(inputs[layer->residual]->shape, product->output));
}

QcWeightSums qc_weight_sums(const QcNode *core, const QcParameter *integers, int64_t taps) {
    enum { TILE = 32 };
    QcRows rows = qc_rows_of(integers, qc_layer_weight_axis(core, integers->stored->shape.rank),
                             qc_layer_weight_groups(core));
    g_autofree double *tile = g_new(double, MIN(TILE, rows.count) * rows.width);
    QcWeightSums largest = {0};
    for (int64_t row = 0; row < rows.count; row++) {
        if (row % TILE == 0)
            qc_rows_read(&rows, row, MIN(TILE, rows.count - row), tile, NULL);
        const double *weights = tile + row % TILE * rows.width;
        int64_t magnitudes = 0, imbalance = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t sum = 0;
            for (int64_t at = tap; at < rows.width; at += taps) {
                sum += (int64_t)weights[at];
                magnitudes += llabs((int64_t)weights[at]);
            }
            imbalance += llabs(sum);
        }
        largest = (QcWeightSums){fmax(largest.magnitudes, (double)magnitudes),
                                 fmax(largest.imbalance, (double)imbalance)};
    }
    return largest;
}
