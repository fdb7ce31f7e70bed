#pragma once

#include "harness/ladder/check/check.h"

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

/* Every value of the step's body, in double, as a kernel with that quirk would have it. NULL if
 * the quirk cannot touch this step. */
QcFrame *qc_quirk_replay(const QcStep *step, const QcFrame *inputs, QcQuirk quirk);
/* ONNX does not say how a Resize of integers rounds, and ONNX Runtime's truncates. */
bool qc_quirk_is_legal(const QcStep *step, QcQuirk quirk);
/* Reports a quirk of a step, which a replay has confirmed. In a recording, a legal one is a remark. */
QcObservation *qc_quirk_report(QcCheck *check, QcNodeCheck *node, const QcStep *step, QcQuirk quirk);
/* What the quantizer that wrote a value was given, if it has one fixed scale; else the value itself. In
 * double. */
QcTensor *qc_unrounded(const QcGraph *body, const QcFrame *values, int value);
