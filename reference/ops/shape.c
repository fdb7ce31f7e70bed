/* Operators that keep the elements in their order: reshapes, which give views, and casts. */
#include "reference/ops/view.h"

static bool infer_flatten(QcCall *call) {
    QcShape shape = call->in[0].shape;
    int axis = shape.rank;
    int64_t given = qc_node_int(call->node, "axis", 1);
    if (given != shape.rank && !qc_check_axis(call, given, shape.rank, &axis))
        return false;
    call->out[0].shape = QC_SHAPE(qc_dims_product(shape, 0, axis), qc_dims_product(shape, axis, shape.rank));
    return true;
}

/* The size that makes `rest` as large as `whole`, once the symbols that both have are cancelled. */
static int64_t missing_dim(QcShape whole, QcShape rest) {
    for (int i = 0; i < rest.rank; i++)
        for (int j = 0; j < whole.rank; j++) {
            QcMultiple a = qc_multiple_of(whole.dims[j]), b = qc_multiple_of(rest.dims[i]);
            if (a.number > 0 && a.number == b.number) {
                whole.dims[j] = a.factor;
                rest.dims[i] = b.factor;
            }
        }
    return qc_dims_quotient(qc_dims_product(whole, 0, whole.rank), qc_dims_product(rest, 0, rest.rank));
}

static bool reject_reshape(QcCall *call, const QcTensor *target) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (size_t i = 0; i < target->count; i++) {
        int64_t dim = qc_tensor_get_int(target, i);
        g_string_append(text, i ? "," : "");
        g_string_append_printf(text, qc_is_symbolic(dim) ? "?" : "%" PRId64, dim);
    }
    return qc_reject(call, "the shape %s cannot be reshaped to [%s]", qc_dims_text(call->in[0].shape).text,
                     text->str);
}

static bool infer_reshape(QcCall *call) {
    const QcTensor *target = call->x[1] ? call->x[1] : call->in[1].partial;
    QcShape input = call->in[0].shape, *shape = &call->out[0].shape;
    if (!target)
        return qc_shape_of_input(call, 1, shape);
    if (!qc_check_new_rank(call, (int64_t)target->count))
        return false;
    bool zero_copies = qc_node_int(call->node, "allowzero", 0) == 0;
    int open = QC_NONE;
    *shape = (QcShape){(int)target->count};
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = qc_tensor_get_int(target, axis);
        if (!call->x[1] && qc_is_symbolic(dim)) {
            dim -= QC_PARTIAL_BASE;
        } else if (dim == -1 && open == QC_NONE) {
            open = axis;
            dim = 1;
        } else if (dim < 0 || (dim == 0 && zero_copies && axis >= input.rank)) {
            return reject_reshape(call, target);
        } else if (dim == 0 && zero_copies) {
            dim = input.dims[axis];
        }
        shape->dims[axis] = dim;
    }
    if (!qc_check_size(*shape, call->error))
        return false;
    bool all_known = qc_shape_is_known(input) && qc_shape_is_known(*shape);
    if (open != QC_NONE)
        shape->dims[open] = missing_dim(input, *shape);
    if (all_known && (!qc_shape_is_known(*shape) ||
                      qc_dims_product(input, 0, input.rank) != qc_dims_product(*shape, 0, shape->rank)))
        return reject_reshape(call, target);
    return true;
}

static bool infer_squeeze(QcCall *call) {
    QcShape input = call->in[0].shape, shape = {0};
    QcList axes;
    if (!qc_list_of_input(call, 1, &axes) || !qc_check_axes(call, &axes, input.rank))
        return false;
    if (qc_is_pending(call, 1) || (axes.count == 0 && !qc_shape_is_known(input)))
        return true;
    bool dropped[QC_MAX_RANK] = {false};
    for (int i = 0; i < axes.count; i++) {
        if (qc_dims_differ(input.dims[axes.at[i]], 1))
            return qc_reject(call, "axis %" PRId64 " of %s is not of size 1", axes.at[i],
                             qc_dims_text(input).text);
        dropped[axes.at[i]] = true;
    }
    for (int axis = 0; axis < input.rank; axis++)
        if (axes.count > 0 ? !dropped[axis] : input.dims[axis] != 1)
            shape.dims[shape.rank++] = input.dims[axis];
    call->out[0].shape = shape;
    return true;
}

