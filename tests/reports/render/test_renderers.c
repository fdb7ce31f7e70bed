/* The terminal, show, JUnit, HTML, the plots and the summary of several suites. */
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/run.h"
#include "reports/render/html.h"
#include "reports/render/junit.h"
#include "reports/render/show.h"
#include "reports/render/terminal.h"
#include "reports/store/text.h"
#include "tests/support/sample_run.h"
#include "tests/support/testing.h"

static char *real_path;

static char *printed(const QcResult *result) {
    Capture capture;
    qc_terminal_print_result(capture_start(&capture), result, "runs/chain");
    return capture_end(&capture);
}

static char *shown(const char *run, const char *name) {
    Capture capture;
    g_autoptr(GError) error = NULL;
    qc_show_node(capture_start(&capture), run, name, &error);
    assert_no_error(error);
    return capture_end(&capture);
}

static int occurrences(const char *text, const char *part) {
    int count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

static void assert_well_formed(const char *xml) {
    g_autoptr(GMarkupParseContext) parser = g_markup_parse_context_new(&(GMarkupParser){0}, 0, NULL, NULL);
    g_autoptr(GError) error = NULL;
    if (g_markup_parse_context_parse(parser, xml, -1, &error))
        g_markup_parse_context_end_parse(parser, &error);
    assert_no_error(error);
}

static void a_finding_reads_like_a_compilers(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = sample_result((SampleOptions){0}, NULL);
    QcFinding *finding = sample_finding(result, "bias-mismatch", QC_SEVERITY_ERROR, "layer2");
    g_strfreev(finding->nodes);
    finding->nodes = g_strsplit("conv2 relu2", " ", -1);
    finding->ops = g_strdup("Conv + Relu");
    finding->help = g_strdup("the fold must create one");
    qc_finding_detail(finding, "off by up to %g", 0.83);
    sample_finding(result, "uncalibrated", QC_SEVERITY_ERROR, NULL)->expected = true;
    ((QcNodeResult *)result->nodes->pdata[3])->checked = false;
    result->verdict = QC_VERDICT_FAIL;
    g_autofree char *text = printed(result);
    assert_contains(text, "\nerror[bias-mismatch]: the folded bias is missing\n"
                          "  --> conv2 (Conv + Relu), stage fusion\n"
                          "   = off by up to 0.83\n"
                          "help: the fold must create one\n"
                          "      qcheck show runs/chain layer2\n");
    assert_contains(text, "error[uncalibrated] (expected): ");
    assert_contains(text, "do not predict accuracy");
    assert_true(g_str_has_suffix(text, "\nFAIL chain: 3 of 4 nodes checked, 4 quantized; 1 error, 0 "
                                       "warnings, 1 expected finding (0.0 s)\n"));
}

static void a_thousand_nodes_fit_on_a_screen(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = qc_result_new("long");
    for (int i = 0; i < 1000; i++) {
        g_autofree char *name = g_strdup_printf("/model/%0200d/output", i);
        QcNodeResult *node = qc_result_add_node(result, name);
        node->shadow = (QcErrorStats){.signal = 1, .noise = i == 777 ? 0.1 : 0.001, .batches = 1};
    }
    g_autofree char *text = printed(result);
    assert_in_range(occurrences(text, "\n"), 28, 40);
    assert_contains(text, "0777/output");

    assert_contains(text, "worst 25 of 1000 rows");
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (int row = 2; row < 28; row++)
        assert_in_range(strlen(lines[row]), 40, 100);

    Capture capture;
    qc_terminal_print_everything(capture_start(&capture), result, "run");
    g_autofree char *everything = capture_end(&capture);
    assert_int_equal(occurrences(everything, "/output"), 1000);
}

static void a_shortened_name_keeps_its_numbers(G_GNUC_UNUSED void **state) {
    g_autofree char *word = qc_text_shorten("/layer1/layer1.0/bn2/BatchNormalization_output_0", 44);
    assert_string_equal(word, ".../layer1.0/bn2/BatchNormalization_output_0");
    g_autofree char *middle = qc_text_shorten("/stage1/block2.0/bn2/BatchNormalization_output_0", 44);
    assert_string_equal(middle, "/stage1/block2.0/bn2/BatchNorm...on_output_0");
    g_autofree char *path =
        qc_text_shorten("/model/decoder/stack/layers.17/self/attn/out/proj/Add_output_0", 44);
    assert_contains(path, "17");
    assert_in_range(strlen(path), 40, 44);
}

static void names_stay_text_everywhere(G_GNUC_UNUSED void **state) {
    const char *path = test_path("hostile");
    g_autoptr(QcRunFolder) folder = qc_run_folder_open(path, NULL);
    g_autoptr(QcResult) result = sample_result((SampleOptions){.layers = 3, .name = HOSTILE_NAME}, folder);
    QcFinding *finding = sample_finding(result, "unexplained", QC_SEVERITY_ERROR, HOSTILE_NAME);
    qc_finding_detail(finding, "%s", HOSTILE_NAME);
    finding->help = g_strdup(HOSTILE_NAME);
    g_ptr_array_add(result->notes, g_strdup(HOSTILE_NAME));
    assert_true(qc_run_folder_commit(folder, result, NULL));

    g_autofree char *terminal = printed(result);
    g_autofree char *node = shown(path, HOSTILE_NAME);
    g_autofree char *html = sample_read(path, "report.html");
    g_autofree char *junit = sample_read(path, "junit.xml");
    const char *texts[] = {terminal, node, html, junit};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        assert_true(g_utf8_validate(texts[i], -1, NULL));
        assert_null(strchr(texts[i], '\033'));
        assert_contains(texts[i], "\\n\\x1b[31m%2F\\xff");
    }
    assert_int_equal(occurrences(html, "<script>"), 1);
    assert_null(strstr(junit, "<script>"));
    assert_well_formed(junit);
}

