/* A model whose every name is hostile goes through every command. */
#include <string.h>
#include <sys/stat.h>

#include "reference/onnx.h"
#include "reference/tensor/random.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"
#include "tests/support/sample_run.h"

#define MODEL "model.onnx --inputs '{seed: 1, samples: 16}' --backend exact"
#define SPELT "\\x1b[31m"

/* Its stand-in for gnuplot keeps the script. */
static int write_model(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "weights");
    g_autoptr(QcGraph) graph = qc_graph_new(HOSTILE_NAME);
    int value = qc_graph_add_input(graph, HOSTILE_NAME "x", QC_F32, QC_SHAPE(QC_UNKNOWN, 16));
    const char *names[][2] = {{HOSTILE_NAME "a", HOSTILE_NAME "y"}, {HOSTILE_NAME "b", HOSTILE_NAME "z"}};
    for (size_t layer = 0; layer < G_N_ELEMENTS(names); layer++) {
        QcTensor *weight = qc_random_tensor(&random, QC_SHAPE(16, 16), 0, 0.3);
        int inputs[] = {value, qc_graph_add_constant(graph, HOSTILE_NAME "w", weight)};
        value = qc_graph_add_value(graph, names[layer][1]);
        qc_graph_add_node(graph, "Gemm", names[layer][0], inputs, 2, &value, 1);
    }
    qc_graph_mark_output(graph, value);
    assert_true(qc_onnx_save(graph, test_path("model.onnx"), (QcOnnxStyle){0}, NULL));
    assert_int_equal(chmod(test_write("bin/gnuplot", "#!/bin/sh\n/bin/cat >script"), 0755), 0);
    g_setenv("PATH", test_path("bin"), TRUE);
    return 0;
}

/* In the name the escape follows a newline, so no line may start with what is left of it. */
static void assert_inert(const char *text) {
    assert_null(strchr(text, '\033'));
    assert_null(strstr(text, "\n" SPELT));
}

static void no_command_prints_an_escape_or_a_line_of_the_name(G_GNUC_UNUSED void **state) {
    const struct {
        const char *arguments;
        int code;
    } cases[] = {
        {"run " MODEL " --out sound", 0},
        {"run " MODEL " --inject scale-weights --baseline sound --out faulty", 1},
        {"run model.onnx " MODEL " --inject scale-weights --out several", 1},
        {"show faulty", 0},
        {"show faulty '#1'", 0},
        {"show faulty touch", 2},
        {"diff sound faulty --out gap.h5", 1},
        {"diff sound sound --out same.h5", 0},
        {"diff same.h5 gap.h5", 1},
        {"run model.onnx --inputs gap.h5 --out none", 2},
        {"repro faulty --out case", 0},
        {"run case --out again", 1},
        {"tune " MODEL " --min-sqnr 90 --out tuned", 1},
        {"tune " MODEL " --min-sqnr absent=9 --out tuned", 2},
        {"graph " MODEL " --stage lowered", 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(TestRun) run = test_qcheck("%s", cases[i].arguments);
        assert_exit(run, cases[i].code);
        g_autofree char *printed = g_strconcat(run->out, run->err, NULL);
        assert_contains(printed, "touch");
        assert_inert(printed);
    }
    const char *files[] = {"faulty/result.json", "faulty/report.html", "faulty/junit.xml",
                           "several/index.html", "case/README.md",     "case/suite.yaml",
                           "tuned/qconfig.yaml", "tuned/tune.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *text = sample_read(test_path(files[i]), NULL);
        assert_true(g_utf8_validate(text, -1, NULL));
        assert_inert(text);
    }
}

/* gnuplot would run what stands between backticks. */
static void no_name_reaches_gnuplot(G_GNUC_UNUSED void **state) {
    assert_qcheck(1, "FAIL", "run " MODEL " --inject scale-weights --out plotted");
    g_autofree char *script = sample_read(test_path("script"), NULL);
    assert_contains(script, "error found");
    assert_null(strstr(script, "touch"));
}

/* The stored name is spelt out, and must still pair with the model's. */
static void an_output_is_held_against_its_baseline(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "PASS", "run " MODEL " --out sound");
    g_autoptr(json_t) better = test_result("sound");
    json_object_set_new(json_array_get(json_object_get(better, "outputs"), 0), "noise", json_real(1e-9));
    assert_int_equal(json_dump_file(better, test_path("better.json"), 0), 0);
    assert_qcheck(1, "the output's SQNR fell", "run " MODEL " --baseline better.json --out worse");
}

static void a_recording_in_hdf5_may_have_slashes_in_its_names(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "wrote", "eval model.onnx --inputs '{seed: 1, samples: 16}' --all --out dump.h5");
    assert_qcheck(0, "judged element by element", "run " MODEL " --recorded dump.h5 --out recorded");

    g_autoptr(QcTensor) x = qc_tensor_from(QC_F32, QC_SHAPE(2, 2), (double[]){1, -2, 3, -4});
    g_autoptr(QcTensor) y = qc_tensor_from(QC_F32, QC_SHAPE(2, 2), (double[]){1, 0, 3, 0});
    test_write("relu.onnxtxt", "g (float[N,2] x) => (\"/a/y\") { \"/a/y\" = Relu(x) }");
    test_write_hdf5("x.h5", TEST_ARRAYS({"x", x}));
    test_write_hdf5("y.h5", TEST_ARRAYS({"/a/y", y}));
    assert_qcheck(0, "1 judged element by element",
                  "run relu.onnxtxt --inputs x.h5 --recorded y.h5 --out recorded");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_command_prints_an_escape_or_a_line_of_the_name),
        cmocka_unit_test(no_name_reaches_gnuplot),
        cmocka_unit_test(an_output_is_held_against_its_baseline),
        cmocka_unit_test(a_recording_in_hdf5_may_have_slashes_in_its_names),
    };
    return cmocka_run_group_tests(tests, write_model, NULL);
}
