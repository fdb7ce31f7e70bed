/* What an operator is, as its row in the operator table says. Passes and detectors ask these, not names. */
#pragma once

#include "reference/graph/graph.h"

typedef uint64_t QcTraits;

#define QC_OP_CONVOLUTION (1ULL << 0)   /* a layer that slides its weight over the input */
#define QC_OP_MATRIX (1ULL << 1)        /* a layer that multiplies two matrices */
#define QC_OP_TRANSPOSED (1ULL << 2)    /* a convolution that spreads each input over the output */
#define QC_OP_BATCHED (1ULL << 3)       /* a matrix layer over the last axis of any rank, with no bias */
#define QC_OP_INTEGER_LAYER (1ULL << 4) /* a layer that reads integers */
#define QC_OP_ACTIVATION (1ULL << 5)
#define QC_OP_CLAMP (1ULL << 6)     /* an activation that a quantizer's range can stand for */
#define QC_OP_LEAK (1ULL << 7)      /* an activation that only shrinks negative values */
#define QC_OP_POINTWISE (1ULL << 8) /* arithmetic from which activations are spelled */
#define QC_OP_SHIFT (1ULL << 9)
#define QC_OP_SCALE (1ULL << 10)
#define QC_OP_ORDERED (1ULL << 11)    /* its first two operands are alike, and do not commute */
#define QC_OP_NORM (1ULL << 12)       /* by statistics of the data; then a gain and a bias */
#define QC_OP_FIXED_NORM (1ULL << 13) /* by stored statistics: a gain, a bias, the mean and the variance */
#define QC_OP_SOFTMAX (1ULL << 14)
#define QC_OP_POOL (1ULL << 15) /* over a window */
#define QC_OP_GLOBAL_POOL (1ULL << 16)
#define QC_OP_BLEND (1ULL << 17) /* each output is a weighted mean of inputs */
#define QC_OP_RESAMPLE (1ULL << 18)
#define QC_OP_PAD (1ULL << 19)
#define QC_OP_JOIN (1ULL << 20)
#define QC_OP_RESHAPE (1ULL << 21) /* keeps the order of the elements */
#define QC_OP_PERMUTE (1ULL << 22)
#define QC_OP_PICK (1ULL << 23)           /* each output is one of the inputs */
#define QC_OP_TRANSCENDENTAL (1ULL << 24) /* devices take it from a table or a polynomial */
#define QC_OP_SETTINGS (1ULL << 25)       /* operands after the first are settings, not parameters */
#define QC_OP_QUANTIZE (1ULL << 26)
#define QC_OP_DEQUANTIZE (1ULL << 27)
#define QC_OP_CAST (1ULL << 28)
#define QC_OP_IDENTITY (1ULL << 29)
#define QC_OP_MEASURE (1ULL << 30)  /* reads only its input's shape */
#define QC_OP_COSTLY (1ULL << 31)   /* no layer or pool, yet its time grows faster than its operands */
#define QC_OP_GAUSSIAN (1ULL << 32) /* erf, or a gate made of it */

#define QC_OP_LAYER (QC_OP_CONVOLUTION | QC_OP_MATRIX)
#define QC_OP_ARITHMETIC (QC_OP_SHIFT | QC_OP_SCALE)
#define QC_OP_ANY_NORM (QC_OP_NORM | QC_OP_FIXED_NORM)
#define QC_OP_MOVER (QC_OP_RESHAPE | QC_OP_PERMUTE)
#define QC_OP_QDQ (QC_OP_QUANTIZE | QC_OP_DEQUANTIZE)

/* Whether it has any of the traits. False for NULL, and for an unknown operator. */
bool qc_node_has(const QcNode *node, QcTraits traits);
bool qc_graph_has(const QcGraph *graph, QcTraits traits);

/* The axis of a layer's weight that runs over output channels, and how many groups share that axis. */
int qc_layer_weight_axis(const QcNode *layer, int weight_rank);
int64_t qc_layer_weight_groups(const QcNode *layer);
/* The axis of a layer's output that runs over its channels. */
int qc_layer_output_axis(const QcNode *layer, int rank);

/* For each value, whether an input reaches it past no node with any of the traits. */
bool *qc_graph_dependents(const QcGraph *graph, QcTraits barriers);
/* For each value, whether it depends on the samples themselves, and not just on their shape. */
bool *qc_graph_data_values(const QcGraph *graph);
