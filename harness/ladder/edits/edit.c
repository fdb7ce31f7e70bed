/* Runs a step's body node by node, with an edit. */
#include "harness/ladder/edits/edit.h"

#include "reference/kernels/base/eval.h"
#include "reference/ops.h"
#include "reference/ops/convolution.h"

const QcTensor *qc_spot_operand(const QcSpot *spot, int index) {
    return index >= 0 && index < spot->operands->count ? spot->operands->at[index] : NULL;
}

/* A smooth quantizer leaves levels that are no integers, which the operator itself would refuse. */
static QcTensor *dequantize_smoothly(const QcSpot *spot) {
    const QcTensor *levels = qc_spot_operand(spot, 0), *scale = qc_spot_operand(spot, 1);
    int64_t axis = qc_node_int(spot->node, "axis", 1);
    QcParameter parameter = {levels, scale, qc_spot_operand(spot, 2),
                             scale->count == 1 ? QC_NONE : (int)(axis < 0 ? axis + levels->shape.rank : axis),
                             scale->count == 1 ? 0 : qc_node_int(spot->node, "block_size", 0)};
    return qc_parameter_real(&parameter, QC_F64);
}

static void unround(QcSpot *spot) {
    bool dynamic = spot->node->n_outputs == 3;
    const QcTensor *scale = dynamic ? spot->results->at[1] : qc_spot_operand(spot, 1),
                   *zero = dynamic ? spot->results->at[2] : qc_spot_operand(spot, 2);
    if (!scale || scale->count != 1 || (dynamic && !zero))
        return;
    const QcFormat *format = qc_format(spot->results->at[0]->dtype);
    g_autoptr(QcTensor) real = qc_tensor_cast(qc_spot_operand(spot, 0), QC_F64);
    QcTensor *levels = qc_tensor_copy(real);
    double step = qc_tensor_get(scale, 0), middle = zero ? qc_tensor_get(zero, 0) : 0;
    for (double *level = levels->data; level < (double *)levels->data + levels->count; level++)
        *level = CLAMP(*level / step + middle, format->min, format->max);
    qc_frame_take(spot->results, 0, levels);
}

const QcTensor *qc_spot_run(QcSpot *spot) {
    if (spot->results->at[0])
        return spot->results->at[0];
    if (qc_node_has(spot->node, QC_OP_DEQUANTIZE) && qc_dtype_is_float(spot->operands->at[0]->dtype))
        qc_frame_take(spot->results, 0, dequantize_smoothly(spot));
    else if (!qc_operator_run(spot->node, spot->operands->at, spot->results->at, NULL))
        return NULL;
    if (spot->edit->smooth && qc_node_has(spot->node, QC_OP_QUANTIZE))
        unround(spot);
    return spot->results->at[0];
}

bool qc_spot_gives(QcSpot *spot, QcTensor *result) {
    qc_frame_take(spot->results, 0, result);
    return result != NULL;
}

bool qc_spot_reads(QcSpot *spot, int index, QcTensor *tensor) {
    if (tensor && qc_node_input(spot->node, index) == QC_NONE)
        qc_node_set_input(spot->node, index, spot->node->inputs[0]); /* any id marks it as given */
    qc_frame_take(spot->operands, index, tensor);
    return tensor != NULL;
}

bool qc_spot_has_parameter(const QcSpot *spot, int index) {
    QcParameter parameter;
    return index >= 0 && qc_real_parameter_of(spot->body, qc_node_input(spot->original, index), &parameter);
}

bool qc_spot_says(QcSpot *spot, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_vsnprintf(spot->story->words, sizeof spot->story->words, format, arguments);
    va_end(arguments);
    return true;
}

double qc_spot_number(QcSpot *spot) {
    int index = spot->story->n_numbers++;
    return spot->edit->numbers ? spot->edit->numbers[index] : 0;
}

static QcTensor *along(QcShape shape, int axis) {
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? shape.dims[i] : 1;
    return qc_tensor_empty(QC_F64, shape);
}

QcTensor *qc_spot_numbers(QcSpot *spot, QcShape shape, int axis, double base, double unit) {
    QcTensor *numbers = along(shape, axis);
    for (size_t i = 0; i < numbers->count; i++)
        qc_tensor_set(numbers, i, base + unit * qc_spot_number(spot));
    return numbers;
}

QcTensor *qc_spot_compute(QcSpot *spot, const char *op, const QcTensor *a, QcTensor *b, QcTensor *c) {
    g_autoptr(QcFrame) operands = qc_frame_new(3);
    operands->at[0] = qc_tensor_ref(a);
    operands->at[1] = b;
    operands->at[2] = c;
    int any = spot->node->inputs[0];
    const QcNode *node = qc_graph_apply(spot->scratch, op, op, (int[]){any, any, any}, c ? 3 : b ? 2 : 1);
    QcTensor *result = NULL;
    return a && qc_operator_run(node, operands->at, &result, NULL) ? result : NULL;
}

bool qc_spot_scales(QcSpot *spot, int index, QcTensor *factors) {
    return factors &&
           qc_spot_reads(spot, index,
                         qc_spot_compute(spot, "Mul", qc_spot_operand(spot, index), factors, NULL));
}

bool qc_spot_pads(const QcSpot *spot, int64_t *pads) {
    QcShape input = qc_spot_operand(spot, 0)->shape;
    int count = 0, spatial = input.rank - 2;
    const int64_t *given = qc_node_ints(spot->node, "pads", &count);
    QcConvolution geometry;
    bool resolved = qc_node_has(spot->node, QC_OP_CONVOLUTION) &&
                    qc_convolution_of(spot->node, input, qc_spot_operand(spot, 1)->shape, &geometry, NULL);
    if (!resolved && count != 2 * spatial &&
        g_str_has_prefix(qc_node_string(spot->node, "auto_pad", ""), "SAME"))
        return false;
    for (int axis = 0; axis < spatial; axis++) {
        pads[axis] = resolved ? geometry.pad_before[3 - spatial + axis] : count ? given[axis] : 0;
        pads[spatial + axis] = resolved ? geometry.pad_after[3 - spatial + axis]
                               : count  ? given[spatial + axis]
                                        : 0;
    }
    return true;
}

