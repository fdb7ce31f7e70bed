/* Saving and loading again, in both forms, and loading what was damaged in between. */
#include <math.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

static const char *const FILES[] = {"model.onnx", "model.onnxtxt"};

static QcGraph *save_and_load(const QcGraph *graph, const char *file, QcOnnxStyle style) {
    g_autoptr(GError) error = NULL;
    QcGraph *again =
        qc_onnx_save(graph, test_path(file), style, &error) ? qc_onnx_load(test_path(file), &error) : NULL;
    assert_no_error(error);
    return again;
}

/* Two like groups and an observer. */
static QcGraph *grouped_graph(void) {
    QcGraph *graph = qc_onnx_parse_text(
        "g (float[N,2] \"in \\\"x\") => (y) <float[2,2] w = {1, -2, 3, 0.1}, float[2] \"float\" = {0.5, -9}> "
        "{"
        " [fc] a = Gemm <transB = 1> (\"in \\\"x\", w, \"float\") b = LeakyRelu <alpha = 0.3> (a)"
        " o = qcheck.Observe <kind = \"minmax\", bins: ints = []> (b)"
        " c = Gemm <transB = 1> (o, w, \"float\") y = LeakyRelu <alpha = 0.3> (c) }",
        NULL);
    for (int n = 0; n < graph->n_nodes; n++) {
        graph->nodes[n]->group = n == 2 ? QC_NONE : n / 3;
        graph->nodes[n]->group_op = n == 2 ? NULL : g_intern_string("LinearLeakyReLU");
    }
    return graph;
}

static QcTensor *random_bits(QcDtype dtype) {
    QcRandom random = qc_random_new(1, qc_format(dtype)->name);
    QcTensor *tensor = qc_tensor_empty(dtype, QC_SHAPE(20, 50));
    for (size_t i = 0; i < qc_tensor_bytes(tensor); i++)
        ((uint8_t *)tensor->data)[i] = (uint8_t)qc_random_int(&random, 0, dtype == QC_BOOL ? 1 : 255);
    for (size_t i = 0; i < tensor->count; i++)
        if (isnan(qc_tensor_get(tensor, i)))
            qc_tensor_set(tensor, i, i % 2 ? -INFINITY : -0.0);
    return tensor;
}

static void constants_keep_every_bit(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    for (QcDtype dtype = QC_F32; dtype <= QC_U64; dtype++)
        if (qc_dtype_size(dtype))
            qc_graph_mark_output(graph,
                                 qc_graph_add_constant(graph, qc_format(dtype)->name, random_bits(dtype)));
    qc_graph_mark_output(graph, qc_graph_add_constant(graph, "none", qc_tensor_empty(QC_F32, QC_SHAPE(0))));
    for (size_t f = 0; f < G_N_ELEMENTS(FILES); f++) {
        g_autoptr(QcGraph) again = save_and_load(graph, FILES[f], (QcOnnxStyle){0});
        assert_int_equal(again->n_outputs, 13);
        for (int i = 0; i < graph->n_outputs; i++)
            assert_true(qc_tensor_equal(qc_graph_constant(again, again->outputs[i]),
                                        qc_graph_constant(graph, graph->outputs[i])));
    }
}

static void nodes_keep_their_names_and_attributes(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = grouped_graph();
    for (size_t f = 0; f < G_N_ELEMENTS(FILES); f++) {
        g_autoptr(QcGraph) again = save_and_load(graph, FILES[f], (QcOnnxStyle){0});
        assert_string_equal(again->values[again->inputs[0]]->name, "in \"x");
        assert_string_equal(again->values[again->inputs[0]]->dim_names[0], "N");
        assert_int_equal(again->n_nodes, graph->n_nodes);
        for (int n = 0; n < graph->n_nodes; n++) {
            const QcNode *node = graph->nodes[n];
            assert_string_equal(again->nodes[n]->name, node->name);
            assert_string_equal(again->nodes[n]->op, node->op);
            for (int i = 0; i < node->n_attributes; i++)
                assert_true(qc_attribute_equal(qc_node_attribute(again->nodes[n], node->attributes[i].name),
                                               &node->attributes[i]));
        }
    }
}

static void like_groups_share_a_function(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = grouped_graph();
    QcOnnxStyle style = {.groups_as_functions = true};
    g_autofree char *text = qc_onnx_print(graph, style);
    assert_contains(text, "# LinearLeakyReLU: fc, b\n    [fc] b = qcheck.LinearLeakyReLU (");
    assert_contains(text, "y = qcheck.LinearLeakyReLU (o, w, \"float\")");
    g_autoptr(QcTensor) input = qc_tensor_from(QC_F32, QC_SHAPE(1, 2), (double[]){1, 2});
    g_autoptr(QcFrame) expected = qc_graph_eval(graph, &input, QC_AS_DECLARED, NULL);
    for (size_t f = 0; f < G_N_ELEMENTS(FILES); f++) {
        g_autoptr(QcGraph) again = save_and_load(graph, FILES[f], style);
        g_autoptr(QcFrame) actual = qc_graph_eval(again, &input, QC_AS_DECLARED, NULL);
        assert_tensors_near(actual->at[again->outputs[0]], expected->at[graph->outputs[0]], 0);
    }
}

