/* What the pairing of a candidate left over on either side. */
#pragma once

#include "harness/pairing.h"

/* Counts it in the result, and adds a note on each kind. */
void qc_report_unpaired(const QcPipeline *pipeline, const QcPairing *pairing, QcResult *result);
