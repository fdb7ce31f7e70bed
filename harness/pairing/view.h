/* How the subject holds a tensor of the reference: with its axes in some order, and perhaps as integers.
 * Twins are only ever compared through their view. */
#pragma once

#include "reference/graph/qparams.h"

typedef struct {
    QcDtype dtype;
    QcQparams qparams;      /* QC_UNQUANTIZED for a float */
    int rank;               /* 0 if the axes stand as in the reference */
    int order[QC_MAX_RANK]; /* axis i of the subject's tensor is axis order[i] of the reference's */
} QcView;

/* The qparams with which a value of a QDQ graph was written; QC_UNQUANTIZED for a float. */
QcQparams qc_written_qparams(const QcGraph *graph, int value);

/* The subject's tensor with the reference's axes. Its elements are still to be read through the qparams. */
QcTensor *qc_view_align(const QcView *view, const QcTensor *held);
/* The reference's tensor as the subject would hold it. */
QcTensor *qc_view_feed(const QcView *view, const QcTensor *real);

/* The same as nodes, which end in a new value of that name; or give `value` back if there is nothing to
 * do. */
int qc_view_append_feed(const QcView *view, QcGraph *graph, int value, const char *name);
int qc_view_append_real(const QcView *view, QcGraph *graph, int value, const char *name);
