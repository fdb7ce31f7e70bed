/* The kernels among which qc_kernel_exact and qc_kernel_onednn choose, and what they share. Each maker takes
 * a body with one output, and gives NULL unless it has the form named. */
#pragma once

#include "reference/kernels/base/layer.h"
#include "reference/kernels/base/product.h"
#include "reference/kernels/base/shortcut.h"
#include "reference/kernels/base/stepwise.h"
#include "reference/tensor/simd.h"

QcKernel *qc_kernel_exact_layer(const QcGraph *body);  /* a layer of integer inputs and weights */
QcKernel *qc_kernel_onednn_layer(const QcGraph *body); /* the same, if one int8 primitive can run it */
QcKernel *
qc_kernel_dynamic_layer(const QcGraph *body);        /* a large MatMul whose input brings its own qparams */
QcKernel *qc_kernel_table(const QcGraph *body);      /* any elementwise function of one 8-bit input */
QcKernel *qc_kernel_arithmetic(const QcGraph *body); /* Add, Sub, Mul, GlobalAveragePool, or no operator */
QcKernel *qc_kernel_movement(const QcGraph *body);   /* an operator that only selects elements */
QcKernel *qc_kernel_in_double(const QcGraph *body);  /* any body, with any number of outputs */

QcKernel *qc_kernel_without_rounding(const QcGraph *body); /* the same, if it writes no integers */

/* What follows the operator in a lowered group. */
typedef struct {
    QcActivation activation;
    QcQparams qparams; /* QC_UNQUANTIZED for a float output */
} QcTail;

/* A finite scale above zero, for integers of at most 16 bits; or QC_UNQUANTIZED. Fast paths rely on this. */
bool qc_qparams_are_regular(QcQparams qparams);
void qc_read_real(const QcTensor *tensor, QcQparams qparams, size_t first, size_t count, double *values);
/* Applies the tail to `values`, which it may overwrite, and stores them in `output` from `first` on. */
void qc_write_through(QcTail tail, double *values, size_t count, QcTensor *output, size_t first);
/* Both of those, for a whole tensor. */
QcTensor *qc_requantize(const QcTensor *tensor, QcQparams qparams, QcTail tail, QcDtype dtype);

/* For each channel, the real value of one unit of the layer's integer sum, as float64. NULL unless the input
 * has 8 or 16 bits, the weights have 8, and their scales are finite and the same within each channel. */
QcTensor *qc_layer_units(const QcLayer *layer);
QcTensor *qc_layer_real_bias(const QcLayer *layer); /* float64; zeros if there is none */
/* False unless the inputs have the dtypes that the layer reads, and the residual the output's shape. */
bool qc_layer_product(const QcLayer *layer, QcTensor *const *inputs, QcProduct *product);

#define QC_WHOLE_FLOATS 0x1p24 /* from here on float32 skips integers, and oneDNN's sums pass through it */

/* Of integer weights, the largest over all output channels. */
typedef struct {
    double magnitudes; /* the sum of |w| */
    /* The sum, over the taps, of |the sum of w at that tap|. oneDNN takes the input's zero point out
     * afterwards, so its raw sum is up to this times the zero point away from the true one. */
    double imbalance;
} QcWeightSums;
QcWeightSums qc_weight_sums(const QcNode *core, const QcParameter *integers, int64_t taps);
