/* A run's folder while it is being written. Files are staged beside their final names and put in place by
 * qc_run_folder_commit, so that a run that fails or is killed leaves the previous one as it was. */
#pragma once

#include "reports/render/summary.h"

#define QC_OWN_BASELINE                                                                                      \
    "%s: the run would replace its own baseline, and a regression would pass the next time; choose another " \
    "--out"

typedef struct QcRunFolder QcRunFolder;

/* Creates the folder, and holds it against other runs. Fails early if it cannot be written. */
QcRunFolder *qc_run_folder_open(const char *path, GError **error);
const char *qc_run_folder_path(const QcRunFolder *folder);
/* Logs /nodes/<tensor>/<run>/<batch>, where `run` is float, quantized, shadow or recorded. */
bool qc_run_folder_log(QcRunFolder *folder, const char *tensor, const char *run, int64_t batch,
                       const QcTensor *values, QcQparams qparams, GError **error);
/* Logs what the model was fed, as /inputs/<tensor>/<batch>. */
bool qc_run_folder_log_input(QcRunFolder *folder, const char *tensor, int64_t batch, const QcTensor *values,
                             GError **error);
/* Writes every report. It adds a note to the result if plots had to be left out. */
bool qc_run_folder_commit(QcRunFolder *folder, QcResult *result, GError **error);
void qc_run_folder_free(QcRunFolder *folder); /* discards what was not committed */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcRunFolder, qc_run_folder_free)

/* These two keep an earlier run from passing for the one that is due. Where they cannot write, nor can it. */
/* The earlier run stays, but for its junit.xml, which a CI would take for the new one's. */
void qc_run_folder_mark_begun(const char *path, const char *suite);
/* The earlier run goes to QC_SET_ASIDE until another is committed. junit.xml tells of `absent`, if given. */
void qc_run_folder_set_aside(const char *path, const QcSuiteOutcome *absent);
