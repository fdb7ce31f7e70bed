/* The error of a tensor against its reference. A tensor is cut into slices by its size alone, and their sums
 * are merged in order, so the number of threads changes no bit of the result. */
#include "reports/stats/statistics.h"

#include <math.h>
#include <omp.h>
#include <string.h>

#include "reference/tensor/simd.h"
#include "reports/stats/sums.h"

enum { CHUNK = 1024, MAX_SLICES = 32, BLOCK_ROWS = 16 };

/* A channel whose RMS is below a thousandth of the tensor's is dead: its SQNR says nothing. */
static const double LIVE_SHARE = 1e-6;

typedef struct {
    const QcTensor *reference, *other;
    double scale, zero;
    size_t channels, run; /* `run` neighbouring elements share a channel */
} Pair;

double qc_sqnr_db(double signal, double noise) {
    double db = 10 * log10(signal / noise);
    return isnan(db) ? NAN : CLAMP(db, -QC_MAX_SQNR_DB, QC_MAX_SQNR_DB);
}

void qc_spans_add(GArray *spans, size_t first, size_t end) {
    QcSpan *last = spans->len ? &g_array_index(spans, QcSpan, spans->len - 1) : NULL;
    if (last && last->end == first)
        last->end = end;
    else if (first < end)
        g_array_append_vals(spans, &(QcSpan){first, end}, 1);
}

bool qc_spans_next(const GArray *spans, size_t end, QcSpan *span) {
    guint low = 0, high = spans ? spans->len : 0;
    while (low < high) {
        guint middle = (low + high) / 2;
        if (g_array_index(spans, QcSpan, middle).end <= span->end)
            low = middle + 1;
        else
            high = middle;
    }
    QcSpan next = !spans             ? (QcSpan){0, end}
                  : low < spans->len ? g_array_index(spans, QcSpan, low)
                                     : (QcSpan){end, end};
    *span = (QcSpan){MAX(next.first, span->end), MIN(next.end, end)};
    return span->first < span->end;
}

QC_VECTORIZED static void add_each(double *restrict sums, const double *terms, size_t count,
                                   double *restrict counts, size_t channels, double more) {
    for (size_t i = 0; i < count; i++)
        sums[i] += terms[i];
    for (size_t i = 0; i < channels; i++)
        counts[i] += more;
}

/* For channels along the last axis, where each element of a run belongs to the next channel. */
QC_VECTORIZED static void spread_run(QcErrorStats *stats, size_t channel, const double *reference,
                                     const double *other, size_t count, double scale, double zero) {
    double *signal = stats->channel_signal + channel, *noise = stats->channel_noise + channel;
    double *reference_sum = stats->channel_reference_sum + channel;
    double *error_sum = stats->channel_error_sum + channel, *counted = stats->channel_count + channel;
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        double error = (other[i] - zero) * scale - reference[i];
        signal[i] += reference[i] * reference[i];
        noise[i] += error * error;
        reference_sum[i] += reference[i];
        error_sum[i] += error;
        counted[i] += 1;
    }
}

/* Turns `other` into reals, and makes each pair that is not finite add nothing to any sum. */
static void blank_non_finite(QcErrorStats *stats, const Pair *pair, size_t channel, double *reference,
                             double *other, size_t count) {
    for (size_t i = 0; i < count; i++) {
        other[i] = (other[i] - pair->zero) * pair->scale;
        if (isfinite(reference[i]) && isfinite(other[i]))
            continue;
        stats->non_finite += reference[i] != other[i] && !(isnan(reference[i]) && isnan(other[i]));
        stats->count--;
        if (stats->channels)
            stats->channel_count[pair->run == 1 ? channel + i : channel]--;
        reference[i] = other[i] = 0;
    }
}

static QcSums sum_as_doubles(QcErrorStats *stats, const Pair *pair, size_t channel, size_t first,
                             size_t count) {
    double reference[CHUNK], other[CHUNK], scale = pair->scale, zero = pair->zero;
    qc_tensor_read(pair->reference, first, count, reference);
    qc_tensor_read(pair->other, first, count, other);
    QcSums sums = qc_sum_doubles(reference, other, count, scale, zero);
    if (!isfinite(sums.noise)) {
        blank_non_finite(stats, pair, channel, reference, other, count);
        scale = 1;
        zero = 0;
        sums = qc_sum_doubles(reference, other, count, scale, zero);
    }
    if (stats->channels && pair->run == 1)
        spread_run(stats, channel, reference, other, count, scale, zero);
    return sums;
}

