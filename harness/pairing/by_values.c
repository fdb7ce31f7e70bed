/* Matches another tool's tensors with the reference's. Converters rename, fuse and fold, so names count for
 * nothing, and ties go by an order that follows from the wiring. The candidate's units are taken in running
 * order, without their quantizers, each fed the reference's own tensors so that no error and no fault reaches
 * it from earlier ones. A unit that is not evidently the same as one of the reference's is then matched with:
 *   1. the unit of its kind that reads the same tensors, if their values agree;
 *   2. a nearby tensor that has its values, as when several nodes were fused into it;
 *   3. a unit whose values it gives when fed that unit's inputs, as when it is miswired;
 *   4. the unit of its kind that reads the same tensors, whatever their values: it holds a fault.
 * Failing all, it is a step of the converter's own, and joins the next segment. A layer is known by its
 * weights wherever it stands, so the match finds its way back after a stretch that it could not follow. */
#include "harness/pairing/matching.h"
#include "harness/subject/job/ends.h"
#include "reports/render/terminal.h"

/* Searches look a layer or two to either side. */
static const size_t SLACK_BYTES = 128 << 20;

const QcTensor *qc_our_tensor(const QcMatching *matching, int value) {
    return qc_tape_get(matching->floats, value, NULL);
}

const QcTensor *qc_their_tensor(const QcMatching *matching, int value) {
    const QcTwin *tensor = &matching->tensors[value];
    return matching->values->at[value] || !tensor->by_structure ? matching->values->at[value]
                                                                : qc_our_tensor(matching, tensor->bases[0]);
}

static const QcNode *sole_reader(const QcUnits *units, int value) {
    int reader = qc_readers_sole(units->readers, value);
    return reader == QC_NONE ? NULL : units->graph->nodes[reader];
}

static bool same_shape(const QcMatching *matching, int ours, int theirs) {
    const QcTensor *actual = qc_their_tensor(matching, theirs);
    const QcTensor *expected = qc_our_tensor(matching, ours);
    return expected && actual && qc_shape_equal(expected->shape, actual->shape);
}

static bool feeds_op(const QcUnits *units, int value, const char *op) {
    for (int i = units->readers->first[value]; i < units->readers->first[value + 1]; i++)
        if (units->graph->nodes[units->readers->nodes[i]]->op == op)
            return true;
    return false;
}

/* Whether the candidate's value feeds an activation that could be ours, rather than the one after ours. */
static bool feeds_activation(const QcMatching *matching, int theirs, const QcNode *ours) {
    const QcReaders *readers = matching->theirs.readers;
    for (int i = readers->first[theirs]; i < readers->first[theirs + 1]; i++) {
        const QcNode *reader = matching->candidate->nodes[readers->nodes[i]];
        if (qc_node_has(reader, QC_OP_ACTIVATION) &&
            (reader->op == ours->op || !feeds_op(&matching->ours, ours->outputs[0], reader->op)))
            return true;
    }
    return false;
}

/* Whether both graphs go on in the same way after these values. */
static bool go_on_alike(const QcMatching *matching, int ours, int theirs) {
    const QcReaders *our_readers = matching->ours.readers, *their_readers = matching->theirs.readers;
    if (qc_readers_count(our_readers, ours) != qc_readers_count(their_readers, theirs))
        return false;
    for (int i = our_readers->first[ours]; i < our_readers->first[ours + 1]; i++)
        if (qc_nodes_are_akin(
                matching->ours.graph->nodes[our_readers->nodes[i]],
                matching->theirs.graph->nodes[their_readers->nodes[their_readers->first[theirs]]]))
            return true;
    return qc_readers_count(our_readers, ours) == 0;
}

/* A twin stays for as long as the candidate's value has readers, or it would have to be computed again. */
static void hold_twin(QcMatching *matching, int theirs, int ours) {
    if (ours != QC_NONE)
        qc_tape_hold(matching->floats, ours);
    if (matching->held[theirs] != QC_NONE)
        qc_tape_release(matching->floats, matching->held[theirs]);
    matching->held[theirs] = ours;
}

