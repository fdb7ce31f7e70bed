#include "reference/onnx/expansion.h"

#include <string.h>

#include "reference/passes.h"

int qc_expand_input(const QcExpansion *e, int index) {
    return qc_node_input(e->node, index);
}

int qc_expand_output(const QcExpansion *e, int index) {
    return index < e->node->n_outputs ? e->node->outputs[index] : QC_NONE;
}

/* Each node goes through inference once, however often rules ask. What fails here stays unknown, and is
 * reported when the whole graph is inferred. */
static void infer_new_nodes(QcExpansion *e) {
    g_autoptr(QcGraph) part = qc_graph_extract_run(e->graph, e->inferred, e->graph->n_nodes, NULL, 0);
    e->inferred = e->graph->n_nodes;
    for (int i = 0; i < part->n_inputs; i++)
        if (part->values[part->inputs[i]]->dtype == QC_UNDEFINED)
            return;
    qc_graph_infer(part, NULL);
    for (int id = 0; id < part->n_values; id++) {
        QcValue *value = e->graph->values[qc_graph_find_value(e->graph, part->values[id]->name)];
        value->dtype = part->values[id]->dtype;
        value->shape = part->values[id]->shape;
    }
}

const QcValue *qc_expand_type(QcExpansion *e, int value) {
    static const QcValue OMITTED = {.name = "", .shape.rank = QC_UNKNOWN};
    if (value == QC_NONE)
        return &OMITTED;
    const QcValue *found = e->graph->values[value];
    if (found->dtype == QC_UNDEFINED && found->producer >= e->inferred)
        infer_new_nodes(e);
    return found;
}

bool qc_expand_lacks(QcExpansion *e, const char *what, int value) {
    e->lacks_type = true;
    return qc_unsupported(e->error,
                          "the %s of '%s' is needed and not known; declare the shapes of the model's inputs",
                          what, qc_expand_type(e, value)->name);
}

int qc_expand_rank(QcExpansion *e, int value) {
    int rank = qc_expand_type(e, value)->shape.rank;
    if (rank == QC_UNKNOWN)
        qc_expand_lacks(e, "rank", value);
    return rank;
}

int64_t qc_expand_width(QcExpansion *e, int value) {
    QcShape shape = qc_expand_type(e, value)->shape;
    return shape.rank > 0 ? shape.dims[shape.rank - 1] : QC_UNKNOWN;
}

bool qc_expand_knows(QcExpansion *e, const char *names) {
    g_auto(GStrv) known = g_strsplit(names, " ", -1);
    for (const QcAttribute *at = e->node->attributes; at && at < e->node->attributes + e->node->n_attributes;
         at++) {
        bool is_off = at->text ? g_str_equal(at->text, "NONE") : qc_tensor_max_abs(at->tensor) == 0;
        if (!is_off && !g_strv_contains((const char *const *)known, at->name))
            return qc_unsupported(e->error, "%s is not supported; export the model without it", at->name);
    }
    return true;
}

bool qc_expand_has_outputs(QcExpansion *e, int count) {
    for (int i = count; i < e->node->n_outputs; i++)
        if (e->node->outputs[i] != QC_NONE)
            return qc_unsupported(e->error, "its output %d is not supported; export the model without it", i);
    return true;
}

/* One node may become thousands, so they share only the start of a very long name. */
static char *name_for(const QcExpansion *e, const char *role) {
    enum { LONGEST = 256 };
    size_t length = strnlen(e->node->name, LONGEST);
    while (length > 0 && (e->node->name[length] & 0xc0) == 0x80)
        length--;
    return g_strdup_printf("%.*s/%s", (int)length, e->node->name, role);
}

static int new_value(QcExpansion *e, const char *role) {
    g_autofree char *name = name_for(e, role);
    return qc_graph_add_value(e->graph, name);
}

static QcNode *add_node(QcExpansion *e, const char *op, const char *name, int output, const int *inputs,
                        int n_inputs) {
    while (n_inputs > 0 && inputs[n_inputs - 1] == QC_NONE)
        n_inputs--;
    return qc_graph_add_node(e->graph, op, name, inputs, n_inputs, &output, 1);
}

