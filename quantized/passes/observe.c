/* Places the observers. First it decides which groups are quantized and which tensors share qparams; then it
 * rewrites. A quantized group's output is observed for every reader. A float tensor is observed only for its
 * quantized readers, so that float nodes pass full precision to one another. */
#include "quantized/passes.h"

typedef struct {
    const QcScheme *scheme; /* NULL if the tensor stays float */
    const QcOperatorRule *fixed;
    bool for_every_reader;
    int leader; /* of the tensors that share its qparams */
    int slot, observed;
} Tensor;

typedef struct {
    const QcGraph *graph;
    const bool *is_data;
    Tensor *tensors;
    QcObserved *result;
} Placement;

static int leader_of(Tensor *tensors, int value) {
    while (tensors[value].leader != value)
        value = tensors[value].leader = tensors[tensors[value].leader].leader;
    return value;
}

static bool is_activation(const Placement *placement, int value) {
    return value != QC_NONE && placement->is_data[value] && placement->graph->values[value]->dtype == QC_F32;
}

static bool is_operand(const Placement *placement, const QcOperatorRule *rule, const QcNode *node,
                       int index) {
    return (index == 0 || (rule->every_operand && (index == 1 || qc_node_is(node, "Concat")))) &&
           is_activation(placement, node->inputs[index]);
}

/* Fixed qparams pass on only if every operand has them; otherwise that operand is requantized. */
static void share_qparams(Placement *placement, const QcOperatorRule *rule, const QcNode *node, int output) {
    Tensor *tensors = placement->tensors;
    const QcOperatorRule *fixed = tensors[node->inputs[0]].fixed;
    for (int i = 1; rule->every_operand && i < node->n_inputs; i++)
        if (tensors[node->inputs[i]].fixed != fixed)
            fixed = NULL;
    tensors[output].fixed = fixed;
    for (int i = 0; i < node->n_inputs; i++) {
        if (!is_operand(placement, rule, node, i) || tensors[node->inputs[i]].fixed != fixed)
            continue;
        int a = leader_of(tensors, node->inputs[i]), b = leader_of(tensors, output);
        if (b == output)
            tensors[b].leader = a;
        else
            tensors[a].leader = b;
    }
}

static void place_group(Placement *placement, int first, int end, const QcOperatorRule *rule,
                        const QcQconfig *qconfig) {
    const QcGraph *graph = placement->graph;
    for (int n = first; n < end; n++) {
        const QcNode *node = graph->nodes[n];
        g_hash_table_insert(placement->result->qconfigs, g_strdup(node->name), (void *)qconfig);
        for (int i = 0; i < node->n_inputs; i++) {
            int value = node->inputs[i];
            if (is_operand(placement, rule, node, i) && graph->values[value]->producer < first &&
                !placement->tensors[value].scheme)
                placement->tensors[value].scheme = &qconfig->activation;
        }
    }
    const QcNode *last = graph->nodes[end - 1];
    for (int i = 0; i < last->n_outputs; i++) {
        if (!is_activation(placement, last->outputs[i]))
            continue;
        Tensor *output = &placement->tensors[last->outputs[i]];
        output->scheme = &qconfig->activation;
        output->for_every_reader = true;
        output->fixed = rule->output == QC_OUTPUT_FIXED ? rule : NULL;
        /* One moving average over unlike tensors would keep the range of the first, and clip the others. */
        bool averages_unlike =
            rule->every_operand && qconfig->activation.observer == QC_OBSERVER_MOVING_AVERAGE;
        if (rule->output == QC_OUTPUT_SHARED && !averages_unlike)
            share_qparams(placement, rule, last, last->outputs[i]);
    }
}

static void place_all(Placement *placement, const QcAssignment *assignment, const QcBackend *backend) {
    const QcGraph *graph = placement->graph;
    for (int first = 0, end = 0; first < graph->n_nodes; first = end) {
        end = qc_graph_group_end(graph, first);
        const QcNode *head = graph->nodes[first];
        const QcOperatorRule *rule = qc_backend_rule(backend, head);
        const QcQconfig *qconfig = qc_assigned_qconfig(assignment, head->name);
        if (rule && qconfig && is_activation(placement, head->outputs[0]) &&
            (rule->every_operand || is_activation(placement, head->inputs[0])))
            place_group(placement, first, end, rule, qconfig);
    }
}

static int slot_of(Placement *placement, int value) {
    Tensor *leader = &placement->tensors[leader_of(placement->tensors, value)];
    if (leader->slot == QC_NONE) {
        g_assert(leader->scheme);
        QcDtype dtype = leader->scheme->dtype;
        QcSlot slot = {.qparams = {dtype, 1, 0}};
        if (leader->fixed)
            slot.qparams = (QcQparams){dtype, leader->fixed->scale,
                                       leader->fixed->zero_point + (int)qc_format(dtype)->min};
        else
            slot.observer = qc_observer_new(leader->scheme);
        leader->slot = (int)placement->result->slots->len;
        g_array_append_val(placement->result->slots, slot);
    }
    return leader->slot;
}