static void claim(QcMatching *matching, int theirs, int ours, double db, bool structural) {
    if (matching->claimant[ours] != QC_NONE)
        matching->tensors[matching->claimant[ours]].twin = QC_NONE;
    matching->claimant[ours] = theirs;
    /* An activation that the candidate lacks went into a quantizer's range, or was lost: either way, here. */
    const QcNode *activation = sole_reader(&matching->ours, ours);
    bool lacks_activation =
        qc_node_has(activation, QC_OP_ACTIVATION) && !feeds_activation(matching, theirs, activation) &&
        (qc_node_has(activation, QC_OP_CLAMP) || go_on_alike(matching, activation->outputs[0], theirs));
    if (lacks_activation) {
        ours = activation->outputs[0];
        matching->claimant[ours] = theirs;
    }
    matching->tensors[theirs] = (QcTwin){ours, structural || lacks_activation, .score = db, {ours}, 1};
    if (matching->tensors[theirs].by_structure)
        qc_frame_take(matching->values, theirs, NULL);
    hold_twin(matching, theirs, ours);
    g_array_append_val(matching->recent, ours);
}

static bool are_spelled_alike(const QcMatching *matching, int our_head, int head) {
    for (int a = our_head, b = head; a != QC_NONE || b != QC_NONE;
         a = matching->ours.next[a], b = matching->theirs.next[b])
        if (a == QC_NONE || b == QC_NONE ||
            matching->ours.graph->nodes[a]->op != matching->theirs.graph->nodes[b]->op)
            return false;
    return true;
}

static void claim_unit(QcMatching *matching, int head, QcChoice choice) {
    /* Where the arithmetic after a layer is the same, so are the tensors along the way. */
    bool alike = are_spelled_alike(matching, choice.index, head);
    for (int a = choice.index, b = head; alike && matching->ours.next[a] != QC_NONE;
         a = matching->ours.next[a], b = matching->theirs.next[b])
        claim(matching, matching->theirs.graph->nodes[b]->outputs[0],
              matching->ours.graph->nodes[a]->outputs[0], choice.score, true);
    const QcNode *ours = qc_unit_last(&matching->ours, choice.index),
                 *theirs = qc_unit_last(&matching->theirs, head);
    for (int i = 0; i < MIN(ours->n_outputs, theirs->n_outputs); i++)
        if (ours->outputs[i] != QC_NONE && theirs->outputs[i] != QC_NONE)
            claim(matching, theirs->outputs[i], ours->outputs[i], choice.score, true);
}

static void inherit_bases(QcMatching *matching, int head, int output, const GArray *operands) {
    QcTwin *tensor = &matching->tensors[output];
    int own = qc_is_weighted(matching->candidate, matching->candidate->nodes[head]);
    tensor->n_bases = tensor->layers = 0;
    for (guint i = 0; i < operands->len; i++) {
        const QcTwin *operand = &matching->tensors[g_array_index(operands, int, i)];
        tensor->layers = MAX(tensor->layers, operand->layers + own);
        for (int b = 0; b < operand->n_bases && tensor->n_bases < QC_MAX_BASES; b++) {
            bool known = false;
            for (int k = 0; k < tensor->n_bases; k++)
                known |= tensor->bases[k] == operand->bases[b];
            if (!known)
                tensor->bases[tensor->n_bases++] = operand->bases[b];
        }
    }
}