static void elided_weights_become_inputs_and_names_stay_text(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    int weight = qc_graph_add_constant(graph, "w", random_bits(QC_F32));
    QcNode *node = qc_graph_apply(graph, "Neg", "\x1b[2J\ny", QC_IDS(weight));
    node->group = 0;
    qc_graph_mark_output(graph, node->outputs[0]);
    g_autofree char *text = qc_onnx_print(graph, (QcOnnxStyle){.elide_weights = true});
    assert_null(strchr(text, '\x1b'));
    g_autoptr(QcGraph) again = qc_onnx_parse_text(text, NULL);
    assert_string_equal(qc_shape_text(again->values[again->inputs[0]]->shape).text, "[20,50]");
}

static void a_tensor_file_round_trips(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) tensor = random_bits(QC_I16);
    g_autofree char *name = NULL;
    assert_true(qc_onnx_save_tensor(tensor, "t", test_path("t.pb"), NULL));
    g_autoptr(QcTensor) again = qc_onnx_load_tensor(test_path("t.pb"), &name, NULL);
    assert_true(qc_tensor_equal(again, tensor));
    assert_string_equal(name, "t");
    g_autoptr(GError) error = NULL;
    assert_false(qc_onnx_save_tensor(tensor, "t", test_path("."), &error));
    assert_contains(error->message, "folder");
}

static void a_damaged_file_gives_a_sound_graph_or_an_error(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = grouped_graph();
    QcRandom random = qc_random_new(2, "damage");
    for (size_t f = 0; f < G_N_ELEMENTS(FILES); f++) {
        g_autofree char *bytes = NULL;
        size_t size = 0;
        assert_true(qc_onnx_save(graph, test_path(FILES[f]), (QcOnnxStyle){true}, NULL));
        assert_true(g_file_get_contents(test_path(FILES[f]), &bytes, &size, NULL));
        for (int round = 0; round < 4000; round++) {
            g_autofree char *damaged = g_memdup2(bytes, size + 1);
            size_t length = round % 4 ? size : (size_t)qc_random_int(&random, 0, (int64_t)size);
            damaged[qc_random_int(&random, 0, (int64_t)size - 1)] =
                bytes[qc_random_int(&random, 0, (int64_t)size)];
            damaged[length] = 0;
            g_autoptr(GError) error = NULL;
            g_autoptr(QcGraph) loaded =
                f ? qc_onnx_parse_text(damaged, &error) : qc_onnx_parse_binary(damaged, length, NULL, &error);
            assert_true(loaded ? !error && qc_graph_verify(loaded, NULL) : error != NULL);
        }
    }
}

static void large_constants_go_to_a_file_beside_the_model(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_graph_new("g");
    const QcDtype dtypes[] = {QC_F32, QC_F16, QC_I8}; /* the last is small enough to stay */
    for (size_t i = 0; i < G_N_ELEMENTS(dtypes); i++) {
        int constant = qc_graph_add_constant(graph, qc_format(dtypes[i])->name, random_bits(dtypes[i]));
        qc_graph_mark_output(graph, qc_graph_apply(graph, "Neg", "y", QC_IDS(constant))->outputs[0]);
    }
    g_autoptr(QcGraph) again = save_and_load(graph, "large.onnx", (QcOnnxStyle){.external_data = true});
    for (int n = 0; n < graph->n_nodes; n++)
        assert_true(qc_tensor_equal(qc_graph_constant(graph, graph->nodes[n]->inputs[0]),
                                    qc_graph_constant(again, again->nodes[n]->inputs[0])));
    g_autoptr(GMappedFile) data = g_mapped_file_new(test_path("large.onnx.data"), FALSE, NULL);
    assert_int_equal(g_mapped_file_get_length(data), 4096 + 2000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constants_keep_every_bit),
        cmocka_unit_test(nodes_keep_their_names_and_attributes),
        cmocka_unit_test(like_groups_share_a_function),
        cmocka_unit_test(elided_weights_become_inputs_and_names_stay_text),
        cmocka_unit_test(a_tensor_file_round_trips),
        cmocka_unit_test(large_constants_go_to_a_file_beside_the_model),
        cmocka_unit_test(a_damaged_file_gives_a_sound_graph_or_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
