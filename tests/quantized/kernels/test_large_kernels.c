/* The kernels that only large tensors reach, against the same bodies run in double. */
#include "quantized/kernels.h"
#include "quantized/kernels/specialists.h"
#include "reference/kernels/float/functions.h"
#include "tests/support/layers.h"
#include "tests/support/testing.h"

#define ROUNDING 2e-5
enum { DEPTH = 192, CHANNELS = 850 }; /* no multiple of a tile */

static int constant(const TestCase *test, QcRandom *random, QcDtype dtype, QcShape shape, double mean,
                    double spread) {
    g_autoptr(QcTensor) values = qc_random_tensor(random, shape, mean, spread);
    return qc_graph_add_constant(test->body, "c", qc_tensor_cast(values, dtype));
}

static int apply(const TestCase *test, const char *op, const int *inputs, int count) {
    return qc_graph_apply(test->body, op, op, inputs, count)->outputs[0];
}

static void a_streamed_matrix_gives_what_its_float_form_does(G_GNUC_UNUSED void **state) {
    for (int form = 0; form < 6; form++) {
        QcRandom random = qc_random_new(form, "streamed");
        g_auto(TestCase) test = test_case_new();
        int axis = form % 2, block = form / 2 * 32;
        QcShape weight = QC_SHAPE(DEPTH, CHANNELS), scales = block ? weight : QC_SHAPE(weight.dims[axis]);
        scales.dims[axis] = block ? (weight.dims[axis] + block - 1) / block : scales.dims[axis];
        QcDtype dtype = form < 4 ? QC_I8 : QC_I4;
        int x = test_case_input(&test, &random, QC_SHAPE(2, 7, DEPTH), QC_UNQUANTIZED);
        QcNode *reader = qc_graph_apply(test.body, "DequantizeLinear", "w",
                                        QC_IDS(constant(&test, &random, dtype, weight, 0, 2),
                                               constant(&test, &random, QC_F32, scales, 1, 0.2),
                                               constant(&test, &random, dtype, scales, 1, 1)));
        qc_node_set_int(reader, "axis", axis);
        qc_node_set_int(reader, "block_size", block);
        test_case_finish(&test, apply(&test, "MatMul", QC_IDS(x, reader->outputs[0])), QC_UNDEFINED);
        assert_contains(test_kernel_check(qc_kernel_float, &test, ROUNDING, "streamed"), "onednn:");
    }
}

static void floats_whose_rows_share_cache_sets_go_by_tiles(G_GNUC_UNUSED void **state) {
    enum { DEEP = 801, WIDE = 512 }; /* two tiles of terms */
    QcRandom random = qc_random_new(1, "colliding");
    g_auto(TestCase) test = test_case_new();
    int x = test_case_input(&test, &random, QC_SHAPE(2, 7, DEEP), QC_UNQUANTIZED),
        product =
            apply(&test, "MatMul", QC_IDS(x, constant(&test, &random, QC_F32, QC_SHAPE(DEEP, WIDE), 0, 1)));
    test_case_finish(
        &test, apply(&test, "Add", QC_IDS(product, constant(&test, &random, QC_F32, QC_SHAPE(WIDE), 3, 1))),
        QC_UNDEFINED);
    assert_string_equal(test_kernel_check(qc_kernel_float, &test, ROUNDING, "colliding"), "onednn:sgemm");
}

/* Without VNNI, two products of bright inputs and weights past 64 overflow 16 bits. */
static void a_dynamic_product_does_not_saturate(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "dynamic");
    g_auto(TestCase) test = test_case_new();
    int inputs[] = {qc_graph_add_input(test.body, "x", QC_U8, QC_SHAPE(9, DEPTH)),
                    qc_graph_add_input(test.body, "scale", QC_F32, QC_SCALAR),
                    qc_graph_add_input(test.body, "zero", QC_U8, QC_SCALAR)};
    g_autoptr(QcTensor) bright = qc_random_tensor(&random, QC_SHAPE(9, DEPTH), 220, 8);
    qc_frame_free(test.inputs);
    test.inputs = qc_frame_new(3);
    test.inputs->at[0] = qc_tensor_cast(bright, QC_U8);
    test.inputs->at[1] = qc_tensor_scalar(QC_F32, 0.03);
    test.inputs->at[2] = qc_tensor_scalar(QC_U8, 117);
    int integers = constant(&test, &random, QC_I8, QC_SHAPE(DEPTH, CHANNELS), 0, 12);
    for (size_t term = 0; term < 4; term++)
        qc_tensor_set(test.body->values[integers]->constant, term * CHANNELS + CHANNELS - 1, 127);
    int weight = apply(&test, "DequantizeLinear",
                       QC_IDS(integers, constant(&test, &random, QC_F32, QC_SHAPE(CHANNELS), 0.01, 0.001)));
    int product = apply(&test, "MatMul", QC_IDS(apply(&test, "DequantizeLinear", inputs, 3), weight));
    test_case_finish(
        &test,
        apply(&test, "Add", QC_IDS(product, constant(&test, &random, QC_F32, QC_SHAPE(CHANNELS), 1, 1))),
        QC_UNDEFINED);
    assert_string_equal(test_kernel_check(qc_kernel_dynamic_layer, &test, 1e-6, "dynamic"),
                        "onednn:gemm_u8s8s32");
}

static void float_functions_hold_from_zero_to_far_out(G_GNUC_UNUSED void **state) {
    static const char *const OPS[] = {"Softmax", "Erf", "Gelu", "Sigmoid"};
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(OPS); i++) {
        QcRandom random = qc_random_new(i, "functions");
        g_auto(TestCase) test = test_case_new();
        int x = test_case_input(&test, &random, QC_SHAPE(3, 170, 171), QC_UNQUANTIZED);
        qc_frame_take(test.inputs, 0, qc_random_tensor(&random, QC_SHAPE(3, 170, 171), 0, i % 2 ? 60 : 2));
        qc_tensor_set(test.inputs->at[0], 5, -3e38);
        test_case_finish(&test, apply(&test, OPS[i / 2], &x, 1), QC_UNDEFINED);
        assert_string_not_equal(test_kernel_check(qc_kernel_float_function, &test, 1e-6, OPS[i / 2]),
                                "plain");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_streamed_matrix_gives_what_its_float_form_does),
        cmocka_unit_test(floats_whose_rows_share_cache_sets_go_by_tiles),
        cmocka_unit_test(a_dynamic_product_does_not_saturate),
        cmocka_unit_test(float_functions_hold_from_zero_to_far_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
