/* Which bodies are layers, and what is read from them. */
#include <math.h>

#include "tests/support/layers.h"
#include "tests/support/testing.h"

static void reads_every_part_of_a_lowered_layer(G_GNUC_UNUSED void **state) {
    for (int seed = 0; seed < 60; seed++) {
        QcRandom random = qc_random_new(seed, "layer");
        TestLayer spec = test_layer_random(&random);
        spec.input = QC_I8, spec.weight = QC_I8, spec.output = QC_U8, spec.largest_weight = 63;
        g_auto(TestCase) test = test_layer_build(&spec, &random);
        QcLayer layer;
        assert_true(qc_layer_of(test.body, &layer));
        assert_string_equal(layer.core->op, spec.op);
        assert_int_equal(layer.channels, spec.groups * spec.outs);
        assert_int_equal(layer.input, 0);
        assert_int_equal(layer.residual, spec.residual ? 1 : QC_NONE);
        assert_int_equal(layer.residual_qparams.dtype, spec.residual ? QC_I8 : QC_UNDEFINED);
        assert_int_equal(layer.input_qparams.dtype, QC_I8);
        assert_int_equal(layer.output_qparams.dtype, QC_U8);
        assert_ptr_equal(layer.weight.stored, test_case_constant(&test, "w"));
        assert_ptr_equal(layer.bias.stored, spec.bias ? test_case_constant(&test, "b") : NULL);
        assert_int_equal(qc_activation_is_identity(layer.activation), !spec.activation);
        if (layer.weight.axis != QC_NONE)
            assert_int_equal(layer.weight.axis,
                             qc_layer_weight_axis(layer.core, layer.weight.stored->shape.rank));
    }
}

static bool is_layer_with_addend(const char *op, QcShape addend) {
    QcRandom random = qc_random_new(1, "addend");
    g_auto(TestCase) test = test_case_new();
    bool conv = g_str_equal(op, "Conv");
    int x = test_case_input(&test, &random, conv ? QC_SHAPE(1, 4, 4, 4) : QC_SHAPE(4, 4), QC_UNQUANTIZED);
    int w = qc_graph_add_constant(test.body, "w",
                                  qc_tensor_zeros(QC_F32, conv ? QC_SHAPE(4, 4, 1, 1) : QC_SHAPE(4, 4)));
    int b = qc_graph_add_constant(test.body, "b", qc_tensor_zeros(QC_F32, addend));
    int core = qc_graph_apply(test.body, op, "core", QC_IDS(x, w))->outputs[0];
    test_case_finish(&test, qc_graph_apply(test.body, "Add", "y", QC_IDS(b, core))->outputs[0], QC_UNDEFINED);
    QcLayer layer;
    return qc_layer_of(test.body, &layer);
}

static void a_constant_is_a_bias_only_along_the_channels(G_GNUC_UNUSED void **state) {
    assert_true(is_layer_with_addend("Conv", QC_SHAPE(4, 1, 1)));
    assert_true(is_layer_with_addend("Conv", QC_SHAPE(1, 4, 1, 1)));
    assert_false(is_layer_with_addend("Conv", QC_SHAPE(4)));
    assert_false(is_layer_with_addend("Conv", QC_SHAPE(4, 1, 1, 1)));
    assert_true(is_layer_with_addend("MatMul", QC_SHAPE(1, 4)));
    assert_false(is_layer_with_addend("MatMul", QC_SHAPE(4, 1)));
    assert_false(is_layer_with_addend("MatMul", QC_SHAPE(1, 1, 4)));
}

static void a_scaled_gemm_is_no_layer(G_GNUC_UNUSED void **state) {
    static const char *const FACTORS[] = {"alpha", "beta"};
    for (int i = 0; i < 2; i++) {
        QcRandom random = qc_random_new(1, "gemm");
        TestLayer spec = test_layer_conv(3, 3, 3, 1);
        spec.op = "Gemm";
        g_auto(TestCase) test = test_layer_build(&spec, &random);
        QcLayer layer;
        assert_true(qc_layer_of(test.body, &layer));
        qc_node_set_float(test_case_node(&test, "core"), FACTORS[i], 0.5);
        assert_false(qc_layer_of(test.body, &layer));
    }
}

static void activations_have_one_form(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    int x = qc_graph_add_input(graph, "x", QC_F32, QC_SCALAR);
    int six = qc_graph_add_constant(graph, "six", qc_tensor_scalar(QC_F32, 6));
    QcActivation found;
    assert_true(qc_activation_of(graph, qc_graph_apply(graph, "Relu", "y", QC_IDS(x)), &found));
    assert_near(qc_activation_apply(found, -INFINITY), 0, 0);
    assert_near(qc_activation_apply(found, NAN), NAN, 0);
    assert_true(qc_activation_of(graph, qc_graph_apply(graph, "LeakyRelu", "y", QC_IDS(x)), &found));
    assert_near(qc_activation_apply(found, -2), -0.02, 1e-8);
    assert_true(qc_activation_of(graph, qc_graph_apply(graph, "Clip", "y", QC_IDS(x, QC_NONE, six)), &found));
    assert_near(qc_activation_apply(found, 7), 6, 0);
    assert_near(qc_activation_apply(found, -7), -7, 0);
    assert_false(qc_activation_of(graph, qc_graph_apply(graph, "Clip", "y", QC_IDS(x, x)), &found));
    assert_false(qc_activation_of(graph, qc_graph_apply(graph, "Tanh", "y", QC_IDS(x)), &found));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_every_part_of_a_lowered_layer),
        cmocka_unit_test(a_constant_is_a_bias_only_along_the_channels),
        cmocka_unit_test(a_scaled_gemm_is_no_layer),
        cmocka_unit_test(activations_have_one_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
