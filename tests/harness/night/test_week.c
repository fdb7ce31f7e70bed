/* Bad nights in a folder that held a good one: nothing that they leave may be green. */
#include <glib/gstdio.h>

#include "harness/data/files.h"
#include "reports/store/staging.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"

/* To fetch these, qcheck starts `curl`, which here does what $CURL says. */
#define FETCHED                                                                                              \
    "weights: {url: 'https://example.invalid/w', sha256: "                                                   \
    "'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa'}"
#define KILL_THE_SUITE "kill -9 $PPID"
#define KILL_THE_NIGHT "read -r _ _ _ night _ </proc/$PPID/stat; kill -9 $night"
#define HANG "while kill -0 $PPID; do /bin/sleep 0.05; done"

static void write_suite(const char *name, const char *keys) {
    g_autofree char *file = g_strdup_printf("set/%s/suite.yaml", name);
    g_autofree char *text =
        g_strdup_printf("model: ../../model.onnxtxt\ninputs: ../../%s.npy\n%s\n", name, keys);
    test_write(file, text);
}

static void write_data(const char *name, double first) {
    g_autofree char *file = g_strconcat(name, ".npy", NULL);
    g_autoptr(QcTensor) samples = test_counting(QC_SHAPE(8, 2));
    qc_tensor_set(samples, 0, first);
    test_write_npy(file, (TestArray){"", samples});
}

static int restore_suites(G_GNUC_UNUSED void **state) {
    for (const char *const *name = (const char *[]){"a", "b", "c", NULL}; *name; name++) {
        write_suite(*name, "");
        write_data(*name, 0);
    }
    return 0;
}

static int set_up(void **state) {
    assert_int_equal(g_chmod(test_write("bin/curl", "#!/bin/sh\neval \"$CURL\"\n"), 0755), 0);
    g_setenv("PATH", test_path("bin"), TRUE);
    g_setenv("XDG_CACHE_HOME", test_path("cache"), TRUE);
    test_write("model.onnxtxt", "m (float[N,2] x) => (y) <float[2,3] w = {0.5, -1, 2, 0.25, 1.5, -0.3}, "
                                "float[3] b = {1, -2, 0.5}> { y = Gemm (x, w, b) }");
    restore_suites(state);
    assert_qcheck(0, "3 passed", "run set --out first");
    return 0;
}

static const char *text_of(const char *name) {
    g_autofree char *text = NULL;
    return g_file_get_contents(test_path(name), &text, NULL, NULL) ? g_intern_string(text) : "";
}

/* Of all that a person or a CI would open: the summaries, and the files of that suite. */
static void expect_nothing_green(const char *folder, const char *suite) {
    g_autoptr(GPtrArray) files = qc_folder_files(test_path(folder), NULL);
    g_autofree char *own = g_strconcat(suite, "/", NULL);
    int seen = 0;
    for (guint i = 0; i < files->len; i++) {
        g_autofree char *path = g_build_filename(folder, files->pdata[i], NULL);
        if (strchr(files->pdata[i], '/') && !g_str_has_prefix(files->pdata[i], own))
            continue;
        assert_null(strstr(text_of(path), "id=\"verdict\" class=\"pass\""));
        if (g_str_has_suffix(path, "result.json"))
            assert_null(strstr(text_of(path), "\"verdict\": \"pass\""));
        if (g_str_has_suffix(path, ".xml"))
            assert_contains(text_of(path), "<error ");
        seen += g_str_has_suffix(path, "junit.xml");
    }
    assert_int_equal(seen, 2);
}

static void play_good_night(void) {
    restore_suites(NULL);
    assert_qcheck(0, "3 passed", "run set --baseline first --out night");
}

static void expect_night(int code, const char *words, const char *arguments) {
    g_autoptr(TestRun) run = test_qcheck("%s", arguments);
    assert_exit(run, code);
    assert_contains(run->out, words);
}

