/* One script draws every plot, so that gnuplot starts once. It prints them in turn, and they are cut
 * apart. */
#include "reports/render/plots.h"

#include <math.h>
#include <string.h>

#include "reports/render/gnuplot.h"
#include "reports/render/layers.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

enum { MAX_CHANNEL_POINTS = 512, MARKED_ROWS = 150 };

/* Above this a difference is float rounding, and would only flatten the rest of a plot. */
static const double SQNR_CEILING_DB = 100;

/* Okabe and Ito's palette, which colour-blind readers can tell apart. */
#define BLUE "#0072b2"
#define ORANGE "#e69f00"
#define GREEN "#009e73"
#define RED "#d55e00"
static const char *const LOSS_COLOURS[QC_LOSS_SOURCES] = {"#56b4e9", GREEN,     BLUE, ORANGE,
                                                          "#cc79a7", "#57606a", RED};

typedef struct {
    GString *text;
    int order[QC_PLOT_COUNT], count;
} Script;

char *qc_plot_file(int plot) {
    static const char *const WIDE[QC_PLOT_HISTOGRAM] = {"sqnr", "loss", "layers", "positions"};
    if (plot < QC_PLOT_HISTOGRAM)
        return g_strdup_printf("plots/%s.svg", WIDE[plot]);
    if (plot < QC_PLOT_CHANNELS)
        return g_strdup_printf("plots/worst-%d-histogram.svg", plot - QC_PLOT_HISTOGRAM + 1);
    return g_strdup_printf("plots/worst-%d-channels.svg", plot - QC_PLOT_CHANNELS + 1);
}

/* For gnuplot: whatever the locale, with a decimal point; and NaN where there is no value. */
static QcFigure number(double value) {
    QcFigure figure = {"NaN"};
    if (isfinite(value))
        g_ascii_formatd(figure.text, sizeof figure.text, "%.8g", value);
    return figure;
}

static void append_row(GString *data, const double *values, int count) {
    for (int i = 0; i < count; i++)
        g_string_append_printf(data, "%s%c", number(values[i]).text, i + 1 < count ? ' ' : '\n');
}

static void set_range(Script *script, char axis, double low, double high) {
    g_string_append_printf(script->text, "set %crange [%s:%s]\n", axis, number(low).text, number(high).text);
}

static void begin_plot(Script *script, int plot, const GString *data, const char *x_label,
                       const char *y_label) {
    script->order[script->count++] = plot;
    g_string_append_printf(script->text,
                           "reset\nset terminal svg size %s dynamic noenhanced font 'sans-serif,12' "
                           "background '#ffffff'\n"
                           "set border 3 lc rgb '#57606a'\nset tics nomirror out scale 0.5\n"
                           "set grid ytics lt 1 lc rgb '#e4e7eb'\nset style fill solid 1 noborder\n"
                           "set key above left horizontal reverse Left samplen 1.5 width 1\n"
                           "set xlabel '%s'\nset ylabel '%s'\n$data << END\n%sEND\n",
                           plot < QC_PLOT_HISTOGRAM ? "1100,290" : "540,250", x_label, y_label, data->str);
}

static void span_rows(Script *script, guint rows) {
    set_range(script, 'x', -0.5, rows - 0.5);
    g_string_append_printf(script->text, "set lmargin at screen %s\nset rmargin at screen %s\n%s",
                           number(QC_PLOT_LEFT).text, number(QC_PLOT_RIGHT).text,
                           rows <= 30 ? "set xtics 1\n" : "");
}

static void span_points(Script *script, guint count, double low, double high) {
    span_rows(script, count);
    set_range(script, 'y', 5 * floor(low / 5 - 0.3), 5 * ceil(high / 5 + 0.3));
}

static double plotted_db(double db) {
    return db > SQNR_CEILING_DB ? SQNR_CEILING_DB : db;
}

