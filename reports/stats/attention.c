#include "reports/stats/attention.h"

#include <math.h>

#include "reference/ops/traits.h"
#include "reference/tensor/simd.h"

/* Half the smallest penalty in use, and far past where a weight is 0 in any float. */
static const double HIDING_GAP = 5000;

bool qc_weighs_keys(const QcGraph *graph, const QcNode *node) {
    return qc_node_has(node, QC_OP_SOFTMAX) && graph->values[node->outputs[0]]->shape.rank > 2;
}

static bool reads_table(const QcGraph *graph, const QcNode *node, const bool *varies) {
    int table = node->inputs[qc_node_has(node, QC_OP_LAYER)];
    return !varies[table] && graph->values[table]->shape.rank >= 2;
}

/* A layer with weights, its bias, or a norm. */
static bool is_boundary(const QcGraph *graph, const QcNode *node, const bool *varies) {
    for (int i = 0; i < 2 && qc_node_has(node, QC_OP_SHIFT); i++) {
        const QcNode *layer = qc_graph_producer(graph, node->inputs[i]);
        if (!varies[node->inputs[1 - i]] && qc_node_has(layer, QC_OP_LAYER) &&
            reads_table(graph, layer, varies))
            return true;
    }
    return qc_node_has(node, QC_OP_ANY_NORM) ||
           (qc_node_has(node, QC_OP_LAYER) && reads_table(graph, node, varies));
}

static bool passes_on(const QcNode *node) {
    return qc_node_has(node, QC_OP_MOVER | QC_OP_PICK | QC_OP_CAST | QC_OP_PAD) ||
           qc_node_is_any(node, "Expand Slice Where");
}

static bool multiplies_heads(const QcNode *node, const bool *varies) {
    return qc_node_has(node, QC_OP_BATCHED) && varies[node->inputs[0]] && varies[node->inputs[1]];
}

static void mark_results(const QcGraph *graph, const bool *varies, QcAttentionRole *roles) {
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        bool is_mask = !qc_node_is(node, "Gather") || !reads_table(graph, node, varies);
        int attention = qc_weighs_keys(graph, node) ? node->outputs[0] : QC_NONE;
        for (int i = 0; i < node->n_inputs; i++) {
            QcAttentionRole input =
                node->inputs[i] == QC_NONE ? (QcAttentionRole){.is_mask = true} : roles[node->inputs[i]];
            is_mask &= input.is_mask;
            if (input.is_result && attention == QC_NONE &&
                (passes_on(node) || multiplies_heads(node, varies)))
                attention = input.attention;
        }
        is_mask = qc_node_has(node, QC_OP_MEASURE) || (is_mask && !qc_node_has(node, QC_OP_LAYER));
        for (int i = 0; i < node->n_outputs; i++)
            if (node->outputs[i] != QC_NONE)
                roles[node->outputs[i]] = (QcAttentionRole){attention, false, attention != QC_NONE, is_mask};
    }
}

/* From the last node back, so that an earlier attention takes over what it shares with a later one. */
static void mark_sources(const QcGraph *graph, const bool *varies, QcAttentionRole *roles) {
    for (int n = graph->n_nodes - 1; n >= 0; n--) {
        const QcNode *node = graph->nodes[n];
        QcAttentionRole role = {QC_NONE};
        for (int i = 0; i < node->n_outputs && role.attention == QC_NONE; i++)
            role = node->outputs[i] == QC_NONE ? role : roles[node->outputs[i]];
        for (int i = 0; role.attention != QC_NONE && !qc_node_has(node, QC_OP_MEASURE) && i < node->n_inputs;
             i++) {
            const QcNode *writer = qc_graph_producer(graph, node->inputs[i]);
            if (!writer || is_boundary(graph, writer, varies) || roles[node->inputs[i]].is_result)
                continue;
            QcAttentionRole *input = &roles[node->inputs[i]];
            input->attention = role.attention;
            input->is_scores |=
                qc_dtype_is_float(graph->values[node->inputs[i]]->dtype) &&
                (qc_weighs_keys(graph, node) ||
                 (role.is_scores && (passes_on(node) || qc_node_is_any(node, "Add Max Min"))));
        }
    }
}

