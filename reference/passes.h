/* Inference and constant folding, which every graph goes through after it is loaded. */
#pragma once

#include "reference/graph/graph.h"

/* Checks every node's operands, and fills in each value's dtype, and its shape as far as it is known.
 * Unknown operators are listed all at once, as QC_ERROR_UNSUPPORTED. */
bool qc_graph_infer(QcGraph *graph, GError **error);
bool qc_refuse_operators(const char *list, guint count, GError **error); /* sets that error */

/* A verified, inferred and pruned graph in which constant expressions and known shapes are constants, and
 * Identity and Dropout are gone. Other values keep their names, and inputs and outputs their order.
 * DequantizeLinear is never folded, so a quantized parameter keeps its integers. */
QcGraph *qc_graph_fold(const QcGraph *graph, GError **error);
