#include "tests/support/candidate.h"

#include <math.h>

#include "harness/run.h"
#include "reference/onnx.h"

static const char MODEL[] =
    "<ir_version: 10, opset_import: [\"\" : 21]>\n"
    "net (float[N,3,8,8] x, float[8,3,3,3] \"c1.w\", float[8] gamma, float[8] beta, float[8] mean,\n"
    "     float[8] var, float[8,8,3,3] \"c2.w\", float[8] \"c2.b\", float[8,8,3,3] \"c3.w\",\n"
    "     float[8] \"c3.b\", float[10,32] \"y.w\", float[10] \"y.b\") => (float[N,10] y) {\n"
    "  c1 = Conv <pads = [1,1,1,1]> (x, \"c1.w\")\n"
    "  n1 = BatchNormalization <epsilon = 0.01> (c1, gamma, beta, mean, var)\n"
    "  r1 = Relu (n1)\n"
    "  c2 = Conv <pads = [1,1,1,1]> (r1, \"c2.w\", \"c2.b\")\n"
    "  r2 = Relu (c2)\n"
    "  c3 = Conv <pads = [1,1,1,1]> (r2, \"c3.w\", \"c3.b\")\n"
    "  sum = Add (c3, r1)\n"
    "  swish = HardSwish (sum)\n"
    "  pool = MaxPool <kernel_shape = [4,4], strides = [4,4]> (swish)\n"
    "  flat = Flatten (pool)\n"
    "  y = Gemm <transB = 1> (flat, \"y.w\", \"y.b\")\n"
    "}\n";
static const char SUITE[] = "model: model.onnxtxt\nweights: {seed: 1}\nbackend: exact\n"
                            "calibration: {seed: 2, samples: 8}\ninputs: {seed: 3, samples: 16}\n";

QcJob *test_candidate_job(void) {
    static QcSuite *suite; /* every job borrows it */
    g_autoptr(GError) error = NULL;
    if (!suite) {
        test_write("net/model.onnxtxt", MODEL);
        test_write("net/suite.yaml", SUITE);
        suite = qc_suite_open(test_path("net"), &error);
    }
    QcJob *job = suite ? qc_job_open(suite, true, &error) : NULL;
    assert_no_error(error);
    return job;
}

QcGraph *test_candidate_graph(QcStage stage) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcJob) job = test_candidate_job();
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, stage, NULL, &error);
    assert_no_error(error);
    const char *path = test_path("saved.onnx");
    assert_true(qc_onnx_save(stage == QC_STAGE_SOURCE ? job->model : pipeline->quantized, path,
                             (QcOnnxStyle){0}, NULL));
    QcGraph *graph = qc_onnx_load(path, &error);
    assert_no_error(error);
    return graph;
}

QcNode *test_node_named(const QcGraph *graph, const char *name) {
    QcNode *node = NULL;
    for (int n = 0; !node && n < graph->n_nodes; n++)
        node = g_str_equal(graph->nodes[n]->name, name) ? graph->nodes[n] : NULL;
    assert_non_null(node);
    return node;
}

void test_scale_slices(QcGraph *graph, const char *constant, int axis, double factor) {
    int value = qc_graph_find_value(graph, constant);
    QcTensor *scaled = qc_tensor_copy(qc_graph_constant(graph, value));
    size_t inner = qc_shape_product(scaled->shape, axis + 1, scaled->shape.rank);
    for (size_t i = 0; i < scaled->count; i++)
        qc_tensor_set(scaled, i,
                      qc_tensor_get(scaled, i) *
                          pow(factor, (double)(1 + i / inner % scaled->shape.dims[axis] % 3)));
    qc_graph_set_constant(graph, value, scaled);
}

void test_erase_names(QcGraph *graph) {
    for (int value = 0; value < graph->n_values; value++) {
        g_autofree char *name = g_strdup_printf("t%d", value);
        qc_graph_rename_value(graph, value, name);
    }
    for (int n = 0; n < graph->n_nodes; n++) {
        g_free(graph->nodes[n]->name);
        graph->nodes[n]->name = g_strdup_printf("n%d", n);
    }
}

QcResult *test_check(const QcGraph *candidate, QcRecording *recording, GError **error) {
    g_autoptr(QcJob) job = test_candidate_job();
    job->candidate = candidate ? qc_graph_copy(candidate) : NULL;
    job->recording = recording;
    return qc_job_run(job, NULL, error);
}

const char *test_errors(const QcResult *result) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (finding->severity == QC_SEVERITY_ERROR)
            g_string_append_printf(text, "%s%s@%s", text->len ? " " : "", finding->cause,
                                   finding->tensor ? finding->tensor : "");
    }
    return g_intern_string(text->str);
}

const char *test_notes(const QcResult *result) {
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < result->notes->len; i++)
        g_string_append_printf(text, "%s\n", (char *)result->notes->pdata[i]);
    return g_intern_string(text->str);
}
