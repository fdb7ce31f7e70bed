/* A layer and the per-channel arithmetic after it (bias, BatchNorm, Mul and Add by constants) as one map:
 *   output[c] = gain[c] * (rows[c] . input) + bias[c].
 * Two graphs that spell a layer differently can be compared in this form. It is worked out apart from the
 * fusion pass, which it checks. */
#pragma once

#include "harness/ladder/bounds/rounding.h"
#include "reference/graph/qparams.h"

typedef struct {
    const QcGraph *graph;
    const QcNode *core;
    int output;     /* the value in which the arithmetic ends */
    bool *absorbed; /* by node */
    bool has_norm;

    int64_t channels, width;
    QcParameter weight;
    QcRows rows;            /* the same, by channel */
    const QcFormat *format; /* the coarsest float among the parameters */

    QcParameter stored_bias; /* the first constant that is added; `stored` is NULL if there is none */
    double *gain, *bias;
    double *gain_slack, *bias_slack; /* how far rounding of the stored constants can have moved them */
    double *bias_terms;              /* the magnitudes summed into the bias, which may cancel */
} QcAffine;

/* NULL unless the graph has exactly one weighted layer. Without `through_norm`, it stops at a BatchNorm. */
QcAffine *qc_affine_new(const QcGraph *graph, bool through_norm);
void qc_affine_free(QcAffine *affine);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcAffine, qc_affine_free)

/* The weights of some channels with the gain applied, and their steps; either may be NULL. */
void qc_affine_rows(const QcAffine *affine, int64_t first, int64_t count, double *weights, double *steps);
/* A channel's scale; NAN for a float weight, and for one whose scales vary within a channel. */
double qc_affine_scale(const QcAffine *affine, int64_t channel);
/* Appends to `graph`, which has the ids of affine->graph, that layer with the parameters of `source`. */
void qc_affine_append(QcGraph *graph, const QcAffine *affine, const QcAffine *source);

/* The float in which a parameter, or its scale, was stored; no finer than the working format. */
const QcFormat *qc_parameter_format(const QcParameter *parameter);
/* Whether it may be half a step off. Zeros with a scale of 1 may not: tools store a tensor of true zeros
 * so. */
bool qc_parameter_is_rounded(const QcParameter *parameter);
