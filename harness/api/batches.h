/* Named tensors that a caller hands over batch by batch. */
#pragma once

#include "harness/subject/job/recording.h"

typedef struct QcBatches QcBatches;

QcBatches *qc_batches_new(void);
void qc_batches_free(QcBatches *batches); /* accepts NULL */
bool qc_batches_add(QcBatches *batches, const char *name, const QcTensor *batch, GError **error);

/* In both, the batches of a name are joined along the first axis. */
QcDataset *qc_batches_dataset(const QcBatches *batches, const QcGraph *model, GError **error);
QcRecording *qc_batches_recording(const QcBatches *batches, GError **error);
