/* What `run` and `nightly` share: their flags, and running one suite with them. */
#pragma once

#include "harness/cli/command.h"
#include "harness/night/night.h"

typedef struct {
    QcSuiteFlags flags;
    char *shard, *command_line;
    GStrv accept;
    double seconds;
} QcRunning;

void qc_running_clear(QcRunning *running);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcRunning, qc_running_clear)

/* qc_command_parse, with the shared flags after the command's own. */
GStrv qc_running_parse(QcRunning *running, const QcCommand *command, char **argv, const GOptionEntry *own,
                       GError **error);
/* The context of `run` is a QcRunning. */
qcheck_result *qc_running_check(const QcSuiteRun *run, GError **error);
QcNight qc_running_night(const QcRunning *running, char *const *paths);
