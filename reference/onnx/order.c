/* Puts a file's nodes into running order, and gives each a name of its own. */
#include <string.h>

#include "reference/onnx/model.h"

typedef enum { UNSEEN, OPEN, PLACED } State;

typedef struct {
    State state;
    int next_input;
} Visit;

/* Depth first from each node in turn, so that nodes which are in order stay as they are. */
static bool find_order(const QcGraph *graph, int *order, GError **error) {
    g_autofree Visit *visits = g_new0(Visit, graph->n_nodes + 1);
    g_autofree int *stack = g_new(int, graph->n_nodes + 1);
    int placed = 0;
    for (int root = 0; root < graph->n_nodes; root++) {
        stack[0] = root;
        for (int depth = visits[root].state == UNSEEN; depth > 0;) {
            const QcNode *node = graph->nodes[stack[depth - 1]];
            Visit *visit = &visits[stack[depth - 1]];
            visit->state = visit->next_input < node->n_inputs ? OPEN : PLACED;
            if (visit->state == PLACED) {
                order[placed++] = stack[--depth];
                continue;
            }
            int value = node->inputs[visit->next_input++];
            int producer = value == QC_NONE ? QC_NONE : graph->values[value]->producer;
            if (producer != QC_NONE && visits[producer].state == OPEN)
                return qc_fail(error,
                               "node '%s' (%s) is in a cycle: its input '%s' depends on its own output",
                               node->name, node->op, graph->values[value]->name);
            if (producer != QC_NONE && visits[producer].state == UNSEEN)
                stack[depth++] = producer;
        }
    }
    return true;
}

/* Before the sort, to which `x = Relu(x)` would look like a cycle. */
static bool check_writers(const QcGraph *graph, GError **error) {
    g_autofree bool *written = g_new0(bool, graph->n_values + 1);
    for (int i = 0; i < graph->n_inputs; i++)
        written[graph->inputs[i]] = true;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        for (int i = 0; i < node->n_outputs; i++) {
            int value = node->outputs[i];
            if (value == QC_NONE)
                continue;
            if (written[value] || graph->values[value]->constant)
                return qc_fail(error,
                               "node '%s' (%s) writes '%s', which has another writer; give each its own name",
                               node->name, node->op, graph->values[value]->name);
            written[value] = true;
        }
    }
    return true;
}

bool qc_graph_sort(QcGraph *graph, GArray *opsets, GError **error) {
    g_autofree int *order = g_new0(int, graph->n_nodes + 1);
    if (!check_writers(graph, error) || !find_order(graph, order, error))
        return false;
    g_autofree QcNode **nodes = g_memdup2(graph->nodes, graph->n_nodes * sizeof(QcNode *));
    g_autoptr(GArray) unsorted = g_array_copy(opsets);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n] = nodes[order[n]];
        g_array_index(opsets, int64_t, n) = g_array_index(unsorted, int64_t, order[n]);
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                graph->values[node->outputs[i]]->producer = n;
    }
    return true;
}

static void rename_node(const QcGraph *graph, int index, GHashTable *taken) {
    QcNode *node = graph->nodes[index];
    bool has_output = node->n_outputs > 0 && node->outputs[0] != QC_NONE;
    const char *base = has_output ? graph->values[node->outputs[0]]->name : node->op;
    char *name = g_strdup(base);
    for (int suffix = index; g_hash_table_contains(taken, name); suffix++) {
        g_free(name);
        name = g_strdup_printf("%s_%d", base, suffix);
    }
    g_hash_table_add(taken, name);
    if (g_strv_length(node->sources) == 1 && strcmp(node->sources[0], node->name) == 0) {
        g_free(node->sources[0]);
        node->sources[0] = g_strdup(name);
    }
    g_free(node->name);
    node->name = name;
}

static bool is_named_after_output(const QcGraph *graph, const QcNode *node) {
    return node->n_outputs > 0 && node->outputs[0] != QC_NONE &&
           strcmp(node->name, graph->values[node->outputs[0]]->name) == 0;
}

/* The first node with a name keeps it, and the others are named after their first output. A name that was
 * only borrowed from an output comes second, since nodes and tensors have separate names in ONNX. */
void qc_graph_name_nodes_uniquely(QcGraph *graph) {
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    g_autofree bool *repeats = g_new0(bool, graph->n_nodes + 1);
    for (int borrowed = 0; borrowed < 2; borrowed++) {
        for (int n = 0; n < graph->n_nodes; n++) {
            if (is_named_after_output(graph, graph->nodes[n]) != borrowed)
                continue;
            repeats[n] = g_hash_table_contains(taken, graph->nodes[n]->name);
            if (!repeats[n])
                g_hash_table_add(taken, graph->nodes[n]->name);
        }
    }
    for (int n = 0; n < graph->n_nodes; n++)
        if (repeats[n])
            rename_node(graph, n, taken);
}
