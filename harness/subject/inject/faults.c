/* The table of faults, and the search for the place where one strikes. */
#include <string.h>

#include "harness/subject/inject/plants.h"

static const char BY_IDENTITY[] = "qconfig-identity";

const QcFaultKind QC_FAULTS[] = {
    {"conflicting-qconfig", "qconfig-conflict", QC_BEFORE_FUSING, qc_plant_conflicting_qconfig,
     "gives a group's last node the qconfig null"},
    {BY_IDENTITY, "fusion-missed", QC_WHILE_FUSING, NULL,
     "compares qconfigs by identity instead of by value"},
    {"skip-fusion", "fusion-missed", QC_WHILE_FUSING, NULL, "leaves a group unfused"},
    {"leave-float", "not-quantized", QC_AFTER_OBSERVING, qc_plant_float_layer, "does not convert a layer"},
    {"drop-folded-bias", "bias-mismatch", QC_AFTER_FUSING, qc_plant_dropped_bias,
     "loses the bias that a BatchNorm was folded into"},
    {"double-bias", "bias-mismatch", QC_AFTER_FUSING, qc_plant_doubled_bias, "adds the bias twice"},
    {"shift-one-bias", "bias-mismatch", QC_AFTER_FUSING, qc_plant_shifted_bias,
     "moves one channel's bias by a tenth of the largest"},
    {"wrong-epsilon", "weight-factor", QC_AFTER_FUSING, qc_plant_wrong_epsilon,
     "folds with an epsilon 100 times too large"},
    {"fold-twice", "weight-factor", QC_AFTER_FUSING, qc_plant_double_fold,
     "scales the weights by the BatchNorm twice"},
    {"fold-wrong-axis", "weight-factor", QC_AFTER_FUSING, qc_plant_wrong_fold_axis,
     "folds along the input channels"},
    {"scale-weights", "weight-factor", QC_AFTER_FUSING, qc_plant_scaled_weights,
     "multiplies the weights by 1.03"},
    {"transpose-weights", "weight-layout", QC_AFTER_FUSING, qc_plant_transposed_weights,
     "swaps a weight's input and output channels"},
    {"flip-kernel", "weight-layout", QC_AFTER_FUSING, qc_plant_flipped_kernel,
     "mirrors a convolution's kernel"},
    {"drop-activation", "activation-changed", QC_AFTER_FUSING, qc_plant_dropped_activation,
     "loses the activation"},
    {"drop-leaky-slope", "activation-changed", QC_AFTER_FUSING, qc_plant_dropped_slope,
     "turns a LeakyReLU into a ReLU"},
    {"lower-limit", "activation-changed", QC_AFTER_FUSING, qc_plant_lowered_limit,
     "makes a ReLU or ReLU6 stop at 1"},
    {"shift-pads", "attribute-changed", QC_AFTER_FUSING, qc_plant_shifted_pads,
     "moves one column of padding from the left to the right"},
    {"swap-pooling", "attribute-changed", QC_AFTER_FUSING, qc_plant_other_pooling,
     "swaps max and average pooling"},
    {"swap-operands", "input-miswired", QC_AFTER_FUSING, qc_plant_swapped_operands,
     "swaps the operands of a Concat, Sub or Div"},
    {"miswire-input", "input-miswired", QC_AFTER_FUSING, qc_plant_miswired_input,
     "feeds a node an earlier tensor of the same shape"},
    {"nan-weight", "non-finite", QC_AFTER_FUSING, qc_plant_nan_weight, "makes one weight NaN"},
    {"garble-weights", "unexplained", QC_AFTER_FUSING, qc_plant_garbled_weights, "adds noise to the weights"},
    {"skip-observer", "uncalibrated", QC_AFTER_CALIBRATING, qc_plant_skipped_observer,
     "leaves an observer without data"},
    {"narrow-range", "range-clipped", QC_AFTER_CALIBRATING, qc_plant_narrow_range,
     "divides a tensor's scale by 16"},
    {"widen-range", "range-wasted", QC_AFTER_CALIBRATING, qc_plant_wide_range,
     "multiplies a tensor's scale by 64"},
    {"weight-scale", "weight-qparams", QC_AFTER_CONVERTING, qc_plant_weight_scale,
     "multiplies the stored weight scale by 1.03"},
    {"weight-zero-point", "weight-qparams", QC_AFTER_CONVERTING, qc_plant_weight_zero_point,
     "adds 1 to the weight's zero point"},
    {"weight-axis", "weight-qparams", QC_AFTER_CONVERTING, qc_plant_weight_axis,
     "applies the weight's scales along the other axis"},
    {"collapse-weights", "weight-collapse", QC_AFTER_CONVERTING, qc_plant_collapsed_weights,
     "rounds the weights with one scale, far too coarse"},
    {"bias-scale", "bias-scale", QC_AFTER_CONVERTING, qc_plant_bias_scale,
     "quantizes the bias with another input's scale"},
    {"overflow-bias", "bias-overflow", QC_AFTER_CONVERTING, qc_plant_bias_overflow,
     "quantizes the bias so finely that it overflows"},
    {"reader-zero-point", "qparams-mismatch", QC_AFTER_CONVERTING, qc_plant_reader_zero_point,
     "reads a tensor with a zero point off by one"},
    {"reader-scale", "qparams-mismatch", QC_AFTER_CONVERTING, qc_plant_reader_scale,
     "reads a tensor with a scale 3% off"},
    {"saturate-pairs", "accumulator-saturation", QC_AFTER_LOWERING, qc_plant_saturation,
     "sums products in 16 bits, on any CPU; needs 8-bit weights"},
    {"pad-with-zero", "padding-value", QC_AFTER_LOWERING, qc_plant_zero_padding,
     "pads a Conv with 0 instead of the zero point"},
    {"wrap-overflow", "wraparound", QC_AFTER_LOWERING, qc_plant_wraparound,
     "narrows the output without clamping it"},
    {"truncate", "rounding-mode", QC_AFTER_LOWERING, qc_plant_truncation, "rounds the output down"},
    {NULL},
};

