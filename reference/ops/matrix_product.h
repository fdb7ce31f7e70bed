/* The one matrix product behind Conv, ConvTranspose, Gemm, MatMul and their integer forms.
 *
 * A matrix is three tables of offsets into a tensor, so a transpose, a broadcast batch and a convolution's
 * patches are all matrices, and none is ever built. Each sum runs over its terms in order, in double, so the
 * result does not depend on threads, tiles or the batch size. */
#pragma once

#include "reference/ops/op.h"

typedef struct {
    int64_t count, *at;
} QcOffsets;

QcOffsets qc_offsets_new(int64_t count, int64_t stride);
/* Adds an inner axis: each offset o becomes o, o + stride, and so on. */
void qc_offsets_nest(QcOffsets *offsets, int64_t count, int64_t stride);

/* Element (i, j) of matrix b is tensor[first + batches.at[b] + rows.at[i] + columns.at[j]]. Owns its
 * tables. */
typedef struct {
    const QcTensor *tensor;
    QcOffsets batches, rows, columns;
    int64_t first;
    const QcParameter *parameter; /* if set, `tensor` holds its integers; only b may have one */
} QcMatrices;

/* c = alpha * a b + beta * addend, where addend.tensor may be NULL. An integer c gets a b, with
 * wraparound. */
typedef struct {
    QcMatrices a, b, c, addend;
    double alpha, beta;
} QcMatrixProduct;

void qc_matrix_product_run(const QcMatrixProduct *product);
void qc_matrix_product_clear(QcMatrixProduct *product);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcMatrixProduct, qc_matrix_product_clear)

/* For the integer forms: the float operator's shape and result, with the operands given by index or value. */
bool qc_infer_convolution(QcCall *call, int weight, int bias);
bool qc_convolve(const QcNode *node, const QcTensor *input, const QcTensor *weight, const QcTensor *bias,
                 QcTensor *result, GError **error);
bool qc_infer_matmul(QcCall *call, int right);
/* `real` may be NULL; it makes the elements of `right` real. */
void qc_matmul(const QcTensor *left, const QcTensor *right, const QcParameter *real, QcTensor *result);
