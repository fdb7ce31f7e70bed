/* Runs one graph after another on the same batches, where each differs from the last in a few nodes. Steps
 * that stay the same keep their kernels with the packed weights, and tensors that cannot have changed are not
 * computed again. Values are known by their names. */
#pragma once

#include "reference/exec/plan.h"

typedef struct QcRerun QcRerun;

QcRerun *qc_rerun_new(QcKernelMaker make_kernel);
void qc_rerun_free(QcRerun *rerun);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcRerun, qc_rerun_free)

void qc_rerun_take(QcRerun *rerun, QcGraph *graph); /* the next one, which it frees */
void qc_rerun_rest(QcRerun *rerun);                 /* frees the packed weights, and keeps the tensors */
/* Tells it one of that graph's tensors, which is known from elsewhere. */
void qc_rerun_give(QcRerun *rerun, guint batch, int value, const QcTensor *tensor);
/* By value: a later run can start from what outlasts a few steps, as a residual does, or from what nothing
 * bypasses. */
bool *qc_starting_points(const QcPlan *plan);
/* A frame of that graph's values, which has at least its outputs. Up to `room` bytes stay for the next. */
QcFrame *qc_rerun_batch(QcRerun *rerun, guint batch, QcTensor *const *inputs, size_t room, GError **error);
