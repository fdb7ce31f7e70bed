/* What the ladder saw: where, what differs, and by how much. An observation has no severity, and is never
 * withdrawn; the verdict decides what becomes of it. */
#pragma once

#include "harness/ladder/check/cause.h"

typedef struct QcNodeCheck QcNodeCheck;

typedef struct {
    const QcCause *cause;
    QcKind kind;
    const QcNodeCheck *node; /* or NULL */
    QcFinding *account;      /* its place, words and figures; the severity there means nothing */
    bool of_parameters;      /* further training could have done it */

    /* What ties it to observations at other nodes; each may be NULL. */
    const QcNodeCheck *reader;   /* that reads this node's tensor with other qparams */
    const char *reads, *skipped; /* the tensor that it reads, in place of one that nothing computes */

    /* Of a choice. */
    QcQparams range; /* QC_UNQUANTIZED for a parameter's scale */
    bool loses_sign; /* the range starts at 0, and much of the tensor is negative */

    /* Its measured effect; NAN where it was not weighed. */
    double kept_db;            /* of the tensor or the weights, after a choice */
    double rise, channel_rise; /* the noise that moved parameters add, over what the node has anyway */
    double stray;              /* one channel's distance from a bias correction, over the others' */
    double tuned_share;        /* of the error of plain rounding, that moved parameters have */
    double output_db;          /* of the float model's outputs, with this choice alone */
    double output_share;       /* that noise, over all the noise at the outputs */
    bool ruins;                /* an output is ruined, and this does most of it */
} QcObservation;

QcFinding *qc_account_new(const QcCause *cause, const char *format, va_list arguments) G_GNUC_PRINTF(2, 0);
QcObservation *qc_observation_new(const QcCause *cause, QcFinding *account); /* takes it */
void qc_observation_free(QcObservation *seen);
void qc_finding_help(QcFinding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
void qc_stage(QcObservation *seen, QcRung rung); /* for a cause of any stage */

#define qc_detail(seen, ...) qc_finding_detail((seen)->account, __VA_ARGS__)
#define qc_figure(seen, key, value) qc_finding_figure((seen)->account, key, (double)(value))
#define qc_help(seen, ...) qc_finding_help((seen)->account, __VA_ARGS__)
