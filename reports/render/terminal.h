/* Renders for a terminal. Colour needs a terminal and no NO_COLOR. Names from a model never act as
 * escapes. */
#pragma once

#include <stdio.h>

#include "reports/store/result.h"

/* The answer, the outputs, the findings, the table and the verdict. `folder` is where the run is stored. */
void qc_terminal_print_result(FILE *stream, const QcResult *result, const char *folder);
/* The same, with no row and no warning left out. */
void qc_terminal_print_everything(FILE *stream, const QcResult *result, const char *folder);
/* The rows of the first layer with that name or number, if there is one. */
bool qc_terminal_print_layer(FILE *stream, const QcResult *result, const char *name);
void qc_terminal_print_error(const GError *error); /* to stderr */
bool qc_terminal_has_colour(FILE *stream);

/* A bar on stderr with the time that is left, which is wiped once done reaches total. Where stderr is no
 * terminal, a line every half minute. */
void qc_progress_show(const char *label, int64_t done, int64_t total);
