/* A rough mean and variance for each tensor of a seeded model, by arithmetic alone, so that each layer's
 * weights can be scaled to its input. Seeded weights depend on every constant here: none may change. */
#pragma once

#include "reference/graph/graph.h"

typedef struct {
    double mean, variance; /* over all elements */
} QcMoments;

/* Of the outputs of a node without parameters, given those of the values before it, by id. */
QcMoments qc_moments_after(const QcGraph *graph, const QcNode *node, const QcMoments *values);
