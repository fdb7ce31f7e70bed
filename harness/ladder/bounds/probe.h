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
    bool made_up;          /* `floats` is from qc_probe_inputs */
    const GArray *rows;    /* if only these of its rows are in `floats`; else NULL */
} QcProbe;

/* Replays the source, and sets `expected` and `typical`. */
bool qc_probe_begin(QcProbe *probe, GError **error);
void qc_probe_clear(QcProbe *probe);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcProbe, qc_probe_clear)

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

/* Adds the error of `to` against `from`, by channel, as the output quantizer would let it through. */
void qc_add_error(QcErrorStats *stats, const QcProbe *probe, const QcTensor *from, const QcTensor *to,
                  QcWindow window);

/* Sums skip what is not finite, and magnitudes as large as a mask's. */
double qc_energy(const QcTensor *tensor);
double qc_distance(const QcTensor *a, const QcTensor *b); /* the sum of squared differences */
double qc_mean_magnitude(const QcTensor *tensor);
QcTensor *qc_pick_rows(const QcTensor *tensor,
                       const GArray *rows); /* of any dtype; along the last axis but one */
QcTensor *qc_clamp(const QcTensor *tensor, double low, double high);

/* The reference's values, with this node's inputs replaced by made-up ones that span all that each can hold,
 * past every limit and threshold of the two graphs (probe_inputs.c). */
QcFrame *qc_probe_inputs(const QcProbe *probe, const QcGraph *form);
/* Whether a Sqrt reads it. What is added to such a value is a spelled-out norm's epsilon. */
bool qc_is_under_a_root(const QcGraph *graph, int value);
