/* Makes one node work on tensors whose axes stand in another order. */
#pragma once

#include "quantized/import.h"
#include "reference/onnx/expansion.h"

/* Whether it can. It then takes all its turning inputs, which are data of one rank, in any one order. */
bool qc_node_can_turn(const QcGraph *graph, const bool *is_data, const QcNode *node);
bool qc_input_turns(const QcGraph *graph, const bool *is_data, const QcNode *node, int input);
bool qc_output_turns(const QcGraph *graph, const QcNode *node, int output);

/* Appends e->node, reading `inputs` and writing `outputs`, with its axes and parameters in the new order. */
void qc_append_turned(QcExpansion *e, const bool *is_data, QcAxisOrder order, const int *inputs,
                      const int *outputs);
