/* Joins the shards of a night. Each shard's roll counts once, so that it cannot stand in on a later night. */
#pragma once

#include "reference/tensor/error.h"

/* Writes and prints one summary of the shards in `folders`, and gives its QcSuiteOutcomes. */
GArray *qc_merge_shards(char *const *folders, const char *out, GError **error);
