/* A runtime's mistake is spelled as a change to the text of the model, and `qcheck eval` records that. */
#include <math.h>
#include <string.h>

#include "tests/support/command.h"

typedef struct {
    const char *from, *to; /* every occurrence in the nodes */
    const char *errors;
} Mistake;

typedef struct {
    const char *inputs, *inner; /* the inner tensors that a full recording has */
    const char *constants;      /* in which "@N low high" stands for N random numbers, and "#N" for int8 */
    const char *nodes;
} Network;

static char *draw_constants(const char *pattern) {
    g_autoptr(GRand) random = g_rand_new_with_seed(7);
    GString *text = g_string_new(NULL);
    for (char *at = (char *)pattern; *at;) {
        if (*at != '@' && *at != '#') {
            g_string_append_c(text, *at++);
            continue;
        }
        bool whole = *at == '#';
        long count = strtol(at + 1, &at, 10);
        double low = strtod(at, &at), high = strtod(at, &at);
        for (long i = 0; i < count; i++)
            g_string_append_printf(text, "%s%.*f", i ? ", " : "", whole ? 0 : 5,
                                   g_rand_double_range(random, low, high));
    }
    return g_string_free(text, FALSE);
}

static void write_model(const char *path, const Network *network, const char *nodes, const char *inner) {
    g_autofree char *constants = draw_constants(network->constants);
    g_autofree char *text =
        g_strdup_printf("m (%s) => (float[] y%s) <%s> { %s }", network->inputs, inner, constants, nodes);
    test_write(path, text);
}

static char *spell(const char *nodes, const Mistake *mistake) {
    GString *text = g_string_new(nodes);
    assert_true(!mistake->from || g_string_replace(text, mistake->from, mistake->to, 0) > 0);
    return g_string_free(text, FALSE);
}

/* With `source`, the network is a candidate for it. */
static void expect(const Network *network, const char *source, const Mistake *mistake, bool inner,
                   const char *flags) {
#define SEEDED " --inputs '{seed: 1, samples: 8}'"
    g_autofree char *nodes = spell(network->nodes, mistake);
    write_model("device.onnxtxt", network, nodes, inner ? network->inner : "");
    write_model("file.onnxtxt", network, network->nodes, "");
    write_model("model.onnxtxt", network, source ? source : network->nodes, "");
    g_autoptr(TestRun) recorded = test_qcheck("eval device.onnxtxt --out device.h5" SEEDED);
    assert_exit(recorded, 0);
    g_autofree char *command = g_strconcat("run model.onnxtxt --recorded device.h5 --keep 0 --out run" SEEDED,
                                           source ? " --candidate file.onnxtxt " : " ", flags, NULL);
    g_autoptr(TestRun) run = test_qcheck("%s", command);
    const char *found = test_findings("run", "error");
    if (!g_str_equal(found, mistake->errors))
        fail_msg("with '%s' and %s: '%s', not '%s'", mistake->to ? mistake->to : "no mistake",
                 inner ? "inner tensors" : "the output alone", found, mistake->errors);
    assert_exit(run, *mistake->errors ? 1 : 0);
}

static void expect_each(const Network *network, const char *source, const Mistake *mistakes, size_t count) {
    for (size_t i = 0; i < 2 * count; i++)
        expect(network, source, &mistakes[i / 2], i % 2, "");
}

static void a_flattened_tensor_points_to_no_mistake(G_GNUC_UNUSED void **state) {
    static const Network SCORES = {
        "float[N,16] x", "", "float s = {0.004}, uint8 z = {0}",
        "p = Softmax(x) q = QuantizeLinear(p, s, z) y = DequantizeLinear(q, s, z)"};
    expect(&SCORES, "y = Softmax(x)", &(Mistake){"Softmax(x)", "Sub(x, x)", "unexplained@y"}, false,
           "--allow output-ruined");
}

static void a_spelled_out_epsilon_is_no_bias(G_GNUC_UNUSED void **state) {
    static const Network NORM = {
        "float[N,16] x", "", "float e = {0.1}, float usual = {0.01}, int64[1] last = {-1}, float two = {2}",
        "m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) a = Add(v, e) r = "
        "Sqrt(a) y = Div(c, r)"};
    expect(&NORM, NULL, &(Mistake){"Add(v, e)", "Add(v, usual)", "attribute-changed@a"}, false, "");
}

