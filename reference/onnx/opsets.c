/* What standard operators meant before and after QC_OPSET, one rule for each change of meaning. */
#include <inttypes.h>
#include <string.h>

#include "reference/onnx/expansion.h"
#include "reference/onnx/model.h"

static QcNode *copy(QcExpansion *e) {
    return qc_graph_copy_node(e->graph, e->node);
}

static bool constant(QcExpansion *e) {
    const QcNode *node = e->node;
    if (node->n_attributes != 1 || !node->attributes[0].tensor ||
        !g_str_has_prefix(node->attributes[0].name, "value"))
        return qc_unsupported(e->error, "it needs one value, a dense tensor or numbers");
    if (node->outputs[0] != QC_NONE)
        qc_value_hold(e->graph->values[node->outputs[0]], qc_tensor_ref(node->attributes[0].tensor));
    return true;
}

/* Attributes that became inputs. */

static void move_ints(QcExpansion *e, QcNode *node, const char *name, int index) {
    const QcAttribute *attribute = qc_node_attribute(node, name);
    if (!attribute || !attribute->tensor)
        return;
    QcTensor *list = qc_tensor_reshape(attribute->tensor, QC_SHAPE((int64_t)attribute->tensor->count));
    qc_node_set_input(node, index, qc_expand_constant(e, name, list));
    qc_node_remove_attribute(node, name);
}

/* To be called before the node is copied, since it infers what the graph holds so far. */
static int scalar_from(QcExpansion *e, const char *name) {
    const QcAttribute *attribute = qc_node_attribute(e->node, name);
    if (!attribute || !attribute->tensor || attribute->tensor->count != 1)
        return QC_NONE;
    return qc_expand_scalar(e, qc_tensor_get(attribute->tensor, 0), qc_expand_input(e, 0));
}

static bool axes_to_input(QcExpansion *e) {
    move_ints(e, copy(e), "axes", 1);
    return true;
}

static bool reshape(QcExpansion *e) {
    move_ints(e, copy(e), "shape", 1);
    return true;
}

static bool top_k(QcExpansion *e) {
    move_ints(e, copy(e), "k", 1);
    return true;
}

static bool slice(QcExpansion *e) {
    QcNode *node = copy(e);
    move_ints(e, node, "starts", 1);
    move_ints(e, node, "ends", 2);
    move_ints(e, node, "axes", 3);
    return true;
}

static bool split(QcExpansion *e) {
    QcNode *node = copy(e);
    move_ints(e, node, "split", 1);
    if (qc_node_input(node, 1) == QC_NONE)
        qc_node_set_int(node, "num_outputs", node->n_outputs);
    return true;
}

static bool clip(QcExpansion *e) {
    int low = scalar_from(e, "min"), high = scalar_from(e, "max");
    qc_expand_core(e, "Clip", qc_expand_output(e, 0), QC_IDS(qc_expand_input(e, 0), low, high));
    return true;
}

static bool pad(QcExpansion *e) {
    int value = scalar_from(e, "value");
    QcNode *node = copy(e);
    move_ints(e, node, "paddings", 1);
    move_ints(e, node, "pads", 1);
    qc_node_remove_attribute(node, "value");
    if (value != QC_NONE)
        qc_node_set_input(node, 2, value);
    return true;
}

/* Before opset 12 there is no way to ask for training, so the ratio has no effect. */
static bool dropout(QcExpansion *e) {
    qc_node_remove_attribute(copy(e), "ratio");
    return true;
}

/* Broadcasting before opset 7, which lined the second operand up with an axis of the first. */

static bool align_second_operand(QcExpansion *e, int64_t axis) {
    int rank = qc_expand_rank(e, qc_expand_input(e, 0)), operand = qc_expand_input(e, 1);
    int own_rank = rank == QC_UNKNOWN ? QC_UNKNOWN : qc_expand_rank(e, operand);
    if (own_rank == QC_UNKNOWN)
        return false;
    if (axis < -rank || axis > rank)
        return qc_fail(e->error, "its axis is %" PRId64 ", and its input has %d axes", axis, rank);
    int64_t axes[QC_MAX_RANK];
    int count = own_rank ? rank - (int)(axis < 0 ? axis + rank : axis) - own_rank : 0;
    for (int i = 0; i < count; i++)
        axes[i] = own_rank + i;
    if (count > 0)
        operand = qc_expand_apply(e, "Unsqueeze", QC_IDS(operand, qc_expand_ints(e, axes, count)));
    qc_expand_core(e, e->node->op, qc_expand_output(e, 0), QC_IDS(qc_expand_input(e, 0), operand));
    return true;
}

