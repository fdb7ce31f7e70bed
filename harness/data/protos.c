/* ONNX's test data: a TensorProto file, a folder of them, or a folder of test_data_set_N folders. */
#include <string.h>

#include "harness/data/archive.h"
#include "harness/data/files.h"
#include "reference/onnx.h"

/* Shorter names first, which puts input_2 before input_10. */
static int compare_numbered(const void *a, const void *b) {
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    return strlen(first) != strlen(second) ? (int)strlen(first) - (int)strlen(second) : strcmp(first, second);
}

GStrv qc_test_set_names(const char *folder) {
    g_auto(GStrv) names = qc_folder_names(folder, NULL);
    GPtrArray *sets = g_ptr_array_new();
    for (int i = 0; names && names[i]; i++) {
        if (!g_str_has_prefix(names[i], "test_data_set_"))
            continue;
        g_autofree char *path = g_build_filename(folder, names[i], NULL);
        if (g_file_test(path, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(sets, g_strdup(names[i]));
    }
    g_ptr_array_sort(sets, compare_numbered);
    g_ptr_array_add(sets, NULL);
    return (GStrv)g_ptr_array_free(sets, FALSE);
}

static bool read_rows(QcArchive *archive, QcArray *array, int64_t first, QcTensor *rows, GError **error) {
    (void)archive;
    if (!array->window)
        array->window = qc_onnx_load_tensor(array->file, NULL, error);
    const QcTensor *whole = array->window;
    if (!whole)
        return false;
    if (whole->dtype != array->info.dtype || !qc_shape_equal(whole->shape, array->info.shape))
        return qc_fail(error, "the file changed during the run");
    size_t before = first * qc_shape_product(rows->shape, 1, rows->shape.rank);
    memcpy(rows->data, (const char *)whole->data + before * qc_dtype_size(rows->dtype),
           qc_tensor_bytes(rows));
    if (before + rows->count == whole->count)
        g_clear_pointer(&array->window, qc_tensor_unref);
    return true;
}

static bool list_tensor(QcArchive *archive, const char *path, const char *set, GError **error) {
    g_autoptr(FILE) regular = qc_file_open(path, NULL, error);
    g_autofree char *own = NULL, *stem = g_path_get_basename(path);
    g_autoptr(QcTensor) tensor = regular ? qc_onnx_load_tensor(path, &own, error) : NULL;
    if (!tensor)
        return false;
    stem[strlen(stem) - strlen(".pb")] = '\0';
    g_autofree char *name = g_strconcat(set, *set ? "/" : "", own && *own ? own : stem, NULL);
    QcArray *array = qc_archive_add(archive, name, tensor->dtype, tensor->shape, error);
    if (array)
        array->file = g_strdup(path);
    return array != NULL;
}

static bool list_folder(QcArchive *archive, const char *set, GError **error) {
    g_autofree char *folder = g_build_filename(archive->path, set, NULL);
    g_auto(GStrv) names = qc_folder_names(folder, error);
    if (!names)
        return false;
    qsort(names, g_strv_length(names), sizeof *names, compare_numbered);
    for (int i = 0; names[i]; i++) {
        g_autofree char *path = g_build_filename(folder, names[i], NULL);
        if (qc_file_has_ending(path, ".pb") && !list_tensor(archive, path, set, error))
            return false;
    }
    return true;
}

bool qc_protos_open(QcArchive *archive, GError **error) {
    archive->read = read_rows;
    if (archive->stream)
        return list_tensor(archive, archive->path, "", error);
    g_auto(GStrv) sets = qc_test_set_names(archive->path);
    for (int i = 0; sets[i]; i++)
        if (!list_folder(archive, sets[i], error))
            return false;
    if (!sets[0] && !list_folder(archive, "", error))
        return false;
    return archive->arrays->len > 0 ||
           qc_fail(error,
                   "the folder holds no .pb or .npy tensors; name an .npy, .npz, .safetensors or HDF5 file");
}
