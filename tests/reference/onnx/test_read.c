/* Loading: the text syntax, functions, other opsets, and files that are not what they should be. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/onnx/expansion.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

#define OPSET(version) "<opset_import: [\"\" : " #version "]> "

static QcGraph *parse(const char *text) {
    g_autoptr(GError) error = NULL;
    QcGraph *graph = qc_onnx_parse_text(text, &error);
    assert_no_error(error);
    return graph;
}

static const QcValue *value_named(const QcGraph *graph, const char *name) {
    int value = qc_graph_find_value(graph, name);
    assert_int_not_equal(value, QC_NONE);
    return graph->values[value];
}

static void assert_load_fails(const char *path, const char *part) {
    g_autoptr(GError) error = NULL;
    assert_null(qc_onnx_load(path, &error));
    assert_contains(error->message, path);
    assert_contains(error->message, part);
}

static void reads_the_whole_syntax(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        parse("\xef\xbb\xbf<ir_version: 8, opset_import: [\"\" : 21], metadata_props: [\"a\" : \"b\"]>\r\n"
              "\"my net\" (float[N,?,3] \"in/\\\"0\", float[2] w = {-inf, nan}) => (float[7] y) # stale\n"
              "<float16[1] h = {15360}, int64 big = {9007199254740993}, float[9] t> {\n"
              "  [label] t = LeakyRelu (\"in/\\\"0\") <alpha = 2>\n"
              "  c = Constant <value_float = 1.5> ()\n"
              "  y = Clip (t, , c) }");
    const QcValue *input = value_named(graph, "in/\"0");
    assert_int_equal(graph->n_inputs, 1);
    assert_string_equal(qc_shape_text(input->shape).text, "[?,?,3]");
    assert_string_equal(input->dim_names[0], "N");
    assert_true(qc_tensor_get(value_named(graph, "w")->constant, 0) == -INFINITY);
    assert_true(isnan(qc_tensor_get(value_named(graph, "w")->constant, 1)));
    assert_near(qc_tensor_get(value_named(graph, "h")->constant, 0), 1, 0);
    assert_int_equal(qc_tensor_get_int(value_named(graph, "big")->constant, 0), 9007199254740993);
    assert_near(qc_tensor_get(value_named(graph, "c")->constant, 0), 1.5, 0);
    assert_int_equal(value_named(graph, "y")->shape.rank, QC_UNKNOWN);
    assert_int_equal(graph->n_nodes, 2);
    assert_string_equal(graph->nodes[0]->name, "label");
    assert_near(qc_node_float(graph->nodes[0], "alpha", 0), 2, 0);
    assert_int_equal(graph->nodes[1]->inputs[1], QC_NONE);
}

/* GLib never frees an interned string, and a file may name millions. */
static void made_up_words_last_as_long_as_their_graph(G_GNUC_UNUSED void **state) {
    QcGraph *graph = parse("g (float[beams] x, float[2,beams] z) => (y) { y = made.Up(x, z) }");
    g_autoptr(QcGraph) copy = qc_graph_copy(graph);
    qc_graph_free(graph);
    assert_string_equal(copy->nodes[0]->op, "made.Up");
    assert_string_equal(value_named(copy, "x")->dim_names[0], "beams");
    assert_ptr_equal(value_named(copy, "x")->dim_names[0], value_named(copy, "z")->dim_names[1]);
    assert_int_equal(g_quark_try_string("beams"), 0);
    assert_int_equal(g_quark_try_string("made.Up"), 0);
}

static void drops_the_attributes_that_onnx_lets_tools_add(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = parse("g (float[2] x) => (y) { c = Constant <__a = 1, value_float = 2.0> ()"
                                     " t = Elu <__a = 1, __b = 2> (x)"
                                     " y = LayerNormalization <note = 1, epsilon = 0.5> (t, c) }");
    assert_int_equal(graph->nodes[0]->n_attributes, 0);
    assert_int_equal(graph->nodes[1]->n_attributes, 1);
    assert_true(qc_node_float(graph->nodes[1], "epsilon", 0) == 0.5);
}

