/* The inner loops of the error statistics, in double, for each form in which a tensor may be stored. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { QC_SUM_LANES = 4 };

typedef struct {
    double signal, noise, reference_sum, error_sum, other_squares, max_abs_error;
} QcSums;

/* The other's reals are (level - zero) * scale. */
QcSums qc_sum_doubles(const double *reference, const double *other, size_t count, double scale, double zero);

typedef struct {
    QcSums (*bytes)(const float *reference, const uint8_t *other, size_t count, double scale, double zero);
    QcSums (*floats)(const float *reference, const float *other, size_t count);
    /* Whole rows, a multiple of QC_SUM_LANES wide, with their channels along them. `columns` receives four
     * arrays of sums, in the order of QcErrorStats. */
    QcSums (*rows)(const float *reference, const float *other, size_t rows, size_t width, double *columns);
} QcSummers;

const QcSummers *qc_fastest_summers(void);
