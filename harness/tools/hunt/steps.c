/* Steps that compute. */
#include "harness/tools/hunt/steps.h"

int qc_step_clamp(QcSketch *s, int x) {
    if (qc_odds(s, 35))
        return qc_put(s, QC_IDS(x), "Relu");
    if (qc_odds(s, 20))
        return qc_put(s, QC_IDS(x, qc_put_number(s, qc_pick(s, "0|0|6|1|-1"))), "Max|Min");
    double low = qc_pick(s, "0|0|-1|0.5|-3"), high = low + qc_pick(s, "6|1|2|0.25");
    int from = qc_odds(s, 80) ? qc_put_number(s, low) : QC_NONE;
    int to = qc_odds(s, 80) ? qc_put_number(s, high) : QC_NONE;
    if (to != QC_NONE && qc_slip(s))
        to = qc_put(s, QC_IDS(qc_put_input(s, QC_SCALAR)), "Abs");
    return qc_put(s, QC_IDS(x, from, to), "Clip");
}

int qc_step_activation(QcSketch *s, int x) {
    static const char *const KINDS[] = {
        "Sigmoid|Tanh",
        "LeakyRelu alpha=|0.3|-0.5|2.0",
        "HardSigmoid alpha=|0.16666667|0.4 beta=|0.5|0.1",
        "HardSwish|Softplus|Softsign|Mish|Erf|Abs|Neg",
        "Elu|Selu|Celu|ThresholdedRelu alpha=|0.5|2.0",
        "Gelu approximate=|tanh",
    };
    if (qc_odds(s, 35))
        return qc_step_clamp(s, x);
    QcShape shape = qc_shape_of(s, x);
    if (shape.rank > 0 && qc_odds(s, 10)) {
        QcShape slopes = qc_shape_filled(qc_roll(s, 1, shape.rank), 1);
        slopes.dims[0] = qc_dim_from_end(shape, slopes.rank);
        return qc_put(s, QC_IDS(x, qc_put_weight(s, slopes)), "PRelu");
    }
    return qc_put(s, QC_IDS(x), "%s", KINDS[qc_roll(s, 0, G_N_ELEMENTS(KINDS) - 1)]);
}

int qc_step_arithmetic(QcSketch *s, int x) {
    QcShape shape = qc_odds(s, 25) ? qc_shape_of(s, x) : qc_any_broadcast(s, x);
    if (qc_odds(s, 15))
        return qc_put_pair(s, x, "Div", qc_put_uniform(s, QC_F32, shape, 0.5, 3));
    return qc_put_pair(s, x, "Add|Add|Add|Mul|Mul|Mul|Sub|Sub|Sum|Max|Min", qc_put_other(s, shape));
}

int qc_step_softmax(QcSketch *s, int x) {
    return qc_put(s, QC_IDS(x), "Softmax|Softmax|LogSoftmax axis=|-1|%d",
                  qc_any_axis(s, qc_shape_of(s, x).rank));
}

int qc_step_reduce(QcSketch *s, int x) {
    int rank = qc_shape_of(s, x).rank;
    QcShape axes = qc_any_order(s, rank);
    axes.rank = qc_roll(s, 1, MIN(rank, 2));
    axes.dims[0] -= qc_odds(s, 40) ? rank : 0;
    bool all = qc_odds(s, 12);
    return qc_put(s, QC_IDS(x, all ? QC_NONE : qc_put_ints(s, axes)),
                  "ReduceMean|ReduceMean|ReduceSum|ReduceSum|ReduceMax|ReduceMin|ReduceL1|ReduceL2|"
                  "ReduceSumSquare|ReduceLogSumExp keepdims=|0|1 noop_with_empty_axes=|%s",
                  all ? "1" : "");
}

static int along_axis(QcSketch *s, int x) {
    int axis = qc_any_axis(s, qc_shape_of(s, x).rank);
    if (qc_odds(s, 40))
        return qc_put(s, QC_IDS(x, qc_put_tensor(s, qc_tensor_scalar(QC_I64, axis))),
                      "CumSum exclusive=|1 reverse=|1");
    if (qc_odds(s, 40)) {
        g_autofree char *text = g_strdup_printf("TopK axis=%d largest=|0", axis);
        return qc_put_many(s, 2, QC_IDS(x, qc_put_ints(s, QC_SHAPE(qc_roll(s, 1, 2)))), text);
    }
    int index = qc_put(s, QC_IDS(x), "ArgMax|ArgMin axis=|%d keepdims=|0 select_last_index=|1", axis);
    return qc_put(s, QC_IDS(index), "Cast to=%d", QC_F32);
}

