/* Which differences between two files are bugs, which are a tool's own business, and how a user accepts
 * one. */
#include <math.h>

#include "harness/run.h"
#include "tests/support/command.h"
#include "tests/support/twins.h"

#define RUN "run model.onnxtxt --candidate candidate.onnxtxt --inputs '{seed: 1, samples: 32}' --out run"
#define HEAD "m (float[N,4] x) => (float[] y) "

static const char *const LAYERS[] = {"a", "b", "y"};

static QcGraph *three_layers(void) {
    return test_seeded_graph(
        "g (float[N,24] x, float[24,24] aw, float[24] ab, float[24,24] bw, float[24] bb, "
        "float[24,24] yw, float[24] yb) => (y) "
        "{ a = Gemm(x, aw, ab) s = Tanh(a) b = Gemm(s, bw, bb) t = Tanh(b) y = Gemm(t, yw, yb) }");
}

static QcNode *layer_of(const QcGraph *graph, int index) {
    return test_node_named(graph, LAYERS[index]);
}

/* A copy that the layer reads from now on, for the test to edit. */
static QcTensor *editable(QcGraph *graph, int layer, int operand) {
    QcNode *reader = layer_of(graph, layer);
    if (!qc_graph_constant(graph, reader->inputs[operand])) {
        reader = graph->nodes[graph->values[reader->inputs[operand]]->producer];
        operand = 0;
    }
    QcTensor *copy = qc_tensor_copy(qc_graph_constant(graph, reader->inputs[operand]));
    reader->inputs[operand] = qc_graph_add_constant(graph, "edited", copy);
    return copy;
}

static void jitter(QcTensor *tensor, double deviation) {
    QcRandom random = qc_random_new(5, "jitter");
    g_autoptr(QcTensor) noise = qc_random_tensor(&random, tensor->shape, 0, deviation);
    for (size_t i = 0; i < tensor->count; i++)
        qc_tensor_set(tensor, i, qc_tensor_get(tensor, i) + qc_tensor_get(noise, i));
}

static void a_bias_may_be_rounded_by_any_rule(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = three_layers();
    QcGraph *candidate = test_quantized(model);
    for (int layer = 0; layer < 3; layer++) {
        const QcTensor *real = qc_graph_constant(model, layer_of(model, layer)->inputs[2]);
        const QcNode *reader = qc_graph_producer(candidate, layer_of(candidate, layer)->inputs[2]);
        const QcTensor *scales = qc_graph_constant(candidate, reader->inputs[1]);
        QcTensor *levels = editable(candidate, layer, 2);
        for (size_t i = 0; i < levels->count; i++)
            qc_tensor_set(levels, i, trunc(qc_tensor_get(real, i) / qc_tensor_get(scales, i)));
    }
    test_expect(model, candidate, "", NULL);
}

static void weights_may_pass_through_float16(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = three_layers(), rounded = qc_graph_copy(model);
    for (int i = 0; i < 6; i++) {
        QcTensor *values = editable(rounded, i / 2, 1 + i % 2);
        g_autoptr(QcTensor) half = qc_tensor_empty(QC_F16, values->shape);
        for (size_t at = 0; at < values->count; at++) {
            qc_tensor_set(half, at, qc_tensor_get(values, at));
            qc_tensor_set(values, at, qc_tensor_get(half, at));
        }
    }
    test_expect(model, test_quantized(rounded), "", NULL);
    test_expect(model, qc_graph_copy(rounded), "", NULL);
}

static void a_moved_bias_is_held_against_the_noise_of_its_node(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = three_layers();
    for (int far = 0; far < 2; far++) {
        g_autoptr(QcGraph) corrected = qc_graph_copy(model);
        jitter(editable(corrected, 1, 2), far ? 0.1 : 0.001);
        test_expect(model, test_quantized(corrected), far ? "bias-mismatch@b" : "", NULL);
    }
}

static void further_training_is_one_finding_and_hides_no_other(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = three_layers(), trained = qc_graph_copy(model);
    jitter(editable(trained, 0, 1), 0.02);
    test_expect(model, test_quantized(trained), "unexplained@a", NULL);
    jitter(editable(trained, 1, 1), 0.02);
    jitter(editable(trained, 2, 1), 0.02);
    test_expect(model, test_quantized(trained), "weights-differ@", NULL);
    test_node_named(trained, "t")->op = g_intern_static_string("Softsign");
    test_expect(model, test_quantized(trained), "weights-differ@ activation-changed@t", NULL);
}

static void structure_is_wrong_though_no_sample_shows_it(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", HEAD "{ y = LeakyRelu <alpha = 0.1> (x) }");
    test_write("candidate.onnxtxt", HEAD "{ y = LeakyRelu <alpha = 0.01> (x) }");
    assert_qcheck(1, "activation-changed", RUN " --inputs '{seed: 1, samples: 8, range: {x: [1, 2]}}'");
}

