#include "harness/pairing/gains.h"

#include <math.h>

#include "reference/passes/fusion.h"
#include "reference/tensor/simd.h"

enum { GAMMA = 1, BETA, MEAN, VARIANCE };

static bool is_head(const QcGraph *graph, const QcNode *node) {
    return qc_is_weighted(graph, node) || qc_node_has(node, QC_OP_NORM);
}

/* Only an Add and a Mul may have their data second. */
static int data_operand(const QcGraph *graph, const QcNode *node) {
    QcParameter parameter;
    return qc_node_has(node, QC_OP_ARITHMETIC) && !qc_node_has(node, QC_OP_ORDERED) &&
           qc_parameter_of(graph, node->inputs[0], &parameter);
}

static bool read_operand(const QcGains *gains, int value, int trailing_axes, QcParameter *parameter) {
    if (!qc_real_parameter_of(gains->graph, value, parameter))
        return false;
    QcShape shape = parameter->stored->shape;
    return parameter->stored->count == 1 ||
           (parameter->stored->count == (size_t)gains->channels && shape.rank > trailing_axes &&
            shape.dims[shape.rank - 1 - trailing_axes] == gains->channels);
}

static bool are_per_channel(const QcGains *gains, const QcNode *node, int first, int last) {
    QcParameter parameter;
    for (int i = first; i <= last; i++)
        if (qc_node_input(node, i) != QC_NONE && !read_operand(gains, node->inputs[i], 0, &parameter))
            return false;
    return true;
}

static bool is_arithmetic(const QcGains *gains, const QcNode *node) {
    QcParameter parameter;
    if (qc_node_has(node, QC_OP_FIXED_NORM))
        return node->n_outputs == 1 && are_per_channel(gains, node, GAMMA, VARIANCE) &&
               gains->graph->values[node->inputs[0]]->shape.rank == gains->trailing_axes + 2;
    return qc_node_has(node, QC_OP_ARITHMETIC) &&
           read_operand(gains, node->inputs[!data_operand(gains->graph, node)], gains->trailing_axes,
                        &parameter);
}

static bool describe_layer(QcGains *gains, const QcNode *layer, const QcParameter *weight) {
    QcShape shape = weight->stored->shape;
    if (weight->stored->count == 0 || qc_node_int(layer, "transA", 0))
        return false;
    gains->has_layer = true;
    gains->rows = qc_rows_of(weight, qc_layer_weight_axis(layer, shape.rank), qc_layer_weight_groups(layer));
    gains->channels = gains->rows.count;
    gains->trailing_axes = shape.rank - 2;
    gains->groups = qc_node_int(layer, "group", 1);
    gains->group_inputs = gains->rows.width / (int64_t)qc_shape_product(shape, 2, shape.rank);
    return gains->groups > 0 && gains->channels % gains->groups == 0 && are_per_channel(gains, layer, 2, 2);
}

/* The channels, as the first node has them. */
static bool describe(QcGains *gains, const QcNode *first) {
    const QcGraph *graph = gains->graph;
    QcParameter parameter;
    if (!qc_node_has(first, QC_OP_LAYER | QC_OP_ANY_NORM | QC_OP_ARITHMETIC) ||
        first->outputs[0] == QC_NONE ||
        !qc_real_parameter_of(graph, qc_node_input(first, !data_operand(graph, first)), &parameter))
        return false;
    if (qc_node_has(first, QC_OP_LAYER))
        return qc_is_weighted(graph, first) && describe_layer(gains, first, &parameter);
    QcShape shape = parameter.stored->shape;
    gains->channels = gains->groups = (int64_t)parameter.stored->count;
    gains->group_inputs = gains->rows.width = 1;
    if (qc_node_has(first, QC_OP_ANY_NORM) && !qc_node_is(first, "LayerNormalization"))
        gains->trailing_axes = graph->values[first->inputs[0]]->shape.rank - 2;
    else
        while (gains->channels > 1 && shape.dims[shape.rank - 1 - gains->trailing_axes] == 1)
            gains->trailing_axes++;
    return gains->channels > 0 && gains->trailing_axes >= 0 &&
           (qc_node_has(first, QC_OP_NORM) ? are_per_channel(gains, first, GAMMA, BETA)
                                           : is_arithmetic(gains, first));
}

