/* The blocked product, against the definitions of convolution and of matrix multiplication. */
#include <omp.h>

#include "reference/ops.h"
#include "reference/ops/convolution.h"
#include "reference/ops/matrix_product.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

static QcTensor *noise(QcRandom *random, QcDtype dtype, QcShape shape) {
    g_autoptr(QcTensor) tensor = qc_random_tensor(random, shape, 0.3, 1);
    return qc_tensor_cast(tensor, dtype);
}

static QcNode *lone_node(QcGraph *graph, const char *op, int n_inputs) {
    int x = qc_graph_add_value(graph, "x");
    return qc_graph_apply(graph, op, "y", (int[]){x, x, x}, n_inputs);
}

static QcTensor *run_on_threads(const QcNode *node, QcTensor *const *inputs, int threads) {
    g_autoptr(GError) error = NULL;
    QcTensor *result = NULL;
    int before = omp_get_max_threads();
    omp_set_num_threads(threads);
    qc_operator_run(node, inputs, &result, &error);
    omp_set_num_threads(before);
    assert_no_error(error);
    return result;
}

static void check_convolution(QcRandom *random, const QcNode *node, QcDtype dtype, QcShape input,
                              QcShape weight) {
    QcConvolution g;
    assert_true(qc_convolution_of(node, input, weight, &g, NULL));
    g_autoptr(QcTensor) x = noise(random, dtype, input);
    g_autoptr(QcTensor) w = noise(random, dtype, weight);
    g_autoptr(QcTensor) bias = noise(random, dtype, QC_SHAPE(g.out_channels));
    g_autoptr(QcTensor) y = run_on_threads(node, (QcTensor *[]){x, w, bias}, 1);
    g_autoptr(QcTensor) threaded = run_on_threads(node, (QcTensor *[]){x, w, bias}, 3);
    assert_true(qc_tensor_equal(y, threaded));
    assert_int_equal(y->dtype, dtype);
    size_t area = qc_shape_product(y->shape, 2, y->shape.rank);
    for (size_t i = 0; i<y->count; i += y->count> 4000 ? 13 : 1) {
        double magnitude = 0;
        double sum =
            qc_convolution_element(&g, x, w, i, &magnitude) + qc_tensor_get(bias, i / area % g.out_channels);
        double rounding = qc_format(dtype)->epsilon / 2 * MAX(fabs(sum), 0x1p-14);
        assert_near(qc_tensor_get(y, i), sum, rounding + 1e-14 * (magnitude + 4));
    }
}

static void draw_ints(QcRandom *random, QcNode *node, const char *name, int count, int low, int high) {
    int64_t values[6];
    for (int i = 0; i < count; i++)
        values[i] = qc_random_int(random, low, high);
    qc_node_set_ints(node, name, values, count);
}

static void random_convolutions_match_the_definition(G_GNUC_UNUSED void **state) {
    const char *paddings[] = {"NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"};
    const QcDtype dtypes[] = {QC_F64, QC_F32, QC_F16};
    QcRandom random = qc_random_new(1, "convolutions");
    for (int done = 0; done < 400;) {
        bool transposed = done % 2;
        int rank = (int)qc_random_int(&random, 1, 3);
        int64_t groups = qc_random_int(&random, 1, 3), ins = qc_random_int(&random, 1, 4);
        int64_t outs = qc_random_int(&random, 1, 8);
        g_autoptr(QcGraph) graph = qc_graph_new("g");
        QcNode *node = lone_node(graph, transposed ? "ConvTranspose" : "Conv", 3);
        qc_node_set_int(node, "group", groups);
        qc_node_set_string(node, "auto_pad", paddings[qc_random_int(&random, 0, 5)]);
        draw_ints(&random, node, "strides", rank, 1, 4);
        draw_ints(&random, node, "dilations", rank, 1, 3);
        draw_ints(&random, node, "pads", 2 * rank, 0, 3);
        if (transposed)
            draw_ints(&random, node, "output_padding", rank, 0, 1);
        QcShape input = {rank + 2, {qc_random_int(&random, 1, 2), groups * ins}};
        QcShape weight = {rank + 2, {groups * (transposed ? ins : outs), transposed ? outs : ins}};
        for (int axis = 2; axis < rank + 2; axis++) {
            input.dims[axis] = qc_random_int(&random, 1, 18 / rank);
            weight.dims[axis] = qc_random_int(&random, 1, 4);
        }
        QcConvolution geometry;
        if (qc_convolution_of(node, input, weight, &geometry, NULL))
            check_convolution(&random, node, dtypes[done++ % 3], input, weight);
    }
}