static void no_bad_night_of_a_week_is_green(G_GNUC_UNUSED void **state) {
    play_good_night();
    write_suite("a", FETCHED);
    g_setenv("CURL", KILL_THE_SUITE, TRUE);
    expect_night(2, "3 suites: 2 passed, 1 could not run", "run set --baseline first --out night");
    assert_contains(text_of("night/junit.xml"), "died of signal 9");
    expect_nothing_green("night", "a");
    assert_qcheck(2, QC_SET_ASIDE, "show night/a");
    assert_qcheck(0, "PASS", "show night/a/" QC_SET_ASIDE);

    play_good_night();
    write_suite("b", FETCHED);
    g_setenv("CURL", HANG, TRUE);
    expect_night(2, "did not finish within 2 s", "run set --baseline first --out night --timeout 2");
    expect_nothing_green("night", "b");

    play_good_night();
    write_suite("b", FETCHED);
    g_setenv("CURL", KILL_THE_NIGHT, TRUE);
    expect_night(128 + 9, "", "run set --baseline first --out night");
    expect_nothing_green("night", "c");

    play_good_night();
    qc_remove_tree(test_path("set/c"));
    expect_night(2, "the baseline has this suite, and tonight does not",
                 "run set --baseline first --out night");
    expect_nothing_green("night", "c");
    expect_night(2, "1 could not run", "run set --baseline night --out next");
    expect_night(0, "2 suites: 2 passed", "run set --baseline first --out night --accept c");

    play_good_night();
    write_data("b", 0.5);
    expect_night(3, "the baseline had other inputs", "run set --baseline first --out night");
    expect_nothing_green("night", "b");

    play_good_night();
    expect_night(0, "1 passed", "run set --baseline first --out night --shard 1/3");
    expect_night(0, "1 passed", "run set --baseline first --out night --shard 3/3");
    expect_night(2, "shard 2/3 never reported", "merge night");
    expect_nothing_green("night", "b");

    play_good_night();
    assert_qcheck(2, "no such file", "run gone --baseline first --out night");
    expect_nothing_green("night", "a");
}

static void a_shard_of_an_earlier_night_does_not_stand_in(G_GNUC_UNUSED void **state) {
    expect_night(0, "2 passed", "run set --out parts --shard 1/2");
    expect_night(0, "1 passed", "run set --out parts --shard 2/2");
    expect_night(0, "PASS 3 suites: 3 passed", "merge parts");
    assert_string_equal(text_of("parts/junit-1-of-2.xml"), "");
    expect_night(2, "none has reported since the last merge", "merge parts");

    expect_night(0, "2 passed", "run set --out parts --shard 1/2");
    expect_night(0, "1 passed", "run set --out parts --shard 2/2");
    expect_night(0, "2 passed", "run set --out parts --shard 1/2"); /* with no merge between */
    expect_night(2, "shard 2/2 never reported", "merge parts");

    expect_night(0, "2 passed", "run set --out here --shard 1/2");
    expect_night(1, "1 failed", "run set --out there --shard 2/2 --inject scale-weights");
    expect_night(1, "FAIL 3 suites: 2 passed, 1 failed", "merge here there --out both");
    assert_contains(text_of("both/junit.xml"), "<failure");
}

static void only_other_data_is_inconclusive(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) samples = test_counting(QC_SHAPE(8, 2)),
                        shuffled = qc_tensor_empty(QC_F32, samples->shape);
    for (size_t i = 0; i < samples->count; i++)
        qc_tensor_set(shuffled, i, qc_tensor_get(samples, (i + 6) % samples->count));
    test_write_npz("shuffled.npz", TEST_ARRAYS({"x", shuffled}), true);
    assert_qcheck(0, "PASS", "run set/a --inputs shuffled.npz --baseline first/a --out one");
    assert_qcheck(3, "other calibration data",
                  "run set/a --calibration b.npy[2:] --baseline first/a --out one");
    assert_qcheck(3, "other preprocessing",
                  "run set/a --preprocess '{divide: 2}' --baseline first/a --out one");
    assert_qcheck(0, "PASS", "run set/a --preprocess '{divide: 2}' --baseline first/a --out one --accept a");
    assert_qcheck(1, "regression",
                  "run set/a --preprocess '{divide: 2}' --qconfig '{op_type: {Gemm: null}}' "
                  "--baseline first/a --out one");
}

static void a_loss_does_not_become_the_next_baseline(G_GNUC_UNUSED void **state) {
#define COARSE "run set/a --qconfig '{activation: {bits: 7}}' "
    assert_qcheck(1, "regression", COARSE "--baseline first/a --out second");
    assert_qcheck(3, "the baseline did not pass", COARSE "--baseline second --out third");
    assert_qcheck(3, "the baseline did not pass", COARSE "--baseline third --out fourth");
    assert_qcheck(0, "PASS", COARSE "--baseline third --out fourth --accept a");
}

