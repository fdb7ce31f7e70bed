#include "reports/render/nights.h"

#include <math.h>
#include <string.h>

#include "reports/render/gnuplot.h"
#include "reports/store/text.h"

enum { MARKED_NIGHTS = 14, PLOTTED_NIGHTS = 90, QUOTED_LINES = 20 };
enum { PANEL_WIDTH = 360, PANEL_HEIGHT = 140, GNUPLOT_MILLISECONDS = 60000 };

static const struct {
    const char *key, *title;
    double least_span; /* of the axis, so that rounding does not look like a trend */
} TRENDS[] = {{"output_db", "lowest output SQNR, dB", 2},
              {"node_db", "lowest node SQNR, dB", 2},
              {"seconds", "seconds", 1}};

static const char *text_of(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static double figure_of(const json_t *entry, const char *key) {
    return json_is_number(json_object_get(entry, key)) ? json_number_value(json_object_get(entry, key)) : NAN;
}

static json_t *suites_of(const json_t *nights, size_t night) {
    return json_object_get(json_array_get(nights, night), "suites");
}

static size_t first_of_last(const json_t *nights, size_t count) {
    return MAX(json_array_size(nights), count) - count;
}

/* Names come from models, and must stay text. */
static void append_markdown(GString *out, const char *text) {
    g_autofree char *line = g_strdelimit(g_strdup(text), "\n", ' '), *printable = qc_text_printable(line);
    for (const char *letter = printable; *letter; letter++)
        g_string_append_printf(out, strchr("\\`*_[]<>|&~$@#", *letter) ? "&#%d;" : "%c", *letter);
}

static char mark_of(const char *verdict) {
    static const char *const MARKS[] = {".pass", "Ffail", "Bbroken", "?inconclusive", "sskipped"};
    for (size_t i = 0; i < G_N_ELEMENTS(MARKS); i++)
        if (g_str_equal(MARKS[i] + 1, verdict))
            return MARKS[i][0];
    return '-';
}

static void append_row(GString *out, const json_t *nights, const char *name, const json_t *entry,
                       bool passed) {
    g_string_append(out, "| ");
    append_markdown(out, name);
    g_string_append_printf(out, passed ? " | %s | %s | %s | `" : " | **%s** | %s | %s | `",
                           text_of(entry, "verdict"), qc_figure_db(figure_of(entry, "output_db")).text,
                           qc_figure_db(figure_of(entry, "baseline_db")).text);
    for (size_t night = first_of_last(nights, MARKED_NIGHTS); night < json_array_size(nights); night++)
        g_string_append_c(out, mark_of(text_of(json_object_get(suites_of(nights, night), name), "verdict")));
    g_string_append(out, "` | ");
    append_markdown(out, text_of(entry, "why"));
    g_string_append(out, " |\n");
}

static void append_change(GString *out, const char *name, const char *text) {
    g_autofree char *trimmed = g_strchomp(g_strdup(text));
    g_auto(GStrv) lines = g_strsplit(trimmed, "\n", QUOTED_LINES + 1);
    g_string_append(out, "\n## ");
    append_markdown(out, name);
    g_string_append(out, "\n\n");
    for (int i = 0; lines[i]; i++)
        g_string_append_printf(out, "%s%s\n", *lines[i] ? "    " : "", i < QUOTED_LINES ? lines[i] : "...");
}

char *qc_nights_summary(const json_t *nights, const json_t *changes) {
    static const char *const HEADLINES[] = {"PASS", "FAIL", "BROKEN", "INCONCLUSIVE"}; /* by exit status */
    const json_t *tonight = json_array_get(nights, json_array_size(nights) - 1);
    json_t *suites = json_object_get(tonight, "suites"), *entry = NULL;
    const char *name = NULL;
    GString *out = g_string_new(NULL);
    g_string_printf(out, "# %s: qcheck, ", HEADLINES[json_integer_value(json_object_get(tonight, "status"))]);
    append_markdown(out, text_of(tonight, "night"));
    g_string_append(out, json_object_size(suites) == 0
                             ? "\n\nNo suite ran to the night's end; the job's log says why.\n"
                             : "\n\n| suite | verdict | output SQNR | baseline | last nights | "
                               "|\n|---|---|--:|--:|---|---|\n");
    for (int passed = 0; passed < 2; passed++) {
        json_object_foreach(suites, name, entry) {
            if (g_str_equal(text_of(entry, "verdict"), "pass") == passed)
                append_row(out, nights, name, entry, passed);
        }
    }
    json_object_foreach((json_t *)changes, name, entry) {
        append_change(out, name, json_string_value(entry));
    }
    return g_string_free(out, FALSE);
}

/* Within single quotes gnuplot runs no backticks and expands no macros. */
static char *inert(const char *text, size_t most) {
    char *copy = g_strndup(text, most);
    for (char *letter = copy; *letter; letter++)
        *letter = g_ascii_isprint(*letter) && *letter != '\'' ? *letter : '?';
    return copy;
}

/* A night that did not pass is a red dot, which lies on the axis if it has no figure. */
static void append_panel(GString *script, const json_t *nights, const char *suite, size_t trend) {
    size_t first = first_of_last(nights, PLOTTED_NIGHTS);
    double low = NAN, high = NAN;
    for (size_t night = first; night < json_array_size(nights); night++) {
        double value = figure_of(json_object_get(suites_of(nights, night), suite), TRENDS[trend].key);
        low = fmin(low, value);
        high = fmax(high, value);
    }
    double span = fmax(high - low, TRENDS[trend].least_span);
    low = isnan(low) ? 0 : fmax(low - span / 4, fmin(low, 0));
    g_string_append(script, "$runs << END\n");
    for (size_t night = first; night < json_array_size(nights); night++) {
        const json_t *entry = json_object_get(suites_of(nights, night), suite);
        double value = figure_of(entry, TRENDS[trend].key);
        char mark = mark_of(text_of(entry, "verdict"));
        if (entry)
            g_string_append_printf(script, "%zu %g %g %s\n", night - first, value, isnan(value) ? low : value,
                                   mark == '.'   ? "0.4 0x2166ac"
                                   : mark == 's' ? "0.4 0x999999"
                                                 : "0.8 0xd7191c");
    }
    g_autofree char *title = inert(suite, strlen(suite));
    g_string_append_printf(
        script,
        "END\nset title '%s: %s' offset 0,-0.7\nset yrange [%g:%g]; set ytics %g, %g textcolor 'black'\n"
        "plot $runs using 1:2 with lines lc '#2166ac', '' using 1:3:4:5 pt 7 ps variable lc rgb variable\n",
        title, TRENDS[trend].title, low, low + 1.5 * span, low, 0.75 * span);
}

char *qc_nights_trends(const json_t *nights, GError **error) {
    enum { LABEL_LETTERS = 17 };
    size_t first = first_of_last(nights, PLOTTED_NIGHTS), end = json_array_size(nights);
    g_autoptr(json_t) suites = json_object();
    for (size_t night = first; night < end; night++)
        json_object_update(suites, suites_of(nights, night));
    if (json_object_size(suites) == 0)
        return NULL;
    g_autofree char *from = inert(text_of(json_array_get(nights, first), "night"), LABEL_LETTERS),
                    *to = inert(text_of(json_array_get(nights, end - 1), "night"), LABEL_LETTERS);
    g_autoptr(GString) script = g_string_new(NULL);
    g_string_printf(
        script,
        "set terminal svg size %zu,%zu font 'sans-serif,11' noenhanced background 'white'\n"
        "unset key; unset xtics; set format y '%%.1f'; set border lc '#bbbbbb'\n"
        "set lmargin 8; set bmargin 2; set xrange [-0.5:%zu.5]\n"
        "set label '%s' at graph 0,0 left offset 0,-1\nset label '%s' at graph 1,0 right offset 0,-1\n"
        "set multiplot layout %zu,%zu\n",
        PANEL_WIDTH * G_N_ELEMENTS(TRENDS), PANEL_HEIGHT * json_object_size(suites), end - first - 1, from,
        to, json_object_size(suites), G_N_ELEMENTS(TRENDS));
    for (void *suite = json_object_iter(suites); suite; suite = json_object_iter_next(suites, suite))
        for (size_t trend = 0; trend < G_N_ELEMENTS(TRENDS); trend++)
            append_panel(script, nights, json_object_iter_key(suite), trend);
    g_string_append(script, "unset multiplot\n");
    return qc_gnuplot_run(script->str, GNUPLOT_MILLISECONDS, error);
}
