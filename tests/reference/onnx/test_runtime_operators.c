/* ONNX Runtime's own operators, in the forms that it takes besides the usual one. */
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "tests/support/testing.h"

typedef struct {
    const char *nodes, *constants; /* the constant `want` is the result, worked out by hand */
} Example;

static void assert_examples(const char *shared, const Example *examples, size_t count) {
    for (size_t i = 0; i < count; i++) {
        g_autofree char *text = g_strdup_printf("g () => (y, want) <%s, %s> { %s }", shared,
                                                examples[i].constants, examples[i].nodes);
        g_autoptr(GError) error = NULL;
        g_autoptr(QcGraph) graph = qc_onnx_parse_text(text, &error);
        assert_no_error(error);
        g_autoptr(QcFrame) values = qc_graph_eval(graph, NULL, QC_AS_DECLARED, &error);
        assert_no_error(error);
        assert_tensors_near(values->at[graph->outputs[0]], values->at[graph->outputs[1]], 1e-5);
    }
}

/* Less their zero points, the operands' product is {14, 20, 30, 44}. */
static void matrix_products_take_scales_and_biases_that_broadcast(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {"y = com.microsoft.MatMulIntegerToFloat (a, w, half, s, z)",
         "float[2] s = {1, 2}, float[2,2] want = {7, 20, 15, 44}"},
        {"y = com.microsoft.MatMulIntegerToFloat (a, w, s, half, z)",
         "float[2] s = {1, 2}, float[2,2] want = {7, 20, 15, 44}"},
        {"y = com.microsoft.MatMulIntegerToFloat (a, w, half, s, z)",
         "float[1,2] s = {1, 2}, float[2,2] want = {7, 20, 15, 44}"},
        {"y = com.microsoft.MatMulIntegerToFloat (a, w, s, half, z)",
         "float[2,1] s = {1, 2}, float[2,2] want = {7, 10, 30, 44}"},
        {"y = com.microsoft.DynamicQuantizeMatMul (x, w, s)",
         "float[1,2] x = {255, 1}, float[1,2] s = {1, 2}, float[1,2] want = {258, 1028}"},
        {"y = com.microsoft.QGemm (a, half, z, w, s, wz, c)",
         "float[2] s = {1, 2}, int8[2] wz = {0, 0}, int32[1] c = {2}, float[2,2] want = {8, 22, 16, 46}"},
        {"y = com.microsoft.QGemm (a, half, z, w, s, wz, c)",
         "float[2] s = {1, 2}, int8[2] wz = {0, 0}, int32[2,1] c = {2, 4}, float[2,2] want = {8, 22, 17, "
         "48}"},
    };
    assert_examples(
        "uint8[2,2] a = {3, 5, 7, 9}, uint8 z = {1}, int8[2,2] w = {1, 2, 3, 4}, float half = {0.5}",
        EXAMPLES, G_N_ELEMENTS(EXAMPLES));
}

/* The product is the same either way, but each operand is compared with the float model's. */
static void swapped_scalar_scales_go_to_their_own_operands(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(
        "g (float[1,1] x) => (y) <int8[1,1] w = {3}, float ws = {0.5}> { q, qs, z = DynamicQuantizeLinear (x)"
        " y = com.microsoft.MatMulIntegerToFloat (q, w, ws, qs, z) }",
        NULL);
    const QcNode *product = qc_graph_producer(graph, graph->outputs[0]);
    assert_int_equal(qc_graph_producer(graph, product->inputs[0])->inputs[1],
                     qc_graph_find_value(graph, "qs"));
    assert_int_equal(qc_graph_producer(graph, product->inputs[1])->inputs[1],
                     qc_graph_find_value(graph, "ws"));
}