static const Network FLOATS = {
    "float[N,4,8,8] x",
    ", float[] r, float[] d, float[] l, float[] p, float[] u, float[] j, float[] i, float[] k",
    "float[4,4,3,3] w = {@144 -0.3 0.3}, float[4,4,3,3] v = {@144 -0.3 0.3}, float[4] b = {@4 0.1 0.5}, "
    "float[4] a = {@4 -0.5 -0.1}, float[4] g = {@4 0.6 1.9}, float[4] h = {@4 -0.4 0.4}, "
    "float[4] mean = {@4 -0.3 0.3}, float[4] var = {@4 0.5 2}, float[4] up = {1, 1, 2, 2}, "
    "float[4] one = {0, 0, 0.2, 0}, float[4,1,1,1] rows = {@4 0.7 1.4}, float[4,1,1] columns = {@4 0.7 1.4}, "
    "float[4,4,3,3] noise = {@144 -0.1 0.1}, float zero = {0}, float limit = {1.3}, float three = {3}",
    "c = Conv <pads = [2,2,2,2], dilations = [2,2]> (x, w, b) "
    "n = BatchNormalization <epsilon = 0.001> (c, g, h, mean, var) r = Relu(n) "
    "d = Conv <pads = [1,1,1,1], strides = [2,2]> (r, v, a) l = LeakyRelu <alpha = 0.2> (d) "
    "p = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1], count_include_pad = 1> (l) "
    "u = Resize <mode = \"linear\"> (p, , up) j = Sub(u, r) i = InstanceNormalization(j, g, h) "
    "k = Concat <axis = 1> (i, r) y = Softmax <axis = 1> (k)",
};

#define DOWN "d = Conv <pads = [1,1,1,1], strides = [2,2]> "

static void names_a_change_of_structure(G_GNUC_UNUSED void **state) {
    static const Mistake MISTAKES[] = {
        {NULL, NULL, ""},
        {"Relu(n)", "Identity(n)", "activation-changed@r"},
        {"Relu(n)", "Clip(n, zero, limit)", "activation-changed@r"},
        {"alpha = 0.2", "alpha = 0.17", "activation-changed@l"},
        {"Sub(u, r)", "Sub(r, u)", "input-miswired@j"},
        {"(i, r)", "(i, u)", "input-miswired@k"},
    };
    expect_each(&FLOATS, NULL, MISTAKES, G_N_ELEMENTS(MISTAKES));
}

static void names_a_changed_attribute(G_GNUC_UNUSED void **state) {
    static const Mistake MISTAKES[] = {
        {"pads = [2,2,2,2], dilations = [2,2]", "pads = [1,1,1,1]", "attribute-changed@r"},
        {"pads = [1,1,1,1], strides", "pads = [0,0,1,1], strides", "attribute-changed@d"},
        {"count_include_pad = 1", "count_include_pad = 0", "attribute-changed@p"},
        {"\"linear\"", "\"linear\", coordinate_transformation_mode = \"align_corners\"",
         "attribute-changed@u"},
        {"InstanceNormalization", "InstanceNormalization <epsilon = 0.01>", "attribute-changed@i"},
        {"Softmax <axis = 1>", "Softmax", "attribute-changed@y"},
    };
    expect_each(&FLOATS, NULL, MISTAKES, G_N_ELEMENTS(MISTAKES));
}

static void names_an_attribute_that_changes_a_shape(G_GNUC_UNUSED void **state) {
    Network network = FLOATS;
    network.inner = ", float[] c, float[] p";
    network.nodes =
        "c = Conv <pads = [1,1,1,1]> (x, w, b) "
        "p = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1> (c) y = Conv(p, v, a)";
    static const Mistake MISTAKES[] = {
        {", ceil_mode = 1", "", "attribute-changed@p"},
        {", strides = [2,2]", "", "attribute-changed@p"},
        {"<pads = [1,1,1,1]>", "", "attribute-changed@c"},
    };
    expect_each(&network, NULL, MISTAKES, G_N_ELEMENTS(MISTAKES));
}

