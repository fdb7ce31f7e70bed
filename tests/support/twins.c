#include "tests/support/twins.h"

#include "harness/run.h"
#include "reference/onnx.h"
#include "reference/passes.h"

enum { SAMPLES = 12 };

QcGraph *test_seeded_graph(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph = qc_onnx_parse_text(text, &error);
    assert_no_error(error);
    while (graph->n_inputs > 1) {
        const QcValue *input = graph->values[graph->inputs[1]];
        QcRandom random = qc_random_new(1, input->name);
        qc_graph_set_constant(graph, graph->inputs[1], qc_random_tensor(&random, input->shape, 0, 0.25));
    }
    QcGraph *folded = qc_graph_fold(graph, &error);
    assert_no_error(error);
    return folded;
}

QcGraph *test_shuffled(const QcGraph *graph, QcRandom *random) {
    QcGraph *result = qc_graph_copy_values(graph);
    while (result->n_nodes < graph->n_nodes) {
        const QcNode *node = graph->nodes[qc_random_int(random, 0, graph->n_nodes - 1)];
        bool is_due = !qc_graph_producer(result, node->outputs[0]);
        for (int i = 0; i < node->n_inputs; i++)
            is_due &=
                !qc_graph_producer(graph, node->inputs[i]) || qc_graph_producer(result, node->inputs[i]);
        if (is_due)
            qc_graph_copy_node(result, node);
    }
    return result;
}

QcJob *test_twins_job(const QcGraph *model, const QcGraph *candidate, uint64_t shuffle) {
    QcJob *job = test_candidate_job();
    g_clear_pointer(&job->calibration, qc_dataset_free);
    qc_dataset_free(job->inputs);
    qc_graph_free(job->model);
    g_clear_pointer(&job->workload.elements, g_free);
    job->model = qc_graph_copy(model);
    job->candidate = candidate ? qc_graph_copy(candidate) : NULL;

    QcShape shape = model->values[model->inputs[0]]->shape;
    QcRandom values = qc_random_new(2, "samples"), order = qc_random_new(shuffle, "order");
    g_autoptr(QcFrame) samples = qc_frame_new(SAMPLES), inputs = qc_frame_new(1);
    shape.dims[0] = 1;
    for (int i = 0; i < SAMPLES; i++) {
        int64_t place = shuffle ? qc_random_int(&order, 0, i) : i;
        samples->at[i] = samples->at[place];
        /* Blank samples show a pairing nothing, and some orders put them first. */
        samples->at[place] =
            i % 3 == 2 ? qc_tensor_zeros(QC_F32, shape) : qc_random_tensor(&values, shape, 0, 1);
    }
    shape.dims[0] = SAMPLES;
    inputs->at[0] = qc_tensor_join(samples->at, SAMPLES, shape, NULL);
    job->inputs = qc_dataset_of_tensors(inputs, job->model, NULL);
    assert_non_null(job->inputs);
    return job;
}

QcGraph *test_as_file(const QcGraph *graph) {
    QcGraph *bare = qc_graph_copy(graph);
    for (int n = 0; n < bare->n_nodes; n++) {
        bare->nodes[n]->group = QC_NONE;
        bare->nodes[n]->group_op = NULL;
    }
    return bare;
}

QcGraph *test_quantized(const QcGraph *graph) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcJob) job = test_twins_job(graph, NULL, 0);
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, QC_STAGE_QUANTIZED, NULL, &error);
    assert_no_error(error);
    return test_as_file(pipeline->quantized);
}

const char *test_expect(const QcGraph *model, QcGraph *candidate, const char *errors, const char *rows) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcJob) job = test_twins_job(model, candidate, 0);
    qc_graph_free(candidate);
    g_autoptr(QcResult) result = qc_job_run(job, NULL, &error);
    assert_no_error(error);
    g_autoptr(GString) tensors = g_string_new(NULL);
    for (guint i = 0; i < result->nodes->len; i++)
        g_string_append_printf(tensors, "%s%s", i ? " " : "",
                               ((const QcNodeResult *)result->nodes->pdata[i])->tensor);
    if (rows)
        assert_string_equal(tensors->str, rows);
    g_autoptr(GRegex) causes = g_regex_new("[a-z-]+@", 0, 0, NULL);
    g_autofree char *places = g_regex_replace_literal(causes, test_errors(result), -1, 0, "@", 0, NULL);
    assert_string_equal(*errors == '@' ? places : test_errors(result), errors);
    assert_int_equal(result->verdict == QC_VERDICT_FAIL, *errors != 0);
    return test_notes(result);
}
