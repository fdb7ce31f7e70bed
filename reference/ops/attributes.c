/* Holds a node's attributes against its operator's row. A kernel would take the default for one that is
 * misspelled, of the wrong kind or of another opset, and so compute what the model's author did not mean. */

#include "reference/ops.h"
#include "reference/ops/op.h"

/* Both by QcAttrKind. */
static const char KIND_LETTERS[] = "ifstIF";
static const char *const KIND_NAMES[] = {"an integer",         "a float",         "a string", "a tensor",
                                         "a list of integers", "a list of floats"};

static bool check_attribute(const QcAttribute *attribute, const char *specified, GError **error) {
    g_auto(GStrv) names = g_strsplit(specified, " ", -1);
    for (char **name = names; *name; name++) {
        char *colon = strchr(*name, ':');
        *colon = '\0';
        ptrdiff_t kind = strchr(KIND_LETTERS, colon[1]) - KIND_LETTERS;
        if (g_str_equal(*name, attribute->name))
            return kind == attribute->kind || qc_fail(error, "`%s` must be %s", *name, KIND_NAMES[kind]);
    }
    g_autofree char *list = g_strjoinv(", ", names);
    return qc_fail(error, "there is no attribute `%s`; at opset %d it has %s", attribute->name, QC_OPSET,
                   *list ? list : "none");
}

bool qc_operator_check_attributes(const QcNode *node, GError **error) {
    const QcOperator *op = qc_operator_find(node->op);
    if (!op || qc_node_is(node, "qcheck.Observe"))
        return true;
    const char *specified = op->attributes ? op->attributes : "";
    for (int i = 0; i < node->n_attributes; i++)
        if (!check_attribute(&node->attributes[i], specified, error))
            return false;
    return true;
}
