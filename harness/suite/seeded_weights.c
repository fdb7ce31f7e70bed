/* Draws parameters that behave like trained ones, so that a fault in any of them would show: no bias is
 * zero, BatchNorm's statistics are far from their defaults and describe the layer before it, and every
 * tensor stays of order 1. Each parameter has its own stream, and only + - * / and sqrt touch it, so a seed
 * gives the same numbers everywhere. No constant here may change. */
#include <math.h>
#include <string.h>

#include "harness/data/roles.h"
#include "harness/suite/moments.h"
#include "harness/suite/weights.h"
#include "reference/ops/traits.h"
#include "reference/tensor/random.h"

#define BIAS_VARIANCE 0.076 /* of draw_bias */

typedef struct {
    const QcGraph *graph;
    const QcReaders *readers;
    uint64_t seed;
    QcFrame *drawn;     /* by value id; allocated for every parameter, and filled when its turn comes */
    bool *filled;       /* by value id */
    QcMoments *moments; /* by value id */
} Seeder;

/* A parameter that awaits its values. */
typedef struct {
    QcTensor *tensor; /* NULL if the operand is no such parameter */
    QcRandom random;
} Blank;

static Blank claim(Seeder *seeder, int value) {
    int origin = qc_parameter_origin(seeder->graph, value, NULL);
    if (origin == QC_NONE || !seeder->drawn->at[origin] || seeder->filled[origin])
        return (Blank){0};
    seeder->filled[origin] = true;
    return (Blank){seeder->drawn->at[origin],
                   qc_random_new(seeder->seed, seeder->graph->values[origin]->name)};
}

/* The values that an operand has by now, or NULL. */
static const QcTensor *known(const Seeder *seeder, int value) {
    int origin = qc_parameter_origin(seeder->graph, value, NULL);
    if (origin == QC_NONE)
        return NULL;
    const QcTensor *drawn = seeder->drawn->at[origin];
    return !drawn ? seeder->graph->values[origin]->constant : seeder->filled[origin] ? drawn : NULL;
}

static size_t blank_count(const Blank *blank) {
    return blank->tensor ? blank->tensor->count : 0;
}

static double draw_bias(QcRandom *random) {
    double size = qc_random_uniform(random, 0.05, 0.45);
    return qc_random_bits(random) % 2 ? size : -size;
}

static double draw_gain(QcRandom *random) {
    double size = qc_random_uniform(random, 0.6, 1.3);
    return qc_random_bits(random) % 16 ? size : -size;
}

static double draw_slope(QcRandom *random) {
    return qc_random_uniform(random, 0.1, 0.4);
}

static double draw_spread(QcRandom *random) {
    return qc_random_uniform(random, 0.5, 2);
}

/* From 0.0025, where a wrong epsilon matters, to 0.56. */
static double draw_variance(QcRandom *random) {
    double place = qc_random_uniform(random, 0, 1), deviation = 0.05 + 0.7 * place * place;
    return deviation * deviation;
}

static void fill(Seeder *seeder, int value, double (*draw)(QcRandom *), double factor, double offset) {
    Blank blank = claim(seeder, value);
    for (size_t i = 0; i < blank_count(&blank); i++)
        qc_tensor_set(blank.tensor, i, offset + factor * draw(&blank.random));
}

static const QcNode *sole_reader(const Seeder *seeder, const QcNode *node, const char *op) {
    int output = node->n_outputs ? node->outputs[0] : QC_NONE;
    int reader = output == QC_NONE ? QC_NONE : qc_readers_sole(seeder->readers, output);
    return reader != QC_NONE && qc_node_is(seeder->graph->nodes[reader], op) ? seeder->graph->nodes[reader]
                                                                             : NULL;
}

static QcMoments input_moments(const Seeder *seeder, const QcNode *node, int operand) {
    int value = qc_node_input(node, operand);
    return value == QC_NONE ? (QcMoments){0, 1} : seeder->moments[value];
}

/* How a weight's elements belong to output channels: runs of `run` elements take the channels of one group
 * in turn, and only a ConvTranspose's groups lie apart. */
typedef struct {
    size_t channels, groups, run;
    double share; /* of a channel's weights that meet in one output; below 1 in a strided ConvTranspose */
} Layout;

