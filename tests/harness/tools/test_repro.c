/* qcheck repro, as a user runs it. */
#include <stdio.h>

#include "reference/onnx.h"
#include "tests/support/command.h"

static QcTensor *tensor_at(const char *name) {
    g_autoptr(GError) error = NULL;
    QcTensor *tensor = qc_onnx_load_tensor(test_path(name), NULL, &error);
    assert_no_error(error);
    return tensor;
}

static void save(const char *file, const char *name, const QcTensor *tensor) {
    assert_true(qc_onnx_save_tensor(tensor, name, test_path(file), NULL));
}

static bool exists(const char *name) {
    return g_file_test(test_path(name), G_FILE_TEST_EXISTS);
}

#define HEADER "<ir_version: 10, opset_import: [\"\" : 21]>\n"
#define TWO_LAYERS(bias)                                                                                     \
    HEADER "m (float[N,2] x) => (float[N,2] z) <float[2,2] w = {1, 2, 3, -4}, float[2] b = {" bias "},"      \
           " float[2,2] v = {2, 0.5, -1, 1}, float[2] c = {1, 2}> { y = Gemm (x, w, b) z = Gemm (y, v, c) }"

static void run_a_wrong_candidate(void) {
    g_autoptr(QcTensor) samples = qc_tensor_from(QC_F32, QC_SHAPE(3, 2), (double[]){1, 2, -3, 1, 0.5, 4});
    save("given/x.pb", "x", samples);
    test_write("given/model.onnxtxt", TWO_LAYERS("0.5, -1.5"));
    test_write("given/other.onnxtxt", TWO_LAYERS("1, -3"));
    assert_qcheck(1, "bias-mismatch",
                  "run given/model.onnxtxt --candidate given/other.onnxtxt --inputs given/x.pb --out run");
}

static void the_folder_stands_alone_and_holds_both_values(G_GNUC_UNUSED void **state) {
    run_a_wrong_candidate();
    assert_qcheck(0, "REPRODUCED  bias-mismatch at 'y', with 1 node", "repro run --out case");
    assert_int_equal(rename(test_path("given"), test_path("gone")), 0);
    assert_int_equal(rename(test_path("case"), test_path("moved")), 0);
    assert_qcheck(1, "", "run moved --out again");
    assert_string_equal(test_findings("again", "error"), "bias-mismatch@y");

    g_autoptr(QcTensor) input = tensor_at("moved/test_data_set_0/input_0.pb");
    g_autoptr(QcTensor) expected = tensor_at("moved/test_data_set_0/output_0.pb");
    g_autoptr(QcTensor) actual = tensor_at("moved/actual/output_0.pb");
    assert_true(qc_shape_equal(input->shape, QC_SHAPE(1, 2)));
    double first = qc_tensor_get(input, 0), second = qc_tensor_get(input, 1);
    assert_near(qc_tensor_get(expected, 1), 2 * first - 4 * second - 1.5, 1e-6);
    assert_near(qc_tensor_get(actual, 1), 2 * first - 4 * second - 3, 1e-6);
    assert_true(exists("moved/model.onnx") && exists("moved/README.md"));
}

static void files_that_moved_or_changed_are_named(G_GNUC_UNUSED void **state) {
    run_a_wrong_candidate();
    test_write("given/other.onnxtxt", TWO_LAYERS("0.5, -1.5"));
    assert_qcheck(1, "NOT REPRODUCED", "repro run --out none");
    assert_int_equal(remove(test_path("given/x.pb")), 0);
    assert_qcheck(2, "moved or changed", "repro run --out none");
    test_write("given/model.onnxtxt", TWO_LAYERS("0.5, -1"));
    assert_qcheck(2, "model.onnxtxt has changed since the run", "repro run --out none");
    assert_false(exists("none"));
}

/* y = 2x in steps of 1/8, from a device that wraps around. Only sample 37 of 40 overflows. */
static void it_finds_the_one_sample_in_a_recording(G_GNUC_UNUSED void **state) {
    test_write("device/model.onnxtxt", HEADER "m (float[N,4] x) => (float[N,4] y) { y = Add (x, x) }");
    test_write("device/int8.onnxtxt",
               HEADER "m (float[N,4] x) => (float[N,4] y) <float s = {0.125}, uint8 z = {10}> {"
                      " q = QuantizeLinear (x, s, z) d = DequantizeLinear (q, s, z) a = Add (d, d)"
                      " r = QuantizeLinear (a, s, z) y = DequantizeLinear (r, s, z) }");
    g_autoptr(QcTensor) inputs = qc_tensor_empty(QC_F32, QC_SHAPE(40, 4));
    g_autoptr(QcTensor) recorded = qc_tensor_empty(QC_U8, QC_SHAPE(40, 4));
    for (size_t i = 0; i < inputs->count; i++) {
        size_t steps = i == 37 * 4 + 2 ? 130 : i * 29 % 120;
        qc_tensor_set(inputs, i, (double)steps / 8);
        qc_tensor_set(recorded, i, (double)((2 * steps + 10) % 256));
    }
    save("device/x.pb", "x", inputs);
    save("device/dump/r.pb", "r", recorded);
    assert_qcheck(1, "wraparound",
                  "run device/model.onnxtxt --candidate device/int8.onnxtxt --inputs device/x.pb --recorded "
                  "device/dump --out run");
    assert_qcheck(0, "sample 37", "repro run --out device-case");
    assert_qcheck(1, "error[wraparound]", "run device-case --out again");
    g_autoptr(QcTensor) expected = tensor_at("device-case/test_data_set_0/output_0.pb");
    g_autoptr(QcTensor) actual = tensor_at("device-case/actual/output_0.pb");
    assert_near(qc_tensor_get(expected, 2), (255 - 10) / 8.0, 0);
    assert_near(qc_tensor_get(actual, 2), (270 - 256 - 10) / 8.0, 0);
}

