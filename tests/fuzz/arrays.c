/* Array files are listed, read whole and by rows, and then fed to models as samples and labels. */
#include <string.h>

#include "harness/data.h"
#include "reference/onnx.h"
#include "tests/fuzz/targets.h"

enum { MOST_ELEMENTS = 1 << 16, MOST_ARRAYS = 8 };

static const char *const MODELS[] = {
    "g (float[N,3,2,2] x) => (y) { y = Relu(x) }",
    "g (float[2,1,H,W] x) => (y) { y = Relu(x) }",
    "g (int64[N,S] x, bool[N,S] mask, float scale) => (y) { y = Where(mask, x, x) }",
    "g (float[] x) => (y) { y = Relu(x) }",
};

static bool is_small(QcShape shape) {
    double count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (double)MAX(shape.dims[axis], 1);
    return count <= MOST_ELEMENTS;
}

static void read_array(QcArchive *archive, int array) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcTensor) whole = qc_archive_read(archive, array, &error);
    if (!fuzz_succeeded(whole, &error) || whole->shape.rank == 0)
        return;
    int64_t first = whole->shape.dims[0] / 2, count = whole->shape.dims[0] - first;
    g_autoptr(QcTensor) rows = qc_archive_read_rows(archive, array, first, count, &error);
    g_autoptr(QcTensor) expected = qc_tensor_rows(whole, first, count);
    g_assert(!fuzz_succeeded(rows, &error) || qc_tensor_equal(rows, expected));
}

static void feed_model(const char *path, const QcGraph *graph) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcDataset) dataset = qc_dataset_open(&(QcDataSpec){(char *)path}, graph, NULL, &error);
    if (!fuzz_succeeded(dataset, &error))
        return;
    QcBatch batch = {0};
    fuzz_succeeded(qc_dataset_read(dataset, qc_dataset_count(dataset) / 2, 3, &batch, &error), &error);
    qc_frame_free(batch.inputs);
    g_autoptr(QcTensor) labels = NULL;
    fuzz_succeeded(qc_dataset_labels(dataset, NULL, NULL, &labels, &error), &error);
    g_assert(!labels || (int64_t)labels->count == qc_dataset_count(dataset));
}

static bool use_archive(const char *path) {
    static QcGraph *graphs[G_N_ELEMENTS(MODELS)];
    g_autoptr(GError) error = NULL;
    g_autoptr(QcArchive) archive = qc_archive_open(path, &error);
    if (!fuzz_succeeded(archive, &error))
        return false;
    for (int array = 0; array < qc_archive_count(archive); array++) {
        if (array == MOST_ARRAYS || !is_small(qc_archive_info(archive, array)->shape))
            return true;
        read_array(archive, array);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(MODELS); i++) {
        graphs[i] = graphs[i] ? graphs[i] : qc_onnx_parse_text(MODELS[i], NULL);
        feed_model(path, graphs[i]);
    }
    return true;
}

/* The format is told by content, and HDF5's parser is not ours. */
static bool is_hdf5(const uint8_t *bytes, size_t size) {
    return size >= 4 && memcmp(bytes, "\x89HDF", 4) == 0;
}

bool fuzz_numpy(const uint8_t *bytes, size_t size) {
    return !is_hdf5(bytes, size) && use_archive(fuzz_file("arrays.npz", bytes, size));
}

bool fuzz_safetensors(const uint8_t *bytes, size_t size) {
    return !is_hdf5(bytes, size) && use_archive(fuzz_file("arrays.safetensors", bytes, size));
}