static void the_show_command_survives_a_shell(G_GNUC_UNUSED void **state) {
    const char *names[] = {HOSTILE_NAME, "a b", "it's", "$HOME", "", "back\\n\n", "#1", "~", "\xe2\x80\xae"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *word = qc_text_shell(names[i]);
        g_autofree char *command = g_strconcat("printf %s ", word, NULL);
        g_autofree char *echoed = NULL;
        assert_true(g_spawn_sync(test_path("."), (char *[]){"/bin/bash", "-c", command, NULL}, NULL, 0, NULL,
                                 NULL, &echoed, NULL, NULL, NULL));
        assert_string_equal(echoed, names[i]);
    }
}

static void show_points_at_the_faulty_channel(G_GNUC_UNUSED void **state) {
    const char *run = sample_store("biased", (SampleOptions){.bias_steps = 30});
    g_autofree char *text = shown(run, "layer2");
    assert_true(g_regex_match_simple("RMS value\n +5 +9\\d\\.\\d ", text, 0, 0));
    assert_true(g_regex_match_simple("steps\n +\\d +\\[\\d,5,\\d+,\\d+\\] .* 3[01]\\.\\d\n", text, 0, 0));
    assert_true(g_regex_match_simple("input rounding +40.0 dB +47.6 ", text, 0, 0));
    assert_contains(text, "against the range -4.84 to 5.36");
    assert_contains(text, "<- range starts");
    assert_contains(text, "<- range ends");
    g_autofree char *by_node = shown(run, "conv2");
    g_autofree char *by_number = shown(run, "#2");
    assert_string_equal(by_node, text);
    assert_string_equal(by_number, text);

    g_autoptr(GError) error = NULL;
    assert_false(qc_show_node(stdout, run, "Layer2_output", &error));
    assert_contains(error->message, "did you mean layer2?");
    assert_int_equal(remove(test_path("biased/activations.h5")), 0);
    g_autofree char *without_log = shown(run, "layer2");
    assert_contains(without_log, "input rounding");
    assert_contains(without_log, "need the log");
}

static void the_report_leads_with_the_verdict_and_holds_its_plots(G_GNUC_UNUSED void **state) {
    g_setenv("PATH", real_path, TRUE);
    g_autofree char *gnuplot = g_find_program_in_path("gnuplot");
    const char *run = sample_store("plotted", (SampleOptions){0});
    sample_hide_gnuplot();
    if (!gnuplot)
        skip();
    g_autofree char *html = sample_read(run, "report.html");
    assert_contains(html, "<body>\n<header id=\"verdict\" class=\"pass\">");
    int plots = QC_PLOT_COUNT - 2; /* it has no layers and no tokens */
    assert_int_equal(occurrences(html, "src=\"data:image/svg+xml"), plots);
    assert_int_equal(occurrences(html, "src=\"data:image/png"), 1);
    assert_int_equal(occurrences(html, "src="), plots + 1);
    g_autofree char *svg = sample_read(run, "plots/worst-1-histogram.svg");
    assert_contains(svg, "quantization range");
    assert_well_formed(svg);
}

