#include "quantized/config/histogram.h"

#include <glib.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "reference/tensor/simd.h"

enum {
    BINS = QC_OBSERVER_BINS,
    CHUNK = 1024,
    LANES = 4,    /* separate tallies, so that a run of equal values does not wait on one counter */
    SLIVERS = 16, /* a bin moves to a wider histogram in this many equal parts */
    LEVELS = 256, /* PyTorch searches with these even when the scheme has 7 bits */
};
#define QUANTILE_STEP 1e-5

static double bin_width(QcRange range) {
    return ((double)range.high - range.low) / BINS;
}

/* A value that is not finite gets the bin after the last. */
QC_VECTORIZED static void find_bins(const float *values, size_t count, double low, double bins_per_unit,
                                    int32_t *bins) {
    for (size_t i = 0; i < count; i++) {
        double place = (values[i] - low) * bins_per_unit;
        double inside = place < BINS - 1 ? place : BINS - 1;
        bins[i] = (int32_t)(fabs(place) < INFINITY ? inside : BINS);
    }
}

static void count_values(QcValueHistogram *histogram, const float *values, size_t count) {
    double width = bin_width(histogram->range), bins_per_unit = width > 0 ? 1 / width : 0;
    uint32_t totals[BINS] = {0};
#pragma omp parallel if (count > QC_PARALLEL_ELEMENTS)
    {
        uint32_t tallies[BINS + 1][LANES] = {0};
#pragma omp for nowait
        for (size_t first = 0; first < count; first += CHUNK) {
            int32_t bins[CHUNK];
            size_t length = MIN((size_t)CHUNK, count - first);
            find_bins(values + first, length, histogram->range.low, bins_per_unit, bins);
#pragma GCC unroll 4
            for (size_t i = 0; i < length; i++)
                tallies[bins[i]][i % LANES]++;
        }
#pragma omp critical(qc_histogram_totals)
        for (int bin = 0; bin < BINS; bin++)
            for (int lane = 0; lane < LANES; lane++)
                totals[bin] += tallies[bin][lane];
    }
    for (int bin = 0; bin < BINS; bin++)
        histogram->counts[bin] += (float)totals[bin];
}

static void widen(QcValueHistogram *histogram, QcRange wider) {
    double moved[BINS] = {0}, width = bin_width(wider);
    double start = ((double)histogram->range.low - wider.low) / width;
    double sliver = bin_width(histogram->range) / SLIVERS / width;
    for (int bin = 0; bin < BINS; bin++)
        for (int part = 0; histogram->counts[bin] > 0 && part < SLIVERS; part++) {
            int target = (int)(start + (bin * SLIVERS + part + 0.5) * sliver);
            moved[MIN(target, BINS - 1)] += (double)histogram->counts[bin] / SLIVERS;
        }
    for (int bin = 0; bin < BINS; bin++)
        histogram->counts[bin] = (float)moved[bin];
    histogram->range = wider;
}

void qc_value_histogram_add(QcValueHistogram *histogram, const float *values, size_t count, QcRange range) {
    QcRange old = histogram->range;
    if (!histogram->used)
        histogram->range = range;
    else if (range.low < old.low || range.high > old.high)
        widen(histogram, (QcRange){MIN(range.low, old.low), MAX(range.high, old.high)});
    histogram->used = true;
    count_values(histogram, values, count);
}

/* The bins that hold something, which for a small tensor are few. */
typedef struct {
    int count;
    double bins[BINS], counts[BINS];
} Occupied;

/* Three times the integral of the squared rounding error from 0 to `place`, both measured in levels. */
static inline double error_up_to(double place) {
    double level = floor(place);
    level = level > 0 ? level : 0;
    level = level < LEVELS - 1 ? level : LEVELS - 1;
    double offset = place - level - 0.5;
    return level / 4 + offset * offset * offset;
}

/* In proportion to the squared error when the levels span the bins first..last, each bin filled evenly. */
QC_VECTORIZED static double squared_error(const Occupied *occupied, int first, int last) {
    enum { SUMS = 8 };
    double step = (double)(last - first + 1) / LEVELS, levels_per_bin = 1 / step;
    double errors[BINS + SUMS], sums[SUMS] = {0}, total = 0;
    for (int i = 0; i < occupied->count; i++) {
        double begin = (occupied->bins[i] - first) * levels_per_bin;
        errors[i] = occupied->counts[i] * (error_up_to(begin + levels_per_bin) - error_up_to(begin));
    }
    /* A fixed order of summation gives the same qparams on every CPU. */
    memset(errors + occupied->count, 0, sizeof sums);
    for (int i = 0; i < occupied->count; i += SUMS)
        for (int lane = 0; lane < SUMS; lane++)
            sums[lane] += errors[i + lane];
    for (int lane = 0; lane < SUMS; lane++)
        total += sums[lane];
    return total * step * step * step;
}

static QcRange range_of_bins(const QcValueHistogram *histogram, double from, double to) {
    double low = histogram->range.low, width = bin_width(histogram->range);
    return (QcRange){(float)(low + width * from), (float)MIN(low + width * to, histogram->range.high)};
}

QcRange qc_value_histogram_least_error(const QcValueHistogram *histogram) {
    if (bin_width(histogram->range) == 0)
        return histogram->range;
    Occupied occupied = {0};
    float cumulative[BINS];
    double total = 0;
    for (int bin = 0; bin < BINS; bin++) {
        total += histogram->counts[bin];
        cumulative[bin] = (float)total;
        occupied.bins[occupied.count] = bin;
        occupied.counts[occupied.count] = histogram->counts[bin];
        occupied.count += histogram->counts[bin] > 0;
    }
    /* Each round moves whichever end gains more bins by giving up one more small quantile. */
    int first = 0, last = BINS - 1;
    double lower = 0, upper = 1, least = INFINITY;
    while (lower < upper) {
        int left = first, right = last;
        while (left < last && cumulative[left] < (float)((lower + QUANTILE_STEP) * total))
            left++;
        while (right > first && cumulative[right] > (float)((upper - QUANTILE_STEP) * total))
            right--;
        if (left - first > last - right) {
            right = last;
            lower += QUANTILE_STEP;
        } else {
            left = first;
            upper -= QUANTILE_STEP;
        }
        if (left == first && right == last)
            continue;
        double error = squared_error(&occupied, left, right);
        if (error > least)
            break;
        least = error;
        first = left;
        last = right;
    }
    return range_of_bins(histogram, first, last + 1);
}

/* How many bins from one end hold `mass` values. The bin in which that count is reached stays whole. */
static int bins_holding(const QcValueHistogram *histogram, double mass, bool from_top) {
    int bins = 0;
    for (; bins < BINS - 1; bins++) {
        mass -= histogram->counts[from_top ? BINS - 1 - bins : bins];
        if (mass < 0)
            break;
    }
    return bins;
}

QcRange qc_value_histogram_percentile(const QcValueHistogram *histogram, double percentile) {
    double total = 0;
    for (int bin = 0; bin < BINS; bin++)
        total += histogram->counts[bin];
    double tail = total * CLAMP(100 - percentile, 0, 50) / 100;
    int from = bins_holding(histogram, tail, false), to = BINS - bins_holding(histogram, tail, true);
    return range_of_bins(histogram, MIN(from, to), MAX(from, to));
}
