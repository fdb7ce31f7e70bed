#include "reports/store/dump.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reports/store/hdf5_file.h"
#include "reports/store/staging.h"

/* A name's batches so far: joined in one dataset, or apart in a group. Scalars join as lists of one. */
typedef struct {
    char *link;
    QcDtype dtype;
    QcShape shape; /* of the first batch */
    GArray *ends;  /* int64_t: the row at which each joined batch ends */
    guint apart;   /* the batches in the group */
} Entry;

struct QcDump {
    char *path, *partial;
    int lock; /* on the partial file, so that a stale one is reused and a live one is not */
    hid_t file;
    GPtrArray *entries;
    GHashTable *by_link;
};

static void free_entry(void *pointer) {
    Entry *entry = pointer;
    g_free(entry->link);
    g_array_unref(entry->ends);
    g_free(entry);
}

static bool check_replaceable(const char *path, GError **error) {
    struct stat status;
    if (lstat(path, &status) != 0 ||
        (S_ISREG(status.st_mode) && (status.st_size == 0 || qc_hdf5_is_kind(path, QC_HDF5_DUMP))))
        return true;
    return qc_fail_as(error, QC_ERROR_IO,
                      "%s is in the way, and is no dump that qcheck wrote; move it, or choose another --out",
                      path);
}

static bool create_partial(QcDump *dump, GError **error) {
    g_autofree char *folder = g_path_get_dirname(dump->path);
    g_autofree char *name = g_path_get_basename(dump->path);
    dump->partial = g_strdup_printf("%s/.%s.qcheck-partial", folder, name);
    if (g_mkdir_with_parents(folder, 0777) == 0)
        dump->lock = qc_lock_file(dump->partial, false);
    if (dump->lock < 0)
        return qc_fail_as(error, QC_ERROR_IO, "cannot write %s: %s; choose another --out", dump->path,
                          errno == EAGAIN ? "another run is writing it" : g_strerror(errno));
    dump->file = qc_hdf5_create(dump->partial, QC_HDF5_DUMP);
    return dump->file >= 0 || qc_hdf5_write_failed(error, dump->path);
}

QcDump *qc_dump_open(const char *path, GError **error) {
    g_autoptr(QcDump) dump = g_new(QcDump, 1);
    *dump = (QcDump){g_strdup(path),
                     NULL,
                     -1,
                     H5I_INVALID_HID,
                     g_ptr_array_new_with_free_func(free_entry),
                     g_hash_table_new(g_str_hash, g_str_equal)};
    return check_replaceable(path, error) && create_partial(dump, error) ? g_steal_pointer(&dump) : NULL;
}

static Entry *entry_of(QcDump *dump, const char *name, const QcTensor *tensor) {
    g_autofree char *link = qc_hdf5_encode(name);
    Entry *entry = g_hash_table_lookup(dump->by_link, link);
    if (entry)
        return entry;
    entry = g_new(Entry, 1);
    *entry = (Entry){g_steal_pointer(&link), tensor->dtype, tensor->shape,
                     g_array_new(FALSE, FALSE, sizeof(int64_t))};
    g_ptr_array_add(dump->entries, entry);
    g_hash_table_insert(dump->by_link, entry->link, entry);
    return entry;
}

static QcShape with_rows(QcShape shape, int64_t rows) {
    shape.rank = MAX(shape.rank, 1);
    shape.dims[0] = rows;
    return shape;
}

static int64_t rows_before(const Entry *entry, guint batch) {
    return batch ? g_array_index(entry->ends, int64_t, batch - 1) : 0;
}

static hid_t create_joined(hid_t file, const Entry *entry) {
    QcShape first = entry->shape.rank ? entry->shape : QC_SHAPE(64);
    hsize_t chunk[QC_MAX_RANK], limits[QC_MAX_RANK];
    qc_hdf5_chunk_shape(first, entry->dtype, chunk);
    for (int axis = 0; axis < first.rank; axis++)
        limits[axis] = axis == 0 || first.dims[axis] == 0 ? H5S_UNLIMITED : (hsize_t)first.dims[axis];
    g_auto(QcHandle) type = qc_hdf5_type(entry->dtype);
    g_auto(QcHandle) space = qc_hdf5_space(with_rows(first, 0), limits);
    g_auto(QcHandle) layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(layout, first.rank, chunk);
    return H5Dcreate2(file, entry->link, type, space, H5P_DEFAULT, layout, H5P_DEFAULT);
}

static bool transfer(hid_t dataset, int64_t first, const QcTensor *tensor, bool write) {
    g_auto(QcHandle) type = qc_hdf5_type(tensor->dtype);
    return tensor->count == 0 || qc_hdf5_transfer(dataset, type, first, tensor, write);
}

