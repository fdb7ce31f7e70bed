/* Convolutions and matrix products, and the neighbours that are folded into them. */
#include "harness/tools/hunt/families.h"

/* Blocked layouts want channels in multiples of the vector's width. */
static int image(QcSketch *s) {
    if (s->tip != QC_NONE)
        return qc_put_start(s, 4, 4);
    QcShape shape = qc_any_shape(s, (int)qc_pick(s, "4|4|4|4|4|3|5"));
    shape.dims[0] = qc_roll(s, 1, 2);
    shape.dims[1] = qc_odds(s, 50) ? (int64_t)qc_pick(s, "8|16|16|32") : shape.dims[1];
    return qc_put_input(s, shape);
}

static int per_channel(QcSketch *s, int x) {
    QcShape full = qc_shape_of(s, x), shape = qc_shape_filled(full.rank - qc_roll(s, 0, 1), 1);
    shape.dims[shape.rank == full.rank] = full.dims[1];
    return qc_put_pair(s, x, "Add|Add|Mul|Mul|Sub",
                       qc_put_weight(s, qc_odds(s, 35) ? qc_any_broadcast(s, x) : shape));
}

static int conv_tail(QcSketch *s) {
    static int (*const TAILS[])(QcSketch *, int) = {per_channel, per_channel, qc_step_batch_norm,
                                                    qc_step_arithmetic, qc_step_activation};
    int x = image(s), y = qc_step_conv(s, qc_odds(s, 15) ? per_channel(s, x) : x);
    for (int count = qc_roll(s, 0, 2); count > 0; count--)
        y = TAILS[qc_roll(s, 0, G_N_ELEMENTS(TAILS) - 1)](s, y);
    return qc_odds(s, 40) ? qc_step_activation(s, y) : y;
}

static int pointwise_conv(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), weight = qc_shape_filled(shape.rank, 1);
    weight.dims[0] = weight.dims[1] = MIN(shape.dims[1], 64);
    int w = qc_put_weight(s, weight);
    return qc_put(s, QC_IDS(x, w, qc_odds(s, 60) ? qc_put_weight(s, QC_SHAPE(weight.dims[0])) : QC_NONE),
                  "Conv");
}

static int conv_branches(QcSketch *s) {
    int x = image(s), a = pointwise_conv(s, x);
    if (qc_odds(s, 30))
        a = qc_step_activation(s, a);
    int b = qc_odds(s, 30) ? qc_put(s, QC_IDS(x), "GlobalAveragePool") : qc_odds(s, 20) ? a : x;
    if (qc_odds(s, 70))
        b = pointwise_conv(s, b);
    int y = qc_odds(s, 25) ? qc_put(s, QC_IDS(a, b), "Concat axis=1|1|-3|2|0")
                           : qc_put_pair(s, a, "Add|Add|Sum|Mul", b);
    return qc_odds(s, 60) ? qc_step_activation(s, y) : y;
}

static int conv_then_any(QcSketch *s) {
    int y = pointwise_conv(s, image(s));
    y = qc_odds(s, 30) ? qc_step_resize(s, y) : qc_step_any(s, y);
    return qc_odds(s, 40) ? qc_step_conv(s, y) : y;
}

static int padded_window(QcSketch *s) {
    int x = qc_step_pad(s, image(s));
    if (qc_odds(s, 15))
        x = qc_put(s, QC_IDS(x), "Cast to=%d", QC_F32);
    return qc_odds(s, 40) ? qc_step_conv(s, x) : qc_step_pool(s, x);
}

static int pool(QcSketch *s) {
    return qc_step_pool(s, image(s));
}

