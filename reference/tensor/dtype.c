/* How the elements of each dtype convert to and from double. */
#include <math.h>
#include <string.h>

#include "reference/tensor/narrow.h"
#include "reference/tensor/simd.h"
#include "reference/tensor/tensor.h"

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
    double low = qc_format(dtype)->min, high = qc_format(dtype)->max;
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
    if (qc_dtype_common(tensor->dtype) != tensor->dtype)
        qc_narrow_read(qc_format(tensor->dtype), tensor->data, first, count, values);
    else
        read_elements(tensor->dtype, (char *)tensor->data + first * qc_dtype_size(tensor->dtype), count,
                      values);
}

void qc_tensor_write(QcTensor *tensor, size_t first, size_t count, const double *values) {
    g_assert(first + count <= tensor->count);
    if (qc_dtype_common(tensor->dtype) != tensor->dtype)
        qc_narrow_write(qc_format(tensor->dtype), tensor->data, first, count, values);
    else
        write_elements(tensor->dtype, (char *)tensor->data + first * qc_dtype_size(tensor->dtype), count,
                       values);
}

double qc_tensor_get(const QcTensor *tensor, size_t index) {
    g_assert(index < tensor->count);
    if (tensor->dtype == QC_F32)
        return ((const float *)tensor->data)[index];
    if (tensor->dtype == QC_F64)
        return ((const double *)tensor->data)[index];
    if (tensor->dtype == QC_U8 || tensor->dtype == QC_I8)
        return tensor->dtype == QC_U8 ? ((const uint8_t *)tensor->data)[index]
                                      : ((const int8_t *)tensor->data)[index];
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
    return isnan(value) ? 0 : (int64_t)CLAMP(value, qc_format(QC_I64)->min, qc_format(QC_I64)->max);
}
