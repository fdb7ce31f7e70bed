/* Tensors as the protocol hands them over: a name, a dtype, a shape, and a file of bare elements. */
#pragma once

#include <jansson.h>

#include "reference/tensor/tensor.h"

json_t *qc_array_send(const QcTensor *tensor, const char *name, const char *path, GError **error);
/* Errors are QC_RUNTIME_GARBLED. */
QcTensor *qc_array_receive(const json_t *array, const char *name, const char *path, GError **error);