static void sorts_and_names_nodes(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = parse("g (float x) => (y) { [n] y = Add(a, b) b = Abs(a) [n] a = Neg(x) }");
    assert_string_equal(graph->nodes[0]->name, "n");
    assert_string_equal(graph->nodes[0]->op, "Neg");
    assert_string_equal(graph->nodes[1]->name, "b");
    assert_string_equal(graph->nodes[2]->name, "y");
    assert_string_equal(graph->nodes[2]->sources[0], "y");
    g_autoptr(QcGraph) mixed = parse("g (float x) => (y) { fc = Abs(x) [fc] y = Neg(fc) }");
    assert_string_equal(mixed->nodes[0]->name, "fc_0");
    assert_string_equal(mixed->nodes[1]->name, "fc");
}

static void inlines_nested_functions(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        parse("g (float x) => (y, z) { [top] y = my.Outer <k = 0.25> (x) z = my.Inner (x) }"
              "<domain: \"my\"> Outer <k> (a) => (b) { [in] t = my.Inner <s: float = @k> (a) b = Abs(t) }"
              "<domain: \"my\"> Inner <s = 0.5> (a) => (b) { [act] b = Elu <alpha: float = @s> (a) }");
    assert_int_equal(graph->n_nodes, 3);
    assert_string_equal(graph->nodes[0]->name, "top/in/act");
    assert_string_equal(graph->values[graph->nodes[0]->outputs[0]]->name, "top/t");
    assert_near(qc_node_float(graph->nodes[0], "alpha", 0), 0.25, 0);
    assert_near(qc_node_float(graph->nodes[2], "alpha", 0), 0.5, 0);
}

static void keeps_unsupported_nodes_for_inference_to_list(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        parse("g (bool c, float x) => (z) { y = Loop (c) <body = a () => (float r) { r = Neg(x) }>"
              " z = some.Thing <l = [\"a\"]> (y) }");
    g_autoptr(GError) error = NULL;
    assert_false(qc_graph_infer(graph, &error));
    assert_contains(error->message, "Loop");
    assert_contains(error->message, "some.Thing");
}

static void names_the_cause_of_bad_text(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][2] = {
        {"g (float x) => (y) {\n  y = Relu x }", "line 2, column 12: expected '('"},
        {"g (float x) => (y) { y = Relu(x)", "the text ends"},
        {"g (float32[2] x) => (x) {}", "'float32' is no element type"},
        {"g () => (w) <float[3] w = {1, 2}> {}", "it has 2 values"},
        {"g () => (w) <uint8 w = {256}> {}", "between 0 and 255"},
        {"g () => (w) <complex64 w = {0}> {}", "complex64"},
        {"g () => (w) <float[99999999,99999999] w = {0}> {}", "limit"},
        {"g (float[1,1,1,1,1,1,1,1,1] x) => (x) {}", "8 axes"},
        {"g (seq(float) x) => (x) {}", "not declared as a tensor"},
        {"g (float x) => (a) { a = Add(x, b) b = Neg(a) }", "cycle"},
        {"g (float x) => (x) { x = Neg(x) }", "another writer"},
        {"g (float x) => (y) { y = Add(x, w) }", "reads 'w'"},
        {"g (float x) => (y) { y = F(x) } F (a) => (b) { b = F(a) }", "calls itself"},
        {OPSET(99) "g (float x) => (x) {}", "opset 99"},
        {OPSET(11) "g (float[2] x) => (y) { y = QuantizeLinear <axis = 0> (x, x) }", "needs opset 13"},
        {"g (float x) => (y) { y = Clip <max = 6.0> (x) }", "no attribute `max`; at opset 21 it has none"},
        {OPSET(18) "g (float[4] x) => (y) { t, y = Split <split = [1, 3]> (x) }", "no attribute `split`"},
        {"g (float[1,1,4] x) => (y) { y = Conv <stride = [2]> (x, x) }", "no attribute `stride`"},
        {"g (float[1,1,4] x) => (y) { y = Conv <strides = 2> (x, x) }",
         "`strides` must be a list of integers"},
        {"g (float x) => (y) { y = Elu <alpha = @slope> (x) }", "no attribute `@alpha`"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++)
        assert_load_fails(test_write("bad.onnxtxt", CASES[i][0]), CASES[i][1]);
}

