/* Replaces a set of files in a folder as one. At no moment does the folder show files of two sets, and a
 * file that qcheck did not write is never replaced or removed. */
#pragma once

#include "reference/tensor/error.h"

/* A text file is qcheck's own if this stands near its start. */
#define QC_SIGNATURE "written by qcheck, which replaces this file"

#define QC_RUN_FILES "run"             /* the label of a run's set */
#define QC_SET_ASIDE ".qcheck-earlier" /* a subfolder */

typedef struct {
    const char *label; /* tells the sets of one folder apart */
    /* Ends with NULL. Each is at most one folder deep. The first one leaves first and arrives last. */
    const char *const *names;
    /* For files that cannot carry the signature. A hidden list of checksums then tells which are qcheck's own
     * and unedited, and `names` need only hold those that every set has. */
    bool by_checksum;
    bool wait; /* for another process that holds the folder, instead of failing */
} QcFileSet;

typedef struct QcStaging QcStaging;

QcStaging *qc_staging_open(const char *folder, QcFileSet set, GError **error);
/* Files go to a hidden draft folder first. Both paths are lent. */
const char *qc_staging_draft(const QcStaging *staging);
const char *qc_staging_add(QcStaging *staging, const char *name); /* where to write that file */
bool qc_staging_write(QcStaging *staging, const char *name, const char *text, GError **error);
bool qc_staging_copy(QcStaging *staging, const char *from_folder, const char *name, GError **error);
/* Moves the folder's own file of that name to QC_SET_ASIDE, where the commit leaves it. */
void qc_staging_set_aside(QcStaging *staging, const char *name);
void qc_staging_discard(QcStaging *staging); /* empties the draft */
bool qc_staging_commit(QcStaging *staging, GError **error);
void qc_staging_free(QcStaging *staging); /* discards what was not committed */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcStaging, qc_staging_free)

/* Where to read a file of the last committed run, even if its writer was killed while moving it in. */
char *qc_staging_find(const char *folder, const char *name);

void qc_remove_tree(const char *path);
bool qc_sync(const char *path); /* a file or a folder, to its disk; false and errno on failure */

/* Creates the file and locks it until the descriptor is closed; its holder may rename or remove it. Gives -1
 * and errno on failure, which is EAGAIN if it is held. */
int qc_lock_file(const char *path, bool wait);
