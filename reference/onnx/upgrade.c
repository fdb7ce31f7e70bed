/* Takes each node through the rule for its operator and opset, so that the graph means at QC_OPSET what the
 * file meant. A node with no rule stays as it is. */
#include <string.h>

#include "reference/onnx/expansion.h"
#include "reference/onnx/model.h"
#include "reference/ops.h"
#include "reference/ops/op.h"
#include "reference/passes.h"

static const QcExpansionRule *find_rule(const QcNode *node, int64_t opset) {
    const QcExpansionRule *const tables[] = {
        QC_OPSET_RULES,  QC_RUNTIME_RULES, QC_ATTENTION_RULES, QC_GROUP_ATTENTION_RULES,
        QC_ROTARY_RULES, QC_SELECT_RULES,  QC_BLOCK_RULES};
    for (size_t t = 0; t < G_N_ELEMENTS(tables); t++)
        for (const QcExpansionRule *rule = tables[t]; rule->ops; rule++)
            if (opset >= rule->since && (!rule->until || opset < rule->until) &&
                qc_node_is_any(node, rule->ops))
                return rule;
    return NULL;
}

/* In text, `alpha = 2` is an integer, which an operator that asks for a float would take as absent. */
static void mend_float_attributes(QcNode *node) {
    static const char *const FLOATS[] = {"alpha",
                                         "beta",
                                         "gamma",
                                         "bias",
                                         "lambd",
                                         "epsilon",
                                         "momentum",
                                         "min",
                                         "max",
                                         "ratio",
                                         "scale",
                                         "softcap",
                                         "mask_filter_value",
                                         "cubic_coeff_a",
                                         "extrapolation_value",
                                         "value_float",
                                         "value_floats",
                                         "scales",
                                         "activation_params",
                                         NULL};
    for (int i = 0; i < node->n_attributes; i++) {
        QcAttribute *attribute = &node->attributes[i];
        bool is_integer = attribute->kind == QC_ATTR_INT || attribute->kind == QC_ATTR_INTS;
        if (!is_integer || !g_strv_contains(FLOATS, attribute->name) || qc_node_is(node, "qcheck.Observe"))
            continue;
        g_autoptr(QcTensor) integers = attribute->tensor;
        attribute->tensor = qc_tensor_cast(integers, QC_F32);
        attribute->kind = attribute->kind == QC_ATTR_INT ? QC_ATTR_FLOAT : QC_ATTR_FLOATS;
    }
}

/* Attributes that QC_OPSET lacks, and that change nothing for the element types that we have. */
static void drop_idle_attributes(QcNode *node, int64_t opset) {
    if (opset < 7) {
        qc_node_remove_attribute(node, "consumed_inputs");
        qc_node_remove_attribute(node, "is_test");
        qc_node_remove_attribute(node, "broadcast");
    }
    if (qc_node_is_any(node, "Cast CastLike"))
        qc_node_remove_attribute(node, "round_mode");
    /* ONNX leaves names with two leading underscores to tools, for their own notes. */
    for (int i = node->n_attributes - 1; i >= 0; i--)
        if (g_str_has_prefix(node->attributes[i].name, "__"))
            qc_node_remove_attribute(node, node->attributes[i].name);
}

static bool upgrade_node(QcExpansion *e, QcNode *node) {
    mend_float_attributes(node);
    drop_idle_attributes(node, e->opset);
    e->node = node;
    int first = e->graph->n_nodes;
    const QcExpansionRule *rule = find_rule(node, e->opset);
    if (!rule)
        qc_graph_copy_node(e->graph, node);
    else if (!rule->expand(e))
        return false;
    if (e->graph->n_nodes > QC_MAX_NODES)
        return qc_fail_as(e->error, QC_ERROR_LIMIT,
                          "spelled in standard operators, the model is past the limit of %d nodes",
                          QC_MAX_NODES);
    for (int n = first; n < e->graph->n_nodes; n++)
        if (!qc_operator_check_attributes(e->graph->nodes[n], e->error))
            return false;
    return true;
}

static void forget_inferred_types(QcGraph *graph) {
    for (int id = 0; id < graph->n_values; id++) {
        QcValue *value = graph->values[id];
        if (value->producer != QC_NONE)
            *value = (QcValue){.name = value->name, .shape.rank = QC_UNKNOWN, .producer = value->producer};
    }
}

/* The operators that cannot run, so that one message can list them all. */
typedef struct {
    GHashTable *seen; /* by op and reason */
    GString *list;
    bool fatal; /* a rule has refused its node */
} Refusals;

static void clear_refusals(Refusals *refusals) {
    g_hash_table_unref(refusals->seen);
    g_string_free(refusals->list, TRUE);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Refusals, clear_refusals)

static void list_refusal(Refusals *refusals, const QcNode *node, const char *reason) {
    if (g_hash_table_add(refusals->seen, g_strconcat(node->op, " ", reason, NULL)))
        g_string_append_printf(refusals->list, "%s%s (node '%s'%s%s)", refusals->list->len ? ", " : "",
                               node->op, node->name, reason ? ": " : "", reason ? reason : "");
}

/* Goes on past what is unsupported. An unknown operator alone is no error yet: no output may need it. */
static bool upgrade_or_list(QcExpansion *e, QcNode *node, Refusals *refusals, GError **error) {
    g_autoptr(GError) problem = NULL;
    e->error = &problem;
    e->lacks_type = false;
    bool upgraded = upgrade_node(e, node);
    e->error = NULL;
    if (upgraded) {
        if (!qc_operator_find(node->op) && !find_rule(node, e->opset))
            list_refusal(refusals, node, NULL);
        return true;
    }
    bool unsupported = problem->code == QC_ERROR_UNSUPPORTED;
    if (unsupported && !(e->lacks_type && refusals->list->len > 0))
        list_refusal(refusals, node, problem->message);
    refusals->fatal |= unsupported;
    if (!refusals->fatal)
        g_propagate_prefixed_error(error, g_steal_pointer(&problem), "node '%s' (%s): ", node->name,
                                   node->op);
    return refusals->fatal;
}

QcGraph *qc_graph_upgrade(QcGraph *graph, const GArray *opsets, GError **error) {
    g_autoptr(QcGraph) result = qc_graph_copy_values(graph);
    g_auto(Refusals)
        refusals = {g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), g_string_new(NULL)};
    QcExpansion e = {.graph = result};
    for (int n = 0; n < graph->n_nodes && result->n_nodes <= QC_MAX_NODES; n++) {
        QcNode *node = graph->nodes[n];
        e.opset = g_array_index(opsets, int64_t, n);
        if (e.opset == 0 && !strchr(node->op, '.')) {
            qc_fail(error,
                    "the model does not state its opset; it may be cut short, so copy or export it again");
            return NULL;
        }
        if (!upgrade_or_list(&e, node, &refusals, error))
            return NULL;
    }
    if (refusals.fatal) {
        qc_refuse_operators(refusals.list->str, g_hash_table_size(refusals.seen), error);
        return NULL;
    }
    forget_inferred_types(result);
    qc_graph_name_nodes_uniquely(result);
    /* A rule leaves out the outputs that only training has, which fails here if something reads one. */
    return qc_graph_verify(result, error) ? g_steal_pointer(&result) : NULL;
}
