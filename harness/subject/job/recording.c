#include "harness/subject/job/recording.h"

#include <string.h>

#include "quantized/import.h"
#include "reports/store/hdf5_file.h"

static const char SET_PREFIX[] = "test_data_set_";

struct QcRecording {
    char *place;
    QcArchive *archive;
    GPtrArray *dump;     /* in its place, of QcDumped */
    GHashTable *tensors; /* by name, when there is neither */
    GHashTable *turned;  /* may be NULL */
    GPtrArray *names;
    GPtrArray *sets; /* "test_data_set_N/" for each batch, in order; empty if one set holds all samples */
};

QcRecording *qc_recording_new(void) {
    QcRecording *recording = g_new0(QcRecording, 1);
    recording->tensors =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)qc_tensor_unref);
    recording->names = g_ptr_array_new_with_free_func(g_free);
    recording->sets = g_ptr_array_new_with_free_func(g_free);
    return recording;
}

static void list_array(QcRecording *recording, const char *name) {
    GPtrArray *sets = recording->sets;
    const char *slash = g_str_has_prefix(name, SET_PREFIX) ? strchr(name, '/') : NULL;
    if (slash && (sets->len == 0 || !g_str_has_prefix(name, sets->pdata[sets->len - 1])))
        g_ptr_array_add(sets, g_strndup(name, slash + 1 - name));
    if (sets->len <= 1)
        g_ptr_array_add(recording->names, g_strdup(slash ? slash + 1 : name));
}

static GPtrArray *list_dump(const char *path, const QcGraph *model, const QcGraph *candidate,
                            GError **error) {
    const char *sole = model->n_outputs == 1 ? model->values[model->outputs[0]]->name : NULL;
    const QcGraph *graphs[] = {model, candidate, NULL};
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (const QcGraph **graph = graphs; *graph; graph++)
        for (int id = 0; id < (*graph)->n_values; id++)
            if (!(*graph)->values[id]->constant)
                g_ptr_array_add(names, (void *)(*graph)->values[id]->name);
    return qc_dump_list(path, names, sole, error);
}

QcRecording *qc_recording_open(const char *path, const QcGraph *model, const QcGraph *candidate,
                               GError **error) {
    bool is_dump = qc_is_dump(path);
    GPtrArray *dump = is_dump ? list_dump(path, model, candidate, error) : NULL;
    QcArchive *archive = is_dump ? NULL : qc_archive_open(path, error);
    if (!archive && !dump)
        return NULL;
    QcRecording *recording = qc_recording_new();
    recording->place = g_strdup(path);
    recording->archive = archive;
    recording->dump = dump;
    for (int i = 0; archive && i < qc_archive_count(archive); i++)
        list_array(recording, qc_archive_info(archive, i)->name);
    for (guint i = 0; dump && i < dump->len; i++)
        g_ptr_array_add(recording->names, g_strdup(((const QcDumped *)dump->pdata[i])->tensor));
    return recording;
}

void qc_recording_add(QcRecording *recording, const char *name, const QcTensor *tensor) {
    if (g_hash_table_insert(recording->tensors, g_strdup(name), qc_tensor_ref(tensor)))
        g_ptr_array_add(recording->names, g_strdup(name));
}

void qc_recording_free(QcRecording *recording) {
    if (!recording)
        return;
    g_clear_pointer(&recording->archive, qc_archive_free);
    g_clear_pointer(&recording->dump, g_ptr_array_unref);
    g_clear_pointer(&recording->turned, g_hash_table_unref);
    g_hash_table_unref(recording->tensors);
    g_ptr_array_unref(recording->names);
    g_ptr_array_unref(recording->sets);
    g_free(recording->place);
    g_free(recording);
}

const char *qc_recording_place(const QcRecording *recording) {
    return recording->place ? recording->place : "the recording";
}

const GPtrArray *qc_recording_names(const QcRecording *recording) {
    return recording->names;
}

