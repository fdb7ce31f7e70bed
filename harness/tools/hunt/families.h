/* The patterns that optimizers rewrite. A family continues a sketch from qc_put_start, and gives the float
 * tensor in which it ends. It draws the details that a rewrite should check, and may forget to. */
#pragma once

#include "harness/tools/hunt/steps.h"

typedef struct {
    const char *name;
    int (*draw)(QcSketch *s);
    int quantized; /* how often in 100 its graph is then put in QDQ form */
} QcFamily;

/* A table to a file, each ending in an empty row. */
extern const QcFamily QC_LAYER_FAMILIES[], QC_SPELLED_FAMILIES[], QC_ALGEBRA_FAMILIES[], QC_LAYOUT_FAMILIES[],
    QC_INTEGER_FAMILIES[];
