/* Quantizing and checking a traced graph through the public header. */
#include <math.h>

#include "harness/api/private.h"
#include "reference/tensor/random.h"
#include "tests/support/command.h"

enum { WIDTH = 16 };

static qcheck_tensor *noise(const char *stream, QcShape shape, double deviation) {
    QcRandom random = qc_random_new(1, stream);
    g_autoptr(QcTensor) tensor = qc_random_tensor(&random, shape, 0, deviation);
    return qc_api_tensor(tensor);
}

static qcheck_value linear(qcheck_graph *graph, const char *name, qcheck_value x) {
    g_autoptr(qcheck_tensor) weight = noise(name, QC_SHAPE(WIDTH, WIDTH), 0.3),
                             bias = noise(name, QC_SHAPE(WIDTH), 0.5);
    qcheck_value inputs[] = {x, qcheck_parameter(graph, NULL, weight), qcheck_parameter(graph, NULL, bias)};
    return qcheck_apply(graph, name, "Gemm", "transB = 1", inputs, 3);
}

static qcheck_graph *trace(qcheck_scope_kind kind) {
    qcheck_graph *graph = qcheck_graph_new("traced");
    qcheck_value x = qcheck_input(graph, "x", QCHECK_FLOAT32, 2, (int64_t[]){-1, WIDTH});
    qcheck_scope_begin(graph, "block", kind);
    x = linear(graph, "fc1", x);
    x = linear(graph, "fc2", qcheck_apply(graph, "relu", "Relu", NULL, &x, 1));
    qcheck_scope_end(graph);
    qcheck_output(graph, "y", qcheck_apply(graph, "act", "Relu", NULL, &x, 1));
    return graph;
}

static void add_batches(qcheck_job *job, const char *key, int count) {
    for (int i = 0; i < count; i++) {
        g_autofree char *stream = g_strdup_printf("%s%d", key, i);
        g_autoptr(qcheck_tensor) batch = noise(stream, QC_SHAPE(8, WIDTH), 1);
        assert_true(qcheck_job_add(job, key, "x", batch, NULL));
    }
}

static qcheck_job *job_with_data(const qcheck_graph *graph) {
    qcheck_job *job = qcheck_job_new(graph, NULL);
    add_batches(job, "calibration", 10);
    add_batches(job, "inputs", 2);
    return job;
}

static qcheck_result *check(qcheck_job *job) {
    g_autoptr(GError) error = NULL;
    qcheck_result *result = qcheck_job_check(job, QC_API_ERROR(&error));
    assert_no_error(error);
    return result;
}

static void a_traced_graph_passes_and_is_stored(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = job_with_data(graph);
    assert_true(qcheck_job_set(job, "out", test_path("stored"), NULL));
    g_autoptr(qcheck_result) result = check(job);
    assert_int_equal(qcheck_result_verdict(result), QCHECK_PASS);
    assert_near(qcheck_result_figure(result, NULL, "coverage.samples"), 16, 0);
    assert_near(qcheck_result_figure(result, NULL, "coverage.calibration_samples"), 80, 0);
    assert_near(qcheck_result_figure(result, NULL, "coverage.fused"), 2, 0);
    assert_true(qcheck_result_figure(result, "y", "sqnr_db") > 25);
    assert_true(qcheck_result_figure(result, "block.relu", "loss.weight_rounding_db") > 25);
    assert_true(isnan(qcheck_result_figure(result, "y", "op")));
    g_autoptr(TestRun) shown = test_qcheck("show stored block.relu");
    assert_exit(shown, 0);
    assert_int_equal(qcheck_job_eval(job, test_path("outputs.h5"), false, NULL), 16);
}

static void findings_can_be_walked(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = job_with_data(graph);
    assert_true(qcheck_job_set(job, "inject", "double-bias@block.fc1", NULL));
    g_autoptr(qcheck_result) result = check(job);
    const qcheck_finding *finding = qcheck_result_finding(result, 0);
    assert_int_equal(qcheck_result_verdict(result), QCHECK_FAIL);
    assert_string_equal(finding->cause, "bias-mismatch");
    assert_string_equal(finding->severity, "error");
    assert_string_equal(finding->stage, "fusion");
    assert_string_equal(finding->tensor, "block.relu");
    assert_string_equal(finding->nodes[0], "block.fc1");
    assert_null(finding->nodes[2]);
    assert_null(qcheck_result_finding(result, 100));
    assert_true(qcheck_job_set(job, "inject", NULL, NULL));
    g_autoptr(qcheck_result) healthy = check(job);
    assert_int_equal(qcheck_result_verdict(healthy), QCHECK_PASS);
}