static QcShape shape_of(const QcRecording *recording, const char *name) {
    if (recording->archive)
        return qc_archive_info(recording->archive, qc_archive_find(recording->archive, name))->shape;
    return ((const QcTensor *)g_hash_table_lookup(recording->tensors, name))->shape;
}

int64_t qc_recording_batch(const QcRecording *recording, int64_t samples) {
    int64_t files = recording->dump ? ((const QcDumped *)recording->dump->pdata[0])->files->len : 0;
    return files > 1 && samples % files == 0 ? samples / files : 0;
}

bool qc_recording_splits(const QcRecording *recording, int64_t samples) {
    for (guint i = 0; recording->dump && i < recording->dump->len; i++)
        if (!qc_dumped_splits(recording->dump->pdata[i], samples))
            return false;
    for (guint i = 0; !recording->dump && recording->sets->len == 0 && i < recording->names->len; i++) {
        QcShape shape = shape_of(recording, recording->names->pdata[i]);
        if (shape.rank == 0 || shape.dims[0] != samples)
            return false;
    }
    return true;
}

static QcTensor *read_from_set(QcRecording *recording, const char *name, int64_t batch, GError **error) {
    g_autofree char *path =
        batch < recording->sets->len ? g_strconcat(recording->sets->pdata[batch], name, NULL) : NULL;
    int array = path ? qc_archive_find(recording->archive, path) : QC_NONE;
    if (array != QC_NONE)
        return qc_archive_read(recording->archive, array, error);
    qc_fail(error, "%s: '%s' is missing for set %d of the inputs; record the same tensors for every set",
            recording->place, name, (int)batch);
    return NULL;
}

static QcTensor *read_part(QcRecording *recording, const char *name, QcRecordedPart part, GError **error) {
    int64_t first = part.first, count = part.count, total = part.total;
    if (recording->sets->len > 0)
        return read_from_set(recording, name, part.batch, error);
    QcShape shape = shape_of(recording, name);
    bool whole = count == total || shape.rank == 0 || shape.dims[0] % total != 0;
    int64_t rows = whole ? 0 : shape.dims[0] / total;
    if (!recording->archive) {
        const QcTensor *tensor = g_hash_table_lookup(recording->tensors, name);
        return whole ? qc_tensor_ref(tensor) : qc_tensor_rows(tensor, first * rows, count * rows);
    }
    int array = qc_archive_find(recording->archive, name);
    return whole ? qc_archive_read(recording->archive, array, error)
                 : qc_archive_read_rows(recording->archive, array, first * rows, count * rows, error);
}

void qc_recording_turn(QcRecording *recording, GHashTable *turned) {
    g_clear_pointer(&recording->turned, g_hash_table_unref);
    recording->turned = g_hash_table_ref(turned);
}

/* In HDF5 the tensor "/a/b" is the path "a/b", or "%2Fa%2Fb". */
static const QcAxisOrder *order_of(const QcRecording *recording, const char *name) {
    g_autofree char *rooted = g_strconcat("/", name, NULL), *decoded = qc_hdf5_decode(name);
    const char *spellings[] = {name, rooted, decoded};
    const QcAxisOrder *order = NULL;
    for (size_t i = 0; recording->turned && !order && i < G_N_ELEMENTS(spellings); i++)
        order = g_hash_table_lookup(recording->turned, spellings[i]);
    return order;
}

QcTensor *qc_recording_read(QcRecording *recording, const char *name, QcRecordedPart wanted, GError **error) {
    const QcAxisOrder *order = order_of(recording, name);
    QcShape computed = wanted.shape;
    for (int axis = 0; order && order->rank == computed.rank && axis < order->rank; axis++)
        wanted.shape.dims[order->axes[axis]] = computed.dims[axis];
    g_autoptr(QcTensor) part = recording->dump
                                   ? qc_dumped_read(qc_dump_find(recording->dump, name), &wanted, error)
                                   : read_part(recording, name, wanted, error);
    return part && order && order->rank == part->shape.rank ? qc_tensor_transpose(part, order->axes)
                                                            : g_steal_pointer(&part);
}