static Layout layout_of(const Seeder *seeder, const QcNode *node, int operand) {
    bool transposed = false;
    QcShape shape =
        seeder->graph->values[qc_parameter_origin(seeder->graph, node->inputs[operand], &transposed)]->shape;
    Layout layout = {.groups = 1, .share = 1};
    int axis = 0;
    if (qc_node_is(node, "ConvTranspose")) {
        int count = 0;
        const int64_t *strides = qc_node_ints(node, "strides", &count),
                      groups = qc_node_int(node, "group", 1);
        for (int i = 0; i < count && i + 2 < shape.rank; i++)
            layout.share /= (double)CLAMP(strides[i], 1, shape.dims[i + 2]);
        layout.groups = groups > 0 && shape.dims[0] % groups == 0 ? (size_t)groups : 1;
        axis = 1;
    } else if (!qc_node_is(node, "Conv")) {
        axis = operand ^ transposed ^ (qc_node_int(node, operand ? "transB" : "transA", 0) != 0);
    }
    layout.channels = shape.dims[axis] * layout.groups;
    layout.run = qc_shape_product(shape, axis + 1, shape.rank);
    return layout;
}

static size_t channel_of(const Layout *layout, size_t count, size_t index) {
    size_t per_group = layout->channels / layout->groups;
    return index / (count / layout->groups) * per_group + index / layout->run % per_group;
}

typedef struct {
    double deviation;    /* that its outputs should have */
    double sum, squares; /* of its weights */
} Channel;

static void sum_weights(const QcTensor *weight, const Layout *layout, Channel *channels) {
    for (size_t first = 0; first < weight->count; first += layout->run) {
        Channel *channel = &channels[channel_of(layout, weight->count, first)];
        for (size_t i = first; i < first + layout->run; i++) {
            double value =
                weight->dtype == QC_F32 ? ((const float *)weight->data)[i] : qc_tensor_get(weight, i);
            channel->sum += value;
            channel->squares += value * value;
        }
    }
}

/* Each channel's weights get the length that turns an input of that power into the channel's deviation. */
static void fill_weight(Blank *blank, const Layout *layout, const Channel *channels, double power) {
    g_autoptr(QcTensor) noise = qc_random_tensor(&blank->random, blank->tensor->shape, 0, 1);
    g_autofree Channel *raw = g_new0(Channel, layout->channels);
    sum_weights(noise, layout, raw);
    float *values = noise->data;
    for (size_t first = 0; first < noise->count; first += layout->run) {
        size_t channel = channel_of(layout, noise->count, first);
        double factor =
            channels[channel].deviation / sqrt(MAX(raw[channel].squares, 1e-12) * layout->share * power);
        for (size_t i = first; i < first + layout->run; i++)
            values[i] = (float)(values[i] * factor);
    }
    g_autoptr(QcTensor) cast = qc_tensor_cast(noise, blank->tensor->dtype);
    memcpy(blank->tensor->data, cast->data, qc_tensor_bytes(cast));
}

static double element(const QcTensor *tensor, size_t index, double fallback) {
    return tensor ? qc_tensor_get(tensor, index % tensor->count) : fallback;
}

/* A layer, with its bias and the statistics of a BatchNorm that follows. The mean of its input shifts each
 * channel, which would switch some off for good: the BatchNorm, or else the bias, takes that shift away. */
static QcMoments seed_layer(Seeder *seeder, const QcNode *node, int operand) {
    const QcNode *add = qc_node_is(node, "MatMul") ? sole_reader(seeder, node, "Add") : NULL;
    int bias_value =
        add ? qc_node_input(add, qc_node_input(add, 0) == node->outputs[0]) : qc_node_input(node, 2);
    const QcNode *norm = sole_reader(seeder, add ? add : node, "BatchNormalization");
    QcMoments input = input_moments(seeder, node, 1 - operand);
    Layout layout = layout_of(seeder, node, operand);
    g_autofree Channel *channels = g_new0(Channel, layout.channels);

    if (norm)
        fill(seeder, qc_node_input(norm, 4), draw_variance, 1, 0);
    const QcTensor *variances = norm ? known(seeder, qc_node_input(norm, 4)) : NULL;
    for (size_t c = 0; c < layout.channels; c++)
        channels[c].deviation = sqrt(fabs(element(variances, c, 1)));

    Blank weight = claim(seeder, node->inputs[operand]), bias = claim(seeder, bias_value);
    Blank means = norm ? claim(seeder, qc_node_input(norm, 3)) : (Blank){0};
    bool centred = (bias.tensor || means.tensor) && layout.share == 1;
    double power = input.variance + (centred ? 0 : input.mean * input.mean);
    if (weight.tensor)
        fill_weight(&weight, &layout, channels, power);
    const QcTensor *weights = known(seeder, node->inputs[operand]);
    if (weights)
        sum_weights(weights, &layout, channels);

    for (size_t i = 0; i < blank_count(&bias); i++) {
        const Channel *channel = &channels[i % layout.channels];
        double shift = means.tensor ? 0 : input.mean * channel->sum * layout.share;
        qc_tensor_set(bias.tensor, i, draw_bias(&bias.random) * channel->deviation - shift);
    }
    for (size_t i = 0; i < blank_count(&means); i++) {
        const Channel *channel = &channels[i % layout.channels];
        double shift = input.mean * channel->sum * layout.share + element(known(seeder, bias_value), i, 0);
        qc_tensor_set(means.tensor, i, shift + draw_bias(&means.random) * channel->deviation);
    }
    double squares = 0;
    for (size_t c = 0; c < layout.channels; c++)
        squares += channels[c].squares / (double)layout.channels;
    return (QcMoments){0, squares > 0 ? squares * layout.share * power + BIAS_VARIANCE : 1};
}

