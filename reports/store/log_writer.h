/* Writes activations.h5, whose layout docs/results.md gives. Each of these gives false on failure. */
#pragma once

#include "reports/store/hdf5_file.h"
#include "reports/store/result.h"

/* The link of a tensor's group. Names that are not UTF-8 are spelt as in result.json. */
char *qc_log_link(const char *tensor);

bool qc_log_write_batch(hid_t file, const char *tensor, const char *run, int64_t batch,
                        const QcTensor *values, QcQparams qparams);
bool qc_log_write_input(hid_t file, const char *tensor, int64_t batch, const QcTensor *values);
bool qc_log_write_result(hid_t file, const QcResult *result);
