#include "reports/render/summary.h"

#include <math.h>
#include <string.h>

#include "reports/render/html_page.h"
#include "reports/render/table.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

/* The verdicts, and two more. */
enum { BROKEN = QC_VERDICT_INCONCLUSIVE + 1, SKIPPED, STATES };

static const struct {
    const char *name, *word, *counted, *style;
    int status;
} STATE[STATES] = {
    {"pass", "PASS", "passed", "1;32", 0},
    {"fail", "FAIL", "failed", "1;31", 1},
    {"inconclusive", "INCONCLUSIVE", "inconclusive", "1;33", 3},
    {"broken", "BROKEN", "could not run", "1;31", 2},
    {"inconclusive", "SKIPPED", "skipped", "1;33", 0},
};

static int state_of(const QcSuiteOutcome *outcome) {
    return outcome->result ? (int)outcome->result->verdict : outcome->skipped ? SKIPPED : BROKEN;
}

/* Gives the state of the whole, which goes by the same order as the exit status. */
static int count_states(const QcSuiteOutcome *outcomes, int count, GString *text) {
    int counts[STATES] = {0};
    for (int i = 0; i < count; i++)
        counts[state_of(&outcomes[i])]++;
    g_string_printf(text, "%d suite%s", count, qc_plural(count));
    for (int state = 0, listed = 0; state < STATES; state++)
        if (counts[state])
            g_string_append_printf(text, "%s %d %s", listed++ ? "," : ":", counts[state],
                                   STATE[state].counted);
    if (counts[QC_VERDICT_FAIL])
        return QC_VERDICT_FAIL;
    return counts[BROKEN]                    ? BROKEN
           : counts[QC_VERDICT_INCONCLUSIVE] ? QC_VERDICT_INCONCLUSIVE
                                             : QC_VERDICT_PASS;
}

static void clear_outcome(void *pointer) {
    QcSuiteOutcome *outcome = pointer;
    g_free(outcome->name);
    g_free(outcome->folder);
    qc_result_free(outcome->result);
    g_free(outcome->error);
}

GArray *qc_outcomes_list_new(void) {
    GArray *outcomes = g_array_new(FALSE, FALSE, sizeof(QcSuiteOutcome));
    g_array_set_clear_func(outcomes, clear_outcome);
    return outcomes;
}

int qc_outcomes_status(const GArray *outcomes) {
    g_autoptr(GString) counts = g_string_new(NULL);
    return STATE[count_states((const QcSuiteOutcome *)outcomes->data, (int)outcomes->len, counts)].status;
}

const char *qc_outcome_verdict(const QcSuiteOutcome *outcome) {
    return state_of(outcome) == SKIPPED ? "skipped" : STATE[state_of(outcome)].name;
}

double qc_lowest_output_db(const QcResult *result) {
    double lowest = NAN;
    for (guint i = 0; result && i < result->outputs->len; i++)
        if (!((const QcOutputResult *)result->outputs->pdata[i])->is_cache)
            lowest = fmin(lowest, qc_result_output_db(result, (int)i));
    return lowest;
}

static char *checked_of(const QcResult *result) {
    if (!result)
        return g_strdup("-");
    QcTally tally = qc_result_tally(result);
    return g_strdup_printf("%d/%d", tally.checked, tally.nodes);
}

static const QcFinding *leading_finding(const QcResult *result) {
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (finding->severity == QC_SEVERITY_ERROR && !finding->expected)
            return finding;
    }
    return result->findings->len ? result->findings->pdata[0] : NULL;
}

static char *reason_of(const QcSuiteOutcome *outcome) {
    if (!outcome->result)
        return g_strdup(outcome->error);
    const QcFinding *finding = leading_finding(outcome->result);
    if (outcome->result->verdict_reason || !finding)
        return g_strdup(outcome->result->verdict_reason);
    GString *text = g_string_new(finding->expected ? "expected " : "");
    g_string_append_printf(text, "%s[%s]", qc_severity_name(finding->severity), finding->cause);
    if (finding->tensor)
        g_string_append_printf(text, " at %s", finding->tensor);
    if (outcome->result->findings->len > 1)
        g_string_append_printf(text, ", and %u more", outcome->result->findings->len - 1);
    return g_string_free(text, FALSE);
}

