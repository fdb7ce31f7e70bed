/* The inside of a recording's check. */
#pragma once

#include "harness/ladder/recorded.h"

/* One recorded tensor. */
typedef struct {
    const char *name;  /* in the recording */
    int value;         /* in the replayed graph */
    QcQparams reading; /* by which real numbers in the recording become that value's integers */
    QcNodeCheck *node;
    int twin;  /* the reference's value, or QC_NONE */
    int depth; /* steps that round, between it and the recorded tensors behind it; 0 for its own step alone */
    QcTensor *raw; /* in this batch, as recorded */

    /* Of a stretch: both against the float run, and the batch in which they lie furthest apart. */
    QcErrorStats recorded, exact;
    double apart;
    QcFrame *witness; /* the inputs of the stretch, and then the recorded tensor */
} QcTap;

struct QcRecorded {
    QcCheck *check;
    QcGraph *graph; /* lowered so that every recorded tensor is the output of a step */
    QcPlan *plan;
    GArray *taps;
    int *tap_of_value, *tap_of_node;
    bool *replaced; /* by value: the recording's tensor takes the place of the computed one */
};

bool qc_taps_bind(QcRecorded *recorded, GError **error); /* taps.c */
QcNodeCheck *qc_recorded_node_of(const QcRecorded *recorded, int value);
void qc_judge_stretch(const QcRecorded *recorded, const QcTap *tap); /* stretch.c */
