/* `qcheck hunt`: holds a runtime against exact arithmetic on random graphs, and writes a test case for each
 * distinct fault. */
#pragma once

#include <stdio.h>

#include "harness/subject/runtimes/runtime.h"

typedef struct {
    uint64_t seed;
    double seconds; /* it ends at whichever limit comes first; either may be infinite */
    double graphs;
    const char *out;
} QcHuntPlan;

typedef struct {
    int64_t right, wrong;
    int64_t unsupported; /* refused even with no optimizations */
    int64_t unjudged;    /* rounding could give nearly anything */
    int faults;          /* the distinct ones among the wrong graphs */
} QcHuntTally;

/* Prints each fault as it is written, and then the tally. What is written stays, whatever happens later. */
bool qc_hunt(QcRuntime *runtime, QcHuntPlan plan, FILE *stream, QcHuntTally *tally, GError **error);
