/* qcheck tune, as a user runs it. What it claims is held against `qcheck run` on the files that it wrote. */
#include <math.h>
#include <string.h>

#include "harness/suite.h"
#include "harness/suite/rules_text.h"
#include "reference/onnx.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"

static json_t *load(const char *name) {
    json_t *json = json_load_file(test_path(name), 0, NULL);
    assert_non_null(json);
    return json;
}

static double output_figure(const json_t *json, int output, const char *key) {
    const json_t *figure = json_object_get(json_array_get(json_object_get(json, "outputs"), output), key);
    assert_true(json_is_number(figure));
    return json_number_value(figure);
}

static double run_db(const char *arguments) {
    g_autoptr(TestRun) run = test_qcheck("run %s --out run", arguments);
    assert_exit(run, 0);
    g_autoptr(json_t) result = test_result("run");
    return output_figure(result, 0, "sqnr_db");
}

static QcTensor *noise(QcShape shape, guint32 seed, double size) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    QcTensor *tensor = qc_tensor_empty(QC_F32, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, g_rand_double_range(random, -size, size));
    return tensor;
}

/* Three Gemms with the given node names, and 64 samples. One channel of the first has a weight `spread` times
 * as large as the rest, which ruins a scale that all channels share. */
static void write_model(const char *const *names, double spread) {
    g_autoptr(QcGraph) graph = qc_graph_new("three");
    int value = qc_graph_add_input(graph, "x", QC_F32, QC_SHAPE(QC_UNKNOWN, 16));
    for (int layer = 0; layer < 3; layer++) {
        QcTensor *weight = noise(QC_SHAPE(16, 16), layer + 1, 0.4);
        for (size_t i = 0; layer == 0 && i < 16; i++)
            qc_tensor_set(weight, i * 16, i == 0 ? 0.4 * spread : 0);
        g_autofree char *tensor = g_strdup_printf("t%d", layer);
        int inputs[] = {value, qc_graph_add_constant(graph, "w", weight),
                        qc_graph_add_constant(graph, "b", noise(QC_SHAPE(16), layer + 7, 0.3))};
        value = qc_graph_add_value(graph, tensor);
        qc_graph_add_node(graph, "Gemm", names[layer], inputs, 3, &value, 1);
    }
    qc_graph_mark_output(graph, value);
    g_autoptr(QcTensor) samples = noise(QC_SHAPE(64, 16), 20, 1);
    g_autoptr(QcTensor) calibration = noise(QC_SHAPE(512, 16), 21, 1);
    for (size_t row = 0; row < 512; row++) { /* the large weight reads a small feature */
        qc_tensor_set(calibration, row * 16, qc_tensor_get(calibration, row * 16) / spread);
        if (row < 64)
            qc_tensor_set(samples, row * 16, qc_tensor_get(samples, row * 16) / spread);
    }
    assert_true(qc_onnx_save(graph, test_path("three.onnx"), (QcOnnxStyle){0}, NULL));
    assert_true(qc_onnx_save_tensor(samples, "x", test_path("x.pb"), NULL));
    assert_true(qc_onnx_save_tensor(calibration, "x", test_path("c.pb"), NULL));
}

#define THREE "three.onnx --inputs x.pb --calibration c.pb --backend exact"
#define PER_TENSOR " --qconfig '{weight: {per_channel: false}}'"
static const char *const PLAIN[] = {"first", "second", "third"};

static void its_files_give_its_figures(G_GNUC_UNUSED void **state) {
    double start = run_db("suites/mlp");
    g_autofree char *command = g_strdup_printf("tune suites/mlp --min-sqnr %.1f --out tuned", start + 1.5);
    assert_qcheck(0, "MET", command);
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    assert_near(output_figure(tuned, 0, "start_sqnr_db"), start, 1e-3);
    assert_true(output_figure(tuned, 0, "unseen_sqnr_db") >= output_figure(tuned, 0, "target_sqnr_db"));
    double again = run_db("suites/mlp --qconfig tuned/qconfig.yaml");
    assert_true(again > start + 1.4);
    assert_near(output_figure(tuned, 0, "sqnr_db"), again, 1e-3);
    assert_string_equal(test_findings("run", "warning"), "");
    assert_near(run_db("suites/mlp --candidate tuned/quantized.onnx"), again, 0.3);
}

static void a_target_that_holds_changes_nothing(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "100.0% of multiply-adds", "tune suites/mlp --min-sqnr 10 --out tuned");
    g_autofree char *text = test_read("tuned/qconfig.yaml");
    assert_true(g_str_has_suffix(text, "\nglobal: default\n"));
}

