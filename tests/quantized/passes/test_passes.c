/* Rules, observe, convert and lower. */
#include "quantized/kernels.h"
#include "quantized/passes.h"
#include "reference/passes.h"
#include "tests/support/graphs.h"
#include "tests/support/testing.h"

static const char BRANCHES[] =
    "model (float[N,4,6,6] x, float[4,4,3,3] w1, float[4] b1, float[4,4,1,1] w2, float[8,5] w3, float[5] b3)"
    " => (float[] y) {"
    "  [stem] s = Conv <pads = [1,1,1,1]> (x, w1, b1)"
    "  [act] r = Relu(s)"
    "  [side] d = Conv(r, w2)"
    "  [gate] g = Sigmoid(d)"
    "  [mix] m = Mul(g, x)"
    "  [join] j = Concat <axis = 1> (r, m)"
    "  [pool] p = GlobalAveragePool(j)"
    "  [flat] f = Flatten(p)"
    "  [head] h = MatMul(f, w3)"
    "  [bias] y = Add(h, b3) }";

typedef struct {
    GPtrArray *rules;
    QcGraph *source, *fused, *quantized;
    QcAssignment *assignment;
    QcObserved *observed;
    QcFrame *inputs;
} Stages;

static void clear_stages(Stages *stages) {
    qc_observed_free(stages->observed);
    qc_assignment_free(stages->assignment);
    qc_graph_free(stages->source);
    qc_graph_free(stages->fused);
    qc_graph_free(stages->quantized);
    qc_frame_free(stages->inputs);
    g_ptr_array_unref(stages->rules);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Stages, clear_stages)

static void add_rule(Stages *stages, QcRuleKind kind, const char *pattern, const char *preset) {
    QcQconfig qconfig;
    assert_true(!preset || qc_qconfig_preset(preset, &qconfig));
    qc_rules_add(stages->rules, kind, pattern, preset ? &qconfig : NULL);
}

static Stages begin(const char *text) {
    Stages stages = {qc_rules_new(), test_graph(text, 1)};
    add_rule(&stages, QC_RULE_GLOBAL, NULL, "default");
    return stages;
}

static void quantize(Stages *stages) {
    const QcBackend *backend = qc_backend_find("exact");
    stages->assignment = qc_assignment_new(stages->source, stages->rules, backend);
    stages->fused = qc_fuse(stages->source, backend->patterns, NULL, NULL);
    stages->observed = qc_observe(stages->fused, stages->assignment, backend);
    stages->inputs = test_inputs(stages->source, 1);
    g_autoptr(QcPlan) plan = qc_plan_new(stages->observed->graph, qc_kernel_float);
    assert_true(qc_calibrate(stages->observed, plan, stages->inputs->at, NULL));
    qc_collect_qparams(stages->observed);
    stages->quantized = qc_convert(stages->observed);
    assert_true(qc_graph_infer(stages->quantized, NULL));
}

static const char *qconfig_of(const Stages *stages, const char *node) {
    g_autofree char *text = qc_qconfig_text(qc_assigned_qconfig(stages->assignment, node));
    return g_intern_string(text);
}

static QcQparams qparams_of(const Stages *stages, const char *tensor) {
    g_autofree char *name = g_strconcat(tensor, "_quantized", NULL);
    const QcGraph *graph = stages->quantized;
    QcQparams qparams = QC_UNQUANTIZED;
    qc_qparams_of_node(graph, qc_graph_producer(graph, qc_graph_find_value(graph, name)), &qparams);
    return qparams;
}

static void name_beats_op_type_beats_global(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(BRANCHES);
    add_rule(&stages, QC_RULE_NAME, "si*", "onednn");
    add_rule(&stages, QC_RULE_NAME, "d", NULL);
    add_rule(&stages, QC_RULE_OP_TYPE, "Conv", "x86");
    add_rule(&stages, QC_RULE_OP_TYPE, "Linear", "qnnpack");
    add_rule(&stages, QC_RULE_OP_TYPE, "Softmax", "x86");
    quantize(&stages);
    assert_string_equal(qconfig_of(&stages, "stem"), "fbgemm");
    assert_string_equal(qconfig_of(&stages, "side"), "null");
    assert_string_equal(qconfig_of(&stages, "gate"), "default");
    assert_string_equal(qconfig_of(&stages, "bias"), "qnnpack");
    assert_true(qc_assignment_used(stages.assignment, stages.rules->pdata[1]));
    assert_false(qc_assignment_used(stages.assignment, stages.rules->pdata[5]));
}

