/* Samples as a model gets them. */
#include "harness/suite.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "tests/support/data_files.h"

static struct {
    QcSuite *suite;
    QcGraph *graph;
    QcDataset *dataset;
    QcBatch batch;
} lent;

QcDataset *test_data_open(const char *inputs, const char *path, const char *preprocess, GError **error) {
    g_clear_pointer(&lent.dataset, qc_dataset_free);
    qc_graph_free(lent.graph);
    qc_suite_free(lent.suite);
    g_autoptr(GError) problem = NULL;
    g_autofree char *text = g_strdup_printf("g (%s) => (y) { y = Identity(x) }", inputs);
    lent.suite = qc_suite_new("data");
    lent.graph = qc_onnx_parse_text(text, &problem);
    if (lent.graph && qc_graph_infer(lent.graph, &problem) &&
        qc_suite_override(lent.suite, "inputs", path, &problem) && preprocess)
        qc_suite_override(lent.suite, "preprocess", preprocess, &problem);
    assert_no_error(problem);
    return lent.dataset = qc_dataset_open(lent.suite->inputs, lent.graph, lent.suite->preprocess, error);
}

QcDataset *test_data(const char *inputs, const char *path, const char *preprocess) {
    g_autoptr(GError) error = NULL;
    QcDataset *dataset = test_data_open(inputs, path, preprocess, &error);
    assert_no_error(error);
    return dataset;
}

static bool read_batch(QcDataset *dataset, int64_t first, int64_t wanted, GError **error) {
    g_clear_pointer(&lent.batch.inputs, qc_frame_free);
    return qc_dataset_read(dataset, first, wanted, &lent.batch, error);
}

const QcBatch *test_batch(QcDataset *dataset, int64_t first, int64_t wanted) {
    g_autoptr(GError) error = NULL;
    read_batch(dataset, first, wanted, &error);
    assert_no_error(error);
    return &lent.batch;
}

const QcTensor *test_samples(QcDataset *dataset) {
    const QcBatch *batch = test_batch(dataset, 0, qc_dataset_count(dataset));
    assert_int_equal(batch->samples, qc_dataset_count(dataset));
    return batch->inputs->at[0];
}

const char *test_dataset_notes(const QcDataset *dataset) {
    const GPtrArray *notes = qc_dataset_notes(dataset);
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint i = 0; i < notes->len; i++)
        g_string_append_printf(text, "%s\n", (const char *)notes->pdata[i]);
    return g_intern_string(text->str);
}

const char *test_data_refusal(const char *inputs, const char *path, const char *preprocess) {
    g_autoptr(GError) error = NULL;
    QcDataset *dataset = test_data_open(inputs, path, preprocess, &error);
    for (int64_t first = 0; !error && first < qc_dataset_count(dataset); first += lent.batch.samples)
        read_batch(dataset, first, 4, &error);
    return g_intern_string(error ? error->message : "(it was accepted)");
}
