/* Transposes in square tiles of 16-byte vectors, which compile to SSE2 and to NEON alike. */
#include "reference/kernels/onednn/layout.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#include "reference/tensor/simd.h"

enum { CACHE_LINE = 64, SPAN = 512 };

typedef uint8_t Bytes __attribute__((vector_size(16)));
typedef uint32_t Words __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) ((Bytes)__builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__))
#else
#define SHUFFLE(type, a, b, ...) ((Bytes)__builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__}))
#endif
#define INLINE static inline __attribute__((always_inline))

/* Element (row, column) of `from` becomes element (column, row) of `to`. Strides are in bytes. */
typedef struct {
    const uint8_t *from;
    uint8_t *to;
    size_t rows, columns, from_stride, to_stride;
} Transpose;

INLINE void interleave(Bytes a, Bytes b, size_t size, Bytes *out) {
    if (size == 1) {
        out[0] = SHUFFLE(Bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        out[1] = SHUFFLE(Bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else {
        out[0] = SHUFFLE(Words, a, b, 0, 4, 1, 5);
        out[1] = SHUFFLE(Words, a, b, 2, 6, 3, 7);
    }
}

/* Interleaving the two halves of n rows, log2(n) times over, transposes them. */
INLINE void transpose_tile(Transpose t, size_t row, size_t column, size_t size, uint8_t flip) {
    const size_t n = sizeof(Bytes) / size;
    Bytes rows[16], mixed[16];
#pragma GCC unroll 16
    for (size_t i = 0; i < n; i++)
        memcpy(&rows[i], t.from + (row + i) * t.from_stride + column * size, sizeof(Bytes));
#pragma GCC unroll 2
    for (size_t done = 1; done < n; done *= 4) {
#pragma GCC unroll 8
        for (size_t i = 0; i < n / 2; i++)
            interleave(rows[i], rows[i + n / 2], size, mixed + 2 * i);
#pragma GCC unroll 8
        for (size_t i = 0; i < n / 2; i++)
            interleave(mixed[i], mixed[i + n / 2], size, rows + 2 * i);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < n; i++) {
        Bytes flipped = rows[i] ^ flip;
        memcpy(t.to + (column + i) * t.to_stride + row * size, &flipped, sizeof flipped);
    }
}

INLINE void transpose_as(Transpose t, size_t size, uint8_t flip) {
    const size_t n = sizeof(Bytes) / size;
    if (t.rows >= n && t.columns >= n) {
        /* The last tile of a row or a column overlaps the one before it. */
        for (size_t column = 0; column < t.columns; column += n)
            for (size_t row = 0; row < t.rows; row += n)
                transpose_tile(t, MIN(row, t.rows - n), MIN(column, t.columns - n), size, flip);
        return;
    }
    for (size_t row = 0; row < t.rows; row++)
        for (size_t column = 0; column < t.columns; column++) {
            const uint8_t *from = t.from + row * t.from_stride + column * size;
            uint8_t *to = t.to + column * t.to_stride + row * size;
            if (size == 1)
                *to = *from ^ flip;
            else
                memcpy(to, from, size);
        }
}

QC_VECTORIZED static void transpose(Transpose t, size_t size, uint8_t flip) {
    if (size == 1)
        transpose_as(t, 1, flip);
    else
        transpose_as(t, 4, 0);
}

QC_VECTORIZED static void copy_flipped(const uint8_t *restrict from, uint8_t *restrict to, size_t bytes,
                                       uint8_t flip) {
    for (size_t i = 0; i < bytes; i++)
        to[i] = from[i] ^ flip;
}

static size_t count_of(size_t total, size_t each) {
    return (total + each - 1) / each;
}

size_t qc_layout_bytes(QcLayout layout) {
    return layout.outer * count_of(layout.channels, layout.block) * layout.block * layout.plane * layout.size;
}

/* A task takes a span of the plane in a band of channels, which fills a cache line of the blocked side. */
static void convert(QcLayout layout, const uint8_t *from, uint8_t *to, bool packing, uint8_t flip,
                    QcSpanHook hook) {
    size_t size = layout.size, block = layout.block, plane = layout.plane;
    size_t band = MIN(block, CACHE_LINE / size), bands = count_of(layout.channels, band);
    size_t blocks = count_of(layout.channels, block), spans = count_of(plane, SPAN);
#pragma omp parallel for if (layout.outer * layout.channels * plane > QC_PARALLEL_ELEMENTS)
    for (size_t task = 0; task < layout.outer * bands * spans; task++) {
        size_t sample = task / spans / bands, channel = task / spans % bands * band,
               place = task % spans * SPAN;
        size_t channels = MIN(band, layout.channels - channel), length = MIN((size_t)SPAN, plane - place);
        size_t plain = (sample * layout.channels + channel) * plane + place;
        size_t blocked = ((sample * blocks + channel / block) * plane + place) * block + channel % block;
        if (block == 1 && from != to)
            copy_flipped(from + plain * size, to + plain * size, length * size, flip);
        else if (block > 1 && packing)
            transpose((Transpose){from + plain * size, to + blocked * size, channels, length, plane * size,
                                  block * size},
                      size, flip);
        else if (block > 1)
            transpose((Transpose){from + blocked * size, to + plain * size, length, channels, block * size,
                                  plane * size},
                      size, flip);
        for (size_t i = 0; hook.call && i < channels; i++)
            hook.call(hook.context, plain + i * plane, length);
    }
}

void qc_layout_pack(QcLayout layout, const void *plain, void *blocked, uint8_t flip) {
    if (layout.channels % layout.block != 0)
        memset(blocked, 0, qc_layout_bytes(layout));
    convert(layout, plain, blocked, true, flip, (QcSpanHook){0});
}

void qc_layout_unpack(QcLayout layout, const void *blocked, void *plain, uint8_t flip, QcSpanHook hook) {
    convert(layout, blocked, plain, false, flip, hook);
}
