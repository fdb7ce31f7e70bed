/* One job from start to verdict. */
#pragma once

#include "harness/pairing.h"
#include "harness/run/run_folder.h"

/* Runs the job and judges it. Tensors go to `folder`, which may be NULL; the caller commits it. */
QcResult *qc_job_run(const QcJob *job, QcRunFolder *folder, GError **error);

/* Pairs the subject with the reference, as a run does. */
QcPairing *qc_job_pair(const QcJob *job, QcPipeline *pipeline, GError **error);
