/* The float kernels against the same bodies run in double. */
#include <math.h>
#include <omp.h>

#include "reference/kernels/base/eval.h"
#include "reference/kernels/float/max_pool.h"
#include "reference/kernels/onednn/layout.h"
#include "reference/ops.h"
#include "reference/tensor/simd.h"
#include "tests/support/layers.h"
#include "tests/support/testing.h"

#define ROUNDING 2e-5

static void random_layers_run_on_onednn(G_GNUC_UNUSED void **state) {
    for (int seed = 0; seed < 250; seed++) {
        QcRandom random = qc_random_new(seed, "float");
        TestLayer layer = test_layer_random(&random);
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        assert_contains(test_kernel_check(qc_kernel_float, &test, ROUNDING, test_layer_text(&layer)),
                        "onednn:");
        if (seed % 10 == 0)
            assert_string_equal(test_kernel_check(qc_kernel_plain, &test, ROUNDING, test_layer_text(&layer)),
                                "plain");
    }
}

static void shapes_and_threads_may_change_between_calls(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "shapes");
    TestLayer layer = test_layer_conv(12, 20, 5, 3);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcKernel) kernel = qc_kernel_float(test.body);
    int threads = omp_get_max_threads();
    for (int call = 0; call < 30; call++) {
        int64_t size = call == 7 ? 45 : qc_random_int(&random, 1, 5);
        omp_set_num_threads(1 + call / 10);
        qc_frame_take(
            test.inputs, 0,
            qc_random_tensor(&random, QC_SHAPE(call == 9 ? 0 : 1 + call % 2, 12, size, size), 0, 1));
        g_autoptr(QcTensor) output = test_kernel_run(kernel, &test);
        assert_true(test_output_matches(&test, output, ROUNDING));
    }
    omp_set_num_threads(threads);
}

static void assert_like_plain(const TestCase *test, const char *label) {
    g_autoptr(QcKernel) fast = qc_kernel_float(test->body);
    g_autoptr(QcKernel) plain = qc_kernel_plain(test->body);
    g_autoptr(QcTensor) actual = test_kernel_run(fast, test);
    g_autoptr(QcTensor) expected = test_kernel_run(plain, test);
    double allowed = 1e-4 * MAX(qc_tensor_max_abs(expected), 1);
    for (size_t i = 0; i < expected->count; i++) {
        double a = qc_tensor_get(actual, i), b = qc_tensor_get(expected, i);
        if (a != b && !(fabs(a - b) <= allowed) && !(isnan(a) && isnan(b)))
            fail_msg("%s on %s: element %zu is %g, and should be %g", label, fast->implementation, i, a, b);
    }
}

static void non_finite_values_come_out_as_from_the_plain_kernels(G_GNUC_UNUSED void **state) {
    const double specials[] = {NAN, INFINITY, -INFINITY, 3e38};
    for (int seed = 0; seed < 160; seed++) {
        QcRandom random = qc_random_new(seed, "special");
        TestLayer layer = test_layer_random(&random);
        layer.bias = layer.residual = true;
        layer.activation = seed % 4 == 3 ? "LeakyRelu" : layer.activation;
        g_auto(TestCase) test = test_layer_build(&layer, &random);
        QcTensor *places[] = {test.inputs->at[0], test.inputs->at[0], test.inputs->at[1],
                              test_case_constant(&test, "w"), test_case_constant(&test, "b")};
        QcTensor *place = places[seed % 5];
        for (int i = 0; i < 2; i++)
            qc_tensor_set(place, qc_random_bits(&random) % place->count, specials[seed % 4]);
        assert_like_plain(&test, test_layer_text(&layer));
    }
}

static void a_sum_that_overflows_only_in_float32_is_not_lost(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "overflow");
    TestLayer layer = test_layer_conv(2, 8, 6, 1);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    test_fill(test.inputs->at[0], 3e38);
    QcTensor *weight = test_case_constant(&test, "w");
    for (size_t i = 0; i < weight->count; i++)
        qc_tensor_set(weight, i, i % 2 ? -3.5 : 4);
    test_kernel_check(qc_kernel_float, &test, ROUNDING, "overflow");
}

