/* Edits of a node's activation, its operator and its wires. */
#include "harness/ladder/edits/edit.h"

static const struct {
    const char *name, *op;
    double high; /* of a Clip from 0 */
    bool gates;  /* it multiplies its input */
} ACTIVATIONS[] = {
    {"Relu", "Relu"},
    {"Clip to [0, 6]", "Clip", 6},
    {"no activation", "Identity"},
    {"Clip to [0, 1]", "Clip", 1},
    {"LeakyRelu with alpha 0.01", "LeakyRelu"},
    {"Sigmoid", "Sigmoid"},
    {"HardSigmoid with alpha 0.2", "HardSigmoid"},
    {"Tanh", "Tanh"},
    {"HardSwish", "HardSwish"},
    {"Swish", "Sigmoid", .gates = true},
    {"Gelu", "Gelu"},
    {"Elu", "Elu"},
    {"Softplus", "Softplus"},
};
enum { FUSED_ACTIVATIONS = 2 }; /* the first, which a kernel may have as an option */

static QcTensor *activate(QcSpot *spot, const QcTensor *input) {
    double high = ACTIVATIONS[spot->variant].high;
    QcTensor *result = qc_spot_compute(spot, ACTIVATIONS[spot->variant].op, input,
                                       high > 0 ? qc_real(0) : NULL, high > 0 ? qc_real(high) : NULL);
    return result && ACTIVATIONS[spot->variant].gates ? qc_spot_compute(spot, "Mul", input, result, NULL)
                                                      : result;
}

static bool says_activation(QcSpot *spot, const char *actual) {
    return qc_spot_says(spot, "the model has %s here, and the runtime has %s", spot->original->op, actual);
}

static bool replace_activation(QcSpot *spot) {
    return qc_spot_gives(spot, activate(spot, qc_spot_operand(spot, 0))) &&
           says_activation(spot, ACTIVATIONS[spot->variant].name);
}

static bool add_activation(QcSpot *spot) {
    return qc_spot_gives(spot, activate(spot, qc_spot_run(spot))) &&
           qc_spot_says(spot, "the runtime has %s after this %s, and the model has not",
                        ACTIVATIONS[spot->variant].name, spot->node->op);
}

static bool fit_slope(QcSpot *spot) {
    double slope = qc_spot_number(spot);
    g_autofree char *name = g_strdup_printf("LeakyRelu with alpha %.4g", slope);
    return qc_spot_gives(spot,
                         qc_spot_compute(spot, "PRelu", qc_spot_operand(spot, 0), qc_real(slope), NULL)) &&
           says_activation(spot, name);
}

/* A limit that no value reaches has no slope to follow, so the fit starts well inside. */
static bool fit_limit(QcSpot *spot) {
    const QcTensor *result = qc_spot_run(spot);
    if (!result || !qc_node_has(spot->node, QC_OP_CLAMP))
        return false;
    double limit = 0.25 + qc_spot_number(spot);
    return qc_spot_gives(spot, qc_spot_compute(spot, "Min", result, qc_real(limit), NULL)) &&
           qc_spot_says(spot, "the runtime's %s stops at %.4g", spot->node->op, limit);
}

static bool fit_hard_sigmoid(QcSpot *spot) {
    const QcTensor *input = qc_spot_operand(spot, 0);
    bool gates = qc_node_is(spot->node, "HardSwish");
    if (!gates && !qc_node_is(spot->node, "Sigmoid"))
        return false;
    double alpha = 0.2 * (1 + qc_spot_number(spot));
    spot->node->op = g_intern_static_string("HardSigmoid");
    qc_node_set_float(spot->node, "alpha", alpha);
    g_autofree char *name = g_strdup_printf("%sHardSigmoid with alpha %.4g", gates ? "x * " : "", alpha);
    return qc_spot_run(spot) &&
           (!gates || qc_spot_gives(spot, qc_spot_compute(spot, "Mul", input,
                                                          qc_tensor_ref(qc_spot_run(spot)), NULL))) &&
           says_activation(spot, name);
}

static const char *const LOOKALIKES[][2] = {
    {"MaxPool", "AveragePool"},
    {"GlobalMaxPool", "GlobalAveragePool"},
    {"Softmax", "LogSoftmax"},
    {"ReduceMean", "ReduceSum"},
    {"Add", "Sub"},
    {"Mul", "Div"},
    {"Max", "Min"},
};

static bool replace_operator(QcSpot *spot) {
    const char *const *pair = LOOKALIKES[spot->variant / 2];
    if (!qc_node_is(spot->node, pair[spot->variant % 2]))
        return false;
    spot->node->op = g_intern_static_string(pair[1 - spot->variant % 2]);
    return qc_spot_says(spot, "the model has %s here, and the runtime has %s", spot->original->op,
                        spot->node->op);
}