static void per_channel_weights_come_before_float(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 12);
    assert_qcheck(0, "100.0% of multiply-adds", "tune " THREE PER_TENSOR " --min-gain 6 --out tuned");
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    const json_t *worst = json_array_get(json_object_get(tuned, "quantizers"), 0);
    assert_string_equal(json_string_value(json_object_get(worst, "tensor")), "t0");
    assert_string_equal(json_string_value(json_object_get(worst, "kind")), "weights");
    assert_contains(json_string_value(json_object_get(worst, "now")), "per channel");

    assert_int_equal(json_integer_value(json_object_get(tuned, "tuning_samples")), 32);
    assert_near(output_figure(tuned, 0, "unseen_sqnr_db"),
                run_db(THREE " --inputs x.pb[32:] --qconfig tuned/qconfig.yaml"), 1e-3);
}

static void it_repairs_a_poor_choice_that_is_an_error(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 300);
    assert_qcheck(1, "error[weight-collapse]", "run " THREE PER_TENSOR " --out run");
    assert_qcheck(0, "MET", "tune " THREE PER_TENSOR " --min-sqnr 12 --out tuned");
    assert_true(run_db(THREE " --qconfig tuned/qconfig.yaml") >= 12);
}

static void out_of_reach_still_writes_the_best(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 1);
    assert_qcheck(1, "OUT OF REACH", "tune " THREE " --min-sqnr 90 --out tuned");
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    g_autoptr(json_t) excluded = load("tuned/nodes_to_exclude.json");
    assert_true(json_is_false(json_object_get(tuned, "met")));
    assert_near(json_number_value(json_object_get(tuned, "int8_multiply_adds_percent")), 200.0 / 3, 0.01);
    assert_int_equal(json_array_size(excluded), 1);
    assert_true(g_strv_contains((const char *[]){"first", "second", "third", NULL},
                                json_string_value(json_array_get(excluded, 0))));
    assert_true(run_db(THREE " --qconfig tuned/qconfig.yaml") > run_db(THREE) + 1);
    assert_qcheck(1, "100.0% of multiply-adds", "tune " THREE " --min-sqnr 90 --min-int8 100 --out tuned");
}

static void it_proposes_no_weights_that_saturate(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 1);
    assert_qcheck(0, "accumulator-saturation", "run " THREE " --qconfig '{weight: {bits: 8}}' --out run");
    assert_qcheck(1, "OUT OF REACH", "tune " THREE " --min-sqnr 90 --min-int8 100 --out tuned");
    run_db(THREE " --qconfig tuned/qconfig.yaml");
    assert_null(strstr(test_findings("run", "warning"), "saturation"));
}

/* The layers keep the 8 bits that they came with, and their warnings do not keep the search going. */
static void a_start_that_could_saturate_is_tuned(G_GNUC_UNUSED void **state) {
    assert_qcheck(
        1, "OUT OF REACH",
        "tune suites/mlp --backend exact --qconfig '{weight: {bits: 8, per_channel: false}}' --min-sqnr "
        "90 --out tuned");
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    assert_true(output_figure(tuned, 0, "unseen_sqnr_db") >
                output_figure(tuned, 0, "unseen_start_sqnr_db") + 1);
}

/* "*" would catch every node, and "t2" also the node that writes that tensor. */
static void odd_names_single_out_their_nodes(G_GNUC_UNUSED void **state) {
    static const char *const NAMES[][3] = {{"*", "t2", "a: \"b\" #\n\xc2\x85"}, {"null", "\xff", NULL}};
    write_model(PLAIN, 1);
    assert_qcheck(1, "33.3%", "tune " THREE " --min-sqnr 90 --min-int8 30 --out tuned");
    double plain = run_db(THREE " --qconfig tuned/qconfig.yaml");
    for (size_t i = 0; i < G_N_ELEMENTS(NAMES); i++) {
        write_model(NAMES[i], 1);
        assert_qcheck(1, "33.3%", "tune " THREE " --min-sqnr 90 --min-int8 30 --out tuned");
        assert_near(run_db(THREE " --qconfig tuned/qconfig.yaml"), plain, 1e-6);
    }
}

