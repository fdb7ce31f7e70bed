#include "reference/onnx/heads.h"

#include <math.h>

QcHeads qc_heads_new(int query, int key, int value) {
    return (QcHeads){query,
                     key,
                     value,
                     .biases = {QC_NONE, QC_NONE},
                     .start = QC_NONE,
                     .behind = -1,
                     .ahead = -1,
                     .lengths = QC_NONE,
                     .sink = QC_NONE};
}

/* An input that has the operator's float type. */
static int float_input(const QcExpansion *e) {
    return qc_expand_input(e, qc_node_is(e->node, "com.microsoft.QAttention") ? 3 : 0);
}

static int real(QcExpansion *e, double number) {
    return qc_expand_scalar(e, number, float_input(e));
}

int qc_heads_split(QcExpansion *e, int value, int64_t count) {
    int split = qc_expand_apply(e, "Reshape", QC_IDS(value, qc_expand_ints(e, QC_INTS(0, 0, count, -1))));
    return qc_expand_transpose(e, split, QC_NONE, QC_INTS(0, 2, 1, 3));
}

void qc_heads_merge(QcExpansion *e, int value) {
    int merged = qc_expand_transpose(e, value, QC_NONE, QC_INTS(0, 2, 1, 3));
    qc_expand_node(e, "Reshape", qc_expand_output(e, 0),
                   QC_IDS(merged, qc_expand_ints(e, QC_INTS(0, 0, -1))));
}

int qc_heads_append(QcExpansion *e, int past, int fresh, int output) {
    if (past != QC_NONE)
        return qc_expand_concat(e, 2, output, QC_IDS(past, fresh));
    return output == QC_NONE ? fresh : qc_expand_node(e, "Identity", output, QC_IDS(fresh))->outputs[0];
}

int qc_heads_bias(QcExpansion *e, int attends, double penalty) {
    int zero = real(e, 0);
    return qc_expand_apply(e, "Where", QC_IDS(attends, zero, real(e, penalty)));
}

/* Neighbouring heads of the query share one head of the keys or values. */
static int repeat_heads(QcExpansion *e, const QcHeads *heads, int value) {
    if (!heads->grouped)
        return value;
    int count = qc_expand_dimension(e, heads->query, 1);
    int group = qc_expand_apply(e, "Div", QC_IDS(count, qc_expand_dimension(e, value, 1)));
    int shared = qc_expand_apply(e, "Div", QC_IDS(qc_expand_positions(e, heads->query, 1), group));
    QcNode *gather = qc_expand_node(e, "Gather", QC_NONE, QC_IDS(value, shared));
    qc_node_set_int(gather, "axis", 1);
    return gather->outputs[0];
}

static int scaled_scores(QcExpansion *e, const QcHeads *heads) {
    int keys = qc_expand_transpose(e, repeat_heads(e, heads, heads->key), QC_NONE, QC_INTS(0, 1, 3, 2));
    int scores = qc_expand_apply(e, "MatMul", QC_IDS(heads->query, keys));
    double scale = qc_node_float(e->node, "scale", 0);
    if (scale != 0)
        return qc_expand_apply(e, "Mul", QC_IDS(scores, real(e, scale)));
    QcDtype dtype = qc_expand_type(e, float_input(e))->dtype;
    int size = qc_expand_cast(e, qc_expand_dimension(e, heads->query, 3), dtype ? dtype : QC_F32, QC_NONE);
    return qc_expand_apply(e, "Div", QC_IDS(scores, qc_expand_apply(e, "Sqrt", QC_IDS(size))));
}

static int capped(QcExpansion *e, int scores) {
    double cap = qc_node_float(e->node, "softcap", 0);
    if (!(cap > 0))
        return scores;
    int limit = real(e, cap);
    int share = qc_expand_apply(e, "Tanh", QC_IDS(qc_expand_apply(e, "Div", QC_IDS(scores, limit))));
    return qc_expand_apply(e, "Mul", QC_IDS(share, limit));
}

static int both(QcExpansion *e, int first, int second) {
    return first == QC_NONE ? second : qc_expand_apply(e, "And", QC_IDS(first, second));
}

/* Whether each query may see each key, as their places tell; QC_NONE if all may. */
static int within_sight(QcExpansion *e, const QcHeads *heads) {
    if (heads->ahead < 0 && heads->behind < 0 && heads->lengths == QC_NONE)
        return QC_NONE;
    int keys = qc_expand_positions(e, heads->key, 2), seen = QC_NONE;
    int rows = qc_expand_unsqueeze(e, qc_expand_positions(e, heads->query, 2), QC_INTS(1));
    if (heads->start != QC_NONE)
        rows = qc_expand_apply(e, "Add", QC_IDS(rows, heads->start));
    int distance = qc_expand_apply(e, "Sub", QC_IDS(rows, keys));
    if (heads->ahead >= 0)
        seen = qc_expand_apply(e, "GreaterOrEqual", QC_IDS(distance, qc_expand_index(e, -heads->ahead)));
    if (heads->behind >= 0)
        seen = both(e, seen,
                    qc_expand_apply(e, "LessOrEqual", QC_IDS(distance, qc_expand_index(e, heads->behind))));
    if (heads->lengths != QC_NONE)
        seen = both(e, seen, qc_expand_apply(e, "Less", QC_IDS(keys, heads->lengths)));
    return seen;
}

static int reduce_keys(QcExpansion *e, const char *op, int scores) {
    return qc_expand_apply(e, op, QC_IDS(scores, qc_expand_ints(e, QC_INTS(-1))));
}

static int weights_of(QcExpansion *e, const QcHeads *heads, int scores) {
    int weights = qc_expand_apply(e, "Softmax", QC_IDS(scores));
    if (heads->sink != QC_NONE) {
        int lead = qc_expand_apply(e, "Sub", QC_IDS(reduce_keys(e, "ReduceLogSumExp", scores), heads->sink));
        weights = qc_expand_apply(e, "Mul", QC_IDS(weights, qc_expand_apply(e, "Sigmoid", QC_IDS(lead))));
    }
    if (!heads->clears_blind)
        return weights;
    int highest = reduce_keys(e, "ReduceMax", scores);
    int blind = qc_expand_apply(e, "Equal", QC_IDS(highest, real(e, -INFINITY)));
    return qc_expand_apply(e, "Where", QC_IDS(blind, real(e, 0), weights));
}

int qc_heads_attend(QcExpansion *e, QcHeads *heads, int output) {
    heads->stages[0] = scaled_scores(e, heads);
    int scores = heads->stages[1] = capped(e, heads->stages[0]);
    for (int i = 0; i < 2; i++)
        if (heads->biases[i] != QC_NONE)
            scores = qc_expand_apply(e, "Add", QC_IDS(scores, heads->biases[i]));
    int seen = within_sight(e, heads);
    if (seen != QC_NONE)
        scores = qc_expand_apply(e, "Add", QC_IDS(scores, qc_heads_bias(e, seen, -INFINITY)));
    heads->stages[2] = scores;
    heads->stages[3] = weights_of(e, heads, scores);
    return qc_expand_core(e, "MatMul", output, QC_IDS(heads->stages[3], repeat_heads(e, heads, heads->value)))
        ->outputs[0];
}
