/* The recordings come from the plain kernels. A device's mistake is spelled as extra nodes in its graph. */
#include "reference/kernels/base/eval.h"
#include "tests/support/candidate.h"
#include "tests/support/command.h"

typedef enum { SOUND, TRUNCATES, PADS_WITH_ZERO, IGNORES_BIAS } Mistake;
typedef enum { EVERY_INTEGER, OUTPUT_ALONE } Taps;

static int scalar(QcGraph *graph, double value) {
    return qc_graph_add_constant(graph, "scalar", qc_tensor_scalar(QC_F32, value));
}

static int truncated(QcGraph *graph, const QcNode *quantizer) {
    int levels = qc_graph_apply(graph, "Div", "levels", quantizer->inputs, 2)->outputs[0];
    int whole = qc_graph_apply(graph, "Floor", "whole", &levels, 1)->outputs[0];
    return qc_graph_apply(graph, "Mul", "real", QC_IDS(whole, quantizer->inputs[1]))->outputs[0];
}

static int padded_with_integer_zero(QcGraph *graph, int value) {
    QcQparams qparams;
    assert_true(qc_qparams_of_node(graph, qc_graph_producer(graph, value), &qparams));
    int pads = qc_graph_add_constant(graph, "pads",
                                     qc_tensor_from(QC_I64, QC_SHAPE(8), (double[]){0, 0, 1, 1, 0, 0, 1, 1}));
    return qc_graph_apply(graph, "Pad", "padded", QC_IDS(value, pads, scalar(graph, qc_qparams_low(qparams))))
        ->outputs[0];
}

static QcGraph *device_graph(const QcGraph *model, Mistake mistake) {
    QcGraph *graph = qc_graph_copy_values(model);
    for (int n = 0; n < model->n_nodes; n++) {
        const QcNode *node = model->nodes[n];
        bool pads = mistake == PADS_WITH_ZERO && node == test_node_named(model, "c1");
        bool truncates =
            mistake == TRUNCATES && qc_graph_producer(model, node->inputs[0]) == test_node_named(model, "c3");
        int input = pads        ? padded_with_integer_zero(graph, node->inputs[0])
                    : truncates ? truncated(graph, node)
                                : node->inputs[0];
        QcNode *copy = qc_graph_copy_node(graph, node);
        copy->inputs[0] = input;
        if (pads)
            qc_node_remove_attribute(copy, "pads");
        if (mistake == IGNORES_BIAS && node == test_node_named(model, "y"))
            copy->inputs[2] = QC_NONE;
    }
    return graph;
}

static QcFrame *run_all_samples(const QcGraph *graph) {
    g_autoptr(QcJob) job = test_candidate_job();
    QcBatch batch;
    assert_true(qc_dataset_read(job->inputs, 0, qc_dataset_count(job->inputs), &batch, NULL));
    g_autoptr(QcFrame) inputs = batch.inputs;
    QcFrame *values = qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, NULL);
    assert_non_null(values);
    return values;
}

static void expect_errors(Mistake mistake, Taps taps, const char *errors, const char *note) {
    g_autoptr(QcGraph) model = test_candidate_graph(QC_STAGE_QUANTIZED);
    g_autoptr(QcGraph) device = device_graph(model, mistake);
    g_autoptr(QcFrame) values = run_all_samples(device);
    test_erase_names(model);
    QcRecording *recording = qc_recording_new();
    for (int value = 0; value < model->n_values; value++)
        if (value == model->outputs[0] ||
            (taps == EVERY_INTEGER && qc_node_is(qc_graph_producer(model, value), "QuantizeLinear")))
            qc_recording_add(recording, model->values[value]->name, values->at[value]);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcResult) result = test_check(model, recording, &error);
    assert_no_error(error);
    assert_string_equal(test_errors(result), errors);
    assert_contains(test_notes(result), note);
}

static void a_sound_recording_passes(G_GNUC_UNUSED void **state) {
    expect_errors(SOUND, EVERY_INTEGER, "", " 0 over a longer stretch");
    expect_errors(SOUND, OUTPUT_ALONE, "", "0 judged element by element, 1 over");
}

