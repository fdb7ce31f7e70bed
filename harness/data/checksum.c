/* Each sample has a digest, and their sum does not depend on their order or on how they are batched. */
#include "reports/store/checksum.h"

#include <inttypes.h>

#include "harness/data/dataset.h"

enum { READ_AT_ONCE = 16 };

static void add_digest(uint64_t sum[QC_DIGEST_WORDS], const char *text) {
    uint64_t words[QC_DIGEST_WORDS];
    qc_digest(text, strlen(text), words);
    for (int i = 0; i < QC_DIGEST_WORDS; i++)
        sum[i] += words[i];
}

static void add_sample(const QcDataset *dataset, const QcFrame *batch, int64_t index, uint64_t *sum) {
    g_autoptr(QcFrame) sample = qc_dataset_cut_sample(dataset, batch, index);
    g_autoptr(GString) text = g_string_new(NULL);
    for (int i = 0; i < sample->count; i++) {
        g_autofree char *bytes = qc_bytes_sha256(sample->at[i]->data, qc_tensor_bytes(sample->at[i]));
        if (sample->at[i]->count > 0)
            g_string_append_printf(text, "%s %s\n", qc_shape_text(sample->at[i]->shape).text, bytes);
    }
    add_digest(sum, text->str);
}

char *qc_dataset_checksum(QcDataset *dataset) {
    uint64_t sum[QC_DIGEST_WORDS] = {0};
    /* Images count by their files, as two versions of a decoder may round differently. */
    bool by_file = dataset->files && !dataset->archive;
    for (int64_t i = dataset->first; by_file && i < dataset->first + dataset->count; i++) {
        g_autofree char *path = qc_image_path(dataset, i), *bytes = qc_file_sha256(path);
        if (!bytes)
            return NULL;
        add_digest(sum, bytes);
    }
    QcBatch batch;
    for (int64_t first = 0; !by_file && first < dataset->count; first += batch.samples) {
        if (!qc_dataset_read(dataset, first, READ_AT_ONCE, &batch, NULL))
            return NULL;
        for (int64_t s = 0; s < batch.samples; s++)
            add_sample(dataset, batch.inputs, s, sum);
        qc_frame_free(batch.inputs);
    }
    return qc_bytes_sha256(sum, sizeof sum);
}
