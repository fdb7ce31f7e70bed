/* Streaming statistics, in double precision, whose memory does not grow with the number of samples.
 * Infinities and NaNs that both sides share are left out. Figures that are undefined are NAN. */
#pragma once

#include "reference/graph/qparams.h"

#define QC_MAX_SQNR_DB 200.0
#define QC_HISTOGRAM_BINS 128

double qc_sqnr_db(double signal, double noise); /* within 200 dB either way; NAN if both are 0 */

/* Arrays of these, which rise and do not touch, say which elements count. NULL stands for all. */
typedef struct {
    size_t first, end;
} QcSpan;

void qc_spans_add(GArray *spans, size_t first, size_t end); /* joins it to the last, if they touch */
/* The next stretch that counts between span->end and `end`. Start with span->end at the first element. */
bool qc_spans_next(const GArray *spans, size_t end, QcSpan *span);

/* The error of one tensor against the reference, over all batches. */
typedef struct {
    double count, signal, noise; /* elements, sum of reference^2, sum of error^2 */
    double reference_sum, other_squares, product_sum;
    double max_abs_error;
    int64_t worst_batch;
    size_t worst_index;
    double non_finite; /* elements where one side is NaN or infinite, and the other is not the same */
    int64_t channels;  /* 0 if the tensor has none, or their number varies between batches */
    double *channel_signal, *channel_noise, *channel_reference_sum;
    double *channel_error_sum, *channel_count; /* all five share one allocation */
    int64_t batches;
    /* In statistics read from result.json, the figures whose sums it leaves out. */
    struct {
        bool known;
        int64_t worst_channel;
        double worst_channel_sqnr_db, mean_removed_sqnr_db, cosine;
    } stored;
} QcErrorStats;

#define QC_CHANNEL_SUMS 5 /* the arrays above, which lie end to end from channel_signal on */

/* `other` has the reference's shape, and is read through `qparams`. `channel_axis` may be QC_NONE. Returns
 * this batch's own sum of error^2. Start from a zeroed struct. */
double qc_error_stats_add(QcErrorStats *stats, const QcTensor *reference, const QcTensor *other,
                          QcQparams qparams, int channel_axis);
double qc_error_stats_add_within(QcErrorStats *stats, const QcTensor *reference, const QcTensor *other,
                                 QcQparams qparams, int channel_axis, const GArray *spans);
/* Those of the reference of `measured`, held against itself. */
QcErrorStats qc_error_stats_of_reference(const QcErrorStats *measured);
void qc_error_stats_clear(QcErrorStats *stats);
void qc_error_stats_set_channels(QcErrorStats *stats, int64_t channels); /* their sums start at zero */
double qc_error_stats_max_abs(const QcErrorStats *stats);                /* NAN if nothing was compared */
double qc_error_stats_channel_sqnr_db(const QcErrorStats *stats, int64_t channel); /* NAN unless it is live */
double qc_error_stats_sqnr_db(const QcErrorStats *stats);
double qc_error_stats_cosine(const QcErrorStats *stats);
/* With each channel's mean taken out of the signal: a constant output scores 0 dB at best. Undefined while a
 * channel has a single element. */
double qc_error_stats_mean_removed_sqnr_db(const QcErrorStats *stats);
int64_t qc_error_stats_worst_channel(const QcErrorStats *stats,
                                     double *sqnr_db); /* QC_NONE if none is live */

/* Where a float tensor's values lie, against the range of its quantizer. */
typedef struct {
    double count, signal; /* finite elements, and the sum of their squares */
    double min, max;
    double nans, infinities;
    double clipped, clip_noise; /* elements more than half a step outside the range; sum of their excess^2 */
    /* Of a sample of the elements; the span widens as needed. */
    double histogram_low, histogram_high, histogram[QC_HISTOGRAM_BINS];
} QcRangeStats;

/* With QC_UNQUANTIZED nothing counts as clipped. Start from a zeroed struct. */
void qc_range_stats_add(QcRangeStats *stats, const QcTensor *tensor, QcQparams qparams);
void qc_range_stats_add_within(QcRangeStats *stats, const QcTensor *tensor, QcQparams qparams,
                               const GArray *spans);
double qc_range_stats_clipped_percent(const QcRangeStats *stats);

/* Of an element of a row-major tensor; qc_shape_text prints them. */
QcShape qc_coordinates(QcShape shape, size_t index);

/* Spreading ties redraw the rounding noise, so its power is only as steady as a sample of that size. */
double qc_noise_scatter_db(double count);
