/* A traced node's attributes, which are written as in ONNX's text syntax. */
#include "harness/api/graph.h"
#include "reference/onnx.h"
#include "reference/ops.h"

static bool read_attributes(QcNode *node, const char *text, GError **error) {
    g_autofree char *model = g_strdup_printf(
        "<ir_version: 10, opset_import: [\"\" : %d]> g (float x) => (float y) { y = Traced <\n%s\n> (x) }",
        QC_OPSET, text);
    g_autoptr(QcGraph) parsed = qc_onnx_parse_text(model, NULL);
    if (!parsed || parsed->n_nodes != 1)
        return qc_fail(error,
                       "cannot read the attributes '%s'; write them as in: axis = 1, pads = [1, 1], "
                       "mode = \"edge\"",
                       text);
    qc_node_copy_attributes(node, parsed->nodes[0]);
    return qc_operator_check_attributes(node, error);
}

bool qc_attributes_parse(QcNode *node, const char *text, GError **error) {
    if (!text || !*text || read_attributes(node, text, error))
        return true;
    g_prefix_error(error, "node '%s' (%s): ", node->name, node->op);
    return false;
}
