/* Faults of a fusion pass. */
#include <math.h>

#include "harness/subject/inject/plants.h"
#include "reference/tensor/random.h"

static const QcNode *source_node(const QcSite *site, const char *name) {
    const QcGraph *source = site->pipeline->source;
    for (int n = 0; n < source->n_nodes; n++)
        if (g_str_equal(source->nodes[n]->name, name))
            return source->nodes[n];
    return NULL;
}

/* The BatchNorm that was folded into the site's layer. */
static const QcNode *folded_norm(const QcSite *site) {
    for (int n = site->first; qc_site_layer(site) && n < site->end; n++)
        for (char **name = site->graph->nodes[n]->sources; *name; name++)
            if (qc_node_is(source_node(site, *name), "BatchNormalization"))
                return source_node(site, *name);
    return NULL;
}

static double norm_gain(const QcSite *site, const QcNode *norm, size_t channel, double epsilon_factor) {
    const QcGraph *source = site->pipeline->source;
    return qc_tensor_get(qc_graph_constant(source, norm->inputs[1]), channel) /
           sqrt(qc_tensor_get(qc_graph_constant(source, norm->inputs[4]), channel) +
                epsilon_factor * qc_node_float(norm, "epsilon", 1e-5));
}

static size_t index_along(const QcTensor *tensor, int axis, size_t index) {
    return index / qc_shape_product(tensor->shape, axis + 1, tensor->shape.rank) % tensor->shape.dims[axis];
}

typedef enum { WRONG_EPSILON, TWICE, WRONG_AXIS } BadFold;

static bool refold(const QcSite *site, BadFold how) {
    const QcNode *norm = folded_norm(site);
    QcNode *layer = qc_site_layer(site);
    if (!norm || (qc_node_is(layer, "ConvTranspose") && qc_node_int(layer, "group", 1) > 1))
        return false;
    QcShape shape = qc_graph_constant(site->graph, layer->inputs[1])->shape;
    int axis = qc_layer_weight_axis(layer, shape.rank);
    if (how == WRONG_AXIS && shape.dims[0] != shape.dims[1])
        return false;
    QcTensor *weight = qc_site_edit(site, &layer->inputs[1]);
    for (size_t i = 0; i < weight->count; i++) {
        size_t channel = index_along(weight, axis, i);
        double right = norm_gain(site, norm, channel, 1);
        double wrong =
            how == TWICE
                ? right * right
                : norm_gain(site, norm, how == WRONG_AXIS ? index_along(weight, 1 - axis, i) : channel,
                            how == WRONG_EPSILON ? 100 : 1);
        qc_tensor_set(weight, i, right == 0 ? 0 : qc_tensor_get(weight, i) / right * wrong);
    }
    return true;
}

bool qc_plant_wrong_epsilon(const QcSite *site) {
    return refold(site, WRONG_EPSILON);
}

bool qc_plant_double_fold(const QcSite *site) {
    return refold(site, TWICE);
}

bool qc_plant_wrong_fold_axis(const QcSite *site) {
    return refold(site, WRONG_AXIS);
}

bool qc_plant_conflicting_qconfig(const QcSite *site) {
    if (site->end - site->first < 2)
        return false;
    const QcNode *last = site->graph->nodes[site->end - 1];
    if ((qc_node_is(last, "Add") && qc_site_find(site, "MatMul")) ||
        !qc_assigned_qconfig(site->pipeline->assignment, last->name))
        return false;
    qc_assignment_leave_float(site->pipeline->assignment, last->name);
    return true;
}

static bool multiply_operand(const QcSite *site, int *operand, double factor) {
    if (operand)
        qc_multiply_tensor(qc_site_edit(site, operand), factor);
    return operand != NULL;
}

bool qc_plant_dropped_bias(const QcSite *site) {
    return folded_norm(site) && multiply_operand(site, qc_site_bias(site), 0);
}

bool qc_plant_doubled_bias(const QcSite *site) {
    return multiply_operand(site, qc_site_bias(site), 2);
}

bool qc_plant_shifted_bias(const QcSite *site) {
    if (!qc_site_bias(site))
        return false;
    QcTensor *bias = qc_site_edit(site, qc_site_bias(site));
    qc_tensor_set(bias, bias->count / 2, qc_tensor_get(bias, bias->count / 2) + qc_tensor_max_abs(bias) / 10);
    return true;
}

static QcTensor *edit_weight(const QcSite *site) {
    return qc_site_layer(site) ? qc_site_edit(site, &qc_site_layer(site)->inputs[1]) : NULL;
}

bool qc_plant_scaled_weights(const QcSite *site) {
    return qc_site_layer(site) && multiply_operand(site, &qc_site_layer(site)->inputs[1], 1.03);
}

bool qc_plant_transposed_weights(const QcSite *site) {
    QcNode *layer = qc_site_layer(site);
    const QcTensor *weight = layer ? qc_graph_constant(site->graph, layer->inputs[1]) : NULL;
    if (!weight || weight->shape.dims[0] == 1 || weight->shape.dims[1] == 1)
        return false;
    g_autoptr(QcTensor) swapped = qc_tensor_transpose(weight, (const int[]){1, 0, 2, 3, 4});
    layer->inputs[1] =
        qc_graph_add_constant(site->graph, "weight", qc_tensor_reshape(swapped, weight->shape));
    return true;
}