static void names_each_mistake_at_its_node(G_GNUC_UNUSED void **state) {
    expect_errors(TRUNCATES, EVERY_INTEGER, "rounding-mode@c3", "");
    expect_errors(PADS_WITH_ZERO, EVERY_INTEGER, "padding-value@r1", "");
    expect_errors(IGNORES_BIAS, EVERY_INTEGER, "bias-mismatch@y", "");
}

static void names_a_mistake_from_the_output_alone(G_GNUC_UNUSED void **state) {
    expect_errors(PADS_WITH_ZERO, OUTPUT_ALONE, "padding-value@r1", "");
    expect_errors(TRUNCATES, OUTPUT_ALONE, "rounding-mode@c3", "");
}

/* A recording of the float model itself, with one tensor given under any name and cut to any length. */
static QcResult *check_float(const char *tensor, const char *name, int64_t samples, double factor,
                             GError **error) {
    g_autoptr(QcGraph) model = test_candidate_graph(QC_STAGE_SOURCE);
    g_autoptr(QcFrame) values = run_all_samples(model);
    g_autoptr(QcTensor) rows = qc_tensor_rows(values->at[qc_graph_find_value(model, tensor)], 0, samples);
    g_autoptr(QcTensor) changed = qc_tensor_copy(rows);
    for (size_t i = 0; i < changed->count; i++)
        qc_tensor_set(changed, i, qc_tensor_get(changed, i) * factor);
    QcRecording *recording = qc_recording_new();
    qc_recording_add(recording, name, changed);
    return test_check(NULL, recording, error);
}

static void holds_a_float_recording_to_float_rounding(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) sound = check_float("y", "y", 16, 1, NULL);
    assert_int_equal(sound->verdict, QC_VERDICT_PASS);
    g_autoptr(QcResult) off = check_float("y", "y", 16, 1.001, NULL);
    assert_string_equal(test_errors(off), "weight-factor@y");
}

static void says_why_a_recording_does_not_fit(G_GNUC_UNUSED void **state) {
    g_autoptr(GError) misnamed = NULL;
    assert_null(check_float("y", "logits", 16, 1, &misnamed));
    assert_contains(misnamed->message, "such as 'y'");
    g_autoptr(GError) too_few = NULL;
    assert_null(check_float("y", "y", 5, 1, &too_few));
    assert_contains(too_few->message, "record it on the same inputs");
}

/* `qcheck eval` runs the device's graph, and keeps its output. */
static void expect_from_device(const char *model, const char *candidate, const char *device,
                               const char *errors, const char *warnings) {
#define SEEDED " --inputs '{seed: 1, samples: 8}'"
    test_write("model.onnxtxt", model);
    test_write("candidate.onnxtxt", candidate);
    test_write("device.onnxtxt", device);
    g_autoptr(TestRun) recorded = test_qcheck("eval device.onnxtxt --out device.h5" SEEDED);
    assert_exit(recorded, 0);
    g_autoptr(TestRun) run =
        test_qcheck("run model.onnxtxt --candidate candidate.onnxtxt --recorded device.h5 --out run" SEEDED);
    assert_exit(run, *errors ? 1 : 0);
    assert_string_equal(test_findings("run", "error"), errors);
    assert_string_equal(test_findings("run", "warning"), warnings);
}

#define IMAGE                                                                                                \
    "m (float[N,2,32,32] x) => (float[] y) <float s = {0.0625}, uint8 z = {128}, uint8 none = {0}, "         \
    "float nudge = {0.001}, float[4] twice = {1, 1, 2, 2}, float[2,2,1,1] w = {0.7, 0.6, -0.5, 0.8}, "       \
    "int8[2,2,1,1] k = {5, 4, -4, 6}, float ks = {0.137}> { "
#define QDQ(from, to) to "q = QuantizeLinear(" from ", s, z) " to " = DequantizeLinear(" to "q, s, z) "
#define FLOORED(from, to) to "l = Div(" from ", s) " to "f = Floor(" to "l) " to " = Mul(" to "f, s) "
#define CONV(from) "kw = DequantizeLinear(k, ks) c = Conv(" from ", kw) "

