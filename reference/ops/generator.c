/* Operators that make a tensor from sizes, or give a tensor's sizes. */
#include "reference/ops/view.h"

static int shape_bound(const QcCall *call, const char *name, int fallback) {
    int rank = call->in[0].shape.rank;
    int64_t bound = qc_node_int(call->node, name, fallback);
    return (int)CLAMP(bound < 0 ? bound + rank : bound, 0, rank);
}

static bool infer_shape(QcCall *call) {
    call->out[0].shape =
        QC_SHAPE(MAX(shape_bound(call, "end", QC_MAX_RANK) - shape_bound(call, "start", 0), 0));
    return true;
}

/* This and run_size read no contents, and give partial ones where a dimension is unknown. */
static bool run_shape(QcCall *call) {
    const int64_t *dims = call->in[0].shape.dims + shape_bound(call, "start", 0);
    for (size_t i = 0; i < call->y[0]->count; i++)
        ((int64_t *)call->y[0]->data)[i] = qc_element_of_dim(dims[i]);
    return true;
}

static bool infer_size(QcCall *call) {
    call->out[0].shape = QC_SCALAR;
    return true;
}

static bool run_size(QcCall *call) {
    *(int64_t *)call->y[0]->data =
        qc_element_of_dim(qc_dims_product(call->in[0].shape, 0, call->in[0].shape.rank));
    return true;
}

static const QcTensor *filling_of(const QcCall *call) {
    const QcAttribute *value = qc_node_attribute(call->node, "value");
    return value ? value->tensor : NULL;
}

static bool infer_constant_of_shape(QcCall *call) {
    const QcTensor *value = filling_of(call);
    if (value && value->count != 1)
        return qc_reject(call, "the attribute value must have 1 element");
    call->out[0].dtype = value ? value->dtype : QC_F32;
    return qc_shape_of_input(call, 0, &call->out[0].shape);
}

static void fill(QcTensor *tensor, const QcTensor *source) {
    QcView view = {source};
    qc_view_add_axis(&view, (int64_t)tensor->count, 0);
    qc_view_copy(&view, tensor);
}

static bool run_constant_of_shape(QcCall *call) {
    if (filling_of(call))
        fill(call->y[0], filling_of(call));
    else
        memset(call->y[0]->data, 0, qc_tensor_bytes(call->y[0]));
    return true;
}

static double integer_steps(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t distance = delta > 0 ? (uint64_t)limit - start : (uint64_t)start - limit;
    uint64_t steps = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    return (double)steps;
}

static bool infer_range(QcCall *call) {
    QcTensor *const *x = call->x;
    call->out[0].shape = qc_shape_unknown(1);
    if (!qc_check_count(call, 0, 1) || !qc_check_count(call, 1, 1) || !qc_check_count(call, 2, 1))
        return false;
    if (!x[0] || !x[2])
        return true;
    double start = qc_tensor_get(x[0], 0), delta = qc_tensor_get(x[2], 0);
    if (delta == 0)
        return qc_reject(call, "the step is 0");
    if (!x[1]) {
        const QcTensor *limit = call->in[1].partial;
        if (limit && start == 0 && delta == 1)
            call->out[0].shape.dims[0] = qc_tensor_get_int(limit, 0) - QC_PARTIAL_BASE;
        return true;
    }
    double steps = qc_dtype_is_float(x[0]->dtype)
                       ? ceil((qc_tensor_get(x[1], 0) - start) / delta)
                       : integer_steps(qc_tensor_get_int(x[0], 0), qc_tensor_get_int(x[1], 0),
                                       qc_tensor_get_int(x[2], 0));
    if (isnan(steps))
        return qc_reject(call, "the start, limit and step must be finite");
    call->out[0].shape.dims[0] = (int64_t)CLAMP(steps, 0, 0x1p62);
    return true;
}

static bool run_range(QcCall *call) {
    const QcTensor *start = call->x[0], *delta = call->x[2];
    for (size_t i = 0; i < call->y[0]->count; i++) {
        if (qc_dtype_is_float(start->dtype))
            qc_tensor_set(call->y[0], i, qc_tensor_get(start, 0) + (double)i * qc_tensor_get(delta, 0));
        else
            qc_write_ints(
                call->y[0], i, 1,
                &(int64_t){(int64_t)(qc_tensor_get_int(start, 0) + i * qc_tensor_get_int(delta, 0))});
    }
    return true;
}

static bool infer_one_hot(QcCall *call) {
    QcShape indices = call->in[0].shape, shape = {indices.rank + 1};
    int along = 0;
    if (!qc_check_new_rank(call, shape.rank) || !qc_check_count(call, 1, 1) || !qc_check_count(call, 2, 2) ||
        !qc_check_axis(call, qc_node_int(call->node, "axis", -1), shape.rank, &along))
        return false;
    int64_t depth = call->x[1] ? qc_tensor_get_int(call->x[1], 0) : QC_UNKNOWN;
    if (call->x[1] && depth < 1)
        return qc_reject(call, "the depth must be positive");
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = axis == along ? depth : indices.dims[axis - (axis > along)];
    call->out[0].shape = shape;
    return true;
}

static bool run_one_hot(QcCall *call) {
    QcTensor *y = call->y[0];
    int axis = (int)qc_node_int(call->node, "axis", -1);
    QcLanes lanes = qc_lanes_of(y->shape, axis < 0 ? axis + y->shape.rank : axis);
    fill(y, call->x[2]);
    for (size_t i = 0; i < call->x[0]->count; i++) {
        int64_t index = qc_tensor_get_int(call->x[0], i);
        index += index < 0 ? (int64_t)lanes.length : 0;
        if (index >= 0 && index < (int64_t)lanes.length)
            memcpy(qc_element(y, (i / lanes.inner * lanes.length + index) * lanes.inner + i % lanes.inner),
                   qc_element(call->x[2], 1), qc_dtype_size(y->dtype));
    }
    return true;
}

const QcOperator QC_GENERATOR_OPERATORS[] = {
    {"ConstantOfShape", "i", "?", infer_constant_of_shape, run_constant_of_shape, .attributes = "value:t"},
    {"OneHot", "nnA", "T", infer_one_hot, run_one_hot, .attributes = "axis:i"},
    {"Range", "NNN", "T", infer_range, run_range},
    {"Shape", "a", "i", infer_shape, run_shape, .traits = QC_OP_MEASURE, .attributes = "end:i start:i"},
    {"Size", "a", "i", infer_size, run_size, .traits = QC_OP_MEASURE},
    {NULL},
};
