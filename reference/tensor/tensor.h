/* Dense row-major tensors, counted by reference. A tensor is written once by whoever made it, and is
 * immutable from then on, so graphs and runs share tensors freely. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "reference/tensor/error.h"
#include "reference/tensor/format.h"

#define QC_MAX_RANK 8
#define QC_MAX_TENSOR_BYTES ((size_t)4 << 30)
#define QC_MASK_MAGNITUDE 1e30 /* a larger float is a mask or a fill, and no measured value */
#define QC_UNKNOWN (-1)        /* a rank or a dimension that only a run can tell */

typedef struct {
    int rank;
    int64_t dims[QC_MAX_RANK];
} QcShape;

#define QC_SHAPE(...) ((QcShape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define QC_SCALAR ((QcShape){0})

bool qc_shape_equal(QcShape a, QcShape b);
bool qc_shape_equal_but_rows(QcShape a, QcShape b);              /* the first axis may differ */
size_t qc_shape_product(QcShape shape, int from, int to);        /* of dims[from..to) */
static inline int64_t qc_dim_from_end(QcShape shape, int back) { /* the last is 1; as in broadcasting */
    return back <= shape.rank ? shape.dims[shape.rank - back] : 1;
}

/* By value, so that it can stand in a printf: qc_shape_text(shape).text gives "[1,3,?]". */
typedef struct {
    char text[QC_MAX_RANK * 21 + 3];
} QcShapeText;
QcShapeText qc_shape_text(QcShape shape);

typedef struct QcTensor {
    QcDtype dtype;
    QcShape shape;
    size_t count;
    void *data;
    struct QcTensor *owner; /* of the data, when this is a view */
    int references;
    struct QcMapping *mapping; /* when the data is a stretch of a file */
    bool is_folded_sum;        /* a constant in whose folding terms may have cancelled */
} QcTensor;

/* Uninitialised. Checks the shape, so this is the way in for sizes that come from a file. */
QcTensor *qc_tensor_new(QcDtype dtype, QcShape shape, GError **error);
/* For shapes that a live tensor has proved sane; these cannot fail. */
QcTensor *qc_tensor_empty(QcDtype dtype, QcShape shape);
QcTensor *qc_tensor_zeros(QcDtype dtype, QcShape shape);
QcTensor *qc_tensor_from(QcDtype dtype, QcShape shape, const double *values);
QcTensor *qc_tensor_scalar(QcDtype dtype, double value);
QcTensor *qc_tensor_of_bytes(QcDtype dtype, QcShape shape, const void *bytes); /* copies them */
QcTensor *qc_tensor_copy(const QcTensor *tensor);
/* The elements at `offset` of an open file. Large ones stay there, mapped for as long as the tensor or a view
 * of it lives. The file may be replaced or removed meanwhile, but not written to. */
QcTensor *qc_tensor_of_file(int file, const char *path, size_t offset, QcDtype dtype, QcShape shape,
                            GError **error);
bool qc_tensor_is_mapped(const QcTensor *tensor);                  /* both accept NULL */
bool qc_tensor_check_file(const QcTensor *tensor, GError **error); /* fails if its file was written to */
void qc_tensor_page_out(const QcTensor *tensor); /* a mapped one then takes no memory until it is read */

QcTensor *qc_tensor_ref(const QcTensor *tensor); /* both accept NULL */
void qc_tensor_unref(QcTensor *tensor);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcTensor, qc_tensor_unref)

/* Views share the data. */
QcTensor *qc_tensor_reshape(const QcTensor *tensor, QcShape shape);
QcTensor *qc_tensor_reinterpret(const QcTensor *tensor, QcDtype dtype, QcShape shape); /* the same bytes */
QcTensor *qc_tensor_rows(const QcTensor *tensor, int64_t first,
                         int64_t count); /* along the first axis; not packed */

/* The elements of the parts, one after the other. */
QcTensor *qc_tensor_join(QcTensor *const *parts, size_t count, QcShape shape, GError **error);
/* Through double; the tensor itself when it has that dtype already. */
QcTensor *qc_tensor_cast(const QcTensor *tensor, QcDtype dtype);
/* Axis i of the result is axis order[i] of the tensor. */
QcTensor *qc_tensor_transpose(const QcTensor *tensor, const int *order);

/* Access as double, whatever the dtype. Writing to an integer truncates and saturates; NaN gives 0. */
void qc_tensor_read(const QcTensor *tensor, size_t first, size_t count, double *values);
void qc_tensor_write(QcTensor *tensor, size_t first, size_t count, const double *values);
double qc_tensor_get(const QcTensor *tensor, size_t index);
/* The same without a call for float32, so that a strided loop has many loads under way. */
static inline double qc_tensor_get_inline(const QcTensor *tensor, size_t index) {
    return tensor->dtype == QC_F32 ? ((const float *)tensor->data)[index] : qc_tensor_get(tensor, index);
}
void qc_tensor_set(QcTensor *tensor, size_t index, double value);
int64_t qc_tensor_get_int(const QcTensor *tensor, size_t index); /* exact for int64 */

size_t qc_tensor_bytes(const QcTensor *tensor);
bool qc_tensor_equal(const QcTensor *a, const QcTensor *b); /* dtype, shape and every bit */
bool qc_tensor_is_flat(const QcTensor *tensor);             /* all its elements are equal */
double qc_tensor_max_abs(const QcTensor *tensor);           /* over the finite elements */

/* Runs LOOP(type) with the unsigned integer of `size` bytes, for code that only moves elements. */
#define QC_FOR_ELEMENT_SIZE(size, LOOP)                                                                      \
    do {                                                                                                     \
        if ((size) == 1) {                                                                                   \
            LOOP(uint8_t)                                                                                    \
        } else if ((size) == 2) {                                                                            \
            LOOP(uint16_t)                                                                                   \
        } else if ((size) == 4) {                                                                            \
            LOOP(uint32_t)                                                                                   \
        } else {                                                                                             \
            LOOP(uint64_t)                                                                                   \
        }                                                                                                    \
    } while (0)

void qc_copy_strided(void *to, const void *from, int64_t count, int64_t stride, int64_t size);

/* Tensors by index, each owned or NULL: the inputs of a call, or the values of a graph during a run. */
typedef struct {
    int count;
    QcTensor **at;
} QcFrame;

QcFrame *qc_frame_new(int count);
QcFrame *qc_frame_copy(const QcFrame *frame);
void qc_frame_take(QcFrame *frame, int index, QcTensor *tensor); /* takes the reference over */
void qc_frame_free(QcFrame *frame);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFrame, qc_frame_free)
