/* Faults of calibration and of convert. */
#include <math.h>

#include "harness/subject/inject/plants.h"

bool qc_plant_float_layer(const QcSite *site) {
    return qc_site_layer(site) &&
           g_hash_table_remove(site->pipeline->observed->qconfigs, qc_site_layer(site)->name);
}

/* The observer of the site's output, unless it only joins one that an earlier tensor has. */
static QcSlot *own_slot(const QcSite *site) {
    const QcObserved *observed = site->pipeline->observed;
    QcSlot *slot = NULL;
    for (int n = site->graph->n_nodes - 1; n >= 0; n--) {
        QcSlot *found = qc_observed_slot(observed, site->graph->nodes[n]);
        if (found && found == slot)
            return NULL;
        if (found && site->graph->nodes[n]->inputs[0] == site->output)
            slot = found;
    }
    return slot && slot->observer ? slot : NULL;
}

bool qc_plant_skipped_observer(const QcSite *site) {
    QcSlot *slot = own_slot(site);
    if (slot)
        slot->qparams = (QcQparams){slot->qparams.dtype, 1, 0};
    return slot != NULL;
}

static bool rescale_range(const QcSite *site, double factor) {
    QcSlot *slot = own_slot(site);
    if (slot)
        slot->qparams.scale *= factor;
    return slot != NULL;
}

bool qc_plant_narrow_range(const QcSite *site) {
    return rescale_range(site, 1.0 / 16);
}

bool qc_plant_wide_range(const QcSite *site) {
    return rescale_range(site, 64);
}

enum { INTEGERS, SCALE, ZERO_POINT };

static QcNode *dequantizer_of(const QcSite *site, const int *operand) {
    const QcNode *node = operand ? qc_graph_producer(site->graph, *operand) : NULL;
    return qc_node_is(node, "DequantizeLinear") ? (QcNode *)node : NULL;
}

static QcNode *weight_dequantizer(const QcSite *site) {
    return dequantizer_of(site, qc_site_layer(site) ? &qc_site_layer(site)->inputs[1] : NULL);
}

static bool scale_by_three_percent(const QcSite *site, QcNode *dequantizer) {
    if (dequantizer)
        qc_multiply_tensor(qc_site_edit(site, &dequantizer->inputs[SCALE]), 1.03);
    return dequantizer != NULL;
}

static bool move_zero_point(const QcSite *site, QcNode *dequantizer) {
    QcTensor *zero = dequantizer ? qc_site_edit(site, &dequantizer->inputs[ZERO_POINT]) : NULL;
    for (size_t i = 0; zero && i < zero->count; i++)
        qc_tensor_set(zero, i,
                      qc_tensor_get(zero, i) +
                          (qc_tensor_get(zero, i) < qc_format(zero->dtype)->max ? 1 : -1));
    return zero != NULL;
}

bool qc_plant_weight_scale(const QcSite *site) {
    return scale_by_three_percent(site, weight_dequantizer(site));
}

bool qc_plant_weight_zero_point(const QcSite *site) {
    return move_zero_point(site, weight_dequantizer(site));
}

bool qc_plant_weight_axis(const QcSite *site) {
    QcNode *dequantizer = weight_dequantizer(site);
    QcParameter weight;
    if (!dequantizer || !qc_parameter_of(site->graph, dequantizer->outputs[0], &weight) ||
        weight.axis == QC_NONE || weight.stored->shape.dims[0] != weight.stored->shape.dims[1])
        return false;
    qc_node_set_int(dequantizer, "axis", 1 - weight.axis);
    return true;
}

/* The float parameter in the same place of the fused graph. */
static const QcTensor *float_parameter(const QcSite *site, bool bias) {
    QcGraph *fused = site->pipeline->fused;
    for (int first = 0; first < fused->n_nodes; first++) {
        QcSite twin = {site->pipeline, fused, first, qc_graph_group_end(fused, first)};
        if (g_str_equal(fused->nodes[first]->name, qc_site_layer(site)->name))
            return qc_graph_constant(fused, bias ? *qc_site_bias(&twin) : qc_site_layer(&twin)->inputs[1]);
    }
    g_assert_not_reached();
}

/* Rounds the float parameter again, with the scale that the dequantizer now has. */
static void round_again(const QcSite *site, QcNode *dequantizer, bool bias) {
    const QcTensor *real = float_parameter(site, bias);
    QcTensor *integers = qc_site_edit(site, &dequantizer->inputs[INTEGERS]);
    QcParameter parameter;
    qc_parameter_of(site->graph, dequantizer->outputs[0], &parameter);
    for (size_t i = 0; i < integers->count; i++) {
        size_t slice = qc_parameter_slice(&parameter, i);
        qc_tensor_set(integers, i,
                      rint(qc_tensor_get(real, i) / qc_tensor_get(parameter.scale, slice)) +
                          qc_tensor_get(parameter.zero_point, slice));
    }
}

bool qc_plant_collapsed_weights(const QcSite *site) {
    QcNode *weight = weight_dequantizer(site), *bias = dequantizer_of(site, qc_site_bias(site));
    QcQparams input;
    if (!weight || !qc_qparams_of_node(
                       site->graph, qc_graph_producer(site->graph, qc_site_layer(site)->inputs[0]), &input))
        return false;
    QcTensor *scale = qc_site_edit(site, &weight->inputs[SCALE]),
             *bias_scale = bias ? qc_site_edit(site, &bias->inputs[SCALE]) : NULL;
    double coarse = 1.5 * qc_tensor_max_abs(float_parameter(site, false));
    for (size_t i = 0; i < scale->count; i++)
        qc_tensor_set(scale, i, coarse);
    for (size_t i = 0; bias && i < bias_scale->count; i++)
        qc_tensor_set(bias_scale, i, input.scale * qc_tensor_get(scale, 0));
    round_again(site, weight, false);
    if (bias)
        round_again(site, bias, true);
    return true;
}

static bool rescale_bias(const QcSite *site, bool until_it_overflows) {
    QcNode *bias = dequantizer_of(site, qc_site_bias(site));
    double largest = bias ? qc_tensor_max_abs(qc_graph_constant(site->graph, bias->inputs[INTEGERS])) : 0;
    if (!bias || largest == 0)
        return false;
    qc_multiply_tensor(qc_site_edit(site, &bias->inputs[SCALE]), until_it_overflows ? largest / 0x1p33 : 1.5);
    round_again(site, bias, true);
    return true;
}

bool qc_plant_bias_scale(const QcSite *site) {
    return rescale_bias(site, false);
}

bool qc_plant_bias_overflow(const QcSite *site) {
    return rescale_bias(site, true);
}

/* The dequantizer through which the site's output is read. */
static QcNode *output_dequantizer(const QcSite *site) {
    for (int n = site->end; n < site->graph->n_nodes; n++) {
        QcNode *node = site->graph->nodes[n];
        const QcNode *quantizer = qc_graph_producer(site->graph, qc_node_input(node, 0));
        if (qc_node_is(node, "DequantizeLinear") && qc_node_is(quantizer, "QuantizeLinear") &&
            quantizer->inputs[0] == site->output)
            return node;
    }
    return NULL;
}

bool qc_plant_reader_zero_point(const QcSite *site) {
    return move_zero_point(site, output_dequantizer(site));
}

bool qc_plant_reader_scale(const QcSite *site) {
    return scale_by_three_percent(site, output_dequantizer(site));
}
