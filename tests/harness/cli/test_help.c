/* Every command has --help with an example, and the man page and the completion follow from it. */
#include "tests/support/command.h"

#define QCHECK QCHECK_BINARY_DIR "/qcheck"

static GPtrArray *all_matches(const char *pattern, const char *text) {
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
    for (g_regex_match(regex, text, 0, &match); g_match_info_matches(match); g_match_info_next(match, NULL))
        g_ptr_array_add(found, g_match_info_fetch(match, 1));
    return found;
}

static GPtrArray *list_commands(void) {
    g_autoptr(TestRun) overview = test_qcheck("--help");
    GPtrArray *commands = all_matches("^  ([a-z-]+) +[A-Z]", overview->out);
    assert_true(commands->len >= 6);
    return commands;
}

static char *output_of(const char *const *argv) {
    char *out = NULL;
    int status = -1;
    assert_true(
        g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &out, NULL, &status, NULL));
    assert_int_equal(status, 0);
    return out;
}

static void every_command_has_an_example_that_uses_its_options(G_GNUC_UNUSED void **state) {
    g_autoptr(GPtrArray) commands = list_commands();
    for (guint i = 0; i < commands->len; i++) {
        g_autoptr(TestRun) help = test_qcheck("%s --help", (char *)commands->pdata[i]);
        g_autofree char *call = g_strconcat("\n  qcheck ", commands->pdata[i], NULL);
        g_autoptr(TestRun) same = test_qcheck("help %s", (char *)commands->pdata[i]);
        assert_exit(help, 0);
        assert_string_equal(same->out, help->out);
        assert_contains(help->out, "\nExample:\n");
        char *example = strstr(help->out, "\nExample:\n");
        assert_contains(example, call);
        g_autofree char *own = g_strdup_printf("^  qcheck %s\\b(.*)", (char *)commands->pdata[i]);
        g_autoptr(GPtrArray) lines = all_matches(own, example);
        *example = '\0';
        for (guint l = 0; l < lines->len; l++) {
            g_autoptr(GPtrArray) options = all_matches(" (--[a-z0-9-]+)", lines->pdata[l]);
            for (guint o = 0; o < options->len; o++)
                assert_contains(help->out, options->pdata[o]);
        }
    }
}

static void the_man_page_has_every_command_and_option(G_GNUC_UNUSED void **state) {
    g_free(output_of((const char *[]){"sh", QCHECK_SOURCE_DIR "/packaging/write-man-page", QCHECK,
                                      test_path("qcheck.1"), NULL}));
    g_autofree char *page = NULL;
    assert_true(g_file_get_contents(test_path("qcheck.1"), &page, NULL, NULL));
    g_autoptr(GPtrArray) commands = list_commands();
    g_auto(GStrv) sections = g_strsplit(page, ".SS \"qcheck ", -1);
    assert_int_equal(g_strv_length(sections), commands->len + 1);
    for (guint i = 0; i < commands->len; i++) {
        g_autoptr(TestRun) help = test_qcheck("%s --help", (char *)commands->pdata[i]);
        g_autoptr(GPtrArray) options = all_matches("^  --([a-z])", help->out);
        g_autoptr(GPtrArray) entries = all_matches("^\\.B \\\\-\\\\-([a-z])", sections[i + 1]);
        assert_true(g_str_has_prefix(sections[i + 1], commands->pdata[i]));
        assert_int_equal(entries->len, options->len);
        assert_contains(sections[i + 1], ".EX\n  qcheck ");
    }
}

static void completion_knows_commands_options_and_values(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"ev", "eval"},
        {"run --cali", "--calibration"},
        {"eval --cali", ""},
        {"graph --stage f", "fused"},
        {"run --backend = ex", "exact"},
        {"run --qconfig q", "qnnpack"},
        {"run --inject pad", "pad-with-zero"},
        {"explain qconfig-c", "qconfig-conflict"},
    };
    static const char SCRIPT[] =
        "source \"$1\"; read -ra COMP_WORDS <<<\"qcheck $3\"; "
        "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _qcheck \"$2\"; echo -n \"${COMPREPLY[*]}\"";
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *offered = output_of((const char *[]){"bash", "-c", SCRIPT, "bash",
                                                              QCHECK_SOURCE_DIR "/packaging/qcheck.bash",
                                                              QCHECK, CASES[i][0], NULL});
        assert_string_equal(offered, CASES[i][1]);
    }
}

static void a_value_that_is_empty_or_absent_is_named(G_GNUC_UNUSED void **state) {
    test_write("all/one/suite.yaml", "model: m.onnxtxt\ninputs: {seed: 1}\n");
    test_write("all/one/m.onnxtxt", "g (float[N,2] x) => (y) { y = Sigmoid(x) }");
    assert_qcheck(2, "--out: the value is empty; give DIR", "run all --out ''");
    assert_qcheck(2, "--out: the value is empty; give FILE", "graph all/one --out ''");
    assert_qcheck(2, "--baseline: the value is empty", "run all --baseline ''");
    assert_qcheck(2, "operand 1 is empty", "run ''");
    assert_qcheck(2, "monday: no such file or folder", "run all --baseline monday");
    assert_qcheck(0, "PASS", "run all --out monday");
    assert_qcheck(2, "monday holds the runs of several suites", "diff monday monday");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_command_has_an_example_that_uses_its_options),
        cmocka_unit_test(the_man_page_has_every_command_and_option),
        cmocka_unit_test(completion_knows_commands_options_and_values),
        cmocka_unit_test(a_value_that_is_empty_or_absent_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
