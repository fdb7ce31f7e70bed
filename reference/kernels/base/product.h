/* A Conv, ConvTranspose, Gemm or MatMul for given operand shapes, as sums of products. The output is seen as
 * [outer, channels, plane], and each of its elements sums `depth` terms for each of `taps` kernel positions.
 * A matrix product has one tap and a plane of 1. */
#pragma once

#include "reference/graph/qparams.h"
#include "reference/ops/convolution.h"

/* Multiply-adds from which running on an unoptimised kernel is worth a warning. */
#define QC_HEAVY_WORK 4e6

typedef struct {
    QcShape input, weight, output;
    int64_t outer, channels, plane, taps, depth;
    size_t input_step, weight_step; /* from one term of a tap to the next */
    bool convolves;
    QcConvolution convolution;
    bool transpose_input, transpose_weight; /* of a Gemm */
} QcProduct;

/* False for operands that do not fit, for empty ones, and for a MatMul by a vector. */
bool qc_product_of(const QcNode *core, QcShape input, QcShape weight, QcProduct *product);
double qc_product_work(const QcProduct *product); /* multiply-adds */

static inline size_t qc_product_channel(const QcProduct *product, size_t index) {
    return index / product->plane % product->channels;
}

/* Where the first term of one tap of an output element lies in each operand. False if the tap falls in the
 * padding, and then only *weight is set. */
bool qc_product_tap(const QcProduct *product, size_t index, int64_t tap, size_t *input, size_t *weight);

/* One output element by the definition, in double. *magnitude receives the sum of |term|. */
double qc_product_element(const QcProduct *product, const QcParameter *input, const QcParameter *weight,
                          size_t index, double *magnitude);

/* Chooses the output elements that a fast kernel checks: many for a new shape, then a few fresh ones. */
typedef struct {
    uint64_t runs;
    size_t last_count;
} QcSampler;

enum { QC_MAX_SAMPLES = 24 };
int qc_sampler_pick(QcSampler *sampler, size_t count, size_t indices[QC_MAX_SAMPLES]);
/* Sets the error for a sampled element that is wrong, and returns false. */
bool qc_sampler_fail(const QcNode *core, const char *implementation, size_t index, double actual,
                     double expected, GError **error);
