/* Chooses the kernel for a lowered body. */
#include "quantized/kernels.h"

#include "quantized/kernels/specialists.h"
#include "reference/kernels/float/layer.h"

static const QcSpecialist SPECIALISTS[] = {qc_kernel_exact_layer, qc_kernel_dynamic_layer, qc_kernel_movement,
                                           qc_kernel_table, qc_kernel_arithmetic};

static QcKernel *heavy_node(const QcGraph *part) {
    QcKernel *kernel = qc_kernel_exact_layer(part);
    return kernel ? kernel : qc_kernel_float_product(part);
}

QcKernel *qc_kernel_in_double(const QcGraph *body) {
    return qc_kernel_stepwise(body, QC_IN_DOUBLE, heavy_node);
}

/* Double only settles which way a value rounds to an integer. */
QcKernel *qc_kernel_without_rounding(const QcGraph *body) {
    return qc_kernel_stepwise(body, QC_AS_DECLARED, heavy_node);
}

static bool is_lowered(const QcGraph *body) {
    for (int n = 0; n < body->n_nodes; n++)
        if (qc_node_is_any(body->nodes[n], "QuantizeLinear DequantizeLinear"))
            return true;
    return false;
}

/* The fast kernels write one output, and saturate at the ends of its dtype. */
static bool suits_specialists(const QcGraph *body) {
    for (int n = 0; n < body->n_nodes; n++)
        if (qc_node_attribute(body->nodes[n], QC_LEVELS))
            return false;
    return body->n_outputs == 1;
}

QcKernel *qc_kernel_exact(const QcGraph *body) {
    if (!is_lowered(body))
        return qc_kernel_float(body);
    QcKernel *kernel = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(SPECIALISTS) && !kernel && suits_specialists(body); i++)
        kernel = SPECIALISTS[i](body);
    if (!kernel && qc_graph_has(body, QC_OP_MATRIX) && !qc_graph_has(body, QC_OP_QUANTIZE) &&
        qc_body_output_dtype(body, 0) == QC_F32)
        return qc_kernel_without_rounding(body);
    return kernel ? kernel : qc_kernel_in_double(body);
}

QcKernel *qc_kernel_onednn(const QcGraph *body) {
    QcKernel *kernel = suits_specialists(body) ? qc_kernel_onednn_layer(body) : NULL;
    return kernel ? kernel : qc_kernel_exact(body);
}
