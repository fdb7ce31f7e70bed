/* A file with no candidate, on a runtime. Nothing was converted, so the ladder has nothing to judge, and the
 * file needs no float twin: the outputs are held against its own exact arithmetic. */
#pragma once

#include "harness/run/deployment.h"

bool qc_check_alone(const QcJob *job, QcDeployment *deployment, QcResult *result, char **doubt,
                    GError **error);
