#include "reference/tensor/tensor.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reference/tensor/simd.h"

enum { ALIGNMENT = 64, CHUNK = 1024, LEAST_MAPPED_BYTES = 64 << 10 };

struct QcMapping {
    void *start;
    size_t size;
    struct stat status;
    char path[];
};

bool qc_shape_equal(QcShape a, QcShape b) {
    return a.rank == b.rank && (a.rank <= 0 || memcmp(a.dims, b.dims, a.rank * sizeof a.dims[0]) == 0);
}

bool qc_shape_equal_but_rows(QcShape a, QcShape b) {
    a.dims[0] = b.dims[0];
    return qc_shape_equal(a, b);
}

size_t qc_shape_product(QcShape shape, int from, int to) {
    size_t product = 1;
    for (int axis = from; axis < to; axis++)
        product *= (size_t)shape.dims[axis];
    return product;
}

QcShapeText qc_shape_text(QcShape shape) {
    QcShapeText result = {"["};
    if (shape.rank < 0)
        g_strlcat(result.text, "...", sizeof result.text);
    for (int axis = 0; axis < shape.rank; axis++) {
        char dim[22] = "?";
        if (shape.dims[axis] != QC_UNKNOWN)
            g_snprintf(dim, sizeof dim, "%" PRId64, shape.dims[axis]);
        g_strlcat(result.text, axis ? "," : "", sizeof result.text);
        g_strlcat(result.text, dim, sizeof result.text);
    }
    g_strlcat(result.text, "]", sizeof result.text);
    return result;
}

/* An empty axis counts as 1, so that loops over the other axes of an empty tensor stay bounded. */
static bool check_size(QcDtype dtype, QcShape shape, GError **error) {
    size_t bytes = qc_dtype_bytes(dtype, 1);
    if (bytes == 0)
        return qc_unsupported(error, "ONNX element type %d is not supported", (int)dtype);
    if (shape.rank < 0 || shape.rank > QC_MAX_RANK)
        return qc_fail_as(error, QC_ERROR_LIMIT, "a tensor has %d axes; the limit is %d", shape.rank,
                          QC_MAX_RANK);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < 0)
            return qc_fail(error, "the shape %s has a negative dimension", qc_shape_text(shape).text);
        if (!g_size_checked_mul(&bytes, bytes, MAX(shape.dims[axis], 1)) || bytes > QC_MAX_TENSOR_BYTES)
            return qc_fail_as(error, QC_ERROR_LIMIT, "a %s tensor of shape %s is past the limit of 4 GiB",
                              qc_format(dtype)->name, qc_shape_text(shape).text);
    }
    return true;
}

static QcTensor *allocate(QcDtype dtype, QcShape shape) {
    size_t count = qc_shape_product(shape, 0, shape.rank);
    /* One block holds the header and the data: aligned allocators fragment the heap. */
    QcTensor *tensor = malloc(sizeof *tensor + ALIGNMENT + qc_dtype_bytes(dtype, count));
    if (!tensor)
        return NULL;
    char *after = (char *)(tensor + 1);
    *tensor = (QcTensor){dtype, shape, count, after + (-(uintptr_t)after & (ALIGNMENT - 1)), NULL, 1};
    if (qc_dtype_is_packed(dtype)) /* its elements are written into what a byte holds already */
        memset(tensor->data, 0, qc_tensor_bytes(tensor));
    return tensor;
}

QcTensor *qc_tensor_new(QcDtype dtype, QcShape shape, GError **error) {
    if (!check_size(dtype, shape, error))
        return NULL;
    QcTensor *tensor = allocate(dtype, shape);
    if (!tensor)
        qc_fail_as(error, QC_ERROR_LIMIT, "there is not enough memory for a %s tensor of shape %s",
                   qc_format(dtype)->name, qc_shape_text(shape).text);
    return tensor;
}

QcTensor *qc_tensor_empty(QcDtype dtype, QcShape shape) {
    QcTensor *tensor = allocate(dtype, shape);
    if (!tensor) {
        g_printerr("error: out of memory for a tensor of shape %s\n", qc_shape_text(shape).text);
        _Exit(2);
    }
    return tensor;
}

QcTensor *qc_tensor_zeros(QcDtype dtype, QcShape shape) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    memset(tensor->data, 0, qc_tensor_bytes(tensor));
    return tensor;
}

QcTensor *qc_tensor_from(QcDtype dtype, QcShape shape, const double *values) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    qc_tensor_write(tensor, 0, tensor->count, values);
    return tensor;
}

