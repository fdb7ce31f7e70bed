/* An HDF5 file of named tensors, written batch by batch. It appears whole or not at all. Each tensor is a
 * root dataset under its percent-encoded name. */
#pragma once

#include "reference/tensor/tensor.h"

typedef struct QcDump QcDump;

/* Refuses to replace a file, unless it is empty or an earlier dump. */
QcDump *qc_dump_open(const char *path, GError **error);
/* Grows the dataset along its first axis. A scalar stays one if it comes once, and else becomes a list. Once
 * a batch differs in another axis or in dtype, all of that name's batches are stored as /<name>/<batch>. */
bool qc_dump_append(QcDump *dump, const char *name, const QcTensor *tensor, GError **error);
bool qc_dump_commit(QcDump *dump, GError **error);
void qc_dump_free(QcDump *dump); /* discards what was not committed */
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcDump, qc_dump_free)
