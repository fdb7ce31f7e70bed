/* Suite files, flags, and the seeded weights and data of the shipped suites. */
#include <math.h>
#include <unistd.h>

#include "harness/suite.h"
#include "reference/kernels/base/eval.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"

static void mistakes_get_their_line_and_a_remedy(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"model: m\ninptus: x\n", ":2: unknown key 'inptus'; did you mean 'inputs'?"},
        {"\xef\xbb\xbfmodel: m\r\nqconfig: fbgem\r\n",
         ":2: qconfig: unknown value 'fbgem'; did you mean 'fbgemm'?"},
        {"model: m\nmodel: n\n", ":2: model: this key is given twice"},
        {"model: m\nexpect:\n\tfindings: []\n", ":3: this is not valid YAML"},
        {"model: m\nexpect:\n\tfindings: []\n", "indented with a tab"},
        {"model: é\r\nexpect:\r\tfindings: []\r", "indented with a tab"},
        {"model: m\r\n\rleaf: a\1\r", ":3: this is not valid YAML"},
        {"```yaml\nmodel: m\n```\n", "remove the Markdown fence"},
        {"# to come\n", "the file holds no settings"},
        {"inputs: x\n", "the key `model` is missing"},
        {"model: m\npreprocess:\n  resize: 8\n  crpo: 4\n",
         ":4: preprocess: unknown key 'crpo'; did you mean 'crop'?"},
        {"model: m\npreprocess: {std: [0,229, 0,224]}\n", "written with a decimal point"},
        {"model: m\nleaf: *.attention\n", "quote"},
        {"model: m\nweights: https://example.invalid/w.npz\n", "they need their checksum"},
        {"model: m\n\nleaf: a\1\n", ":3: this is not valid YAML"},
        {"model: m\ninputs: {seed: 1, ranges: {x: [0, 1]}}\n", "did you mean 'range'?"},
        {"novel: 1\nformat: 2\n", "upgrade qcheck"},
        {"leaf: [[[[[[[[[[[[[[[[[[a]]]]]]]]]]]]]]]]]]\n", "limit of 16 levels"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(qc_suite_open(test_write("bad/suite.yaml", cases[i][0]), &error));
        assert_contains(error->message, cases[i][1]);
    }
}

static json_t *settings_of(const char *path) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcSuite) suite = qc_suite_open(path, &error);
    assert_no_error(error);
    return qc_suite_to_json(suite);
}

static void every_spelling_of_a_suite_gives_the_same(G_GNUC_UNUSED void **state) {
    const char *clean = "model: é.onnx\ninputs: {seed: 1}\ncalibration: {seed: 1}\n";
    const char *spellings[] = {
        "\xef\xbb\xbfmodel: é.onnx\r\ninputs: {seed: 1}\r\ncalibration: {seed: 1}\r\n",
        "model: \xe9.onnx\rinputs: {seed: 1}\rcalibration: {seed: 1}",
        "model:\u00a0é.onnx\ninputs:\n\u00a0\u00a0seed: 1\ncalibration: {seed:\u00a0+1}\n",
        "---\nmodel: ./é.onnx # float\ninputs: &noise {seed: 1}\ncalibration: *noise\nlabels:\n...\n",
        "{\"model\": \"é.onnx\", \"inputs\": {\"seed\": 1}, \"calibration\": {\"seed\": 1}}",
    };
    json_auto_t *expected = settings_of(test_write("same/suite.yaml", clean));
    for (size_t i = 0; i < G_N_ELEMENTS(spellings); i++) {
        json_auto_t *actual = settings_of(test_write("same/suite.yaml", spellings[i]));
        assert_true(json_equal(actual, expected));
    }
    gsize size = 0;
    g_autofree char *utf16 = g_convert(clean, -1, "UTF-16", "UTF-8", NULL, &size, NULL);
    json_auto_t *wide = settings_of(test_write_bytes("same/suite.yaml", utf16, size));
    assert_true(json_equal(wide, expected));
}