static bool broadcast(QcExpansion *e) {
    return qc_node_attribute(e->node, "axis") ? align_second_operand(e, qc_node_int(e->node, "axis", 0))
                                              : copy(e) != NULL;
}

static bool prelu(QcExpansion *e) {
    bool per_channel = qc_expand_type(e, qc_expand_input(e, 1))->shape.rank == 1;
    return per_channel ? align_second_operand(e, 1) : copy(e) != NULL;
}

/* Softmax and its kin before opset 13, which ran over all the axes from `axis` on. */

int qc_expand_flat_softmax(QcExpansion *e, const char *op, int input, int64_t axis, int output) {
    QcShape shape = axis == -1 ? QC_SHAPE(QC_UNKNOWN) : qc_expand_type(e, input)->shape;
    bool one_axis = shape.rank > 0 && axis >= -shape.rank && axis < shape.rank;
    for (int64_t later = one_axis ? (axis + shape.rank) % shape.rank + 1 : QC_MAX_RANK; later < shape.rank;
         later++)
        one_axis &= shape.dims[later] == 1;
    if (one_axis) {
        QcNode *node = qc_expand_core(e, op, output, QC_IDS(input));
        qc_node_set_int(node, "axis", axis);
        return node->outputs[0];
    }
    QcNode *flatten = qc_expand_node(e, "Flatten", QC_NONE, QC_IDS(input));
    qc_node_set_int(flatten, "axis", axis);
    int rows = qc_expand_core(e, op, QC_NONE, QC_IDS(flatten->outputs[0]))->outputs[0];
    return qc_expand_node(e, "Reshape", output, QC_IDS(rows, qc_expand_apply(e, "Shape", QC_IDS(input))))
        ->outputs[0];
}

static bool softmax(QcExpansion *e) {
    qc_expand_flat_softmax(e, e->node->op, qc_expand_input(e, 0), qc_node_int(e->node, "axis", 1),
                           qc_expand_output(e, 0));
    return true;
}

/* Resizing. */

static int asymmetric_resize(QcNode *node, const char *mode, const char *rounding) {
    qc_node_set_string(node, "mode", strcmp(mode, "bilinear") == 0 ? "linear" : mode);
    qc_node_set_string(node, "coordinate_transformation_mode", "asymmetric");
    qc_node_set_string(node, "nearest_mode", rounding);
    return node->outputs[0];
}

static bool may_shrink(const QcTensor *scales) {
    for (size_t i = 0; scales && i < scales->count; i++)
        if (qc_tensor_get(scales, i) < 1)
            return true;
    return !scales;
}

/* At opset 10, "nearest" rounds down on an axis that grows, and up on one that shrinks. */
static bool upsample(QcExpansion *e) {
    const char *mode = qc_node_string(e->node, "mode", "nearest");
    const QcAttribute *listed = qc_node_attribute(e->node, "scales");
    int input = qc_expand_input(e, 0);
    int scales = listed && listed->tensor ? qc_expand_constant(e, "scales", qc_tensor_ref(listed->tensor))
                                          : qc_expand_input(e, 1);
    if (qc_node_is(e->node, "Resize") && strcmp(mode, "nearest") == 0 &&
        may_shrink(qc_graph_constant(e->graph, scales))) {
        int one = qc_expand_constant(e, "one", qc_tensor_scalar(QC_F32, 1));
        int down = qc_expand_apply(e, "Min", QC_IDS(scales, one));
        input = asymmetric_resize(qc_expand_node(e, "Resize", QC_NONE, QC_IDS(input, QC_NONE, down)), mode,
                                  "ceil");
        scales = qc_expand_apply(e, "Max", QC_IDS(scales, one));
    }
    asymmetric_resize(qc_expand_core(e, "Resize", qc_expand_output(e, 0), QC_IDS(input, QC_NONE, scales)),
                      mode, "floor");
    return true;
}

static bool has_string(const QcNode *node, const char *name, const char *fallback, const char *value) {
    return strcmp(qc_node_string(node, name, fallback), value) == 0;
}

/* Operands could not be omitted, so an empty tensor stood in. */
static bool resize(QcExpansion *e) {
    QcNode *node = copy(e);
    for (int i = 1; i < node->n_inputs; i++) {
        const QcTensor *operand = qc_graph_constant(e->graph, node->inputs[i]);
        if (operand && operand->count == 0)
            node->inputs[i] = QC_NONE;
    }
    if (has_string(node, "coordinate_transformation_mode", "", "tf_half_pixel_for_nn") &&
        has_string(node, "mode", "nearest", "nearest") && has_string(node, "nearest_mode", "", "floor")) {
        qc_node_set_string(node, "coordinate_transformation_mode", "half_pixel");
        qc_node_set_string(node, "nearest_mode", "round_prefer_ceil");
    }
    return true;
}

