#include "reference/graph/qparams.h"

#include <math.h>

#include "reference/tensor/simd.h"

bool qc_qparams_equal(QcQparams a, QcQparams b) {
    return a.dtype == b.dtype && a.scale == b.scale && a.zero_point == b.zero_point;
}

QcFormat qc_qparams_integers(QcQparams qparams) {
    QcFormat integers = *qc_format(qparams.dtype);
    integers.min += qparams.spare[0];
    integers.max -= qparams.spare[1];
    return integers;
}

QcQparams qc_qparams_narrowed(QcQparams qparams, const QcNode *writer) {
    int count = 0;
    const int64_t *levels = qc_node_ints(writer, QC_LEVELS, &count);
    if (count == 2) {
        qparams.spare[0] = (int32_t)fmax((double)levels[0] - qc_format(qparams.dtype)->min, 0);
        qparams.spare[1] = (int32_t)fmax(qc_format(qparams.dtype)->max - (double)levels[1], 0);
    }
    return qparams;
}

double qc_qparams_low(QcQparams qparams) {
    return (qc_qparams_integers(qparams).min - qparams.zero_point) * qparams.scale;
}

double qc_qparams_high(QcQparams qparams) {
    return (qc_qparams_integers(qparams).max - qparams.zero_point) * qparams.scale;
}

bool qc_qparams_of_node(const QcGraph *graph, const QcNode *node, QcQparams *qparams) {
    if (!qc_node_is_any(node, "QuantizeLinear DequantizeLinear"))
        return false;
    const QcTensor *scale = qc_graph_constant(graph, qc_node_input(node, 1));
    const QcTensor *zero = qc_graph_constant(graph, qc_node_input(node, 2));
    if (!scale || scale->count != 1 || (qc_node_input(node, 2) != QC_NONE && (!zero || zero->count != 1)))
        return false;
    int integers = qc_node_is(node, "QuantizeLinear") ? node->outputs[0] : node->inputs[0];
    QcDtype dtype = zero ? zero->dtype : graph->values[integers]->dtype;
    if (qc_dtype_common(dtype) != dtype)
        return false;
    *qparams = (QcQparams){dtype == QC_UNDEFINED ? QC_U8 : dtype, qc_tensor_get(scale, 0),
                           zero ? (int32_t)qc_tensor_get_int(zero, 0) : 0};
    *qparams = qc_qparams_narrowed(*qparams, node);
    return true;
}

QcNode *qc_qparams_add_node(QcGraph *graph, const char *op, QcQparams qparams, int input, int output) {
    const char *name = graph->values[output]->name;
    g_autofree char *scale_name = g_strconcat(name, "_scale", NULL);
    g_autofree char *zero_name = g_strconcat(name, "_zero_point", NULL);
    g_autofree char *node_name = g_strconcat(name, "_", op, NULL);
    int scale = qc_graph_add_constant(graph, scale_name, qc_tensor_scalar(QC_F32, qparams.scale));
    int zero = qc_graph_add_constant(graph, zero_name, qc_tensor_scalar(qparams.dtype, qparams.zero_point));
    QcNode *node = qc_graph_add_node(graph, op, node_name, QC_IDS(input, scale, zero), &output, 1);
    graph->values[output]->dtype = qc_node_is(node, "QuantizeLinear") ? qparams.dtype : QC_F32;
    graph->values[output]->shape = graph->values[input]->shape;
    QcFormat integers = qc_qparams_integers(qparams);
    if (qc_node_is(node, "QuantizeLinear") && (qparams.spare[0] || qparams.spare[1]))
        qc_node_set_ints(node, QC_LEVELS, (int64_t[]){(int64_t)integers.min, (int64_t)integers.max}, 2);
    return node;
}

QC_VECTORIZED static void quantize_to_bytes(const float *real, uint8_t *bytes, size_t count,
                                            QcQparams qparams) {
    float scale = (float)qparams.scale, zero = (float)qparams.zero_point;
    float low = (float)qc_qparams_integers(qparams).min, high = (float)qc_qparams_integers(qparams).max;
    for (size_t i = 0; i < count; i++) {
        float level = rintf(real[i] / scale) + zero;
        level = level > low ? level : low;
        bytes[i] = (uint8_t)(int)(level < high ? level : high);
    }
}

QC_VECTORIZED static void quantize_doubles(double *values, size_t count, QcQparams qparams, bool in_double) {
    double low = qc_qparams_integers(qparams).min, high = qc_qparams_integers(qparams).max;
    for (size_t i = 0; i < count; i++) {
        double steps = values[i] / qparams.scale;
        double level = rint(in_double ? steps : (float)steps) + qparams.zero_point;
        level = level > low ? level : low;
        values[i] = level < high ? level : high;
    }
}

QcTensor *qc_quantize(const QcTensor *real, QcQparams qparams) {
    QcTensor *result = qc_tensor_empty(qparams.dtype, real->shape);
    bool to_bytes = real->dtype == QC_F32 && qc_dtype_size(qparams.dtype) == 1;
#pragma omp parallel for if (real->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < real->count; first += QC_CHUNK) {
        size_t count = MIN((size_t)QC_CHUNK, real->count - first);
        if (to_bytes) {
            quantize_to_bytes((const float *)real->data + first, (uint8_t *)result->data + first, count,
                              qparams);
            continue;
        }
        double values[QC_CHUNK];
        qc_tensor_read(real, first, count, values);
        quantize_doubles(values, count, qparams, real->dtype == QC_F64);
        qc_tensor_write(result, first, count, values);
    }
    return result;
}

QcTensor *qc_dequantize(const QcTensor *integers, QcQparams qparams, QcDtype dtype) {
    g_autoptr(QcTensor) scale = qc_tensor_scalar(QC_F64, qparams.scale);
    g_autoptr(QcTensor) zero = qc_tensor_scalar(QC_I32, qparams.zero_point);
    return qc_parameter_real(&(QcParameter){integers, scale, zero, QC_NONE}, dtype);
}
