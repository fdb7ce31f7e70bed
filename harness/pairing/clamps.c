/* A ReLU gives the same before and after a node that only picks or moves elements, and so does a quantizer
 * whose range stands for one. Where the two graphs clamp at different ends of such nodes, the tensors between
 * differ by right, and are no twins. */
#include "harness/pairing/matching.h"

enum { MAX_NODES = 16 };

typedef struct {
    const QcGraph *graph;
    QcReaders *readers;
} Side;

static bool clamps(const QcGraph *graph, const QcNode *node) {
    QcQparams qparams;
    return qc_node_has(node, QC_OP_CLAMP) ||
           (qc_node_has(node, QC_OP_QUANTIZE) && qc_qparams_of_node(graph, node, &qparams) &&
            qc_qparams_low(qparams) == 0);
}

typedef struct {
    int values[MAX_NODES]; /* that are read before they are clamped */
    int count;
    bool leaves; /* they are more than forms of one tensor */
} Path;

static bool extend(Path *path, int value, bool leaves) {
    if (path->count == MAX_NODES)
        return false;
    path->values[path->count++] = value;
    path->leaves |= leaves;
    return true;
}

/* Whether every reader clamps the value, perhaps after such nodes. */
static bool is_clamped_later(const Side *side, int value, Path *path) {
    if (side->readers->is_output[value])
        return false;
    int quantizers = 0;
    for (int i = side->readers->first[value]; i < side->readers->first[value + 1]; i++) {
        const QcNode *reader = side->graph->nodes[side->readers->nodes[i]];
        if (qc_node_has(reader, QC_OP_MEASURE))
            continue;
        if (clamps(side->graph, reader)) {
            /* A tensor with several quantizers ends as a float. */
            if (qc_node_has(reader, QC_OP_QUANTIZE) && quantizers++ > 0 && !extend(path, value, true))
                return false;
            continue;
        }
        bool moves = qc_node_has(reader, QC_OP_MOVER | QC_OP_PICK);
        if (!(moves || qc_node_has(reader, QC_OP_QDQ | QC_OP_CAST)) || !extend(path, value, moves))
            return false;
        for (int o = 0; o < reader->n_outputs; o++)
            if (reader->outputs[o] != QC_NONE && !is_clamped_later(side, reader->outputs[o], path))
                return false;
    }
    return true;
}

void qc_unmatch_moved_clamps(const QcGraph *reference, const QcGraph *candidate, const char **matches) {
    g_autoptr(QcReaders) our_readers = qc_readers_new(reference), their_readers = qc_readers_new(candidate);
    Side ours = {reference, our_readers}, theirs = {candidate, their_readers};
    g_autofree bool *is_unclamped = g_new0(bool, candidate->n_values + 1);
    for (int value = 0; value < reference->n_values; value++) {
        const QcNode *writer = qc_graph_producer(reference, value);
        if (!matches[value] || !writer)
            continue;
        int twin = qc_graph_find_value(candidate, matches[value]);
        Path our_path = {0}, their_path = {0};
        if (!clamps(candidate, qc_graph_producer(candidate, twin)) &&
            !is_clamped_later(&theirs, twin, &their_path))
            continue;
        if (clamps(reference, writer)) {
            for (int i = 0; their_path.leaves && i < their_path.count; i++)
                is_unclamped[their_path.values[i]] = true;
        } else if (their_path.count == 0 && is_clamped_later(&ours, value, &our_path)) {
            for (int i = 0; i < our_path.count; i++)
                matches[our_path.values[i]] = NULL;
        }
    }
    for (int value = 0; value < reference->n_values; value++)
        if (matches[value] && is_unclamped[qc_graph_find_value(candidate, matches[value])])
            matches[value] = NULL;
}
