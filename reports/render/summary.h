/* Several suites at once: a summary for the terminal, and index.html for their parent folder. */
#pragma once

#include <stdio.h>

#include "reports/store/result.h"

typedef struct {
    char *name;
    char *folder;     /* where its run is stored */
    QcResult *result; /* NULL if it could not run */
    char *error;      /* and then why */
    bool skipped;     /* it did not run, and that fails nothing */
} QcSuiteOutcome;

GArray *qc_outcomes_list_new(void);             /* owns all that its outcomes hold */
int qc_outcomes_status(const GArray *outcomes); /* the exit status: of those that are not 0, the lowest */
const char *qc_outcome_verdict(const QcSuiteOutcome *outcome); /* a run's, or "broken" or "skipped" */
double qc_lowest_output_db(const QcResult *result);            /* accepts NULL */

/* `index` is where the page is stored, or NULL. */
void qc_summary_print(FILE *stream, const QcSuiteOutcome *outcomes, int count, const char *index);
char *qc_summary_page(const char *folder, const QcSuiteOutcome *outcomes, int count);
