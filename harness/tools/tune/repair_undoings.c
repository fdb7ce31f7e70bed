/* What undoing each culprit entails, and which cannot be undone. */
#include <math.h>

#include "harness/tools/tune/repair.h"
#include "harness/verdict/causes.h"

/* Runtimes carry quantizers across these. */
static const QcTraits HANDS_ON = QC_OP_MOVER | QC_OP_PICK | QC_OP_CLAMP;

static int origin_of(const QcGraph *graph, int value) {
    while (qc_node_has(qc_graph_producer(graph, value), HANDS_ON))
        value = qc_graph_producer(graph, value)->inputs[0];
    return value;
}

static bool is_static_quantizer(const QcNode *node) {
    return qc_node_has(node, QC_OP_QUANTIZE) && node->n_outputs == 1;
}

static void fix(QcRepair *repair, int culprit) {
    if (culprit != QC_NONE)
        repair->undoings[culprit].fixed = true;
}

/* Whoever calls the file hands it integers, or expects them. */
static void fix_integer_ends(QcRepair *repair) {
    const QcGraph *graph = repair->culprits->graph, *model = repair->job->model;
    for (const QcEnd *end = repair->outputs; end < repair->outputs + model->n_outputs; end++)
        if (end->qparams.dtype != QC_UNDEFINED)
            fix(repair, qc_culprit_of(repair->culprits, origin_of(graph, graph->outputs[end->index])));
    for (const QcEnd *end = repair->inputs; end < repair->inputs + model->n_inputs; end++)
        for (int n = 0; end->qparams.dtype != QC_UNDEFINED && n < graph->n_nodes; n++)
            if (is_static_quantizer(graph->nodes[n]) &&
                origin_of(graph, graph->nodes[n]->inputs[0]) == graph->inputs[end->index])
                fix(repair, repair->culprits->roles[n].culprit);
}

/* The float model's weights have no place in a network that was trained further. */
static void fix_retrained_weights(QcRepair *repair) {
    bool retrained = qc_has_finding(repair->start, &QC_WEIGHTS_DIFFER);
    for (int c = 0; retrained && c < repair->culprits->count; c++)
        repair->undoings[c].fixed |= repair->culprits->at[c].kind == QC_CULPRIT_WEIGHTS;
}

static int quantizer_after(const QcCulprits *culprits, const QcReaders *readers, int value) {
    const QcGraph *graph = culprits->graph;
    for (int reader; (reader = qc_readers_sole(readers, value)) != QC_NONE;) {
        const QcNode *node = graph->nodes[reader];
        if (is_static_quantizer(node))
            return culprits->roles[reader].culprit;
        if (!qc_node_has(node, HANDS_ON))
            break;
        value = node->outputs[0];
    }
    return QC_NONE;
}

/* ONNX Runtime quantizes float weights anew if their layer stands between quantizers, so one of those goes
 * too. */
static void find_companion(QcRepair *repair, const QcReaders *readers, const QcNode *layer) {
    const QcCulprits *culprits = repair->culprits;
    int weights = qc_culprit_of(culprits, layer->inputs[1]),
        before = qc_culprit_of(culprits, origin_of(culprits->graph, layer->inputs[0])),
        after = quantizer_after(culprits, readers, layer->outputs[0]);
    if (weights == QC_NONE || before == QC_NONE || after == QC_NONE ||
        culprits->at[weights].kind != QC_CULPRIT_WEIGHTS)
        return;
    QcUndoing *undoing = &repair->undoings[weights];
    undoing->companion = repair->undoings[after].fixed ? before : after;
    undoing->unless = before;
    undoing->fixed |= repair->undoings[undoing->companion].fixed;
}

static void touch(QcRepair *repair, int culprit, const QcNode *node) {
    const QcNodeCheck *owner = culprit != QC_NONE && node && !qc_node_has(node, QC_OP_QDQ | QC_OP_MEASURE)
                                   ? qc_culprits_owner(repair->check, node)
                                   : NULL;
    if (owner)
        g_array_append_val(repair->undoings[culprit].segments, owner->segment->index);
}

