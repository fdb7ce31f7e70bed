/* The oneDNN primitive for one product, and the layouts that it wants. For the adapter's own use. */
#pragma once

#include "reference/kernels/onednn/compat.h"

typedef struct {
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    const char *implementation;
    QcLayout input, output;
} QcPrimitive;

/* False, and *primitive zeroed, in the cases that qc_dnn_run lists. */
bool qc_primitive_init(QcPrimitive *primitive, const QcProduct *product, const QcDnnRecipe *recipe);
void qc_primitive_clear(QcPrimitive *primitive);
const QcDnnDesc *qc_primitive_desc(const QcPrimitive *primitive, dnnl_query_t what);
/* The weights as the model holds them. A matrix product reads them so, and a convolution packs them. */
QcDnnDesc *qc_primitive_plain_weights(const QcProduct *product, const QcDnnRecipe *recipe);
