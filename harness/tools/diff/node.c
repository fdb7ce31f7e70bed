/* Whether one node differs between two runs.
 *
 * Another thread count or library moves float results by rounding, and with them the calibrated scales. That
 * flips a few ties, each by one step and in either direction, and in the cumulative run those spread. The
 * float and shadow runs keep them local, so the tests here use these two. A fault differs from ties by being
 * one-sided, large or widespread. docs/comparing.md has the main bounds. */
#include <inttypes.h>
#include <math.h>

#include "harness/tools/diff/parts.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

#define add_reason(reasons, ...) g_ptr_array_add(reasons, g_strdup_printf(__VA_ARGS__))

static bool apart(double a, double b, double allowed) {
    return a != b && (isnan(a) != isnan(b) || fabs(a - b) > allowed);
}

static double rms(double squares, double count) {
    return count > 0 ? sqrt(squares / count) : 0;
}

static bool same_grid(QcQparams a, QcQparams b) {
    return a.dtype == b.dtype && a.zero_point == b.zero_point &&
           !apart(a.scale, b.scale, QC_DIFF_ROUNDING * fmin(a.scale, b.scale));
}

void qc_diff_setup(GPtrArray *reasons, const QcNodeResult *a, const QcNodeResult *b) {
    if (g_strcmp0(a->op, b->op) != 0 || a->fused != b->fused ||
        g_strv_length(a->nodes) != g_strv_length(b->nodes)) {
        g_autofree char *nodes_a = g_strjoinv(", ", a->nodes);
        g_autofree char *nodes_b = g_strjoinv(", ", b->nodes);
        add_reason(reasons, "fusion: %s%s (%s) in A, %s%s (%s) in B", a->fused && !b->fused ? "fused " : "",
                   a->op ? a->op : "", nodes_a, b->fused && !a->fused ? "fused " : "", b->op ? b->op : "",
                   nodes_b);
    }
    if (!qc_shape_equal_but_rows(a->shape, b->shape))
        add_reason(reasons, "shape: %s in A, %s in B", qc_shape_text(a->shape).text,
                   qc_shape_text(b->shape).text);
    if (a->quantized != b->quantized) {
        add_reason(reasons, "it is quantized in %s only", a->quantized ? "A" : "B");
    } else if (!same_grid(a->qparams, b->qparams)) {
        g_autofree char *qparams_a = qc_word_qparams(a->qparams);
        g_autofree char *qparams_b = qc_word_qparams(b->qparams);
        add_reason(reasons, "output: %s in A; %s in B", qparams_a, qparams_b);
    }
    if (a->checked != b->checked)
        add_reason(reasons, "it was checked in %s only", a->checked ? "A" : "B");
    if (fabs(a->weight_sqnr_db - b->weight_sqnr_db) > 0.05)
        add_reason(reasons, "weights: %s in A, %s in B", qc_figure_db(a->weight_sqnr_db).text,
                   qc_figure_db(b->weight_sqnr_db).text);
}

void qc_diff_range(GPtrArray *reasons, const QcRangeStats *a, const QcRangeStats *b) {
    double allowed = QC_DIFF_ROUNDING * fmax(fabs(a->min), fabs(a->max)), size = rms(a->signal, a->count);
    if (a->count == b->count && a->nans == b->nans && a->infinities == b->infinities &&
        !apart(a->min, b->min, allowed) && !apart(a->max, b->max, allowed) &&
        !apart(size, rms(b->signal, b->count), QC_DIFF_ROUNDING * size))
        return;
    g_autofree char *range_a = qc_word_range(a);
    g_autofree char *range_b = qc_word_range(b);
    if (a->count == b->count)
        add_reason(reasons, "the float run differs: %s in A; %s in B", range_a, range_b);
    else
        add_reason(reasons, "the float run differs: %.0f values, %s in A; %.0f values, %s in B", a->count,
                   range_a, b->count, range_b);
}

/* What one flipped tie may move an element by: a step of the output, or of whatever rounding is coarser. */
static double grain_of(const QcNodeResult *a, const QcNodeResult *b) {
    double step = a->qparams.dtype != QC_UNDEFINED ? a->qparams.scale : 0;
    double noise = fmin(rms(a->shadow.noise, a->shadow.count), rms(b->shadow.noise, b->shadow.count));
    return fmax(fmax(step, sqrt(12) * noise), QC_DIFF_ROUNDING * rms(a->shadow.signal, a->shadow.count));
}

static bool noise_apart(double a, double b, double share, double count, double grain) {
    return apart(a, b, share * fmin(a, b) + grain * grain * (4 + sqrt(count) / 2));
}

typedef struct {
    int64_t count, worst;
    double excess;
} Outliers;

static void note_outlier(Outliers *outliers, int64_t channel, double excess) {
    if (outliers->count++ == 0 || excess > outliers->excess)
        *outliers = (Outliers){outliers->count, channel, excess};
}