static void assert_block_is_a_leaf(const qcheck_graph *graph, bool expected) {
    g_autoptr(qcheck_job) job = job_with_data(graph);
    assert_true(qcheck_job_set(job, "leaf", NULL, NULL));
    g_autoptr(qcheck_result) result = check(job);
    assert_int_equal(qcheck_result_verdict(result), QCHECK_PASS);
    assert_int_equal(isnan(qcheck_result_figure(result, "block.relu", "shadow_sqnr_db")) != 0, expected);
    assert_int_equal(!isnan(qcheck_result_figure(result, "block.fc2", "shadow_sqnr_db")), expected);
}

static void a_traced_leaf_is_one_unit_and_can_be_declared_again(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_LEAF);
    assert_block_is_a_leaf(graph, true);
    assert_true(qcheck_graph_save(graph, test_path("leaf.onnx"), NULL));
    g_autoptr(qcheck_graph) loaded = qcheck_graph_load(test_path("leaf.onnx"), NULL);
    assert_block_is_a_leaf(loaded, false);
    qcheck_scope_begin(loaded, "block", QCHECK_LEAF);
    qcheck_scope_end(loaded);
    assert_block_is_a_leaf(loaded, true);
}

static qcheck_tensor *output_of(qcheck_graph *graph, const char *name, const qcheck_tensor *x) {
    qcheck_tensor *y = NULL;
    assert_true(qcheck_graph_run(graph, &x, 1, &name, &y, 1, NULL));
    return y;
}

static void a_quantized_graph_runs_as_the_check_measured(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = qcheck_job_new(graph, NULL);
    g_autoptr(qcheck_tensor) x = noise("x", QC_SHAPE(32, WIDTH), 1);
    add_batches(job, "calibration", 10);
    assert_true(qcheck_job_add(job, "inputs", "x", x, NULL));
    assert_true(qcheck_job_set(job, "backend", "exact", NULL));
    g_autoptr(qcheck_graph) quantized = qcheck_job_graph(job, "quantized", NULL);
    g_autoptr(qcheck_tensor) real = output_of(graph, "y", x), rounded = output_of(quantized, "y", x);
    double worst = 0;
    for (size_t i = 0; i < real->count; i++)
        worst = fmax(worst, fabsf(((const float *)real->data)[i] - ((const float *)rounded->data)[i]));
    g_autoptr(qcheck_result) result = check(job);
    assert_true(worst > 1e-3);
    assert_near(worst, qcheck_result_figure(result, "y", "max_abs_error"), 1e-4);

    g_autoptr(qcheck_tensor) levels = output_of(quantized, "block.relu_quantized", x);
    assert_int_equal(levels->dtype, QCHECK_UINT8);
    assert_true(qcheck_job_set_candidate(job, quantized, NULL));
    assert_true(qcheck_job_add(job, "recorded", "block.relu_quantized", levels, NULL));
    g_autoptr(qcheck_result) recorded = check(job);
    assert_int_equal(qcheck_result_verdict(recorded), QCHECK_PASS);
    assert_true(qcheck_result_figure(recorded, "block.relu", "recorded_sqnr_db") > 25);
}

#define assert_refused(call, part)                                                                           \
    do {                                                                                                     \
        qcheck_error *error = NULL;                                                                          \
        assert_false(call);                                                                                  \
        assert_contains(qcheck_error_message(error), part);                                                  \
        qcheck_error_free(error);                                                                            \
    } while (0)

