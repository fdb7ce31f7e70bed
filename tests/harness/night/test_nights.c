/* Plays nights of a regression job with the built command. QCHECK_OTHER_BUILD may name a qcheck that was
 * built against another oneDNN. */
#include <glib/gstdio.h>
#include <sys/wait.h>

#include "tests/support/command.h"

#define FAULT "shift-one-bias@bn3"

static void expect_exit(TestRun *taken, int code) {
    g_autoptr(TestRun) run = taken;
    assert_exit(run, code);
}

static void expect_in_file(const char *name, const char *part) {
    g_autofree char *text = test_read(name);
    assert_contains(text, part);
}

/* A suite of a shipped model, with `keys` added. */
static void write_suite(const char *folder, const char *model, const char *keys) {
    g_autofree char *name = g_build_filename(folder, "suite.yaml", NULL);
    g_autofree char *text =
        g_strdup_printf("model: '" QCHECK_SOURCE_DIR "/suites/%s/model.onnxtxt'\n"
                        "calibration: {seed: 2, samples: 32}\ninputs: {seed: 3, samples: 8}\n%s\n",
                        model, keys);
    test_write(name, text);
}

static GPid start(const char *program, const char *arguments) {
    g_autofree char *quoted = g_shell_quote(program);
    g_autofree char *line = g_strconcat(quoted, " ", arguments, NULL);
    g_auto(GStrv) argv = NULL;
    GPid child = 0;
    assert_true(g_shell_parse_argv(line, NULL, &argv, NULL));
    assert_true(g_spawn_async(test_path("."), argv, NULL,
                              G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, &child,
                              NULL));
    return child;
}

static int finish(GPid child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* The only programs within reach: no gnuplot, which saves time, and a curl that fails with $CURL_EXIT. */
static int play_the_first_night(G_GNUC_UNUSED void **state) {
    assert_int_equal(g_chmod(test_write("bin/curl", "#!/bin/sh\nexit \"$CURL_EXIT\"\n"), 0755), 0);
    g_setenv("PATH", test_path("bin"), TRUE);
    g_setenv("XDG_CACHE_HOME", test_path("cache"), TRUE);
    write_suite("set/mlp", "mlp", "weights: {seed: 1}");
    write_suite("set/vision/mobilenet", "mobilenet", "weights: {seed: 1}");
    write_suite("set/vision/unet", "unet", "weights: {seed: 1}");
    expect_exit(test_qcheck("run set --threads 1 --out monday"), 0);
    return 0;
}

static void a_quiet_fault_goes_red_where_diff_points(G_GNUC_UNUSED void **state) {
    write_suite("set/mlp", "mlp", "weights: {seed: 1}\ninject: " FAULT);
    g_autoptr(TestRun) night = test_qcheck("run set --baseline monday --out tuesday");
    write_suite("set/mlp", "mlp", "weights: {seed: 1}");
    assert_exit(night, 1);
    assert_contains(night->out, "3 suites: 2 passed, 1 failed");
    assert_contains(night->out, "error[bias-mismatch] at act3");
    expect_in_file("tuesday/junit.xml", "name=\"act3\"><failure");

    g_autoptr(TestRun) diff = test_qcheck("diff monday/mlp tuesday/mlp");
    assert_exit(diff, 1);
    assert_contains(diff->out, "first divergence: act3\n");
    expect_exit(test_qcheck("diff monday/vision/unet tuesday/vision/unet"), 0);
}

static void expect_same_as_monday(const char *night) {
    const char *const suites[] = {"mlp", "vision/mobilenet", "vision/unet"};
    for (size_t i = 0; i < G_N_ELEMENTS(suites); i++)
        expect_exit(test_qcheck("diff monday/%s %s/%s", suites[i], night, suites[i]), 0);
}

static void other_threads_stay_green(G_GNUC_UNUSED void **state) {
    expect_exit(test_qcheck("run set --threads 3 --baseline monday --out threads"), 0);
    expect_same_as_monday("threads");
}

static char *onednn_of(const char *run) {
    g_autoptr(json_t) result = test_result(run);
    return g_strdup(json_string_value(json_object_get(json_object_get(result, "environment"), "onednn")));
}

static void the_other_onednn_stays_green(G_GNUC_UNUSED void **state) {
    const char *other = g_getenv("QCHECK_OTHER_BUILD");
    if (!other || !*other) {
        skip();
        return;
    }
    g_autofree char *program = g_canonicalize_filename(other, QCHECK_SOURCE_DIR);
    assert_int_equal(finish(start(program, "run set --baseline monday --out other")), 0);
    g_autofree char *ours = onednn_of("monday/mlp");
    g_autofree char *theirs = onednn_of("other/mlp");
    assert_string_not_equal(ours, theirs);
    expect_same_as_monday("other");
}

/* Each of these passes on its own: only the baseline can tell that something was lost. */
static void a_legal_change_for_the_worse_is_a_regression(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *flags, *tensor, *message;
    } CHANGES[] = {
        {"--qconfig '{name: {\"tied.1.*\": {activation: {bits: 7, symmetric: true}}}}'", "tied.1.relu",
         "own SQNR fell"},
        {"--qconfig '{name: {\"tied.0.*\": {weight: {per_channel: false}}}}'", "tied.0.relu",
         "per_channel: false"},
        {"--qconfig '{name: {head: null}}'", "logits", "now runs in float"},
        {"--backend exact", "act2", "lost its fusion"},
        {"--leaf relu1", "relu1", "lost its fusion"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CHANGES); i++) {
        g_autoptr(TestRun) run =
            test_qcheck("run set/mlp %s --baseline monday/mlp --out changed", CHANGES[i].flags);
        g_autofree char *finding = g_strconcat("regression@", CHANGES[i].tensor, NULL);
        assert_exit(run, 1);
        assert_string_equal(test_findings("changed", "error"), finding);
        assert_contains(run->out, CHANGES[i].message);

        g_autoptr(TestRun) diff = test_qcheck("diff monday/mlp changed");
        g_autofree char *divergence = g_strconcat("first divergence: ", CHANGES[i].tensor, "\n", NULL);
        assert_contains(diff->out, divergence);
    }
}

