/* The part of the QDQ import that handles MatMulInteger and ConvInteger. */
#pragma once

#include "reference/onnx/expansion.h"

/* If e->node, which is in `source`, ends a chain of such an operator, a Cast, the Muls by its scales and for
 * a Conv the Add of its bias, this appends the float operator on dequantized operands. Else it does
 * nothing. */
bool qc_import_rescale(QcExpansion *e, const QcGraph *source, const QcReaders *readers);