static void a_convolution_of_several_tiles_matches_the_definition(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(2, "tiles");
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    QcNode *node = lone_node(graph, "Conv", 3);
    qc_node_set_ints(node, "pads", (int64_t[]){1, 1, 1, 1}, 4);
    check_convolution(&random, node, QC_F64, QC_SHAPE(1, 61, 13, 11), QC_SHAPE(271, 61, 3, 3));
    check_convolution(&random, node, QC_F32, QC_SHAPE(1, 61, 7, 7), QC_SHAPE(100, 61, 3, 3));
}

static void the_definition_gives_sums_worked_out_on_paper(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = qc_tensor_from(QC_F32, QC_SHAPE(1, 1, 3), (double[]){1, 2, 3});
    g_autoptr(QcTensor) w = qc_tensor_from(QC_F32, QC_SHAPE(1, 1, 2), (double[]){10, -1});
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    QcNode *forward = lone_node(graph, "Conv", 2), *backward = lone_node(graph, "ConvTranspose", 2);
    qc_node_set_ints(forward, "pads", (int64_t[]){1, 0}, 2);
    qc_node_set_ints(backward, "strides", (int64_t[]){2}, 1);
    QcConvolution g;
    double magnitude = 0;
    assert_true(qc_convolution_of(forward, x->shape, w->shape, &g, NULL));
    assert_near(qc_convolution_element(&g, x, w, 0, &magnitude), -1, 0);
    assert_near(qc_convolution_element(&g, x, w, 2, &magnitude), 17, 0);
    assert_near(magnitude, 23, 0);
    assert_true(qc_convolution_of(backward, x->shape, w->shape, &g, NULL));
    assert_string_equal(qc_shape_text(g.output).text, "[1,1,6]");
    for (size_t i = 0; i < 6; i++)
        assert_near(qc_convolution_element(&g, x, w, i, &magnitude), ((double[]){10, -1, 20, -2, 30, -3})[i],
                    0);
}

static QcMatrices dense(const QcTensor *tensor) {
    const int64_t *dims = tensor->shape.dims;
    return (QcMatrices){tensor, qc_offsets_new(1, 0), qc_offsets_new(dims[0], dims[1]),
                        qc_offsets_new(dims[1], 1)};
}

static void check_product(QcRandom *random, int64_t rows, int64_t depth, int64_t columns) {
    g_autoptr(QcTensor) a = noise(random, QC_F64, QC_SHAPE(rows, depth));
    g_autoptr(QcTensor) b = noise(random, QC_F32, QC_SHAPE(depth, columns));
    g_autoptr(QcTensor) addend = noise(random, QC_F32, QC_SHAPE(rows, columns));
    g_autoptr(QcTensor) c = qc_tensor_zeros(QC_F64, addend->shape);
    g_auto(QcMatrixProduct) product = {dense(a), dense(b), dense(c), dense(addend), 0.5, -3};
    qc_matrix_product_run(&product);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            double sum = 0;
            for (int64_t k = 0; k < depth; k++)
                sum += qc_tensor_get(a, i * depth + k) * qc_tensor_get(b, k * columns + j);
            assert_near(qc_tensor_get(c, i * columns + j),
                        0.5 * sum - 3 * qc_tensor_get(addend, i * columns + j), 1e-12);
        }
}

static void products_match_a_triple_loop(G_GNUC_UNUSED void **state) {
    const int64_t sizes[][3] = {{1, 1, 1},     {3, 0, 2},     {6, 256, 8}, {7, 257, 9},
                                {265, 5, 113}, {1, 600, 230}, {8, 30, 20}, {13, 9, 56}};
    QcRandom random = qc_random_new(3, "products");
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++)
        check_product(&random, sizes[i][0], sizes[i][1], sizes[i][2]);
}

static void a_sample_gives_the_same_bits_in_any_batch(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(4, "batches");
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    const QcNode *node = lone_node(graph, "MatMul", 2);
    g_autoptr(QcTensor) batch = noise(&random, QC_F64, QC_SHAPE(9, 5, 300));
    g_autoptr(QcTensor) sample = qc_tensor_rows(batch, 7, 1);
    g_autoptr(QcTensor) w = noise(&random, QC_F64, QC_SHAPE(300, 130));
    g_autoptr(QcTensor) all = run_on_threads(node, (QcTensor *[]){batch, w}, 2);
    g_autoptr(QcTensor) alone = run_on_threads(node, (QcTensor *[]){sample, w}, 1);
    g_autoptr(QcTensor) among = qc_tensor_rows(all, 7, 1);
    assert_true(qc_tensor_equal(alone, among));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_convolutions_match_the_definition),
        cmocka_unit_test(a_convolution_of_several_tiles_matches_the_definition),
        cmocka_unit_test(the_definition_gives_sums_worked_out_on_paper),
        cmocka_unit_test(products_match_a_triple_loop),
        cmocka_unit_test(a_sample_gives_the_same_bits_in_any_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