static void misuse_is_an_error(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH), empty = qcheck_graph_new("empty");
    g_autoptr(qcheck_job) job = qcheck_job_new(graph, NULL);
    g_autoptr(qcheck_tensor) narrow = noise("x", QC_SHAPE(4, 3), 1);
    assert_refused(qcheck_job_new(empty, &error), "'empty' has no output");
    assert_refused(qcheck_job_check(job, &error), "traced: there is no data");
    assert_refused(qcheck_job_graph(job, "quantized", &error), "needs data to calibrate on");
    assert_refused(qcheck_job_graph(job, "lowered", &error), "no stage");
    assert_refused(qcheck_job_set(job, "qconfg", "x86", &error), "qconfg");
    assert_refused(qcheck_job_add(job, "labels", "x", narrow, &error), "batches go to");
    add_batches(job, "inputs", 1);
    assert_refused(qcheck_job_add(job, "inputs", "x", narrow, &error), "cannot follow");
    assert_true(qcheck_job_add(job, "inputs", "z", narrow, NULL));
    assert_refused(qcheck_job_check(job, &error), "'z', and the model has no such input");
    assert_true(qcheck_job_set(job, "inputs", "{seed: 1, samples: 4}", NULL));
    assert_true(qcheck_job_add(job, "recorded", "y", narrow, NULL));
    assert_refused(qcheck_job_check(job, &error), "'y'");
    /* The first error of a chain is the one that stays. */
    assert_refused(qcheck_job_check(qcheck_job_new(qcheck_graph_load("absent.onnx", &error), &error), &error),
                   "absent.onnx");
    assert_int_equal(qcheck_result_verdict(NULL), QCHECK_COULD_NOT_RUN);
}

static void a_mistake_never_leads_to_a_pass(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = job_with_data(graph);
    assert_refused(qcheck_job_set(job, "qconfig", "x68", &error) || qcheck_job_check(job, &error), "x68");
    g_autoptr(qcheck_result) unchanged = check(job);
    assert_near(qcheck_result_figure(unchanged, NULL, "coverage.fused"), 2, 0);
    assert_true(qcheck_result_figure(unchanged, "y", "sqnr_db") < 60);
    assert_true(qcheck_job_set(job, "qconfig", "null", NULL) && qcheck_job_set(job, "qconfig", NULL, NULL));
    g_autoptr(qcheck_result) restored = check(job);
    assert_true(qcheck_result_figure(restored, "y", "sqnr_db") < 60);

    assert_true(qcheck_job_set(job, "out", test_path("own"), NULL));
    qcheck_result_free(check(job));
    assert_true(qcheck_job_set(job, "baseline", test_path("own"), NULL));
    assert_refused(qcheck_job_check(job, &error), "replace its own baseline");
}

static void a_tensor_of_the_callers_making_is_refused(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = qcheck_job_new(graph, NULL);
    const qcheck_tensor *own =
        &(qcheck_tensor){QCHECK_FLOAT32, 2, (int64_t[]){1, WIDTH}, WIDTH, (float[WIDTH]){0}};
    g_autoptr(qcheck_tensor) real = qcheck_tensor_new(own->dtype, own->rank, own->dims, own->data, NULL);
    qcheck_tensor copy = *real, *y = NULL;
    assert_refused(qcheck_job_add(job, "inputs", "x", own, &error), "qcheck_tensor_new");
    assert_refused(qcheck_job_add(job, "inputs", "x", &copy, &error), "qcheck_tensor_new");
    assert_refused(qcheck_graph_run(graph, &own, 1, NULL, &y, 1, &error), "qcheck_tensor_new");
    assert_refused(qcheck_parameter(graph, "w", own) || qcheck_job_new(graph, &error), "qcheck_tensor_new");
}

static void conversions_leave_notes(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = trace(QCHECK_TRACE_THROUGH);
    g_autoptr(qcheck_job) job = qcheck_job_new(graph, NULL);
    g_autoptr(qcheck_tensor) x =
        qcheck_tensor_new(QCHECK_FLOAT64, 2, (int64_t[]){1, WIDTH}, (double[WIDTH]){1, -2}, NULL);
    assert_true(qcheck_job_add(job, "inputs", "x", x, NULL));
    qcheck_result_free(check(job));
    assert_contains(qcheck_job_note(job, 1), "calibrated on the inputs");
    qcheck_graph_free(qcheck_job_graph(job, "quantized", NULL));
    assert_contains(qcheck_job_note(job, 0), "from float64 to float32");
    assert_null(qcheck_job_note(job, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_traced_graph_passes_and_is_stored),
        cmocka_unit_test(findings_can_be_walked),
        cmocka_unit_test(a_traced_leaf_is_one_unit_and_can_be_declared_again),
        cmocka_unit_test(a_quantized_graph_runs_as_the_check_measured),
        cmocka_unit_test(misuse_is_an_error),
        cmocka_unit_test(a_mistake_never_leads_to_a_pass),
        cmocka_unit_test(a_tensor_of_the_callers_making_is_refused),
        cmocka_unit_test(conversions_leave_notes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