static void plot_sqnr(Script *script, const QcResult *result, const QcStanding *standings) {
    enum { SERIES = 4 };
    const char *titles[SERIES] = {"cumulative", "shadow (own error)", "recorded", "error found"};
    const char *colours[SERIES] = {BLUE, ORANGE, GREEN, "#cf222e"};
    g_autoptr(GString) data = g_string_new(NULL);
    bool present[SERIES] = {false};
    double low = INFINITY, high = -INFINITY;
    for (guint row = 0; row < result->nodes->len; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        const QcFinding *finding = standings[row].finding;
        double total = plotted_db(qc_error_stats_sqnr_db(&node->cumulative));
        double own = qc_error_stats_sqnr_db(&node->shadow), marked = own < SQNR_CEILING_DB ? own : total;
        double values[1 + SERIES] = {row, total, own < SQNR_CEILING_DB ? own : NAN,
                                     plotted_db(qc_error_stats_sqnr_db(&node->recorded)),
                                     finding && finding->severity == QC_SEVERITY_ERROR ? marked : NAN};
        append_row(data, values, 1 + SERIES);
        for (int i = 0; i < SERIES; i++) {
            present[i] |= !isnan(values[1 + i]);
            low = fmin(low, values[1 + i]);
            high = fmax(high, values[1 + i]);
        }
    }
    if (low > high)
        return;
    begin_plot(script, QC_PLOT_SQNR, data, "node, in graph order", "SQNR (dB)");
    span_points(script, result->nodes->len, low, high);
    bool marked = result->nodes->len <= MARKED_ROWS;
    const char *dots = marked ? "points pt 7 ps 0.7" : "points pt 7 ps 0.3";
    const char *styles[SERIES] = {marked ? "linespoints lw 2 pt 7 ps 0.5" : "lines lw 1.5", dots, dots,
                                  "points pt 6 ps 1.8 lw 2"};
    for (int i = 0, drawn = 0; i < SERIES; i++)
        if (present[i])
            g_string_append_printf(script->text, "%s $data using 1:%d with %s lc rgb '%s' title '%s'",
                                   drawn++ ? "," : "plot", i + 2, styles[i], colours[i], titles[i]);
    g_string_append_c(script->text, '\n');
}

/* A bar is as tall as the node's RMS error, and split as its noise is. Taller parts are drawn first. */
static void plot_loss(Script *script, const QcResult *result) {
    g_autoptr(GString) data = g_string_new(NULL);
    bool present[QC_LOSS_SOURCES] = {false};
    double tallest = 0;
    for (guint row = 0; row < result->nodes->len; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        double height = 100 * sqrt(qc_loss_noise(&node->loss)), top = 0, values[1 + QC_LOSS_SOURCES] = {row};
        for (int i = 0; i < QC_LOSS_SOURCES; i++) {
            double share = qc_loss_share(&node->loss, i);
            top += share * height;
            values[1 + i] = share > 0.002 ? top : NAN;
            present[i] |= share > 0.002;
        }
        tallest = fmax(tallest, top);
        append_row(data, values, 1 + QC_LOSS_SOURCES);
    }
    if (!(tallest > 0 && isfinite(tallest)))
        return;
    begin_plot(script, QC_PLOT_LOSS, data, "node, in graph order", "RMS error (% of signal)");
    span_rows(script, result->nodes->len);
    set_range(script, 'y', 0, 1.05 * tallest);
    g_string_append_printf(script->text, "set boxwidth %s\n",
                           result->nodes->len <= MARKED_ROWS ? "0.75" : "1");
    for (int i = QC_LOSS_SOURCES - 1, drawn = 0; i >= 0; i--)
        if (present[i])
            g_string_append_printf(script->text, "%s $data using 1:%d with boxes lc rgb '%s' title '%s'",
                                   drawn++ ? "," : "plot", i + 2, LOSS_COLOURS[i], qc_loss_sources[i].label);
    g_string_append_c(script->text, '\n');
}

