/* Turns an observed graph into standard QDQ. It reads every tensor's qparams off the observers first, and
 * builds a new graph without them after, so no reader of a tensor can see a half-rewritten state. */
#include <math.h>

#include "quantized/passes.h"

/* Leaves the accumulator half of int32 for the products. */
static const double BIAS_LIMIT = 0x1p30;

typedef struct {
    const QcObserved *observed;
    QcQparams *qparams; /* by the value that an observer gives out */
    QcGraph *graph;
} Conversion;

static int add_derived(QcGraph *graph, int value, const char *suffix, QcTensor *constant) {
    g_autofree char *name = g_strconcat(graph->values[value]->name, suffix, NULL);
    return constant ? qc_graph_add_constant(graph, name, constant) : qc_graph_add_value(graph, name);
}

/* Takes the three tensors. Gives the dequantized value. */
static int add_parameter(QcGraph *graph, int original, QcTensor *integers, QcTensor *scale, QcTensor *zero,
                         int axis) {
    int inputs[3];
    inputs[0] = add_derived(graph, original, "_quantized", integers);
    inputs[1] = add_derived(graph, original, "_scale", scale);
    inputs[2] = add_derived(graph, original, "_zero_point", zero);
    int output = add_derived(graph, original, "_dequantized", NULL);
    QcNode *node = qc_graph_add_node(graph, "DequantizeLinear", NULL, inputs, 3, &output, 1);
    if (scale->shape.rank > 0)
        qc_node_set_int(node, "axis", axis);
    graph->values[output]->dtype = QC_F32;
    graph->values[output]->shape = integers->shape;
    return output;
}

/* A near-dead channel has a tiny scale, in whose steps its bias would overflow. */
static void widen_to_fit_bias(QcTensor *weight_scale, const QcTensor *bias, double input_scale) {
    for (size_t c = 0; c < bias->count; c++) {
        double needed = fabs(qc_tensor_get(bias, c)) / (input_scale * BIAS_LIMIT);
        if (isfinite(needed) && needed > qc_tensor_get(weight_scale, c % weight_scale->count))
            qc_tensor_set(weight_scale, c % weight_scale->count, needed);
    }
}

static int quantize_bias(QcGraph *graph, int value, const QcTensor *weight_scale, double input_scale) {
    const QcTensor *bias = qc_graph_constant(graph, value);
    QcTensor *scale =
        qc_tensor_empty(QC_F32, weight_scale->shape.rank ? QC_SHAPE((int64_t)bias->count) : QC_SCALAR);
    QcTensor *integers = qc_tensor_empty(QC_I32, bias->shape);
    for (size_t c = 0; c < bias->count; c++) {
        qc_tensor_set(scale, c % scale->count,
                      input_scale * qc_tensor_get(weight_scale, c % weight_scale->count));
        qc_tensor_set(integers, c, rint(qc_tensor_get(bias, c) / qc_tensor_get(scale, c % scale->count)));
    }
    return add_parameter(graph, value, integers, scale, qc_tensor_zeros(QC_I32, scale->shape),
                         bias->shape.rank - 1);
}

/* The bias that the layer's accumulator can hold: a constant with one element per channel. */
static int accumulated_bias(const QcGraph *graph, int first, int end, int64_t channels) {
    const QcNode *layer = graph->nodes[first];
    int value = qc_node_input(layer, 2);
    if (qc_node_is(layer, "MatMul") && first + 1 < end && qc_node_is(graph->nodes[first + 1], "Add"))
        value = graph->nodes[first + 1]->inputs[graph->nodes[first + 1]->inputs[0] == layer->outputs[0]];
    const QcTensor *bias = qc_graph_constant(graph, value);
    bool fits = bias && bias->shape.rank > 0 && bias->count == (size_t)channels &&
                bias->shape.dims[bias->shape.rank - 1] == channels;
    return fits && qc_node_float(layer, "alpha", 1) == 1 && qc_node_float(layer, "beta", 1) == 1 ? value
                                                                                                 : QC_NONE;
}

/* PyTorch's mapping for x86 and fbgemm makes this exception, as their ConvTranspose kernel has one scale. */
QcScheme qc_weight_scheme(const QcQconfig *qconfig, const QcNode *layer) {
    QcQconfig x86;
    QcScheme scheme = qconfig->weight;
    if (qc_node_is(layer, "ConvTranspose") && qc_qconfig_preset("x86", &x86) &&
        qc_qconfig_equal(qconfig, &x86))
        scheme.per_channel = false;
    return scheme;
}