static void a_bad_gnuplot_costs_only_the_plots(G_GNUC_UNUSED void **state) {
    g_autofree char *html = sample_read(sample_store("missing", (SampleOptions){0}), "report.html");
    assert_contains(html, "the report has no plots: gnuplot is not installed");

    const struct {
        const char *script, *reason;
        int timeout_ms;
    } cases[] = {
        {"#!/bin/sh\necho no fonts >&2; exit 1", "gnuplot failed: no fonts", 60000},
        {"#!/bin/sh\necho '<svg></svg><svg>'", "gnuplot drew 1 of 10 plots", 60000},
        {"#!/bin/sh\n/bin/sleep 60", "gnuplot did not finish within 0.05 s", 50},
    };
    g_autoptr(QcResult) result = sample_result((SampleOptions){0}, NULL);
    g_setenv("PATH", test_path("stand-in"), TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        assert_int_equal(chmod(test_write("stand-in/gnuplot", cases[i].script), 0755), 0);
        g_autoptr(GError) error = NULL;
        assert_null(qc_plots_draw(result, cases[i].timeout_ms, &error));
        assert_string_equal(error->message, cases[i].reason);
    }
    assert_int_equal(chmod(test_write("stand-in/gnuplot", "#!/bin/sh\necho '<svg></svg>'; exit 1"), 0755), 0);
    g_autofree char *json = sample_read(sample_store("failing", (SampleOptions){0}), "result.json");
    assert_contains(json, "the report has no plots: gnuplot failed");
    assert_false(g_file_test(test_path("failing/plots"), G_FILE_TEST_EXISTS));
    sample_hide_gnuplot();
}

static void several_suites_get_one_summary(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) good = sample_result((SampleOptions){0}, NULL);
    g_autoptr(QcResult) bad = sample_result((SampleOptions){0}, NULL);
    g_autoptr(QcResult) unsure = qc_result_new("unsure");
    sample_finding(good, "uncalibrated", QC_SEVERITY_ERROR, "layer1")->expected = true;
    sample_finding(bad, "bias-mismatch", QC_SEVERITY_ERROR, "layer2");
    bad->verdict = QC_VERDICT_FAIL;
    unsure->verdict = QC_VERDICT_INCONCLUSIVE;
    const char *parent = test_path("night");
    const QcSuiteOutcome outcomes[] = {
        {"good", (char *)test_path("night/a good#one"), good},
        {"unsure", (char *)test_path("night/unsure"), unsure},
        {HOSTILE_NAME, (char *)test_path("night/broken"), NULL, "suite.yaml:3: no such <key>"},
        {"bad", (char *)test_path("night/bad"), bad},
    };
    const char *last_lines[] = {"\nPASS 1 suite: 1 passed\n",
                                "\nINCONCLUSIVE 2 suites: ", "\nBROKEN 3 suites: ",
                                "\nFAIL 4 suites: 1 passed, 1 failed, 1 inconclusive, 1 could not run\n"};
    for (int count = 1; count <= 4; count++) {
        Capture capture;
        qc_summary_print(capture_start(&capture), outcomes, count, test_path("night/index.html"));
        g_autofree char *text = capture_end(&capture);
        assert_contains(text, last_lines[count - 1]);
    }
    g_autofree char *index = qc_summary_page(parent, outcomes, 4);
    assert_contains(index, "href=\"a%20good%23one/report.html\"");
    assert_contains(index, "error[bias-mismatch] at layer2");
    assert_int_equal(occurrences(index, "<script>"), 1);
    g_autofree char *junit = qc_junit_render(outcomes, 4);
    assert_well_formed(junit);
    assert_contains(junit, "name=\"good\" tests=\"5\" failures=\"0\" errors=\"0\"");
    assert_contains(junit, "name=\"unsure\" tests=\"1\" failures=\"0\" errors=\"1\"");
    assert_contains(junit, "name=\"layer2\"><failure type=\"bias-mismatch\"");
    assert_contains(junit, "no such &lt;key&gt;");
}

int main(void) {
    real_path = g_strdup(g_getenv("PATH"));
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_finding_reads_like_a_compilers),

        cmocka_unit_test(a_thousand_nodes_fit_on_a_screen),
        cmocka_unit_test(a_shortened_name_keeps_its_numbers),
        cmocka_unit_test(names_stay_text_everywhere),
        cmocka_unit_test(the_show_command_survives_a_shell),
        cmocka_unit_test(show_points_at_the_faulty_channel),
        cmocka_unit_test(the_report_leads_with_the_verdict_and_holds_its_plots),
        cmocka_unit_test(a_bad_gnuplot_costs_only_the_plots),
        cmocka_unit_test(several_suites_get_one_summary),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