void qc_faults_print(FILE *stream) {
    (void)fprintf(stream, "%-20s %-23s %s\n", "fault", "gives", "what it does");
    for (const QcFaultKind *kind = QC_FAULTS; kind->name; kind++)
        (void)fprintf(stream, "%-20s %-23s %s\n", kind->name, kind->cause, kind->description);
}

struct QcFault {
    const QcFaultKind *kind;
    const QcPipeline *pipeline;
    char *text;
    GHashTable
        *targets; /* names of the nodes of the chosen group, or of the chosen input; empty for anywhere */
    bool moment_came, planted;
};

static bool stands_for(const QcGraph *source, const QcNode *node, const char *name) {
    const QcNode *writer = qc_graph_producer(source, qc_graph_find_value(source, name));
    return g_strv_contains((const char *const *)node->sources, name) ||
           (writer && g_strv_contains((const char *const *)node->sources, writer->name));
}

static bool find_targets(QcFault *fault, const char *name) {
    const QcGraph *graph = fault->pipeline->reference;
    for (int first = 0, end = 0; first < graph->n_nodes; first = end) {
        bool chosen = false;
        end = qc_graph_group_end(graph, first);
        for (int n = first; n < end; n++)
            chosen |= stands_for(fault->pipeline->source, graph->nodes[n], name);
        for (int n = first; chosen && n < end; n++)
            for (char **source = graph->nodes[n]->sources; *source; source++)
                g_hash_table_add(fault->targets, g_strdup(*source));
        if (chosen)
            return true;
    }
    int value = qc_graph_find_value(graph, name);
    return value != QC_NONE && !qc_graph_constant(graph, value) &&
           g_hash_table_add(fault->targets, g_strdup(name));
}