static void a_change_for_the_better_is_none(G_GNUC_UNUSED void **state) {
    expect_exit(test_qcheck("run set/mlp --backend exact --qconfig '{activation: {bits: 7}}' --out coarse"),
                0);
    expect_exit(test_qcheck("run set/mlp --baseline coarse --out finer"), 0);
}

static void fusing_more_does_not_excuse_running_in_float(G_GNUC_UNUSED void **state) {
    expect_exit(test_qcheck("run set/mlp --backend exact --out unfused"), 0);
    expect_exit(test_qcheck("run set/mlp --qconfig '{name: {\"*2*\": null}}' --baseline unfused --out float"),
                1);
    assert_string_equal(test_findings("float", "error"), "regression@act2");
}

static void a_bare_result_is_baseline_enough(G_GNUC_UNUSED void **state) {
    g_autofree char *text = test_read("monday/mlp/result.json");
    test_write("committed/mlp.json", text);
    expect_exit(test_qcheck("run set/mlp --baseline committed/mlp.json --out bare"), 0);
    expect_exit(
        test_qcheck("run set/mlp --inject scale-weights@bn1 --baseline committed/mlp.json --out bare"), 1);
    assert_contains(test_findings("bare", "error"), "regression@relu1");

    test_write("committed/mlp/result.json", text);
    g_autoptr(TestRun) run = test_qcheck("run set --backend exact --baseline committed --out some");
    assert_exit(run, 1);
    assert_contains(run->out, "3 suites: 2 passed, 1 failed");
    assert_contains(run->err, "the baseline has no run of vision/unet");
}

static void a_wrong_baseline_is_never_green(G_GNUC_UNUSED void **state) {
    expect_exit(test_qcheck("run set/mlp --baseline absent --out wrong"), 2);
    expect_exit(test_qcheck("run set --baseline bin --out wrong"), 2);
    expect_exit(test_qcheck("run set --baseline monday/mlp/result.json --out wrong"), 2);
    expect_exit(test_qcheck("run set/mlp --baseline monday/vision/unet --out wrong"), 1);
    g_autoptr(TestRun) run = test_qcheck("run set/mlp --baseline monday/mlp/result.json --out ./monday/mlp/");
    assert_exit(run, 2);
    assert_contains(run->err, "would replace its own baseline");
}

