/* A candidate's forms are compared without its quantizers, so these faults hide in the quantizers themselves.
 * Each stands beside the healthy file that it is one edit away from. */
#include "tests/support/command.h"

#define HEAD "m (float[N,2] x) => (float[] y) "
#define IDENTITY "float[2,2] w = {1, 0, 0, 1}"
#define TIMES_THREE "float[2,2] w = {3, 0, 0, 3}"

static void model(const char *text) {
    test_write("model.onnxtxt", text);
}

G_GNUC_PRINTF(3, 4)
static void expect_findings(const char *errors, const char *warnings, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *candidate = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    test_write("candidate.onnxtxt", candidate);
    g_autoptr(TestRun) run = test_qcheck(
        "run model.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 64}' --out run");
    assert_exit(run, *errors ? 1 : 0);
    assert_string_equal(test_findings("run", "error"), errors);
    assert_string_equal(test_findings("run", "warning"), warnings);
}

static void a_round_top_of_the_range_tells_of_another_limit(G_GNUC_UNUSED void **state) {
#define UP_TO                                                                                                \
    HEAD "<" TIMES_THREE ", float s = {%.9g}, uint8 z = {0}>"                                                \
         "{ t = Gemm(x, w) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z) }"
    model(HEAD "<" TIMES_THREE
               ", float low = {0}, float high = {6}> { t = Gemm(x, w) y = Clip(t, low, high) }");
    expect_findings("", "", UP_TO, 6.0 / 255);
    expect_findings("", "", UP_TO, 5.8137 / 255);
    expect_findings("activation-changed@y", "", UP_TO, 4.0 / 255);
    expect_findings("activation-changed@y", "", UP_TO, 5.8 / 255);
    expect_findings("", "range-clipped@y output-degraded@y", UP_TO,
                    4.5 / 255); /* an edge of a histogram from 0 to 6 */
    expect_findings(
        "activation-changed@y", "",
        HEAD
        "<" TIMES_THREE ", float low = {0}, float high = {4}, float s = {%.9g}, int8 z = {0}>"
        "{ t = Gemm(x, w) c = Clip(t, low, high) q = QuantizeLinear(c, s, z) y = DequantizeLinear(q, s, z) }",
        4.0 / 127);
    model(HEAD "<" TIMES_THREE "> { t = Gemm(x, w) y = Relu(t) }");
    expect_findings("activation-changed@y", "", UP_TO, 6.0 / 255);
}

static void an_inner_range_from_zero_needs_a_relu_to_stand_for(G_GNUC_UNUSED void **state) {
#define NORM                                                                                                 \
    IDENTITY ", float[2] g = {2, 3}, float[2] b = {1, 2}, float[2] mu = {0.1, 0.2}, float[2] v = {1, 2}"
#define UNFUSED                                                                                              \
    HEAD "<" NORM ", float s = {0.03}, uint8 z = {%d}> { t = Gemm(x, w) q = QuantizeLinear(t, s, z)"         \
         " d = DequantizeLinear(q, s, z) y = BatchNormalization(d, g, b, mu, v) }"
    model(HEAD "<" NORM "> { t = Gemm(x, w) y = BatchNormalization(t, g, b, mu, v) }");
    expect_findings("", "fusion-missed@y", UNFUSED, 128);
    expect_findings("range-clipped@y", "fusion-missed@y", UNFUSED, 0);
}

#define DYNAMIC(input)                                                                                       \
    "q, s, z = DynamicQuantizeLinear(" input ") i = MatMulInteger(q, k%s) f = Cast <to = 1> (i) "            \
    "both = Mul(s, ks) y = Mul(f, both) }"

static void a_dynamic_quantizer_must_be_read_with_its_own_qparams(G_GNUC_UNUSED void **state) {
#define READ_WITH HEAD "<int8[2,2] k = {50, 0, 0, 50}, float ks = {0.02}> { " DYNAMIC("x")
    model(HEAD "<" IDENTITY "> { y = MatMul(x, w) }");
    expect_findings("", "", READ_WITH, ", z");
    expect_findings("qparams-mismatch@y", "", READ_WITH, "");
}

static void an_outlier_wastes_a_dynamic_range(G_GNUC_UNUSED void **state) {
#define SPIKE "float[2,3] up = {1, 0, 0, 0, 1, 0}, float[3] spike = {0, 0, 2000}> { t = Gemm(x, up, spike) "
    model(HEAD "<float[3,2] w = {1, 0, 0, 1, 0, 0}, " SPIKE "y = MatMul(t, w) }");
    expect_findings("range-wasted@y", "",
                    HEAD "<int8[3,2] k = {50, 0, 0, 50, 0, 0}, float ks = {0.02}, " SPIKE DYNAMIC("t"),
                    ", z");
}

