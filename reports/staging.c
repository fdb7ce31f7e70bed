/* A set is written in a hidden folder, whose name tells how far it got. Renaming it from WRITING to READY
 * commits it: before that the next writer discards it, and after that the next writer finishes moving it in.
 * The old set goes while it is READY, and the new one arrives while it is MOVING. */
#include "reports/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reports/hdf5_file.h"

#define LOCK ".qcheck-lock"
#define WRITING ".qcheck-writing"
#define READY ".qcheck-ready"
#define MOVING ".qcheck-moving"

struct QcStaging {
    char *folder;
    GStrv names;
    int lock;
    bool created; /* the folder did not exist */
};

static bool fail_at(GError **error, const char *action, const char *path) {
    return qc_fail_as(error, QC_ERROR_IO, "cannot %s %s: %s; fix that, or choose another --out", action, path,
                      g_strerror(errno));
}

static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

int qc_lock_file(const char *path, bool wait) {
    for (;;) {
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
        if (file < 0)
            return -1;
        struct flock whole = {.l_type = F_WRLCK};
        /* Any other failure means a file system without locks, which is no reason to refuse it. */
        if (fcntl(file, wait ? F_OFD_SETLKW : F_OFD_SETLK, &whole) != 0 &&
            (errno == EAGAIN || errno == EACCES || errno == EINTR)) {
            close(file);
            errno = EAGAIN;
            return -1;
        }
        struct stat held, named;
        if (fstat(file, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino)
            return file;
        close(file); /* its last holder removed it meanwhile */
    }
}

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status, G_GNUC_UNUSED int type,
                        G_GNUC_UNUSED struct FTW *place) {
    return remove(path);
}

