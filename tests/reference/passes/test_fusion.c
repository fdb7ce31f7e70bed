/* Each backend's table: what fuses, what does not and why, and that the numbers stay the source's. */
#include <string.h>

#include "quantized/passes/backend.h"
#include "tests/support/graphs.h"
#include "tests/support/testing.h"

#define NORM "float[4] g, float[4] b, float[4] m, float[4] var"
#define BN(x) "BatchNormalization <epsilon = 0.03> (" x ", g, b, m, var)"
#define IMAGE "float[N,4,5,5] x, float[4,4,3,3] w, float[4] c, " NORM
#define VECTOR "float[N,4] x, float[4,4] w, float[4] c, " NORM
#define CONV(operands) "Conv <pads = [1,1,1,1]> (" operands ")"

typedef struct {
    const char *why, *inputs, *nodes;
    const char *exact, *onednn; /* the groups; NULL for the same as on exact */
} Case;

static const Case CASES[] = {
    {"the fold creates a bias", IMAGE, "t = " CONV("x, w") " y = " BN("t"), "Conv"},
    {"the fold scales the bias", IMAGE, "t = " CONV("x, w, c") " u = " BN("t") " y = Relu(u)", "ConvReLU"},
    {"ReLU6", IMAGE,
     "t = " CONV(
         "x, w") " l = Constant <value_float = 0.0> () h = Constant <value_float = 6.0> () y = Clip(t, l, h)",
     "ConvReLU6"},
    {"another Clip is no ReLU6", IMAGE,
     "t = " CONV("x, w") " l = Constant <value_float = 0.1> () y = Clip(t, l)", "Conv Clip"},
    {"a ConvTranspose has its channels second", IMAGE,
     "t = ConvTranspose(x, w, c) u = " BN("t") " y = Relu(u)", "ConvTransposeReLU"},
    {"and only one group's", "float[N,6,5] x, float[6,2,3] w, " NORM,
     "t = ConvTranspose <group = 2> (x, w) y = " BN("t"), "ConvTranspose"},
    {"Gemm with alpha and beta", VECTOR, "t = Gemm <alpha = 0.5, beta = 2.0> (x, w, c) y = " BN("t"),
     "Linear"},
    {"Gemm with transB", VECTOR, "t = Gemm <transB = 1> (x, w) u = " BN("t") " y = Relu(u)", "LinearReLU"},
    {"MatMul and Add are Linear", VECTOR, "t = MatMul(x, w) u = Add(c, t) v = " BN("u") " y = Relu(v)",
     "LinearReLU"},
    {"a quantized bias is not folded", VECTOR,
     "q = Constant <value = int8[4] {9, -7, 5, 3}> () s = Constant <value_float = 0.5> () d = "
     "DequantizeLinear(q, s)"
     " t = MatMul(x, w) u = Add(t, d) y = " BN("u"),
     "DequantizeLinear Linear BatchNormalization"},
    {"a bare MatMul gets an Add", VECTOR, "t = MatMul(x, w) y = " BN("t"), "Linear"},
    {"on three axes the channels differ", "float[N,4,4] x, float[4,4] w, " NORM,
     "t = MatMul(x, w) y = " BN("t"), "Linear BatchNormalization"},
    {"LeakyReLU is oneDNN's", VECTOR, "t = Gemm(x, w, c) u = " BN("t") " y = LeakyRelu <alpha = 0.2> (u)",
     "Linear LeakyRelu", "LinearLeakyReLU"},
    {"so is the residual", IMAGE, "t = " CONV("x, w") " u = " BN("t") " v = Add(x, u) y = Relu(v)",
     "Conv AddReLU", "ConvAddReLU"},
    {"a residual that comes later", IMAGE, "t = " CONV("x, w") " s = Sigmoid(x) y = Add(t, s)",
     "Conv Sigmoid Add", "Sigmoid ConvAdd"},
    {"a broadcast is no residual", IMAGE, "t = " CONV("x, w") " p = GlobalAveragePool(x) y = Add(t, p)",
     "Conv GlobalAveragePool Add"},
    {"a shared weight is not folded", IMAGE, "t = " CONV("x, w") " u = " BN("t") " y = " CONV("u, w"),
     "Conv BatchNormalization Conv"},
    {"a second reader needs the tensor", IMAGE, "t = " CONV("x, w") " u = " BN("t") " y = Mul(u, t)",
     "Conv BatchNormalization Mul"},
};

static QcGraph *graph_of(const char *inputs, const char *outputs, const char *nodes) {
    g_autofree char *text = g_strdup_printf("model (%s) => (%s) { %s }", inputs, outputs, nodes);
    return test_graph(text, 1);
}

static void assert_fuses_to(const QcGraph *source, const char *backend, const char *groups, const char *why) {
    g_autoptr(QcGraph) fused = qc_fuse(source, qc_backend_find(backend)->patterns, NULL, NULL);
    if (!g_str_equal(test_groups(fused), groups))
        fail_msg("%s: %s gives %s, not %s", why, backend, test_groups(fused), groups);
    g_autoptr(QcFrame) inputs = test_inputs(source, 1);
    g_autoptr(QcTensor) expected = test_output(source, inputs);
    g_autoptr(QcTensor) actual = test_output(fused, inputs);
    assert_tensors_near(actual, expected, 1e-5);
    assert_int_equal(test_count(fused, "BatchNormalization"), strstr(groups, "BatchNormalization") != NULL);
}

static void each_pattern_fuses_and_keeps_the_numbers(G_GNUC_UNUSED void **state) {
    for (const Case *test = CASES; test < CASES + G_N_ELEMENTS(CASES); test++) {
        g_autoptr(QcGraph) source = graph_of(test->inputs, "float[] y", test->nodes);
        assert_fuses_to(source, "exact", test->exact, test->why);
        assert_fuses_to(source, "onednn", test->onednn ? test->onednn : test->exact, test->why);
    }
}

static void a_graph_output_is_a_reader(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source = graph_of(IMAGE, "float[] y, float[] t", "t = " CONV("x, w") " y = Relu(t)");
    assert_fuses_to(source, "exact", "Conv Relu", "an output");
}

static bool refuse_activations(const QcGraph *graph, const QcMatch *match, G_GNUC_UNUSED void *data) {
    return !qc_node_is(graph->nodes[match->nodes[match->count - 1]], "Relu");
}

static void a_refused_match_falls_to_a_shorter_one(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source =
        graph_of(IMAGE, "float[] y", "t = " CONV("x, w") " u = " BN("t") " y = Relu(u)");
    g_autoptr(QcGraph) fused = qc_fuse(source, qc_backend_find("exact")->patterns, refuse_activations, NULL);
    assert_string_equal(test_groups(fused), "Conv Relu");
    g_autofree char *sources = g_strjoinv(" ", fused->nodes[0]->sources);
    assert_string_equal(sources, "t u");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pattern_fuses_and_keeps_the_numbers),
        cmocka_unit_test(a_graph_output_is_a_reader),
        cmocka_unit_test(a_refused_match_falls_to_a_shorter_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
