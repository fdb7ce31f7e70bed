#include "harness/api/batches.h"

struct QcBatches {
    GPtrArray *names;    /* in the order of their first batches */
    GHashTable *by_name; /* arrays of QcTensor */
};

QcBatches *qc_batches_new(void) {
    QcBatches *batches = g_new(QcBatches, 1);
    batches->names = g_ptr_array_new_with_free_func(g_free);
    batches->by_name =
        g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)g_ptr_array_unref);
    return batches;
}

void qc_batches_free(QcBatches *batches) {
    if (!batches)
        return;
    g_hash_table_unref(batches->by_name);
    g_ptr_array_unref(batches->names);
    g_free(batches);
}

bool qc_batches_add(QcBatches *batches, const char *name, const QcTensor *batch, GError **error) {
    GPtrArray *parts = g_hash_table_lookup(batches->by_name, name);
    const QcTensor *first = parts ? parts->pdata[0] : NULL;
    if (first && (first->dtype != batch->dtype || batch->shape.rank == 0 ||
                  !qc_shape_equal_but_rows(first->shape, batch->shape)))
        return qc_fail(error,
                       "'%s': a batch of %s%s cannot follow one of %s%s; only the first axis may differ",
                       name, qc_format(batch->dtype)->name, qc_shape_text(batch->shape).text,
                       qc_format(first->dtype)->name, qc_shape_text(first->shape).text);
    if (!parts) {
        char *key = g_strdup(name);
        parts = g_ptr_array_new_with_free_func((GDestroyNotify)qc_tensor_unref);
        g_ptr_array_add(batches->names, key);
        g_hash_table_insert(batches->by_name, key, parts);
    }
    g_ptr_array_add(parts, qc_tensor_ref(batch));
    return true;
}

static QcTensor *join(const QcBatches *batches, const char *name, GError **error) {
    const GPtrArray *parts = g_hash_table_lookup(batches->by_name, name);
    const QcTensor *first = parts->pdata[0];
    if (parts->len == 1)
        return qc_tensor_ref(first);
    QcShape shape = first->shape;
    for (guint i = 1; i < parts->len; i++)
        shape.dims[0] += ((const QcTensor *)parts->pdata[i])->shape.dims[0];
    return qc_tensor_join((QcTensor **)parts->pdata, parts->len, shape, error);
}

QcDataset *qc_batches_dataset(const QcBatches *batches, const QcGraph *model, GError **error) {
    g_autoptr(QcFrame) inputs = qc_frame_new(model->n_inputs);
    for (guint n = 0; n < batches->names->len; n++) {
        const char *name = batches->names->pdata[n];
        int index = qc_ids_find(model->inputs, model->n_inputs, qc_graph_find_value(model, name));
        if (index == QC_NONE) {
            qc_fail(error, "a batch is given for '%s', and the model has no such input", name);
            return NULL;
        }
        if (!(inputs->at[index] = join(batches, name, error)))
            return NULL;
    }
    return qc_dataset_of_tensors(inputs, model, error);
}

QcRecording *qc_batches_recording(const QcBatches *batches, GError **error) {
    QcRecording *recording = qc_recording_new();
    for (guint n = 0; n < batches->names->len; n++) {
        g_autoptr(QcTensor) whole = join(batches, batches->names->pdata[n], error);
        if (!whole) {
            qc_recording_free(recording);
            return NULL;
        }
        qc_recording_add(recording, batches->names->pdata[n], whole);
    }
    return recording;
}
