#include "harness/verdict/causes.h"

const QcCause QC_INVALID_MODEL = {
    "invalid-model",
    "any",
    QC_MISTAKE,
    "the candidate breaks the ONNX specification",
    "The candidate is an ONNX file, but one of its nodes has operands or attributes that the specification "
    "forbids, such as per-channel scales of the wrong length. A runtime may refuse it, or compute anything.",
    "run onnx.checker on the file, and report it to the tool that wrote it",
};

const QcCause QC_RUNTIME_FAILED = {
    "runtime-failed",
    "kernel",
    QC_MISTAKE,
    "the runtime crashed, hung, refused the file, or gave a wrong shape",
    "The runtime of --runtime gave no outputs that could be compared. qcheck itself can run the file. What "
    "was found before the failure is still reported. After a crash, a refusal or a wrong shape, qcheck looks "
    "for the nodes and the optimizer that provoke it.",
    "run the file on the runtime alone. A slow one needs the option timeout=SECONDS, and a runner of your "
    "own must print only its answers on standard output",
};

const QcCause QC_EXPORT_DIFFERS = {
    "export-differs",
    "any",
    QC_MISTAKE,
    "a file does not compute what the model that it was exported from does",
    "The float model's outputs differ from those of --expected by more than rounding, or the candidate's "
    "recording is clearly nearer to them than its file is. The exporter has then changed the model, as a "
    "tracer does with a branch that depends on the data. Other findings are about the files, and become "
    "notes.",
    "look for what an exporter cannot follow, such as branches on values, hooks or random numbers; then "
    "report it to the exporter",
};

const QcCause *const QC_CAUSES[] = {
    &QC_QCONFIG_CONFLICT,   &QC_FUSION_MISSED,
    &QC_QCONFIG_UNUSED,     &QC_NOT_QUANTIZED,
    &QC_VACUOUS_CHECK,      &QC_BIAS_MISMATCH,
    &QC_WEIGHT_FACTOR,      &QC_WEIGHT_LAYOUT,
    &QC_ACTIVATION_CHANGED, &QC_ATTRIBUTE_CHANGED,
    &QC_INPUT_MISWIRED,     &QC_APPROXIMATION,
    &QC_WEIGHTS_DIFFER,     &QC_WEIGHT_QPARAMS,
    &QC_BIAS_SCALE,         &QC_BIAS_OVERFLOW,
    &QC_QPARAMS_MISMATCH,   &QC_UNCALIBRATED,
    &QC_RANGE_CLIPPED,      &QC_RANGE_WASTED,
    &QC_WEIGHT_COLLAPSE,    &QC_ACCUMULATOR_SATURATION,
    &QC_PADDING_VALUE,      &QC_WRAPAROUND,
    &QC_ROUNDING_MODE,      &QC_REDUCED_PRECISION,
    &QC_NON_FINITE,         &QC_UNEXPLAINED,
    &QC_UNCHECKED,          &QC_INVALID_MODEL,
    &QC_RUNTIME_FAILED,     &QC_EXPORT_DIFFERS,
    &QC_OUTPUT_RUINED,      &QC_OUTPUT_DEGRADED,
    &QC_EXPECTATION,        &QC_REGRESSION,
    &QC_ALLOW_UNUSED,       NULL,
};

const QcCause *qc_cause_find(const char *id) {
    const QcCause *const *cause = QC_CAUSES;
    while (*cause && !g_str_equal((*cause)->id, id))
        cause++;
    return *cause;
}

QcSeverity qc_usual_severity(const QcCause *cause) {
    return cause->kind == QC_REMARK || cause->kind == QC_CHOICE || cause == &QC_OUTPUT_DEGRADED
               ? QC_SEVERITY_WARNING
               : QC_SEVERITY_ERROR;
}

bool qc_finding_is(const QcFinding *finding, const QcCause *cause) {
    return g_str_equal(finding->cause, cause->id);
}

QcFinding *qc_report_general(QcResult *result, const QcCause *cause, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    QcFinding *finding = qc_account_new(cause, format, arguments);
    va_end(arguments);
    finding->severity = qc_usual_severity(cause);
    g_ptr_array_add(result->findings, finding);
    return finding;
}
