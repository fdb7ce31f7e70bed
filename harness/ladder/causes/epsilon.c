/* A norm's epsilon is an attribute where the norm is fused, and a constant where it is spelled out. Samples
 * seldom show a wrong one, so the two numbers are compared. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

typedef struct {
    int node, operand; /* QC_NONE for an attribute */
    double value;
    const QcFormat *format; /* NULL unless the graph has just one */
} Epsilon;

static Epsilon find_epsilon(const QcProbe *probe, const QcGraph *graph) {
    const QcGraph *reference = probe->check->pipeline->reference;
    Epsilon found = {0};
    int count = 0;
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        if (qc_node_has(node, QC_OP_NORM) && count++ == 0)
            found = (Epsilon){n, QC_NONE, qc_node_float(node, "epsilon", 1e-5), QC_WORKING_FORMAT};
        for (int i = 0; i < 2 && qc_node_is(node, "Add"); i++) {
            const QcTensor *term = qc_graph_constant(graph, node->inputs[i]);
            if (term && term->count == 1 && qc_dtype_is_float(term->dtype) &&
                (node->outputs[0] == graph->outputs[0]
                     ? qc_is_under_a_root(reference, probe->node->segment->reference_value)
                     : qc_is_under_a_root(graph, node->outputs[0])) &&
                count++ == 0)
                found = (Epsilon){n, i, qc_tensor_get(term, 0), qc_format(term->dtype)};
        }
    }
    return count == 1 ? found : (Epsilon){0};
}

bool qc_check_epsilon(const QcForm *form) {
    const QcProbe *probe = form->probe;
    Epsilon ours = find_epsilon(probe, probe->node->segment->source),
            theirs = find_epsilon(probe, form->graph);
    if (!ours.format || !theirs.format)
        return false;
    /* An attribute may have been a constant in the format of the norm's parameters. */
    const QcFormat *format = qc_format_coarser(ours.format, theirs.format);
    const QcNode *norm = form->graph->nodes[theirs.node];
    QcParameter gain;
    if (theirs.operand == QC_NONE && qc_real_parameter_of(form->graph, qc_node_input(norm, 1), &gain))
        format = qc_format_coarser(format, qc_parameter_format(&gain));
    if (fabs(ours.value - theirs.value) <=
        qc_rounding_share(format, 4, 2) * fabs(ours.value) + qc_rounding_floor(format, 4))
        return false;
    g_autoptr(QcGraph) edited = qc_graph_copy(form->graph);
    if (theirs.operand == QC_NONE)
        qc_node_set_float(edited->nodes[theirs.node], "epsilon", ours.value);
    else
        edited->nodes[theirs.node]->inputs[theirs.operand] =
            qc_graph_add_constant(edited, "epsilon", qc_tensor_scalar(QC_F32, ours.value));
    if (!qc_form_agrees(form, edited))
        return false;
    QcForm measured = *form;
    measured.error = qc_form_residual(form, form->graph, form->comparison->format).energy;
    QcObservation *seen =
        qc_report(probe->check, probe->node, &QC_ATTRIBUTE_CHANGED,
                  "the norm's epsilon is %g, and %g in the source", theirs.value, ours.value);
    qc_confirm(seen, &measured, "putting the source's epsilon back", edited);
    return true;
}
