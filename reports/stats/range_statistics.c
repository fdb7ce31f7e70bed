/* Where a tensor's values lie. Slices depend on the tensor's size alone, as in statistics.c. */
#include <math.h>
#include <string.h>

#include "reference/tensor/simd.h"
#include "reports/stats/statistics.h"

enum { CHUNK = 1024, MAX_SLICES = 32, FIRST_SAMPLE = 2048, LATER_SAMPLE = 256 };

typedef struct {
    double count, signal, min, max, nans, infinities, clipped, clip_noise;
} Extent;

typedef struct {
    double low, high, slack;
} Limits;

static const Extent NOTHING = {.min = INFINITY, .max = -INFINITY};

QC_VECTORIZED static Extent measure(const double *values, size_t count) {
    double signal = 0, min = INFINITY, max = -INFINITY;
#pragma omp simd reduction(+ : signal) reduction(min : min) reduction(max : max)
    for (size_t i = 0; i < count; i++) {
        signal += values[i] * values[i];
        min = values[i] < min ? values[i] : min;
        max = values[i] > max ? values[i] : max;
    }
    return (Extent){.count = count, .signal = signal, .min = min, .max = max};
}

QC_VECTORIZED static void measure_clipping(Extent *extent, const double *values, size_t count,
                                           Limits limits) {
    double clipped = 0, noise = 0;
#pragma omp simd reduction(+ : clipped, noise)
    for (size_t i = 0; i < count; i++) {
        double below = limits.low - values[i], above = values[i] - limits.high;
        double excess = below > above ? below : above;
        clipped += excess > limits.slack ? 1.0 : 0.0;
        noise += excess > limits.slack ? excess * excess : 0.0;
    }
    extent->clipped = clipped;
    extent->clip_noise = noise;
}

static Extent measure_chunk(double *values, size_t count, Limits limits) {
    Extent extent = measure(values, count);
    if (!isfinite(extent.signal)) {
        size_t kept = 0, nans = 0;
        for (size_t i = 0; i < count; i++) {
            nans += isnan(values[i]) != 0;
            if (isfinite(values[i]))
                values[kept++] = values[i];
        }
        extent = measure(values, kept);
        extent.nans = nans;
        extent.infinities = count - kept - nans;
    }
    if (limits.low - extent.min > limits.slack || extent.max - limits.high > limits.slack)
        measure_clipping(&extent, values, (size_t)extent.count, limits);
    return extent;
}

static Extent join(Extent a, Extent b) {
    return (Extent){
        a.count + b.count, a.signal + b.signal,         MIN(a.min, b.min),     MAX(a.max, b.max),
        a.nans + b.nans,   a.infinities + b.infinities, a.clipped + b.clipped, a.clip_noise + b.clip_noise};
}

QC_VECTORIZED static Extent measure_floats(const float *values, size_t count) {
    enum { WAYS = 16, AHEAD = 2048 }; /* a cache line at a time; this is the first to read a fresh tensor */
    double signals[WAYS] = {0};
    float mins[WAYS], maxes[WAYS];
    for (int way = 0; way < WAYS; way++)
        mins[way] = INFINITY, maxes[way] = -INFINITY;
    size_t whole = count / WAYS * WAYS;
    for (size_t first = 0; first < whole; first += WAYS) {
        __builtin_prefetch(values + first + AHEAD, 0, 2);
#pragma omp simd
        for (int way = 0; way < WAYS; way++) {
            float value = values[first + way];
            signals[way] += (double)value * value;
            mins[way] = value < mins[way] ? value : mins[way];
            maxes[way] = value > maxes[way] ? value : maxes[way];
        }
    }
    Extent extent = NOTHING;
    for (int way = 0; way < WAYS; way++)
        extent = join(extent, (Extent){0, signals[way], mins[way], maxes[way]});
    for (size_t i = whole; i < count; i++)
        extent = join(extent, (Extent){0, (double)values[i] * values[i], values[i], values[i]});
    extent.count = (double)count;
    return extent;
}

static Extent measure_span(const QcTensor *tensor, QcSpan span, Limits limits) {
    Extent extent = NOTHING;
    if (tensor->dtype == QC_F32 && isinf(limits.high)) {
        extent = measure_floats((const float *)tensor->data + span.first, span.end - span.first);
        if (isfinite(extent.signal))
            return extent;
        extent = NOTHING;
    }
    for (size_t first = span.first; first < span.end; first += CHUNK) {
        double values[CHUNK];
        size_t length = MIN((size_t)CHUNK, span.end - first);
        qc_tensor_read(tensor, first, length, values);
        extent = join(extent, measure_chunk(values, length, limits));
    }
    return extent;
}

