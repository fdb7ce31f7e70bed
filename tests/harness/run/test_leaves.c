/* `leaf:` from the command line: rows, the log, findings, and which names a glob takes in. */
#include <hdf5.h>

#include "harness/run/leaves.h"
#include "harness/subject/job/scope.h"
#include "tests/support/command.h"

static void globs_match_whole_scopes(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][3] = {
        {"block", "block.conv", "block"},
        {"block", "block2.conv", ""},
        {"block", "outer.block.conv", ""},
        {"block.", "block.conv", "block"},
        {"block.conv", "block.conv", "block.conv"},
        {"layer1.*", "layer1.0.conv1", "layer1.0"},
        {"*.attention", "h.3.attention.q", "h.3.attention"},
        {"/block", "/block/conv/Conv", "/block"},
        {"/block/", "/block/conv/Conv", "/block"},
        {"block", "/block/conv/Conv", "/block"},
        {"/layer1/*", "/layer1/layer1.0/conv1/Conv", "/layer1/layer1.0"},
        {"*/layer1.1", "/layer1/layer1.10/conv1/Conv", ""},
        {"", "block.conv", ""},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *scope = qc_leaf_of((char *[]){(char *)CASES[i][0], NULL}, CASES[i][1]);
        assert_string_equal(scope ? scope : "", CASES[i][2]);
    }
}

static QcResult *run(const char *folder, const char *arguments, int code) {
    g_autoptr(TestRun) ran = test_qcheck("run %s --out %s", arguments, folder);
    assert_exit(ran, code);
    return qc_result_load(test_path(folder), NULL);
}

static const QcNodeResult *row_of(const QcResult *result, const char *tensor) {
    g_autoptr(GHashTable) index = qc_result_index(result);
    return qc_result_lookup(index, tensor);
}

static bool is_logged(const char *file, const char *path) {
    hid_t log = H5Fopen(test_path(file), H5F_ACC_RDONLY, H5P_DEFAULT);
    assert_true(log >= 0);
    bool exists = H5Lexists(log, path, H5P_DEFAULT) > 0;
    H5Fclose(log);
    return exists;
}

static void a_leaf_is_one_row_and_one_log_entry(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) plain = run("plain", "suites/mlp", 0),
                        leafy = run("leafy", "suites/mlp --leaf tied", 0);
    const QcNodeResult *leaf = row_of(leafy, "tied.1.relu"), *last = row_of(plain, "tied.1.relu");
    assert_int_equal(leafy->nodes->len, plain->nodes->len - 1);
    assert_null(row_of(leafy, "tied.0.relu"));
    assert_string_equal(leaf->op, "Leaf");
    assert_int_equal(g_strv_length(leaf->nodes), 4);
    assert_string_equal(leaf->inputs[0], "act3");
    assert_near(leaf->multiply_adds, 2 * 64 * 64, 0);
    assert_near(leaf->cumulative.noise, last->cumulative.noise, 0);
    assert_true(leaf->shadow.noise > last->shadow.noise && leaf->shadow.noise < leaf->cumulative.noise);
    assert_true(is_logged("plain/activations.h5", "/nodes/tied.0.relu"));
    assert_false(is_logged("leafy/activations.h5", "/nodes/tied.0.relu"));
    assert_true(is_logged("leafy/activations.h5", "/nodes/tied.1.relu/shadow/0"));
}

static const char *write_two_exits(void) {
    test_write("exits/model.onnxtxt",
               "<ir_version: 10, opset_import: [\"\" : 21]>\n"
               "g (float[N,16] x, float[16,16] u, float[16,16] v, float[16,16] w) => (float[N,16] y) {\n"
               "  [\"/block/stem/MatMul\"] stem = MatMul (x, u)\n"
               "  [\"/block/left/MatMul\"] left = MatMul (stem, v)\n"
               "  [\"/block/right/MatMul\"] right = MatMul (stem, w)\n"
               "  [\"/Add\"] y = Add (left, right)\n}\n");
    test_write("exits/suite.yaml", "model: model.onnxtxt\nweights: {seed: 1}\nleaf: /block\n"
                                   "calibration: {seed: 2, samples: 64}\ninputs: {seed: 3, samples: 16}\n");
    return "exits";
}

/* Fed the model's own input, a leaf's shadow must be the end-to-end run. */
static void each_exit_is_shadowed_from_the_boundary(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = run("two", write_two_exits(), 0);
    const QcNodeResult *left = row_of(result, "left"), *right = row_of(result, "right");
    assert_null(row_of(result, "stem"));
    assert_true(left->shadow.noise > 0);
    assert_near(left->shadow.noise, left->cumulative.noise, 0);
    assert_near(right->shadow.noise, right->cumulative.noise, 0);
    assert_near(left->multiply_adds + right->multiply_adds, 3 * 16 * 16, 0);
}

static void a_quiet_fault_inside_is_reported_at_the_boundary(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = run("quiet", "suites/mlp --leaf tied --inject shift-one-bias@tied.0.fc", 1);
    const QcFinding *finding = result->findings->pdata[0];
    assert_string_equal(test_findings("quiet", "error"), "bias-mismatch@tied.1.relu");
    assert_string_equal(finding->nodes[0], "tied.0.fc");
    assert_contains(finding->details->pdata[0], "inside the leaf 'tied', at the node 'tied.0.fc'");
    assert_string_equal(json_string_value(json_object_get(finding->evidence, "inner_tensor")), "tied.0.relu");
}

static void a_candidate_has_leaves_too(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) saved = test_qcheck("graph %s --stage quantized --out qdq.onnx", write_two_exits());
    assert_exit(saved, 0);
    g_autoptr(QcResult) result = run("candidate", "exits --candidate qdq.onnx", 0);
    assert_null(row_of(result, "stem"));
    assert_string_equal(row_of(result, "left")->op, "Leaf");
}

static void a_glob_that_matches_nothing_is_reported(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) ran = test_qcheck("run suites/mlp --leaf '[tied, tide]' --out unused");
    assert_exit(ran, 0);
    assert_contains(ran->out, "warning[qconfig-unused]: the leaf 'tide' matches no scope");
    assert_null(strstr(ran->out, "'tied' matches"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_whole_scopes),
        cmocka_unit_test(a_leaf_is_one_row_and_one_log_entry),
        cmocka_unit_test(each_exit_is_shadowed_from_the_boundary),
        cmocka_unit_test(a_quiet_fault_inside_is_reported_at_the_boundary),
        cmocka_unit_test(a_candidate_has_leaves_too),
        cmocka_unit_test(a_glob_that_matches_nothing_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
