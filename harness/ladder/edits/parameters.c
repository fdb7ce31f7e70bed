/* Edits of a node's weights and bias. */
#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/edits/edit.h"

#define BIASED (QC_OP_LAYER | QC_OP_ANY_NORM | QC_OP_SHIFT)
#define WEIGHTED (QC_OP_LAYER | QC_OP_ANY_NORM | QC_OP_SCALE)

/* Which operand is a parameter of that role, or QC_NONE. Arithmetic may have it on either side. */
static int find_parameter(const QcSpot *spot, int usual) {
    int index = !qc_node_has(spot->node, QC_OP_ARITHMETIC) ? usual : qc_spot_has_parameter(spot, 1) ? 1 : 0;
    return qc_spot_has_parameter(spot, index) ? index : QC_NONE;
}

static bool adds_epsilon(const QcSpot *spot) {
    const QcGraph *graph = spot->edit->whole ? spot->edit->whole : spot->body;
    int sum = qc_graph_find_value(graph, spot->body->values[spot->original->outputs[0]]->name);
    return qc_node_has(spot->node, QC_OP_SHIFT) && sum != QC_NONE && qc_is_under_a_root(graph, sum);
}

static bool fit_epsilon(QcSpot *spot) {
    int index = find_parameter(spot, 2);
    double factor = 1 + qc_spot_number(spot);
    return index != QC_NONE && adds_epsilon(spot) && qc_spot_scales(spot, index, qc_real(factor)) &&
           qc_spot_says(spot, "the runtime's epsilon is %.4g times what it should be", factor);
}

static bool scale_bias_by(QcSpot *spot, double factor) {
    int index = find_parameter(spot, 2);
    return index != QC_NONE && !adds_epsilon(spot) && qc_spot_scales(spot, index, qc_real(factor)) &&
           (factor == 0 ? qc_spot_says(spot, "the runtime loses the bias")
                        : qc_spot_says(spot, "the runtime's bias is %.4g times what it should be", factor));
}

static bool scale_bias(QcSpot *spot) {
    return scale_bias_by(spot, (double[]){0, 2, -1}[spot->variant]);
}

static bool fit_bias_factor(QcSpot *spot) {
    return scale_bias_by(spot, 1 + qc_spot_number(spot));
}

static bool apply_alpha_to_bias(QcSpot *spot) {
    double alpha = qc_node_float(spot->node, "alpha", 1);
    return alpha != 1 && scale_bias_by(spot, alpha) &&
           qc_spot_says(spot, "the runtime multiplies the bias by alpha, %g, too", alpha);
}

static const QcTensor *scale_of(const QcSpot *spot, int operand) {
    const QcNode *reader = qc_graph_producer(spot->body, qc_node_input(spot->original, operand));
    return qc_node_has(reader, QC_OP_DEQUANTIZE) ? spot->values->at[reader->inputs[1]] : NULL;
}

static bool ignore_bias_scale(QcSpot *spot) {
    const QcTensor *input = scale_of(spot, 0), *weight = scale_of(spot, 1), *bias = scale_of(spot, 2);
    if (!input || !weight || !bias || input->count != 1 || weight->shape.rank > 1 || bias->shape.rank > 1)
        return false;
    QcTensor *factors = qc_tensor_empty(QC_F64, QC_SHAPE((int64_t)MAX(weight->count, bias->count)));
    for (size_t c = 0; c < factors->count; c++)
        qc_tensor_set(factors, c,
                      qc_tensor_get(input, 0) * qc_tensor_get(weight, c % weight->count) /
                          qc_tensor_get(bias, c % bias->count));
    return qc_spot_scales(spot, 2, factors) &&
           qc_spot_says(spot,
                        "the runtime ignores the bias's scale, and adds its integers to the accumulator");
}

static const struct {
    const char *words;
    int order[4];
    bool undone; /* the weights are read as if they had been packed in that order */
} LAYOUTS[] = {
    {"with the first two axes swapped", {1, 0, 2, 3}},
    {"with the first two axes swapped", {1, 0, 2, 3}, true},
    {"with the kernel's axes swapped", {0, 1, 3, 2}},
    {"as if they were packed channels-last", {0, 2, 3, 1}, true},
    {"channels-first, after packing them channels-last", {0, 2, 3, 1}},
    {"as if they were packed kernel-first", {2, 3, 1, 0}, true},
    {"channels-first, after packing them kernel-first", {2, 3, 1, 0}},
};

/* Integers that move leave their scales behind, so the dequantizer of a weight is a place too. */
static int find_packed_weight(const QcSpot *spot) {
    if (!qc_node_has(spot->node, QC_OP_DEQUANTIZE))
        return qc_spot_has_parameter(spot, 1) ? 1 : QC_NONE;
    return qc_graph_constant(spot->body, spot->original->inputs[0]) && qc_spot_operand(spot, 1)->count > 1
               ? 0
               : QC_NONE;
}

