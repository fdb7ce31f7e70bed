/* The innermost loop of a product in double, once for each instruction set. Private to matrix_product.c. */
#pragma once

#include <stdint.h>

enum {
    STRIP = 6, /* rows and */
    PANEL = 8, /* columns whose sums fill twelve AVX2 registers */
    DEPTH = 256,
    TILE_COLUMNS = 14 * PANEL,
};

/* sums[STRIP][TILE_COLUMNS] += strip[STRIP][DEPTH] panels[count][depth][PANEL], panel beside panel. */
typedef void (*QcStripKernel)(int64_t depth, const double *strip, const double *panels, int64_t count,
                              double *sums);

QcStripKernel qc_strip_kernel(void);
