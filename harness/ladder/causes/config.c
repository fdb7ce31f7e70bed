/* The config rung: did each node get the qconfig and the fusion that the rules imply? */
#include <math.h>
#include <string.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_QCONFIG_CONFLICT = {
    "qconfig-conflict",
    "config",
    QC_MISTAKE,
    "nodes that the backend would fuse have different qconfigs",
    "A fused node has one qconfig, so nodes whose qconfigs differ in some field run apart, with a "
    "requantization between them. Qconfigs are compared by value, after defaults are filled in.",
    "give every node of the group the same qconfig",
};

const QcCause QC_FUSION_MISSED = {
    "fusion-missed",
    "config",
    QC_MISTAKE,
    "a group that the backend can fuse was left apart",
    "The backend's pattern matches and the nodes' qconfigs are equal in every field, yet they run apart. The "
    "extra quantizer between them costs precision: before a ReLU, half its levels go to values that are then "
    "dropped. In another tool's model this is a warning.",
    "compare qconfigs by value, not by identity, when deciding whether to fuse",
};

const QcCause QC_QCONFIG_UNUSED = {
    "qconfig-unused",
    "config",
    QC_REMARK,
    "a qconfig rule matches no node",
    "An op type, a name or a float_from entry matches nothing, so it has no effect. It is usually a slip in "
    "the spelling.",
    "`qcheck graph SUITE` prints the names and op types",
};

const QcCause QC_NOT_QUANTIZED = {
    "not-quantized",
    "config",
    QC_REMARK,
    "a node that was asked to be quantized is float",
    "A rule names the node, or it is a layer with weights, and it runs in float all the same. The backend "
    "may lack an integer form of the operator, or the node may handle an attention mask, which no integer "
    "range can hold.",
    "to leave it float on purpose, give it the qconfig null",
};

static void report_conflict(QcCheck *check, const QcMatch *match) {
    const QcGraph *source = check->pipeline->source;
    const QcNode *head = source->nodes[match->nodes[0]],
                 *last = source->nodes[match->nodes[match->count - 1]];
    QcObservation *seen =
        qc_report(check, NULL, &QC_QCONFIG_CONFLICT,
                  "these nodes have different qconfigs, so they were not fused to %s", match->op);
    GString *ops = g_string_new(NULL);
    json_t *fields = json_array();
    seen->account->tensor = g_strdup(source->values[last->outputs[0]]->name);
    g_strfreev(seen->account->nodes);
    seen->account->nodes = g_new0(char *, match->count + 1);
    for (int i = 0; i < match->count; i++) {
        const QcNode *node = source->nodes[match->nodes[i]];
        g_autoptr(GPtrArray) differences =
            qc_qconfig_differences(qc_assigned_qconfig(check->pipeline->assignment, head->name),
                                   qc_assigned_qconfig(check->pipeline->assignment, node->name));
        seen->account->nodes[i] = g_strdup(node->name);
        g_string_append_printf(ops, "%s%s", i ? " + " : "", node->op);
        for (guint d = 0; d < differences->len; d++) {
            qc_detail(seen, "%s and %s differ in %s", head->name, node->name, (char *)differences->pdata[d]);
            json_array_append_new(fields, json_string(differences->pdata[d]));
        }
    }
    seen->account->ops = g_string_free(ops, FALSE);
    json_object_set_new(seen->account->evidence, "differences", fields);
}

static void check_unused_rules(QcCheck *check) {
    static const char *const KEYS[] = {"global", "op_type", "name", "float_from"};
    const GPtrArray *rules = check->job->suite->rules;
    for (guint i = 0; i < rules->len; i++) {
        const QcRule *rule = rules->pdata[i];
        if (rule->pattern && !qc_assignment_used(check->pipeline->assignment, rule))
            qc_report(check, NULL, &QC_QCONFIG_UNUSED, "the rule %s: %s matches no node", KEYS[rule->kind],
                      rule->pattern);
    }
}

static void check_own_node_quantized(QcCheck *check, QcNodeCheck *node) {
    const QcGraph *source = node->segment->source;
    for (int n = 0; n < source->n_nodes; n++) {
        const QcNode *asked = source->nodes[n];
        const QcRule *rule = qc_assigned_rule(check->pipeline->assignment, asked->name);
        if (g_hash_table_contains(check->pipeline->masked, asked->name)) {
            qc_report(check, node, &QC_NOT_QUANTIZED,
                      "the node handles an attention mask, which no integer range holds, so it stays float");
            return;
        }
        bool by_operator = rule && rule->kind == QC_RULE_OP_TYPE;
        bool by_exact_name = rule && rule->kind == QC_RULE_NAME && !strpbrk(rule->pattern, "*?");
        if (rule && rule->qconfig && (by_operator || by_exact_name || qc_is_weighted(source, asked))) {
            qc_report(check, node, &QC_NOT_QUANTIZED,
                      qc_backend_rule(check->pipeline->backend, asked)
                          ? "the %s has a qconfig, and runs in float"
                          : "the %s has a qconfig, and the backend has no integer form of it",
                      asked->op);
            return;
        }
    }
}