/* Siblings that match well go first, so that a faulty unit is left with its own counterpart. */
static void match_siblings(QcMatching *matching, int head, int operand) {
    const QcReaders *readers = matching->theirs.readers;
    for (int i = readers->first[operand];
         i < MIN(readers->first[operand + 1], readers->first[operand] + QC_MAX_NEARBY); i++) {
        int sibling = readers->nodes[i];
        if (sibling <= head || matching->done[sibling] ||
            !qc_is_weighted(matching->theirs.graph, matching->theirs.graph->nodes[sibling]))
            continue;
        g_autoptr(GArray) operands = qc_unit_operands(&matching->theirs, sibling);
        QcChoice choice = operands->len == 1 && qc_run_unit(matching, sibling)
                              ? qc_find_by_structure(matching, sibling, operands)
                              : QC_NO_CHOICE;
        matching->done[sibling] = choice.score >= QC_LIKELY_DB;
        if (matching->done[sibling])
            claim_unit(matching, sibling, choice);
    }
}

/* An activation that only the candidate has belongs to the node before it. */
static bool adopt_extra_activation(QcMatching *matching, int head) {
    const QcNode *node = matching->theirs.graph->nodes[head];
    int twin = qc_node_has(node, QC_OP_ACTIVATION) ? matching->tensors[node->inputs[0]].twin : QC_NONE;
    bool extra = twin != QC_NONE && sole_reader(&matching->theirs, node->inputs[0]) &&
                 go_on_alike(matching, twin, node->outputs[0]);
    if (extra)
        claim(matching, node->outputs[0], twin, 0, true);
    return extra;
}

/* An activation may be spelled in several nodes, as HardSwish is in x * HardSigmoid(x). */
static bool is_only_a_first_step(QcMatching *matching, int head, QcChoice placed) {
    const QcNode *theirs = matching->theirs.graph->nodes[head],
                 *ours = matching->ours.graph->nodes[placed.index];
    if (qc_is_weighted(matching->theirs.graph, theirs) ||
        (placed.score >= QC_SURE_DB && ours->op == theirs->op))
        return false;
    bool forks = ours->op != theirs->op && placed.score < QC_SURE_DB &&
                 qc_readers_count(matching->theirs.readers, theirs->inputs[0]) >
                     qc_readers_count(matching->ours.readers, ours->inputs[0]);
    return forks || qc_comes_nearer_later(matching, qc_unit_output(&matching->theirs, head),
                                          qc_unit_output(&matching->ours, placed.index), placed.score);
}

/* The last node of such a spelling, when a fault hides its values. */
static void adopt_spelled_activation(QcMatching *matching, int output) {
    const QcTwin *tensor = &matching->tensors[output];
    const QcNode *ours = tensor->twin == QC_NONE && tensor->n_bases == 1
                             ? sole_reader(&matching->ours, tensor->bases[0])
                             : NULL;
    if (ours && qc_node_has(ours, QC_OP_ACTIVATION) && matching->claimant[ours->outputs[0]] == QC_NONE &&
        same_shape(matching, ours->outputs[0], output) && go_on_alike(matching, ours->outputs[0], output) &&
        !qc_comes_nearer_later(matching, output, ours->outputs[0], 0))
        claim(matching, output, ours->outputs[0], 0, true);
}

/* A layer that was known by its weights tells what its operand stands for. */
static void infer_operand(QcMatching *matching, int head, int our_head) {
    int theirs = matching->theirs.graph->nodes[head]->inputs[0],
        ours = matching->ours.graph->nodes[our_head]->inputs[0];
    if (matching->tensors[theirs].twin == QC_NONE && matching->claimant[ours] == QC_NONE &&
        matching->theirs.is_data[theirs] && matching->ours.is_data[ours] &&
        same_shape(matching, ours, theirs))
        claim(matching, theirs, ours, 0, true);
}

static bool adds_bias(const QcGraph *graph, const QcNode *node) {
    QcParameter bias;
    for (int i = 0; i < 2 && qc_node_has(node, QC_OP_SHIFT); i++)
        if (qc_parameter_of(graph, node->inputs[i], &bias) && bias.stored->count > 1)
            return true;
    return false;
}

