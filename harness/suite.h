/* A suite: everything that defines one run, from suite.yaml, from flags, or from both. */
#pragma once

#include <jansson.h>

#include "harness/data.h"
#include "quantized/config/qconfig.h"
#include "reference/onnx.h"

#define QC_KEEP_ALL INT64_MAX
#define QC_PROGRAM_PREFIX "cmd:" /* of a runtime that is any program */

/* A number for every output, or a number by output name. */
typedef struct {
    char *output; /* NULL for every output */
    double value;
} QcBound;

typedef struct {
    char *op;
    int count;
} QcFusedCount;

typedef struct {
    char *cause;
    char *at; /* a tensor or node name, written "cause@name"; NULL for anywhere */
} QcExpectedFinding;

/* Arrays are empty where the suite is silent. */
typedef struct {
    GArray *fused; /* of QcFusedCount */
    GArray *max_abs_error, *min_sqnr_db, *min_agreement,
        *max_top1_drop; /* of QcBound; the last two in percent */
    GArray *max_kl_divergence, *min_top1_agreement, *max_perplexity, *min_pooled_cosine;
    GArray *findings; /* of QcExpectedFinding; NULL if the key is absent, as an empty list says something */
} QcExpectations;

typedef struct {
    bool seeded;
    uint64_t seed;
    char *path;
    char *url, *sha256;
} QcWeightsSpec;

/* Paths are ready to open. NULL means not given. */
typedef struct {
    char *name; /* see qc_suite_name */
    char *model, *candidate, *recorded, *expected, *labels, *classes;
    QcWeightsSpec weights;
    QcDataSpec *inputs, *calibration;
    QcPreprocess *preprocess;
    char *backend;      /* "exact" or "onednn" */
    char *precision;    /* in which a runtime computes floats: "float32", "tf32", "float16" or "bfloat16" */
    GPtrArray *rules;   /* of QcRule; the preset `default` everywhere unless the suite says otherwise */
    char *runtime;      /* NAME[:OPTION=VALUE,...] or cmd:PROGRAM */
    char *inject;       /* FAULT or FAULT@NODE */
    GStrv leaf;         /* globs of scopes */
    int64_t keep;       /* samples logged in full; 2 unless given */
    bool keep_is_given; /* otherwise the log has a budget */
    char *mask;         /* an input, or "none" */
    int64_t decode;     /* steps after the given tokens */
    int64_t batch;      /* samples at a time; 0 leaves that to the run */
    GStrv allow;        /* CAUSE or CAUSE@GLOB */
    QcExpectations expect;
    struct {
        bool inputs, calibration, labels;
    } flagged; /* set by qc_suite_override, so that the order of flags does not matter */
} QcSuite;

QcSuite *qc_suite_new(const char *name);
/* That of a suite's folder; for a model, or a suite file with a name of its own, the file's without its
 * ending. */
char *qc_suite_name(const char *path);
/* A suite folder, its suite.yaml, or a model file. */
QcSuite *qc_suite_open(const char *path, GError **error);
/* Sets a key as the flag of that name does, with paths taken from the working directory. min-sqnr stands for
 * expect.min_sqnr_db. Files for `inputs` drop a suite's seeded calibration, and files for `calibration`
 * replace its seeded inputs. A NULL value removes the key, and so does "null", except that as a qconfig it
 * means float. A failure leaves the suite as it was. */
bool qc_suite_override(QcSuite *suite, const char *key, const char *value, GError **error);
void qc_suite_free(QcSuite *suite);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSuite, qc_suite_free)

/* The suite in suite.yaml's own keys, with absolute paths, and the way back. */
json_t *qc_suite_to_json(const QcSuite *suite);
/* A runtime that is a program is left out on the way back, since a file must not choose what is run. */
QcSuite *qc_suite_from_json(const json_t *settings, const char *name, GError **error);

bool qc_suite_gives_weights(const QcSuite *suite);
QcConditions qc_suite_conditions(const QcSuite *suite); /* as its data sets them */
/* The suite's model with its weights bound, then folded. */
QcGraph *qc_suite_load_model(const QcSuite *suite, GError **error);
