/* The steps that lead to a recorded tensor, and the replays by which an edit is tried on them. */
#pragma once

#include "harness/ladder/causes/quirks.h"
#include "harness/ladder/recorded/taps.h"

/* One sample, or a batch that cannot be cut. */
typedef struct {
    QcFrame *values[2]; /* without an edit: exact, and smooth once that is needed */
    QcTensor *recorded; /* in double */
    double apart;

    /* Of the step that was edited last, without the edit. */
    int step;
    QcFrame *inner[2];
    GArray *earlier;
} QcSpecimen;

typedef struct {
    QcRecorded *recorded;
    const QcTap *tap;
    int n_steps;
    const QcStep **steps;
    QcAffine **folds;
    bool quantizes;
    const QcFormat *format; /* the coarsest float that the file itself has here */

    GPtrArray *samples; /* the worst first */
    /* Sums over those, in steps for integers. `rounding` is what float arithmetic may add to `apart`. */
    double apart, signal, rounding, elements, differing;
} QcStretch;

QcStretch *qc_stretch_new(QcRecorded *recorded, const QcTap *tap); /* witness.c */
void qc_stretch_free(QcStretch *stretch);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcStretch, qc_stretch_free)
const QcFormat *qc_tap_format(const QcRecorded *recorded, const QcTap *tap);
double qc_rounding_energy(const QcFormat *format, double signal);
/* A squared difference, of which there is none between masks or NaNs, and an infinite one from a number. */
double qc_gap(double ours, double theirs);
double qc_gaps(const QcTensor *ours, const QcTensor *theirs); /* of any dtypes; either may be NULL */

/* Where an edit is tried, other than at one step. A host often quantizes the inputs, and a device does the
 * rest. */
enum { QC_EVERY_STEP = -1, QC_EVERY_KERNEL = -2, QC_EVERY_LAYER = -3 };

typedef struct {
    QcEdit edit;
    int scope;

    QcStory story; /* with no cause until the edit has applied */
    int blamed;    /* the first step that it changed beyond ties; one at which it is legal only if there is no
                      other */
    bool changed;
    bool beyond_layers; /* it changed a step that is no layer */
    double reach;       /* how many steps it moved an integer at most, where it applied */
    double left;        /* of the stretch's `apart` */
} QcHypothesis;

/* hypothesis.c */
QcHypothesis qc_hypothesis(QcEdit edit, int scope);
bool qc_stretch_run(const QcStretch *stretch, QcFrame *values, bool smooth); /* runs the steps, unedited */
QcTensor *qc_hypothesis_output(const QcStretch *stretch, QcSpecimen *sample,
                               QcHypothesis *guess);                                  /* in double; or NULL */
void qc_hypothesis_measure(const QcStretch *stretch, QcHypothesis *guess);            /* sets `left` */
QcNodeCheck *qc_hypothesis_node(const QcStretch *stretch, const QcHypothesis *guess); /* the blamed one */

/* Moves the guess's numbers to where they fit the first samples best; false if that costs too much
 * (fit.c). */
bool qc_fit(const QcStretch *stretch, const QcHypothesis *guess, double *numbers, guint samples);

/* The best edit that leaves no more than rounding, and `noise` (search.c). */
typedef struct {
    QcHypothesis guess; /* blames QC_NONE if there is none */
    QcNodeCheck *rival; /* another node, at which an edit fits as well; or NULL */
    bool cut_short;
} QcSearch;
QcSearch qc_search_shape(const QcStretch *stretch);
QcSearch qc_search(const QcStretch *stretch, double noise, bool wrong); /* if not surely, it may try fewer */

/* How a runtime's float format compares with the recording (formats.c). */
typedef struct {
    QcHypothesis best;
    double correlation; /* of its errors with the recording's; 0 if they are of another size */
    double noise;       /* that the format allows */
    bool holds;         /* the recording is within its bounds */
} QcEmulation;
QcEmulation qc_emulate(const QcStretch *stretch, const QcFormat *format);
bool qc_fits_format(const QcStretch *stretch,
                    const QcFormat *format); /* the recorded numbers have no more bits */
