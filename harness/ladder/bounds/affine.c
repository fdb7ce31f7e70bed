#include "harness/ladder/bounds/affine.h"

#include <math.h>

#include "reference/passes/fusion.h"

const QcFormat *qc_parameter_format(const QcParameter *parameter) {
    return qc_format_coarser(QC_WORKING_FORMAT,
                             qc_format((parameter->scale ? parameter->scale : parameter->stored)->dtype));
}

bool qc_parameter_is_rounded(const QcParameter *parameter) {
    bool rounded =
        parameter->scale && (parameter->scale->count != 1 || qc_tensor_get(parameter->scale, 0) != 1);
    double zero = parameter->zero_point ? qc_tensor_get(parameter->zero_point, 0) : 0;
    for (size_t i = 0; parameter->scale && !rounded && i < parameter->stored->count; i++)
        rounded = qc_tensor_get(parameter->stored, i) != zero;
    return rounded;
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
    affine->format = qc_format_coarser(affine->format, qc_parameter_format(&operand->parameter));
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
    if (qc_node_has(affine->core, QC_OP_BATCHED) && affine->graph->values[affine->output]->shape.rank != 2)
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
    bool inverts = qc_node_has(node, QC_OP_ORDERED);
    if (inverts && !comes_first)
        return false;
    if (qc_node_has(node, QC_OP_SHIFT))
        return add_operand(affine, operand, trailing_axes, inverts ? -1 : 1);
    if (qc_node_has(node, QC_OP_SCALE))
        return scale_by_operand(affine, operand, trailing_axes, inverts);
    return through_norm && comes_first && qc_node_has(node, QC_OP_FIXED_NORM) && normalize(affine, node);
}

/* Weights that were folded in a half-width float, and widened again, still lie on its grid. */
static const QcFormat *narrowest_holding(const QcParameter *weight) {
    enum { TELLING = 16, ENOUGH = 256 };
    size_t count = MIN(weight->stored->count, ENOUGH);
    g_autoptr(QcTensor) half = qc_tensor_empty(QC_F16, QC_SCALAR);
    bool holds = !weight->scale && count >= TELLING;
    for (size_t i = 0; holds && i < count; i++) {
        double value = qc_tensor_get(weight->stored, i * weight->stored->count / count);
        qc_tensor_set(half, 0, value);
        holds = qc_tensor_get(half, 0) == value;
    }
    return holds ? qc_format(QC_F16) : QC_WORKING_FORMAT;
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
    affine->rows = qc_rows_of(&affine->weight, qc_layer_weight_axis(core, affine->weight.stored->shape.rank),
                              qc_layer_weight_groups(core));
    affine->channels = affine->rows.count;
    affine->width = affine->rows.width;
    affine->format =
        qc_format_coarser(qc_parameter_format(&affine->weight), narrowest_holding(&affine->weight));
    affine->absorbed = g_new0(bool, graph->n_nodes + 1);
    affine->gain = g_new0(double, 5 * affine->channels);
    affine->bias = affine->gain + affine->channels;
    affine->gain_slack = affine->bias + affine->channels;
    affine->bias_slack = affine->gain_slack + affine->channels;
    affine->bias_terms = affine->bias_slack + affine->channels;
    for (int64_t c = 0; c < affine->channels; c++)
        affine->gain[c] = qc_node_float(core, "alpha", 1);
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
    g_free(affine->absorbed);
    g_free(affine->gain);
    g_free(affine);
}

void qc_affine_rows(const QcAffine *affine, int64_t first, int64_t count, double *weights, double *steps) {
    qc_rows_read(&affine->rows, first, count, weights, steps);
    for (int64_t c = 0; c < count; c++) {
        double gain = affine->gain[first + c];
        for (int64_t i = c * affine->width; weights && gain != 1 && i < (c + 1) * affine->width; i++)
            weights[i] *= gain;
        for (int64_t i = c * affine->width; steps && gain != 1 && i < (c + 1) * affine->width; i++)
            steps[i] *= fabs(gain);
    }
}

double qc_affine_scale(const QcAffine *affine, int64_t channel) {
    const QcParameter *weight = &affine->weight;
    bool by_channel = weight->axis == QC_NONE ||
                      weight->axis == qc_layer_weight_axis(affine->core, weight->stored->shape.rank);
    return weight->scale && by_channel && !weight->block
               ? fabs(qc_tensor_get(weight->scale, channel % weight->scale->count))
               : NAN;
}

/* The source's own bytes, unless the layer wants them in another order than a Transpose gives. */
static int add_weight(QcGraph *graph, const QcAffine *affine, const QcAffine *source) {
    const QcRows *to = &affine->rows, *from = &source->rows;
    QcShape shape = affine->weight.stored->shape;
    g_autoptr(QcTensor) real = source->weight.scale ? qc_parameter_real(&source->weight, QC_F32)
                                                    : qc_tensor_ref(source->weight.stored);
    if (to->run == from->run && to->per_group == from->per_group)
        return qc_graph_add_constant(graph, "weight", qc_tensor_reshape(real, shape));
    if (qc_parameter_is_streamed(&source->weight) && shape.rank == 2 &&
        source->weight.stored == source->rows.parameter.stored && source->graph != affine->graph)
        return qc_graph_apply(graph, "Transpose", "turned",
                              QC_IDS(qc_graph_add_constant(graph, "weight", qc_tensor_ref(real))))
            ->outputs[0];
    QcTensor *weight = qc_tensor_empty(real->dtype, shape);
    for (int64_t c = 0; c < to->count; c++)
        for (int64_t i = 0; i < to->width; i++)
            qc_tensor_set(weight, qc_rows_index(to, c, i), qc_tensor_get(real, qc_rows_index(from, c, i)));
    return qc_graph_add_constant(graph, "weight", weight);
}

static int per_channel(QcGraph *graph, const QcAffine *affine, const double *values) {
    QcShape shape = {affine->weight.stored->shape.rank - 1, {affine->channels, 1, 1, 1, 1, 1, 1, 1}};
    return qc_graph_add_constant(graph, "channels", qc_tensor_from(QC_F64, shape, values));
}

void qc_affine_append(QcGraph *graph, const QcAffine *affine, const QcAffine *source) {
    int product = qc_graph_add_value(graph, "product"), weight = add_weight(graph, affine, source);
    QcNode *core = qc_graph_copy_node(graph, affine->core);
    core->inputs[1] = weight;
    core->n_inputs = 2;
    qc_node_remove_attribute(core, "alpha");
    qc_node_remove_attribute(core, "beta");
    qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, product);
    int scaled =
        qc_graph_apply(graph, "Mul", "scaled", QC_IDS(product, per_channel(graph, affine, source->gain)))
            ->outputs[0];
    qc_graph_add_node(graph, "Add", NULL, QC_IDS(scaled, per_channel(graph, affine, source->bias)),
                      &affine->output, 1);
}
