/* result.json, out and in. docs/results.md lists its fields. */
#pragma once

#include "reports/result.h"

char *qc_result_to_json(const QcResult *result);
QcResult *qc_result_from_json(const json_t *root, GError **error);
