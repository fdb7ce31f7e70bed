/* What the files of qcheck diff share. */
#pragma once

#include "harness/tools/diff.h"
#include "reports/store/dump.h"
#include "reports/store/log_reader.h"

typedef struct {
    const QcDiffOptions *options;
    GString *out;
    bool colour;
    QcDump *dump; /* or NULL */
    bool differ;
} QcDiff;

bool qc_diff_runs(QcDiff *diff, GError **error);
bool qc_diff_dumps(QcDiff *diff, GError **error);
/* A line of printable text after a coloured lead. */
void qc_diff_say(QcDiff *diff, const char *style, const char *lead, const char *format, ...)
    G_GNUC_PRINTF(4, 5);

/* How the elements of two tensors compare, over the pieces seen so far. Start from a zeroed struct. */
typedef struct {
    double count, signal, noise;
    double unequal, beyond; /* elements that differ at all; and by more than is allowed */
    double non_finite;      /* those of them with a NaN or an infinity on either side */
    double largest;         /* finite difference */
    /* The element that is furthest beyond what is allowed, counting through all pieces. */
    double worst, worst_a, worst_b;
    size_t worst_index;
} QcGap;

/* An element may differ by `absolute`, plus `relative` times its own size and the piece's RMS. */
void qc_gap_add(QcGap *gap, const QcTensor *a, const QcTensor *b, double relative, double absolute);
char *qc_gap_describe(const QcGap *gap, QcShape shape);
double qc_gap_rounding(QcDtype a, QcDtype b); /* the `relative` that float rounding needs; 0 for integers */
QcTensor *qc_gap_subtract(const QcTensor *a, const QcTensor *b); /* b - a; 0 where they are the same */

/* One side of a comparison of runs. */
typedef struct {
    QcResult *result;
    QcLog *log; /* or NULL */
    GHashTable *index;
} QcDiffSide;

/* Each adds to `reasons` (strings) why two rows differ by more than rounding and ties explain. */
void qc_diff_setup(GPtrArray *reasons, const QcNodeResult *a, const QcNodeResult *b);
void qc_diff_range(GPtrArray *reasons, const QcRangeStats *a, const QcRangeStats *b);
void qc_diff_own_figures(GPtrArray *reasons, const QcNodeResult *a, const QcNodeResult *b);
void qc_diff_end_to_end(GPtrArray *reasons, const char *run, const QcErrorStats *a, const QcErrorStats *b);
/* The same from the logs, for the samples that both hold. With `dump` it also writes B - A. */
bool qc_diff_logged(GPtrArray *reasons, const QcDiffSide *sides, const QcNodeResult *a, const QcNodeResult *b,
                    QcDump *dump, GError **error);
bool qc_diff_logged_input(GPtrArray *reasons, const QcDiffSide *sides, const char *tensor, GError **error);
