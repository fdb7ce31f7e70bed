/* Small graphs from ONNX text. */
#pragma once

#include "reference/graph/graph.h"

/* Every input after the first `n_data` becomes a seeded constant; those named var* are positive. Folded. */
QcGraph *test_graph(const char *text, int n_data);
/* Seeded tensors for the graph's inputs, with 4 for each symbolic size. */
QcFrame *test_inputs(const QcGraph *graph, uint64_t seed);
/* The first output, on the plain kernels in double. */
QcTensor *test_output(const QcGraph *graph, const QcFrame *inputs);
/* Its groups and lone nodes in order, as "ConvReLU MaxPool". Lent. */
const char *test_groups(const QcGraph *graph);
int test_count(const QcGraph *graph, const char *op);