static void convert_layer(Conversion *conversion, int first, int end, const QcQconfig *qconfig) {
    const QcGraph *source = conversion->observed->graph;
    const QcNode *layer = source->nodes[first];
    QcGraph *graph = conversion->graph;
    QcScheme scheme = qc_weight_scheme(qconfig, layer);
    const QcTensor *weight = qc_graph_constant(source, layer->inputs[1]);
    int axis = qc_layer_weight_axis(layer, weight->shape.rank);
    int64_t groups = qc_layer_weight_groups(layer);
    QcQparams input = conversion->qparams[layer->inputs[0]];
    int bias = input.dtype == QC_UNDEFINED
                   ? QC_NONE
                   : accumulated_bias(source, first, end, weight->shape.dims[axis] * groups);

    QcTensor *scale, *zero;
    qc_weight_qparams(&scheme, weight, axis, &scale, &zero);
    if (bias != QC_NONE)
        widen_to_fit_bias(scale, qc_graph_constant(source, bias), input.scale);
    int new_weight = add_parameter(graph, layer->inputs[1],
                                   qc_weight_quantize(&scheme, weight, axis, scale, zero), scale, zero, axis);
    int new_bias = bias == QC_NONE ? QC_NONE : quantize_bias(graph, bias, scale, input.scale);
    for (int n = first; n < end; n++) {
        QcNode *node = qc_graph_copy_node(graph, source->nodes[n]);
        if (n == first)
            node->inputs[1] = new_weight;
        for (int i = 0; n <= first + 1 && i < node->n_inputs; i++)
            if (node->inputs[i] == bias && !qc_node_is(node, "Clip"))
                node->inputs[i] = new_bias;
    }
}

static void convert_observer(Conversion *conversion, const QcNode *observer) {
    QcGraph *graph = conversion->graph;
    int real = observer->inputs[0], dequantized = observer->outputs[0];
    g_autofree char *name = g_strdup(graph->values[real]->name);
    g_autofree char *dequantized_name = g_strconcat(name, "_dequantized", NULL);
    int integers = add_derived(graph, real, "_quantized", NULL);
    const QcNode *writer = qc_graph_producer(graph, real);
    bool is_output = false;
    for (int i = 0; i < graph->n_outputs; i++) {
        if (graph->outputs[i] == real && writer &&
            g_hash_table_contains(conversion->observed->qconfigs, writer->name)) {
            graph->outputs[i] = dequantized;
            is_output = true;
        }
    }
    /* A graph output keeps its name, so there the value before rounding takes another. */
    if (is_output) {
        g_autofree char *unrounded = g_strconcat(name, "_unrounded", NULL);
        qc_graph_rename_value(graph, real, unrounded);
    }
    qc_graph_rename_value(graph, dequantized, is_output ? name : dequantized_name);
    qc_qparams_add_node(graph, "QuantizeLinear", conversion->qparams[dequantized], real, integers);
    qc_qparams_add_node(graph, "DequantizeLinear", conversion->qparams[dequantized], integers, dequantized);
}

QcGraph *qc_convert(const QcObserved *observed) {
    const QcGraph *source = observed->graph;
    g_autofree QcQparams *qparams = g_new0(QcQparams, source->n_values + 1);
    for (int n = 0; n < source->n_nodes; n++) {
        const QcSlot *slot = qc_observed_slot(observed, source->nodes[n]);
        if (slot)
            qparams[source->nodes[n]->outputs[0]] = slot->qparams;
    }
    g_autoptr(QcGraph) graph = qc_graph_copy_values(source);
    Conversion conversion = {observed, qparams, graph};
    for (int first = 0, end = 0; first < source->n_nodes; first = end) {
        end = qc_graph_group_end(source, first);
        const QcNode *head = source->nodes[first];
        const QcQconfig *qconfig = g_hash_table_lookup(observed->qconfigs, head->name);
        if (qc_node_is(head, QC_OBSERVE_OP))
            convert_observer(&conversion, head);
        else if (qconfig && qc_is_weighted(source, head) && qc_graph_constant(source, head->inputs[1]))
            convert_layer(&conversion, first, end, qconfig);
        else
            for (int n = first; n < end; n++)
                qc_graph_copy_node(graph, source->nodes[n]);
    }
    return qc_graph_finish(graph);
}
