#include "reports/render/show.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "reports/render/table.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/log_reader.h"
#include "reports/store/npy_folder.h"
#include "reports/store/text.h"

enum { WORST = 5, SUGGESTIONS = 5, BAR_WIDTH = 40, HISTOGRAM_ROWS = 16 };

typedef struct {
    GString *out;
    const QcNodeResult *node;
    bool colour;
} View;

/* A channel or an element. */
typedef struct {
    double badness;
    int64_t index, batch;
    QcShape at;
    double reference, other;
} Place;

typedef struct {
    Place at[WORST];
    int count;
} Worst;

bool qc_show_run(FILE *stream, const char *run, bool everything, GError **error) {
    g_autoptr(QcResult) result = qc_result_load(run, error);
    if (result)
        (everything ? qc_terminal_print_everything : qc_terminal_print_result)(stream, result, run);
    return result != NULL;
}

static const QcNodeResult *find_node(const QcResult *result, const char *name) {
    g_autoptr(GHashTable) index = qc_result_index(result);
    if (qc_result_lookup(index, name))
        return qc_result_lookup(index, name);
    for (guint row = 0; row < result->nodes->len; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        g_autofree char *number = g_strdup_printf("#%u", row);
        if (g_strv_contains((const char *const *)node->nodes, name) || strcmp(name, number) == 0)
            return node;
    }
    return NULL;
}

static bool fail_to_find(const QcResult *result, const char *run, const char *name, GError **error) {
    g_autoptr(GString) alike = g_string_new(NULL);
    for (guint row = 0, count = 0; row < result->nodes->len && count < SUGGESTIONS; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        if (strcasestr(node->tensor, name) || (*node->tensor && strcasestr(name, node->tensor)))
            g_string_append_printf(alike, "%s%s", count++ ? ", " : "; did you mean ", node->tensor);
    }
    g_autofree char *word = qc_text_shell(run);
    return qc_fail(error, "%s has no row for '%s'%s%s `qcheck show %s --all` lists them", run, name,
                   alike->str, alike->len ? "?" : ";", word);
}

static void append_title(const View *view, const char *title) {
    g_string_append_c(view->out, '\n');
    qc_append_styled(view->out, view->colour, "1;34", title);
    g_string_append_c(view->out, '\n');
}

static void append_fact(const View *view, const char *label, const char *text) {
    g_autofree char *printable = qc_text_printable(text);
    if (*printable)
        g_string_append_printf(view->out, "  %-8s %s\n", label, printable);
}

static void append_facts(const View *view) {
    const QcNodeResult *node = view->node;
    g_autofree char *tensor = qc_text_printable(node->tensor);
    g_autofree char *nodes = g_strjoinv(", ", node->nodes);
    g_autofree char *inputs = g_strjoinv(", ", node->inputs);
    g_autofree char *qparams = qc_word_qparams(node->qparams);
    g_autofree char *range = qc_word_range(&node->range);
    qc_append_styled(view->out, view->colour, "1", tensor);
    g_string_append_printf(view->out, " %s\n", qc_shape_text(node->shape).text);
    append_fact(view, "op", node->op);
    append_fact(view, "nodes", nodes);
    append_fact(view, "reads", inputs);
    append_fact(view, "qconfig", node->qconfig);
    append_fact(view, "kernel", node->kernel);
    append_fact(view, "output", qparams);
    append_fact(view, "values", range);
    append_fact(view, "weights", isnan(node->weight_sqnr_db) ? "" : qc_figure_db(node->weight_sqnr_db).text);
    append_fact(view, "checked", node->checked || node->is_input ? "" : "no");
}

