/* The causes that a finding can have. Each is defined beside the detector that reports it. */
#pragma once

#include "reports/store/result.h"

typedef struct {
    const char *id;
    const char *stage;
    QcSeverity severity;     /* unless the detector says otherwise */
    const char *summary;     /* one line */
    const char *explanation; /* what it means, and how it is told from its neighbours */
    const char *help;        /* unless the detector knows better */
} QcCause;

extern const QcCause QC_QCONFIG_CONFLICT, QC_FUSION_MISSED, QC_QCONFIG_UNUSED, QC_NOT_QUANTIZED,
    QC_VACUOUS_CHECK, QC_BIAS_MISMATCH, QC_WEIGHT_FACTOR, QC_WEIGHT_LAYOUT, QC_ACTIVATION_CHANGED,
    QC_ATTRIBUTE_CHANGED, QC_INPUT_MISWIRED, QC_WEIGHT_QPARAMS, QC_BIAS_SCALE, QC_BIAS_OVERFLOW,
    QC_QPARAMS_MISMATCH, QC_UNCALIBRATED, QC_RANGE_CLIPPED, QC_RANGE_WASTED, QC_WEIGHT_COLLAPSE,
    QC_ACCUMULATOR_SATURATION, QC_PADDING_VALUE, QC_WRAPAROUND, QC_ROUNDING_MODE, QC_NON_FINITE,
    QC_UNEXPLAINED, QC_UNCHECKED, QC_INVALID_MODEL, QC_EXPECTATION, QC_REGRESSION;

/* Adds a finding that belongs to no node, and lends it. */
QcFinding *qc_report_general(QcResult *result, const QcCause *cause, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
void qc_finding_help(QcFinding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
void qc_finding_stage(QcFinding *finding, const char *stage); /* for a cause of any stage */
bool qc_finding_is(const QcFinding *finding, const QcCause *cause);
