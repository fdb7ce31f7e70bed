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

/* The samples tried, and those of them that the float model and the tried one classify rightly. */
typedef struct {
    int64_t samples, float_right, right;
} QcTop1;

/* The first output that holds one score per class for each of `rows`; QC_NONE without labels. */
int qc_find_classifier(const QcJob *job, const QcFrame *outputs, int64_t rows);
/* Of the samples from `first` on. It leaves `samples` to the caller, which counts them with or without
 * labels. */
void qc_top1_add(QcTop1 *top1, const QcJob *job, int64_t first, int64_t count, const QcTensor *expected,
                 const QcTensor *actual);
double qc_top1_drop(QcTop1 top1); /* in points */
bool qc_top1_falls_short(const QcTarget *target, double drop);

extern const QcFileSet QC_TUNING_FILES, QC_REPAIR_FILES;

double qc_target_db(const QcTarget *asked, const char *output,
                    double start_db); /* -INFINITY if there is none */
bool qc_has_finding(const QcResult *result, const QcCause *cause);
bool qc_print_bugs(FILE *stream, const QcResult *result); /* says whether it had any */
bool qc_write_json(QcStaging *folder, const char *name, json_t *json, GError **error); /* takes the JSON */
/* The notes and errors of the confirming run. `checked` names what it ran, as "this qconfig". */
void qc_append_remarks(GString *text, const QcResult *result, const char *checked, bool colour);
