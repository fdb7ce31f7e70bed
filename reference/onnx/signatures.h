/* What each operator's specification allows at each opset. The operator table is laxer on purpose: it serves
 * replays too, which widen floats to double. */
#pragma once

#include "reference/graph/graph.h"

#define QC_TYPE_BIT(dtype) (1U << (dtype))

/* `inputs` and `outputs` have a letter per operand. Inputs after '|' are optional, and '*' repeats the last
 * letter. The operands that share one of T, U, V and W have one type, which is among that letter's `types`.
 * f is float32, i int32, l int64, u uint8 and b bool. An attribute gives the type of an output '?'. */
typedef struct {
    const char *ops;
    int since; /* the row holds until the operator's next row */
    const char *inputs, *outputs;
    unsigned types[4];
} QcSignature;

/* The operator's next row, or after NULL its first. NULL if there is none. */
const QcSignature *qc_signature_next(const QcNode *node, const QcSignature *signature);
int qc_dtype_first_opset(QcDtype dtype); /* before which no operator takes it */
/* 0 for an attribute that is as old as its operator. */
int qc_attribute_first_opset(const QcNode *node, const char *name);
