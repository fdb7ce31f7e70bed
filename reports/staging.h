/* Replaces a set of files in a folder as one. At no moment does the folder show files of two sets, and a
 * file that qcheck did not write is never replaced or removed. */
#pragma once

#include "reference/error.h"

/* A text file is qcheck's own if this stands near its start. */
#define QC_SIGNATURE "written by qcheck, which replaces this file"

typedef struct QcStaging QcStaging;

/* `names` ends with NULL, and holds every file that a set may have, at most one folder deep. The first one
 * leaves first and arrives last. If another process holds the folder, this waits or fails. */
QcStaging *qc_staging_open(const char *folder, const char *const *names, bool wait, GError **error);
char *qc_staging_path(const QcStaging *staging, const char *name); /* where to write that file */
bool qc_staging_write(QcStaging *staging, const char *name, const char *text, GError **error);
bool qc_staging_commit(QcStaging *staging, GError **error);
void qc_staging_free(QcStaging *staging); /* discards what was not committed */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcStaging, qc_staging_free)

/* Where to read a file of the last committed set, even if its writer was killed while moving it in. */
char *qc_staging_find(const char *folder, const char *name);

/* Creates the file and locks it until the descriptor is closed; its holder may rename or remove it. Gives -1
 * and errno on failure, which is EAGAIN if it is held. */
int qc_lock_file(const char *path, bool wait);
