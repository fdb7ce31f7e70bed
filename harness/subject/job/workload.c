#include "harness/subject/job/workload.h"

#include <string.h>

#include "reference/passes/infer.h"
#include "reports/stats/padding.h"

static const double HEAVY_MULTIPLY_ADDS = 5e9;

static double count_of(QcShape shape) {
    return qc_shape_is_known(shape) ? (double)qc_shape_product(shape, 0, shape.rank) : 0;
}

QcWorkload qc_workload_of(const QcGraph *model, const QcBatch *batch) {
    QcWorkload workload = {g_new0(double, model->n_values + 1)};
    g_autoptr(QcGraph) sized = qc_graph_copy(model);
    for (int i = 0; i < model->n_inputs; i++)
        sized->values[sized->inputs[i]]->shape = batch->inputs->at[i]->shape;
    g_autoptr(QcFacts) facts = qc_facts_new(sized, false, NULL);
    for (int value = 0; facts && value < model->n_values; value++) {
        workload.elements[value] = count_of(facts->operands[value].shape) / (double)MAX(batch->rows, 1);
        if (qc_graph_producer(model, value) &&
            !qc_node_has(qc_graph_producer(model, value), QC_OP_DEQUANTIZE))
            workload.largest = fmax(workload.largest, workload.elements[value]);
    }
    double multiply_adds = 0;
    for (int n = 0; facts && n < model->n_nodes; n++) {
        const QcNode *node = model->nodes[n];
        if (qc_node_has(node, QC_OP_MATRIX))
            multiply_adds += workload.elements[node->outputs[0]] *
                             (double)MAX(qc_dim_from_end(facts->operands[node->inputs[0]].shape, 1), 0);
    }
    workload.is_heavy = multiply_adds > HEAVY_MULTIPLY_ADDS;
    return workload;
}

double qc_workload_elements(const QcWorkload *workload, const QcGraph *model, const char *tensor) {
    int value = qc_graph_find_value(model, tensor);
    return value == QC_NONE || !workload->elements ? 0 : workload->elements[value];
}

QcFrame *qc_first_tokens(const QcGraph *model, const QcFrame *inputs) {
    QcSequences sequences;
    qc_sequences_find(model, NULL, &sequences, NULL);
    int tokens = qc_ids_find(model->inputs, model->n_inputs, sequences.tokens),
        mask = qc_ids_find(model->inputs, model->n_inputs, sequences.mask);
    QcShape shape = tokens == QC_NONE ? QC_SCALAR : inputs->at[tokens]->shape;
    if (tokens == QC_NONE || model->values[sequences.tokens]->shape.dims[1] != QC_UNKNOWN ||
        shape.dims[0] != 1 || shape.dims[1] <= QC_BRIEF_TOKENS ||
        (mask != QC_NONE && !qc_shape_equal(inputs->at[mask]->shape, shape)))
        return NULL;
    for (int i = 0; i < inputs->count; i++) /* whatever else runs along the tokens would no longer fit */
        for (int axis = 1; axis < inputs->at[i]->shape.rank; axis++)
            if (inputs->at[i]->shape.dims[axis] == shape.dims[1] && inputs->at[i]->count > 0 &&
                !qc_shape_equal(inputs->at[i]->shape, shape))
                return NULL;
    int64_t first = 0;
    while (mask != QC_NONE && first + QC_BRIEF_TOKENS < shape.dims[1] &&
           qc_tensor_get(inputs->at[mask], first) == 0)
        first++;
    QcFrame *brief = qc_frame_copy(inputs);
    for (int i = 0; i < inputs->count; i++) {
        const QcTensor *input = inputs->at[i];
        if (qc_shape_equal(input->shape, shape))
            qc_frame_take(
                brief, i,
                qc_tensor_of_bytes(input->dtype, QC_SHAPE(1, QC_BRIEF_TOKENS), qc_element(input, first)));
    }
    return brief;
}
