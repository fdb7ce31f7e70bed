#include "harness/tools/tune/common.h"

#include <math.h>

#include "harness/run/outputs.h"
#include "harness/verdict/causes.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

static const char *const FILES[] = {"qconfig.yaml",          "quantized.onnx", "float.onnx",
                                    "nodes_to_exclude.json", "tune.json",      NULL};
static const char *const REPAIR_FILES[] = {"quantized.onnx", "nodes_to_exclude.json", "tune.json", NULL};
/* They share a label, so that either replaces the other. */
const QcFileSet QC_TUNING_FILES = {"tune", FILES, .by_checksum = true},
                QC_REPAIR_FILES = {"tune", REPAIR_FILES, .by_checksum = true};

int qc_find_classifier(const QcJob *job, const QcFrame *outputs, int64_t rows) {
    for (int i = 0; job->labels && i < outputs->count; i++) {
        const QcTensor *output = outputs->at[i];
        g_autoptr(QcTensor) sample = output && output->shape.rank > 0 && output->shape.dims[0] == rows
                                         ? qc_tensor_rows(output, 0, 1)
                                         : NULL;
        if (sample && qc_holds_class_scores(sample))
            return i;
    }
    return QC_NONE;
}

void qc_top1_add(QcTop1 *top1, const QcJob *job, int64_t first, int64_t count, const QcTensor *expected,
                 const QcTensor *actual) {
    for (int64_t row = 0; row < count; row++) {
        g_autoptr(QcTensor) ours = qc_tensor_rows(expected, row, 1), theirs = qc_tensor_rows(actual, row, 1);
        int64_t label = qc_tensor_get_int(job->labels, first + row);
        top1->float_right += qc_top_class(ours) == label;
        top1->right += qc_top_class(theirs) == label;
    }
}

double qc_top1_drop(QcTop1 top1) {
    return 100.0 * (double)(top1.float_right - top1.right) / (double)top1.samples;
}

bool qc_top1_falls_short(const QcTarget *target, double drop) {
    return drop > target->max_top1_drop + 1e-9;
}

double qc_target_db(const QcTarget *asked, const char *output, double start_db) {
    const GArray *bounds = asked->min_sqnr_db;
    double target = -INFINITY;
    for (guint i = 0; i < bounds->len; i++) {
        const QcBound *bound = &g_array_index(bounds, QcBound, i);
        if (!bound->output || g_str_equal(bound->output, output))
            target = bound->value;
    }
    double gained = start_db + asked->min_gain_db;
    return isnan(gained) ? target : fmax(target, fmin(gained, QC_MAX_SQNR_DB));
}

bool qc_has_finding(const QcResult *result, const QcCause *cause) {
    for (guint i = 0; i < result->findings->len; i++)
        if (qc_finding_is(result->findings->pdata[i], cause))
            return true;
    return false;
}

static bool is_bug(const QcFinding *finding) {
    return finding->severity == QC_SEVERITY_ERROR && !finding->allowed &&
           qc_cause_find(finding->cause)->kind < QC_CHOICE;
}

bool qc_print_bugs(FILE *stream, const QcResult *result) {
    int count = 0;
    for (guint i = 0; i < result->findings->len; i++) {
        if (!is_bug(result->findings->pdata[i]))
            continue;
        g_autofree char *text =
            qc_word_finding(result->findings->pdata[i], NULL, qc_terminal_has_colour(stream));
        (void)fprintf(stream, "%s\n\n", text);
        count++;
    }
    if (count > 0)
        (void)fprintf(stream, "REFUSED  tuning would only hide %s; fix %s first\n",
                      count == 1 ? "this bug" : "these bugs", count == 1 ? "it" : "them");
    return count > 0;
}

bool qc_write_json(QcStaging *folder, const char *name, json_t *json, GError **error) {
    g_autofree char *text = json_dumps(json, JSON_INDENT(2));
    g_autofree char *lines = g_strconcat(text, "\n", NULL);
    json_decref(json);
    return qc_staging_write(folder, name, lines, error);
}

void qc_append_remarks(GString *text, const QcResult *result, const char *checked, bool colour) {
    int warnings = qc_result_tally(result).warnings;
    for (guint i = 0; i < result->notes->len; i++) {
        g_autofree char *note = qc_text_printable(result->notes->pdata[i]);
        g_string_append_printf(text, "note: %s\n", note);
    }
    if (warnings > 0)
        g_string_append_printf(text, "note: `qcheck run` gives %d warning%s with %s\n", warnings,
                               qc_plural(warnings), checked);
    if (result->verdict_reason) {
        g_autofree char *reason = qc_text_printable(result->verdict_reason);
        g_string_append_printf(text, "note: `qcheck run` is inconclusive: %s\n", reason);
    }
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        g_autofree char *words =
            finding->severity == QC_SEVERITY_ERROR ? qc_word_finding(finding, NULL, colour) : NULL;
        if (words)
            g_string_append_printf(text, "\n%s\n", words);
    }
}
