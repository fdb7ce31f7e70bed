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
} QcDtype;

typedef struct {
    const char *name; /* as in numpy: "float32", "uint8" */
    int bits;         /* that an element takes */
    double min, max;  /* the lowest and highest finite values */
    double smallest;  /* the step next to 0 */
    double epsilon;   /* the step at 1; 0 for integers, whose steps are all alike */
} QcFormat;

const QcFormat *qc_format(QcDtype dtype); /* of 0 bits for a number that is no QcDtype */
/* Floats that hardware computes in, and that no tensor of ours has. TF32 is only ever a product's operand. */
extern const QcFormat QC_TF32, QC_BFLOAT16;
const QcFormat *qc_format_named(const char *name); /* one that a runtime may compute in; else NULL */
/* The nearest number of a float format, or the next towards 0. Past its range, the range's end. */
double qc_format_round(const QcFormat *floats, double value, bool truncate);
/* The float that rounds more. An integer format counts as exact. */
const QcFormat *qc_format_coarser(const QcFormat *a, const QcFormat *b);
double qc_format_levels(const QcFormat *integers);
/* The same integers with one bit left unused, as tools take them to keep sums from saturating. */
QcFormat qc_format_reduced(const QcFormat *integers);
/* Whether a tool could have stopped at this level: an end of the whole or the reduced range, or its mirror.
 */
bool qc_format_may_end_at(const QcFormat *integers, double level);

size_t qc_dtype_size(QcDtype dtype); /* in bytes */
bool qc_dtype_is_float(QcDtype dtype);
