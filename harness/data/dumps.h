/* Folders as devices write them: a file for each tensor, each sample, or both. A file's path holds the
 * tensor's name, at its start or its end, and the rest tells the sample: Result_3/conv1.raw, ids/3.npy. */
#pragma once

#include "reference/tensor/tensor.h"

#define QC_RAW_ENDINGS ".raw .bin"
#define QC_DUMP_ENDINGS ".npy " QC_RAW_ENDINGS

typedef struct {
    char *tensor;       /* for files of no known tensor, the first one's path without its ending */
    GPtrArray *files;   /* their paths, with numbers in their natural order */
    GPtrArray *samples; /* what is left of each path */
} QcDumped;

bool qc_is_dump(const char *path); /* such a folder, or one raw file */
/* Gives the QcDumped of each name that has files, and then the others. If none has, all are of `sole`, which
 * may be NULL. */
GPtrArray *qc_dump_list(const char *path, const GPtrArray *names, const char *sole, GError **error);
const QcDumped *qc_dump_find(const GPtrArray *dump, const char *tensor); /* or NULL */