/* Normalizations. */

static bool batch_norm(QcExpansion *e) {
    if (qc_node_int(e->node, "spatial", 1) == 0) {
        const QcValue *scale = qc_expand_type(e, qc_expand_input(e, 1));
        /* MXNet's exporter writes spatial = 0 on ordinary per-channel parameters. */
        if (scale->shape.rank != 1)
            return qc_unsupported(e->error,
                                  "spatial = 0 is not supported; export the model at opset 9 or later");
    }
    QcNode *node = copy(e);
    qc_node_remove_attribute(node, "spatial");
    if (qc_expand_output(e, 1) != QC_NONE)
        qc_node_set_int(node, "training_mode", 1);
    return true;
}

/* Its specification alone allows any further attributes, and runtimes ignore them. */
static bool layer_norm(QcExpansion *e) {
    QcNode bare = *e->node;
    bare.n_attributes = 0;
    qc_expand_copy_attributes(e, qc_graph_copy_node(e->graph, &bare), "axis epsilon stash_type");
    return true;
}

/* The scale and the bias had one element per group. */
static bool group_norm(QcExpansion *e) {
    int input = qc_expand_input(e, 0), per_channel[2];
    QcNode *channels = qc_expand_node(e, "Shape", QC_NONE, QC_IDS(input));
    qc_node_set_int(channels, "start", 1);
    qc_node_set_int(channels, "end", 2);
    int groups = qc_expand_ints(e, QC_INTS(MAX(qc_node_int(e->node, "num_groups", 1), 1)));
    int width = qc_expand_apply(e, "Div", QC_IDS(channels->outputs[0], groups));
    int column = qc_expand_ints(e, QC_INTS(-1, 1)), flat = qc_expand_ints(e, QC_INTS(-1));
    for (int i = 0; i < 2; i++) {
        int per_group = qc_expand_apply(e, "Reshape", QC_IDS(qc_expand_input(e, 1 + i), column));
        per_channel[i] = qc_expand_apply(
            e, "Reshape", QC_IDS(qc_expand_apply(e, "Expand", QC_IDS(per_group, width)), flat));
    }
    QcNode *node =
        qc_expand_core(e, e->node->op, qc_expand_output(e, 0), QC_IDS(input, per_channel[0], per_channel[1]));
    qc_expand_copy_attributes(e, node, "epsilon num_groups");
    return true;
}

int qc_expand_rms_norm(QcExpansion *e, int input, int scale, double epsilon, int output) {
    int64_t axis = qc_node_int(e->node, "axis", -1), axes[QC_MAX_RANK];
    int rank = axis < 0 ? 0 : qc_expand_rank(e, input);
    if (rank == QC_UNKNOWN)
        return QC_NONE;
    if (axis >= rank || axis < -QC_MAX_RANK) {
        qc_fail(e->error, "its input has no axis %" PRId64, axis);
        return QC_NONE;
    }
    int count = (int)(rank - axis);
    for (int i = 0; i < count; i++)
        axes[i] = i - count;
    /* Squares overflow float16, so the statistics are taken in float32. */
    bool is_half = qc_dtype_size(qc_expand_type(e, input)->dtype) == 2;
    int wide = is_half ? qc_expand_cast(e, input, QC_F32, QC_NONE) : input;
    int tiny = qc_expand_scalar(e, epsilon, wide);
    int squares = qc_expand_apply(e, "Mul", QC_IDS(wide, wide));
    int mean = qc_expand_apply(e, "ReduceMean", QC_IDS(squares, qc_expand_ints(e, axes, count)));
    int root = qc_expand_apply(e, "Sqrt", QC_IDS(qc_expand_apply(e, "Add", QC_IDS(mean, tiny))));
    int unit = qc_expand_apply(e, "Div", QC_IDS(wide, root));
    QcDtype dtype = qc_expand_type(e, scale)->dtype;
    if (dtype != QC_UNDEFINED && dtype != qc_expand_type(e, wide)->dtype)
        unit = qc_expand_cast(e, unit, dtype, QC_NONE);
    return qc_expand_core(e, "Mul", output, QC_IDS(unit, scale))->outputs[0];
}

static bool rms_norm(QcExpansion *e) {
    return qc_expand_rms_norm(e, qc_expand_input(e, 0), qc_expand_input(e, 1),
                              qc_node_float(e->node, "epsilon", 1e-5), qc_expand_output(e, 0)) != QC_NONE;
}

/* The rest. */

