/* Factors that cancel leave every layer a row and every check of its own; those that do not are an error. */
#include <string.h>

#include "tests/support/twins.h"

/* `a` is the factor of the first layer's channels, and `b` that of the second's. */
#define FACTORS                                                                                              \
    "<float[8] a = {0.5, 2, 1.3, 0.8, 3, 0.25, 1.1, 0.6}, float[8] b = {1.7, 0.4, 0.9, 2.5, 0.7, 1.2, 4, "   \
    "0.3},"                                                                                                  \
    "float[8] one = {1, 1, 1, 1, 1, 1, 1, 1}, float[8] slip = {1, 1, 1, 1.1, 1, 1, 1, 1}, float unit = {1}," \
    "float twice = {2}, int64[3] rows = {1, 2, 3}, int64[2] columns = {1, 2}, int64[4] heads = {0, 5, 2, "   \
    "4},"                                                                                                    \
    "int64[3] tokens = {0, 5, 8}>"

typedef struct {
    const char *first, *second_in, *second, *third_in; /* factors, by name */
    const char *slip[3];                               /* on each layer's weights alone */
} Chain;

#define PLAIN "one", "one", "one", "one"
#define EQUALIZED "a", "a", "b", "b"

/* A convolution, a depthwise one and a pointwise one. */
static QcGraph *chain_of(Chain chain, bool biases) {
    for (size_t i = 0; i < G_N_ELEMENTS(chain.slip); i++)
        chain.slip[i] = chain.slip[i] ? chain.slip[i] : "one";
    return test_seeded_graph(
        "g (float[N,3,8,8] x, float[8,3,3,3] w1, float[8] b1, float[8,1,3,3] w2, float[8] b2, float[8,8,1,1] "
        "w3, float[8] b3) => (y) " FACTORS
        "{ f1 = Mul(%s, %s) g1 = Unsqueeze(f1, rows) v1 = Mul(w1, g1) a1 = Mul(b1, %s)"
        "f2 = Div(%s, %s) h2 = Mul(f2, %s) g2 = Unsqueeze(h2, rows) v2 = Mul(w2, g2) a2 = Mul(b2, %s)"
        "f3 = Unsqueeze(%s, columns) h3 = Div(w3, f3) s3 = Mul(one, %s) g3 = Unsqueeze(s3, rows) v3 = "
        "Mul(h3, g3)"
        "c1 = Conv(x, v1%s) r1 = Relu(c1) p = MaxPool <kernel_shape = [2,2]> (r1)"
        "c2 = Conv <group = 8> (p, v2%s) r2 = Relu(c2) y = Conv(r2, v3, b3) }",
        chain.first, chain.slip[0], chain.first, chain.second, chain.second_in, chain.slip[1], chain.second,
        chain.third_in, chain.slip[2], biases ? ", a1" : "", biases ? ", a2" : "");
}

static void expect_chain(Chain chain, bool biases, const char *errors) {
    g_autoptr(QcGraph) model = chain_of((Chain){PLAIN}, biases), rewritten = chain_of(chain, biases);
    test_expect(model, qc_graph_copy(rewritten), errors, "r1 p r2 y");
    test_expect(model, test_quantized(rewritten), errors, "x r1 p r2 y");
}

static void equalized_layers_are_checked_one_by_one(G_GNUC_UNUSED void **state) {
    expect_chain((Chain){EQUALIZED}, true, "");
    expect_chain((Chain){EQUALIZED}, false, "");
    expect_chain((Chain){"a", "a", "one", "one"}, true, "");
}

static void a_fault_among_equalized_layers_is_named_at_its_own(G_GNUC_UNUSED void **state) {
    expect_chain((Chain){EQUALIZED, {"slip"}}, true, "@r1");
    expect_chain((Chain){EQUALIZED, {NULL, "slip"}}, true, "@r2");
    expect_chain((Chain){EQUALIZED, {NULL, NULL, "slip"}}, true, "@y");
}

static void factors_that_do_not_cancel_are_errors(G_GNUC_UNUSED void **state) {
    expect_chain((Chain){"a", "one", "one", "one"}, true, "@r1");
    expect_chain((Chain){"one", "a", "one", "one"}, true, "@r2");
    expect_chain((Chain){"a", "b", "one", "one"}, true, "@r1 @r2");
}

