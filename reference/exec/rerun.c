#include "reference/exec/rerun.h"

#include <string.h>

#include "reference/exec/tape.h"

struct QcRerun {
    QcKernelMaker make_kernel;
    QcGraph *graph;
    QcPlan *plan;
    GPtrArray *kept; /* by batch: a frame of the graph's values, or NULL */
};

QcRerun *qc_rerun_new(QcKernelMaker make_kernel) {
    QcRerun rerun = {make_kernel, .kept = g_ptr_array_new_with_free_func((GDestroyNotify)qc_frame_free)};
    return g_memdup2(&rerun, sizeof rerun);
}

void qc_rerun_free(QcRerun *rerun) {
    g_ptr_array_unref(rerun->kept);
    qc_plan_free(rerun->plan);
    qc_graph_free(rerun->graph);
    g_free(rerun);
}

static bool same_ids(const int *a, const int *b, int count) {
    return count == 0 || memcmp(a, b, count * sizeof *a) == 0;
}

static bool same_values(const QcValue *a, const QcValue *b) {
    if (a->constant && b->constant)
        return qc_tensor_equal(a->constant, b->constant);
    return !a->constant && !b->constant && a->dtype == b->dtype && g_str_equal(a->name, b->name);
}

static bool same_bodies(const QcGraph *a, const QcGraph *b) {
    bool same = a->n_nodes == b->n_nodes && a->n_values == b->n_values && a->n_outputs == b->n_outputs &&
                same_ids(a->outputs, b->outputs, a->n_outputs);
    for (int n = 0; same && n < a->n_nodes; n++) {
        const QcNode *node = a->nodes[n], *other = b->nodes[n];
        same = qc_nodes_do_the_same(node, other) && same_ids(node->inputs, other->inputs, node->n_inputs) &&
               same_ids(node->outputs, other->outputs, node->n_outputs);
    }
    for (int value = 0; same && value < a->n_values; value++)
        same = same_values(a->values[value], b->values[value]);
    return same;
}

static QcStep *earlier_step(const QcPlan *old, const QcStep *step) {
    const QcGraph *body = step->body;
    int value =
            body->n_outputs ? qc_graph_find_value(old->graph, body->values[body->outputs[0]]->name) : QC_NONE,
        writer = value == QC_NONE ? QC_NONE : qc_plan_writer(old, value);
    return writer != QC_NONE && same_bodies(old->steps[writer].body, body) ? &old->steps[writer] : NULL;
}

/* Trades bodies and kernels with the old plan. Gives, by value, the old one that it equals; or QC_NONE. */
static int *inherit(QcPlan *plan, QcPlan *old) {
    int *equals = qc_ids_new(plan->graph->n_values);
    for (int i = 0; i < plan->graph->n_inputs; i++)
        equals[plan->graph->inputs[i]] = old->graph->inputs[i];
    for (QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        QcStep *earlier = earlier_step(old, step), fresh = *step;
        if (!earlier)
            continue;
        step->body = earlier->body;
        step->kernel = earlier->kernel;
        earlier->body = fresh.body;
        earlier->kernel = fresh.kernel;
        bool unchanged = true;
        for (int i = 0; i < step->body->n_inputs; i++)
            unchanged &= equals[step->inputs[i]] == earlier->inputs[i];
        for (int i = 0; unchanged && i < step->body->n_outputs; i++)
            equals[step->outputs[i]] = earlier->outputs[i];
    }
    return equals;
}

void qc_rerun_take(QcRerun *rerun, QcGraph *graph) {
    g_autoptr(QcGraph) old_graph = rerun->graph;
    g_autoptr(QcPlan) old = rerun->plan;
    rerun->graph = graph;
    rerun->plan = qc_plan_new(graph, rerun->make_kernel);
    g_autofree int *equals = old ? inherit(rerun->plan, old) : NULL;
    for (guint b = 0; equals && b < rerun->kept->len; b++) {
        g_autoptr(QcFrame) before = rerun->kept->pdata[b];
        QcFrame *kept = rerun->kept->pdata[b] = qc_frame_new(graph->n_values);
        for (int value = 0; before && value < graph->n_values; value++)
            kept->at[value] = equals[value] == QC_NONE ? NULL : qc_tensor_ref(before->at[equals[value]]);
    }
}

/* The latest spare the most work. */
static QcFrame *latest_within(const QcGraph *graph, const QcFrame *values, size_t room) {
    QcFrame *kept = qc_frame_new(values->count);
    for (int value = values->count - 1; value >= 0; value--) {
        const QcTensor *tensor = qc_graph_producer(graph, value) ? values->at[value] : NULL;
        if (tensor && qc_tensor_bytes(tensor) <= room) {
            room -= qc_tensor_bytes(tensor);
            kept->at[value] = qc_tensor_ref(tensor);
        }
    }
    return kept;
}

QcFrame *qc_rerun_batch(QcRerun *rerun, guint batch, QcTensor *const *inputs, size_t room, GError **error) {
    const QcGraph *graph = rerun->graph;
    g_ptr_array_set_size(rerun->kept, (int)MAX(rerun->kept->len, batch + 1));
    g_autoptr(QcFrame) kept = g_steal_pointer(&rerun->kept->pdata[batch]);
    g_autoptr(QcTape) tape = qc_tape_new(rerun->plan, inputs, room);
    for (int value = 0; kept && value < graph->n_values; value++)
        qc_tape_give(tape, value, g_steal_pointer(&kept->at[value]));
    for (int i = 0; i < graph->n_outputs; i++)
        if (!qc_tape_get(tape, graph->outputs[i], error))
            return NULL;
    rerun->kept->pdata[batch] = latest_within(graph, qc_tape_values(tape), room);
    return qc_frame_copy(qc_tape_values(tape));
}