static void a_broken_suite_stops_no_other(G_GNUC_UNUSED void **state) {
    write_suite("mixed/a-broken", "absent", "");
    write_suite("mixed/b-sound", "mlp", "weights: {seed: 1}");
    g_autoptr(TestRun) run = test_qcheck("run mixed --out mixed-runs");
    assert_exit(run, 2);
    assert_contains(run->out, "2 suites: 1 passed, 1 could not run");
    assert_contains(run->out, "absent/model.onnxtxt");
    expect_in_file("mixed-runs/junit.xml", "<error type=\"broken\"");
    expect_in_file("mixed-runs/index.html", "href=\"b-sound/report.html\"");

    write_suite("mixed/c-faulty", "mlp", "weights: {seed: 1}\ninject: " FAULT);
    expect_exit(test_qcheck("run mixed --out mixed-runs"), 1);
}

static void offline_a_download_is_skipped_unless_counted_on(G_GNUC_UNUSED void **state) {
    g_autofree char *sha256 = g_strnfill(64, 'a');
    g_autofree char *weights =
        g_strdup_printf("weights: {url: 'https://example.invalid/w', sha256: %s}", sha256);
    write_suite("hub/remote/mlp", "mlp", weights);
    write_suite("hub/local", "mlp", "weights: {seed: 1}");
    g_setenv("CURL_EXIT", "6", TRUE); /* the host has no address */
    g_autoptr(TestRun) run = test_qcheck("run hub --out offline");
    assert_exit(run, 0);
    assert_contains(run->out, "2 suites: 1 passed, 1 skipped");
    expect_in_file("offline/junit.xml", "<skipped message=\"https://example.invalid/w");

    expect_exit(test_qcheck("run hub/local hub/remote/mlp --out offline"), 2);
    expect_exit(test_qcheck("run hub/remote --out offline"), 2);
    expect_exit(test_qcheck("run hub/remote hub/local --baseline monday --out offline"), 2);
    g_setenv("CURL_EXIT", "22", TRUE); /* the host answers that the file is gone */
    expect_exit(test_qcheck("run hub --out offline"), 2);
}

static void shards_share_a_folder(G_GNUC_UNUSED void **state) {
    GPid shards[4]; /* one more than there are suites */
    for (int i = 0; i < 4; i++) {
        g_autofree char *arguments =
            g_strdup_printf("run set --shard %d/4 --threads 1 --baseline monday --out shared", i + 1);
        shards[i] = start(QCHECK_BINARY_DIR "/qcheck", arguments);
    }
    for (int i = 0; i < 4; i++)
        assert_int_equal(finish(shards[i]), 0);
    const char *const suites[] = {"\"mlp\"", "\"vision/mobilenet\"", "\"vision/unet\""};
    for (int shard = 0; shard < 4; shard++) {
        g_autofree char *name = g_strdup_printf("shared/junit-%d-of-4.xml", shard + 1);
        g_autofree char *junit = test_read(name);
        for (int suite = 0; suite < 3; suite++)
            assert_int_equal(g_strrstr(junit, suites[suite]) != NULL, suite == shard);
    }
    expect_in_file("shared/index-3-of-4.html", "href=\"vision/unet/report.html\"");
    expect_exit(test_qcheck("run set --shard 0/4"), 2);
    expect_exit(test_qcheck("run set --shard 5/4"), 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quiet_fault_goes_red_where_diff_points),
        cmocka_unit_test(other_threads_stay_green),
        cmocka_unit_test(the_other_onednn_stays_green),
        cmocka_unit_test(a_legal_change_for_the_worse_is_a_regression),
        cmocka_unit_test(a_change_for_the_better_is_none),
        cmocka_unit_test(fusing_more_does_not_excuse_running_in_float),
        cmocka_unit_test(a_bare_result_is_baseline_enough),
        cmocka_unit_test(a_wrong_baseline_is_never_green),
        cmocka_unit_test(a_broken_suite_stops_no_other),
        cmocka_unit_test(offline_a_download_is_skipped_unless_counted_on),
        cmocka_unit_test(shards_share_a_folder),
    };
    return cmocka_run_group_tests(tests, play_the_first_night, NULL);
}
