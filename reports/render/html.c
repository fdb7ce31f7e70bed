#include "reports/render/html.h"

#include <math.h>
#include <png.h>
#include <string.h>

#include "reports/render/html_page.h"
#include "reports/render/layers.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

enum { ERRORS_OPEN = 10, OTHERS_OPEN = 3 }; /* further findings are folded away */

typedef struct {
    GString *page;
    const QcResult *result;
    const QcPlots *plots;
    const QcStanding *standings;
    const char *folder;
    const GPtrArray *layers;
} Report;

static const char *tone_of(const QcFinding *finding) {
    return finding->expected ? "expected" : qc_severity_name(finding->severity);
}

static void append_verdict(const Report *report) {
    const QcResult *result = report->result;
    g_autofree char *word = g_ascii_strup(qc_verdict_name(result->verdict), -1);
    g_autofree char *coverage = qc_word_coverage(result);
    g_autofree char *setup = qc_word_setup(result), *answer = qc_word_answer(result);
    qc_markup_append(report->page,
                     "<header id=\"verdict\" class=\"%s\"><h1><span class=\"tone\">%s</span> %s</h1>\n"
                     "<p>%s</p><p>%s</p><p class=\"quiet\">%s</p></header>\n",
                     qc_verdict_name(result->verdict), word, result->suite, answer, coverage, setup);
}

static void append_finding(const Report *report, const QcFinding *finding, GHashTable *rows) {
    GString *page = report->page;
    g_autofree char *place = qc_word_place(finding);
    qc_markup_append(page, "<article class=\"%s\"><h3><span class=\"tone\">%s[%s]%s</span> %s</h3>\n",
                     tone_of(finding), qc_severity_name(finding->severity), finding->cause,
                     finding->expected ? " (expected)" : "", finding->message);
    void *row = NULL;
    if (finding->tensor && g_hash_table_lookup_extended(rows, finding->tensor, NULL, &row))
        qc_markup_append(page, "<p><a class=\"name\" href=\"#row-%d\">%s</a></p>\n<ul>", GPOINTER_TO_INT(row),
                         place);
    else
        qc_markup_append(page, "<p class=\"name\">%s</p>\n<ul>", place);
    for (guint i = 0; i < finding->details->len; i++)
        qc_markup_append(page, "<li>%s</li>", (const char *)finding->details->pdata[i]);
    g_string_append(page, "</ul>\n");
    if (finding->help)
        qc_markup_append(page, "<p><b>help:</b> %s</p>\n", finding->help);
    if (finding->tensor) {
        g_autofree char *command = qc_word_show_command(report->folder, finding->tensor);
        qc_markup_append(page, "<p><code>%s</code></p>", command);
    }
    g_string_append(page, "</article>\n");
}

static void append_findings(const Report *report) {
    const QcResult *result = report->result;
    g_autoptr(GHashTable) rows = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint row = 0; row < result->nodes->len; row++)
        g_hash_table_insert(rows, ((QcNodeResult *)result->nodes->pdata[row])->tensor, GINT_TO_POINTER(row));
    g_string_append(report->page, "<section id=\"findings\">\n");
    bool folded = false;
    for (guint i = 0, others = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        others += finding->severity != QC_SEVERITY_ERROR;
        guint left = result->findings->len - i;
        if (!folded && left > 1 && (others > OTHERS_OPEN || i - others + 1 > ERRORS_OPEN)) {
            qc_markup_append(report->page, "<details><summary>%d more findings</summary>\n", (int)left);
            folded = true;
        }
        append_finding(report, finding, rows);
    }
    g_string_append(report->page, folded ? "</details>\n" : "");
    for (guint i = 0; i < result->notes->len + result->synthetic; i++)
        qc_markup_append(report->page, "<p class=\"quiet\">Note: %s.</p>\n",
                         i < result->notes->len ? (const char *)result->notes->pdata[i] : QC_SYNTHETIC_NOTE);
    g_string_append(report->page, "</section>\n");
}

static void append_db_cell(GString *page, double db) {
    qc_html_figure_cell(page, db, qc_figure_fixed(db, 1).text);
}

static void append_real_cell(GString *page, double value) {
    qc_html_figure_cell(page, value, qc_figure_real(value).text);
}

