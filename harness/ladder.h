/* The ladder. Each node goes down four rungs, on which one thing changes at a time:
 *   config        the qconfig and fusion that it got, against what the rules imply
 *   fusion        the source nodes, against the fused float node
 *   quantization  the same, against the quantized node in exact arithmetic
 *   kernel        exact arithmetic, against the real kernel on the same integers
 * Every rung is fed the reference's tensors, so a fault shows at its own node and nowhere else. */
#pragma once

#include "harness/ladder/check/check.h"

/* What needs no samples. */
void qc_ladder_begin(QcCheck *check);
/* Replays one batch at one node. `shadow` holds its values in the shadow run, and `actual` its output; both
 * are NULL if it could not run. `rows` says which rows all these have, or is NULL. */
void qc_ladder_descend(QcCheck *check, QcNodeCheck *node, const QcFrame *floats, const GArray *rows,
                       const QcFrame *shadow, const QcTensor *actual);
/* What needs all samples. */
void qc_ladder_finish(QcCheck *check);

/* The kernel rung on every sample, for steps whose weights can saturate, or whose output is `suspect`. Call
 * it after each step. */
QcSaturationWatch *qc_saturation_watch_new(const QcPlan *plan);
void qc_saturation_watch_free(QcSaturationWatch *watch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSaturationWatch, qc_saturation_watch_free)
bool qc_saturation_watch(QcCheck *check, int step, const QcFrame *values, bool end_to_end, bool suspect,
                         GError **error);