int qc_step_batch_norm(QcSketch *s, int x) {
    if (qc_shape_of(s, x).rank < 2)
        return x;
    QcShape channels = QC_SHAPE(qc_shape_of(s, x).dims[1]);
    int gain = qc_put_weight(s, channels), bias = qc_put_weight(s, channels),
        mean = qc_put_weight(s, channels);
    return qc_put(s, QC_IDS(x, gain, bias, mean, qc_put_uniform(s, QC_F32, channels, 0.2, 2)),
                  "BatchNormalization epsilon=|0.001|0.1");
}

int qc_step_layer_norm(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), tail = {qc_odds(s, 70) ? 1 : qc_roll(s, 1, shape.rank)};
    for (int i = 0; i < tail.rank; i++)
        tail.dims[i] = qc_dim_from_end(shape, tail.rank - i);
    int axis = -tail.rank;
    if (qc_odds(s, 30))
        tail = QC_SHAPE(qc_dim_from_end(shape, 1));
    int gain = qc_put_weight(s, tail);
    return qc_put(s, QC_IDS(x, gain, qc_odds(s, 75) ? qc_put_weight(s, tail) : QC_NONE),
                  "LayerNormalization axis=%d|%d epsilon=|0.001|0.1", axis, shape.rank + axis);
}

static int norm(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x);
    if (shape.rank < 3 || qc_odds(s, 60))
        return qc_odds(s, 50) ? qc_step_layer_norm(s, x) : qc_step_batch_norm(s, x);
    int gain = qc_put_weight(s, QC_SHAPE(shape.dims[1]));
    return qc_put(s, QC_IDS(x, gain, qc_put_weight(s, QC_SHAPE(shape.dims[1]))),
                  "InstanceNormalization epsilon=|0.1");
}

int qc_step_where(QcSketch *s, int x) {
    int condition = qc_odds(s, 30)
                        ? qc_put_uniform(s, QC_BOOL, qc_any_broadcast(s, x), 0, 1)
                        : qc_put(s, QC_IDS(qc_put_input(s, qc_any_broadcast(s, x)), x), "Greater|Less");
    for (int nots = qc_roll(s, 0, 2); nots > 0; nots--)
        condition = qc_put(s, QC_IDS(condition), "Not");
    int other = qc_put_other(s, qc_odds(s, 40) ? QC_SCALAR : qc_any_broadcast(s, x));
    int y = qc_odds(s, 50) ? qc_put(s, QC_IDS(condition, x, other), "Where")
                           : qc_put(s, QC_IDS(condition, other, x), "Where");
    return qc_odds(s, 25) ? qc_put(s, QC_IDS(condition, qc_put(s, QC_IDS(x), "Neg"), y), "Where") : y;
}

/* The attributes of a sliding window. Two cases are left out, since the specification does not settle them:
 * SAME padding for a kernel that is shorter than its stride, and a last window that begins in the padding. */
static char *window(QcSketch *s, QcShape shape, bool pools, QcShape *kernel) {
    int rank = CLAMP(shape.rank - 2, 0, 3);
    QcShape strides = qc_shape_filled(rank, 1), dilations = strides, pads = qc_shape_filled(2 * rank, 0);
    bool automatic = qc_odds(s, 20), padded = !automatic && qc_odds(s, 60), strided = qc_odds(s, 45);
    bool dilates = !automatic && qc_odds(s, 15), may_overhang = pools && !automatic;
    *kernel = strides;
    for (int i = 0; i < rank; i++) {
        kernel->dims[i] = qc_roll(s, 1, MIN(3, shape.dims[i + 2]));
        strides.dims[i] = strided ? qc_roll(s, 1, automatic ? kernel->dims[i] : 3) : 1;
        dilations.dims[i] += dilates && 2 * kernel->dims[i] - 1 <= shape.dims[i + 2];
        pads.dims[i] = padded ? qc_roll(s, 0, kernel->dims[i] - 1) : 0;
        pads.dims[rank + i] = padded ? qc_roll(s, 0, kernel->dims[i] - 1) : 0;
        int64_t end = pads.dims[i] + shape.dims[i + 2], reach = dilations.dims[i] * (kernel->dims[i] - 1) + 1;
        int64_t last = (end + pads.dims[rank + i] - reach + strides.dims[i] - 1) / strides.dims[i];
        may_overhang &= last * strides.dims[i] < end;
    }
    return g_strdup_printf("kernel_shape=%s strides=%s dilations=%s pads=%s auto_pad=%s ceil_mode=%s",
                           qc_list_text(*kernel).text, qc_list_text(strides).text,
                           dilates ? qc_list_text(dilations).text : "", padded ? qc_list_text(pads).text : "",
                           automatic ? "SAME_UPPER|SAME_LOWER|VALID" : "", may_overhang ? "|1" : "");
}

