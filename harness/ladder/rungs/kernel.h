/* The kernel rung: a real kernel's output, against exact arithmetic on the same inputs. */
#pragma once

#include "harness/ladder/causes/quirks.h"

typedef struct {
    const QcStep *step;
    const QcFrame *inputs;
    int output; /* which of the step's */
    const QcTensor *actual;
    bool recorded; /* by a runtime that may use fixed point, tables or float16 */
} QcKernelCase;

/* Whether a quantized output differs from `exact`, the replay without a quirk, only in how ties fell. */
bool qc_differs_only_at_ties(const QcKernelCase *subject, const QcFrame *exact);
/* `exact` is the replay without a quirk. */
void qc_judge_kernel(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact);
/* The same, but a fault that no quirk gives exactly is left unreported, and the answer is false. */
bool qc_try_kernel(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact);
/* What a device may add, in steps, by class of operator. A layer's accumulator is exact, so it gets nothing.
 */
double qc_device_allowance(const QcThreshold *policy, const QcGraph *body);
