/* Finds a LayerNorm or an RMSNorm that an exporter has spelled out in Pow, ReduceMean, Sqrt and Div. */
#pragma once

#include "reference/graph/graph.h"

/* By node: whether it is part of one, its closing scale and shift included. */
bool *qc_spelled_norm_nodes(const QcGraph *graph);
