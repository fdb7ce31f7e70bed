/* The kernel that takes any body, and on which the specialised ones fall back. */
#pragma once

#include "reference/kernels.h"
#include "reference/kernels/base/eval.h"

/* A kernel for a body of one particular form, or NULL for any other. */
typedef QcKernel *(*QcSpecialist)(const QcGraph *body);

/* Runs a body node by node, computes its constant expressions once, and frees each value after its last
 * reader. Each heavy node is offered to `specialist`, which may be NULL, as a body of its own together with
 * the DequantizeLinear nodes that feed it. Outputs have their declared dtypes at either precision. */
QcKernel *qc_kernel_stepwise(const QcGraph *body, QcPrecision precision, QcSpecialist specialist);

QcDtype qc_body_output_dtype(const QcGraph *body, int output); /* float32 if it is undeclared */
