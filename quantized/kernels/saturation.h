/* What x86 without VNNI does to a uint8 by int8 layer: it adds products in pairs, and each pair saturates
 * at 16 bits. Computed on any host. An int8 input counts as uint8, moved up by 128. */
#pragma once

#include "reference/kernels/base/layer.h"

/* Which products share a pair. */
typedef enum {
    QC_PAIRS_FLATTENED,  /* neighbours in (taps, input channel) order, padded with the zero point: ONNX
                          * Runtime */
    QC_PAIRS_BY_CHANNEL, /* neighbouring input channels of one tap, with padding left out: oneDNN */
    QC_PAIRS_COUNT,
} QcPairOrder;

typedef struct QcSaturation QcSaturation;

/* NULL if the layer is of other dtypes, or its weights cannot saturate in any order. Borrows the layer's
 * body. */
QcSaturation *qc_saturation_new(const QcLayer *layer);
void qc_saturation_free(QcSaturation *saturation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSaturation, qc_saturation_free)

/* What saturation adds to the output of the layer's core operator, in real units, as float64 of that
 * output's shape. NULL if no pair saturates on this input. Costs a small part of the layer's own time. */
QcTensor *qc_saturation_error(QcSaturation *saturation, const QcTensor *input, QcPairOrder order);

/* For an unknown order: the range, in real units, by which saturation could move one output element. */
void qc_saturation_bounds(const QcSaturation *saturation, const QcTensor *input, size_t index, double *lowest,
                          double *highest);