static void quantizers_per_channel_are_judged_too(G_GNUC_UNUSED void **state) {
#define PER_CHANNEL                                                                                          \
    HEAD "<" IDENTITY ", float[2] s = {0.03, %g}, float[2] r = {0.03, %g}, int8[2] z = {0, 0}>"              \
         "{ t = Gemm(x, w) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, r, z) }"
    model(HEAD "<" IDENTITY "> { y = Gemm(x, w) }");
    expect_findings("", "", PER_CHANNEL, 0.04, 0.04);
    expect_findings("qparams-mismatch@y", "", PER_CHANNEL, 0.04, 0.0404);
    expect_findings("range-clipped@y", "", PER_CHANNEL, 0.001, 0.001);
    expect_findings("range-wasted@y", "", PER_CHANNEL, 9.0, 9.0);
    expect_findings("uncalibrated@y", "", PER_CHANNEL, 0.0, 0.0);
}

static void a_lost_bias_is_found_at_its_own_layer(G_GNUC_UNUSED void **state) {
#define STORED_BIAS                                                                                          \
    HEAD "<" IDENTITY ", int8[2] k = {%s}, float s = {%g}>"                                                  \
         "{ b = DequantizeLinear(k, s) p = MatMul(x, w) t = Add(p, b) y = Tanh(t) }"
    model(HEAD "<" IDENTITY ", float[2] b = {0.4, -0.3}> { p = MatMul(x, w) t = Add(p, b) y = Tanh(t) }");
    expect_findings("", "", STORED_BIAS, "100, -75", 0.004);
    expect_findings("bias-mismatch@t", "", STORED_BIAS, "0, 0", 1.0); /* as tools store a tensor of zeros */
    expect_findings("bias-mismatch@t", "", HEAD "<" IDENTITY "> { p = MatMul(x, w) y = Tanh(p) }");
    expect_findings("weight-collapse@t", "", STORED_BIAS, "0, 0", 0.9);
}

static void a_readers_own_quantizer_is_blamed_on_the_tensor(G_GNUC_UNUSED void **state) {
#define SMOOTHED(scale, zero)                                                                                \
    HEAD "<float[2,2] v = {0.55, 1.0371, -2, 6}, float[2] f = {2, 0.5}, " scale ", " zero                    \
         "> { t = Tanh(x) m = Mul(t, f) q = QuantizeLinear(m, s, z) d = DequantizeLinear(q, r, z) y = "      \
         "Gemm(d, v) }"
    model(HEAD "<float[2,2] w = {1.1, 2.0742, -1, 3}> { t = Tanh(x) y = Gemm(t, w) }");
    expect_findings("qparams-mismatch@t", "",
                    SMOOTHED("float s = {0.05}, float r = {0.051}", "int8 z = {0}"));
    expect_findings("qparams-mismatch@t", "",
                    SMOOTHED("float[2] s = {0.05, 0.02}, float[2] r = {0.05, 0.0204}", "int8[2] z = {0, 0}"));
}

static void a_poor_bias_correction_is_a_warning_beside_a_good_one(G_GNUC_UNUSED void **state) {
#define BIASES(first, second)                                                                                \
    "<" IDENTITY ", float[2] b = {" first "}, float[2] c = {" second "}, float s = {0.04}, int8 z = {0}>"
#define CORRECTED                                                                                            \
    HEAD BIASES("%s", "%s") "{ t = Gemm(x, w, b) p = QuantizeLinear(t, s, z) d = DequantizeLinear(p, s, z) " \
                            "u = Gemm(d, w, c) q = QuantizeLinear(u, s, z) y = DequantizeLinear(q, s, z) }"
    model(HEAD BIASES("0.3, -0.2", "0.1, 0.4") "{ t = Gemm(x, w, b) y = Gemm(t, w, c) }");
    expect_findings("", "", CORRECTED, "0.302, -0.197", "0.103, 0.398");
    expect_findings("", "bias-mismatch@y", CORRECTED, "0.302, -0.197", "0.137, 0.371");
    expect_findings("bias-mismatch@y", "", CORRECTED, "0.3, -0.2", "0.137, 0.371");
    expect_findings("bias-mismatch@y", "", CORRECTED, "0.302, -0.197", "0.27, 0.29");
    expect_findings("bias-mismatch@y", "", CORRECTED, "0.3, -0.2", "0.101, 0.404"); /* one factor fits both */
}

/* Every weight but the last is rounded up by 0.004, and the inputs' mean is 3: a correction is about
 * -0.012. */
