#include "reference/kernels/float/tiled.h"

#include <oneapi/dnnl/dnnl.h>
#include <string.h>

#include "reference/tensor/simd.h"

/* A tile stays in L2. Its size does not follow the threads, and so neither does any sum. */
enum { MOST_CHANNELS = 192, MOST_TERMS = QC_CHUNK * 3 / 2, CHANNEL_UNIT = 48 };
enum { CACHE_LINE = 64, ROWS_AHEAD = 12 };

static bool is_plain_float(const QcParameter *weight) {
    return !weight->scale && weight->stored->dtype == QC_F32;
}

/* For few rows of input, oneDNN reads the weights where they lie. Rows that are a multiple of 2 KiB apart
 * then push each other out of the caches, which can halve its speed. */
static bool rows_collide(const QcProduct *product) {
    enum { FEW_ROWS = 256, COLLIDING_FLOATS = 512 };
    return !product->transpose_weight && product->outer <= FEW_ROWS &&
           product->channels % COLLIDING_FLOATS == 0;
}

bool qc_tiled_suits(const QcProduct *product, const QcParameter *weight) {
    return !product->convolves && !product->transpose_input && qc_parameter_is_streamed(weight) &&
           (!is_plain_float(weight) || rows_collide(product));
}

typedef struct {
    int64_t first, count;
} Span;

/* Each row of the tile is (level - zero) * scale, with those two by column. Levels are counted from
 * `lowest`. */
QC_VECTORIZED static void widen_bytes(const uint8_t *bytes, int lowest, const float *scales,
                                      const float *zeros, int64_t count, float *restrict row) {
    for (int64_t i = 0; i < count; i++)
        row[i] = ((float)(bytes[i] ^ -lowest) - zeros[i]) * scales[i];
}

QC_VECTORIZED static void split_nibbles(const uint8_t *bytes, int64_t count, uint8_t *restrict codes) {
    for (int64_t i = 0; i < count / 2; i++) {
        codes[2 * i] = bytes[i] & 15;
        codes[2 * i + 1] = bytes[i] >> 4;
    }
}

/* Integers of 8 or 4 bits, where neighbouring rows share their scales: all of them, or a block. */
static bool widen_integers(const QcParameter *weight, Span down, Span across, float *tile) {
    const QcFormat *format = qc_format(weight->stored->dtype);
    int64_t width = weight->stored->shape.dims[1], sharing = weight->axis == 0 ? weight->block
                                                             : weight->block   ? 0
                                                                               : INT64_MAX;
    bool nibbles = format->bits == 4 && (width | across.first | across.count) % 2 == 0;
    if (!weight->scale || format->epsilon > 0 || !(format->bits == 8 || nibbles) || sharing == 0)
        return false;
    float scales[MOST_TERMS], zeros[MOST_TERMS];
    uint8_t codes[MOST_TERMS];
    for (int64_t row = down.first; row < down.first + down.count; row++) {
        int64_t first = row * width + across.first;
        if (row == down.first || row % sharing == 0) {
            double wide[2][MOST_TERMS];
            qc_parameter_grid(weight, first, across.count, wide[0], wide[1]);
            qc_dequantize_doubles(wide[1], across.count, 1, format->min);
            qc_tensor_write(&(QcTensor){QC_F32, .count = MOST_TERMS, scales}, 0, across.count, wide[0]);
            qc_tensor_write(&(QcTensor){QC_F32, .count = MOST_TERMS, zeros}, 0, across.count, wide[1]);
        }
        const uint8_t *bytes = (const uint8_t *)weight->stored->data + (nibbles ? first / 2 : first);
        for (int64_t ahead = 0; ahead < across.count;
             ahead += CACHE_LINE) /* a tile's rows are too short for the CPU to foresee */
            __builtin_prefetch(bytes + ROWS_AHEAD * (nibbles ? width / 2 : width) + ahead);
        if (nibbles)
            split_nibbles(bytes, across.count, codes);
        widen_bytes(nibbles ? codes : bytes, (int)format->min, scales, zeros, across.count,
                    tile + (row - down.first) * across.count);
    }
    return true;
}

static void copy_floats(const QcTensor *weight, Span down, Span across, float *tile) {
    int64_t width = weight->shape.dims[1];
    const float *row = (const float *)weight->data + down.first * width + across.first;
    for (int64_t i = 0; i < down.count; i++, row += width) {
        for (int64_t ahead = 0; i + ROWS_AHEAD < down.count && ahead < across.count;
             ahead += CACHE_LINE / sizeof *row)
            __builtin_prefetch(row + ROWS_AHEAD * width + ahead);
        memcpy(tile + i * across.count, row, across.count * sizeof *row);
    }
}

/* `across` runs along the stored rows, and the tile keeps that order. */
static void widen(const QcParameter *weight, Span down, Span across, QcTensor *tile) {
    if (is_plain_float(weight)) {
        copy_floats(weight->stored, down, across, tile->data);
        return;
    }
    if (widen_integers(weight, down, across, tile->data))
        return;
    double line[MOST_TERMS];
    for (int64_t row = 0; row < down.count; row++) {
        qc_parameter_read(weight, (down.first + row) * weight->stored->shape.dims[1] + across.first,
                          across.count, line, NULL);
        qc_tensor_write(tile, row * across.count, across.count, line);
    }
}

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static bool run_channels(const QcProduct *product, const QcParameter *weight, const QcDnnCall *call,
                         Span channels, QcTensor *tile) {
    bool turned = product->transpose_weight, ran = true;
    int64_t each = divide_up(product->depth, divide_up(product->depth, MOST_TERMS));
    for (int64_t first = 0; first < product->depth; first += each) {
        Span terms = {first, MIN(each, product->depth - first)};
        widen(weight, turned ? channels : terms, turned ? terms : channels, tile);
        ran &= dnnl_sgemm('N', turned ? 'T' : 'N', product->outer, channels.count, terms.count, 1,
                          (const float *)call->input->data + first, product->depth, tile->data,
                          turned ? terms.count : channels.count, first == 0 ? 0 : 1,
                          (float *)call->output->data + channels.first, product->channels) == dnnl_success;
    }
    for (int64_t row = 0; call->hook.call && row < product->outer; row++)
        call->hook.call(call->hook.context, row * product->channels + channels.first, channels.count);
    return ran;
}

const char *qc_tiled_run(const QcProduct *product, const QcParameter *weight, const QcDnnCall *call) {
    int64_t tiles = divide_up(product->channels, 2 * MOST_CHANNELS) * 2,
            each = divide_up(product->channels, tiles * CHANNEL_UNIT) * CHANNEL_UNIT;
    bool ran = true;
#pragma omp parallel reduction(&& : ran)
    {
        g_autoptr(QcTensor) tile = qc_tensor_empty(QC_F32, QC_SHAPE(MOST_CHANNELS, MOST_TERMS));
#pragma omp for schedule(dynamic)
        for (int64_t first = 0; first < product->channels; first += each)
            ran = run_channels(product, weight, call, (Span){first, MIN(each, product->channels - first)},
                               tile) &&
                  ran;
    }
    return ran ? "onednn:sgemm" : NULL;
}
