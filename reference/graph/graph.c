#include "reference/graph/graph.h"

#include <string.h>

/* Doubles the capacity whenever the count reaches a power of two. */
static void *make_room(void *array, int count, size_t size) {
    return (count & (count - 1)) ? array : g_realloc_n(array, MAX(2 * count, 1), size);
}

QcGraph *qc_graph_new(const char *name) {
    QcGraph *graph = g_new0(QcGraph, 1);
    graph->name = g_strdup(name);
    graph->value_ids = g_hash_table_new(g_str_hash, g_str_equal);
    return graph;
}

void qc_graph_free(QcGraph *graph) {
    if (!graph)
        return;
    for (int i = 0; i < graph->n_values; i++) {
        g_free(graph->values[i]->name);
        qc_tensor_unref(graph->values[i]->constant);
        g_free(graph->values[i]);
    }
    for (int i = 0; i < graph->n_nodes; i++)
        qc_node_free(graph->nodes[i]);
    g_hash_table_unref(graph->value_ids);
    g_clear_pointer(&graph->words, g_string_chunk_free);
    g_free(graph->values);
    g_free(graph->nodes);
    g_free(graph->inputs);
    g_free(graph->outputs);
    g_free(graph->name);
    g_free(graph->producer);
    g_free(graph);
}

int qc_graph_find_value(const QcGraph *graph, const char *name) {
    return GPOINTER_TO_INT(g_hash_table_lookup(graph->value_ids, name)) - 1;
}

static void claim_name(QcGraph *graph, int value, const char *name) {
    char *unique = g_strdup(name);
    /* Counting from the id keeps many requests for one name linear. */
    for (int suffix = value; g_hash_table_contains(graph->value_ids, unique); suffix++) {
        g_free(unique);
        unique = g_strdup_printf("%s_%d", name, suffix);
    }
    graph->values[value]->name = unique;
    g_hash_table_insert(graph->value_ids, unique, GINT_TO_POINTER(value + 1));
}

int qc_graph_add_value(QcGraph *graph, const char *name) {
    QcValue *value = g_new(QcValue, 1);
    *value = (QcValue){.shape.rank = QC_UNKNOWN, .producer = QC_NONE};
    graph->values = make_room(graph->values, graph->n_values, sizeof(QcValue *));
    graph->values[graph->n_values] = value;
    claim_name(graph, graph->n_values, name);
    return graph->n_values++;
}

void qc_graph_rename_value(QcGraph *graph, int value, const char *name) {
    g_autofree char *old = graph->values[value]->name;
    g_hash_table_remove(graph->value_ids, old);
    claim_name(graph, value, name);
}

static const char *keep_word(QcGraph *graph, const char *word) {
    if (!graph->words)
        graph->words = g_string_chunk_new(64);
    return g_string_chunk_insert_const(graph->words, word);
}

void qc_graph_set_type(QcGraph *graph, int value, const QcValue *type) {
    QcValue *typed = graph->values[value];
    typed->dtype = type->dtype;
    typed->shape = type->shape;
    typed->pin = type->pin;
    for (int axis = 0; axis < QC_MAX_RANK; axis++)
        typed->dim_names[axis] = type->dim_names[axis] ? keep_word(graph, type->dim_names[axis]) : NULL;
}

void qc_value_hold(QcValue *value, QcTensor *tensor) {
    qc_tensor_unref(value->constant);
    value->constant = tensor;
    value->dtype = tensor->dtype;
    value->shape = tensor->shape;
    memset(value->dim_names, 0, sizeof value->dim_names);
}

void qc_graph_set_constant(QcGraph *graph, int value, QcTensor *tensor) {
    qc_value_hold(graph->values[value], tensor);
    int kept = 0;
    for (int i = 0; i < graph->n_inputs; i++)
        if (graph->inputs[i] != value)
            graph->inputs[kept++] = graph->inputs[i];
    graph->n_inputs = kept;
}

int qc_graph_add_constant(QcGraph *graph, const char *name, QcTensor *tensor) {
    int value = qc_graph_add_value(graph, name);
    qc_value_hold(graph->values[value], tensor);
    return value;
}

int qc_graph_add_input(QcGraph *graph, const char *name, QcDtype dtype, QcShape shape) {
    int value = qc_graph_add_value(graph, name);
    graph->values[value]->dtype = dtype;
    graph->values[value]->shape = shape;
    qc_graph_mark_input(graph, value);
    return value;
}

void qc_graph_mark_input(QcGraph *graph, int value) {
    graph->inputs = make_room(graph->inputs, graph->n_inputs, sizeof(int));
    graph->inputs[graph->n_inputs++] = value;
}

void qc_graph_mark_output(QcGraph *graph, int value) {
    graph->outputs = make_room(graph->outputs, graph->n_outputs, sizeof(int));
    graph->outputs[graph->n_outputs++] = value;
}

QcNode *qc_graph_add_node(QcGraph *graph, const char *op, const char *name, const int *inputs, int n_inputs,
                          const int *outputs, int n_outputs) {
    if (!name || !*name)
        name = n_outputs > 0 && outputs[0] != QC_NONE ? graph->values[outputs[0]]->name : op;
    QcNode *node = g_new(QcNode, 1);
    *node = (QcNode){
        .name = g_strdup(name),
        .op = g_quark_try_string(op) ? g_intern_string(op) : keep_word(graph, op),
        .n_inputs = n_inputs,
        .n_outputs = n_outputs,
        .inputs = g_memdup2(inputs, n_inputs * sizeof(int)),
        .outputs = g_memdup2(outputs, n_outputs * sizeof(int)),
        .sources = g_strdupv((char *[]){(char *)name, NULL}),
        .group = QC_NONE,
    };
    for (int i = 0; i < n_outputs; i++)
        if (outputs[i] != QC_NONE)
            graph->values[outputs[i]]->producer = graph->n_nodes;
    graph->nodes = make_room(graph->nodes, graph->n_nodes, sizeof(QcNode *));
    graph->nodes[graph->n_nodes++] = node;
    return node;
}

QcNode *qc_graph_apply(QcGraph *graph, const char *op, const char *name, const int *inputs, int n_inputs) {
    int output = qc_graph_add_value(graph, name);
    return qc_graph_add_node(graph, op, NULL, inputs, n_inputs, &output, 1);
}

int qc_graph_group_end(const QcGraph *graph, int first) {
    int group = graph->nodes[first]->group, end = first + 1;
    while (group != QC_NONE && end < graph->n_nodes && graph->nodes[end]->group == group)
        end++;
    return end;
}

const QcNode *qc_graph_producer(const QcGraph *graph, int value) {
    int node = value == QC_NONE ? QC_NONE : graph->values[value]->producer;
    return node == QC_NONE ? NULL : graph->nodes[node];
}

const QcTensor *qc_graph_constant(const QcGraph *graph, int value) {
    return value == QC_NONE ? NULL : graph->values[value]->constant;
}