static void names_wrong_parameters(G_GNUC_UNUSED void **state) {
    static const Mistake MISTAKES[] = {
        {DOWN "(r, v, a)", "e = Mul(a, three) " DOWN "(r, v, e)", "bias-mismatch@d"},
        {DOWN "(r, v, a)", "e = Add(a, one) " DOWN "(r, v, e)", "bias-mismatch@d"},
        {DOWN "(r, v, a)", "e = Mul(v, rows) " DOWN "(r, e, a)", "weight-factor@d"},
        {DOWN "(r, v, a)", "e = Mul(v, columns) " DOWN "(r, e, a)", "weight-factor@d"},
        {DOWN "(r, v, a)", "e = Transpose <perm = [1,0,2,3]> (v) " DOWN "(r, e, a)", "weight-layout@d"},
    };
    expect_each(&FLOATS, NULL, MISTAKES, G_N_ELEMENTS(MISTAKES));
}

static void names_no_cause_that_leaves_a_residual(G_GNUC_UNUSED void **state) {
#define GARBLED "e = Add(v, noise) " DOWN "(r, e, a)"
    expect(&FLOATS, NULL, &(Mistake){DOWN "(r, v, a)", GARBLED, "unexplained@d"}, true, "");
    expect(&FLOATS, NULL, &(Mistake){DOWN "(r, v, a)", GARBLED, "unexplained@y"}, false, "");
    /* The lost bias is most of the difference, but not all. */
    expect(
        &FLOATS, NULL,
        &(Mistake){DOWN "(r, v, a)", "f = Mul(noise, noise) e = Add(v, f) " DOWN "(r, e)", "unexplained@d"},
        true, "");
}

static const Network INTEGERS = {
    "float[N,24] x",
    ", uint8[] xq, uint8[] cq",
    "int8[24,24] k = {#576 -60 60}, int8[24,24] m = {#576 -60 60}, float ks = {0.0061}, int8 kz = {0}, int8 "
    "off = {3}, "
    "int32[24] b = {#24 -3000 3000}, float s = {0.031}, uint8 z = {131}, float bs = {0.0001891}, float wide "
    "= {0.0064}, "
    "uint8 other = {128}, float nothing = {0}",
    "xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z) kd = DequantizeLinear(k, ks, kz) "
    "bd = DequantizeLinear(b, bs) c = Gemm(xd, kd, bd) cq = QuantizeLinear(c, s, z) cd = "
    "DequantizeLinear(cq, s, z) "
    "md = DequantizeLinear(m, ks) e = MatMul(cd, md) yq = QuantizeLinear(e, s, z) y = DequantizeLinear(yq, "
    "s, z)",
};
#define REAL(name, scale) name "f = Cast <to = 1> (" name ") " name "r = Mul(" name "f, " scale ") "

static void names_misread_integers(G_GNUC_UNUSED void **state) {
    static const Mistake MISTAKES[] = {
        {NULL, NULL, ""},
        {"(k, ks, kz)", "(k, ks, off)", "weight-qparams@c"},
        {"kd = DequantizeLinear(k, ks, kz)", "signed = DequantizeLinear(k, ks, kz) kd = Max(signed, nothing)",
         "weight-qparams@c"},
        {"(xq, s, z)", "(xq, s)", "qparams-mismatch@c"},
        {"(xd, kd, bd)", "(xd, kd)", "bias-mismatch@c"},
    };
    const char *source =
        REAL("k", "ks") REAL("m", "ks") REAL("b", "bs") "c = Gemm(x, kr, br) y = MatMul(c, mr)";
    expect_each(&INTEGERS, source, MISTAKES, G_N_ELEMENTS(MISTAKES));
    expect(&INTEGERS, source, &(Mistake){"(k, ks, kz)", "(k, wide, kz)", "weight-qparams@c"}, true, "");
}

