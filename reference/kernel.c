/* Chooses the float kernel for a body. */
#include "reference/kernel.h"

QcKernel *qc_kernel_float(const QcGraph *body) {
    return qc_kernel_plain(body);
}
