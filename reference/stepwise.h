/* The kernel that takes any body, and what the specialised kernels share in falling back on it. */
#pragma once

#include "reference/eval.h"
#include "reference/kernel.h"

/* A kernel for a body of one particular form, or NULL for any other. */
typedef QcKernel *(*QcSpecialist)(const QcGraph *body);

/* Runs a body node by node, computes its constant expressions once, and frees each value after its last
 * reader. Each heavy node is offered to `specialist`, which may be NULL, as a body of its own together with
 * the DequantizeLinear nodes that feed it. Outputs have their declared dtypes at either precision. */
QcKernel *qc_kernel_stepwise(const QcGraph *body, QcPrecision precision, QcSpecialist specialist);

/* Lets `other` do one run in place of `kernel`. */
bool qc_kernel_delegate(QcKernel *kernel, QcKernel *other, QcTensor *const *inputs, QcTensor **outputs,
                        GError **error);

QcDtype qc_body_output_dtype(const QcGraph *body, int output); /* float32 if it is undeclared */
