/* Which of a model's values are parameters, told by how its nodes read them. */
#pragma once

#include "reference/graph/graph.h"

/* The graph input or constant behind an operand, through Identity, Cast and the Transpose of a matrix; or
 * QC_NONE. It must be a float tensor of fixed shape, and not the first input. `transposed` may be NULL. */
int qc_parameter_origin(const QcGraph *graph, int value, bool *transposed);
/* The operand that holds the weight of a Conv, ConvTranspose, Gemm or MatMul; or QC_NONE. */
int qc_weight_operand(const QcGraph *graph, const QcNode *node);

/* The ids (int) of the graph inputs that are read as parameters, in order of first use. */
GArray *qc_parameter_inputs(const QcGraph *graph);
/* Those; or if there are none, the constants that are read as parameters. */
GArray *qc_parameter_values(const QcGraph *graph);
