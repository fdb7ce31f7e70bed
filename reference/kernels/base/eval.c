#include "reference/kernels/base/eval.h"

#include "reference/ops.h"

QcFrame *qc_graph_bind(const QcGraph *graph, QcTensor *const *inputs) {
    QcFrame *values = qc_frame_new(graph->n_values);
    for (int value = 0; value < graph->n_values; value++)
        values->at[value] = qc_tensor_ref(graph->values[value]->constant);
    for (int i = 0; i < graph->n_inputs; i++)
        qc_frame_take(values, graph->inputs[i], qc_tensor_ref(inputs[i]));
    return values;
}

bool qc_node_eval(const QcNode *node, QcFrame *values, QcPrecision precision, GError **error) {
    g_autoptr(QcFrame) inputs = qc_frame_new(node->n_inputs);
    g_autoptr(QcFrame) outputs = qc_frame_new(node->n_outputs);
    for (int i = 0; i < node->n_inputs; i++) {
        const QcTensor *input = node->inputs[i] == QC_NONE ? NULL : values->at[node->inputs[i]];
        /* A layer computes in its widest operand's type, and widens its weight a tile at a time. Small floats
         * are the levels of a quantizer. */
        bool widen = input && precision == QC_IN_DOUBLE && qc_dtype_is_float(input->dtype) &&
                     !(qc_node_has(node, QC_OP_QDQ) && qc_format(input->dtype)->bits <= 8) &&
                     !(i == 1 && qc_node_has(node, QC_OP_LAYER));
        inputs->at[i] = widen ? qc_tensor_cast(input, QC_F64) : qc_tensor_ref(input);
    }
    if (!qc_operator_run(node, inputs->at, outputs->at, error))
        return false;
    for (int i = 0; i < node->n_outputs; i++)
        if (node->outputs[i] != QC_NONE)
            qc_frame_take(values, node->outputs[i], g_steal_pointer(&outputs->at[i]));
    return true;
}

QcFrame *qc_graph_eval(const QcGraph *graph, QcTensor *const *inputs, QcPrecision precision, GError **error) {
    g_autoptr(QcFrame) values = qc_graph_bind(graph, inputs);
    for (int n = 0; n < graph->n_nodes; n++)
        if (!qc_node_eval(graph->nodes[n], values, precision, error))
            return NULL;
    return g_steal_pointer(&values);
}
