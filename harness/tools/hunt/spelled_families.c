/* Norms, gates and attention as exporters spell them, which optimizers turn back into one operator. */
#include "harness/tools/hunt/families.h"

static QcShape norm_axes(QcSketch *s, int x) {
    int rank = qc_shape_of(s, x).rank;
    if (qc_odds(s, 60))
        return QC_SHAPE(qc_odds(s, 70) ? -1 : rank - 1);
    return qc_odds(s, 50) ? QC_SHAPE(-2, -1) : QC_SHAPE(qc_any_axis(s, rank));
}

static int mean(QcSketch *s, int x, QcShape axes) {
    int along = qc_put_ints(s, qc_slip(s) ? norm_axes(s, x) : axes);
    return qc_put(s, QC_IDS(x, along), "ReduceMean keepdims=%s", qc_slip(s) ? "0" : "|1");
}

static int square(QcSketch *s, int x) {
    if (qc_odds(s, 20))
        return qc_put(s, QC_IDS(x, x), "Mul");
    return qc_put(s, QC_IDS(x, qc_put_number(s, qc_slip(s) ? 4 : 2)), "Pow");
}

static int along_last(QcSketch *s, int x) {
    return qc_put_weight(s, qc_odds(s, 25) ? qc_any_broadcast(s, x)
                                           : QC_SHAPE(qc_dim_from_end(qc_shape_of(s, x), 1)));
}

static int spelled_norm(QcSketch *s, bool centres) {
    int x = qc_put_start(s, 2, 4);
    if (qc_odds(s, 25))
        x = qc_put_pair(s, x, "Add", qc_put_input(s, qc_shape_of(s, x)));
    QcShape axes = norm_axes(s, x);
    int centre = centres ? mean(s, x, axes) : QC_NONE;
    int top = centres ? qc_put_pair(s, x, "Sub", centre) : x;
    int spread = centres && qc_odds(s, 25) ? qc_put_pair(s, x, "Sub", centre) : top;
    if (qc_slip(s))
        top = qc_put_other(s, qc_shape_of(s, top));
    int variance = mean(s, square(s, spread), axes);
    int root = qc_put(s, QC_IDS(qc_put_with(s, variance, "Add", qc_pick(s, "0.00001|0.001|0.1"))), "Sqrt");
    int y = qc_odds(s, 80) ? qc_put_pair(s, top, "Div", root)
                           : qc_put_pair(s, top, "Mul", qc_put(s, QC_IDS(root), "Reciprocal"));
    if (qc_odds(s, 90))
        y = qc_put_pair(s, y, "Mul", along_last(s, y));
    return qc_odds(s, centres ? 90 : 10) ? qc_put_pair(s, y, "Add", along_last(s, y)) : y;
}

static int layer_norm(QcSketch *s) {
    return spelled_norm(s, true);
}

static int rms_norm(QcSketch *s) {
    return spelled_norm(s, false);
}

static int unit_length(QcSketch *s) {
    int x = qc_put_start(s, 2, 4), axes = qc_put_ints(s, norm_axes(s, x));
    int sum = qc_put(s, QC_IDS(square(s, x), axes), "ReduceSum keepdims=%d", !qc_slip(s));
    int guarded = qc_put_with(s, sum, "Add|Max", qc_pick(s, "0.000001|0.5"));
    return qc_put_pair(s, x, "Div", qc_put(s, QC_IDS(guarded), "Sqrt"));
}

static int skip_norm(QcSketch *s) {
    int x = qc_put_start(s, qc_slip(s) ? 2 : 3, 3);
    if (qc_odds(s, 50))
        x = qc_put_pair(s, x, "Add", along_last(s, x));
    QcShape skip = qc_odds(s, 70) ? qc_shape_of(s, x) : qc_any_broadcast(s, x);
    return qc_step_layer_norm(s, qc_put_pair(s, x, "Add", qc_put_input(s, skip)));
}

static int maybe_biased(QcSketch *s) {
    int x = qc_put_start(s, 1, 4);
    return qc_odds(s, 50) ? qc_put_pair(s, x, "Add", along_last(s, x)) : x;
}

/* A slip makes the gate act on another tensor than the one that it reads. */
static int again(QcSketch *s, int x) {
    return qc_slip(s) ? qc_put_input(s, qc_shape_of(s, x)) : x;
}

/* x * (1 + curve) / 2, in each order. */
static int half_gate(QcSketch *s, int x, int curve) {
    int gate = qc_put_with(s, curve, "Add", 1);
    x = again(s, x);
    switch (qc_roll(s, 0, 2)) {
    case 0:
        return qc_put_pair(s, qc_put_with(s, x, "Mul", 0.5), "Mul", gate);
    case 1:
        return qc_put_with(s, qc_put_pair(s, x, "Mul", gate), "Mul", 0.5);
    default:
        return qc_put_pair(s, x, "Mul", qc_put_with(s, gate, "Mul", 0.5));
    }
}

