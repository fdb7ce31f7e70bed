/* Scalar functions without branches or calls, so that loops over them vectorise. NaN gives NaN. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

/* GCC does not otherwise inline into a function that is compiled for another instruction set. */
#define QC_INLINE static inline __attribute__((always_inline))

QC_INLINE double qc_max(double a, double b) {
    return a > b || a != a ? a : b;
}

QC_INLINE double qc_min(double a, double b) {
    return a < b || a != a ? a : b;
}

/* 2^n for a whole n from -1022 to 1023: the sum leaves the biased exponent in the lowest bits. */
QC_INLINE double qc_power_of_two(double n) {
    union {
        double real;
        uint64_t bits;
    } value = {n + (0x1p52 + 1023)};
    value.bits <<= 52;
    return value.real;
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2, where Taylor's series to r^13 is exact to double rounding. */
QC_INLINE double qc_exp(double x) {
    const double ln2_high = 0x1.62e42fp-1, ln2_low = 0x1.df473de6af279p-26;
    x = qc_min(qc_max(x, -750), 750);
    double n = rint(x * M_LOG2E), r = x - n * ln2_high - n * ln2_low, r2 = r * r, r4 = r2 * r2;
    double low = 1. / 2 + r * (1. / 6) + r2 * (1. / 24 + r * (1. / 120));
    double middle = 1. / 720 + r * (1. / 5040) + r2 * (1. / 40320 + r * (1. / 362880));
    double high = 1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600 + r * (1. / 6227020800));
    double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    double half = rint(n / 2); /* in two factors, 2^n reaches the subnormals and infinity */
    return series * qc_power_of_two(half) * qc_power_of_two(n - half);
}

QC_INLINE double qc_sigmoid(double x) {
    return 1 / (1 + qc_exp(-x));
}
