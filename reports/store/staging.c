/* A set is written in a hidden folder, whose name tells how far it got. Renaming it from DRAFT to READY
 * commits it: before that the next writer discards it, and after that the next writer of that set finishes
 * moving it in. The old set goes while it is READY, and the new one arrives while it is MOVING. */
#include "reports/store/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reports/store/checksum.h"
#include "reports/store/hdf5_file.h"

#include "reference/onnx.h"

#define LOCK ".qcheck-lock"
#define DRAFT ".qcheck-draft"
/* These follow ".qcheck-" and the set's label. */
#define READY "-ready"
#define MOVING "-moving"
#define CHECKSUMS ".sha256" /* as sha256sum writes it */

#ifndef F_OFD_SETLK /* Linux has them from 3.15 on, and glibc names them from 2.20 on */
#define F_OFD_SETLK 37
#define F_OFD_SETLKW 38
#endif

enum { NAME_COLUMN = 64 + 2 };

struct QcStaging {
    char *folder, *draft, *ready, *moving;
    char *list; /* the name of the file of checksums; NULL for a set of signed files */
    GStrv names;
    GStrv listed;       /* the lines of that file in the folder */
    GPtrArray *drafted; /* paths within the draft */
    int lock;
    bool created; /* the folder did not exist */
};

static bool fail_at(GError **error, const char *action, const char *path) {
    return qc_fail_as(error, QC_ERROR_IO, "cannot %s %s: %s; fix that, or choose another --out", action, path,
                      g_strerror(errno));
}

