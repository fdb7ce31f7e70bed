/* The calls that differ between oneDNN 2.6 and 3.x, in one form. For the adapter's own use. */
#pragma once

#include <oneapi/dnnl/dnnl.h>

#include "reference/kernels/onednn/dnn.h"

#if DNNL_VERSION_MAJOR >= 3
typedef struct dnnl_memory_desc QcDnnDesc;
#else
typedef dnnl_memory_desc_t QcDnnDesc;
#endif

dnnl_engine_t qc_dnn_engine(void);

/* Both give NULL for what oneDNN cannot describe. */
QcDnnDesc *qc_dnn_desc_tagged(int rank, const dnnl_dim_t *dims, QcDtype dtype, dnnl_format_tag_t tag);
QcDnnDesc *qc_dnn_desc_strided(int rank, const dnnl_dim_t *dims, QcDtype dtype, const dnnl_dim_t *strides);
QcDnnDesc *qc_dnn_bias_desc(const QcProduct *product);
void qc_dnn_desc_free(QcDnnDesc *desc);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcDnnDesc, qc_dnn_desc_free)

typedef struct {
    const QcDnnDesc *input, *weight, *bias, *output;
} QcDnnOperands;

/* NULL if oneDNN has no implementation. */
dnnl_primitive_desc_t qc_dnn_describe(const QcProduct *product, const QcDnnRecipe *recipe,
                                      QcDnnOperands operands);

/* The arguments of one execution, which frees them. */
typedef struct {
    int count;
    bool failed;
    dnnl_exec_arg_t at[8];
} QcDnnArguments;

void qc_dnn_bind(QcDnnArguments *arguments, int role, const QcDnnDesc *desc, const void *data);
/* Binds the recipe's scales and bias, and the zero point. `spare` has room for a float per channel. */
void qc_dnn_bind_quantization(QcDnnArguments *arguments, const QcDnnRecipe *recipe, const QcProduct *product,
                              const int32_t *zero_point, float *spare);
bool qc_dnn_execute(dnnl_primitive_t primitive, QcDnnArguments *arguments);
