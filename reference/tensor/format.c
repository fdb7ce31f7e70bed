#include "reference/tensor/format.h"

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* The 64-bit maxima are the largest doubles that fit. */
static const QcFormat FORMATS[] = {
    [QC_UNDEFINED] = {"undefined"},
    [QC_F32] = {"float32", -FLT_MAX, FLT_MAX, FLT_TRUE_MIN, FLT_EPSILON, .bits = 32},
    [QC_U8] = {"uint8", 0, UINT8_MAX, 1, .bits = 8},
    [QC_I8] = {"int8", INT8_MIN, INT8_MAX, 1, .bits = 8},
    [QC_U16] = {"uint16", 0, UINT16_MAX, 1, .bits = 16},
    [QC_I16] = {"int16", INT16_MIN, INT16_MAX, 1, .bits = 16},
    [QC_I32] = {"int32", INT32_MIN, INT32_MAX, 1, .bits = 32},
    [QC_I64] = {"int64", -0x1p63, 0x1p63 - 1024, 1, .bits = 64},
    [QC_BOOL] = {"bool", 0, 1, 1, .bits = 8},
    [QC_F16] = {"float16", -65504, 65504, 0x1p-24, 0x1p-10, .bits = 16},
    [QC_F64] = {"float64", -DBL_MAX, DBL_MAX, DBL_TRUE_MIN, DBL_EPSILON, .bits = 64},
    [QC_U32] = {"uint32", 0, UINT32_MAX, 1, .bits = 32},
    [QC_U64] = {"uint64", 0, 0x1p64 - 2048, 1, .bits = 64},
    [QC_BF16] = {"bfloat16", -0x1.fep127, 0x1.fep127, 0x1p-133, 0x1p-7, .bits = 16},
    [QC_F8E4M3FN] = {"float8_e4m3fn", -448, 448, 0x1p-9, 0x1p-3, .bits = 8, QC_NAN_IS_ALL_ONES},
    [QC_F8E4M3FNUZ] = {"float8_e4m3fnuz", -240, 240, 0x1p-10, 0x1p-3, .bits = 8, QC_NAN_IS_MINUS_ZERO},
    [QC_F8E5M2] = {"float8_e5m2", -57344, 57344, 0x1p-16, 0x1p-2, .bits = 8},
    [QC_F8E5M2FNUZ] = {"float8_e5m2fnuz", -57344, 57344, 0x1p-17, 0x1p-2, .bits = 8, QC_NAN_IS_MINUS_ZERO},
    [QC_U4] = {"uint4", 0, 15, 1, .bits = 4},
    [QC_I4] = {"int4", -8, 7, 1, .bits = 4},
    [QC_F4E2M1] = {"float4_e2m1fn", -6, 6, 0.5, 0.5, .bits = 4, QC_ALL_FINITE},
    [QC_U2] = {"uint2", 0, 3, 1, .bits = 2},
    [QC_I2] = {"int2", -2, 1, 1, .bits = 2},
};

const QcFormat *qc_format(QcDtype dtype) {
    bool known = (size_t)dtype < sizeof FORMATS / sizeof FORMATS[0] && FORMATS[dtype].name;
    return &FORMATS[known ? dtype : QC_UNDEFINED];
}

const QcFormat QC_TF32 = {"tf32", -0x1.ffcp127, 0x1.ffcp127, 0x1p-136, 0x1p-10, .bits = 19};

const QcFormat *qc_format_named(const char *name) {
    const QcFormat *floats[] = {&FORMATS[QC_F32], &QC_TF32, &FORMATS[QC_F16], &FORMATS[QC_BF16]};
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
    return (QcFormat){integers->name, floor(integers->min / 2), floor(integers->max / 2), 1,
                      .bits = integers->bits};
}

bool qc_format_may_end_at(const QcFormat *integers, double level) {
    /* No sum of packed levels saturates, so no tool leaves a bit of those unused. */
    QcFormat reduced = integers->bits < 8 || integers->epsilon > 0 ? *integers : qc_format_reduced(integers);
    return level == integers->min || fabs(level) == integers->max || fabs(level) == -reduced.min ||
           fabs(level) == reduced.max;
}

double qc_format_step_at(const QcFormat *format, double value) {
    bool scales = format->epsilon > 0 && isnormal(value);
    return fmax(format->smallest, scales ? ldexp(format->epsilon, ilogb(value)) : 0);
}

QcDtype qc_dtype_named(const char *name) {
    for (QcDtype dtype = QC_F32; name && dtype < QC_DTYPE_END; dtype++)
        if (qc_format(dtype)->bits > 0 && strcmp(qc_format(dtype)->name, name) == 0)
            return dtype;
    return QC_UNDEFINED;
}

size_t qc_dtype_bytes(QcDtype dtype, size_t count) {
    return (count * (size_t)qc_format(dtype)->bits + 7) / 8;
}

bool qc_dtype_is_packed(QcDtype dtype) {
    return qc_format(dtype)->bits % 8 != 0;
}

QcDtype qc_dtype_common(QcDtype dtype) {
    if (dtype <= QC_U64)
        return dtype;
    return qc_dtype_is_float(dtype) ? QC_F32 : qc_format(dtype)->min < 0 ? QC_I8 : QC_U8;
}

size_t qc_dtype_size(QcDtype dtype) {
    return (size_t)qc_format(dtype)->bits / 8;
}

bool qc_dtype_is_float(QcDtype dtype) {
    return qc_format(dtype)->epsilon > 0;
}
