/* Tensors for a reader that has only numpy: FOLDER/<name>/<batch>.npy, with names encoded as in HDF5. */
#pragma once

#include "reference/tensor/tensor.h"

bool qc_npy_folder_create(const char *folder, GError **error); /* it must be new or empty */
bool qc_npy_folder_add(const char *folder, const char *name, int64_t batch, const QcTensor *tensor,
                       GError **error);
