/* Errors for bad input. A message names the place, what is wrong and the remedy, starts in lower case and
 * has no final stop; callers add outer places with g_prefix_error. Our own bugs are assertions instead. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define QC_ERROR (qc_error_quark())

typedef enum {
    QC_ERROR_INVALID,     /* the input is malformed, or does not fit the rest */
    QC_ERROR_UNSUPPORTED, /* the input is legal, and qcheck cannot handle it */
    QC_ERROR_LIMIT,       /* the input is past a stated limit */
    QC_ERROR_IO,
    QC_ERROR_OFFLINE, /* a download's host cannot be reached */
} QcErrorCode;

GQuark qc_error_quark(void);

/* These set *error and evaluate to false, for `return qc_fail(...)`. */
#define qc_fail_as(error, code, ...) (g_set_error(error, QC_ERROR, code, __VA_ARGS__), qc_false())
#define qc_fail(error, ...) qc_fail_as(error, QC_ERROR_INVALID, __VA_ARGS__)
#define qc_unsupported(error, ...) qc_fail_as(error, QC_ERROR_UNSUPPORTED, __VA_ARGS__)

static inline bool qc_false(void) {
    return false;
}
