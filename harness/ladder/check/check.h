/* The state of one run while it is measured and judged. */
#pragma once

#include "harness/ladder/check/cause.h"
#include "harness/pairing.h"

/* Sums of squares over the replayed samples. */
typedef struct {
    double signal;
    double input, weight, output, clipping, inner, kernel;
    double total;    /* of the shadow run */
    double if_fused; /* what the total would be with no quantizer inside the group */
} QcLossSums;

/* What one activation quantizer does to the float tensor that it is given. */
typedef struct {
    char *name;
    QcQparams qparams;
    QcRangeStats range;
    double signal, rounding_noise; /* over the replayed samples */
    QcErrorStats error;            /* the same by channel, if its qparams vary */
} QcQuantizerUse;

typedef struct {
    const QcSegment *segment;
    QcNodeResult *row;
    char *ops;           /* "Conv + BatchNormalization + Relu" */
    GPtrArray *findings; /* lent from the result */
    QcLossSums loss;
    QcQuantizerUse output;
    GPtrArray *inner;   /* QcQuantizerUse of the quantizers inside it */
    double usual_noise; /* the highest mean square error of a replayed batch */
    char *unchecked;    /* why a replay was impossible */

    /* What the fusion and quantization rungs have settled. */
    struct {
        bool wrong;         /* they found an error, and need not look again */
        bool by_output;     /* its parameters had no counterparts, so only its output was judged */
        bool tuned;         /* its parameters were moved, in a way that a replay excuses */
        bool gains;         /* and that error is strictly below plain rounding's */
        bool one_structure; /* fused and quantized, it is sound and alike, so one replay serves both */
        QcFinding *doubted; /* an error that tuning would explain, if the file's other layers show any */
    } form;

    int replays;

    /* Findings that stand at another node, and whose echoes here are not reported. */
    bool misled;       /* it reads a tensor with the wrong qparams */
    double poor_range; /* the highest impact found of its range, here or where its qparams come from; or 0 */
} QcNodeCheck;

typedef struct QcSaturationWatch QcSaturationWatch;
typedef struct QcLeaves QcLeaves;

typedef struct {
    const QcJob *job;
    const QcPipeline *pipeline;
    const QcPairing *pairing;
    QcResult *result;
    int n_nodes;
    QcNodeCheck *nodes; /* by segment */
    QcSaturationWatch *saturation;
    char *breakdown;  /* why a candidate could not run end to end; or NULL */
    QcFrame *scratch; /* of the reference's values, and empty between replays */
    QcLeaves *leaves; /* NULL if the suite has none */
} QcCheck;

QcCheck *qc_check_new(const QcJob *job, const QcPipeline *pipeline, const QcPairing *pairing,
                      QcResult *result);
void qc_check_free(QcCheck *check);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcCheck, qc_check_free)

QcNodeCheck *qc_check_node_of(const QcCheck *check,
                              const char *tensor); /* a tensor of the reference; or NULL */
/* The node in which a value of the lowered graph is computed; or NULL. */
QcNodeCheck *qc_check_writer_of(const QcCheck *check, int value);
QcNodeCheck *qc_check_input_node(const QcCheck *check, const QcNodeCheck *node, guint input); /* or NULL */
/* Fills in what only a run can tell of a row: its shape, channel axis and multiply-adds. */
void qc_check_describe(const QcCheck *check, QcNodeCheck *node, const QcFrame *floats, int64_t rows);

double qc_multiply_adds(const QcStep *step, const QcFrame *floats); /* of a float step, in this batch */

/* Adds a finding at a node, which may be NULL, and lends it. */
QcFinding *qc_report(const QcCheck *check, QcNodeCheck *node, const QcCause *cause, const char *format, ...)
    G_GNUC_PRINTF(4, 5);
QcFinding *qc_reported(const QcNodeCheck *node, const QcCause *cause); /* all three accept NULL */
bool qc_has_error(const QcNodeCheck *node);
bool qc_has_kernel_error(const QcNodeCheck *node);
void qc_withdraw(const QcCheck *check, QcNodeCheck *node, const QcCause *cause);
