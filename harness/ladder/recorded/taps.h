/* The inside of a recording's check. */
#pragma once

#include "harness/ladder/recorded.h"

/* A batch in which a recorded tensor differs from exact arithmetic. */
typedef struct {
    QcFrame
        *values; /* of the replayed graph: what the stretch reads, and what it gives in exact arithmetic */
    QcTensor *recorded;
    double apart;
} QcDeparture;

/* One recorded tensor. */
typedef struct {
    const char *name;  /* in the recording */
    int value;         /* in the replayed graph */
    QcQparams reading; /* by which real numbers in the recording become that value's integers */
    QcNodeCheck *node;
    int twin;  /* the reference's value, or QC_NONE */
    int depth; /* steps that round, between it and the recorded tensors behind it; 0 for its own step alone */
    QcTensor *raw; /* in this batch, as recorded */

    GArray *steps;                /* its stretch: those of the plan that lead here from recorded tensors */
    GArray *witnesses;            /* the batches that lie furthest apart, the worst first */
    QcErrorStats recorded, exact; /* with a depth: both against the float run */
    QcDeparture failure;          /* with none: the first batch that broke the kernel's bound */
} QcTap;

struct QcRecorded {
    QcCheck *check;
    QcGraph *graph; /* lowered so that every recorded tensor is the output of a step */
    QcPlan *plan;
    GArray *taps;
    int *tap_of_value, *tap_of_node;
    bool *replaced;            /* by value: the recording's tensor takes the place of the computed one */
    bool *is_data;             /* by value */
    int comparable_steps;      /* those before the runtime went on in another shape */
    const QcFormat *precision; /* in which the runtime computes floats, as declared or found; or NULL */
    double work_left;          /* for replays, in about nanoseconds, but the same on every machine */
};

bool qc_taps_bind(QcRecorded *recorded, GError **error); /* taps.c */
QcNodeCheck *qc_recorded_node_of(const QcRecorded *recorded, int value);
/* Keeps the batch if it is among the worst (witness.c). `values` has the tap's tensor as computed. */
void qc_tap_witness(const QcRecorded *recorded, QcTap *tap, const QcFrame *values, const QcTensor *actual);
QcDeparture qc_departure_of(const QcRecorded *recorded, QcTap *tap, const QcFrame *values,
                            const QcTensor *actual);
void qc_departure_clear(void *witness);
void qc_judge_taps(QcRecorded *recorded); /* judge.c */
/* Reports an edit that gives the tap's witness, which has another shape than the model's; or says that none
 * does. */
bool qc_judge_shape(QcRecorded *recorded, const QcTap *tap);