static void refuses_what_nests_or_multiplies_past_the_limits(G_GNUC_UNUSED void **state) {
    g_autoptr(GString) text = g_string_new("g (float x) => (y) { y = F0(x) } F30 (a) => (b) { b = Neg(a) }");
    for (int i = 0; i < 30; i++)
        g_string_append_printf(text, " F%d (a) => (b) { t = F%d(a) b = F%d(t) }", i, i + 1, i + 1);
    assert_load_fails(test_write("wide.onnxtxt", text->str), "past the limit");
    g_string_truncate(text, 0);
    for (int i = 0; i < 10000; i++)
        g_string_append(text, "g () => (y) { y = If <b = ");
    assert_load_fails(test_write("deep.onnxtxt", text->str), "past the limit");
}

/* A candidate that is refused as invalid fails its check. */
static void what_only_a_newer_opset_has_is_not_called_invalid(G_GNUC_UNUSED void **state) {
    static const char *const MODELS[] = {
        OPSET(28) "g (float x) => (y) { y = Mod(x, x) }",
        OPSET(28) "g (float[1,1,2,2] x) => (y) { y = SpaceToDepth <blocksize = 2, mode = \"CRD\"> (x) }",
        OPSET(
            29) "g (float[1] x, int64[1] i) => (y) { y = ScatterElements <reduction = \"mean\"> (x, i, x) }",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(MODELS); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(qc_onnx_parse_text(MODELS[i], &error));
        assert_int_equal(error->code, QC_ERROR_UNSUPPORTED);
    }
}

static void append_times(GString *text, const char *part, int count) {
    for (int i = 0; i < count; i++)
        g_string_append(text, part);
}

/* F0 is called 2^12 times, with an input whose name has `length` letters. */
static void assert_calls_fail(int length, const char *head, const char *part, int count, const char *tail) {
    g_autofree char *input = g_strnfill(length, 'x');
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "g (float %s) => (y) { y = F12(%s) } %s", input, input, head);
    append_times(text, part, count);
    g_string_append(text, tail);
    for (int i = 0; i < 12; i++)
        g_string_append_printf(text, " F%d (a) => (b) { t = F%d(a) b = F%d(a) }", i + 1, i, i);
    assert_load_fails(test_write("calls.onnxtxt", text->str), "with its functions inlined");
}

static void all_that_a_call_multiplies_counts(G_GNUC_UNUSED void **state) {
    assert_calls_fail(1 << 20, "F0 (a) => (b) { b = Neg(a) }", "", 0, "");
    assert_calls_fail(1, "F0 (a) => (b) { b = Elu <alpha = @", "z", 1 << 20, "> (a) }");
    g_autoptr(GString) copies = g_string_new("G (a) => (a");
    append_times(copies, ", a", 99);
    g_string_append(copies, ") {} F0 (a) => (b) { b");
    assert_calls_fail(1, copies->str, ", b", 99, " = G(a) }");
}

