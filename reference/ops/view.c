#include "reference/ops/view.h"

void qc_view_add_axis(QcView *view, int64_t dim, int64_t stride) {
    if (dim == 1)
        return;
    /* Merging axes that follow on in memory makes the rows long. */
    if (view->rank > 0 && view->strides[view->rank - 1] == dim * stride)
        dim *= view->dims[--view->rank];
    g_assert(view->rank < (int)G_N_ELEMENTS(view->dims));
    view->dims[view->rank] = dim;
    view->strides[view->rank++] = stride;
}

int64_t qc_stride_of(QcShape shape, int axis) {
    return (int64_t)qc_shape_product(shape, axis + 1, shape.rank);
}

QcView qc_view_broadcast(const QcTensor *tensor, QcShape shape) {
    QcView view = {tensor};
    for (int axis = 0; axis < shape.rank; axis++) {
        int own = axis - (shape.rank - tensor->shape.rank);
        bool repeats = own < 0 || tensor->shape.dims[own] == 1;
        qc_view_add_axis(&view, shape.dims[axis], repeats ? 0 : qc_stride_of(tensor->shape, own));
    }
    return view;
}

void qc_view_fetch(const QcView *view, size_t first, size_t count, void *elements) {
    int64_t size = (int64_t)qc_dtype_size(view->tensor->dtype), offset = view->offset;
    const char *data = view->tensor->data;
    if (view->rank == 0 || count == 0) {
        memcpy(elements, data + offset * size, count * size);
        return;
    }
    int64_t position[2 * QC_MAX_RANK] = {0};
    int last = view->rank - 1;
    for (int axis = last; axis >= 0; first /= view->dims[axis--]) {
        position[axis] = (int64_t)first % view->dims[axis];
        offset += position[axis] * view->strides[axis];
    }
    for (int64_t done = 0, length = 0; done < (int64_t)count; done += length) {
        length = MIN((int64_t)count - done, view->dims[last] - position[last]);
        qc_copy_strided((char *)elements + done * size, data + offset * size, length, view->strides[last],
                        size);
        offset -= position[last] * view->strides[last];
        position[last] = 0;
        for (int axis = last - 1; axis >= 0; axis--) {
            offset += view->strides[axis];
            if (++position[axis] < view->dims[axis])
                break;
            offset -= position[axis] * view->strides[axis];
            position[axis] = 0;
        }
    }
}

/* The elements as a tensor: in place if they are neighbours, else copied to the buffer. */
static QcTensor chunk_of(const QcView *view, size_t first, size_t count, void *buffer) {
    g_assert(count <= QC_CHUNK);
    QcTensor chunk = {.dtype = view->tensor->dtype, .count = count, .data = buffer};
    if (view->rank == 1 && view->strides[0] == 1)
        chunk.data = qc_element(view->tensor, view->offset + first);
    else
        qc_view_fetch(view, first, count, buffer);
    return chunk;
}

void qc_view_read(const QcView *view, size_t first, size_t count, double *values) {
    uint64_t buffer[QC_CHUNK];
    QcTensor chunk = chunk_of(view, first, count, buffer);
    qc_tensor_read(&chunk, 0, count, values);
}

void qc_view_read_ints(const QcView *view, size_t first, size_t count, int64_t *values) {
    uint64_t buffer[QC_CHUNK];
    QcTensor chunk = chunk_of(view, first, count, buffer);
    qc_read_ints(&chunk, 0, count, values);
}

void qc_view_copy(const QcView *view, QcTensor *result) {
    const size_t block = (size_t)8 * QC_CHUNK;
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < result->count; first += block)
        qc_view_fetch(view, first, MIN(block, result->count - first), qc_element(result, first));
}

#define READ_INTS(dtype, type, convert)                                                                      \
    case dtype:                                                                                              \
        for (size_t i = 0; i < count; i++)                                                                   \
            values[i] = convert(((const type *)data)[i]);                                                    \
        break;

QC_VECTORIZED static void widen_ints(QcDtype dtype, const void *data, size_t count, int64_t *values) {
    switch (dtype) {
        READ_INTS(QC_BOOL, uint8_t, !!)
        READ_INTS(QC_U8, uint8_t, (int64_t))
        READ_INTS(QC_I8, int8_t, (int64_t))
        READ_INTS(QC_U16, uint16_t, (int64_t))
        READ_INTS(QC_I16, int16_t, (int64_t))
        READ_INTS(QC_U32, uint32_t, (int64_t))
        READ_INTS(QC_I32, int32_t, (int64_t))
    default:
        g_assert(dtype == QC_I64 || dtype == QC_U64);
        memcpy(values, data, count * sizeof *values);
    }
}

void qc_read_ints(const QcTensor *tensor, size_t first, size_t count, int64_t *values) {
    g_assert(first + count <= tensor->count);
    widen_ints(tensor->dtype, qc_element(tensor, first), count, values);
}

#define WRITE_INTS(type)                                                                                     \
    for (size_t i = 0; i < count; i++)                                                                       \
        ((type *)data)[i] = (type)values[i];

QC_VECTORIZED static void narrow_ints(QcDtype dtype, void *data, size_t count, const int64_t *values) {
    size_t size = qc_dtype_size(dtype);
    if (dtype == QC_BOOL)
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)data)[i] = values[i] != 0;
    else
        QC_FOR_ELEMENT_SIZE(size, WRITE_INTS);
}

void qc_write_ints(QcTensor *tensor, size_t first, size_t count, const int64_t *values) {
    g_assert(first + count <= tensor->count && !qc_dtype_is_float(tensor->dtype));
    narrow_ints(tensor->dtype, qc_element(tensor, first), count, values);
}

#define COPY_MAPPED(type)                                                                                    \
    for (size_t i = 0; i < count; i++)                                                                       \
        ((type *)to)[i] = sources[i] < 0 ? *(const type *)fill : ((const type *)from)[sources[i]];

static void remap_row(void *to, const void *from, const int64_t *sources, size_t count, const void *fill,
                      size_t size) {
    QC_FOR_ELEMENT_SIZE(size, COPY_MAPPED);
}

void qc_remap(const QcTensor *tensor, int64_t *const *sources, const void *fill, QcTensor *result) {
    size_t size = qc_dtype_size(tensor->dtype);
    int last = result->shape.rank - 1;
    if (last < 0) {
        memcpy(result->data, tensor->data, size);
        return;
    }
    size_t width = result->shape.dims[last], rows = qc_shape_product(result->shape, 0, last);
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t row = 0; row < rows; row++) {
        int64_t offset = 0, stride = tensor->shape.dims[last];
        bool inside = true;
        size_t rest = row;
        for (int axis = last - 1; axis >= 0; axis--) {
            int64_t source = sources[axis][rest % result->shape.dims[axis]];
            inside &= source >= 0;
            offset += source * stride;
            stride *= tensor->shape.dims[axis];
            rest /= result->shape.dims[axis];
        }
        char *to = qc_element(result, row * width);
        if (inside)
            remap_row(to, qc_element(tensor, offset), sources[last], width, fill, size);
        else
            qc_copy_strided(to, fill, (int64_t)width, 0, (int64_t)size);
    }
}
