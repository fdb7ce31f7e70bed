#include "harness/causes.h"

const QcCause *const QC_CAUSES[] = {
    &QC_QCONFIG_CONFLICT,   &QC_FUSION_MISSED,
    &QC_QCONFIG_UNUSED,     &QC_NOT_QUANTIZED,
    &QC_VACUOUS_CHECK,      &QC_BIAS_MISMATCH,
    &QC_WEIGHT_FACTOR,      &QC_WEIGHT_LAYOUT,
    &QC_ACTIVATION_CHANGED, &QC_ATTRIBUTE_CHANGED,
    &QC_INPUT_MISWIRED,     &QC_WEIGHT_QPARAMS,
    &QC_BIAS_SCALE,         &QC_BIAS_OVERFLOW,
    &QC_QPARAMS_MISMATCH,   &QC_UNCALIBRATED,
    &QC_RANGE_CLIPPED,      &QC_RANGE_WASTED,
    &QC_WEIGHT_COLLAPSE,    &QC_ACCUMULATOR_SATURATION,
    &QC_PADDING_VALUE,      &QC_WRAPAROUND,
    &QC_ROUNDING_MODE,      &QC_NON_FINITE,
    &QC_UNEXPLAINED,        &QC_UNCHECKED,
    &QC_INVALID_MODEL,      &QC_EXPECTATION,
    &QC_REGRESSION,         NULL,
};

const QcCause *qc_cause_find(const char *id) {
    const QcCause *const *cause = QC_CAUSES;
    while (*cause && !g_str_equal((*cause)->id, id))
        cause++;
    return *cause;
}

QcFinding *qc_report_general(QcResult *result, const QcCause *cause, const char *format, ...) {
    QcFinding *finding = qc_finding_new(cause->id, cause->severity, cause->stage);
    va_list arguments;
    va_start(arguments, format);
    g_free(finding->message);
    finding->message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    qc_finding_help(finding, "%s", cause->help);
    finding->impact = 0;
    g_ptr_array_add(result->findings, finding);
    return finding;
}

void qc_finding_help(QcFinding *finding, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_free(finding->help);
    finding->help = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

void qc_finding_stage(QcFinding *finding, const char *stage) {
    g_free(finding->stage);
    finding->stage = g_strdup(stage);
}

bool qc_finding_is(const QcFinding *finding, const QcCause *cause) {
    return g_str_equal(finding->cause, cause->id);
}
