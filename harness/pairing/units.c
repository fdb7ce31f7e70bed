#include "harness/pairing/units.h"

#include <math.h>

#include "reference/graph/qparams.h"
#include "reference/passes/fusion.h"

bool qc_is_arithmetic_on(const QcGraph *graph, const QcNode *node, int value) {
    QcParameter parameter;
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != value &&
            (node->inputs[i] == QC_NONE || !qc_parameter_of(graph, node->inputs[i], &parameter)))
            return false;
    return qc_node_has(node, QC_OP_ARITHMETIC | QC_OP_FIXED_NORM);
}

/* Tools that imitate a device's division follow an average or a gate with a factor near 1. */
static bool trims(const QcGraph *graph, const QcNode *node, const QcNode *reader) {
    QcParameter factor;
    double value = 0;
    if (qc_node_has(node, QC_OP_BLEND | QC_OP_ACTIVATION) && qc_node_has(reader, QC_OP_SCALE) &&
        qc_parameter_of(graph, reader->inputs[1], &factor) && factor.stored->count == 1)
        qc_parameter_read(&factor, 0, 1, &value, NULL);
    return fabs(value - 1) < 1.0 / 16;
}

QcUnits qc_units_of(const QcGraph *graph) {
    QcUnits units = {graph, qc_readers_new(graph), qc_graph_data_values(graph), qc_ids_new(graph->n_nodes),
                     g_new0(bool, graph->n_nodes + 1)};
    g_autofree bool *is_tail = g_new0(bool, graph->n_nodes + 1);
    for (int n = 0; n < graph->n_nodes; n++) {
        int output = graph->nodes[n]->outputs[0];
        int reader = output == QC_NONE ? QC_NONE : qc_readers_sole(units.readers, output);
        units.is_head[n] = !is_tail[n];
        if (reader != QC_NONE && qc_is_arithmetic_on(graph, graph->nodes[reader], output) &&
            (is_tail[n] || qc_is_weighted(graph, graph->nodes[n]) ||
             trims(graph, graph->nodes[n], graph->nodes[reader]))) {
            units.next[n] = reader;
            is_tail[reader] = true;
        }
    }
    return units;
}

void qc_units_clear(QcUnits *units) {
    qc_readers_free(units->readers);
    g_free(units->is_data);
    g_free(units->next);
    g_free(units->is_head);
}

const QcNode *qc_unit_last(const QcUnits *units, int head) {
    while (units->next[head] != QC_NONE)
        head = units->next[head];
    return units->graph->nodes[head];
}

int qc_unit_output(const QcUnits *units, int head) {
    return qc_unit_last(units, head)->outputs[0];
}

GArray *qc_unit_operands(const QcUnits *units, int head) {
    const QcNode *node = units->graph->nodes[head];
    GArray *operands = g_array_new(FALSE, FALSE, sizeof(int));
    for (int i = 0; i < node->n_inputs; i++)
        if (node->inputs[i] != QC_NONE && units->is_data[node->inputs[i]])
            g_array_append_val(operands, node->inputs[i]);
    return operands;
}

bool qc_nodes_are_akin(const QcNode *a, const QcNode *b) {
    static const QcTraits KINDS[] = {QC_OP_POOL, QC_OP_GLOBAL_POOL, QC_OP_MATRIX, QC_OP_SOFTMAX,
                                     QC_OP_ACTIVATION};
    for (size_t i = 0; i < G_N_ELEMENTS(KINDS); i++)
        if (qc_node_has(a, KINDS[i]) && qc_node_has(b, KINDS[i]))
            return true;
    return a->op == b->op;
}
