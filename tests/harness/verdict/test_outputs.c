/* Whether the outputs are usable, and who is to blame. The candidates are faithful, and quantize by hand:
 * rounding to a step s has the noise s^2 / 12, and the inputs have a variance of 1. */
#include <math.h>

#include "tests/support/command.h"

#define RUN "run model.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 256}' --out run"
#define HEAD "m (float[N,8] x) => (float[] y) "
#define QDQ(from, to, scale)                                                                                 \
    " " to "q = QuantizeLinear(" from ", " scale ", z) " to " = DequantizeLinear(" to "q, " scale ", z) "

G_GNUC_PRINTF(2, 3) static void write_pair(const char *model, const char *candidate, ...) {
    va_list arguments;
    va_start(arguments, candidate);
    g_autofree char *text = g_strdup_vprintf(candidate, arguments);
    va_end(arguments);
    test_write("model.onnxtxt", model);
    test_write("candidate.onnxtxt", text);
}

static void expect_findings(const char *flags, const char *errors, const char *warnings) {
    g_autoptr(TestRun) run = test_qcheck(RUN " %s", flags);
    assert_string_equal(test_findings("run", "error"), errors);
    assert_string_equal(test_findings("run", "warning"), warnings);
    assert_exit(run, *errors ? 1 : 0);
}