/* Leaves in worst_index where the run with the largest error starts. */
static void sum_slice(QcErrorStats *stats, const Pair *pair, size_t first, size_t end) {
    bool by_runs = pair->channels && pair->run > 1;
    bool as_stored = by_runs && pair->reference->dtype == QC_F32 && pair->other->dtype == QC_U8;
    bool floats = pair->reference->dtype == QC_F32 && pair->other->dtype == QC_F32 && pair->scale == 1 &&
                  pair->zero == 0;
    bool by_rows = floats && pair->channels && !by_runs && pair->channels % QC_SUM_LANES == 0;
    g_autofree double *columns = by_rows ? g_new(double, 4 * pair->channels) : NULL;
    const QcSummers *sum = qc_fastest_summers();
    size_t span = !pair->channels ? end : by_runs ? pair->run : pair->channels;
    for (size_t count = 0, by_rows_from = 0; first < end; first += count) {
        size_t channel = pair->channels ? first / pair->run % pair->channels : 0;
        count = MIN(MIN((size_t)CHUNK, end - first), span - first % span);
        QcSums sums = {.noise = NAN};
        const float *ours = (const float *)pair->reference->data + first,
                    *theirs = (const float *)pair->other->data + first;
        size_t rows = by_rows && channel == 0 && first >= by_rows_from
                          ? MIN((end - first) / span, (size_t)BLOCK_ROWS)
                          : 0;
        if (rows > 0) {
            sums = sum->rows(ours, theirs, rows, span, columns);
            by_rows_from = isfinite(sums.noise) ? 0 : first + rows * span;
            count = isfinite(sums.noise) ? rows * span : count;
            if (isfinite(sums.noise))
                add_each(stats->channel_signal, columns, 4 * span, stats->channel_count, span, (double)rows);
        } else if (floats && (by_runs || !pair->channels)) {
            sums = sum->floats(ours, theirs, count);
        }
        if (as_stored)
            sums = sum->bytes((const float *)pair->reference->data + first,
                              (const uint8_t *)pair->other->data + first, count, pair->scale, pair->zero);
        if (!isfinite(sums.noise))
            sums = sum_as_doubles(stats, pair, channel, first, count);
        stats->count += count;
        stats->signal += sums.signal;
        stats->noise += sums.noise;
        stats->reference_sum += sums.reference_sum;
        stats->other_squares += sums.other_squares;
        if (by_runs) {
            stats->channel_signal[channel] += sums.signal;
            stats->channel_noise[channel] += sums.noise;
            stats->channel_reference_sum[channel] += sums.reference_sum;
            stats->channel_error_sum[channel] += sums.error_sum;
            stats->channel_count[channel] += count;
        }
        if (sums.max_abs_error > stats->max_abs_error) {
            stats->max_abs_error = sums.max_abs_error;
            stats->worst_index = first;
        }
    }
}

static size_t find_error(const Pair *pair, size_t first, double error) {
    size_t end = MIN(first + MAX((size_t)CHUNK, pair->run == 1 ? BLOCK_ROWS * pair->channels : 0),
                     pair->reference->count);
    for (size_t at = first; at < end; at += CHUNK) {
        double reference[CHUNK], other[CHUNK];
        size_t count = MIN((size_t)CHUNK, end - at);
        qc_tensor_read(pair->reference, at, count, reference);
        qc_tensor_read(pair->other, at, count, other);
        for (size_t i = 0; i < count; i++)
            if (fabs((other[i] - pair->zero) * pair->scale - reference[i]) == error)
                return at + i;
    }
    return first;
}

static void merge(QcErrorStats *stats, const QcErrorStats *slice, const Pair *pair) {
    stats->count += slice->count;
    stats->signal += slice->signal;
    stats->noise += slice->noise;
    stats->reference_sum += slice->reference_sum;
    stats->other_squares += slice->other_squares;
    stats->product_sum += (slice->signal + slice->other_squares - slice->noise) / 2;
    stats->non_finite += slice->non_finite;
    add_each(stats->channel_signal, slice->channel_signal, QC_CHANNEL_SUMS * stats->channels, NULL, 0, 0);
    if (slice->max_abs_error > stats->max_abs_error) {
        stats->max_abs_error = slice->max_abs_error;
        stats->worst_batch = stats->batches;
        stats->worst_index = find_error(pair, slice->worst_index, slice->max_abs_error);
    }
}

double qc_error_stats_add(QcErrorStats *stats, const QcTensor *reference, const QcTensor *other,
                          QcQparams qparams, int channel_axis) {
    return qc_error_stats_add_within(stats, reference, other, qparams, channel_axis, NULL);
}

double qc_error_stats_add_within(QcErrorStats *stats, const QcTensor *reference, const QcTensor *other,
                                 QcQparams qparams, int channel_axis, const GArray *spans) {
    g_assert(reference->count == other->count);
    QcShape shape = reference->shape;
    int64_t channels = channel_axis >= 0 && channel_axis < shape.rank ? shape.dims[channel_axis] : 0;
    if (channels != stats->channels)
        qc_error_stats_set_channels(stats, stats->batches ? 0 : channels);
    Pair pair = {
        reference,       other,
        qparams.scale,   qparams.zero_point,
        stats->channels, stats->channels ? qc_shape_product(shape, channel_axis + 1, shape.rank) : 1};

    /* Each slice has its own sums per channel, so it must be long enough to be worth them. */
    size_t shortest = MAX((size_t)QC_PARALLEL_ELEMENTS / 2, 32 * pair.channels);
    size_t count = 1;
    while (count < MAX_SLICES && 2 * count * shortest <= reference->count)
        count *= 2;
    QcErrorStats slices[MAX_SLICES];
    size_t unit = pair.run == 1 ? MAX(pair.channels, 1) : 1, units = reference->count / unit;
#pragma omp parallel for schedule(                                                                           \
    static, spans ? 1 : (count + omp_get_max_threads() - 1) / omp_get_max_threads()) if (count > 1)
    for (size_t i = 0; i < count; i++) {
        QcErrorStats slice = {0};
        qc_error_stats_set_channels(&slice, stats->channels);
        for (QcSpan span = {.end = units * i / count * unit};
             qc_spans_next(spans, units * (i + 1) / count * unit, &span);)
            sum_slice(&slice, &pair, span.first, span.end);
        slices[i] = slice;
    }
    double noise = 0;
    for (size_t i = 0; i < count; i++) {
        noise += slices[i].noise;
        merge(stats, &slices[i], &pair);
        qc_error_stats_clear(&slices[i]);
    }
    stats->batches++;
    return noise;
}