/* Every query is zero, so each result is the mean of the values that its query may see. */
static void attention_sees_the_keys_that_it_should(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {"y = com.microsoft.Attention <num_heads = 1> (x, w, b, mask)",
         "int32[2] mask = {2, 3}, float[2,3,1] want = {1.5, 1.5, 1.5, 3, 3, 3}"},
        {"y = com.microsoft.Attention <num_heads = 1> (x, w, b, mask)",
         "int32[4] mask = {2, 3, 0, 1}, float[2,3,1] want = {1.5, 1.5, 1.5, 4, 4, 4}"},
        {"y = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (q, x, x)",
         "float[2,3,1] q = {0, 0, 0, 0, 0, 0}, float[2,3,1] want = {1, 1.5, 3, 1, 1.5, 3}"},
        {"y = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (q, x, x)",
         "float[2,1,1] q = {0, 0}, float[2,1,1] want = {3, 3}"},
        {"v = Concat <axis = 2> (x, x) y = com.microsoft.MultiHeadAttention <num_heads = 1> (q, x, v, c)",
         "float[2,1,1] q = {0, 0}, float[4] c = {0, 5, 10, 20}, float[2,1,2] want = {13, 23, 13, 23}"},
        {"y = com.microsoft.QAttention <num_heads = 1> (i, k, b, s, t, mask, z)",
         "uint8[1,3,1] i = {3, 5, 13}, uint8 z = {1}, float s = {0.5}, int8[1,3] k = {0, 1, 2},"
         "float[3] t = {1, 1, 4}, int32[1] mask = {2}, float[1,3,1] want = {12, 12, 12}"},
    };
    assert_examples("float[2,3,1] x = {1, 2, 6, 1, 2, 6}, float[1,3] w = {0, 1, 1}, float[3] b = {0, 0, 0}",
                    EXAMPLES, G_N_ELEMENTS(EXAMPLES));
}

#define GROUPED "y = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1"

/* The same with a past of {10, 20} or {30, 40}. The two heads share their keys and values. */
static void attention_sees_its_cache(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {GROUPED "> (q, x, x, past, past, last, total)",
         "int32[2] last = {2, 1}, float[2,1,2] want = {11, 11, 18, 18}"},
        {GROUPED ", local_window_size = 2> (q, x, x, past, past, last, total)",
         "int32[2] last = {2, 2}, float[2,1,2] want = {11.5, 11.5, 23, 23}"},
        {GROUPED ", smooth_softmax = 1> (q, x, x, past, past, last, total)",
         "int32[2] last = {2, 1}, float[2,1,2] want = {8.25, 8.25, 12, 12}"},
        {"all = Concat <axis = 2> (q, x, x) r, k, " GROUPED "> (all, , , past, past, last, total)",
         "int32[2] last = {2, 1}, float[2,1,3,1] want = {10, 20, 3, 30, 6, 0}"},
        {"y = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (z, v, v, , , , past, "
         "past)",
         "float[2,2,1] z = {0, 0, 0, 0}, float[2,2,1] v = {3, 7, 2, 8}, float[2,2,1] want = {11, 10, 24, "
         "20}"},
        {"y = com.microsoft.Attention <num_heads = 1> (x, w, b, , both)",
         "float[1,3] w = {0, 1, 1}, float[3] b = {0, 0, 0}, float[2,2,1,1,1] both = {9, 9, 5, 10},"
         "float[2,1,1] want = {4, 8}"},
    };
    assert_examples("float[2,1,2] q = {0, 0, 0, 0}, float[2,1,1] x = {3, 6}, int32 total = {3},"
                    "float[2,1,2,1] past = {10, 20, 30, 40}",
                    EXAMPLES, G_N_ELEMENTS(EXAMPLES));
}

/* Position 1 turns the first pair by a quarter, and the second by a half. */
static void rotary_embedding_turns_the_right_pairs(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {"y = com.microsoft.RotaryEmbedding (x, first, c, s)",
         "int64[1] first = {0}, float[1,2,4] want = {1, 2, 3, 4, -7, -6, 5, -8}"},
        {"y = com.microsoft.RotaryEmbedding <interleaved = 1> (x, places, c, s)",
         "int64[1,2] places = {1, 0}, float[1,2,4] want = {-2, 1, -3, -4, 5, 6, 7, 8}"},
        {"y = com.microsoft.RotaryEmbedding <num_heads = 1, rotary_embedding_dim = 2> (x, places, c, s)",
         "int64[1,2] places = {1, 1}, float[1,2,4] want = {-2, 1, 3, 4, -6, 5, 7, 8}"},
    };
    assert_examples("float[1,2,4] x = {1, 2, 3, 4, 5, 6, 7, 8}, float[2,2] c = {1, 1, 0, -1},"
                    "float[2,2] s = {0, 0, 1, 0}",
                    EXAMPLES, G_N_ELEMENTS(EXAMPLES));
}

