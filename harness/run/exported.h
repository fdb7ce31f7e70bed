/* Files that were exported from a framework, against what the framework itself gave. Where an exporter has
 * changed a model, the findings would otherwise be laid on a model that never had them. */
#pragma once

#include "harness/ladder/check/check.h"

/* Adds the reference's output number `index` to its statistics against the job's `expected`. */
bool qc_exported_add(const QcCheck *check, int index, const QcTensor *computed, QcRecordedPart part,
                     QcErrorStats *stats, GError **error);
void qc_exported_report(const QcCheck *check, const QcErrorStats *by_output);