QcTensor *qc_tensor_scalar(QcDtype dtype, double value) {
    return qc_tensor_from(dtype, QC_SCALAR, &value);
}

QcTensor *qc_tensor_of_bytes(QcDtype dtype, QcShape shape, const void *bytes) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    if (tensor->count > 0)
        memcpy(tensor->data, bytes, qc_tensor_bytes(tensor));
    return tensor;
}

QcTensor *qc_tensor_copy(const QcTensor *tensor) {
    return qc_tensor_of_bytes(tensor->dtype, tensor->shape, tensor->data);
}

static QcTensor *map(int file, const char *path, size_t offset, QcTensor tensor) {
    size_t into_page = offset % (size_t)sysconf(_SC_PAGESIZE), length = strlen(path) + 1;
    struct QcMapping mapping = {.size = into_page + qc_tensor_bytes(&tensor)};
    if (fstat(file, &mapping.status) != 0 ||
        (mapping.start = mmap(NULL, mapping.size, PROT_READ, MAP_PRIVATE, file,
                              (off_t)(offset - into_page))) == MAP_FAILED)
        return NULL;
    tensor.data = (char *)mapping.start + into_page;
    tensor.mapping = memcpy(g_malloc(sizeof mapping + length), &mapping, sizeof mapping);
    memcpy(tensor.mapping->path, path, length);
    return g_memdup2(&tensor, sizeof tensor);
}

/* Gives 0 or an errno. Most of the time goes into fresh pages, which the threads clear side by side. */
static int read_bytes(int file, size_t offset, char *bytes, size_t count) {
    enum { PIECE = 256 << 10 };
    int failure = 0;
#pragma omp parallel for reduction(max : failure) if (count > PIECE)
    for (size_t first = 0; first < count; first += PIECE) {
        ssize_t got = 1;
        for (size_t done = first, end = MIN(first + PIECE, count); got > 0 && done < end; done += (size_t)got)
            got = pread(file, bytes + done, end - done, (off_t)(offset + done));
        failure = MAX(failure, got > 0 ? 0 : got < 0 ? errno : EIO);
    }
    return failure;
}

/* Kernels need each element at a multiple of its size, which a mapping has only if the file has. Bools are
 * copied so that their reader can make them 0 or 1. */
QcTensor *qc_tensor_of_file(int file, const char *path, size_t offset, QcDtype dtype, QcShape shape,
                            GError **error) {
    if (!check_size(dtype, shape, error))
        return NULL;
    size_t count = qc_shape_product(shape, 0, shape.rank), bytes = qc_dtype_bytes(dtype, count);
    bool maps = bytes >= LEAST_MAPPED_BYTES && offset % qc_dtype_bytes(dtype, 1) == 0 && dtype != QC_BOOL;
    g_autoptr(QcTensor) tensor =
        maps ? map(file, path, offset, (QcTensor){dtype, shape, count, .references = 1}) : NULL;
    tensor = tensor ? tensor : qc_tensor_new(dtype, shape, error);
    int failure = tensor && !tensor->mapping ? read_bytes(file, offset, tensor->data, bytes) : 0;
    if (failure) {
        qc_fail_as(error, QC_ERROR_IO, "cannot read %s: %s", path, g_strerror(failure));
        return NULL;
    }
    return g_steal_pointer(&tensor);
}

static const struct QcMapping *mapping_of(const QcTensor *tensor) {
    return tensor ? (tensor->owner ? tensor->owner : tensor)->mapping : NULL;
}

bool qc_tensor_is_mapped(const QcTensor *tensor) {
    return mapping_of(tensor) != NULL;
}

void qc_tensor_page_out(const QcTensor *tensor) {
    const struct QcMapping *mapping = mapping_of(tensor);
    if (mapping)
        (void)madvise(mapping->start, mapping->size, MADV_DONTNEED);
}

bool qc_tensor_check_file(const QcTensor *tensor, GError **error) {
    const struct QcMapping *mapping = mapping_of(tensor);
    struct stat now;
    return !mapping || stat(mapping->path, &now) != 0 || now.st_ino != mapping->status.st_ino ||
           memcmp(&now.st_mtim, &mapping->status.st_mtim, sizeof now.st_mtim) == 0 ||
           qc_fail_as(error, QC_ERROR_IO, "%s was written to during the run; run again once it is whole",
                      mapping->path);
}

QcTensor *qc_tensor_ref(const QcTensor *tensor) {
    QcTensor *counted = (QcTensor *)tensor;
    if (counted)
        g_atomic_int_inc(&counted->references);
    return counted;
}