static void remove_stage(const QcStaging *staging, const char *stage) {
    g_autofree char *path = g_build_filename(staging->folder, stage, NULL);
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static bool is_ours(const char *path) {
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    if (g_str_has_suffix(path, ".h5"))
        return qc_hdf5_is_kind(path, QC_HDF5_LOG);
    char start[512];
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    ssize_t length = read(file, start, sizeof start);
    close(file);
    return length > 0 && memmem(start, length, QC_SIGNATURE, strlen(QC_SIGNATURE));
}

static bool check_replaceable(const QcStaging *staging, GError **error) {
    for (GStrv name = staging->names; *name; name++) {
        g_autofree char *path = g_build_filename(staging->folder, *name, NULL);
        g_autofree char *parent = g_path_get_dirname(path);
        bool blocked = exists(parent) && !g_file_test(parent, G_FILE_TEST_IS_DIR);
        if (blocked || (exists(path) && !is_ours(path)))
            return qc_fail_as(
                error, QC_ERROR_IO,
                "%s is in the way, and qcheck did not write it; move it, or choose another --out",
                blocked ? parent : path);
        if (exists(parent) && access(parent, W_OK | X_OK) != 0)
            return fail_at(error, "write in", parent);
    }
    return true;
}

static bool advance(const QcStaging *staging, const char *from, const char *to, GError **error) {
    g_autofree char *old_path = g_build_filename(staging->folder, from, NULL);
    g_autofree char *new_path = g_build_filename(staging->folder, to, NULL);
    return rename(old_path, new_path) == 0 || fail_at(error, "rename", old_path);
}

static bool remove_old_set(const QcStaging *staging, GError **error) {
    for (GStrv name = staging->names; *name; name++) {
        g_autofree char *path = g_build_filename(staging->folder, *name, NULL);
        if (is_ours(path) && unlink(path) != 0)
            return fail_at(error, "remove", path);
    }
    return true;
}

static bool move_new_set(const QcStaging *staging, GError **error) {
    for (guint i = g_strv_length(staging->names); i-- > 0;) {
        g_autofree char *from = g_build_filename(staging->folder, MOVING, staging->names[i], NULL);
        g_autofree char *to = g_build_filename(staging->folder, staging->names[i], NULL);
        g_autofree char *parent = g_path_get_dirname(to);
        if (exists(from) && (g_mkdir_with_parents(parent, 0777) != 0 || rename(from, to) != 0))
            return fail_at(error, "write", to);
    }
    remove_stage(staging, MOVING);
    return true;
}

static bool finish_commit(const QcStaging *staging, GError **error) {
    g_autofree char *ready = g_build_filename(staging->folder, READY, NULL);
    if (exists(ready) && !(remove_old_set(staging, error) && advance(staging, READY, MOVING, error)))
        return false;
    return move_new_set(staging, error);
}

static bool take_folder(QcStaging *staging, bool wait, GError **error) {
    staging->created = !exists(staging->folder);
    if (g_mkdir_with_parents(staging->folder, 0777) != 0)
        return fail_at(error, "create the folder", staging->folder);
    g_autofree char *lock = g_build_filename(staging->folder, LOCK, NULL);
    staging->lock = qc_lock_file(lock, wait);
    if (staging->lock < 0 && errno == EAGAIN)
        return qc_fail_as(error, QC_ERROR_IO,
                          "another run is writing to %s; wait for it, or choose another --out",
                          staging->folder);
    return staging->lock >= 0 || fail_at(error, "write in", staging->folder);
}

QcStaging *qc_staging_open(const char *folder, const char *const *names, bool wait, GError **error) {
    qc_hdf5_init();
    g_autoptr(QcStaging) staging = g_new(QcStaging, 1);
    *staging = (QcStaging){g_strdup(folder), g_strdupv((GStrv)names), -1};
    if (!take_folder(staging, wait, error) || !check_replaceable(staging, error) ||
        !finish_commit(staging, error))
        return NULL;
    remove_stage(staging, WRITING);
    g_autofree char *writing = g_build_filename(folder, WRITING, NULL);
    if (mkdir(writing, 0777) != 0) {
        fail_at(error, "create the folder", writing);
        return NULL;
    }
    return g_steal_pointer(&staging);
}

char *qc_staging_path(const QcStaging *staging, const char *name) {
    g_assert(g_strv_contains((const char *const *)staging->names, name));
    return g_build_filename(staging->folder, WRITING, name, NULL);
}

bool qc_staging_write(QcStaging *staging, const char *name, const char *text, GError **error) {
    g_autofree char *path = qc_staging_path(staging, name);
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *shown = g_build_filename(staging->folder, name, NULL);
    FILE *file = g_mkdir_with_parents(parent, 0777) == 0 ? fopen(path, "we") : NULL;
    if (!file)
        return fail_at(error, "write", shown);
    bool written = fputs(text, file) >= 0;
    return (fclose(file) == 0 && written) || fail_at(error, "write", shown);
}

bool qc_staging_commit(QcStaging *staging, GError **error) {
    if (!check_replaceable(staging, error))
        return false;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    bool moved = advance(staging, WRITING, READY, error) && finish_commit(staging, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return moved;
}

void qc_staging_free(QcStaging *staging) {
    if (!staging)
        return;
    if (staging->lock >= 0) {
        g_autofree char *lock = g_build_filename(staging->folder, LOCK, NULL);
        remove_stage(staging, WRITING);
        unlink(lock);
        close(staging->lock);
        if (staging->created)
            rmdir(staging->folder); /* only an empty one goes */
    }
    g_free(staging->folder);
    g_strfreev(staging->names);
    g_free(staging);
}

char *qc_staging_find(const char *folder, const char *name) {
    const char *stages[] = {READY, MOVING};
    for (size_t i = 0; i < G_N_ELEMENTS(stages); i++) {
        g_autofree char *path = g_build_filename(folder, stages[i], name, NULL);
        if (exists(path))
            return g_steal_pointer(&path);
    }
    return g_build_filename(folder, name, NULL);
}
