/* The inside of a trial. */
#pragma once

#include "harness/trial/envelope.h"

struct QcTrial {
    QcRuntime *runtime;
    QcGraph *graph;
    int64_t opset;
    char *path; /* or NULL */
    QcFrame *inputs;
    QcOracle *oracle;
    QcEnvelope *envelope;
};

QcStated qc_trial_model(const QcTrial *trial);
/* Whether a run with these switches has an outcome of that kind. After an error, every answer is false. */
bool qc_trial_gives(QcTrial *trial, QcSwitches switches, QcOutcomeKind kind, GError **error);
/* The switches of a cure; `one` is room for the list. */
QcSwitches qc_cure_switches(const QcCure *cure, const char *one[2]);
