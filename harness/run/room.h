/* Tells a job that cannot fit so before it starts. Both needs are lower bounds, so none that fits is
 * refused. */
#pragma once

#include "harness/subject/job/job.h"

bool qc_require_memory(const QcJob *job, int64_t samples_at_once, GError **error);
bool qc_require_disk(const char *folder, double bytes, GError **error);
