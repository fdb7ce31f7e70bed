/* Suites and label tables. A suite is only read: nothing that it names is opened or fetched. */
#include "harness/data/dataset.h"
#include "harness/suite.h"
#include "reference/onnx.h"
#include "tests/fuzz/targets.h"

static const char *const IMAGES[] = {"17.png", "cat/a.jpg", "cat/b.JPEG", "dog/a.jpg"};

/* A suite that was accepted comes back the same from the JSON that a run stores. */
bool fuzz_suite(const uint8_t *bytes, size_t size) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcSuite) suite = qc_suite_open(fuzz_file("suite.yaml", bytes, size), &error);
    if (!fuzz_succeeded(suite, &error))
        return false;
    json_auto_t *stored = qc_suite_to_json(suite);
    g_autoptr(QcSuite) again = qc_suite_from_json(stored, "stored", &error);
    g_assert_no_error(error);
    json_auto_t *stored_again = qc_suite_to_json(again);
    g_assert(json_equal(stored, stored_again));
    return true;
}

static bool read_labels(QcDataset *dataset, const char *path) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcTensor) labels = NULL;
    if (!fuzz_succeeded(qc_dataset_labels(dataset, path, NULL, &labels, &error), &error))
        return false;
    g_assert((int64_t)labels->count == qc_dataset_count(dataset));
    for (size_t i = 0; i < labels->count; i++)
        g_assert(qc_tensor_get_int(labels, i) >= 0);
    return true;
}

/* Once for samples that have no names, and once for images. */
bool fuzz_labels(const uint8_t *bytes, size_t size) {
    static QcGraph *graph;
    graph = graph ? graph : qc_onnx_parse_text("g (float[N,2] x) => (y) { y = Relu(x) }", NULL);
    const char *path = fuzz_file("labels.csv", bytes, size);
    g_autoptr(QcDataset) dataset =
        qc_dataset_open(&(QcDataSpec){.samples = G_N_ELEMENTS(IMAGES)}, graph, NULL, NULL);
    bool by_order = read_labels(dataset, path);
    dataset->files = g_ptr_array_new();
    for (size_t i = 0; i < G_N_ELEMENTS(IMAGES); i++)
        g_ptr_array_add(dataset->files, (char *)IMAGES[i]);
    return read_labels(dataset, path) || by_order;
}
