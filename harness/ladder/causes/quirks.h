/* Known ways in which kernels depart from exact arithmetic, as edits. */
#pragma once

#include "harness/ladder/edits/edit.h"

/* Mistakes of integer kernels (quirks.c), and cheaper formulas (approximation.c). */
extern const QcEditKind QC_QUIRKS[], QC_APPROXIMATIONS[];

/* Every value of the step's body, in double. NULL if it cannot run, or the edit cannot touch it. */
QcFrame *qc_quirk_replay(const QcStep *step, const QcFrame *inputs, const QcEdit *edit, QcStory *story);
QcFrame *qc_exact_replay(const QcStep *step, const QcFrame *inputs);
/* ONNX does not say how a Resize of integers rounds, and ONNX Runtime's truncates. */
bool qc_quirk_is_legal(const QcStep *step, const QcCause *cause);
/* Reports an edit of a step, which a replay has confirmed. In a recording, a legal one is a remark. */
QcObservation *qc_quirk_report(QcCheck *check, QcNodeCheck *node, const QcStep *step, const QcStory *story);
extern const QcStory QC_SATURATED;
/* What the quantizer that wrote a value was given, if it has one fixed scale; else the value itself. In
 * double. */
QcTensor *qc_unrounded(const QcGraph *body, const QcFrame *values, int value);

/* Each variant runs a step in a float format that is coarser than the working one (precision.c). */
extern const QcEditKind QC_EMULATIONS;
const QcFormat *qc_emulated_format(int variant);
