/* What passes share: copying, pruning and cutting graphs, and the index of readers. */
#include "reference/graph/graph.h"

int *qc_ids_new(int count) {
    int *ids = g_new(int, count + 1);
    for (int i = 0; i <= count; i++)
        ids[i] = QC_NONE;
    return ids;
}

int qc_ids_find(const int *ids, int count, int id) {
    for (int i = 0; i < count; i++)
        if (ids[i] == id)
            return i;
    return QC_NONE;
}

static int ascending(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

void qc_ids_sort(GArray *ids) {
    g_array_sort(ids, ascending);
}

int qc_set_of(int *sets, int id) {
    while (sets[id] != id)
        id = sets[id] = sets[sets[id]];
    return id;
}

int qc_sets_join(int *sets, int a, int b) {
    a = qc_set_of(sets, a);
    b = qc_set_of(sets, b);
    return sets[MAX(a, b)] = MIN(a, b);
}

static int copy_value(QcGraph *graph, const QcValue *original) {
    int id = qc_graph_add_value(graph, original->name);
    qc_graph_set_type(graph, id, original);
    graph->values[id]->constant = qc_tensor_ref(original->constant);
    return id;
}

QcGraph *qc_graph_copy_values(const QcGraph *graph) {
    QcGraph *copy = qc_graph_new(graph->name);
    for (int i = 0; i < graph->n_values; i++)
        copy_value(copy, graph->values[i]);
    for (int i = 0; i < graph->n_inputs; i++)
        qc_graph_mark_input(copy, graph->inputs[i]);
    for (int i = 0; i < graph->n_outputs; i++)
        qc_graph_mark_output(copy, graph->outputs[i]);
    return copy;
}

static QcNode *copy_node_onto(QcGraph *graph, const QcNode *node, const int *inputs, const int *outputs) {
    QcNode *copy =
        qc_graph_add_node(graph, node->op, node->name, inputs, node->n_inputs, outputs, node->n_outputs);
    qc_node_copy_attributes(copy, node);
    g_strfreev(copy->sources);
    copy->sources = g_strdupv(node->sources);
    copy->group = node->group;
    copy->group_op = node->group_op;
    return copy;
}

QcNode *qc_graph_copy_node(QcGraph *graph, const QcNode *node) {
    return copy_node_onto(graph, node, node->inputs, node->outputs);
}

QcGraph *qc_graph_copy(const QcGraph *graph) {
    QcGraph *copy = qc_graph_copy_values(graph);
    for (int i = 0; i < graph->n_nodes; i++)
        qc_graph_copy_node(copy, graph->nodes[i]);
    return copy;
}

/* The part's id for a value that it reads, which becomes an input if the part has not met it. */
static int carry_over(QcGraph *part, const QcGraph *graph, int value) {
    if (value == QC_NONE)
        return QC_NONE;
    int id = qc_graph_find_value(part, graph->values[value]->name);
    if (id == QC_NONE) {
        id = copy_value(part, graph->values[value]);
        if (!part->values[id]->constant)
            qc_graph_mark_input(part, id);
    }
    return id;
}

static void carry_node_over(QcGraph *part, const QcGraph *graph, const QcNode *node) {
    g_autofree int *inputs = g_new(int, node->n_inputs);
    g_autofree int *outputs = g_new(int, node->n_outputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] = carry_over(part, graph, node->inputs[i]);
    for (int i = 0; i < node->n_outputs; i++)
        outputs[i] =
            node->outputs[i] == QC_NONE ? QC_NONE : copy_value(part, graph->values[node->outputs[i]]);
    copy_node_onto(part, node, inputs, outputs);
}

QcGraph *qc_graph_extract(const QcGraph *graph, const int *nodes, int n_nodes, const int *outputs,
                          int n_outputs) {
    QcGraph *part = qc_graph_new(graph->name);
    for (int i = 0; i < n_nodes; i++)
        carry_node_over(part, graph, graph->nodes[nodes[i]]);
    for (int i = 0; i < n_outputs; i++)
        qc_graph_mark_output(part, carry_over(part, graph, outputs[i]));
    return part;
}

QcGraph *qc_graph_extract_run(const QcGraph *graph, int first, int end, const int *outputs, int n_outputs) {
    g_autofree int *nodes = qc_ids_new(end - first);
    for (int n = first; n < end; n++)
        nodes[n - first] = n;
    return qc_graph_extract(graph, nodes, end - first, outputs, n_outputs);
}

static void mark_needed(const QcGraph *graph, int value, bool *needed) {
    if (qc_graph_producer(graph, value))
        needed[graph->values[value]->producer] = true;
}

QcGraph *qc_graph_prune(const QcGraph *graph) {
    g_autofree bool *needed = g_new0(bool, graph->n_nodes + 1);
    for (int i = 0; i < graph->n_outputs; i++)
        mark_needed(graph, graph->outputs[i], needed);
    for (int n = graph->n_nodes - 1; n >= 0; n--)
        for (int i = 0; needed[n] && i < graph->nodes[n]->n_inputs; i++)
            mark_needed(graph, graph->nodes[n]->inputs[i], needed);

    QcGraph *pruned = qc_graph_new(graph->name);
    for (int i = 0; i < graph->n_inputs; i++)
        carry_over(pruned, graph, graph->inputs[i]);
    for (int n = 0; n < graph->n_nodes; n++)
        if (needed[n])
            carry_node_over(pruned, graph, graph->nodes[n]);
    for (int i = 0; i < graph->n_outputs; i++)
        qc_graph_mark_output(pruned, carry_over(pruned, graph, graph->outputs[i]));
    return pruned;
}

QcGraph *qc_graph_finish(const QcGraph *graph) {
    g_autoptr(GError) error = NULL;
    qc_graph_verify(graph, &error);
    g_assert_no_error(error);
    return qc_graph_prune(graph);
}

void qc_graph_redirect_output(QcGraph *graph, int node, int index, int value) {
    int *output = &graph->nodes[node]->outputs[index];
    graph->values[*output]->producer = QC_NONE;
    graph->values[value]->producer = node;
    *output = value;
}

int *qc_ids_translate(const int *values, int count, const int *table) {
    int *translated = g_new(int, count + 1);
    for (int i = 0; i < count; i++)
        translated[i] = values[i] == QC_NONE ? QC_NONE : table[values[i]];
    return translated;
}

int *qc_graph_inline(QcGraph *graph, const QcGraph *part, const int *inputs) {
    int *ids = qc_ids_new(part->n_values);
    for (int i = 0; i < part->n_inputs; i++)
        ids[part->inputs[i]] = inputs[i];
    for (int value = 0; value < part->n_values; value++)
        if (ids[value] == QC_NONE)
            ids[value] = copy_value(graph, part->values[value]);
    for (int n = 0; n < part->n_nodes; n++) {
        const QcNode *node = part->nodes[n];
        g_autofree int *reads = qc_ids_translate(node->inputs, node->n_inputs, ids);
        g_autofree int *writes = qc_ids_translate(node->outputs, node->n_outputs, ids);
        copy_node_onto(graph, node, reads, writes);
    }
    return ids;
}

QcReaders *qc_readers_new(const QcGraph *graph) {
    QcReaders *readers = g_new(QcReaders, 1);
    int *first = readers->first = g_new0(int, graph->n_values + 1);
    for (int n = 0; n < graph->n_nodes; n++)
        for (int i = 0; i < graph->nodes[n]->n_inputs; i++)
            if (graph->nodes[n]->inputs[i] != QC_NONE)
                first[graph->nodes[n]->inputs[i]]++;
    for (int value = 1; value <= graph->n_values; value++)
        first[value] += first[value - 1];
    readers->nodes = g_new(int, first[graph->n_values] + 1);
    for (int n = graph->n_nodes - 1; n >= 0; n--)
        for (int i = 0; i < graph->nodes[n]->n_inputs; i++)
            if (graph->nodes[n]->inputs[i] != QC_NONE)
                readers->nodes[--first[graph->nodes[n]->inputs[i]]] = n;
    readers->is_output = g_new0(bool, graph->n_values + 1);
    for (int i = 0; i < graph->n_outputs; i++)
        readers->is_output[graph->outputs[i]] = true;
    return readers;
}

void qc_readers_free(QcReaders *readers) {
    if (!readers)
        return;
    g_free(readers->first);
    g_free(readers->nodes);
    g_free(readers->is_output);
    g_free(readers);
}

int qc_readers_count(const QcReaders *readers, int value) {
    return readers->first[value + 1] - readers->first[value];
}

int qc_readers_sole(const QcReaders *readers, int value) {
    bool sole = qc_readers_count(readers, value) == 1 && !readers->is_output[value];
    return sole ? readers->nodes[readers->first[value]] : QC_NONE;
}

bool qc_readers_reach(const QcReaders *readers, int value, int end) {
    for (int i = readers->first[value]; i < readers->first[value + 1]; i++)
        if (readers->nodes[i] >= end)
            return true;
    return readers->is_output[value];
}
