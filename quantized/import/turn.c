#include "quantized/import/turn.h"

#include <string.h>

#include "reference/graph/parameter.h"
#include "reference/ops/traits.h"

typedef struct {
    const char *ops;
    bool broadcasts;  /* every operand is held against the output's axes */
    bool has_axis;    /* the attribute, */
    int default_axis; /* and what it is when omitted */
    int axes_input;   /* the operand that lists axes, or 0 */
    unsigned by_axis; /* a bit for each operand that has entries for all axes, unless axes are listed */
} Rule;

static const Rule ELEMENTWISE = {
    "Sum Mean Where Sqrt Reciprocal Log Floor Ceil Round Sign Sin Cos Not And Or "
    "Equal Less LessOrEqual Greater GreaterOrEqual",
    true};
static const Rule RULES[] = {
    {"Cast Clip DynamicQuantizeLinear"},
    {"QuantizeLinear DequantizeLinear", .has_axis = true, .default_axis = 1},
    {"Concat", true, true},
    {"Split", .has_axis = true},
    {"Softmax LogSoftmax", .has_axis = true, .default_axis = -1},
    {"Slice", .axes_input = 3},
    {"ReduceMean ReduceSum ReduceMax ReduceMin ReduceL2", .axes_input = 1},
    {"Pad", .axes_input = 3, .by_axis = 1 << 1},
    {"Resize", .by_axis = 1 << 1 | 1 << 2 | 1 << 3},
    {"Tile", .by_axis = 1 << 1},
};

static const Rule *rule_of(const QcNode *node) {
    for (size_t i = 0; i < G_N_ELEMENTS(RULES); i++)
        if (qc_node_is_any(node, RULES[i].ops))
            return &RULES[i];
    return qc_node_has(node, QC_OP_POINTWISE | QC_OP_ACTIVATION) || qc_node_is_any(node, ELEMENTWISE.ops)
               ? &ELEMENTWISE
               : NULL;
}

static int rank_of(const QcGraph *graph, const QcNode *node) {
    return graph->values[rule_of(node)->broadcasts ? node->outputs[0] : node->inputs[0]]->shape.rank;
}

static int listed_axes(const Rule *rule, const QcNode *node) {
    return rule->axes_input ? qc_node_input(node, rule->axes_input) : QC_NONE;
}

bool qc_input_turns(const QcGraph *graph, const bool *is_data, const QcNode *node, int input) {
    int value = node->inputs[input];
    return value != QC_NONE && is_data[value] && (input == 0 || rule_of(node)->broadcasts) &&
           graph->values[value]->shape.rank == rank_of(graph, node);
}

bool qc_output_turns(const QcGraph *graph, const QcNode *node, int output) {
    return node->outputs[output] != QC_NONE &&
           graph->values[node->outputs[output]]->shape.rank == rank_of(graph, node);
}

bool qc_node_can_turn(const QcGraph *graph, const bool *is_data, const QcNode *node) {
    const Rule *rule = rule_of(node);
    if (!rule || node->outputs[0] == QC_NONE || !is_data[node->outputs[0]] || rank_of(graph, node) < 2 ||
        qc_node_int(node, "block_size", 0) != 0)
        return false;
    bool reads_data = false;
    for (int i = 0; i < node->n_inputs; i++) {
        QcParameter parameter;
        int value = node->inputs[i];
        if (qc_input_turns(graph, is_data, node, i))
            reads_data = true;
        else if (value != QC_NONE && graph->values[value]->shape.rank != 0 &&
                 !(rule->broadcasts ? qc_parameter_of(graph, value, &parameter)
                                    : rule->by_axis >> MIN(i, 31) & 1 || graph->values[value]->constant))
            return false;
    }
    return reads_data;
}

/* Where each axis of the file's tensor now stands. */
static int turned_axis(QcAxisOrder order, int64_t axis) {
    return qc_axis_order_inverse(order).axes[(axis % order.rank + order.rank) % order.rank];
}

static int turn_parameter(QcExpansion *e, QcAxisOrder order, int value) {
    QcShape shape = e->graph->values[value]->shape;
    if (shape.rank == 0 || (shape.rank < order.rank && qc_shape_product(shape, 0, shape.rank) == 1))
        return value;
    int64_t dims[QC_MAX_RANK], axes[QC_MAX_RANK];
    for (int axis = 0; axis < order.rank; axis++) {
        dims[axis] = axis < order.rank - shape.rank ? 1 : shape.dims[axis - (order.rank - shape.rank)];
        axes[axis] = order.axes[axis];
    }
    int widened = qc_expand_apply(e, "Reshape", QC_IDS(value, qc_expand_ints(e, dims, order.rank)));
    return qc_expand_transpose(e, widened, QC_NONE, axes, order.rank);
}

