/* qcheck diff: where two runs, or two dumps of tensors, part ways. Float rounding is no difference, nor are
 * the rounding ties of a run that it flips. */
#pragma once

#include <stdio.h>

#include "reference/tensor/tensor.h"

#define QC_DIFF_ROUNDING 1e-4 /* of an element's size plus its tensor's RMS */

typedef struct {
    const char *a, *b; /* both runs (a folder, its result.json or its activations.h5), or both dumps */
    const char *out;   /* an HDF5 file for B - A; or NULL */
    bool exact;        /* for dumps: float rounding counts as well */
} QcDiffOptions;

/* Prints the comparison. Gives false only if it could not be made. */
bool qc_diff(FILE *stream, const QcDiffOptions *options, bool *differ, GError **error);
