/* A model and one batch on trial at a real runtime: is the runtime wrong, what cures it, and how small a
 * piece of the model shows it. It needs no float twin, since the file's own meaning is the measure.
 *
 * What the runtime does wrong is an outcome. A GError is ours or the user's. */
#pragma once

#include "harness/subject/runtimes/runtime.h"
#include "reference/onnx.h"
#include "reports/store/result.h"

typedef struct QcTrial QcTrial;

/* Borrows the runtime and copies the rest. The runtime is given the file `path`; if that is NULL, `model` is
 * written for it. Fails if qcheck itself cannot run the model. */
QcTrial *qc_trial_new(QcRuntime *runtime, QcStated model, const char *path, const QcFrame *inputs,
                      GError **error);
void qc_trial_free(QcTrial *trial);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcTrial, qc_trial_free)
bool qc_trial_set_inputs(QcTrial *trial, const QcFrame *inputs, GError **error);
const QcGraph *qc_trial_graph(const QcTrial *trial);   /* as stated */
const QcGraph *qc_trial_meaning(const QcTrial *trial); /* folded, in QDQ form */
const QcFrame *qc_trial_inputs(const QcTrial *trial);
const QcFrame *qc_trial_exact(const QcTrial *trial); /* its outputs in exact arithmetic */

typedef enum {
    QC_RIGHT,
    QC_WRONG_VALUES,
    QC_WRONG_SHAPE, /* or dtype */
    QC_REFUSED,
    QC_CRASHED,
    QC_HUNG,
    QC_GARBLED,
} QcOutcomeKind;

typedef struct {
    QcOutcomeKind kind;
    char *words;     /* what is wrong, with its figures; NULL if it is right */
    QcFrame *actual; /* the runtime's outputs, if it gave any */
    int output;      /* the first that is wrong; else the one on which rounding leaves least to see */
    /* Of that output, against a run without rounding; NAN if it was not needed. */
    double sqnr_db, allowed_db;
    bool blind; /* it is right only in that rounding could give nearly anything */
} QcOutcome;

void qc_outcome_clear(QcOutcome *outcome);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcOutcome, qc_outcome_clear)

/* Runs it once. `outcome` starts zeroed or holds an earlier one. */
bool qc_trial_run(QcTrial *trial, QcSwitches switches, QcOutcome *outcome, GError **error);
/* Its steps, for a caller that runs many batches: errors in opening are those of qc_runtime_open, and outputs
 * that do not fit in shape or dtype set the outcome. */
bool qc_trial_open(QcTrial *trial, QcSwitches switches, GError **error);
bool qc_trial_fits(const QcTrial *trial, const QcFrame *actual, QcOutcome *outcome);
bool qc_trial_judge(QcTrial *trial, const QcFrame *actual, QcOutcome *outcome, GError **error);
/* Takes the problem. One of the runtime becomes the outcome, and any other is passed on. */
bool qc_outcome_of_failure(GError *problem, QcOutcome *outcome, GError **error);

typedef enum {
    QC_NO_CURE,
    QC_CURED_BY_EACH, /* of the optimizers, switched off alone */
    QC_CURED_BY_ALL,  /* of them together, and by no fewer */
    QC_CURED_UNOPTIMIZED,
} QcCureKind;

typedef struct {
    QcCureKind kind;
    GStrv optimizers; /* never NULL once it was sought */
    char *workaround; /* may be NULL */
} QcCure;

void qc_cure_clear(QcCure *cure);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcCure, qc_cure_clear)
/* For a trial that is not right (cure.c). */
bool qc_trial_find_cure(QcTrial *trial, QcCure *cure, GError **error);

/* A fault, tracked down. */
typedef struct {
    QcCure cure;
    bool cures_piece_only; /* so the whole has another fault too */
    /* No node can go from the piece without the fault going too. It is NULL for a hang or a broken protocol,
     * if the runtime fails on any model, and if the fault needs the very file. */
    QcTrial *piece;
    QcOutcome outcome; /* of the piece */
    /* The nodes of the piece up to the first wrong tensor, without quantizers; NULL with the piece. */
    GStrv nodes;
    char *tensor, *ops;
} QcDiagnosis;

void qc_diagnosis_clear(QcDiagnosis *diagnosis);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcDiagnosis, qc_diagnosis_clear)
/* Seeks the cure, unless `diagnosis` has it already, and shrinks the trial, whose outcome was of that kind
 * (shrink.c). */
bool qc_trial_diagnose(QcTrial *trial, QcOutcomeKind kind, QcDiagnosis *diagnosis, GError **error);

/* An error that tells the outcome and its diagnosis, with the cause `unexplained` or `runtime-failed`
 * (account.c). */
QcFinding *qc_diagnosis_finding(const QcRuntime *runtime, const QcOutcome *outcome,
                                const QcDiagnosis *diagnosis);
/* Writes the piece as a test case in ONNX's layout, which is also a suite (case.c). */
bool qc_diagnosis_write(const QcDiagnosis *diagnosis, const QcFinding *finding, const char *folder,
                        GError **error);
