#include "reports/render/wording.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "reports/store/text.h"

static char *finish_printable(GString *text) {
    char *printable = qc_text_printable(text->str);
    g_string_free(text, TRUE);
    return printable;
}

char *qc_word_coverage(const QcResult *result) {
    QcTally tally = qc_result_tally(result);
    GString *text = g_string_new(NULL);
    if (tally.nodes == 0 && qc_result_environment(result, "runtime"))
        g_string_printf(text, "%u output%s checked", result->outputs->len, qc_plural(result->outputs->len));
    else
        g_string_printf(text, "%d of %d node%s checked, %d quantized", tally.checked, tally.nodes,
                        qc_plural(tally.nodes), tally.quantized);
    g_string_append_printf(text, "; %d error%s, %d warning%s", tally.errors, qc_plural(tally.errors),
                           tally.warnings, qc_plural(tally.warnings));
    if (tally.expected)
        g_string_append_printf(text, ", %d expected finding%s", tally.expected, qc_plural(tally.expected));
    if (result->verdict_reason)
        g_string_append_printf(text, "; %s", result->verdict_reason);
    return finish_printable(text);
}

char *qc_word_answer(const QcResult *result) {
    g_autofree char *text =
        result->faithfulness ? g_strjoin("; outputs ", result->faithfulness, result->quality, NULL) : NULL;
    return text ? qc_text_printable(text) : NULL;
}

