/* `qcheck run --runtime` and its `repro`, on a runner with planted bugs. */
#include "reference/onnx.h"
#include "tests/support/command.h"

#define RUNNER "cmd:" QCHECK_BINARY_DIR "/tests/faulty-runner"
#define RUN "run model.onnxtxt --inputs '{seed: 1, samples: 40}' --out run --runtime " RUNNER

/* At opset 12, so that a case which was rewritten to ours would show. */
static const char MODEL[] =
    "<ir_version: 7, opset_import: [\"\" : 12]> m (float[n,2,6,6] x) => (float[n,2,a,b] y)\n"
    "<int64[8] pads = {0,0,1,1,0,0,1,1}, float shift = {-0.7}> {\n"
    "  a = Tanh(x)\n  b = Add(a, shift)\n  c = Pad(b, pads)\n"
    "  d = MaxPool<kernel_shape = [2, 2]>(c)\n  e = Abs(d)\n  f = Sigmoid(e)\n  y = Mul(f, f)\n}";

static const char QUANTIZED[] =
    "<ir_version: 8, opset_import: [\"\" : 17]> m (float[n,64] x) => (float[n,64] y)\n"
    "<float s = {0.03}, uint8 z = {120}, float t = {0.017}, float k = {0.55}> {\n"
    "  q = QuantizeLinear(x, s, z)\n  d = DequantizeLinear(q, s, z)\n  m = Mul(d, k)\n"
    "  r = QuantizeLinear(m, t, z)\n  y = DequantizeLinear(r, t, z)\n}";

static int write_models(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", MODEL);
    test_write("int8.onnxtxt", QUANTIZED);
    test_write("float.onnxtxt",
               "<ir_version: 8, opset_import: [\"\" : 17]> m (float[n,64] x) => (float[n,64] y)"
               "<float k = {0.55}> { y = Mul(x, k) }");
    return 0;
}

static void assert_evidence(const char *key, const char *expected) {
    g_autoptr(json_t) result = test_result("run");
    const json_t *finding = json_array_get(json_object_get(result, "findings"), 0);
    char *text = json_dumps(json_object_get(json_object_get(finding, "evidence"), key),
                            JSON_ENCODE_ANY | JSON_COMPACT);
    assert_string_equal(text ? text : "", expected);
    free(text);
}

static void a_healthy_file_is_opened_once(G_GNUC_UNUSED void **state) {
    const char *runs[] = {RUN,
                          "run int8.onnxtxt --inputs '{seed: 1, samples: 40}' --out run --runtime " RUNNER,
                          "run float.onnxtxt --candidate int8.onnxtxt --inputs '{seed: 1, samples: 40}' "
                          "--out run --runtime " RUNNER};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        assert_qcheck(0, "runtime Faulty 1.0", runs[i]);
        g_autoptr(json_t) result = test_result("run");
        assert_int_equal(
            json_integer_value(json_object_get(json_object_get(result, "environment"), "runtime_sessions")),
            1);
    }
    assert_qcheck(0, "PASS", "show run");
    assert_qcheck(1, "min_sqnr_db", RUN ",bug=kernel --allow unexplained --min-sqnr 40");
}

static void a_fault_that_a_tap_hides_names_its_nodes_and_optimizer(G_GNUC_UNUSED void **state) {
    assert_qcheck(1, "c (Pad + MaxPool)", RUN ",bug=pad");
    assert_string_equal(test_findings("run", "error"), "attribute-changed@d");
    assert_evidence("optimizers", "[\"PadFusion\"]");
    assert_evidence("workaround", "\"switch_off(1)\"");
    assert_qcheck(0, "PASS", RUN ",bug=pad,off=PadFusion");
    assert_qcheck(1, "PadFusion and LatePadFusion together", RUN ",bug=twice");
}

static void a_fault_that_no_switch_cures_is_a_kernels(G_GNUC_UNUSED void **state) {
    assert_qcheck(1, "the fault is a kernel's", RUN ",bug=kernel");
    assert_string_equal(test_findings("run", "error"), "unexplained@f");
    assert_evidence("optimizers", "[]");
    assert_qcheck(1, "error[rounding-mode]",
                  "run int8.onnxtxt --inputs '{seed: 1, samples: 40}' --out run --runtime " RUNNER
                  ",bug=floor");
}

