/* Kernels for lowered groups: DequantizeLinear nodes, float operators, and usually a QuantizeLinear. Both
 * makers accept any body, and pass one without integers on to qc_kernel_float. */
#pragma once

#include "reference/kernels.h"

/* Exact integer accumulation on any CPU, then one rounding. Equals the body run QC_IN_DOUBLE, ties aside. */
QcKernel *qc_kernel_exact(const QcGraph *body);
/* One oneDNN int8 primitive for a layer, with whatever that does on this CPU, saturation included. Other
 * bodies go to qc_kernel_exact. */
QcKernel *qc_kernel_onednn(const QcGraph *body);
