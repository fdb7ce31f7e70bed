/* What a result says of the machine, the libraries and the files behind it. */
#pragma once

#include "harness/pipeline.h"

void qc_describe_environment(const QcJob *job, const char *backend, QcResult *result);
char *qc_file_sha256(const char *path); /* NULL if it cannot be read */