static void ties_in_a_pool_do_not_hide_truncation(G_GNUC_UNUSED void **state) {
#define POOL(from) "p = AveragePool <kernel_shape = [2,2], strides = [2,2]> (" from ") "
#define POOLED                                                                                               \
    IMAGE POOL("x") "y = Conv(p, w) }",                                                                      \
        IMAGE QDQ("x", "a") POOL("a") QDQ("p", "b") CONV("b") QDQ("c", "y") "}"
#define TIES_UP IMAGE QDQ("x", "a") POOL("a") "up = Add(p, nudge) " QDQ("up", "b") CONV("b")
    expect_from_device(POOLED, TIES_UP QDQ("c", "y") "}", "", "");
    expect_from_device(POOLED, TIES_UP FLOORED("c", "y") "}", "rounding-mode@y", "");
}

static void ties_that_all_fall_one_way_are_no_truncation(G_GNUC_UNUSED void **state) {
#define HALF_A_STEP(from) "half = Constant <value = float {0.03125}> () h = Add(" from ", half) "
#define SHIFTED                                                                                              \
    IMAGE HALF_A_STEP("x") "y = Conv(h, w) }",                                                               \
        IMAGE QDQ("x", "a") HALF_A_STEP("a") QDQ("h", "b") CONV("b") QDQ("c", "y") "}"
#define TIES_DOWN IMAGE QDQ("x", "a") HALF_A_STEP("a") FLOORED("h", "b") CONV("b")
    expect_from_device(SHIFTED, TIES_DOWN QDQ("c", "y") "}", "", "");
    expect_from_device(SHIFTED, TIES_DOWN FLOORED("c", "y") "}", "rounding-mode@y", "");
}

static void only_a_resize_may_truncate(G_GNUC_UNUSED void **state) {
#define RESIZE(from) "r = Resize <mode = \"linear\"> (" from ", , twice) "
#define RESIZED                                                                                              \
    IMAGE RESIZE("x") "y = Conv(r, w) }",                                                                    \
        IMAGE QDQ("x", "a") RESIZE("a") QDQ("r", "b") CONV("b") QDQ("c", "y") "}"
#define TRUNCATED IMAGE QDQ("x", "a") RESIZE("a") FLOORED("r", "b") CONV("b")
    expect_from_device(RESIZED, TRUNCATED QDQ("c", "y") "}", "", "rounding-mode@r");
    expect_from_device(RESIZED, TRUNCATED FLOORED("c", "y") "}", "rounding-mode@y", "");
}

static void a_skipped_quantizer_must_keep_its_relu(G_GNUC_UNUSED void **state) {
#define RECTIFIED                                                                                            \
    IMAGE "c = Conv(x, w) y = Relu(c) }",                                                                    \
        IMAGE QDQ("x", "a") CONV("a") "q = QuantizeLinear(c, s, none) y = DequantizeLinear(q, s, none) }"
    expect_from_device(RECTIFIED, IMAGE QDQ("x", "a") CONV("a") "y = Relu(c) }", "", "");
    expect_from_device(RECTIFIED, IMAGE QDQ("x", "a") CONV("a") "y = Identity(c) }", "activation-changed@y",
                       "");
}

static void a_recording_of_the_float_model_checks_no_candidate(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source = test_candidate_graph(QC_STAGE_SOURCE);
    g_autoptr(QcGraph) candidate = test_candidate_graph(QC_STAGE_QUANTIZED);
    g_autoptr(QcFrame) values = run_all_samples(source);
    QcRecording *recording = qc_recording_new();
    qc_recording_add(recording, "y", values->at[source->outputs[0]]);
    g_autoptr(GError) error = NULL;
    assert_null(test_check(candidate, recording, &error));
    assert_contains(error->message, "record the candidate");
}

static void says_that_an_output_is_not_recorded(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = check_float("r2", "r2", 16, 1, NULL);
    assert_contains(test_notes(result), "the output 'y' is not recorded");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_recording_passes),
        cmocka_unit_test(names_each_mistake_at_its_node),
        cmocka_unit_test(names_a_mistake_from_the_output_alone),
        cmocka_unit_test(ties_in_a_pool_do_not_hide_truncation),
        cmocka_unit_test(ties_that_all_fall_one_way_are_no_truncation),
        cmocka_unit_test(only_a_resize_may_truncate),
        cmocka_unit_test(a_skipped_quantizer_must_keep_its_relu),
        cmocka_unit_test(a_recording_of_the_float_model_checks_no_candidate),
        cmocka_unit_test(says_that_an_output_is_not_recorded),
        cmocka_unit_test(holds_a_float_recording_to_float_rounding),
        cmocka_unit_test(says_why_a_recording_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