static void a_slip_stands_out_among_corrected_biases(G_GNUC_UNUSED void **state) {
#define EIGHT "m (float[N,1] x) => (float[] y) <float tenth = {0.1}, float three = {3}, "
#define NEAR_THREE "{ n = Mul(x, tenth) a = Add(n, three) "
#define ROUNDED_UP                                                                                           \
    EIGHT "float[8] b = {-0.0121, -0.0119, -0.0122, -0.0118, -0.012, -0.0123, -0.0117, %g}, "                \
          "int8[1,8] k = {10, 20, 30, 40, 50, 60, 70, 127}, float ks = {0.01}, float s = {0.1}, int8 z = "   \
          "{0}> " NEAR_THREE "w = DequantizeLinear(k, ks) t = Gemm(a, w, b) q = QuantizeLinear(t, s, z) "    \
          "y = DequantizeLinear(q, s, z) }"
    model(EIGHT "float[1,8] w = {0.096, 0.196, 0.296, 0.396, 0.496, 0.596, 0.696, 1.27}> " NEAR_THREE
                "y = Gemm(a, w) }");
    expect_findings("", "", ROUNDED_UP, 0.0002);
    expect_findings("bias-mismatch@y", "", ROUNDED_UP, 0.07); /* under a step of the output */
}

static void powers_of_two_may_be_one_and_may_clip(G_GNUC_UNUSED void **state) {
#define POWERS                                                                                               \
    HEAD "<float[2,2] w = {9, 0, 0, 9}, float s = {%g}, float u = {1}, int8 z = {0}, int8[2] k = {127, "     \
         "-50}, float ks = {0.03125}> { p = QuantizeLinear(x, s, z) d = DequantizeLinear(p, s, z) b = "      \
         "DequantizeLinear(k, ks) t = Gemm(d, w, b) q = QuantizeLinear(t, u, z) y = DequantizeLinear(q, u, " \
         "z) }"
    model(HEAD "<float[2,2] w = {9, 0, 0, 9}, float[2] b = {4.4, -1.56}> { y = Gemm(x, w, b) }");
    expect_findings("", "", POWERS, 0.03125);
    expect_findings("uncalibrated@y", "", POWERS, 0.03);
}

static void ranges_that_share_the_harm_leave_the_error_to_the_output(G_GNUC_UNUSED void **state) {
#define STAGE(from, to)                                                                                      \
    " q" to " = QuantizeLinear(" from ", s, z) d" to " = DequantizeLinear(q" to ", s, z) " to " = Gemm(d" to \
    ", w)"
#define TURN "<float[2,2] w = {0.8, 0.6, -0.6, 0.8}, float s = {1.3}, int8 z = {0}>"
    model(HEAD TURN "{ a = Gemm(x, w) b = Gemm(a, w) c = Gemm(b, w) y = Gemm(c, w) }");
    expect_findings("output-ruined@y", "range-wasted@a range-wasted@b range-wasted@x range-wasted@c",
                    HEAD TURN "{" STAGE("x", "a") STAGE("a", "b") STAGE("b", "c") STAGE("c", "y") "}");
}

static void a_bias_may_come_after_the_residual(G_GNUC_UNUSED void **state) {
#define SKIP HEAD "<float[2,2] w = {1, 2, -1, 3}, float[2] b = {0.4, -0.3}> { p = MatMul(x, w) "
    model(SKIP "t = Add(p, b) u = Add(t, x) y = Tanh(u) }");
    expect_findings("", "", SKIP "t = Add(p, x) u = Add(t, b) y = Tanh(u) }");
}

static void a_bias_on_the_residual_is_not_missing(G_GNUC_UNUSED void **state) {
#define TWO_LAYERS(bias)                                                                                     \
    HEAD "<float[2,2] w = {1, 2, -1, 3}, float[2,2] v = {0.5, -1, 1, 0.3}, float[2] b = {0.4, -0.3}, "       \
         "float[2] c = {" bias "}> { o = MatMul(x, v) a = Add(o, c) r = Tanh(a) p = MatMul(r, w) "
    model(TWO_LAYERS("0.2, 0.1") "t = Add(p, b) u = Add(r, t) y = Tanh(u) }");
    expect_findings("bias-mismatch@a", "",
                    TWO_LAYERS("0.4, 0.2") "t = Add(r, b) u = Add(t, p) y = Tanh(u) }");
}

static void a_scale_may_flatten_any_constant(G_GNUC_UNUSED void **state) {
#define STORED_GAIN HEAD "<int8[2] k = {%s}, float s = {%g}> { g = DequantizeLinear(k, s) y = Mul(x, g) }"
    model(HEAD "<float[2] g = {0.4, -0.3}> { y = Mul(x, g) }");
    expect_findings("", "", STORED_GAIN, "100, -75", 0.004);
    expect_findings("", "", STORED_GAIN, "127, -100", 0.003); /* its observer clipped */
    expect_findings("weight-collapse@y", "", STORED_GAIN, "1, 0", 0.7);
}

