/* A group seen as a layer: output = activation(input * weight + bias + residual), where * is a Conv, a
 * ConvTranspose, a Gemm or a MatMul. In a lowered group each operand arrives through a DequantizeLinear, and
 * the output may leave through a QuantizeLinear. */
#pragma once

#include "reference/graph/qparams.h"
#include "reference/ops/traits.h"

/* y = clamp(x < 0 ? slope * x : x, low, high): Relu, Clip, LeakyRelu, or with 1, -inf and inf, nothing.
 * Relu has a slope of 1 and a low limit of 0, like the Clip that it equals. */
typedef struct {
    double slope, low, high;
} QcActivation;

QcActivation qc_activation_identity(void);
bool qc_activation_is_identity(QcActivation activation);
bool qc_activation_of(const QcGraph *graph, const QcNode *node, QcActivation *activation);

static inline double qc_activation_apply(QcActivation activation, double x) {
    x = x < 0 ? activation.slope * x : x; /* NaN passes through all three comparisons */
    x = x < activation.low ? activation.low : x;
    return x > activation.high ? activation.high : x;
}

/* True if `value` is the body's input number *index, or that input through a per-tensor DequantizeLinear. */
bool qc_body_input_of(const QcGraph *body, int value, int *index, QcQparams *qparams);
/* The value from which an activation and a per-tensor QuantizeLinear, both optional, lead to `output`. */
int qc_body_tail_of(const QcGraph *body, int output, QcActivation *activation, QcQparams *qparams);

typedef struct {
    const QcNode *core;
    int input, residual; /* indices into the body's inputs; the residual may be QC_NONE */
    QcQparams input_qparams, residual_qparams, output_qparams; /* QC_UNQUANTIZED where the value is float */
    QcParameter weight;
    QcParameter bias; /* one element per channel; `stored` is NULL if there is none */
    int64_t channels;
    QcActivation activation;
} QcLayer;

/* True if the whole of `body`, a graph with one output, is such a layer. The result borrows from it.
 * A Gemm whose alpha or beta is not 1 is no layer. The residual may still need broadcasting. */
bool qc_layer_of(const QcGraph *body, QcLayer *layer);
