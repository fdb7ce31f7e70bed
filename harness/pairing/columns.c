#include "harness/pairing/columns.h"

#include <math.h>

#include "reference/tensor/simd.h"

enum { STRIP = QC_CHUNK, ROWS_AHEAD = 2, CACHE_LINE = 64 };

/* A load waits for an earlier store that lies a whole number of pages away, so no array is that long. */
enum { ROOM = STRIP + 40 };

typedef struct {
    double ours[ROOM], theirs[ROOM], steps[ROOM], levels[ROOM];
    double signal[ROOM], noise[ROOM], outside[ROOM];
} Strip;

/* A symmetric block's range is one level short on one side, so what that pins is only rounding. */
QC_VECTORIZED static void add_row(Strip *strip, int64_t count, double relative, double lowest,
                                  double highest) {
    for (int64_t i = 0; i < count; i++) {
        double ours = strip->ours[i], theirs = strip->theirs[i], difference = theirs - ours;
        bool pinned =
            ((strip->levels[i] <= lowest) | (strip->levels[i] >= highest)) & (fabs(theirs) < fabs(ours));
        strip->signal[i] += ours * ours;
        strip->noise[i] += difference * difference;
        strip->outside[i] +=
            fabs(difference) <= strip->steps[i] * (pinned ? 1 : 0.5) + relative * fabs(ours) ? 0.0 : 1.0;
    }
}

static void prefetch(const QcTensor *tensor, size_t first, size_t count) {
    size_t bits = qc_format(tensor->dtype)->bits, end = MIN(first + count, tensor->count) * bits / 8;
    for (size_t at = first * bits / 8; at < end; at += CACHE_LINE)
        __builtin_prefetch((const char *)tensor->data + at);
}

static bool stores_columns(const QcRows *rows) {
    return qc_parameter_is_streamed(&rows->parameter) && rows->run == 1 && rows->per_group == rows->count;
}

QcColumn *qc_compare_columns(const QcRows *ours, const QcRows *theirs, double relative) {
    if (!stores_columns(ours) || !stores_columns(theirs) || ours->count != theirs->count ||
        ours->width != theirs->width)
        return NULL;
    const QcParameter *weight = &theirs->parameter;
    const QcFormat *format = qc_format(weight->stored->dtype);
    int64_t channels = ours->count, strips = (channels + 2 * STRIP - 1) / (2 * STRIP) * 2,
            each = (channels + 2 * strips - 1) / (2 * strips) * 2;
    QcColumn *columns = g_new(QcColumn, channels);
#pragma omp parallel for
    for (int64_t first = 0; first < channels; first += each) {
        int64_t count = MIN(each, channels - first);
        g_autofree Strip *strip = g_new0(Strip, 1);
        for (int64_t at = first; at < channels * ours->width; at += channels) {
            prefetch(ours->parameter.stored, at + ROWS_AHEAD * channels, count);
            prefetch(weight->stored, at + ROWS_AHEAD * channels, count);
            qc_parameter_read(&ours->parameter, at, count, strip->ours, NULL);
            qc_parameter_read(weight, at, count, strip->theirs, strip->steps);
            if (weight->block)
                qc_tensor_read(weight->stored, at, count, strip->levels);
            add_row(strip, count, relative, weight->block ? format->min : -INFINITY,
                    weight->block ? format->max : INFINITY);
        }
        for (int64_t i = 0; i < count; i++)
            columns[first + i] = (QcColumn){strip->signal[i], strip->noise[i],
                                            strip->outside[i] == 0 && isfinite(strip->noise[i])};
    }
    return columns;
}
