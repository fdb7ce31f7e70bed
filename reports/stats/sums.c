#include "reports/stats/sums.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#include "reference/tensor/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef double Doubles __attribute__((vector_size(32)));
typedef int32_t Integers __attribute__((vector_size(16)));
typedef int64_t Bits __attribute__((vector_size(32)));
enum { LANES = QC_SUM_LANES };

typedef struct {
    Doubles signal, noise, reference_sum, error_sum, other_squares, worst;
} LaneSums;

#define INLINE static inline __attribute__((always_inline))

INLINE void add_lanes(LaneSums *sums, const Doubles *expected, const Doubles *real) {
    Doubles error = *real - *expected, size = (Doubles)((Bits)error & INT64_MAX);
    Bits larger = size > sums->worst;
    sums->signal += *expected * *expected;
    sums->noise += error * error;
    sums->reference_sum += *expected;
    sums->error_sum += error;
    sums->other_squares += *real * *real;
    sums->worst = (Doubles)(((Bits)size & larger) | ((Bits)sums->worst & ~larger));
}

INLINE void add_floats(LaneSums *sums, const float *a, const float *b) {
    add_lanes(sums, &(Doubles){a[0], a[1], a[2], a[3]}, &(Doubles){b[0], b[1], b[2], b[3]});
}

INLINE QcSums join_lanes(const LaneSums *lanes) {
    QcSums sums = {0};
    for (int i = 0; i < LANES; i++)
        sums = (QcSums){sums.signal + lanes->signal[i],
                        sums.noise + lanes->noise[i],
                        sums.reference_sum + lanes->reference_sum[i],
                        sums.error_sum + lanes->error_sum[i],
                        sums.other_squares + lanes->other_squares[i],
                        MAX(sums.max_abs_error, lanes->worst[i])};
    return sums;
}

/* The operands are doubles, or with `as_stored` floats and bytes; inlining makes one loop of each. The lanes
 * are spelled out, as the compiler's own reductions over bytes keep their sums in memory. */
INLINE QcSums sum_either(const void *reference, const void *other, bool as_stored, size_t count, double scale,
                         double zero) {
    LaneSums lanes = {0};
    for (size_t first = 0; first < count; first += LANES) {
        const float *floats = (const float *)reference + first;
        const uint8_t *bytes = (const uint8_t *)other + first;
        Doubles expected = {0}, level = expected + zero;
        if (first + LANES > count) {
            for (size_t i = 0; first + i < count; i++) {
                expected[i] = as_stored ? floats[i] : ((const double *)reference)[first + i];
                level[i] = as_stored ? bytes[i] : ((const double *)other)[first + i];
            }
        } else if (as_stored) {
            expected = (Doubles){floats[0], floats[1], floats[2], floats[3]};
            Integers whole = {bytes[0], bytes[1], bytes[2], bytes[3]};
            level = __builtin_convertvector(whole, Doubles);
        } else {
            memcpy(&expected, (const double *)reference + first, sizeof expected);
            memcpy(&level, (const double *)other + first, sizeof level);
        }
        Doubles real = (level - zero) * scale;
        add_lanes(&lanes, &expected, &real);
    }
    return join_lanes(&lanes);
}

QC_VECTORIZED static QcSums sum_doubles(const double *reference, const double *other, size_t count,
                                        double scale, double zero) {
    return sum_either(reference, other, false, count, scale, zero);
}

QC_VECTORIZED static QcSums sum_bytes(const float *reference, const uint8_t *other, size_t count,
                                      double scale, double zero) {
    return sum_either(reference, other, true, count, scale, zero);
}

QC_VECTORIZED static QcSums sum_floats(const float *reference, const float *other, size_t count) {
    LaneSums lanes = {0};
    size_t whole = count / LANES * LANES;
    for (size_t i = 0; i < whole; i += LANES)
        add_floats(&lanes, reference + i, other + i);
    float tails[2][LANES] = {0};
    for (size_t i = whole; i < count; i++) {
        tails[0][i - whole] = reference[i];
        tails[1][i - whole] = other[i];
    }
    if (whole < count)
        add_floats(&lanes, tails[0], tails[1]);
    return join_lanes(&lanes);
}

QC_VECTORIZED static QcSums sum_rows(const float *reference, const float *other, size_t rows, size_t width,
                                     double *columns) {
    LaneSums all = {0};
    for (size_t column = 0; column < width; column += LANES) {
        LaneSums own = {.other_squares = all.other_squares, .worst = all.worst};
        for (size_t at = column; at < rows * width; at += width)
            add_floats(&own, reference + at, other + at);
        memcpy(columns + column, &own.signal, sizeof(Doubles));
        memcpy(columns + width + column, &own.noise, sizeof(Doubles));
        memcpy(columns + 2 * width + column, &own.reference_sum, sizeof(Doubles));
        memcpy(columns + 3 * width + column, &own.error_sum, sizeof(Doubles));
        all = (LaneSums){
            all.signal + own.signal,       all.noise + own.noise, all.reference_sum + own.reference_sum,
            all.error_sum + own.error_sum, own.other_squares,     own.worst};
    }
    return join_lanes(&all);
}