static void plot_layers(Script *script, const QcResult *result) {
    g_autoptr(GPtrArray) layers = qc_result_layers(result);
    g_autoptr(GString) data = g_string_new(NULL);
    double low = INFINITY, high = -INFINITY;
    guint count = 0;
    for (guint i = 0; i < layers->len; i++) {
        const QcLayerRows *layer = layers->pdata[i];
        double total = plotted_db(layer->cumulative_db),
               own = layer->shadow_db < SQNR_CEILING_DB ? layer->shadow_db : NAN;
        if (!layer->repeated)
            continue;
        append_row(data, (double[]){count++, total, own}, 3);
        low = fmin(low, fmin(total, own));
        high = fmax(high, fmax(total, own));
    }
    if (low > high)
        return;
    begin_plot(script, QC_PLOT_LAYERS, data, "layer, in graph order", "SQNR (dB)");
    span_points(script, count, low, high);
    g_string_append(script->text,
                    "plot $data using 1:2 with linespoints lw 2 pt 7 ps 0.5 lc rgb '" BLUE
                    "' title 'cumulative, at its end', "
                    "$data using 1:3 with points pt 7 ps 0.7 lc rgb '" ORANGE "' title 'worst shadow'\n");
}

static void plot_positions(Script *script, const QcResult *result) {
    const GArray *figures = NULL;
    for (guint i = 0; !figures && i < result->outputs->len; i++)
        figures = ((const QcOutputResult *)result->outputs->pdata[i])->position_db;
    g_autoptr(GString) data = g_string_new(NULL);
    double low = INFINITY, high = -INFINITY;
    for (guint i = 0; figures && i < figures->len; i++) {
        double db = plotted_db(g_array_index(figures, double, i));
        append_row(data, (double[]){i, db}, 2);
        low = fmin(low, db);
        high = fmax(high, db);
    }
    if (!figures || low > high)
        return;
    begin_plot(script, QC_PLOT_POSITIONS, data, "position of the token", "SQNR (dB)");
    span_points(script, figures->len, low, high);
    g_string_append(script->text,
                    "plot $data using 1:2 with linespoints lw 2 pt 7 ps 0.5 lc rgb '" BLUE "' notitle\n");
}

static void plot_histogram(Script *script, int plot, const QcNodeResult *node) {
    const QcRangeStats *range = &node->range;
    double width = (range->histogram_high - range->histogram_low) / QC_HISTOGRAM_BINS, tallest = 1;
    double from = qc_qparams_low(node->qparams), to = qc_qparams_high(node->qparams);
    bool ranged = node->qparams.dtype != QC_UNDEFINED && isfinite(to - from);
    double low = fmin(range->min - width, ranged ? from : NAN),
           high = fmax(range->max + width, ranged ? to : NAN);
    if (!(width > 0 && isfinite(high - low) && high - low > 1e-6 * fabs(high)))
        return;
    g_autoptr(GString) data = g_string_new(NULL);
    for (int bin = 0; bin < QC_HISTOGRAM_BINS; bin++) {
        if (range->histogram[bin] > 0)
            append_row(data,
                       (double[]){range->histogram_low + (bin + 0.5) * width, range->histogram[bin], width},
                       3);
        tallest = fmax(tallest, range->histogram[bin]);
    }
    begin_plot(script, plot, data, "value in the float run", "elements");
    set_range(script, 'x', low - 0.03 * (high - low), high + 0.03 * (high - low));
    set_range(script, 'y', 0.5, 2 * tallest);
    g_string_append_printf(
        script->text,
        "set logscale y\nset format y '%%.0s%%c'\n$ends << END\n%s 0.7\n%s 0.7\nEND\n"
        "$range << END\n%s 1e30\n%s 1e30\nEND\n"
        "plot $data using 1:2:3 with boxes lc rgb '#56b4e9' notitle, "
        "$ends with points pt 9 lc rgb '#24292f' title 'min, max'%s\n",
        number(range->min).text, number(range->max).text, number(from).text, number(to).text,
        ranged ? ", $range with impulses lw 2 lc rgb '" RED "' title 'quantization range'" : "");
}

