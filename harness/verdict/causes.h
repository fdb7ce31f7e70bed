/* Every cause, in the order of the manual. */
#pragma once

#include "harness/ladder/check/observation.h"

extern const QcCause *const QC_CAUSES[]; /* ends with NULL */
const QcCause *qc_cause_find(const char *id);

extern const QcCause QC_OUTPUT_RUINED, QC_OUTPUT_DEGRADED, QC_WEIGHTS_DIFFER, QC_INVALID_MODEL,
    QC_RUNTIME_FAILED, QC_EXPORT_DIFFERS, QC_EXPECTATION, QC_REGRESSION, QC_ALLOW_UNUSED;

QcSeverity qc_usual_severity(const QcCause *cause);
bool qc_finding_is(const QcFinding *finding, const QcCause *cause);
/* Adds a finding about the run as a whole, with its cause's usual severity, and lends it. */
QcFinding *qc_report_general(QcResult *result, const QcCause *cause, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