static QcMoments seed_normalization(Seeder *seeder, const QcNode *node) {
    QcMoments input = input_moments(seeder, node, 0);
    /* A residual branch is weaker than the trunk, as after training, so that depth does not blow it up. */
    double gain = sole_reader(seeder, node, "Add") ? 0.5 : 1;
    fill(seeder, qc_node_input(node, 4), draw_spread, input.variance, 0);
    fill(seeder, qc_node_input(node, 3), draw_bias, sqrt(input.variance), input.mean);
    fill(seeder, qc_node_input(node, 1), draw_gain, gain, 0);
    fill(seeder, qc_node_input(node, 2), draw_bias, gain, 0);
    return (QcMoments){0, gain * gain * 1.09};
}

static QcMoments seed_node(Seeder *seeder, const QcNode *node) {
    int operand = qc_weight_operand(seeder->graph, node);
    if (operand != QC_NONE)
        return seed_layer(seeder, node, operand);
    if (qc_node_has(node, QC_OP_ANY_NORM))
        return seed_normalization(seeder, node);
    if (qc_node_is(node, "PRelu"))
        fill(seeder, qc_node_input(node, 1), draw_slope, 1, 0);
    if (qc_node_is(node, "Gather") &&
        qc_parameter_origin(seeder->graph, qc_node_input(node, 0), NULL) != QC_NONE) {
        fill(seeder, node->inputs[0], qc_random_normal, 1, 0);
        return (QcMoments){0, 1};
    }
    const QcNode *before =
        qc_node_is(node, "Add") ? qc_graph_producer(seeder->graph, qc_node_input(node, 0)) : NULL;
    if (qc_node_is(before, "MatMul") && known(seeder, qc_node_input(node, 1)))
        return input_moments(seeder, node, 0); /* the layer has counted its bias */
    return qc_moments_after(seeder->graph, node, seeder->moments);
}

static bool check_elements(const QcGraph *graph, const GArray *parameters, GError **error) {
    double total = 0;
    for (guint i = 0; i < parameters->len; i++) {
        QcShape shape = graph->values[g_array_index(parameters, int, i)]->shape;
        double elements = 1;
        for (int axis = 0; axis < shape.rank; axis++)
            elements *= (double)shape.dims[axis];
        total += elements;
    }
    return total <= 5e8 ||
           qc_fail_as(
               error, QC_ERROR_LIMIT,
               "the %.3g elements of the weights are past the limit of 500 million for a seed; give a file",
               total);
}

QcFrame *qc_weights_seeded(const QcGraph *graph, uint64_t seed, GError **error) {
    g_autoptr(GArray) parameters = qc_parameter_values(graph);
    if (!check_elements(graph, parameters, error))
        return NULL;
    g_autoptr(QcFrame) drawn = qc_frame_new(graph->n_values);
    for (guint i = 0; i < parameters->len; i++) {
        int id = g_array_index(parameters, int, i);
        qc_frame_take(drawn, id, qc_tensor_new(graph->values[id]->dtype, graph->values[id]->shape, error));
        if (!drawn->at[id]) {
            g_prefix_error(error, "parameter '%s': ", graph->values[id]->name);
            return NULL;
        }
    }
    g_autoptr(QcReaders) readers = qc_readers_new(graph);
    g_autofree bool *filled = g_new0(bool, graph->n_values + 1);
    g_autofree QcMoments *moments = g_new0(QcMoments, graph->n_values + 1);
    for (int id = 0; id < graph->n_values; id++)
        moments[id] = (QcMoments){0, 1};
    Seeder seeder = {graph, readers, seed, drawn, filled, moments};
    for (int i = 0; i < graph->n_nodes; i++) {
        const QcNode *node = graph->nodes[i];
        QcMoments result = seed_node(&seeder, node);
        for (int k = 0; k < node->n_outputs; k++)
            if (node->outputs[k] != QC_NONE)
                moments[node->outputs[k]] = result;
    }
    for (guint i = 0; i < parameters->len; i++) /* biases whose layer has a computed weight, or two readers */
        fill(&seeder, g_array_index(parameters, int, i), draw_bias, 1, 0);
    return g_steal_pointer(&drawn);
}
