#include "quantized/passes/spelled_norm.h"

static int first_variable(const QcGraph *graph, const QcNode *node) {
    return node->inputs[node->n_inputs > 1 && qc_graph_constant(graph, node->inputs[0])];
}

static const QcNode *writer_if(const QcGraph *graph, int value, const char *ops) {
    const QcNode *writer = qc_graph_producer(graph, value);
    return qc_node_is_any(writer, ops) ? writer : NULL;
}

static void mark(const QcGraph *graph, const QcNode *node, bool *marked) {
    if (node)
        marked[graph->values[node->outputs[0]]->producer] = true;
}

/* Sqrt([epsilon +] ReduceMean(square([x - ReduceMean(x)]))) */
static bool mark_deviation(const QcGraph *graph, const QcNode *root, bool *marked) {
    const QcNode *epsilon = writer_if(graph, root->inputs[0], "Add");
    const QcNode *variance =
        writer_if(graph, epsilon ? first_variable(graph, epsilon) : root->inputs[0], "ReduceMean");
    const QcNode *square = variance ? writer_if(graph, variance->inputs[0], "Pow Mul") : NULL;
    if (!square || (qc_node_is(square, "Mul") && square->inputs[0] != square->inputs[1]))
        return false;
    const QcNode *centred = writer_if(graph, square->inputs[0], "Sub");
    const QcNode *mean = centred ? writer_if(graph, centred->inputs[1], "ReduceMean") : NULL;
    const QcNode *parts[] = {root, epsilon, variance, square, mean, mean ? centred : NULL};
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
        mark(graph, parts[i], marked);
    return true;
}

bool *qc_spelled_norm_nodes(const QcGraph *graph) {
    bool *marked = g_new0(bool, graph->n_nodes + 1);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        if (!qc_node_is(graph->nodes[n], "Sqrt") || !mark_deviation(graph, graph->nodes[n], marked))
            continue;
        for (int next = qc_readers_sole(readers, graph->nodes[n]->outputs[0]);
             next != QC_NONE && !marked[next];) {
            const QcNode *node = graph->nodes[next];
            bool shifts = qc_node_is(node, "Add") && (qc_graph_constant(graph, node->inputs[0]) ||
                                                      qc_graph_constant(graph, node->inputs[1]));
            marked[next] = shifts || qc_node_is_any(node, "Reciprocal Div Mul");
            next = marked[next] && !shifts ? qc_readers_sole(readers, node->outputs[0]) : QC_NONE;
        }
    }
    return marked;
}
