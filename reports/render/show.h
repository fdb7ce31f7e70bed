/* qcheck show: a stored run in the terminal. */
#pragma once

#include <stdio.h>

#include "reports/store/result.h"

/* `run` is a run's folder or its result.json. With `everything`, no row or warning is left out. */
bool qc_show_run(FILE *stream, const char *run, bool everything, GError **error);
/* `name` is a tensor, one of the source nodes of its row, or "#" and the row's number. */
bool qc_show_node(FILE *stream, const char *run, const char *name, GError **error);
/* Saves its logged tensors as real values, each run under its name. */
bool qc_show_save_node(const char *run, const char *name, const char *folder, GError **error);
