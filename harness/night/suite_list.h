/* Which suites a command line means. */
#pragma once

#include "reference/tensor/error.h"

#define QC_RUNS_FOLDER "reports/runs"
enum { QC_MAX_SUITE_DEPTH = 16 };

typedef struct {
    char *path;
    char *name;       /* unique in the list: a relative path for its run */
    bool found_below; /* it was found in a folder of suites */
} QcListedSuite;

/* Each path is a suite, a model or a folder of suites. Never empty, and in the same order on every
 * machine. */
GArray *qc_suite_list(char *const *paths, GError **error);
bool qc_suite_list_has(const GArray *suites, const char *name);
bool qc_is_folder_of_suites(const char *path);

typedef struct {
    int number, count; /* the first counts from 1 */
} QcShard;
#define QC_WHOLE_NIGHT ((QcShard){1, 1})

bool qc_shard_parse(const char *text, QcShard *shard, GError **error); /* "I/N" */
static inline bool qc_shard_holds(QcShard shard, guint place_in_list) {
    return (int)(place_in_list % shard.count) == shard.number - 1;
}

/* A path such as suites/resnet18 that is not here means the suite that was installed with qcheck. */
char *qc_suite_locate(const char *path);
