/* How far float rounding can move a number. Tools work in float32, and store in a format that may be
 * coarser. */
#pragma once

#include <math.h>

#include "reference/tensor/format.h"

#define QC_WORKING_FORMAT qc_format(QC_F32)

/* Relative to its size, after so many roundings in the working format, or so many in the stored one. */
static inline double qc_rounding_share(const QcFormat *stored, double working, double storing) {
    return fmax(working * QC_WORKING_FORMAT->epsilon, storing * stored->epsilon);
}

/* That of equal arithmetic on constants that were each rounded once, through a chain of a few operators. */
static inline double qc_result_share(const QcFormat *stored) {
    return qc_rounding_share(stored, 32, 4);
}

/* Near 0, where denormals of the working format may be flushed, and the stored one has so many even steps. */
static inline double qc_rounding_floor(const QcFormat *stored, double steps) {
    return fmax(QC_WORKING_FORMAT->smallest / QC_WORKING_FORMAT->epsilon,
                stored->epsilon > 0 ? steps * stored->smallest : 0);
}
