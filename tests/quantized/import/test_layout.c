/* Turning NHWC stretches to NCHW: the Transposes go, and the outputs keep their values. */
#include "quantized/import.h"
#include "reference/kernels/base/eval.h"
#include "reference/tensor/random.h"
#include "tests/support/twins.h"

static QcGraph *graph_of(const char *nodes) {
    return test_seeded_graph("g (float[2,3,4,5] x, float[3] c, float[5,1] columns) => (y) <float[3] s = "
                             "{0.1, 0.2, 0.3}, int8[3] z = {1, 2, 3},"
                             "int64[8] pads = {0,1,0,2,0,0,3,1}, int64[2] from = {0, 1}, int64[2] to = {2, "
                             "3}, int64[2] planes = {1, 2},"
                             "int64[2] ends = {-1, 1}, int64[1] one = {1}, float[4] zoom = {1, 2, 3, 1}, "
                             "int64[4] copies = {1, 2, 1, 3}> {"
                             "t = Transpose <perm = [0,2,3,1]> (x) %s }",
                             nodes);
}

static void assert_turns(const QcGraph *graph, const QcGraph *model, int transposes) {
    g_autoptr(GError) error = NULL;
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(QcGraph) turned = qc_adopt_layout(graph, model, names, &error);
    assert_no_error(error);
    for (int n = 0; n < turned->n_nodes; n++)
        transposes -= qc_node_is(turned->nodes[n], "Transpose");
    assert_int_equal(transposes, 0);
    QcRandom random = qc_random_new(1, "x");
    g_autoptr(QcTensor) input = qc_random_tensor(&random, QC_SHAPE(2, 3, 4, 5), 0, 1);
    g_autoptr(QcFrame) expected = qc_graph_eval(graph, &input, QC_AS_DECLARED, NULL);
    g_autoptr(QcFrame) actual = qc_graph_eval(turned, &input, QC_AS_DECLARED, NULL);
    assert_tensors_near(actual->at[turned->outputs[0]], expected->at[graph->outputs[0]], 1e-6);
}

#define BACK " y = Transpose <perm = [0,3,1,2]> (u)"

static void each_kind_of_node_turns(G_GNUC_UNUSED void **state) {
    static const char *const NODES[] = {
        "a = Mul(c, t) b = PRelu(a, columns) u = Sub(b, t)" BACK,
        "q = QuantizeLinear <axis = 3> (t, s, z) u = DequantizeLinear <axis = -1> (q, s, z)" BACK,
        "q, qs, qz = DynamicQuantizeLinear(t) u = DequantizeLinear(q, qs, qz)" BACK,
        "a, b = Split <axis = 1, num_outputs = 2> (t) u = Concat <axis = -1> (b, a)" BACK,
        "u = Softmax(t)" BACK,
        "u = Slice(t, from, to)" BACK,
        "u = Slice(t, from, to, ends)" BACK,
        "u = Pad(t, pads)" BACK,
        "u = Resize(t, , zoom)" BACK,
        "u = Tile(t, copies)" BACK,
        "m = ReduceMax(t, planes) u = Mul(t, m)" BACK,
        "y = ReduceMean <keepdims = 0> (t, planes)",
        "m = ReduceSum <keepdims = 0> (t, one) y = Transpose <perm = [0,2,1]> (m)",
    };
    g_autoptr(QcGraph) model = graph_of("y = Relu(x)");
    for (size_t i = 0; i < G_N_ELEMENTS(NODES); i++) {
        g_autoptr(QcGraph) graph = graph_of(NODES[i]);
        assert_turns(graph, model, i + 1 < G_N_ELEMENTS(NODES) ? 0 : 2);
    }
}

static void a_reader_that_needs_the_old_layout_keeps_a_transpose(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = graph_of("y = Relu(x)");
    g_autoptr(QcGraph) graph = graph_of(
        "u = Relu(t) v = Transpose <perm = [0,3,1,2]> (u) a = Flatten(u) b = Flatten(v) y = Add(a, b)");
    assert_turns(graph, model, 1);
}

static void the_transposes_of_the_model_stay(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = graph_of("u = Relu(t)" BACK);
    assert_turns(model, model, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_node_turns),
        cmocka_unit_test(a_reader_that_needs_the_old_layout_keeps_a_transpose),
        cmocka_unit_test(the_transposes_of_the_model_stay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
