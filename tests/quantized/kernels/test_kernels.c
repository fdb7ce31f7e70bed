/* The exact and the oneDNN kernel on lowered layers, against the same bodies run in double. */
#include <math.h>

#include "quantized/kernels.h"
#include "tests/support/layers.h"
#include "tests/support/testing.h"

#define EXACT 1e-8
#define NEAR_A_TIE 1e-3

static TestLayer lowered(TestLayer layer, int largest_weight) {
    layer.input = layer.output = QC_U8;
    layer.weight = QC_I8;
    layer.largest_weight = largest_weight;
    return layer;
}

static void exact_is_exact_for_every_dtype_and_zero_point(G_GNUC_UNUSED void **state) {
    const QcDtype dtypes[] = {QC_U8, QC_U8, QC_I8, QC_U16, QC_I16, QC_UNDEFINED};
    for (int seed = 0; seed < 300; seed++) {
        QcRandom random = qc_random_new(seed, "exact");
        TestLayer layer = lowered(test_layer_random(&random), seed % 3 ? 127 : 63);
        layer.input = dtypes[qc_random_int(&random, 0, 4)];
        layer.output = dtypes[qc_random_int(&random, 0, 5)];
        layer.weight = seed % 4 ? QC_I8 : QC_U8;
        layer.weight_zero_points = seed % 5 == 0;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        assert_contains(test_kernel_check(qc_kernel_exact, &test, EXACT, test_layer_text(&layer)), "onednn:");
    }
}

static void onednn_differs_only_at_ties_with_7_bit_weights(G_GNUC_UNUSED void **state) {
    const QcDtype dtypes[] = {QC_U8, QC_I8, QC_U8, QC_I8, QC_U8, QC_I16, QC_UNDEFINED};
    for (int seed = 0; seed < 400; seed++) {
        QcRandom random = qc_random_new(seed, "onednn");
        TestLayer layer = lowered(test_layer_random(&random), 63);
        layer.input = dtypes[qc_random_int(&random, 0, 5)];
        layer.output = dtypes[qc_random_int(&random, 0, 6)];
        layer.weight_zero_points = seed % 16 == 0;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        double tolerance = layer.output == QC_UNDEFINED ? 2e-5 : NEAR_A_TIE;
        assert_contains(test_kernel_check(qc_kernel_onednn, &test, tolerance, test_layer_text(&layer)),
                        "onednn:");
    }
}

static void transposed_outputs_that_no_tap_reaches_hold_the_bias(G_GNUC_UNUSED void **state) {
    for (int seed = 0; seed < 24; seed++) {
        QcRandom random = qc_random_new(seed, "gaps");
        TestLayer layer = lowered(test_layer_conv(8, 8, 5, 3), 63);
        layer.op = "ConvTranspose";
        layer.stride[0] = layer.stride[1] = 2 + seed % 2;
        layer.pads[1][1] = 0;
        if (seed % 4 < 2) {
            layer.kernel[0] = 1;
            layer.pads[0][0] = layer.pads[1][0] = 0;
        } else {
            layer.output_padding[1] = layer.stride[1] - 1;
        }
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, test_layer_text(&layer));
        test_kernel_check(qc_kernel_exact, &test, EXACT, test_layer_text(&layer));
    }
}

static void depthwise_filters_of_any_size_keep_the_zero_point(G_GNUC_UNUSED void **state) {
    for (int i = 0; i < 32; i++) {
        QcRandom random = qc_random_new(i, "depthwise");
        TestLayer layer = lowered(test_layer_conv(1, 1, 6, 1), 63);
        layer.op = i < 16 ? "Conv" : "ConvTranspose";
        layer.groups = 16;
        layer.kernel[0] = 1 + i % 4;
        layer.kernel[1] = 1 + i / 4 % 4;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        test_fill(test_case_constant(&test, "x_real_zero_point"), 121);
        test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, test_layer_text(&layer));
        test_kernel_check(qc_kernel_exact, &test, EXACT, test_layer_text(&layer));
    }
}

static void a_strided_pointwise_filter_is_right_every_time(G_GNUC_UNUSED void **state) {
    for (int depth = 4; depth <= 48; depth += 4) {
        QcRandom random = qc_random_new(depth, "pointwise");
        TestLayer layer = lowered(test_layer_conv(depth, 16, 8, 1), 63);
        layer.batch = 8;
        layer.stride[0] = layer.stride[1] = 2;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        QcKernel *kernel = qc_kernel_exact(test.body);
        g_autoptr(QcTensor) first = test_kernel_run(kernel, &test);
        assert_true(test_output_matches(&test, first, EXACT));
        for (int run = 0; run < 300; run++) {
            g_autoptr(QcTensor) again = test_kernel_run(kernel, &test);
            assert_true(qc_tensor_equal(first, again));
        }
        qc_kernel_free(kernel);
    }
}