void qc_tensor_unref(QcTensor *tensor) {
    if (!tensor || !g_atomic_int_dec_and_test(&tensor->references))
        return;
    qc_tensor_unref(tensor->owner);
    if (tensor->mapping)
        munmap(tensor->mapping->start, tensor->mapping->size);
    g_free(tensor->mapping);
    free(tensor);
}

static QcTensor *view(const QcTensor *tensor, QcShape shape, size_t first) {
    QcTensor *result = g_new(QcTensor, 1);
    *result = (QcTensor){
        .dtype = tensor->dtype,
        .shape = shape,
        .count = qc_shape_product(shape, 0, shape.rank),
        .data = (char *)tensor->data + first * qc_dtype_size(tensor->dtype),
        .owner = qc_tensor_ref(tensor->owner ? tensor->owner : tensor),
        .references = 1,
    };
    g_assert(first + result->count <= tensor->count);
    return result;
}

QcTensor *qc_tensor_reshape(const QcTensor *tensor, QcShape shape) {
    g_assert(qc_shape_product(shape, 0, shape.rank) == tensor->count);
    return view(tensor, shape, 0);
}

QcTensor *qc_tensor_reinterpret(const QcTensor *tensor, QcDtype dtype, QcShape shape) {
    QcTensor *result = view(tensor, tensor->shape, 0);
    result->dtype = dtype;
    result->shape = shape;
    result->count = qc_shape_product(shape, 0, shape.rank);
    g_assert(qc_tensor_bytes(result) == qc_tensor_bytes(tensor));
    return result;
}

QcTensor *qc_tensor_rows(const QcTensor *tensor, int64_t first, int64_t count) {
    g_assert(tensor->shape.rank > 0 && !qc_dtype_is_packed(tensor->dtype));
    QcShape shape = tensor->shape;
    shape.dims[0] = count;
    return view(tensor, shape, (size_t)first * qc_shape_product(shape, 1, shape.rank));
}

QcTensor *qc_tensor_join(QcTensor *const *parts, size_t count, QcShape shape, GError **error) {
    QcTensor *whole = qc_tensor_new(parts[0]->dtype, shape, error);
    for (size_t i = 0, filled = 0; whole && i < count; filled += qc_tensor_bytes(parts[i++]))
        memcpy((char *)whole->data + filled, parts[i]->data, qc_tensor_bytes(parts[i]));
    return whole;
}

QcTensor *qc_tensor_cast(const QcTensor *tensor, QcDtype dtype) {
    if (tensor->dtype == dtype)
        return qc_tensor_ref(tensor);
    QcTensor *result = qc_tensor_empty(dtype, tensor->shape);
#pragma omp parallel for if (tensor->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < tensor->count; first += CHUNK) {
        size_t count = MIN((size_t)CHUNK, tensor->count - first);
        if (dtype == QC_F64) {
            qc_tensor_read(tensor, first, count, (double *)result->data + first);
        } else if (tensor->dtype == QC_F64) {
            qc_tensor_write(result, first, count, (const double *)tensor->data + first);
        } else {
            double values[CHUNK];
            qc_tensor_read(tensor, first, count, values);
            qc_tensor_write(result, first, count, values);
        }
    }
    return result;
}

#define COPY_STRIDED(type)                                                                                   \
    for (int64_t i = 0; i < count; i++)                                                                      \
        ((type *)to)[i] = ((const type *)from)[i * stride];

QC_VECTORIZED void qc_copy_strided(void *restrict to, const void *restrict from, int64_t count,
                                   int64_t stride, int64_t size) {
    if (stride == 1)
        memcpy(to, from, count * size);
    else if (stride == 0) // NOLINT(bugprone-branch-clone): with the stride known, this copy becomes a fill
        QC_FOR_ELEMENT_SIZE(size, COPY_STRIDED);
    else
        QC_FOR_ELEMENT_SIZE(size, COPY_STRIDED);
}

/* Squares of two by two lie in two bytes, before and after. */
static QcTensor *transpose_nibbles(const QcTensor *matrix) {
    enum { TILE = 64 };
    int64_t down = matrix->shape.dims[0] / 2, across = matrix->shape.dims[1] / 2;
    QcTensor *result = qc_tensor_empty(matrix->dtype, QC_SHAPE(2 * across, 2 * down));
    const uint8_t *from = matrix->data;
    uint8_t *to = result->data;
#pragma omp parallel for if (matrix->count > QC_PARALLEL_ELEMENTS)
    for (int64_t first = 0; first < down; first += TILE)
        for (int64_t j = 0; j < across; j++)
            for (int64_t i = first; i < MIN(first + TILE, down); i++) {
                unsigned upper = from[2 * i * across + j], lower = from[(2 * i + 1) * across + j];
                to[2 * j * down + i] = (uint8_t)((upper & 15) | lower << 4);
                to[(2 * j + 1) * down + i] = (uint8_t)(upper >> 4 | (lower & 0xf0));
            }
    return result;
}

