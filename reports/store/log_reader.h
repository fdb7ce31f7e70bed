/* Reads a run's activations.h5. Tensors go by their names in the model. */
#pragma once

#include "reports/store/result.h"

typedef struct QcLog QcLog;

/* `run` is a run's folder, or a JSON file in it. With a `result`, a log of any other run is refused. If there
 * is no log at all, the error is G_FILE_ERROR_NOENT. */
QcLog *qc_log_open(const char *run, const QcResult *result, GError **error);
void qc_log_free(QcLog *log);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcLog, qc_log_free)

/* Of int64_t, rising; may be empty. `run` is float, quantized, shadow, recorded, or NULL for an input. */
GArray *qc_log_batches(QcLog *log, const char *tensor, const char *run);
/* As stored. `qparams` may be NULL. */
QcTensor *qc_log_read(QcLog *log, const char *tensor, const char *run, int64_t batch, QcQparams *qparams,
                      GError **error);

/* Adds to a result what only the log holds: per-channel sums, histograms and pictures. */
void qc_log_complete(QcLog *log, QcResult *result);
