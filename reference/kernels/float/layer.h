/* Heavy operators on oneDNN's float32 kernels. Both makers give NULL for a body of another form. */
#pragma once

#include "reference/kernels/base/stepwise.h"

/* A layer whose input, residual and output are float32. */
QcKernel *qc_kernel_float_layer(const QcGraph *body);
/* One Conv, ConvTranspose, Gemm or MatMul. Each operand is a constant or an input, dequantized or not. */
QcKernel *qc_kernel_float_product(const QcGraph *body);