/* Whether a bias is added a few nodes on. SkipLayerNormalization adds it to either side of the residual. */
static bool adds_bias_later(const QcUnits *units, int value) {
    enum { MAX_NODES_BETWEEN = 3 };
    const QcGraph *graph = units->graph;
    for (int i = 0; i <= MAX_NODES_BETWEEN; i++) {
        const QcNode *reader = sole_reader(units, value);
        if (!qc_node_has(reader, QC_OP_SHIFT | QC_OP_MOVER))
            return false;
        int other = qc_node_has(reader, QC_OP_SHIFT) ? reader->inputs[reader->inputs[0] == value] : QC_NONE;
        if (adds_bias(graph, reader) || (other != QC_NONE && sole_reader(units, other) &&
                                         adds_bias(graph, qc_graph_producer(graph, other))))
            return true;
        value = reader->outputs[0];
    }
    return false;
}

/* A Linear that lost its bias has the values of the source's bare product, but stands for the whole
 * Linear. */
static bool lost_its_bias(const QcMatching *matching, int output, QcChoice placed, QcChoice valued) {
    const QcUnits *ours = &matching->ours;
    const QcNode *layer = placed.index == QC_NONE ? NULL : ours->graph->nodes[placed.index];
    return layer && qc_node_has(layer, QC_OP_BATCHED) && valued.index == layer->outputs[0] &&
           qc_node_has(sole_reader(ours, valued.index), QC_OP_SHIFT) && ours->next[placed.index] != QC_NONE &&
           !adds_bias_later(&matching->theirs, output);
}

/* A unit that ends in the same arithmetic as ours does not stand for a part of ours, whatever its values. */
static bool falls_short(const QcMatching *matching, int head, QcChoice placed, QcChoice valued) {
    const QcUnits *ours = &matching->ours;
    for (int n = placed.index; n != QC_NONE && ours->next[n] != QC_NONE; n = ours->next[n])
        if (ours->graph->nodes[n]->outputs[0] == valued.index)
            return are_spelled_alike(matching, placed.index, head);
    return false;
}

/* Our unit's value before those of its last steps that the candidate takes only after reshaping `output`. */
static int before_later_steps(const QcMatching *matching, int our_head, int output) {
    const QcUnits *ours = &matching->ours;
    const QcNode *reshape = sole_reader(&matching->theirs, output);
    for (int n = our_head; qc_node_has(reshape, QC_OP_RESHAPE) && ours->next[n] != QC_NONE;
         n = ours->next[n]) {
        int step = ours->next[n];
        for (int value = reshape->outputs[0]; step != QC_NONE; step = ours->next[step]) {
            const QcNode *theirs = sole_reader(&matching->theirs, value);
            if (!theirs || theirs->op != ours->graph->nodes[step]->op ||
                !qc_is_arithmetic_on(matching->candidate, theirs, value))
                break;
            value = theirs->outputs[0];
        }
        if (step == QC_NONE)
            return ours->graph->nodes[n]->outputs[0];
    }
    return qc_unit_output(ours, our_head);
}

/* A Gemm takes a MatMul's rows in one matrix, so only a Reshape after it can have a twin. That is fed ours,
 * so that it finds its twin even if the layer is wrong. */
static bool feed_reshaped(QcMatching *matching, int output, int ours) {
    if (!qc_differ_only_in_rank(matching, ours, output))
        return false;
    qc_frame_take(matching->values, output,
                  qc_tensor_reshape(qc_our_tensor(matching, ours), qc_their_tensor(matching, output)->shape));
    matching->tensors[output] = (QcTwin){QC_NONE, .bases = {ours}, 1};
    return true;
}