static void a_lone_run_that_fails_leaves_no_green_junit(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "PASS", "run set/a --out lone");
    assert_qcheck(2, "no such file", "run set/a --inputs gone.npy --out lone");
    assert_contains(text_of("lone/junit.xml"), "did not finish");
    assert_qcheck(0, "PASS", "show lone");
}

static void the_nightly_job_keeps_and_retires_baselines(G_GNUC_UNUSED void **state) {
    expect_night(0, "summary: kept/summary.md", "nightly set --history kept --name n1");
    const char *baseline = text_of("kept/baseline/b/result.json");
    assert_contains(text_of("kept/summary.md"), "its first baseline");

    write_data("b", 0.5);
    expect_night(3, "other inputs", "nightly set --history kept --name n2");
    assert_ptr_equal(text_of("kept/baseline/b/result.json"), baseline);
    expect_night(0, "b: accepted as the baseline", "nightly set --history kept --name n3 --accept b");
    assert_ptr_not_equal(text_of("kept/baseline/b/result.json"), baseline);

    write_suite("a", FETCHED);
    g_setenv("CURL", KILL_THE_NIGHT, TRUE);
    expect_night(128 + 9, "", "nightly set --history kept --name n4");
    assert_contains(text_of("kept/summary.md"), "# BROKEN: qcheck, n4");

    qc_remove_tree(test_path("set/a"));
    expect_night(2, "tonight does not", "nightly set --history kept --name n5");
    assert_contains(text_of("kept/summary.md"), "| a | **broken** |");
    expect_night(0, "a: retired", "nightly set --history kept --name n6 --accept a");
    expect_night(0, "2 passed", "nightly set --history kept --name n7");
    assert_contains(text_of("kept/summary.md"), "`.?.-...`");
    assert_qcheck(2, "--nonsense", "nightly set --history kept --name n8 --nonsense");
    assert_contains(text_of("kept/summary.md"), "# BROKEN: qcheck, n8");
}

static void a_suite_that_changes_shards_keeps_its_baseline(G_GNUC_UNUSED void **state) {
    expect_night(0, "1 passed", "nightly set --history second --shard 2/2");
    write_suite("b", "qconfig: {activation: {bits: 7}}");
    expect_night(1, "error[regression]", "nightly set/b set/a set/c --history second --shard 2/2");
}

static void a_moved_run_is_reproduced_on_the_same_data_only(G_GNUC_UNUSED void **state) {
    test_write("there/suite/suite.yaml",
               "model: model.onnxtxt\ninputs: ../x.npy[2:]\ninject: scale-weights\n");
    test_write("there/suite/model.onnxtxt", text_of("model.onnxtxt"));
    write_data("there/x", 0);
    assert_qcheck(1, "FAIL", "run there/suite --out there/runs/one");
    assert_int_equal(g_rename(test_path("there"), test_path("moved")), 0);
    assert_qcheck(0, "REPRODUCED", "repro moved/runs/one --out case");
    g_autoptr(QcTensor) ones = qc_tensor_zeros(QC_F32, QC_SHAPE(8, 2));
    test_write_npy("moved/x.npy", (TestArray){"", ones});
    assert_qcheck(2, "the run had other inputs", "repro moved/runs/one --out case");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(no_bad_night_of_a_week_is_green, restore_suites),
        cmocka_unit_test_setup(a_shard_of_an_earlier_night_does_not_stand_in, restore_suites),
        cmocka_unit_test_setup(only_other_data_is_inconclusive, restore_suites),
        cmocka_unit_test_setup(a_loss_does_not_become_the_next_baseline, restore_suites),
        cmocka_unit_test_setup(a_lone_run_that_fails_leaves_no_green_junit, restore_suites),
        cmocka_unit_test_setup(the_nightly_job_keeps_and_retires_baselines, restore_suites),
        cmocka_unit_test_setup(a_suite_that_changes_shards_keeps_its_baseline, restore_suites),
        cmocka_unit_test(a_moved_run_is_reproduced_on_the_same_data_only),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