static bool join(hid_t file, Entry *entry, const QcTensor *tensor) {
    g_auto(QcHandle) dataset =
        entry->ends->len ? H5Dopen2(file, entry->link, H5P_DEFAULT) : create_joined(file, entry);
    int64_t first = rows_before(entry, entry->ends->len);
    int64_t end = first + (tensor->shape.rank ? tensor->shape.dims[0] : 1);
    hsize_t dims[QC_MAX_RANK] = {end};
    for (int axis = 1; axis < tensor->shape.rank; axis++)
        dims[axis] = tensor->shape.dims[axis];
    g_array_append_val(entry->ends, end);
    return H5Dset_extent(dataset, dims) >= 0 && transfer(dataset, first, tensor, true) &&
           qc_hdf5_close(&dataset);
}

static QcTensor *read_joined(hid_t dataset, const Entry *entry, guint batch) {
    int64_t first = rows_before(entry, batch), rows = rows_before(entry, batch + 1) - first;
    g_autoptr(QcTensor) tensor =
        qc_tensor_empty(entry->dtype, entry->shape.rank ? with_rows(entry->shape, rows) : QC_SCALAR);
    return transfer(dataset, first, tensor, false) ? g_steal_pointer(&tensor) : NULL;
}

static bool put_apart(hid_t file, Entry *entry, const QcTensor *tensor) {
    g_auto(QcHandle) group = qc_hdf5_group(file, entry->link);
    g_autofree char *link = g_strdup_printf("%u", entry->apart++);
    return qc_hdf5_put_tensor(group, link, tensor);
}

/* An open dataset outlives its link, which frees the name for the group. */
static bool take_apart(hid_t file, Entry *entry) {
    if (entry->ends->len == 0)
        return true;
    g_auto(QcHandle) dataset = H5Dopen2(file, entry->link, H5P_DEFAULT);
    bool moved = H5Ldelete(file, entry->link, H5P_DEFAULT) >= 0;
    for (guint batch = 0; moved && batch < entry->ends->len; batch++) {
        g_autoptr(QcTensor) tensor = read_joined(dataset, entry, batch);
        moved = tensor && put_apart(file, entry, tensor);
    }
    g_array_set_size(entry->ends, 0);
    return moved && qc_hdf5_close(&dataset);
}

static bool restore_lone_scalar(hid_t file, const Entry *entry) {
    if (entry->shape.rank != 0 || entry->ends->len != 1)
        return true;
    g_auto(QcHandle) dataset = H5Dopen2(file, entry->link, H5P_DEFAULT);
    g_autoptr(QcTensor) scalar = read_joined(dataset, entry, 0);
    return scalar && H5Ldelete(file, entry->link, H5P_DEFAULT) >= 0 &&
           qc_hdf5_put_tensor(file, entry->link, scalar) && qc_hdf5_close(&dataset);
}

/* After a failure the file is closed, so that nothing can commit it. */
static bool check_written(QcDump *dump, bool written, GError **error) {
    if (written)
        return true;
    qc_hdf5_write_failed(error, dump->path);
    qc_hdf5_close(&dump->file);
    return false;
}

bool qc_dump_append(QcDump *dump, const char *name, const QcTensor *given, GError **error) {
    g_autoptr(QcTensor) tensor = qc_tensor_cast(given, qc_dtype_common(given->dtype));
    Entry *entry = entry_of(dump, name, tensor);
    if (entry->apart || tensor->dtype != entry->dtype ||
        !qc_shape_equal_but_rows(tensor->shape, entry->shape))
        return check_written(dump, take_apart(dump->file, entry) && put_apart(dump->file, entry, tensor),
                             error);
    return check_written(dump, join(dump->file, entry, tensor), error);
}

bool qc_dump_commit(QcDump *dump, GError **error) {
    bool written = true;
    for (guint i = 0; written && i < dump->entries->len; i++)
        written = restore_lone_scalar(dump->file, dump->entries->pdata[i]);
    if (!check_written(dump, written && qc_hdf5_close(&dump->file), error) ||
        !check_replaceable(dump->path, error))
        return false;
    if (fsync(dump->lock) != 0 || rename(dump->partial, dump->path) != 0)
        return qc_hdf5_write_failed(error, dump->path);
    close(dump->lock);
    dump->lock = -1;
    return true;
}

void qc_dump_free(QcDump *dump) {
    if (!dump)
        return;
    qc_hdf5_close(&dump->file);
    if (dump->lock >= 0) {
        unlink(dump->partial);
        close(dump->lock);
    }
    g_hash_table_unref(dump->by_link);
    g_ptr_array_unref(dump->entries);
    g_free(dump->path);
    g_free(dump->partial);
    g_free(dump);
}
