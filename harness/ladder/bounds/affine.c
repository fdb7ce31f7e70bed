#include "harness/ladder/bounds/affine.h"

#include <math.h>

#include "reference/kernels/base/layer.h"
#include "reference/passes/fusion.h"
#include "reference/tensor/simd.h"

double qc_parameter_epsilon(const QcParameter *parameter) {
    return fmax(qc_dtype_epsilon((parameter->scale ? parameter->scale : parameter->stored)->dtype),
                qc_dtype_epsilon(QC_F32));
}

bool qc_parameter_is_rounded(const QcParameter *parameter) {
    if (!parameter->scale || parameter->scale->count != 1 || qc_tensor_get(parameter->scale, 0) != 1)
        return parameter->scale != NULL;
    g_autoptr(QcTensor) real = qc_parameter_real(parameter, QC_F32);
    return qc_tensor_max_abs(real) > 0;
}

QcTensor *qc_parameter_steps(const QcParameter *parameter) {
    bool rounded = qc_parameter_is_rounded(parameter);
    QcTensor *steps = qc_tensor_zeros(QC_F32, parameter->stored->shape);
    for (size_t i = 0; rounded && i < steps->count; i++)
        ((float *)steps->data)[i] =
            fabsf((float)qc_tensor_get(parameter->scale, qc_parameter_slice(parameter, i)));
    return steps;
}

/* Every weight is [groups, inputs, outputs, taps], or has its channels first and needs no transposing. */
static QcShape blocks_of(const QcAffine *affine) {
    QcShape shape = affine->weight.stored->shape;
    int64_t groups = qc_node_int(affine->core, "group", 1);
    return QC_SHAPE(groups, shape.dims[0] / groups, shape.dims[1],
                    (int64_t)qc_shape_product(shape, 2, shape.rank));
}

static QcTensor *swap_middle_axes(const QcTensor *tensor, QcShape blocks, QcShape result) {
    bool flat = blocks.dims[3] == 1;
    blocks.rank -= flat;
    g_autoptr(QcTensor) blocked = qc_tensor_reshape(tensor, blocks);
    g_autoptr(QcTensor) swapped = qc_tensor_transpose(blocked, (const int[]){0, 2, 1, 3});
    return qc_tensor_reshape(swapped, result);
}

static int channel_axis(const QcAffine *affine) {
    return qc_layer_weight_axis(affine->core, affine->weight.stored->shape.rank);
}

QcTensor *qc_affine_as_rows(const QcAffine *affine, const QcTensor *tensor) {
    QcShape rows = QC_SHAPE(affine->channels, affine->width);
    return channel_axis(affine) == 0 ? qc_tensor_reshape(tensor, rows)
                                     : swap_middle_axes(tensor, blocks_of(affine), rows);
}

static QcTensor *as_weight(const QcAffine *affine, const QcTensor *rows) {
    QcShape shape = affine->weight.stored->shape, blocks = blocks_of(affine);
    if (channel_axis(affine) == 0)
        return qc_tensor_reshape(rows, shape);
    return swap_middle_axes(rows, QC_SHAPE(blocks.dims[0], blocks.dims[2], blocks.dims[1], blocks.dims[3]),
                            shape);
}

static void read_weight(QcAffine *affine) {
    const QcParameter *weight = &affine->weight;
    g_autoptr(QcTensor) real =
        weight->scale ? qc_parameter_real(weight, QC_F32) : qc_tensor_ref(weight->stored);
    affine->rows = qc_affine_as_rows(affine, real);
    affine->epsilon = qc_parameter_epsilon(weight);
    if (weight->scale && (weight->axis == QC_NONE || weight->axis == channel_axis(affine))) {
        affine->steps = qc_tensor_empty(QC_F64, QC_SHAPE(affine->channels));
        for (int64_t c = 0; c < affine->channels; c++)
            qc_tensor_set(affine->steps, c, fabs(qc_tensor_get(weight->scale, c % weight->scale->count)));
    } else if (weight->scale) {
        g_autoptr(QcTensor) steps = qc_parameter_steps(weight);
        affine->steps = qc_affine_as_rows(affine, steps);
    }
}

/* A per-channel constant, with how far its rounding can have moved it. */
typedef struct {
    QcParameter parameter;
    QcTensor *real;
    bool rounded;
} Operand;

