#include "harness/pairing/unpaired.h"

#include "harness/pairing/units.h"

static void add_note(QcResult *result, const GPtrArray *names, const char *what, const char *consequence) {
    enum { SHOWN = 3 };
    if (names->len == 0)
        return;
    GString *note = g_string_new(NULL);
    g_string_printf(note, "%s: ", what);
    for (guint i = 0; i < MIN(names->len, SHOWN); i++)
        g_string_append_printf(note, "%s'%s'", i ? ", " : "", (char *)names->pdata[i]);
    if (names->len > SHOWN)
        g_string_append_printf(note, " and %u more", names->len - SHOWN);
    g_string_append_printf(note, "; %s", consequence);
    g_ptr_array_add(result->notes, g_string_free(note, FALSE));
}

/* A step of the reference is paired if a tensor that it writes has a twin, or it computes only shapes. */
static void list_source_nodes(const QcPipeline *pipeline, const QcPairing *pairing, GPtrArray *names) {
    const QcPlan *plan = pipeline->reference_plan;
    g_autofree bool *is_data = qc_graph_data_values(plan->graph);
    for (const QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        bool paired = false;
        for (int i = 0; i < step->body->n_outputs; i++) {
            int value = step->outputs[i];
            paired |= pairing->of_reference[value] != QC_NONE || !is_data[value] ||
                      !qc_dtype_is_float(plan->graph->values[value]->dtype);
        }
        for (int n = 0; !paired && n < step->body->n_nodes; n++)
            if (step->body->nodes[n]->sources[0])
                g_ptr_array_add(names, step->body->nodes[n]->name);
    }
}

static bool has_counterpart(const QcGraph *source, const QcNode *node) {
    for (int n = 0; n < source->n_nodes; n++)
        if (qc_nodes_are_akin(source->nodes[n], node) ||
            (qc_node_has(source->nodes[n], QC_OP_MATRIX) && !qc_node_has(source->nodes[n], QC_OP_BATCHED) &&
             qc_node_has(node, QC_OP_SHIFT)))
            return true;
    return false;
}

/* Those of a kind that their segment's source lacks, and those that no paired tensor depends on. */
static void list_candidate_nodes(const QcPipeline *pipeline, const QcPairing *pairing, GPtrArray *inside,
                                 GPtrArray *outside) {
    const QcPlan *plan = pipeline->plan;
    const QcGraph *graph = plan->graph;
    g_autofree bool *is_data = qc_graph_data_values(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        int segment = pairing->of_step[plan->step_of_node[n]];
        if (node->outputs[0] == QC_NONE || !is_data[node->outputs[0]] || qc_is_float_cast(graph, node) ||
            qc_node_has(node, QC_OP_QDQ))
            continue;
        const QcSegment *own = segment == QC_NONE ? NULL : pairing->segments->pdata[segment];
        /* One that only works out a scale is part of its quantizer, and goes with it. */
        if (!own)
            g_ptr_array_add(outside, node->name);
        else if (!has_counterpart(own->source, node) &&
                 qc_graph_find_value(own->bare, graph->values[node->outputs[0]]->name) != QC_NONE)
            g_ptr_array_add(inside, node->name);
    }
}

static void list_candidate_outputs(const QcPipeline *pipeline, const QcPairing *pairing, GPtrArray *names) {
    const QcGraph *graph = pipeline->lowered;
    g_autofree bool *paired = g_new0(bool, graph->n_values + 1);
    for (int i = 0; i < pipeline->reference->n_outputs; i++)
        paired[pairing->outputs[i]] = true;
    for (int i = 0; i < graph->n_outputs; i++)
        if (!paired[graph->outputs[i]])
            g_ptr_array_add(names, graph->values[graph->outputs[i]]->name);
}

void qc_report_unpaired(const QcPipeline *pipeline, const QcPairing *pairing, QcResult *result) {
    g_autoptr(GPtrArray) ours = g_ptr_array_new();
    g_autoptr(GPtrArray) inside = g_ptr_array_new();
    g_autoptr(GPtrArray) outside = g_ptr_array_new();
    g_autoptr(GPtrArray) outputs = g_ptr_array_new();
    for (guint i = 0; i < pipeline->adaptations->len; i++)
        g_ptr_array_add(result->notes, g_strdup(pipeline->adaptations->pdata[i]));
    list_source_nodes(pipeline, pairing, ours);
    list_candidate_nodes(pipeline, pairing, inside, outside);
    list_candidate_outputs(pipeline, pairing, outputs);
    add_note(result, ours, "unpaired nodes of the model", "they are judged with the next paired tensor");
    add_note(result, inside, "unpaired nodes of the candidate",
             "they are judged with the next paired tensor");
    add_note(result, outputs, "outputs that only the candidate has", "nothing checks them");
    add_note(result, outside, "nodes that only those outputs need", "nothing checks them");
    result->unpaired_nodes = ours->len;
    result->unpaired_candidate_nodes = inside->len + outside->len;
    result->unpaired_candidate_outputs = outputs->len;
}
