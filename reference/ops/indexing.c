/* Gathers and scatters: elements chosen by a tensor of indices, each of which is checked. */
#include "reference/ops/functions.h"
#include "reference/ops/view.h"

static bool read_index(QcCall *call, size_t position, int axis, int64_t *index) {
    int64_t given = qc_tensor_get_int(call->x[1], position), size = call->x[0]->shape.dims[axis];
    if (given < -size || given >= size)
        return qc_reject(call, "index %" PRId64 " is out of range for axis %d of %s", given, axis,
                         qc_shape_text(call->x[0]->shape).text);
    *index = given < 0 ? given + size : given;
    return true;
}

static bool append_dims(QcCall *call, QcShape *shape, QcShape from, int first, int end) {
    if (!qc_check_new_rank(call, shape->rank + end - first))
        return false;
    for (int axis = first; axis < end; axis++)
        shape->dims[shape->rank++] = from.dims[axis];
    return true;
}

static bool infer_gather(QcCall *call) {
    QcShape data = call->in[0].shape, indices = call->in[1].shape, *shape = &call->out[0].shape;
    int axis = 0;
    *shape = QC_SCALAR;
    return qc_check_axis(call, qc_node_int(call->node, "axis", 0), data.rank, &axis) &&
           append_dims(call, shape, data, 0, axis) && append_dims(call, shape, indices, 0, indices.rank) &&
           append_dims(call, shape, data, axis + 1, data.rank);
}

static bool run_gather(QcCall *call) {
    int axis = qc_axis_of(call, 0);
    QcLanes lanes = qc_lanes_of(call->x[0]->shape, axis);
    size_t count = call->x[1]->count, bytes = lanes.inner * qc_dtype_size(call->x[0]->dtype);
    g_autofree int64_t *indices = g_new(int64_t, count);
    for (size_t i = 0; i < count; i++)
        if (!read_index(call, i, axis, &indices[i]))
            return false;
    const char *from = call->x[0]->data;
    char *to = call->y[0]->data;
    for (size_t outer = 0; outer < lanes.outer; outer++)
        for (size_t i = 0; i < count; i++)
            memcpy(to + (outer * count + i) * bytes, from + (outer * lanes.length + indices[i]) * bytes,
                   bytes);
    return true;
}

static bool check_element_indices(QcCall *call) {
    QcShape data = call->in[0].shape, indices = call->in[1].shape;
    int along = 0;
    if (!qc_check_axis(call, qc_node_int(call->node, "axis", 0), data.rank, &along) ||
        !qc_check_rank(call, 1, data.rank, data.rank))
        return false;
    for (int axis = 0; axis < data.rank; axis++)
        if (axis != along && data.dims[axis] >= 0 && indices.dims[axis] > data.dims[axis])
            return qc_reject(call, "indices of shape %s reach past data of shape %s",
                             qc_dims_text(indices).text, qc_dims_text(data).text);
    return true;
}

/* Where in the data the index at `position` points. */
static bool locate_element(QcCall *call, int along, size_t position, size_t *offset) {
    const QcShape *data = &call->x[0]->shape, *indices = &call->x[1]->shape;
    int64_t index = 0;
    if (!read_index(call, position, along, &index))
        return false;
    size_t stride = 1;
    *offset = 0;
    for (int axis = data->rank - 1; axis >= 0; axis--) {
        *offset += (axis == along ? (size_t)index : position % indices->dims[axis]) * stride;
        position /= indices->dims[axis];
        stride *= data->dims[axis];
    }
    return true;
}

static bool infer_gather_elements(QcCall *call) {
    call->out[0].shape = call->in[1].shape;
    return check_element_indices(call);
}

static bool run_gather_elements(QcCall *call) {
    int axis = qc_axis_of(call, 0);
    for (size_t i = 0, offset = 0; i < call->y[0]->count; i++) {
        if (!locate_element(call, axis, i, &offset))
            return false;
        memcpy(qc_element(call->y[0], i), qc_element(call->x[0], offset), qc_dtype_size(call->y[0]->dtype));
    }
    return true;
}

/* The shape of the slices that tuples of indices pick; its rank is unknown if their length is. */
static bool infer_slices(QcCall *call, int64_t batch_axes, QcShape *shape) {
    QcShape data = call->in[0].shape, indices = call->in[1].shape;
    bool fits = batch_axes >= 0 && batch_axes < MIN(data.rank, indices.rank) &&
                indices.dims[indices.rank - 1] <= data.rank - batch_axes;
    for (int axis = 0; fits && axis < batch_axes; axis++)
        fits = !qc_dims_differ(data.dims[axis], indices.dims[axis]);
    if (!fits)
        return qc_reject(call, "indices of shape %s do not fit data of shape %s", qc_dims_text(indices).text,
                         qc_dims_text(data).text);
    int64_t length = indices.dims[indices.rank - 1];
    *shape = (QcShape){length < 0 ? QC_UNKNOWN : 0};
    return length < 0 || (append_dims(call, shape, indices, 0, indices.rank - 1) &&
                          append_dims(call, shape, data, (int)(batch_axes + length), data.rank));
}

typedef struct {
    int batch_axes, length;
    size_t count, per_batch, slice_size;
} Tuples;

static Tuples tuples_of(const QcCall *call, int batch_axes) {
    QcShape data = call->x[0]->shape, indices = call->x[1]->shape;
    int last = indices.rank - 1, length = (int)indices.dims[last];
    return (Tuples){batch_axes, length, qc_shape_product(indices, 0, last),
                    qc_shape_product(indices, batch_axes, last),
                    qc_shape_product(data, batch_axes + length, data.rank)};
}