/* The bias takes all but a few units of the sum away, so that its last bit shows in the output. */
static void sums_past_2_to_the_24_keep_every_bit(G_GNUC_UNUSED void **state) {
    enum { DEPTH = 2201 };
    const char *const ops[] = {"Conv", "ConvTranspose", "Gemm"};
    for (int i = 0; i < 12; i++) {
        QcRandom random = qc_random_new(i, "large");
        TestLayer layer = lowered(test_layer_conv(DEPTH, 3, 2, 1), 127);
        layer.op = ops[i % 3];
        layer.stride[0] = layer.stride[1] = i < 6 ? 1 : 2;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        /* Either the sum is large, or only the two parts that the zero point splits it into. */
        double zero_point = i % 2 ? 254 : 0;
        test_fill(test.inputs->at[0], 255);
        test_fill(test_case_constant(&test, "x_real_zero_point"), zero_point);
        test_fill(test_case_constant(&test, "w"), 127);
        const char *const scales[] = {"x_real_scale", "w_scale", "y_scale", "b_scale"};
        for (int s = 0; s < (qc_graph_find_value(test.body, "b_scale") == QC_NONE ? 3 : 4); s++)
            test_fill(test_case_constant(&test, scales[s]), 1);
        test_fill(test_case_constant(&test, "b"), 16 - DEPTH * (255 - zero_point) * 127);
        test_kernel_check(qc_kernel_exact, &test, EXACT, test_layer_text(&layer));
        test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, test_layer_text(&layer));
    }
}

static void damaged_scales_are_taken_literally(G_GNUC_UNUSED void **state) {
    const char *const places[] = {"x_real_scale", "w_scale", "y_scale"};
    const double values[] = {0, -0.02, INFINITY, NAN, 1, 1e-30, 1e30};
    for (size_t i = 0; i < G_N_ELEMENTS(places) * G_N_ELEMENTS(values); i++) {
        QcRandom random = qc_random_new(i, "damage");
        TestLayer layer = lowered(test_layer_conv(8, 8, 5, 3), 63);
        layer.residual = true;
        layer.activation = "LeakyRelu";
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        qc_tensor_set(test_case_constant(&test, places[i % 3]), 0, values[i / 3]);
        g_autofree char *label = g_strdup_printf("%s = %g", places[i % 3], values[i / 3]);
        test_kernel_check(qc_kernel_exact, &test, EXACT, label);
        test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, label);
    }
}

static void scales_on_another_axis_are_taken_literally(G_GNUC_UNUSED void **state) {
    const char *const ops[] = {"Conv", "ConvTranspose", "Gemm", "MatMul"};
    for (int i = 0; i < 4; i++) {
        QcRandom random = qc_random_new(i, "axis");
        TestLayer layer = lowered(test_layer_conv(8, 8, 5, 3), 127);
        layer.op = ops[i];
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        QcNode *dequantize = test_case_node(&test, "w_real");
        qc_node_set_int(dequantize, "axis", !qc_node_int(dequantize, "axis", 0));
        assert_contains(test_kernel_check(qc_kernel_exact, &test, NEAR_A_TIE, ops[i]), "onednn:");
        test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, ops[i]);
    }
}

static void a_residual_may_broadcast_or_be_the_input(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "residual");
    TestLayer layer = lowered(test_layer_conv(8, 8, 6, 3), 63);
    layer.residual = true;
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcTensor) flat = qc_tensor_reshape(test.inputs->at[1], QC_SHAPE(48, 1, 1, 6));
    qc_frame_take(test.inputs, 1, qc_tensor_rows(flat, 0, 1));
    test_kernel_check(qc_kernel_exact, &test, EXACT, "broadcast");
    test_kernel_check(qc_kernel_onednn, &test, EXACT, "broadcast");
    QcNode *add = test_case_node(&test, "sum");
    const QcNode *core = test_case_node(&test, "core");
    qc_node_set_input(add, add->inputs[0] == core->outputs[0], core->inputs[0]);
    test_kernel_check(qc_kernel_exact, &test, EXACT, "shared");
    test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, "shared");
}

