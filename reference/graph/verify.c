/* The graph's structural invariants. Operands and dtypes are the operator table's to check. */
#include "reference/graph/graph.h"

static bool verify_node(const QcGraph *graph, int index, bool *defined, GError **error) {
    const QcNode *node = graph->nodes[index];
    for (int i = 0; i < node->n_inputs; i++) {
        int value = node->inputs[i];
        if (value != QC_NONE && !defined[value])
            return qc_fail(error,
                           "node '%s' (%s) reads '%s', which no input, initializer or earlier node gives",
                           node->name, node->op, graph->values[value]->name);
    }
    if (node->n_outputs == 0)
        return qc_fail(error, "node '%s' (%s) has no output", node->name, node->op);
    for (int i = 0; i < node->n_outputs; i++) {
        int value = node->outputs[i];
        if (value == QC_NONE)
            continue;
        if (defined[value] || graph->values[value]->producer != index)
            return qc_fail(error,
                           "node '%s' (%s) writes '%s', which has another writer; give each its own name",
                           node->name, node->op, graph->values[value]->name);
        defined[value] = true;
    }
    return true;
}

static bool verify_groups(const QcGraph *graph, GError **error) {
    g_autoptr(GHashTable) begun = g_hash_table_new(NULL, NULL);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool begins = node->group != QC_NONE && (n == 0 || graph->nodes[n - 1]->group != node->group);
        if (begins && !g_hash_table_add(begun, GINT_TO_POINTER(node->group)))
            return qc_fail(error, "node '%s' stands apart from the rest of its group", node->name);
    }
    return true;
}

bool qc_graph_verify(const QcGraph *graph, GError **error) {
    g_autofree bool *defined = g_new0(bool, graph->n_values + 1);
    for (int value = 0; value < graph->n_values; value++)
        defined[value] = graph->values[value]->constant != NULL;
    for (int i = 0; i < graph->n_inputs; i++) {
        if (defined[graph->inputs[i]])
            return qc_fail(error, "input '%s' is declared twice", graph->values[graph->inputs[i]]->name);
        defined[graph->inputs[i]] = true;
    }
    for (int n = 0; n < graph->n_nodes; n++)
        if (!verify_node(graph, n, defined, error))
            return false;
    if (graph->n_outputs == 0)
        return qc_fail(error, "the graph has no output");
    for (int i = 0; i < graph->n_outputs; i++)
        if (!defined[graph->outputs[i]])
            return qc_fail(error, "no node writes the output '%s'", graph->values[graph->outputs[i]]->name);
    return verify_groups(graph, error);
}