QcTensor *qc_tensor_transpose(const QcTensor *tensor, const int *order) {
    QcShape shape = tensor->shape;
    if (shape.rank < 2)
        return qc_tensor_ref(tensor);
    if (shape.rank == 2 && order[0] == 1 && qc_format(tensor->dtype)->bits == 4 && shape.dims[0] % 2 == 0 &&
        shape.dims[1] % 2 == 0)
        return transpose_nibbles(tensor);
    if (qc_dtype_is_packed(tensor->dtype)) {
        g_autoptr(QcTensor) unpacked = qc_tensor_cast(tensor, qc_dtype_common(tensor->dtype));
        g_autoptr(QcTensor) turned = qc_tensor_transpose(unpacked, order);
        return qc_tensor_cast(turned, tensor->dtype);
    }
    size_t strides[QC_MAX_RANK], size = qc_dtype_size(tensor->dtype);
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = tensor->shape.dims[order[axis]];
        strides[axis] = qc_shape_product(tensor->shape, order[axis] + 1, shape.rank);
    }
    QcTensor *result = qc_tensor_empty(tensor->dtype, shape);
    int last = shape.rank - 1;
    size_t width = shape.dims[last], rows = result->count ? result->count / width : 0;
#pragma omp parallel for if (result->count > QC_PARALLEL_ELEMENTS)
    for (size_t row = 0; row < rows; row++) {
        size_t offset = 0, rest = row;
        for (int axis = last - 1; axis >= 0; rest /= shape.dims[axis--])
            offset += rest % shape.dims[axis] * strides[axis];
        qc_copy_strided((char *)result->data + row * width * size, (char *)tensor->data + offset * size,
                        width, strides[last], size);
    }
    return result;
}

size_t qc_tensor_bytes(const QcTensor *tensor) {
    return qc_dtype_bytes(tensor->dtype, tensor->count);
}

bool qc_tensor_is_flat(const QcTensor *tensor) {
    for (size_t i = 1; i < tensor->count; i++)
        if (qc_tensor_get(tensor, i) != qc_tensor_get(tensor, 0))
            return false;
    return true;
}

bool qc_tensor_equal(const QcTensor *a, const QcTensor *b) {
    return a->dtype == b->dtype && qc_shape_equal(a->shape, b->shape) &&
           (a->data == b->data || memcmp(a->data, b->data, qc_tensor_bytes(a)) == 0);
}

QC_VECTORIZED static double largest_finite(const double *values, size_t count, double largest) {
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        double magnitude = fabs(values[i]) < INFINITY ? fabs(values[i]) : 0;
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

QC_VECTORIZED static float largest_finite_float(const float *values, size_t count) {
    float largest = 0;
#pragma omp simd reduction(max : largest)
    for (size_t i = 0; i < count; i++) {
        float magnitude = fabsf(values[i]) < INFINITY ? fabsf(values[i]) : 0;
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

double qc_tensor_max_abs(const QcTensor *tensor) {
    if (tensor->dtype == QC_F32)
        return largest_finite_float(tensor->data, tensor->count);
    double largest = 0, values[CHUNK];
    for (size_t first = 0; first < tensor->count; first += CHUNK) {
        size_t count = MIN((size_t)CHUNK, tensor->count - first);
        qc_tensor_read(tensor, first, count, values);
        largest = largest_finite(values, count, largest);
    }
    return largest;
}

QcFrame *qc_frame_new(int count) {
    QcFrame *frame = g_new(QcFrame, 1);
    *frame = (QcFrame){count, g_new0(QcTensor *, count + 1)};
    return frame;
}

QcFrame *qc_frame_copy(const QcFrame *frame) {
    QcFrame *copy = qc_frame_new(frame->count);
    for (int i = 0; i < frame->count; i++)
        copy->at[i] = qc_tensor_ref(frame->at[i]);
    return copy;
}

void qc_frame_take(QcFrame *frame, int index, QcTensor *tensor) {
    g_assert(index >= 0 && index < frame->count);
    qc_tensor_unref(frame->at[index]);
    frame->at[index] = tensor;
}

void qc_frame_free(QcFrame *frame) {
    if (!frame)
        return;
    for (int i = 0; i < frame->count; i++)
        qc_tensor_unref(frame->at[i]);
    g_free(frame->at);
    g_free(frame);
}