/* Few elements, and a loss that the noise of a coarse input hides. */
static void names_a_small_mistake_between_recorded_tensors(G_GNUC_UNUSED void **state) {
    static const Network NETWORK = {
        "float[N,24] x", "",
        "int8[24,24] k = {#576 -60 60}, int8[24,24] m = {#576 -60 60}, float ks = {0.0061}, float wide = "
        "{0.0063}, "
        "float coarse = {0.2}, float s = {0.035}, uint8 z = {131}, float nudge = {0.015}",
        "xq = QuantizeLinear(x, coarse, z) xd = DequantizeLinear(xq, coarse, z) kd = DequantizeLinear(k, ks) "
        "c = MatMul(xd, kd) cq = QuantizeLinear(c, s, z) cd = DequantizeLinear(cq, s, z) "
        "l = LeakyRelu <alpha = 0.5> (cd) lq = QuantizeLinear(l, s, z) ld = DequantizeLinear(lq, s, z) "
        "md = DequantizeLinear(m, ks) e = MatMul(ld, md) yq = QuantizeLinear(e, s, z) y = "
        "DequantizeLinear(yq, s, z)"};
    static const Mistake MISTAKES[] = {
        {NULL, NULL, ""},
        {"lq = QuantizeLinear(l,", "u = Add(l, nudge) lq = QuantizeLinear(u,", ""}, /* as a device may */
        {"alpha = 0.5", "alpha = 0.55", "activation-changed@l"},
        {"(m, ks)", "(m, wide)", "weight-qparams@y"},
    };
    const char *source =
        REAL("k", "ks") REAL("m", "ks") "c = MatMul(x, kr) l = LeakyRelu <alpha = 0.5> (c) y = MatMul(l, mr)";
    for (size_t i = 0; i < G_N_ELEMENTS(MISTAKES); i++)
        expect(&NETWORK, source, &MISTAKES[i], false, "");
}

/* TFLite multiplies by a fraction, rounds, and shifts: here 0.1 is 0.8 / 2^3. */
static void a_kernel_may_round_twice(G_GNUC_UNUSED void **state) {
    static const Network NETWORK = {
        "float[N,2,16,16] x", ", int8[] xq",
        "int8[2,2,1,1] k = {7, -3, 4, 5}, float ks = {0.1}, float s = {0.04}, int8 z = {-3}, float coarse = "
        "{0.005}, float half = {0.5}, float eight = {8}",
        "xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z) kd = DequantizeLinear(k, ks) "
        "c = Conv(xd, kd) yq = QuantizeLinear(c, s, z) y = DequantizeLinear(yq, s, z)"};
#define TWICE(first)                                                                                         \
    "t = Div(c, coarse) u = " first                                                                          \
    "(t) v = Div(u, eight) w = Add(v, half) f = Floor(w) r = Mul(f, s) yq = QuantizeLinear(r"
    const char *source = REAL("k", "ks") "y = Conv(x, kr)";
    expect_each(&NETWORK, source, &(Mistake){"yq = QuantizeLinear(c", TWICE("Round"), ""}, 1);
    expect(&NETWORK, source,
           &(Mistake){"yq = QuantizeLinear(c",
                      "t = Div(c, s) f = Floor(t) r = Mul(f, s) yq = QuantizeLinear(r", "rounding-mode@y"},
           true, "");
}

/* Two products, summed in 16 bits. */
static void names_saturation_behind_a_dynamic_quantizer(G_GNUC_UNUSED void **state) {
    static const Network NETWORK = {
        "float[N,32,2] x", ", uint8[] q",
        "int8[2,4] k = {#8 90 127}, float ks = {0.01}, float top = {32767}, float one = {1}, int64[1] rows = "
        "{0}",
        "q, s, z = DynamicQuantizeLinear(x) sums = MatMulInteger(q, k, z) real = Cast <to = 1> (sums) "
        "unit = Mul(s, ks) y = Mul(real, unit)"};
    static const Mistake MISTAKES[] = {
        {NULL, NULL, ""},
        {"sums = MatMulInteger(q, k, z) real = Cast <to = 1> (sums)",
         REAL("q", "one") REAL("k", "one") REAL(
             "z", "one") "pairs = MatMul(qr, kr) held = Min(pairs, top) "
                         "columns = ReduceSum(kr, rows) offset = Mul(columns, zr) real = Sub(held, offset)",
         "accumulator-saturation@y"},
    };
    expect_each(&NETWORK, REAL("k", "ks") "y = MatMul(x, kr)", MISTAKES, G_N_ELEMENTS(MISTAKES));
}

static const Network PRODUCTS = {"float[N,32] x", ", float[] c, float[] t",
                                 "float[32,32] w = {@1024 -0.3 0.3}, float[32,32] v = {@1024 -0.3 0.3}, "
                                 "float[32] b = {@32 0.1 0.3}, float tf32 = {8193}, float bfloat16 = {65537}",
                                 "c = Gemm(x, w, b) t = Tanh(c) y = MatMul(t, v)"};