static int gemm(QcSketch *s) {
    int a = qc_put_start(s, 2, 2), flip_a = qc_odds(s, 30), flip_b = qc_odds(s, 50);
    if (qc_odds(s, 35))
        a = qc_step_transpose(s, a);
    int64_t rows = qc_shape_of(s, a).dims[flip_a], inner = qc_shape_of(s, a).dims[!flip_a];
    int64_t columns = qc_any_side(s);
    QcShape order = qc_any_order(s, 2), shape = flip_b ? QC_SHAPE(columns, inner) : QC_SHAPE(inner, columns);
    int b = qc_odds(s, 25) ? qc_put_transpose(s, qc_put_other(s, qc_shape_permuted(shape, order)), order)
                           : qc_put_weight(s, shape);
    QcShape biases[] = {QC_SHAPE(columns), QC_SHAPE(columns), QC_SHAPE(1, columns),   QC_SHAPE(rows, 1),
                        QC_SCALAR,         QC_SHAPE(1),       QC_SHAPE(rows, columns)};
    int c = qc_odds(s, 55) ? qc_put_weight(s, biases[qc_roll(s, 0, G_N_ELEMENTS(biases) - 1)]) : QC_NONE;
    int y = qc_put(s, QC_IDS(a, b, c), "Gemm transA=%d transB=%d alpha=||1.0|0.5|-2.0 beta=||1.0|0.5|0.0",
                   flip_a, flip_b);
    if (qc_odds(s, 30))
        y = qc_step_transpose(s, y);
    if (qc_odds(s, 35))
        y = qc_put_pair(s, y, "Sum|Sum|Add", qc_put_other(s, qc_any_broadcast(s, y)));
    return qc_odds(s, 35) ? qc_step_activation(s, y) : y;
}

static int maybe_scaled(QcSketch *s, int x) {
    return qc_odds(s, 25) ? qc_put_with(s, x, "Mul|Div", qc_pick(s, "0.125|3|-2")) : x;
}

/* The orders that a matrix product can take over, or any other. */
static QcShape matrix_order(QcSketch *s, int rank) {
    QcShape order = {rank};
    bool rotates = qc_odds(s, 35), swaps = !rotates || qc_odds(s, 50);
    for (int i = 0; i < rank; i++)
        order.dims[i] = rotates && i < rank - 1 ? (i + 1) % (rank - 1) : i;
    if (swaps && rank > 1) {
        order.dims[rank - 1] = order.dims[rank - 2];
        order.dims[rank - 2] = rank - 1;
    }
    return qc_odds(s, 25) ? qc_any_order(s, rank) : order;
}

static int matmul(QcSketch *s) {
    int a = maybe_scaled(s, qc_put_start(s, 1, 4));
    if (qc_odds(s, 35))
        a = qc_put_transpose(s, a, matrix_order(s, qc_shape_of(s, a).rank));
    QcShape left = qc_shape_of(s, a), right = qc_shape_filled((int)qc_pick(s, "1|2|2|2|3|4"), 1);
    for (int back = 3; back <= right.rank; back++)
        right.dims[right.rank - back] = qc_odds(s, 75) ? qc_dim_from_end(left, back) : 1;
    right.dims[right.rank - 1] = qc_any_side(s);
    right.dims[MAX(right.rank - 2, 0)] = qc_dim_from_end(left, 1);
    QcShape order = matrix_order(s, right.rank), before = right;
    for (int i = 0; i < right.rank; i++)
        before.dims[order.dims[i]] = right.dims[i];
    int b = qc_odds(s, 30) ? qc_put_transpose(s, qc_put_input(s, before), order) : qc_put_other(s, right);
    int y = maybe_scaled(s, qc_put(s, QC_IDS(a, maybe_scaled(s, b)), "MatMul"));
    if (qc_odds(s, 50)) {
        QcShape bias =
            qc_odds(s, 50) ? QC_SHAPE(qc_dim_from_end(qc_shape_of(s, y), 1)) : qc_any_broadcast(s, y);
        y = qc_put_pair(s, y, "Add", qc_put_other(s, bias));
    }
    return qc_odds(s, 30) ? qc_step_activation(s, y) : y;
}

static int matmul_norm(QcSketch *s) {
    int x = qc_put_start(s, 2, qc_odds(s, 80) ? 2 : 3);
    int64_t inner = qc_dim_from_end(qc_shape_of(s, x), 1);
    int y = qc_put(s, QC_IDS(x, qc_put_weight(s, QC_SHAPE(inner, qc_any_side(s)))), "MatMul");
    for (int count = qc_roll(s, 0, 2); count > 0; count--)
        y = qc_odds(s, 50) ? qc_step_transpose(s, y) : qc_step_reshape(s, y);
    return qc_step_batch_norm(s, y);
}

const QcFamily QC_LAYER_FAMILIES[] = {
    {"conv-tail", conv_tail, 35},
    {"conv-branches", conv_branches, 25},
    {"conv-then-any", conv_then_any, 35},
    {"padded-window", padded_window, 25},
    {"pool", pool, 50},
    {"gemm", gemm, 35},
    {"matmul", matmul, 25},
    {"matmul-norm", matmul_norm, 5},
    {0},
};
