/* Holds a result against what the suite expects of it and allows, and against a baseline. */
#pragma once

#include "harness/ladder/check/check.h"

/* Refuses an expectation that names no cause or no output of this model, as it could never fail. */
bool qc_expectations_validate(const QcExpectations *expect, const QcGraph *model, GError **error);
/* Whether top-1 may be taken from this output: not if a bound on top-1 names another. */
bool qc_expectations_allow_classifier(const QcExpectations *expect, const char *output);
/* Whether a bound of the suite's holds for this output, which may be the `only` one. *floor_db receives that
 * on its SQNR, if there is one. */
bool qc_expectations_bound(const QcExpectations *expect, const QcOutputResult *result, bool only,
                           double *floor_db);
QcObservation *qc_observe_min_sqnr(const QcCheck *check,
                                   const QcOutputResult *output);           /* NULL if it is met */
void qc_expectations_apply(const QcExpectations *expect, QcResult *result); /* all the other keys */

void qc_expectations_hold_sqnr(const QcExpectations *expect, QcResult *result); /* where no ladder runs */

/* Both take NULL for no entries (allow.c). */
bool qc_allow_validate(char *const *entries, GError **error);
void qc_allow_apply(char *const *entries, QcResult *result);
