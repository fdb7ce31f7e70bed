/* Several suites at once: a summary for the terminal, and index.html and junit.xml for their parent folder.
 */
#pragma once

#include <stdio.h>

#include "reports/store/result.h"

/* Everything is lent. */
typedef struct {
    const char *name;
    const char *folder;     /* where its run is stored */
    const QcResult *result; /* NULL if it could not run */
    const char *error;      /* and then why */
    bool skipped;           /* it did not run, and that fails nothing */
} QcSuiteOutcome;

/* `part` goes into the names of the files, as in index<part>.html, so that shards can share a folder. */
void qc_summary_print(FILE *stream, const QcSuiteOutcome *outcomes, int count, const char *folder,
                      const char *part);
bool qc_summary_write(const char *folder, const char *part, const QcSuiteOutcome *outcomes, int count,
                      GError **error);
