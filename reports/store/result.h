/* What a run found. The harness fills it in; renderers only read it. Figures that are undefined are NAN.
 * Every string and array is owned, and freed with the result. */
#pragma once

#include <jansson.h>

#include "reports/stats/statistics.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

#define QC_RESULT_FORMAT 1 /* of result.json and activations.h5 */

typedef enum { QC_SEVERITY_ERROR, QC_SEVERITY_WARNING, QC_SEVERITY_NOTE } QcSeverity;
typedef enum { QC_VERDICT_PASS, QC_VERDICT_FAIL, QC_VERDICT_INCONCLUSIVE } QcVerdict;

typedef struct {
    char *cause;
    QcSeverity severity;
    char *stage;  /* config, fusion, quantization, kernel or any */
    char *tensor; /* or NULL */
    GStrv nodes;  /* never NULL */
    char *ops;    /* of those nodes: "Conv + BatchNormalization + Relu"; or NULL */
    char *message;
    GPtrArray *details; /* the evidence in words, a line each */
    json_t *evidence;   /* and in figures: an object */
    char *help;
    double impact; /* the noise that it explains, over the signal; orders findings of one severity */
    bool expected; /* the suite's `expect` or `allow` lists it, so it does not fail the run */
    bool allowed;  /* it is `allow` that does */
} QcFinding;

typedef enum { QC_RUNG_CONFIG, QC_RUNG_FUSION, QC_RUNG_QUANTIZATION, QC_RUNG_KERNEL, QC_RUNG_COUNT } QcRung;
/* Later ones override earlier ones. A run that did not record its rungs has them all unknown. */
typedef enum { QC_RUNG_UNKNOWN, QC_RUNG_SKIPPED, QC_RUNG_HELD, QC_RUNG_EXCUSED, QC_RUNG_BROKEN } QcRungEnd;
extern const char *const qc_rung_names[QC_RUNG_COUNT], *const qc_rung_end_names[QC_RUNG_BROKEN + 1];

/* A node's own loss by source, each as the SQNR that this source alone would leave. */
typedef struct {
    double input_rounding_db, weight_rounding_db, output_rounding_db, clipping_db;
    double inner_rounding_db; /* of quantizers inside a group that ran unfused */
    double kernel_db;         /* the real kernel against exact arithmetic */
    double fault_db;          /* a wrong parameter or structure; it takes the weight rounding with it */
} QcLoss;

#define QC_LOSS_SOURCES 7

typedef struct {
    const char *key, *label; /* in files, and for people */
    size_t offset;           /* in QcLoss */
} QcLossSource;

extern const QcLossSource qc_loss_sources[QC_LOSS_SOURCES];
double qc_loss_db(const QcLoss *loss, int source);
void qc_loss_set_db(QcLoss *loss, int source, double db);
double qc_loss_noise(const QcLoss *loss);             /* of all sources together, over the signal */
double qc_loss_share(const QcLoss *loss, int source); /* of the itemised noise, from 0 to 1 */

typedef struct {
    char *tensor, *op;
    GStrv nodes;
    GStrv inputs;  /* the tensors of the rows that it reads */
    char *qconfig; /* as qc_qconfig_text gives it; NULL for a candidate */
    char *kernel;  /* the implementation that ran it */
    bool quantized, fused, checked;
    QcRungEnd rungs[QC_RUNG_COUNT];
    bool is_input; /* the row of a graph input, which only quantizes */
    QcShape shape; /* in the first batch */
    int channel_axis;
    QcDtype input_dtype;
    QcQparams qparams;    /* of its output */
    double multiply_adds; /* per sample */
    QcErrorStats cumulative, shadow, recorded;
    QcRangeStats range; /* of the float run's tensor */
    double weight_sqnr_db;
    QcLoss loss;
} QcNodeResult;

typedef struct {
    char *tensor;
    QcErrorStats error;
    int64_t worst_sample; /* QC_NONE if the output has no axis of samples */
    double worst_sample_sqnr_db;
    double kl_divergence, top1_agreement; /* of scores over tokens: in nats, and in percent */
    double perplexity, float_perplexity;  /* of the given tokens, under those scores */
    double pooled_cosine;                 /* of hidden states: between the means over each sample's tokens */
    GArray *position_db; /* of doubles: the SQNR at each token's position; NULL if it has none */
    bool is_cache;
} QcOutputResult;

