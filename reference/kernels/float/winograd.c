/* Tiles of 2x2 outputs are numbered along the rows and taken 16 at a time, as a block. A transformed block
 * is [point][channel][tile], the transformed weights are [band][point][channel][filter], and each of a
 * tile's 16 points is then one small matrix product. */
#include "reference/kernels/float/winograd.h"

#include <string.h>

#include "reference/tensor/simd.h"

enum { POINTS = 16, TILES = 16, BAND = 6 /* filters, which with 16 tiles fill the vector registers */ };

enum { PREFETCHED = 512 }; /* floats ahead: a deep layer's weights come from main memory */

struct QcWinograd {
    size_t filters, channels;
    QcTensor *weights;
};

typedef struct {
    size_t height, width;
    size_t stride; /* tiles to a row; a row's left padding is also the right padding of the row before */
    size_t rows, blocks;
} Tiling;

static Tiling tiling_of(QcShape input) {
    size_t height = input.dims[2], width = input.dims[3], stride = (width + 2) / 2, rows = (height + 1) / 2;
    return (Tiling){height, width, stride, rows, (rows * stride + TILES - 1) / TILES};
}

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx2,fma"))) static void multiply(const float *weights, const float *tiles,
                                                         size_t channels, float *sums) {
    __m256 left[BAND], right[BAND];
#pragma GCC unroll 6
    for (int f = 0; f < BAND; f++)
        left[f] = right[f] = _mm256_setzero_ps();
    for (size_t c = 0; c < channels; c++, weights += BAND, tiles += TILES) {
        __builtin_prefetch(weights + PREFETCHED);
        __m256 first = _mm256_loadu_ps(tiles), second = _mm256_loadu_ps(tiles + 8);
#pragma GCC unroll 6
        for (int f = 0; f < BAND; f++) {
            __m256 weight = _mm256_set1_ps(weights[f]);
            left[f] = _mm256_fmadd_ps(weight, first, left[f]);
            right[f] = _mm256_fmadd_ps(weight, second, right[f]);
        }
    }
#pragma GCC unroll 6
    for (int f = 0; f < BAND; f++) {
        _mm256_storeu_ps(sums + f * POINTS * TILES, left[f]);
        _mm256_storeu_ps(sums + f * POINTS * TILES + 8, right[f]);
    }
}
#else
static void multiply(G_GNUC_UNUSED const float *weights, G_GNUC_UNUSED const float *tiles,
                     G_GNUC_UNUSED size_t channels, G_GNUC_UNUSED float *sums) {
    g_assert_not_reached();
}
#endif

/* With few channels the transforms outweigh the products; on a tiny plane, the empty tiles do. With AVX-512
 * the larger weights' trip from memory costs all that the method saves. */
bool qc_winograd_suits(const QcProduct *product) {
    enum { MIN_CHANNELS = 32, MIN_SIZE = 7, MAX_ELEMENTS = 1 << 24 };
    const QcConvolution *geometry = &product->convolution;
    if (!product->convolves || geometry->transposed || geometry->spatial_rank != 2 || geometry->groups != 1)
        return false;
    for (int axis = 1; axis < 3; axis++)
        if (geometry->kernel[axis] != 3 || geometry->stride[axis] != 1 || geometry->dilation[axis] != 1 ||
            geometry->pad_before[axis] != 1 || geometry->pad_after[axis] != 1)
            return false;
    return MIN(geometry->in_channels, geometry->out_channels) >= MIN_CHANNELS &&
           MIN(geometry->in[1], geometry->in[2]) >= MIN_SIZE &&
           qc_shape_product(product->input, 1, 4) <= MAX_ELEMENTS && qc_cpu_vectors() == QC_AVX2;
}

typedef double Band __attribute__((vector_size(8 * sizeof(double)))); /* one number of each of its filters */

