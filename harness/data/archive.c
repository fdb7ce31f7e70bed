/* Tells a file's format by its content, and reads rows whatever their order and byte order on disk. */
#include "harness/data/archive.h"

#include <inttypes.h>
#include <string.h>

#include "harness/data/dumps.h"
#include "harness/data/files.h"

enum { WINDOW_BYTES = 32 << 20 };

static void free_array(void *pointer) {
    QcArray *array = pointer;
    g_free(array->info.name);
    qc_stream_free(array->stream);
    qc_tensor_unref(array->window);
    g_free(array->file);
    g_free(array);
}

void qc_archive_free(QcArchive *archive) {
    if (!archive)
        return;
    if (archive->close)
        archive->close(archive);
    g_hash_table_unref(archive->indices);
    g_ptr_array_unref(archive->arrays);
    g_ptr_array_unref(archive->skipped);
    g_hash_table_unref(archive->skip_reasons);
    qc_stream_free(archive->stream);
    g_free(archive->path);
    g_free(archive);
}

QcArray *qc_archive_add(QcArchive *archive, const char *name, QcDtype dtype, QcShape shape, GError **error) {
    guint64 bytes = qc_dtype_size(dtype);
    bool fits = true;
    for (int axis = 0; axis < shape.rank; axis++)
        fits = fits && shape.dims[axis] >= 0 && g_uint64_checked_mul(&bytes, bytes, MAX(shape.dims[axis], 1));
    if (!fits || bytes > INT64_MAX / 2) {
        qc_fail_as(error, QC_ERROR_LIMIT, "the array '%s' claims the impossible shape %s", name,
                   qc_shape_text(shape).text);
        return NULL;
    }
    if (archive->arrays->len >= QC_MAX_ARRAYS) {
        qc_fail_as(error, QC_ERROR_LIMIT, "its arrays are past the limit of %d", QC_MAX_ARRAYS);
        return NULL;
    }
    if (qc_archive_find(archive, name) != QC_NONE) {
        qc_fail(error, "two arrays are called '%s'; give each its own name", name);
        return NULL;
    }
    QcArray *array = g_new0(QcArray, 1);
    array->info = (QcArrayInfo){g_strdup(name), dtype, shape};
    g_ptr_array_add(archive->arrays, array);
    g_hash_table_insert(archive->indices, array->info.name, GINT_TO_POINTER(archive->arrays->len));
    return array;
}

void qc_archive_skip(QcArchive *archive, const char *name, const char *why) {
    g_ptr_array_add(archive->skipped, *name ? g_strdup_printf("%s (%s)", name, why) : g_strdup(why));
    g_hash_table_insert(archive->skip_reasons, g_strdup(name), g_strdup(why));
}

static bool list_file(QcArchive *archive, GError **error) {
    char head[32] = "";
    size_t size = MIN(sizeof head, qc_stream_size(archive->stream));
    if (!qc_stream_read(archive->stream, 0, size, head, error))
        return false;
    if (memcmp(head, "\x93NUMPY", 6) == 0)
        return qc_npy_open(archive, error);
    if (memcmp(head, "PK\3\4", 4) == 0 || memcmp(head, "PK\5\6", 4) == 0)
        return qc_npz_open(archive, error);
    if (head[8] == '{' && memcmp(head + 4, "\0\0\0", 4) == 0)
        return qc_safetensors_open(archive, error);
    if (qc_file_stand_in(head, size))
        return qc_fail(error, "%s", qc_file_stand_in(head, size));
    if (memcmp(head, "\x89HDF", 4) == 0 || qc_file_has_ending(archive->path, ".h5 .hdf5 .mat"))
        return qc_hdf5_open(archive, error);
    if (qc_file_has_ending(archive->path, ".pb"))
        return qc_protos_open(archive, error);
    return qc_fail(error,
                   "its content is not .npy, .npz, .safetensors or HDF5; save the arrays with numpy.savez");
}

bool qc_archive_is_known(const char *path) {
    g_autoptr(QcArchive) archive = qc_archive_open(path, NULL);
    return archive != NULL;
}

QcArchive *qc_archive_open(const char *path, GError **error) {
    g_autoptr(QcArchive) archive = qc_archive_new(path);
    bool is_folder = g_file_test(path, G_FILE_TEST_IS_DIR);
    archive->stream = is_folder ? NULL : qc_stream_of_file(path, error);
    if (!is_folder && !archive->stream)
        return NULL;
    bool listed = !is_folder         ? list_file(archive, error)
                  : qc_is_dump(path) ? qc_npy_folder_open(archive, error)
                                     : qc_protos_open(archive, error);
    if (listed && archive->arrays->len == 0)
        listed = qc_fail(error, "it holds no array of numbers%s%s", archive->skipped->len ? ": " : "",
                         archive->skipped->len ? (const char *)archive->skipped->pdata[0] : "");
    if (listed)
        return g_steal_pointer(&archive);
    if (error && !g_str_has_prefix((*error)->message, path))
        g_prefix_error(error, "%s: ", path);
    return NULL;
}

int qc_archive_count(const QcArchive *archive) {
    return (int)archive->arrays->len;
}

const QcArrayInfo *qc_archive_info(const QcArchive *archive, int array) {
    g_assert(array >= 0 && array < qc_archive_count(archive));
    return &((const QcArray *)archive->arrays->pdata[array])->info;
}

int qc_archive_find(const QcArchive *archive, const char *name) {
    return GPOINTER_TO_INT(g_hash_table_lookup(archive->indices, name)) - 1;
}

const GPtrArray *qc_archive_skipped(const QcArchive *archive) {
    return archive->skipped;
}