/* The weights are packed on the first run, so changing them afterwards makes oneDNN wrong. */
static void a_wrong_result_is_an_error(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "wrong");
    TestLayer layer = test_layer_conv(8, 8, 6, 3);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcKernel) kernel = qc_kernel_float(test.body);
    qc_tensor_unref(test_kernel_run(kernel, &test));
    test_fill(test_case_constant(&test, "w"), 0.1);
    QcTensor *output = NULL;
    g_autoptr(GError) error = NULL;
    assert_false(kernel->run(kernel, test.inputs->at, &output, &error));
    assert_null(output);
    assert_contains(error->message, "node 'core' (Conv)");
    assert_contains(error->message, "where the plain kernel gives");
}

static void operands_that_do_not_fit_are_an_error(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "misfit");
    TestLayer layer = test_layer_conv(8, 8, 6, 3);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcKernel) kernel = qc_kernel_float(test.body);
    g_autoptr(QcTensor) input = qc_tensor_zeros(QC_F32, QC_SHAPE(1, 7, 6, 6));
    QcTensor *output = NULL;
    g_autoptr(GError) error = NULL;
    assert_false(kernel->run(kernel, &input, &output, &error));
    assert_contains(error->message, "[1,7,6,6]");
}

static void a_residual_may_broadcast_or_be_the_input(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "residual");
    TestLayer layer = test_layer_conv(8, 8, 6, 3);
    layer.residual = true;
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    qc_frame_take(test.inputs, 1, qc_random_tensor(&random, QC_SHAPE(2, 8, 1, 1), 0, 1));
    test_kernel_check(qc_kernel_float, &test, ROUNDING, "broadcast");
    QcNode *add = test_case_node(&test, "sum");
    qc_node_set_input(add, add->inputs[1] == test.body->inputs[1], test.body->inputs[0]);
    assert_contains(test_kernel_check(qc_kernel_float, &test, ROUNDING, "shared"), "onednn:");
}

static const char *check_product(const char *op, QcShape a, QcShape b, const QcShape *c) {
    QcRandom random = qc_random_new(1, op);
    g_auto(TestCase) test = test_case_new();
    int operands[3];
    operands[0] = test_case_input(&test, &random, a, QC_UNQUANTIZED);
    operands[1] = test_case_input(&test, &random, b, QC_UNQUANTIZED);
    operands[2] = c ? test_case_input(&test, &random, *c, QC_UNQUANTIZED) : QC_NONE;
    QcNode *node = qc_graph_apply(test.body, op, "y", operands, c ? 3 : 2);
    if (qc_node_is(node, "Gemm")) {
        qc_node_set_float(node, "alpha", -1.5);
        qc_node_set_float(node, "beta", 0.25);
    }
    test_case_finish(&test, node->outputs[0], QC_UNDEFINED);
    return test_kernel_check(qc_kernel_float, &test, ROUNDING, op);
}

static void every_operand_may_be_computed(G_GNUC_UNUSED void **state) {
    assert_contains(check_product("MatMul", QC_SHAPE(2, 3, 5, 7), QC_SHAPE(2, 3, 7, 4), NULL), "onednn:");
    assert_contains(check_product("MatMul", QC_SHAPE(2, 1, 5, 7), QC_SHAPE(3, 7, 4), NULL), "onednn:");
    assert_contains(check_product("MatMul", QC_SHAPE(5, 7), QC_SHAPE(3, 7, 4), NULL), "onednn:");
    assert_contains(check_product("MatMul", QC_SHAPE(7), QC_SHAPE(7, 4), NULL), "onednn:");
    assert_contains(check_product("Conv", QC_SHAPE(2, 3, 9), QC_SHAPE(5, 3, 2), &QC_SHAPE(5)), "onednn:");
    assert_contains(check_product("Gemm", QC_SHAPE(4, 7), QC_SHAPE(7, 4), &QC_SHAPE(1, 4)), "onednn:");
    assert_contains(check_product("Gemm", QC_SHAPE(4, 7), QC_SHAPE(7, 4), &QC_SCALAR), "onednn:");
    check_product("Gemm", QC_SHAPE(4, 7), QC_SHAPE(7, 4), &QC_SHAPE(4, 1));
    check_product("MatMul", QC_SHAPE(7), QC_SHAPE(3, 7, 4), NULL);
    check_product("MatMul", QC_SHAPE(5, 7), QC_SHAPE(7), NULL);
}

