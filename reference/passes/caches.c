#include "reference/passes/caches.h"

#include "reference/ops/traits.h"

enum { HEADS_RANK = 4, MOST_HOPS = 8, MOST_VALUES = 32 };

static const QcTraits CARRIERS = QC_OP_MOVER | QC_OP_PICK | QC_OP_CAST | QC_OP_QDQ | QC_OP_IDENTITY;

static bool carries(const QcNode *node) {
    return qc_node_has(node, CARRIERS) ||
           qc_node_is_any(node, "Expand Gather GatherElements Slice Split Tile Where");
}

/* Whether heads are multiplied with it, as with keys or values. */
static bool is_attended(const QcGraph *graph, const QcReaders *readers, int value) {
    int queue[MOST_VALUES] = {value}, count = graph->values[value]->shape.rank == HEADS_RANK;
    for (int next = 0; next < count; next++) {
        for (int r = readers->first[queue[next]]; r < readers->first[queue[next] + 1]; r++) {
            const QcNode *reader = graph->nodes[readers->nodes[r]];
            if (qc_node_has(reader, QC_OP_BATCHED) && reader->inputs[1] == queue[next])
                return true;
            if ((carries(reader) || qc_node_has(reader, QC_OP_SCALE)) && count < MOST_VALUES &&
                reader->outputs[0] != QC_NONE)
                queue[count++] = reader->outputs[0];
        }
    }
    return false;
}

/* Follows the output back through what only joins and moves its elements. */
static bool trace(const QcGraph *graph, const QcReaders *readers, QcCache *cache) {
    int value = graph->outputs[cache->output];
    bool attended = false, grown = false;
    for (int hop = 0; hop < MOST_HOPS && graph->values[value]->shape.rank >= HEADS_RANK; hop++) {
        const QcNode *writer = qc_graph_producer(graph, value);
        attended |= is_attended(graph, readers, value);
        if (!writer && grown)
            cache->input = qc_ids_find(graph->inputs, graph->n_inputs, value);
        if (!writer || (!carries(writer) && !qc_node_has(writer, QC_OP_JOIN)))
            break;
        grown |= qc_node_has(writer, QC_OP_JOIN);
        value = writer->inputs[qc_node_is(writer, "Where")];
    }
    return attended;
}

GArray *qc_graph_caches(const QcGraph *graph) {
    GArray *caches = g_array_new(FALSE, FALSE, sizeof(QcCache));
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    bool attends = graph->n_outputs > 1 && qc_graph_has(graph, QC_OP_SOFTMAX);
    for (int i = 0; attends && i < graph->n_outputs; i++) {
        QcCache cache = {i, QC_NONE};
        if (trace(graph, readers, &cache))
            g_array_append_val(caches, cache);
    }
    return caches;
}

const QcCache *qc_cache_at_output(const GArray *caches, int output) {
    for (guint i = 0; i < caches->len; i++)
        if (g_array_index(caches, QcCache, i).output == output)
            return &g_array_index(caches, QcCache, i);
    return NULL;
}

const QcCache *qc_cache_at_input(const GArray *caches, int input) {
    for (guint i = 0; i < caches->len; i++)
        if (g_array_index(caches, QcCache, i).input == input)
            return &g_array_index(caches, QcCache, i);
    return NULL;
}
