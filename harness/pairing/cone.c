/* Cuts out what one tensor is computed from, in time proportional to the cut. */
#include "harness/pairing.h"

GArray *qc_cone_nodes(const QcGraph *graph, int output, const bool *stops) {
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    if (qc_graph_producer(graph, output))
        g_array_append_val(nodes, graph->values[output]->producer);
    for (guint next = 0; next < nodes->len; next++) {
        const QcNode *node = graph->nodes[g_array_index(nodes, int, next)];
        for (int i = 0; i < node->n_inputs; i++) {
            int value = node->inputs[i];
            QcNode *producer = (QcNode *)qc_graph_producer(graph, value);
            if (producer && !stops[value] && g_hash_table_add(seen, producer))
                g_array_append_val(nodes, graph->values[value]->producer);
        }
    }
    qc_ids_sort(nodes);
    return nodes;
}

QcGraph *qc_cone(const QcGraph *graph, int output, const bool *stops) {
    g_autoptr(GArray) nodes = qc_cone_nodes(graph, output, stops);
    return qc_graph_extract(graph, (int *)nodes->data, (int)nodes->len, &output, 1);
}
