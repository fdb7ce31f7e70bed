/* MaxPool directly on float32, uint8 or int8, where the plain kernel goes through double. */
#pragma once

#include "reference/graph/graph.h"

/* Equals the plain kernel. NULL for other dtypes, for malformed nodes, and for unusually wide windows. */
QcTensor *qc_max_pool(const QcNode *node, const QcTensor *input);
