/* A float graph cut into the units by which two graphs are matched. A unit is a node; or a layer, with the
 * per-channel arithmetic after it that one tool folds and another leaves. */
#pragma once

#include "reference/ops/traits.h"

typedef struct {
    const QcGraph *graph;
    QcReaders *readers;
    bool *is_data;
    int *next;     /* by node: the next node of its unit, or QC_NONE */
    bool *is_head; /* by node */
} QcUnits;

QcUnits qc_units_of(const QcGraph *graph);
void qc_units_clear(QcUnits *units);

const QcNode *qc_unit_last(const QcUnits *units, int head);
int qc_unit_output(const QcUnits *units, int head);
/* The operands of a node that carry data, as a new array of values. */
GArray *qc_unit_operands(const QcUnits *units, int head);

/* Whether one could be the other, rightly or by a slip: Gemm and MatMul, two pools, two activations. */
bool qc_nodes_are_akin(const QcNode *a, const QcNode *b);
/* Whether the node scales, shifts or normalizes that value by parameters alone. */
bool qc_is_arithmetic_on(const QcGraph *graph, const QcNode *node, int value);