static inline void spread_taps(const Band *taps, size_t stride, Band *points) {
    points[0] = taps[0];
    points[stride] = (taps[0] + taps[stride] + taps[2 * stride]) / 2;
    points[2 * stride] = (taps[0] - taps[stride] + taps[2 * stride]) / 2;
    points[3 * stride] = taps[2 * stride];
}

/* A band that lacks some filters has zeros for them. */
QC_VECTORIZED static void transform_band(const float *weights, size_t filters, size_t channels, float *band) {
    Band taps[9] = {0}, rows[12], points[POINTS];
    for (size_t c = 0; c < channels; c++) {
        for (size_t f = 0; f < filters; f++)
            for (size_t tap = 0; tap < 9; tap++)
                taps[tap][f] = weights[(f * channels + c) * 9 + tap];
        for (size_t row = 0; row < 3; row++)
            spread_taps(taps + 3 * row, 1, rows + 4 * row);
        for (size_t column = 0; column < 4; column++)
            spread_taps(rows + column, 4, points + column);
        for (size_t point = 0; point < POINTS; point++)
            for (size_t f = 0; f < BAND; f++)
                band[(point * channels + c) * BAND + f] = (float)points[point][f];
    }
}

QcWinograd *qc_winograd_new(const QcTensor *weight) {
    size_t filters = weight->shape.dims[0], channels = weight->shape.dims[1];
    QcTensor *weights = qc_tensor_empty(
        QC_F32, QC_SHAPE((int64_t)((filters + BAND - 1) / BAND), POINTS, (int64_t)channels, BAND));
#pragma omp parallel for
    for (size_t first = 0; first < filters; first += BAND)
        transform_band((const float *)weight->data + first * channels * 9, MIN((size_t)BAND, filters - first),
                       channels, (float *)weights->data + first * POINTS * channels);
    return g_memdup2(&(QcWinograd){filters, channels, weights}, sizeof(QcWinograd));
}

void qc_winograd_free(QcWinograd *winograd) {
    if (winograd)
        qc_tensor_unref(winograd->weights);
    g_free(winograd);
}

static size_t quarter_size(Tiling tiling) {
    return tiling.blocks * TILES + tiling.stride + 1;
}

/* Deals the padded plane into four quarters, by the parity of row and column, so that a tile's neighbour is
 * the next element. */
QC_VECTORIZED static void deal_plane(const float *restrict plane, Tiling tiling, float *restrict quarters) {
    size_t size = quarter_size(tiling);
    memset(quarters, 0, 4 * size * sizeof(float));
    for (size_t y = 0; y < tiling.height; y++, plane += tiling.width) {
        float *even = quarters + (y + 1) % 2 * 2 * size + (y + 1) / 2 * tiling.stride, *odd = even + size;
#pragma omp simd
        for (size_t x = 0; x < tiling.width / 2; x++) {
            odd[x] = plane[2 * x];
            even[x + 1] = plane[2 * x + 1];
        }
        if (tiling.width % 2)
            odd[tiling.width / 2] = plane[tiling.width - 1];
    }
}

/* One row more than the channels, so that the 16 points do not fall into one set of the cache. */
static size_t point_size(size_t channels) {
    return (channels + 1) * TILES;
}

QC_VECTORIZED static void transform_block(const float *restrict quarters, Tiling tiling, size_t channels,
                                          float *restrict tiles) {
    size_t size = quarter_size(tiling), point = point_size(channels);
    for (size_t c = 0; c < channels; c++, quarters += 4 * size, tiles += TILES) {
        float across[4][4][TILES];
        for (size_t row = 0; row < 4; row++) {
            const float *even = quarters + row % 2 * 2 * size + row / 2 * tiling.stride, *odd = even + size;
#pragma omp simd
            for (size_t t = 0; t < TILES; t++) {
                across[row][0][t] = even[t] - even[t + 1];
                across[row][1][t] = odd[t] + even[t + 1];
                across[row][2][t] = even[t + 1] - odd[t];
                across[row][3][t] = odd[t] - odd[t + 1];
            }
        }
        for (size_t column = 0; column < 4; column++) {
#pragma omp simd
            for (size_t t = 0; t < TILES; t++) {
                tiles[column * point + t] = across[0][column][t] - across[2][column][t];
                tiles[(4 + column) * point + t] = across[1][column][t] + across[2][column][t];
                tiles[(8 + column) * point + t] = across[2][column][t] - across[1][column][t];
                tiles[(12 + column) * point + t] = across[1][column][t] - across[3][column][t];
            }
        }
    }
}