QcFault *qc_fault_new(const char *text, const QcPipeline *pipeline, GError **error) {
    g_autoptr(QcFault) fault = g_new(QcFault, 1);
    *fault = (QcFault){QC_FAULTS, pipeline, g_strdup(text),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    const char *at = strchr(text, '@');
    g_autofree char *name = g_strndup(text, strcspn(text, "@"));
    while (fault->kind->name && !g_str_equal(fault->kind->name, name))
        fault->kind++;
    if (!fault->kind->name)
        qc_fail(error, "there is no fault '%s'; `qcheck run --inject list` names them", name);
    else if (pipeline->foreign)
        qc_fail(error,
                "faults are planted in qcheck's own pipeline; drop --inject, or --candidate and --recorded");
    else if (at && !find_targets(fault, at + 1))
        qc_fail(error, "inject %s: the model has no node or tensor '%s'; `qcheck graph` prints their names",
                text, at + 1);
    else
        return g_steal_pointer(&fault);
    return NULL;
}

void qc_fault_free(QcFault *fault) {
    if (!fault)
        return;
    g_hash_table_unref(fault->targets);
    g_free(fault->text);
    g_free(fault);
}

bool qc_fault_strikes_at(const QcFault *fault, QcMoment moment) {
    return fault && fault->kind->moment == moment;
}

static bool is_target(const QcFault *fault, const char *name) {
    return g_hash_table_size(fault->targets) == 0 || g_hash_table_contains(fault->targets, name);
}

static QcGraph *graph_at(const QcPipeline *pipeline, QcMoment moment) {
    if (moment <= QC_AFTER_FUSING)
        return moment == QC_AFTER_FUSING ? pipeline->fused : pipeline->reference;
    if (moment <= QC_AFTER_CALIBRATING)
        return pipeline->observed->graph;
    return moment == QC_AFTER_CONVERTING ? pipeline->quantized : pipeline->lowered;
}

void qc_fault_strike(QcFault *fault, QcMoment moment, QcPipeline *pipeline) {
    if (!qc_fault_strikes_at(fault, moment))
        return;
    QcGraph *graph = graph_at(pipeline, moment);
    fault->moment_came = true;
    fault->planted = false;
    for (int first = 0, end = 0; !fault->planted && first < graph->n_nodes; first = end) {
        bool chosen = false;
        end = qc_graph_group_end(graph, first);
        for (int n = first; n < end; n++)
            chosen |= !qc_node_is_any(graph->nodes[n], "QuantizeLinear DequantizeLinear " QC_OBSERVE_OP) &&
                      is_target(fault, graph->nodes[n]->name);
        fault->planted = chosen && fault->kind->plant(&(QcSite){pipeline, graph, first, end,
                                                                graph->nodes[end - 1]->outputs[0]});
    }
    for (int i = 0; !fault->planted && i < graph->n_inputs; i++)
        fault->planted = is_target(fault, graph->values[graph->inputs[i]]->name) &&
                         fault->kind->plant(&(QcSite){pipeline, graph, 0, 0, graph->inputs[i]});
}

bool qc_fault_refuses_fusion(QcFault *fault, const QcGraph *source, const QcMatch *match) {
    if (!qc_fault_strikes_at(fault, QC_WHILE_FUSING))
        return false;
    const QcAssignment *assignment = fault->pipeline->assignment;
    const char *head = source->nodes[match->nodes[0]]->name;
    bool by_identity = fault->kind->name == BY_IDENTITY, refuses = !by_identity;
    for (int i = 1; i < match->count; i++)
        refuses |= qc_assigned_qconfig(assignment, head) !=
                   qc_assigned_qconfig(assignment, source->nodes[match->nodes[i]]->name);
    if (!by_identity && g_hash_table_size(fault->targets) == 0)
        find_targets(fault, head);
    /* Nor may a neighbour take over the nodes that the group leaves. */
    refuses &= is_target(fault, source->nodes[match->nodes[match->count - 1]]->name);
    fault->planted |= refuses;
    return refuses;
}

bool qc_fault_check_planted(const QcFault *fault, GError **error) {
    if (!fault || fault->planted || (!fault->moment_came && fault->kind->moment != QC_WHILE_FUSING))
        return true;
    return qc_unsupported(error, "inject %s: the fault does not fit %s; it %s", fault->text,
                          strchr(fault->text, '@') ? "that node" : "any node of this model",
                          fault->kind->description);
}
