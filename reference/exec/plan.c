#include "reference/exec/plan.h"

#include "reference/kernels/base/eval.h"

static QcStep cut_step(const QcGraph *graph, const QcReaders *readers, int first, int end) {
    GArray *outputs = g_array_new(FALSE, FALSE, sizeof(int));
    for (int n = first; n < end; n++) {
        const QcNode *node = graph->nodes[n];
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE &&
                (qc_readers_reach(readers, node->outputs[i], end) || end - first == 1))
                g_array_append_val(outputs, node->outputs[i]);
    }
    const QcNode *head = graph->nodes[first];
    QcStep step = {.op = head->group_op ? head->group_op : head->op};
    step.body = qc_graph_extract_run(graph, first, end, (int *)outputs->data, (int)outputs->len);
    step.outputs = (int *)g_array_free(outputs, FALSE);
    step.inputs = qc_ids_new(step.body->n_inputs);
    for (int i = 0; i < step.body->n_inputs; i++)
        step.inputs[i] = qc_graph_find_value(graph, step.body->values[step.body->inputs[i]]->name);
    return step;
}

QcPlan *qc_plan_new(const QcGraph *graph, QcKernelMaker make_kernel) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    QcPlan *plan = g_new(QcPlan, 1);
    *plan = (QcPlan){graph, 0, g_new(QcStep, graph->n_nodes + 1), qc_ids_new(graph->n_nodes),
                     qc_ids_new(graph->n_values)};
    for (int first = 0, end = 0; first < graph->n_nodes; first = end) {
        end = qc_graph_group_end(graph, first);
        for (int n = first; n < end; n++)
            plan->step_of_node[n] = plan->n_steps;
        QcStep step = cut_step(graph, readers, first, end);
        step.kernel = make_kernel(step.body);
        for (int i = 0; i < step.body->n_inputs; i++)
            if (!readers->is_output[step.inputs[i]])
                plan->last_reader[step.inputs[i]] = plan->n_steps;
        plan->steps[plan->n_steps++] = step;
    }
    return plan;
}

void qc_plan_renew_kernels(QcPlan *plan, QcKernelMaker make_kernel) {
    for (QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        QcKernel *used = step->kernel;
        step->kernel = make_kernel(step->body);
        step->kernel->implementation = used->implementation;
        step->kernel->slow_fallback = used->slow_fallback;
        used->free(used);
    }
}

void qc_plan_free(QcPlan *plan) {
    if (!plan)
        return;
    for (QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        step->kernel->free(step->kernel);
        qc_graph_free(step->body);
        g_free(step->inputs);
        g_free(step->outputs);
    }
    g_free(plan->steps);
    g_free(plan->step_of_node);
    g_free(plan->last_reader);
    g_free(plan);
}

int qc_plan_writer(const QcPlan *plan, int value) {
    int node = plan->graph->values[value]->producer;
    if (node == QC_NONE)
        return QC_NONE;
    const QcStep *step = &plan->steps[plan->step_of_node[node]];
    return qc_ids_find(step->outputs, step->body->n_outputs, value) == QC_NONE ? QC_NONE
                                                                               : plan->step_of_node[node];
}

QcFrame *qc_step_inputs(const QcStep *step, const QcFrame *values) {
    QcFrame *inputs = qc_frame_new(step->body->n_inputs);
    for (int i = 0; i < inputs->count; i++)
        inputs->at[i] = qc_tensor_ref(values->at[step->inputs[i]]);
    return inputs;
}

bool qc_step_run(const QcStep *step, QcFrame *values, GError **error) {
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) outputs = qc_frame_new(step->body->n_outputs);
    if (!step->kernel->run(step->kernel, inputs->at, outputs->at, error))
        return false;
    for (int i = 0; i < outputs->count; i++)
        qc_frame_take(values, step->outputs[i], g_steal_pointer(&outputs->at[i]));
    return true;
}

QcFrame *qc_plan_run(const QcPlan *plan, QcTensor *const *inputs, QcRunOptions options, GError **error) {
    g_autoptr(QcFrame) values = qc_graph_bind(plan->graph, inputs);
    for (int s = 0; s < plan->n_steps; s++) {
        const QcStep *step = &plan->steps[s];
        if (!qc_step_run(step, values, error) ||
            (options.visit && !options.visit(s, values, options.data, error)))
            return NULL;
        for (int i = 0; !options.keep_all && i < step->body->n_inputs; i++)
            if (plan->last_reader[step->inputs[i]] == s)
                qc_frame_take(values, step->inputs[i], NULL);
    }
    return g_steal_pointer(&values);
}
