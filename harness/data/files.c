#include "harness/data/files.h"

#include <errno.h>
#include <magic.h>
#include <string.h>
#include <sys/stat.h>

#include "harness/data/suggest.h"

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

GStrv qc_folder_names(const char *path, GError **error) {
    g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
    if (!folder) {
        qc_fail_as(error, QC_ERROR_IO, "%s: cannot read the folder: %s", path, g_strerror(errno));
        return NULL;
    }
    GPtrArray *names = g_ptr_array_new();
    for (const char *name; (name = g_dir_read_name(folder));)
        if (name[0] != '.' && !g_str_equal(name, "__MACOSX"))
            g_ptr_array_add(names, g_strdup(name));
    g_ptr_array_sort(names, compare_names);
    g_ptr_array_add(names, NULL);
    return (GStrv)g_ptr_array_free(names, FALSE);
}

bool qc_file_fail(const char *path, int code, GError **error) {
    if (code != ENOENT)
        return qc_fail_as(error, QC_ERROR_IO, "%s: cannot read it: %s", path, g_strerror(code));
    if (strchr(path, '*'))
        return qc_fail_as(error, QC_ERROR_IO, "%s: no such file or folder; name a folder, not a pattern",
                          path);
    g_autofree char *folder = g_path_get_dirname(path), *name = g_path_get_basename(path);
    g_auto(GStrv) neighbours = qc_folder_names(folder, NULL);
    const char *nearest = neighbours ? qc_suggest(name, (const char *const *)neighbours) : NULL;
    if (nearest && !g_str_equal(nearest, name))
        return qc_fail_as(error, QC_ERROR_IO, "%s: no such file or folder; did you mean '%s'?", path,
                          nearest);
    return qc_fail_as(error, QC_ERROR_IO, "%s: no such file or folder%s", path,
                      strchr(path, '\\') ? "; separate folders with /" : "");
}

FILE *qc_file_open(const char *path, uint64_t *size, GError **error) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        qc_fail(error, "%s: this is %s, where a regular file is needed", path,
                S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
        return NULL;
    }
    FILE *file = exists ? fopen(path, "rbe") : NULL;
    if (!file)
        qc_file_fail(path, errno, error);
    else if (size)
        *size = (uint64_t)status.st_size;
    return file;
}

static bool starts_with(const char *head, size_t size, const char *prefix) {
    return size >= strlen(prefix) && memcmp(head, prefix, strlen(prefix)) == 0;
}

const char *qc_file_stand_in(const char *head, size_t size) {
    if (size == 0)
        return "the file is empty; write or fetch it again";
    if (starts_with(head, size, "version https://git-lfs"))
        return "this is a Git LFS pointer, not the file itself; run `git lfs pull`";
    if (starts_with(head, size, "<!DOCTYPE") || starts_with(head, size, "<!doctype") ||
        starts_with(head, size, "<html"))
        return "this is a web page, not the file itself; download the raw file";
    if (starts_with(head, size, "\x1f\x8b\x08"))
        return "this is a gzip file; unpack it first";
    if (size >= 2 && (unsigned char)head[0] == 0x80 && head[1] >= 2 && head[1] <= 5)
        return "this is a Python pickle, such as a PyTorch .pt file; save the arrays with "
               "safetensors.torch.save_file or numpy.savez";
    return NULL;
}

bool qc_file_has_ending(const char *name, const char *endings) {
    const char *dot = strrchr(name, '.');
    for (size_t length = 0; dot && *endings; endings += length + (endings[length] == ' ')) {
        length = strcspn(endings, " ");
        if (g_ascii_strncasecmp(dot, endings, length) == 0 && dot[length] == '\0')
            return true;
    }
    return false;
}

static char *decode(const GString *bytes, gsize *length) {
    magic_t magic = magic_open(MAGIC_MIME_ENCODING | (MAGIC_NO_CHECK_BUILTIN & ~MAGIC_NO_CHECK_ENCODING));
    magic_setparam(magic, MAGIC_PARAM_ENCODING_MAX, &bytes->len);
    magic_load(magic, "/dev/null"); /* encodings need no database */
    const char *name = magic_buffer(magic, bytes->str, bytes->len);
    /* libmagic has three names for parts of Windows-1252, and calls one byte or none "binary". */
    if (!name || !g_str_has_prefix(name, "utf-"))
        name = g_strcmp0(name, "binary") ? "windows-1252" : "utf-8";
    char *text = g_convert(bytes->str, (gssize)bytes->len, "utf-8", name, NULL, length, NULL);
    magic_close(magic);
    return text;
}

char *qc_file_text(const char *path, size_t most_bytes, GError **error) {
    g_autoptr(FILE) file = fopen(path, "rbe");
    if (!file) {
        qc_file_fail(path, errno, error);
        return NULL;
    }
    g_autoptr(GString) bytes = g_string_new(NULL);
    char block[16384];
    while (bytes->len <= most_bytes && !feof(file) && !ferror(file))
        g_string_append_len(bytes, block, (gssize)fread(block, 1, sizeof block, file));
    if (ferror(file)) {
        qc_file_fail(path, errno, error);
        return NULL;
    }
    if (bytes->len > most_bytes) {
        qc_fail_as(error, QC_ERROR_LIMIT, "%s: the file is past the limit of %zu MiB", path,
                   most_bytes >> 20);
        return NULL;
    }
    const char *stand_in = bytes->len ? qc_file_stand_in(bytes->str, bytes->len) : NULL;
    gsize length = 0;
    g_autofree char *text = decode(bytes, &length);
    if (stand_in || !text || strlen(text) != length) {
        qc_fail(error, "%s: %s", path,
                stand_in ? stand_in : "this is not a text file; save it as UTF-8 text");
        return NULL;
    }
    return g_strdup(text + (g_str_has_prefix(text, "\ufeff") ? 3 : 0));
}

bool qc_same_file(const char *a, const char *b) {
    struct stat one, other;
    return a && b && stat(a, &one) == 0 && stat(b, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

enum { MOST_DEPTH = 8, MOST_FILES = 5000000 };

/* `visited` has the real paths of folders, against links that lead in a circle. */
static bool walk(const char *root, const char *within, int depth, GHashTable *visited, GPtrArray *files,
                 GError **error) {
    g_autofree char *folder = g_build_filename(root, within, NULL), *real = realpath(folder, NULL);
    if (real && !g_hash_table_add(visited, g_steal_pointer(&real)))
        return true;
    if (depth > MOST_DEPTH || files->len > MOST_FILES)
        return qc_fail_as(error, QC_ERROR_LIMIT, "%s: past the limit of %d levels of folders, or of %d files",
                          folder, MOST_DEPTH, MOST_FILES);
    g_auto(GStrv) names = qc_folder_names(folder, error);
    for (int i = 0; names && names[i]; i++) {
        g_autofree char *name = g_build_filename(within, names[i], NULL),
                        *path = g_build_filename(folder, names[i], NULL);
        if (!g_file_test(path, G_FILE_TEST_IS_DIR))
            g_ptr_array_add(files, g_steal_pointer(&name));
        else if (!walk(root, name, depth + 1, visited, files, error))
            return false;
    }
    return names != NULL;
}

GPtrArray *qc_folder_files(const char *path, GError **error) {
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return walk(path, "", 0, visited, files, error) ? g_steal_pointer(&files) : NULL;
}
