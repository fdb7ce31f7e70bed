/* Recognises a layer by walking back from a body's output. */
#include "reference/kernels/base/layer.h"

#include <math.h>

QcActivation qc_activation_identity(void) {
    return (QcActivation){1, -INFINITY, INFINITY};
}

bool qc_activation_is_identity(QcActivation activation) {
    return activation.slope == 1 && activation.low == -INFINITY && activation.high == INFINITY;
}

static bool read_limit(const QcGraph *graph, int value, double *limit) {
    if (value == QC_NONE)
        return true;
    QcParameter parameter;
    if (!qc_parameter_of(graph, value, &parameter) || parameter.stored->count != 1)
        return false;
    qc_parameter_read(&parameter, 0, 1, limit, NULL);
    return !isnan(*limit);
}

bool qc_activation_of(const QcGraph *graph, const QcNode *node, QcActivation *activation) {
    QcActivation found = qc_activation_identity();
    if (qc_node_is(node, "Relu"))
        found.low = 0;
    else if (qc_node_is(node, "LeakyRelu"))
        found.slope = qc_node_float(node, "alpha", 0.01);
    else if (!qc_node_is(node, "Clip") || !read_limit(graph, qc_node_input(node, 1), &found.low) ||
             !read_limit(graph, qc_node_input(node, 2), &found.high))
        return false;
    *activation = found;
    return true;
}

bool qc_body_input_of(const QcGraph *body, int value, int *index, QcQparams *qparams) {
    const QcNode *node = qc_graph_producer(body, value);
    *qparams = QC_UNQUANTIZED;
    if (qc_node_is(node, "DequantizeLinear") && qc_qparams_of_node(body, node, qparams))
        value = node->inputs[0];
    *index = qc_ids_find(body->inputs, body->n_inputs, value);
    return *index != QC_NONE;
}

int qc_body_tail_of(const QcGraph *body, int output, QcActivation *activation, QcQparams *qparams) {
    *activation = qc_activation_identity();
    *qparams = QC_UNQUANTIZED;
    const QcNode *node = qc_graph_producer(body, output);
    if (qc_node_is(node, "QuantizeLinear") && qc_qparams_of_node(body, node, qparams))
        output = node->inputs[0];
    node = qc_graph_producer(body, output);
    return qc_activation_of(body, node, activation) ? qc_node_input(node, 0) : output;
}

/* Whether broadcasting lays `bias` along the output's channels, and leaves the output's rank alone. */
static bool lies_along_channels(const QcGraph *body, const QcLayer *layer, const QcTensor *bias) {
    int rank = layer->weight.stored->shape.rank;
    int after_channels = qc_node_has(layer->core, QC_OP_CONVOLUTION) ? rank - 2 : 0;
    if (qc_node_is(layer->core, "MatMul"))
        rank = MAX(body->values[body->inputs[layer->input]]->shape.rank, 1);
    int axis = bias->shape.rank - 1 - after_channels;
    return bias->count == (size_t)layer->channels && bias->shape.rank <= rank &&
           (axis < 0 || bias->shape.dims[axis] == layer->channels) && (axis >= 0 || bias->count == 1);
}

static bool match_core(const QcGraph *body, const QcNode *core, QcLayer *layer) {
    layer->core = core;
    if (!qc_body_input_of(body, qc_node_input(core, 0), &layer->input, &layer->input_qparams) ||
        !qc_real_parameter_of(body, qc_node_input(core, 1), &layer->weight))
        return false;
    QcShape shape = layer->weight.stored->shape;
    if (qc_node_has(core, QC_OP_CONVOLUTION) ? shape.rank < 3 || shape.rank > 5 : shape.rank != 2)
        return false;
    int64_t groups = qc_layer_weight_groups(core);
    if (groups < 1 || groups > MAX(shape.dims[0], 1) || qc_node_float(core, "alpha", 1) != 1)
        return false;
    layer->channels = shape.dims[qc_layer_weight_axis(core, shape.rank)] * groups;
    if (qc_node_input(core, 2) == QC_NONE)
        return true;
    if (!qc_real_parameter_of(body, core->inputs[2], &layer->bias) || qc_node_float(core, "beta", 1) != 1)
        return false;
    const QcTensor *bias = layer->bias.stored;
    return qc_node_has(core, QC_OP_CONVOLUTION) ? qc_shape_equal(bias->shape, QC_SHAPE(layer->channels))
                                                : lies_along_channels(body, layer, bias);
}

static bool match_addend(const QcGraph *body, int value, QcLayer *layer) {
    QcParameter bias;
    if (!qc_real_parameter_of(body, value, &bias))
        return layer->residual == QC_NONE &&
               qc_body_input_of(body, value, &layer->residual, &layer->residual_qparams);
    if (layer->bias.stored || !lies_along_channels(body, layer, bias.stored))
        return false;
    layer->bias = bias;
    return true;
}

/* The core, followed by at most `adds` Add nodes. */
static bool match_sum(const QcGraph *body, int value, int adds, QcLayer *layer) {
    const QcNode *node = qc_graph_producer(body, value);
    if (qc_node_has(node, QC_OP_LAYER))
        return match_core(body, node, layer);
    if (adds == 0 || !qc_node_is(node, "Add") || node->n_inputs != 2)
        return false;
    for (int side = 0; side < 2; side++) {
        QcLayer attempt = *layer;
        if (match_sum(body, node->inputs[side], adds - 1, &attempt) &&
            match_addend(body, node->inputs[1 - side], &attempt)) {
            *layer = attempt;
            return true;
        }
    }
    return false;
}

bool qc_layer_of(const QcGraph *body, QcLayer *layer) {
    *layer = (QcLayer){.residual = QC_NONE, .residual_qparams = QC_UNQUANTIZED, .bias.axis = QC_NONE};
    if (body->n_outputs != 1)
        return false;
    int sum = qc_body_tail_of(body, body->outputs[0], &layer->activation, &layer->output_qparams);
    return match_sum(body, sum, 2, layer);
}
