#include "reference/ops/strip_kernel.h"

#include <string.h>

#include "reference/tensor/simd.h"

static void multiply_portably(int64_t depth, const double *strip, const double *panels, int64_t count,
                              double *sums) {
    for (; count > 0; count--, panels += depth * PANEL, sums += PANEL)
        for (int i = 0; i < STRIP; i++) {
            double row[PANEL];
            memcpy(row, sums + i * TILE_COLUMNS, sizeof row);
            for (int64_t k = 0; k < depth; k++)
#pragma GCC unroll 8
                for (int j = 0; j < PANEL; j++)
                    row[j] += strip[i * DEPTH + k] * panels[k * PANEL + j];
            memcpy(sums + i * TILE_COLUMNS, row, sizeof row);
        }
}

#ifdef __x86_64__
#include <immintrin.h>

#define EACH_ROW(STEP) STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5)
#define LOAD(i)                                                                                              \
    __m256d left##i = _mm256_loadu_pd(sums + (i)*TILE_COLUMNS);                                              \
    __m256d right##i = _mm256_loadu_pd(sums + (i)*TILE_COLUMNS + 4);
#define ACCUMULATE(i)                                                                                        \
    left##i = _mm256_fmadd_pd(_mm256_set1_pd(strip[(i)*DEPTH + k]), left, left##i);                          \
    right##i = _mm256_fmadd_pd(_mm256_set1_pd(strip[(i)*DEPTH + k]), right, right##i);
#define STORE(i)                                                                                             \
    _mm256_storeu_pd(sums + (i)*TILE_COLUMNS, left##i);                                                      \
    _mm256_storeu_pd(sums + (i)*TILE_COLUMNS + 4, right##i);

__attribute__((target("avx2,fma"))) static void
multiply_with_avx2(int64_t depth, const double *strip, const double *panels, int64_t count, double *sums) {
    for (; count > 0; count--, panels += depth * PANEL, sums += PANEL) {
        EACH_ROW(LOAD)
#pragma GCC unroll 4
        for (int64_t k = 0; k < depth; k++) {
            __m256d left = _mm256_loadu_pd(panels + k * PANEL),
                    right = _mm256_loadu_pd(panels + k * PANEL + 4);
            EACH_ROW(ACCUMULATE)
        }
        EACH_ROW(STORE)
    }
}

enum { MAX_ABREAST = 4 }; /* panels, whose sums fill 24 of AVX-512's registers */

/* Inlined with a constant `abreast`, so that the loops unroll and `rows` stays in registers. */
__attribute__((target("avx512f"), always_inline)) static inline void
multiply_abreast(int64_t depth, const double *strip, const double *panels, int abreast, double *sums) {
    __m512d rows[STRIP][MAX_ABREAST];
#pragma GCC unroll 6
    for (int i = 0; i < STRIP; i++) {
#pragma GCC unroll 4
        for (int p = 0; p < abreast; p++)
            rows[i][p] = _mm512_loadu_pd(sums + i * TILE_COLUMNS + p * PANEL);
    }
    for (int64_t k = 0; k < depth; k++) {
#pragma GCC unroll 6
        for (int i = 0; i < STRIP; i++)
#pragma GCC unroll 4
            for (int p = 0; p < abreast; p++)
                rows[i][p] = _mm512_fmadd_pd(_mm512_set1_pd(strip[i * DEPTH + k]),
                                             _mm512_loadu_pd(panels + (p * depth + k) * PANEL), rows[i][p]);
    }
#pragma GCC unroll 6
    for (int i = 0; i < STRIP; i++)
#pragma GCC unroll 4
        for (int p = 0; p < abreast; p++)
            _mm512_storeu_pd(sums + i * TILE_COLUMNS + p * PANEL, rows[i][p]);
}

__attribute__((target("avx512f"))) static void
multiply_with_avx512(int64_t depth, const double *strip, const double *panels, int64_t count, double *sums) {
    for (; count >= MAX_ABREAST; count -= MAX_ABREAST) {
        multiply_abreast(depth, strip, panels, MAX_ABREAST, sums);
        panels += MAX_ABREAST * depth * PANEL;
        sums += MAX_ABREAST * PANEL;
    }
    if (count == 3)
        multiply_abreast(depth, strip, panels, 3, sums);
    else if (count == 2)
        multiply_abreast(depth, strip, panels, 2, sums);
    else if (count == 1)
        multiply_abreast(depth, strip, panels, 1, sums);
}
#endif

QcStripKernel qc_strip_kernel(void) {
#ifdef __x86_64__
    if (qc_cpu_vectors() == QC_AVX512)
        return multiply_with_avx512;
    if (qc_cpu_vectors() == QC_AVX2)
        return multiply_with_avx2;
#endif
    return multiply_portably;
}
