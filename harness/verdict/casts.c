/* Narrow floats as culprits. A tensor's rounding is undone by having its writer and its readers compute in
 * float32, with casts wherever they meet a tensor that stays narrow. */
#include "harness/verdict/culprits.h"

bool qc_is_narrow_float(QcDtype dtype) {
    return qc_dtype_is_float(dtype) && qc_dtype_size(dtype) < qc_dtype_size(QC_F32);
}

static bool is_narrow(const QcGraph *graph, int value) {
    return value != QC_NONE && qc_is_narrow_float(graph->values[value]->dtype);
}

/* Other nodes take the type of their output from an attribute. */
static bool can_widen(const QcGraph *graph, const QcNode *node) {
    bool can = qc_node_has(node, QC_OP_CAST) && is_narrow(graph, node->outputs[0]);
    for (int i = 0; i < node->n_inputs; i++)
        can |= is_narrow(graph, node->inputs[i]);
    return can;
}

static bool has_narrow_values(const QcGraph *graph) {
    for (int value = 0; value < graph->n_values; value++)
        if (is_narrow(graph, value))
            return true;
    return false;
}

void qc_find_casts(QcCulprits *culprits, const QcCheck *check) {
    const QcGraph *graph = culprits->graph;
    g_autofree bool *is_data = qc_graph_data_values(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        const QcNodeCheck *owner = can_widen(graph, node) ? qc_culprits_owner(check, node) : NULL;
        /* What the float model rounds too is no loss. */
        if (!owner || has_narrow_values(owner->segment->source))
            continue;
        bool hands_on = qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_CLAMP | QC_OP_PAD) &&
                        !qc_node_has(node, QC_OP_JOIN) && is_data[node->inputs[0]];
        for (int i = 0; i < node->n_outputs; i++) {
            if (!is_narrow(graph, node->outputs[i]) || !is_data[node->outputs[i]])
                continue;
            int culprit = hands_on ? culprits->values[node->inputs[0]].culprit : QC_NONE;
            if (culprit == QC_NONE)
                culprits->at[culprit = culprits->count++] = (QcCulprit){owner, QC_CULPRIT_CAST};
            culprits->values[node->outputs[i]].culprit = culprit;
            culprits->has_casts = true;
        }
    }
}

typedef struct {
    const QcCulprits *culprits;
    const bool *undone;
    QcGraph *graph;
    int *wide; /* by narrow value: what a node in float32 reads for it, once there is that */
} Widening;

static bool is_undone(const Widening *widening, int value) {
    const QcCulprits *culprits = widening->culprits;
    return is_narrow(widening->graph, value) && value < culprits->graph->n_values &&
           culprits->values[value].culprit != QC_NONE && widening->undone[culprits->values[value].culprit];
}

static int add_wide_value(QcGraph *graph, int narrow) {
    g_autofree char *name = g_strconcat(graph->values[narrow]->name, "/float32", NULL);
    int value = qc_graph_add_value(graph, name);
    qc_graph_set_type(graph, value, graph->values[narrow]);
    graph->values[value]->dtype = QC_F32;
    return value;
}

static void add_cast(QcGraph *graph, int input, int output) {
    qc_node_set_int(qc_graph_add_node(graph, "Cast", NULL, &input, 1, &output, 1), "to",
                    graph->values[output]->dtype);
}

static int wide_form(Widening *widening, int value) {
    QcGraph *graph = widening->graph;
    if (widening->wide[value] != QC_NONE)
        return widening->wide[value];
    int wide = widening->wide[value] = add_wide_value(graph, value);
    const QcTensor *constant = qc_graph_constant(graph, value);
    if (constant && is_undone(widening, value))
        constant = widening->culprits->values[value].original;
    if (constant)
        qc_value_hold(graph->values[wide], qc_tensor_cast(constant, QC_F32));
    else
        add_cast(graph, value, wide);
    return wide;
}

static void append_widened(Widening *widening, const QcNode *node) {
    QcGraph *graph = widening->graph;
    g_autofree int *inputs = qc_ids_new(node->n_inputs), *outputs = qc_ids_new(node->n_outputs);
    for (int i = 0; i < node->n_inputs; i++)
        inputs[i] =
            is_narrow(graph, node->inputs[i]) ? wide_form(widening, node->inputs[i]) : node->inputs[i];
    for (int i = 0; i < node->n_outputs; i++)
        outputs[i] =
            is_narrow(graph, node->outputs[i]) ? add_wide_value(graph, node->outputs[i]) : node->outputs[i];
    bool casts = qc_node_has(node, QC_OP_CAST),
         idle = casts && graph->values[inputs[0]]->dtype == graph->values[outputs[0]]->dtype;
    QcNode *copy = qc_graph_add_node(graph, idle ? "Identity" : node->op, node->name, inputs,
                                     idle ? 1 : node->n_inputs, outputs, node->n_outputs);
    if (!idle)
        qc_node_copy_attributes(copy, node);
    if (!idle && casts && qc_node_attribute(node, "to"))
        qc_node_set_int(copy, "to", graph->values[outputs[0]]->dtype);
    for (int i = 0; i < node->n_outputs; i++) {
        if (outputs[i] == node->outputs[i])
            continue;
        add_cast(graph, outputs[i], node->outputs[i]);
        if (is_undone(widening, node->outputs[i]))
            widening->wide[node->outputs[i]] = outputs[i];
    }
}

QcGraph *qc_undo_casts(const QcCulprits *culprits, const QcGraph *graph, const bool *undone, bool as_floats) {
    g_autofree int *wide = qc_ids_new(graph->n_values);
    Widening widening = {culprits, undone, qc_graph_copy_values(graph), wide};
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool widens = as_floats;
        for (int i = 0; i < node->n_inputs + node->n_outputs; i++)
            widens |= is_undone(&widening,
                                i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs]);
        if (widens && can_widen(graph, node)) {
            append_widened(&widening, node);
        } else {
            QcNode *copy = qc_graph_copy_node(widening.graph, node);
            copy->group = QC_NONE; /* a cast may now stand inside it */
            copy->group_op = NULL;
        }
    }
    return widening.graph;
}