int qc_step_pool(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), kernel;
    if (shape.rank < 3)
        return qc_step_reduce(s, x);
    if (qc_odds(s, 15))
        return qc_put(s, QC_IDS(x), "GlobalAveragePool|GlobalMaxPool");
    g_autofree char *settings = window(s, shape, true, &kernel);
    return qc_odds(s, 50) ? qc_put(s, QC_IDS(x), "AveragePool %s count_include_pad=|0|1", settings)
                          : qc_put(s, QC_IDS(x), "MaxPool|MaxPool|MaxPool|LpPool %s", settings);
}

int qc_step_conv(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), kernel;
    if (shape.rank < 3 || shape.rank > 5)
        return qc_step_arithmetic(s, x);
    bool transposed = qc_odds(s, 15);
    g_autofree char *settings = window(s, shape, false, &kernel);
    int64_t inputs = shape.dims[1], groups = qc_odds(s, 70) ? 1 : inputs % 2 || qc_odds(s, 60) ? inputs : 2;
    int64_t outputs = qc_odds(s, 50) ? inputs : groups * (groups > 1 ? qc_roll(s, 1, 2) : qc_any_side(s));
    QcShape weight = transposed ? QC_SHAPE(inputs, outputs / groups) : QC_SHAPE(outputs, inputs / groups);
    for (int i = 0; i < kernel.rank; i++)
        weight.dims[weight.rank++] = kernel.dims[i];
    if (inputs > 32)
        return qc_step_pool(s, x);
    int w = qc_put_weight(s, weight);
    return qc_put(s, QC_IDS(x, w, qc_odds(s, 65) ? qc_put_weight(s, QC_SHAPE(outputs)) : QC_NONE),
                  "%s %s group=%d", transposed ? "ConvTranspose" : "Conv", settings, (int)groups);
}

/* Factors are powers of 2, so that no rounding decides which pixel is the nearest. */
int qc_step_resize(QcSketch *s, int x) {
    QcShape sizes = qc_shape_of(s, x);
    if (sizes.rank != 4)
        return qc_step_move(s, x);
    double scales[] = {1, 1, 1, 1};
    int first = qc_odds(s, 80) ? 2 : 1;
    for (int i = first; i < first + 2; i++) {
        scales[i] = qc_pick(s, sizes.dims[i] % 2 ? "1|2|2|4" : "0.5|1|2|2");
        sizes.dims[i] = (int64_t)((double)sizes.dims[i] * scales[i]);
    }
    const char *mode = qc_odds(s, 50) ? "nearest nearest_mode=|floor|ceil|round_prefer_ceil "
                                        "coordinate_transformation_mode=|asymmetric|pytorch_half_pixel"
                                      : "linear|linear|cubic coordinate_transformation_mode=|asymmetric|"
                                        "align_corners|pytorch_half_pixel";
    if (qc_odds(s, 40))
        return qc_put(s, QC_IDS(x, QC_NONE, QC_NONE, qc_put_ints(s, sizes)), "Resize mode=%s", mode);
    return qc_put(s, QC_IDS(x, QC_NONE, qc_put_tensor(s, qc_tensor_from(QC_F32, QC_SHAPE(4), scales))),
                  "Resize mode=%s", mode);
}

int qc_step_any(QcSketch *s, int x) {
    static int (*const STEPS[])(QcSketch *, int) = {
        qc_step_activation, qc_step_arithmetic, qc_step_softmax, qc_step_reduce, along_axis, norm,
        qc_step_where,      qc_step_pool,       qc_step_conv,    qc_step_resize,
    };
    if (qc_shape_of(s, x).rank == 0 || qc_odds(s, 35))
        return qc_step_move(s, x);
    return STEPS[qc_roll(s, 0, G_N_ELEMENTS(STEPS) - 1)](s, x);
}