static bool read_operand(QcAffine *affine, int value, int trailing_axes, Operand *operand) {
    if (value == QC_NONE || !qc_parameter_of(affine->graph, value, &operand->parameter))
        return false;
    QcShape shape = operand->parameter.stored->shape;
    size_t count = operand->parameter.stored->count;
    if (count != 1 && (count != (size_t)affine->channels || shape.rank <= trailing_axes ||
                       shape.dims[shape.rank - 1 - trailing_axes] != affine->channels))
        return false;
    operand->real = qc_parameter_real(&operand->parameter, QC_F64);
    operand->rounded = qc_parameter_is_rounded(&operand->parameter);
    affine->epsilon = fmax(affine->epsilon, qc_parameter_epsilon(&operand->parameter));
    return true;
}

static double operand_at(const Operand *operand, int64_t channel) {
    return qc_tensor_get(operand->real, channel % operand->real->count);
}

static double operand_slack(const Operand *operand, int64_t channel) {
    const QcParameter *parameter = &operand->parameter;
    return operand->rounded
               ? fabs(qc_tensor_get(parameter->scale,
                                    qc_parameter_slice(parameter, channel % operand->real->count))) /
                     2
               : 0;
}

static void multiply(QcAffine *affine, int64_t c, double factor, double slack) {
    affine->gain_slack[c] = affine->gain_slack[c] * (fabs(factor) + slack) + fabs(affine->gain[c]) * slack;
    affine->bias_slack[c] = affine->bias_slack[c] * (fabs(factor) + slack) + fabs(affine->bias[c]) * slack;
    affine->gain[c] *= factor;
    affine->bias[c] *= factor;
    affine->bias_terms[c] *= fabs(factor);
}

static void add(QcAffine *affine, int64_t c, double term, double slack) {
    affine->bias[c] += term;
    affine->bias_slack[c] += slack;
    affine->bias_terms[c] += fabs(term);
}

static bool add_operand(QcAffine *affine, int value, int trailing_axes, double factor) {
    Operand operand;
    if (!read_operand(affine, value, trailing_axes, &operand))
        return false;
    for (int64_t c = 0; c < affine->channels; c++)
        add(affine, c, factor * operand_at(&operand, c), fabs(factor) * operand_slack(&operand, c));
    if (!affine->stored_bias.stored)
        affine->stored_bias = operand.parameter;
    qc_tensor_unref(operand.real);
    return true;
}

static bool scale_by_operand(QcAffine *affine, int value, int trailing_axes, bool divide) {
    Operand operand;
    if (!read_operand(affine, value, trailing_axes, &operand))
        return false;
    for (int64_t c = 0; c < affine->channels; c++) {
        double factor = operand_at(&operand, c), slack = operand_slack(&operand, c);
        multiply(affine, c, divide ? 1 / factor : factor, divide ? slack / (factor * factor) : slack);
    }
    qc_tensor_unref(operand.real);
    return true;
}

static bool normalize(QcAffine *affine, const QcNode *norm) {
    const QcTensor *statistics[4];
    for (int i = 0; i < 4; i++) {
        statistics[i] = qc_graph_constant(affine->graph, qc_node_input(norm, i + 1));
        if (!statistics[i] || statistics[i]->count != (size_t)affine->channels)
            return false;
    }
    if (qc_node_is(affine->core, "MatMul") && affine->graph->values[affine->output]->shape.rank != 2)
        return false;
    for (int64_t c = 0; c < affine->channels; c++) {
        add(affine, c, -qc_tensor_get(statistics[2], c), 0);
        multiply(affine, c, 1 / sqrt(qc_tensor_get(statistics[3], c) + qc_node_float(norm, "epsilon", 1e-5)),
                 0);
        multiply(affine, c, qc_tensor_get(statistics[0], c), 0);
        add(affine, c, qc_tensor_get(statistics[1], c), 0);
    }
    return affine->has_norm = true;
}

static bool absorb(QcAffine *affine, const QcNode *node, bool through_norm) {
    int trailing_axes = affine->weight.stored->shape.rank - 2;
    bool comes_first = node->inputs[0] == affine->output;
    int operand = qc_node_input(node, comes_first);
    if (qc_node_is(node, "Add") || (qc_node_is(node, "Sub") && comes_first))
        return add_operand(affine, operand, trailing_axes, qc_node_is(node, "Add") ? 1 : -1);
    if (qc_node_is(node, "Mul") || (qc_node_is(node, "Div") && comes_first))
        return scale_by_operand(affine, operand, trailing_axes, qc_node_is(node, "Div"));
    return through_norm && comes_first && qc_node_is(node, "BatchNormalization") && normalize(affine, node);
}

