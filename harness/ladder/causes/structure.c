/* Mistakes in a node's structure. Each hypothesis undoes one in the subject, and holds if the node then
 * agrees with the source. */
#include "harness/ladder/causes/detectors.h"
#include "reference/kernels/base/layer.h"

const QcCause QC_ACTIVATION_CHANGED = {
    "activation-changed",
    "fusion",
    QC_MISTAKE,
    "an activation was dropped, replaced, or given another slope or limit",
    "With the source's activation put back, the node agrees with the source to float rounding. A ReLU or "
    "Clip that the output range already implies may be left out, and is not reported.",
    "carry the activation and its attributes into the fused node; drop a ReLU only if the output range "
    "starts at 0",
};

const QcCause QC_ATTRIBUTE_CHANGED = {
    "attribute-changed",
    "fusion",
    QC_MISTAKE,
    "an attribute such as pads, strides, alpha or the pooling mode differs",
    "With the source's attributes put back, the node agrees with the source to float rounding. Attributes "
    "that are spelled differently and mean the same are not reported, as only a replay decides.",
    "copy every attribute when the node is rewritten, and mind defaults that differ between opsets",
};

static const QcNode *closing_activation(const QcGraph *graph) {
    const QcNode *last = qc_graph_producer(graph, graph->outputs[0]);
    return qc_node_has(last, QC_OP_ACTIVATION) ? last : NULL;
}

static char *describe_activation(const QcGraph *graph, const QcNode *node) {
    QcActivation activation;
    if (!node)
        return g_strdup("no activation");
    if (qc_node_has(node, QC_OP_SETTINGS) && qc_activation_of(graph, node, &activation))
        return g_strdup_printf("Clip to [%g, %g]", activation.low, activation.high);
    bool leaks = qc_node_has(node, QC_OP_LEAK) && qc_activation_of(graph, node, &activation);
    if (leaks || qc_node_attribute(node, "alpha"))
        return g_strdup_printf("%s with alpha %g", node->op,
                               leaks ? activation.slope : qc_node_float(node, "alpha", 0));
    return g_strdup(node->op);
}

/* Gives `node` the operator, attributes and constant operands of the source's `twin`, from `first_operand`
 * on. */
static void imitate(QcGraph *graph, QcNode *node, const QcGraph *source, const QcNode *twin,
                    int first_operand) {
    node->op = twin->op;
    while (node->n_attributes > 0)
        qc_node_remove_attribute(node, node->attributes[0].name);
    qc_node_copy_attributes(node, twin);
    for (int i = first_operand; i < MAX(node->n_inputs, twin->n_inputs); i++) {
        const QcTensor *constant = qc_graph_constant(source, qc_node_input(twin, i));
        if (constant || qc_node_input(twin, i) == QC_NONE)
            qc_node_set_input(node, i,
                              constant ? qc_graph_add_constant(graph, "operand", qc_tensor_ref(constant))
                                       : QC_NONE);
    }
    if (qc_node_has(twin, QC_OP_ACTIVATION | QC_OP_SETTINGS))
        node->n_inputs = twin->n_inputs;
}

static void report_activation(const QcForm *form, const QcNode *ours, const QcNode *theirs,
                              const QcGraph *edited) {
    const QcProbe *probe = form->probe;
    g_autofree char *expected = describe_activation(probe->node->segment->source, ours);
    g_autofree char *actual = describe_activation(form->graph, theirs);
    QcObservation *seen = qc_report(probe->check, probe->node, &QC_ACTIVATION_CHANGED,
                                    "the source has %s here, and the subject has %s", expected, actual);
    if (!theirs && form->is_subject && probe->node->segment->view.qparams.dtype != QC_UNDEFINED)
        qc_detail(seen, "the output range, %.4g to %.4g, does not imply it",
                  qc_qparams_low(probe->node->segment->view.qparams),
                  qc_qparams_high(probe->node->segment->view.qparams));
    json_object_set_new(seen->account->evidence, "expected", json_string(expected));
    json_object_set_new(seen->account->evidence, "actual", json_string(actual));
    qc_confirm(seen, form, "putting the source's activation back", edited);
}

