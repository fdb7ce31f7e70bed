/* The kernel rung: a real kernel's output, against exact arithmetic on the same inputs. */
#pragma once

#include "harness/check.h"

/* Known ways in which kernels depart from exact arithmetic. */
typedef enum {
    QC_QUIRK_NONE,
    QC_QUIRK_SATURATE_FLATTENED,
    QC_QUIRK_SATURATE_BY_CHANNEL,
    QC_QUIRK_PAD_WITH_ZERO,
    QC_QUIRK_WRAP,
    QC_QUIRK_ROUND_DOWN,
    QC_QUIRK_ROUND_UP,
    QC_QUIRK_ROUND_TO_ZERO,
    QC_QUIRK_COUNT,
} QcQuirk;

/* Every value of the step's body, in double, as a kernel with that quirk would have it (quirks.c). NULL if
 * the quirk cannot touch this step. */
QcFrame *qc_quirk_replay(const QcStep *step, const QcFrame *inputs, QcQuirk quirk);
/* ONNX does not say how a Resize of integers rounds, and ONNX Runtime's truncates. */
bool qc_quirk_is_legal(const QcStep *step, QcQuirk quirk);
/* Reports a quirk of a step, which a replay has confirmed. In a recording, a legal one is a warning. */
QcFinding *qc_quirk_report(QcCheck *check, QcNodeCheck *node, const QcStep *step, QcQuirk quirk);
/* What the quantizer that wrote a value was given, if it has one fixed scale; else the value itself. In
 * double. */
QcTensor *qc_unrounded(const QcGraph *body, const QcFrame *values, int value);

typedef struct {
    const QcStep *step;
    const QcFrame *inputs;
    int output; /* which of the step's */
    const QcTensor *actual;
    bool recorded; /* by a runtime that may use fixed point, tables or float16 */
} QcKernelCase;

/* Whether a quantized output differs from `exact`, the replay without a quirk, only in how ties fell. */
bool qc_differs_only_at_ties(const QcKernelCase *subject, const QcFrame *exact);
/* `exact` is the replay without a quirk. Says whether the output is within its bound. */
bool qc_judge_kernel(QcCheck *check, QcNodeCheck *node, const QcKernelCase *subject, const QcFrame *exact);