static int scaled_sigmoid(QcExpansion *e, double alpha) {
    int input = qc_expand_input(e, 0);
    if (alpha != 1)
        input = qc_expand_apply(e, "Mul", QC_IDS(input, qc_expand_scalar(e, alpha, input)));
    return qc_expand_apply(e, "Sigmoid", QC_IDS(input));
}

static bool swish(QcExpansion *e) {
    int gate = scaled_sigmoid(e, qc_node_float(e->node, "alpha", qc_node_is(e->node, "Swish") ? 1 : 1.702));
    qc_expand_core(e, "Mul", qc_expand_output(e, 0), QC_IDS(qc_expand_input(e, 0), gate));
    return true;
}

static bool gated_unit(QcExpansion *e) {
    int input = qc_expand_input(e, 0), gate = QC_NONE;
    if (qc_node_is(e->node, "GeGLU")) {
        QcNode *gelu = qc_expand_node(e, "Gelu", QC_NONE, QC_IDS(input));
        qc_expand_copy_attributes(e, gelu, "approximate");
        gate = gelu->outputs[0];
    } else {
        gate =
            qc_expand_apply(e, "Mul", QC_IDS(input, scaled_sigmoid(e, qc_node_float(e->node, "alpha", 1))));
    }
    qc_expand_core(e, "Mul", qc_expand_output(e, 0), QC_IDS(gate, qc_expand_input(e, 1)));
    return true;
}

/* Attributes that came after QC_OPSET, and whose default is the only behaviour there. */
static bool newer_attributes(QcExpansion *e) {
    if (!has_string(e->node, "mode", "DCR", "DCR") || qc_node_float(e->node, "epsilon", 1e-9) != (float)1e-9)
        return qc_unsupported(
            e->error,
            "only its default mode and epsilon are supported; export the model at opset 27 or older");
    QcNode *node = copy(e);
    qc_node_remove_attribute(node, "mode");
    qc_node_remove_attribute(node, "epsilon");
    qc_node_remove_attribute(node, "stash_type");
    return true;
}

static bool mod(QcExpansion *e) {
    if (qc_node_int(e->node, "fmod", 0) == 0 &&
        qc_dtype_is_float(qc_expand_type(e, qc_expand_input(e, 0))->dtype))
        return qc_unsupported(e->error,
                              "fmod = 0 is not supported on floats; export the model at opset 27 or older");
    return copy(e) != NULL;
}

static bool scatter_reduction(QcExpansion *e) {
    if (has_string(e->node, "reduction", "none", "mean"))
        return qc_unsupported(e->error, "the mean is not supported; export the model at opset 28 or older");
    return copy(e) != NULL;
}

static int times(QcExpansion *e, int value, double factor) {
    return factor == 1
               ? value
               : qc_expand_apply(e, "Mul", QC_IDS(value, qc_expand_scalar(e, factor, qc_expand_input(e, 0))));
}

