/* ONNX Runtime's own operators, in the domain com.microsoft, spelled in standard ones. A quantized operator
 * becomes DequantizeLinear, the float operator and QuantizeLinear. */
#include <string.h>

#include "reference/onnx/expansion.h"

#define MS "com.microsoft."
#define NCHWC MS "nchwc."
#define CONV_ATTRIBUTES "auto_pad dilations group kernel_shape pads strides"
#define POOL_ATTRIBUTES "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"

static bool same_as_standard(QcExpansion *e) {
    qc_graph_copy_node(e->graph, e->node)->op = g_intern_string(e->node->op + strlen(MS));
    return true;
}

/* Quantized operators. Each operand is three inputs in a row: the integers, the scale and the zero point. */

static const char *float_op(const QcExpansion *e) {
    return e->node->op + strlen(MS "QLinear");
}

static int dequantized(QcExpansion *e, int first, int axis) {
    return qc_expand_dequantize(e, qc_expand_input(e, first), qc_expand_input(e, first + 1),
                                qc_expand_input(e, first + 2), axis);
}

/* With no zero point, the output has the dtype of the input at `like`. */
static bool quantize_output(QcExpansion *e, int real, int scale, int like) {
    int zero_point = qc_expand_input(e, scale + 1);
    if (zero_point == QC_NONE)
        zero_point = qc_expand_scalar(e, 0, qc_expand_input(e, like));
    qc_expand_node(e, "QuantizeLinear", qc_expand_output(e, 0),
                   QC_IDS(real, qc_expand_input(e, scale), zero_point));
    return true;
}

static bool qlinear_unary(QcExpansion *e) {
    QcNode *core = qc_expand_core(e, float_op(e), QC_NONE, QC_IDS(dequantized(e, 0, 1)));
    qc_expand_copy_attributes(e, core, "alpha");
    return quantize_output(e, core->outputs[0], 3, 0);
}

static bool qlinear_binary(QcExpansion *e) {
    int a = dequantized(e, 0, 1), b = dequantized(e, 3, 1);
    return quantize_output(e, qc_expand_core(e, float_op(e), QC_NONE, QC_IDS(a, b))->outputs[0], 6, 0);
}

static bool qlinear_where(QcExpansion *e) {
    int a = dequantized(e, 1, 1), b = dequantized(e, 4, 1);
    return quantize_output(
        e, qc_expand_core(e, "Where", QC_NONE, QC_IDS(qc_expand_input(e, 0), a, b))->outputs[0], 7, 1);
}

static bool qlinear_concat(QcExpansion *e) {
    int count = e->node->n_inputs / 3;
    g_autofree int *parts = g_new(int, count + 1);
    for (int i = 0; i < count; i++)
        parts[i] = dequantized(e, 2 + 3 * i, 1);
    QcNode *core = qc_expand_core(e, "Concat", QC_NONE, parts, count);
    qc_expand_copy_attributes(e, core, "axis");
    return quantize_output(e, core->outputs[0], 0, 2);
}

static bool qlinear_softmax(QcExpansion *e) {
    int input = dequantized(e, 0, 1);
    int64_t axis = qc_node_int(e->node, "axis", -1);
    if (qc_node_int(e->node, "opset", QC_OPSET) < 13)
        return quantize_output(e, qc_expand_flat_softmax(e, "Softmax", input, axis, QC_NONE), 3, 0);
    QcNode *core = qc_expand_core(e, "Softmax", QC_NONE, QC_IDS(input));
    qc_node_set_int(core, "axis", axis);
    return quantize_output(e, core->outputs[0], 3, 0);
}

static bool qlinear_reduce_mean(QcExpansion *e) {
    int count = 0, input = dequantized(e, 0, 1);
    const int64_t *axes = qc_node_ints(e->node, "axes", &count);
    QcNode *core = qc_expand_core(e, "ReduceMean", QC_NONE,
                                  QC_IDS(input, count ? qc_expand_ints(e, axes, count) : QC_NONE));
    qc_expand_copy_attributes(e, core, "keepdims");
    return quantize_output(e, core->outputs[0], 3, 0);
}

/* 0 if the node has its channels first; else its input's rank, or QC_UNKNOWN and an error. */
static int channels_last_rank(QcExpansion *e) {
    bool last = qc_node_int(e->node, "channels_last", qc_node_is(e->node, MS "NhwcMaxPool"));
    return last ? qc_expand_rank(e, qc_expand_input(e, 0)) : 0;
}

