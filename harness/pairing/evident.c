/* Most units of most candidates do what one of the reference's does, with the same operands and parameters up
 * to their rounding. That needs no values to show, so neither graph is run for them. */
#include "harness/pairing/factors.h"
#include "harness/pairing/matching.h"

/* The reference's value that this one's readers are fed; or QC_NONE. */
static int stand_in(const QcMatching *matching, int value) {
    const QcTwin *tensor = value == QC_NONE ? NULL : &matching->tensors[value];
    bool is_fed =
        tensor && tensor->by_structure && (tensor->twin != QC_NONE || !matching->theirs.is_data[value]);
    return is_fed ? tensor->bases[0] : QC_NONE;
}

/* The value, and the reference's others that must equal it. Exporters cast a tensor to its own type, which
 * the candidate has lost with its other casts, and take one tensor's shape many times. */
static int find_equals(const QcMatching *matching, int value, int equals[QC_MAX_NEARBY]) {
    const QcGraph *graph = matching->reference;
    const QcReaders *readers = matching->ours.readers;
    const QcNode *writer = qc_graph_producer(graph, value);
    bool is_shape = qc_node_has(writer, QC_OP_MEASURE);
    int read = is_shape ? writer->inputs[0] : value, count = 0;
    equals[count++] = value;
    for (int i = readers->first[read];
         i < MIN(readers->first[read + 1], readers->first[read] + QC_MAX_NEARBY - 1); i++) {
        const QcNode *reader = graph->nodes[readers->nodes[i]];
        if (is_shape ? reader != writer && qc_nodes_do_the_same(reader, writer)
                     : qc_node_has(reader, QC_OP_CAST) && reader->inputs[0] == value &&
                           graph->values[value]->dtype != QC_UNDEFINED &&
                           graph->values[reader->outputs[0]]->dtype == graph->values[value]->dtype)
            equals[count++] = reader->outputs[0];
    }
    return count;
}

static bool is_same_operand(const QcMatching *matching, int ours, int theirs) {
    const QcTensor *a = qc_graph_constant(matching->reference, ours),
                   *b = qc_graph_constant(matching->candidate, theirs);
    if (ours == QC_NONE || theirs == QC_NONE)
        return ours == theirs;
    if (a && b)
        return qc_tensor_equal(a, b);
    int fed = stand_in(matching, theirs), equals[QC_MAX_NEARBY];
    return fed != QC_NONE && qc_ids_find(equals, find_equals(matching, fed, equals), ours) != QC_NONE;
}

static bool is_same_node(const QcMatching *matching, int our_head, int head) {
    const QcNode *ours = matching->reference->nodes[our_head], *theirs = matching->candidate->nodes[head];
    bool same = matching->ours.next[our_head] == QC_NONE && matching->theirs.next[head] == QC_NONE &&
                qc_nodes_do_the_same(ours, theirs);
    for (int i = 0; same && i < ours->n_inputs; i++)
        same = is_same_operand(matching, ours->inputs[i], theirs->inputs[i]);
    return same;
}

/* The signs come first: they tell siblings apart quickly, and weights that were rounded away have none. */
static bool is_same_layer(const QcMatching *matching, int our_head, int head) {
    const QcNode *ours = matching->reference->nodes[our_head], *theirs = matching->candidate->nodes[head];
    if (!qc_nodes_are_set_alike(ours, theirs) ||
        !is_same_operand(matching, ours->inputs[0], theirs->inputs[0]) ||
        !qc_signs_agree(matching, head, our_head))
        return false;
    g_autofree bool *ends = g_new0(bool, matching->reference->n_values + 1);
    ends[qc_unit_output(&matching->ours, our_head)] = true;
    g_autoptr(QcGains) expected = qc_gains_from(matching->reference, matching->ours.readers, ours, ends);
    g_autoptr(QcGains) actual = expected ? qc_gains_like(expected, matching->candidate, theirs->inputs[0],
                                                         qc_unit_output(&matching->theirs, head))
                                         : NULL;
    return actual && actual->nodes[0] == theirs && qc_biases_agree(expected, actual) &&
           !qc_weights_differ(expected, actual);
}

static int find_among_readers(const QcMatching *matching, int operand, int head) {
    const QcReaders *readers = matching->ours.readers;
    for (int i = readers->first[operand];
         i < MIN(readers->first[operand + 1], readers->first[operand] + QC_MAX_NEARBY); i++) {
        int ours = readers->nodes[i];
        if (qc_unit_is_free(matching, ours) &&
            (is_same_node(matching, ours, head) || is_same_layer(matching, ours, head)))
            return ours;
    }
    return QC_NONE;
}

int qc_find_evident(const QcMatching *matching, int head) {
    const QcNode *node = matching->candidate->nodes[head];
    int operand = QC_NONE, output = qc_unit_output(&matching->theirs, head);
    for (int i = 0; i < node->n_inputs && operand == QC_NONE; i++)
        operand = stand_in(matching, node->inputs[i]);
    if (operand == QC_NONE || output == QC_NONE)
        return QC_NONE;
    int equals[QC_MAX_NEARBY], count = find_equals(matching, operand, equals), found = QC_NONE;
    for (int i = 0; found == QC_NONE && i < count; i++)
        found = find_among_readers(matching, equals[i], head);
    return found;
}
