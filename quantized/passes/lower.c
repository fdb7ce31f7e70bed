/* Lowering makes each group self-contained, so that one kernel can run it from integers to integers. */
#include "quantized/passes.h"

typedef struct {
    const QcGraph *source;
    const QcReaders *readers;
    QcGraph *graph;
    bool *absorbed; /* QuantizeLinear nodes that joined their writer's group */
} Lowering;

/* A DequantizeLinear of the group's own, if the value comes from one. */
static int dequantize_again(Lowering *lowering, int value) {
    const QcNode *original = qc_graph_producer(lowering->source, value);
    if (!qc_node_is(original, "DequantizeLinear"))
        return value;
    QcGraph *graph = lowering->graph;
    int producer = graph->values[value]->producer,
        copy = qc_graph_add_value(graph, graph->values[value]->name);
    graph->values[copy]->dtype = graph->values[value]->dtype;
    graph->values[copy]->shape = graph->values[value]->shape;
    qc_graph_copy_node(graph, original);
    qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, copy);
    graph->values[value]->producer = producer;
    return copy;
}

static void absorb_quantizers(Lowering *lowering, const QcNode *last) {
    for (int i = 0; i < last->n_outputs; i++) {
        int reader =
            last->outputs[i] == QC_NONE ? QC_NONE : qc_readers_sole(lowering->readers, last->outputs[i]);
        QcQparams qparams;
        if (reader != QC_NONE && qc_node_is(lowering->source->nodes[reader], "QuantizeLinear") &&
            qc_qparams_of_node(lowering->source, lowering->source->nodes[reader], &qparams)) {
            qc_graph_copy_node(lowering->graph, lowering->source->nodes[reader]);
            lowering->absorbed[reader] = true;
        }
    }
}

static void lower_group(Lowering *lowering, int first, int end) {
    QcGraph *graph = lowering->graph;
    QcNode *const *nodes = lowering->source->nodes;
    int start = graph->n_nodes;
    g_autoptr(GArray) operands = g_array_new(FALSE, FALSE, sizeof(int));
    for (int n = first; n < end; n++) {
        for (int i = 0; i < nodes[n]->n_inputs; i++) {
            int operand = dequantize_again(lowering, nodes[n]->inputs[i]);
            g_array_append_val(operands, operand);
        }
    }
    bool reads_integers = graph->n_nodes > start;
    for (int n = first, next = 0; n < end; n++) {
        QcNode *node = qc_graph_copy_node(graph, nodes[n]);
        for (int i = 0; i < node->n_inputs; i++)
            node->inputs[i] = g_array_index(operands, int, next++);
    }
    if (reads_integers)
        absorb_quantizers(lowering, nodes[end - 1]);
    bool labelled = reads_integers || nodes[first]->group != QC_NONE;
    for (int n = start; labelled && n < graph->n_nodes; n++) {
        graph->nodes[n]->group = first;
        graph->nodes[n]->group_op = nodes[first]->group_op ? nodes[first]->group_op : nodes[first]->op;
    }
}

QcGraph *qc_lower(const QcGraph *quantized) {
    g_autoptr(QcReaders) readers = qc_readers_new(quantized);
    g_autoptr(QcGraph) graph = qc_graph_copy_values(quantized);
    g_autofree bool *absorbed = g_new0(bool, quantized->n_nodes + 1);
    Lowering lowering = {quantized, readers, graph, absorbed};
    for (int first = 0, end = 0; first < quantized->n_nodes; first = end) {
        end = qc_graph_group_end(quantized, first);
        if (!absorbed[first])
            lower_group(&lowering, first, end);
    }
    return qc_graph_finish(graph);
}
