/* Matches another tool's tensors with the reference's. Converters rename, fuse and fold, so names only break
 * ties. The candidate's units are taken in running order, without their quantizers, each fed the reference's
 * own tensors so that no error and no fault reaches it from earlier ones. A unit is then matched with:
 *   1. the unit of its kind that reads the same tensors, if their values agree;
 *   2. a nearby tensor that has its values, as when several nodes were fused into it;
 *   3. a unit whose values it gives when fed that unit's inputs, as when it is miswired;
 *   4. the unit of its kind that reads the same tensors, whatever their values: it holds a fault.
 * Failing all, it is a step of the converter's own, and joins the next segment. Searches are bounded, so the
 * time is linear. */
#include <math.h>

#include "harness/pairing.h"
#include "harness/pairing/units.h"
#include "reference/eval.h"

static const double SURE_DB = 30, LIKELY_DB = 18, CLEARLY_BETTER_DB = 6;
enum { MAX_NEARBY = 64, MAX_BASES = 4, MAX_REWIRINGS = 24 };

typedef struct {
    int twin;          /* the reference's value, or QC_NONE */
    bool by_structure; /* so that its readers are fed the twin */
    double score;
    int bases[MAX_BASES]; /* the nearest matched tensors behind it, in the reference */
    int n_bases;
} Tensor;

typedef struct {
    QcUnits ours, theirs; /* the reference, and the candidate without quantizers */
    QcFrame *floats, *values;
    Tensor *tensors;
    int *claimant;  /* by value of the reference */
    bool *done;     /* by node of the candidate */
    GArray *recent; /* values of the reference, as they were matched */
} Matching;

typedef struct {
    int index; /* of a unit's head, or of a value */
    double score;
} Choice;

static const Choice NO_CHOICE = {QC_NONE, -INFINITY};

static double score(const QcTensor *expected, const QcTensor *actual) {
    if (!expected || !actual || !qc_shape_equal(expected->shape, actual->shape))
        return -2 * QC_MAX_SQNR_DB;
    QcErrorStats stats = {0};
    qc_error_stats_add(&stats, expected, actual, QC_UNQUANTIZED, QC_NONE);
    double db = stats.non_finite > stats.count ? -QC_MAX_SQNR_DB : qc_error_stats_sqnr_db(&stats);
    qc_error_stats_clear(&stats);
    return isnan(db) ? LIKELY_DB - 1 : db; /* zeros match anything, and so prove nothing */
}

static bool run_unit(Matching *matching, int head, GError **error) {
    for (int n = head; n != QC_NONE; n = matching->theirs.next[n]) {
        const QcNode *node = matching->theirs.graph->nodes[n];
        /* Parameters are dequantized as they are needed, so that only one layer's are held. */
        for (int pass = 0; pass < 2; pass++) {
            for (int i = 0; i < node->n_inputs; i++) {
                QcParameter parameter;
                if (node->inputs[i] != QC_NONE &&
                    qc_parameter_of(matching->theirs.graph, node->inputs[i], &parameter) && parameter.scale)
                    qc_frame_take(matching->values, node->inputs[i],
                                  pass == 0 ? qc_parameter_real(&parameter, QC_F32) : NULL);
            }
            if (pass == 0 && !qc_node_eval(node, matching->values, QC_AS_DECLARED, error))
                return false;
        }
    }
    return true;
}

static int output_of(const QcUnits *units, int head) {
    return qc_unit_last(units, head)->outputs[0];
}

static bool is_free(const Matching *matching, int head) {
    int output = matching->ours.is_head[head] ? output_of(&matching->ours, head) : QC_NONE;
    return output != QC_NONE && matching->claimant[output] == QC_NONE;
}

static bool reads_the_twins(const Matching *matching, int our_head, const GArray *their_operands) {
    g_autoptr(GArray) operands = qc_unit_operands(&matching->ours, our_head);
    guint found = 0;
    for (guint i = 0; operands->len == their_operands->len && i < their_operands->len; i++) {
        for (guint j = 0; j < operands->len; j++) {
            if (g_array_index(operands, int, j) ==
                matching->tensors[g_array_index(their_operands, int, i)].twin) {
                g_array_index(operands, int, j) = G_MAXINT;
                found++;
                break;
            }
        }
    }
    return found == operands->len;
}

