/* Folds a BatchNormalization into the layer before it, with gain = gamma / sqrt(variance + epsilon):
 *   weight' = weight * gain,   bias' = (bias - mean) * gain + beta.
 * Both are computed in double and rounded once. A layer without a bias gets one. */
#include <math.h>

#include "reference/passes/fusion.h"

enum { GAMMA = 1, BETA, MEAN, VARIANCE };

static bool is_per_channel(const QcTensor *bias, size_t channels) {
    return bias && (bias->count == 1 ||
                    (bias->count == channels && (size_t)bias->shape.dims[bias->shape.rank - 1] == channels));
}

bool qc_batch_norm_folds(const QcGraph *graph, const QcReaders *readers, const QcNode *layer,
                         const QcNode *norm) {
    const QcTensor *weight = qc_graph_constant(graph, layer->inputs[1]);
    if (!qc_node_is(norm, "BatchNormalization") || norm->n_outputs != 1 ||
        qc_node_int(norm, "training_mode", 0) || !weight || weight->count == 0 ||
        qc_readers_count(readers, layer->inputs[1]) != 1)
        return false;
    /* Past two axes, a MatMul's channels come last and a BatchNorm's second. */
    if (qc_node_is(layer, "MatMul") && graph->values[layer->outputs[0]]->shape.rank != 2)
        return false;
    size_t channels =
        weight->shape.dims[qc_layer_weight_axis(layer, weight->shape.rank)] * qc_layer_weight_groups(layer);
    for (int i = GAMMA; i <= VARIANCE; i++) {
        const QcTensor *statistic = qc_graph_constant(graph, qc_node_input(norm, i));
        if (!statistic || statistic->count != channels)
            return false;
    }
    int bias = qc_node_input(layer, 2);
    return bias == QC_NONE || is_per_channel(qc_graph_constant(graph, bias), channels);
}

static QcTensor *scale_channels(const QcNode *layer, const QcTensor *weight, const double *gain) {
    QcShape shape = weight->shape;
    int axis = qc_layer_weight_axis(layer, shape.rank);
    size_t run = qc_shape_product(shape, axis + 1, shape.rank), width = shape.dims[axis];
    size_t groups = qc_layer_weight_groups(layer);
    size_t row_size = weight->count / shape.dims[0], rows_per_group = shape.dims[0] / groups;
    QcTensor *scaled = qc_tensor_empty(weight->dtype, shape);
    g_autofree double *values = g_new(double, row_size);
    for (size_t row = 0; row < (size_t)shape.dims[0]; row++) {
        const double *row_gain = gain + (axis == 0 ? row : row / rows_per_group * width);
        qc_tensor_read(weight, row * row_size, row_size, values);
        for (size_t slice = 0; slice < row_size / run; slice++)
            for (size_t i = 0; i < run; i++)
                values[slice * run + i] *= row_gain[slice];
        qc_tensor_write(scaled, row * row_size, row_size, values);
    }
    return scaled;
}

static double statistic(const QcGraph *graph, const QcNode *norm, int which, size_t channel) {
    return qc_tensor_get(qc_graph_constant(graph, norm->inputs[which]), channel);
}

static int add_parameter(QcGraph *graph, const QcNode *layer, const char *kind, QcTensor *tensor) {
    g_autofree char *name = g_strconcat(layer->name, ".folded_", kind, NULL);
    return qc_graph_add_constant(graph, name, tensor);
}

void qc_append_folded(QcGraph *graph, const QcNode *layer, const QcNode *bias_add, const QcNode *norm) {
    const QcTensor *weight = qc_graph_constant(graph, layer->inputs[1]);
    const QcTensor *bias =
        qc_graph_constant(graph, bias_add ? bias_add->inputs[bias_add->inputs[0] == layer->outputs[0]]
                                          : qc_node_input(layer, 2));
    size_t channels = qc_graph_constant(graph, norm->inputs[GAMMA])->count;
    g_autofree double *gain = g_new0(double, channels);
    QcTensor *folded_bias = qc_tensor_empty(weight->dtype, QC_SHAPE((int64_t)channels));
    for (size_t c = 0; c < channels; c++) {
        double own = bias ? qc_tensor_get(bias, c % bias->count) * qc_node_float(layer, "beta", 1) : 0;
        gain[c] = statistic(graph, norm, GAMMA, c) /
                  sqrt(statistic(graph, norm, VARIANCE, c) + qc_node_float(norm, "epsilon", 1e-5));
        qc_tensor_set(folded_bias, c,
                      (own - statistic(graph, norm, MEAN, c)) * gain[c] + statistic(graph, norm, BETA, c));
    }

    int output = norm->outputs[0], bias_value = add_parameter(graph, layer, "bias", folded_bias);
    QcNode *last = qc_graph_copy_node(graph, layer);
    last->inputs[1] = add_parameter(graph, layer, "weight", scale_channels(layer, weight, gain));
    if (qc_node_is(layer, "MatMul")) {
        last = qc_graph_add_node(graph, "Add", (bias_add ? bias_add : norm)->name,
                                 QC_IDS(layer->outputs[0], bias_value), &output, 1);
    } else {
        qc_node_set_input(last, 2, bias_value);
        qc_node_remove_attribute(last, "beta");
        qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, output);
    }
    if (bias_add || !qc_node_is(layer, "MatMul"))
        qc_node_add_sources(last, norm);
}