static void append_runs(const View *view) {
    const QcErrorStats *runs[] = {&view->node->cumulative, &view->node->shadow, &view->node->recorded};
    const char *names[] = {"cumulative", "shadow", "recorded"};
    g_autoptr(QcTable) table =
        qc_table_new("against float|>SQNR|>cosine|>max error|>worst channel|>not finite");
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        double db = NAN;
        int64_t worst = qc_error_stats_worst_channel(runs[i], &db);
        g_autofree char *channel = qc_word_worst(worst, db);
        if (runs[i]->batches)
            qc_table_add(table, NULL, names[i], qc_figure_db(qc_error_stats_sqnr_db(runs[i])).text,
                         qc_figure_fixed(qc_error_stats_cosine(runs[i]), 5).text,
                         qc_figure_real(qc_error_stats_max_abs(runs[i])).text, channel,
                         qc_figure_fixed(runs[i]->non_finite > 0 ? runs[i]->non_finite : NAN, 0).text, NULL);
    }
    g_string_append_c(view->out, '\n');
    qc_table_append_to(table, view->out, view->colour);
}

static char *bar(double share) {
    return g_strnfill(share > 0 ? (gsize)rint(BAR_WIDTH * MIN(share, 1)) : 0, '#');
}

static void append_loss(const View *view) {
    const QcLoss *loss = &view->node->loss;
    if (!(qc_loss_noise(loss) > 0))
        return;
    g_autoptr(QcTable) table = qc_table_new("source|>SQNR alone|>% of noise|");
    for (int i = 0; i < QC_LOSS_SOURCES; i++) {
        g_autofree char *drawn = bar(qc_loss_share(loss, i));
        if (!isnan(qc_loss_db(loss, i)))
            qc_table_add(table, NULL, qc_loss_sources[i].label, qc_figure_db(qc_loss_db(loss, i)).text,
                         qc_figure_fixed(100 * qc_loss_share(loss, i), 1).text, drawn, NULL);
    }
    append_title(view, "its own loss, by source");
    qc_table_append_to(table, view->out, view->colour);
}

static bool qualifies(const Worst *worst, double badness) {
    return badness > (worst->count < WORST ? 0 : worst->at[WORST - 1].badness);
}

static void rank(Worst *worst, Place place) {
    int at = MIN(worst->count, WORST - 1);
    for (; at > 0 && worst->at[at - 1].badness < place.badness; at--)
        worst->at[at] = worst->at[at - 1];
    worst->at[at] = place;
    worst->count = MIN(worst->count + 1, WORST);
}

static void append_channels(const View *view, const char *run, const QcErrorStats *stats) {
    Worst worst = {0};
    for (int64_t c = 0; c < stats->channels; c++)
        if (qualifies(&worst, stats->channel_noise[c]))
            rank(&worst, (Place){stats->channel_noise[c], c});
    g_autoptr(QcTable) table = qc_table_new(">channel|>% of noise|>SQNR|>mean error|>RMS error|>RMS value");
    for (int i = 0; i < worst.count; i++) {
        int64_t c = worst.at[i].index;
        double count = stats->channel_count[c];
        qc_table_add(table, NULL, qc_figure_fixed(c, 0).text,
                     qc_figure_fixed(100 * stats->channel_noise[c] / stats->noise, 1).text,
                     qc_figure_db(qc_error_stats_channel_sqnr_db(stats, c)).text,
                     qc_figure_real(stats->channel_error_sum[c] / count).text,
                     qc_figure_real(sqrt(stats->channel_noise[c] / count)).text,
                     qc_figure_real(sqrt(stats->channel_signal[c] / count)).text, NULL);
    }
    g_autofree char *title = g_strdup_printf("worst of %" PRId64 " channels, %s run", stats->channels, run);
    if (worst.count)
        append_title(view, title);
    qc_table_append_to(table, view->out, view->colour);
}

static bool rank_elements(Worst *worst, QcLog *log, const char *tensor, const char *run, int64_t batch,
                          GError **error) {
    QcQparams qparams = QC_UNQUANTIZED;
    g_autoptr(QcTensor) reference = qc_log_read(log, tensor, "float", batch, NULL, error);
    g_autoptr(QcTensor) other = reference ? qc_log_read(log, tensor, run, batch, &qparams, error) : NULL;
    if (!other)
        return false;
    for (size_t i = 0; reference->count == other->count && i < reference->count; i++) {
        double a = qc_tensor_get(reference, i),
               b = (qc_tensor_get(other, i) - qparams.zero_point) * qparams.scale;
        double badness = a == b || (isnan(a) && isnan(b)) ? 0 : isnan(a - b) ? INFINITY : fabs(a - b);
        if (qualifies(worst, badness))
            rank(worst, (Place){badness, 0, batch, qc_coordinates(reference->shape, i), a, b});
    }
    return true;
}

