/* A recording in the place of the real kernels. The subject runs in exact arithmetic, and each recorded
 * tensor is judged and then takes the place of the computed one, so every stretch starts from what the
 * runtime had. */
#pragma once

#include "harness/ladder/check/check.h"

typedef struct QcRecorded QcRecorded;

QcRecorded *qc_recorded_new(QcCheck *check, GError **error);
void qc_recorded_free(QcRecorded *recorded);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcRecorded, qc_recorded_free)

/* If its tensors cannot be cut by sample, or a scale in the model depends on the whole batch. */
bool qc_recorded_needs_one_batch(const QcRecorded *recorded);
/* `inputs` are the subject's. The batch is number `number`, and starts at sample `first`. */
bool qc_recorded_check(QcRecorded *recorded, const QcFrame *inputs, const QcFrame *floats,
                       const QcBatch *batch, int64_t number, int64_t first, GError **error);
/* A node's output in that batch, if it was recorded. */
const QcTensor *qc_recorded_tensor(const QcRecorded *recorded, const QcNodeCheck *node, QcQparams *qparams);
/* Judges the stretches, whose tests need every sample. */
bool qc_recorded_finish(QcRecorded *recorded, GError **error);
