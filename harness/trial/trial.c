#include <math.h>
#include <stdio.h>

#include "harness/trial/inside.h"

QcTrial *qc_trial_new(QcRuntime *runtime, QcStated model, const char *path, const QcFrame *inputs,
                      GError **error) {
    g_autoptr(QcTrial) trial = g_new(QcTrial, 1);
    *trial = (QcTrial){runtime, qc_graph_copy(model.graph), model.opset, g_strdup(path)};
    trial->oracle = qc_oracle_new(model, qc_runtime_option(runtime, "precision"), error);
    return trial->oracle && qc_trial_set_inputs(trial, inputs, error) ? g_steal_pointer(&trial) : NULL;
}

bool qc_trial_set_inputs(QcTrial *trial, const QcFrame *inputs, GError **error) {
    qc_envelope_free(trial->envelope);
    qc_frame_free(trial->inputs);
    trial->inputs = qc_frame_copy(inputs);
    trial->envelope = qc_envelope_new(trial->oracle, trial->inputs, error);
    return trial->envelope != NULL;
}

void qc_trial_free(QcTrial *trial) {
    if (!trial)
        return;
    qc_envelope_free(trial->envelope);
    qc_oracle_free(trial->oracle);
    qc_frame_free(trial->inputs);
    qc_graph_free(trial->graph);
    g_free(trial->path);
    g_free(trial);
}

const QcGraph *qc_trial_graph(const QcTrial *trial) {
    return trial->graph;
}

const QcGraph *qc_trial_meaning(const QcTrial *trial) {
    return qc_oracle_graph(trial->oracle);
}

const QcFrame *qc_trial_inputs(const QcTrial *trial) {
    return trial->inputs;
}

const QcFrame *qc_trial_exact(const QcTrial *trial) {
    return qc_envelope_exact(trial->envelope);
}

QcStated qc_trial_model(const QcTrial *trial) {
    return (QcStated){trial->graph, trial->opset};
}

void qc_outcome_clear(QcOutcome *outcome) {
    g_free(outcome->words);
    qc_frame_free(outcome->actual);
    *outcome = (QcOutcome){0};
}

bool qc_outcome_of_failure(GError *problem, QcOutcome *outcome, GError **error) {
    static const QcOutcomeKind KINDS[] = {[QC_RUNTIME_REFUSED] = QC_REFUSED,
                                          [QC_RUNTIME_CRASHED] = QC_CRASHED,
                                          [QC_RUNTIME_HUNG] = QC_HUNG,
                                          [QC_RUNTIME_GARBLED] = QC_GARBLED};
    if (problem->domain != QC_RUNTIME_ERROR) {
        g_propagate_error(error, problem);
        return false;
    }
    qc_outcome_clear(outcome);
    *outcome =
        (QcOutcome){KINDS[problem->code], g_strdup(problem->message), .sqnr_db = NAN, .allowed_db = NAN};
    g_error_free(problem);
    return true;
}

bool qc_trial_judge(QcTrial *trial, const QcFrame *actual, QcOutcome *outcome, GError **error) {
    qc_outcome_clear(outcome);
    bool judged = qc_envelope_judge(trial->envelope, actual, outcome, error);
    outcome->actual = qc_frame_copy(actual);
    return judged;
}

bool qc_trial_fits(const QcTrial *trial, const QcFrame *actual, QcOutcome *outcome) {
    return qc_outputs_fit(trial->graph, qc_trial_exact(trial), actual, outcome);
}

bool qc_trial_open(QcTrial *trial, QcSwitches switches, GError **error) {
    g_autofree char *copy = g_build_filename(qc_runtime_scratch(trial->runtime), "model.onnx", NULL);

    (void)remove(copy); /* to replace a file waits for the disk */
    return (trial->path || qc_stated_save(qc_trial_model(trial), copy, error)) &&
           qc_runtime_open(trial->runtime, trial->path ? trial->path : copy, switches, error);
}

bool qc_trial_run(QcTrial *trial, QcSwitches switches, QcOutcome *outcome, GError **error) {
    GError *problem = NULL;
    g_autoptr(QcFrame) actual = qc_trial_open(trial, switches, &problem)
                                    ? qc_runtime_run(trial->runtime, trial->graph, trial->inputs, &problem)
                                    : NULL;
    return actual ? qc_trial_judge(trial, actual, outcome, error)
                  : qc_outcome_of_failure(problem, outcome, error);
}

bool qc_trial_gives(QcTrial *trial, QcSwitches switches, QcOutcomeKind kind, GError **error) {
    g_auto(QcOutcome) outcome = {0};
    return !*error && qc_trial_run(trial, switches, &outcome, error) && outcome.kind == kind;
}