/* Nobody stated rules for another tool's model. A float layer stands out if others of its op are
 * quantized. */
static void check_foreign_nodes_quantized(QcCheck *check) {
    g_autoptr(GHashTable) quantized_ops = g_hash_table_new(NULL, NULL);
    for (int pass = 0; pass < 2; pass++) {
        for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
            void *op =
                qc_count_layers(node->segment->source) > 0 && qc_count_layers(node->segment->subject) > 0
                    ? (void *)node->segment->source->nodes[0]->op
                    : NULL;
            if (op && node->row->quantized)
                g_hash_table_add(quantized_ops, op);
            else if (op && pass == 1 && g_hash_table_contains(quantized_ops, op))
                qc_help(qc_report(check, node, &QC_NOT_QUANTIZED,
                                  "this %s is float, and others are quantized", (char *)op),
                        "nothing to do, if it was excluded on purpose");
        }
    }
}

void qc_check_rules(QcCheck *check) {
    if (check->pipeline->foreign) {
        check_foreign_nodes_quantized(check);
        return;
    }
    for (guint i = 0; i < check->pipeline->conflicts->len; i++)
        report_conflict(check, &g_array_index(check->pipeline->conflicts, QcMatch, i));
    check_unused_rules(check);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (!node->row->quantized)
            check_own_node_quantized(check, node);
}

/* The reference's one step for this node, if it fuses several source nodes. */
static const QcStep *fused_step(const QcCheck *check, const QcSegment *segment) {
    if (segment->reference_steps->len != 1 || segment->source->n_nodes < 2)
        return NULL;
    return &check->pipeline->reference_plan->steps[g_array_index(segment->reference_steps, int, 0)];
}

static bool runs_apart(const QcGraph *fused) {
    return fused->n_nodes > 0 && qc_graph_group_end(fused, 0) < fused->n_nodes;
}

/* A layer that rounds its own input, as a dynamic one does, is fused all the same. So is one between
 * Reshapes. */
static bool quantizes_between(const QcGraph *subject) {
    bool quantized = false;
    for (int n = 0; n < subject->n_nodes; n++) {
        const QcNode *node = subject->nodes[n], *before = qc_graph_producer(subject, qc_node_input(node, 0));
        if (quantized && !qc_node_has(node, QC_OP_QDQ | QC_OP_MOVER))
            return true;
        quantized |= qc_node_has(node, QC_OP_QUANTIZE) && before &&
                     !qc_node_has(before, QC_OP_QDQ | QC_OP_CAST | QC_OP_MOVER);
    }
    return false;
}

void qc_check_fusion_missed(QcCheck *check, QcNodeCheck *node) {
    const QcStep *step = fused_step(check, node->segment);
    const QcLossSums *loss = &node->loss;
    bool foreign = check->pipeline->foreign;
    if (!step || !(foreign ? loss->inner > 0 && !node->row->fused && quantizes_between(node->segment->subject)
                           : node->segment->fused && runs_apart(node->segment->fused)))
        return;
    QcObservation *seen = qc_report(check, node, &QC_FUSION_MISSED,
                                    "these nodes run apart, and the %s backend fuses them to %s",
                                    check->pipeline->backend->name, step->op);
    if (foreign) {
        seen->kind = QC_REMARK;
        qc_help(seen,
                "fuse the float model before quantizing it, so that no quantizer lands between these nodes");
    } else {
        qc_detail(seen, "their qconfigs are equal in every field: %s", node->row->qconfig);
    }
    if (loss->inner > 0 || loss->if_fused < loss->total) {
        double apart = qc_sqnr_db(loss->signal, loss->total),
               fused = qc_sqnr_db(loss->signal, loss->if_fused);
        qc_detail(seen,
                  "the extra requantization costs %.1f dB: the shadow output has %.1f dB, and a "
                  "fused replay %.1f dB",
                  fused - apart, apart, fused);
        qc_figure(seen, "cost_db", fused - apart);
        /* It is ranked below a ruined range, however much it costs. */
        seen->account->impact = fmin(fmax(loss->total - loss->if_fused, 0) / loss->signal, 1e-3);
    }
}
