/* Trials of the subject with some of its culprits undone, on a few batches. */
#pragma once

#include "harness/verdict/landmarks.h"
#include "reports/stats/gauge.h"

typedef struct {
    const QcCheck *check;
    const QcGauge *gauge;
    GArray *batches;
    int64_t samples;
    int64_t tokens;       /* if they were cut down to their first so many; else 0 */
    QcCulprits *culprits; /* once qc_bench_culprits was called */
    GHashTable *trials;   /* the sums of each that was run */
    QcRerun *reruns[2];   /* for trials near the subject, and for those near the float model */
    QcRerun *latest;
    QcLandmarks *landmarks; /* of its only batch; or NULL */
    int64_t landmarked;     /* the sample that they come from */
} QcBench;

QcBench qc_bench_new(const QcCheck *check, const QcGauge *gauge);
void qc_bench_clear(QcBench *bench);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcBench, qc_bench_clear)
void qc_bench_add(QcBench *bench, const QcFrame *floats, const QcBatch *batch);
const QcCulprits *qc_bench_culprits(QcBench *bench);
char *qc_bench_text(const QcBench *bench); /* "the 2 replayed samples" */
int qc_bench_budget(const QcBench *bench); /* how many trials a run may spend on one question */

/* The outputs among the `values` of a graph that has the subject's, as reals in the reference's order and
 * layout. With NULL for a run that failed, each is NULL. */
QcFrame *qc_subject_outputs(const QcCheck *check, const QcGraph *graph, const QcFrame *values);

/* The sums by part, which stay empty if the graph cannot run; free them with g_free. The first holds the
 * subject against the float model. The second holds it against itself with every culprit undone, so that it
 * shows the `kept` ones alone, and no fault beside them. */
QcPartSums *qc_bench_undo(QcBench *bench, const bool *undone);
QcPartSums *qc_bench_alone(QcBench *bench, const bool *kept);

typedef struct {
    int culprit;
    double loss; /* with it alone */
} QcSuspect;

/* Up to `wanted` QcSuspect, the worst for that part first (rank.c). */
GArray *qc_bench_rank(QcBench *bench, int part, int wanted);
