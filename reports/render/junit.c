/* The case called "verdict" is red whenever the exit status is not 0: a failure for errors, and an error for
 * a run that was inconclusive or broken. A node's case fails on its own errors, and is skipped if
 * unchecked. */
#include "reports/render/junit.h"

#include "reports/render/wording.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

typedef struct {
    GString *cases;
    int tests, failures, errors, skipped;
} Suite;

static void append_lines(GString *xml, const char *text) {
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (GStrv line = lines; *line; line++)
        qc_markup_append(xml, "%s\n", *line);
}

static void open_case(Suite *suite, const char *suite_name, const char *name) {
    suite->tests++;
    qc_markup_append(suite->cases, "    <testcase classname=\"%s\" name=\"%s\">", suite_name, name);
}

static void append_problem(Suite *suite, bool failure, const char *type, const char *message,
                           const char *body) {
    const char *element = failure ? "failure" : "error";
    suite->failures += failure;
    suite->errors += !failure;
    qc_markup_append(suite->cases, "<%s type=\"%s\" message=\"%s\">", element, type, message);
    append_lines(suite->cases, body);
    qc_markup_append(suite->cases, "</%s>", element);
}

static bool fails(const QcFinding *finding) {
    return finding->severity == QC_SEVERITY_ERROR && !finding->expected;
}

static void add_verdict_case(Suite *suite, const QcSuiteOutcome *outcome) {
    const QcResult *result = outcome->result;
    g_autoptr(GString) findings = g_string_new(NULL);
    for (guint i = 0; i < result->findings->len; i++) {
        g_autofree char *text = qc_word_finding(result->findings->pdata[i], outcome->folder, false);
        g_string_append_printf(findings, "%s%s\n", i ? "\n" : "", text);
    }
    g_autofree char *coverage = qc_word_coverage(result);
    open_case(suite, outcome->name, "verdict");
    if (result->verdict != QC_VERDICT_PASS) {
        append_problem(suite, result->verdict == QC_VERDICT_FAIL, qc_verdict_name(result->verdict), coverage,
                       findings->str);
    } else {
        qc_markup_append(suite->cases, "<system-out>%s\n", coverage);
        append_lines(suite->cases, findings->str);
        g_string_append(suite->cases, "</system-out>");
    }
    g_string_append(suite->cases, "</testcase>\n");
}

static void add_node_cases(Suite *suite, const QcSuiteOutcome *outcome) {
    const QcResult *result = outcome->result;
    g_autoptr(GHashTable) errors = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = result->findings->len; i-- > 0;) {
        QcFinding *finding = result->findings->pdata[i];
        if (finding->tensor && fails(finding))
            g_hash_table_insert(errors, finding->tensor, finding);
    }
    for (guint i = 0; i < result->nodes->len; i++) {
        const QcNodeResult *node = result->nodes->pdata[i];
        const QcFinding *finding = g_hash_table_lookup(errors, node->tensor);
        open_case(suite, outcome->name, node->tensor);
        if (finding) {
            g_autofree char *text = qc_word_finding(finding, outcome->folder, false);
            append_problem(suite, true, finding->cause, finding->message, text);
        } else if (!node->checked && !node->is_input) {
            suite->skipped++;
            g_string_append(suite->cases, "<skipped message=\"no check was possible\"/>");
        }
        g_string_append(suite->cases, "</testcase>\n");
    }
}

static void append_suite(GString *xml, const QcSuiteOutcome *outcome) {
    g_autoptr(GString) cases = g_string_new(NULL);
    Suite suite = {cases};
    if (outcome->result) {
        add_verdict_case(&suite, outcome);
        add_node_cases(&suite, outcome);
    } else if (outcome->skipped) {
        open_case(&suite, outcome->name, "verdict");
        suite.skipped++;
        qc_markup_append(cases, "<skipped message=\"%s\"/></testcase>\n", outcome->error);
    } else {
        open_case(&suite, outcome->name, "verdict");
        append_problem(&suite, false, "broken", "the suite could not run",
                       outcome->error ? outcome->error : "");
        g_string_append(cases, "</testcase>\n");
    }
    qc_markup_append(
        xml,
        "  <testsuite name=\"%s\" tests=\"%d\" failures=\"%d\" errors=\"%d\" skipped=\"%d\" time=\"%s\">\n",
        outcome->name, suite.tests, suite.failures, suite.errors, suite.skipped,
        qc_figure_fixed(outcome->result ? outcome->result->seconds : 0, 3).text);
    g_string_append_printf(xml, "%s  </testsuite>\n", cases->str);
}

char *qc_junit_render(const QcSuiteOutcome *outcomes, int count) {
    GString *xml = g_string_new("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!-- " QC_SIGNATURE
                                " -->\n<testsuites name=\"qcheck\">\n");
    for (int i = 0; i < count; i++)
        append_suite(xml, &outcomes[i]);
    g_string_append(xml, "</testsuites>\n");
    return g_string_free(xml, FALSE);
}
