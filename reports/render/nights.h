/* summary.md and trends.svg of the nightly job. `nights` holds the lines of history.jsonl, tonight's last. */
#pragma once

#include "reports/store/result.h"

/* `changes` has a text to quote for each suite that failed. */
char *qc_nights_summary(const json_t *nights, const json_t *changes);
char *qc_nights_trends(const json_t *nights, GError **error); /* NULL, with no error, if no suite ever ran */
