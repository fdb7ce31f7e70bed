/* What a result says of the machine, the libraries and the files behind it. */
#pragma once

#include "harness/subject.h"

/* Hashes the model file beside the passes, which use one core. Joining gives the string, or NULL. */
GThread *qc_hash_model(const QcJob *job);
void qc_describe_environment(const QcJob *job, const char *backend, const char *sha256, QcResult *result);
void qc_describe_data(const QcJob *job, json_t *environment); /* just the checksums of that */
