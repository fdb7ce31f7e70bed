#include "reference/exec/rerun.h"

#include <string.h>

#include "reference/kernels/base/eval.h"

struct QcRerun {
    QcKernelMaker make_kernel;
    QcGraph *graph;
    QcPlan *plan;
    GPtrArray *kept; /* by batch: a frame of the graph's values */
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
    return !a->constant && !b->constant && a->dtype == b->dtype && qc_shape_equal(a->shape, b->shape);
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
    G_GNUC_UNUSED g_autoptr(QcGraph) old_graph = rerun->graph; /* outlives the old plan, which borrows it */
    g_autoptr(QcPlan) old = rerun->plan;
    rerun->graph = graph;
    rerun->plan = qc_plan_new(graph, rerun->make_kernel);
    g_autofree int *equals = old ? inherit(rerun->plan, old) : NULL;
    for (guint b = 0; equals && b < rerun->kept->len; b++) {
        g_autoptr(QcFrame) before = rerun->kept->pdata[b];
        QcFrame *kept = rerun->kept->pdata[b] = qc_frame_new(graph->n_values);
        for (int value = 0; value < graph->n_values; value++)
            kept->at[value] = equals[value] == QC_NONE ? NULL : qc_tensor_ref(before->at[equals[value]]);
    }
}

void qc_rerun_rest(QcRerun *rerun) {
    if (rerun->plan)
        qc_plan_renew_kernels(rerun->plan, rerun->make_kernel);
}

/* By step: whether the outputs need it, given the values that are there. */
static bool *steps_due(const QcPlan *plan, const QcFrame *values) {
    bool *due = g_new0(bool, plan->n_steps + 1);
    g_autofree bool *wanted = g_new0(bool, values->count + 1);
    for (int i = 0; i < plan->graph->n_outputs; i++)
        wanted[plan->graph->outputs[i]] = true;
    for (int s = plan->n_steps - 1; s >= 0; s--) {
        const QcStep *step = &plan->steps[s];
        for (int i = 0; i < step->body->n_outputs; i++)
            due[s] |= wanted[step->outputs[i]] && !values->at[step->outputs[i]];
        for (int i = 0; due[s] && i < step->body->n_inputs; i++)
            wanted[step->inputs[i]] = true;
    }
    return due;
}

bool *qc_starting_points(const QcPlan *plan) {
    enum { FEW_STEPS = 6 };
    bool *points = g_new0(bool, plan->graph->n_values + 1);
    for (int s = 0, bypassed_until = 0; s < plan->n_steps; s++) {
        for (int i = 0; i < plan->steps[s].body->n_outputs; i++) {
            int value = plan->steps[s].outputs[i], last = plan->last_reader[value];
            points[value] = last > s + FEW_STEPS || bypassed_until <= s;
            bypassed_until = MAX(bypassed_until, last);
        }
    }
    return points;
}

/* The earliest go, since they spare the least work. Gives the bytes that are left. */
static size_t trim(QcFrame *kept, int *first, size_t bytes, size_t room) {
    for (; bytes > room && *first < kept->count; qc_frame_take(kept, (*first)++, NULL))
        bytes -= kept->at[*first] ? qc_tensor_bytes(kept->at[*first]) : 0;
    return bytes;
}

static QcFrame *kept_for(QcRerun *rerun, guint batch) {
    while (rerun->kept->len <= batch)
        g_ptr_array_add(rerun->kept, qc_frame_new(rerun->graph->n_values));
    return rerun->kept->pdata[batch];
}

void qc_rerun_give(QcRerun *rerun, guint batch, int value, const QcTensor *tensor) {
    qc_frame_take(kept_for(rerun, batch), value, qc_tensor_ref(tensor));
}

QcFrame *qc_rerun_batch(QcRerun *rerun, guint batch, QcTensor *const *inputs, size_t room, GError **error) {
    const QcPlan *plan = rerun->plan;
    QcFrame *kept = kept_for(rerun, batch);
    g_autoptr(QcFrame) values = qc_graph_bind(plan->graph, inputs);
    size_t bytes = 0;
    for (int value = 0; value < kept->count; value++) {
        if (!kept->at[value])
            continue;
        bytes += qc_tensor_bytes(kept->at[value]);
        qc_frame_take(values, value, qc_tensor_ref(kept->at[value]));
    }
    g_autofree bool *due = steps_due(plan, values), *points = qc_starting_points(plan);
    for (int s = 0, first = 0; s < plan->n_steps; s++) {
        const QcStep *step = &plan->steps[s];
        if (due[s] && !qc_step_run(step, values, error))
            return NULL;
        for (int i = 0; due[s] && i < step->body->n_outputs; i++) {
            int value = step->outputs[i];
            if (!points[value] || value < first || kept->at[value] || !values->at[value])
                continue;
            kept->at[value] = qc_tensor_ref(values->at[value]);
            bytes = trim(kept, &first, bytes + qc_tensor_bytes(kept->at[value]), room);
        }
        for (int i = 0; i < step->body->n_inputs; i++)
            if (plan->last_reader[step->inputs[i]] == s)
                qc_frame_take(values, step->inputs[i], NULL);
    }
    return g_steal_pointer(&values);
}