static void spelling_a_node_out_stays_in_proportion(G_GNUC_UNUSED void **state) {
    g_autoptr(GString) text = g_string_new("g (uint8[1] x) => (y) <float s = {1}, uint8 z = {0}> { [\"a");
    append_times(text, "\u00e9", 5000);
    g_string_append(text, "\"] y = com.microsoft.QLinearConcat <axis = 0> (s, z, x, s, z) }");
    g_autoptr(QcGraph) graph = parse(text->str);
    assert_in_range(strlen(graph->nodes[0]->name), 250, 300);
    assert_true(g_utf8_validate(graph->nodes[0]->name, -1, NULL));
    g_string_truncate(text, text->len - strlen(") }"));
    append_times(text, ", x, s, z", 100000);
    g_string_append(text, ") w = com.microsoft.QLinearConcat <axis = 0> (s, z");
    append_times(text, ", x, s, z", 100000);
    assert_load_fails(test_write("parts.onnxtxt", g_string_append(text, ") }")->str),
                      "limit of 200000 nodes");
}

static void says_what_another_file_is(G_GNUC_UNUSED void **state) {
    assert_load_fails(test_write("empty.onnx", ""), "is empty");
    assert_load_fails(test_write("a.onnx", "version https://git-lfs.example/spec/v1\n"), "git lfs pull");
    assert_load_fails(test_write("a.pt", "PK\3\4...."), "torch.onnx.export");
    assert_load_fails(test_write("a.pth", "\x80\2}q"), "pickle");
    assert_load_fails(test_path("absent.onnx"), "cannot read");
    assert_true(g_file_set_contents(test_path("w.bin"), "\2\0\0\0\0\0\0\0{}", 10, NULL));
    assert_load_fails(test_path("w.bin"), "safetensors");
}

static const char *external_model(const char *entries) {
    g_autofree char *text = g_strdup_printf("g () => (w) <uint8[3] w = [%s]> {}", entries);
    return test_write("model/m.onnxtxt", text);
}

static void reads_external_data_inside_the_folder_only(G_GNUC_UNUSED void **state) {
    test_write("model/data/w.bin", "abcde");
    assert_int_equal(symlink(test_write("other.bin", "abcde"), test_path("model/link.bin")), 0);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph =
        qc_onnx_load(external_model("location: \"data/w.bin\", offset: \"2\""), &error);
    assert_no_error(error);
    assert_memory_equal(value_named(graph, "w")->constant->data, "cde", 3);
    g_autoptr(QcGraph) unstated =
        qc_onnx_load(external_model("location: \"data/w.bin\", length: \"0\""), &error);
    assert_no_error(error);
    assert_memory_equal(value_named(unstated, "w")->constant->data, "abc", 3);
    assert_load_fails(external_model("location: \"data/w.bin\", length: \"2\""), "its shape needs 3");
    assert_load_fails(external_model("location: \"data/w.bin\", offset: \"3\""), "cut short");
    assert_load_fails(external_model("location: \"gone.bin\""), "keep that file beside");
    assert_load_fails(external_model("location: \"../other.bin\""), "outside the model's folder");
    assert_load_fails(external_model("location: \"link.bin\""), "outside the model's folder");
}

static const char *link_to(const char *target, const char *name) {
    assert_int_equal(symlink(target, test_path(name)), 0);
    return test_path(name);
}

static void a_linked_model_reads_data_beside_its_real_file(G_GNUC_UNUSED void **state) {
    test_write("blobs/1", "g () => (w) <uint8[3] w = [location: \"w.bin\"]> {}");
    test_write("blobs/2", "abc");
    test_write("store/m", "g () => (w) <uint8[3] w = [location: \"w.bin\"]> {}");
    test_write("store/w.bin", "abc");
    link_to("../blobs/2", "cache/w.bin");
    const char *models[] = {link_to("../blobs/1", "cache/m"), link_to("../store/m", "alone/m")};
    for (size_t i = 0; i < G_N_ELEMENTS(models); i++) {
        g_autoptr(GError) error = NULL;
        g_autoptr(QcGraph) graph = qc_onnx_load(models[i], &error);
        assert_no_error(error);
        assert_memory_equal(value_named(graph, "w")->constant->data, "abc", 3);
    }
    test_write("blobs/below/3", "abc");
    link_to("../blobs/below/3", "below/w.bin");
    assert_load_fails(link_to("../blobs/1", "below/m"), "cp -L");
    link_to("../store/w.bin", "elsewhere/w.bin");
    assert_load_fails(link_to("../blobs/1", "elsewhere/m"), "cp -L");
    test_write("blobs/4", "g () => (w) <uint8[3] w = [location: \"below/3\"]> {}");
    assert_load_fails(link_to("../blobs/4", "named/m"), "cp -L");
}

