/* A caller's graph: its life, its files, and the handles of its values. */
#include "harness/api/graph.h"

#include "reference/onnx.h"
#include "reference/passes.h"

/* A handle is a graph's serial number and a value's id, and is never followed as a pointer. So it is safe to
 * look at one whose graph is gone. */
G_STATIC_ASSERT(sizeof(qcheck_value) == sizeof(uint64_t));

static void free_info(void *info) {
    qcheck_tensor_free((qcheck_tensor *)((qcheck_value_info *)info)->constant);
    g_free(info);
}

qcheck_graph *qc_api_graph(QcGraph *inside, char *const *leaves) {
    static int last_serial;
    qcheck_graph *graph = g_new0(qcheck_graph, 1);
    graph->inside = inside;
    /* The caller may keep the graph, and write to its file meanwhile. */
    for (int id = 0; id < inside->n_values; id++)
        if (qc_tensor_is_mapped(inside->values[id]->constant))
            qc_value_hold(inside->values[id], qc_tensor_copy(inside->values[id]->constant));
    graph->serial = (uint32_t)g_atomic_int_add(&last_serial, 1) + 1;
    graph->scopes = g_ptr_array_new_with_free_func(g_free);
    graph->leaves = g_ptr_array_new_with_free_func(g_free);
    graph->infos = g_hash_table_new_full(NULL, NULL, NULL, free_info);
    graph->numbers = g_hash_table_new(NULL, NULL);
    for (; leaves && *leaves; leaves++)
        g_ptr_array_add(graph->leaves, g_strdup(*leaves));
    return graph;
}

qcheck_graph *qcheck_graph_new(const char *name) {
    return qc_api_graph(qc_graph_new(name && *name ? name : "graph"), NULL);
}

void qcheck_graph_free(qcheck_graph *graph) {
    if (!graph)
        return;
    qc_prepared_free(graph->prepared);
    g_hash_table_unref(graph->infos);
    g_hash_table_unref(graph->numbers);
    g_ptr_array_unref(graph->scopes);
    g_ptr_array_unref(graph->leaves);
    g_clear_error(&graph->mistake);
    qc_graph_free(graph->inside);
    g_free(graph);
}

qcheck_value qc_api_handle(const qcheck_graph *graph, int value) {
    return value == QC_NONE ? NULL : (qcheck_value)((uintptr_t)graph->serial << 32 | (uint32_t)value);
}

int qc_api_value(const qcheck_graph *graph, qcheck_value handle) {
    uint32_t serial = (uintptr_t)handle >> 32, value = (uint32_t)(uintptr_t)handle;
    return serial == graph->serial && value < (uint32_t)graph->inside->n_values ? (int)value : QC_NONE;
}

qcheck_value qcheck_graph_find(const qcheck_graph *graph, const char *full_name) {
    return graph && full_name ? qc_api_handle(graph, qc_graph_find_value(graph->inside, full_name)) : NULL;
}

qcheck_value qcheck_graph_input(const qcheck_graph *graph, int index) {
    bool exists = graph && index >= 0 && index < graph->inside->n_inputs;
    return exists ? qc_api_handle(graph, graph->inside->inputs[index]) : NULL;
}

qcheck_value qcheck_graph_output(const qcheck_graph *graph, int index) {
    bool exists = graph && index >= 0 && index < graph->inside->n_outputs;
    return exists ? qc_api_handle(graph, graph->inside->outputs[index]) : NULL;
}

const qcheck_value_info *qcheck_graph_describe(qcheck_graph *graph, qcheck_value value) {
    int id = graph ? qc_api_value(graph, value) : QC_NONE;
    if (id == QC_NONE)
        return NULL;
    qcheck_value_info *info = g_hash_table_lookup(graph->infos, GINT_TO_POINTER(id));
    if (!info) {
        const QcValue *known = graph->inside->values[id];
        info = g_new(qcheck_value_info, 1);
        *info =
            (qcheck_value_info){known->name, (qcheck_dtype)known->dtype, known->shape.rank, known->shape.dims,
                                known->constant ? qc_api_tensor(known->constant) : NULL};
        g_hash_table_insert(graph->infos, GINT_TO_POINTER(id), info);
    }
    return info;
}

bool qc_api_graph_is_sound(const qcheck_graph *graph, GError **error) {
    if (graph->mistake)
        g_propagate_error(error, g_error_copy(graph->mistake));
    return !graph->mistake;
}

QcGraph *qc_api_graph_finished(const qcheck_graph *graph, GError **error) {
    if (!qc_api_graph_is_sound(graph, error))
        return NULL;
    if (graph->inside->n_outputs == 0) {
        qc_fail(error, "the graph '%s' has no output; name one with qcheck_output", graph->inside->name);
        return NULL;
    }
    return qc_graph_verify(graph->inside, error) ? qc_graph_prune(graph->inside) : NULL;
}

qcheck_graph *qcheck_graph_load(const char *path, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    g_autoptr(QcGraph) inside = qc_api_given(path, slot) ? qc_onnx_load(path, slot) : NULL;
    if (!inside)
        return NULL;
    if (qc_graph_infer(inside, slot))
        return qc_api_graph(g_steal_pointer(&inside), NULL);
    g_prefix_error(slot, "%s: ", path);
    return NULL;
}

bool qcheck_graph_save(const qcheck_graph *graph, const char *path, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    if (!qc_api_given(graph, slot) || !qc_api_given(path, slot))
        return false;
    g_autoptr(QcGraph) finished = qc_api_graph_finished(graph, slot);
    return finished && qc_graph_infer(finished, slot) && qc_onnx_save(finished, path, (QcOnnxStyle){0}, slot);
}
