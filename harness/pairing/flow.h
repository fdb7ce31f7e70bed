/* Follows unknown factors through a graph. Each element of a tensor has a label, which says by which unknown
 * it may be multiplied. Nodes pass labels on, tie unknowns together, or need them to be 1. */
#pragma once

#include "reference/graph/graph.h"

enum { QC_ANY_FACTOR, QC_NO_FACTOR, QC_FIRST_UNKNOWN }; /* the labels of a zero, and of a factor of 1 */

typedef struct {
    const QcGraph *graph;
    const QcShape *shapes;   /* in one run; of rank QC_UNKNOWN where there was none */
    const QcFrame *settings; /* of that run: at least its small tensors */
    bool *is_data;
    QcFrame *labels; /* NULL for QC_NO_FACTOR throughout */
    GArray *ties;    /* int by label: another that it equals, or itself */
} QcFlow;

QcFlow *qc_flow_new(const QcGraph *graph, const QcShape *shapes, const QcFrame *settings);
void qc_flow_free(QcFlow *flow);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFlow, qc_flow_free)

int *qc_flow_add_unknowns(QcFlow *flow, int64_t count);
/* Labels a value by channel. */
void qc_flow_write(QcFlow *flow, int value, const int *labels, int64_t channels, int trailing_axes);
/* Ties together the elements of each channel of a value, and gives their labels. */
int *qc_flow_read(QcFlow *flow, int value, int64_t channels, int trailing_axes);
void qc_flow_stop(QcFlow *flow, int value); /* its factors must be 1 */
void qc_flow_through(QcFlow *flow, const QcNode *node);