/* Each graph computes y from constants, and holds the result that the specification gives as `want`. */
static void keeps_the_meaning_of_other_opsets(G_GNUC_UNUSED void **state) {
    static const char *const CASES[][3] = {
        {"6", "float[2] b = {10, 20}, float[2,2] want = {11, 12, 23, 24}",
         "y = Add <broadcast = 1, axis = 0> (x, b)"},
        {"9", "float[2,2] want = {2, 2, 3, 3.5}", "y = Clip <min = 2.0, max = 3.5> (x)"},
        {"9", "float[2,3] want = {7, 1, 2, 7, 3, 4}", "y = Pad <pads = [0,1,0,0], value = 7.0> (x)"},
        {"9", "float[2,1] want = {2, 4}", "y = Slice <starts = [1], ends = [2], axes = [1]> (x)"},
        {"9", "float[2,1] want = {2, 4}", "y, i = TopK <k = 1> (x)"},
        {"11", "float[1,2] want = {3, 4}", "t, y = Split (x)"},
        {"11", "float[2,2] want = {0.0320586, 0.0871443, 0.2368828, 0.6439143}",
         "y = Softmax <axis = 0> (x)"},
        {"29", "float[2] v = {1, -2}, float[2] want = {-4, -14}",
         "y = Gemm <transB = 1, alpha = 2.0, beta = 2.0> (v, x, v)"},
        {"17", "float[2] want = {1.5, 3.5}", "y = ReduceMean <axes = [1], keepdims = 0> (x)"},
        {"23", "float[2] s = {1, 2}, float[2,2] want = {0.5, 2, 0.8017837, 2.1380899}",
         "y = RMSNormalization <epsilon = 1.5> (x, s)"},
        {"18", "float[1,4,1] v = {1, 3, 5, 7}, float[2] s = {2, 4}, float[1,4,1] want = {1, 3, 2, 6}",
         "y = GroupNormalization <num_groups = 2, epsilon = 3.0> (v, s, s)"},
        {"17",
         "uint8[1,2] a = {3, 5}, int8[2,2] w = {1, 2, 3, 4}, int32[2] c = {2, 4}, float h = {0.5}, "
         "uint8 z = {1}, float[2] s = {1, 2}, int8 wz = {0}, float[1,2] want = {12, 52}",
         "y = com.microsoft.QGemm <alpha = 2.0, transB = 1> (a, h, z, w, s, wz, c)"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *text = g_strdup_printf(
            "<opset_import: [\"\" : %s]> g () => (y, want) <float[2,2] x = {1, 2, 3, 4}, %s> { %s }",
            CASES[i][0], CASES[i][1], CASES[i][2]);
        g_autoptr(QcGraph) graph = parse(text);
        g_autoptr(GError) error = NULL;
        g_autoptr(QcFrame) values = qc_graph_eval(graph, NULL, QC_AS_DECLARED, &error);
        assert_no_error(error);
        assert_tensors_near(values->at[graph->outputs[0]], values->at[graph->outputs[1]], 1e-6);
    }
}

static void leaves_an_old_softmax_on_the_last_axis_plain(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = parse(OPSET(9) "g (float[N,6] x) => (y) <int64[3] s = {0, -1, 2}> {"
                                              " t = Reshape(x, s) [soft] y = Softmax <axis = 2> (t) }");
    assert_int_equal(graph->n_nodes, 2);
    assert_string_equal(graph->nodes[1]->name, "soft");
}

static char *misused_node(QcRandom *random, const char *op, int opset) {
    static const char *const OPERANDS[] = {"x", "any", "s", "z", "list", "none", "\"\""};
    static const char *const ATTRIBUTES[] = {"axis",
                                             "axes",
                                             "channels_last",
                                             "transA",
                                             "transBatchB",
                                             "num_groups",
                                             "num_heads",
                                             "opset",
                                             "precision",
                                             "output_dtype",
                                             "activation_params",
                                             "min",
                                             "scales",
                                             "qkv_hidden_sizes"};
    static const char *const VALUES[] = {"1", "-1", "9", "-9223372036854775808", "[1, 2, 3]", "0.5", "\"a\""};
    GString *text = g_string_new(NULL);
    g_string_printf(
        text,
        "<opset_import: [\"\" : %d]> g (float[2,3,6] x, float[] any) => (y) <float s = {1}, uint8 z = {2},"
        " float[3] list = {1, 2, 3}, float[0] none = {}> { y = %s <",
        opset, op);
    for (int i = 0; i < 4; i++) {
        g_string_append(text, ATTRIBUTES[qc_random_bits(random) % G_N_ELEMENTS(ATTRIBUTES)]);
        g_string_append_printf(text, " = %s,", VALUES[qc_random_bits(random) % G_N_ELEMENTS(VALUES)]);
    }
    g_string_append(text, "> (");
    for (int64_t left = qc_random_int(random, 0, 9); left > 0; left--)
        g_string_append_printf(text, "%s,", OPERANDS[qc_random_bits(random) % G_N_ELEMENTS(OPERANDS)]);
    return g_string_free(g_string_append(text, ") }"), FALSE);
}

static void every_rule_survives_a_misused_node(G_GNUC_UNUSED void **state) {
    const QcExpansionRule *const tables[] = {QC_OPSET_RULES, QC_RUNTIME_RULES, QC_ATTENTION_RULES};
    QcRandom random = qc_random_new(4, "misuse");
    for (size_t t = 0; t < G_N_ELEMENTS(tables); t++) {
        for (const QcExpansionRule *rule = tables[t]; rule->ops; rule++) {
            g_auto(GStrv) ops = g_strsplit(rule->ops, " ", -1);
            for (guint round = 0; round < 300; round++) {
                g_autofree char *text = misused_node(&random, ops[round % g_strv_length(ops)],
                                                     rule->until ? rule->until - 1 : 29);
                g_autoptr(GError) error = NULL;
                g_autoptr(QcGraph) graph = qc_onnx_parse_text(text, &error);
                if (!graph)
                    assert_contains(error->message, "node 'y'");
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_whole_syntax),
        cmocka_unit_test(made_up_words_last_as_long_as_their_graph),
        cmocka_unit_test(drops_the_attributes_that_onnx_lets_tools_add),
        cmocka_unit_test(sorts_and_names_nodes),
        cmocka_unit_test(inlines_nested_functions),
        cmocka_unit_test(keeps_unsupported_nodes_for_inference_to_list),
        cmocka_unit_test(names_the_cause_of_bad_text),
        cmocka_unit_test(refuses_what_nests_or_multiplies_past_the_limits),
        cmocka_unit_test(what_only_a_newer_opset_has_is_not_called_invalid),
        cmocka_unit_test(all_that_a_call_multiplies_counts),
        cmocka_unit_test(spelling_a_node_out_stays_in_proportion),
        cmocka_unit_test(says_what_another_file_is),
        cmocka_unit_test(reads_external_data_inside_the_folder_only),
        cmocka_unit_test(a_linked_model_reads_data_beside_its_real_file),
        cmocka_unit_test(keeps_the_meaning_of_other_opsets),
        cmocka_unit_test(leaves_an_old_softmax_on_the_last_axis_plain),
        cmocka_unit_test(every_rule_survives_a_misused_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
