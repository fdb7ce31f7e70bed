/* The state of one run while it is measured and judged. */
#pragma once

#include "harness/ladder/check/observation.h"
#include "harness/ladder/check/policy.h"
#include "harness/pairing.h"
#include "reference/exec/tape.h"
#include "reports/stats/attention.h"
#include "reports/stats/padding.h"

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

struct QcNodeCheck {
    const QcSegment *segment;
    QcNodeResult *row;
    char *ops;       /* "Conv + BatchNormalization + Relu" */
    GPtrArray *seen; /* its observations, lent by the check */
    QcLossSums loss;
    QcQuantizerUse output;
    GPtrArray *inner; /* QcQuantizerUse of the quantizers inside it */
    char *unchecked;  /* why a rung was skipped */
    int replays;
    bool by_output;   /* its parameters had no counterparts, so only its output was judged */
    bool misled;      /* it reads a tensor with the wrong qparams */
    bool is_recorded; /* a recording has its tensor */
    GData *memos;     /* what is worked out once for all its replays */

    /* Parameters that moved with no pattern. The errors are with them and with plain rounding, first on the
     * reference's tensors and then on those of the subject's own run. */
    QcObservation *moved;
    QcErrorStats moved_errors[2][2];
};

typedef struct QcSaturationWatch QcSaturationWatch;
typedef struct QcLeaves QcLeaves;

typedef struct {
    const QcJob *job;
    const QcPipeline *pipeline;
    const QcPairing *pairing;
    QcResult *result;
    const QcThreshold *policy; /* by QcThresholdId */
    int n_nodes;
    QcNodeCheck *nodes; /* by segment */
    GPtrArray *seen;    /* every QcObservation */
    QcSaturationWatch *saturation;
    char *breakdown;  /* why a candidate could not run end to end; or NULL */
    QcFrame *scratch; /* of the reference's values, and empty between replays */
    QcTape *tape,
        *own; /* the batch at hand in the reference; and in the subject, once qc_check_own_tape needs it */
    QcLeaves *leaves;       /* NULL if the suite has none */
    QcAttentionRole *roles; /* by value of the reference */
    QcPadding padding;      /* of the batch at hand */
    bool masked, padded;    /* some batch has had a mask, and some mask a padded position */
} QcCheck;

QcCheck *qc_check_new(const QcJob *job, const QcPipeline *pipeline, const QcPairing *pairing,
                      QcResult *result, const QcThreshold *policy);
void qc_check_free(QcCheck *check);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcCheck, qc_check_free)

QcNodeCheck *qc_check_node_of(const QcCheck *check,
                              const char *tensor); /* a tensor of the reference; or NULL */
/* The node in which a value of the lowered graph is computed; or NULL. */
QcNodeCheck *qc_check_writer_of(const QcCheck *check, int value);
/* The node whose tensor these integers hold, even if their quantizer is its reader's, or SmoothQuant scaled
 * it. */
QcNodeCheck *qc_check_owner_of(const QcCheck *check, int integers);
QcNodeCheck *qc_check_input_node(const QcCheck *check, const QcNodeCheck *node, guint input); /* or NULL */
/* Fills in what only a run can tell of a row: its shape, channel axis and multiply-adds. */
void qc_check_describe(const QcCheck *check, QcNodeCheck *node, const QcFrame *floats, int64_t rows);

double qc_multiply_adds(const QcStep *step, const QcFrame *floats); /* of a float step, in this batch */

/* The subject's inputs, given the reference's values. */
QcFrame *qc_subject_inputs(const QcCheck *check, const QcFrame *floats);
QcTape *qc_check_own_tape(QcCheck *check);
/* What the subject holds for a segment's tensor, in the form of the reference's. */
QcTensor *qc_as_reference(const QcView *view, const QcTensor *held, QcDtype dtype);
/* The reference's values, each replaced by what the subject's own run has for it. */
QcFrame *qc_check_own_run(const QcCheck *check, const QcFrame *floats, GError **error);

/* Adds an observation at a node, which may be NULL, and lends it. */
QcObservation *qc_report(const QcCheck *check, QcNodeCheck *node, const QcCause *cause, const char *format,
                         ...) G_GNUC_PRINTF(4, 5);
const QcObservation *qc_reported(const QcNodeCheck *node, const QcCause *cause); /* NULL for a NULL node */
bool *qc_check_downstream_of_mistakes(const QcCheck *check); /* by node, those that have one too */
void qc_rung_ends(QcNodeCheck *node, QcRung rung, QcRungEnd end);
bool qc_rung_is_broken(const QcNodeCheck *node, QcRung rung);
