#include "harness/data/roles.h"

#include "reference/ops/traits.h"

enum { MOST_HOPS = 8 };

static bool has_fixed_shape(const QcValue *value) {
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->shape.dims[axis] <= 0)
            return false;
    return value->shape.rank >= 0;
}

int qc_parameter_origin(const QcGraph *graph, int value, bool *transposed) {
    int swaps = 0, transposes = 0;
    for (int hop = 0; hop < MOST_HOPS; hop++) {
        const QcNode *node = qc_graph_producer(graph, value);
        if (!qc_node_has(node, QC_OP_IDENTITY | QC_OP_CAST | QC_OP_PERMUTE))
            break;
        if (qc_node_is(node, "Transpose")) {
            int count = 0;
            const int64_t *order = qc_node_ints(node, "perm", &count);
            swaps += count == 0 || order[0] != 0;
            transposes++;
        }
        value = qc_node_input(node, 0);
    }
    if (value == QC_NONE || (graph->n_inputs > 0 && value == graph->inputs[0]))
        return QC_NONE;
    const QcValue *origin = graph->values[value];
    if (origin->producer != QC_NONE || !qc_dtype_is_float(origin->dtype) || !has_fixed_shape(origin) ||
        (transposes > 0 && origin->shape.rank != 2))
        return QC_NONE;
    if (transposed)
        *transposed = swaps % 2;
    return value;
}

static int operand_rank(const QcGraph *graph, const QcNode *node, int operand) {
    int origin = qc_parameter_origin(graph, qc_node_input(node, operand), NULL);
    return origin == QC_NONE ? QC_UNKNOWN : graph->values[origin]->shape.rank;
}

int qc_weight_operand(const QcGraph *graph, const QcNode *node) {
    if (qc_node_has(node, QC_OP_CONVOLUTION))
        return operand_rank(graph, node, 1) >= 3 ? 1 : QC_NONE;
    if (!qc_node_has(node, QC_OP_MATRIX))
        return QC_NONE;
    return operand_rank(graph, node, 1) == 2 ? 1 : operand_rank(graph, node, 0) == 2 ? 0 : QC_NONE;
}

static bool is_bias_of_matmul(const QcGraph *graph, const QcNode *add, int operand) {
    const QcNode *product = qc_graph_producer(graph, qc_node_input(add, 1 - operand));
    int origin = qc_parameter_origin(graph, add->inputs[operand], NULL);
    QcShape shape = graph->values[origin]->shape;
    return qc_node_is(product, "MatMul") && qc_weight_operand(graph, product) != QC_NONE && shape.rank > 0 &&
           qc_shape_product(shape, 0, shape.rank - 1) == 1;
}

static bool reads_parameter(const QcGraph *graph, const QcNode *node, int operand) {
    if (qc_node_has(node, QC_OP_LAYER))
        return operand == 2 || operand == qc_weight_operand(graph, node);
    if (qc_node_has(node, QC_OP_ANY_NORM | QC_OP_LEAK))
        return operand > 0;
    if (qc_node_is(node, "Gather"))
        return operand == 0 && operand_rank(graph, node, 0) == 2 && qc_node_int(node, "axis", 0) == 0;
    return qc_node_is(node, "Add") && operand < 2 && is_bias_of_matmul(graph, node, operand);
}

static GArray *find_parameters(const QcGraph *graph, bool constants) {
    GArray *found = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree bool *seen = g_new0(bool, graph->n_values + 1);
    for (int i = 0; i < graph->n_nodes; i++) {
        const QcNode *node = graph->nodes[i];
        for (int operand = 0; operand < node->n_inputs; operand++) {
            int origin = qc_parameter_origin(graph, node->inputs[operand], NULL);
            if (origin == QC_NONE || seen[origin] || (graph->values[origin]->constant != NULL) != constants ||
                !reads_parameter(graph, node, operand))
                continue;
            seen[origin] = true;
            g_array_append_val(found, origin);
        }
    }
    return found;
}

GArray *qc_parameter_inputs(const QcGraph *graph) {
    return find_parameters(graph, false);
}

GArray *qc_parameter_values(const QcGraph *graph) {
    g_autoptr(GArray) inputs = find_parameters(graph, false);
    return inputs->len ? g_steal_pointer(&inputs) : find_parameters(graph, true);
}