static bool swap_operands(QcSpot *spot) {
    int last = spot->node->n_inputs - 1;
    QcTensor *first = qc_tensor_ref(qc_spot_operand(spot, 0));
    bool other = qc_spot_reads(spot, 0, qc_tensor_ref(qc_spot_operand(spot, last)));
    return qc_spot_reads(spot, last, first) && other && last > 0 &&
           qc_spot_says(spot, "the runtime swaps the operands of this %s", spot->node->op);
}

/* What is lost with the node tells the cause, as it would in a file. */
static bool skip_node(QcSpot *spot) {
    const QcTensor *kept = qc_spot_operand(spot, spot->variant);
    bool two_sided = qc_node_has(spot->node, QC_OP_ARITHMETIC);
    if (!kept || (spot->variant > 0 && !two_sided) || qc_spot_has_parameter(spot, spot->variant) ||
        qc_node_has(spot->node, QC_OP_QDQ | QC_OP_ACTIVATION | QC_OP_CAST | QC_OP_LAYER) ||
        !qc_spot_run(spot) || kept->count != qc_spot_run(spot)->count ||
        kept->dtype != qc_spot_run(spot)->dtype)
        return false;
    if (qc_node_has(spot->node, QC_OP_FIXED_NORM) ||
        (two_sided && qc_spot_has_parameter(spot, 1 - spot->variant)))
        spot->story->cause = qc_node_has(spot->node, QC_OP_SHIFT) ? &QC_BIAS_MISMATCH : &QC_WEIGHT_FACTOR;
    return qc_spot_gives(spot, qc_tensor_reshape(kept, qc_spot_run(spot)->shape)) &&
           qc_spot_says(spot, "the runtime skips this %s, and passes operand %d on", spot->node->op,
                        spot->variant + 1);
}

enum { EARLIER_TRIED = 4 };

static bool read_earlier_tensor(QcSpot *spot) {
    int index = spot->variant / EARLIER_TRIED, skipped = spot->variant % EARLIER_TRIED;
    const QcTensor *operand = qc_spot_operand(spot, index);
    bool integers = qc_node_has(spot->node, QC_OP_DEQUANTIZE); /* which are then read with its own qparams */
    if (!operand || !spot->edit->earlier || qc_spot_has_parameter(spot, index) ||
        qc_graph_constant(spot->body, spot->original->inputs[index]) ||
        (integers ? index > 0 : !qc_dtype_is_float(operand->dtype)))
        return false;
    for (guint i = 0; i < spot->edit->earlier->len; i++) {
        const QcEarlier *other = &g_array_index(spot->edit->earlier, QcEarlier, i);
        if (!qc_shape_equal(other->tensor->shape, operand->shape) ||
            (integers && other->qparams.dtype == QC_UNDEFINED) || skipped-- > 0)
            continue;
        return qc_spot_reads(spot, index,
                             integers || other->qparams.dtype == QC_UNDEFINED
                                 ? qc_tensor_cast(other->tensor, QC_F64)
                                 : qc_dequantize(other->tensor, other->qparams, QC_F64)) &&
               qc_spot_says(spot, "the runtime reads '%s' in the place of '%s'", other->name,
                            spot->body->values[spot->original->inputs[index]]->name);
    }
    return false;
}

const QcEditKind QC_STRUCTURE_EDITS[] = {
    {&QC_ACTIVATION_CHANGED, replace_activation, G_N_ELEMENTS(ACTIVATIONS), QC_OP_ACTIVATION},
    {&QC_ACTIVATION_CHANGED, add_activation, FUSED_ACTIVATIONS,
     QC_OP_LAYER | QC_OP_ARITHMETIC | QC_OP_ANY_NORM | QC_OP_POOL | QC_OP_JOIN},
    {&QC_INPUT_MISWIRED, swap_operands, 1, QC_OP_ORDERED},
    {&QC_INPUT_MISWIRED, skip_node, 2},
    {&QC_ATTRIBUTE_CHANGED, replace_operator, 2 * G_N_ELEMENTS(LOOKALIKES)},
    {&QC_INPUT_MISWIRED, read_earlier_tensor, 2 * EARLIER_TRIED},
    {NULL},
};

const QcEditKind QC_FITTED_STRUCTURE_EDITS[] = {
    {&QC_ACTIVATION_CHANGED, fit_slope, 1, QC_OP_ACTIVATION},
    {&QC_ACTIVATION_CHANGED, fit_limit, 1, QC_OP_ACTIVATION},
    {&QC_ACTIVATION_CHANGED, fit_hard_sigmoid, 1, QC_OP_ACTIVATION},
    {NULL},
};
