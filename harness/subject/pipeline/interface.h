/* Converts between the model's inputs and outputs and a candidate's. */
#pragma once

#include "harness/subject/job/ends.h"
#include "reference/graph/qparams.h"

/* The folded candidate with the model's interface: integer ends get a quantizer or a dequantizer, and ends in
 * another layout a Transpose. `notes` says which, and `turned` is as for qc_adopt_layout. */
QcGraph *qc_adopt_interface(const QcGraph *candidate, const QcGraph *model, GHashTable *turned,
                            GPtrArray *notes, GError **error);

/* How one of the candidate's own inputs or outputs holds the model's tensor. */
typedef struct {
    int index;
    QcDtype dtype;
    QcAxisOrder order; /* that makes the candidate's from the model's; of rank 0 if they are alike */
    QcQparams qparams;
} QcEnd;

/* Gives new arrays, by input and by output of the model. The candidate is folded. */
bool qc_match_ends(const QcGraph *candidate, const QcGraph *model, QcEnd **inputs, QcEnd **outputs,
                   GError **error);
QcTensor *qc_end_feed(const QcEnd *input, const QcTensor *ours);
QcTensor *qc_end_read(const QcEnd *output, const QcTensor *theirs);
