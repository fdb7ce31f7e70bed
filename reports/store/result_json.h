/* Writes result.json, whose fields docs/results.md lists. qc_result_load reads it. */
#pragma once

#include "reports/store/result.h"

char *qc_result_to_json(const QcResult *result);
