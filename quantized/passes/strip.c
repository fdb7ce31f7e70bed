/* Takes the quantizers off a graph's activations. */
#include "quantized/passes.h"

bool qc_is_float_cast(const QcGraph *graph, const QcNode *node) {
    return qc_node_is(node, "Cast") && qc_dtype_is_float(graph->values[node->inputs[0]]->dtype) &&
           qc_dtype_is_float((QcDtype)qc_node_int(node, "to", 0));
}

static bool is_inner_floor(const QcGraph *graph, const QcReaders *readers, const QcNode *node) {
    QcQparams qparams;
    if (!qc_node_is(node, "QuantizeLinear") || !qc_qparams_of_node(graph, node, &qparams) ||
        qc_qparams_low(qparams) != 0 || !qc_graph_producer(graph, node->inputs[0]))
        return false;
    int reader = qc_readers_sole(readers, node->outputs[0]);
    return reader == QC_NONE || !readers->is_output[graph->nodes[reader]->outputs[0]];
}

bool qc_has_inner_floor(const QcGraph *graph) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    bool found = false;
    for (int n = 0; !found && n < graph->n_nodes; n++)
        found = is_inner_floor(graph, readers, graph->nodes[n]);
    return found;
}

QcGraph *qc_strip_quantizers(const QcGraph *graph, bool keep_floors) {
    g_autoptr(QcGraph) stripped = qc_graph_copy_values(graph);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    g_autofree int *real = qc_ids_new(graph->n_values); /* what a dropped value stood for */
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        int input = qc_node_input(node, 0), known = input == QC_NONE ? QC_NONE : real[input];
        if (keep_floors && is_inner_floor(graph, readers, node)) {
            real[node->outputs[0]] =
                qc_graph_apply(stripped, "Relu", node->name, QC_IDS(known == QC_NONE ? input : known))
                    ->outputs[0];
        } else if (qc_node_has(node, QC_OP_QUANTIZE) || qc_is_float_cast(graph, node) ||
                   (qc_node_is(node, "DequantizeLinear") && known != QC_NONE)) {
            real[node->outputs[0]] = known == QC_NONE ? input : known;
        }
        /* Every node is kept for whoever reads its integers as such; pruning drops the rest. */
        QcNode *copy = qc_graph_copy_node(stripped, node);
        copy->group = QC_NONE;
        copy->group_op = NULL;
        for (int i = 0; i < copy->n_inputs; i++)
            if (copy->inputs[i] != QC_NONE && real[copy->inputs[i]] != QC_NONE &&
                qc_dtype_is_float(graph->values[copy->inputs[i]]->dtype))
                copy->inputs[i] = real[copy->inputs[i]];
    }
    for (int i = 0; i < stripped->n_outputs; i++)
        if (real[stripped->outputs[i]] != QC_NONE)
            stripped->outputs[i] = real[stripped->outputs[i]];
    return qc_graph_finish(stripped);
}
