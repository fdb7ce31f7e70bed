/* Runs gnuplot as a child process. */
#pragma once

#include "reference/tensor/error.h"

/* Gives what the script prints. A gnuplot that is missing, fails or outlasts the timeout is an error. */
char *qc_gnuplot_run(const char *script, int timeout_ms, GError **error);