bool qc_plant_flipped_kernel(const QcSite *site) {
    const QcTensor *weight =
        qc_site_layer(site) ? qc_graph_constant(site->graph, qc_site_layer(site)->inputs[1]) : NULL;
    size_t taps = weight ? qc_shape_product(weight->shape, 2, weight->shape.rank) : 0;
    g_autoptr(QcTensor) original = qc_tensor_ref(weight);
    QcTensor *flipped = taps > 1 ? edit_weight(site) : NULL;
    for (size_t i = 0; flipped && i < flipped->count; i++)
        qc_tensor_set(flipped, i, qc_tensor_get(original, i - i % taps + taps - 1 - i % taps));
    return flipped != NULL;
}

bool qc_plant_nan_weight(const QcSite *site) {
    QcTensor *weight = edit_weight(site);
    if (weight)
        qc_tensor_set(weight, weight->count / 2, NAN);
    return weight != NULL;
}

bool qc_plant_garbled_weights(const QcSite *site) {
    QcTensor *weight = edit_weight(site);
    QcRandom random = qc_random_new(1, "garble");
    for (size_t i = 0; weight && i < weight->count; i++)
        qc_tensor_set(weight, i, qc_tensor_get(weight, i) * (1 + qc_random_normal(&random) / 4));
    return weight != NULL;
}

static void turn_into(QcNode *node, const char *op) {
    node->op = g_intern_string(op);
    node->n_inputs = 1;
    qc_node_remove_attribute(node, "alpha");
}

/* A Clip without limits, as a pass that lost them would leave. */
bool qc_plant_dropped_activation(const QcSite *site) {
    QcNode *activation = qc_site_find(site, "Relu Clip LeakyRelu");
    if (activation)
        turn_into(activation, "Clip");
    return activation != NULL;
}

bool qc_plant_dropped_slope(const QcSite *site) {
    QcNode *activation = qc_site_find(site, "LeakyRelu");
    if (activation)
        turn_into(activation, "Relu");
    return activation != NULL;
}

bool qc_plant_lowered_limit(const QcSite *site) {
    QcNode *activation = qc_site_find(site, "Relu Clip");
    if (!activation)
        return false;
    turn_into(activation, "Clip");
    for (int limit = 0; limit < 2; limit++)
        qc_node_set_input(activation, 1 + limit,
                          qc_graph_add_constant(site->graph, "limit", qc_tensor_scalar(QC_F32, limit)));
    return true;
}

bool qc_plant_shifted_pads(const QcSite *site) {
    QcNode *node = qc_site_find(site, "Conv ConvTranspose MaxPool AveragePool");
    int count = 0;
    const int64_t *pads = node ? qc_node_ints(node, "pads", &count) : NULL;
    if (count == 0 || pads[count / 2 - 1] == 0)
        return false;
    g_autofree int64_t *shifted = g_memdup2(pads, count * sizeof *pads);
    shifted[count / 2 - 1]--;
    shifted[count - 1]++;
    qc_node_set_ints(node, "pads", shifted, count);
    return true;
}

bool qc_plant_other_pooling(const QcSite *site) {
    QcNode *pool = qc_site_find(site, "MaxPool AveragePool GlobalMaxPool GlobalAveragePool");
    if (!pool || pool->n_outputs > 1)
        return false;
    g_autofree char *op =
        g_strconcat(g_str_has_prefix(pool->op, "Global") ? "Global" : "",
                    g_str_has_suffix(pool->op, "MaxPool") ? "AveragePool" : "MaxPool", NULL);
    pool->op = g_intern_string(op);
    qc_node_remove_attribute(pool, "count_include_pad");
    qc_node_remove_attribute(pool, "storage_order");
    return true;
}

bool qc_plant_swapped_operands(const QcSite *site) {
    QcNode *node = qc_site_find(site, "Concat Sub Div");
    if (!node || node->n_inputs < 2 || site->graph->values[site->output]->dtype != QC_F32)
        return false;
    int first = node->inputs[0];
    node->inputs[0] = node->inputs[1];
    node->inputs[1] = first;
    return true;
}

bool qc_plant_miswired_input(const QcSite *site) {
    QcGraph *graph = site->graph;
    int *operand = site->end > site->first ? &graph->nodes[site->first]->inputs[0] : NULL;
    if (!operand || graph->values[*operand]->dtype != QC_F32 || graph->values[*operand]->shape.rank < 2)
        return false;
    for (int n = graph->values[*operand]->producer - 1; n >= 0; n--) {
        int earlier = graph->nodes[n]->outputs[0];
        if (qc_graph_group_end(graph, n) == n + 1 && graph->values[earlier]->dtype == QC_F32 &&
            qc_shape_equal(graph->values[earlier]->shape, graph->values[*operand]->shape)) {
            *operand = earlier;
            return true;
        }
    }
    return false;
}
