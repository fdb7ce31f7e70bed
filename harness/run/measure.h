/* Runs every sample, and then replays a few. */
#pragma once

#include "harness/run/deployment.h"
#include "harness/run/keeper.h"
#include "harness/verdict/bench.h"

/* `deployment` and `folder` may be NULL. `sums` goes by the parts of the bench's gauge. *keeper receives what
 * was logged. */
bool qc_measure(QcCheck *check, QcDeployment *deployment, QcRunFolder *folder, QcKeeper *keeper,
                QcPartSums *sums, QcBench *bench, bool *constant_outputs, GError **error);
bool qc_measure_batch_size(const QcCheck *check, int64_t *size, GError **error);
