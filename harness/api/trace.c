/* Tracing's names, scopes, inputs, parameters and outputs. Nodes are made in node.c. */

#include "harness/api/graph.h"
#include "reference/ops/op.h"

bool qc_trace_ready(qcheck_graph *graph) {
    if (!graph || graph->mistake)
        return false;
    if (graph->in_hook)
        return qc_fail(&graph->mistake, "a hook may look at the graph, but not trace in it");
    g_clear_pointer(&graph->prepared, qc_prepared_free);
    return true;
}

qcheck_error *qcheck_graph_take_error(qcheck_graph *graph) {
    return graph ? (qcheck_error *)g_steal_pointer(&graph->mistake) : NULL;
}

void qcheck_graph_set_hook(qcheck_graph *graph, qcheck_hook hook, void *data) {
    if (graph) {
        graph->hook = hook;
        graph->hook_data = data;
    }
}

const char *qc_trace_scope(const qcheck_graph *graph) {
    return graph->scopes->len ? graph->scopes->pdata[graph->scopes->len - 1] : "";
}

char *qc_trace_full_name(const qcheck_graph *graph, const char *name) {
    return g_strconcat(qc_trace_scope(graph), graph->scopes->len && *name ? "." : "", name, NULL);
}

char *qc_trace_made_up_name(const qcheck_graph *graph, const char *stem) {
    for (int number = graph->inside->n_values;; number++) {
        g_autofree char *name = g_strdup_printf("%s_%d", stem, number);
        g_autofree char *full = qc_trace_full_name(graph, name);
        if (qc_graph_find_value(graph->inside, full) == QC_NONE)
            return g_steal_pointer(&full);
    }
}

bool qc_trace_name_is_free(qcheck_graph *graph, const char *full_name) {
    if (!*full_name || !g_utf8_validate(full_name, -1, NULL))
        return qc_fail(&graph->mistake, "a name must be UTF-8 text, and not empty");
    if (qc_graph_find_value(graph->inside, full_name) != QC_NONE)
        return qc_fail(&graph->mistake,
                       "'%s' is written a second time, as by an in-place operation; give the new value a "
                       "name of its own",
                       full_name);
    return true;
}

void qcheck_scope_begin(qcheck_graph *graph, const char *name, qcheck_scope_kind kind) {
    if (!graph)
        return;
    /* Scopes open and close even after a mistake, so that they still balance once it is taken. */
    g_ptr_array_add(graph->scopes, qc_trace_full_name(graph, name ? name : ""));
    if (!qc_trace_ready(graph))
        return;
    if (!name || !*name || strpbrk(name, "*?") || !g_utf8_validate(name, -1, NULL))
        qc_fail(&graph->mistake, "a scope needs a name in UTF-8, without * or ?");
    else if (kind == QCHECK_LEAF)
        g_ptr_array_add(graph->leaves, g_strdup(qc_trace_scope(graph)));
    else if (kind != QCHECK_TRACE_THROUGH)
        qc_fail(&graph->mistake, "scope '%s': %d is no qcheck_scope_kind", name, (int)kind);
}

void qcheck_scope_end(qcheck_graph *graph) {
    bool ready = qc_trace_ready(graph);
    if (graph && graph->scopes->len > 0)
        g_ptr_array_remove_index(graph->scopes, graph->scopes->len - 1);
    else if (ready)
        qc_fail(&graph->mistake, "qcheck_scope_end: no scope is open");
}

qcheck_value qcheck_input(qcheck_graph *graph, const char *name, qcheck_dtype dtype, int rank,
                          const int64_t *dims) {
    QcShape shape;
    if (!qc_trace_ready(graph) || !qc_api_given(name, &graph->mistake) || !qc_trace_name_is_free(graph, name))
        return NULL;
    if (!qc_api_type(dtype, rank, dims, &shape, &graph->mistake) || !qc_check_size(shape, &graph->mistake)) {
        g_prefix_error(&graph->mistake, "input '%s': ", name);
        return NULL;
    }
    return qc_api_handle(graph, qc_graph_add_input(graph->inside, name, (QcDtype)dtype, shape));
}

int qc_trace_constant(qcheck_graph *graph, QcTensor *tensor) {
    g_autofree char *name = qc_trace_made_up_name(graph, "constant");
    return qc_graph_add_constant(graph->inside, name, tensor);
}

qcheck_value qcheck_parameter(qcheck_graph *graph, const char *name, const qcheck_tensor *tensor) {
    if (!qc_trace_ready(graph))
        return NULL;
    g_autofree char *full = name ? qc_trace_full_name(graph, name) : qc_trace_made_up_name(graph, "constant");
    if (!tensor)
        qc_fail(&graph->mistake, "parameter '%s': the tensor is NULL", full);
    const QcTensor *inside = tensor ? qc_api_tensor_inside(tensor, &graph->mistake) : NULL;
    if (!inside || !qc_trace_name_is_free(graph, full))
        return NULL;
    return qc_api_handle(graph, qc_graph_add_constant(graph->inside, full, qc_tensor_ref(inside)));
}

qcheck_value qcheck_scalar(qcheck_graph *graph, double number) {
    if (!qc_trace_ready(graph))
        return NULL;
    int value = qc_trace_constant(graph, qc_tensor_scalar(QC_F64, number));
    g_hash_table_add(graph->numbers, GINT_TO_POINTER(value));
    return qc_api_handle(graph, value);
}

void qcheck_output(qcheck_graph *graph, const char *name, qcheck_value value) {
    if (!qc_trace_ready(graph))
        return;
    int id = qc_api_value(graph, value), output = id;
    if (id == QC_NONE) {
        qc_fail(&graph->mistake, "output '%s': the value is %s", name ? name : "",
                value ? "from another graph" : "NULL");
        return;
    }
    if (name && !g_str_equal(name, graph->inside->values[id]->name) &&
        !qc_trace_node(graph,
                       &(QcApplication){"Identity", NULL, &id, 1, (char *[]){(char *)name}, &output, 1}))
        return;
    if (qc_ids_find(graph->inside->outputs, graph->inside->n_outputs, output) == QC_NONE)
        qc_graph_mark_output(graph->inside, output);
    else
        qc_fail(&graph->mistake, "'%s' is an output already", graph->inside->values[output]->name);
}

void qcheck_clear_outputs(qcheck_graph *graph) {
    if (qc_trace_ready(graph))
        graph->inside->n_outputs = 0;
}