static Choice by_structure(const Matching *matching, int head, const GArray *operands) {
    const QcNode *node = matching->theirs.graph->nodes[head];
    const QcReaders *readers = matching->ours.readers;
    int twin = matching->tensors[g_array_index(operands, int, 0)].twin,
        output = output_of(&matching->theirs, head);
    Choice best = NO_CHOICE;
    for (int i = twin == QC_NONE ? 0 : readers->first[twin], tried = 0;
         twin != QC_NONE && i < readers->first[twin + 1] && tried < MAX_NEARBY; i++) {
        int reader = readers->nodes[i];
        const QcNode *ours = matching->ours.graph->nodes[reader];
        if (!is_free(matching, reader) || !qc_nodes_are_akin(node, ours) ||
            !reads_the_twins(matching, reader, operands))
            continue;
        double db =
            score(matching->floats->at[output_of(&matching->ours, reader)], matching->values->at[output]);
        /* Another shape is a fault in a layer or a pool; of a Reshape or a Transpose, it is another step. */
        if (db < -QC_MAX_SQNR_DB && !qc_node_is_any(node, "Conv ConvTranspose MaxPool AveragePool"))
            continue;
        db += g_str_equal(node->name, ours->name) ? 1e-3 : 0;
        best = db > best.score ? (Choice){reader, db} : best;
        tried++;
    }
    return best;
}

/* Nodes of the reference that follow the given values, nearest first. */
static GArray *nearby_nodes(const Matching *matching, const int *values, int count) {
    const QcReaders *readers = matching->ours.readers;
    GArray *nodes = g_array_new(FALSE, FALSE, sizeof(int));
    g_autoptr(GArray) queue = g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(int)), values, count);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint next = 0; next < queue->len && nodes->len < MAX_NEARBY; next++) {
        int value = g_array_index(queue, int, next);
        for (int i = value == QC_NONE ? 0 : readers->first[value];
             value != QC_NONE && i < readers->first[value + 1] && nodes->len < MAX_NEARBY; i++) {
            QcNode *node = matching->ours.graph->nodes[readers->nodes[i]];
            if (g_hash_table_add(seen, node)) {
                g_array_append_val(nodes, readers->nodes[i]);
                g_array_append_vals(queue, node->outputs, node->n_outputs);
            }
        }
    }
    return nodes;
}

static void consider_value(const Matching *matching, int output, int value, Choice *best) {
    int claimant = value == QC_NONE ? QC_NONE : matching->claimant[value];
    if (value == QC_NONE || !matching->ours.is_data[value] ||
        (claimant != QC_NONE && matching->tensors[claimant].by_structure))
        return;
    double db = score(matching->floats->at[value], matching->values->at[output]);
    if (db > best->score + 1 && (claimant == QC_NONE || db > matching->tensors[claimant].score + 3))
        *best = (Choice){value, db};
}

static Choice by_value(const Matching *matching, int output) {
    const Tensor *tensor = &matching->tensors[output];
    g_autoptr(GArray) nodes = nearby_nodes(matching, tensor->bases, tensor->n_bases);
    Choice best = NO_CHOICE;
    for (int i = 0; i < tensor->n_bases; i++)
        consider_value(matching, output, tensor->bases[i], &best);
    for (guint n = 0; n < nodes->len; n++) {
        const QcNode *node = matching->ours.graph->nodes[g_array_index(nodes, int, n)];
        for (int i = 0; i < node->n_outputs; i++)
            consider_value(matching, output, node->outputs[i], &best);
    }
    return best;
}

