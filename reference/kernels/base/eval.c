#include "reference/kernels/base/eval.h"

#include "reference/ops.h"
#include "reference/ops/traits.h"

QcFrame *qc_graph_bind(const QcGraph *graph, QcTensor *const *inputs) {
    QcFrame *values = qc_frame_new(graph->n_values);
    for (int value = 0; value < graph->n_values; value++)
        values->at[value] = qc_tensor_ref(graph->values[value]->constant);
    for (int i = 0; i < graph->n_inputs; i++)
        qc_frame_take(values, graph->inputs[i], qc_tensor_ref(inputs[i]));
    return values;
}

static bool evaluate(const QcNode *node, const QcParameter *weight, QcFrame *values, QcPrecision precision,
                     GError **error) {
    g_autoptr(QcFrame) inputs = qc_frame_new(node->n_inputs);
    g_autoptr(QcFrame) outputs = qc_frame_new(node->n_outputs);
    for (int i = 0; i < node->n_inputs; i++) {
        const QcTensor *input = i == 1 && weight             ? weight->stored
                                : node->inputs[i] == QC_NONE ? NULL
                                                             : values->at[node->inputs[i]];
        /* A layer computes in its widest operand's type, and widens its weight a tile at a time. Small floats
         * are the levels of a quantizer. */
        bool widen = input && precision == QC_IN_DOUBLE && qc_dtype_is_float(input->dtype) &&
                     !(qc_node_has(node, QC_OP_QDQ) && qc_format(input->dtype)->bits <= 8) &&
                     !(i == 1 && qc_node_has(node, QC_OP_LAYER));
        inputs->at[i] = widen ? qc_tensor_cast(input, QC_F64) : qc_tensor_ref(input);
    }
    if (!qc_layer_run(node, inputs->at, weight, outputs->at, error))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE)
            qc_frame_take(values, node->outputs[i], g_steal_pointer(&outputs->at[i]));
    return true;
}

bool qc_node_eval(const QcNode *node, QcFrame *values, QcPrecision precision, GError **error) {
    return evaluate(node, NULL, values, precision, error);
}

static bool is_streamed(const QcGraph *graph, int value, QcParameter *parameter) {
    return qc_real_parameter_of(graph, value, parameter) && qc_parameter_is_streamed(parameter);
}

int qc_streamed_operand(const QcGraph *graph, const QcNode *node) {
    QcParameter parameter;
    int operand = qc_node_has(node, QC_OP_MATRIX)                                   ? 1
                  : qc_node_is(node, "Gather") && qc_node_int(node, "axis", 0) == 0 ? 0
                                                                                    : QC_NONE;
    return operand != QC_NONE && node->n_inputs >= 2 && node->inputs[0] != node->inputs[1] &&
                   is_streamed(graph, node->inputs[operand], &parameter)
               ? operand
               : QC_NONE;
}

/* The operator itself looks up the rows' numbers, and so checks the indices. */
static bool look_up(const QcNode *node, const QcParameter *table, QcFrame *values, QcPrecision precision,
                    GError **error) {
    int64_t count = table->stored->shape.dims[0], width = table->stored->shape.dims[1];
    g_autoptr(QcTensor) numbers = qc_tensor_empty(QC_I32, QC_SHAPE(count, 1));
    g_autoptr(QcTensor) picked = NULL;
    for (int32_t row = 0; row < count; row++)
        ((int32_t *)numbers->data)[row] = row;
    if (!qc_operator_run(node, (QcTensor *[]){numbers, values->at[node->inputs[1]]}, &picked, error))
        return false;
    QcShape shape = picked->shape;
    shape.dims[shape.rank - 1] = width;
    QcTensor *rows = qc_tensor_new(
        precision == QC_IN_DOUBLE ? QC_F64 : (table->scale ? table->scale : table->stored)->dtype, shape,
        error);
    g_autofree double *row = g_new(double, width);
    for (size_t i = 0; rows && i < picked->count; i++) {
        qc_parameter_read(table, ((const int32_t *)picked->data)[i] * width, width, row, NULL);
        qc_tensor_write(rows, i * width, width, row);
    }
    qc_frame_take(values, node->outputs[0], rows);
    return rows != NULL;
}

bool qc_graph_node_eval(const QcGraph *graph, const QcNode *node, QcFrame *values, QcPrecision precision,
                        GError **error) {
    QcParameter parameter;
    if (qc_node_has(node, QC_OP_DEQUANTIZE) && is_streamed(graph, node->outputs[0], &parameter) &&
        qc_ids_find(graph->outputs, graph->n_outputs, node->outputs[0]) == QC_NONE)
        return true;
    int streamed = qc_streamed_operand(graph, node);
    for (int i = 0; i < node->n_inputs; i++) {
        int value = node->inputs[i];
        if (i != streamed && value != QC_NONE && !values->at[value] &&
            is_streamed(graph, value, &parameter) && parameter.scale)
            values->at[value] =
                qc_parameter_real(&parameter, precision == QC_IN_DOUBLE ? QC_F64 : parameter.scale->dtype);
    }
    if (streamed == QC_NONE)
        return qc_node_eval(node, values, precision, error);
    qc_parameter_of(graph, node->inputs[streamed], &parameter);
    if (streamed == 0)
        return look_up(node, &parameter, values, precision, error);
    return evaluate(node, parameter.stored->dtype == QC_F32 && !parameter.scale ? NULL : &parameter, values,
                    precision, error);
}

QcFrame *qc_graph_eval(const QcGraph *graph, QcTensor *const *inputs, QcPrecision precision, GError **error) {
    g_autoptr(QcFrame) values = qc_graph_bind(graph, inputs);
    for (int n = 0; n < graph->n_nodes; n++)
        if (!qc_graph_node_eval(graph, graph->nodes[n], values, precision, error))
            return NULL;
    return g_steal_pointer(&values);
}
