/* The protocol, against a runner in C. */
#include <stdio.h>
#include <string.h>

#include "harness/subject/runtimes/arrays.h"
#include "harness/subject/runtimes/runtime.h"
#include "reference/onnx.h"
#include "tests/support/testing.h"

static const char MODEL[] =
    "<ir_version: 8, opset_import: [\"\" : 17]> m (float[2] x) => (float[2] y) { y = Neg(x) }";

static QcRuntime *faulty(const char *options) {
    g_autofree char *text = g_strdup_printf("cmd:'" QCHECK_BINARY_DIR "/tests/faulty-runner',pids=%s%s",
                                            test_path("pids"), options);
    return qc_runtime_new(text, NULL);
}

static bool negates(QcRuntime *runtime, bool opens, GError **error) {
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(MODEL, NULL);
    g_autoptr(QcFrame) inputs = qc_frame_new(1);
    inputs->at[0] = qc_tensor_from(QC_F32, QC_SHAPE(2), (double[]){1.5, -3});
    if (opens && !qc_runtime_open(runtime, test_write("model.onnxtxt", MODEL), (QcSwitches){0}, error))
        return false;
    g_autoptr(QcFrame) outputs = qc_runtime_run(runtime, graph, inputs, error);
    return outputs && qc_tensor_get(outputs->at[0], 0) == -1.5 && qc_tensor_get(outputs->at[0], 1) == 3;
}

/* An orphan is a zombie until init gets to it. */
static bool lives(const char *pid) {
    g_autofree char *path = g_strdup_printf("/proc/%s/stat", pid), *status = NULL;
    return g_file_get_contents(path, &status, NULL, NULL) && !strstr(status, ") Z ");
}

static void assert_all_ended(void) {
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(test_path("pids"), &text, NULL, NULL));
    g_auto(GStrv) pids = g_strsplit(text, " ", -1);
    for (int waited = 0; waited < 5000 && lives(pids[1]); waited++)
        g_usleep(1000);
    assert_false(lives(pids[0]) || lives(pids[1]));
}

static void one_child_serves_many_models_and_leaves_nothing(G_GNUC_UNUSED void **state) {
    QcRuntime *runtime = faulty("");
    g_autofree char *scratch = g_strdup(qc_runtime_scratch(runtime));
    assert_true(negates(runtime, true, NULL) && negates(runtime, true, NULL));
    assert_string_equal(qc_runtime_title(runtime), "Faulty 1.0");
    g_auto(GStrv) optimizers = qc_runtime_optimizers(runtime, NULL);
    assert_string_equal(optimizers[1], "PadFusion");
    qc_runtime_free(runtime);
    assert_all_ended();
    assert_false(g_file_test(scratch, G_FILE_TEST_EXISTS));
}

static void each_failure_is_told_and_survived(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *options, *words;
        QcRuntimeFailure failure;
        bool ends;
    } CASES[] = {
        {",at=2,bug=crash", "died of signal 9 (Killed), after writing: out of luck", QC_RUNTIME_CRASHED,
         true},
        {",at=2,bug=hang,timeout=3", "no answer in 3 seconds", QC_RUNTIME_HUNG, true},
        {",at=2,bug=noise", "printed 'Loading kernels...'", QC_RUNTIME_GARBLED, true},
        {",at=2,bug=short", "does not hold float32 [2]", QC_RUNTIME_GARBLED},
        {",at=2,bug=refuse", "no such kernel", QC_RUNTIME_REFUSED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(QcRuntime) runtime = faulty(CASES[i].options);
        g_autoptr(GError) error = NULL;
        assert_true(negates(runtime, true, NULL));
        assert_false(negates(runtime, false, &error));
        assert_true(g_error_matches(error, QC_RUNTIME_ERROR, (int)CASES[i].failure));
        assert_contains(error->message, CASES[i].words);
        if (CASES[i].ends) {
            assert_all_ended();
            assert_true(negates(runtime, true, NULL));
        }
    }
}

static void a_shorter_array_replaces_a_longer_one(G_GNUC_UNUSED void **state) {
    for (int64_t size = 3; size > 0; size--) {
        g_autoptr(QcTensor) sent = qc_tensor_from(QC_I16, QC_SHAPE(size), (double[]){7, -8, 9});
        json_t *array = qc_array_send(sent, "x", test_path("array"), NULL);
        g_autoptr(QcTensor) received = qc_array_receive(array, "x", test_path("array"), NULL);
        assert_true(received && qc_tensor_equal(sent, received));
        json_decref(array);
    }
}

static void bad_choices_are_the_users_errors(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"tensorrt", "choose onnxruntime, openvino or cmd:PROGRAM"},
        {"cmd:", "name a program"},
        {"openvino:CPU", "OPTION=VALUE"},
        {"onnxruntime:timeout=soon", "number of seconds"},
        {"cmd:./no-such-runner", "give the path of a program"},
        {"onnxruntime", "set QCHECK_PYTHON"},
    };
    g_setenv("QCHECK_PYTHON", test_path("no-such-python"), TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(QcRuntime) runtime = qc_runtime_new(CASES[i][0], &error);
        assert_false(runtime && qc_runtime_start(runtime, &error));
        assert_int_equal(error->domain, QC_ERROR);
        assert_contains(error->message, CASES[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_child_serves_many_models_and_leaves_nothing),
        cmocka_unit_test(each_failure_is_told_and_survived),
        cmocka_unit_test(a_shorter_array_replaces_a_longer_one),
        cmocka_unit_test(bad_choices_are_the_users_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
