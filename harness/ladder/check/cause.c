#include "harness/ladder/check/cause.h"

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