/* A few rows of the second layer hold little but one input, which the others hardly read. */
static void finds_the_factor_of_an_input_that_stands_apart(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[8,8] w1, float[8] b1, float[8,8] noise, float[8] b2, float[8,8] w3) => "
        "(y) " FACTORS "{ last = Constant <value_ints = [1]> () u = Constant <value_floats = [1.0, 0, 0, 0, "
        "0, 0, 0, 0]> () rest = Sub(one, u)"
        "u1 = Unsqueeze(u, last) r1 = Unsqueeze(rest, last) block = Mul(r1, rest) corner = Mul(u1, u) weak = "
        "Constant <value_float = 0.03> ()"
        "mask = Add(block, weak) masked = Mul(noise, mask) w2 = Add(masked, corner) v1 = Mul(w1, %s) a1 = "
        "Mul(b1, %s)"
        "in = Unsqueeze(%s, last) h2 = Div(w2, in) v2 = Mul(h2, %s) a2 = Mul(b2, %s) out = Unsqueeze(%s, "
        "last) v3 = Div(w3, out)"
        "c1 = Gemm(x, v1, a1) p = Relu(c1) c2 = Gemm(p, v2, a2) r = Relu(c2) y = Gemm(r, v3) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "one", "one", "one", "one", "one", "one"),
                       equalized = test_seeded_graph(GRAPH, "a", "a", "a", "b", "b", "b");
    test_expect(model, qc_graph_copy(equalized), "", NULL);
    test_expect(model, test_quantized(equalized), "", NULL);
}

static void factors_do_not_cancel_through_a_curve(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[8,8] w1, float[8,8] w2) => (y) " FACTORS
        "{ v1 = Mul(w1, %s) v2 = Div(w2, %s) h = MatMul(x, v1) t = Tanh(h) y = MatMul(t, v2) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "one", "one");
    test_expect(model, test_seeded_graph(GRAPH, "twice", "twice"), "weight-factor@h weight-factor@y",
                "h t y");
}

typedef struct {
    const char *norm, *inputs, *query,
        *value;                    /* factors: on the norm, off the layers after it, and on two of them */
    const char *smoothed, *scores; /* nodes that give `in` from `n`, and `scaled` from `qk` */
} Block;

#define UNSMOOTHED "in = Identity(n)"
#define DIVIDED "scaled = Div(qk, twice)"

static QcGraph *attention_of(Block block) {
    return test_seeded_graph(
        "g (float[N,5,8] x, float[8] gamma, float[8] beta, float[8,8] wq, float[8] bq, float[8,8] wk, "
        "float[8,8] wv,"
        "float[8,8] wo) => (y) " FACTORS "{ gain = Add(gamma, one) g = Mul(gain, %s) shift = Mul(beta, %s) n "
        "= LayerNormalization(x, g, shift) %s "
        "last = Constant <value_ints = [1]> () off = Unsqueeze(%s, last) uq = Div(wq, off) vk = Div(wk, off) "
        "uv = Div(wv, off)"
        "vq = Div(uq, %s) aq = Div(bq, %s) vv = Mul(uv, %s) back = Unsqueeze(%s, last) vo = Div(wo, back)"
        "q0 = MatMul(in, vq) q = Add(q0, aq) q1 = Reshape(q, heads) q2 = Transpose <perm = [0,2,1,3]> (q1)"
        "k = MatMul(in, vk) k1 = Reshape(k, heads) k2 = Transpose <perm = [0,2,3,1]> (k1)"
        "v = MatMul(in, vv) v1 = Reshape(v, heads) v2 = Transpose <perm = [0,2,1,3]> (v1)"
        "qk = MatMul(q2, k2) %s p = Softmax(scaled) o = MatMul(p, v2) o1 = Transpose <perm = [0,2,1,3]> (o)"
        "o2 = Reshape(o1, tokens) y = MatMul(o2, vo) }",
        block.norm, block.norm, block.smoothed, block.inputs, block.query, block.query, block.value,
        block.value, block.scores);
}