static const QcNode *only_layer(const QcGraph *graph) {
    const QcNode *layer = NULL;
    for (int n = 0; n < graph->n_nodes; n++) {
        if (layer && qc_is_weighted(graph, graph->nodes[n]))
            return NULL;
        layer = qc_is_weighted(graph, graph->nodes[n]) ? graph->nodes[n] : layer;
    }
    return layer;
}

QcAffine *qc_affine_new(const QcGraph *graph, bool through_norm) {
    g_autoptr(QcAffine) affine = g_new0(QcAffine, 1);
    const QcNode *core = affine->core = only_layer(graph);
    if (!core || !qc_parameter_of(graph, core->inputs[1], &affine->weight) ||
        affine->weight.stored->count == 0)
        return NULL;
    affine->graph = graph;
    affine->output = core->outputs[0];
    affine->channels = affine->weight.stored->shape.dims[channel_axis(affine)] *
                       (qc_node_is(core, "ConvTranspose") ? qc_node_int(core, "group", 1) : 1);
    affine->width = (int64_t)affine->weight.stored->count / affine->channels;
    affine->absorbed = g_new0(bool, graph->n_nodes + 1);
    affine->gain = g_new0(double, 5 * affine->channels);
    affine->bias = affine->gain + affine->channels;
    affine->gain_slack = affine->bias + affine->channels;
    affine->bias_slack = affine->gain_slack + affine->channels;
    affine->bias_terms = affine->bias_slack + affine->channels;
    for (int64_t c = 0; c < affine->channels; c++)
        affine->gain[c] = qc_node_float(core, "alpha", 1);
    read_weight(affine);
    if (qc_node_input(core, 2) != QC_NONE &&
        !add_operand(affine, core->inputs[2], 0, qc_node_float(core, "beta", 1)))
        return NULL;
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    int next = graph->values[affine->output]->producer;
    do {
        affine->absorbed[next] = true;
        affine->output = graph->nodes[next]->outputs[0];
        next = qc_readers_sole(readers, affine->output);
    } while (next != QC_NONE && absorb(affine, graph->nodes[next], through_norm));
    return g_steal_pointer(&affine);
}

void qc_affine_free(QcAffine *affine) {
    if (!affine)
        return;
    qc_tensor_unref(affine->rows);
    qc_tensor_unref(affine->steps);
    g_free(affine->absorbed);
    g_free(affine->gain);
    g_free(affine);
}

void qc_affine_row(const QcAffine *affine, int64_t channel, double *weights, double *steps) {
    size_t width = affine->width;
    double gain = affine->gain[channel];
    if (weights)
        qc_tensor_read(affine->rows, channel * width, width, weights);
    for (size_t i = 0; weights && gain != 1 && i < width; i++)
        weights[i] *= gain;
    if (!steps)
        return;
    bool per_element = affine->steps && affine->steps->shape.rank == 2;
    double step = affine->steps && !per_element ? qc_tensor_get(affine->steps, channel) : 0;
    if (per_element)
        qc_tensor_read(affine->steps, channel * width, width, steps);
    for (size_t i = 0; i < width; i++)
        steps[i] = (per_element ? steps[i] : step) * fabs(gain);
}

void qc_affine_append(QcGraph *graph, const QcAffine *affine, const QcAffine *source) {
    g_autoptr(QcTensor) rows = qc_tensor_empty(QC_F64, source->rows->shape);
#pragma omp parallel for if (rows->count > QC_PARALLEL_ELEMENTS)
    for (int64_t c = 0; c < source->channels; c++)
        qc_affine_row(source, c, (double *)rows->data + c * source->width, NULL);
    int bias = qc_graph_add_constant(graph, "bias",
                                     qc_tensor_from(QC_F64, QC_SHAPE(source->channels), source->bias));
    QcNode *core = qc_graph_copy_node(graph, affine->core);
    core->inputs[1] = qc_graph_add_constant(graph, "weight", as_weight(affine, rows));
    qc_node_remove_attribute(core, "alpha");
    qc_node_remove_attribute(core, "beta");
    if (qc_node_is(core, "MatMul")) {
        int product = qc_graph_add_value(graph, "product");
        qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, product);
        qc_graph_add_node(graph, "Add", NULL, QC_IDS(product, bias), &affine->output, 1);
    } else {
        qc_node_set_input(core, 2, bias);
        qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, affine->output);
    }
}
