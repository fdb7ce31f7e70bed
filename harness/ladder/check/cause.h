/* The causes that a finding can have. Each is defined beside the detector that observes it. */
#pragma once

#include "reports/store/result.h"

/* What sort of thing was seen. Only the verdict knows how grave each sort is. */
typedef enum {
    QC_MISTAKE,   /* a change of structure, a known mistake that fits, or a broken bound */
    QC_LATENT,    /* a mistake that shows only once a runtime fuses the node */
    QC_REROUNDED, /* weights at one of their two nearest steps, or biases that moved with no pattern */
    QC_MOVED,     /* weights that moved with no pattern */
    QC_CHOICE,    /* a legal range or scale, and what it costs */
    QC_REMARK,    /* worth knowing, and no fault of this run's arithmetic */
    QC_QUALITY,   /* how good an output is */
} QcKind;

typedef struct {
    const char *id;
    const char *stage;
    QcKind kind;             /* as a rule */
    const char *summary;     /* one line */
    const char *explanation; /* what it means, and how it is told from its neighbours */
    const char *help;        /* unless the detector knows better */
} QcCause;

extern const QcCause QC_QCONFIG_CONFLICT, QC_FUSION_MISSED, QC_QCONFIG_UNUSED, QC_NOT_QUANTIZED,
    QC_VACUOUS_CHECK, QC_BIAS_MISMATCH, QC_WEIGHT_FACTOR, QC_WEIGHT_LAYOUT, QC_ACTIVATION_CHANGED,
    QC_ATTRIBUTE_CHANGED, QC_INPUT_MISWIRED, QC_APPROXIMATION, QC_WEIGHT_QPARAMS, QC_BIAS_SCALE,
    QC_BIAS_OVERFLOW, QC_QPARAMS_MISMATCH, QC_UNCALIBRATED, QC_RANGE_CLIPPED, QC_RANGE_WASTED,
    QC_WEIGHT_COLLAPSE, QC_ACCUMULATOR_SATURATION, QC_PADDING_VALUE, QC_WRAPAROUND, QC_ROUNDING_MODE,
    QC_REDUCED_PRECISION, QC_NON_FINITE, QC_UNEXPLAINED, QC_UNCHECKED;
