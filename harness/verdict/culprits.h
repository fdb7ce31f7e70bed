/* The subject's sources of noise, and the subject with some of them undone. */
#pragma once

#include "harness/ladder/check/check.h"

/* One quantized weight; or the quantizers of one tensor, with those that only hand its integers on. */
typedef struct {
    const QcNodeCheck *node; /* where it is first met */
    bool is_weight;
    const QcNodeCheck *last; /* of the nodes that share its range */
} QcCulprit;

/* What a node of the quantized graph is to the culprits. */
typedef struct {
    int culprit;                  /* or QC_NONE */
    const QcNodeCheck *owner;     /* in which it stands */
    double low, high;             /* of the activation that a quantizer's range stands for */
    QcTensor *rounded, *original; /* the values of a parameter's dequantizer, and the source's */
} QcCulpritRole;

typedef struct {
    const QcGraph *graph;
    int count;
    QcCulprit *at;
    QcCulpritRole *roles; /* by node */
} QcCulprits;

QcCulprits *qc_culprits_new(const QcCheck *check);
void qc_culprits_free(QcCulprits *culprits);
char *qc_culprit_text(const QcCulprit *culprit); /* "the weights of 'conv1'" */

/* `undone` goes by culprit. With `as_floats`, the parameters that stay rounded are dequantized once and for
 * all. */
QcGraph *qc_culprits_undo(const QcCulprits *culprits, const bool *undone, bool as_floats);
