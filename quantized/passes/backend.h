/* A backend is a table: what it fuses, which operators it quantizes and how, and whose kernels run them. */
#pragma once

#include "reference/kernels.h"
#include "reference/passes/fusion.h"

/* How an operator's output gets its qparams. */
typedef enum {
    QC_OUTPUT_OBSERVED,
    QC_OUTPUT_SHARED, /* with its inputs */
    QC_OUTPUT_FIXED,
} QcOutputRule;

typedef struct {
    const char *ops; /* separated by spaces */
    QcOutputRule output;
    bool every_operand; /* is data; otherwise only the first is */
    double scale;       /* when fixed; the zero point is that of uint8 */
    int zero_point;
} QcOperatorRule;

typedef struct {
    const char *name;
    const QcPattern *patterns;
    const QcOperatorRule *operators; /* ends with an empty row */
    QcKernelMaker make_kernel;
} QcBackend;

const QcBackend *qc_backend_find(const char *name);
/* NULL for an operator that stays float. */
const QcOperatorRule *qc_backend_rule(const QcBackend *backend, const QcNode *node);