static void a_wrong_shape_and_a_crash_are_tracked_down(G_GNUC_UNUSED void **state) {
    const char *runs[][2] = {{RUN ",bug=shape", "[16,2,5,5], where the file computes float32 [16,2,7,7]"},
                             {RUN ",bug=abort", "died of signal 9"}};
    for (size_t i = 0; i < G_N_ELEMENTS(runs); i++) {
        assert_qcheck(1, runs[i][1], runs[i][0]);
        assert_string_equal(test_findings("run", "error"), "runtime-failed@d");
        assert_evidence("optimizers", "[\"PadFusion\"]");
    }
}

static void a_failing_runner_loses_no_earlier_result(G_GNUC_UNUSED void **state) {
    const char *bugs[] = {"crash", "hang,timeout=3", "noise", "short", "refuse"};
    for (size_t i = 0; i < G_N_ELEMENTS(bugs); i++) {
        g_autoptr(TestRun) run =
            test_qcheck("run float.onnxtxt --candidate int8.onnxtxt --inputs '{seed: 1, samples: 40}' "
                        "--out run --runtime " RUNNER ",at=3,bug=%s",
                        bugs[i]);
        assert_exit(run, 1);
        assert_contains(run->out, "error[runtime-failed]");
        assert_contains(run->out, "gave outputs for 18 of 40 samples");
        assert_contains(run->out, "1 of 1 node checked");
    }
    assert_qcheck(3, "did not run every sample", RUN ",bug=crash --allow runtime-failed");
}

static void the_case_keeps_the_neighbour_and_the_opset(G_GNUC_UNUSED void **state) {
    assert_qcheck(1, "FAIL", RUN ",bug=pad");
    assert_qcheck(0, "with 3 nodes", "repro run --out case --runtime " RUNNER ",bug=pad");
    int64_t opset = 0;
    g_autoptr(QcGraph) graph =
        qc_onnx_load_stated(test_path("case/model.onnx"), (QcConditions){0}, &opset, NULL);
    assert_int_equal(opset, 12);
    assert_string_equal(graph->nodes[2]->op, "Abs");
    assert_qcheck(1, "switching off PadFusion", "run case --runtime " RUNNER ",bug=pad");
    assert_qcheck(0, "PASS", "run case --runtime " RUNNER);
    assert_qcheck(1, "NOT REPRODUCED", "repro run --out other --runtime " RUNNER);
}

/* The recording has only the outputs, so it cannot tell the node. */
static void a_recordings_fault_is_cut_out_on_its_runtime(G_GNUC_UNUSED void **state) {
    g_autoptr(GString) wrong = g_string_new(MODEL);
    g_string_replace(wrong, "Pad(b, pads)", "Pad(b, pads, shift)", 1);
    test_write("wrong.onnxtxt", wrong->str);
    assert_qcheck(0, "", "eval wrong.onnxtxt --inputs '{seed: 1, samples: 4}' --out recorded.h5");
    assert_qcheck(1, "FAIL",
                  "run model.onnxtxt --inputs '{seed: 1, samples: 4}' --recorded recorded.h5 --out run");
    assert_qcheck(0, "at 'd', with 3 nodes", "repro run --out cut --runtime " RUNNER ",bug=pad");
}

static void no_file_starts_a_program(G_GNUC_UNUSED void **state) {
    test_write("sly/suite.yaml", "model: ../model.onnxtxt\ninputs: {seed: 1}\nruntime: " RUNNER "\n");
    assert_qcheck(2, "a suite may not start a program", "run sly");
    assert_qcheck(1, "FAIL", RUN ",bug=pad");
    assert_qcheck(2, "a stored run may not start", "repro run --out case");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_healthy_file_is_opened_once),
        cmocka_unit_test(a_fault_that_a_tap_hides_names_its_nodes_and_optimizer),
        cmocka_unit_test(a_fault_that_no_switch_cures_is_a_kernels),
        cmocka_unit_test(a_wrong_shape_and_a_crash_are_tracked_down),
        cmocka_unit_test(a_failing_runner_loses_no_earlier_result),
        cmocka_unit_test(the_case_keeps_the_neighbour_and_the_opset),
        cmocka_unit_test(a_recordings_fault_is_cut_out_on_its_runtime),
        cmocka_unit_test(no_file_starts_a_program),
    };
    return cmocka_run_group_tests(tests, write_models, NULL);
}
