/* A product of two activations with few terms and long rows, as an attention's scores are. Writing them is
 * most of the work, and oneDNN does that in narrow columns, at half the speed. */
#pragma once

#include "reference/kernels/onednn/dnn.h"

bool qc_scores_suit(const QcProduct *product);
const char *qc_scores_run(const QcProduct *product, const QcDnnCall *call); /* returns the implementation */