static bool infer_unsqueeze(QcCall *call) {
    QcShape input = call->in[0].shape;
    QcList axes;
    if (qc_is_pending(call, 1))
        return true;
    if (!qc_list_of_input(call, 1, &axes) || !qc_check_new_rank(call, input.rank + axes.count) ||
        !qc_check_axes(call, &axes, input.rank + axes.count))
        return false;
    QcShape shape = {input.rank + axes.count};
    for (int i = 0; i < axes.count; i++)
        shape.dims[axes.at[i]] = 1;
    for (int axis = 0, next = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == 0)
            shape.dims[axis] = input.dims[next++];
    call->out[0].shape = shape;
    return true;
}

static bool infer_dropout(QcCall *call) {
    if (!qc_check_count(call, 1, 1) || !qc_check_count(call, 2, 1))
        return false;
    bool training = call->x[2] && qc_tensor_get(call->x[2], 0) != 0;
    bool may_keep_all = qc_is_pending(call, 1) || (call->x[1] && qc_tensor_get(call->x[1], 0) == 0);
    if (training && !may_keep_all)
        return qc_unsupported(call->error, "training mode is not supported; export the model in eval mode");
    call->out[1].shape = call->in[0].shape;
    return qc_infer_same(call);
}

static bool run_dropout(QcCall *call) {
    if (call->y[1])
        memset(call->y[1]->data, true, call->y[1]->count);
    return qc_replace_result(call, qc_tensor_ref(call->x[0]));
}

static bool infer_cast(QcCall *call) {
    int64_t to = qc_node_int(call->node, "to", QC_UNDEFINED);
    if (to <= QC_UNDEFINED || to > INT8_MAX)
        return qc_reject(call, "the attribute 'to' names no element type");
    if (qc_format((QcDtype)to)->bits == 0)
        return qc_unsupported(call->error, "ONNX element type %d is not supported", (int)to);
    call->out[0].dtype = (QcDtype)to;
    return qc_infer_same(call);
}

/* Floats of a byte or less saturate unless the node says otherwise. Into packed integers, integers wrap. The
 * specification leaves open what a float beyond them gives, and its test cases have 0. */
static bool cast_to_narrow(QcCall *call, const QcFormat *format) {
    g_autoptr(QcTensor) wide = qc_tensor_empty(QC_F64, call->x[0]->shape);
    double *values = wide->data, levels = qc_format_levels(format);
    bool saturates = qc_node_int(call->node, "saturate", 1), wraps = !qc_dtype_is_float(call->x[0]->dtype);
    qc_tensor_read(call->x[0], 0, wide->count, values);
    for (size_t i = 0; i < wide->count; i++) {
        double turns = floor((trunc(values[i]) - format->min) / levels);
        if (format->epsilon == 0 && turns != 0)
            values[i] = wraps ? values[i] - turns * levels : 0;
        else if (saturates)
            values[i] = CLAMP(values[i], format->min, format->max);
    }
    return qc_replace_result(call, qc_tensor_cast(wide, call->out[0].dtype));
}

static bool run_cast(QcCall *call) {
    const QcTensor *x = call->x[0];
    QcTensor *y = call->y[0];
    const QcFormat *format = qc_format(call->out[0].dtype);
    if (format->bits < 8 || (format->bits == 8 && format->epsilon > 0))
        return cast_to_narrow(call, format);
    if (qc_dtype_is_float(x->dtype) || qc_dtype_is_float(y->dtype))
        return qc_replace_result(call, qc_tensor_cast(x, y->dtype));
    for (size_t first = 0; first < x->count; first += QC_CHUNK) {
        int64_t values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, x->count - first);
        qc_read_ints(x, first, count, values);
        qc_write_ints(y, first, count, values);
    }
    return true;
}

const QcOperator QC_SHAPE_OPERATORS[] = {
    {"Cast", "a", "?", infer_cast, run_cast, .traits = QC_OP_CAST, .attributes = "saturate:i to:i"},
    {"CastLike", "aA", "T", qc_infer_same, run_cast, .attributes = "saturate:i"},
    {"Dropout", "F|fb", "Tb", infer_dropout, run_dropout, .attributes = "seed:i"},
    {"Flatten", "A", "T", infer_flatten, .traits = QC_OP_RESHAPE, .attributes = "axis:i"},
    {"Identity", "A", "T", qc_infer_same, .traits = QC_OP_IDENTITY},
    {"Reshape", "Ai", "T", infer_reshape, .traits = QC_OP_RESHAPE | QC_OP_SETTINGS,
     .attributes = "allowzero:i"},
    {"Squeeze", "A|i", "T", infer_squeeze, .traits = QC_OP_RESHAPE | QC_OP_SETTINGS},
    {"Unsqueeze", "Ai", "T", infer_unsqueeze, .traits = QC_OP_RESHAPE | QC_OP_SETTINGS},
    {"qcheck.Observe", "A", "T", qc_infer_same, .traits = QC_OP_IDENTITY},
    {NULL},
};
