/* Writes result.json, whose fields docs/results.md lists. qc_result_load reads it. */
#pragma once

#include "reports/store/result.h"

char *qc_result_to_json(const QcResult *result);

json_t *qc_json_text(const char *value); /* valid UTF-8, or null for NULL */
json_t *qc_json_real(double value);      /* null unless it is finite */
