/* Operands that come from the wrong tensor, and nodes that are lost. */
#include "harness/ladder/causes/detectors.h"

const QcCause QC_INPUT_MISWIRED = {
    "input-miswired",
    "fusion",
    QC_MISTAKE,
    "the node's operands are swapped, or come from another tensor",
    "Fed as the source's node is, the node agrees with the source to float rounding.",
    "check how the pass that rewrote this node maps old tensors to new ones",
};

enum { MAX_TRIED = 8 }; /* each try is a replay of the whole segment */

/* Pointers to each place where a node reads a graph input, in running order. */
static GPtrArray *input_uses(const QcGraph *graph) {
    GPtrArray *uses = g_ptr_array_new();
    for (int n = 0; n < graph->n_nodes; n++) {
        for (int *operand = graph->nodes[n]->inputs;
             operand < graph->nodes[n]->inputs + graph->nodes[n]->n_inputs; operand++)
            if (*operand != QC_NONE && !qc_graph_producer(graph, *operand) &&
                !qc_graph_constant(graph, *operand))
                g_ptr_array_add(uses, operand);
    }
    return uses;
}

int qc_input_named(QcGraph *graph, const QcValue *wanted) {
    int value = qc_graph_find_value(graph, wanted->name);
    if (value != QC_NONE && !qc_graph_producer(graph, value) && !qc_graph_constant(graph, value))
        return value;
    if (value != QC_NONE)
        qc_graph_rename_value(graph, value, "namesake");
    return qc_graph_add_input(graph, wanted->name, wanted->dtype, wanted->shape);
}

/* A bias that is stored as bare integers takes its scale from whichever tensor the layer reads. */
static bool leaves_only_the_bias(const QcForm *form, const QcGraph *source, const QcGraph *edited) {
    if (!form->probe->check->pipeline->implied_bias_scales)
        return false;
    g_autoptr(QcComparison) comparison = qc_compare_parameters(source, edited);
    g_autoptr(QcTensor) output = comparison->actual && comparison->weights.channels == 0
                                     ? qc_replay(form->probe, comparison->restored, NULL)
                                     : NULL;
    return qc_residual(form->probe, output, form->window, comparison->format).energy < form->error / 1000;
}

static bool explain_sources(const QcForm *form) {
    const QcProbe *probe = form->probe;
    const QcGraph *source = probe->node->segment->source;
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    g_autoptr(GPtrArray) ours = input_uses(source);
    g_autoptr(GPtrArray) theirs = input_uses(edited);
    g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; ours->len == theirs->len && i < ours->len; i++) {
        const QcValue *wanted = source->values[*(int *)ours->pdata[i]];
        int *operand = theirs->pdata[i], value = qc_graph_find_value(edited, wanted->name);
        if (value == *operand)
            continue;
        g_ptr_array_add(changes, g_strdup_printf("it reads '%s' where the source reads '%s'",
                                                 edited->values[*operand]->name, wanted->name));
        *operand = qc_input_named(edited, wanted);
    }
    if (changes->len == 0 || !(qc_form_agrees(form, edited) || leaves_only_the_bias(form, source, edited)))
        return false;
    QcObservation *seen =
        qc_report(probe->check, probe->node, &QC_INPUT_MISWIRED, "the node is fed the wrong tensor");
    for (guint i = 0; i < changes->len; i++)
        qc_detail(seen, "%s", (char *)changes->pdata[i]);
    qc_confirm(seen, form, "wiring it as in the source", edited);
    return true;
}

static QcGraph *source_after(const QcGraph *source, const char *tensor) {
    g_autofree bool *stops = g_new0(bool, source->n_values + 1);
    int value = qc_graph_find_value(source, tensor);
    if (value != QC_NONE)
        stops[value] = true;
    return qc_cone(source, source->outputs[0], stops);
}

