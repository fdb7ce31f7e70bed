/* Further steps of a decoder. Both sides get the token that the float model likes best, and each gets its own
 * cache. */
#pragma once

#include "harness/subject/job/job.h"
#include "reports/stats/gauge.h"

bool qc_decode_validate(const QcJob *job, const QcGauge *gauge, GError **error);
/* The model's next inputs, given all its values in this step. They hold the caches among `own`, the subject's
 * outputs, or with NULL the model's. */
QcFrame *qc_decode_inputs(const QcGauge *gauge, const QcFrame *values, const QcFrame *own, GError **error);
