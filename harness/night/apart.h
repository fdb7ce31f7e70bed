/* Runs a task in a process of its own, so that whatever ends it ends nothing else. */
#pragma once

#include "reference/tensor/error.h"

typedef int (*QcTask)(const void *context, GError **error);

/* Gives what the task gives, and its error. A crash, a kill or outlasting `seconds` (0 for no limit) is an
 * error too. The caller must not have started OpenMP's threads, which do not survive a fork. */
int qc_run_apart(QcTask task, const void *context, double seconds, GError **error);
