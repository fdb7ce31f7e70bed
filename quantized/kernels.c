/* Chooses the kernel for a lowered body. */
#include "quantized/kernels.h"

#include "reference/stepwise.h"

QcKernel *qc_kernel_exact(const QcGraph *body) {
    return qc_kernel_stepwise(body, QC_IN_DOUBLE, NULL);
}

QcKernel *qc_kernel_onednn(const QcGraph *body) {
    return qc_kernel_exact(body);
}
