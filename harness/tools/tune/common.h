/* What the tuning of a qconfig and the repair of a candidate share. */
#pragma once

#include "harness/tools/tune.h"
#include "harness/verdict/causes.h"
#include "reports/store/staging.h"

/* Batches hold about equally many elements in any model. Top-1 needs more samples than SQNR does. */
enum { QC_TUNING_BATCHES = 16, QC_TUNING_BATCHES_FOR_TOP1 = 32 };
enum { QC_TUNING_SAMPLES = 32 }; /* however large, as a few of them may hold most of a detector's error */
enum { QC_RANKING_BATCHES = 3, QC_RANKING_SAMPLES = 8 }; /* at least */
enum { QC_MAX_UNITS = 2000 };
/* When the unseen samples miss the target, the search aims higher by what they lack and this margin. */
static const double QC_MARGIN_DB = 0.15, QC_TOP1_STEP_DB = 2;

extern const QcFileSet QC_TUNING_FILES, QC_REPAIR_FILES;

double qc_target_db(const QcTarget *asked, const char *output,
                    double start_db); /* -INFINITY if there is none */
bool qc_has_finding(const QcResult *result, const QcCause *cause);
bool qc_print_bugs(FILE *stream, const QcResult *result); /* says whether it had any */
bool qc_write_json(QcStaging *folder, const char *name, json_t *json, GError **error); /* takes the JSON */
/* The notes and errors of the confirming run. `checked` names what it ran, as "this qconfig". */
void qc_append_remarks(GString *text, const QcResult *result, const char *checked, bool colour);
