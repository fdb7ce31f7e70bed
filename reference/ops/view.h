/* Strided reading: a view lists a tensor's elements in another order, with repeats or gaps. Broadcasts,
 * slices and permutations are all views, so the index arithmetic lives here, and is done once per row. */
#pragma once

#include "reference/ops/op.h"

typedef struct {
    const QcTensor *tensor;
    int64_t offset;
    int rank;
    int64_t dims[2 * QC_MAX_RANK], strides[2 * QC_MAX_RANK];
} QcView;

/* A view starts as (QcView){tensor}, which is the first element, and gains axes from the outermost on. */
void qc_view_add_axis(QcView *view, int64_t dim, int64_t stride);
QcView qc_view_broadcast(const QcTensor *tensor, QcShape shape);
int64_t qc_stride_of(QcShape shape, int axis);

/* The view's elements from `first` on. The two readers take at most QC_CHUNK. */
void qc_view_fetch(const QcView *view, size_t first, size_t count, void *elements);
void qc_view_read(const QcView *view, size_t first, size_t count, double *values);
void qc_view_read_ints(const QcView *view, size_t first, size_t count, int64_t *values);
void qc_view_copy(const QcView *view, QcTensor *result); /* the whole view */

/* Exact access to integers and bools. A uint64 keeps its bits, and writing wraps round. */
void qc_read_ints(const QcTensor *tensor, size_t first, size_t count, int64_t *values);
void qc_write_ints(QcTensor *tensor, size_t first, size_t count, const int64_t *values);

/* result[i, j, ...] = tensor[sources[0][i], sources[1][j], ...], or *fill where any source is negative. */
void qc_remap(const QcTensor *tensor, int64_t *const *sources, const void *fill, QcTensor *result);