static void rules_survive_being_written(G_GNUC_UNUSED void **state) {
    g_autofree char *long_name = g_strnfill(3000, 'n');
    g_autoptr(GPtrArray) rules = qc_rules_new();
    QcQconfig odd = qc_qconfig_defaults();
    odd.activation.observer = QC_OBSERVER_PERCENTILE;
    qc_rules_add(rules, QC_RULE_GLOBAL, NULL, &odd);
    qc_rules_add(rules, QC_RULE_OP_TYPE, "Conv", NULL);
    qc_rules_add(rules, QC_RULE_NAME, "*\\ \t\x7f\xe2\x80\xa8\xf0\x9f\x99\x82", &odd);
    qc_rules_add(rules, QC_RULE_NAME, long_name, &odd);
    qc_rules_add(rules, QC_RULE_FLOAT_FROM, "459", NULL);
    g_autofree char *text = qc_rules_text(rules, "");
    g_autoptr(QcSuite) suite = qc_suite_new("rules");
    g_autoptr(GError) error = NULL;
    qc_suite_override(suite, "qconfig", test_write("rules.yaml", text), &error);
    assert_no_error(error);
    assert_int_equal(suite->rules->len, rules->len);
    for (guint i = 0; i < rules->len; i++) {
        const QcRule *written = rules->pdata[i], *read = suite->rules->pdata[i];
        assert_true(written->kind == read->kind && g_strcmp0(written->pattern, read->pattern) == 0);
        assert_true(qc_qconfig_equal(written->qconfig, read->qconfig));
    }
}

static void top1_is_a_target(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 40);
    assert_qcheck(2, "needs labels", "tune " THREE " --max-top1-drop 2");
    assert_qcheck(0, "", "eval three.onnx --inputs x.pb --out scores.h5");
    g_autoptr(QcArchive) archive = qc_archive_open(test_path("scores.h5"), NULL);
    g_autoptr(QcTensor) scores = qc_archive_read(archive, 0, NULL);
    g_autoptr(GString) labels = g_string_new(NULL);
    for (size_t row = 0; row < 64; row++) {
        size_t best = 0;
        for (size_t i = 1; i < 16; i++)
            best = qc_tensor_get(scores, row * 16 + i) > qc_tensor_get(scores, row * 16 + best) ? i : best;
        g_string_append_printf(labels, "%zu\n", best);
    }
    test_write("labels.txt", labels->str);
    test_write("top1/suite.yaml",
               "{model: ../three.onnx, inputs: ../x.pb, calibration: ../c.pb, backend: exact,\n"
               " labels: ../labels.txt, expect: {max_top1_drop: 7}}\n");
    assert_qcheck(1, "max_top1_drop", "run top1" PER_TENSOR " --out run");
    assert_qcheck(0, "top-1 drop", "tune top1" PER_TENSOR " --max-top1-drop 7 --out tuned");
    assert_qcheck(0, "PASS", "run top1 --qconfig tuned/qconfig.yaml --out run");
}

/* Under `x86` it has one scale, which flattens the small channel. */
static void a_transposed_convolution_is_ranked_as_it_is_quantized(G_GNUC_UNUSED void **state) {
    test_write("up.onnxtxt", "m (float[N,2,4,4] x) => (float[] y)"
                             "<float[2,2,1,1] w = {9, 0.031, -7, 0.052}, float[2,1,1] gain = {0.001, 1}>"
                             "{ t = ConvTranspose(x, w) y = Mul(t, gain) }");
    assert_qcheck(0, "MET",
                  "tune up.onnxtxt --inputs '{seed: 1, samples: 16}' --backend exact --out tuned "
                  "--qconfig '{global: x86, name: {y: null}}' --min-gain 0");
    g_autoptr(json_t) tuned = load("tuned/tune.json");
    const json_t *quantizer = NULL;
    size_t i = 0;
    double alone_db = INFINITY;
    json_array_foreach(json_object_get(tuned, "quantizers"), i, quantizer) {
        if (g_str_equal(json_string_value(json_object_get(quantizer, "kind")), "weights"))
            alone_db = json_number_value(json_object_get(quantizer, "alone_sqnr_db"));
    }
    assert_true(alone_db < 10);
}

static void a_bug_blocks_it(G_GNUC_UNUSED void **state) {
    assert_qcheck(1, "error[bias-mismatch]",
                  "tune suites/mlp --inject drop-folded-bias --min-sqnr 5 --out blocked");
    assert_qcheck(
        1, "REFUSED",
        "tune suites/mlp --qconfig '{global: default, name: {relu1: null}}' --min-sqnr 5 --out blocked");
    assert_false(g_file_test(test_path("blocked"), G_FILE_TEST_EXISTS));
}

