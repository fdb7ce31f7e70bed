/* Holding a run against an earlier one, and when it takes that one's place. */
#pragma once

#include "reports/store/result.h"

/* Adds the finding `regression`. Gives why the two cannot be compared in full, or NULL. */
char *qc_baseline_apply(const QcResult *baseline, QcResult *result);
/* Whether a run that passed against the baseline should be the next one. */
bool qc_baseline_is_outgrown(const QcResult *baseline, const QcResult *result);
/* "inputs", "calibration data" or "preprocessing", if both environments have checksums and one differs. */
const char *qc_changed_data(const json_t *before, const json_t *now);
