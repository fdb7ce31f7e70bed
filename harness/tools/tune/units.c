/* What can be tuned in a model, and the rules that spell a configuration. */
#include <string.h>

#include "harness/ladder/check/check.h"
#include "harness/tools/tune/tuner.h"

int qc_unit_of(const QcTuner *tuner, const char *node) {
    return GPOINTER_TO_INT(g_hash_table_lookup(tuner->unit_of_node, node)) - 1;
}

/* A rule is a glob over the names of nodes and of tensors alike, so a node's own name may catch others. */
static bool singles_out(const QcTuner *tuner, GHashTable *nodes, const char *glob, int unit) {
    const QcGraph *graph = tuner->job->model;
    if (!g_utf8_validate(glob, -1, NULL))
        return false;
    if (!strpbrk(glob, "*?")) {
        const QcNode *writer = qc_graph_producer(graph, qc_graph_find_value(graph, glob));
        return (!writer || qc_unit_of(tuner, writer->name) == unit) &&
               (!g_hash_table_contains(nodes, glob) || qc_unit_of(tuner, glob) == unit);
    }
    for (int n = 0; n < graph->n_nodes; n++)
        if (qc_unit_of(tuner, graph->nodes[n]->name) != unit && qc_node_matches(graph, graph->nodes[n], glob))
            return false;
    return true;
}

static void find_patterns(QcTuner *tuner) {
    const QcGraph *graph = tuner->job->model;
    g_autoptr(GHashTable) nodes = g_hash_table_new(g_str_hash, g_str_equal);
    for (int n = 0; n < graph->n_nodes; n++)
        g_hash_table_add(nodes, graph->nodes[n]->name);
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        int unit = qc_unit_of(tuner, node->name);
        if (unit == QC_NONE || !tuner->units[unit].patterns)
            continue;
        char *pattern = singles_out(tuner, nodes, node->name, unit) ? node->name : NULL;
        for (int i = 0; !pattern && i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE &&
                singles_out(tuner, nodes, graph->values[node->outputs[i]]->name, unit))
                pattern = graph->values[node->outputs[i]]->name;
        if (pattern)
            g_ptr_array_add(tuner->units[unit].patterns, pattern);
        else
            g_clear_pointer(&tuner->units[unit].patterns, g_ptr_array_unref);
    }
}

void qc_count_work(QcTuner *tuner, const QcFrame *floats, int64_t rows) {
    const QcPlan *plan = tuner->start->reference_plan;
    for (const QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++) {
        double multiply_adds = qc_multiply_adds(step, floats) / (double)rows;
        int unit = qc_unit_of(tuner, step->body->nodes[0]->name);
        tuner->multiply_adds += multiply_adds;
        if (unit == QC_NONE)
            continue;
        tuner->units[unit].multiply_adds = multiply_adds;
        for (int i = 0; i < step->body->n_outputs; i++)
            tuner->units[unit].elements += (double)floats->at[step->outputs[i]]->count / (double)rows;
    }
}

void qc_find_units(QcTuner *tuner) {
    const QcGraph *graph = tuner->start->fused;
    tuner->units = g_new0(QcUnit, graph->n_nodes + 1);
    tuner->unit_of_node = g_hash_table_new(g_str_hash, g_str_equal);
    for (int first = 0, end = 0; first < graph->n_nodes; first = end) {
        end = qc_graph_group_end(graph, first);
        const QcNode *head = graph->nodes[first];
        const QcQconfig *qconfig = g_hash_table_lookup(tuner->start->observed->qconfigs, head->name);
        if (!qconfig)
            continue;
        tuner->units[tuner->n_units++] =
            (QcUnit){first,
                     end,
                     graph->values[graph->nodes[end - 1]->outputs[0]]->name,
                     g_ptr_array_new(),
                     *qconfig,
                     qc_is_weighted(graph, head) && qc_graph_constant(graph, head->inputs[1])};
        for (int n = first; n < end; n++)
            for (char **source = graph->nodes[n]->sources; *source; source++)
                g_hash_table_insert(tuner->unit_of_node, *source, GINT_TO_POINTER(tuner->n_units));
    }
    find_patterns(tuner);
}

static QcQuantizer new_quantizer(const char *tensor, int layer) {
    return (QcQuantizer){tensor, layer, g_array_new(FALSE, FALSE, sizeof(int)),
                         g_array_new(FALSE, FALSE, sizeof(int)), g_array_new(FALSE, FALSE, sizeof(int))};
}

