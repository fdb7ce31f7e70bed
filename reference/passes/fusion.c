#include "reference/passes/fusion.h"

#include "reference/kernels/base/layer.h"

typedef struct {
    const QcGraph *graph;
    QcReaders *readers;
    bool *taken;
} Matcher;

bool qc_is_weighted(const QcGraph *graph, const QcNode *node) {
    QcParameter weight;
    return qc_node_has(node, QC_OP_LAYER) && qc_parameter_of(graph, qc_node_input(node, 1), &weight) &&
           (!qc_node_is(node, "MatMul") || weight.stored->shape.rank == 2);
}

int qc_count_layers(const QcGraph *graph) {
    int layers = 0;
    for (int n = 0; n < graph->n_nodes; n++)
        layers += qc_is_weighted(graph, graph->nodes[n]);
    return layers;
}

bool qc_is_linear(const QcGraph *graph, const QcNode *node) {
    return qc_node_has(node, QC_OP_MATRIX) && qc_is_weighted(graph, node);
}

static int other_operand(const QcNode *node, int value) {
    return node->inputs[node->inputs[0] == value];
}

int qc_linear_bias_node(const QcGraph *graph, const QcReaders *readers, const QcNode *matmul) {
    if (!qc_node_is(matmul, "MatMul") || !qc_is_weighted(graph, matmul))
        return QC_NONE;
    int add = qc_readers_sole(readers, matmul->outputs[0]);
    QcParameter weight, bias;
    if (add == QC_NONE || !qc_node_is(graph->nodes[add], "Add") ||
        !qc_parameter_of(graph, matmul->inputs[1], &weight) ||
        !qc_parameter_of(graph, other_operand(graph->nodes[add], matmul->outputs[0]), &bias))
        return QC_NONE;
    QcShape shape = bias.stored->shape;
    bool per_channel = shape.rank >= 1 &&
                       shape.rank <= MAX(1, graph->values[matmul->outputs[0]]->shape.rank) &&
                       shape.dims[shape.rank - 1] == weight.stored->shape.dims[1] &&
                       bias.stored->count == (size_t)shape.dims[shape.rank - 1];
    return per_channel ? add : QC_NONE;
}

static bool may_broadcast(QcShape a, QcShape b) {
    if (a.rank == QC_UNKNOWN || b.rank == QC_UNKNOWN)
        return false;
    for (int axis = 0; a.rank == b.rank && axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis] && (a.dims[axis] == 1 || b.dims[axis] == 1))
            return true;
    return a.rank != b.rank;
}

static bool is_residual_add(const QcGraph *graph, const QcNode *add, int value) {
    QcParameter constant;
    int other = other_operand(add, value);
    return !qc_parameter_of(graph, other, &constant) &&
           !may_broadcast(graph->values[value]->shape, graph->values[other]->shape);
}

/* The group so far is a layer, and at most the Add of a bias that is not quantized. */
static bool ends_in_plain_layer(const QcGraph *graph, const QcNode *head, const QcNode *last) {
    return head && qc_is_weighted(graph, head) &&
           (last == head || (qc_node_is(head, "MatMul") && qc_node_is(last, "Add") &&
                             qc_graph_constant(graph, other_operand(last, head->outputs[0]))));
}

/* What `node` adds to the group's name in this role, or NULL if it cannot play it. */
static const char *play(const Matcher *matcher, QcRole role, const QcNode *node, const QcMatch *so_far) {
    const QcGraph *graph = matcher->graph;
    const QcNode *head = so_far->count ? graph->nodes[so_far->nodes[0]] : NULL;
    const QcNode *last = so_far->count ? graph->nodes[so_far->nodes[so_far->count - 1]] : NULL;
    QcActivation activation;
    switch (role) {
    case QC_ROLE_CONV:
    case QC_ROLE_CONV_TRANSPOSE:
        return qc_node_is(node, role == QC_ROLE_CONV ? "Conv" : "ConvTranspose") &&
                       qc_is_weighted(graph, node)
                   ? node->op
                   : NULL;
    case QC_ROLE_LINEAR:
        return qc_is_linear(graph, node) ? "Linear" : NULL;
    case QC_ROLE_BATCH_NORM:
        return ends_in_plain_layer(graph, head, last) &&
                       qc_batch_norm_folds(graph, matcher->readers, head, node)
                   ? ""
                   : NULL;
    case QC_ROLE_ADD:
        return qc_node_is(node, "Add") && (!last || is_residual_add(graph, node, last->outputs[0])) ? "Add"
                                                                                                    : NULL;
    case QC_ROLE_RELU:
        if (qc_node_is(node, "Clip") && qc_activation_of(graph, node, &activation))
            return activation.low == 0 && activation.high == 6 ? "ReLU6" : NULL;
        return qc_node_is(node, "Relu") ? "ReLU" : NULL;
    case QC_ROLE_LEAKY_RELU:
        return qc_node_is(node, "LeakyRelu") ? "LeakyReLU" : NULL;
    default:
        return NULL;
    }
}

