/* The adapter to oneDNN: one Conv, ConvTranspose or matrix product, on tensors in the model's own layout.
 * It keeps primitives for the last few shapes, and packs the weights once for all that share a layout.
 * Scratch memory is shared by every instance, so calls must come from one thread at a time. */
#pragma once

#include "reference/kernels/base/layer.h"
#include "reference/kernels/base/product.h"
#include "reference/kernels/onednn/layout.h"

/* With float32 operands the output is the float32 sum. With bytes by int8 weights it is the int32 sum, or if
 * there are scales, activation(sum * scale + bias + residual * residual_scale) + output_zero_point. An int8
 * input, residual or output counts as uint8 moved up by 128, as oneDNN would halve the weights otherwise. */
typedef struct {
    QcDtype input, output; /* float32 and float32; or uint8, and int32, uint8 or float32 */
    /* Gives a new reference to the weights, in the model's layout. NULL if each call brings its own. */
    QcTensor *(*weights)(const void *context);
    const void *context;
    bool has_input_zero_point;
    const float *scales, *bias; /* one per channel, lent; both or neither */
    bool has_residual;
    float residual_scale;
    QcActivation activation;
    int output_zero_point;
} QcDnnRecipe;

typedef struct {
    const QcTensor *input, *weight;
    const QcTensor *residual; /* of the output's shape and element size */
    int32_t input_zero_point;
    QcTensor *output;
    QcSpanHook hook; /* optional; a span lies in one plane, or is one row of a matrix product */
} QcDnnCall;

typedef struct QcDnn QcDnn;

QcDnn *qc_dnn_new(const QcDnnRecipe *recipe);
void qc_dnn_free(QcDnn *dnn);

/* Returns "onednn:" and the name of the implementation, interned. NULL, with the output unwritten, if oneDNN
 * lacks this product, is known to get it wrong, or has only an integer kernel that is slower than float. */
const char *qc_dnn_run(QcDnn *dnn, const QcProduct *product, const QcDnnCall *call);
bool qc_dnn_is_unoptimised(const char *implementation);
