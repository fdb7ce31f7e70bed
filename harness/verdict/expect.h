/* Holds a result against what the suite expects of it, and against a baseline. */
#pragma once

#include "harness/ladder/check/cause.h"
#include "harness/suite.h"

/* Refuses an expectation that names no cause or no output of this model, as it could never fail. */
bool qc_expectations_validate(const QcExpectations *expect, const QcGraph *model, GError **error);
/* Whether top-1 may be taken from this output: not if a bound on top-1 names another. */
bool qc_expectations_allow_classifier(const QcExpectations *expect, const char *output);
void qc_expectations_apply(const QcExpectations *expect, QcResult *result);

/* Reports the first node that got worse (baseline.c). */
void qc_baseline_apply(const QcResult *baseline, QcResult *result);