static void a_mild_range_does_not_hide_a_ruinous_one(G_GNUC_UNUSED void **state) {
#define COARSE HEAD "<float c = {0.03}, float s = {0.45}, float u = {0.47}, uint8 z = {128}> { "
#define TO_Y(scale) " q = QuantizeLinear(t, " scale ", z) y = DequantizeLinear(q, " scale ", z) }"
    model(COARSE "y = Mul(x, c) }");
    expect_findings("range-wasted@y", "",
                    COARSE
                    "p = QuantizeLinear(x, s, z) d = DequantizeLinear(p, s, z) t = Mul(d, c)" TO_Y("s"));
    model(HEAD "<" IDENTITY ", float c = {0.03}> { g = Gemm(x, w) y = Mul(g, c) }");
    expect_findings("range-wasted@y", "",
                    HEAD "<float[2,2] w = {2, 0, 0, 2}, float c = {0.015}, float s = {0.9}, float u = "
                         "{0.47}, uint8 z = {128}> { g = Gemm(x, w) "
                         "p = QuantizeLinear(g, s, z) d = DequantizeLinear(p, s, z) t = Mul(d, c)" TO_Y("u"));
}

static void ranges_after_an_added_relu_are_its_echoes(G_GNUC_UNUSED void **state) {
    model(HEAD "<" IDENTITY "> { t = Gemm(x, w) y = Gemm(t, w) }");
    expect_findings("range-clipped@t", "",
                    HEAD "<" IDENTITY
                         ", float s = {0.013}, float u = {0.014}, uint8 z = {0}> { t = Gemm(x, w) "
                         "p = QuantizeLinear(t, s, z) d = DequantizeLinear(p, s, z) g = Gemm(d, w) "
                         "q = QuantizeLinear(g, u, z) y = DequantizeLinear(q, u, z) }");
}

#define SIBLINGS                                                                                             \
    "m (float[N,2] x) => (float[] y, float[] v) <float[2,2] a = {1, 2, 3, -1}, float[2,2] b = {-2, 1, 1, 1}"

static void a_lost_residual_is_one_finding(G_GNUC_UNUSED void **state) {
    model(SIBLINGS ", " TIMES_THREE
                   "> { t = Gemm(x, w) u = Add(t, x) r = Relu(u) y = Gemm(r, a) v = Gemm(r, b) }");
    expect_findings(
        "input-miswired@y", "",
        SIBLINGS ", " TIMES_THREE ", float s = {0.0413}, uint8 z = {0}> { t = Gemm(x, w) "
                 "q = QuantizeLinear(t, s, z) d = DequantizeLinear(q, s, z) y = Gemm(d, a) v = Gemm(d, b) }");
}

static void an_infinite_scale_does_not_mix_up_its_readers(G_GNUC_UNUSED void **state) {
    model(SIBLINGS
          ", float[2] c = {0, 0.01}> { t = Gemm(x, a, c) u = Gemm(x, b, c) y = Tanh(t) v = Tanh(u) }");
    expect_findings("uncalibrated@x", "",
                    SIBLINGS
                    ", float s = {inf}, uint8 z = {128}, int32[2] k = {0, 0}>"
                    "{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) c = DequantizeLinear(k, s) "
                    "n1 = Gemm(d, b, c) n2 = Gemm(d, a, c) y = Tanh(n2) v = Tanh(n1) }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_round_top_of_the_range_tells_of_another_limit),
        cmocka_unit_test(an_inner_range_from_zero_needs_a_relu_to_stand_for),
        cmocka_unit_test(a_dynamic_quantizer_must_be_read_with_its_own_qparams),
        cmocka_unit_test(an_outlier_wastes_a_dynamic_range),
        cmocka_unit_test(quantizers_per_channel_are_judged_too),
        cmocka_unit_test(a_lost_bias_is_found_at_its_own_layer),
        cmocka_unit_test(a_readers_own_quantizer_is_blamed_on_the_tensor),
        cmocka_unit_test(a_poor_bias_correction_is_a_warning_beside_a_good_one),
        cmocka_unit_test(a_slip_stands_out_among_corrected_biases),
        cmocka_unit_test(powers_of_two_may_be_one_and_may_clip),
        cmocka_unit_test(ranges_that_share_the_harm_leave_the_error_to_the_output),
        cmocka_unit_test(a_bias_may_come_after_the_residual),
        cmocka_unit_test(a_bias_on_the_residual_is_not_missing),
        cmocka_unit_test(a_scale_may_flatten_any_constant),
        cmocka_unit_test(a_mild_range_does_not_hide_a_ruinous_one),
        cmocka_unit_test(ranges_after_an_added_relu_are_its_echoes),
        cmocka_unit_test(a_lost_residual_is_one_finding),
        cmocka_unit_test(an_infinite_scale_does_not_mix_up_its_readers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