typedef struct {
    char *tensor;
    QcRangeStats range; /* after preprocessing */
    /* For an image, its first sample as the model saw it: uint8 [height, width, 1 or 3]; else NULL. */
    QcTensor *picture;
    bool is_cache;
} QcInputResult;

typedef struct {
    char *suite; /* its name */
    QcVerdict verdict;
    char *verdict_reason; /* why it is inconclusive; else NULL */
    /* The two answers behind the verdict, in words; NULL where there is none. */
    char *faithfulness, *quality;
    /* An object. Strings: qcheck, onednn, hdf5, cpu, isa, command, model, model_sha256, backend, and, if
     * used, candidate, recorded and inject; and the data's checksums. Also threads, seeds{} and
     * cpu_features[]. */
    json_t *environment;
    json_t *settings; /* an object: the suite as it ran, from which the run can be repeated */
    int64_t samples, calibration_samples, samples_replayed, samples_kept;
    int64_t batch_size; /* where the figures depend on it, or the suite sets it; else 0 */
    int64_t decode_steps;
    int64_t unpaired_nodes, unpaired_candidate_nodes, unpaired_candidate_outputs;
    bool synthetic;                               /* the data or the weights come from a seed */
    double float_top1, quantized_top1, agreement; /* in percent */
    double seconds;
    GPtrArray *findings, *nodes, *outputs, *inputs; /* of the types above */
    GPtrArray *notes;                               /* strings: remarks on the run that are no finding */
    json_t *suppressed; /* an array: what was seen and is no finding, as objects with a reason */
    char *run_id;       /* ties result.json to its log; set when the run is stored */
} QcResult;

QcResult *qc_result_new(const char *suite);
void qc_result_free(QcResult *result);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcResult, qc_result_free)

/* These append an entry whose figures are undefined, and lend it. */
QcNodeResult *qc_result_add_node(QcResult *result, const char *tensor);
QcOutputResult *qc_result_add_output(QcResult *result, const char *tensor);
QcInputResult *qc_result_add_input(QcResult *result, const char *tensor);

QcFinding *qc_finding_new(const char *cause, QcSeverity severity, const char *stage);
QcFinding *qc_finding_copy(const QcFinding *finding);
void qc_finding_free(QcFinding *finding);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFinding, qc_finding_free)
void qc_finding_detail(QcFinding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
void qc_finding_figure(QcFinding *finding, const char *key, double value); /* null if it is not finite */
/* Whether it stands at this tensor, or lists it among others that share its cause. */
bool qc_finding_covers(const QcFinding *finding, const char *tensor);
void qc_result_suppress(QcResult *result, const QcFinding *finding, const char *reason);
bool qc_result_has_error(const QcResult *result); /* one that is not expected */

const char *qc_severity_name(QcSeverity severity);
const char *qc_verdict_name(QcVerdict verdict);
const char *qc_result_environment(const QcResult *result, const char *key); /* a string of it, or NULL */
double qc_result_output_db(const QcResult *result, int output);             /* its SQNR */
/* A table from tensor name to QcNodeResult, lent by the result. Look up with qc_result_lookup, which also
 * finds a name that is not UTF-8 in a result that was read back. */
GHashTable *qc_result_index(const QcResult *result);
QcNodeResult *qc_result_lookup(GHashTable *index, const char *tensor);

/* Counts. The rows of graph inputs are no nodes, and expected findings are neither errors nor warnings. */
typedef struct {
    int nodes, checked, quantized, fused;
    int errors, warnings, expected;
    double quantized_multiply_adds_percent;
} QcTally;
QcTally qc_result_tally(const QcResult *result);

/* From a run's folder or a result.json. Per-channel sums, histograms and pictures come from the
 * activations.h5 beside it, if that belongs to the same run; every other figure needs only the JSON. */
QcResult *qc_result_load(const char *path, GError **error);

QcResult *qc_result_load_bare(const char *path, GError **error); /* from the JSON alone */

/* How each row stands out, in the rows' order. */
typedef struct {
    const QcFinding *finding; /* the first at its tensor, or NULL */
    guint rank;               /* 0 is the worst: rows with errors, then by rising shadow SQNR */
} QcStanding;
QcStanding *qc_result_standings(const QcResult *result); /* free with g_free */
