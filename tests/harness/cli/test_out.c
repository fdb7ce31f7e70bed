/* What holds for the --out of every command. */
#include <sys/resource.h>

#include "tests/support/command.h"
#include "tests/support/sample_run.h"

static void assert_holds(const char *name, const char *expected) {
    g_autofree char *text = sample_read(test_path(name), NULL);
    assert_string_equal(text, expected);
}

#define SMALL " --inputs '{seed: 1, samples: 4}' --calibration '{seed: 2, samples: 4}'"

static void no_command_replaces_a_file_of_the_users(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"run suites/mlp --out a" SMALL, "a/report.html"},
        {"run suites/mlp --shard 1/1 --out b" SMALL, "b/junit.xml"},
        {"run suites/mlp --out file" SMALL, "file"},
        {"eval suites/mlp --out mine.h5", "mine.h5"},
        {"diff faulty faulty --out mine.h5", "mine.h5"},
        {"graph suites/mlp --out mine.onnx", "mine.onnx"},
        {"graph suites/mlp --out mine.onnxtxt", "mine.onnxtxt"},
        {"repro faulty --out c", "c/test_data_set_0/input_0.pb"},
        {"tune suites/mlp --min-sqnr 1 --out d" SMALL, "d/float.onnx"},
    };
    assert_qcheck(1, "FAIL", "run suites/mlp --inject drop-folded-bias --out faulty" SMALL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        test_write(cases[i][1], "mine");
        assert_qcheck(2, "choose another --out", cases[i][0]);
        assert_holds(cases[i][1], "mine");
    }
}

static void graph_replaces_its_own_file_unless_it_reads_it(G_GNUC_UNUSED void **state) {
    for (int round = 0; round < 2; round++) {
        assert_qcheck(0, "", "graph suites/mlp --out saved.onnx");
        assert_qcheck(0, "", "graph suites/mlp --out saved.onnxtxt");
    }
    assert_qcheck(2, "which is being read", "graph saved.onnx --stage fused --out ./saved.onnx");
    assert_qcheck(2, "which is being read", "graph suites/mlp --candidate saved.onnx --out saved.onnx");
}

static char *checksums_below(const char *folder) {
    char *sums = NULL;
    assert_true(g_spawn_sync(
        test_path(folder),
        (char *[]){"/bin/sh", "-c",
                   "PATH=/usr/bin:/bin; find . -type f ! -name junit.xml -exec cksum {} + | sort", NULL},
        NULL, 0, NULL, NULL, &sums, NULL, NULL, NULL));
    assert_contains(sums, " ./out");
    return sums;
}

/* A limit on the size of files stands in for the disk. A run's junit.xml turns red, on purpose. */
static void a_full_disk_leaves_what_each_command_wrote_before(G_GNUC_UNUSED void **state) {
    const char *commands[] = {"run suites/mlp",   "eval suites/mlp", "diff faulty faulty",
                              "graph suites/mlp", "repro faulty",    "tune suites/mlp --min-sqnr 1"};
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_qcheck(1, "FAIL", "run suites/mlp --inject drop-folded-bias --out faulty" SMALL);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_autofree char *folder = g_strdup_printf("full%zu/", i);
        g_autofree char *command = g_strdup_printf("%s --out '%s/out'", commands[i], test_path(folder));
        assert_qcheck(0, "", command);
        g_autofree char *before = checksums_below(folder);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){2000, usual.rlim_max}), 0);
        g_autoptr(TestRun) run = test_qcheck("%s", command);
        assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
        assert_exit(run, 2);
        assert_contains(run->err, "File too large");
        g_autofree char *after = checksums_below(folder);
        assert_string_equal(after, before);
    }
}

int main(void) {
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_command_replaces_a_file_of_the_users),
        cmocka_unit_test(graph_replaces_its_own_file_unless_it_reads_it),
        cmocka_unit_test(a_full_disk_leaves_what_each_command_wrote_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
