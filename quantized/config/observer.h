/* Observers watch tensors during calibration and choose qparams, by PyTorch's formulas. Values that are not
 * finite are left out. Memory does not grow with the number of samples. */
#pragma once

#include "quantized/config/qconfig.h"
#include "reference/graph/qparams.h"

typedef struct QcObserver QcObserver;

QcObserver *qc_observer_new(const QcScheme *scheme);
void qc_observer_free(QcObserver *observer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcObserver, qc_observer_free)

const QcScheme *qc_observer_scheme(const QcObserver *observer);
void qc_observer_see(QcObserver *observer, const QcTensor *tensor);
/* Whether it saw an infinity, or a magnitude above 1e30, as attention masks hold. */
bool qc_observer_saw_mask(const QcObserver *observer);
/* The scale is a float32. Having seen nothing it is 1, with a zero point of 0. */
QcQparams qc_observer_qparams(const QcObserver *observer);

/* Qparams for a weight: float32 scales and zero points of the scheme's dtype, as scalars, or with a
 * per-channel scheme one for each slice of `axis`. */
void qc_weight_qparams(const QcScheme *scheme, const QcTensor *weight, int axis, QcTensor **scale,
                       QcTensor **zero_point);
/* Rounds a weight with those, and clamps it to the scheme's bits. */
QcTensor *qc_weight_quantize(const QcScheme *scheme, const QcTensor *weight, int axis, const QcTensor *scale,
                             const QcTensor *zero_point);
