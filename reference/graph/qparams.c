#include "reference/graph/qparams.h"

#include <math.h>

#include "reference/tensor/simd.h"

bool qc_qparams_equal(QcQparams a, QcQparams b) {
    return a.dtype == b.dtype && a.scale == b.scale && a.zero_point == b.zero_point;
}

double qc_qparams_low(QcQparams qparams) {
    return (qc_format(qparams.dtype)->min - qparams.zero_point) * qparams.scale;
}

double qc_qparams_high(QcQparams qparams) {
    return (qc_format(qparams.dtype)->max - qparams.zero_point) * qparams.scale;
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
    *qparams = (QcQparams){dtype == QC_UNDEFINED ? QC_U8 : dtype, qc_tensor_get(scale, 0),
                           zero ? (int32_t)qc_tensor_get_int(zero, 0) : 0};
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
    return node;
}

QC_VECTORIZED static void quantize_to_bytes(const float *real, uint8_t *bytes, size_t count,
                                            QcQparams qparams) {
    float scale = (float)qparams.scale, zero = (float)qparams.zero_point;
    float low = (float)qc_format(qparams.dtype)->min, high = (float)qc_format(qparams.dtype)->max;
    for (size_t i = 0; i < count; i++) {
        float level = rintf(real[i] / scale) + zero;
        level = level > low ? level : low;
        bytes[i] = (uint8_t)(int)(level < high ? level : high);
    }
}

QC_VECTORIZED static void quantize_doubles(double *values, size_t count, QcQparams qparams, bool in_double) {
    double low = qc_format(qparams.dtype)->min;
    for (size_t i = 0; i < count; i++) {
        double steps = values[i] / qparams.scale;
        double level = rint(in_double ? steps : (float)steps) + qparams.zero_point;
        values[i] = level > low ? level : low;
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