static bool match_pattern(const Matcher *matcher, const QcPattern *pattern, int next, QcMatch *match) {
    const QcGraph *graph = matcher->graph;
    char op[64] = "";
    *match = (QcMatch){0};
    for (size_t i = 0; i < G_N_ELEMENTS(pattern->roles) && pattern->roles[i] != QC_ROLE_NONE; i++) {
        if (next == QC_NONE || matcher->taken[next] || graph->nodes[next]->outputs[0] == QC_NONE)
            return false;
        const char *name = play(matcher, pattern->roles[i], graph->nodes[next], match);
        if (!name)
            return false;
        g_strlcat(op, name, sizeof op);
        match->nodes[match->count++] = next;
        int bias = qc_linear_bias_node(graph, matcher->readers, graph->nodes[next]);
        if (bias != QC_NONE)
            next = match->nodes[match->count++] = bias;
        next = qc_readers_sole(matcher->readers, graph->nodes[next]->outputs[0]);
    }
    match->op = g_intern_string(op);
    return true;
}

static QcMatch match_at(const Matcher *matcher, int head, const QcPattern *table, QcMayFuse may_fuse,
                        void *data) {
    QcMatch match;
    for (const QcPattern *pattern = table; pattern->roles[0] != QC_ROLE_NONE; pattern++)
        if (match_pattern(matcher, pattern, head, &match) &&
            (!may_fuse || may_fuse(matcher->graph, &match, data)))
            return match;
    /* A MatMul and its bias are one operator, so nobody is asked. */
    if (match_pattern(matcher, &(QcPattern){{QC_ROLE_LINEAR}}, head, &match))
        return match;
    return (QcMatch){1, {head}, matcher->graph->nodes[head]->op};
}

/* A group runs where its last node stood: only there is a residual sure to be ready. */
static int by_last_node(const void *a, const void *b) {
    const QcMatch *first = a, *second = b;
    return first->nodes[first->count - 1] - second->nodes[second->count - 1];
}

GArray *qc_fusion_match(const QcGraph *graph, const QcPattern *table, QcMayFuse may_fuse, void *data) {
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    g_autofree bool *taken = g_new0(bool, graph->n_nodes + 1);
    Matcher matcher = {graph, readers, taken};
    GArray *matches = g_array_new(FALSE, FALSE, sizeof(QcMatch));
    for (int head = 0; head < graph->n_nodes; head++) {
        if (taken[head])
            continue;
        QcMatch match = match_at(&matcher, head, table, may_fuse, data);
        for (int i = 0; i < match.count; i++)
            taken[match.nodes[i]] = true;
        g_array_append_val(matches, match);
    }
    g_array_sort(matches, by_last_node);
    return matches;
}

static void append_match(QcGraph *result, const QcGraph *graph, const QcMatch *match, bool fold) {
    int copied = 0;
    for (int i = 1; fold && i < match->count; i++) {
        const QcNode *norm = graph->nodes[match->nodes[i]];
        if (qc_node_is(norm, "BatchNormalization")) {
            qc_append_folded(result, graph->nodes[match->nodes[0]],
                             i == 2 ? graph->nodes[match->nodes[1]] : NULL, norm);
            copied = i + 1;
        }
    }
    for (; copied < match->count; copied++)
        qc_graph_copy_node(result, graph->nodes[match->nodes[copied]]);
}

static QcGraph *apply_matches(const QcGraph *graph, const GArray *matches, bool fold) {
    g_autoptr(QcGraph) result = qc_graph_copy_values(graph);
    for (guint group = 0; group < matches->len; group++) {
        const QcMatch *match = &g_array_index(matches, QcMatch, group);
        bool labelled = match->count > 1 || match->op != graph->nodes[match->nodes[0]]->op;
        int first = result->n_nodes;
        append_match(result, graph, match, fold);
        for (int n = first; n < result->n_nodes; n++) {
            result->nodes[n]->group = labelled ? (int)group : QC_NONE;
            result->nodes[n]->group_op = labelled ? match->op : NULL;
        }
    }
    return qc_graph_finish(result);
}

QcGraph *qc_fuse(const QcGraph *graph, const QcPattern *table, QcMayFuse may_fuse, void *data) {
    g_autoptr(GArray) matches = qc_fusion_match(graph, table, may_fuse, data);
    return apply_matches(graph, matches, true);
}

QcGraph *qc_label_groups(const QcGraph *graph, const QcPattern *table) {
    g_autoptr(GArray) matches = qc_fusion_match(graph, table, NULL, NULL);
    return apply_matches(graph, matches, false);
}
