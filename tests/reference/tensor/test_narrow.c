/* The formats that C has no type for. Expected bit patterns are from ONNX's description of each. */
#include <math.h>

#include "tests/support/testing.h"

static unsigned code_of(QcDtype dtype, double value) {
    g_autoptr(QcTensor) tensor = qc_tensor_scalar(dtype, value);
    return dtype == QC_BF16 ? *(const uint16_t *)tensor->data : *(const uint8_t *)tensor->data;
}

static void floats_have_the_bits_that_the_specification_gives(G_GNUC_UNUSED void **state) {
    static const struct {
        QcDtype dtype;
        unsigned code;
        double value;
    } CASES[] = {
        {QC_BF16, 0x3F80, 1},          {QC_BF16, 0xC049, -3.140625}, {QC_BF16, 0x0001, 0x1p-133},
        {QC_BF16, 0x7F80, INFINITY},   {QC_F8E4M3FN, 0x38, 1},       {QC_F8E4M3FN, 0x7E, 448},
        {QC_F8E4M3FN, 0x81, -0x1p-9},  {QC_F8E4M3FN, 0x7F, NAN},     {QC_F8E4M3FNUZ, 0x40, 1},
        {QC_F8E4M3FNUZ, 0x7F, 240},    {QC_F8E4M3FNUZ, 0x80, NAN},   {QC_F8E5M2, 0x3C, 1},
        {QC_F8E5M2, 0x7B, 57344},      {QC_F8E5M2, 0xFC, -INFINITY}, {QC_F8E5M2FNUZ, 0x40, 1},
        {QC_F8E5M2FNUZ, 0xFF, -57344}, {QC_F4E2M1, 0x1, 0.5},        {QC_F4E2M1, 0x5, 3},
        {QC_F4E2M1, 0xF, -6},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        assert_int_equal(code_of(CASES[i].dtype, CASES[i].value), CASES[i].code);
        g_autoptr(QcTensor) tensor = qc_tensor_of_bytes(CASES[i].dtype, QC_SCALAR, &CASES[i].code);
        double value = qc_tensor_get(tensor, 0);
        assert_true(value == CASES[i].value || (isnan(value) && isnan(CASES[i].value)));
    }
}

static void floats_round_to_even_and_overflow_as_they_can(G_GNUC_UNUSED void **state) {
    assert_int_equal(code_of(QC_F8E4M3FN, 1.0625), 0x38);
    assert_int_equal(code_of(QC_F8E4M3FN, 1.1875), 0x3A);
    assert_int_equal(code_of(QC_F8E4M3FN, 1.97), 0x40);
    assert_int_equal(code_of(QC_F8E4M3FN, 464), 0x7E);
    assert_int_equal(code_of(QC_F8E4M3FN, 465), 0x7F);
    assert_int_equal(code_of(QC_F8E4M3FNUZ, -1e-9), 0);
    assert_int_equal(code_of(QC_F8E5M2, 1e6), 0x7C);
    assert_int_equal(code_of(QC_F4E2M1, 100), 0x7);
    assert_int_equal(code_of(QC_BF16, 3.4e38), 0x7F80);
}

static void packed_elements_run_from_the_low_bits_across_rows(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) nibbles =
        qc_tensor_from(QC_I4, QC_SHAPE(3, 3), (double[]){1, -2, 3, -8, 7, 9, -1, 0, 5});
    assert_int_equal(qc_tensor_bytes(nibbles), 5);
    assert_memory_equal(nibbles->data, "\xE1\x83\x77\x0F\x05", 5);
    double values[4];
    qc_tensor_read(nibbles, 1, 4, values);
    assert_memory_equal(values, ((double[]){-2, 3, -8, 7}), sizeof values);
    g_autoptr(QcTensor) turned = qc_tensor_transpose(nibbles, (int[]){1, 0});
    qc_tensor_read(turned, 0, 4, values);
    assert_memory_equal(values, ((double[]){1, -8, -1, -2}), sizeof values);
    g_autoptr(QcTensor) pairs = qc_tensor_from(QC_U2, QC_SHAPE(5), (double[]){1, 2, 3, 0, 2});
    assert_memory_equal(pairs->data, "\x39\x02", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_have_the_bits_that_the_specification_gives),
        cmocka_unit_test(floats_round_to_even_and_overflow_as_they_can),
        cmocka_unit_test(packed_elements_run_from_the_low_bits_across_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
