/* One reference run over a job's inputs, with nothing compared. */
#pragma once

#include "harness/subject/job/job.h"

/* Writes each output, or with `all` each tensor, to an HDF5 file as a root dataset. */
bool qc_evaluate_to_file(const QcJob *job, const char *path, bool all, GError **error);
