/* The running histogram behind the histogram and percentile observers, and the ranges chosen from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define QC_OBSERVER_BINS 2048

typedef struct {
    float low, high;
} QcRange;

/* Zeroed, it is empty. While its range is a single point, the first bin holds everything. */
typedef struct {
    bool used;
    QcRange range;
    float counts[QC_OBSERVER_BINS];
} QcValueHistogram;

/* `range` is that of the finite values; the others are not counted. The bins widen to take it in. */
void qc_value_histogram_add(QcValueHistogram *histogram, const float *values, size_t count, QcRange range);
/* Narrows the range for as long as the squared error of 256 levels falls. */
QcRange qc_value_histogram_least_error(const QcValueHistogram *histogram);
/* Leaves out 100 - `percentile` per cent of the values at each end. */
QcRange qc_value_histogram_percentile(const QcValueHistogram *histogram, double percentile);