static void flags_override_and_survive_json(G_GNUC_UNUSED void **state) {
    g_autoptr(QcSuite) suite = qc_suite_open(QCHECK_SOURCE_DIR "/suites/resnet18-pretrained", NULL);
    assert_true(qc_suite_override(suite, "inputs", "photos[8:]", NULL));
    assert_null(suite->calibration);
    assert_true(qc_suite_override(suite, "qconfig",
                                  "{name: {'fc*': null}, op_type: {Conv: {weight: {bits: 8}}}}", NULL));
    json_auto_t *json = qc_suite_to_json(suite);
    g_autoptr(QcSuite) again = qc_suite_from_json(json, "again", NULL);
    assert_int_equal(again->rules->len, 3);
    json_auto_t *second = qc_suite_to_json(again);
    assert_true(json_equal(json, second));
}

static void flags_replace_what_depends_on_them(G_GNUC_UNUSED void **state) {
    g_autoptr(QcSuite) suite = qc_suite_open(
        test_write("kept/wide.yaml", "model: m\ncalibration: a.npy\nlabels: a.txt\nkeep: 7\n"), NULL);
    assert_string_equal(suite->name, "wide");
    assert_true(qc_suite_override(suite, "keep", "null", NULL));
    assert_int_equal(suite->keep, 2);
    assert_true(qc_suite_override(suite, "inputs", "b.npy", NULL));
    assert_null(suite->labels);
    assert_false(qc_suite_override(suite, "inputs", "{samples: 1}", NULL));
    assert_string_equal(suite->inputs->path, "b.npy");

    g_autoptr(QcSuite) again = qc_suite_open(test_path("kept/wide.yaml"), NULL);
    g_autofree char *part = g_strconcat(test_write("kept/a.npy", ""), "[:4]", NULL);
    assert_true(qc_suite_override(again, "calibration", part, NULL));
    assert_non_null(again->labels);
    assert_true(qc_suite_override(again, "calibration", "b.npy", NULL));
    assert_null(again->labels);
}

static void labels_for_one_range_do_not_serve_another(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = qc_tensor_from(QC_F32, QC_SHAPE(4, 2), (double[]){1, 2, 1, 3, 4, 1, 5, 2});
    test_write_npy("ranged/x.npy", (TestArray){"", x});
    test_write("ranged/m.onnxtxt", "g (float[N,2] x) => (y) <float[2] b = {0.5, 0.25}> { y = Add(x, b) }");
    test_write("ranged/head.txt", "1\n1\n");
    test_write("ranged/tail.txt", "0\n0\n");
    test_write("ranged/suite.yaml", "model: m.onnxtxt\ninputs: 'x.npy[:2]'\nlabels: head.txt\n");
    assert_qcheck(2, "the suite's own range", "run ranged --inputs ranged/x.npy[2:]");
    const char *sound[] = {"--inputs ranged/x.npy[:2]", "--inputs ranged/x.npy[2:] --labels ranged/tail.txt",
                           "--inputs ranged/x.npy[2:] --labels null"};
    for (size_t i = 0; i < G_N_ELEMENTS(sound); i++) {
        g_autoptr(TestRun) run = test_qcheck("run ranged %s", sound[i]);
        assert_exit(run, 0);
    }
}

static void a_broken_or_misnamed_suite_is_not_passed_over(G_GNUC_UNUSED void **state) {
    assert_int_equal(symlink(QCHECK_SOURCE_DIR "/suites/observer-removal", test_path("all/good")), 0);
    assert_int_equal(symlink("gone.yaml", test_path("all/moved/suite.yaml")), 0);
    g_autoptr(TestRun) run = test_qcheck("run all");
    assert_exit(run, 2);
    assert_int_equal(unlink(test_path("all/moved/suite.yaml")), 0);
    test_write("all/moved/suite.yml", "model: m\n");
    g_autoptr(TestRun) misnamed = test_qcheck("run all");
    assert_exit(misnamed, 2);
    assert_contains(misnamed->out, "suite.yml");
}

