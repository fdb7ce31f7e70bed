/* A job: a suite with its files opened, or the same things handed over in memory. */
#pragma once

#include "harness/subject/job/recording.h"
#include "harness/subject/job/workload.h"
#include "harness/suite.h"
#include "reports/store/result.h"

/* Owns all but the suite and the baseline. */
typedef struct {
    const QcSuite *suite;
    QcGraph *model;       /* folded */
    QcGraph *candidate;   /* as loaded; or NULL */
    char *candidate_flaw; /* in its place, how its file breaks the specification */
    bool shares_weights;  /* the candidate took parameters from the model, so its file is not whole */
    char *fixed_sizes;    /* a note, if the model took sizes from the candidate */
    QcDataset *inputs;
    QcDataset *calibration; /* NULL: calibrate on the inputs */
    QcTensor *labels;       /* this and the rest may be NULL */
    QcRecording *recording;
    QcRecording *expected; /* the float outputs, from the framework */
    const QcResult *baseline;
    const char *command;
    QcWorkload workload;
} QcJob;

/* Opens what the suite names. With `need_inputs` false, a suite without data is no error. */
QcJob *qc_job_open(const QcSuite *suite, bool need_inputs, GError **error);
/* The same in two steps, for a job that has its model, and perhaps other parts, from memory. The first may
 * replace the model, so it comes before any data. */
bool qc_job_open_candidate(QcJob *job, GError **error);
bool qc_job_open_rest(QcJob *job, bool need_inputs, GError **error);
/* Adds to an error about the data where the model's sizes came from. Returns false. */
bool qc_job_explain_sizes(const QcJob *job, GError **error);
/* Just the inputs, which it must have. */
bool qc_job_open_inputs(QcJob *job, GError **error);
/* Weights stay in their files, so a result holds only if nobody has written to those. */
bool qc_job_check_files(const QcJob *job, GError **error);
void qc_job_free(QcJob *job);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcJob, qc_job_free)

/* Appends what reading its data has skipped or converted so far, as new strings, each once. */
void qc_job_add_data_notes(const QcJob *job, GPtrArray *notes);

/* How many samples go through together. It depends on the data alone, never on the machine. */
bool qc_batch_size(QcDataset *dataset, int64_t *samples, GError **error);
