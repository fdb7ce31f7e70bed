/* What holds for the --out of every command. */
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

int main(void) {
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_command_replaces_a_file_of_the_users),
        cmocka_unit_test(graph_replaces_its_own_file_unless_it_reads_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
