#include <math.h>

#include "reference/graph/qparams.h"
#include "tests/support/testing.h"

static void float16_has_the_bits_of_the_standard(G_GNUC_UNUSED void **state) {
    const double values[] = {1,       -2,          65504,           65520,       0x1p-24,
                             0x1p-25, 1 + 0x1p-11, 1 + 3 * 0x1p-11, 2 - 0x1p-12, -0.0};
    const uint16_t bits[] = {0x3c00, 0xc000, 0x7bff, 0x7c00, 0x0001, 0x0000, 0x3c00, 0x3c02, 0x4000, 0x8000};
    g_autoptr(QcTensor) halves = qc_tensor_from(QC_F16, QC_SHAPE(10), values);
    assert_memory_equal(halves->data, bits, sizeof bits);
    g_autoptr(QcTensor) all = qc_tensor_empty(QC_F16, QC_SHAPE(0x7c01));
    for (uint16_t i = 0; i <= 0x7c00; i++)
        ((uint16_t *)all->data)[i] = i;
    g_autoptr(QcTensor) wide = qc_tensor_cast(all, QC_F64);
    g_autoptr(QcTensor) back = qc_tensor_cast(wide, QC_F16);
    assert_true(qc_tensor_equal(all, back));
}

static void absurd_sizes_are_refused(G_GNUC_UNUSED void **state) {
    const QcShape shapes[] = {QC_SHAPE(INT64_MAX, 2), QC_SHAPE(1L << 32, 1L << 32), QC_SHAPE(0, 1L << 40),
                              QC_SHAPE(-2)};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(qc_tensor_new(QC_F32, shapes[i], &error));
        assert_contains(error->message, qc_shape_text(shapes[i]).text);
    }
}

static void quantizing_rounds_to_even_before_the_zero_point(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) real =
        qc_tensor_from(QC_F32, QC_SHAPE(6), (double[]){0.25, 0.75, -0.25, 1000, -INFINITY, 1.3});
    g_autoptr(QcTensor) expected = qc_tensor_from(QC_I8, QC_SHAPE(6), (double[]){3, 5, 3, 127, -128, 6});
    g_autoptr(QcTensor) wide = qc_tensor_cast(real, QC_F64);
    g_autoptr(QcTensor) from_float = qc_quantize(real, (QcQparams){QC_I8, 0.5, 3});
    g_autoptr(QcTensor) from_double = qc_quantize(wide, (QcQparams){QC_I8, 0.5, 3});
    assert_true(qc_tensor_equal(from_float, expected));
    assert_true(qc_tensor_equal(from_double, expected));
}

static void each_slice_has_its_own_scale(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) stored = qc_tensor_zeros(QC_U8, QC_SHAPE(700, 3, 2));
    g_autoptr(QcTensor) scale = qc_tensor_from(QC_F32, QC_SHAPE(3), (double[]){1, 2, 4});
    g_autoptr(QcTensor) zero = qc_tensor_from(QC_U8, QC_SHAPE(3), (double[]){1, 3, 5});
    g_autoptr(QcTensor) real = qc_parameter_real(&(QcParameter){stored, scale, zero, 1}, QC_F32);
    const double expected[] = {-1, -1, -6, -6, -20, -20};
    for (size_t i = 0; i < real->count; i++)
        assert_near(qc_tensor_get(real, i), expected[i % 6], 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float16_has_the_bits_of_the_standard),
        cmocka_unit_test(absurd_sizes_are_refused),
        cmocka_unit_test(quantizing_rounds_to_even_before_the_zero_point),
        cmocka_unit_test(each_slice_has_its_own_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
