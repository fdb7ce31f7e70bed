/* The operator table, whose plain C kernels are the oracle for everything else.
 *
 * Each operator has its meaning at opset QC_OPSET; the loader rewrites other versions. Every float operand
 * may be float16, float32 or float64. A kernel computes in double and rounds once, so a graph run in
 * float64 is exact for our purposes. "qcheck.Observe" is the identity. */
#pragma once

#include "reference/graph/parameter.h"
#include "reference/ops/traits.h"

/* Their names and kinds; the nodes of unknown operators pass. Errors do not name the node. */
bool qc_operator_check_attributes(const QcNode *node, GError **error);

/* Runs one node. `inputs` has n_inputs entries, NULL where omitted. `outputs` has n_outputs entries, and
 * receives a new reference for each that the node does not omit. Errors name the node. */
bool qc_operator_run(const QcNode *node, QcTensor *const *inputs, QcTensor **outputs, GError **error);
/* The same for a Gemm or a MatMul whose second input is the stored tensor of `weight`, a matrix. */
bool qc_layer_run(const QcNode *node, QcTensor *const *inputs, const QcParameter *weight, QcTensor **outputs,
                  GError **error);
