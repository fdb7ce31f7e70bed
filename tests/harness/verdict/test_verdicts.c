/* What a run concludes when no fault was planted, and how it refuses bad input. */
#include <math.h>

#include "harness/ladder/check/cause.h"
#include "harness/verdict/causes.h"
#include "tests/support/command.h"

#define SEEDED "--inputs '{seed: 1, samples: 24}' --out run"
#define IDENTITY "<float[2,2] w = {1, 0, 0, 1}>"

static TestRun *run_model(const char *text, const char *flags) {
    test_write("model.onnxtxt", text);
    return test_qcheck("run model.onnxtxt " SEEDED " %s", flags);
}

static void constant_outputs_are_inconclusive(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run =
        run_model("m (float[N,2] x) => (float[] y) <float[2,2] w = {0.1, 0, 0, 0.1}, float[2] b = {-9, -9}>"
                  "{ t = Gemm(x, w, b) y = Relu(t) }",
                  "");
    assert_exit(run, 3);
    assert_string_equal(test_findings("run", "warning"), "vacuous-check@y");
}

static void a_run_that_quantizes_nothing_says_so(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", "m (float[N,2] x) => (float[] y) " IDENTITY "{ y = Gemm(x, w) }");
    assert_qcheck(3, "the qconfig quantized no node",
                  "run model.onnxtxt " SEEDED " --qconfig '{global: null, op_type: {Linaer: x86}}'");
    assert_qcheck(0, "no node is quantized", "run model.onnxtxt " SEEDED " --qconfig '{global: null}'");
    assert_qcheck(0, "no node is quantized", "run model.onnxtxt " SEEDED " --candidate model.onnxtxt");
}

static void a_nan_is_reported_where_it_starts(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = run_model(
        "m (float[N,2] x) => (float[] y) " IDENTITY "{ t = Gemm(x, w) r = Sqrt(t) y = Gemm(r, w) }", "");
    assert_exit(run, 1);
    assert_string_equal(test_findings("run", "error"), "non-finite@r");
}

static void a_mask_is_no_finding_and_stays_float(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = run_model("m (float[N,3] x) => (float[] y) <float[3] mask = {0, 0, -inf}>"
                                       "{ t = Add(x, mask) s = Softmax(t) y = Sigmoid(s) }",
                                       "");
    assert_exit(run, 0);
    assert_contains(test_findings("run", "warning"), "not-quantized@t");
}

static void a_cast_to_float16_is_no_fault(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = run_model(
        "m (float[N,2] x) => (float[] y) <float16[2,2] w = {15360, 14336, 48128, 15360}>"
        "{ h = Cast <to = 10> (x) t = MatMul(h, w) r = Relu(t) f = Cast <to = 1> (r) y = Add(f, x) }",
        "");
    assert_exit(run, 0);
}

static void a_quantized_model_is_no_reference(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run =
        run_model("m (float[N,4] x) => (float[] y) <float s = {0.05}, uint8 z = {128}>"
                  "{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Relu(d) }",
                  "");
    assert_exit(run, 2);
    assert_contains(run->err, "--candidate");
}

static void a_range_from_zero_implies_a_relu_and_no_leaky_one(G_GNUC_UNUSED void **state) {
    test_write(
        "floored.onnxtxt",
        "m (float[N,2] x) => (float[] y) <float[2,2] w = {1, 0, 0, 1}, float s = {0.02}, uint8 z = {0}>"
        "{ t = Gemm(x, w) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z) }");
    g_autoptr(TestRun) implied =
        run_model("m (float[N,2] x) => (float[] y) " IDENTITY "{ t = Gemm(x, w) y = Relu(t) }",
                  "--candidate floored.onnxtxt");
    assert_exit(implied, 0);
    g_autoptr(TestRun) lost =
        run_model("m (float[N,2] x) => (float[] y) " IDENTITY "{ t = Gemm(x, w) y = LeakyRelu(t) }",
                  "--candidate floored.onnxtxt");
    assert_exit(lost, 1);
    assert_string_equal(test_findings("run", "error"), "activation-changed@y");
}

static void other_preprocessing_clips_the_input(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = run_model("m (float[N,2] x) => (float[] y) " IDENTITY "{ y = Gemm(x, w) }",
                                       "--calibration '{seed: 2, samples: 64, range: {x: [0, 0.1]}}'");
    assert_exit(run, 1);
    assert_string_equal(test_findings("run", "error"), "range-clipped@x");
    assert_contains(run->out, "preprocess the calibration data and the inputs in the same way");
}

static void a_flattened_channel_counts_only_if_it_lives(G_GNUC_UNUSED void **state) {
#define ONE_SMALL_CHANNEL(weight_for_it)                                                                     \
    "m (float[N,2] x) => (float[] y) <float[2,4] up = {9, 8, 5, 0.001, -7, 5, 6, 0.002}, float[4,1] down = " \
    "{1, 1, 1, " weight_for_it "}>"                                                                          \
    "{ t = MatMul(x, up) y = MatMul(t, down) }"
    test_write("rules.yaml", "global: {weight: {per_channel: false}}\nname: {y: null}\n");
    g_autoptr(TestRun) live = run_model(ONE_SMALL_CHANNEL("500"), "--qconfig rules.yaml");
    assert_exit(live, 0);
    assert_string_equal(test_findings("run", "warning"), "weight-collapse@t");
    g_autoptr(TestRun) dead = run_model(ONE_SMALL_CHANNEL("1"), "--qconfig rules.yaml");
    assert_exit(dead, 0);
    assert_string_equal(test_findings("run", "warning"), "");
}

