#include "harness/out_folder.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/environment.h"
#include "reports/staging.h"

#define LOCK ".qcheck-lock"
#define DRAFT ".qcheck-draft"
#define LIST ".qcheck-files" /* as sha256sum writes it */

enum { NAME_COLUMN = 64 + 2 };

struct QcOutFolder {
    char *path, *draft;
    GPtrArray *drafted; /* paths within the draft */
    GStrv listed;
    int lock;
    bool created;
};

static bool fail_at(GError **error, const char *action, const char *path) {
    return qc_fail_as(error, QC_ERROR_IO, "cannot %s %s: %s; fix that, or choose another --out", action, path,
                      g_strerror(errno));
}

static mode_t kind_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static char *list_line(const char *parent, const char *name) {
    g_autofree char *path = g_build_filename(parent, name, NULL);
    g_autofree char *sum = kind_of(path) == S_IFREG ? qc_file_sha256(path) : NULL;
    return sum ? g_strconcat(sum, "  ", name, NULL) : NULL;
}

static bool is_ours(const QcOutFolder *folder, const char *name) {
    g_autofree char *line = list_line(folder->path, name);
    return line && g_strv_contains((const char *const *)folder->listed, line);
}

static bool check_replaceable(const QcOutFolder *folder, const char *name, GError **error) {
    g_autofree char *path = g_build_filename(folder->path, name, NULL), *parent = g_path_get_dirname(path);
    bool blocked = strchr(name, '/') && kind_of(parent) && kind_of(parent) != S_IFDIR;
    if (blocked || (kind_of(path) && !is_ours(folder, name)))
        return qc_fail_as(
            error, QC_ERROR_IO,
            "%s is in the way, and qcheck did not write it, or it was edited since; move it, or "
            "choose another --out",
            blocked ? parent : path);
    return true;
}

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status, G_GNUC_UNUSED int type,
                        G_GNUC_UNUSED struct FTW *place) {
    return remove(path);
}

void qc_out_folder_discard(QcOutFolder *folder) {
    nftw(folder->draft, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    g_ptr_array_set_size(folder->drafted, 0);
}

QcOutFolder *qc_out_folder_open(const char *path, const char *const *names, GError **error) {
    g_autoptr(QcOutFolder) folder = g_new(QcOutFolder, 1);
    *folder = (QcOutFolder){g_strdup(path), g_build_filename(path, DRAFT, NULL),
                            g_ptr_array_new_with_free_func(g_free), .lock = -1, .created = !kind_of(path)};
    g_autofree char *lock = g_build_filename(path, LOCK, NULL), *list = g_build_filename(path, LIST, NULL);
    if (g_mkdir_with_parents(path, 0777) != 0 || (folder->lock = qc_lock_file(lock, false)) < 0) {
        if (errno == EAGAIN)
            qc_fail_as(error, QC_ERROR_IO,
                       "another run is writing to %s; wait for it, or choose another --out", path);
        else
            fail_at(error, "write in", path);
        return NULL;
    }
    g_autofree char *text = NULL;
    if (kind_of(list) == S_IFREG)
        g_file_get_contents(list, &text, NULL, NULL);
    folder->listed = g_strsplit(text ? text : "", "\n", -1);
    for (; *names; names++)
        if (!check_replaceable(folder, *names, error))
            return NULL;
    qc_out_folder_discard(folder);
    return g_steal_pointer(&folder);
}

const char *qc_out_folder_draft(const QcOutFolder *folder) {
    return folder->draft;
}

const char *qc_out_folder_add(QcOutFolder *folder, const char *name) {
    char *path = g_build_filename(folder->draft, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    g_mkdir_with_parents(parent, 0777); /* a failure shows when the file is written */
    g_ptr_array_add(folder->drafted, path);
    return path;
}

static bool write_text(const char *path, const char *text, GError **error) {
    g_autoptr(GError) problem = NULL;
    return g_file_set_contents_full(path, text, -1,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0666,
                                    &problem) ||
           qc_fail_as(error, QC_ERROR_IO, "cannot write %s: %s", path, problem->message);
}

bool qc_out_folder_write(QcOutFolder *folder, const char *name, const char *text, GError **error) {
    return write_text(qc_out_folder_add(folder, name), text, error);
}

static const char *drafted_name(const QcOutFolder *folder, guint index) {
    return (const char *)folder->drafted->pdata[index] + strlen(folder->draft) + 1;
}

static bool remove_old_set(const QcOutFolder *folder, GError **error) {
    for (GStrv line = folder->listed; *line; line++) {
        const char *name = *line + MIN(strlen(*line), (size_t)NAME_COLUMN);
        if (strstr(name, "..") || !is_ours(folder, name))
            continue;
        g_autofree char *path = g_build_filename(folder->path, name, NULL),
                        *parent = g_path_get_dirname(path);
        if (unlink(path) != 0)
            return fail_at(error, "remove", path);
        if (strchr(name, '/'))
            rmdir(parent); /* only an empty one goes */
    }
    return true;
}

/* The list changes while neither set is there, so an interruption leaves no file that it lacks. */
bool qc_out_folder_commit(QcOutFolder *folder, GError **error) {
    g_autoptr(GString) lines = g_string_new(NULL);
    g_autofree char *list = g_build_filename(folder->path, LIST, NULL);
    for (guint i = 0; i < folder->drafted->len; i++) {
        g_autofree char *line = list_line(folder->draft, drafted_name(folder, i));
        if (!line)
            return fail_at(error, "read back", folder->drafted->pdata[i]);
        if (!check_replaceable(folder, drafted_name(folder, i), error))
            return false;
        g_string_append_printf(lines, "%s\n", line);
    }
    if (!remove_old_set(folder, error) || !write_text(list, lines->str, error))
        return false;
    for (guint i = 0; i < folder->drafted->len; i++) {
        g_autofree char *path = g_build_filename(folder->path, drafted_name(folder, i), NULL);
        g_autofree char *parent = g_path_get_dirname(path);
        if (g_mkdir_with_parents(parent, 0777) != 0 || rename(folder->drafted->pdata[i], path) != 0)
            return fail_at(error, "write", path);
    }
    return true;
}

void qc_out_folder_free(QcOutFolder *folder) {
    if (!folder)
        return;
    if (folder->lock >= 0) {
        g_autofree char *lock = g_build_filename(folder->path, LOCK, NULL);
        qc_out_folder_discard(folder);
        unlink(lock);
        close(folder->lock);
        if (folder->created)
            rmdir(folder->path);
    }
    g_ptr_array_unref(folder->drafted);
    g_strfreev(folder->listed);
    g_free(folder->draft);
    g_free(folder->path);
    g_free(folder);
}