/* Neither the rows nor the columns fill their last block. */
static void long_scores_match_the_definition(G_GNUC_UNUSED void **state) {
    const char *own = qc_cpu_vectors() == QC_AVX512 ? "plain:scores" : "onednn:";
    assert_contains(check_product("MatMul", QC_SHAPE(2, 2, 259, 9), QC_SHAPE(2, 2, 9, 277), NULL), own);
    assert_contains(check_product("MatMul", QC_SHAPE(2, 256, 128), QC_SHAPE(2, 128, 256), NULL), own);
    assert_contains(check_product("MatMul", QC_SHAPE(2, 259, 9), QC_SHAPE(1, 9, 277), NULL), "onednn:");
}

static void other_bodies_run_node_by_node(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "steps");
    g_auto(TestCase) test = test_case_new();
    QcGraph *body = test.body;
    int x = test_case_input(&test, &random, QC_SHAPE(3, 6), QC_UNQUANTIZED);
    int stored = qc_graph_add_constant(body, "w", qc_random_tensor(&random, QC_SHAPE(6, 6), 0, 1));
    int weight = qc_graph_apply(body, "Transpose", "weight", QC_IDS(stored))->outputs[0];
    int hidden = qc_graph_apply(body, "MatMul", "hidden", QC_IDS(x, weight))->outputs[0];
    int gate = qc_graph_apply(body, "Sigmoid", "gate", QC_IDS(hidden))->outputs[0];
    qc_graph_mark_output(body, qc_graph_apply(body, "Mul", "y", QC_IDS(hidden, gate))->outputs[0]);
    qc_graph_mark_output(body, gate);
    qc_graph_mark_output(body, weight);
    test_case_finish(&test, x, QC_UNDEFINED);
    g_autoptr(QcFrame) expected = qc_graph_eval(body, test.inputs->at, QC_IN_DOUBLE, NULL);
    g_autoptr(QcKernel) kernel = qc_kernel_float(body);
    for (int call = 0; call < 2; call++) {
        g_autoptr(QcFrame) outputs = qc_frame_new(body->n_outputs);
        assert_true(kernel->run(kernel, test.inputs->at, outputs->at, NULL));
        for (int i = 0; i < body->n_outputs; i++)
            assert_tensors_near(outputs->at[i], expected->at[body->outputs[i]], 1e-5);
        assert_contains(kernel->implementation, "onednn:");
        test_fill(test_case_constant(&test, "w"), 0); /* the Transpose must not run again */
    }
}

static void half_and_double_models_keep_their_precision(G_GNUC_UNUSED void **state) {
    for (int i = 0; i < 2; i++) {
        QcDtype dtype = i ? QC_F64 : QC_F16;
        QcRandom random = qc_random_new(1, "dtypes");
        g_auto(TestCase) test = test_case_new();
        g_autoptr(QcTensor) input = qc_random_tensor(&random, QC_SHAPE(2, 8, 9), 0, 1);
        g_autoptr(QcTensor) weight = qc_random_tensor(&random, QC_SHAPE(8, 8, 3), 0, 1);
        qc_frame_take(test.inputs, 0, qc_tensor_cast(input, dtype));
        int x = qc_graph_add_input(test.body, "x", dtype, input->shape);
        int w = qc_graph_add_constant(test.body, "w", qc_tensor_cast(weight, dtype));
        int core = qc_graph_apply(test.body, "Conv", "core", QC_IDS(x, w))->outputs[0];
        test_case_finish(&test, qc_graph_apply(test.body, "Relu", "y", QC_IDS(core))->outputs[0],
                         QC_UNDEFINED);
        assert_contains(test_kernel_check(qc_kernel_float, &test, 1e-14, qc_format(dtype)->name),
                        i ? "plain" : "onednn:");
    }
}

static void heavy_work_on_a_plain_kernel_is_flagged(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "slow");
    TestLayer layer = test_layer_conv(32, 32, 24, 3);
    g_auto(TestCase) test = test_layer_build(&layer, &random);
    g_autoptr(QcKernel) plain = qc_kernel_plain(test.body);
    g_autoptr(QcKernel) fast = qc_kernel_float(test.body);
    qc_tensor_unref(test_kernel_run(plain, &test));
    qc_tensor_unref(test_kernel_run(fast, &test));
    assert_true(plain->slow_fallback);
    assert_false(fast->slow_fallback);
}

