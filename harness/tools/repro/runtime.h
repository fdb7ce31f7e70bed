/* Reproduces a finding of --runtime. */
#pragma once

#include "harness/subject/job/job.h"
#include "harness/tools/repro.h"

bool qc_repro_on_runtime(const QcJob *job, const QcFinding *finding, const char *out, QcReproduction *made,
                         GError **error);