typedef struct {
    double value, step;
} Rounded;

static bool take_operand(QcGains *gains, const QcNode *node, int operand, QcParameter *parameter) {
    if (!qc_real_parameter_of(gains->graph, qc_node_input(node, operand), parameter))
        return false;
    gains->epsilon = fmax(
        gains->epsilon, qc_format((parameter->scale ? parameter->scale : parameter->stored)->dtype)->epsilon);
    return true;
}

/* An operand's value in each channel, or zeros if it is absent. */
static Rounded *read_channels(QcGains *gains, const QcNode *node, int operand) {
    QcParameter parameter;
    Rounded *read = g_new0(Rounded, gains->channels);
    if (!take_operand(gains, node, operand, &parameter))
        return read;
    for (int64_t c = 0; c < gains->channels; c++)
        qc_parameter_read(&parameter, c % parameter.stored->count, 1, &read[c].value, &read[c].step);
    return read;
}

static void multiply(QcGains *gains, int64_t c, Rounded factor) {
    gains->gain_step[c] = gains->gain_step[c] * fabs(factor.value) + fabs(gains->gain[c]) * factor.step;
    gains->bias_step[c] = gains->bias_step[c] * fabs(factor.value) + fabs(gains->bias[c]) * factor.step;
    gains->gain[c] *= factor.value;
    gains->bias[c] *= factor.value;
}

static void add(QcGains *gains, int64_t c, Rounded term, double times) {
    gains->bias[c] += times * term.value;
    gains->bias_step[c] += fabs(times) * (term.step + gains->epsilon * fabs(term.value));
}

static void absorb_layer(QcGains *gains, const QcNode *layer) {
    QcParameter weight;
    take_operand(gains, layer, 1, &weight); /* its format counts towards the epsilon */
    g_autofree Rounded *bias = read_channels(gains, layer, 2);
    double alpha = qc_node_float(layer, "alpha", 1), beta = qc_node_float(layer, "beta", 1);
    for (int64_t c = 0; c < gains->channels; c++) {
        gains->gain[c] = alpha;
        add(gains, c, bias[c], beta);
    }
}

static void absorb_statistics(QcGains *gains, const QcNode *norm) {
    g_autofree Rounded *mean = read_channels(gains, norm, MEAN),
                       *variance = read_channels(gains, norm, VARIANCE);
    for (int64_t c = 0; c < gains->channels; c++) {
        add(gains, c, mean[c], -1);
        multiply(gains, c, (Rounded){1 / sqrt(variance[c].value + qc_node_float(norm, "epsilon", 1e-5))});
    }
}

static void absorb_operand(QcGains *gains, const QcNode *node) {
    g_autofree Rounded *operands = read_channels(gains, node, !data_operand(gains->graph, node));
    bool inverts = qc_node_has(node, QC_OP_ORDERED), shifts = qc_node_has(node, QC_OP_SHIFT);
    for (int64_t c = 0; c < gains->channels; c++) {
        Rounded operand = operands[c];
        if (shifts)
            add(gains, c, operand, inverts ? -1 : 1);
        else
            multiply(gains, c,
                     inverts ? (Rounded){1 / operand.value, operand.step / pow(operand.value, 2)} : operand);
    }
}

static void absorb_beta(QcGains *gains, const QcNode *norm) {
    g_autofree Rounded *beta = read_channels(gains, norm, BETA);
    for (int64_t c = 0; c < gains->channels; c++) {
        add(gains, c, beta[c], 1);
        if (norm == gains->nodes[gains->n_nodes - 1]) {
            gains->beta[c] = beta[c].value;
            gains->beta_step[c] = beta[c].step + gains->epsilon * fabs(beta[c].value);
        }
    }
}

static void absorb(QcGains *gains, const QcNode *node) {
    if (qc_node_has(node, QC_OP_FIXED_NORM))
        absorb_statistics(gains, node);
    (qc_node_has(node, QC_OP_LAYER) ? absorb_layer : absorb_operand)(gains, node);
    if (qc_node_has(node, QC_OP_ANY_NORM))
        absorb_beta(gains, node);
}