static const Block ATTENTION = {"one", "one", "unit", "one", UNSMOOTHED, DIVIDED};

static void follows_factors_through_attention(G_GNUC_UNUSED void **state) {
    static const Block BLOCKS[] = {
        {"a", "a", "unit", "one", UNSMOOTHED, DIVIDED},
        {"one", "a", "unit", "one", "in = Mul(a, n)", DIVIDED},
        {"one", "one", "unit", "b", UNSMOOTHED, DIVIDED},
        {"one", "one", "twice", "one", UNSMOOTHED, "scaled = Identity(qk)"},
        {"a", "a", "twice", "b", UNSMOOTHED, "scaled = Identity(qk)"},
    };
    g_autoptr(QcGraph) model = attention_of(ATTENTION);
    for (size_t i = 0; i < G_N_ELEMENTS(BLOCKS); i++) {
        g_autoptr(QcGraph) rewritten = attention_of(BLOCKS[i]);
        for (int quantized = 0; quantized < 2; quantized++) {
            const char *notes = test_expect(
                model, quantized ? test_quantized(rewritten) : qc_graph_copy(rewritten), "", NULL);
            assert_contains(notes, "by factors that cancel");
            assert_null(strstr(notes, "unpaired"));
        }
    }
}

static void a_fault_behind_smoothing_is_named(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = attention_of(ATTENTION);
    QcGraph *candidate = attention_of((Block){"one", "a", "unit", "one", "in = Mul(a, n)", DIVIDED});
    test_scale_slices(candidate, "vk", 1, 1.5);
    test_expect(model, candidate, "weight-factor@k", NULL);
}

static void smoothing_stands_though_the_weights_fail_to_undo_it(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] = "g (float[N,8] x, float[8,8] w) => (y) " FACTORS
                                "{ last = Constant <value_ints = [1]> () off = Unsqueeze(a, last) u = Div(w, "
                                "off) t = Transpose(u) m = Mul(x, a) y = MatMul(%s) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "x, w");
    test_expect(model, test_seeded_graph(GRAPH, "m, u"), "", "y");
    test_expect(model, test_seeded_graph(GRAPH, "m, t"), "weight-layout@y", "y");
    test_expect(model, test_seeded_graph(GRAPH, "m, w"), "@y", "y");
}

static void a_kept_norm_tells_the_factors_by_its_beta(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[8,8] w1, float[8] b1, float[8] gamma, float[8] beta, float[8] mean, "
        "float[8,8] w2) => (y) <float[8] a = {0.5, 2, 1.3, 0.8, 1.9, 0.6, 1.1, 0.7}, int64[1] last = {1}, "
        "float coarse = {0.03}, float fine = {0.0002}, int8 z = {0}, int16 wide = {0}> { h = Gemm(x, w1, b1) "
        "hq = QuantizeLinear(h, fine, wide) hd = DequantizeLinear(hq, fine, wide) g = Mul(gamma, a) gq = "
        "QuantizeLinear(g, coarse, z) gd = DequantizeLinear(gq, coarse, z) b = Mul(beta, a) bq = "
        "QuantizeLinear(b, fine, wide) bd = DequantizeLinear(bq, fine, wide) off = Unsqueeze(a, last) u = "
        "Div(w2, off) uq = QuantizeLinear(u, coarse, z) ud = DequantizeLinear(uq, coarse, z) n = "
        "BatchNormalization(%s, mean, a) r = Relu(n) y = MatMul(r, %s) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "h, gamma, beta", "w2");
    test_expect(model, test_seeded_graph(GRAPH, "hd, gd, bd", "ud"), "", NULL);
}

