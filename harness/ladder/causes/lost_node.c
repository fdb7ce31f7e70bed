#include "harness/ladder/causes/lost_node.h"

#include "reference/passes/fusion.h"

static const QcCause *cause_of(const QcGraph *source, const QcNode *node) {
    bool has_constant =
        qc_graph_constant(source, node->inputs[0]) || qc_graph_constant(source, qc_node_input(node, 1));
    if (qc_node_has(node, QC_OP_ACTIVATION))
        return &QC_ACTIVATION_CHANGED;
    if (has_constant && qc_node_has(node, QC_OP_SHIFT))
        return &QC_BIAS_MISMATCH;
    return has_constant && qc_node_has(node, QC_OP_SCALE | QC_OP_FIXED_NORM) ? &QC_WEIGHT_FACTOR
                                                                             : &QC_INPUT_MISWIRED;
}

static QcGraph *skipping(const QcGraph *source, int index, int kept) {
    g_autoptr(QcGraph) graph = qc_graph_copy(source);
    int output = source->nodes[index]->outputs[0];
    for (int n = index + 1; n < graph->n_nodes; n++)
        for (int i = 0; i < graph->nodes[n]->n_inputs; i++)
            graph->nodes[n]->inputs[i] =
                graph->nodes[n]->inputs[i] == output ? kept : graph->nodes[n]->inputs[i];
    graph->outputs[0] = graph->outputs[0] == output ? kept : graph->outputs[0];
    return qc_graph_prune(graph);
}

static bool agrees_without(const QcForm *form, int index, int kept) {
    QcProbe probe = *form->probe;
    g_autoptr(QcGraph) shorter = skipping(probe.node->segment->source, index, kept);
    g_autoptr(QcTensor) expected = probe.expected = qc_replay(&probe, shorter, NULL);
    return expected && qc_distance(expected, form->probe->expected) > form->before / 4 &&
           qc_output_within_rounding(&probe, form->graph, form->window);
}

bool qc_explain_lost_node(const QcForm *form) {
    enum { MAX_NODES_TRIED = 8 };
    const QcGraph *source = form->probe->node->segment->source;
    /* A layer's own parameters have detectors that say more. */
    if (!qc_parameters_agree(form->comparison))
        return false;
    for (int n = source->n_nodes - 1; n >= MAX(source->n_nodes - MAX_NODES_TRIED, 0); n--) {
        const QcNode *node = source->nodes[n];
        for (int i = 0; i < MIN(node->n_inputs, 2) && !qc_is_weighted(source, node); i++) {
            int kept = node->inputs[i];
            if (kept == QC_NONE || qc_graph_constant(source, kept) || !agrees_without(form, n, kept))
                continue;
            QcFinding *finding = qc_report(form->probe->check, form->probe->node, cause_of(source, node),
                                           "the source's %s '%s' is missing", node->op, node->name);
            qc_finding_detail(
                finding, "with '%s' in the place of its output, the source computes what the subject does",
                source->values[kept]->name);
            return true;
        }
    }
    return false;
}
