/* What each dtype is, and how its elements convert to and from double. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "reference/tensor/simd.h"
#include "reference/tensor/tensor.h"

typedef struct {
    const char *name;
    size_t size;
    double min, max, epsilon;
} DtypeFacts;

/* The 64-bit maxima are the largest doubles that fit. */
static const DtypeFacts DTYPES[] = {
    [QC_UNDEFINED] = {"undefined"},
    [QC_F32] = {"float32", 4, -FLT_MAX, FLT_MAX, FLT_EPSILON},
    [QC_U8] = {"uint8", 1, 0, UINT8_MAX},
    [QC_I8] = {"int8", 1, INT8_MIN, INT8_MAX},
    [QC_U16] = {"uint16", 2, 0, UINT16_MAX},
    [QC_I16] = {"int16", 2, INT16_MIN, INT16_MAX},
    [QC_I32] = {"int32", 4, INT32_MIN, INT32_MAX},
    [QC_I64] = {"int64", 8, -0x1p63, 0x1p63 - 1024},
    [QC_BOOL] = {"bool", 1, 0, 1},
    [QC_F16] = {"float16", 2, -65504, 65504, 0x1p-10},
    [QC_F64] = {"float64", 8, -DBL_MAX, DBL_MAX, DBL_EPSILON},
    [QC_U32] = {"uint32", 4, 0, UINT32_MAX},
    [QC_U64] = {"uint64", 8, 0, 0x1p64 - 2048},
};

static const DtypeFacts *facts(QcDtype dtype) {
    bool known = (size_t)dtype < G_N_ELEMENTS(DTYPES) && DTYPES[dtype].name;
    return &DTYPES[known ? dtype : QC_UNDEFINED];
}

size_t qc_dtype_size(QcDtype dtype) {
    return facts(dtype)->size;
}

const char *qc_dtype_name(QcDtype dtype) {
    return facts(dtype)->name;
}

bool qc_dtype_is_float(QcDtype dtype) {
    return facts(dtype)->epsilon > 0;
}

double qc_dtype_min(QcDtype dtype) {
    return facts(dtype)->min;
}

double qc_dtype_max(QcDtype dtype) {
    return facts(dtype)->max;
}

double qc_dtype_epsilon(QcDtype dtype) {
    return facts(dtype)->epsilon;
}

static inline double half_to_double(uint16_t bits) {
    uint32_t shifted = (uint32_t)(bits & 0x7fff) << 13;
    float unbiased;
    memcpy(&unbiased, &shifted, sizeof unbiased);
    double special = (bits & 0x3ff) ? NAN : INFINITY;
    double magnitude = (bits & 0x7c00) == 0x7c00 ? special : unbiased * 0x1p112;
    return (bits & 0x8000) ? -magnitude : magnitude;
}

static inline uint16_t half_from_double(double value) {
    unsigned sign = signbit(value) ? 0x8000 : 0;
    double magnitude = fabs(value);
    if (!(magnitude < 65520))
        return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    int exponent = MAX((int)(bits >> 52) - 1023, -14);
    uint64_t steps_bits = (uint64_t)(1023 + 10 - exponent) << 52;
    double steps_per_unit;
    memcpy(&steps_per_unit, &steps_bits, sizeof steps_per_unit);
    /* A mantissa that rounds up to 2048 carries into the exponent, as it should. */
    return sign | (((exponent + 14) << 10) + (int)rint(magnitude * steps_per_unit));
}

#define FOR_EACH_INTEGER(CASE)                                                                               \
    CASE(QC_U8, uint8_t)                                                                                     \
    CASE(QC_I8, int8_t)                                                                                      \
    CASE(QC_U16, uint16_t)                                                                                   \
    CASE(QC_I16, int16_t)                                                                                    \
    CASE(QC_U32, uint32_t)                                                                                   \
    CASE(QC_I32, int32_t)                                                                                    \
    CASE(QC_U64, uint64_t)                                                                                   \
    CASE(QC_I64, int64_t)

#define READ_AS(dtype, type, convert)                                                                        \
    case dtype:                                                                                              \
        for (size_t i = 0; i < count; i++)                                                                   \
            values[i] = convert(((const type *)data)[i]);                                                    \
        break;
#define READ(dtype, type) READ_AS(dtype, type, (double))

QC_VECTORIZED static void read_elements(QcDtype dtype, const void *data, size_t count, double *values) {
    switch (dtype) {
        FOR_EACH_INTEGER(READ)
        READ(QC_F32, float)
        READ(QC_F64, double)
        READ_AS(QC_BOOL, uint8_t, !!)
        READ_AS(QC_F16, uint16_t, half_to_double)
    default:
        g_assert_not_reached();
    }
}

#define WRITE_AS(dtype, type, expression)                                                                    \
    case dtype:                                                                                              \
        for (size_t i = 0; i < count; i++)                                                                   \
            ((type *)data)[i] = (type)(expression);                                                          \
        break;
#define WRITE_INTEGER(dtype, type) WRITE_AS(dtype, type, isnan(values[i]) ? 0 : CLAMP(values[i], low, high))

QC_VECTORIZED static void write_elements(QcDtype dtype, void *data, size_t count, const double *values) {
    double low = facts(dtype)->min, high = facts(dtype)->max;
    switch (dtype) {
        FOR_EACH_INTEGER(WRITE_INTEGER)
        WRITE_AS(QC_F32, float, values[i])
        WRITE_AS(QC_F64, double, values[i])
        WRITE_AS(QC_BOOL, uint8_t, values[i] != 0)
        WRITE_AS(QC_F16, uint16_t, half_from_double(values[i]))
    default:
        g_assert_not_reached();
    }
}

void qc_tensor_read(const QcTensor *tensor, size_t first, size_t count, double *values) {
    g_assert(first + count <= tensor->count);
    read_elements(tensor->dtype, (char *)tensor->data + first * DTYPES[tensor->dtype].size, count, values);
}

void qc_tensor_write(QcTensor *tensor, size_t first, size_t count, const double *values) {
    g_assert(first + count <= tensor->count);
    write_elements(tensor->dtype, (char *)tensor->data + first * DTYPES[tensor->dtype].size, count, values);
}

double qc_tensor_get(const QcTensor *tensor, size_t index) {
    g_assert(index < tensor->count);
    if (tensor->dtype == QC_F32)
        return ((const float *)tensor->data)[index];
    if (tensor->dtype == QC_F64)
        return ((const double *)tensor->data)[index];
    double value = 0;
    qc_tensor_read(tensor, index, 1, &value);
    return value;
}

void qc_tensor_set(QcTensor *tensor, size_t index, double value) {
    qc_tensor_write(tensor, index, 1, &value);
}

int64_t qc_tensor_get_int(const QcTensor *tensor, size_t index) {
    g_assert(index < tensor->count);
    if (tensor->dtype == QC_I64 || tensor->dtype == QC_U64)
        return ((const int64_t *)tensor->data)[index];
    double value = qc_tensor_get(tensor, index);
    return isnan(value) ? 0 : (int64_t)CLAMP(value, qc_dtype_min(QC_I64), qc_dtype_max(QC_I64));
}
