/* Fusion by a table of patterns. It folds BatchNorm into the layer before it, and labels each match as a
 * group. It knows nothing of qconfigs: whoever does passes a callback. */
#pragma once

#include "reference/ops/traits.h"

#define QC_MAX_GROUP 5

/* What a node can be in a pattern. */
typedef enum {
    QC_ROLE_NONE,
    QC_ROLE_CONV,
    QC_ROLE_CONV_TRANSPOSE,
    QC_ROLE_LINEAR, /* a Gemm, or a MatMul with the Add of its bias */
    QC_ROLE_BATCH_NORM,
    QC_ROLE_ADD,
    QC_ROLE_RELU, /* or ReLU6 */
    QC_ROLE_LEAKY_RELU,
} QcRole;

/* Each node after the first is the only reader of the one before. A table ends with an empty pattern, and
 * its first match wins. */
typedef struct {
    QcRole roles[4];
} QcPattern;

typedef struct {
    int count;
    int nodes[QC_MAX_GROUP];
    const char *op; /* interned, such as "ConvAddReLU" */
} QcMatch;

typedef bool (*QcMayFuse)(const QcGraph *graph, const QcMatch *match, void *data);

/* Every node in exactly one QcMatch, in running order. A refused match falls to a later pattern.
 * `may_fuse` may be NULL. */
GArray *qc_fusion_match(const QcGraph *graph, const QcPattern *table, QcMayFuse may_fuse, void *data);
QcGraph *qc_fuse(const QcGraph *graph, const QcPattern *table, QcMayFuse may_fuse, void *data);
/* Labels the groups and folds nothing: for a graph that must keep its own parameters. */
QcGraph *qc_label_groups(const QcGraph *graph, const QcPattern *table);

/* A Conv, ConvTranspose, Gemm or MatMul whose weight is fixed before the run. */
bool qc_is_weighted(const QcGraph *graph, const QcNode *node);
int qc_count_layers(const QcGraph *graph); /* such nodes */
bool qc_is_linear(const QcGraph *graph, const QcNode *node);
/* The Add that gives a MatMul its bias, or QC_NONE. */
int qc_linear_bias_node(const QcGraph *graph, const QcReaders *readers, const QcNode *matmul);

/* Appends `layer`, and `bias_add` if there is one, with `norm` folded in (fold_batch_norm.c). */
bool qc_batch_norm_folds(const QcGraph *graph, const QcReaders *readers, const QcNode *layer,
                         const QcNode *norm);
void qc_append_folded(QcGraph *graph, const QcNode *layer, const QcNode *bias_add, const QcNode *norm);