void qc_summary_print(FILE *stream, const QcSuiteOutcome *outcomes, int count, const char *index) {
    bool colour = qc_terminal_has_colour(stream);
    g_autoptr(QcTable) table = qc_table_new("suite|verdict|>checked|>output SQNR|>seconds|");
    for (int i = 0; i < count; i++) {
        const QcResult *result = outcomes[i].result;
        int state = state_of(&outcomes[i]);
        g_autofree char *checked = checked_of(result);
        g_autofree char *reason = reason_of(&outcomes[i]);
        qc_table_add(table, state == QC_VERDICT_PASS ? NULL : STATE[state].style, outcomes[i].name,
                     STATE[state].word, checked, qc_figure_db(qc_lowest_output_db(result)).text,
                     qc_figure_fixed(result ? result->seconds : NAN, 1).text, reason, NULL);
    }
    g_autoptr(GString) out = g_string_new(NULL);
    qc_table_append_to(table, out, colour);
    g_string_append_c(out, '\n');
    if (index) {
        g_autofree char *printable = qc_text_printable(index);
        g_string_append_printf(out, "index: %s\n", printable);
    }
    g_autoptr(GString) counts = g_string_new(NULL);
    int whole = count_states(outcomes, count, counts);
    qc_append_styled(out, colour, STATE[whole].style, STATE[whole].word);
    fprintf(stream, "%s %s\n", out->str, counts->str);
    fflush(stream);
}

/* Relative if the run lies below the index, so that the two can be moved together. */
static char *link_to(const char *parent, const char *run) {
    g_autofree char *from = g_canonicalize_filename(parent, NULL);
    g_autofree char *prefix = g_build_filename(from, "/", NULL);
    g_autofree char *to = g_canonicalize_filename(run, NULL);
    g_autofree char *report = g_build_filename(to, "report.html", NULL);
    return g_uri_escape_string(report + (g_str_has_prefix(report, prefix) ? strlen(prefix) : 0), "/", FALSE);
}

static void append_index_row(GString *page, const QcSuiteOutcome *outcome, const char *parent) {
    const QcResult *result = outcome->result;
    int state = state_of(outcome);
    g_autofree char *checked = checked_of(result);
    g_autofree char *reason = reason_of(outcome);
    qc_markup_append(page, "<tr class=\"%s\"><td class=\"name\">", STATE[state].name);
    if (result && outcome->folder) {
        g_autofree char *link = link_to(parent, outcome->folder);
        qc_markup_append(page, "<a href=\"%s\">%s</a>", link, outcome->name);
    } else {
        qc_markup_append(page, "%s", outcome->name);
    }
    qc_markup_append(page, "</td><td class=\"tone\">%s</td>", STATE[state].word);
    double db = qc_lowest_output_db(result), seconds = result ? result->seconds : NAN;
    qc_html_figure_cell(page, result ? (double)qc_result_tally(result).checked : NAN, checked);
    qc_html_figure_cell(page, db, qc_figure_db(db).text);
    qc_html_figure_cell(page, seconds, qc_figure_fixed(seconds, 1).text);
    qc_markup_append(page, "<td class=\"prose\">%s</td></tr>\n", reason);
}

char *qc_summary_page(const char *folder, const QcSuiteOutcome *outcomes, int count) {
    g_autoptr(GString) counts = g_string_new(NULL);
    int whole = count_states(outcomes, count, counts);
    GString *page = qc_html_begin(counts->str);
    qc_markup_append(
        page, "<header id=\"verdict\" class=\"%s\"><h1><span class=\"tone\">%s</span> %s</h1></header>\n",
        STATE[whole].name, STATE[whole].word, counts->str);
    qc_html_begin_table(page, "suites", "suite|verdict|>nodes checked|>output SQNR|>seconds|finding");
    const int order[STATES] = {QC_VERDICT_FAIL, BROKEN, QC_VERDICT_INCONCLUSIVE, SKIPPED, QC_VERDICT_PASS};
    for (int k = 0; k < STATES; k++)
        for (int i = 0; i < count; i++)
            if (state_of(&outcomes[i]) == order[k])
                append_index_row(page, &outcomes[i], folder);
    qc_html_end_table(page);
    return qc_html_end(page);
}