QcNode *qc_expand_node(QcExpansion *e, const char *op, int output, const int *inputs, int n_inputs) {
    if (output == QC_NONE)
        return add_node(e, op, NULL, new_value(e, op), inputs, n_inputs);
    g_autofree char *name = name_for(e, op);
    return add_node(e, op, name, output, inputs, n_inputs);
}

QcNode *qc_expand_core(QcExpansion *e, const char *op, int output, const int *inputs, int n_inputs) {
    return add_node(e, op, e->node->name, output == QC_NONE ? new_value(e, op) : output, inputs, n_inputs);
}

int qc_expand_apply(QcExpansion *e, const char *op, const int *inputs, int n_inputs) {
    return qc_expand_node(e, op, QC_NONE, inputs, n_inputs)->outputs[0];
}

void qc_expand_copy_attributes(const QcExpansion *e, QcNode *node, const char *names) {
    g_auto(GStrv) wanted = g_strsplit(names, " ", -1);
    for (int i = 0; i < e->node->n_attributes; i++)
        if (g_strv_contains((const char *const *)wanted, e->node->attributes[i].name))
            qc_node_copy_attribute(node, &e->node->attributes[i]);
}

int qc_expand_constant(QcExpansion *e, const char *role, QcTensor *tensor) {
    g_autofree char *name = name_for(e, role);
    return qc_graph_add_constant(e->graph, name, tensor);
}

int qc_expand_ints(QcExpansion *e, const int64_t *values, int count) {
    return qc_expand_constant(e, "ints", qc_tensor_of_bytes(QC_I64, QC_SHAPE(count), values));
}

int qc_expand_scalar(QcExpansion *e, double number, int like) {
    QcDtype dtype = qc_expand_type(e, like)->dtype;
    /* With no dtype the graph has an unsupported operator or a fault, and will not run. */
    return qc_expand_constant(e, "scalar", qc_tensor_scalar(dtype == QC_UNDEFINED ? QC_F32 : dtype, number));
}

int qc_expand_cast(QcExpansion *e, int value, QcDtype dtype, int output) {
    QcNode *cast = qc_expand_node(e, "Cast", output, QC_IDS(value));
    qc_node_set_int(cast, "to", dtype);
    return cast->outputs[0];
}

int qc_expand_transpose(QcExpansion *e, int value, int output, const int64_t *order, int rank) {
    QcNode *transpose = qc_expand_node(e, "Transpose", output, QC_IDS(value));
    qc_node_set_ints(transpose, "perm", order, rank);
    return transpose->outputs[0];
}

int qc_expand_concat(QcExpansion *e, int axis, int output, const int *inputs, int n_inputs) {
    QcNode *concat = qc_expand_node(e, "Concat", output, inputs, n_inputs);
    qc_node_set_int(concat, "axis", axis);
    return concat->outputs[0];
}

int qc_expand_unsqueeze(QcExpansion *e, int value, const int64_t *axes, int count) {
    return qc_expand_apply(e, "Unsqueeze", QC_IDS(value, qc_expand_ints(e, axes, count)));
}

int qc_expand_slice_last(QcExpansion *e, int value, int64_t start, int64_t end) {
    int bounds[] = {qc_expand_ints(e, &start, 1), qc_expand_ints(e, &end, 1)};
    return qc_expand_apply(e, "Slice", QC_IDS(value, bounds[0], bounds[1], qc_expand_ints(e, QC_INTS(-1))));
}

int qc_expand_pad_last(QcExpansion *e, int value, int length, double filler) {
    int missing = qc_expand_apply(e, "Sub", QC_IDS(length, qc_expand_dimension(e, value, -1)));
    int pads = qc_expand_apply(e, "Mul", QC_IDS(missing, qc_expand_ints(e, QC_INTS(0, 1))));
    int scalar = qc_expand_scalar(e, filler, value);
    return qc_expand_apply(e, "Pad", QC_IDS(value, pads, scalar, qc_expand_ints(e, QC_INTS(-1))));
}