static void find_segments(QcRepair *repair, int n) {
    const QcCulprits *culprits = repair->culprits;
    const QcNode *node = culprits->graph->nodes[n];
    if (is_static_quantizer(node))
        touch(repair, culprits->roles[n].culprit, qc_graph_producer(culprits->graph, node->inputs[0]));
    for (int i = 0; i < node->n_inputs; i++)
        touch(repair, qc_culprit_of(culprits, node->inputs[i]), node);
    for (int i = 0; i < node->n_outputs; i++)
        touch(repair, qc_culprit_of(culprits, node->outputs[i]), node);
}

void qc_find_undoings(QcRepair *repair) {
    const QcGraph *graph = repair->culprits->graph;
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    repair->undoings = g_new0(QcUndoing, repair->culprits->count);
    for (int c = 0; c < repair->culprits->count; c++)
        repair->undoings[c] =
            (QcUndoing){false, QC_NONE, QC_NONE, g_array_new(FALSE, FALSE, sizeof(int)), NAN};
    fix_integer_ends(repair);
    fix_retrained_weights(repair);
    for (int n = 0; n < graph->n_nodes; n++) {
        if (qc_node_has(graph->nodes[n], QC_OP_LAYER))
            find_companion(repair, readers, graph->nodes[n]);
        find_segments(repair, n);
    }
}

/* A node that computes in float32 has no use for parameters in float16. Says whether that undid one more. */
static bool widen_parameters(const QcCulprits *culprits, const QcNode *node, bool *undone) {
    bool widened = false, more = false;
    for (int i = 0; i < node->n_inputs + node->n_outputs; i++) {
        int value = i < node->n_inputs ? node->inputs[i] : node->outputs[i - node->n_inputs];
        widened |= value != QC_NONE && culprits->values[value].culprit != QC_NONE &&
                   undone[culprits->values[value].culprit];
    }
    for (int i = 0; widened && i < node->n_inputs; i++) {
        if (!qc_graph_constant(culprits->graph, node->inputs[i]) ||
            !culprits->values[node->inputs[i]].original)
            continue;
        more |= !undone[culprits->values[node->inputs[i]].culprit];
        undone[culprits->values[node->inputs[i]].culprit] = true;
    }
    return more;
}

bool *qc_with_companions(const QcRepair *repair, const bool *chosen) {
    bool *undone = g_memdup2(chosen, repair->culprits->count);
    for (int c = 0; c < repair->culprits->count; c++) {
        const QcUndoing *undoing = &repair->undoings[c];
        if (chosen[c] && undoing->companion != QC_NONE && !undone[undoing->unless])
            undone[undoing->companion] = true;
    }
    for (bool more = repair->culprits->has_casts; more;) {
        more = false;
        for (int n = 0; n < repair->culprits->graph->n_nodes; n++)
            more |= widen_parameters(repair->culprits, repair->culprits->graph->nodes[n], undone);
    }
    return undone;
}

bool *qc_floated_segments(const QcRepair *repair, const bool *undone) {
    bool *floated = g_new0(bool, repair->check->n_nodes + 1);
    for (int c = 0; c < repair->culprits->count; c++)
        for (guint i = 0; undone[c] && i < repair->undoings[c].segments->len; i++)
            floated[g_array_index(repair->undoings[c].segments, int, i)] = true;
    return floated;
}

/* A layer that has lost a quantizer at either side computes in float, even with its weights still rounded. */
double qc_repair_int8_percent(const QcRepair *repair, const bool *undone) {
    const QcCheck *check = repair->check;
    g_autofree bool *casts = g_new(bool, repair->culprits->count);
    for (int c = 0; c < repair->culprits->count; c++)
        casts[c] = repair->culprits->at[c].kind == QC_CULPRIT_CAST;
    g_autofree bool *floated = qc_floated_segments(repair, undone),
                    *narrow = qc_floated_segments(repair, casts);
    double work = 0, kept_work = 0, kept_nodes = 0;
    for (int n = 0; n < check->n_nodes; n++) {
        const QcNodeResult *row = check->nodes[n].row;
        bool kept = (row->quantized || narrow[n]) && !floated[n];
        work += row->multiply_adds;
        kept_work += kept ? row->multiply_adds : 0;
        kept_nodes += kept;
    }
    /* A model without layers is counted in nodes. */
    return 100 * (work > 0 ? kept_work / work : kept_nodes / check->n_nodes);
}
