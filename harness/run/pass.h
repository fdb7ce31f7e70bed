/* One batch on its way through the reference, a segment at a time. A tensor is computed when the first
 * segment needs it, and goes when the last one has been left. */
#pragma once

#include "harness/ladder/check/check.h"
#include "reports/stats/gauge.h"

typedef struct {
    QcCheck *check; /* which has the batch's tape and padding while the pass lasts */
    const QcGauge *gauge;
    QcBatch batch;
    QcFrame *shadow;                   /* the values of the segment that is being shadowed */
    int64_t earlier;                   /* the tokens of the steps of decoding before this one */
    QcFrame *own_outputs, *own_inputs; /* the subject's, while it decodes; the former are lent */
} QcPass;

/* After pass->batch was read. `slack` is the tape's. */
bool qc_pass_begin(QcPass *pass, size_t slack, GError **error);
void qc_pass_end(QcPass *pass);
/* Ends this step of decoding, and begins the next. */
bool qc_pass_decode(QcPass *pass, size_t slack, GError **error);

/* The reference's values, with all that the segment reads and writes; NULL with an error. */
const QcFrame *qc_pass_reach(QcPass *pass, const QcSegment *segment, GError **error);
void qc_pass_leave(QcPass *pass, const QcSegment *segment); /* once for each, reached or not */
/* The same with the outputs, and all else that is measured on them. */
const QcFrame *qc_pass_finish(QcPass *pass, GError **error);

/* Runs the subject's side on `floats`, and leaves its values in pass->shadow until the segment is left. Gives
 * its output; or NULL with the problem. */
QcTensor *qc_pass_shadow(QcPass *pass, const QcSegment *segment, const QcFrame *floats, GError **problem);