QC_VECTORIZED static void write_block(const float *restrict sums, Tiling tiling, size_t block,
                                      float *restrict plane) {
    float down[2][4][TILES], lines[2][2 * TILES];
    for (size_t column = 0; column < 4; column++) {
#pragma omp simd
        for (size_t t = 0; t < TILES; t++) {
            const float *point = sums + column * TILES + t;
            down[0][column][t] = point[0] + point[4 * TILES] + point[8 * TILES];
            down[1][column][t] = point[4 * TILES] - point[8 * TILES] - point[12 * TILES];
        }
    }
    for (size_t row = 0; row < 2; row++) {
#pragma omp simd
        for (size_t t = 0; t < TILES; t++) {
            lines[row][2 * t] = down[row][0][t] + down[row][1][t] + down[row][2][t];
            lines[row][2 * t + 1] = down[row][1][t] - down[row][2][t] - down[row][3][t];
        }
    }
    size_t y = block * TILES / tiling.stride * 2, x = block * TILES % tiling.stride * 2;
    for (size_t done = 0; done < 2 * TILES && y < tiling.height; done += 2 * tiling.stride - x, x = 0, y += 2)
        for (size_t row = 0; row < 2 && y + row < tiling.height; row++)
            memcpy(plane + (y + row) * tiling.width + x, lines[row] + done,
                   MIN(2 * TILES - done, tiling.width - x) * sizeof(float));
}

static void run_band(const QcWinograd *self, const float *tiles, Tiling tiling, size_t block, size_t band,
                     float *output) {
    float sums[BAND][POINTS][TILES];
    size_t channels = self->channels;
    for (size_t point = 0; point < POINTS; point++)
        multiply((const float *)self->weights->data + (band * POINTS + point) * channels * BAND,
                 tiles + point * point_size(channels), channels, sums[0][point]);
    for (size_t f = band * BAND; f < MIN((band + 1) * BAND, self->filters); f++)
        write_block(sums[f % BAND][0], tiling, block, output + f * tiling.height * tiling.width);
}

void qc_winograd_run(const QcWinograd *winograd, const QcTensor *input, QcTensor *output, QcSpanHook hook) {
    Tiling tiling = tiling_of(input->shape);
    size_t channels = winograd->channels, plane = tiling.height * tiling.width,
           bands = winograd->weights->shape.dims[0];
    size_t dealt = 4 * quarter_size(tiling);
    g_autofree float *quarters = g_new(float, channels *dealt);
#pragma omp parallel
    {
        QcTensor *tiles = qc_tensor_empty(QC_F32, QC_SHAPE(POINTS, (int64_t)point_size(channels)));
        for (size_t sample = 0; sample < (size_t)input->shape.dims[0]; sample++) {
            size_t first = sample * winograd->filters * plane, transformed = SIZE_MAX;
#pragma omp for
            for (size_t c = 0; c < channels; c++)
                deal_plane((const float *)input->data + (sample * channels + c) * plane, tiling,
                           quarters + c * dealt);
#pragma omp for schedule(static)
            for (size_t task = 0; task < tiling.blocks * bands; task++) {
                if (task / bands != transformed)
                    transform_block(quarters + task / bands * TILES, tiling, channels, tiles->data);
                transformed = task / bands;
                run_band(winograd, tiles->data, tiling, transformed, task % bands,
                         (float *)output->data + first);
            }
#pragma omp for nowait
            for (size_t f = 0; f < winograd->filters; f++)
                hook.call(hook.context, first + f * plane, plane);
        }
        qc_tensor_unref(tiles);
    }
}
