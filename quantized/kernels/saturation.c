/* Only two weights of one sign whose magnitudes add up to more than 128 can saturate, and few pairs do. They
 * are listed once; a run skips those whose input channels never get large enough, and replays the rest. */
#include "quantized/kernels/saturation.h"

#include <stdlib.h>
#include <string.h>

#include "quantized/kernels/specialists.h"

enum { SAFE_PAIR = INT16_MAX / UINT8_MAX };

/* Terms are numbered tap * depth + input channel. A pair is a term and the next one. */
typedef struct {
    uint32_t term;
    int8_t weights[2];
} Pair;

typedef struct {
    size_t
        *first; /* the pairs of a channel are first[channel] to first[channel + 1] - 1; NULL until listed */
    GArray *pairs;
} PairList;

struct QcSaturation {
    QcLayer layer;
    QcTensor *units;
    uint8_t flip, zero_point; /* the input XOR flip is uint8, with this zero point */
    PairList lists[QC_PAIRS_COUNT];
};

static bool is_depthwise(const QcLayer *layer) {
    int64_t groups = qc_node_int(layer->core, "group", 1);
    QcShape shape = layer->weight.stored->shape;
    return groups > 1 && shape.dims[0] == groups && shape.dims[1] == 1;
}

/* Whether the two most extreme weights on either side would overflow, if they met. */
static bool has_large_weights(const QcTensor *weight) {
    const int8_t *values = weight->data;
    int high[2] = {0, 0}, low[2] = {0, 0};
    for (size_t i = 0; i < weight->count; i++) {
        if (values[i] <= high[1] && values[i] >= low[1])
            continue;
        high[1] = MAX(high[1], MIN(values[i], high[0]));
        high[0] = MAX(high[0], values[i]);
        low[1] = MIN(low[1], MAX(values[i], low[0]));
        low[0] = MIN(low[0], values[i]);
        if (high[0] + high[1] > SAFE_PAIR || low[0] + low[1] < -SAFE_PAIR)
            return true;
    }
    return false;
}

QcSaturation *qc_saturation_new(const QcLayer *layer) {
    QcDtype dtype = layer->input_qparams.dtype;
    if ((dtype != QC_U8 && dtype != QC_I8) || layer->weight.stored->dtype != QC_I8 || is_depthwise(layer) ||
        !has_large_weights(layer->weight.stored))
        return NULL;
    QcTensor *units = qc_layer_units(layer);
    if (!units)
        return NULL;
    uint8_t flip = dtype == QC_I8 ? 0x80 : 0;
    QcSaturation *saturation = g_new(QcSaturation, 1);
    *saturation = (QcSaturation){*layer, units, flip, (uint8_t)(layer->input_qparams.zero_point + flip)};
    return saturation;
}

void qc_saturation_free(QcSaturation *saturation) {
    if (!saturation)
        return;
    for (int order = 0; order < QC_PAIRS_COUNT; order++) {
        g_free(saturation->lists[order].first);
        g_clear_pointer(&saturation->lists[order].pairs, g_array_unref);
    }
    qc_tensor_unref(saturation->units);
    g_free(saturation);
}

static bool product_for(const QcSaturation *self, const QcTensor *input, QcProduct *product) {
    return input->dtype == self->layer.input_qparams.dtype &&
           qc_product_of(self->layer.core, input->shape, self->layer.weight.stored->shape, product);
}

static void list_pairs(const QcSaturation *self, const QcProduct *product, QcPairOrder order,
                       PairList *list) {
    const int8_t *stored = self->layer.weight.stored->data;
    size_t depth = product->depth, terms = product->taps * depth;
    size_t run = order == QC_PAIRS_FLATTENED ? terms : depth; /* pairing starts afresh after each */
    g_autofree int8_t *weights = g_new0(int8_t, terms);
    *list = (PairList){g_new0(size_t, product->channels + 1), g_array_new(false, false, sizeof(Pair))};
    for (int64_t channel = 0; channel < product->channels; channel++) {
        for (int64_t tap = 0; tap < product->taps; tap++) {
            size_t unused, at, step = product->weight_step;
            qc_product_tap(product, channel * product->plane, tap, &unused, &at);
            for (size_t i = 0; i < depth; i++)
                weights[tap * depth + i] = stored[at + i * step];
        }
        for (size_t start = 0; start < terms; start += run)
            for (size_t term = start; term + 1 < start + run; term += 2)
                if (abs(weights[term] + weights[term + 1]) > SAFE_PAIR)
                    g_array_append_vals(list->pairs,
                                        &(Pair){(uint32_t)term, {weights[term], weights[term + 1]}}, 1);
        list->first[channel + 1] = list->pairs->len;
    }
}

/* One call of qc_saturation_error. A position is an output element within its channel, over all samples. */
typedef struct {
    QcProduct product;
    const uint8_t *input;
    uint8_t flip, padding;
    size_t positions;
    uint8_t *peaks; /* the largest value that each input channel can give */
} Replay;

