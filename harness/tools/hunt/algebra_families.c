/* Arithmetic that looks as if it could be dropped, shared or put more simply. */
#include "harness/tools/hunt/families.h"

static int cast(QcSketch *s, int x, QcDtype dtype) {
    return qc_put(s, QC_IDS(x), "Cast to=%d", dtype);
}

static int neutral(QcSketch *s) {
    int x = qc_put_start(s, 1, 4), number = qc_roll(s, 0, 1);
    int y = qc_odds(s, 50) ? qc_step_activation(s, x) : x;
    int constant =
        qc_put_uniform(s, QC_F32, qc_odds(s, 50) ? QC_SCALAR : qc_any_broadcast(s, y), number, number);
    const char *op = number ? "Mul|Div|Pow" : "Add|Sub|Mul";
    y = qc_odds(s, 30) ? qc_put(s, QC_IDS(constant, y), "%s", op) : qc_put_pair(s, y, op, constant);
    return qc_step_arithmetic(s, y);
}

/* In integers, (1 / b) * a is not a / b. */
static int reciprocal(QcSketch *s) {
    QcDtype dtype = qc_odds(s, 70) ? QC_F32 : qc_odds(s, 50) ? QC_I32 : QC_I64;
    int a = qc_put_start(s, 1, 4), size = qc_put(s, QC_IDS(qc_put_input(s, qc_any_broadcast(s, a))), "Abs");
    int b = qc_put(s, QC_IDS(size, qc_put_number(s, 1.5)), "Add");
    if (dtype != QC_F32) {
        a = cast(s, a, dtype);
        b = cast(s, b, dtype);
    }
    QcShape shape = qc_odds(s, 60) ? QC_SCALAR : qc_any_broadcast(s, a);
    int one = qc_put_uniform(s, dtype, shape, 1, qc_slip(s) ? 3 : 1);
    int y = qc_put_pair(s, qc_put(s, QC_IDS(one, b), "Div"), "Mul", a);
    return dtype == QC_F32 ? y : cast(s, y, QC_F32);
}

static int clamps(QcSketch *s) {
    int y = qc_put_start(s, 1, 4);
    for (int count = qc_roll(s, 1, 3); count > 0; count--)
        y = qc_step_clamp(s, y);
    return y;
}

static int linear(QcSketch *s) {
    int y = qc_put_start(s, 1, 4);
    for (int count = qc_roll(s, 2, 3); count > 0; count--)
        y = qc_odds(s, 50) ? qc_step_arithmetic(s, y)
                           : qc_put_with(s, y, "Add|Sub|Mul|Div", qc_pick(s, "0.5|-1|2|3"));
    return y;
}

static int powers(QcSketch *s) {
    int y = qc_put_start(s, 1, 4);
    for (int count = qc_roll(s, 2, 3); count > 0; count--)
        y = qc_odds(s, 50) ? qc_put(s, QC_IDS(y, qc_put_number(s, qc_pick(s, "2|2|0.5|-1|3|1|-0.5"))), "Pow")
                           : qc_put(s, QC_IDS(y), "Abs|Neg|Sqrt|Reciprocal|Exp|Log|Floor|Ceil|Round|Sign");
    return y;
}

static int selection(QcSketch *s) {
    return qc_step_where(s, qc_put_start(s, 1, 4));
}

/* Each cast but the last loses something. All values fit each type, as the result is otherwise undefined. */
static int casts(QcSketch *s) {
    static const QcDtype TYPES[] = {QC_F32, QC_F16, QC_F64, QC_I32, QC_I64, QC_I8, QC_BOOL};
    int x = qc_put_start(s, 1, 4), y = x;
    s->spoiled |= qc_tensor_max_abs(s->values->at[x]) > qc_format(QC_I8)->max;
    for (int count = qc_roll(s, 1, 3); count > 0; count--) {
        y = cast(s, y, TYPES[qc_roll(s, 0, G_N_ELEMENTS(TYPES) - 1)]);
        if (qc_odds(s, 20))
            y = qc_step_transpose(s, y);
    }
    return cast(s, y, QC_F32);
}

/* Two nodes of one input that are alike, or differ in one setting. */
static int twins(QcSketch *s) {
    static int (*const STEPS[])(QcSketch *, int) = {qc_step_activation, qc_step_clamp,  qc_step_softmax,
                                                    qc_step_pool,       qc_step_reduce, qc_step_any};
    int x = qc_put_start(s, 2, 4), (*step)(QcSketch *, int) = STEPS[qc_roll(s, 0, G_N_ELEMENTS(STEPS) - 1)];
    QcRandom same = *s->random;
    int first = step(s, x);
    if (qc_odds(s, 30))
        *s->random = same;
    int second = step(s, x);
    if (qc_shape_equal(qc_shape_of(s, first), qc_shape_of(s, second)))
        return qc_put_pair(s, first, "Add|Mul", second);
    qc_graph_mark_output(s->graph, first);
    return second;
}

static int constants(QcSketch *s) {
    int x = qc_put_start(s, 1, 4), folded = qc_step_any(s, qc_put_weight(s, qc_shape_of(s, x)));
    if (!qc_shape_equal(qc_shape_of(s, folded), qc_shape_of(s, x)))
        x = qc_put(s, QC_IDS(x), "ReduceMax keepdims=0");
    return qc_put_pair(s, x, "Add|Mul", folded);
}

static int chain(QcSketch *s) {
    int y = qc_put_start(s, qc_odds(s, 50) ? 4 : 2, 4);
    for (int count = qc_roll(s, 1, 3); count > 0; count--)
        y = qc_step_any(s, y);
    return y;
}

const QcFamily QC_ALGEBRA_FAMILIES[] = {
    {"neutral", neutral, 10},
    {"reciprocal", reciprocal, 0},
    {"clamps", clamps, 60},
    {"linear", linear, 40},
    {"powers", powers, 0},
    {"selection", selection, 40},
    {"casts", casts, 0},
    {"twins", twins, 20},
    {"constants", constants, 20},
    {"chain", chain, 50},
    {0},
};
