/* One node on one batch, and the replays by which the rungs test a hypothesis. All tensors are float64. */
#pragma once

#include "harness/ladder/bounds/rounding.h"
#include "harness/ladder/check/check.h"

typedef struct {
    QcCheck *check;
    QcNodeCheck *node;
    const QcFrame *floats; /* the reference's values */
    QcTensor *expected;    /* the source nodes' output */
    double typical;        /* its mean magnitude */
} QcProbe;

/* Runs one of the node's graphs in double on the reference's tensors. NULL if it cannot run. */
QcTensor *qc_replay(const QcProbe *probe, const QcGraph *graph, GError **error);
QcFrame *qc_replay_values(const QcProbe *probe, const QcGraph *graph); /* the same, keeping every value */

/* Outside this range, the output quantizer makes all values alike. */
typedef struct {
    double low, high;
} QcWindow;
QcWindow qc_window_of(QcQparams qparams);

typedef struct {
    bool agrees;             /* to float rounding, in every element */
    double energy;           /* infinite if the shapes differ */
    double largest, allowed; /* at the worst element */
} QcResidual;

/* `format` is the coarsest float among the graph's constants. */
QcResidual qc_residual(const QcProbe *probe, const QcTensor *actual, QcWindow window, const QcFormat *format);

/* Sums skip what is not finite, and magnitudes as large as a mask's. */
double qc_energy(const QcTensor *tensor);
double qc_distance(const QcTensor *a, const QcTensor *b); /* the sum of squared differences */
double qc_mean_magnitude(const QcTensor *tensor);
QcTensor *qc_clamp(const QcTensor *tensor, double low, double high);
void qc_sort_values(double *values, size_t count);

/* Adds "<remedy> removes 99.9% of the error". */
void qc_finding_confirm(QcFinding *finding, const char *remedy, double before, double after);
