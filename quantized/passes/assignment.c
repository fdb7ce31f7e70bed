#include "quantized/passes/assignment.h"

#include "quantized/passes/spelled_norm.h"

struct QcAssignment {
    GHashTable *rule_of_node; /* by name */
    GHashTable *used_rules;
};

static const QcRule LEFT_FLOAT = {QC_RULE_FLOAT_FROM};

/* PyTorch's names serve too, and case does not count: ReLU is Relu. */
static bool has_op_type(const QcGraph *graph, const QcNode *node, const char *type) {
    static const char *const ALIASES[][2] = {
        {"BatchNorm", "BatchNormalization"}, {"LayerNorm", "LayerNormalization"}, {"ReLU6", "Clip"}};
    for (size_t i = 0; i < G_N_ELEMENTS(ALIASES); i++)
        if (g_ascii_strcasecmp(type, ALIASES[i][0]) == 0)
            type = ALIASES[i][1];
    return g_ascii_strcasecmp(type, "Linear") == 0 ? qc_is_linear(graph, node)
                                                   : g_ascii_strcasecmp(type, node->op) == 0;
}

bool qc_node_matches(const QcGraph *graph, const QcNode *node, const char *glob) {
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE &&
            g_pattern_match_simple(glob, graph->values[node->outputs[i]]->name))
            return true;
    return g_pattern_match_simple(glob, node->name);
}

/* A MatMul and the Add of its bias are one operator, which has the MatMul's type and both their names. */
static const QcRule *choose_rule(QcAssignment *assignment, const GPtrArray *rules, const QcGraph *graph,
                                 const QcNode *node, const QcNode *bias_add) {
    const QcRule *chosen = NULL;
    for (guint r = 0; r < rules->len; r++) {
        const QcRule *rule = rules->pdata[r];
        bool matches = rule->kind == QC_RULE_GLOBAL ||
                       (rule->kind == QC_RULE_OP_TYPE
                            ? has_op_type(graph, node, rule->pattern)
                            : qc_node_matches(graph, node, rule->pattern) ||
                                  (bias_add && qc_node_matches(graph, bias_add, rule->pattern)));
        if (matches)
            g_hash_table_add(assignment->used_rules, (void *)rule);
        if (matches && (!chosen || rule->kind >= chosen->kind))
            chosen = rule;
    }
    return chosen;
}

static void mark_float_inputs(QcAssignment *assignment, const GPtrArray *rules, const QcGraph *graph,
                              bool *stays_float) {
    for (guint r = 0; r < rules->len; r++) {
        const QcRule *rule = rules->pdata[r];
        for (int i = 0; rule->kind == QC_RULE_FLOAT_FROM && i < graph->n_inputs; i++) {
            if (g_pattern_match_simple(rule->pattern, graph->values[graph->inputs[i]]->name)) {
                stays_float[graph->inputs[i]] = true;
                g_hash_table_add(assignment->used_rules, (void *)rule);
            }
        }
    }
}

static bool is_cut_off(const QcAssignment *assignment, const QcNode *node, const bool *stays_float) {
    const QcRule *rule = qc_assigned_rule(assignment, node->name);
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE && stays_float[node->inputs[i]])
            return true;
    return rule && rule->kind == QC_RULE_FLOAT_FROM;
}

/* Spreads by whole groups, so that the boundary never splits one. */
static void spread_float_from(QcAssignment *assignment, const GPtrArray *rules, const QcGraph *graph,
                              const QcBackend *backend) {
    g_autofree bool *stays_float = g_new0(bool, graph->n_values + 1);
    g_autoptr(GArray) matches = qc_fusion_match(graph, backend->patterns, NULL, NULL);
    mark_float_inputs(assignment, rules, graph, stays_float);
    for (guint m = 0; m < matches->len; m++) {
        const QcMatch *match = &g_array_index(matches, QcMatch, m);
        bool cut_off = false;
        for (int i = 0; i < match->count; i++)
            cut_off |= is_cut_off(assignment, graph->nodes[match->nodes[i]], stays_float);
        for (int i = 0; cut_off && i < match->count; i++) {
            const QcNode *node = graph->nodes[match->nodes[i]];
            qc_assignment_leave_float(assignment, node->name);
            for (int o = 0; o < node->n_outputs; o++)
                if (node->outputs[o] != QC_NONE && !qc_node_has(node, QC_OP_MEASURE))
                    stays_float[node->outputs[o]] = true;
        }
    }
}

/* Eight bits cannot hold a square, so a norm's insides are quantized only if a rule names them. */
static void spare_spelled_norms(QcAssignment *assignment, const QcGraph *graph) {
    g_autofree bool *in_norm = qc_spelled_norm_nodes(graph);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcRule *rule = qc_assigned_rule(assignment, graph->nodes[n]->name);
        if (in_norm[n] && rule && rule->kind == QC_RULE_GLOBAL)
            qc_assignment_leave_float(assignment, graph->nodes[n]->name);
    }
}

QcAssignment *qc_assignment_new(const QcGraph *source, const GPtrArray *rules, const QcBackend *backend) {
    QcAssignment *assignment = g_new(QcAssignment, 1);
    assignment->rule_of_node = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    assignment->used_rules = g_hash_table_new(NULL, NULL);
    g_autoptr(QcReaders) readers = qc_readers_new(source);
    for (int n = 0; n < source->n_nodes; n++) {
        const QcNode *node = source->nodes[n];
        if (g_hash_table_contains(assignment->rule_of_node, node->name))
            continue;
        int bias = qc_linear_bias_node(source, readers, node);
        const QcNode *bias_add = bias == QC_NONE ? NULL : source->nodes[bias];
        const QcRule *rule = choose_rule(assignment, rules, source, node, bias_add);
        g_hash_table_insert(assignment->rule_of_node, g_strdup(node->name), (void *)rule);
        if (bias_add)
            g_hash_table_insert(assignment->rule_of_node, g_strdup(bias_add->name), (void *)rule);
    }
    spread_float_from(assignment, rules, source, backend);
    spare_spelled_norms(assignment, source);
    return assignment;
}

void qc_assignment_free(QcAssignment *assignment) {
    if (!assignment)
        return;
    g_hash_table_unref(assignment->rule_of_node);
    g_hash_table_unref(assignment->used_rules);
    g_free(assignment);
}

const QcRule *qc_assigned_rule(const QcAssignment *assignment, const char *node) {
    return g_hash_table_lookup(assignment->rule_of_node, node);
}

const QcQconfig *qc_assigned_qconfig(const QcAssignment *assignment, const char *node) {
    const QcRule *rule = qc_assigned_rule(assignment, node);
    return rule ? rule->qconfig : NULL;
}

void qc_assignment_leave_float(QcAssignment *assignment, const char *node) {
    g_hash_table_insert(assignment->rule_of_node, g_strdup(node), (void *)&LEFT_FLOAT);
}

bool qc_assignment_used(const QcAssignment *assignment, const QcRule *rule) {
    return g_hash_table_contains(assignment->used_rules, rule);
}