static void a_known_approximation_is_a_warning_with_its_cost(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", HEAD "{ y = Gelu(x) }");
    test_write("candidate.onnxtxt", HEAD "{ y = Gelu <approximate = \"tanh\"> (x) }");
    assert_qcheck(0, "that alone leaves the node 7", RUN); /* PyTorch gives 74 dB */
    assert_string_equal(test_findings("run", "warning"), "approximation@y");
    test_write("candidate.onnxtxt", HEAD "{ y = HardSwish(x) }");
    assert_qcheck(1, "activation-changed", RUN);
}

static void a_devices_fixed_point_form_is_an_approximation(G_GNUC_UNUSED void **state) {
#define GATE(factor)                                                                                         \
    "<float f = {" factor "}> { h = HardSigmoid <alpha = 0.16666667> (x) g = Mul(h, f) y = Mul(x, g) }"
#define MEAN(last)                                                                                           \
    "<int64[4] p = {0, 0, 0, 1}, int64[1] a = {1}, float f = {%s}> { s = Sin(x) w = Pad(s, p) m = "          \
    "ReduceMean(w, a) " last " }"
    static const char *const CASES[][3] = {
        {"{ y = HardSwish(x) }", GATE("%s"), "1.0001220703125"}, /* 2731 / 2^14 for a sixth */
        {"{ g = Sigmoid(x) y = Mul(x, g) }", GATE("%s"), "1.0001220703125"},
        {"<int64[4] p = {0, 0, 0, 1}, int64[1] a = {1}> { s = Sin(x) w = Pad(s, p) m = ReduceMean(w, a) y = "
         "Sin(m) }",
         MEAN("t = Mul(m, f) y = Sin(t)"), "1.015625"}, /* 13 / 64 for a fifth */
        {"{ y = LeakyRelu <alpha = 0.1> (x) }", "{ y = LeakyRelu <alpha = %s> (x) }", "0.1015625"},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(CASES); i++) {
        bool wrong = i % 2;
        g_autofree char *model = g_strconcat(HEAD, CASES[i / 2][0], NULL);
        g_autoptr(GString) candidate = g_string_append(g_string_new(HEAD), CASES[i / 2][1]);
        g_string_replace(candidate, "%s", wrong ? "1.01" : CASES[i / 2][2], 0);
        test_write("model.onnxtxt", model);
        test_write("candidate.onnxtxt", candidate->str);
        assert_qcheck(wrong, wrong ? "not faithful" : "fixed-point form", RUN " --min-sqnr 10");
    }
}

#define SLOPES(a, b, y)                                                                                      \
    HEAD "{ a = LeakyRelu <alpha = " a "> (x) s = Sin(a) b = LeakyRelu <alpha = " b "> (s) t = Sin(b) "      \
         "y = LeakyRelu <alpha = " y "> (t) }"

static void allow_covers_one_cause_at_the_nodes_that_it_names(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", SLOPES("0.5", "0.5", "0.5"));
    test_write("candidate.onnxtxt", SLOPES("0.51", "0.51", "0.5"));
    assert_qcheck(1, "activation-changed at b", RUN " --allow activation-changed@a");
    assert_qcheck(1, "`allow` lists bias-mismatch", RUN " --allow bias-mismatch");
    assert_qcheck(0, "but for what is allowed",
                  RUN " --allow activation-changed@a --allow 'activation-changed@b*'");
    assert_qcheck(0, "activation-changed", RUN " --allow activation-changed");
    assert_qcheck(2, "there is no cause 'activation'", RUN " --allow activation");
    test_write("candidate.onnxtxt", SLOPES("0.5", "9", "0.5"));
    assert_qcheck(1, "output-ruined", RUN " --allow activation-changed");
    test_write("candidate.onnxtxt", SLOPES("0.5", "0.5", "0.5"));
    assert_qcheck(0, "allow-unused", RUN " --allow activation-changed");
}

static void a_cause_that_many_nodes_share_is_one_finding(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", SLOPES("0.5", "0.5", "0.5"));
    test_write("candidate.onnxtxt", SLOPES("0.51", "0.6", "0.52"));
    assert_qcheck(1, "2 more nodes have the same cause", RUN);
    assert_string_equal(test_findings("run", "error"),
                        "activation-changed@b activation-changed@a activation-changed@y");
    g_autoptr(json_t) result = test_result("run");
    assert_int_equal(json_array_size(json_object_get(result, "findings")), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bias_may_be_rounded_by_any_rule),
        cmocka_unit_test(weights_may_pass_through_float16),
        cmocka_unit_test(a_moved_bias_is_held_against_the_noise_of_its_node),
        cmocka_unit_test(further_training_is_one_finding_and_hides_no_other),
        cmocka_unit_test(structure_is_wrong_though_no_sample_shows_it),
        cmocka_unit_test(a_known_approximation_is_a_warning_with_its_cost),
        cmocka_unit_test(a_devices_fixed_point_form_is_an_approximation),
        cmocka_unit_test(allow_covers_one_cause_at_the_nodes_that_it_names),
        cmocka_unit_test(a_cause_that_many_nodes_share_is_one_finding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