char *qc_word_setup(const QcResult *result) {
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%" PRId64 " sample%s", result->samples, qc_plural(result->samples));
    if (result->batch_size)
        g_string_append_printf(text, ", %" PRId64 " at a time", result->batch_size);
    if (result->decode_steps)
        g_string_append_printf(text, ", %" PRId64 " more token%s decoded", result->decode_steps,
                               qc_plural(result->decode_steps));
    if (result->calibration_samples)
        g_string_append_printf(text, ", calibrated on %" PRId64, result->calibration_samples);
    const char *keys[] = {"backend", "candidate", "recorded", "runtime", "precision", "inject"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (qc_result_environment(result, keys[i]))
            g_string_append_printf(text, ", %s %s", keys[i], qc_result_environment(result, keys[i]));
    return finish_printable(text);
}

char *qc_word_accuracy(const QcResult *result) {
    if (!isnan(result->float_top1))
        return g_strdup_printf(
            "float %s%%, quantized %s%%, agreement %s%%", qc_figure_fixed(result->float_top1, 1).text,
            qc_figure_fixed(result->quantized_top1, 1).text, qc_figure_fixed(result->agreement, 1).text);
    if (!isnan(result->agreement))
        return g_strdup_printf("agreement %s%%", qc_figure_fixed(result->agreement, 1).text);
    return NULL;
}

char *qc_word_output(const QcResult *result, const QcOutputResult *output) {
    const QcOutputResult *worst = NULL;
    int count = 0;
    for (guint i = 0; output->is_cache && i < result->outputs->len; i++) {
        const QcOutputResult *other = result->outputs->pdata[i];
        count += other->is_cache;
        if (other->is_cache &&
            (!worst || qc_error_stats_sqnr_db(&other->error) < qc_error_stats_sqnr_db(&worst->error) ||
             other->error.non_finite > worst->error.non_finite))
            worst = other;
    }
    if (count < 2)
        return g_strdup(output->tensor);
    return output == worst ? g_strdup_printf("cache, the worst of %d: %s", count, output->tensor) : NULL;
}

char *qc_word_sequence_figures(const QcOutputResult *output) {
    g_autoptr(GString) text = g_string_new(NULL);
    if (!isnan(output->top1_agreement))
        g_string_append_printf(text, ", KL divergence %s, top-1 agreement %s%%",
                               qc_figure_real(output->kl_divergence).text,
                               qc_figure_fixed(output->top1_agreement, 1).text);
    if (!isnan(output->float_perplexity))
        g_string_append_printf(text, ", perplexity %s against %s in float",
                               qc_figure_real(output->perplexity).text,
                               qc_figure_real(output->float_perplexity).text);
    if (!isnan(output->pooled_cosine))
        g_string_append_printf(text, ", cosine of the mean over tokens %s",
                               qc_figure_fixed(output->pooled_cosine, 4).text);
    g_autofree char *name = qc_text_printable(output->tensor);
    return text->len ? g_strconcat(name, ":", text->str + 1, NULL) : NULL;
}

char *qc_word_input(const QcResult *result, const QcInputResult *input, char **range) {
    QcRangeStats all = {.min = INFINITY, .max = -INFINITY};
    const QcInputResult *first = NULL;
    int count = 0;
    for (guint i = 0; input->is_cache && i < result->inputs->len; i++) {
        const QcInputResult *other = result->inputs->pdata[i];
        const QcRangeStats *own = &other->range;
        if (!other->is_cache)
            continue;
        first = count++ ? first : other;
        all = (QcRangeStats){all.count + own->count,
                             all.signal + own->signal,
                             own->count > 0 ? fmin(all.min, own->min) : all.min,
                             own->count > 0 ? fmax(all.max, own->max) : all.max,
                             all.nans + own->nans,
                             all.infinities + own->infinities};
    }
    if (first && first != input)
        return NULL;
    *range = first && all.count + all.nans + all.infinities == 0
                 ? g_strdup("empty")
                 : qc_word_range(first ? &all : &input->range);
    return count > 1 ? g_strdup_printf("cache of %d tensors", count) : g_strdup(input->tensor);
}

char *qc_word_range(const QcRangeStats *range) {
    GString *text = g_string_new("no finite value");
    if (range->count > 0)
        g_string_printf(text, "%s to %s, RMS %s", qc_figure_real(range->min).text,
                        qc_figure_real(range->max).text,
                        qc_figure_real(sqrt(range->signal / range->count)).text);
    if (range->nans > 0)
        g_string_append_printf(text, ", %.0f NaN", range->nans);
    if (range->infinities > 0)
        g_string_append_printf(text, ", %.0f infinite", range->infinities);
    return g_string_free(text, FALSE);
}

char *qc_word_qparams(QcQparams qparams) {
    if (qparams.dtype == QC_UNDEFINED)
        return g_strdup("not quantized");
    return g_strdup_printf("%s, scale %.6g, zero point %d", qc_format(qparams.dtype)->name, qparams.scale,
                           qparams.zero_point);
}

const char *qc_word_type(const QcNodeResult *node) {
    if (node->qparams.dtype != QC_UNDEFINED)
        return qc_format(node->qparams.dtype)->name;
    return node->quantized ? "mixed" : "float";
}

char *qc_word_worst(int64_t index, double sqnr_db) {
    return index == QC_NONE ? g_strdup("-")
                            : g_strdup_printf("%" PRId64 " at %s", index, qc_figure_db(sqnr_db).text);
}

const char *qc_word_remark(const QcNodeResult *node, const QcFinding *finding) {
    if (finding)
        return finding->cause;
    if (node->cumulative.non_finite > 0)
        return "not finite";
    return node->checked || node->is_input ? "" : "unchecked";
}

char *qc_word_json(const json_t *value) {
    if (!value || json_is_string(value))
        return qc_text_printable(value ? json_string_value(value) : "none");
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    char *printable = qc_text_printable(dumped);
    free(dumped);
    return printable;
}

char *qc_word_place(const QcFinding *finding) {
    const char *node = finding->nodes ? finding->nodes[0] : NULL;
    GString *text = g_string_new(node && *node ? node : finding->tensor);
    if (text->len && finding->ops)
        g_string_append_printf(text, " (%s)", finding->ops);
    if (finding->stage && g_strcmp0(finding->stage, "any") != 0)
        g_string_append_printf(text, "%sstage %s", text->len ? ", " : "", finding->stage);
    return finish_printable(text);
}

char *qc_word_show_command(const char *folder, const char *tensor) {
    g_autofree char *folder_word = qc_text_shell(folder);
    g_autofree char *tensor_word = qc_text_shell(tensor);
    bool dashed = folder[0] == '-' || tensor[0] == '-';
    return g_strdup_printf("qcheck show %s%s %s", dashed ? "-- " : "", folder_word, tensor_word);
}

void qc_append_styled(GString *out, bool colour, const char *style, const char *text) {
    if (colour && style)
        g_string_append_printf(out, "\033[%sm%s\033[0m", style, text);
    else
        g_string_append(out, text);
}

const char *qc_severity_style(QcSeverity severity) {
    return (const char *[]){"1;31", "1;33", "1;36"}[severity];
}

static void append_line(GString *out, bool colour, const char *lead, const char *text) {
    g_autofree char *printable = qc_text_printable(text);
    g_string_append_c(out, '\n');
    qc_append_styled(out, colour, "1;34", lead);
    g_string_append_printf(out, " %s", printable);
}

char *qc_word_finding(const QcFinding *finding, const char *folder, bool colour) {
    g_autofree char *cause = qc_text_printable(finding->cause);
    g_autofree char *message = qc_text_printable(finding->message);
    g_autofree char *title = g_strdup_printf("%s[%s]", qc_severity_name(finding->severity), cause);
    g_autofree char *place = qc_word_place(finding);
    GString *out = g_string_new(NULL);
    qc_append_styled(out, colour, finding->expected ? "1;32" : qc_severity_style(finding->severity), title);
    g_string_append(out, finding->allowed ? " (allowed): " : finding->expected ? " (expected): " : ": ");
    qc_append_styled(out, colour, "1", message);
    if (*place)
        append_line(out, colour, "  -->", place);
    for (guint i = 0; i < finding->details->len; i++)
        append_line(out, colour, "   =", finding->details->pdata[i]);
    if (finding->help)
        append_line(out, colour, "help:", finding->help);
    /* A runtime's finding stands at a tensor of its file, which need not be a row. */
    if (folder && finding->tensor && !json_object_get(finding->evidence, "runtime")) {
        g_autofree char *command = qc_word_show_command(folder, finding->tensor);
        append_line(out, colour && !finding->help, finding->help ? "     " : "help:", command);
    }
    return g_string_free(out, FALSE);
}
