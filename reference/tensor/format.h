/* Number formats. Each has one descriptor, and every bound on rounding follows from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Numbered as in ONNX's TensorProto. */
typedef enum {
    QC_UNDEFINED = 0,
    QC_F32 = 1,
    QC_U8 = 2,
    QC_I8 = 3,
    QC_U16 = 4,
    QC_I16 = 5,
    QC_I32 = 6,
    QC_I64 = 7,
    QC_BOOL = 9,
    QC_F16 = 10,
    QC_F64 = 11,
    QC_U32 = 12,
    QC_U64 = 13,
    QC_BF16 = 16,
    QC_F8E4M3FN = 17,
    QC_F8E4M3FNUZ = 18,
    QC_F8E5M2 = 19,
    QC_F8E5M2FNUZ = 20,
    QC_U4 = 21,
    QC_I4 = 22,
    QC_F4E2M1 = 23,
    QC_U2 = 25,
    QC_I2 = 26,
    QC_DTYPE_END,
} QcDtype;

/* Which bit patterns of a float are no finite numbers. */
typedef enum { QC_AS_IEEE, QC_NAN_IS_ALL_ONES, QC_NAN_IS_MINUS_ZERO, QC_ALL_FINITE } QcSpecials;

typedef struct {
    const char *name; /* as in numpy: "float32", "uint8" */
    double min, max;  /* the lowest and highest finite values */
    double smallest;  /* the step next to 0 */
    double epsilon;   /* the step at 1; 0 for integers, whose steps are all alike */
    int bits;         /* that an element takes; those under 8 are packed, from the low bits of a byte on */
    QcSpecials specials;
} QcFormat;

const QcFormat *qc_format(QcDtype dtype); /* of 0 bits for a number that is no QcDtype */
extern const QcFormat QC_TF32;            /* which is only ever a product's operand, and no tensor's type */
const QcFormat *qc_format_named(const char *name); /* one that a runtime may compute in; else NULL */
/* The nearest number of a float format, or the next towards 0. Past its range, the range's end. */
double qc_format_round(const QcFormat *floats, double value, bool truncate);
/* The float that rounds more. An integer format counts as exact. */
const QcFormat *qc_format_coarser(const QcFormat *a, const QcFormat *b);
double qc_format_levels(const QcFormat *integers);
/* The same integers with one bit left unused, as tools take them to keep sums from saturating. */
QcFormat qc_format_reduced(const QcFormat *integers);
/* Whether a tool could have stopped at this level: an end of the whole or the reduced range, or its
 * mirror. */
bool qc_format_may_end_at(const QcFormat *integers, double level);

double qc_format_step_at(const QcFormat *format, double value); /* from its magnitude to the next */

QcDtype qc_dtype_named(const char *name); /* QC_UNDEFINED if none is, or for NULL */
size_t qc_dtype_size(QcDtype dtype);      /* in bytes; 0 for a packed one */
size_t qc_dtype_bytes(QcDtype dtype, size_t count);
bool qc_dtype_is_packed(QcDtype dtype);
/* The dtype itself if numpy has it, and else one of numpy's that holds all its values. */
QcDtype qc_dtype_common(QcDtype dtype);
bool qc_dtype_is_float(QcDtype dtype);
