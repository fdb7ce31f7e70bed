/* Finds the cheapest qconfig that meets a target; or, for a candidate, the fewest quantizers to undo. */
#pragma once

#include <stdio.h>

#include "harness/subject/job/job.h"

/* Figures that are not asked for are NAN. */
typedef struct {
    GArray *min_sqnr_db;  /* of QcBound; a later one wins */
    double min_gain_db;   /* over the suite's own qconfig or candidate, in every output */
    double max_top1_drop; /* in points */
    double min_int8;      /* percent of the multiply-adds; with NAN, half of the share at the start */
} QcTarget;

typedef enum { QC_TUNE_MET, QC_TUNE_OUT_OF_REACH, QC_TUNE_BLOCKED, QC_TUNE_COULD_NOT_RUN } QcTuneOutcome;

/* Writes its files to `out`, and its report to `stream`. The suite's `expect` and `runtime` are set aside. */
QcTuneOutcome qc_tune(const QcSuite *suite, const QcTarget *target, const char *out, FILE *stream,
                      GError **error);