static void add_once(GArray *units, int unit) {
    if (unit != QC_NONE && qc_ids_find((int *)units->data, (int)units->len, unit) == QC_NONE)
        g_array_append_val(units, unit);
}

/* A tensor takes its quantized writer's scheme, or else that of its first quantized reader. */
static void add_tensor(const QcTuner *tuner, QcQuantizer *quantizer, const QcReaders *readers, int value) {
    const QcGraph *graph = tuner->start->fused;
    const QcNode *writer = qc_graph_producer(graph, value);
    int owner = writer ? qc_unit_of(tuner, writer->name) : QC_NONE;
    g_array_append_val(quantizer->values, value);
    add_once(quantizer->units, owner);
    for (int i = readers->first[value]; i < readers->first[value + 1]; i++) {
        int reader = qc_unit_of(tuner, graph->nodes[readers->nodes[i]]->name);
        add_once(quantizer->units, reader);
        owner = owner == QC_NONE ? reader : owner;
    }
    add_once(quantizer->owners, owner);
}

void qc_find_quantizers(QcTuner *tuner) {
    const QcObserved *observed = tuner->start->observed;
    const QcGraph *graph = tuner->start->fused; /* observing keeps its ids */
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    tuner->quantizers = g_new0(QcQuantizer, observed->slots->len + tuner->n_units + 1);
    tuner->n_quantizers = (int)observed->slots->len;
    for (int n = 0; n < observed->graph->n_nodes; n++) {
        const QcNode *node = observed->graph->nodes[n];
        if (!qc_observed_slot(observed, node))
            continue;
        int slot = (int)qc_node_int(node, "slot", 0);
        if (!tuner->quantizers[slot].values)
            tuner->quantizers[slot] = new_quantizer(graph->values[node->inputs[0]]->name, QC_NONE);
        add_tensor(tuner, &tuner->quantizers[slot], readers, node->inputs[0]);
    }
    for (int unit = 0; unit < tuner->n_units; unit++) {
        if (!tuner->units[unit].weighted)
            continue;
        QcQuantizer *quantizer = &tuner->quantizers[tuner->n_quantizers++];
        *quantizer = new_quantizer(tuner->units[unit].tensor, unit);
        add_once(quantizer->units, unit);
        add_once(quantizer->owners, unit);
    }
}

QcChoice *qc_start_choices(const QcTuner *tuner) {
    QcChoice *choices = g_new0(QcChoice, tuner->n_units + 1);
    for (int unit = 0; unit < tuner->n_units; unit++)
        choices[unit].qconfig = tuner->units[unit].start;
    return choices;
}

/* The suite's own rules, and after them a name rule for each node of each unit that changed. */
GPtrArray *qc_choices_rules(const QcTuner *tuner, const QcChoice *choices) {
    const GPtrArray *own = tuner->job->suite->rules;
    GPtrArray *rules = qc_rules_new();
    for (guint i = 0; i < own->len; i++) {
        const QcRule *rule = own->pdata[i];
        qc_rules_add(rules, rule->kind, rule->pattern, rule->qconfig);
    }
    for (int u = 0; u < tuner->n_units; u++) {
        const QcUnit *unit = &tuner->units[u];
        const QcQconfig *qconfig = choices[u].is_float ? NULL : &choices[u].qconfig;
        if (!unit->patterns || qc_qconfig_equal(qconfig, &unit->start))
            continue;
        for (guint i = 0; i < unit->patterns->len; i++)
            qc_rules_add(rules, QC_RULE_NAME, unit->patterns->pdata[i], qconfig);
    }
    return rules;
}

double qc_int8_percent(const QcTuner *tuner, const QcChoice *choices) {
    double kept = 0, all = tuner->multiply_adds > 0 ? tuner->multiply_adds : tuner->n_units;
    /* A model without layers is counted in nodes. */
    for (int unit = 0; unit < tuner->n_units; unit++)
        if (!choices[unit].is_float)
            kept += tuner->multiply_adds > 0 ? tuner->units[unit].multiply_adds : 1;
    return 100 * kept / all;
}

bool qc_keeps_enough_int8(const QcTuner *tuner, const QcChoice *choices) {
    return qc_int8_percent(tuner, choices) >= tuner->min_int8 - 1e-9;
}