static bool append_elements(const View *view, QcLog *log, const char *run, GError **error) {
    const QcNodeResult *node = view->node;
    g_autoptr(GArray) batches = qc_log_batches(log, node->tensor, run);
    Worst worst = {0};
    for (guint i = 0; i < batches->len; i++)
        if (!rank_elements(&worst, log, node->tensor, run, g_array_index(batches, int64_t, i), error))
            return false;
    double step = node->qparams.dtype != QC_UNDEFINED ? node->qparams.scale : NAN;
    g_autofree char *titles = g_strdup_printf(">batch|element|>float|>%s|>error|>steps", run);
    g_autoptr(QcTable) table = qc_table_new(titles);
    for (const Place *place = worst.at; place < worst.at + worst.count; place++)
        qc_table_add(table, NULL, qc_figure_fixed(place->batch, 0).text, qc_shape_text(place->at).text,
                     isnan(place->reference) ? "NaN" : qc_figure_real(place->reference).text,
                     isnan(place->other) ? "NaN" : qc_figure_real(place->other).text,
                     qc_figure_real(place->other - place->reference).text,
                     qc_figure_fixed((place->other - place->reference) / step, 1).text, NULL);
    if (worst.count)
        append_title(view, "worst elements of the logged samples");
    qc_table_append_to(table, view->out, view->colour);
    return true;
}

static char *histogram_remark(const QcNodeResult *node, double from, double to) {
    double low = qc_qparams_low(node->qparams), high = qc_qparams_high(node->qparams);
    bool starts = from <= low && low < to, ends = from < high && high <= to;
    if (node->qparams.dtype == QC_UNDEFINED)
        return g_strdup("");
    if (starts || ends)
        return g_strdup_printf("<- range %s", starts && ends ? "starts and ends"
                                              : starts       ? "starts"
                                                             : "ends");
    if (to <= low || from >= high)
        return g_strdup("clipped");
    return g_strdup(to <= node->range.min || from > node->range.max ? "unused" : "");
}

/* Rows span the data and the range together, and each is a whole number of bins, so none is inflated. */
static void append_histogram(const View *view) {
    const QcNodeResult *node = view->node;
    const QcRangeStats *range = &node->range;
    double bin = (range->histogram_high - range->histogram_low) / QC_HISTOGRAM_BINS;
    double low = qc_qparams_low(node->qparams), high = qc_qparams_high(node->qparams);
    bool ranged = node->qparams.dtype != QC_UNDEFINED && isfinite(high - low);
    double first = floor((fmin(range->min, ranged ? low : NAN) - range->histogram_low) / bin);
    double last = ceil((fmax(range->max, ranged ? high : NAN) - range->histogram_low) / bin);
    double per_row = MAX(ceil((last - first) / HISTOGRAM_ROWS), 1);
    if (!(bin > 0 && isfinite(last - first)))
        return;
    double counts[HISTOGRAM_ROWS] = {0}, tallest = 0;
    int rows = (int)CLAMP(ceil((last - first) / per_row), 1, HISTOGRAM_ROWS);
    for (int i = 0; i < QC_HISTOGRAM_BINS; i++) {
        int row = (int)CLAMP((i - first) / per_row, 0, rows - 1);
        counts[row] += range->histogram[i];
        tallest = fmax(tallest, counts[row]);
    }
    g_autoptr(QcTable) table = qc_table_new(">from|>%|elements, log scale|");
    for (int row = 0; row < rows; row++) {
        double from = range->histogram_low + (first + row * per_row) * bin;
        g_autofree char *remark = histogram_remark(node, from, from + per_row * bin);
        g_autofree char *drawn = bar(log1p(counts[row]) / log1p(tallest));
        qc_table_add(table, strcmp(remark, "clipped") == 0 ? "33" : NULL, qc_figure_real(from).text,
                     qc_figure_fixed(100 * counts[row] / range->count, 2).text, drawn, remark, NULL);
    }
    g_autofree char *title =
        !ranged ? g_strdup("values in the float run")
                : g_strdup_printf("values in the float run, against the range %s to %s: %s%% clipped",
                                  qc_figure_real(low).text, qc_figure_real(high).text,
                                  qc_figure_real(qc_range_stats_clipped_percent(range)).text);
    append_title(view, title);
    qc_table_append_to(table, view->out, view->colour);
}

