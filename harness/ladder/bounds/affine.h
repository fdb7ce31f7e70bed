/* A layer and the per-channel arithmetic after it (bias, BatchNorm, Mul and Add by constants) as one map:
 *   output[c] = gain[c] * (rows[c] . input) + bias[c].
 * Two graphs that spell a layer differently can be compared in this form. It is worked out apart from the
 * fusion pass, which it checks. */
#pragma once

#include "reference/graph/qparams.h"

typedef struct {
    const QcGraph *graph;
    const QcNode *core;
    int output;     /* the value in which the arithmetic ends */
    bool *absorbed; /* by node */
    bool has_norm;

    int64_t channels, width;
    QcParameter weight;
    QcTensor *rows;  /* the weight's real values as [channels, width] */
    QcTensor *steps; /* a quantized weight's scale, as [channels] or [channels, width]; else NULL */
    double epsilon;  /* of the narrowest float among the parameters */

    QcParameter stored_bias; /* the first constant that is added; `stored` is NULL if there is none */
    double *gain, *bias;
    double *gain_slack, *bias_slack; /* how far rounding of the stored constants can have moved them */
    double *bias_terms;              /* the magnitudes summed into the bias, which may cancel */
} QcAffine;

/* NULL unless the graph has exactly one weighted layer. Without `through_norm`, it stops at a BatchNorm. */
QcAffine *qc_affine_new(const QcGraph *graph, bool through_norm);
void qc_affine_free(QcAffine *affine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcAffine, qc_affine_free)

/* A tensor of the weight's shape as [channels, width]. */
QcTensor *qc_affine_as_rows(const QcAffine *affine, const QcTensor *tensor);
/* One channel's weights with the gain applied, and their steps; either may be NULL. */
void qc_affine_row(const QcAffine *affine, int64_t channel, double *weights, double *steps);
/* Appends to `graph`, which has the ids of affine->graph, that layer with the parameters of `source`. */
void qc_affine_append(QcGraph *graph, const QcAffine *affine, const QcAffine *source);

/* The spacing of floats in which a parameter was stored. */
double qc_parameter_epsilon(const QcParameter *parameter);
/* Whether it may be half a step off. Zeros with a scale of 1 may not: tools store a tensor of true zeros so.
 */
bool qc_parameter_is_rounded(const QcParameter *parameter);
/* Each element's step, in the parameter's shape; zeros unless it is rounded. */
QcTensor *qc_parameter_steps(const QcParameter *parameter);
