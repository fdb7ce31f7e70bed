/* The formats that C has no type for, converted by their descriptors: small floats, and packed elements. */
#pragma once

#include "reference/tensor/format.h"

void qc_narrow_read(const QcFormat *format, const void *data, size_t first, size_t count, double *values);
/* Floats round to even, and overflow as the format can: to infinity, else to NaN, else to its largest number.
 * Two threads must not write to one byte. */
void qc_narrow_write(const QcFormat *format, void *data, size_t first, size_t count, const double *values);
