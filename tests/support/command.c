#include "tests/support/command.h"

#include <sys/wait.h>
#include <unistd.h>

TestRun *test_qcheck(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *words = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *program = g_shell_quote(QCHECK_BINARY_DIR "/qcheck");
    g_autofree char *line = g_strconcat(program, " ", words, NULL);
    g_auto(GStrv) argv = NULL;
    assert_true(g_shell_parse_argv(line, NULL, &argv, NULL));
    if (!g_file_test(test_path("suites"), G_FILE_TEST_EXISTS))
        assert_int_equal(symlink(QCHECK_SOURCE_DIR "/suites", test_path("suites")), 0);
    TestRun *run = g_new0(TestRun, 1);
    int status = 0;
    assert_true(g_spawn_sync(test_path("."), argv, NULL, G_SPAWN_DEFAULT, NULL, NULL, &run->out, &run->err,
                             &status, NULL));
    run->code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return run;
}

void test_run_free(TestRun *run) {
    g_free(run->out);
    g_free(run->err);
    g_free(run);
}

void test_exit(const TestRun *run, int expected, const char *file, int line) {
    if (run->code == expected)
        return;
    g_printerr("%s%s\nexit code %d, expected %d\n", run->out, run->err, run->code, expected);
    _fail(file, line);
}

void test_says(int code, const char *words, const char *arguments, const char *file, int line) {
    g_autoptr(TestRun) run = test_qcheck("%s", arguments);
    test_exit(run, code, file, line);
    test_contains(code == 2 ? run->err : run->out, words, file, line);
}

json_t *test_result(const char *folder) {
    g_autofree char *name = g_build_filename(folder, "result.json", NULL);
    json_t *result = json_load_file(test_path(name), 0, NULL);
    assert_non_null(result);
    return result;
}

const char *test_findings(const char *folder, const char *severity) {
    g_autoptr(json_t) result = test_result(folder);
    g_autoptr(GString) text = g_string_new(NULL);
    const json_t *findings = json_object_get(result, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        const json_t *listed = json_object_get(json_object_get(finding, "evidence"), "tensors");
        bool wanted = g_str_equal(json_string_value(json_object_get(finding, "severity")), severity);
        for (size_t k = 0; wanted && k < MAX(json_array_size(listed), 1); k++) {
            const char *tensor =
                json_string_value(listed ? json_array_get(listed, k) : json_object_get(finding, "tensor"));
            g_string_append_printf(text, "%s%s%s%s", text->len ? " " : "",
                                   json_string_value(json_object_get(finding, "cause")), tensor ? "@" : "",
                                   tensor ? tensor : "");
        }
    }
    return g_intern_string(text->str);
}