static void append_worst_cell(GString *page, int64_t index, double db) {
    g_autofree char *worst = qc_word_worst(index, db);
    qc_html_figure_cell(page, db, worst);
}

static void append_worst_channel_cell(GString *page, const QcErrorStats *stats) {
    double db = NAN;
    int64_t channel = qc_error_stats_worst_channel(stats, &db);
    append_worst_cell(page, channel, db);
}

static void append_outputs(const Report *report) {
    GString *page = report->page;
    g_string_append(page, "<h2>Outputs</h2>\n");
    qc_html_begin_table(page, "outputs",
                        "tensor|>SQNR dB|>mean removed dB|>max error|>worst channel|>worst sample");
    for (guint i = 0; i < report->result->outputs->len; i++) {
        const QcOutputResult *output = report->result->outputs->pdata[i];
        g_autofree char *label = qc_word_output(report->result, output);
        if (!label)
            continue;
        qc_markup_append(page, "<tr><td class=\"name\">%s</td>", label);
        append_db_cell(page, qc_error_stats_sqnr_db(&output->error));
        append_db_cell(page, qc_error_stats_mean_removed_sqnr_db(&output->error));
        append_real_cell(page, qc_error_stats_max_abs(&output->error));
        append_worst_channel_cell(page, &output->error);
        append_worst_cell(page, output->worst_sample, output->worst_sample_sqnr_db);
        g_string_append(page, "</tr>\n");
    }
    qc_html_end_table(page);
    for (guint i = 0; i < report->result->outputs->len; i++) {
        g_autofree char *figures = qc_word_sequence_figures(report->result->outputs->pdata[i]);
        if (figures)
            qc_markup_append(page, "<p>%s</p>\n", figures);
    }
    g_autofree char *accuracy = qc_word_accuracy(report->result);
    if (accuracy)
        qc_markup_append(page, "<p>Top-1: %s</p>\n", accuracy);
}

static void append_image(GString *page, const char *kind, const char *type, const void *bytes, size_t size,
                         const char *description) {
    g_autofree char *encoded = g_base64_encode(bytes, size);
    qc_markup_append(page, "<img class=\"%s\" alt=\"%s\" src=\"data:image/%s;base64,", kind, description,
                     type);
    g_string_append(page, encoded);
    g_string_append(page, "\">");
}

static const char *svg_of(const Report *report, int plot) {
    return report->plots ? report->plots->svg[plot] : NULL;
}

static void append_plot_along(const Report *report, int plot, const char *title, const char *caption) {
    const char *svg = svg_of(report, plot);
    if (!svg)
        return;
    qc_markup_append(
        report->page,
        "<h2>%s</h2>\n<figure class=\"along\" data-left=\"%s\" data-right=\"%s\" data-rows=\"%d\">", title,
        G_STRINGIFY(QC_PLOT_LEFT), G_STRINGIFY(QC_PLOT_RIGHT), (int)report->result->nodes->len);
    append_image(report->page, "plot", "svg+xml", svg, strlen(svg), title);
    qc_markup_append(report->page, "<figcaption>%s Point at a node for its name.</figcaption></figure>\n",
                     caption);
}

static void append_plot(const Report *report, int plot, const char *title, const char *caption) {
    const char *svg = svg_of(report, plot);
    if (!svg)
        return;
    qc_markup_append(report->page, "<h2>%s</h2>\n<figure>", title);
    append_image(report->page, "plot", "svg+xml", svg, strlen(svg), title);
    qc_markup_append(report->page, "<figcaption>%s</figcaption></figure>\n", caption);
}

static const char *main_loss(const QcLoss *loss) {
    int largest = 0;
    for (int i = 1; i < QC_LOSS_SOURCES; i++)
        largest = qc_loss_share(loss, i) > qc_loss_share(loss, largest) ? i : largest;
    return qc_loss_share(loss, largest) > 0 ? qc_loss_sources[largest].label : "";
}

