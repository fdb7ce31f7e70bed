#include "tests/support/graphs.h"

#include <math.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

QcGraph *test_graph(const char *text, int n_data) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(text, &error);
    assert_no_error(error);
    while (graph->n_inputs > n_data) {
        const QcValue *parameter = graph->values[graph->inputs[n_data]];
        QcRandom random = qc_random_new(7, parameter->name);
        QcTensor *values = qc_random_tensor(&random, parameter->shape, 0.05, 0.4);
        for (size_t i = 0; g_str_has_prefix(parameter->name, "var") && i < values->count; i++)
            qc_tensor_set(values, i, 0.05 + fabs(qc_tensor_get(values, i)));
        qc_graph_set_constant(graph, graph->inputs[n_data], values);
    }
    QcGraph *folded = qc_graph_fold(graph, &error);
    assert_no_error(error);
    return folded;
}

QcFrame *test_inputs(const QcGraph *graph, uint64_t seed) {
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++) {
        const QcValue *input = graph->values[graph->inputs[i]];
        QcRandom random = qc_random_new(seed, input->name);
        QcShape shape = input->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] == QC_UNKNOWN ? 4 : shape.dims[axis];
        inputs->at[i] = qc_random_tensor(&random, shape, 0.3, 1);
    }
    return inputs;
}

QcTensor *test_output(const QcGraph *graph, const QcFrame *inputs) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcFrame) values = qc_graph_eval(graph, inputs->at, QC_IN_DOUBLE, &error);
    assert_no_error(error);
    return qc_tensor_ref(values->at[graph->outputs[0]]);
}

const char *test_groups(const QcGraph *graph) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (int first = 0; first < graph->n_nodes; first = qc_graph_group_end(graph, first)) {
        const QcNode *head = graph->nodes[first];
        g_string_append_printf(text, "%s%s", first ? " " : "", head->group_op ? head->group_op : head->op);
    }
    return g_intern_string(text->str);
}

int test_count(const QcGraph *graph, const char *op) {
    int count = 0;
    for (int n = 0; n < graph->n_nodes; n++)
        count += qc_node_is(graph->nodes[n], op);
    return count;
}
