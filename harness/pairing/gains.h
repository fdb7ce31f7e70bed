/* The nodes in which a tool can hide a factor per channel: a layer or a norm with the per-channel arithmetic
 * after it, or such arithmetic alone. Whatever their spelling,
 *   output[c] = gain[c] * (rows[c] . input) + bias[c]. */
#pragma once

#include "reference/graph/parameter.h"

enum { QC_MAX_GAIN_NODES = 8 };

typedef struct {
    const QcGraph *graph;
    const QcNode *nodes[QC_MAX_GAIN_NODES];
    int n_nodes;
    int input, output;
    int64_t channels;
    int trailing_axes; /* after that of the channels */

    /* Without a layer, each channel is a group whose one weight is 1. */
    bool has_layer;
    QcRows rows;
    int64_t groups, group_inputs;

    double epsilon; /* of the coarsest float among the parameters */
    double *gain, *gain_step, *bias, *bias_step;
    double *beta, *beta_step; /* of a norm that is the last node; else 0 */
} QcGains;

/* As many nodes from `first` on as end in a value that `ends` marks; or NULL. With `ends` NULL, just one. */
QcGains *qc_gains_from(const QcGraph *graph, const QcReaders *readers, const QcNode *first, const bool *ends);
/* Those of the same kind and size that end in `output`; or NULL. Arithmetic alone reaches back to `input`. */
QcGains *qc_gains_like(const QcGains *like, const QcGraph *graph, int input, int output);
void qc_gains_free(QcGains *gains);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcGains, qc_gains_free)

/* Some channels' weights with their gain, and how far rounding can have moved each, both ways together. */
void qc_gains_rows(const QcGains *gains, int64_t first, int64_t count, double *weights, double *steps);
int64_t qc_gains_input_of(const QcGains *gains, int64_t channel, int64_t column);

/* Makes the copies of its nodes in `graph`, which has the ids of gains->graph, take an input whose channels
 * are multiplied by `in`, and give an output whose channels are multiplied by `out`. */
void qc_gains_rescale(const QcGains *gains, QcGraph *graph, const double *in, const double *out);