static QcGains *finish(const QcGains *found) {
    QcGains *gains = g_memdup2(found, sizeof *found);
    if (gains->n_nodes > 0) {
        gains->input = gains->nodes[0]->inputs[data_operand(gains->graph, gains->nodes[0])];
        gains->output = gains->nodes[gains->n_nodes - 1]->outputs[0];
    }
    gains->epsilon = qc_format(QC_F32)->epsilon;
    gains->gain = g_new0(double, 6 * gains->channels);
    gains->gain_step = gains->gain + gains->channels;
    gains->bias = gains->gain_step + gains->channels;
    gains->bias_step = gains->bias + gains->channels;
    gains->beta = gains->bias_step + gains->channels;
    gains->beta_step = gains->beta + gains->channels;
    for (int64_t c = 0; c < gains->channels; c++)
        gains->gain[c] = 1;
    for (int n = 0; n < gains->n_nodes; n++)
        absorb(gains, gains->nodes[n]);
    return gains;
}

QcGains *qc_gains_from(const QcGraph *graph, const QcReaders *readers, const QcNode *first,
                       const bool *ends) {
    QcGains gains = {graph, {first}};
    if (!describe(&gains, first))
        return NULL;
    bool multiplies = false;
    for (int count = 1; count <= QC_MAX_GAIN_NODES; count++) {
        const QcNode *last = gains.nodes[count - 1];
        int next = qc_readers_sole(readers, last->outputs[0]);
        multiplies |= !qc_node_has(last, QC_OP_SHIFT);
        if (multiplies && (!ends || ends[last->outputs[0]]))
            gains.n_nodes = count;
        if (!ends || count == QC_MAX_GAIN_NODES || next == QC_NONE ||
            !is_arithmetic(&gains, graph->nodes[next]))
            break;
        gains.nodes[count] = graph->nodes[next];
    }
    return gains.n_nodes > 0 ? finish(&gains) : NULL;
}

QcGains *qc_gains_like(const QcGains *like, const QcGraph *graph, int input, int output) {
    QcGains gains = {graph,
                     .input = input,
                     .output = output,
                     .channels = like->channels,
                     .trailing_axes = like->trailing_axes,
                     .rows.width = 1,
                     .groups = like->groups,
                     .group_inputs = 1};
    bool needs_head = is_head(like->graph, like->nodes[0]);
    const QcNode *backwards[QC_MAX_GAIN_NODES], *node = qc_graph_producer(graph, output);
    while ((needs_head || output != input) && gains.n_nodes + 1 < QC_MAX_GAIN_NODES &&
           is_arithmetic(&gains, node)) {
        backwards[gains.n_nodes++] = node;
        output = node->inputs[data_operand(graph, node)];
        node = qc_graph_producer(graph, output);
    }
    if (needs_head) {
        gains.trailing_axes = 0;
        if (!node || !is_head(graph, node) || !describe(&gains, node))
            return NULL;
        backwards[gains.n_nodes++] = node;
    }
    for (int n = 0; n < gains.n_nodes; n++)
        gains.nodes[n] = backwards[gains.n_nodes - 1 - n];
    bool alike = gains.has_layer == like->has_layer && gains.channels == like->channels &&
                 gains.rows.width == like->rows.width && gains.groups == like->groups &&
                 gains.trailing_axes == like->trailing_axes;
    return alike && (needs_head || output == input) ? finish(&gains) : NULL;
}

void qc_gains_free(QcGains *gains) {
    if (gains)
        g_free(gains->gain);
    g_free(gains);
}

QC_VECTORIZED void qc_gains_rows(const QcGains *gains, int64_t first, int64_t count, double *weights,
                                 double *steps) {
    int64_t width = gains->rows.width;
    if (gains->has_layer)
        qc_rows_read(&gains->rows, first, count, weights, steps);
    for (int64_t c = 0; c < count; c++) {
        double gain = gains->gain[first + c], gain_step = gains->gain_step[first + c],
               epsilon = gains->epsilon;
        if (!gains->has_layer) {
            weights[c] = 1;
            steps[c] = 0;
        }
        for (int64_t i = c * width; i < (c + 1) * width; i++) {
            steps[i] = steps[i] * fabs(gain) + fabs(weights[i]) * gain_step;
            weights[i] *= gain;
            steps[i] += epsilon * fabs(weights[i]);
        }
    }
}