static bool locate_slice(QcCall *call, const Tuples *tuples, size_t tuple, size_t *offset) {
    size_t slice = tuple / tuples->per_batch;
    for (int i = 0; i < tuples->length; i++) {
        int64_t index = 0;
        if (!read_index(call, tuple * tuples->length + i, tuples->batch_axes + i, &index))
            return false;
        slice = slice * call->x[0]->shape.dims[tuples->batch_axes + i] + index;
    }
    *offset = slice * tuples->slice_size;
    return true;
}

static bool infer_gather_nd(QcCall *call) {
    return infer_slices(call, qc_node_int(call->node, "batch_dims", 0), &call->out[0].shape);
}

static bool run_gather_nd(QcCall *call) {
    Tuples tuples = tuples_of(call, (int)qc_node_int(call->node, "batch_dims", 0));
    for (size_t i = 0, offset = 0; i < tuples.count; i++) {
        if (!locate_slice(call, &tuples, i, &offset))
            return false;
        memcpy(qc_element(call->y[0], i * tuples.slice_size), qc_element(call->x[0], offset),
               tuples.slice_size * qc_dtype_size(call->y[0]->dtype));
    }
    return true;
}

typedef enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM } Reduction;

static double reduce_reals(Reduction reduction, double a, double b) {
    return reduction == ADD        ? a + b
           : reduction == MULTIPLY ? a * b
           : reduction == MAXIMUM  ? qc_max(a, b)
                                   : qc_min(a, b);
}

static int64_t reduce_ints(Reduction reduction, int64_t a, int64_t b, bool is_unsigned) {
    uint64_t u = a, v = b;
    if (reduction == ADD || reduction == MULTIPLY)
        return (int64_t)(reduction == ADD ? u + v : u * v);
    return (is_unsigned ? u > v : a > b) == (reduction == MAXIMUM) ? a : b;
}

static void update(QcCall *call, Reduction reduction, size_t to, size_t from, size_t count) {
    QcTensor *y = call->y[0];
    const QcTensor *updates = call->x[2];
    if (reduction == REPLACE)
        memcpy(qc_element(y, to), qc_element(updates, from), count * qc_dtype_size(y->dtype));
    else if (qc_dtype_is_float(y->dtype))
        for (size_t i = 0; i < count; i++)
            qc_tensor_set(
                y, to + i,
                reduce_reals(reduction, qc_tensor_get(y, to + i), qc_tensor_get(updates, from + i)));
    else
        for (size_t i = 0; i < count; i++) {
            int64_t value = reduce_ints(reduction, qc_tensor_get_int(y, to + i),
                                        qc_tensor_get_int(updates, from + i), y->dtype == QC_U64);
            qc_write_ints(y, to + i, 1, &value);
        }
}

static bool begin_scatter(QcCall *call, int *reduction) {
    static const char *const REDUCTIONS[] = {"none", "add", "mul", "max", "min", NULL};
    memcpy(call->y[0]->data, call->x[0]->data, qc_tensor_bytes(call->y[0]));
    return qc_check_choice(call, "reduction", REDUCTIONS, reduction);
}

static bool check_updates(QcCall *call, QcShape expected) {
    QcShape given = call->in[2].shape;
    bool fits = expected.rank < 0 || given.rank == expected.rank;
    for (int axis = 0; fits && axis < expected.rank; axis++)
        fits = !qc_dims_differ(given.dims[axis], expected.dims[axis]);
    return fits || qc_reject(call, "the updates have shape %s, and the indices call for %s",
                             qc_dims_text(given).text, qc_dims_text(expected).text);
}

static bool infer_scatter_elements(QcCall *call) {
    return check_element_indices(call) && check_updates(call, call->in[1].shape) && qc_infer_same(call);
}

static bool run_scatter_elements(QcCall *call) {
    int reduction = REPLACE, axis = qc_axis_of(call, 0);
    if (!begin_scatter(call, &reduction))
        return false;
    for (size_t i = 0, offset = 0; i < call->x[1]->count; i++) {
        if (!locate_element(call, axis, i, &offset))
            return false;
        update(call, reduction, offset, i, 1);
    }
    return true;
}

static bool infer_scatter_nd(QcCall *call) {
    QcShape slices;
    return infer_slices(call, 0, &slices) && check_updates(call, slices) && qc_infer_same(call);
}

static bool run_scatter_nd(QcCall *call) {
    int reduction = REPLACE;
    if (!begin_scatter(call, &reduction))
        return false;
    Tuples tuples = tuples_of(call, 0);
    for (size_t i = 0, offset = 0; i < tuples.count; i++) {
        if (!locate_slice(call, &tuples, i, &offset))
            return false;
        update(call, reduction, offset, i * tuples.slice_size, tuples.slice_size);
    }
    return true;
}

const QcOperator QC_INDEXING_OPERATORS[] = {
    {"Gather", "Ai", "T", infer_gather, run_gather, .traits = QC_OP_PICK, .attributes = "axis:i"},
    {"GatherElements", "Ai", "T", infer_gather_elements, run_gather_elements, .attributes = "axis:i"},
    {"GatherND", "Ai", "T", infer_gather_nd, run_gather_nd, .attributes = "batch_dims:i"},
    {"ScatterElements", "AiA", "T", infer_scatter_elements, run_scatter_elements,
     .attributes = "axis:i reduction:s"},
    {"ScatterND", "AiA", "T", infer_scatter_nd, run_scatter_nd, .attributes = "reduction:s"},
    {NULL},
};