int qc_expand_index(QcExpansion *e, int64_t number) {
    return qc_expand_constant(e, "index", qc_tensor_of_bytes(QC_I64, QC_SCALAR, &number));
}

int qc_expand_dimension(QcExpansion *e, int value, int axis) {
    int shape = qc_expand_apply(e, "Shape", QC_IDS(value));
    return qc_expand_apply(e, "Gather", QC_IDS(shape, qc_expand_index(e, axis)));
}

int qc_expand_positions(QcExpansion *e, int value, int axis) {
    int zero = qc_expand_index(e, 0), end = qc_expand_dimension(e, value, axis);
    return qc_expand_apply(e, "Range", QC_IDS(zero, end, qc_expand_index(e, 1)));
}

/* DequantizeLinear wants its scale and zero point in one shape, and the integer operators do not. */
static int repeat_like(QcExpansion *e, int value, int other) {
    const QcTensor *single = qc_graph_constant(e->graph, value), *model = qc_graph_constant(e->graph, other);
    if (!single || !model || single->count != 1 ||
        (model->count == 1 && model->shape.rank >= single->shape.rank))
        return value;
    /* Left to folding, which has a budget. */
    int scalar = qc_expand_constant(e, "single", qc_tensor_reshape(single, QC_SCALAR));
    if (model->shape.rank == 0)
        return scalar;
    return qc_expand_apply(e, "Expand",
                           QC_IDS(scalar, qc_expand_ints(e, model->shape.dims, model->shape.rank)));
}

int qc_expand_dequantize(QcExpansion *e, int integers, int scale, int zero_point, int axis) {
    scale = repeat_like(e, scale, zero_point);
    zero_point = repeat_like(e, zero_point, scale);
    QcNode *node = qc_expand_node(e, "DequantizeLinear", QC_NONE, QC_IDS(integers, scale, zero_point));
    const QcTensor *stored = qc_graph_constant(e->graph, integers);
    if (scale != QC_NONE && e->graph->values[scale]->shape.rank != 0)
        qc_node_set_int(node, "axis", stored && axis < 0 ? MAX(axis + stored->shape.rank, 0) : axis);
    return node->outputs[0];
}

/* A [1, N] as [N]. */
static int without_leading_ones(QcExpansion *e, int value) {
    QcShape shape = qc_expand_type(e, value)->shape;
    for (int axis = 0; axis < shape.rank - 1; axis++)
        if (shape.dims[axis] != 1)
            return value;
    if (shape.rank < 2)
        return value;
    const QcTensor *constant = qc_graph_constant(e->graph, value);
    return constant
               ? qc_expand_constant(e, "row", qc_tensor_reshape(constant, QC_SHAPE((int64_t)constant->count)))
               : qc_expand_apply(e, "Reshape", QC_IDS(value, qc_expand_ints(e, QC_INTS(-1))));
}

int qc_expand_dequantize_matrix(QcExpansion *e, int integers, int scale, int zero_point) {
    scale = without_leading_ones(e, scale);
    zero_point = without_leading_ones(e, zero_point);
    if (qc_expand_type(e, scale)->shape.rank < 2 && qc_expand_type(e, zero_point)->shape.rank < 2)
        return qc_expand_dequantize(e, integers, scale, zero_point, -1);
    QcDtype dtype = qc_expand_type(e, scale)->dtype == QC_F16 ? QC_F16 : QC_F32;
    int steps = qc_expand_cast(e, integers, dtype, QC_NONE);
    if (zero_point != QC_NONE)
        steps = qc_expand_apply(e, "Sub", QC_IDS(steps, qc_expand_cast(e, zero_point, dtype, QC_NONE)));
    return qc_expand_apply(e, "Mul", QC_IDS(steps, scale));
}

int qc_expand_dequantize_bias(QcExpansion *e, int bias, int input_scale, int weight_scale) {
    if (bias == QC_NONE)
        return QC_NONE;
    return qc_expand_dequantize(e, bias, qc_expand_apply(e, "Mul", QC_IDS(input_scale, weight_scale)),
                                QC_NONE, -1);
}