static int exit_with(const char *expect) {
    /* Quantizing keeps the scores of `apart` in order. Those of `close` tie, which the first wins. */
    test_write("heads/model.onnxtxt",
               "g (float[N,2] x) => (apart, close) <float[2] far = {100, 0}, float[2] near = {1000, 1000.5}> "
               "{ apart = Add(x, far) close = Add(x, near) }");
    g_autofree char *suite = g_strdup_printf(
        "model: model.onnxtxt\ninputs: {seed: 1, range: {x: [0, 0.1]}}\nexpect: %s\n", expect);
    test_write("heads/suite.yaml", suite);
    g_autoptr(TestRun) run = test_qcheck("run heads");
    return run->code;
}

static void a_bound_on_top1_holds_the_output_that_it_names(G_GNUC_UNUSED void **state) {
    assert_int_equal(exit_with("{min_agreement: {apart: 99}}"), 0);
    assert_int_equal(exit_with("{min_agreement: {close: 99}}"), 1);
    assert_int_equal(exit_with("{min_agreement: {apart: 99, close: 99}}"), 2);
}

static void seeded_activations_stay_of_order_one(G_GNUC_UNUSED void **state) {
    const char *names[] = {"mlp", "unet", "mobilenet"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(GError) error = NULL;
        g_autofree char *path = g_build_filename(QCHECK_SOURCE_DIR, "suites", names[i], NULL);
        g_autoptr(QcSuite) suite = qc_suite_open(path, NULL);
        g_autoptr(QcGraph) graph = qc_suite_load_model(suite, &error);
        assert_no_error(error);
        g_autoptr(QcDataset) data = qc_dataset_open(suite->inputs, graph, NULL, NULL);
        QcBatch both, one;
        assert_true(qc_dataset_read(data, 0, 2, &both, NULL));
        assert_true(qc_dataset_read(data, 1, 1, &one, NULL));
        g_autoptr(QcFrame) inputs = both.inputs, alone = one.inputs;
        g_autoptr(QcTensor) second = qc_tensor_rows(inputs->at[0], 1, 1);
        assert_tensors_near(alone->at[0], second, 0);
        g_autoptr(QcFrame) values = qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, NULL);
        for (int n = 0; n < graph->n_nodes; n++)
            assert_near(log10(qc_tensor_max_abs(values->at[graph->nodes[n]->outputs[0]])), 0.3, 1);
    }
}

static void a_seed_gives_the_same_numbers_for_ever(G_GNUC_UNUSED void **state) {
    g_autoptr(QcSuite) suite = qc_suite_open(QCHECK_SOURCE_DIR "/suites/mlp", NULL);
    g_autoptr(QcGraph) graph = qc_suite_load_model(suite, NULL);
    assert_near(qc_tensor_get(qc_graph_constant(graph, qc_graph_find_value(graph, "fc1.weight")), 5),
                0.004699514247477055, 0);
    assert_near(qc_tensor_get(qc_graph_constant(graph, qc_graph_find_value(graph, "bn3.running_mean")), 5),
                0.3379943370819092, 0);
    assert_near(qc_tensor_get(qc_graph_constant(graph, qc_graph_find_value(graph, "head.weight")), 5),
                -0.3038749098777771, 0);
    g_autoptr(QcDataset) data = qc_dataset_open(suite->inputs, graph, NULL, NULL);
    QcBatch batch;
    assert_true(qc_dataset_read(data, 1, 1, &batch, NULL));
    g_autoptr(QcFrame) inputs = batch.inputs;
    assert_near(qc_tensor_get(inputs->at[0], 5), 1.124923825263977, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_seed_gives_the_same_numbers_for_ever),
                                       cmocka_unit_test(mistakes_get_their_line_and_a_remedy),
                                       cmocka_unit_test(every_spelling_of_a_suite_gives_the_same),
                                       cmocka_unit_test(flags_override_and_survive_json),
                                       cmocka_unit_test(flags_replace_what_depends_on_them),
                                       cmocka_unit_test(labels_for_one_range_do_not_serve_another),
                                       cmocka_unit_test(a_broken_or_misnamed_suite_is_not_passed_over),
                                       cmocka_unit_test(a_bound_on_top1_holds_the_output_that_it_names),
                                       cmocka_unit_test(seeded_activations_stay_of_order_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
