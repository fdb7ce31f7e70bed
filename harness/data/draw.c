/* Each sample draws a lot from its own bytes, and the lowest lots win. */
#include <string.h>

#include "harness/data/dataset.h"

typedef struct {
    uint64_t lot;
    QcFrame *inputs; /* each with its sample axis first */
} Sample;

static void clear_sample(void *sample) {
    qc_frame_free(((Sample *)sample)->inputs);
}

static int by_lot(const void *a, const void *b) {
    uint64_t first = ((const Sample *)a)->lot, second = ((const Sample *)b)->lot;
    return (first > second) - (first < second);
}

static bool is_blank(const QcTensor *tensor) {
    size_t size = qc_dtype_size(tensor->dtype);
    return tensor->count == 0 ||
           memcmp(tensor->data, (const char *)tensor->data + size, qc_tensor_bytes(tensor) - size) == 0;
}

/* A sample of one repeated value shows little, so it comes last. */
static Sample cut_sample(const QcDataset *dataset, const QcFrame *batch, int64_t index) {
    const uint64_t SCRAMBLE = 2654435761;
    Sample sample = {0, qc_dataset_cut_sample(dataset, batch, index)};
    bool blank = true;
    for (int i = 0; i < batch->count; i++) {
        const QcTensor *own = sample.inputs->at[i];
        if (dataset->ports[i].sample_axis == QC_NONE)
            continue;
        g_autoptr(GBytes) bytes = g_bytes_new_static(own->data, qc_tensor_bytes(own));
        sample.lot = (uint32_t)((sample.lot + g_bytes_hash(bytes)) * SCRAMBLE);
        blank &= is_blank(own);
    }
    sample.lot |= (uint64_t)blank << 32;
    return sample;
}

static bool have_one_shape(const QcFrame *a, const QcFrame *b) {
    for (int i = 0; i < a->count; i++)
        if (!qc_shape_equal(a->at[i]->shape, b->at[i]->shape))
            return false;
    return true;
}

/* The winner, and those of the others that have its shape. A fixed batch is filled by repeating them. */
static QcFrame *join(const QcDataset *dataset, const GArray *drawn, int64_t most, GError **error) {
    const QcFrame *winner = g_array_index(drawn, Sample, 0).inputs;
    g_autoptr(GPtrArray) alike = g_ptr_array_new();
    for (guint s = 0; s < drawn->len && alike->len < most; s++)
        if (have_one_shape(winner, g_array_index(drawn, Sample, s).inputs))
            g_ptr_array_add(alike, g_array_index(drawn, Sample, s).inputs);
    int64_t rows = dataset->fixed_batch ? dataset->fixed_batch : alike->len;
    g_autofree QcTensor **parts = g_new(QcTensor *, rows);
    g_autoptr(QcFrame) batch = qc_frame_copy(winner);
    for (int i = 0; i < batch->count; i++) {
        if (dataset->ports[i].sample_axis == QC_NONE)
            continue;
        for (int64_t row = 0; row < rows; row++)
            parts[row] = ((const QcFrame *)alike->pdata[row % alike->len])->at[i];
        QcShape shape = winner->at[i]->shape;
        shape.dims[0] = rows;
        g_autoptr(QcTensor) joined = qc_tensor_join(parts, rows, shape, error);
        if (!joined)
            return NULL;
        qc_frame_take(batch, i, qc_move_axis(joined, 0, dataset->ports[i].sample_axis));
    }
    return g_steal_pointer(&batch);
}

QcFrame *qc_dataset_draw(QcDataset *dataset, int64_t wanted, GError **error) {
    g_autoptr(GArray) drawn = g_array_new(FALSE, FALSE, sizeof(Sample));
    g_array_set_clear_func(drawn, clear_sample);
    int64_t largest = 1; /* a model whose files hold one sample each may take no more at once */
    for (int64_t first = 0; first < dataset->count;) {
        QcBatch batch;
        if (!qc_dataset_read(dataset, first, wanted, &batch, error))
            return NULL;
        g_autoptr(QcFrame) inputs = batch.inputs;
        for (int64_t s = 0; s < batch.samples; s++) {
            Sample sample = cut_sample(dataset, inputs, s);
            g_array_append_val(drawn, sample);
        }
        g_array_sort(drawn, by_lot);
        g_array_set_size(drawn, MIN(drawn->len, wanted));
        largest = MAX(largest, batch.samples);
        first += batch.samples;
    }
    return join(dataset, drawn, largest, error);
}
