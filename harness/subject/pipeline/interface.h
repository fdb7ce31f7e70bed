/* The inputs and outputs of a candidate, held against the model's. */
#pragma once

#include "quantized/import.h"

/* By input or output of the model: the index of the candidate's that stands for it. */
int *qc_pair_inputs(const QcGraph *model, const QcGraph *candidate, GError **error);
int *qc_pair_outputs(const QcGraph *model, const QcGraph *candidate, GError **error);

/* The folded candidate with the model's interface: integer ends get a quantizer or a dequantizer, and ends in
 * another layout a Transpose. `notes` says which, and `turned` is as for qc_adopt_layout. */
QcGraph *qc_adopt_interface(const QcGraph *candidate, const QcGraph *model, GHashTable *turned,
                            GPtrArray *notes, GError **error);