static int erf_gelu(QcSketch *s) {
    int x = maybe_biased(s);
    if (qc_odds(s, 20))
        return qc_put(s, QC_IDS(x), "Gelu approximate=|tanh");
    int scaled = qc_odds(s, 80) ? qc_put_with(s, x, "Div", G_SQRT2) : qc_put_with(s, x, "Mul", G_SQRT2 / 2);
    return half_gate(s, x, qc_put(s, QC_IDS(scaled), "Erf"));
}

static int tanh_gelu(QcSketch *s) {
    const double CUBIC = 0.044715, ROOT_OF_2_OVER_PI = 0.7978845608028654;
    int x = maybe_biased(s), inner;
    if (qc_odds(s, 50)) {
        int base = again(s, x), cube = qc_put(s, QC_IDS(base, qc_put_number(s, qc_slip(s) ? 2 : 3)), "Pow");
        inner = qc_put_with(s, qc_put_pair(s, x, "Add", qc_put_with(s, cube, "Mul", CUBIC)), "Mul",
                            ROOT_OF_2_OVER_PI);
    } else {
        int small = qc_put_with(s, x, "Mul", CUBIC);
        int factor = qc_put_with(s, qc_put_pair(s, small, "Mul", again(s, x)), "Add", 1);
        inner = qc_put_pair(s, qc_put_with(s, again(s, x), "Mul", ROOT_OF_2_OVER_PI), "Mul", factor);
    }
    return half_gate(s, x, qc_put(s, QC_IDS(inner), "Tanh"));
}

static int sigmoid_gate(QcSketch *s) {
    int x = qc_put_start(s, 1, 4);
    int scaled = qc_odds(s, 60) ? qc_put_with(s, x, "Mul", qc_pick(s, "1.702|1|-0.5")) : x;
    int gate = qc_odds(s, 70)   ? qc_put(s, QC_IDS(scaled), "Sigmoid")
               : qc_odds(s, 50) ? qc_put(s, QC_IDS(scaled), "HardSigmoid alpha=|0.16666667 beta=|0.4")
                                : qc_put(s, QC_IDS(qc_put(s, QC_IDS(scaled), "Softplus")), "Tanh");
    return qc_put_pair(s, again(s, x), "Mul", gate);
}

static int hard_gate(QcSketch *s) {
    int x = qc_put_start(s, 1, 4), shifted = qc_put_with(s, x, "Add", 3);
    int low = qc_put_number(s, qc_slip(s) ? 1 : 0), high = qc_put_number(s, qc_slip(s) ? 4 : 6);
    int gate = qc_odds(s, 60) ? qc_put(s, QC_IDS(shifted, low, high), "Clip")
                              : qc_put(s, QC_IDS(qc_put(s, QC_IDS(shifted), "Relu"), high), "Min");
    if (qc_odds(s, 70))
        gate = qc_put_pair(s, again(s, x), "Mul", gate);
    return qc_odds(s, 50) ? qc_put_with(s, gate, "Div", 6) : qc_put_with(s, gate, "Mul", 1.0 / 6);
}

static int softmax(QcSketch *s) {
    int x = qc_put_start(s, 2, 4), axes = qc_put_ints(s, norm_axes(s, x));
    if (qc_odds(s, 60))
        x = qc_put_pair(s, x, "Sub", qc_put(s, QC_IDS(x, axes), "ReduceMax"));
    int powers = qc_put(s, QC_IDS(x), "Exp");
    axes = qc_slip(s) ? qc_put_ints(s, norm_axes(s, x)) : axes;
    return qc_put_pair(s, powers, "Div",
                       qc_put(s, QC_IDS(powers, axes), "ReduceSum keepdims=%d", !qc_slip(s)));
}

static int attention(QcSketch *s) {
    int query = qc_put_start(s, 3, 4);
    QcShape shape = qc_shape_of(s, query), order = shape.rank == 3 ? QC_SHAPE(0, 2, 1) : QC_SHAPE(0, 1, 3, 2);
    int keys = qc_put_transpose(s, qc_put_other(s, shape), order);
    int scores = qc_put(s, QC_IDS(query, keys), "MatMul");
    if (qc_odds(s, 80))
        scores = qc_put_with(s, scores, "Mul|Div", qc_pick(s, "0.5|2"));
    if (qc_odds(s, 60))
        scores = qc_put_pair(s, scores, "Add", qc_put_other(s, qc_any_broadcast(s, scores)));
    int weights = qc_put(s, QC_IDS(scores), "Softmax axis=%d", qc_odds(s, 25) ? -2 : -1);
    return qc_put(s, QC_IDS(weights, qc_put_other(s, shape)), "MatMul");
}

