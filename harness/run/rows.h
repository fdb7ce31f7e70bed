/* A heavy model's layers treat each token alike, so they are replayed on some rows only. Whether a segment
 * does is tried, not assumed: on those rows alone, both its sides must give what they gave among all. */
#pragma once

#include "harness/run/pass.h"

enum { QC_REPLAYED_ROWS = 24 };

typedef struct {
    GArray *rows;     /* int64_t, along the last axis but one */
    QcFrame *floats;  /* the reference's values for the segment, with those rows */
    QcTensor *actual; /* the shadow's output; its other values are in the pass */
} QcRowCut;

/* `actual` is the shadow's output on `floats`. The cut is empty if the segment needs all its rows, and then
 * the pass's shadow is as it was. */
QcRowCut qc_cut_rows(QcPass *pass, const QcSegment *segment, const QcFrame *floats, const QcTensor *actual);
void qc_row_cut_clear(QcRowCut *cut);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcRowCut, qc_row_cut_clear)