/* The node itself then runs on an input that was padded by hand. */
bool qc_spot_pads_with(QcSpot *spot, const char *mode, double filler) {
    if (qc_node_has(spot->node, QC_OP_PAD))
        return g_str_equal(mode, "constant") && qc_spot_reads(spot, 2, qc_real(filler));
    int rank = qc_spot_operand(spot, 0)->shape.rank, spatial = rank - 2;
    int64_t pads[2 * QC_MAX_RANK] = {0}, widths[2 * QC_MAX_RANK] = {0}, total = 0;
    if (qc_node_has(spot->node, QC_OP_TRANSPOSED) || !qc_spot_pads(spot, pads))
        return false;
    for (int i = 0; i < 2 * spatial; i++)
        total += widths[i / spatial * rank + 2 + i % spatial] = pads[i];
    int any = spot->node->inputs[0];
    QcNode *pad = qc_graph_apply(spot->scratch, "Pad", "padded", QC_IDS(any, any, any));
    qc_node_set_string(pad, "mode", mode);
    g_autoptr(QcTensor) sizes = qc_tensor_of_bytes(QC_I64, QC_SHAPE(2L * rank), widths);
    g_autoptr(QcTensor) value = qc_real(filler);
    QcTensor *padded = NULL;
    qc_node_remove_attribute(spot->node, "pads");
    qc_node_remove_attribute(spot->node, "auto_pad");
    return total > 0 &&
           qc_operator_run(pad, (QcTensor *[]){spot->operands->at[0], sizes, value}, &padded, NULL) &&
           qc_spot_reads(spot, 0, padded);
}

int qc_spot_weight_axis(const QcSpot *spot) {
    return qc_layer_weight_axis(spot->node, qc_spot_operand(spot, 1)->shape.rank);
}

QcTensor *qc_spot_gain(const QcSpot *spot, int axis, double power) {
    const QcAffine *fold = spot->edit->fold;
    QcShape shape = qc_spot_operand(spot, 1)->shape;
    if (!fold || axis < 0 || axis >= shape.rank || shape.dims[axis] != fold->channels)
        return NULL;
    QcTensor *gain = along(shape, axis);
    for (size_t c = 0; c < gain->count; c++)
        qc_tensor_set(gain, c, fold->gain[c] == 0 ? 1 : pow(fold->gain[c], power));
    return gain;
}

static void clear_spot(QcSpot *spot) {
    qc_graph_free(spot->scratch);
    qc_frame_free(spot->operands);
    qc_frame_free(spot->results);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcSpot, clear_spot)

static bool run_spot(const QcGraph *body, const QcNode *node, QcFrame *values, const QcEdit *edit,
                     QcStory *story) {
    enum { ADDED_OPERANDS = 3 };
    QcStory told = {edit->kind ? edit->kind->cause : NULL, .axis = QC_NONE};
    g_auto(QcSpot) spot = {edit, edit->variant, body, node, values, qc_graph_copy_values(body)};
    spot.node = qc_graph_copy_node(spot.scratch, node);
    spot.operands = qc_frame_new(node->n_inputs + ADDED_OPERANDS);
    spot.results = qc_frame_new(node->n_outputs);
    spot.story = &told;
    for (int i = 0; i < node->n_inputs; i++) {
        const QcTensor *operand = node->inputs[i] == QC_NONE ? NULL : values->at[node->inputs[i]];
        spot.operands->at[i] = operand && qc_dtype_is_float(operand->dtype) ? qc_tensor_cast(operand, QC_F64)
                                                                            : qc_tensor_ref(operand);
    }
    if ((edit->kind && !edit->kind->apply(&spot)) || !qc_spot_run(&spot))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE && !spot.results->at[i])
            return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE)
            qc_frame_take(values, node->outputs[i], g_steal_pointer(&spot.results->at[i]));
    if (story && !story->cause)
        *story = told;
    return true;
}

bool qc_edit_may_apply(const QcEdit *edit, const QcNode *node) {
    return edit->kind && (edit->node ? edit->node == node : !edit->op || edit->op == node->op) &&
           node->n_inputs > 0 && node->outputs[0] != QC_NONE &&
           (!edit->kind->where || qc_node_has(node, edit->kind->where));
}

bool qc_edit_replay(const QcGraph *body, QcFrame *values, const QcEdit *edit, QcStory *story) {
    bool touched = false;
    for (int n = 0; n < body->n_nodes; n++) {
        const QcNode *node = body->nodes[n];
        if (qc_edit_may_apply(edit, node) && run_spot(body, node, values, edit, story)) {
            touched = true;
            continue;
        }
        if (edit->node == node)
            return false;
        if (!touched && node->outputs[0] != QC_NONE && values->at[node->outputs[0]])
            continue;
        bool ran = edit->smooth && qc_node_has(node, QC_OP_QDQ)
                       ? run_spot(body, node, values, &(QcEdit){.smooth = true}, NULL)
                   : edit->kind || edit->smooth ? qc_node_eval(node, values, QC_IN_DOUBLE, NULL)
                                                : qc_graph_node_eval(body, node, values, QC_IN_DOUBLE, NULL);
        if (!ran)
            return false;
    }
    return touched || !edit->kind;
}