static Extent measure_tensor(const QcTensor *tensor, Limits limits, const GArray *spans) {
    size_t count = 1;
    while (count < MAX_SLICES && count * QC_PARALLEL_ELEMENTS <= tensor->count)
        count *= 2;
    Extent slices[MAX_SLICES], whole = NOTHING;
#pragma omp parallel for if (count > 1)
    for (size_t i = 0; i < count; i++) {
        slices[i] = NOTHING;
        for (QcSpan span = {.end = tensor->count * i / count};
             qc_spans_next(spans, tensor->count * (i + 1) / count, &span);)
            slices[i] = join(slices[i], measure_span(tensor, span, limits));
    }
    for (size_t i = 0; i < count; i++)
        whole = join(whole, slices[i]);
    return whole;
}

/* Doubles the span downwards or upwards. Neighbouring bins merge, so no count is split. */
static void double_span(QcRangeStats *stats, bool downwards) {
    double merged[QC_HISTOGRAM_BINS] = {0}, span = stats->histogram_high - stats->histogram_low;
    for (int bin = 0; bin < QC_HISTOGRAM_BINS; bin++)
        merged[(bin + (downwards ? QC_HISTOGRAM_BINS : 0)) / 2] += stats->histogram[bin];
    memcpy(stats->histogram, merged, sizeof merged);
    if (downwards)
        stats->histogram_low -= span;
    else
        stats->histogram_high += span;
}

static void cover(QcRangeStats *stats) {
    if (!(stats->histogram_high > stats->histogram_low)) {
        /* Some room, so that a later batch seldom halves the resolution. Zero is a common floor. */
        double room = stats->max > stats->min ? (stats->max - stats->min) / 8 : MAX(fabs(stats->max), 1e-30);
        stats->histogram_low = stats->min >= 0 ? MAX(stats->min - room, 0) : stats->min - room;
        stats->histogram_high = stats->max + room;
    }
    while (stats->min < stats->histogram_low || stats->max > stats->histogram_high)
        double_span(stats, stats->min < stats->histogram_low);
}

static void sample_histogram(QcRangeStats *stats, const QcTensor *tensor, const GArray *spans,
                             bool is_first) {
    double bins_per_unit = QC_HISTOGRAM_BINS / (stats->histogram_high - stats->histogram_low);
    size_t taken = MIN(tensor->count, (size_t)(is_first ? FIRST_SAMPLE : LATER_SAMPLE)),
           stride = tensor->count / taken;
    double weight = (double)tensor->count / taken;
    QcSpan span = {0};
    for (size_t i = 0; i < taken; i++) {
        /* A fixed stride could keep to one column or channel, so each pick is moved within its stretch. */
        size_t jitter = ((uint32_t)(i * 2654435769U) * (uint64_t)stride) >> 32;
        size_t index = (size_t)(i * weight) + jitter;
        if (index >= span.end) {
            span.end = index;
            qc_spans_next(spans, tensor->count, &span);
        }
        double bin = (qc_tensor_get(tensor, index) - stats->histogram_low) * bins_per_unit;
        if (index >= span.first && isfinite(bin))
            stats->histogram[(int)CLAMP(bin, 0, QC_HISTOGRAM_BINS - 1)] += weight;
    }
}

void qc_range_stats_add(QcRangeStats *stats, const QcTensor *tensor, QcQparams qparams) {
    qc_range_stats_add_within(stats, tensor, qparams, NULL);
}

void qc_range_stats_add_within(QcRangeStats *stats, const QcTensor *tensor, QcQparams qparams,
                               const GArray *spans) {
    Limits limits = {-INFINITY, INFINITY, 0};
    if (qparams.dtype != QC_UNDEFINED)
        limits = (Limits){qc_qparams_low(qparams), qc_qparams_high(qparams), qparams.scale / 2};
    Extent extent = measure_tensor(tensor, limits, spans);
    stats->nans += extent.nans;
    stats->infinities += extent.infinities;
    if (extent.count == 0)
        return;
    stats->min = stats->count > 0 ? MIN(stats->min, extent.min) : extent.min;
    stats->max = stats->count > 0 ? MAX(stats->max, extent.max) : extent.max;
    stats->count += extent.count;
    stats->signal += extent.signal;
    stats->clipped += extent.clipped;
    stats->clip_noise += extent.clip_noise;
    cover(stats);
    sample_histogram(stats, tensor, spans, stats->count == extent.count);
}

double qc_range_stats_clipped_percent(const QcRangeStats *stats) {
    return stats->count > 0 ? 100 * stats->clipped / stats->count : NAN;
}
