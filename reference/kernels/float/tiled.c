#include "reference/kernels/float/tiled.h"

#include <oneapi/dnnl/dnnl.h>

#include "reference/tensor/simd.h"

/* A tile stays in L2. Its size does not follow the threads, and so neither does any sum. */
enum { MOST_CHANNELS = 192, MOST_TERMS = QC_CHUNK * 3 / 2, CHANNEL_UNIT = 48 };

bool qc_tiled_suits(const QcProduct *product, const QcParameter *weight) {
    return !product->convolves && !product->transpose_input && qc_parameter_is_streamed(weight) &&
           (weight->scale || weight->stored->dtype != QC_F32);
}

typedef struct {
    int64_t first, count;
} Span;

/* `across` runs along the stored rows, and the tile keeps that order. */
static void widen(const QcParameter *weight, Span down, Span across, QcTensor *tile) {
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