QC_VECTORIZED static uint8_t peak_of(const uint8_t *bytes, size_t count, uint8_t flip, uint8_t peak) {
    for (size_t i = 0; i < count; i++)
        peak = MAX(peak, (uint8_t)(bytes[i] ^ flip));
    return peak;
}

QC_VECTORIZED static void raise_peaks(const uint8_t *bytes, size_t count, uint8_t flip,
                                      uint8_t *restrict peaks) {
    for (size_t i = 0; i < count; i++)
        peaks[i] = MAX(peaks[i], (uint8_t)(bytes[i] ^ flip));
}

static uint8_t *find_peaks(const Replay *replay, size_t count) {
    const QcProduct *product = &replay->product;
    size_t channels = product->convolves ? product->convolution.in_channels : product->depth,
           run = product->input_step;
    uint8_t *peaks = g_new(uint8_t, channels);
    memset(peaks, product->convolves ? replay->padding : 0, channels);
    for (size_t first = 0; first < count; first += channels * run) {
        if (run == 1)
            raise_peaks(replay->input + first, channels, replay->flip, peaks);
        for (size_t channel = 0; run > 1 && channel < channels; channel++)
            peaks[channel] =
                peak_of(replay->input + first + channel * run, run, replay->flip, peaks[channel]);
    }
    return peaks;
}

/* Along one axis, a tap carries `count` inputs to as many outputs, each from a start and with a step. */
typedef struct {
    int64_t count, in, in_step, out, out_step;
} Reach;

static Reach reach_of(const QcConvolution *geometry, int axis, int64_t tap) {
    int64_t stride = geometry->stride[axis],
            shift = tap * geometry->dilation[axis] - geometry->pad_before[axis];
    int64_t dense = geometry->transposed ? geometry->in[axis] : geometry->out[axis];
    int64_t strided = geometry->transposed ? geometry->out[axis] : geometry->in[axis];
    int64_t first = shift < 0 ? (stride - 1 - shift) / stride : 0;
    int64_t end = strided > shift ? MIN(dense, (strided - shift + stride - 1) / stride) : 0;
    return geometry->transposed ? (Reach){end - first, first, 1, first * stride + shift, stride}
                                : (Reach){end - first, first * stride + shift, stride, first, 1};
}

QC_VECTORIZED static void copy_row(const uint8_t *from, uint8_t *restrict to, Reach x, uint8_t flip) {
    if (x.in_step == 1 && x.out_step == 1)
        for (int64_t i = 0; i < x.count; i++)
            to[i] = from[i] ^ flip;
    else if (x.in_step == 2 && x.out_step == 1)
        for (int64_t i = 0; i < x.count; i++)
            to[i] = from[2 * i] ^ flip;
    else
        for (int64_t i = 0; i < x.count; i++)
            to[i * x.out_step] = from[i * x.in_step] ^ flip;
}

/* The value that one tap and input channel contribute at each position. */
static void gather(const Replay *replay, int64_t tap, size_t channel, uint8_t *values) {
    const QcProduct *product = &replay->product;
    const uint8_t *from = replay->input + channel * product->input_step;
    if (!product->convolves) {
        Reach rows = {product->outer, .in_step = product->transpose_input ? 1 : product->depth,
                      .out_step = 1};
        copy_row(from, values, rows, replay->flip);
        return;
    }
    const QcConvolution *g = &product->convolution;
    Reach x = reach_of(g, 2, tap % g->kernel[2]), y = reach_of(g, 1, tap / g->kernel[2] % g->kernel[1]);
    Reach z = reach_of(g, 0, tap / g->kernel[2] / g->kernel[1]);
    memset(values, replay->padding, replay->positions);
    for (int64_t sample = 0; x.count > 0 && sample < product->outer; sample++)
        for (int64_t k = 0; k < z.count; k++)
            for (int64_t j = 0; j < y.count; j++) {
                int64_t in = ((z.in + k * z.in_step) * g->in[1] + y.in + j * y.in_step) * g->in[2] + x.in;
                int64_t out =
                    ((z.out + k * z.out_step) * g->out[1] + y.out + j * y.out_step) * g->out[2] + x.out;
                copy_row(from + sample * g->in_channels * product->input_step + in,
                         values + sample * product->plane + out, x, replay->flip);
            }
}

/* With `errors` NULL, only tells whether any position saturates. Magnitudes fit 16 bits without a sign. */
QC_VECTORIZED static bool add_losses(const uint8_t *a, const uint8_t *b, size_t count, Pair pair,
                                     double *restrict errors) {
    bool negative = pair.weights[0] < 0;
    uint16_t first = (uint16_t)abs(pair.weights[0]), second = (uint16_t)abs(pair.weights[1]);
    uint16_t limit = INT16_MAX + negative, largest = 0;
    double direction = negative ? 1 : -1;
    for (size_t i = 0; i < count; i++) {
        uint16_t sum = (uint16_t)(a[i] * first + b[i] * second);
        largest = MAX(largest, sum);
        if (errors)
            errors[i] += direction * (MAX(sum, limit) - limit);
    }
    return largest > limit;
}