static void bad_requests_are_refused(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 1);
    assert_qcheck(2, "needs --min-sqnr", "tune " THREE);
    assert_qcheck(2, "expected a number", "tune " THREE " --min-sqnr nan");
    assert_qcheck(2, "no output 'y'", "tune " THREE " --min-sqnr y=30");
    assert_qcheck(2, "at least 2 samples", "tune " THREE " --inputs x.pb[:1] --min-sqnr 30");
    assert_qcheck(2, "quantizes no node", "tune " THREE " --qconfig '{global: null}' --min-sqnr 30");
    assert_qcheck(2, "--recorded null", "tune " THREE " --recorded x.pb --min-sqnr 30");
    test_write("mine/qconfig.yaml", "x86\n");
    assert_qcheck(2, "in the way", "tune " THREE " --min-sqnr t2=10 --out mine");
    g_autofree char *text = test_read("mine/qconfig.yaml");
    assert_string_equal(text, "x86\n");
}

static void a_start_below_min_int8_is_out_of_reach(G_GNUC_UNUSED void **state) {
    write_model(PLAIN, 1);
    assert_qcheck(1, "OUT OF REACH  the best found misses the target, with 66.7% of multiply-adds in int8",
                  "tune " THREE " --qconfig '{name: {third: null}}' --min-sqnr 5 --min-int8 67 --out tuned");
    assert_qcheck(0, "MET",
                  "tune " THREE " --qconfig '{name: {third: null}}' --min-sqnr 5 --min-int8 66 --out tuned");
}

static void padding_is_left_out_as_in_a_run(G_GNUC_UNUSED void **state) {
    test_write("masked.onnxtxt", "m (int64[N,S] ids, int64[N,S] mask, float[32,8] table, float[8,8] w, "
                                 "float[8,8] v) => (float[N,S,8] y) "
                                 "<float one = {1}, float far = {-3.4e38}, int64[1] axis = {1}> { x = Gather "
                                 "(table, ids) q = MatMul (x, w) "
                                 "k = Transpose <perm = [0, 2, 1]> (x) s = MatMul (q, k) f = Cast <to = 1> "
                                 "(mask) u = Unsqueeze (f, axis) "
                                 "n = Sub (one, u) b = Mul (n, far) t = Add (s, b) p = Softmax (t) c = "
                                 "MatMul (p, x) y = MatMul (c, v) }");
    g_autoptr(QcTensor) ids = qc_tensor_empty(QC_I64, QC_SHAPE(8, 6)),
                        mask = qc_tensor_empty(QC_I64, ids->shape);
    for (size_t i = 0; i < ids->count; i++) {
        qc_tensor_set(mask, i, i % 6 < 2 + i / 24);
        qc_tensor_set(ids, i, qc_tensor_get(mask, i) * (double)(1 + i * 7 % 31));
    }
    test_write_npz("tokens.npz", TEST_ARRAYS({"ids", ids}, {"mask", mask}), false);
#define MASKED "masked.onnxtxt --weights '{seed: 1}' --inputs tokens.npz"
    assert_qcheck(0, "MET", "tune " MASKED " --min-sqnr 5 --out masked");
    g_autoptr(json_t) tuned = load("masked/tune.json");
    double real_db = run_db(MASKED);
    assert_float_equal(output_figure(tuned, 0, "sqnr_db"), real_db, 0.001);
    assert_true(fabs(run_db(MASKED " --mask none") - real_db) > 0.05);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_files_give_its_figures),
        cmocka_unit_test(a_target_that_holds_changes_nothing),
        cmocka_unit_test(per_channel_weights_come_before_float),
        cmocka_unit_test(it_repairs_a_poor_choice_that_is_an_error),
        cmocka_unit_test(out_of_reach_still_writes_the_best),
        cmocka_unit_test(it_proposes_no_weights_that_saturate),
        cmocka_unit_test(a_start_that_could_saturate_is_tuned),
        cmocka_unit_test(odd_names_single_out_their_nodes),
        cmocka_unit_test(rules_survive_being_written),
        cmocka_unit_test(top1_is_a_target),
        cmocka_unit_test(a_transposed_convolution_is_ranked_as_it_is_quantized),
        cmocka_unit_test(padding_is_left_out_as_in_a_run),
        cmocka_unit_test(a_bug_blocks_it),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(a_start_below_min_int8_is_out_of_reach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
