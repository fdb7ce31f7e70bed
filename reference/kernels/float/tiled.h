/* A float32 product by a large matrix, a tile at a time. One that is quantized or narrow is widened as it is
 * needed, so that a model never takes the memory of its float form. */
#pragma once

#include "reference/kernels/onednn/dnn.h"

bool qc_tiled_suits(const QcProduct *product, const QcParameter *weight);
/* Returns the implementation; NULL if oneDNN failed. */
const char *qc_tiled_run(const QcProduct *product, const QcParameter *weight, const QcDnnCall *call);
