/* Reads a tensor whose bytes lie in another file. A model must not be able to read just any file, so the data
 * is inside the model's folder or, if the model is a symbolic link, right beside the file that it leads to.
 * Download caches link both into one folder. Folders below that one do not count, or a link to a model in a
 * home folder would lay all of it open. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reference/onnx/model.h"

void qc_external_set(QcExternal *external, const char *key, const char *value) {
    if (g_strcmp0(key, "location") == 0)
        external->location = value;
    else if (g_strcmp0(key, "offset") == 0)
        external->offset = value;
    else if (g_strcmp0(key, "length") == 0)
        external->length = value;
}

static bool is_inside(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static bool are_neighbours(const char *a, const char *b) {
    g_autofree char *folder_of_a = g_path_get_dirname(a), *folder_of_b = g_path_get_dirname(b);
    return strcmp(folder_of_a, folder_of_b) == 0;
}

/* The real path of `location`, as seen from the folder of `model`; or NULL and errno. */
static char *resolve_beside(const char *model, const char *location) {
    g_autofree char *folder = g_path_get_dirname(model), *named = g_build_filename(folder, location, NULL);
    return realpath(named, NULL);
}

static bool fail_to_open(const char *location, GError **error) {
    return qc_fail_as(error, QC_ERROR_IO,
                      "cannot open its external data '%s': %s; keep that file beside the model", location,
                      g_strerror(errno));
}

static bool open_data(const char *model, const char *location, char **found, int *file, GError **error) {
    g_autofree char *folder = g_path_get_dirname(model), *root = realpath(folder, NULL);
    g_autofree char *named = g_canonicalize_filename(location, root ? root : "/");
    if (!root || g_path_is_absolute(location) || !is_inside(named, root))
        return qc_fail(error,
                       "its external data '%s' lies outside the model's folder; save the model again with "
                       "its data beside it",
                       location);
    g_autofree char *real_model = realpath(model, NULL), *data = resolve_beside(model, location);
    if (!data && real_model)
        data = resolve_beside(real_model, location);
    if (!data)
        return fail_to_open(location, error);
    if (!is_inside(data, root) && !(real_model && are_neighbours(data, real_model)))
        return qc_fail(error,
                       "a symbolic link leads its external data '%s' outside the model's folder, to %s; if "
                       "that file is meant, copy it and the model into one folder with `cp -L`",
                       location, data);
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    *file = open(data, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *found = g_steal_pointer(&data);
    return *file >= 0 || fail_to_open(location, error);
}

static bool parse_count(const char *text, const char *what, guint64 *count, GError **error) {
    return !text || g_ascii_string_to_unsigned(text, 10, 0, INT64_MAX, count, NULL) ||
           qc_fail(error, "the %s of its external data is '%s', which is no number of bytes", what, text);
}

static bool read_from(int file, const char *found, QcExternal external, QcDtype dtype, QcShape shape,
                      QcTensor **tensor, GError **error) {
    size_t bytes = qc_dtype_bytes(dtype, qc_claimed_count(dtype, shape));
    if (bytes == 0 && !(*tensor = qc_tensor_new(dtype, shape, error)))
        return false;
    guint64 offset = 0, length = bytes;
    if (!parse_count(external.offset, "offset", &offset, error) ||
        !parse_count(external.length, "length", &length, error))
        return false;
    if (length != bytes && length != 0) /* runtimes read 0 as not stated */
        return qc_fail(error, "its external data has %" G_GUINT64_FORMAT " bytes, and its shape needs %zu",
                       length, bytes);
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
        return qc_fail(error, "its external data '%s' is not a regular file", external.location);
    char head[24] = "";
    if (pread(file, head, sizeof head - 1, 0) > 0 && strcmp(head, "version https://git-lfs") == 0)
        return qc_fail(error, "its external data '%s' is a Git LFS pointer; run `git lfs pull`",
                       external.location);
    if (offset + bytes > (guint64)status.st_size)
        return qc_fail(error, "its external data '%s' is cut short; copy or download it again",
                       external.location);
    return bytes == 0 || (*tensor = qc_tensor_of_file(file, found, offset, dtype, shape, error));
}

QcTensor *qc_external_read(QcExternal external, const char *path, QcDtype dtype, QcShape shape,
                           GError **error) {
    if (!external.location || !path) {
        qc_fail(error, "its data is external, %s",
                path ? "with no location" : "and the model has no folder; load it from a file");
        return NULL;
    }
    g_autoptr(QcTensor) tensor = NULL;
    g_autofree char *found = NULL;
    int file = -1;
    if (!open_data(path, external.location, &found, &file, error))
        return NULL;
    bool filled = read_from(file, found, external, dtype, shape, &tensor, error);
    close(file);
    return filled ? g_steal_pointer(&tensor) : NULL;
}
