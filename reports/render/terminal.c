#include "reports/render/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "reports/render/layers.h"
#include "reports/render/table.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

enum { WORST_ROWS = 25 };

typedef struct {
    GString *out;
    const QcResult *result;
    const char *folder;
    bool colour, everything;
} Page;

bool qc_terminal_has_colour(FILE *stream) {
    const char *refused = g_getenv("NO_COLOR");
    int descriptor = fileno(stream);
    return descriptor >= 0 && isatty(descriptor) && !(refused && *refused) &&
           g_strcmp0(g_getenv("TERM"), "dumb") != 0;
}

static void append_heading(const Page *page) {
    g_autofree char *suite = qc_text_printable(page->result->suite);
    g_autofree char *setup = qc_word_setup(page->result);
    qc_append_styled(page->out, page->colour, "1", suite);
    g_string_append_printf(page->out, ": %s\n", setup);
    for (guint i = 0; i < page->result->inputs->len; i++) {
        const QcInputResult *input = page->result->inputs->pdata[i];
        g_autofree char *range = NULL;
        g_autofree char *label = qc_word_input(page->result, input, &range);
        if (!label)
            continue;
        g_autofree char *name = qc_text_shorten(label, 44);
        g_string_append_printf(page->out, "input %s, as the model saw it: %s\n", name, range);
    }
}

static void add_node_row(QcTable *table, guint row, const QcNodeResult *node, const QcFinding *finding) {
    bool integers = node->qparams.dtype != QC_UNDEFINED;
    g_autofree char *op = qc_text_shorten(node->op, 22);
    qc_table_add(table, finding ? qc_severity_style(finding->severity) : NULL, qc_figure_fixed(row, 0).text,
                 node->tensor, op, qc_word_type(node),
                 qc_figure_fixed(qc_error_stats_sqnr_db(&node->cumulative), 1).text,
                 qc_figure_fixed(qc_error_stats_sqnr_db(&node->shadow), 1).text,
                 qc_figure_fixed(qc_error_stats_sqnr_db(&node->recorded), 1).text,
                 qc_figure_fixed(node->weight_sqnr_db, 1).text,
                 qc_figure_fixed(qc_error_stats_cosine(&node->cumulative), 4).text,
                 qc_figure_real(qc_error_stats_max_abs(&node->cumulative)).text,
                 qc_figure_fixed(integers ? qc_range_stats_clipped_percent(&node->range) : NAN, 2).text,
                 qc_word_remark(node, finding), NULL);
}

static QcTable *new_node_table(void) {
    return qc_table_new(
        ">#|tensor|op|type|>cumulative|>shadow|>recorded|>weights|>cosine|>max error|>clip %|");
}

static void append_figures(const Page *page, const QcTable *table) {
    g_string_append_c(page->out, '\n');
    qc_table_append_to(table, page->out, page->colour);
    qc_append_styled(page->out, page->colour, "2",
                     "SQNR in dB; shadow is a node's own error, when it is fed the float run's inputs");
    g_string_append_c(page->out, '\n');
}

static void append_layers(const Page *page, const GPtrArray *layers, const char *folder) {
    g_autoptr(QcTable) table = qc_table_new("layer|>nodes|>cumulative|>worst shadow|at|>worst weights|");
    for (guint i = 0; i < layers->len; i++) {
        const QcLayerRows *layer = layers->pdata[i];
        qc_table_add(table, layer->finding ? qc_severity_style(layer->finding->severity) : NULL, layer->name,
                     qc_figure_fixed(layer->rows->len, 0).text, qc_figure_fixed(layer->cumulative_db, 1).text,
                     qc_figure_fixed(layer->shadow_db, 1).text, qc_layer_worst_name(layer),
                     qc_figure_fixed(layer->weight_db, 1).text, layer->finding ? layer->finding->cause : "",
                     NULL);
    }
    append_figures(page, table);
    g_string_append_printf(page->out, "for a layer's nodes: qcheck show %s LAYER\n", folder);
}

static void append_nodes(const Page *page) {
    const GPtrArray *nodes = page->result->nodes;
    g_autofree char *folder = qc_text_shell(page->folder ? page->folder : "RUN");
    g_autoptr(GPtrArray) layers = qc_result_layers(page->result);
    if (layers->len > 0 && !page->everything) {
        append_layers(page, layers, folder);
        return;
    }
    if (nodes->len == 0)
        return;
    bool whole = page->everything || nodes->len <= QC_ROWS_IN_FULL;
    g_autofree QcStanding *standings = qc_result_standings(page->result);
    g_autoptr(QcTable) table = new_node_table();
    for (guint row = 0; row < nodes->len; row++)
        if (whole || standings[row].rank < WORST_ROWS)
            add_node_row(table, row, nodes->pdata[row], standings[row].finding);
    append_figures(page, table);
    if (!whole)
        g_string_append_printf(page->out,
                               "these are the worst %d of %u rows; for all: qcheck show %s --all\n",
                               WORST_ROWS, nodes->len, folder);
}

