/* What one sample of a job costs, as far as the shapes tell before anything has run. */
#pragma once

#include "harness/data.h"

typedef struct {
    double *elements; /* by value of the model; 0 where only a run can tell */
    double largest;   /* of those that a node computes */
    /* Its matrix products take so long that the costly steps, pairing, replay and blame, make do with less:
     * one sample, some of its rows, or its first tokens. */
    bool is_heavy;
} QcWorkload;

QcWorkload qc_workload_of(const QcGraph *model, const QcBatch *batch);
double qc_workload_elements(const QcWorkload *workload, const QcGraph *model, const char *tensor);

enum { QC_BRIEF_TOKENS = 24 };
/* The inputs with only their first real tokens; NULL unless they have more, and the model takes any
 * number. */
QcFrame *qc_first_tokens(const QcGraph *model, const QcFrame *inputs);