#define CHOOSE                                                                                               \
    "<then_branch = t () => (r) { r = Neg (x) }, else_branch = u () => (r) { r = Concat <axis = 0> (x, x) "  \
    "}>"

static void an_if_gives_the_results_of_one_branch(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {"y = If (no) " CHOOSE, "float[4] want = {1, 2, 1, 2}"},
        {"c = Not (no) y = If (c) " CHOOSE, "float[2] want = {-1, -2}"},
        {"c = And (no, no) y = If (c) " CHOOSE, "float[4] want = {1, 2, 1, 2}"},
        {"y = If (no) <then_branch = a () => (x) {}, else_branch = b () => (p) { c = Not (no) p = If "
         "(c) " CHOOSE "}>",
         "float[2] want = {-1, -2}"},
    };
    assert_examples("float[2] x = {1, 2}, bool no = {0}", EXAMPLES, G_N_ELEMENTS(EXAMPLES));
}

static void one_message_lists_all_that_is_unsupported(G_GNUC_UNUSED void **state) {
    g_autoptr(GError) error = NULL;
    assert_null(qc_onnx_parse_text(
        "g (float[1,2,4] x) => (y) { a = some.Thing (x) b = com.microsoft.RotaryEmbedding (a, x, x, x)"
        " c = com.microsoft.GroupQueryAttention <sliding_window_cache = 1> (b) y = LSTM (c) }",
        &error));
    assert_int_equal(error->code, QC_ERROR_UNSUPPORTED);
    assert_contains(
        error->message,
        "some.Thing (node 'a'), com.microsoft.GroupQueryAttention (node 'c': sliding_window_cache");
    assert_contains(error->message, "LSTM (node 'y')");
}

/* The last window hangs over the end. AveragePool would give 90 there, with or without count_include_pad. */
static void a_quantized_mean_that_counts_padding_counts_the_overhang(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {"y = com.microsoft.QLinearAveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1,"
         " count_include_pad = 1> (x, s, z, s, z)",
         "uint8[1,1,2] want = {30, 45}"},
        {"y = com.microsoft.QLinearAveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1> (x, s, z, "
         "s, z)",
         "uint8[1,1,2] want = {30, 90}"},
    };
    assert_examples("uint8[1,1,3] x = {20, 40, 90}, float s = {1}, uint8 z = {0}", EXAMPLES,
                    G_N_ELEMENTS(EXAMPLES));
}

static void a_layout_for_one_cpu_is_refused_with_the_remedy(G_GNUC_UNUSED void **state) {
    g_autoptr(GError) error = NULL;
    assert_null(qc_onnx_parse_text("g (float[1,8,2,2] x) => (y) { y = com.microsoft.nchwc.ReorderInput (x) }",
                                   &error));
    assert_int_equal(error->code, QC_ERROR_UNSUPPORTED);
    assert_contains(error->message, "ORT_ENABLE_EXTENDED");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matrix_products_take_scales_and_biases_that_broadcast),
        cmocka_unit_test(swapped_scalar_scales_go_to_their_own_operands),
        cmocka_unit_test(attention_sees_the_keys_that_it_should),
        cmocka_unit_test(attention_sees_its_cache),
        cmocka_unit_test(rotary_embedding_turns_the_right_pairs),
        cmocka_unit_test(an_if_gives_the_results_of_one_branch),
        cmocka_unit_test(one_message_lists_all_that_is_unsupported),
        cmocka_unit_test(a_quantized_mean_that_counts_padding_counts_the_overhang),
        cmocka_unit_test(a_layout_for_one_cpu_is_refused_with_the_remedy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
