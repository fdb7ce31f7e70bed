#include "harness/suite/moments.h"

#include <math.h>

#include "reference/ops/traits.h"

static QcMoments moments_of_tensor(const QcTensor *tensor) {
    double sum = 0, squares = 0, count = (double)MAX(tensor->count, 1);
    for (size_t i = 0; i < tensor->count; i++) {
        double value = qc_tensor_get(tensor, i);
        sum += value;
        squares += value * value;
    }
    return (QcMoments){sum / count, MAX(squares / count - sum / count * (sum / count), 0)};
}

/* y = clamp(x < 0 ? slope * x : x, low, high), averaged over 16 equally likely values of a normal x. */
static QcMoments after_activation(QcMoments x, double slope, double low, double high) {
    static const double POINTS[] = {0.079, 0.238, 0.403, 0.580, 0.778, 1.013, 1.326, 2.037};
    double sum = 0, squares = 0;
    for (int i = 0; i < 16; i++) {
        double value = x.mean + (i % 2 ? 1 : -1) * POINTS[i / 2] * sqrt(x.variance);
        value = CLAMP(value < 0 ? slope * value : value, low, high);
        sum += value / 16;
        squares += value * value / 16;
    }
    return (QcMoments){sum, MAX(squares - sum * sum, 0)};
}

static QcMoments operand(const QcGraph *graph, const QcNode *node, int index, const QcMoments *values) {
    int value = qc_node_input(node, index);
    const QcTensor *constant = qc_graph_constant(graph, value);
    return constant ? moments_of_tensor(constant) : value == QC_NONE ? (QcMoments){0, 1} : values[value];
}

static double limit(const QcGraph *graph, const QcNode *node, int index, double fallback) {
    const QcTensor *constant = qc_graph_constant(graph, qc_node_input(node, index));
    return constant && constant->count == 1 ? qc_tensor_get(constant, 0) : fallback;
}

static QcMoments after_concat(const QcGraph *graph, const QcNode *node, const QcMoments *values) {
    double mean = 0, power = 0;
    for (int i = 0; i < node->n_inputs; i++) {
        QcMoments part = operand(graph, node, i, values);
        mean += part.mean / node->n_inputs;
        power += (part.variance + part.mean * part.mean) / node->n_inputs;
    }
    return (QcMoments){mean, MAX(power - mean * mean, 0)};
}

static QcMoments after_pair(const QcNode *node, QcMoments a, QcMoments b) {
    if (qc_node_is(node, "Mul"))
        return (QcMoments){a.mean * b.mean,
                           a.variance * (b.variance + b.mean * b.mean) + b.variance * a.mean * a.mean};
    if (qc_node_is(node, "Div"))
        return b.variance == 0 ? (QcMoments){a.mean / b.mean, a.variance / (b.mean * b.mean)}
                               : (QcMoments){0, 1};
    return (QcMoments){qc_node_is(node, "Sub") ? a.mean - b.mean : a.mean + b.mean, a.variance + b.variance};
}

static QcMoments estimate(const QcGraph *graph, const QcNode *node, const QcMoments *values) {
    QcMoments x = operand(graph, node, 0, values);
    if (qc_node_is_any(node, "Relu Gelu HardSwish Elu Mish"))
        return after_activation(x, 0, -INFINITY, INFINITY);
    if (qc_node_is_any(node, "LeakyRelu PRelu"))
        return after_activation(x, qc_node_float(node, "alpha", qc_node_is(node, "PRelu") ? 0.25 : 0.01),
                                -INFINITY, INFINITY);
    if (qc_node_is(node, "Clip"))
        return after_activation(x, 1, limit(graph, node, 1, -INFINITY), limit(graph, node, 2, INFINITY));
    if (qc_node_is_any(node, "Tanh Erf"))
        return after_activation(x, 1, -0.85, 0.85);
    if (qc_node_is_any(node, "Sigmoid HardSigmoid"))
        return after_activation((QcMoments){0.5 + x.mean / 5, x.variance / 25}, 1, 0, 1);
    if (qc_node_is(node, "MaxPool"))
        return (QcMoments){x.mean + 1.25 * sqrt(x.variance), x.variance};
    if (qc_node_is_any(node, "GlobalAveragePool AveragePool ReduceMean")) /* channels still differ */
        return (QcMoments){x.mean, x.variance / 2};
    if (qc_node_has(node, QC_OP_ARITHMETIC))
        return after_pair(node, x, operand(graph, node, 1, values));
    if (qc_node_is(node, "Concat"))
        return after_concat(graph, node, values);
    return qc_node_is(node, "MatMul") ? operand(graph, node, 1, values)
                                      : x; /* attention averages its values */
}

QcMoments qc_moments_after(const QcGraph *graph, const QcNode *node, const QcMoments *values) {
    QcMoments result = estimate(graph, node, values);
    bool sane = fabs(result.mean) < 1e6 && result.variance > 1e-12 && result.variance < 1e12;
    return sane ? result : (QcMoments){0, 1};
}
