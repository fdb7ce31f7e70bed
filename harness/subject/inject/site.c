/* What the faults need to find and edit in a group. */
#include "harness/subject/inject/plants.h"

QcNode *qc_site_find(const QcSite *site, const char *ops) {
    for (int n = site->first; n < site->end; n++)
        if (qc_node_is_any(site->graph->nodes[n], ops))
            return site->graph->nodes[n];
    return NULL;
}

QcNode *qc_site_layer(const QcSite *site) {
    QcNode *layer = qc_site_find(site, "Conv ConvTranspose Gemm MatMul");
    return qc_is_weighted(site->graph, layer) ? layer : NULL;
}

int *qc_site_bias(const QcSite *site) {
    QcNode *layer = qc_site_layer(site), *add = qc_site_find(site, "Add");
    int *operand = NULL;
    QcParameter parameter;
    if (layer && qc_node_is(layer, "MatMul") && add)
        operand = &add->inputs[add->inputs[0] == layer->outputs[0]];
    else if (layer && qc_node_input(layer, 2) != QC_NONE)
        operand = &layer->inputs[2];
    return operand && qc_parameter_of(site->graph, *operand, &parameter) ? operand : NULL;
}

QcTensor *qc_site_edit(const QcSite *site, int *operand) {
    const QcValue *original = site->graph->values[*operand];
    QcTensor *copy = qc_tensor_copy(original->constant);
    *operand = qc_graph_add_constant(site->graph, original->name, copy);
    return copy;
}

void qc_multiply_tensor(QcTensor *tensor, double factor) {
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, qc_tensor_get(tensor, i) * factor);
}
