/* Holds the outputs of a runtime's shrunk fault as a recording, so that they get every cause that one
 * gets. */
#pragma once

#include "harness/trial.h"

/* Gives the finding the cause that fits, if one does. */
void qc_name_runtime_cause(const QcRuntime *runtime, const QcDiagnosis *diagnosis, QcFinding *finding);