static void match_unit(QcMatching *matching, int head, const GArray *operands) {
    const QcNode *last = qc_unit_last(&matching->theirs, head);
    for (int i = 0; i < last->n_outputs; i++)
        if (last->outputs[i] != QC_NONE)
            inherit_bases(matching, head, last->outputs[i], operands);
    QcChoice placed = qc_find_by_structure(matching, head, operands);
    QcChoice valued =
        placed.score >= QC_SURE_DB ? QC_NO_CHOICE : qc_find_by_value(matching, last->outputs[0]);
    if (valued.score >= QC_LIKELY_DB && (lost_its_bias(matching, last->outputs[0], placed, valued) ||
                                         falls_short(matching, head, placed, valued))) {
        claim_unit(matching, head, placed);
        return;
    }
    if (valued.score >= QC_LIKELY_DB && valued.score > placed.score + QC_CLEARLY_BETTER_DB) {
        claim(matching, last->outputs[0], valued.index, valued.score, false);
        for (int i = 1; i < last->n_outputs; i++)
            if (last->outputs[i] != QC_NONE &&
                (valued = qc_find_by_value(matching, last->outputs[i])).score >= QC_LIKELY_DB)
                claim(matching, last->outputs[i], valued.index, valued.score, false);
        return;
    }
    if (placed.index == QC_NONE ? adopt_extra_activation(matching, head)
                                : is_only_a_first_step(matching, head, placed))
        return;
    if (placed.score < QC_LIKELY_DB) {
        match_siblings(matching, head, g_array_index(operands, int, 0));
        placed = qc_find_by_structure(matching, head, operands);
        bool may_be_elsewhere = placed.index == QC_NONE ||
                                qc_is_weighted(matching->theirs.graph, matching->theirs.graph->nodes[head]);
        QcChoice rewired = may_be_elsewhere ? qc_find_by_rewiring(matching, head, operands) : QC_NO_CHOICE;
        if (rewired.index != QC_NONE &&
            feed_reshaped(matching, last->outputs[0],
                          before_later_steps(matching, rewired.index, last->outputs[0])))
            return;
        /* A factor may have moved from before the node to after it, as into a FusedMatMul's alpha. */
        if (rewired.index != QC_NONE && is_only_a_first_step(matching, head, (QcChoice){rewired.index, 0}))
            return;
        if (rewired.score >= QC_LIKELY_DB)
            infer_operand(matching, head, rewired.index);
        if (rewired.index != QC_NONE)
            placed = (QcChoice){rewired.index, 0}; /* as it is wired, it has shown nothing */
    }
    if (placed.index != QC_NONE) {
        claim_unit(matching, head, placed);
        return;
    }
    adopt_spelled_activation(matching, last->outputs[0]);
}

/* Shapes and the like have no twins, and are only fed from the reference. */
static bool claim_evident(QcMatching *matching, int head) {
    int ours = qc_find_evident(matching, head), output = qc_unit_output(&matching->theirs, head);
    if (ours == QC_NONE)
        return false;
    const QcNode *node = matching->candidate->nodes[head];
    if (matching->theirs.is_data[output]) {
        claim_unit(matching, head, (QcChoice){ours, QC_MAX_SQNR_DB});
        matching->tensors[output].has_our_parameters = qc_is_weighted(matching->candidate, node);
    } else if (node->n_outputs == 1) {
        matching->tensors[output] = (QcTwin){QC_NONE, true, .bases = {qc_unit_output(&matching->ours, ours)}};
    }
    return matching->tensors[output].by_structure;
}

static void drop_last_reads(QcMatching *matching, int n) {
    const QcNode *node = matching->candidate->nodes[n];
    for (int i = 0; i < node->n_inputs; i++) {
        if (!qc_graph_producer(matching->candidate, node->inputs[i]) ||
            qc_readers_reach(matching->theirs.readers, node->inputs[i], n + 1))
            continue;
        qc_frame_take(matching->values, node->inputs[i], NULL);
        hold_twin(matching, node->inputs[i], QC_NONE);
    }
    qc_tape_settle(matching->floats);
}

