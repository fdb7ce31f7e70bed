/* The attributes that each operator has at QC_OPSET. A kernel would take the default for one that is
 * misspelled, of the wrong kind or of another opset, and so compute what the model's author did not mean. */
#include <string.h>

#include "reference/ops.h"

/* Both by QcAttrKind. */
static const char KIND_LETTERS[] = "ifstIF";
static const char *const KIND_NAMES[] = {"an integer",         "a float",         "a string", "a tensor",
                                         "a list of integers", "a list of floats"};

static const struct {
    const char *ops, *attributes;
} SPECIFIED[] = {
    {"ArgMax ArgMin", "axis:i keepdims:i select_last_index:i"},
    {"AveragePool", "auto_pad:s ceil_mode:i count_include_pad:i dilations:I kernel_shape:I pads:I strides:I"},
    {"BatchNormalization", "epsilon:f momentum:f training_mode:i"},
    {"BitShift", "direction:s"},
    {"Cast", "saturate:i to:i"},
    {"CastLike", "saturate:i"},
    {"Celu Elu LeakyRelu ThresholdedRelu", "alpha:f"},
    {"Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Softmax", "axis:i"},
    {"ConstantOfShape", "value:t"},
    {"Conv ConvInteger QLinearConv", "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"},
    {"ConvTranspose",
     "auto_pad:s dilations:I group:i kernel_shape:I output_padding:I output_shape:I pads:I strides:I"},
    {"CumSum", "exclusive:i reverse:i"},
    {"DepthToSpace", "blocksize:i mode:s"},
    {"DequantizeLinear", "axis:i block_size:i"},
    {"Dropout", "seed:i"},
    {"Einsum", "equation:s"},
    {"GatherND", "batch_dims:i"},
    {"Gelu", "approximate:s"},
    {"Gemm", "alpha:f beta:f transA:i transB:i"},
    {"GlobalLpPool", "p:i"},
    {"GroupNormalization", "epsilon:f num_groups:i stash_type:i"},
    {"HardSigmoid", "alpha:f beta:f"},
    {"InstanceNormalization", "epsilon:f"},
    {"IsInf", "detect_negative:i detect_positive:i"},
    {"LRN", "alpha:f beta:f bias:f size:i"},
    {"LayerNormalization", "axis:i epsilon:f stash_type:i"},
    {"LpNormalization", "axis:i p:i"},
    {"LpPool", "auto_pad:s ceil_mode:i dilations:I kernel_shape:I p:i pads:I strides:I"},
    {"MaxPool", "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I storage_order:i strides:I"},
    {"Mod", "fmod:i"},
    {"NonMaxSuppression", "center_point_box:i"},
    {"Pad", "mode:s"},
    {"QuantizeLinear", "axis:i block_size:i output_dtype:i saturate:i"},
    {"ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare",
     "keepdims:i noop_with_empty_axes:i"},
    {"Reshape", "allowzero:i"},
    {"Resize", "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i "
               "extrapolation_value:f keep_aspect_ratio_policy:s mode:s nearest_mode:s"},
    {"ScatterElements", "axis:i reduction:s"},
    {"ScatterND", "reduction:s"},
    {"Selu", "alpha:f gamma:f"},
    {"Shape", "end:i start:i"},
    {"Shrink", "bias:f lambd:f"},
    {"SpaceToDepth", "blocksize:i"},
    {"Split", "axis:i num_outputs:i"},
    {"TopK", "axis:i largest:i sorted:i"},
    {"Transpose", "perm:I"},
    {"Trilu", "upper:i"},
};

static const char *specified_for(const QcNode *node) {
    for (size_t i = 0; i < G_N_ELEMENTS(SPECIFIED); i++)
        if (qc_node_is_any(node, SPECIFIED[i].ops))
            return SPECIFIED[i].attributes;
    return "";
}

static bool check_attribute(const QcAttribute *attribute, const char *specified, GError **error) {
    g_auto(GStrv) names = g_strsplit(specified, " ", -1);
    for (char **name = names; *name; name++) {
        char *colon = strchr(*name, ':');
        *colon = '\0';
        ptrdiff_t kind = strchr(KIND_LETTERS, colon[1]) - KIND_LETTERS;
        if (g_str_equal(*name, attribute->name))
            return kind == attribute->kind || qc_fail(error, "`%s` must be %s", *name, KIND_NAMES[kind]);
    }
    g_autofree char *list = g_strjoinv(", ", names);
    return qc_fail(error, "there is no attribute `%s`; at opset %d it has %s", attribute->name, QC_OPSET,
                   *list ? list : "none");
}

bool qc_operator_check_attributes(const QcNode *node, GError **error) {
    if (node->n_attributes == 0 || !qc_operator_exists(node->op) || qc_node_is(node, "qcheck.Observe"))
        return true;
    const char *specified = specified_for(node);
    for (int i = 0; i < node->n_attributes; i++)
        if (!check_attribute(&node->attributes[i], specified, error))
            return false;
    return true;
}