static void batches_may_change_between_calls(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "batches");
    TestLayer layer = lowered(test_layer_conv(20, 24, 24, 3), 63);
    layer.batch = 3;
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcTensor) all = qc_tensor_ref(test.inputs->at[0]);
    g_autoptr(QcKernel) exact = qc_kernel_exact(test.body);
    g_autoptr(QcKernel) onednn = qc_kernel_onednn(test.body);
    const int64_t batches[] = {1, 3, 0, 1};
    for (int call = 0; call < 4; call++) {
        qc_frame_take(test.inputs, 0, qc_tensor_rows(all, 3 - batches[call], batches[call]));
        g_autoptr(QcTensor) a = test_kernel_run(exact, &test);
        g_autoptr(QcTensor) b = test_kernel_run(onednn, &test);
        assert_true(test_output_matches(&test, a, EXACT));
        assert_true(test_output_matches(&test, b, NEAR_A_TIE));
    }
}

static void a_layer_inside_a_longer_body_stays_exact(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "longer");
    TestLayer layer = lowered(test_layer_conv(16, 16, 8, 3), 127);
    layer.output = QC_UNDEFINED;
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    int core = test.body->outputs[--test.body->n_outputs];
    test_case_finish(&test, qc_graph_apply(test.body, "Softsign", "soft", QC_IDS(core))->outputs[0], QC_U16);
    assert_contains(test_kernel_check(qc_kernel_onednn, &test, EXACT, "longer"), "onednn:");
}

static void two_activations_multiply_on_onednn(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "attention");
    g_auto(TestCase) test = test_case_new();
    int a = test_case_input(&test, &random, QC_SHAPE(2, 3, 9, 32), (QcQparams){QC_U8, 0.02F, 131});
    int b = test_case_input(&test, &random, QC_SHAPE(2, 3, 32, 9), (QcQparams){QC_I8, 0.03F, -7});
    test_case_finish(&test, qc_graph_apply(test.body, "MatMul", "scores", QC_IDS(a, b))->outputs[0], QC_U8);
    assert_contains(test_kernel_check(qc_kernel_exact, &test, NEAR_A_TIE, "attention"), "onednn:");
}

static void a_float_input_or_a_computed_scale_still_runs_on_onednn(G_GNUC_UNUSED void **state) {
    for (int seed = 0; seed < 40; seed++) {
        QcRandom random = qc_random_new(seed, "dynamic");
        TestLayer layer = lowered(test_layer_random(&random), 127);
        layer.input = seed % 2 ? QC_U8 : QC_UNDEFINED;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        if (layer.input == QC_U8) {
            qc_frame_take(test.inputs, test.body->n_inputs,
                          qc_tensor_ref(test_case_constant(&test, "x_real_scale")));
            qc_node_set_input(test_case_node(&test, "x_real"), 1,
                              qc_graph_add_input(test.body, "scale", QC_F32, QC_SCALAR));
        }
        assert_contains(test_kernel_check(qc_kernel_onednn, &test, NEAR_A_TIE, test_layer_text(&layer)),
                        "onednn:");
    }
}

/* The weights are split on the first run, so changing them afterwards makes oneDNN wrong. */
static void a_wrong_sum_is_an_error(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "wrong");
    TestLayer layer = lowered(test_layer_conv(8, 8, 6, 3), 127);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcKernel) kernel = qc_kernel_exact(test.body);
    qc_tensor_unref(test_kernel_run(kernel, &test));
    test_fill(test_case_constant(&test, "w"), 3);
    QcTensor *output = NULL;
    g_autoptr(GError) error = NULL;
    assert_false(kernel->run(kernel, test.inputs->at, &output, &error));
    assert_contains(error->message, "where the plain kernel gives");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_is_exact_for_every_dtype_and_zero_point),
        cmocka_unit_test(onednn_differs_only_at_ties_with_7_bit_weights),
        cmocka_unit_test(transposed_outputs_that_no_tap_reaches_hold_the_bias),
        cmocka_unit_test(depthwise_filters_of_any_size_keep_the_zero_point),
        cmocka_unit_test(a_strided_pointwise_filter_is_right_every_time),
        cmocka_unit_test(sums_past_2_to_the_24_keep_every_bit),
        cmocka_unit_test(damaged_scales_are_taken_literally),
        cmocka_unit_test(scales_on_another_axis_are_taken_literally),
        cmocka_unit_test(a_residual_may_broadcast_or_be_the_input),
        cmocka_unit_test(batches_may_change_between_calls),
        cmocka_unit_test(a_layer_inside_a_longer_body_stays_exact),
        cmocka_unit_test(two_activations_multiply_on_onednn),
        cmocka_unit_test(a_float_input_or_a_computed_scale_still_runs_on_onednn),
        cmocka_unit_test(a_wrong_sum_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
