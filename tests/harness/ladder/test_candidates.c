/* Another tool's model, with no name in common with the reference. */
#include "harness/ladder/bounds/form.h"
#include "tests/support/candidate.h"
#include "tests/support/command.h"

static QcResult *check_nameless(QcGraph *candidate, const char *errors) {
    g_autoptr(GError) error = NULL;
    test_erase_names(candidate);
    QcResult *result = test_check(candidate, NULL, &error);
    assert_no_error(error);
    assert_string_equal(test_errors(result), errors);
    assert_int_equal(result->verdict, *errors ? QC_VERDICT_FAIL : QC_VERDICT_PASS);
    return result;
}

static void expect_errors(QcGraph *candidate, const char *errors) {
    qc_result_free(check_nameless(candidate, errors));
    qc_graph_free(candidate);
}

/* The DequantizeLinear through which a layer reads an operand. */
static QcNode *dequantizer(const QcGraph *graph, const char *layer, int operand) {
    return graph->nodes[graph->values[test_node_named(graph, layer)->inputs[operand]]->producer];
}

static void scale_operand(QcGraph *graph, QcNode *node, int operand, double factor) {
    QcTensor *scaled = qc_tensor_copy(qc_graph_constant(graph, node->inputs[operand]));
    for (size_t i = 0; i < scaled->count; i++)
        qc_tensor_set(scaled, i, qc_tensor_get(scaled, i) * factor);
    node->inputs[operand] = qc_graph_add_constant(graph, "scaled", scaled);
}

static void pairs_every_node_of_a_healthy_model(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) candidate = test_candidate_graph(QC_STAGE_QUANTIZED);
    g_autoptr(QcResult) result = check_nameless(candidate, "");
    assert_int_equal(qc_result_tally(result).checked, 8);
    assert_int_equal(result->unpaired_nodes + result->unpaired_candidate_nodes, 0);
}

static void names_faults_in_quantized_parameters(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *layer;
        int operand, part;
        double factor;
        const char *errors;
    } CASES[] = {
        {"c2", 2, 0, 0, "bias-mismatch@r2"}, {"c1", 2, 0, 2, "bias-mismatch@r1"},
        {"c3", 2, 1, 1.1, "bias-scale@c3"},  {"c3", 1, 1, 1.04, "weight-qparams@c3"},
        {"y", 1, 1, 3, "weight-qparams@y"},  {"c3", 0, 1, 1.01, "qparams-mismatch@r2"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        QcGraph *candidate = test_candidate_graph(QC_STAGE_QUANTIZED);
        scale_operand(candidate, dequantizer(candidate, CASES[i].layer, CASES[i].operand), CASES[i].part,
                      CASES[i].factor);
        expect_errors(candidate, CASES[i].errors);
    }
}

static void weights_rounded_the_other_way_are_no_factor(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source = test_candidate_graph(QC_STAGE_SOURCE);
    g_autoptr(QcGraph) candidate = test_candidate_graph(QC_STAGE_QUANTIZED);
    const QcTensor *real = qc_graph_constant(source, qc_graph_find_value(source, "c3.w"));
    QcNode *reader = dequantizer(candidate, "c3", 1);
    const QcTensor *scales = qc_graph_constant(candidate, reader->inputs[1]);
    QcTensor *levels = qc_tensor_copy(qc_graph_constant(candidate, reader->inputs[0]));
    for (size_t i = 0; i < levels->count; i += 2) {
        double level = qc_tensor_get(levels, i),
               scale = qc_tensor_get(scales, i * scales->count / levels->count);
        qc_tensor_set(levels, i, level + (qc_tensor_get(real, i) / scale > level ? 1 : -1));
    }
    reader->inputs[0] = qc_graph_add_constant(candidate, "rerounded", levels);
    g_autoptr(QcResult) result = check_nameless(candidate, "unexplained@c3");
    const GPtrArray *details = ((const QcFinding *)result->findings->pdata[0])->details;
    assert_contains(details->pdata[details->len - 1], "raises the node's noise");
}

static void names_a_layer_that_reads_another_tensor(G_GNUC_UNUSED void **state) {
    QcGraph *candidate = test_candidate_graph(QC_STAGE_SOURCE);
    test_node_named(candidate, "c3")->inputs[0] = qc_graph_find_value(candidate, "r1");
    expect_errors(candidate, "input-miswired@c3");
}

static void names_a_stride_that_makes_shapes_clash_further_on(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) candidate = test_candidate_graph(QC_STAGE_QUANTIZED);
    qc_node_set_ints(test_node_named(candidate, "c2"), "strides", (int64_t[]){2, 2}, 2);
    g_autoptr(QcResult) result = check_nameless(candidate, "attribute-changed@r2");
    assert_contains(test_notes(result), "cannot run to its end");
}

