#include "reference/kernels/float/scores.h"

#include <string.h>

#include "reference/tensor/simd.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* A block of sums fills the registers. */
enum { ROWS = 6, VECTORS = 4, LANES = 16, COLUMNS = VECTORS * LANES };

bool qc_scores_suit(const QcProduct *product) {
    enum { FEW_TERMS = 128, LONG = 256 };
    QcShape left = product->input, right = product->weight;
    bool suits = qc_cpu_vectors() == QC_AVX512 && !product->convolves && left.rank > 2 &&
                 left.rank == right.rank && product->depth <= FEW_TERMS && product->channels >= LONG &&
                 left.dims[left.rank - 2] >= LONG;
    for (int axis = 0; suits && axis < left.rank - 2; axis++)
        suits = left.dims[axis] == right.dims[axis];
    return suits;
}

#ifdef __x86_64__
typedef struct {
    const float *rows[ROWS], *panel;
    float *sums[ROWS];
    int64_t depth, width;
} Block;

__attribute__((target("avx512f"))) static void multiply_block(const Block *block) {
    __m512 sums[ROWS][VECTORS] = {0};
    for (int64_t term = 0; term < block->depth; term++) {
        const float *right = block->panel + term * COLUMNS;
#pragma GCC unroll 6
        for (int row = 0; row < ROWS; row++) {
            __m512 left = _mm512_set1_ps(block->rows[row][term]);
#pragma GCC unroll 4
            for (int64_t v = 0; v < VECTORS; v++)
                sums[row][v] = _mm512_fmadd_ps(left, _mm512_load_ps(right + v * LANES), sums[row][v]);
        }
    }
#pragma GCC unroll 4
    for (int64_t v = 0; v < VECTORS; v++) {
        __mmask16 live = (1U << CLAMP(block->width - v * LANES, 0, LANES)) - 1;
#pragma GCC unroll 6
        for (int row = 0; row < ROWS; row++)
            _mm512_mask_storeu_ps(block->sums[row] + v * LANES, live, sums[row][v]);
    }
}

static void multiply_rows(const QcProduct *product, const QcDnnCall *call, const float *panels, int64_t first,
                          int64_t end) {
    Block block = {.depth = product->depth};
    for (int64_t column = 0; column < product->channels; column += COLUMNS) {
        for (int i = 0; i < ROWS; i++) {
            int64_t row = MIN(first + i, end - 1); /* a short block does its last row again */
            block.rows[i] = (const float *)call->input->data + row * product->depth;
            block.sums[i] = (float *)call->output->data + row * product->channels + column;
        }
        block.panel = panels + column * product->depth;
        block.width = product->channels - column;
        multiply_block(&block);
    }
    for (int64_t row = first; call->hook.call && row < end; row++)
        call->hook.call(call->hook.context, row * product->channels, product->channels);
}

static void pack_panel(const QcProduct *product, const float *matrix, int64_t column, float *panel) {
    memset(panel, 0, product->depth * COLUMNS * sizeof *panel);
    for (int64_t term = 0; term < product->depth; term++)
        memcpy(panel + term * COLUMNS, matrix + term * product->channels + column,
               MIN(COLUMNS, product->channels - column) * sizeof *panel);
}

const char *qc_scores_run(const QcProduct *product, const QcDnnCall *call) {
    int64_t height = qc_dim_from_end(product->input, 2), depth = product->depth;
    g_autoptr(QcTensor) packed = qc_tensor_empty(QC_F32, QC_SHAPE(depth, product->channels + COLUMNS));
    float *panels = packed->data;
#pragma omp parallel
    for (int64_t top = 0; top < product->outer; top += height) {
        const float *matrix = (const float *)call->weight->data + top / height * depth * product->channels;
#pragma omp for
        for (int64_t column = 0; column < product->channels; column += COLUMNS)
            pack_panel(product, matrix, column, panels + column * depth);
#pragma omp for
        for (int64_t first = top; first < top + height; first += ROWS)
            multiply_rows(product, call, panels, first, MIN(first + ROWS, top + height));
    }
    return "plain:scores";
}
#else
const char *qc_scores_run(G_GNUC_UNUSED const QcProduct *product, G_GNUC_UNUSED const QcDnnCall *call) {
    return NULL;
}
#endif
