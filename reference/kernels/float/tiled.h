/* A float32 product by a large matrix that is quantized or narrow. It is widened a tile at a time, as it is
 * needed, so that a model never takes the memory of its float form. */
#pragma once

#include "reference/kernels/onednn/dnn.h"

bool qc_tiled_suits(const QcProduct *product, const QcParameter *weight);
/* Returns the implementation; NULL if oneDNN failed. */
const char *qc_tiled_run(const QcProduct *product, const QcParameter *weight, const QcDnnCall *call);