/* 0 if there is nothing of that name. */
static mode_t kind_of(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static char *hidden_path(const char *folder, const char *label, const char *ending) {
    g_autofree char *name = g_strconcat(".qcheck-", label, ending, NULL);
    return g_build_filename(folder, name, NULL);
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

void qc_remove_tree(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

bool qc_sync(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC);
    bool synced = file >= 0 && (fsync(file) == 0 || errno == EINVAL); /* some file systems sync no folder */
    int code = errno;
    if (file >= 0)
        close(file);
    errno = code;
    return synced;
}

static bool is_signed(const char *path) {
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

static char *checksum_line(const char *path, const char *name) {
    g_autofree char *sum = qc_file_sha256(path);
    return sum ? g_strconcat(sum, "  ", name, NULL) : NULL;
}

static void read_list(QcStaging *staging) {
    g_autofree char *path = staging->list ? g_build_filename(staging->folder, staging->list, NULL) : NULL;
    g_autofree char *text = NULL;
    if (path && kind_of(path) == S_IFREG)
        g_file_get_contents(path, &text, NULL, NULL);
    g_strfreev(staging->listed);
    staging->listed = g_strsplit(text ? text : "", "\n", -1);
}

/* The set's own names, and then the listed ones. They are lent. */
static GPtrArray *members_of(const QcStaging *staging) {
    GPtrArray *members = g_ptr_array_new();
    for (GStrv name = staging->names; *name; name++)
        g_ptr_array_add(members, *name);
    for (GStrv line = staging->listed; *line; line++) {
        char *name = *line + MIN(strlen(*line), (size_t)NAME_COLUMN);
        if (g_regex_match_simple("^(\\w+/)?\\w[\\w.-]*$", name, G_REGEX_RAW, 0) &&
            !g_strv_contains((const char *const *)staging->names, name))
            g_ptr_array_add(members, name);
    }
    return members;
}

/* A link in place of a subfolder is the user's, and so is all that lies behind it. */
static bool is_blocked(const char *name, const char *parent) {
    return strchr(name, '/') && kind_of(parent) && kind_of(parent) != S_IFDIR;
}

static bool is_ours(const QcStaging *staging, const char *name) {
    g_autofree char *path = g_build_filename(staging->folder, name, NULL), *parent = g_path_get_dirname(path);
    if (is_blocked(name, parent) || kind_of(path) != S_IFREG)
        return false;
    if (!staging->list)
        return is_signed(path);
    g_autofree char *line = checksum_line(path, name);
    return line && g_strv_contains((const char *const *)staging->listed, line);
}

static bool check_replaceable(const QcStaging *staging, const char *name, GError **error) {
    g_autofree char *path = g_build_filename(staging->folder, name, NULL), *parent = g_path_get_dirname(path);
    if (is_blocked(name, parent) || (kind_of(path) && !is_ours(staging, name)))
        return qc_fail_as(error, QC_ERROR_IO, "%s is in the way, and %s; move it, or choose another --out",
                          is_blocked(name, parent) ? parent : path,
                          staging->list ? "this command did not write it, or it was edited since"
                                        : "qcheck did not write it");
    return !kind_of(parent) || access(parent, W_OK | X_OK) == 0 || fail_at(error, "write in", parent);
}

static bool check_names(const QcStaging *staging, GError **error) {
    for (GStrv name = staging->names; *name; name++)
        if (!check_replaceable(staging, *name, error))
            return false;
    return true;
}

static bool advance(const char *from, const char *to, GError **error) {
    return rename(from, to) == 0 || fail_at(error, "rename", from);
}

static bool remove_old_set(const QcStaging *staging, GError **error) {
    g_autoptr(GPtrArray) members = members_of(staging);
    for (guint i = 0; i < members->len; i++) {
        const char *name = members->pdata[i];
        g_autofree char *path = g_build_filename(staging->folder, name, NULL);
        g_autofree char *parent = g_path_get_dirname(path);
        if (!is_ours(staging, name))
            continue;
        if (unlink(path) != 0)
            return fail_at(error, "remove", path);
        if (strchr(name, '/'))
            rmdir(parent); /* only an empty one goes */
    }
    return true;
}

static bool move_in(const QcStaging *staging, const char *name, GError **error) {
    g_autofree char *from = g_build_filename(staging->moving, name, NULL);
    g_autofree char *to = g_build_filename(staging->folder, name, NULL), *parent = g_path_get_dirname(to);
    if (!kind_of(from))
        return true;
    if (name != staging->list && !check_replaceable(staging, name, error))
        return false;
    return (g_mkdir_with_parents(parent, 0777) == 0 && rename(from, to) == 0) || fail_at(error, "write", to);
}

/* The list goes first, as it tells what else there is to move. */
static bool move_new_set(QcStaging *staging, GError **error) {
    if (staging->list && !move_in(staging, staging->list, error))
        return false;
    read_list(staging);
    g_autoptr(GPtrArray) members = members_of(staging);
    for (guint i = members->len; i-- > 0;)
        if (!move_in(staging, members->pdata[i], error))
            return false;
    bool moved = kind_of(staging->moving);
    qc_remove_tree(staging->moving);
    return !moved || qc_sync(staging->folder) || fail_at(error, "sync", staging->folder);
}

static bool finish_commit(QcStaging *staging, GError **error) {
    read_list(staging);
    if (kind_of(staging->ready) &&
        !(remove_old_set(staging, error) && advance(staging->ready, staging->moving, error)))
        return false;
    return move_new_set(staging, error);
}

static bool take_folder(QcStaging *staging, bool wait, GError **error) {
    staging->created = !kind_of(staging->folder);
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

QcStaging *qc_staging_open(const char *folder, QcFileSet set, GError **error) {
    qc_hdf5_init();
    g_autoptr(QcStaging) staging = g_new(QcStaging, 1);
    *staging = (QcStaging){
        .folder = g_strdup(folder),
        .draft = g_build_filename(folder, DRAFT, NULL),
        .ready = hidden_path(folder, set.label, READY),
        .moving = hidden_path(folder, set.label, MOVING),
        .list = set.by_checksum ? hidden_path("", set.label, CHECKSUMS) : NULL,
        .names = g_strdupv((GStrv)set.names),
        .drafted = g_ptr_array_new_with_free_func(g_free),
        .lock = -1,
    };
    if (!take_folder(staging, set.wait, error) || !finish_commit(staging, error) ||
        !check_names(staging, error))
        return NULL;
    qc_staging_discard(staging);
    if (mkdir(staging->draft, 0777) != 0) {
        fail_at(error, "create the folder", staging->draft);
        return NULL;
    }
    return g_steal_pointer(&staging);
}

const char *qc_staging_draft(const QcStaging *staging) {
    return staging->draft;
}

const char *qc_staging_add(QcStaging *staging, const char *name) {
    g_assert(staging->list || g_strv_contains((const char *const *)staging->names, name));
    char *path = g_build_filename(staging->draft, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    g_mkdir_with_parents(parent, 0777); /* a failure shows when the file is written */
    g_ptr_array_add(staging->drafted, path);
    return path;
}

bool qc_staging_write(QcStaging *staging, const char *name, const char *text, GError **error) {
    g_autofree char *shown = g_build_filename(staging->folder, name, NULL);
    FILE *file = fopen(qc_staging_add(staging, name), "we");
    if (!file)
        return fail_at(error, "write", shown);
    bool written = fputs(text, file) >= 0;
    return (fclose(file) == 0 && written) || fail_at(error, "write", shown);
}

bool qc_staging_copy(QcStaging *staging, const char *from_folder, const char *name, GError **error) {
    g_autofree char *from = g_build_filename(from_folder, name, NULL);
    g_autoptr(GMappedFile) file = g_mapped_file_new(from, FALSE, error);
    return file && g_file_set_contents_full(qc_staging_add(staging, name), g_mapped_file_get_contents(file),
                                            (gssize)g_mapped_file_get_length(file), G_FILE_SET_CONTENTS_NONE,
                                            0666, error);
}

void qc_staging_set_aside(QcStaging *staging, const char *name) {
    g_autofree char *from = g_build_filename(staging->folder, name, NULL),
                    *to = g_build_filename(staging->folder, QC_SET_ASIDE, name, NULL),
                    *parent = g_path_get_dirname(to);
    if (is_ours(staging, name) && g_mkdir_with_parents(parent, 0777) == 0)
        (void)rename(from, to);
}

void qc_staging_discard(QcStaging *staging) {
    qc_remove_tree(staging->draft);
    g_ptr_array_set_size(staging->drafted, 0);
}

static bool write_list(QcStaging *staging, GError **error) {
    g_autoptr(GString) lines = g_string_new(NULL);
    for (guint i = 0; i < staging->drafted->len; i++) {
        const char *path = staging->drafted->pdata[i], *name = path + strlen(staging->draft) + 1;
        g_autofree char *data = g_strconcat(path, QC_EXTERNAL_SUFFIX, NULL); /* a large model's other half */
        if (g_file_test(data, G_FILE_TEST_EXISTS))
            g_ptr_array_add(staging->drafted, g_steal_pointer(&data));
        g_autofree char *line = checksum_line(path, name);
        if (!line)
            return fail_at(error, "read back", path);
        if (!check_replaceable(staging, name, error))
            return false;
        g_string_append_printf(lines, "%s\n", line);
    }
    return qc_staging_write(staging, staging->list, lines->str, error);
}

/* Or a power cut could leave the new names with nothing in them. */
static bool sync_draft(const QcStaging *staging, GError **error) {
    for (guint i = 0; i < staging->drafted->len; i++)
        if (!qc_sync(staging->drafted->pdata[i]) && errno != ENOENT)
            return fail_at(error, "write", staging->drafted->pdata[i]);
    return qc_sync(staging->draft) || fail_at(error, "sync", staging->draft);
}

/* These are put off during a commit, unless the program has its own use for them. Blocking them would not do,
 * as any other thread would take them. */
static const int STOPS[] = {SIGHUP, SIGINT, SIGTERM};
static volatile sig_atomic_t stop_put_off;

static void put_off(int number) {
    stop_put_off = number;
}

static void swap_handlers(void (*from)(int), void (*to)(int)) {
    for (size_t i = 0; i < G_N_ELEMENTS(STOPS); i++) {
        struct sigaction action;
        if (sigaction(STOPS[i], NULL, &action) == 0 && action.sa_handler == from)
            sigaction(STOPS[i], &(struct sigaction){.sa_handler = to, .sa_flags = SA_RESTART}, NULL);
    }
}

bool qc_staging_commit(QcStaging *staging, GError **error) {
    if (!(staging->list ? write_list(staging, error) : check_names(staging, error)) ||
        !sync_draft(staging, error))
        return false;
    swap_handlers(SIG_DFL, put_off);
    bool moved = advance(staging->draft, staging->ready, error) && finish_commit(staging, error);
    swap_handlers(put_off, SIG_DFL);
    if (stop_put_off)
        (void)raise(stop_put_off);
    return moved;
}

void qc_staging_free(QcStaging *staging) {
    if (!staging)
        return;
    if (staging->lock >= 0) {
        g_autofree char *lock = g_build_filename(staging->folder, LOCK, NULL);
        qc_staging_discard(staging);
        unlink(lock);
        close(staging->lock);
        if (staging->created)
            rmdir(staging->folder); /* only an empty one goes */
    }
    g_free(staging->folder);
    g_free(staging->draft);
    g_free(staging->ready);
    g_free(staging->moving);
    g_free(staging->list);
    g_strfreev(staging->names);
    g_strfreev(staging->listed);
    g_ptr_array_unref(staging->drafted);
    g_free(staging);
}

char *qc_staging_find(const char *folder, const char *name) {
    const char *stages[] = {READY, MOVING};
    for (size_t i = 0; i < G_N_ELEMENTS(stages); i++) {
        g_autofree char *stage = hidden_path(folder, QC_RUN_FILES, stages[i]);
        g_autofree char *path = g_build_filename(stage, name, NULL);
        if (kind_of(path))
            return g_steal_pointer(&path);
    }
    return g_build_filename(folder, name, NULL);
}