static QcGraph *with_hard_swish_spelled_out(double alpha) {
    g_autoptr(QcGraph) source = test_candidate_graph(QC_STAGE_SOURCE);
    QcGraph *graph = qc_graph_copy_values(source);
    for (int n = 0; n < source->n_nodes; n++) {
        const QcNode *node = source->nodes[n];
        if (!qc_node_is(node, "HardSwish")) {
            qc_graph_copy_node(graph, node);
            continue;
        }
        QcNode *gate = qc_graph_apply(graph, "HardSigmoid", "gate", node->inputs, 1);
        qc_node_set_float(gate, "alpha", alpha);
        qc_graph_add_node(graph, "Mul", "gated", QC_IDS(node->inputs[0], gate->outputs[0]), node->outputs, 1);
    }
    return graph;
}

static void follows_an_activation_that_is_spelled_in_two_nodes(G_GNUC_UNUSED void **state) {
    expect_errors(with_hard_swish_spelled_out(1.0 / 6), "");
    expect_errors(with_hard_swish_spelled_out(0.2), "activation-changed@swish");
    expect_errors(with_hard_swish_spelled_out(-1), "activation-changed@swish");
}

static QcGraph *equalized(double factor, double undone_by) {
    QcGraph *graph = test_candidate_graph(QC_STAGE_SOURCE);
    test_scale_slices(graph, "c2.w", 0, factor);
    test_scale_slices(graph, "c2.b", 0, factor);
    test_scale_slices(graph, "c3.w", 1, undone_by);
    return graph;
}

static void excuses_equalization_only_if_it_cancels(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) sound = equalized(1.5, 1 / 1.5);
    g_autoptr(QcResult) result = check_nameless(sound, "");
    assert_int_equal(result->unpaired_nodes, 0);
    assert_contains(test_notes(result), "rescales the channels of 'c2' and 1 more");
    expect_errors(equalized(1.5, 1), "weight-factor@r2");
    expect_errors(equalized(1.5, 1 / 1.49), "weight-factor@r2 weight-factor@c3");
}

static void counts_what_only_the_candidate_has(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) candidate = test_candidate_graph(QC_STAGE_SOURCE);
    qc_graph_mark_output(candidate,
                         qc_graph_apply(candidate, "Softmax", "extra", candidate->outputs, 1)->outputs[0]);
    g_autoptr(QcResult) result = check_nameless(candidate, "");
    assert_int_equal(result->unpaired_candidate_nodes, 1);
    assert_int_equal(result->unpaired_candidate_outputs, 1);
    assert_contains(test_notes(result), "outputs that only the candidate has");
}

static void a_broken_graph_is_a_finding_and_a_wrong_file_is_not(G_GNUC_UNUSED void **state) {
    static const char *const BODIES[] = {
        "y = Relu (nothing)",
        "a = Relu (y)\n y = Relu (a)",
        ("s = Constant <value = float {0.1}> ()\n q = QuantizeLinear (x, s)\n y = DequantizeLinear <axis = "
         "0> "
         "(q, s)"),
    };
    qc_job_free(test_candidate_job());
    for (size_t i = 0; i < G_N_ELEMENTS(BODIES); i++) {
        g_autofree char *text = g_strdup_printf(
            "<ir_version: 7, opset_import: [\"\" : 11]> g (float[N,3,8,8] x) => (float[N,10] y) {%s}",
            BODIES[i]);
        test_write("broken.onnxtxt", text);
        g_autoptr(TestRun) run = test_qcheck("run net --candidate broken.onnxtxt --out run");
        assert_exit(run, 1);
        assert_string_equal(test_findings("run", "error"), "invalid-model");
    }
    test_write("pointer.onnx", "version https://git-lfs");
    g_autoptr(TestRun) pointer = test_qcheck("run net --candidate pointer.onnx --out run");
    assert_exit(pointer, 2);
    g_autoptr(TestRun) missing = test_qcheck("run net --candidate missing.onnx --out run");
    assert_exit(missing, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pairs_every_node_of_a_healthy_model),
        cmocka_unit_test(names_faults_in_quantized_parameters),
        cmocka_unit_test(weights_rounded_the_other_way_are_no_factor),

        cmocka_unit_test(names_a_layer_that_reads_another_tensor),
        cmocka_unit_test(names_a_stride_that_makes_shapes_clash_further_on),
        cmocka_unit_test(follows_an_activation_that_is_spelled_in_two_nodes),
        cmocka_unit_test(excuses_equalization_only_if_it_cancels),
        cmocka_unit_test(counts_what_only_the_candidate_has),
        cmocka_unit_test(a_broken_graph_is_a_finding_and_a_wrong_file_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