static int dense(QcSketch *s, int x, int64_t width) {
    int y = qc_put(s, QC_IDS(x, qc_put_weight(s, QC_SHAPE(width, width))), "MatMul");
    return qc_put(s, QC_IDS(y, qc_put_weight(s, QC_SHAPE(width))), "Add");
}

static int heads(QcSketch *s, int x, int64_t width, QcShape order) {
    int y = dense(s, x, width);
    y = qc_put(s, QC_IDS(y, qc_put_ints(s, QC_SHAPE(0, 0, 2, width / 2))), "Reshape");
    return qc_put_transpose(s, y, order);
}

static int token_ids(QcSketch *s, QcShape shape, int64_t count) {
    QcTensor *ids = qc_tensor_empty(QC_I64, shape);
    for (size_t i = 0; i < ids->count; i++)
        qc_tensor_set(ids, i, qc_roll(s, 0, count - 1));
    return qc_put_fed(s, ids);
}

static int embedding(QcSketch *s, QcShape tokens, int64_t width) {
    int table = qc_put_weight(s, QC_SHAPE(9, width));
    int words = qc_put(s, QC_IDS(table, token_ids(s, tokens, 9)), "Gather");
    QcShape places = QC_SHAPE(qc_odds(s, 50) ? 1 : tokens.dims[0], tokens.dims[1], width);
    return qc_put(s, QC_IDS(words, qc_put_weight(s, places)), "Add");
}

/* Its first token is never masked: a row with none has no defined weights. */
static int token_mask(QcSketch *s, QcShape tokens) {
    int mask = token_ids(s, tokens, 2);
    for (int64_t row = 0; row < tokens.dims[0]; row++)
        qc_tensor_set(s->values->at[mask], row * tokens.dims[1], 1);
    for (int axis = 1; axis <= 2; axis++)
        mask =
            qc_put(s, QC_IDS(mask, qc_put_ints(s, QC_SHAPE(axis + (axis == 2 && qc_slip(s))))), "Unsqueeze");
    int kept = qc_put(s, QC_IDS(mask), "Cast to=%d", QC_F32);
    int masked = qc_put(s, QC_IDS(qc_put_number(s, 1), kept), "Sub");
    return qc_put(s, QC_IDS(masked, qc_put_number(s, qc_pick(s, "-10000|-30|-2"))), "Mul");
}

/* The first layer of a BERT, up to the norm after its attention. */
static int encoder(QcSketch *s) {
    const int64_t width = 8;
    QcShape tokens = QC_SHAPE(qc_roll(s, 1, 2), s->side);
    int x = qc_step_layer_norm(s, embedding(s, tokens, width));
    int query = heads(s, x, width, QC_SHAPE(0, 2, 1, 3));
    int scores = qc_put(s, QC_IDS(query, heads(s, x, width, QC_SHAPE(0, 2, 3, 1))), "MatMul");
    scores = qc_put(s, QC_IDS(scores, qc_put_number(s, qc_slip(s) ? 3 : 2)), "Div");
    scores = qc_put(s, QC_IDS(scores, token_mask(s, tokens)), "Add");
    int weights = qc_put(s, QC_IDS(scores), "Softmax axis=%s", qc_slip(s) ? "1|2" : "3|-1");
    int mixed = qc_put(s, QC_IDS(weights, heads(s, x, width, QC_SHAPE(0, 2, 1, 3))), "MatMul");
    mixed = qc_put_transpose(s, mixed, QC_SHAPE(0, 2, 1, 3));
    mixed = qc_put(s, QC_IDS(mixed, qc_put_ints(s, QC_SHAPE(0, 0, width))), "Reshape");
    return qc_step_layer_norm(s, qc_put_pair(s, dense(s, mixed, width), "Add", x));
}

const QcFamily QC_SPELLED_FAMILIES[] = {
    {"layer-norm", layer_norm, 0},      {"rms-norm", rms_norm, 0},    {"unit-length", unit_length, 0},
    {"skip-norm", skip_norm, 5},        {"erf-gelu", erf_gelu, 5},    {"tanh-gelu", tanh_gelu, 0},
    {"sigmoid-gate", sigmoid_gate, 20}, {"hard-gate", hard_gate, 10}, {"softmax", softmax, 0},
    {"attention", attention, 20},       {"encoder", encoder, 0},      {0},
};
