/* The subject's sources of noise, and the subject with some of them undone. */
#pragma once

#include "harness/ladder/check/check.h"

typedef enum {
    QC_CULPRIT_QUANTIZER, /* the quantizers of one tensor, with those that only hand its integers on */
    QC_CULPRIT_WEIGHTS,   /* one rounded parameter */
    QC_CULPRIT_CAST,      /* one tensor in a narrow float, whether a Cast writes it or another operator */
} QcCulpritKind;

typedef struct {
    const QcNodeCheck *node; /* where it is first met */
    QcCulpritKind kind;
    const QcNodeCheck *last; /* of the nodes that share its range */
} QcCulprit;

/* What a node of the quantized graph is to the culprits. */
typedef struct {
    int culprit;              /* or QC_NONE */
    const QcNodeCheck *owner; /* in which it stands */
    double low, high;         /* of the activation that a quantizer's range stands for */
    QcTensor *original;       /* the source's values, for a parameter's dequantizer */
} QcCulpritRole;

/* The same for a value that no quantizer rounds: one in a narrow float, or a bias that goes with its
 * weights. */
typedef struct {
    int culprit;        /* or QC_NONE */
    QcTensor *original; /* of a parameter */
} QcCulpritValue;

typedef struct {
    const QcGraph *graph;
    int count;
    QcCulprit *at;
    QcCulpritRole *roles;   /* by node */
    QcCulpritValue *values; /* by value */
    bool has_casts;
} QcCulprits;

QcCulprits *qc_culprits_new(const QcCheck *check);
void qc_culprits_free(QcCulprits *culprits);
char *qc_culprit_text(const QcCulprit *culprit);          /* "the weights of 'conv1'" */
const char *qc_culprit_kind(const QcCulprit *culprit);    /* as in JSON */
const char *qc_culprits_noun(const QcCulprits *culprits); /* "quantizers and weights" */
int qc_culprit_of(const QcCulprits *culprits, int value); /* the one that rounds it; or QC_NONE */
const QcNodeCheck *qc_culprits_owner(const QcCheck *check, const QcNode *node); /* where it stands; or NULL */

/* `undone` goes by culprit. A graph `to_run` is lowered, so that no layer holds its weights as floats, and
 * every node computes in float32. */
QcGraph *qc_culprits_undo(const QcCulprits *culprits, const bool *undone, bool to_run);

/* casts.c */
bool qc_is_narrow_float(QcDtype dtype);
void qc_find_casts(QcCulprits *culprits, const QcCheck *check);
/* `graph` has the ids of culprits->graph, and so has the result. */
QcGraph *qc_undo_casts(const QcCulprits *culprits, const QcGraph *graph, const bool *undone, bool as_floats);