static void match_all(QcMatching *matching, const int *inputs) {
    const QcGraph *reference = matching->ours.graph, *candidate = matching->theirs.graph;
    for (int value = 0; value < candidate->n_values; value++) {
        matching->tensors[value].twin = QC_NONE;
        matching->values->at[value] = qc_tensor_ref(candidate->values[value]->constant);
    }
    for (int i = 0; i < reference->n_inputs; i++) {
        int theirs = candidate->inputs[inputs[i]], ours = reference->inputs[i];
        matching->claimant[ours] = theirs;
        matching->tensors[theirs] = (QcTwin){ours, true, .score = QC_MAX_SQNR_DB, {ours}, 1};
        matching->values->at[theirs] = qc_tensor_cast(
            qc_our_tensor(matching, ours),
            qc_dtype_is_float(candidate->values[theirs]->dtype) ? QC_F32 : candidate->values[theirs]->dtype);
    }
    for (int n = 0; n < candidate->n_nodes; drop_last_reads(matching, n++)) {
        qc_progress_show("pairing", n + 1, candidate->n_nodes);
        QcParameter parameter;
        if (!matching->theirs.is_head[n] || matching->done[n] ||
            (qc_parameter_of(candidate, candidate->nodes[n]->outputs[0], &parameter) &&
             !matching->theirs.readers->is_output[candidate->nodes[n]->outputs[0]]))
            continue;
        if (claim_evident(matching, n))
            continue;
        qc_run_unit(matching, n); /* one that cannot run is matched by its place, and the ladder says why */
        g_autoptr(GArray) operands = qc_unit_operands(&matching->theirs, n);
        int output = qc_unit_output(&matching->theirs, n);
        if (operands->len > 0 && output != QC_NONE && matching->theirs.is_data[output])
            match_unit(matching, n, operands);
    }
}

/* A convolution would keep a packed copy of its weights, for this one run. */
static QcKernel *make_kernel(const QcGraph *body) {
    return qc_graph_has(body, QC_OP_CONVOLUTION) ? qc_kernel_plain(body) : qc_kernel_float(body);
}

QcMatching *qc_matching_new(const QcPipeline *pipeline, const QcFrame *inputs, GError **error) {
    QcGraph *reference = qc_in_canonical_order(pipeline->reference);
    for (int n = 0; n < reference->n_nodes; n++) {
        reference->nodes[n]->group = QC_NONE;
        reference->nodes[n]->group_op = NULL;
    }
    QcGraph *candidate = qc_strip_quantizers(pipeline->quantized, false);
    g_autoptr(QcMatching) matching = g_new(QcMatching, 1);
    *matching = (QcMatching){reference,
                             candidate,
                             qc_units_of(reference),
                             qc_units_of(candidate),
                             .values = qc_frame_new(candidate->n_values),
                             .tensors = g_new0(QcTwin, candidate->n_values + 1),
                             .claimant = qc_ids_new(reference->n_values),
                             .held = qc_ids_new(candidate->n_values),
                             .done = g_new0(bool, candidate->n_nodes + 1),
                             .recent = g_array_new(FALSE, FALSE, sizeof(int))};
    g_autofree int *partners = qc_pair_inputs(reference, candidate, error);
    if (!partners)
        return NULL;
    matching->plan = qc_plan_new(reference, make_kernel);
    matching->floats = qc_tape_new(matching->plan, inputs->at, SLACK_BYTES);
    match_all(matching, partners);
    return g_steal_pointer(&matching);
}

void qc_matching_run(const QcMatching *matching) {
    for (int i = 0; i < matching->reference->n_outputs; i++)
        qc_our_tensor(matching, matching->reference->outputs[i]);
}

void qc_matching_free(QcMatching *matching) {
    if (!matching)
        return;
    qc_tape_free(matching->floats);
    qc_plan_free(matching->plan);
    qc_units_clear(&matching->ours);
    qc_units_clear(&matching->theirs);
    qc_graph_free(matching->reference);
    qc_graph_free(matching->candidate);

    qc_frame_free(matching->values);
    g_free(matching->tensors);
    g_free(matching->claimant);
    g_free(matching->held);
    g_free(matching->done);
    g_array_unref(matching->recent);
    g_free(matching);
}