bool qc_terminal_print_layer(FILE *stream, const QcResult *result, const char *name) {
    g_autoptr(GPtrArray) layers = qc_result_layers(result);
    g_autofree QcStanding *standings = qc_result_standings(result);
    for (guint i = 0; i < layers->len; i++) {
        const QcLayerRows *layer = layers->pdata[i];
        const char *number = layer->name + strlen(layer->name);
        while (number > layer->name && g_ascii_isdigit(number[-1]))
            number--;
        if (!g_str_equal(layer->name, name) && !(layer->repeated && g_str_equal(number, name)))
            continue;
        g_autoptr(QcTable) table = new_node_table();
        g_autoptr(GString) out = g_string_new(NULL);
        for (guint k = 0; k < layer->rows->len; k++) {
            guint row = g_array_index(layer->rows, guint, k);
            add_node_row(table, row, result->nodes->pdata[row], standings[row].finding);
        }
        append_figures(&(Page){out, result, .colour = qc_terminal_has_colour(stream)}, table);
        fputs(out->str, stream);
        return true;
    }
    return false;
}

static void append_outputs(const Page *page) {
    g_autoptr(QcTable) table =
        qc_table_new("output|>SQNR|>mean removed|>max error|>worst channel|>worst sample|>not finite");
    for (guint i = 0; i < page->result->outputs->len; i++) {
        const QcOutputResult *output = page->result->outputs->pdata[i];
        const QcErrorStats *error = &output->error;
        g_autofree char *label = qc_word_output(page->result, output);
        if (!label)
            continue;
        double channel_db = NAN;
        int64_t worst = qc_error_stats_worst_channel(error, &channel_db);
        g_autofree char *channel = qc_word_worst(worst, channel_db);
        g_autofree char *sample = qc_word_worst(output->worst_sample, output->worst_sample_sqnr_db);
        qc_table_add(table, NULL, label, qc_figure_db(qc_error_stats_sqnr_db(error)).text,
                     qc_figure_db(qc_error_stats_mean_removed_sqnr_db(error)).text,
                     qc_figure_real(qc_error_stats_max_abs(error)).text, channel, sample,
                     qc_figure_fixed(error->non_finite > 0 ? error->non_finite : NAN, 0).text, NULL);
    }
    g_string_append(page->out, page->result->outputs->len ? "\n" : "");
    qc_table_append_to(table, page->out, page->colour);
    for (guint i = 0; i < page->result->outputs->len; i++) {
        g_autofree char *figures = qc_word_sequence_figures(page->result->outputs->pdata[i]);
        if (figures)
            g_string_append_printf(page->out, "%s\n", figures);
    }
    g_autofree char *accuracy = qc_word_accuracy(page->result);
    if (accuracy)
        g_string_append_printf(page->out, "top-1: %s\n", accuracy);
}

static void append_notes(const Page *page) {
    const GPtrArray *notes = page->result->notes;
    guint count = notes->len + page->result->synthetic;
    g_string_append(page->out, count ? "\n" : "");
    for (guint i = 0; i < count; i++) {
        g_autofree char *note = qc_text_printable(i < notes->len ? notes->pdata[i] : QC_SYNTHETIC_NOTE);
        qc_append_styled(page->out, page->colour, qc_severity_style(QC_SEVERITY_NOTE), "note");
        g_string_append_printf(page->out, ": %s\n", note);
    }
}

static void append_findings(const Page *page) {
    for (guint i = 0; i < page->result->findings->len; i++) {
        g_autofree char *text = qc_word_finding(page->result->findings->pdata[i],
                                                page->result->nodes->len ? page->folder : NULL, page->colour);
        g_string_append_printf(page->out, "\n%s\n", text);
    }
}

static void append_verdict_word(const Page *page) {
    g_autofree char *word = g_ascii_strup(qc_verdict_name(page->result->verdict), -1);
    qc_append_styled(page->out, page->colour, (const char *[]){"1;32", "1;31", "1;33"}[page->result->verdict],
                     word);
}

static void append_answer(const Page *page) {
    g_autofree char *answer = qc_word_answer(page->result);
    if (!answer)
        return;
    append_verdict_word(page);
    g_string_append_printf(page->out, ": %s\n\n", answer);
}

static void append_verdict(const Page *page) {
    g_string_append_c(page->out, '\n');
    if (page->folder) {
        g_autofree char *path = g_build_filename(page->folder, "report.html", NULL);
        g_autofree char *printable = qc_text_printable(path);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            g_string_append_printf(page->out, "report: %s\n", printable);
    }
    g_autofree char *suite = qc_text_printable(page->result->suite);
    g_autofree char *coverage = qc_word_coverage(page->result);
    append_verdict_word(page);
    g_string_append_printf(page->out, " %s: %s (%s s)\n", suite, coverage,
                           qc_figure_fixed(page->result->seconds, 1).text);
}

static void print_page(FILE *stream, const QcResult *result, const char *folder, bool everything) {
    g_autoptr(GString) out = g_string_new(NULL);
    Page page = {out, result, folder, qc_terminal_has_colour(stream), everything};
    append_answer(&page);
    append_heading(&page);
    append_outputs(&page);
    append_findings(&page);
    append_notes(&page);
    append_nodes(&page);
    append_verdict(&page);
    fputs(out->str, stream);
    fflush(stream);
}

void qc_terminal_print_result(FILE *stream, const QcResult *result, const char *folder) {
    print_page(stream, result, folder, false);
}

void qc_terminal_print_everything(FILE *stream, const QcResult *result, const char *folder) {
    print_page(stream, result, folder, true);
}