static bool misread_layout(QcSpot *spot) {
    int index = find_packed_weight(spot);
    const QcTensor *weight = qc_spot_operand(spot, index);
    if (!weight)
        return false;
    QcShape shape = weight->shape, packed = shape;
    int order[QC_MAX_RANK], inverse[QC_MAX_RANK];
    for (int i = 0; i < shape.rank; i++) {
        order[i] = i < 4 ? LAYOUTS[spot->variant].order[i] : i;
        if (order[i] >= shape.rank)
            return false;
        inverse[order[i]] = i;
        packed.dims[i] = shape.dims[order[i]];
    }
    bool undone = LAYOUTS[spot->variant].undone;
    g_autoptr(QcTensor) viewed = qc_tensor_reshape(weight, undone ? packed : shape);
    g_autoptr(QcTensor) turned = qc_tensor_transpose(viewed, undone ? inverse : order);
    return qc_spot_reads(spot, index, qc_tensor_reshape(turned, shape)) &&
           qc_spot_says(spot, "the runtime reads the weights %s", LAYOUTS[spot->variant].words);
}

static bool flip_kernel(QcSpot *spot) {
    const QcTensor *weight = qc_spot_operand(spot, 1);
    size_t taps = qc_shape_product(weight->shape, 2, weight->shape.rank);
    QcTensor *flipped = qc_tensor_copy(weight);
    for (size_t i = 0; i < weight->count; i++)
        ((double *)flipped->data)[i] = ((const double *)weight->data)[i - i % taps + taps - 1 - i % taps];
    return qc_spot_reads(spot, 1, flipped) && qc_spot_says(spot, "the runtime mirrors the kernel");
}

static bool misfold(QcSpot *spot) {
    static const char *const WORDS[] = {"folds the BatchNorm's gain into the weights twice",
                                        "leaves the BatchNorm's gain out of the weights",
                                        "folds the BatchNorm along the input channels"};
    int axis = qc_spot_weight_axis(spot);
    return qc_spot_scales(spot, 1, qc_spot_gain(spot, axis, spot->variant == 0 ? 1 : -1)) &&
           (spot->variant < 2 || qc_spot_scales(spot, 1, qc_spot_gain(spot, 1 - axis, 1))) &&
           qc_spot_says(spot, "the runtime %s", WORDS[spot->variant]);
}

/* With integer weights, a wrong scale is the likelier story. */
static void blame_scale(QcSpot *spot, int index) {
    if (!scale_of(spot, index))
        return;
    spot->story->cause = &QC_WEIGHT_QPARAMS;
    spot->story->doubt = "weights that were scaled (weight-factor), or a wrong scale on the input "
                         "(qparams-mismatch)";
}

static bool fit_weight_factor(QcSpot *spot) {
    int index = find_parameter(spot, 1);
    double factor = 1 + qc_spot_number(spot);
    if (index == QC_NONE || !qc_spot_scales(spot, index, qc_real(factor)) ||
        (spot->variant == 1 && !qc_spot_scales(spot, 2, qc_real(factor))))
        return false;
    blame_scale(spot, index);
    return qc_spot_says(spot, "the runtime's weights%s are off by a factor of %.5g",
                        spot->variant == 1 ? " and bias" : "", factor);
}

/* The axis of the result that has the channels, which the edit's numbers then follow. */
static bool follow_channels(QcSpot *spot) {
    const QcTensor *result = qc_spot_run(spot);
    if (!result || result->shape.rank < 2 || !qc_dtype_is_float(result->dtype))
        return false;
    int rank = result->shape.rank, index = find_parameter(spot, 1), axis = 1;
    if (qc_node_has(spot->node, QC_OP_LAYER)) {
        axis = qc_layer_output_axis(spot->node, rank);
    } else if (qc_node_has(spot->node, QC_OP_ARITHMETIC) || qc_node_attribute(spot->node, "axis") ||
               qc_node_is(spot->node, "LayerNormalization")) {
        if (index == QC_NONE || qc_spot_operand(spot, index)->count == 1)
            return false;
        QcShape shape = qc_spot_operand(spot, index)->shape;
        for (axis = rank - 1; qc_dim_from_end(shape, rank - axis) == 1;)
            axis--;
    }
    spot->story->axis = axis;
    return true;
}

static size_t furthest_from(const QcTensor *numbers, double usual) {
    size_t worst = 0;
    for (size_t c = 0; c < numbers->count; c++)
        if (fabs(qc_tensor_get(numbers, c) - usual) > fabs(qc_tensor_get(numbers, worst) - usual))
            worst = c;
    return worst;
}