static bool explain_activation(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source;
    const QcNode *ours = closing_activation(source), *theirs = closing_activation(form->graph);
    if (!ours && !theirs)
        return false;
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    edited->outputs[0] = theirs ? theirs->inputs[0] : edited->outputs[0];
    if (ours) {
        QcNode *restored = qc_graph_apply(edited, ours->op, "restored", QC_IDS(edited->outputs[0]));
        imitate(edited, restored, source, ours, 1);
        edited->outputs[0] = restored->outputs[0];
    }
    g_autoptr(QcGraph) pruned = qc_graph_prune(edited);
    bool is_a_constant = form->comparison->n_odd > 0 && form->comparison->odd.actual.scale;
    if (is_a_constant || !qc_form_agrees(form, pruned))
        return false;
    report_activation(form, ours, theirs, pruned);
    return true;
}

/* Whether the graph is a function of one number, as an activation is when it is spelled in several nodes. */
static bool is_a_curve(const QcGraph *graph) {
    bool curve = graph->n_inputs == 1;
    QcParameter constant;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        curve &= qc_node_has(node, QC_OP_ACTIVATION) || qc_node_has(node, QC_OP_POINTWISE | QC_OP_DEQUANTIZE);
        for (int i = 0; i < node->n_inputs; i++)
            curve &= node->inputs[i] == QC_NONE || !qc_parameter_of(graph, node->inputs[i], &constant) ||
                     constant.stored->count == 1;
    }
    return curve;
}

static bool explain_spelled_activation(const QcForm *form) {
    const QcProbe *probe = form->probe;
    const QcGraph *source = probe->node->segment->source;
    if (!closing_activation(source) || !is_a_curve(source) || !is_a_curve(form->graph) ||
        !g_str_equal(source->values[source->inputs[0]]->name,
                     form->graph->values[form->graph->inputs[0]]->name))
        return false;
    g_autofree char *expected = describe_activation(source, closing_activation(source));
    QcObservation *seen =
        qc_report(probe->check, probe->node, &QC_ACTIVATION_CHANGED,
                  "the source has %s here, and the subject spells another function", expected);
    qc_confirm(seen, form, "putting the source's activation back", source);
    return true;
}

static char *spell_tensor(const QcTensor *tensor) {
    enum { SHOWN = 8 };
    if (!tensor)
        return g_strdup("the default");
    GString *text = g_string_new(tensor->shape.rank ? "[" : "");
    for (size_t i = 0; i < MIN(tensor->count, SHOWN); i++)
        g_string_append_printf(text, "%s%g", i ? ", " : "", qc_tensor_get(tensor, i));
    g_string_append(text, tensor->count > SHOWN ? ", ...]" : tensor->shape.rank ? "]" : "");
    return g_string_free(text, FALSE);
}

static char *spell_attribute(const QcAttribute *attribute) {
    return attribute && attribute->text ? g_strdup(attribute->text)
                                        : spell_tensor(attribute ? attribute->tensor : NULL);
}

static void list_attributes(GPtrArray *lines, const QcNode *listed, const QcNode *ours,
                            const QcNode *theirs) {
    for (int i = 0; i < listed->n_attributes; i++) {
        const char *name = listed->attributes[i].name;
        const QcAttribute *expected = qc_node_attribute(ours, name),
                          *actual = qc_node_attribute(theirs, name);
        if (qc_attribute_equal(expected, actual) || (listed == theirs && expected) ||
            g_str_equal(name, "transB"))
            continue;
        g_autofree char *from = spell_attribute(expected);
        g_autofree char *to = spell_attribute(actual);
        g_ptr_array_add(lines, g_strdup_printf("%s is %s, and %s in the source", name, to, from));
    }
}

static int first_setting(const QcNode *node) {
    return qc_node_has(node, QC_OP_SETTINGS) ? 1 : G_MAXINT;
}

