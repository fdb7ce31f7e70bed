/* Turns Constant nodes into constants. */
#include "reference/onnx/model.h"

QcGraph *qc_graph_upgrade(const QcGraph *graph, G_GNUC_UNUSED const GArray *opsets,
                          G_GNUC_UNUSED GError **error) {
    QcGraph *result = qc_graph_copy_values(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (qc_node_is(node, "Constant") && node->n_attributes == 1 && node->attributes[0].tensor &&
            node->outputs[0] != QC_NONE)
            qc_value_hold(result->values[node->outputs[0]], qc_tensor_ref(node->attributes[0].tensor));
        else
            qc_graph_copy_node(result, node);
    }
    return result;
}