/* Pads and regions list all beginnings, and then all ends. */
static int turn_entries(QcExpansion *e, QcAxisOrder order, int value, bool twice) {
    QcShape shape = e->graph->values[value]->shape;
    if (shape.rank != 1 || shape.dims[0] == 0)
        return value;
    int64_t picks[2 * QC_MAX_RANK];
    for (int i = 0; i < 2 * order.rank; i++)
        picks[i] = i / order.rank * order.rank + order.axes[i % order.rank];
    return qc_expand_apply(e, "Gather", QC_IDS(value, qc_expand_ints(e, picks, (1 + twice) * order.rank)));
}

static int turn_axes(QcExpansion *e, QcAxisOrder order, const QcTensor *listed, size_t count) {
    QcTensor *axes = qc_tensor_empty(listed ? listed->dtype : QC_I64, QC_SHAPE((int64_t)count));
    for (size_t i = 0; i < count; i++)
        qc_tensor_set(axes, i, turned_axis(order, listed ? qc_tensor_get_int(listed, i) : (int64_t)i));
    return qc_expand_constant(e, "axes", axes);
}

/* A reduction that drops axes leaves the others in the new order, and its readers want the old. */
static QcAxisOrder order_of_the_rest(QcAxisOrder order, const QcTensor *dropped) {
    bool gone[QC_MAX_RANK] = {0};
    for (size_t i = 0; dropped && i < dropped->count; i++)
        gone[turned_axis(order, qc_tensor_get_int(dropped, i))] = true;
    QcAxisOrder rest = {0};
    for (int axis = 0; dropped && dropped->count > 0 && axis < order.rank; axis++) {
        int now = turned_axis(order, axis);
        for (int before = 0; !gone[now] && before < now; before++)
            rest.axes[rest.rank] += !gone[before];
        rest.rank += !gone[now];
    }
    return rest;
}

static void turn_attributes(const Rule *rule, QcAxisOrder order, QcNode *node) {
    if (rule->has_axis)
        qc_node_set_int(node, "axis", turned_axis(order, qc_node_int(node, "axis", rule->default_axis)));
    int count = 0;
    const int64_t *listed = qc_node_ints(node, "axes", &count);
    int64_t axes[QC_MAX_RANK];
    for (int i = 0; i < MIN(count, QC_MAX_RANK); i++)
        axes[i] = turned_axis(order, listed[i]);
    if (count > 0)
        qc_node_set_ints(node, "axes", axes, MIN(count, QC_MAX_RANK));
}

void qc_append_turned(QcExpansion *e, const bool *is_data, QcAxisOrder order, const int *inputs,
                      const int *outputs) {
    const Rule *rule = rule_of(e->node);
    const QcTensor *axes = qc_graph_constant(e->graph, listed_axes(rule, e->node));
    QcNode turned = *e->node;
    g_autofree int *reads = turned.inputs = qc_ids_new(MAX(turned.n_inputs, rule->axes_input + 1));
    g_autofree int *writes = turned.outputs = g_memdup2(outputs, turned.n_outputs * sizeof(int));
    memcpy(reads, inputs, turned.n_inputs * sizeof(int));
    for (int i = 0; i < turned.n_inputs; i++) {
        if (reads[i] == QC_NONE || qc_input_turns(e->graph, is_data, e->node, i))
            continue;
        if (rule->broadcasts)
            reads[i] = turn_parameter(e, order, reads[i]);
        else if (rule->by_axis >> MIN(i, 31) & 1 && !axes && !qc_node_attribute(e->node, "axes"))
            reads[i] = turn_entries(e, order, reads[i], i == 1 && !qc_node_is(e->node, "Tile"));
    }
    if (axes || qc_node_is(e->node, "Slice")) {
        size_t count = axes ? axes->count : qc_graph_constant(e->graph, reads[1])->count;
        reads[rule->axes_input] = turn_axes(e, order, axes, count);
        turned.n_inputs = MAX(turned.n_inputs, rule->axes_input + 1);
    }
    if (!qc_output_turns(e->graph, e->node, 0))
        writes[0] = qc_graph_add_value(e->graph, e->graph->values[outputs[0]]->name);
    turn_attributes(rule, order, qc_graph_copy_node(e->graph, &turned));
    if (writes[0] != outputs[0])
        qc_append_transpose(e->graph, order_of_the_rest(order, axes), writes[0], outputs[0]);
}