QcAttentionRole *qc_attention_roles(const QcGraph *graph) {
    QcAttentionRole *roles = g_new0(QcAttentionRole, graph->n_values + 1);
    g_autofree bool *varies = qc_graph_dependents(graph, 0);
    for (int value = 0; value < graph->n_values; value++)
        roles[value] = (QcAttentionRole){QC_NONE, .is_mask = true};
    mark_results(graph, varies, roles);
    /* A softmax over classes or bins is multiplied with nothing that varies. */
    g_autofree bool *attends = g_new0(bool, graph->n_values + 1);
    for (int n = 0; n < graph->n_nodes; n++)
        if (multiplies_heads(graph->nodes[n], varies) && roles[graph->nodes[n]->outputs[0]].is_result)
            attends[roles[graph->nodes[n]->outputs[0]].attention] = true;
    for (int value = 0; value < graph->n_values; value++)
        if (roles[value].is_result && !attends[roles[value].attention])
            roles[value] = (QcAttentionRole){QC_NONE};
    mark_sources(graph, varies, roles);
    return roles;
}

/* A query's keys below this are hidden. */
QC_VECTORIZED static double hiding_limit(const double *row, size_t keys) {
    double highest = -INFINITY;
#pragma omp simd reduction(max : highest)
    for (size_t key = 0; key < keys; key++) {
        double score = row[key] < INFINITY ? row[key] : -INFINITY;
        highest = score > highest ? score : highest;
    }
    return fmax(highest - HIDING_GAP, -QC_MASK_MAGNITUDE);
}

QcTensor *qc_scores_with_keys_hidden(const QcTensor *scores) {
    QcTensor *hidden = qc_tensor_empty(QC_F64, scores->shape);
    size_t keys = (size_t)qc_dim_from_end(scores->shape, 1);
    qc_tensor_read(scores, 0, scores->count, hidden->data);
    for (double *row = hidden->data; row < (double *)hidden->data + hidden->count; row += keys) {
        double limit = hiding_limit(row, keys);
        for (size_t key = 0; key < keys; key++)
            row[key] = row[key] < limit ? -INFINITY : row[key];
    }
    return hidden;
}

static void add_seen_keys(GArray *seen, const QcTensor *ours, const QcTensor *theirs, const GArray *spans,
                          QcSpan rows) {
    size_t keys = (size_t)qc_dim_from_end(ours->shape, 1);
    g_autofree double *a = g_new(double, keys + 1), *b = g_new(double, keys + 1);
    for (size_t row = rows.first * keys; row < rows.end * keys; row += keys) {
        QcSpan span = {.end = row};
        if (!qc_spans_next(spans, row + keys, &span))
            continue;
        qc_tensor_read(ours, row, keys, a);
        qc_tensor_read(theirs, row, keys, b);
        double our_limit = hiding_limit(a, keys), their_limit = hiding_limit(b, keys);
        do {
            for (size_t first = span.first, end = first; first < span.end; first = ++end) {
                while (end < span.end && !(a[end - row] < our_limit && b[end - row] < their_limit))
                    end++;
                if (end > first)
                    qc_spans_add(seen, first, end);
            }
        } while (qc_spans_next(spans, row + keys, &span));
    }
}

GArray *qc_spans_of_seen_keys(const QcTensor *ours, const QcTensor *theirs, const QcRangeStats *range,
                              const GArray *spans) {
    enum { SLICES = 8 };
    if (range->infinities == 0 && range->max - range->min < HIDING_GAP && range->min > -QC_MASK_MAGNITUDE)
        return NULL;
    GArray *seen[SLICES];
    size_t rows = ours->count / (size_t)MAX(qc_dim_from_end(ours->shape, 1), 1);
#pragma omp parallel for if (ours->count > QC_PARALLEL_ELEMENTS)
    for (size_t i = 0; i < SLICES; i++) {
        seen[i] = g_array_new(FALSE, FALSE, sizeof(QcSpan));
        add_seen_keys(seen[i], ours, theirs, spans, (QcSpan){rows * i / SLICES, rows * (i + 1) / SLICES});
    }
    for (size_t i = 1; i < SLICES; i++) {
        g_array_append_vals(seen[0], seen[i]->data, seen[i]->len);
        g_array_unref(seen[i]);
    }
    return seen[0];
}