/* What each position of one output channel loses, in units of the integer sum; NULL for nothing at all. */
static double *replay_channel(const Replay *replay, const PairList *list, int64_t channel) {
    const QcProduct *product = &replay->product;
    int64_t groups = product->convolves ? product->convolution.groups : 1, depth = product->depth;
    size_t base = channel / (product->channels / groups) * depth, positions = replay->positions;
    g_autofree uint8_t *values = NULL;
    double *errors = NULL;
    for (size_t i = list->first[channel]; i < list->first[channel + 1]; i++) {
        Pair pair = g_array_index(list->pairs, Pair, i);
        size_t a = base + pair.term % depth, b = base + (pair.term + 1) % depth;
        if (abs(pair.weights[0] * replay->peaks[a] + pair.weights[1] * replay->peaks[b]) <= INT16_MAX)
            continue;
        values = values ? values : g_new0(uint8_t, 2 * positions);
        gather(replay, pair.term / depth, a, values);
        gather(replay, (pair.term + 1) / depth, b, values + positions);
        if (!add_losses(values, values + positions, positions, pair, NULL))
            continue;
        errors = errors ? errors : g_new0(double, positions);
        add_losses(values, values + positions, positions, pair, errors);
    }
    return errors;
}

QcTensor *qc_saturation_error(QcSaturation *saturation, const QcTensor *input, QcPairOrder order) {
    Replay replay = {.input = input->data,
                     .flip = saturation->flip,
                     .padding = order == QC_PAIRS_FLATTENED ? saturation->zero_point : 0};
    const QcProduct *product = &replay.product;
    if (!product_for(saturation, input, &replay.product))
        return NULL;
    PairList *list = &saturation->lists[order];
    if (!list->first)
        list_pairs(saturation, product, order, list);
    replay.positions = product->outer * product->plane;
    g_autofree uint8_t *peaks = find_peaks(&replay, input->count);
    replay.peaks = peaks;
    QcTensor *result = NULL;
#pragma omp parallel for schedule(dynamic, 4) if (list->pairs->len * replay.positions > QC_PARALLEL_ELEMENTS)
    for (int64_t channel = 0; channel < product->channels; channel++) {
        g_autofree double *errors = replay_channel(&replay, list, channel);
        if (!errors)
            continue;
        double *to, unit = qc_tensor_get(saturation->units, channel);
#pragma omp critical(qc_saturation_result)
        {
            result = result ? result : qc_tensor_zeros(QC_F64, product->output);
            to = result->data;
        }
        for (int64_t sample = 0; sample < product->outer; sample++)
            for (int64_t i = 0; i < product->plane; i++)
                to[(sample * product->channels + channel) * product->plane + i] =
                    errors[sample * product->plane + i] * unit;
    }
    return result;
}

/* The products of one sign in one sum. A pair overflows by less than its members exceed half the limit. */
typedef struct {
    int largest[2];
    double excess;
} Side;

static void add_product(Side *side, int magnitude) {
    side->largest[1] = MAX(side->largest[1], MIN(magnitude, side->largest[0]));
    side->largest[0] = MAX(side->largest[0], magnitude);
    side->excess += MAX(magnitude - INT16_MAX / 2, 0);
}

static double possible_loss(Side side, int limit) {
    return side.largest[0] + side.largest[1] > limit ? side.excess : 0;
}

void qc_saturation_bounds(const QcSaturation *saturation, const QcTensor *input, size_t index, double *lowest,
                          double *highest) {
    *lowest = *highest = 0;
    QcProduct product;
    if (!product_for(saturation, input, &product))
        return;
    const uint8_t *bytes = input->data;
    const int8_t *weights = saturation->layer.weight.stored->data;
    Side positive = {0}, negative = {0};
    for (int64_t tap = 0; tap < product.taps; tap++) {
        size_t input_at, weight_at;
        bool inside = qc_product_tap(&product, index, tap, &input_at, &weight_at);
        for (int64_t i = 0; i < product.depth; i++) {
            int value =
                inside ? bytes[input_at + i * product.input_step] ^ saturation->flip : saturation->zero_point;
            int term = value * weights[weight_at + i * product.weight_step];
            add_product(term < 0 ? &negative : &positive, abs(term));
        }
    }
    double unit = qc_tensor_get(saturation->units, qc_product_channel(&product, index));
    double down = -possible_loss(positive, INT16_MAX) * unit, up = possible_loss(negative, -INT16_MIN) * unit;
    *lowest = MIN(down, up);
    *highest = MAX(down, up);
}
