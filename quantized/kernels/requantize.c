/* Between integers and reals in double precision, a chunk at a time. */
#include <math.h>

#include "quantized/kernels/specialists.h"

bool qc_qparams_are_regular(QcQparams qparams) {
    return qc_dtype_size(qparams.dtype) <= 2 && !qc_dtype_is_float(qparams.dtype) && qparams.scale > 0 &&
           isfinite(qparams.scale);
}

QC_VECTORIZED static void read_bytes(const uint8_t *bytes, size_t count, QcQparams qparams,
                                     double *restrict values) {
    uint8_t flip = qparams.dtype == QC_I8 ? 0x80 : 0;
    int32_t zero = qparams.zero_point + flip;
    for (size_t i = 0; i < count; i++)
        values[i] = ((bytes[i] ^ flip) - zero) * qparams.scale;
}

void qc_read_real(const QcTensor *tensor, QcQparams qparams, size_t first, size_t count, double *values) {
    if (tensor->dtype == qparams.dtype && qc_dtype_size(qparams.dtype) == 1) {
        read_bytes((const uint8_t *)tensor->data + first, count, qparams, values);
        return;
    }
    qc_tensor_read(tensor, first, count, values);
    if (qparams.dtype != QC_UNDEFINED)
        qc_dequantize_doubles(values, count, qparams.scale, qparams.zero_point);
}

QC_VECTORIZED static void activate(double *values, size_t count, QcActivation activation) {
    for (size_t i = 0; i < count; i++)
        values[i] = qc_activation_apply(activation, values[i]);
}

/* NaN takes the lowest level, as in qc_quantize. */
static inline double level_of(double real, QcQparams qparams, double low, double high) {
    double level = rint(real / qparams.scale) + qparams.zero_point;
    level = level > low ? level : low;
    return level < high ? level : high;
}

QC_VECTORIZED static void to_levels(double *values, size_t count, QcQparams qparams,
                                    uint8_t *restrict bytes) {
    double low = qc_format(qparams.dtype)->min, high = qc_format(qparams.dtype)->max;
    if (bytes)
        for (size_t i = 0; i < count; i++)
            bytes[i] = (uint8_t)(int32_t)level_of(values[i], qparams, low, high);
    else
        for (size_t i = 0; i < count; i++)
            values[i] = level_of(values[i], qparams, low, high);
}

void qc_write_through(QcTail tail, double *values, size_t count, QcTensor *output, size_t first) {
    if (!qc_activation_is_identity(tail.activation))
        activate(values, count, tail.activation);
    uint8_t *bytes = qc_dtype_size(tail.qparams.dtype) == 1 ? (uint8_t *)output->data + first : NULL;
    if (tail.qparams.dtype != QC_UNDEFINED)
        to_levels(values, count, tail.qparams, bytes);
    if (!bytes)
        qc_tensor_write(output, first, count, values);
}

QcTensor *qc_requantize(const QcTensor *tensor, QcQparams qparams, QcTail tail, QcDtype dtype) {
    if (tensor->dtype == dtype && qc_qparams_equal(qparams, tail.qparams) &&
        qc_activation_is_identity(tail.activation))
        return qc_tensor_ref(tensor);
    QcTensor *result = qc_tensor_empty(dtype, tensor->shape);
#pragma omp parallel for if (tensor->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < tensor->count; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, tensor->count - first);
        qc_read_real(tensor, qparams, first, count, values);
        qc_write_through(tail, values, count, result, first);
    }
    return result;
}