/* A node that skips the one before it leaves that one dead, so the source's side of the segment is longer. */
static bool explain_bypass(const QcForm *form) {
    const QcProbe *probe = form->probe;
    const QcPlan *plan = probe->check->pipeline->reference_plan;
    const GArray *steps = probe->node->segment->reference_steps;
    for (guint back = 2; back <= MIN(steps->len, MAX_TRIED); back++) {
        const QcValue *skipped =
            plan->graph->values[plan->steps[g_array_index(steps, int, steps->len - back)].outputs[0]];
        g_autoptr(QcGraph) rest = source_after(probe->node->segment->source, skipped->name);
        for (guint use = 0; use < MAX_TRIED; use++) {
            g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
            g_autoptr(GPtrArray) uses = input_uses(edited);
            if (use >= uses->len)
                break;
            const char *read = form->graph->values[*(int *)uses->pdata[use]]->name;
            *(int *)uses->pdata[use] = qc_input_named(edited, skipped);
            /* Wired so, a layer may read far larger values, and its weights' rounding then allows
             * anything. */
            bool agrees = qc_output_within_rounding(probe, edited, form->window) &&
                          qc_form_residual(form, edited, form->comparison->format).energy <= form->error;
            if (!agrees && !leaves_only_the_bias(form, rest, edited))
                continue;
            QcObservation *seen =
                qc_report(probe->check, probe->node, &QC_INPUT_MISWIRED, "the node is fed the wrong tensor");
            qc_detail(seen, "it reads '%s' where the source reads '%s', which nothing computes now", read,
                      skipped->name);
            const QcGraph *reference = probe->check->pipeline->reference;
            seen->reads = reference->values[qc_graph_find_value(reference, read)]->name;
            seen->skipped = skipped->name;
            json_object_set_new(seen->account->evidence, "reads", json_string(read));
            json_object_set_new(seen->account->evidence, "skipped", json_string(skipped->name));
            qc_confirm(seen, form, "wiring it as in the source", edited);
            return true;
        }
    }
    return false;
}

static bool explain_swap(const QcForm *form, int index) {
    const QcNode *node = form->graph->nodes[index];
    if (!qc_node_has(node, QC_OP_ORDERED) || node->n_inputs != 2)
        return false;
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    edited->nodes[index]->inputs[0] = node->inputs[1];
    edited->nodes[index]->inputs[1] = node->inputs[0];
    if (qc_is_weighted(form->graph, node) || !qc_form_agrees(form, edited))
        return false;
    QcObservation *seen = qc_report(form->probe->check, form->probe->node, &QC_INPUT_MISWIRED,
                                    "the operands of the %s are swapped", node->op);
    qc_confirm(seen, form, "swapping them back", edited);
    return true;
}

static const QcCause *cause_of_losing(const QcGraph *source, const QcNode *node) {
    bool has_constant =
        qc_graph_constant(source, node->inputs[0]) || qc_graph_constant(source, qc_node_input(node, 1));
    if (qc_node_has(node, QC_OP_ACTIVATION))
        return &QC_ACTIVATION_CHANGED;
    if (has_constant && qc_node_has(node, QC_OP_SHIFT))
        return &QC_BIAS_MISMATCH;
    return has_constant && qc_node_has(node, QC_OP_SCALE | QC_OP_FIXED_NORM) ? &QC_WEIGHT_FACTOR
                                                                             : &QC_INPUT_MISWIRED;
}

/* Here the edit is the source's: without that node, it must compute what the subject does. */
static bool agrees_without(const QcForm *form, int index, int kept) {
    g_autoptr(QcGraph) graph = qc_graph_copy(form->probe->node->segment->source);
    int output = graph->nodes[index]->outputs[0];
    for (int n = index + 1; n < graph->n_nodes; n++)
        for (int *operand = graph->nodes[n]->inputs;
             operand < graph->nodes[n]->inputs + graph->nodes[n]->n_inputs; operand++)
            *operand = *operand == output ? kept : *operand;
    graph->outputs[0] = graph->outputs[0] == output ? kept : graph->outputs[0];
    g_autoptr(QcGraph) shorter = qc_graph_prune(graph);
    g_auto(QcProbe) probe = *form->probe;
    probe.expected = qc_replay(&probe, shorter, NULL);
    return probe.expected && qc_distance(probe.expected, form->probe->expected) > form->error / 4 &&
           qc_output_within_rounding(&probe, form->graph, form->window);
}

static bool explain_lost_node(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source;
    /* A layer's own parameters have detectors that say more. */
    for (int n = source->n_nodes - 1;
         qc_parameters_agree(form->comparison) && n >= MAX(source->n_nodes - MAX_TRIED, 0); n--) {
        const QcNode *node = source->nodes[n];
        for (int i = 0; i < MIN(node->n_inputs, 2) && !qc_is_weighted(source, node); i++) {
            int kept = node->inputs[i];
            if (kept == QC_NONE || qc_graph_constant(source, kept) || !agrees_without(form, n, kept))
                continue;
            qc_detail(qc_report(form->probe->check, form->probe->node, cause_of_losing(source, node),
                                "the source's %s '%s' is missing", node->op, node->name),
                      "with '%s' in the place of its output, the source computes what the subject does",
                      source->values[kept]->name);
            return true;
        }
    }
    return false;
}

bool qc_explain_wiring(const QcForm *form) {
    for (int n = 0; n < MIN(form->graph->n_nodes, 4 * MAX_TRIED); n++)
        if (explain_swap(form, n))
            return true;
    return explain_sources(form) || explain_bypass(form) || explain_lost_node(form);
}
