/* The fast paths for lowered operators other than layers, against the same bodies run in double. */
#include <math.h>

#include "quantized/kernels.h"
#include "tests/support/layers.h"
#include "tests/support/testing.h"

#define EXACT 1e-8
#define SHAPE QC_SHAPE(2, 3, 17, 19)
static const QcDtype DTYPES[] = {QC_U8, QC_I8, QC_U16, QC_I16, QC_UNDEFINED};
enum { INTEGER_DTYPES = 4, ALL_DTYPES = 5 };

static int apply(TestCase *test, const char *op, const int *inputs, int count) {
    QcNode *node = qc_graph_apply(test->body, op, "result", inputs, count);
    if (qc_node_is_any(node, "MaxPool AveragePool")) {
        qc_node_set_ints(node, "kernel_shape", (int64_t[]){3, 3}, 2);
        qc_node_set_ints(node, "strides", (int64_t[]){2, 2}, 2);
        qc_node_set_ints(node, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    }
    if (qc_node_is(node, "Concat"))
        qc_node_set_int(node, "axis", 1);
    return node->outputs[0];
}

static const char *check_unary(const char *op, QcDtype from, QcDtype to) {
    QcRandom random = qc_random_new(from * 16 + to, op);
    g_auto(TestCase) test = test_case_new();
    int x = test_case_input(&test, &random, SHAPE, test_random_qparams(&random, from));
    test_case_finish(&test, *op ? apply(&test, op, QC_IDS(x)) : x, to);
    return test_kernel_check(qc_kernel_exact, &test, from == QC_UNDEFINED ? 1e-4 : EXACT, op);
}

static const char *check_binary(const char *op, QcShape a, QcShape b, QcDtype from, QcDtype to) {
    QcRandom random = qc_random_new(from * 16 + to, op);
    g_auto(TestCase) test = test_case_new();
    int left = test_case_input(&test, &random, a, test_random_qparams(&random, from));
    int right = test_case_input(&test, &random, b, test_random_qparams(&random, QC_I8));
    int value = apply(&test, op, QC_IDS(left, right));
    test_case_finish(&test, to % 2 ? apply(&test, "Relu", QC_IDS(value)) : value, to);
    return test_kernel_check(qc_kernel_onednn, &test, EXACT, op);
}

static void every_pair_of_dtypes_takes_its_fast_path(G_GNUC_UNUSED void **state) {
    for (int i = 0; i < INTEGER_DTYPES * ALL_DTYPES; i++) {
        QcDtype from = DTYPES[i / ALL_DTYPES], to = DTYPES[i % ALL_DTYPES];
        bool bytes = qc_dtype_size(from) == 1;
        assert_string_equal(check_unary("", from, to), bytes ? "plain:table" : "plain:arithmetic");
        assert_string_equal(check_unary("HardSwish", from, to), bytes ? "plain:table" : "plain");
        assert_string_equal(check_unary("GlobalAveragePool", from, to), "plain:arithmetic");
        assert_string_equal(check_unary("MaxPool", from, to), "plain:movement");
        assert_string_equal(check_unary("Transpose", from, to), "plain:movement");
        assert_string_equal(check_binary("Concat", SHAPE, SHAPE, from, to), "plain:movement");
        assert_string_equal(check_binary("Add", SHAPE, SHAPE, from, to), "plain:arithmetic");
        assert_string_equal(check_binary("Sub", QC_SHAPE(2, 1, 1, 1), SHAPE, from, to), "plain:arithmetic");
        assert_string_equal(check_binary("Mul", SHAPE, QC_SHAPE(2, 3, 1, 1), from, to), "plain:arithmetic");
        check_unary("AveragePool", from, to);
    }
    for (int i = 0; i < INTEGER_DTYPES; i++)
        assert_string_equal(check_unary("", QC_UNDEFINED, DTYPES[i]), "plain:arithmetic");
}

static void other_broadcasts_and_operators_fall_back(G_GNUC_UNUSED void **state) {
    assert_string_equal(check_binary("Add", SHAPE, QC_SHAPE(1, 3, 1, 1), QC_U8, QC_U8), "plain");
    assert_string_equal(check_binary("Add", QC_SHAPE(4, 1), QC_SHAPE(1, 4), QC_U8, QC_U8), "plain");
    assert_string_equal(check_binary("Mul", QC_SHAPE(4, 4), QC_SHAPE(4), QC_U8, QC_U8), "plain");
    assert_string_equal(check_binary("Add", QC_SHAPE(0, 4), QC_SHAPE(1, 4), QC_U8, QC_U8), "plain");
    assert_string_equal(check_unary("Softmax", QC_U8, QC_U8), "plain");
}

static void a_reshape_with_equal_qparams_copies_nothing(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "view");
    QcQparams qparams = {QC_U8, 0.1F, 31};
    g_auto(TestCase) test = test_case_new();
    int x = test_case_input(&test, &random, SHAPE, qparams);
    int shape =
        qc_graph_add_constant(test.body, "shape", qc_tensor_from(QC_I64, QC_SHAPE(2), (double[]){2, -1}));
    int y = qc_graph_add_value(test.body, "y");
    qc_qparams_add_node(test.body, "QuantizeLinear", qparams, apply(&test, "Reshape", QC_IDS(x, shape)), y);
    test_case_finish(&test, y, QC_UNDEFINED);
    g_autoptr(QcKernel) kernel = qc_kernel_exact(test.body);
    g_autoptr(QcTensor) output = test_kernel_run(kernel, &test);
    assert_true(test_output_matches(&test, output, 0));
    assert_ptr_equal(output->data, test.inputs->at[0]->data);
}

