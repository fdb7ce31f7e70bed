/* A key-value cache is plain outputs, which the next step gets as inputs. They are found by their wiring. */
#pragma once

#include "reference/graph/graph.h"

typedef struct {
    int output; /* its place among the graph's outputs */
    int input;  /* and that of the input which it extends; QC_NONE in a model that takes no past */
} QcCache;

GArray *qc_graph_caches(const QcGraph *graph);                       /* of QcCache, for an inferred graph */
const QcCache *qc_cache_at_output(const GArray *caches, int output); /* or NULL */
const QcCache *qc_cache_at_input(const GArray *caches, int input);
