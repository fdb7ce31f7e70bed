/* A run that goes only as far as it is asked to, and keeps only what is still wanted. A tensor is spent once
 * its readers have run and nobody holds it. Spent tensors go, large ones and then the longest unused first,
 * when they exceed the slack; one that is asked for after all is computed again. */
#pragma once

#include "reference/exec/plan.h"

typedef struct QcTape QcTape;

/* `slack` is in bytes. The inputs, the outputs and small tensors always stay. */
QcTape *qc_tape_new(const QcPlan *plan, QcTensor *const *inputs, size_t slack);
void qc_tape_free(QcTape *tape);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcTape, qc_tape_free)

/* Lends the tensor until qc_tape_settle. NULL with an error; or alone, for a value inside a step. */
const QcTensor *qc_tape_get(QcTape *tape, int value, GError **error);
void qc_tape_settle(QcTape *tape);

/* A value stays from when it is computed until it has been released as often as it was held. */
void qc_tape_hold(QcTape *tape, int value);
void qc_tape_release(QcTape *tape, int value);

const QcFrame *qc_tape_values(const QcTape *tape); /* those that it has now */
/* Of a value that was computed, even if it has gone; else the rank is QC_UNKNOWN. */
QcShape qc_tape_shape(const QcTape *tape, int value);