/* What the unit gives when fed the inputs of one of the reference's. */
static double score_rewired(Matching *matching, int head, const GArray *operands, int our_head) {
    g_autoptr(GArray) ours = qc_unit_operands(&matching->ours, our_head);
    QcFrame *values = matching->values;
    int output = output_of(&matching->theirs, head);
    g_autoptr(QcFrame) saved = qc_frame_new((int)operands->len + 1);
    if (ours->len != operands->len)
        return -INFINITY;
    for (guint i = 0; i <= operands->len; i++)
        saved->at[i] =
            qc_tensor_ref(values->at[i < operands->len ? g_array_index(operands, int, i) : output]);
    for (guint i = 0; i < operands->len; i++)
        qc_frame_take(values, g_array_index(operands, int, i),
                      qc_tensor_ref(matching->floats->at[g_array_index(ours, int, i)]));
    bool repeats = operands->len == 2 && g_array_index(operands, int, 0) == g_array_index(operands, int, 1);
    double db = repeats ? LIKELY_DB
                : run_unit(matching, head, NULL)
                    ? score(matching->floats->at[output_of(&matching->ours, our_head)], values->at[output])
                    : -INFINITY;
    for (guint i = 0; i <= operands->len; i++)
        qc_frame_take(values, i < operands->len ? g_array_index(operands, int, i) : output,
                      qc_tensor_ref(saved->at[i]));
    return db;
}

static Choice by_rewiring(Matching *matching, int head, const GArray *operands) {
    const QcNode *node = matching->theirs.graph->nodes[head];
    g_autoptr(GArray) starts = g_array_new(FALSE, FALSE, sizeof(int));
    for (guint i = 0; i < operands->len; i++) {
        if (matching->tensors[g_array_index(operands, int, i)].twin == QC_NONE)
            return NO_CHOICE;
        g_array_append_val(starts, matching->tensors[g_array_index(operands, int, i)].twin);
    }
    for (guint i = matching->recent->len; i > 0 && i + 8 > matching->recent->len; i--)
        g_array_append_val(starts, g_array_index(matching->recent, int, i - 1));
    g_autoptr(GArray) nodes = nearby_nodes(matching, (int *)starts->data, (int)starts->len);
    const QcTensor *output = matching->values->at[output_of(&matching->theirs, head)];
    /* Any node without weights gives what another of its kind gives, so it must be the next one due. */
    bool has_weights = qc_is_weighted(matching->theirs.graph, node);
    for (guint i = 0, tried = 0; i < nodes->len && tried < MAX_REWIRINGS; i++) {
        int ours = g_array_index(nodes, int, i);
        if (!is_free(matching, ours) || matching->ours.graph->nodes[ours]->op != node->op ||
            !qc_shape_equal(output->shape, matching->floats->at[output_of(&matching->ours, ours)]->shape))
            continue;
        g_autoptr(GArray) needs = qc_unit_operands(&matching->ours, ours);
        guint ready = 0;
        for (guint j = 0; j < needs->len; j++)
            ready += matching->claimant[g_array_index(needs, int, j)] != QC_NONE;
        if (!has_weights &&
            (ready == 0 || (needs->len == 1 && qc_node_is_any(node, "Add Sub Mul Div Transpose Reshape"))))
            continue;
        tried++;
        double db = score_rewired(matching, head, operands, ours);
        if (db >= LIKELY_DB)
            return (Choice){ours, db};
    }
    return NO_CHOICE;
}

static const QcNode *sole_reader(const QcUnits *units, int value) {
    int reader = qc_readers_sole(units->readers, value);
    return reader == QC_NONE ? NULL : units->graph->nodes[reader];
}

static bool feeds_activation(const QcUnits *units, int value) {
    for (int i = units->readers->first[value]; i < units->readers->first[value + 1]; i++)
        if (qc_is_activation(units->graph->nodes[units->readers->nodes[i]]))
            return true;
    return false;
}