static GPtrArray *list_differences(const QcGraph *source, const QcNode *ours, const QcGraph *graph,
                                   const QcNode *theirs) {
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    if (ours->op != theirs->op)
        g_ptr_array_add(lines,
                        g_strdup_printf("the operator is %s, and %s in the source", theirs->op, ours->op));
    list_attributes(lines, ours, ours, theirs);
    list_attributes(lines, theirs, ours, theirs);
    for (int i = first_setting(ours); i < MAX(ours->n_inputs, theirs->n_inputs); i++) {
        const QcTensor *expected = qc_graph_constant(source, qc_node_input(ours, i)),
                       *actual = qc_graph_constant(graph, qc_node_input(theirs, i));
        g_autofree char *from = spell_tensor(expected);
        g_autofree char *to = spell_tensor(actual);
        if (!g_str_equal(from, to))
            g_ptr_array_add(lines,
                            g_strdup_printf("operand %d is %s, and %s in the source", i + 1, to, from));
    }
    return lines;
}

static bool explain_attributes(const QcForm *form, int index) {
    const QcProbe *probe = form->probe;
    const QcGraph *source = probe->node->segment->source;
    const QcNode *theirs = form->graph->nodes[index], *ours = qc_counterpart(form->graph, theirs, source);
    if (!ours || (ours->op != theirs->op && qc_node_has(ours, QC_OP_MATRIX)))
        return false;
    g_autoptr(GPtrArray) differences = list_differences(source, ours, form->graph, theirs);
    if (differences->len == 0)
        return false;
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    imitate(edited, edited->nodes[index], source, ours, first_setting(ours));
    /* Which way a weight is stored is its layout, and is compared with its values. */
    if (qc_node_has(theirs, QC_OP_MATRIX) && !qc_node_has(theirs, QC_OP_BATCHED))
        qc_node_set_int(edited->nodes[index], "transB", qc_node_int(theirs, "transB", 0));
    if (!qc_form_agrees(form, edited))
        return false;
    if (qc_node_has(ours, QC_OP_ACTIVATION)) {
        report_activation(form, ours, theirs, edited);
        return true;
    }
    QcObservation *seen = qc_report(probe->check, probe->node, &QC_ATTRIBUTE_CHANGED,
                                    "the %s has other attributes than the source's", ours->op);
    for (guint i = 0; i < differences->len; i++)
        qc_detail(seen, "%s", (char *)differences->pdata[i]);
    qc_confirm(seen, form, "putting the source's attributes back", edited);
    return true;
}

/* One operator that the source pads or reshapes around, and the subject sets up with attributes alone. */
static bool explain_setup(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source;
    const QcTraits SETUP = QC_OP_PAD | QC_OP_RESHAPE | QC_OP_MEASURE;
    const QcNode *theirs = form->graph->n_nodes == 1 ? form->graph->nodes[0] : NULL,
                 *ours = theirs ? qc_counterpart(form->graph, theirs, source) : NULL;
    bool alone = ours && ours->op == theirs->op && source->n_nodes > 1 && !qc_node_has(ours, SETUP) &&
                 qc_parameters_agree(form->comparison) && source->n_inputs == 1 &&
                 form->graph->n_inputs == 1 &&
                 g_str_equal(source->values[source->inputs[0]]->name,
                             form->graph->values[form->graph->inputs[0]]->name);
    for (int n = 0; alone && n < source->n_nodes; n++)
        alone = source->nodes[n] == ours || qc_node_has(source->nodes[n], SETUP);
    if (!alone)
        return false;
    QcObservation *seen =
        qc_report(form->probe->check, form->probe->node, &QC_ATTRIBUTE_CHANGED,
                  qc_graph_has(source, QC_OP_PAD) ? "the %s pads by itself, and not as the source's Pad does"
                                                  : "the %s works over other axes than the source's",
                  ours->op);
    qc_confirm(seen, form, "setting it up as in the source", source);
    return true;
}

bool qc_explain_structure(const QcForm *form) {
    enum { MAX_NODES_TRIED = 32 }; /* each try is a replay of the whole segment */
    if (explain_activation(form))
        return true;
    for (int n = 0; n < MIN(form->graph->n_nodes, MAX_NODES_TRIED); n++)
        if (explain_attributes(form, n))
            return true;
    return explain_setup(form) || qc_explain_wiring(form) || explain_spelled_activation(form);
}
