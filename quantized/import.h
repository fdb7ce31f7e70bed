/* Brings another tool's quantized model into the one form that the rest of qcheck knows: QDQ. */
#pragma once

#include "reference/graph/graph.h"

/* Takes a folded graph and gives a folded one in which:
 *   - QLinearConv and QLinearMatMul are DequantizeLinear, the float operator and QuantizeLinear;
 *   - MatMulInteger and ConvInteger, with the Cast and Mul that rescale them, are the float operator on
 *     dequantized operands, so that a DynamicQuantizeLinear is read only by DequantizeLinear nodes;
 *   - an operator that worked on quantized integers themselves (MaxPool, Reshape, Transpose, ...) stands
 *     between a DequantizeLinear and a QuantizeLinear that both have the writer's qparams;
 *   - a QuantizeLinear and the Clip that narrows its integers are one node, with QC_LEVELS;
 *   - a quantized parameter is a DequantizeLinear of a constant, read directly by its operator: a Transpose
 *     or Reshape after it has moved into the constant, and a Gather of integers reads the dequantized table.
 * Every tensor that still exists keeps its name and its values, so that a recording can be matched. */
QcGraph *qc_qdq_import(const QcGraph *graph, GError **error);

/* Each of the following takes a folded graph, and gives one that computes the same outputs. */

/* The nodes in an order that follows from the wiring alone. Values keep their ids (order.c). */
QcGraph *qc_in_canonical_order(const QcGraph *graph);

/* Axis i of one tensor is axis axes[i] of another. */
typedef struct {
    int rank;
    int axes[QC_MAX_RANK];
} QcAxisOrder;

QcAxisOrder qc_axis_order_inverse(QcAxisOrder order);
/* Appends the Transpose, or an Identity if it would move nothing. */
void qc_append_transpose(QcGraph *graph, QcAxisOrder order, int input, int output);

/* Turns stretches that hold their tensors in another layout than `model` does, such as NHWC, into the
 * model's. A turned tensor keeps its name, under which `turned` gets the QcAxisOrder that makes it from the
 * file's (layout.c). */
QcGraph *qc_adopt_layout(const QcGraph *graph, const QcGraph *model, GHashTable *turned, GError **error);

/* Gives their integers back to weights that were quantized and then stored as floats again, unless the
 * model's own lie on a grid too (grids.c). */
QcGraph *qc_recover_grids(const QcGraph *graph, const QcGraph *model, GError **error);
