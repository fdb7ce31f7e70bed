/* The float, quantized and shadow runs, over every sample. */
#pragma once

#include "harness/run/deployment.h"
#include "harness/run/run_folder.h"
#include "harness/verdict/bench.h"

/* Fills in the rows, the outputs and the `sums` of their parts. Then it sends chosen samples down the ladder,
 * and leaves those on the bench. `folder` may be NULL. */
bool qc_measure(QcCheck *check, QcDeployment *deployment, QcRunFolder *folder, QcPartSums *sums,
                QcBench *bench, bool *constant_outputs, GError **error);
bool qc_measure_batch_size(const QcCheck *check, int64_t *size, GError **error);