/* Whether both graphs go on in the same way after these values. */
static bool go_on_alike(const Matching *matching, int ours, int theirs) {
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

static void claim(Matching *matching, int theirs, int ours, double db, bool structural) {
    if (matching->claimant[ours] != QC_NONE)
        matching->tensors[matching->claimant[ours]].twin = QC_NONE;
    matching->claimant[ours] = theirs;
    /* An activation that the candidate lacks went into a quantizer's range, or was lost: either way, here. */
    const QcNode *activation = sole_reader(&matching->ours, ours);
    bool lacks_activation =
        qc_is_activation(activation) && !feeds_activation(&matching->theirs, theirs) &&
        (qc_node_is_any(activation, "Relu Clip") || go_on_alike(matching, activation->outputs[0], theirs));
    if (lacks_activation) {
        ours = activation->outputs[0];
        matching->claimant[ours] = theirs;
    }
    matching->tensors[theirs] = (Tensor){ours, structural || lacks_activation, db, {ours}, 1};
    if (matching->tensors[theirs].by_structure)
        qc_frame_take(matching->values, theirs, qc_tensor_ref(matching->floats->at[ours]));
    g_array_append_val(matching->recent, ours);
}

static void claim_unit(Matching *matching, int head, Choice choice) {
    /* Where the arithmetic after a layer is the same, so are the tensors along the way. */
    bool alike = true;
    for (int a = choice.index, b = head; a != QC_NONE || b != QC_NONE;
         a = matching->ours.next[a], b = matching->theirs.next[b]) {
        if (a == QC_NONE || b == QC_NONE ||
            matching->ours.graph->nodes[a]->op != matching->theirs.graph->nodes[b]->op) {
            alike = false;
            break;
        }
    }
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

static void inherit_bases(Matching *matching, int output, const GArray *operands) {
    Tensor *tensor = &matching->tensors[output];
    tensor->n_bases = 0;
    for (guint i = 0; i < operands->len; i++) {
        const Tensor *operand = &matching->tensors[g_array_index(operands, int, i)];
        for (int b = 0; b < operand->n_bases && tensor->n_bases < MAX_BASES; b++) {
            bool known = false;
            for (int k = 0; k < tensor->n_bases; k++)
                known |= tensor->bases[k] == operand->bases[b];
            if (!known)
                tensor->bases[tensor->n_bases++] = operand->bases[b];
        }
    }
}

/* Siblings that match well go first, so that a faulty unit is left with its own counterpart. */
static void match_siblings(Matching *matching, int head, int operand) {
    const QcReaders *readers = matching->theirs.readers;
    for (int i = readers->first[operand];
         i < MIN(readers->first[operand + 1], readers->first[operand] + MAX_NEARBY); i++) {
        int sibling = readers->nodes[i];
        if (sibling <= head || matching->done[sibling] ||
            !qc_is_weighted(matching->theirs.graph, matching->theirs.graph->nodes[sibling]))
            continue;
        g_autoptr(GArray) operands = qc_unit_operands(&matching->theirs, sibling);
        Choice choice = operands->len == 1 && run_unit(matching, sibling, NULL)
                            ? by_structure(matching, sibling, operands)
                            : NO_CHOICE;
        matching->done[sibling] = choice.score >= LIKELY_DB;
        if (matching->done[sibling])
            claim_unit(matching, sibling, choice);
    }
}

/* An activation that only the candidate has belongs to the node before it. */
static void adopt_extra_activation(Matching *matching, int head) {
    const QcNode *node = matching->theirs.graph->nodes[head];
    int twin = qc_is_activation(node) ? matching->tensors[node->inputs[0]].twin : QC_NONE;
    if (twin != QC_NONE && sole_reader(&matching->theirs, node->inputs[0]) &&
        go_on_alike(matching, twin, node->outputs[0]))
        claim(matching, node->outputs[0], twin, 0, true);
}

static void match_unit(Matching *matching, int head, const GArray *operands) {
    const QcNode *last = qc_unit_last(&matching->theirs, head);
    for (int i = 0; i < last->n_outputs; i++)
        if (last->outputs[i] != QC_NONE)
            inherit_bases(matching, last->outputs[i], operands);
    Choice placed = by_structure(matching, head, operands);
    Choice valued = placed.score >= SURE_DB ? NO_CHOICE : by_value(matching, last->outputs[0]);
    if (valued.score >= LIKELY_DB && valued.score > placed.score + CLEARLY_BETTER_DB) {
        claim(matching, last->outputs[0], valued.index, valued.score, false);
        for (int i = 1; i < last->n_outputs; i++)
            if (last->outputs[i] != QC_NONE &&
                (valued = by_value(matching, last->outputs[i])).score >= LIKELY_DB)
                claim(matching, last->outputs[i], valued.index, valued.score, false);
        return;
    }
    if (placed.score < LIKELY_DB) {
        match_siblings(matching, head, g_array_index(operands, int, 0));
        placed = by_structure(matching, head, operands);
        bool may_be_elsewhere = placed.index == QC_NONE ||
                                qc_is_weighted(matching->theirs.graph, matching->theirs.graph->nodes[head]);
        Choice rewired = may_be_elsewhere ? by_rewiring(matching, head, operands) : NO_CHOICE;
        placed = rewired.index != QC_NONE ? rewired : placed;
    }
    if (placed.index != QC_NONE)
        claim_unit(matching, head, placed);
    else
        adopt_extra_activation(matching, head);
}

static bool match_all(Matching *matching, const int *inputs, GError **error) {
    const QcGraph *reference = matching->ours.graph, *candidate = matching->theirs.graph;
    for (int value = 0; value < candidate->n_values; value++) {
        matching->tensors[value].twin = QC_NONE;
        matching->values->at[value] = qc_tensor_ref(candidate->values[value]->constant);
    }
    for (int i = 0; i < reference->n_inputs; i++) {
        int theirs = candidate->inputs[inputs[i]], ours = reference->inputs[i];
        matching->claimant[ours] = theirs;
        matching->tensors[theirs] = (Tensor){ours, true, QC_MAX_SQNR_DB, {ours}, 1};
        matching->values->at[theirs] = qc_tensor_cast(
            matching->floats->at[ours],
            qc_dtype_is_float(candidate->values[theirs]->dtype) ? QC_F32 : candidate->values[theirs]->dtype);
    }
    for (int n = 0; n < candidate->n_nodes; n++) {
        QcParameter parameter;
        if (!matching->theirs.is_head[n] || matching->done[n] ||
            (qc_parameter_of(candidate, candidate->nodes[n]->outputs[0], &parameter) &&
             !matching->theirs.readers->is_output[candidate->nodes[n]->outputs[0]]))
            continue;
        if (!run_unit(matching, n, error))
            return false;
        g_autoptr(GArray) operands = qc_unit_operands(&matching->theirs, n);
        int output = output_of(&matching->theirs, n);
        if (operands->len > 0 && output != QC_NONE && matching->theirs.is_data[output])
            match_unit(matching, n, operands);
    }
    return true;
}

const char **qc_match_by_values(const QcPipeline *pipeline, const QcFrame *inputs, GError **error) {
    const QcGraph *reference = pipeline->reference;
    g_autoptr(QcGraph) candidate = qc_strip_quantizers(pipeline->quantized, false);
    g_autofree int *partners = qc_pair_inputs(reference, candidate, error);
    g_autoptr(QcFrame) floats = partners ? qc_graph_eval(reference, inputs->at, QC_AS_DECLARED, error) : NULL;
    if (!floats)
        return NULL;
    g_autoptr(QcFrame) values = qc_frame_new(candidate->n_values);
    g_autofree Tensor *tensors = g_new0(Tensor, candidate->n_values + 1);
    g_autofree int *claimant = qc_ids_new(reference->n_values);
    g_autofree bool *done = g_new0(bool, candidate->n_nodes + 1);
    g_autoptr(GArray) recent = g_array_new(FALSE, FALSE, sizeof(int));
    Matching matching = {
        qc_units_of(reference), qc_units_of(candidate), floats, values, tensors, claimant, done, recent};
    const char **matches =
        match_all(&matching, partners, error) ? g_new0(const char *, reference->n_values + 1) : NULL;
    for (int value = 0; matches && value < candidate->n_values; value++)
        if (tensors[value].twin != QC_NONE)
            matches[tensors[value].twin] =
                pipeline->quantized
                    ->values[qc_graph_find_value(pipeline->quantized, candidate->values[value]->name)]
                    ->name;
    if (!matches)
        g_prefix_error(error, "the candidate cannot run: ");
    qc_units_clear(&matching.ours);
    qc_units_clear(&matching.theirs);
    return matches;
}
