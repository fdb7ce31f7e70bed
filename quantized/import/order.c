/* Depth first from the outputs, with a stack of our own, since a chain of nodes may be very long. */
#include "quantized/import.h"

static void append_cone(QcGraph *ordered, const QcGraph *graph, int root, int *visited_inputs) {
    g_autoptr(GArray) stack = g_array_new(FALSE, FALSE, sizeof(int));
    g_array_append_val(stack, root);
    while (stack->len > 0) {
        int index = g_array_index(stack, int, stack->len - 1);
        const QcNode *node = graph->nodes[index];
        if (++visited_inputs[index] == node->n_inputs) {
            qc_graph_copy_node(ordered, node);
            g_array_set_size(stack, stack->len - 1);
            continue;
        }
        int value = node->inputs[visited_inputs[index]];
        if (qc_graph_producer(graph, value) && visited_inputs[graph->values[value]->producer] == QC_NONE)
            g_array_append_val(stack, graph->values[value]->producer);
    }
}

QcGraph *qc_in_canonical_order(const QcGraph *graph) {
    QcGraph *ordered = qc_graph_copy_values(graph);
    g_autofree int *visited_inputs = qc_ids_new(graph->n_nodes);
    for (int i = 0; i < graph->n_outputs; i++) {
        int root = graph->values[graph->outputs[i]]->producer;
        if (root != QC_NONE && visited_inputs[root] == QC_NONE)
            append_cone(ordered, graph, root, visited_inputs);
    }
    return ordered;
}