int64_t qc_gains_input_of(const QcGains *gains, int64_t channel, int64_t column) {
    return channel / (gains->channels / gains->groups) * gains->group_inputs +
           column / (gains->rows.width / gains->group_inputs);
}

static void replace_operand(QcGraph *graph, QcNode *node, int operand, QcTensor *tensor) {
    node->inputs[operand] = qc_graph_add_constant(graph, graph->values[node->inputs[operand]]->name, tensor);
}

/* Either list of factors may be NULL. */
static void scale_operand(const QcGains *gains, QcGraph *graph, QcNode *node, int operand,
                          const double *times, const double *over) {
    QcParameter parameter;
    if ((!times && !over) || !qc_real_parameter_of(graph, qc_node_input(node, operand), &parameter))
        return;
    g_autoptr(QcTensor) old = qc_parameter_real(&parameter, QC_F64);
    QcShape shape = old->shape;
    if (old->count != (size_t)gains->channels) {
        int trailing_axes = qc_node_has(node, QC_OP_ARITHMETIC) ? gains->trailing_axes : 0;
        for (int axis = shape.rank; axis <= trailing_axes; axis++)
            shape.dims[shape.rank++] = 1;
        shape.dims[shape.rank - 1 - trailing_axes] = gains->channels;
    }
    QcTensor *scaled = qc_tensor_empty(graph->values[node->inputs[operand]]->dtype, shape);
    for (int64_t c = 0; c < gains->channels; c++)
        qc_tensor_set(scaled, c,
                      qc_tensor_get(old, c % old->count) * (times ? times[c] : 1) / (over ? over[c] : 1));
    replace_operand(graph, node, operand, scaled);
}

static void scale_weight(const QcGains *gains, QcGraph *graph, QcNode *layer, const double *in,
                         const double *out) {
    const QcRows *rows = &gains->rows;
    QcTensor *scaled = qc_tensor_empty(graph->values[layer->inputs[1]]->dtype, rows->parameter.stored->shape);
    g_autofree double *row = g_new(double, rows->width);
    for (int64_t c = 0; c < rows->count; c++) {
        qc_rows_read(rows, c, 1, row, NULL);
        for (int64_t i = 0; i < rows->width; i++)
            qc_tensor_set(scaled, qc_rows_index(rows, c, i),
                          row[i] * (out ? out[c] : 1) / in[qc_gains_input_of(gains, c, i)]);
    }
    replace_operand(graph, layer, 1, scaled);
}

/* The first node that multiplies takes the input's factors off, and the last puts the output's on. */
void qc_gains_rescale(const QcGains *gains, QcGraph *graph, const double *in, const double *out) {
    int last = gains->n_nodes - 1;
    while (qc_node_has(gains->nodes[last], QC_OP_SHIFT))
        last--;
    const double *carried = in;
    for (int n = 0; n < gains->n_nodes; n++) {
        QcNode *node = graph->nodes[graph->values[gains->nodes[n]->outputs[0]]->producer];
        int operand = !data_operand(gains->graph, gains->nodes[n]);
        if (qc_node_has(node, QC_OP_SHIFT)) {
            scale_operand(gains, graph, node, operand, carried, NULL);
            continue;
        }
        const double *given = n == last ? out : NULL;
        if (qc_node_has(node, QC_OP_LAYER))
            scale_weight(gains, graph, node, in, given);
        else if (qc_node_has(node, QC_OP_ORDERED))
            scale_operand(gains, graph, node, operand, carried, given);
        else
            scale_operand(gains, graph, node, operand, given, carried);
        scale_operand(gains, graph, node, BETA, given, NULL);
        scale_operand(gains, graph, node, MEAN, carried, NULL);
        carried = given;
    }
}
