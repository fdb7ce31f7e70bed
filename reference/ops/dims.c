/* Arithmetic on dimensions that may be unknown, and the checks that operators share. */
#include "reference/ops/op.h"

enum { MAX_NUMBER = 1 << 22, MAX_FACTOR = 1 << 17 };

QcMultiple qc_multiple_of(int64_t dim) {
    if (dim >= QC_UNKNOWN)
        return dim >= 0 ? (QcMultiple){0, dim} : (QcMultiple){QC_NONE, 1};
    return (QcMultiple){(QC_UNKNOWN - dim) % MAX_NUMBER, (QC_UNKNOWN - dim) / MAX_NUMBER + 1};
}

int64_t qc_dim_of(QcMultiple multiple) {
    if (multiple.number == 0 || multiple.factor == 0)
        return multiple.factor;
    if (multiple.number == QC_NONE || multiple.number >= MAX_NUMBER || multiple.factor > MAX_FACTOR)
        return QC_UNKNOWN;
    return QC_UNKNOWN - multiple.number - (multiple.factor - 1) * MAX_NUMBER;
}

int64_t qc_dims_product(QcShape shape, int from, int to) {
    QcMultiple product = {0, 1};
    for (int axis = from; axis < to; axis++) {
        QcMultiple dim = qc_multiple_of(shape.dims[axis]);
        if (dim.number != 0)
            product.number = product.number ? QC_NONE : dim.number;
        if (__builtin_mul_overflow(product.factor, dim.factor, &product.factor))
            return QC_UNKNOWN;
    }
    return qc_dim_of(product);
}

int64_t qc_dims_quotient(int64_t dividend, int64_t divisor) {
    QcMultiple a = qc_multiple_of(dividend), b = qc_multiple_of(divisor);
    bool cancels = b.number == 0 || (b.number == a.number && a.number != QC_NONE);
    if (!cancels || b.factor == 0 || a.factor % b.factor != 0)
        return QC_UNKNOWN;
    return qc_dim_of((QcMultiple){a.number - b.number, a.factor / b.factor});
}

bool qc_shape_is_known(QcShape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            return false;
    return shape.rank >= 0;
}

QcShape qc_shape_unknown(int rank) {
    QcShape shape = {rank};
    for (int axis = 0; axis < rank; axis++)
        shape.dims[axis] = QC_UNKNOWN;
    return shape;
}

QcShapeText qc_dims_text(QcShape shape) {
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = MAX(shape.dims[axis], QC_UNKNOWN);
    return qc_shape_text(shape);
}

bool qc_infer_same(QcCall *call) {
    call->out[0].shape = call->in[0].shape;
    return true;
}

bool qc_check_size(QcShape shape, GError **error) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        if (__builtin_mul_overflow(count, MAX(shape.dims[axis], 1), &count) || count > QC_MAX_ELEMENTS)
            return qc_fail_as(error, QC_ERROR_LIMIT, "a tensor of shape %s is past the limit of 4 GiB",
                              qc_dims_text(shape).text);
    return true;
}

bool qc_check_rank(QcCall *call, int input, int low, int high) {
    QcShape shape = call->in[input].shape;
    if (!qc_has_input(call, input) || (shape.rank >= low && shape.rank <= high))
        return true;
    if (low == high)
        return qc_reject(call, "input %d has shape %s, and must have rank %d", input,
                         qc_dims_text(shape).text, low);
    return qc_reject(call, "input %d has shape %s, and must have rank %d to %d", input,
                     qc_dims_text(shape).text, low, high);
}

bool qc_check_new_rank(QcCall *call, int64_t rank) {
    return rank <= QC_MAX_RANK ||
           qc_fail_as(call->error, QC_ERROR_LIMIT, "the result has %" PRId64 " axes; the limit is %d", rank,
                      QC_MAX_RANK);
}

bool qc_check_count(QcCall *call, int input, int64_t count) {
    QcShape shape = call->in[input].shape;
    if (!qc_has_input(call, input) || shape.rank < 0 ||
        !qc_dims_differ(qc_dims_product(shape, 0, shape.rank), count))
        return true;
    return qc_reject(call, "input %d has shape %s, and must have %" PRId64 " element%s", input,
                     qc_dims_text(shape).text, count, count == 1 ? "" : "s");
}