static void add_observer(Placement *placement, int value) {
    if (value == QC_NONE || !placement->tensors[value].scheme)
        return;
    QcGraph *graph = placement->result->graph;
    const Tensor *leader = &placement->tensors[leader_of(placement->tensors, value)];
    g_autofree char *name = g_strconcat(graph->values[value]->name, "_observed", NULL);
    QcNode *node = qc_graph_apply(graph, QC_OBSERVE_OP, name, QC_IDS(value));
    qc_node_set_string(node, "observer",
                       leader->fixed ? "fixed" : QC_OBSERVER_NAMES[leader->scheme->observer]);
    qc_node_set_int(node, "slot", slot_of(placement, value));
    graph->values[node->outputs[0]]->dtype = QC_F32;
    graph->values[node->outputs[0]]->shape = graph->values[value]->shape;
    placement->tensors[value].observed = node->outputs[0];
}

static void rewrite(Placement *placement) {
    const QcGraph *graph = placement->graph;
    for (int i = 0; i < graph->n_inputs; i++)
        add_observer(placement, graph->inputs[i]);
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = qc_graph_copy_node(placement->result->graph, graph->nodes[n]);
        bool quantized = g_hash_table_contains(placement->result->qconfigs, node->name);
        for (int i = 0; i < node->n_inputs; i++) {
            if (node->inputs[i] == QC_NONE)
                continue;
            const Tensor *input = &placement->tensors[node->inputs[i]];
            if (input->scheme && (quantized || input->for_every_reader))
                node->inputs[i] = input->observed;
        }
        for (int i = 0; i < node->n_outputs; i++)
            add_observer(placement, node->outputs[i]);
    }
}

static void clear_slot(void *slot) {
    qc_observer_free(((QcSlot *)slot)->observer);
}

QcObserved *qc_observe(const QcGraph *fused, const QcAssignment *assignment, const QcBackend *backend) {
    QcObserved *observed = g_new(QcObserved, 1);
    *observed = (QcObserved){qc_graph_copy_values(fused), g_array_new(FALSE, FALSE, sizeof(QcSlot)),
                             g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    g_array_set_clear_func(observed->slots, clear_slot);
    g_autofree bool *is_data = qc_graph_data_values(fused);
    g_autofree Tensor *tensors = g_new0(Tensor, fused->n_values + 1);
    for (int value = 0; value < fused->n_values; value++)
        tensors[value] = (Tensor){.leader = value, .slot = QC_NONE, .observed = QC_NONE};
    Placement placement = {fused, is_data, tensors, observed};
    place_all(&placement, assignment, backend);
    rewrite(&placement);
    /* Not pruned: nothing reads the observer of a graph output. */
    g_assert(qc_graph_verify(observed->graph, NULL));
    return observed;
}

void qc_observed_free(QcObserved *observed) {
    if (!observed)
        return;
    qc_graph_free(observed->graph);
    g_array_unref(observed->slots);
    g_hash_table_unref(observed->qconfigs);
    g_free(observed);
}

QcSlot *qc_observed_slot(const QcObserved *observed, const QcNode *node) {
    if (!qc_node_is(node, QC_OBSERVE_OP))
        return NULL;
    return &g_array_index(observed->slots, QcSlot, qc_node_int(node, "slot", 0));
}

typedef struct {
    QcObserved *observed;
    const QcPlan *plan;
} Calibration;

static bool feed_observer(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    const Calibration *calibration = data;
    const QcStep *step = &calibration->plan->steps[index];
    const QcSlot *slot = qc_observed_slot(calibration->observed, step->body->nodes[0]);
    if (slot && slot->observer)
        qc_observer_see(slot->observer, values->at[step->inputs[0]]);
    return true;
}

bool qc_calibrate(QcObserved *observed, const QcPlan *plan, QcTensor *const *inputs, GError **error) {
    Calibration calibration = {observed, plan};
    g_autoptr(QcFrame) values =
        qc_plan_run(plan, inputs, (QcRunOptions){.visit = feed_observer, .data = &calibration}, error);
    return values != NULL;
}

void qc_collect_qparams(QcObserved *observed) {
    for (guint i = 0; i < observed->slots->len; i++) {
        QcSlot *slot = &g_array_index(observed->slots, QcSlot, i);
        if (slot->observer)
            slot->qparams = qc_observer_qparams(slot->observer);
    }
}