static void any_finding_can_be_chosen(G_GNUC_UNUSED void **state) {
    assert_qcheck(
        1, "",
        "run suites/mlp --qconfig '{global: default, name: {relu1: null, tied.1.relu: null, typo: null}}' "
        "--out run");
    assert_qcheck(0, "qconfig-conflict at 'relu1', with 3 nodes", "repro run --out chosen");
    assert_qcheck(0, "at 'tied.1.relu', with 2 nodes", "repro run --finding 2 --out chosen");
    assert_qcheck(0, "at 'tied.1.relu'", "repro run --finding qconfig-conflict@tied.1.fc --out chosen");
    assert_qcheck(1, "0 warnings", "run chosen --out again");
    assert_string_equal(test_findings("again", "error"), "qconfig-conflict@tied.1.relu");
    assert_qcheck(2, "the run as a whole", "repro run --finding qconfig-unused --out chosen");
    assert_qcheck(2, "no such finding", "repro run --finding 9 --out chosen");
    assert_qcheck(2, "needs --out", "repro run");
    assert_qcheck(0, "", "run suites/mlp --out run");
    assert_qcheck(2, "no finding", "repro run --out chosen");
}

static void saturation_reproduces_on_any_cpu(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "warning[accumulator-saturation]",
                  "run suites/mlp --backend exact --qconfig onednn --out run");
    assert_qcheck(0, "REPRODUCED", "repro run --finding accumulator-saturation --out foreseen");
    assert_qcheck(0, "warning[accumulator-saturation]", "run foreseen --out again");
    assert_qcheck(1, "", "run suites/mlp --backend exact --qconfig onednn --inject saturate-pairs --out run");
    assert_qcheck(0, "REPRODUCED", "repro run --out happened");
    assert_qcheck(1, "the recording differs", "run happened --out again");
}

static void it_replaces_only_its_own_files(G_GNUC_UNUSED void **state) {
    run_a_wrong_candidate();
    test_write("mine/README.md", "mine");
    assert_qcheck(2, "README.md is in the way", "repro run --out mine");
    test_write("shared/notes.txt", "mine");
    assert_qcheck(0, "", "repro run --out shared");
    assert_true(exists("shared/candidate.onnx"));
    assert_qcheck(1, "", "run suites/mlp --inject skip-fusion --out run");
    assert_qcheck(0, "", "repro run --out shared");
    assert_true(exists("shared/notes.txt") && !exists("shared/candidate.onnx"));
    test_write("shared/actual/output_0.pb", "edited");
    assert_qcheck(2, "output_0.pb is in the way", "repro run --out shared");
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(test_path("shared/actual/output_0.pb"), &text, NULL, NULL));
    assert_string_equal(text, "edited");
    assert_true(exists("shared/suite.yaml"));
}

static void a_finding_may_lack_all_but_its_cause_and_tensor(G_GNUC_UNUSED void **state) {
    run_a_wrong_candidate();
    g_autoptr(json_t) result = test_result("run");
    json_object_set_new(result, "findings", json_pack("[{ss ss}]", "cause", "bias-mismatch", "tensor", "y"));
    assert_int_equal(json_dump_file(result, test_path("trimmed.json"), 0), 0);
    assert_qcheck(0, "REPRODUCED", "repro trimmed.json --out trimmed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_folder_stands_alone_and_holds_both_values),
        cmocka_unit_test(files_that_moved_or_changed_are_named),
        cmocka_unit_test(it_finds_the_one_sample_in_a_recording),
        cmocka_unit_test(any_finding_can_be_chosen),
        cmocka_unit_test(saturation_reproduces_on_any_cpu),
        cmocka_unit_test(it_replaces_only_its_own_files),
        cmocka_unit_test(a_finding_may_lack_all_but_its_cause_and_tensor),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