static void qconfigs_are_compared_by_value(G_GNUC_UNUSED void **state) {
    QcQconfig preset, spelled = qc_qconfig_defaults();
    assert_true(qc_qconfig_preset("fbgemm", &preset));
    spelled.activation.observer = QC_OBSERVER_HISTOGRAM;
    spelled.activation.bits = 7;
    spelled.activation.percentile = 90; /* which this observer does not read */
    g_autoptr(GPtrArray) differences = qc_qconfig_differences(&preset, &spelled);
    assert_int_equal(differences->len, 1);
    assert_string_equal(differences->pdata[0], "weight.bits: 8 against 7");
    spelled.weight.bits = 8;
    assert_true(qc_qconfig_equal(&preset, &spelled));
}

static void float_from_leaves_all_that_follows(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(BRANCHES);
    add_rule(&stages, QC_RULE_FLOAT_FROM, "m", NULL);
    quantize(&stages);
    assert_int_equal(qparams_of(&stages, "g").dtype, QC_U8);
    for (const char *tensor = "mjpfy"; *tensor; tensor++)
        assert_int_equal(qparams_of(&stages, (char[]){*tensor, 0}).dtype, QC_UNDEFINED);
    /* Float nodes pass full precision to one another, the graph's input included. */
    const QcNode *mix = qc_graph_producer(stages.quantized, qc_graph_find_value(stages.quantized, "m"));
    assert_int_equal(mix->inputs[1], stages.quantized->inputs[0]);
}

static void qparams_are_observed_shared_or_fixed(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(BRANCHES);
    quantize(&stages);
    double low = 0, high = 0;
    for (size_t i = 0; i < stages.inputs->at[0]->count; i++) {
        low = MIN(low, qc_tensor_get(stages.inputs->at[0], i));
        high = MAX(high, qc_tensor_get(stages.inputs->at[0], i));
    }
    assert_near(qparams_of(&stages, "x").scale, (high - low) / 255, 1e-8);
    assert_near(qparams_of(&stages, "x").zero_point, -low / (high - low) * 255, 0.5);
    assert_true(qc_qparams_equal(qparams_of(&stages, "g"), (QcQparams){QC_U8, 1.0 / 256, 0}));
    for (const char *tensor = "mjpf"; *tensor; tensor++)
        assert_true(qc_qparams_equal(qparams_of(&stages, (char[]){*tensor, 0}), qparams_of(&stages, "r")));
    assert_int_equal(qparams_of(&stages, "s").dtype, QC_UNDEFINED);
}

static void no_observer_survives_and_every_reader_is_dequantized(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(BRANCHES);
    quantize(&stages);
    const QcGraph *graph = stages.quantized;
    assert_int_equal(test_count(stages.observed->graph, QC_OBSERVE_OP), 9);
    assert_int_equal(test_count(graph, QC_OBSERVE_OP), 0);
    assert_int_equal(test_count(graph, "QuantizeLinear"), 9);
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    for (int n = 0; n < graph->n_nodes; n++)
        if (qc_node_is(graph->nodes[n], "QuantizeLinear"))
            assert_int_equal(qc_readers_sole(readers, graph->nodes[n]->inputs[0]), n);
    assert_string_equal(graph->values[graph->outputs[0]]->name, "y");
    assert_string_equal(qc_graph_producer(graph, graph->outputs[0])->op, "DequantizeLinear");
}