static void one_huge_channel_drowns_the_rest(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = run_model("m (float[N,2] x) => (float[] y) <float[2,3] up = {900, 1, 0.5, 700, "
                                       "-1, 1}, float[3,2] down = {0.001, 0, 1, 0, 0, 1}>"
                                       "{ t = MatMul(x, up) y = MatMul(t, down) }",
                                       "");
    assert_exit(run, 1);
    assert_string_equal(test_findings("run", "error"), "range-wasted@t");
}

static void a_rule_that_matches_nothing_is_a_warning(G_GNUC_UNUSED void **state) {
    test_write("rules.yaml", "name: {fc_1: null}\nop_type: {Sqrt: x86}\n");
    g_autoptr(TestRun) run =
        run_model("m (float[N,2] x) => (float[] y) { a = Sigmoid(x) y = Sqrt(a) }", "--qconfig rules.yaml");
    assert_exit(run, 0);
    assert_string_equal(test_findings("run", "warning"), "not-quantized@y qconfig-unused");
}

static double energy_of(const json_t *object, const char *key) {
    return pow(10, -json_number_value(json_object_get(object, key)) / 10);
}

/* Independent roundings add in energy, so the items must account for the shadow run's error. */
static void the_loss_is_itemised_in_full(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run =
        test_qcheck("run suites/conv-bn-fold --inputs '{seed: 3, samples: 8}' --out run");
    assert_exit(run, 0);
    g_autoptr(json_t) result = test_result("run");
    for (size_t i = 1; i <= 3; i++) {
        const json_t *node = json_array_get(json_object_get(result, "nodes"), i),
                     *loss = json_object_get(node, "loss");
        double sum = energy_of(loss, "input_rounding_db") + energy_of(loss, "weight_rounding_db") +
                     energy_of(loss, "output_rounding_db") + energy_of(loss, "clipping_db");
        assert_near(sum / energy_of(node, "shadow_sqnr_db"), 1, 0.1);
    }
}

static void a_missed_expectation_fails(G_GNUC_UNUSED void **state) {
    test_write("strict/suite.yaml",
               "model: ../suites/mlp/model.onnxtxt\nweights: {seed: 1}\ninputs: {seed: 2, samples: 8}\n"
               "expect: {min_sqnr_db: 60, max_top1_drop: 1, fused: {ConvReLU: 1}}\n");
    g_autoptr(TestRun) run = test_qcheck("run strict --out run");
    assert_exit(run, 1);
    assert_contains(run->out, "expects min_sqnr_db: 60");
    assert_contains(run->out, "max_top1_drop: 1, which this run could not measure");
    assert_contains(run->out, "expects 1 ConvReLU, and the run has 0");
}

static void bad_input_names_the_remedy(G_GNUC_UNUSED void **state) {
    test_write("odd.onnxtxt", "m (float[N,2] x) => (float[] y) { a = Det(x) y = Hardly(a) }");
    static const char *const CASES[][2] = {
        {"frobnicate", "qcheck --help"},
        {"run", "needs a suite or a model"},
        {"run suites/mlp --bogus", "qcheck run --help"},
        {"run suites/mlp --threads 0", "--threads takes"},
        {"run missing.onnx", "missing.onnx"},
        {"run odd.onnxtxt " SEEDED, "Det"},
        {"run odd.onnxtxt " SEEDED, "Hardly"},
        {"run suites/mlp --inject nonsense", "--inject list"},
        {"run suites/mlp --inject truncate@nowhere", "no node or tensor 'nowhere'"},
        {"run suites/mlp --inject shift-pads", "does not fit any node"},
        {"graph suites/mlp --stage cooked", "choose source, fused"},
        {"eval suites/mlp", "--out"},
        {"explain bias", "there is no cause 'bias'"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autoptr(TestRun) run = test_qcheck("%s", CASES[i][0]);
        assert_exit(run, 2);
        assert_contains(run->err, CASES[i][1]);
    }
}

static void every_cause_is_explained(G_GNUC_UNUSED void **state) {
    for (const QcCause *const *cause = QC_CAUSES; *cause; cause++) {
        g_autoptr(TestRun) run = test_qcheck("explain %s", (*cause)->id);
        assert_exit(run, 0);
        assert_contains(run->out, (*cause)->summary);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constant_outputs_are_inconclusive),
        cmocka_unit_test(a_run_that_quantizes_nothing_says_so),
        cmocka_unit_test(a_nan_is_reported_where_it_starts),
        cmocka_unit_test(a_mask_is_no_finding_and_stays_float),
        cmocka_unit_test(a_cast_to_float16_is_no_fault),
        cmocka_unit_test(a_quantized_model_is_no_reference),
        cmocka_unit_test(a_range_from_zero_implies_a_relu_and_no_leaky_one),
        cmocka_unit_test(other_preprocessing_clips_the_input),
        cmocka_unit_test(a_flattened_channel_counts_only_if_it_lives),
        cmocka_unit_test(one_huge_channel_drowns_the_rest),
        cmocka_unit_test(a_rule_that_matches_nothing_is_a_warning),
        cmocka_unit_test(the_loss_is_itemised_in_full),
        cmocka_unit_test(a_missed_expectation_fails),
        cmocka_unit_test(bad_input_names_the_remedy),
        cmocka_unit_test(every_cause_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
