/* An operator that only selects elements runs on the integers themselves. Inputs whose qparams differ from
 * the output's are requantized first, which a maximum allows too, as long as that keeps their order. */
#include "quantized/kernels/specialists.h"
#include "reference/kernels/float/max_pool.h"
#include "reference/ops.h"

/* Concat selects from all its operands, and the others from their first. */
static const char SELECTING[] =
    "Concat DepthToSpace Expand Flatten Gather GlobalMaxPool Identity MaxPool Reshape "
    "Slice SpaceToDepth Squeeze Tile Transpose Unsqueeze";

typedef struct {
    int input; /* of the body, or QC_NONE for a constant or an omitted operand */
    QcQparams qparams;
    bool is_data;
} Operand;

typedef struct {
    QcShortcut base;
    const QcGraph *body;
    const QcNode *node;
    QcTail tail;
    Operand operands[];
} Movement;

static QcTensor *operand_value(const Movement *self, int place, QcTensor *const *inputs) {
    const Operand *operand = &self->operands[place];
    if (operand->input == QC_NONE)
        return qc_tensor_ref(qc_graph_constant(self->body, self->node->inputs[place]));
    if (!operand->is_data)
        return qc_tensor_ref(inputs[operand->input]);
    return qc_requantize(inputs[operand->input], operand->qparams, self->tail,
                         qc_body_output_dtype(self->body, 0));
}

static QcTensor *attempt(QcShortcut *shortcut, QcTensor *const *inputs, G_GNUC_UNUSED GError **error) {
    const Movement *self = (Movement *)shortcut;
    g_autoptr(QcFrame) operands = qc_frame_new(self->node->n_inputs);
    for (int i = 0; i < operands->count; i++)
        operands->at[i] = operand_value(self, i, inputs);
    shortcut->kernel.implementation = "plain:movement";
    QcTensor *output = qc_node_is(self->node, "MaxPool") ? qc_max_pool(self->node, operands->at[0]) : NULL;
    return output || qc_operator_run(self->node, operands->at, &output, NULL) ? output : NULL;
}

static bool read_operand(const QcGraph *body, const QcNode *node, int place, Operand *operand) {
    int value = node->inputs[place];
    operand->is_data = place == 0 || qc_node_is(node, "Concat");
    if (!qc_body_input_of(body, value, &operand->input, &operand->qparams))
        return !operand->is_data && (value == QC_NONE || qc_graph_constant(body, value));
    return operand->is_data == (operand->qparams.dtype != QC_UNDEFINED) &&
           qc_qparams_are_regular(operand->qparams);
}

QcKernel *qc_kernel_movement(const QcGraph *body) {
    QcTail tail;
    const QcNode *node =
        qc_graph_producer(body, qc_body_tail_of(body, body->outputs[0], &tail.activation, &tail.qparams));
    if (!qc_node_is_any(node, SELECTING) || node->n_inputs < 1 || node->n_outputs != 1 ||
        !qc_qparams_are_regular(tail.qparams) || !(tail.activation.slope >= 0))
        return NULL;
    g_autofree Movement *self = g_malloc(sizeof *self + node->n_inputs * sizeof(Operand));
    *self = (Movement){.body = body, .node = node, .tail = tail};
    for (int i = 0; i < node->n_inputs; i++)
        if (!read_operand(body, node, i, &self->operands[i]))
            return NULL;
    return qc_shortcut_init(&g_steal_pointer(&self)->base, attempt, NULL, qc_kernel_in_double(body));
}
