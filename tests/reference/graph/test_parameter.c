#include "reference/graph/parameter.h"
#include "tests/support/testing.h"

static QcTensor *counting(QcDtype dtype, QcShape shape, double first) {
    QcTensor *tensor = qc_tensor_empty(dtype, shape);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, first + (double)i);
    return tensor;
}

/* A ConvTranspose's weight of 2 groups, each of 2 inputs and 3 outputs, with scales along any axis. */
static void rows_follow_the_output_channels(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) stored = counting(QC_I8, QC_SHAPE(4, 3, 5), -20);
    for (int axis = 0; axis < 3; axis++) {
        g_autoptr(QcTensor) scale = counting(QC_F32, QC_SHAPE(stored->shape.dims[axis]), 0.5);
        g_autoptr(QcTensor) zero = counting(QC_I8, scale->shape, 1);
        QcRows rows = qc_rows_of(&(QcParameter){stored, scale, zero, axis}, 1, 2);
        double values[4][10], steps[4][10];
        assert_int_equal(rows.count, 6);
        qc_rows_read(&rows, 1, 4, values[0], steps[0]);
        for (int row = 1; row < 5; row++) {
            for (int column = 0; column < 10; column++) {
                int at[] = {row / 3 * 2 + column / 5, row % 3, column % 5},
                    index = (at[0] * 3 + at[1]) * 5 + at[2];
                assert_int_equal(qc_rows_index(&rows, row, column), index);
                assert_near(steps[row - 1][column], 0.5 + at[axis], 0);
                assert_near(values[row - 1][column], (index - 20 - (1 + at[axis])) * (0.5 + at[axis]), 0);
            }
        }
    }
}

static void formats_know_their_ends(G_GNUC_UNUSED void **state) {
    const QcFormat *int8 = qc_format(QC_I8);
    assert_near(qc_format_levels(int8), 256, 0);
    assert_near(qc_format_reduced(int8).min, -64, 0);
    assert_near(qc_format_reduced(qc_format(QC_U8)).max, 127, 0);
    assert_true(qc_format_may_end_at(int8, -127) && qc_format_may_end_at(qc_format(QC_I16), 32767));
    assert_false(qc_format_may_end_at(int8, 126) || qc_format_may_end_at(qc_format(QC_I16), 127));
    assert_ptr_equal(qc_format_coarser(qc_format(QC_F32), qc_format(QC_F16)), qc_format(QC_F16));
    assert_ptr_equal(qc_format_coarser(qc_format(QC_F32), int8), qc_format(QC_F32));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_follow_the_output_channels),
        cmocka_unit_test(formats_know_their_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
