/* The anchors of a pairing, from which its segments are cut. */
#pragma once

#include "harness/pairing.h"

/* Fills in pairing->twin and pairing->outputs. Gives, by value of the reference, the subject's value in
 * which its segment ends, or QC_NONE. */
int *qc_anchors_place(QcPairing *pairing, const QcPipeline *pipeline, const char *const *matches,
                      GError **error);