static int move_channels(QcExpansion *e, int value, int rank, bool to_last, int output) {
    if (rank == 0)
        return value;
    int64_t order[QC_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = 1 + (axis - 1 + (to_last ? 1 : rank - 2)) % (rank - 1);
    return qc_expand_transpose(e, value, output, order, rank);
}

/* With count_include_pad, ONNX Runtime divides by the whole kernel even where ceil_mode lets a window hang
 * over the padding. AveragePool does so only if the overhang is padding too. `size` is the input's spatial
 * shape. */
static void pad_the_overhang(QcNode *pool, const int64_t *size, int size_rank) {
    int rank = 0, n_strides = 0, n_pads = 0;
    const int64_t *kernel = qc_node_ints(pool, "kernel_shape", &rank);
    const int64_t *strides = qc_node_ints(pool, "strides", &n_strides),
                  *given = qc_node_ints(pool, "pads", &n_pads);
    if (!qc_node_int(pool, "count_include_pad", 0) || !qc_node_int(pool, "ceil_mode", 0) ||
        rank > QC_MAX_RANK || n_strides != rank || (n_pads != 0 && n_pads != 2 * rank) ||
        g_str_has_prefix(qc_node_string(pool, "auto_pad", ""), "SAME"))
        return;
    int64_t pads[2 * QC_MAX_RANK] = {0};
    bool overhangs = false;
    for (int i = 0; i < n_pads; i++)
        pads[i] = CLAMP(given[i], INT32_MIN, INT32_MAX);
    for (int axis = 0; axis < rank; axis++) {
        int64_t stride = CLAMP(strides[axis], 1, INT32_MAX), width = CLAMP(kernel[axis], 1, INT32_MAX);
        int64_t room = MAX(width - 1 - pads[rank + axis], 0); /* a window must start before the padding */
        int64_t overhang = MIN(stride - 1, room);
        if (size_rank == rank && size[axis] >= 0) {
            int64_t travel = size[axis] % stride + pads[axis] + pads[rank + axis] - width;
            overhang = (stride - travel % stride) % stride;
        }
        if (overhang > 0 && overhang <= room) {
            pads[rank + axis] += overhang;
            overhangs = true;
        }
    }
    if (!overhangs)
        return;
    qc_node_remove_attribute(pool, "auto_pad");
    qc_node_remove_attribute(pool, "ceil_mode");
    qc_node_set_ints(pool, "pads", pads, 2 * rank);
}

static bool qlinear_pool(QcExpansion *e) {
    int rank = channels_last_rank(e);
    if (rank == QC_UNKNOWN)
        return false;
    int input = move_channels(e, dequantized(e, 0, 1), rank, false, QC_NONE);
    QcShape shape = qc_expand_type(e, qc_expand_input(e, 0))->shape;
    QcNode *core = qc_expand_core(e, float_op(e), QC_NONE, QC_IDS(input));
    qc_expand_copy_attributes(e, core, POOL_ATTRIBUTES);
    pad_the_overhang(core, shape.dims + (rank ? 1 : 2), shape.rank - 2);
    return quantize_output(e, move_channels(e, core->outputs[0], rank, true, QC_NONE), 3, 0);
}

static bool nhwc_max_pool(QcExpansion *e) {
    int rank = channels_last_rank(e);
    if (rank == QC_UNKNOWN)
        return false;
    QcNode *core = qc_expand_core(e, "MaxPool", rank ? QC_NONE : qc_expand_output(e, 0),
                                  QC_IDS(move_channels(e, qc_expand_input(e, 0), rank, false, QC_NONE)));
    qc_expand_copy_attributes(e, core, POOL_ATTRIBUTES);
    move_channels(e, core->outputs[0], rank, true, qc_expand_output(e, 0));
    return true;
}

static bool qlinear_conv(QcExpansion *e) {
    int rank = channels_last_rank(e);
    if (rank == QC_UNKNOWN)
        return false;
    int input = move_channels(e, dequantized(e, 0, 1), rank, false, QC_NONE);
    int weight = dequantized(e, 3, qc_node_is(e->node, MS "QLinearConv") ? 0 : 1);
    int bias =
        qc_expand_dequantize_bias(e, qc_expand_input(e, 8), qc_expand_input(e, 1), qc_expand_input(e, 4));
    QcNode *core = qc_expand_core(e, float_op(e), QC_NONE, QC_IDS(input, weight, bias));
    qc_expand_copy_attributes(e, core, CONV_ATTRIBUTES " output_padding output_shape");
    return quantize_output(e, move_channels(e, core->outputs[0], rank, true, QC_NONE), 6, 0);
}

/* A bias that all columns share is repeated, if each column has a scale of its own. */
static int bias_per_column(QcExpansion *e, int bias, int weight_scale) {
    QcShape scales = qc_expand_type(e, weight_scale)->shape, own = qc_expand_type(e, bias)->shape;
    bool shared = own.rank == 0 || (own.rank > 0 && own.dims[own.rank - 1] == 1);
    if (!shared || scales.rank != 1 || scales.dims[0] <= 1)
        return bias;
    return qc_expand_apply(e, "Expand", QC_IDS(bias, qc_expand_ints(e, scales.dims, 1)));
}

/* The bias joins the accumulator, so alpha scales it too. With no output scale the result stays float. */
static bool qgemm(QcExpansion *e) {
    int input = dequantized(e, 0, 1), weight = dequantized(e, 3, qc_node_int(e->node, "transB", 0) ? 0 : 1);
    int bias = qc_expand_dequantize_bias(e, bias_per_column(e, qc_expand_input(e, 6), qc_expand_input(e, 4)),
                                         qc_expand_input(e, 1), qc_expand_input(e, 4));
    bool stays_float = qc_expand_input(e, 7) == QC_NONE;
    QcNode *core = qc_expand_core(e, "Gemm", stays_float ? qc_expand_output(e, 0) : QC_NONE,
                                  QC_IDS(input, weight, bias));
    qc_expand_copy_attributes(e, core, "alpha transA transB");
    if (bias != QC_NONE && qc_node_float(core, "alpha", 1) != 1)
        qc_node_set_float(core, "beta", qc_node_float(core, "alpha", 1));
    return stays_float || quantize_output(e, core->outputs[0], 7, 0);
}

static bool matmul_plus_bias(QcExpansion *e, int input, int weight, int bias) {
    int output = qc_expand_output(e, 0);
    QcNode *core = qc_expand_core(e, "MatMul", bias == QC_NONE ? output : QC_NONE, QC_IDS(input, weight));
    if (bias != QC_NONE)
        qc_expand_node(e, "Add", output, QC_IDS(core->outputs[0], bias));
    return true;
}

static bool dynamic_quantize_matmul(QcExpansion *e) {
    static const char *const ROLES[] = {"quantized", "scale", "zero_point"};
    int outputs[3];
    for (int i = 0; i < 3; i++) {
        g_autofree char *name = g_strconcat(e->node->name, "/", ROLES[i], NULL);
        outputs[i] = qc_graph_add_value(e->graph, name);
    }
    qc_graph_add_node(e->graph, "DynamicQuantizeLinear", NULL, QC_IDS(qc_expand_input(e, 0)), outputs, 3);
    int input = qc_expand_dequantize(e, outputs[0], outputs[1], outputs[2], 1);
    int weight =
        qc_expand_dequantize_matrix(e, qc_expand_input(e, 1), qc_expand_input(e, 2), qc_expand_input(e, 3));
    return matmul_plus_bias(e, input, weight, qc_expand_input(e, 4));
}

/* Whether the axis, counted from the end, is known to have several elements. */
static bool varies_along(QcShape shape, int from_end) {
    return shape.rank >= from_end && shape.dims[shape.rank - from_end] > 1;
}

/* ONNX Runtime's fusion writes the two scales in either order. Only the right operand's can vary by column,
 * and only the left one's by row. Two scalars are told apart by which of them quantized the left operand. */
static bool scales_are_swapped(QcExpansion *e) {
    int second = qc_expand_input(e, 3);
    if (varies_along(qc_expand_type(e, qc_expand_input(e, 2))->shape, 1))
        return true;
    QcShape shape = qc_expand_type(e, second)->shape;
    if (varies_along(shape, 1))
        return false;
    const QcNode *writer = qc_graph_producer(e->graph, qc_expand_input(e, 0));
    return varies_along(shape, 2) ||
           (qc_node_is(writer, "DynamicQuantizeLinear") && writer == qc_graph_producer(e->graph, second)) ||
           (qc_node_is(writer, "QuantizeLinear") && qc_node_input(writer, 1) == second);
}

static bool matmul_integer_to_float(QcExpansion *e) {
    int operands[2], swapped = scales_are_swapped(e);
    for (int i = 0; i < 2; i++)
        operands[i] = qc_expand_dequantize_matrix(
            e, qc_expand_input(e, i), qc_expand_input(e, 2 + (i ^ swapped)), qc_expand_input(e, 4 + i));
    return matmul_plus_bias(e, operands[0], operands[1], qc_expand_input(e, 6));
}

/* Fused float operators. */

/* `parameters` are the activation's first and second, or NULL for its defaults. */
static bool activate(QcExpansion *e, int value, const double *parameters[2]) {
    const char *op = qc_node_string(e->node, "activation", "");
    int limits[2] = {QC_NONE, QC_NONE};
    bool is_clip = strcmp(op, "Clip") == 0;
    for (int i = 0; i < 2; i++)
        if (is_clip && parameters[i])
            limits[i] = qc_expand_scalar(e, *parameters[i], qc_expand_input(e, 0));
    QcNode *node =
        qc_expand_node(e, *op ? op : "Identity", qc_expand_output(e, 0), QC_IDS(value, limits[0], limits[1]));
    if (parameters[0] && qc_node_is_any(node, "LeakyRelu HardSigmoid Elu Selu ThresholdedRelu"))
        qc_node_set_float(node, "alpha", *parameters[0]);
    if (parameters[1] && qc_node_is_any(node, "HardSigmoid Selu"))
        qc_node_set_float(node, qc_node_is(node, "Selu") ? "gamma" : "beta", *parameters[1]);
    return true;
}

static bool fused_conv(QcExpansion *e) {
    QcNode *core = qc_expand_core(e, "Conv", QC_NONE, e->node->inputs, MIN(e->node->n_inputs, 3));
    qc_expand_copy_attributes(e, core, CONV_ATTRIBUTES);
    int sum = core->outputs[0];
    if (qc_expand_input(e, 3) != QC_NONE)
        sum = qc_expand_apply(e, "Add", QC_IDS(sum, qc_expand_input(e, 3)));
    const QcAttribute *listed = qc_node_attribute(e->node, "activation_params");
    size_t count = listed && listed->tensor ? MIN(listed->tensor->count, (size_t)2) : 0;
    double values[2];
    if (count > 0)
        qc_tensor_read(listed->tensor, 0, count, values);
    return activate(e, sum, (const double *[]){count > 0 ? &values[0] : NULL, count > 1 ? &values[1] : NULL});
}

static bool fused_gemm(QcExpansion *e) {
    QcNode *core = qc_expand_core(e, "Gemm", QC_NONE, e->node->inputs, e->node->n_inputs);
    qc_expand_copy_attributes(e, core, "alpha beta transA transB");
    const char *second =
        qc_node_attribute(e->node, "activation_gamma") ? "activation_gamma" : "activation_beta";
    double values[] = {qc_node_float(e->node, "activation_alpha", 0), qc_node_float(e->node, second, 0)};
    return activate(e, core->outputs[0],
                    (const double *[]){qc_node_attribute(e->node, "activation_alpha") ? &values[0] : NULL,
                                       qc_node_attribute(e->node, second) ? &values[1] : NULL});
}

/* transBatch moves the first axis to just before the last, and trans then swaps the last two. */
static bool transpose_operand(QcExpansion *e, int *operand, bool matrix, bool batch) {
    int rank = matrix || batch ? qc_expand_rank(e, *operand) : 0;
    if (rank < 2)
        return rank != QC_UNKNOWN;
    int64_t order[QC_MAX_RANK];
    for (int axis = 0; axis < rank - 2; axis++)
        order[axis] = axis + batch;
    order[matrix ? rank - 1 : rank - 2] = batch ? 0 : rank - 2;
    order[matrix ? rank - 2 : rank - 1] = rank - 1;
    *operand = qc_expand_transpose(e, *operand, QC_NONE, order, rank);
    return true;
}

static bool fused_matmul(QcExpansion *e) {
    const QcNode *node = e->node;
    int a = qc_expand_input(e, 0), b = qc_expand_input(e, 1), output = qc_expand_output(e, 0);
    if (!transpose_operand(e, &a, qc_node_int(node, "transA", 0), qc_node_int(node, "transBatchA", 0)) ||
        !transpose_operand(e, &b, qc_node_int(node, "transB", 0), qc_node_int(node, "transBatchB", 0)))
        return false;
    double alpha = qc_node_float(node, "alpha", 1);
    int product = qc_expand_core(e, "MatMul", alpha == 1 ? output : QC_NONE, QC_IDS(a, b))->outputs[0];
    if (alpha != 1)
        qc_expand_node(e, "Mul", output, QC_IDS(product, qc_expand_scalar(e, alpha, qc_expand_input(e, 0))));
    return true;
}

static bool bias_gelu(QcExpansion *e) {
    int input = qc_expand_input(e, 0), bias = qc_expand_input(e, 1);
    int sum = bias == QC_NONE ? input : qc_expand_apply(e, "Add", QC_IDS(input, bias));
    QcNode *core = qc_expand_core(e, "Gelu", qc_expand_output(e, 0), QC_IDS(sum));
    if (qc_node_is(e->node, MS "FastGelu"))
        qc_node_set_string(core, "approximate", "tanh");
    return true;
}

static bool skip_norm(QcExpansion *e) {
    bool simplified = qc_node_is(e->node, MS "SkipSimplifiedLayerNormalization");
    int input = qc_expand_input(e, 0), bias = qc_expand_input(e, simplified ? 3 : 4),
        scale = qc_expand_input(e, 2);
    if (bias != QC_NONE)
        input = qc_expand_apply(e, "Add", QC_IDS(input, bias));
    int sum =
        qc_expand_node(e, "Add", qc_expand_output(e, 3), QC_IDS(input, qc_expand_input(e, 1)))->outputs[0];
    double epsilon = qc_node_float(e->node, "epsilon", 1e-12);
    if (simplified)
        return qc_expand_rms_norm(e, sum, scale, epsilon, qc_expand_output(e, 0)) != QC_NONE;
    QcNode *core = qc_expand_core(e, "LayerNormalization", qc_expand_output(e, 0),
                                  QC_IDS(sum, scale, qc_expand_input(e, 3)));
    qc_node_set_float(core, "epsilon", epsilon);
    return true;
}

static bool blocked_layout(QcExpansion *e) {
    return qc_unsupported(e->error,
                          "ONNX Runtime laid this model out for one kind of CPU; save it again with "
                          "graph_optimization_level = ORT_ENABLE_EXTENDED");
}

const QcExpansionRule QC_RUNTIME_RULES[] = {
    {MS "QuantizeLinear " MS "DequantizeLinear " MS "Gelu", same_as_standard},
    {MS "QLinearLeakyRelu " MS "QLinearSigmoid", qlinear_unary},
    {MS "QLinearAdd " MS "QLinearMul", qlinear_binary},
    {MS "QLinearWhere", qlinear_where},
    {MS "QLinearConcat", qlinear_concat},
    {MS "QLinearSoftmax", qlinear_softmax},
    {MS "QLinearReduceMean", qlinear_reduce_mean},
    {MS "QLinearAveragePool " MS "QLinearGlobalAveragePool", qlinear_pool},
    {MS "NhwcMaxPool", nhwc_max_pool},
    {MS "QLinearConv " MS "QLinearConvTranspose", qlinear_conv},
    {MS "QGemm", qgemm},
    {MS "DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {MS "MatMulIntegerToFloat", matmul_integer_to_float},
    {MS "FusedConv", fused_conv},
    {MS "FusedGemm", fused_gemm},
    {MS "FusedMatMul", fused_matmul},
    {MS "BiasGelu " MS "FastGelu", bias_gelu},
    {MS "SkipLayerNormalization " MS "SkipSimplifiedLayerNormalization", skip_norm},
    {NCHWC "ReorderInput " NCHWC "ReorderOutput " NCHWC "Conv " NCHWC "MaxPool " NCHWC "AveragePool " NCHWC
           "GlobalMaxPool " NCHWC "GlobalAveragePool " NCHWC "Upsample",
     blocked_layout},
    {0},
};