bool qc_check_axis(QcCall *call, int64_t given, int rank, int *axis) {
    if (given < -rank || given >= rank)
        return qc_reject(call, "axis %" PRId64 " is out of range for rank %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return true;
}

int qc_axis_of(const QcCall *call, int fallback) {
    int axis = (int)qc_node_int(call->node, "axis", fallback);
    return axis < 0 ? axis + call->in[0].shape.rank : axis;
}

bool qc_check_broadcast(QcCall *call, QcShape a, QcShape b, QcShape *result) {
    *result = (QcShape){MAX(a.rank, b.rank)};
    for (int back = 1; back <= result->rank; back++) {
        int64_t p = qc_dim_from_end(a, back), q = qc_dim_from_end(b, back);
        int64_t *dim = &result->dims[result->rank - back];
        if (p == 1 || q == 1 || p == q)
            *dim = p == 1 ? q : p;
        else if (qc_dims_differ(p, q))
            return qc_reject(call, "the shapes %s and %s do not broadcast", qc_dims_text(a).text,
                             qc_dims_text(b).text);
        else
            *dim = MAX(MAX(p, q), QC_UNKNOWN);
    }
    return true;
}

bool qc_check_stretch(QcCall *call, int input, QcShape target) {
    QcShape shape = call->in[input].shape;
    bool fits = shape.rank <= target.rank;
    for (int back = 1; back <= shape.rank; back++)
        fits &= qc_dim_from_end(shape, back) == 1 ||
                !qc_dims_differ(qc_dim_from_end(shape, back), qc_dim_from_end(target, back));
    return fits || qc_reject(call, "input %d has shape %s, which does not broadcast to %s", input,
                             qc_dims_text(shape).text, qc_dims_text(target).text);
}

bool qc_check_choice(QcCall *call, const char *attribute, const char *const *choices, int *choice) {
    const char *given = qc_node_string(call->node, attribute, choices[0]);
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcmp(given, choices[*choice]) == 0)
            return true;
    g_autofree char *known = g_strjoinv(", ", (char **)choices);
    return qc_reject(call, "%s is '%s', and must be one of %s", attribute, given, known);
}

static bool list_of(QcCall *call, const QcTensor *tensor, QcList *list) {
    *list = (QcList){0};
    if (tensor && tensor->count > G_N_ELEMENTS(list->at))
        return qc_reject(call, "a list of %zu numbers is too long for a tensor's axes", tensor->count);
    for (; tensor && (size_t)list->count < tensor->count; list->count++)
        list->at[list->count] = qc_tensor_get_int(tensor, list->count);
    return true;
}

bool qc_list_of_input(QcCall *call, int input, QcList *list) {
    return list_of(call, call->x[input], list);
}

bool qc_list_of_attribute(QcCall *call, const char *name, QcList *list) {
    const QcAttribute *attribute = qc_node_attribute(call->node, name);
    return list_of(call, attribute ? attribute->tensor : NULL, list);
}

QcList qc_list_of_all_axes(int rank) {
    QcList axes = {rank};
    for (int axis = 0; axis < rank; axis++)
        axes.at[axis] = axis;
    return axes;
}

bool qc_check_axes(QcCall *call, QcList *axes, int rank) {
    bool seen[QC_MAX_RANK] = {false};
    for (int i = 0; i < axes->count; i++) {
        int axis = 0;
        if (!qc_check_axis(call, axes->at[i], rank, &axis))
            return false;
        if (seen[axis])
            return qc_reject(call, "axis %d is listed twice", axis);
        seen[axis] = true;
        axes->at[i] = axis;
    }
    return true;
}

bool qc_shape_of_input(QcCall *call, int input, QcShape *shape) {
    QcShape listed = call->in[input].shape;
    int64_t rank = listed.rank < 0 ? QC_UNKNOWN : MAX(qc_dims_product(listed, 0, listed.rank), QC_UNKNOWN);
    if (!qc_check_new_rank(call, rank))
        return false;
    *shape = qc_shape_unknown((int)rank);
    const QcTensor *contents = call->x[input] ? call->x[input] : call->in[input].partial;
    for (int axis = 0; contents && axis < rank; axis++) {
        int64_t dim = qc_tensor_get_int(contents, axis);
        bool symbolic = !call->x[input] && qc_is_symbolic(dim);
        if (dim < 0 && !symbolic)
            return qc_reject(call, "input %d holds the negative size %" PRId64, input, dim);
        shape->dims[axis] = symbolic ? dim - QC_PARTIAL_BASE : dim;
    }
    return true;
}

QcLanes qc_lanes_of(QcShape shape, int axis) {
    return (QcLanes){qc_shape_product(shape, 0, axis), shape.dims[axis],
                     qc_shape_product(shape, axis + 1, shape.rank)};
}
