#include "reference/tensor/format.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* The 64-bit maxima are the largest doubles that fit. */
static const QcFormat FORMATS[] = {
    [QC_UNDEFINED] = {"undefined"},
    [QC_F32] = {"float32", 32, -FLT_MAX, FLT_MAX, FLT_TRUE_MIN, FLT_EPSILON},
    [QC_U8] = {"uint8", 8, 0, UINT8_MAX, 1},
    [QC_I8] = {"int8", 8, INT8_MIN, INT8_MAX, 1},
    [QC_U16] = {"uint16", 16, 0, UINT16_MAX, 1},
    [QC_I16] = {"int16", 16, INT16_MIN, INT16_MAX, 1},
    [QC_I32] = {"int32", 32, INT32_MIN, INT32_MAX, 1},
    [QC_I64] = {"int64", 64, -0x1p63, 0x1p63 - 1024, 1},
    [QC_BOOL] = {"bool", 8, 0, 1, 1},
    [QC_F16] = {"float16", 16, -65504, 65504, 0x1p-24, 0x1p-10},
    [QC_F64] = {"float64", 64, -DBL_MAX, DBL_MAX, DBL_TRUE_MIN, DBL_EPSILON},
    [QC_U32] = {"uint32", 32, 0, UINT32_MAX, 1},
    [QC_U64] = {"uint64", 64, 0, 0x1p64 - 2048, 1},
};

const QcFormat *qc_format(QcDtype dtype) {
    bool known = (size_t)dtype < sizeof FORMATS / sizeof FORMATS[0] && FORMATS[dtype].name;
    return &FORMATS[known ? dtype : QC_UNDEFINED];
}

const QcFormat QC_TF32 = {"tf32", 19, -0x1.ffcp127, 0x1.ffcp127, 0x1p-136, 0x1p-10},
               QC_BFLOAT16 = {"bfloat16", 16, -0x1.fep127, 0x1.fep127, 0x1p-133, 0x1p-7};

const QcFormat *qc_format_named(const char *name) {
    const QcFormat *floats[] = {&FORMATS[QC_F32], &QC_TF32, &FORMATS[QC_F16], &QC_BFLOAT16};
    for (size_t i = 0; name && i < sizeof floats / sizeof floats[0]; i++)
        if (strcmp(floats[i]->name, name) == 0)
            return floats[i];
    return NULL;
}

double qc_format_round(const QcFormat *floats, double value, bool truncate) {
    union {
        double real;
        uint64_t bits;
    } power = {value};
    power.bits &= 0x7FFULL << 52; /* the power of two at or below its magnitude */
    double step = floats->epsilon * power.real;
    step = step > floats->smallest ? step : floats->smallest;
    double result = (truncate ? trunc(value / step) : rint(value / step)) * step;
    return !isfinite(value)       ? value
           : result < floats->min ? floats->min
           : result > floats->max ? floats->max
                                  : result;
}

const QcFormat *qc_format_coarser(const QcFormat *a, const QcFormat *b) {
    return b->epsilon > a->epsilon ? b : a;
}

double qc_format_levels(const QcFormat *integers) {
    return integers->max - integers->min + 1;
}

QcFormat qc_format_reduced(const QcFormat *integers) {
    return (QcFormat){integers->name, integers->bits, floor(integers->min / 2), floor(integers->max / 2), 1};
}

bool qc_format_may_end_at(const QcFormat *integers, double level) {
    QcFormat reduced = qc_format_reduced(integers);
    return level == integers->min || fabs(level) == integers->max || fabs(level) == -reduced.min ||
           fabs(level) == reduced.max;
}

size_t qc_dtype_size(QcDtype dtype) {
    return (size_t)qc_format(dtype)->bits / 8;
}

bool qc_dtype_is_float(QcDtype dtype) {
    return qc_format(dtype)->epsilon > 0;
}
