/* Sliding windows: what convolutions and pools share. */
#pragma once

#include "reference/ops/convolution.h"
#include "reference/ops/op.h"

/* A pool's geometry, as a convolution with one channel per group. Unknown sizes give unknown outputs. */
bool qc_pool_of(const QcNode *node, QcShape input, QcConvolution *geometry, GError **error);

static inline int64_t qc_volume(const int64_t sizes[3]) {
    return sizes[0] * sizes[1] * sizes[2];
}

/* For a positive divisor. */
static inline int64_t qc_divide_down(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t qc_divide_up(int64_t a, int64_t b) {
    return -qc_divide_down(-a, b);
}
