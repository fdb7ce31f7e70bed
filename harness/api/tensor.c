/* The library's errors and tensors. */
#include <string.h>

#include "harness/api/private.h"

typedef struct {
    qcheck_tensor view;
    QcTensor *inside;
} Tensor;

const char *qcheck_version(void) {
    return QCHECK_VERSION;
}

const char *qcheck_error_message(const qcheck_error *error) {
    return error ? ((const GError *)error)->message : "";
}

void qcheck_error_free(qcheck_error *error) {
    if (error)
        g_error_free((GError *)error);
}

bool qc_api_type(qcheck_dtype dtype, int rank, const int64_t *dims, QcShape *shape, GError **error) {
    if (qc_dtype_size((QcDtype)dtype) == 0)
        return qc_fail(error, "%d is no qcheck_dtype", (int)dtype);
    if (rank < 0 || rank > QC_MAX_RANK)
        return qc_fail(error, "the rank is %d, and must be from 0 to %d", rank, QC_MAX_RANK);
    if (rank > 0 && !dims)
        return qc_fail(error, "the rank is %d, but `dims` is NULL", rank);
    *shape = (QcShape){rank};
    for (int axis = 0; axis < rank; axis++) {
        if (dims[axis] < QC_UNKNOWN)
            return qc_fail(error, "the size of axis %d is negative", axis);
        shape->dims[axis] = dims[axis];
    }
    return true;
}

qcheck_tensor *qc_api_tensor(const QcTensor *tensor) {
    Tensor *outer = g_new(Tensor, 1);
    *outer = (Tensor){{(qcheck_dtype)tensor->dtype, tensor->shape.rank, tensor->shape.dims, tensor->count,
                       tensor->data, outer},
                      qc_tensor_ref(tensor)};
    return &outer->view;
}

/* Ours point at themselves, which neither a copy nor a struct of the caller's making does. */
static bool is_ours(const qcheck_tensor *tensor) {
    return tensor && tensor->internal == tensor;
}

const QcTensor *qc_api_tensor_inside(const qcheck_tensor *tensor, GError **error) {
    if (is_ours(tensor))
        return ((const Tensor *)tensor)->inside;
    qc_fail(error, "a qcheck_tensor must come from the library; make it with qcheck_tensor_new");
    return NULL;
}

qcheck_tensor *qcheck_tensor_new(qcheck_dtype dtype, int rank, const int64_t *dims, const void *data,
                                 qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    QcShape shape;
    if (qc_api_has_failed(slot) || !qc_api_type(dtype, rank, dims, &shape, slot))
        return NULL;
    g_autoptr(QcTensor) tensor = qc_tensor_new((QcDtype)dtype, shape, slot);
    if (!tensor || (tensor->count > 0 && !qc_api_given(data, slot)))
        return NULL;
    if (tensor->count > 0)
        memcpy(tensor->data, data, qc_tensor_bytes(tensor));
    for (size_t i = 0; dtype == QCHECK_BOOL && i < tensor->count; i++)
        ((uint8_t *)tensor->data)[i] = ((const uint8_t *)data)[i] != 0;
    return qc_api_tensor(tensor);
}

void qcheck_tensor_free(qcheck_tensor *tensor) {
    if (!is_ours(tensor))
        return;
    qc_tensor_unref(((Tensor *)tensor)->inside);
    g_free(tensor);
}
