#include "reference/ops/traits.h"

#include "reference/ops/op.h"

bool qc_node_has(const QcNode *node, QcTraits traits) {
    const QcOperator *op = node ? qc_operator_find(node->op) : NULL;
    return op && (op->traits & traits);
}

bool qc_graph_has(const QcGraph *graph, QcTraits traits) {
    for (int n = 0; n < graph->n_nodes; n++)
        if (qc_node_has(graph->nodes[n], traits))
            return true;
    return false;
}

int qc_layer_weight_axis(const QcNode *layer, int weight_rank) {
    int axis = qc_operator_find(layer->op)->weight_axis;
    return qc_node_int(layer, "transB", 0) ? 0 : axis < 0 ? weight_rank + axis : axis;
}

int64_t qc_layer_weight_groups(const QcNode *layer) {
    return qc_node_has(layer, QC_OP_TRANSPOSED) ? qc_node_int(layer, "group", 1) : 1;
}

int qc_layer_output_axis(const QcNode *layer, int rank) {
    return qc_node_has(layer, QC_OP_MATRIX) ? rank - 1 : 1;
}

bool *qc_graph_dependents(const QcGraph *graph, QcTraits barriers) {
    bool *is_data = g_new0(bool, graph->n_values + 1);
    for (int i = 0; i < graph->n_inputs; i++)
        is_data[graph->inputs[i]] = true;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool reads_data = false;
        for (int i = 0; i < node->n_inputs; i++)
            reads_data |= node->inputs[i] != QC_NONE && is_data[node->inputs[i]];
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                is_data[node->outputs[i]] = reads_data && !qc_node_has(node, barriers);
    }
    return is_data;
}

bool *qc_graph_data_values(const QcGraph *graph) {
    return qc_graph_dependents(graph, QC_OP_MEASURE);
}
