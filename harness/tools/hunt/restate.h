/* Optimizers match an operator only at the opsets that they list, so the same graph is tried at several. */
#pragma once

#include "reference/graph/graph.h"

/* The graph as a file of that opset, 12 or later, would state it. NULL if it has no such form. */
QcGraph *qc_restate(const QcGraph *graph, int64_t opset);