static void append_findings(const View *view, const QcResult *result) {
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (g_strcmp0(finding->tensor, view->node->tensor) != 0)
            continue;
        g_autofree char *text = qc_word_finding(finding, NULL, view->colour);
        g_string_append_printf(view->out, "\n%s\n", text);
    }
}

static bool append_from_log(const View *view, QcLog *log, GError **error) {
    const QcNodeResult *node = view->node;
    bool shadowed = node->shadow.batches > 0;
    append_channels(view, shadowed ? "shadow" : "quantized", shadowed ? &node->shadow : &node->cumulative);
    append_channels(view, "recorded", &node->recorded);
    if (!append_elements(view, log, shadowed ? "shadow" : "quantized", error) ||
        !append_elements(view, log, "recorded", error))
        return false;
    append_histogram(view);
    g_autoptr(GArray) batches = qc_log_batches(log, node->tensor, "float");
    if (batches->len == 0)
        g_string_append(view->out, "\nnote: the log has this node's statistics, and not its elements; run "
                                   "again with --keep 1 to log them\n");
    return true;
}

bool qc_show_node(FILE *stream, const char *run, const char *name, GError **error) {
    g_autoptr(QcResult) result = qc_result_load(run, error);
    if (!result)
        return false;
    g_autoptr(GString) out = g_string_new(NULL);
    View view = {out, find_node(result, name), qc_terminal_has_colour(stream)};
    if (!view.node)
        return qc_terminal_print_layer(stream, result, name) || fail_to_find(result, run, name, error);
    append_facts(&view);
    append_findings(&view, result);
    append_runs(&view);
    append_loss(&view);
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcLog) log = qc_log_open(run, result, &problem);
    if (!log) {
        g_autofree char *why = qc_text_printable(problem->message);
        g_string_append_printf(out, "\nnote: channels, elements and the histogram need the log: %s\n", why);
    } else if (!append_from_log(&view, log, error)) {
        return false;
    }
    fputs(out->str, stream);
    return true;
}

static bool save_lane(QcLog *log, const char *tensor, const char *lane, const char *folder, GError **error) {
    g_autoptr(GArray) batches = qc_log_batches(log, tensor, lane);
    for (guint i = 0; i < batches->len; i++) {
        QcQparams qparams = QC_UNQUANTIZED;
        g_autoptr(QcTensor) stored =
            qc_log_read(log, tensor, lane, g_array_index(batches, int64_t, i), &qparams, error);
        g_autoptr(QcTensor) real = stored && qparams.dtype != QC_UNDEFINED
                                       ? qc_dequantize(stored, qparams, QC_F32)
                                       : qc_tensor_ref(stored);
        if (!real || !qc_npy_folder_add(folder, lane, i, real, error))
            return false;
    }
    return batches->len > 0 || !g_str_equal(lane, "float") ||
           qc_fail(error, "the log has no elements of '%s'; run again with --keep 1 to log them", tensor);
}

bool qc_show_save_node(const char *run, const char *name, const char *folder, GError **error) {
    static const char *const LANES[] = {"float", "quantized", "shadow", "recorded"};
    g_autoptr(QcResult) result = qc_result_load_bare(run, error);
    const QcNodeResult *node = result ? find_node(result, name) : NULL;
    if (!node)
        return result && fail_to_find(result, run, name, error);
    g_autoptr(QcLog) log = qc_log_open(run, result, error);
    bool saved = log && qc_npy_folder_create(folder, error);
    for (size_t i = 0; saved && i < G_N_ELEMENTS(LANES); i++)
        saved = save_lane(log, node->tensor, LANES[i], folder, error);
    return saved;
}
