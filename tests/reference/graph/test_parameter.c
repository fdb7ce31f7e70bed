#include "reference/graph/parameter.h"
#include "tests/support/testing.h"
#include <math.h>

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

/* Blocks of 4 along each axis in turn. None divides its axis, and the last is longer than one read of
 * scales. */
static void blocks_have_their_own_scales(G_GNUC_UNUSED void **state) {
    enum { BLOCK = 4, FIRST = 3 };
    QcShape shape = QC_SHAPE(5, 6, 301);
    for (int axis = 0; axis < 3; axis++) {
        QcShape blocks = shape;
        blocks.dims[axis] = (shape.dims[axis] + BLOCK - 1) / BLOCK;
        g_autoptr(QcGraph) graph = qc_graph_new("g");
        int stored = qc_graph_add_constant(graph, "w", counting(QC_I16, shape, -20));
        int scale = qc_graph_add_constant(graph, "s", counting(QC_F32, blocks, 0.5));
        int zero = qc_graph_add_constant(graph, "z", counting(QC_I16, blocks, 1));
        QcNode *node = qc_graph_apply(graph, "DequantizeLinear", "real", QC_IDS(stored, scale, zero));
        qc_node_set_int(node, "axis", axis - 3);
        qc_node_set_int(node, "block_size", BLOCK);
        QcParameter parameter;
        assert_true(qc_parameter_of(graph, node->outputs[0], &parameter));
        size_t count = parameter.stored->count;
        g_autofree double *values = g_new(double, count), *steps = g_new(double, count);
        qc_parameter_read(&parameter, FIRST, count - FIRST, values + FIRST, steps + FIRST);
        double largest = 0;
        for (size_t i = 0; i < count; i++) {
            size_t at[] = {i / 301 / 6, i / 301 % 6, i % 301};
            at[axis] /= BLOCK;
            size_t slice = (at[0] * blocks.dims[1] + at[1]) * blocks.dims[2] + at[2];
            double step = 0.5 + (double)slice, real = ((double)i - 20 - (1 + (double)slice)) * step;
            largest = fmax(largest, fabs(real));
            assert_int_equal(qc_parameter_slice(&parameter, i), slice);
            assert_true(i < FIRST || (steps[i] == step && values[i] == real));
        }
        assert_near(qc_parameter_max_abs(&parameter), largest, 0);
        qc_node_set_int(node, "block_size", BLOCK / 2);
        assert_false(qc_parameter_of(graph, node->outputs[0], &parameter));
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
        cmocka_unit_test(blocks_have_their_own_scales),
        cmocka_unit_test(formats_know_their_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
