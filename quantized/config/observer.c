/* Ranges of activations and weights, and the qparams that follow from a range. */
#include "quantized/config/observer.h"

#include <float.h>
#include <math.h>

#include "quantized/config/histogram.h"
#include "reference/graph/parameter.h"
#include "reference/tensor/simd.h"

enum { CHUNK = 8192, TILE = 32 };
#define EMPTY_RANGE ((QcRange){INFINITY, -INFINITY})

struct QcObserver {
    QcScheme scheme;
    QcRange range;
    QcValueHistogram *histogram; /* for the observers that need one */
    bool saw_mask;
};

static bool is_empty(QcRange range) {
    return range.low > range.high;
}

static QcRange join(QcRange a, QcRange b) {
    return (QcRange){MIN(a.low, b.low), MAX(a.high, b.high)};
}

/* NaN fails both comparisons, and so is left out. Independent lanes let this vectorise as it stands. */
QC_VECTORIZED static QcRange range_with_infinities(const float *values, size_t count) {
    enum { LANES = 32 };
    QcRange range = EMPTY_RANGE;
    size_t i = 0;
    if (count >= LANES) {
        float lows[LANES], highs[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            lows[lane] = INFINITY;
            highs[lane] = -INFINITY;
        }
        for (; i + LANES <= count; i += LANES)
#pragma omp simd
            for (int lane = 0; lane < LANES; lane++) {
                lows[lane] = values[i + lane] < lows[lane] ? values[i + lane] : lows[lane];
                highs[lane] = values[i + lane] > highs[lane] ? values[i + lane] : highs[lane];
            }
        for (int lane = 0; lane < LANES; lane++)
            range = join(range, (QcRange){lows[lane], highs[lane]});
    }
    for (; i < count; i++)
        range = join((QcRange){values[i], values[i]}, range);
    return range;
}

static QcRange finite_range(const float *values, size_t count, bool *saw_infinity) {
    QcRange range = range_with_infinities(values, count);
    if (range.low != -INFINITY && range.high != INFINITY)
        return range;
    *saw_infinity = true;
    range = EMPTY_RANGE;
    for (size_t i = 0; i < count; i++)
        if (isfinite(values[i]))
            range = join(range, (QcRange){values[i], values[i]});
    return range;
}

static bool needs_histogram(const QcScheme *scheme) {
    return scheme->observer == QC_OBSERVER_HISTOGRAM || scheme->observer == QC_OBSERVER_PERCENTILE;
}

QcObserver *qc_observer_new(const QcScheme *scheme) {
    QcObserver *observer = g_new(QcObserver, 1);
    *observer =
        (QcObserver){*scheme, EMPTY_RANGE, needs_histogram(scheme) ? g_new0(QcValueHistogram, 1) : NULL};
    return observer;
}

void qc_observer_free(QcObserver *observer) {
    if (observer)
        g_free(observer->histogram);
    g_free(observer);
}

const QcScheme *qc_observer_scheme(const QcObserver *observer) {
    return &observer->scheme;
}

static float move_towards(float average, float value, float rate) {
    float moved = average + rate * (value - average);
    return isfinite(moved) ? moved : average * (1 - rate) + value * rate;
}

static void see_values(QcObserver *observer, const float *values, size_t count) {
    float low = INFINITY, high = -INFINITY;
    bool mask = false;
    // clang-format off
#pragma omp parallel for reduction(min: low) reduction(max: high) reduction(||: mask) \
    if (count > QC_PARALLEL_ELEMENTS)
    // clang-format on
    for (size_t first = 0; first < count; first += CHUNK) {
        QcRange part = finite_range(values + first, MIN((size_t)CHUNK, count - first), &mask);
        low = MIN(low, part.low);
        high = MAX(high, part.high);
    }
    observer->saw_mask |= mask || low < -QC_MASK_MAGNITUDE || high > QC_MASK_MAGNITUDE;
    QcRange range = {low, high}, old = observer->range;
    if (is_empty(range))
        return;
    if (observer->histogram)
        qc_value_histogram_add(observer->histogram, values, count, range);
    float rate = (float)observer->scheme.averaging_constant;
    if (observer->scheme.observer == QC_OBSERVER_MOVING_AVERAGE && !is_empty(old))
        observer->range = (QcRange){move_towards(old.low, low, rate), move_towards(old.high, high, rate)};
    else
        observer->range = join(old, range);
}

void qc_observer_see(QcObserver *observer, const QcTensor *tensor) {
    g_autoptr(QcTensor) floats = qc_tensor_cast(tensor, QC_F32);
    see_values(observer, floats->data, floats->count);
}

bool qc_observer_saw_mask(const QcObserver *observer) {
    return observer->saw_mask;
}

static int lowest_level(const QcScheme *scheme) {
    return qc_format(scheme->dtype)->min < 0 ? -(1 << (scheme->bits - 1)) : 0;
}

static int highest_level(const QcScheme *scheme) {
    return lowest_level(scheme) + (1 << scheme->bits) - 1;
}