void qc_error_stats_set_channels(QcErrorStats *stats, int64_t channels) {
    g_free(stats->channel_signal);
    double *sums = channels ? g_new0(double, QC_CHANNEL_SUMS *channels) : NULL;
    double **arrays[QC_CHANNEL_SUMS] = {&stats->channel_signal, &stats->channel_noise,
                                        &stats->channel_reference_sum, &stats->channel_error_sum,
                                        &stats->channel_count};
    for (int i = 0; i < QC_CHANNEL_SUMS; i++)
        *arrays[i] = sums ? sums + i * channels : NULL;
    stats->channels = channels;
}

QcErrorStats qc_error_stats_of_reference(const QcErrorStats *measured) {
    QcErrorStats stats = {measured->count,  measured->signal, .reference_sum = measured->reference_sum,
                          measured->signal, measured->signal, .batches = measured->batches};
    qc_error_stats_set_channels(&stats, measured->channels);
    for (int64_t c = 0; c < stats.channels; c++) {
        stats.channel_signal[c] = measured->channel_signal[c];
        stats.channel_reference_sum[c] = measured->channel_reference_sum[c];
        stats.channel_count[c] = measured->channel_count[c];
    }
    return stats;
}

void qc_error_stats_clear(QcErrorStats *stats) {
    g_free(stats->channel_signal);
    *stats = (QcErrorStats){0};
}

double qc_error_stats_sqnr_db(const QcErrorStats *stats) {
    return qc_sqnr_db(stats->signal, stats->noise);
}

double qc_error_stats_max_abs(const QcErrorStats *stats) {
    return stats->count > 0 ? stats->max_abs_error : NAN;
}

double qc_error_stats_cosine(const QcErrorStats *stats) {
    if (stats->stored.known)
        return stats->stored.cosine;
    double lengths = sqrt(stats->signal) * sqrt(stats->other_squares);
    return lengths > 0 ? CLAMP(stats->product_sum / lengths, -1, 1) : NAN;
}

/* The sum of squares about the mean. What the subtraction's own rounding leaves is no signal. */
static double spread(double squares, double sum, double count) {
    double left = count > 0 ? squares - sum * sum / count : 0;
    return left > 1e-13 * squares ? left : 0;
}

double qc_error_stats_mean_removed_sqnr_db(const QcErrorStats *stats) {
    if (stats->stored.known)
        return stats->stored.mean_removed_sqnr_db;
    if (stats->count <= MAX(stats->channels, 1))
        return NAN;
    double signal = stats->channels ? 0 : spread(stats->signal, stats->reference_sum, stats->count);
    for (int64_t c = 0; c < stats->channels; c++)
        signal += spread(stats->channel_signal[c], stats->channel_reference_sum[c], stats->channel_count[c]);
    return qc_sqnr_db(signal, stats->noise);
}

double qc_error_stats_channel_sqnr_db(const QcErrorStats *stats, int64_t channel) {
    bool live = stats->channel_signal[channel] > LIVE_SHARE * stats->signal / stats->channels;
    return live ? qc_sqnr_db(stats->channel_signal[channel], stats->channel_noise[channel]) : NAN;
}

int64_t qc_error_stats_worst_channel(const QcErrorStats *stats, double *sqnr_db) {
    int64_t worst = stats->stored.known ? stats->stored.worst_channel : QC_NONE;
    double lowest = stats->stored.known ? stats->stored.worst_channel_sqnr_db : NAN;
    for (int64_t c = 0; c < stats->channels && !stats->stored.known; c++) {
        double db = qc_error_stats_channel_sqnr_db(stats, c);
        if (!isnan(db) && (worst == QC_NONE || db < lowest)) {
            worst = c;
            lowest = db;
        }
    }
    if (sqnr_db)
        *sqnr_db = lowest;
    return worst;
}

QcShape qc_coordinates(QcShape shape, size_t index) {
    QcShape at = {shape.rank};
    for (int axis = shape.rank - 1; axis >= 0; index /= MAX(shape.dims[axis], 1), axis--)
        at.dims[axis] = (int64_t)(index % MAX(shape.dims[axis], 1));
    return at;
}

double qc_noise_scatter_db(double count) {
    return 40 / sqrt(fmax(count, 1));
}
