/* Every cause, in the order of the manual. */
#pragma once

#include "harness/ladder/check/cause.h"

extern const QcCause *const QC_CAUSES[]; /* ends with NULL */
const QcCause *qc_cause_find(const char *id);