static void max_pool_equals_the_plain_kernel(G_GNUC_UNUSED void **state) {
    const QcDtype dtypes[] = {QC_F32, QC_U8, QC_I8};
    for (int seed = 0; seed < 150; seed++) {
        QcRandom random = qc_random_new(seed, "pool");
        int rank = (int)qc_random_int(&random, 1, 3);
        int64_t kernel[3], strides[3], dilations[3], pads[6];
        QcShape shape = {rank + 2, {2, 3}};
        for (int axis = 0; axis < rank; axis++) {
            kernel[axis] = qc_random_int(&random, 1, 3);
            strides[axis] = qc_random_int(&random, 1, 3);
            dilations[axis] = qc_random_int(&random, 1, 2);
            pads[axis] = qc_random_int(&random, 0, kernel[axis] - 1);
            pads[axis + rank] = qc_random_int(&random, 0, kernel[axis] - 1);
            shape.dims[axis + 2] = qc_random_int(&random, 5, axis == rank - 1 ? 70 : 7);
        }
        g_autoptr(QcGraph) graph = qc_graph_new("g");
        QcNode *node = qc_graph_apply(graph, "MaxPool", "y", QC_IDS(qc_graph_add_value(graph, "x")));
        qc_node_set_ints(node, "kernel_shape", kernel, rank);
        qc_node_set_ints(node, "strides", strides, rank);
        qc_node_set_ints(node, "dilations", dilations, rank);
        qc_node_set_ints(node, "pads", pads, 2 * rank);
        qc_node_set_int(node, "ceil_mode", seed % 2);
        g_autoptr(QcTensor) real = qc_random_tensor(&random, shape, 0, 60);
        qc_tensor_set(real, qc_random_bits(&random) % real->count, NAN);
        g_autoptr(QcTensor) input = qc_tensor_cast(real, dtypes[seed % 3]);
        g_autoptr(QcTensor) actual = qc_max_pool(node, input);
        g_autoptr(QcTensor) expected = NULL;
        assert_true(qc_operator_run(node, &input, &expected, NULL));
        assert_non_null(actual);
        assert_tensors_near(actual, expected, 0);
    }
}

static void layouts_convert_both_ways(G_GNUC_UNUSED void **state) {
    const QcLayout layouts[] = {{2, 3, 50, 3, 1},  {2, 70, 531, 70, 1}, {1, 16, 16, 16, 1},
                                {1, 1, 900, 1, 1}, {2, 19, 49, 8, 4},   {1, 35, 1030, 16, 4},
                                {3, 21, 5, 21, 4}, {1, 3, 7, 1, 4}};
    for (size_t i = 0; i < G_N_ELEMENTS(layouts); i++) {
        QcLayout l = layouts[i];
        size_t count = l.outer * l.channels * l.plane, blocks = (l.channels + l.block - 1) / l.block;
        uint8_t flip = l.size == 1 ? 0x80 : 0;
        g_autofree uint8_t *plain = g_malloc(count * l.size);
        g_autofree uint8_t *back = g_malloc(count * l.size);
        g_autofree uint8_t *blocked = g_malloc(qc_layout_bytes(l));
        QcRandom random = qc_random_new(i, "layout");
        for (size_t byte = 0; byte < count * l.size; byte++)
            plain[byte] = (uint8_t)qc_random_bits(&random);
        qc_layout_pack(l, plain, blocked, flip);
        for (size_t at = 0; at < count; at++) {
            size_t sample = at / l.plane / l.channels, channel = at / l.plane % l.channels;
            size_t place = ((sample * blocks + channel / l.block) * l.plane + at % l.plane) * l.block +
                           channel % l.block;
            assert_int_equal(blocked[place * l.size], plain[at * l.size] ^ flip);
        }
        qc_layout_unpack(l, blocked, back, flip, (QcSpanHook){0});
        assert_memory_equal(back, plain, count * l.size);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_layers_run_on_onednn),
        cmocka_unit_test(shapes_and_threads_may_change_between_calls),
        cmocka_unit_test(non_finite_values_come_out_as_from_the_plain_kernels),
        cmocka_unit_test(a_sum_that_overflows_only_in_float32_is_not_lost),
        cmocka_unit_test(a_wrong_result_is_an_error),
        cmocka_unit_test(operands_that_do_not_fit_are_an_error),
        cmocka_unit_test(a_residual_may_broadcast_or_be_the_input),
        cmocka_unit_test(every_operand_may_be_computed),
        cmocka_unit_test(long_scores_match_the_definition),
        cmocka_unit_test(other_bodies_run_node_by_node),
        cmocka_unit_test(half_and_double_models_keep_their_precision),
        cmocka_unit_test(heavy_work_on_a_plain_kernel_is_flagged),
        cmocka_unit_test(max_pool_equals_the_plain_kernel),
        cmocka_unit_test(layouts_convert_both_ways),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
