/* What the commands share: their table row, option parsing and exit codes. */
#pragma once

#include "harness/api/private.h"

enum { QC_EXIT_PASS = 0, QC_EXIT_FAIL = 1, QC_EXIT_COULD_NOT_RUN = 2, QC_EXIT_INCONCLUSIVE = 3 };

typedef struct QcCommand QcCommand;
struct QcCommand {
    const char *name;
    const char *operands; /* "SUITE|MODEL" */
    const char *summary;
    const char *example; /* whole command lines */
    int min_operands, max_operands;
    /* argv[0] is the command's name. Gives an exit code; with *error set, that is always 2. */
    int (*main)(const QcCommand *command, char **argv, GError **error);
};

extern const QcCommand QC_RUN_COMMAND, QC_GRAPH_COMMAND, QC_EVAL_COMMAND, QC_SHOW_COMMAND, QC_DIFF_COMMAND,
    QC_EXPLAIN_COMMAND, QC_REPRO_COMMAND, QC_TUNE_COMMAND, QC_HUNT_COMMAND, QC_NIGHTLY_COMMAND,
    QC_MERGE_COMMAND;

int qc_cli_main(char **argv);

/* Flags that override a suite's keys. */
enum { QC_SUITE_FLAG_COUNT = 21 };
typedef struct {
    const char *keys; /* those that the command takes, separated by spaces; NULL for all */
    char *values[QC_SUITE_FLAG_COUNT];
    GStrv allowed; /* each --allow, before they are joined */
    int threads;
} QcSuiteFlags;

void qc_suite_flags_clear(QcSuiteFlags *flags);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcSuiteFlags, qc_suite_flags_clear)
const char *qc_suite_flag(const QcSuiteFlags *flags, const char *key);
qcheck_job *qc_job_open_with_flags(const char *path, const QcSuiteFlags *flags, GError **error);

void qc_command_note(FILE *stream, const char *note);

/* Parses the options, and gives the operands. `entries` and `flags` may be NULL. --help prints and exits. */
GStrv qc_command_parse(const QcCommand *command, char **argv, const GOptionEntry *entries,
                       QcSuiteFlags *flags, GError **error);
