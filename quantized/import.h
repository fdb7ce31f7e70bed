/* Brings another tool's quantized model into the one form that the rest of qcheck knows: QDQ. */
#pragma once

#include "reference/graph/graph.h"

/* Takes a folded graph and gives a folded one in which:
 *   - QLinearConv and QLinearMatMul are DequantizeLinear, the float operator and QuantizeLinear;
 *   - MatMulInteger and ConvInteger, with the Cast and Mul that rescale them, are the float operator on
 *     dequantized operands, so that a DynamicQuantizeLinear is read only by DequantizeLinear nodes;
 *   - an operator that worked on quantized integers themselves (MaxPool, Reshape, Transpose, ...) stands
 *     between a DequantizeLinear and a QuantizeLinear that both have the writer's qparams;
 *   - a quantized parameter is a DequantizeLinear of a constant, read directly by its operator: a Transpose
 *     or Reshape after it has moved into the constant, and a Gather of integers reads the dequantized table.
 * Every tensor that still exists keeps its name and its values, so that a recording can be matched. */
QcGraph *qc_qdq_import(const QcGraph *graph, GError **error);