static void lowered_groups_run_from_integers_to_integers(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(BRANCHES);
    quantize(&stages);
    g_autoptr(QcGraph) lowered = qc_lower(stages.quantized);
    assert_string_equal(
        test_groups(lowered),
        "QuantizeLinear ConvReLU Conv Sigmoid Mul Concat GlobalAveragePool Flatten Linear DequantizeLinear");
    g_autoptr(QcPlan) plan = qc_plan_new(lowered, qc_kernel_onednn);
    for (const QcStep *step = plan->steps + 1; step < plan->steps + plan->n_steps - 1; step++) {
        assert_int_equal(lowered->values[step->inputs[0]]->dtype, QC_U8);
        assert_int_equal(lowered->values[step->outputs[0]]->dtype, QC_U8);
    }
    g_autoptr(QcFrame) values = qc_plan_run(plan, stages.inputs->at, (QcRunOptions){0}, NULL);
    g_autoptr(QcTensor) literal = test_output(stages.quantized, stages.inputs);
    g_autoptr(QcTensor) unquantized = test_output(stages.source, stages.inputs);
    assert_tensors_near(values->at[lowered->outputs[0]], literal, 1e-6);
    assert_tensors_near(literal, unquantized, qc_tensor_max_abs(unquantized) / 25);
    assert_null(values->at[plan->steps[1].outputs[0]]);
}

static void a_spelled_out_norm_stays_float(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages =
        begin("model (float[N,8] x, float[8] g, float[8] b, float[8,4] w) => (float[] y)"
              "<int64[1] last = {-1}, float two = {2}, float tiny = {1e-5}> {"
              "m = ReduceMean(x, last) c = Sub(x, m) p = Pow(c, two) v = ReduceMean(p, last) e = Add(v, tiny)"
              "s = Sqrt(e) d = Div(c, s) t = Mul(d, g) n = Add(t, b) y = MatMul(n, w) }");
    quantize(&stages);
    assert_int_equal(test_count(stages.quantized, "QuantizeLinear"), 2);
    assert_int_equal(qparams_of(&stages, "n").dtype, QC_U8);
}

static void a_scale_widens_until_its_bias_fits(G_GNUC_UNUSED void **state) {
    g_auto(Stages) stages = begin(
        "model (float[N,2] x) => (float[] y) <float[2,2] w = {1e-9, -2e-9, 0.5, 0.25}, float[2] b = {3, 1}>"
        "{ y = Gemm <transB = 1> (x, w, b) }");
    quantize(&stages);
    g_autoptr(QcTensor) output = test_output(stages.quantized, stages.inputs);
    assert_near(qc_tensor_get(output, 0), 3, 0.02);
}

static void x86_gives_a_conv_transpose_one_weight_scale(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *preset, *op;
        size_t scales;
    } CASES[] = {{"x86", "ConvTranspose", 1},
                 {"fbgemm", "ConvTranspose", 1},
                 {"onednn", "ConvTranspose", 4},
                 {"x86", "Conv", 4}};
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *text = g_strdup_printf(
            "model (float[N,4,3] x, float[4,4,2] w) => (float[] y) { y = %s(x, w) }", CASES[i].op);
        g_auto(Stages) stages = begin(text);
        add_rule(&stages, QC_RULE_NAME, "y", CASES[i].preset);
        quantize(&stages);
        const QcGraph *graph = stages.quantized;
        assert_int_equal(qc_graph_constant(graph, qc_graph_find_value(graph, "w_scale"))->count,
                         CASES[i].scales);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(name_beats_op_type_beats_global),
        cmocka_unit_test(qconfigs_are_compared_by_value),
        cmocka_unit_test(float_from_leaves_all_that_follows),
        cmocka_unit_test(qparams_are_observed_shared_or_fixed),
        cmocka_unit_test(no_observer_survives_and_every_reader_is_dequantized),
        cmocka_unit_test(lowered_groups_run_from_integers_to_integers),
        cmocka_unit_test(a_spelled_out_norm_stays_float),
        cmocka_unit_test(a_scale_widens_until_its_bias_fits),
        cmocka_unit_test(x86_gives_a_conv_transpose_one_weight_scale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
