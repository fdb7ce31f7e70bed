/* Runs a graph node by node on the plain kernels: the oracle, and the engine of every replay. */
#pragma once

#include "reference/graph/graph.h"

typedef enum {
    QC_AS_DECLARED, /* each tensor in its own dtype */
    QC_IN_DOUBLE,   /* every float widened first, so that a QDQ graph gives exact arithmetic */
} QcPrecision;

/* A frame of all the graph's values, holding its constants and `inputs`, which are in the graph's order. */
QcFrame *qc_graph_bind(const QcGraph *graph, QcTensor *const *inputs);
bool qc_node_eval(const QcNode *node, QcFrame *values, QcPrecision precision, GError **error);
/* The same, but a streamed parameter is never expanded for a product or a lookup, which reads it from the
 * graph. Its value stays out of the frame unless another kind of node, or the caller, needs it. */
bool qc_graph_node_eval(const QcGraph *graph, const QcNode *node, QcFrame *values, QcPrecision precision,
                        GError **error);
int qc_streamed_operand(const QcGraph *graph,
                        const QcNode *node); /* which of its inputs that is; or QC_NONE */
QcFrame *qc_graph_eval(const QcGraph *graph, QcTensor *const *inputs, QcPrecision precision, GError **error);
