/* 3x3 float convolutions by Winograd's F(2x2, 3x3), which needs 16 products for four outputs instead of 36.
 * Its factors are 1 and 1/2, and each output reads only its own window, so it rounds about as the direct sum
 * does. oneDNN has such a kernel only for AVX-512; this one is for AVX2. */
#pragma once

#include "reference/kernels/base/product.h"
#include "reference/kernels/onednn/layout.h"

typedef struct QcWinograd QcWinograd;

/* Whether this CPU and this product gain from it. */
bool qc_winograd_suits(const QcProduct *product);
QcWinograd *qc_winograd_new(const QcTensor *weight);
void qc_winograd_free(QcWinograd *winograd);

/* The hook is called on each finished plane. An infinite input may give NaN where the direct sum would
 * not. */
void qc_winograd_run(const QcWinograd *winograd, const QcTensor *input, QcTensor *output, QcSpanHook hook);
