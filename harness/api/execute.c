/* Runs a caller's graph: floats on the reference executor, and quantized layers in exact integers. */
#include <string.h>

#include "harness/api/graph.h"
#include "quantized/import.h"
#include "quantized/passes.h"
#include "reference/passes.h"

struct QcPrepared {
    int *wanted, n_wanted; /* values of the caller's graph */
    int *output_of;        /* by wanted value: which output of `graph` it is */
    QcGraph *graph;
    QcPlan *plan;
};

void qc_prepared_free(QcPrepared *prepared) {
    if (!prepared)
        return;
    qc_plan_free(prepared->plan);
    qc_graph_free(prepared->graph);
    g_free(prepared->wanted);
    g_free(prepared->output_of);
    g_free(prepared);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPrepared, qc_prepared_free)

static QcGraph *cut_out(const QcGraph *whole, QcPrepared *prepared, GError **error) {
    g_autoptr(QcGraph) copy = qc_graph_copy(whole);
    g_autofree int *output_of_value = qc_ids_new(copy->n_values);
    copy->n_outputs = 0;
    for (int i = 0; i < prepared->n_wanted; i++) {
        int *output = &output_of_value[prepared->wanted[i]];
        if (*output == QC_NONE) {
            *output = copy->n_outputs;
            qc_graph_mark_output(copy, prepared->wanted[i]);
        }
        prepared->output_of[i] = *output;
    }
    g_autoptr(QcGraph) pruned = qc_graph_verify(copy, error) ? qc_graph_prune(copy) : NULL;
    return pruned ? qc_graph_fold(pruned, error) : NULL;
}

static QcPrepared *prepare(const QcGraph *whole, const int *wanted, int n_wanted, GError **error) {
    g_autoptr(QcPrepared) prepared = g_new0(QcPrepared, 1);
    *prepared = (QcPrepared){g_memdup2(wanted, n_wanted * sizeof(int)), n_wanted, qc_ids_new(n_wanted)};
    if (!(prepared->graph = cut_out(whole, prepared, error)))
        return NULL;
    /* What cannot be imported still runs, operator by operator. */
    g_autoptr(QcGraph) imported =
        qc_graph_has(prepared->graph, QC_OP_DEQUANTIZE) ? qc_qdq_import(prepared->graph, NULL) : NULL;
    const QcBackend *exact = qc_backend_find("exact");
    if (imported) {
        g_autoptr(QcGraph) grouped = qc_label_groups(imported, exact->patterns);
        qc_graph_free(prepared->graph);
        prepared->graph = qc_lower(grouped);
    }
    prepared->plan = qc_plan_new(prepared->graph, imported ? exact->make_kernel : qc_kernel_float);
    return g_steal_pointer(&prepared);
}

static bool fits(const QcValue *port, const QcTensor *tensor) {
    bool same =
        port->dtype == tensor->dtype && (port->shape.rank < 0 || port->shape.rank == tensor->shape.rank);
    for (int axis = 0; same && axis < port->shape.rank; axis++)
        same = port->shape.dims[axis] < 0 || port->shape.dims[axis] == tensor->shape.dims[axis];
    return same;
}

static QcFrame *bind_inputs(const QcGraph *graph, const qcheck_tensor *const *inputs, int n_inputs,
                            GError **error) {
    if (n_inputs != graph->n_inputs) {
        qc_fail(error, "the graph has %d input(s), and %d are given", graph->n_inputs, n_inputs);
        return NULL;
    }
    g_autoptr(QcFrame) frame = qc_frame_new(n_inputs);
    for (int i = 0; i < n_inputs; i++) {
        const QcValue *port = graph->values[graph->inputs[i]];
        const QcTensor *tensor = NULL;
        if (inputs && inputs[i] && !(tensor = qc_api_tensor_inside(inputs[i], error)))
            return NULL;
        if (!tensor || !fits(port, tensor)) {
            qc_fail(error, "the input '%s' takes %s%s, and is given %s%s", port->name,
                    qc_format(port->dtype)->name, qc_shape_text(port->shape).text,
                    tensor ? qc_format(tensor->dtype)->name : "NULL",
                    tensor ? qc_shape_text(tensor->shape).text : "");
            return NULL;
        }
        frame->at[i] = qc_tensor_ref(tensor);
    }
    return g_steal_pointer(&frame);
}

static bool find_wanted(const QcGraph *graph, const char *const *names, int *wanted, int count,
                        GError **error) {
    if (!names && count != graph->n_outputs)
        return qc_fail(error, "the graph has %d output(s), and %d are asked for", graph->n_outputs, count);
    for (int i = 0; i < count; i++) {
        wanted[i] = !names ? graph->outputs[i] : names[i] ? qc_graph_find_value(graph, names[i]) : QC_NONE;
        if (names && wanted[i] == QC_NONE)
            return qc_fail(error, "the graph has no value '%s'", names[i] ? names[i] : "");
    }
    return true;
}

static QcFrame *run(qcheck_graph *graph, const QcFrame *inputs, const char *const *names, int count,
                    GError **error) {
    g_autofree int *wanted = qc_ids_new(count);
    if (!find_wanted(graph->inside, names, wanted, count, error))
        return NULL;
    if (!graph->prepared || graph->prepared->n_wanted != count ||
        memcmp(graph->prepared->wanted, wanted, count * sizeof(int)) != 0) {
        qc_prepared_free(graph->prepared);
        graph->prepared = prepare(graph->inside, wanted, count, error);
    }
    return graph->prepared ? qc_plan_run(graph->prepared->plan, inputs->at, (QcRunOptions){0}, error) : NULL;
}

bool qcheck_graph_run(qcheck_graph *graph, const qcheck_tensor *const *inputs, int n_inputs,
                      const char *const *names, qcheck_tensor **results, int n_results,
                      qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    bool usable = qc_api_given(graph, slot) && qc_api_given(results, slot) &&
                  qc_api_graph_is_sound(graph, slot) &&
                  (n_results > 0 || qc_fail(slot, "qcheck_graph_run: ask for at least one result"));
    g_autoptr(QcFrame) bound = usable ? bind_inputs(graph->inside, inputs, n_inputs, slot) : NULL;
    g_autoptr(QcFrame) values = bound ? run(graph, bound, names, n_results, slot) : NULL;
    for (int i = 0; results && i < n_results; i++)
        results[i] =
            values ? qc_api_tensor(values->at[graph->prepared->graph->outputs[graph->prepared->output_of[i]]])
                   : NULL;
    return values != NULL;
}