static void append_node_row(const Report *report, guint row, guint layer, bool recorded) {
    GString *page = report->page;
    const QcNodeResult *node = report->result->nodes->pdata[row];
    const QcFinding *finding = report->standings[row].finding;
    double clipped = node->qparams.dtype != QC_UNDEFINED ? qc_range_stats_clipped_percent(&node->range) : NAN;
    g_autofree char *op = qc_text_shorten(node->op, 24);
    qc_markup_append(page, "<tr id=\"row-%d\" data-layer=\"%d\" class=\"%s\">", (int)row, (int)layer,
                     finding ? tone_of(finding) : "");
    qc_html_figure_cell(page, row, qc_figure_fixed(row, 0).text);
    qc_markup_append(page, "<td class=\"name\">%s</td><td>%s</td><td>%s</td>", node->tensor, op,
                     qc_word_type(node));
    append_db_cell(page, qc_error_stats_sqnr_db(&node->cumulative));
    append_db_cell(page, qc_error_stats_sqnr_db(&node->shadow));
    if (recorded)
        append_db_cell(page, qc_error_stats_sqnr_db(&node->recorded));
    append_db_cell(page, node->weight_sqnr_db);
    append_real_cell(page, qc_error_stats_max_abs(&node->cumulative));
    qc_html_figure_cell(page, clipped, qc_figure_fixed(clipped, 2).text);
    qc_markup_append(page, "<td>%s</td><td class=\"tone\">%s</td></tr>\n", main_loss(&node->loss),
                     qc_word_remark(node, finding));
}

static void append_layers(const Report *report) {
    GString *page = report->page;
    if (report->layers->len == 0)
        return;
    g_string_append(page, "<h2>Layers</h2>\n<p class=\"quiet\">Choose a layer to see its nodes.</p>\n");
    qc_html_begin_table(page, "layers",
                        "layer|>nodes|>cumulative dB|>worst shadow dB|at|>worst weights dB|finding");
    for (guint i = 0; i < report->layers->len; i++) {
        const QcLayerRows *layer = report->layers->pdata[i];
        qc_markup_append(page, "<tr class=\"%s\">", layer->finding ? tone_of(layer->finding) : "");

        qc_markup_append(page, "<td class=\"name\"><a href=\"#row-%d\">%s</a></td>",
                         (int)g_array_index(layer->rows, guint, 0), layer->name);
        qc_html_figure_cell(page, layer->rows->len, qc_figure_fixed(layer->rows->len, 0).text);
        append_db_cell(page, layer->cumulative_db);
        append_db_cell(page, layer->shadow_db);
        qc_markup_append(page, "<td class=\"name\">%s</td>", qc_layer_worst_name(layer));
        append_db_cell(page, layer->weight_db);
        qc_markup_append(page, "<td class=\"tone\">%s</td></tr>\n",
                         layer->finding ? layer->finding->cause : "");
    }
    qc_html_end_table(page);
}

static void append_nodes(const Report *report) {
    const GPtrArray *nodes = report->result->nodes;
    bool recorded = false;
    for (guint row = 0; row < nodes->len; row++)
        recorded |= ((const QcNodeResult *)nodes->pdata[row])->recorded.batches > 0;
    g_autofree char *titles =
        g_strconcat(">#|tensor|op|type|>cumulative dB|>shadow dB|", recorded ? ">recorded dB|" : "",
                    ">weights dB|>max error|>clipped %|main loss|finding", NULL);
    g_string_append(report->page, "<h2>Nodes</h2>\n<input id=\"filter\" type=\"search\" "
                                  "aria-label=\"Filter\" placeholder=\"Filter by name, op or cause\">\n");
    qc_html_begin_table(report->page, "nodes", titles);
    g_autofree guint *layer_of = g_new0(guint, nodes->len + 1);
    for (guint i = 0; i < report->layers->len; i++) {
        const GArray *rows = ((const QcLayerRows *)report->layers->pdata[i])->rows;
        for (guint k = 0; k < rows->len; k++)
            layer_of[g_array_index(rows, guint, k)] = i;
    }
    for (guint row = 0; row < nodes->len; row++)
        append_node_row(report, row, layer_of[row], recorded);
    qc_html_end_table(report->page);
}