static void compare_channels(GPtrArray *reasons, const QcErrorStats *a, const QcErrorStats *b, double grain) {
    Outliers floats = {0}, means = {0}, noises = {0};
    for (int64_t c = 0; c < a->channels; c++) {
        double count = a->channel_count[c],
               size = rms(a->channel_signal[c], count) + rms(a->signal, a->count);
        double moved = fabs(a->channel_reference_sum[c] - b->channel_reference_sum[c]);
        double shift = fabs(a->channel_error_sum[c] - b->channel_error_sum[c]);
        if (moved > QC_DIFF_ROUNDING * size * count)
            note_outlier(&floats, c, moved);
        if (shift > grain * (2 + sqrt(count) + 0.02 * count))
            note_outlier(&means, c, shift);
        if (noise_apart(a->channel_noise[c], b->channel_noise[c], 0.25, count, grain))
            note_outlier(&noises, c, fabs(a->channel_noise[c] - b->channel_noise[c]));
    }
    const Outliers *found = floats.count ? &floats : means.count ? &means : &noises;
    if (found->count == 0)
        return;
    int64_t c = found->worst;
    const QcErrorStats *sides[] = {a, b};
    QcFigure figures[2];
    for (int i = 0; i < 2; i++) {
        const double *sums = floats.count ? sides[i]->channel_reference_sum : sides[i]->channel_error_sum;
        figures[i] =
            qc_figure_real(found == &noises ? rms(sides[i]->channel_noise[c], sides[i]->channel_count[c])
                                            : sums[c] / sides[i]->channel_count[c]);
    }
    add_reason(reasons,
               "the %s moved in %" PRId64 " of %" PRId64 " channels; in channel %" PRId64
               ", %s in A and %s in B",
               floats.count  ? "float run's mean"
               : means.count ? "shadow run's mean error"
                             : "shadow run's RMS error",
               found->count, a->channels, c, figures[0].text, figures[1].text);
}

/* All that result.json alone knows of the channels. */
static void compare_worst_channels(GPtrArray *reasons, const QcErrorStats *a, const QcErrorStats *b) {
    double db_a = NAN, db_b = NAN;
    int64_t in_a = qc_error_stats_worst_channel(a, &db_a), in_b = qc_error_stats_worst_channel(b, &db_b);
    if (a->count >= 4096 && fmin(db_a, db_b) < 60 && fabs(db_a - db_b) > 3)
        add_reason(reasons, "worst channel of the shadow run: %" PRId64 " at %s in A, %" PRId64 " at %s in B",
                   in_a, qc_figure_db(db_a).text, in_b, qc_figure_db(db_b).text);
}

void qc_diff_own_figures(GPtrArray *reasons, const QcNodeResult *node_a, const QcNodeResult *node_b) {
    const QcErrorStats *a = &node_a->shadow, *b = &node_b->shadow;
    double grain = grain_of(node_a, node_b);
    if (a->non_finite != b->non_finite)
        add_reason(reasons, "the shadow run has %.0f NaNs or infinities of its own in A, and %.0f in B",
                   a->non_finite, b->non_finite);
    if (a->count == 0 || a->count != b->count)
        return;
    if (noise_apart(a->noise, b->noise, 0.02, a->count, grain))
        add_reason(reasons, "shadow SQNR: %s in A, %s in B", qc_figure_db(qc_error_stats_sqnr_db(a)).text,
                   qc_figure_db(qc_error_stats_sqnr_db(b)).text);
    else if (apart(a->max_abs_error, b->max_abs_error, 2 * grain + fmin(a->max_abs_error, b->max_abs_error)))
        add_reason(reasons, "largest shadow error: %s in A, %s in B", qc_figure_real(a->max_abs_error).text,
                   qc_figure_real(b->max_abs_error).text);
    if (a->channels && a->channels == b->channels)
        compare_channels(reasons, a, b, grain);
    else
        compare_worst_channels(reasons, a, b);
}

/* Spreading ties redraw the rounding noise, so its power is only as steady as a sample of that size. */
void qc_diff_end_to_end(GPtrArray *reasons, const char *run, const QcErrorStats *a, const QcErrorStats *b) {
    double db_a = qc_error_stats_sqnr_db(a), db_b = qc_error_stats_sqnr_db(b);
    double rounding_db = -20 * log10(QC_DIFF_ROUNDING);
    if (!a->batches != !b->batches)
        add_reason(reasons, "only %s has a %s run here", a->batches ? "A" : "B", run);
    else if ((a->non_finite > 0) != (b->non_finite > 0))
        add_reason(reasons, "the %s run has NaNs or infinities in %s only", run,
                   a->non_finite > 0 ? "A" : "B");
    else if (fmin(db_a, db_b) < rounding_db && fabs(db_a - db_b) > 2 + 40 / sqrt(a->count))
        add_reason(reasons, "%s SQNR: %s in A, %s in B", run, qc_figure_db(db_a).text,
                   qc_figure_db(db_b).text);
}

typedef struct {
    const QcDiffSide *sides;
    const char *tensor, *run; /* `run` is NULL for what the model was fed */
} Logged;

