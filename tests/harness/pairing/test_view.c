#include "harness/pairing/view.h"
#include "tests/support/graphs.h"
#include "tests/support/testing.h"

static const QcView CHANNELS_LAST = {QC_I8, {QC_I8, 0.5, -3}, 3, {1, 2, 0}};

static QcTensor *counting(void) {
    QcTensor *real = qc_tensor_empty(QC_F32, QC_SHAPE(2, 3, 4));
    for (size_t i = 0; i < real->count; i++)
        qc_tensor_set(real, i, (double)i);
    return real;
}

static void a_view_permutes_and_quantizes(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) real = counting();
    g_autoptr(QcTensor) held = qc_view_feed(&CHANNELS_LAST, real);
    assert_string_equal(qc_shape_text(held->shape).text, "[3,4,2]");
    for (int c = 0; c < 2; c++)
        for (int pixel = 0; pixel < 12; pixel++)
            assert_int_equal(qc_tensor_get_int(held, pixel * 2 + c), 2 * (c * 12 + pixel) - 3);
    g_autoptr(QcTensor) aligned = qc_view_align(&CHANNELS_LAST, held);
    g_autoptr(QcTensor) back = qc_dequantize(aligned, CHANNELS_LAST.qparams, QC_F32);
    assert_true(qc_tensor_equal(back, real));
}

static void its_nodes_do_the_same(G_GNUC_UNUSED void **state) {
    g_autoptr(QcFrame) inputs = qc_frame_new(1);
    const QcTensor *real = inputs->at[0] = counting();
    g_autoptr(QcGraph) graph = qc_graph_new("view");
    int held = qc_view_append_feed(&CHANNELS_LAST, graph, qc_graph_add_input(graph, "x", QC_F32, real->shape),
                                   "held");
    qc_graph_mark_output(graph, held);
    g_autoptr(QcTensor) by_nodes = test_output(graph, inputs);
    g_autoptr(QcTensor) directly = qc_view_feed(&CHANNELS_LAST, real);
    assert_tensors_near(by_nodes, directly, 0);
    graph->outputs[0] = qc_view_append_real(&CHANNELS_LAST, graph, held, "y");
    g_autoptr(QcTensor) back = test_output(graph, inputs);
    assert_tensors_near(back, real, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_view_permutes_and_quantizes),
        cmocka_unit_test(its_nodes_do_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