static void append_worst_node(const Report *report, guint row) {
    const QcNodeResult *node = report->result->nodes->pdata[row];
    int rank = (int)report->standings[row].rank;
    const char *svgs[] = {svg_of(report, QC_PLOT_HISTOGRAM + rank), svg_of(report, QC_PLOT_CHANNELS + rank)};
    const char *descriptions[] = {"Histogram against the quantization range", "SQNR by channel"};
    g_autofree char *qparams = qc_word_qparams(node->qparams);
    g_autofree char *range = qc_word_range(&node->range);
    qc_markup_append(report->page,
                     "<div class=\"worst\"><h3><a href=\"#row-%d\">#%d</a> %s</h3>\n"
                     "<p class=\"quiet\">%s; shadow %s; %s; values %s</p>\n<div class=\"pair\">",
                     (int)row, (int)row, node->tensor, node->op,
                     qc_figure_db(qc_error_stats_sqnr_db(&node->shadow)).text, qparams, range);
    for (size_t i = 0; i < G_N_ELEMENTS(svgs); i++) {
        g_string_append(report->page, "<figure>");
        if (svgs[i])
            append_image(report->page, "plot", "svg+xml", svgs[i], strlen(svgs[i]), descriptions[i]);
        g_string_append(report->page, "</figure>");
    }
    g_string_append(report->page, "</div></div>\n");
}

static void append_worst_nodes(const Report *report) {
    g_string_append(report->page, "<h2>Worst nodes</h2>\n");
    for (guint rank = 0; rank < QC_WORST_NODES; rank++)
        for (guint row = 0; row < report->result->nodes->len; row++)
            if (report->standings[row].rank == rank)
                append_worst_node(report, row);
}

static void append_picture(GString *page, const QcTensor *picture) {
    const int64_t *dims = picture->shape.dims;
    if (picture->dtype != QC_U8 || picture->shape.rank != 3 || (dims[2] != 1 && dims[2] != 3))
        return;
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = dims[1],
                       .height = dims[0],
                       .format = dims[2] == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY,
                       .flags = PNG_IMAGE_FLAG_FAST};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    g_autofree void *bytes = g_malloc(size);
    if (png_image_write_to_memory(&image, bytes, &size, 0, picture->data, 0, NULL))
        append_image(page, "picture", "png", bytes, size, "The first sample, stretched to its own range");
}

static void append_inputs(const Report *report) {
    g_string_append(report->page, "<h2>Inputs, as the model saw them</h2>\n");
    for (guint i = 0; i < report->result->inputs->len; i++) {
        const QcInputResult *input = report->result->inputs->pdata[i];
        g_autofree char *range = NULL;
        g_autofree char *label = qc_word_input(report->result, input, &range);
        if (!label)
            continue;
        qc_markup_append(report->page, "<p><span class=\"name\">%s</span>: %s</p>\n", label, range);
        if (input->picture)
            append_picture(report->page, input->picture);
    }
}

static void append_environment(const Report *report) {
    g_string_append(report->page, "<h2>Environment</h2>\n<dl>\n");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(report->result->environment, key, value) {
        g_autofree char *text = qc_word_json(value);
        qc_markup_append(report->page, "<dt>%s</dt><dd class=\"name\">%s</dd>\n", key, text);
    }
    g_string_append(report->page, "</dl>\n");
}

char *qc_html_report(const QcResult *result, const QcPlots *plots, const char *folder) {
    g_autofree char *title = g_strconcat(qc_verdict_name(result->verdict), ": ", result->suite, NULL);
    g_autofree QcStanding *standings = qc_result_standings(result);
    g_autoptr(GPtrArray) layers = qc_result_layers(result);
    Report report = {qc_html_begin(title), result, plots, standings, folder, layers};
    append_verdict(&report);
    append_findings(&report);
    append_outputs(&report);
    append_plot(&report, QC_PLOT_LAYERS, "SQNR by layer",
                "The error at the end of each layer, and the worst that one of its nodes adds.");
    append_plot(
        &report, QC_PLOT_POSITIONS, "SQNR by position",
        "Of the first output over tokens. Padding is left out, and decoded tokens follow the given ones.");
    append_plot_along(&report, QC_PLOT_SQNR, "SQNR along the graph",
                      "Cumulative error builds up end to end; the shadow run feeds each node float inputs.");
    append_plot_along(&report, QC_PLOT_LOSS, "Each node's own loss, by source",
                      "A bar is split as the node's noise power is.");
    append_layers(&report);
    append_nodes(&report);
    append_worst_nodes(&report);
    append_inputs(&report);
    append_environment(&report);
    return qc_html_end(report.page);
}
