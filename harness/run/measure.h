/* The float, quantized and shadow runs, over every sample. */
#pragma once

#include "harness/ladder/check/check.h"
#include "harness/run/run_folder.h"

/* Fills in the rows and outputs, and sends samples down the ladder. `folder` may be NULL. */
bool qc_measure(QcCheck *check, QcRunFolder *folder, bool *constant_outputs, GError **error);

/* The subject's inputs, given the reference's values. */
QcFrame *qc_subject_inputs(const QcCheck *check, const QcFrame *floats);
