#include "harness/tools/hunt/restate.h"

#include "reference/onnx.h"
#include "reference/ops/traits.h"

/* The second input was this attribute before that opset. */
static const struct {
    const char *ops, *attribute;
    int64_t until;
} FORMER_ATTRIBUTES[] = {
    {"Squeeze Unsqueeze ReduceSum", "axes", 13},
    {"Split", "split", 13},
    {"ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSumSquare", "axes", 18},
};

static void restate_node(const QcGraph *graph, QcNode *node, int64_t opset) {
    const QcTensor *list = qc_graph_constant(graph, qc_node_input(node, 1));
    for (size_t i = 0; list && i < G_N_ELEMENTS(FORMER_ATTRIBUTES); i++) {
        if (opset < FORMER_ATTRIBUTES[i].until && qc_node_is_any(node, FORMER_ATTRIBUTES[i].ops)) {
            qc_node_set_ints(node, FORMER_ATTRIBUTES[i].attribute, list->data, (int)list->count);
            node->n_inputs = 1;
        }
    }
}

/* What the check of types and attributes does not see: another meaning, or a newer value of an attribute. */
static bool fits(const QcNode *node, int64_t opset) {
    if (qc_node_has(node, QC_OP_SOFTMAX))
        return opset >= 13 || qc_node_int(node, "axis", 0) == -1;
    if (qc_node_has(node, QC_OP_QDQ))
        return opset >= 13 || !qc_node_attribute(node, "axis");
    if (qc_node_is(node, "LayerNormalization")) /* which only ONNX Runtime had before */
        return opset >= 17;
    return opset >= 19 || !g_str_equal(qc_node_string(node, "mode", ""), "wrap");
}

QcGraph *qc_restate(const QcGraph *graph, int64_t opset) {
    g_autoptr(QcGraph) copy = qc_graph_copy(graph);
    for (int n = 0; n < copy->n_nodes; n++) {
        if (!fits(copy->nodes[n], opset))
            return NULL;
        restate_node(copy, copy->nodes[n], opset);
    }
    return qc_stated_conforms((QcStated){copy, opset}, NULL) ? g_steal_pointer(&copy) : NULL;
}
