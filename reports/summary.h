/* Several suites at once: a summary for the terminal, and index.html and junit.xml for their parent folder.
 */
#pragma once

#include <stdio.h>

#include "reports/result.h"

/* Everything is lent. */
typedef struct {
    const char *name;
    const char *folder;     /* where its run is stored */
    const QcResult *result; /* NULL if it could not run */
    const char *error;      /* and then why */
} QcSuiteOutcome;

void qc_summary_print(FILE *stream, const QcSuiteOutcome *outcomes, int count, const char *folder);
bool qc_summary_write(const char *folder, const QcSuiteOutcome *outcomes, int count, GError **error);