static void damaged_scales_are_taken_literally(G_GNUC_UNUSED void **state) {
    const char *const ops[] = {"MaxPool", "Flatten", "Relu", "GlobalAveragePool"};
    const double values[] = {0, -0.02, INFINITY, NAN};
    for (int i = 0; i < 32; i++) {
        QcRandom random = qc_random_new(i, "damage");
        g_auto(TestCase) test = test_case_new();
        int x = test_case_input(&test, &random, SHAPE, (QcQparams){QC_U8, 0.1F, 101});
        test_case_finish(&test, apply(&test, ops[i % 4], QC_IDS(x)), QC_U8);
        test_fill(test_case_constant(&test, i < 16 ? "x_real_scale" : "y_scale"), values[i / 4 % 4]);
        test_kernel_check(qc_kernel_exact, &test, EXACT, ops[i % 4]);
    }
}

static void a_table_follows_branches_and_scalar_constants(G_GNUC_UNUSED void **state) {
    const QcShape factors[] = {QC_SCALAR, QC_SHAPE(1, 1), QC_SHAPE(1, 1, 1, 1, 1), QC_SHAPE(19)};
    for (int i = 0; i < 4; i++) {
        QcRandom random = qc_random_new(i, "swish");
        g_auto(TestCase) test = test_case_new();
        int x = test_case_input(&test, &random, SHAPE, (QcQparams){QC_I8, 0.05F, -9});
        int factor =
            qc_graph_add_constant(test.body, "factor", qc_random_tensor(&random, factors[i], 1.7, 0.2));
        int gate = apply(&test, "Sigmoid", QC_IDS(apply(&test, "Mul", QC_IDS(x, factor))));
        test_case_finish(&test, apply(&test, "Mul", QC_IDS(x, gate)), QC_U8);
        assert_string_equal(test_kernel_check(qc_kernel_exact, &test, EXACT, "swish"),
                            i < 2 ? "plain:table" : "plain");
    }
}

static void a_table_takes_a_slope_of_several_axes(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "slope");
    g_auto(TestCase) test = test_case_new();
    int x = test_case_input(&test, &random, SHAPE, (QcQparams){QC_I8, 0.05F, -9});
    int slope =
        qc_graph_add_constant(test.body, "slope", qc_random_tensor(&random, QC_SHAPE(1, 1, 1), 0.3, 0.1));
    test_case_finish(&test, apply(&test, "PRelu", QC_IDS(x, slope)), QC_U8);
    assert_string_equal(test_kernel_check(qc_kernel_exact, &test, EXACT, "slope"), "plain:table");
}

static void a_lone_quantize_handles_non_finite_values(G_GNUC_UNUSED void **state) {
    for (int i = 0; i < INTEGER_DTYPES; i++) {
        QcRandom random = qc_random_new(i, "special");
        g_auto(TestCase) test = test_case_new();
        test_case_finish(&test, test_case_input(&test, &random, SHAPE, QC_UNQUANTIZED), DTYPES[i]);
        qc_tensor_write(test.inputs->at[0], 0, 4, (double[]){NAN, INFINITY, -INFINITY, 3e38});
        test_kernel_check(qc_kernel_exact, &test, 1e-4, "special");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_dtypes_takes_its_fast_path),
        cmocka_unit_test(other_broadcasts_and_operators_fall_back),
        cmocka_unit_test(a_reshape_with_equal_qparams_copies_nothing),
        cmocka_unit_test(damaged_scales_are_taken_literally),
        cmocka_unit_test(a_table_follows_branches_and_scalar_constants),
        cmocka_unit_test(a_table_takes_a_slope_of_several_axes),
        cmocka_unit_test(a_lone_quantize_handles_non_finite_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
