/* Cross-layer equalization and SmoothQuant multiply a tensor's channels by factors, and have its readers
 * divide them out again. A copy of the source with the same factors has ordinary layers to compare with. That
 * copy gives the source's outputs whatever the factors are, so a wrong guess at them cannot hide a fault. */
#pragma once

#include "harness/pairing/matching.h"

/* NULL if no factors cancel; else `notes` gets one that names the tensors. `disputed` is as for
 * qc_sites_vote. */
QcGraph *qc_rescale_source(const QcGraph *source, const QcMatching *matching, bool *disputed,
                           GPtrArray *notes);
