/* Which of a candidate's inputs and outputs stands for which of the model's, and in what layout. */
#pragma once

#include "quantized/import.h"

/* By input or output of the model: the index of the candidate's that stands for it. */
int *qc_pair_inputs(const QcGraph *model, const QcGraph *candidate, GError **error);
int *qc_pair_outputs(const QcGraph *model, const QcGraph *candidate, GError **error);
/* The same whether or not they fit, with QC_NONE where the candidate has too few. */
int *qc_likely_inputs(const QcGraph *model, const QcGraph *candidate);

/* How many sizes are known to agree once our axes stand in that order; -1 if any differs. */
int qc_sizes_agreeing(QcShape ours, QcShape theirs, QcAxisOrder order);
/* What makes their tensor from ours, as far as the sizes tell; of rank 0 if they are alike. */
QcAxisOrder qc_layout_of(QcShape ours, QcShape theirs);
QcAxisOrder qc_channels_last(int rank);

/* A file for a device is often made for one batch size and length, and is right for no other. Gives those to
 * the model's inputs, which is then to be folded again. Returns a note, or NULL if there were none. */
char *qc_take_fixed_sizes(QcGraph *model, const QcGraph *candidate);