static bool fit_channel_shifts(QcSpot *spot) {
    if (!follow_channels(spot))
        return false;
    const QcTensor *result = qc_spot_run(spot);
    const QcTensor *bias = qc_spot_operand(spot, find_parameter(spot, 2));
    double unit = bias ? fmax(qc_mean_magnitude(bias), 1) : 1;
    QcTensor *shifts = qc_spot_numbers(spot, result->shape, spot->story->axis, 0, unit);
    size_t worst = furthest_from(shifts, 0);
    if (!*spot->story->words)
        qc_spot_says(spot, "the runtime's bias is wrong, by up to %.3g (channel %zu)",
                     qc_tensor_get(shifts, worst), worst);
    return qc_spot_gives(spot, qc_spot_compute(spot, "Add", result, shifts, NULL));
}

static bool says_factors(QcSpot *spot, const QcTensor *factors, const char *per) {
    size_t worst = furthest_from(factors, 1);
    if (scale_of(spot, 1))
        spot->story->doubt = "wrong scales (weight-qparams)";
    return qc_spot_says(spot, "the runtime's weights are off by a factor per %s, of up to %.4g (channel %zu)",
                        per, qc_tensor_get(factors, worst), worst);
}

static bool fit_weight_factors(QcSpot *spot) {
    QcShape shape = qc_spot_operand(spot, 1)->shape;
    int axis = qc_spot_weight_axis(spot);
    if (!qc_spot_has_parameter(spot, 1) || shape.rank < 2 || qc_layer_weight_groups(spot->node) > 1)
        return false;
    QcTensor *factors = qc_spot_numbers(spot, shape, axis, 1, 1);
    says_factors(spot, factors, "channel");
    return qc_spot_scales(spot, 1, factors) && follow_channels(spot);
}

/* A wrong fold moves the bias as well. */
static bool fit_channel_factors(QcSpot *spot) {
    if (!follow_channels(spot))
        return false;
    const QcTensor *result = qc_spot_run(spot);
    QcTensor *factors = qc_spot_numbers(spot, result->shape, spot->story->axis, 1, 1);
    says_factors(spot, factors, "channel");
    return qc_spot_gives(spot, qc_spot_compute(spot, "Mul", result, factors, NULL)) &&
           fit_channel_shifts(spot);
}

/* A fold along the wrong axis also lacks the right one's factors, and those are known only with a
 * BatchNorm. */
static bool fit_input_factors(QcSpot *spot) {
    QcShape shape = qc_spot_operand(spot, 1)->shape;
    int axis = qc_spot_weight_axis(spot);
    if (!qc_spot_has_parameter(spot, 1) || shape.rank < 2 || axis > 1 || shape.dims[1 - axis] < 2)
        return false;
    QcTensor *factors = qc_spot_numbers(spot, shape, 1 - axis, 1, 1);
    says_factors(spot, factors, "input channel");
    return qc_spot_scales(spot, 1, factors) &&
           (spot->variant == 0 || qc_spot_scales(spot, 1, qc_spot_numbers(spot, shape, axis, 1, 1)));
}

const QcEditKind QC_PARAMETER_EDITS[] = {
    {&QC_BIAS_SCALE, ignore_bias_scale, 1, QC_OP_LAYER},
    {&QC_BIAS_MISMATCH, apply_alpha_to_bias, 1, QC_OP_LAYER},
    {&QC_BIAS_MISMATCH, scale_bias, 3, BIASED},
    {&QC_WEIGHT_FACTOR, misfold, 3, QC_OP_LAYER},
    {&QC_WEIGHT_LAYOUT, misread_layout, G_N_ELEMENTS(LAYOUTS), QC_OP_LAYER | QC_OP_DEQUANTIZE},
    {&QC_WEIGHT_LAYOUT, flip_kernel, 1, QC_OP_CONVOLUTION},
    {NULL},
};

const QcEditKind QC_FITTED_PARAMETER_EDITS[] = {
    {&QC_ATTRIBUTE_CHANGED, fit_epsilon, 1, QC_OP_SHIFT},
    {&QC_BIAS_MISMATCH, fit_bias_factor, 1, BIASED},
    {&QC_WEIGHT_FACTOR, fit_weight_factor, 2, WEIGHTED},
    {NULL},
};

const QcEditKind QC_CHANNEL_EDITS[] = {
    {&QC_BIAS_MISMATCH, fit_channel_shifts, 1, BIASED},
    {&QC_WEIGHT_FACTOR, fit_weight_factors, 1, QC_OP_LAYER},
    {&QC_WEIGHT_FACTOR, fit_channel_factors, 1, WEIGHTED},
    {&QC_WEIGHT_FACTOR, fit_input_factors, 2, QC_OP_LAYER},
    {NULL},
};