static int swap_last_axes(QcExpansion *e, int value, int rank) {
    int64_t order[QC_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return rank < 2 ? value : qc_expand_transpose(e, value, QC_NONE, order, rank);
}

/* From opset 29, the first operand may have any rank. */
static bool gemm(QcExpansion *e) {
    int a = qc_expand_input(e, 0), b = qc_expand_input(e, 1), output = qc_expand_output(e, 0);
    int rank = qc_expand_type(e, a)->shape.rank;
    if (rank == 2 || rank == QC_UNKNOWN)
        return copy(e) != NULL;
    double beta = qc_node_float(e->node, "beta", 1);
    int bias = beta == 0 ? QC_NONE : qc_expand_input(e, 2);
    a = swap_last_axes(e, a, qc_node_int(e->node, "transA", 0) ? rank : 0);
    b = times(e, swap_last_axes(e, b, qc_node_int(e->node, "transB", 0) ? 2 : 0),
              qc_node_float(e->node, "alpha", 1));
    int product = qc_expand_core(e, "MatMul", bias == QC_NONE ? output : QC_NONE, QC_IDS(a, b))->outputs[0];
    if (bias != QC_NONE)
        qc_expand_node(e, "Add", output, QC_IDS(product, times(e, bias, beta)));
    return true;
}

/* Replays widen every float operand, and so would lose the type. */
static bool cast_like(QcExpansion *e) {
    QcDtype dtype = qc_expand_type(e, qc_expand_input(e, 1))->dtype;
    if (dtype == QC_UNDEFINED)
        return copy(e) != NULL;
    QcNode *cast = qc_expand_core(e, "Cast", qc_expand_output(e, 0), QC_IDS(qc_expand_input(e, 0)));
    qc_node_set_int(cast, "to", dtype);
    qc_expand_copy_attributes(e, cast, "saturate");
    return true;
}

static bool concat(QcExpansion *e) {
    qc_node_set_int(copy(e), "axis", qc_node_int(e->node, "axis", 1));
    return true;
}

static bool scatter(QcExpansion *e) {
    copy(e)->op = g_intern_static_string("ScatterElements");
    return true;
}

static bool roi_align(QcExpansion *e) {
    qc_node_set_string(copy(e), "coordinate_transformation_mode", "output_half_pixel");
    return true;
}

static bool grid_sample(QcExpansion *e) {
    const char *mode = qc_node_string(e->node, "mode", "bilinear");
    qc_node_set_string(copy(e), "mode", g_str_has_prefix(mode, "bi") ? mode + 2 : mode);
    return true;
}

/* Runtimes refuse such a file, so to accept it would pass a model that cannot be deployed. */
static bool per_tensor_only(QcExpansion *e) {
    if (qc_node_attribute(e->node, "axis"))
        return qc_fail(e->error,
                       "it has an axis, which needs opset 13, and the model has opset %" PRId64
                       "; raise the float model's opset before quantizing per channel",
                       e->opset);
    return copy(e) != NULL;
}

static bool quantize(QcExpansion *e) {
    int64_t precision = qc_node_int(e->node, "precision", 0);
    int operands[] = {qc_expand_input(e, 0), qc_expand_input(e, 1), qc_expand_input(e, 2)};
    QcDtype dtype =
        precision ? (QcDtype)CLAMP(precision, 0, INT16_MAX) : qc_expand_type(e, operands[1])->dtype;
    for (int i = 0; i < 2 && qc_dtype_is_float(dtype); i++)
        if (qc_expand_type(e, operands[i])->dtype != dtype)
            operands[i] = qc_expand_cast(e, operands[i], dtype, QC_NONE);
    QcNode *node = qc_expand_core(e, e->node->op, qc_expand_output(e, 0), operands, 3);
    qc_expand_copy_attributes(e, node, "axis block_size output_dtype saturate");
    return true;
}

static bool dequantize(QcExpansion *e) {
    QcDtype dtype = (QcDtype)CLAMP(qc_node_int(e->node, "output_dtype", 0), 0, INT16_MAX);
    int scale = qc_expand_input(e, 1);
    if (dtype != QC_UNDEFINED && dtype != qc_expand_type(e, scale)->dtype)
        scale = qc_expand_cast(e, scale, dtype, QC_NONE);
    QcNode *node = copy(e);
    qc_node_set_input(node, 1, scale);
    qc_node_remove_attribute(node, "output_dtype");
    return true;
}

const QcExpansionRule QC_OPSET_RULES[] = {
    {"Constant", constant},
    {"CastLike", cast_like},
    {"Concat", concat, .until = 4},
    {"Reshape", reshape, .until = 5},
    {"Add Sub Mul Div Pow And Or Xor Equal Greater Less", broadcast, .until = 7},
    {"PRelu", prelu, .until = 7},
    {"Slice", slice, .until = 10},
    {"TopK", top_k, .until = 10},
    {"Upsample", upsample},
    {"LayerNormalization", layer_norm},
    {"Scatter", scatter},
    {"Clip", clip, .until = 11},
    {"Pad", pad, .until = 11},
    {"Resize", upsample, .until = 11},
    {"Dropout", dropout, .until = 12},
    {"Resize", resize, .since = 11},
    {"Squeeze Unsqueeze ReduceSum", axes_to_input, .until = 13},
    {"Softmax LogSoftmax Hardmax", softmax, .until = 13},
    {"QuantizeLinear DequantizeLinear", per_tensor_only, .until = 13},
    {"BatchNormalization", batch_norm, .until = 14},
    {"RoiAlign", roi_align, .until = 16},
    {"Split", split, .until = 18},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare",
     axes_to_input, .until = 18},
    {"GridSample", grid_sample, .until = 20},
    {"GroupNormalization", group_norm, .until = 21},
    {"QuantizeLinear", quantize, .since = 23},
    {"DequantizeLinear", dequantize, .since = 23},
    {"RMSNormalization SimplifiedLayerNormalization", rms_norm},
    {"Swish com.microsoft.QuickGelu", swish},
    {"Gemm", gemm, .since = 29},
    {"Mod", mod, .since = 28},
    {"ScatterElements ScatterND", scatter_reduction, .since = 29},
    {"SwiGLU GeGLU", gated_unit},
    {"Range SpaceToDepth MeanVarianceNormalization", newer_attributes, .since = 27},
    {0},
};
