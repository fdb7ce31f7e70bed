/* The faults, by the moment at which they strike. */
#pragma once

#include "harness/subject/inject.h"

typedef bool QcPlant(const QcSite *site);

/* fused.c */
QcPlant qc_plant_conflicting_qconfig, qc_plant_dropped_bias, qc_plant_doubled_bias, qc_plant_shifted_bias,
    qc_plant_wrong_epsilon, qc_plant_double_fold, qc_plant_wrong_fold_axis, qc_plant_scaled_weights,
    qc_plant_transposed_weights, qc_plant_flipped_kernel, qc_plant_nan_weight, qc_plant_garbled_weights,
    qc_plant_dropped_activation, qc_plant_dropped_slope, qc_plant_lowered_limit, qc_plant_shifted_pads,
    qc_plant_other_pooling, qc_plant_swapped_operands, qc_plant_miswired_input;
/* quantized.c */
QcPlant qc_plant_float_layer, qc_plant_skipped_observer, qc_plant_narrow_range, qc_plant_wide_range,
    qc_plant_weight_scale, qc_plant_weight_zero_point, qc_plant_weight_axis, qc_plant_collapsed_weights,
    qc_plant_bias_scale, qc_plant_bias_overflow, qc_plant_reader_zero_point, qc_plant_reader_scale;
/* kernels.c */
QcPlant qc_plant_saturation, qc_plant_zero_padding, qc_plant_wraparound, qc_plant_truncation;

QcNode *qc_site_find(const QcSite *site, const char *ops); /* its first node that is one of these; or NULL */
QcNode *qc_site_layer(const QcSite *site);                 /* its weighted node; or NULL */
int *qc_site_bias(const QcSite *site); /* the operand that holds the layer's bias; or NULL */
/* Puts a private copy of the constant in that operand, and lends it for editing. */
QcTensor *qc_site_edit(const QcSite *site, int *operand);
void qc_multiply_tensor(QcTensor *tensor, double factor);
