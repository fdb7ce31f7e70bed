/* Softmax, Erf, Gelu and Sigmoid of large float32 tensors, computed in float32. The plain kernels go through
 * double, which takes several times as long; sampled rows are checked against them. */
#pragma once

#include "reference/kernels.h"

QcKernel *qc_kernel_float_function(const QcGraph *body); /* NULL unless it is one such node */
