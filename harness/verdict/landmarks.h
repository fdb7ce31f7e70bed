/* A few tensors of both runs of one sample, from which a trial can start. Up to the first culprit that it
 * changes, a trial is the subject; and up to the first that it keeps, it is the float model. */
#pragma once

#include "harness/verdict/culprits.h"
#include "reference/exec/rerun.h"

typedef struct QcLandmarks QcLandmarks;

QcLandmarks *qc_landmarks_new(const QcPlan *subject);
void qc_landmarks_free(QcLandmarks *landmarks);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcLandmarks, qc_landmarks_free)

/* Each segment in running order, with the reference's tensor and the subject's own. */
void qc_landmarks_see(QcLandmarks *landmarks, const QcSegment *segment, const QcTensor *expected,
                      const QcTensor *own);
/* Gives the first batch of `rerun`, which has taken `trial`, those that hold with these culprits undone. */
void qc_landmarks_give(const QcLandmarks *landmarks, const QcCulprits *culprits, const bool *undone,
                       const QcGraph *trial, QcRerun *rerun);