#ifdef __x86_64__
#define AVX512 __attribute__((target("avx512f,avx512bw,avx512vl")))

enum { WIDE = 8, FLOATS_AHEAD = 1024 };

typedef struct {
    __m512d signal, noise, reference_sum, error_sum, other_squares, worst;
} WideSums;

/* Masks spare the loops a slow tail, which is much of a 7x7 plane. */
static inline __mmask8 live_of(size_t first, size_t count) {
    return first + WIDE <= count ? 0xff : (1U << (count - first)) - 1;
}

AVX512 INLINE __m512d widened(const float *values, __mmask8 live) {
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(live, values));
}

AVX512 INLINE void add_wide(WideSums *sums, __m512d expected, __m512d real) {
    __m512d error = real - expected;
    sums->signal = _mm512_fmadd_pd(expected, expected, sums->signal);
    sums->noise = _mm512_fmadd_pd(error, error, sums->noise);
    sums->reference_sum += expected;
    sums->error_sum += error;
    sums->other_squares = _mm512_fmadd_pd(real, real, sums->other_squares);
    sums->worst = _mm512_max_pd(_mm512_abs_pd(error), sums->worst);
}

AVX512 INLINE QcSums join_wide(const WideSums *sums) {
    return (QcSums){_mm512_reduce_add_pd(sums->signal),        _mm512_reduce_add_pd(sums->noise),
                    _mm512_reduce_add_pd(sums->reference_sum), _mm512_reduce_add_pd(sums->error_sum),
                    _mm512_reduce_add_pd(sums->other_squares), _mm512_reduce_max_pd(sums->worst)};
}

AVX512 static QcSums sum_bytes_with_avx512(const float *reference, const uint8_t *other, size_t count,
                                           double scale, double zero) {
    WideSums sums = {0};
    for (size_t first = 0; first < count; first += WIDE) {
        __mmask8 live = live_of(first, count);
        __m512d level = _mm512_cvtepi32_pd(_mm256_cvtepu8_epi32(_mm_maskz_loadu_epi8(live, other + first)));
        add_wide(&sums, widened(reference + first, live),
                 _mm512_maskz_mul_pd(live, level - zero, _mm512_set1_pd(scale)));
    }
    return join_wide(&sums);
}

AVX512 static QcSums sum_floats_with_avx512(const float *reference, const float *other, size_t count) {
    WideSums sums = {0};
    size_t first = 0;
    for (; first + 2 * (size_t)WIDE <= count; first += 2 * (size_t)WIDE) {
        __builtin_prefetch(reference + first + FLOATS_AHEAD);
        __builtin_prefetch(other + first + FLOATS_AHEAD);
        add_wide(&sums, widened(reference + first, 0xff), widened(other + first, 0xff));
        add_wide(&sums, widened(reference + first + WIDE, 0xff), widened(other + first + WIDE, 0xff));
    }
    for (; first < count; first += WIDE)
        add_wide(&sums, widened(reference + first, live_of(first, count)),
                 widened(other + first, live_of(first, count)));
    return join_wide(&sums);
}

AVX512 static QcSums sum_rows_with_avx512(const float *reference, const float *other, size_t rows,
                                          size_t width, double *columns) {
    WideSums all = {0};
    size_t ahead = rows * width; /* the next rows, in order: no CPU foresees a walk down columns */
    for (size_t column = 0; column < width; column += WIDE) {
        WideSums own = {.other_squares = all.other_squares, .worst = all.worst};
        __mmask8 live = live_of(column, width);
        for (size_t at = column; at < rows * width; at += width, ahead += WIDE) {
            __builtin_prefetch(reference + ahead, 0, 2);
            __builtin_prefetch(other + ahead, 0, 2);
            add_wide(&own, widened(reference + at, live), widened(other + at, live));
        }
        _mm512_mask_storeu_pd(columns + column, live, own.signal);
        _mm512_mask_storeu_pd(columns + width + column, live, own.noise);
        _mm512_mask_storeu_pd(columns + 2 * width + column, live, own.reference_sum);
        _mm512_mask_storeu_pd(columns + 3 * width + column, live, own.error_sum);
        all = (WideSums){
            all.signal + own.signal,       all.noise + own.noise, all.reference_sum + own.reference_sum,
            all.error_sum + own.error_sum, own.other_squares,     own.worst};
    }
    return join_wide(&all);
}
#endif

QcSums qc_sum_doubles(const double *reference, const double *other, size_t count, double scale, double zero) {
    return sum_doubles(reference, other, count, scale, zero);
}

const QcSummers *qc_fastest_summers(void) {
    static const QcSummers PORTABLE = {sum_bytes, sum_floats, sum_rows};
#ifdef __x86_64__
    static const QcSummers WITH_AVX512 = {sum_bytes_with_avx512, sum_floats_with_avx512,
                                          sum_rows_with_avx512};
    if (qc_cpu_vectors() == QC_AVX512)
        return &WITH_AVX512;
#endif
    return &PORTABLE;
}
