/* The --out folder of a command that writes binary files, which cannot carry a signature. A hidden list of
 * checksums tells which files qcheck wrote; any other file, or one edited since, is never replaced. */
#pragma once

#include "reference/error.h"

typedef struct QcOutFolder QcOutFolder;

/* `names` ends with NULL. It is only a forecast, so that a file in the way is refused before the work. */
QcOutFolder *qc_out_folder_open(const char *path, const char *const *names, GError **error);
/* Files go to a hidden draft first. A name is at most one folder deep. Both paths are lent. */
const char *qc_out_folder_draft(const QcOutFolder *folder);
const char *qc_out_folder_add(QcOutFolder *folder, const char *name);
bool qc_out_folder_write(QcOutFolder *folder, const char *name, const char *text, GError **error);
void qc_out_folder_discard(QcOutFolder *folder); /* empties the draft */
/* Replaces the earlier set with the draft. */
bool qc_out_folder_commit(QcOutFolder *folder, GError **error);
void qc_out_folder_free(QcOutFolder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcOutFolder, qc_out_folder_free)