static size_t stored_size(const QcArray *array) {
    return array->bfloat16 ? 2 : qc_dtype_size(array->info.dtype);
}

uint64_t qc_array_stored_bytes(const QcArray *array) {
    return qc_shape_product(array->info.shape, 0, array->info.shape.rank) * stored_size(array);
}

void qc_array_decode(const QcArray *array, QcTensor *rows) {
    uint8_t *bytes = rows->data;
    size_t size = stored_size(array);
    for (size_t i = 0; array->swapped && i < rows->count; i++)
        for (size_t low = i * size, high = low + size - 1; low < high; low++, high--) {
            uint8_t byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
    for (size_t i = rows->count; array->bfloat16 && i-- > 0;) { /* backwards, as it widens in place */
        uint16_t half = 0;
        memcpy(&half, bytes + 2 * i, sizeof half);
        uint32_t whole = (uint32_t)half << 16;
        memcpy(bytes + 4 * i, &whole, sizeof whole);
    }
    for (size_t i = 0; rows->dtype == QC_BOOL && i < rows->count; i++)
        bytes[i] = bytes[i] != 0;
}

/* In Fortran order a row is spread over the whole file, so one pass gathers many rows. */
static bool load_window(QcStream *stream, QcArray *array, int64_t first, int64_t least, GError **error) {
    QcShape shape = array->info.shape, reversed = {shape.rank};
    size_t size = stored_size(array), columns = qc_shape_product(shape, 1, shape.rank);
    int64_t total = shape.dims[0],
            count = MIN(MAX(least, (int64_t)(WINDOW_BYTES / (columns * size))), total - first);
    int order[QC_MAX_RANK];
    shape.dims[0] = count;
    for (int axis = 0; axis < shape.rank; axis++) {
        order[axis] = shape.rank - 1 - axis;
        reversed.dims[axis] = shape.dims[order[axis]];
    }
    g_clear_pointer(&array->window, qc_tensor_unref);
    g_autoptr(QcTensor) stored = qc_tensor_new(array->info.dtype, reversed, error);
    size_t runs = count == total ? 1 : columns, run_bytes = count * size * (columns / runs);
    for (size_t run = 0; stored && run < runs; run++)
        if (!qc_stream_read(stream, array->offset + (run * total + first) * size, run_bytes,
                            (char *)stored->data + run * run_bytes, error))
            return false;
    if (!stored)
        return false;
    qc_array_decode(array, stored);
    array->window = qc_tensor_transpose(stored, order);
    array->window_first = first;
    return true;
}

/* The `read` of the formats whose arrays are runs of bytes. */
static bool read_bytes(QcArchive *archive, QcArray *array, int64_t first, QcTensor *rows, GError **error) {
    g_autoptr(QcStream) own = array->file ? qc_stream_of_file(array->file, error) : NULL;
    QcStream *stream = array->file ? own : array->stream ? array->stream : archive->stream;
    if (!stream)
        return false;
    size_t row_bytes = qc_shape_product(rows->shape, 1, rows->shape.rank) * stored_size(array);
    if (!array->fortran || rows->shape.rank < 2) {
        if (!qc_stream_read(stream, array->offset + first * row_bytes, rows->count * stored_size(array),
                            rows->data, error))
            return false;
        qc_array_decode(array, rows);
        return true;
    }
    int64_t end = first + rows->shape.dims[0];
    bool held = array->window && first >= array->window_first &&
                end <= array->window_first + array->window->shape.dims[0];
    if (!held && !load_window(stream, array, first, end - first, error))
        return false;
    memcpy(rows->data, (char *)array->window->data + (first - array->window_first) * row_bytes,
           qc_tensor_bytes(rows));
    if (end == array->info.shape.dims[0])
        g_clear_pointer(&array->window, qc_tensor_unref);
    return true;
}

QcArchive *qc_archive_new(const char *path) {
    QcArchive *archive = g_new0(QcArchive, 1);
    archive->path = g_strdup(path);
    archive->arrays = g_ptr_array_new_with_free_func(free_array);
    archive->indices = g_hash_table_new(g_str_hash, g_str_equal);
    archive->skipped = g_ptr_array_new_with_free_func(g_free);
    archive->skip_reasons = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    archive->read = read_bytes;
    return archive;
}

static QcTensor *read_part(QcArchive *archive, int index, int64_t first, QcShape shape, GError **error) {
    QcArray *array = archive->arrays->pdata[index];
    g_autoptr(QcTensor) rows = qc_tensor_new(array->info.dtype, shape, error);
    if (rows && (rows->count == 0 || archive->read(archive, array, first, rows, error)))
        return g_steal_pointer(&rows);
    g_prefix_error(error, "%s: %s%s", archive->path, array->info.name, *array->info.name ? ": " : "");
    return NULL;
}

QcTensor *qc_archive_read(QcArchive *archive, int array, GError **error) {
    return read_part(archive, array, 0, qc_archive_info(archive, array)->shape, error);
}

QcTensor *qc_archive_read_rows(QcArchive *archive, int array, int64_t first, int64_t count, GError **error) {
    const QcArrayInfo *info = qc_archive_info(archive, array);
    QcShape shape = info->shape;
    if (shape.rank == 0 || first < 0 || count < 0 || count > shape.dims[0] - first) {
        qc_fail(error, "%s: the array '%s' of shape %s has no %" PRId64 " rows from row %" PRId64,
                archive->path, info->name, qc_shape_text(shape).text, count, first);
        return NULL;
    }
    shape.dims[0] = count;
    return read_part(archive, array, first, shape, error);
}