/* Veltkamp's splitting keeps the leading bits of a float32. */
#define ROUND(x, format)                                                                                     \
    x "1 = Mul(" x ", " format ") " x "2 = Sub(" x "1, " x ") " x "r = Sub(" x "1, " x "2) "
#define IN(format, bias)                                                                                     \
    ROUND("x", format)                                                                                       \
    ROUND("w", format)                                                                                       \
    ROUND("v", format) "c = Gemm(xr, wr" bias ") t = Tanh(c) " ROUND("t", format) "y = MatMul(tr, vr)"
#define HALF(x) x "h = Cast <to = 10> (" x ") "
#define FULL(x) x " = Cast <to = 1> (" x "h) "
#define IN_HALVES                                                                                            \
    HALF("x")                                                                                                \
    HALF("w")                                                                                                \
    HALF("b")                                                                                                \
    HALF("v") "ch = Gemm(xh, wh, bh) th = Tanh(ch) yh = MatMul(th, vh) " FULL("c") FULL("t") FULL("y")

static void expect_format(const char *nodes, const char *format) {
    g_autofree char *flag = g_strconcat("--precision ", format, NULL);
    for (int inner = 0; inner < 2; inner++) {
        expect(&PRODUCTS, NULL, &(Mistake){PRODUCTS.nodes, nodes, "reduced-precision@c"}, inner, "");
        g_autoptr(json_t) result = test_result("run");
        json_t *evidence =
            json_object_get(json_array_get(json_object_get(result, "findings"), 0), "evidence");
        assert_string_equal(json_string_value(json_object_get(evidence, "precision")), format);
        expect(&PRODUCTS, NULL, &(Mistake){PRODUCTS.nodes, nodes, ""}, inner, flag);
    }
}

static void names_the_format_that_a_runtime_took(G_GNUC_UNUSED void **state) {
    expect_format(IN("tf32", ", b"), "tf32");
    expect_format(IN("bfloat16", ", b"), "bfloat16");
    expect_format(IN_HALVES, "float16");
}

static void a_declared_format_covers_nothing_else(G_GNUC_UNUSED void **state) {
    for (int inner = 0; inner < 2; inner++) {
        expect(&PRODUCTS, NULL, &(Mistake){PRODUCTS.nodes, IN("bfloat16", ", b"), "reduced-precision@c"},
               inner, "--precision float16");
        expect(&PRODUCTS, NULL, &(Mistake){PRODUCTS.nodes, IN("bfloat16", ""), "bias-mismatch@c"}, inner,
               "--precision bfloat16");
    }
    expect(&PRODUCTS, NULL,
           &(Mistake){PRODUCTS.nodes, IN("bfloat16", ""), "bias-mismatch@c reduced-precision@y"}, true, "");
}

static void an_approximation_is_a_warning(G_GNUC_UNUSED void **state) {
    Network network = PRODUCTS;
    network.nodes = "c = Gemm(x, w, b) t = Gelu(c) y = MatMul(t, v)";
    expect(&network, NULL, &(Mistake){"Gelu", "Gelu <approximate = \"tanh\">", ""}, true, "");
    assert_contains(test_findings("run", "warning"), "approximation@t");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spelled_out_epsilon_is_no_bias),
        cmocka_unit_test(a_flattened_tensor_points_to_no_mistake),
        cmocka_unit_test(names_a_change_of_structure),
        cmocka_unit_test(names_a_changed_attribute),
        cmocka_unit_test(names_an_attribute_that_changes_a_shape),
        cmocka_unit_test(names_wrong_parameters),
        cmocka_unit_test(names_no_cause_that_leaves_a_residual),
        cmocka_unit_test(names_misread_integers),
        cmocka_unit_test(names_a_small_mistake_between_recorded_tensors),
        cmocka_unit_test(a_kernel_may_round_twice),
        cmocka_unit_test(names_saturation_behind_a_dynamic_quantizer),
        cmocka_unit_test(names_the_format_that_a_runtime_took),
        cmocka_unit_test(a_declared_format_covers_nothing_else),
        cmocka_unit_test(an_approximation_is_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
