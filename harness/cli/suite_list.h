/* Which suites a command line means. */
#pragma once

#include "reference/tensor/error.h"

#define QC_RUNS_FOLDER "reports/runs"

typedef struct {
    char *path;
    char *name;       /* unique in the list: a relative path for its run */
    bool found_below; /* it was found in a folder of suites */
} QcListedSuite;

/* Each path is a suite, a model or a folder of suites. Never empty, and in the same order on every machine.
 */
GArray *qc_suite_list(char *const *paths, GError **error);
/* Keeps the suites of part "I/N", and gives that part's mark for file names: "-I-of-N", or "" for 1/1. */
char *qc_suite_list_shard(GArray *suites, const char *shard, GError **error);

/* A path such as suites/resnet18 that is not here means the suite that was installed with qcheck. */
char *qc_suite_locate(const char *path);