/* The first bias is 3.51 steps, and is stored as 4: it allows a factor an eighth lower, and no less. */
static void a_coarse_bias_bounds_its_factor_on_both_sides(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[8,8] w1, float[8,8] w2) => (y) <float[8] a = {0.5, 2, 1.3, 0.8, 1.9, 0.6, "
        "1.1, 0.7}, "
        "float[8] b1 = {0.0702, 0.5, -0.4, 0.9, 0.3, -0.8, 0.6, 0.7}, int64[1] last = {1}, float step = "
        "{0.01}, "
        "int16 z = {0}> { v = Mul(w1, a) vq = QuantizeLinear(v, step, z) vd = DequantizeLinear(vq, step, z) "
        "b = Mul(b1, a) bq = QuantizeLinear(b, step, z) bd = DequantizeLinear(bq, step, z) off = "
        "Unsqueeze(a, last) "
        "u = Div(w2, off) uq = QuantizeLinear(u, step, z) ud = DequantizeLinear(uq, step, z) h = Gemm(x, %s) "
        "r = Relu(h) y = MatMul(r, %s) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "w1, b1", "w2");
    test_expect(model, test_seeded_graph(GRAPH, "vd, bd", "ud"), "", NULL);
}

/* Fed the smoothed tensor and smoothing it again, the layer would be far off, within as large a rounding. */
static void steep_smoothing_is_no_wrong_wire(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] = "g (float[N,8] x, float[8,8] w, float[8] bias) => (y) <float[8] a = {900, 2, "
                                "1.3, 0.8, 3, 0.25, 1.1, 0.6}, "
                                "float[8] quiet = {0.001, 1, 1, 1, 1, 1, 1, 1}, float[8] lost = {0, 0, 0, 1, "
                                "0, 0, 0, 0}, int64[1] last = {1}> "
                                "{ off = Unsqueeze(a, last) u = Div(w, off) moved = Add(bias, lost) t = "
                                "Mul(x, quiet) r = Tanh(t) m = Mul(r, a) y = Gemm(%s) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "r, w, bias"),
                       smoothed = test_seeded_graph(GRAPH, "m, u, moved");
    test_expect(model, test_quantized(smoothed), "bias-mismatch@y", NULL);
}

static void a_rescaled_layer_is_known_by_its_signs(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[8,8] w1, float[8,24] w2, float[24,4] w3) => (y) " FACTORS
        "{ last = Constant <value_ints = [1]> () off = Unsqueeze(a, last) u = Div(w2, off) h = MatMul(x, w1) "
        "t = Tanh(h) r = Add(t, x) m = Mul(t, a) k = MatMul(%s) e = Tanh(k) y = MatMul(e, w3) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "r, w2");
    test_expect(model, test_seeded_graph(GRAPH, "m, u"), "@k", NULL);
}

/* No factor of a layer stands for this one, so its nodes are judged together. */
static void a_step_that_moved_is_judged_with_the_node_that_undoes_it(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,4,8] x) => (y) " FACTORS "{ t = Transpose <perm = [0,2,1]> (x) %s y = Softmax(m) }";
    g_autoptr(QcGraph) model =
        test_seeded_graph(GRAPH, "l = Div(x, twice) r = Div(t, twice) m = MatMul(l, r)");
    test_expect(model, test_seeded_graph(GRAPH, "four = Mul(twice, twice) p = MatMul(x, t) m = Div(p, four)"),
                "", NULL);
    test_expect(model, test_seeded_graph(GRAPH, "four = Mul(twice, twice) l = Div(x, four) m = MatMul(l, t)"),
                "", "t m y");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equalized_layers_are_checked_one_by_one),
        cmocka_unit_test(a_fault_among_equalized_layers_is_named_at_its_own),
        cmocka_unit_test(factors_that_do_not_cancel_are_errors),
        cmocka_unit_test(finds_the_factor_of_an_input_that_stands_apart),
        cmocka_unit_test(factors_do_not_cancel_through_a_curve),
        cmocka_unit_test(follows_factors_through_attention),
        cmocka_unit_test(a_fault_behind_smoothing_is_named),
        cmocka_unit_test(smoothing_stands_though_the_weights_fail_to_undo_it),
        cmocka_unit_test(a_kept_norm_tells_the_factors_by_its_beta),
        cmocka_unit_test(a_coarse_bias_bounds_its_factor_on_both_sides),
        cmocka_unit_test(steep_smoothing_is_no_wrong_wire),
        cmocka_unit_test(a_rescaled_layer_is_known_by_its_signs),
        cmocka_unit_test(a_step_that_moved_is_judged_with_the_node_that_undoes_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