/* In float32, like PyTorch, so that the scales agree to the bit. */
static QcQparams qparams_of_range(const QcScheme *scheme, QcRange range) {
    float low = MIN(range.low, 0), high = MAX(range.high, 0);
    int first = lowest_level(scheme), last = highest_level(scheme);
    float steps = (float)(last - first);
    /* PyTorch rounds the middle of a narrowed unsigned range down, and that of a full one up. */
    int middle = (first + last + (last == qc_format(scheme->dtype)->max)) / 2;
    if (scheme->symmetric)
        return (QcQparams){scheme->dtype, MAX(MAX(-low, high) / (steps / 2), FLT_EPSILON), middle};
    float scale = isfinite(high - low) ? (high - low) / steps : high / steps - low / steps;
    scale = MAX(scale, FLT_EPSILON);
    int zero_point = first - (int)rintf(low / scale);
    return (QcQparams){scheme->dtype, scale, CLAMP(zero_point, first, last)};
}

QcQparams qc_observer_qparams(const QcObserver *observer) {
    const QcScheme *scheme = &observer->scheme;
    if (is_empty(observer->range))
        return (QcQparams){scheme->dtype, 1, 0};
    if (scheme->observer == QC_OBSERVER_HISTOGRAM)
        return qparams_of_range(scheme, qc_value_histogram_least_error(observer->histogram));
    if (scheme->observer == QC_OBSERVER_PERCENTILE)
        return qparams_of_range(scheme,
                                qc_value_histogram_percentile(observer->histogram, scheme->percentile));
    return qparams_of_range(scheme, observer->range);
}

/* Rows that lie in one piece as float32 are not copied. */
static QcTensor *float_rows(const QcRows *rows, int64_t first, int64_t count) {
    g_autoptr(QcTensor) matrix =
        qc_tensor_reshape(rows->parameter.stored, QC_SHAPE(rows->count, rows->width));
    g_autoptr(QcTensor) tile = rows->run == rows->width
                                   ? qc_tensor_rows(matrix, first, count)
                                   : qc_tensor_empty(QC_F64, QC_SHAPE(count, rows->width));
    if (rows->run != rows->width)
        qc_rows_read(rows, first, count, tile->data, NULL);
    return qc_tensor_cast(tile, QC_F32);
}

void qc_weight_qparams(const QcScheme *scheme, const QcTensor *weight, int axis, QcTensor **scale,
                       QcTensor **zero_point) {
    bool per_channel = scheme->per_channel && axis >= 0 && axis < weight->shape.rank;
    QcShape shape = per_channel ? QC_SHAPE(weight->shape.dims[axis]) : QC_SCALAR;
    *scale = qc_tensor_empty(QC_F32, shape);
    *zero_point = qc_tensor_empty(scheme->dtype, shape);
    g_autoptr(QcTensor) whole =
        qc_tensor_reshape(weight, per_channel ? weight->shape : QC_SHAPE(1, (int64_t)weight->count));
    QcRows rows = qc_rows_of(&(QcParameter){whole, .axis = QC_NONE}, per_channel ? axis : 0, 1);
#pragma omp parallel for if (rows.count > TILE && weight->count > QC_PARALLEL_ELEMENTS)
    for (int64_t first = 0; first < rows.count; first += TILE) {
        g_autoptr(QcTensor) tile = float_rows(&rows, first, MIN(TILE, rows.count - first));
        for (int64_t row = 0; row < tile->shape.dims[0]; row++) {
            g_autoptr(QcObserver) observer = qc_observer_new(scheme);
            see_values(observer, (const float *)tile->data + row * rows.width, rows.width);
            QcQparams qparams = qc_observer_qparams(observer);
            qc_tensor_set(*scale, first + row, qparams.scale);
            qc_tensor_set(*zero_point, first + row, qparams.zero_point);
        }
    }
}

/* With a stride of 0 the values share one scale and zero point; with 1 each has its own. */
QC_VECTORIZED static void round_weights(const float *values, size_t count, const float *scales,
                                        const float *zeros, size_t stride, QcRange levels,
                                        uint8_t *restrict bytes) {
    for (size_t i = 0; i < count; i++) {
        float steps = rintf(values[i] / scales[stride ? i : 0]);
        float level = (isnan(steps) ? 0 : steps) + zeros[stride ? i : 0];
        level = level > levels.low ? level : levels.low;
        bytes[i] = (uint8_t)(int)(level < levels.high ? level : levels.high);
    }
}

QcTensor *qc_weight_quantize(const QcScheme *scheme, const QcTensor *weight, int axis, const QcTensor *scale,
                             const QcTensor *zero_point) {
    g_assert(qc_dtype_size(scheme->dtype) == 1 && zero_point->count == scale->count);
    g_autoptr(QcTensor) floats = qc_tensor_cast(weight, QC_F32);
    g_autoptr(QcTensor) scales = qc_tensor_cast(scale, QC_F32);
    g_autoptr(QcTensor) zeros = qc_tensor_cast(zero_point, QC_F32);
    QcTensor *result = qc_tensor_empty(scheme->dtype, weight->shape);
    if (weight->count == 0)
        return result;
    size_t run = scale->count == 1 ? CHUNK : qc_shape_product(weight->shape, axis + 1, weight->shape.rank);
    size_t stride = run == 1, length = stride ? scale->count : run;
    QcRange levels = {(float)lowest_level(scheme), (float)highest_level(scheme)};
#pragma omp parallel for if (weight->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < weight->count; first += length) {
        size_t slice = first / run % scale->count;
        round_weights((const float *)floats->data + first, MIN(length, weight->count - first),
                      (const float *)scales->data + slice, (const float *)zeros->data + slice, stride, levels,
                      (uint8_t *)result->data + first);
    }
    return result;
}