static GArray *common_batches(const Logged *logged) {
    GArray *common = qc_log_batches(logged->sides[0].log, logged->tensor, logged->run);
    g_autoptr(GArray) other = qc_log_batches(logged->sides[1].log, logged->tensor, logged->run);
    guint kept = 0;
    for (guint i = 0, k = 0; i < common->len; i++) {
        int64_t batch = g_array_index(common, int64_t, i);
        while (k < other->len && g_array_index(other, int64_t, k) < batch)
            k++;
        if (k < other->len && g_array_index(other, int64_t, k) == batch)
            g_array_index(common, int64_t, kept++) = batch;
    }
    return g_array_set_size(common, kept);
}

static QcTensor *read_real(const Logged *logged, int side, int64_t batch, GError **error) {
    QcQparams qparams = QC_UNQUANTIZED;
    g_autoptr(QcTensor) stored =
        qc_log_read(logged->sides[side].log, logged->tensor, logged->run, batch, &qparams, error);
    if (!stored || (qparams.scale == 1 && qparams.zero_point == 0))
        return g_steal_pointer(&stored);
    return qc_dequantize(stored, qparams, QC_F32);
}

static void keep_rows(QcTensor **tensor, int64_t rows) {
    g_autoptr(QcTensor) whole = *tensor;
    *tensor = qc_tensor_rows(whole, 0, rows);
}

/* Runs that kept other numbers of samples still share the first rows of a batch. Leaves *b NULL if the two
 * cannot be compared, which the figures of the rows then tell. */
static bool read_pair(const Logged *logged, int64_t batch, QcTensor **a, QcTensor **b, GError **error) {
    *a = read_real(logged, 0, batch, error);
    *b = *a ? read_real(logged, 1, batch, error) : NULL;
    if (!*b)
        return false;
    if (!qc_shape_equal_but_rows((*a)->shape, (*b)->shape)) {
        g_clear_pointer(b, qc_tensor_unref);
    } else if (!qc_shape_equal((*a)->shape, (*b)->shape)) {
        int64_t rows = MIN((*a)->shape.dims[0], (*b)->shape.dims[0]);
        keep_rows(a, rows);
        keep_rows(b, rows);
    }
    return true;
}

/* Gives why one batch differs, or NULL. */
static char *judge_floats(const QcTensor *a, const QcTensor *b) {
    QcGap gap = {0};
    qc_gap_add(&gap, a, b, qc_gap_rounding(a->dtype, b->dtype), 0);
    return gap.beyond > 0 ? qc_gap_describe(&gap, a->shape) : NULL;
}

static char *judge_shadows(const QcTensor *a, const QcTensor *b, const QcNodeResult *const *nodes) {
    double grain = grain_of(nodes[0], nodes[1]);
    QcGap gap = {0};
    qc_gap_add(&gap, a, b, QC_DIFF_ROUNDING, grain / 2);
    double own_error = fmin(nodes[0]->shadow.max_abs_error, nodes[1]->shadow.max_abs_error);
    bool widespread = gap.beyond > 8 + gap.count / 4, large = gap.worst > grain + 2 * own_error;
    return widespread || large ? qc_gap_describe(&gap, a->shape) : NULL;
}

static bool compare_run(GPtrArray *reasons, const Logged *logged, const QcNodeResult *const *nodes,
                        QcDump *dump, GError **error) {
    bool floats = !logged->run || g_str_equal(logged->run, "float");
    bool judging = floats || g_str_equal(logged->run, "shadow");
    g_autofree char *name = g_strconcat(logged->tensor, ":", logged->run, NULL);
    g_autoptr(GArray) batches = common_batches(logged);
    for (guint i = 0; i < batches->len && (judging || dump); i++) {
        int64_t batch = g_array_index(batches, int64_t, i);
        g_autoptr(QcTensor) a = NULL;
        g_autoptr(QcTensor) b = NULL;
        if (!read_pair(logged, batch, &a, &b, error))
            return false;
        if (!b)
            break;
        g_autoptr(QcTensor) difference = dump ? qc_gap_subtract(a, b) : NULL;
        if (difference && !qc_dump_append(dump, name, difference, error))
            return false;
        g_autofree char *why = !judging ? NULL : floats ? judge_floats(a, b) : judge_shadows(a, b, nodes);
        if (why)
            add_reason(reasons, "%s, batch %" PRId64 ": %s", logged->run ? logged->run : "input", batch, why);
        judging = judging && !why;
    }
    return true;
}

bool qc_diff_logged(GPtrArray *reasons, const QcDiffSide *sides, const QcNodeResult *a, const QcNodeResult *b,
                    QcDump *dump, GError **error) {
    const char *runs[] = {"float", "shadow", "quantized", "recorded"};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++)
        if (!compare_run(reasons, &(Logged){sides, a->tensor, runs[i]}, (const QcNodeResult *[]){a, b}, dump,
                         error))
            return false;
    return true;
}

bool qc_diff_logged_input(GPtrArray *reasons, const QcDiffSide *sides, const char *tensor, GError **error) {
    return compare_run(reasons, &(Logged){sides, tensor}, NULL, NULL, error);
}