/* Many channels share a point, which shows the worst of them. */
static void plot_channels(Script *script, int plot, const QcNodeResult *node) {
    const QcErrorStats *stats = node->shadow.channels ? &node->shadow : &node->cumulative;
    int64_t group = (stats->channels + MAX_CHANNEL_POINTS - 1) / MAX_CHANNEL_POINTS;
    double low = INFINITY, high = -INFINITY;
    g_autoptr(GString) data = g_string_new(NULL);
    for (int64_t first = 0; first < stats->channels; first += group) {
        double worst = NAN;
        for (int64_t c = first; c < MIN(first + group, stats->channels); c++)
            worst = fmin(worst, plotted_db(qc_error_stats_channel_sqnr_db(stats, c)));
        append_row(data, (double[]){first, worst}, 2);
        low = fmin(low, worst);
        high = fmax(high, worst);
    }
    if (low > high)
        return;
    double whole = plotted_db(qc_error_stats_sqnr_db(stats));
    begin_plot(script, plot, data, "channel", stats == &node->shadow ? "shadow SQNR (dB)" : "SQNR (dB)");
    set_range(script, 'x', -0.5 - 0.01 * stats->channels, 1.01 * stats->channels - 0.5);
    set_range(script, 'y', 5 * floor(fmin(low, whole) / 5 - 0.2), 5 * ceil(fmax(high, whole) / 5 + 0.2));
    g_string_append_printf(script->text,
                           "%splot %s with lines lc rgb '#57606a' dt 2 title 'whole tensor', "
                           "$data with points pt 7 ps 0.5 lc rgb '" ORANGE "' title 'live channel'\n",
                           stats->channels <= 12 ? "set xtics 1\n" : "", number(whole).text);
}

static void write_script(Script *script, const QcResult *result) {
    g_autofree QcStanding *standings = qc_result_standings(result);
    plot_sqnr(script, result, standings);
    plot_loss(script, result);
    plot_layers(script, result);
    plot_positions(script, result);
    for (guint row = 0; row < result->nodes->len; row++) {
        int rank = (int)standings[row].rank;
        if (rank >= QC_WORST_NODES)
            continue;
        plot_histogram(script, QC_PLOT_HISTOGRAM + rank, result->nodes->pdata[row]);
        plot_channels(script, QC_PLOT_CHANNELS + rank, result->nodes->pdata[row]);
    }
}

QcPlots *qc_plots_draw(const QcResult *result, int timeout_ms, GError **error) {
    g_autoptr(GString) text = g_string_new("set encoding utf8\nset samples 2\n");
    Script script = {text};
    write_script(&script, result);
    g_autofree char *output = script.count ? qc_gnuplot_run(text->str, timeout_ms, error) : g_strdup("");
    if (!output)
        return NULL;
    g_autoptr(QcPlots) plots = g_new0(QcPlots, 1);
    const char *end = output;
    for (int i = 0; i < script.count; i++) {
        const char *start = strstr(end, "<svg");
        end = start ? strstr(start, "</svg>") : NULL;
        if (!end) {
            qc_fail_as(error, QC_ERROR_IO, "gnuplot drew %d of %d plots", i, script.count);
            return NULL;
        }
        plots->svg[script.order[i]] =
            g_strdup_printf("<!-- " QC_SIGNATURE " -->\n%.*s</svg>\n", (int)(end - start), start);
    }
    return g_steal_pointer(&plots);
}

void qc_plots_free(QcPlots *plots) {
    for (int plot = 0; plots && plot < QC_PLOT_COUNT; plot++)
        g_free(plots->svg[plot]);
    g_free(plots);
}
