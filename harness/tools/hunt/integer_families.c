/* Patterns that are quantized from the start. */
#include "harness/tools/hunt/families.h"
#include "harness/tools/hunt/quantize.h"

static int requantized(QcSketch *s) {
    QcDtype dtype = qc_any_integers(s);
    int y = qc_put_qdq(s, qc_put_start(s, 1, 4), dtype);
    if (qc_odds(s, 40))
        y = qc_odds(s, 50) ? qc_step_clamp(s, y) : qc_step_move(s, y);
    return qc_put_qdq(s, y, qc_slip(s) ? qc_any_integers(s) : dtype);
}

/* The range is that of the clamp's input, so the quantizer cannot stand for the clamp, or only nearly. */
static int clamp_then_quantize(QcSketch *s) {
    QcDtype dtype = qc_any_integers(s);
    const QcFormat *integers = qc_format(dtype);
    int y = qc_step_clamp(s, qc_put_start(s, 1, 4));
    int scale = qc_put_number(s, qc_pick(s, "1|2|6|6.5|9") / (integers->max - integers->min));
    double level = qc_odds(s, 70) ? integers->min + qc_pick(s, "0|0|1|20") : 0;
    int zero = dtype == QC_U8 && qc_odds(s, 20) ? QC_NONE : qc_put_tensor(s, qc_tensor_scalar(dtype, level));
    return qc_put(s, QC_IDS(qc_put(s, QC_IDS(y, scale, zero), "QuantizeLinear"), scale, zero),
                  "DequantizeLinear");
}

/* A quantizer on one side only, which optimizers move across what lies between. */
static int one_sided(QcSketch *s) {
    bool before = qc_odds(s, 50);
    QcDtype dtype = qc_any_integers(s);
    int y = qc_put_start(s, 3, 4);
    y = before ? qc_put_qdq(s, y, dtype) : y;
    for (int count = qc_roll(s, 1, 2); count > 0; count--)
        y = qc_odds(s, 30)   ? qc_step_pool(s, y)
            : qc_odds(s, 40) ? qc_step_transpose(s, y)
                             : qc_step_move(s, y);
    return before ? qc_step_any(s, y) : qc_put_qdq(s, y, dtype);
}

static int small_integers(QcSketch *s, QcDtype dtype, QcShape shape) {
    QcFormat reduced = qc_format_reduced(qc_format(dtype));
    return qc_put_uniform(s, dtype, shape, reduced.min, reduced.max);
}

static int dynamic_matmul(QcSketch *s) {
    int x = qc_put_start(s, 2, 3), dynamic = qc_put_many(s, 3, QC_IDS(x), "DynamicQuantizeLinear");
    QcDtype dtype = qc_odds(s, 60) ? QC_I8 : QC_U8;
    int64_t columns = qc_any_side(s);
    QcShape channels = qc_odds(s, 50) ? QC_SCALAR : QC_SHAPE(columns);
    int w = small_integers(s, dtype, QC_SHAPE(qc_dim_from_end(qc_shape_of(s, x), 1), columns));
    int zero = qc_odds(s, 70) ? small_integers(s, dtype, channels) : QC_NONE;
    int sums = qc_put(s, QC_IDS(dynamic, w, qc_slip(s) ? QC_NONE : dynamic + 2, zero), "MatMulInteger");
    int steps = qc_put_uniform(s, QC_F32, qc_slip(s) ? qc_any_broadcast(s, sums) : channels, 0.005, 0.02);
    int scale = qc_put_pair(s, qc_slip(s) ? qc_put_number(s, 0.03) : dynamic + 1, "Mul", steps);
    int y = qc_put_pair(s, qc_put(s, QC_IDS(sums), "Cast to=%d", QC_F32), "Mul", scale);
    if (qc_odds(s, 60))
        y = qc_put_pair(s, y, "Add",
                        qc_put_weight(s, qc_odds(s, 30) ? qc_any_broadcast(s, y) : QC_SHAPE(columns)));
    return y;
}

static int weights_only(QcSketch *s) {
    QcShape rows = qc_any_shape(s, qc_roll(s, 2, 3));
    rows.dims[rows.rank - 1] = (int64_t)qc_pick(s, "16|32|40");
    int x = s->tip == QC_NONE ? qc_put_input(s, rows) : qc_put_start(s, 2, 3), axis = qc_roll(s, 0, 1);
    QcDtype dtype = qc_odds(s, 60) ? QC_I8 : QC_U8;
    QcShape shape = QC_SHAPE(qc_dim_from_end(qc_shape_of(s, x), 1), qc_any_side(s)), blocks = shape;
    blocks.dims[axis] = (shape.dims[axis] + 15) / 16;
    bool blocked = qc_odds(s, 40);
    QcShape grid = blocked ? blocks : qc_odds(s, 70) ? QC_SHAPE(shape.dims[axis]) : QC_SCALAR;
    int w = small_integers(s, dtype, shape), scales = qc_put_uniform(s, QC_F32, grid, 0.005, 0.02);
    int real = qc_put(s, QC_IDS(w, scales, qc_odds(s, 60) ? small_integers(s, dtype, grid) : QC_NONE),
                      "DequantizeLinear axis=%d block_size=%s", axis, blocked ? "16" : "");
    int y = qc_put(s, QC_IDS(x, real), "MatMul");
    return qc_odds(s, 50) ? qc_step_arithmetic(s, y) : y;
}

const QcFamily QC_INTEGER_FAMILIES[] = {
    {"requantized", requantized, 0},   {"clamp-then-quantize", clamp_then_quantize, 0},
    {"one-sided", one_sided, 0},       {"dynamic-matmul", dynamic_matmul, 0},
    {"weights-only", weights_only, 0}, {0},
};
