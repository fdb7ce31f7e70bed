#include "harness/ladder/check/observation.h"

#include <math.h>

QcFinding *qc_account_new(const QcCause *cause, const char *format, va_list arguments) {
    QcFinding *account = qc_finding_new(cause->id, QC_SEVERITY_NOTE, cause->stage);
    g_free(account->message);
    account->message = g_strdup_vprintf(format, arguments);
    account->impact = 0;
    qc_finding_help(account, "%s", cause->help);
    return account;
}

QcObservation *qc_observation_new(const QcCause *cause, QcFinding *account) {
    QcObservation seen = {cause, cause->kind, NULL, account, .range = QC_UNQUANTIZED};
    seen.kept_db = seen.tuned_share = seen.rise = seen.channel_rise = seen.output_db = seen.output_share =
        seen.stray = NAN;
    return g_memdup2(&seen, sizeof seen);
}

void qc_observation_free(QcObservation *seen) {
    qc_finding_free(seen->account);
    g_free(seen);
}

void qc_finding_help(QcFinding *finding, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_free(finding->help);
    finding->help = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

void qc_stage(QcObservation *seen, QcRung rung) {
    g_free(seen->account->stage);
    seen->account->stage = g_strdup(qc_rung_names[rung]);
}