/* Lent by the result. */
static const json_t *evidence_of(const json_t *result, const char *cause, const char *key) {
    const json_t *findings = json_object_get(result, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (g_str_equal(json_string_value(json_object_get(json_array_get(findings, i), "cause")), cause))
            return json_object_get(json_object_get(json_array_get(findings, i), "evidence"), key);
    return NULL;
}

/* Each quantizer keeps 35 dB of its tensor. The difference of the two tensors keeps 20 log10(gap) less. */
static void write_cancelling_pair(double gap) {
    g_autofree char *model =
        g_strdup_printf(HEAD "<float c = {%g}> { a = Sin(x) b = Mul(a, c) y = Sub(b, a) }", 1 + gap);
    write_pair(model,
               HEAD "<float c = {%g}, float s = {0.04}, uint8 z = {128}> { a = Sin(x) t = Mul(a, c)" QDQ(
                   "t", "b", "s") "y = Sub(b, a) }",
               1 + gap);
}

static double cancelling_db(double gap) {
    double variance_of_sine = (1 - exp(-2)) / 2;
    return 10 * log10(gap * gap * variance_of_sine / (0.04 * 0.04 / 12));
}

static void a_faithful_file_fails_if_its_output_is_noise(G_GNUC_UNUSED void **state) {
    write_cancelling_pair(0.5);
    expect_findings("", "", "");
    write_cancelling_pair(0.1);
    expect_findings("", "", "output-degraded@y");
    write_cancelling_pair(0.04);
    expect_findings("", "output-ruined@y", "");
    assert_qcheck(1, "FAIL: faithful to the float model; outputs ruined", RUN);
    g_autoptr(json_t) result = test_result("run");
    assert_near(json_number_value(evidence_of(result, "output-ruined", "sqnr_db")), cancelling_db(0.04), 1.5);
    const json_t *blame = evidence_of(result, "output-ruined", "blame");
    assert_int_equal(json_array_size(blame), 1);
    assert_string_equal(json_string_value(json_object_get(json_array_get(blame, 0), "tensor")), "b");
}

static void a_bound_replaces_the_limits(G_GNUC_UNUSED void **state) {
    write_cancelling_pair(0.04);
    expect_findings("--min-sqnr 3", "", "");
    write_cancelling_pair(0.5);
    g_autoptr(TestRun) run = test_qcheck(RUN " --min-sqnr %.0f", cancelling_db(0.5) + 2);
    assert_exit(run, 1);
    assert_string_equal(test_findings("run", "error"), "expectation@y");
    assert_contains(run->out, "undoing 1 of the 1 quantizers");
}

static void small_scores_drown_beside_large_boxes(G_GNUC_UNUSED void **state) {
#define DETECTOR                                                                                             \
    HEAD "<float c = {100}, float s = {4}, uint8 z = {128}> { boxes = Mul(x, c) scores = Sigmoid(x) "
    write_pair(DETECTOR "y = Concat <axis = 1> (boxes, scores) }",
               DETECTOR "t = Concat <axis = 1> (boxes, scores)" QDQ("t", "y", "s") "}");
    assert_qcheck(1, "the part 'scores' of 'y'", RUN);
    assert_qcheck(1, "the part 'scores' of 'y'", RUN " --min-sqnr 30");
    write_pair(DETECTOR "y = Concat <axis = 1> (boxes, scores) }",
               DETECTOR QDQ("boxes", "b", "s") "y = Concat <axis = 1> (b, scores) }");
    expect_findings("", "", "");
}

static void a_constant_is_ruined_whatever_its_sqnr(G_GNUC_UNUSED void **state) {
#define OFFSET HEAD "<float c = {100}, float s = {10}, uint8 z = {0}> { a = Tanh(x) "
    write_pair(OFFSET "y = Add(a, c) }", OFFSET "t = Add(a, c)" QDQ("t", "y", "s") "}");
    assert_qcheck(1, "flattened to nearly one value", RUN);
    g_autoptr(json_t) result = test_result("run");
    assert_true(json_number_value(evidence_of(result, "output-ruined", "sqnr_db")) > 40);
}

static void a_poor_range_counts_only_if_the_outputs_feel_it(G_GNUC_UNUSED void **state) {
#define SIDE_BRANCH HEAD "<float c = {%g}, float s = {0.7}, float u = {0.04}, uint8 z = {128}> { "
    for (int felt = 0; felt < 2; felt++) {
        g_autofree char *model =
            g_strdup_printf(SIDE_BRANCH "a = Sin(x) b = Mul(a, c) y = Add(b, x) }", felt ? 0.2 : 0.001);
        write_pair(model,
                   SIDE_BRANCH
                   "t = Sin(x)" QDQ("t", "a", "s") "b = Mul(a, c) v = Add(b, x)" QDQ("v", "y", "u") "}",
                   felt ? 0.2 : 0.001);
        expect_findings("", "", felt ? "range-wasted@a" : "");
        assert_string_equal(test_findings("run", "note"), felt ? "" : "range-wasted@a");
    }
}

static void scores_over_tokens_are_judged_by_their_choices(G_GNUC_UNUSED void **state) {
    /* An offset that all scores share gives a fine SQNR, and leaves no levels for the choice. */
#define DECODER                                                                                              \
    "m (int64[N,6] ids) => (float[] y) <float[4,2] table = {1, 0, 0, 1, -1, 0, 0, -1}, "                     \
    "float[2,4] head = {3, 0, -3, 0, 0, 3, 0, -3}, float c = {1000}, float s = {%g}, uint16 z = {0}> "       \
    "{ e = Gather(table, ids) l = MatMul(e, head) "
    for (int coarse = 0; coarse < 2; coarse++) {
        g_autofree char *model = g_strdup_printf(DECODER "y = Add(l, c) }", 1.0);
        write_pair(model, DECODER "t = Add(l, c)" QDQ("t", "y", "s") "}", coarse ? 10 : 0.02);
        g_autoptr(TestRun) run = test_qcheck(RUN " --inputs '{seed: 1, samples: 64, range: {ids: [0, 3]}}'");
        assert_exit(run, coarse);
        g_autoptr(json_t) result = test_result("run");
        const json_t *output = json_array_get(json_object_get(result, "outputs"), 0);
        double total = exp(3) + 2 + exp(-3), entropy = log(total) - (3 * exp(3) - 3 * exp(-3)) / total;
        assert_true(json_number_value(json_object_get(output, "sqnr_db")) > 50);
        assert_near(json_number_value(json_object_get(output, "kl_divergence")),
                    coarse ? log(4) - entropy : 0, 1e-3);
        assert_near(json_number_value(json_object_get(output, "top1_agreement")), coarse ? 25 : 100,
                    coarse ? 10 : 0);
    }
}

static void a_quantizer_that_quantized_nothing_is_inconclusive(G_GNUC_UNUSED void **state) {
#define WRITTEN_BY "<ir_version: 10, opset_import: [\"\": 21], producer_name: \"%s\"> " HEAD "{ y = Sin(x) }"
    write_pair(HEAD "{ y = Sin(x) }", WRITTEN_BY, "onnx.quantize");
    assert_qcheck(3, "quantized nothing", RUN);
    write_pair(HEAD "{ y = Sin(x) }", WRITTEN_BY, "onnxsim");
    expect_findings("", "", "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_faithful_file_fails_if_its_output_is_noise),
        cmocka_unit_test(a_bound_replaces_the_limits),
        cmocka_unit_test(small_scores_drown_beside_large_boxes),
        cmocka_unit_test(a_constant_is_ruined_whatever_its_sqnr),
        cmocka_unit_test(a_poor_range_counts_only_if_the_outputs_feel_it),
        cmocka_unit_test(scores_over_tokens_are_judged_by_their_choices),
        cmocka_unit_test(a_quantizer_that_quantized_nothing_is_inconclusive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
