/* Weights and other constants that are rounded correctly, with a scale that ruins them. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_WEIGHT_COLLAPSE = {
    "weight-collapse",
    "quantization",
    QC_SEVERITY_WARNING,
    "one scale flattens weight channels that matter",
    "A channel whose weights are far smaller than the largest gets a level or two of a shared scale. That is "
    "legal, and harmless if the channel is dead in float too. It is an error when it destroys the tensor's "
    "signal "
    "and a replay shows that at the outputs.",
    "quantize this weight per channel: weight: {per_channel: true}",
};

static const double FLATTENED_DB = 6;
static const double LIVE_SHARE = 1e-4; /* of the median channel's variance, as the next layer weighs it */
static const double CLIPPED_DB = 20, CLIPPED_SHARE = 0.02;

/* A small channel still matters if the layer that reads it has large weights for it. */
static void weigh_by_reader(const QcProbe *probe, double *variances, int64_t channels) {
    const QcGraph *graph = probe->check->pipeline->reference;
    int value = probe->node->segment->reference_value;
    for (int n = graph->values[value]->producer + 1, end = MIN(n + 16, graph->n_nodes); n < end; n++) {
        const QcNode *reader = graph->nodes[n];
        if (qc_node_input(reader, 0) == value &&
            (qc_node_has(reader, QC_OP_ACTIVATION) ||
             qc_node_has(reader, QC_OP_POOL | QC_OP_GLOBAL_POOL | QC_OP_RESHAPE)))
            value = reader->outputs[0];
        const QcTensor *weight = qc_is_weighted(graph, reader) && reader->inputs[0] == value
                                     ? qc_graph_constant(graph, reader->inputs[1])
                                     : NULL;
        int axis = !weight || qc_node_int(reader, "group", 1) == channels
                       ? 0
                       : 1 - qc_layer_weight_axis(reader, weight->shape.rank);
        if (!weight || weight->shape.dims[axis] != channels)
            continue;
        g_autofree double *gains = g_new0(double, channels);
        size_t run = qc_shape_product(weight->shape, axis + 1, weight->shape.rank);
        for (size_t i = 0; i < weight->count; i++)
            gains[i / run % channels] += pow(qc_tensor_get(weight, i), 2);
        for (int64_t c = 0; c < channels; c++)
            variances[c] *= gains[c];
        return;
    }
}

static double row_energy(const QcAffine *layer, int64_t channel) {
    g_autofree double *row = g_new(double, layer->width);
    double energy = 0;
    qc_affine_rows(layer, channel, 1, row, NULL);
    for (int64_t i = 0; i < layer->width; i++)
        energy += row[i] * row[i];
    return energy;
}

static bool *live_channels(const QcProbe *probe, const QcAffine *layer, int64_t channels) {
    QcErrorStats stats = {0};
    int axis = probe->node->row->channel_axis;
    qc_error_stats_add(&stats, probe->expected, probe->expected, QC_UNQUANTIZED,
                       axis < probe->expected->shape.rank ? axis : QC_NONE);
    bool *live = g_new0(bool, channels);
    g_autofree double *variances = g_new0(double, channels);
    for (int64_t c = 0; stats.channels == channels && c < channels; c++) {
        double variance =
            stats.channel_signal[c] - pow(stats.channel_reference_sum[c], 2) * (double)channels / stats.count;
        variances[c] = variance > 1e-9 * stats.channel_signal[c] ? variance : 0;
        /* One sample of a Linear shows no variation, and its weights tell how much there would be. */
        if (probe->expected->count == (size_t)channels)
            variances[c] = row_energy(layer, c);
    }
    weigh_by_reader(probe, variances, channels);
    g_autofree double *sorted = g_memdup2(variances, channels * sizeof(double));
    qc_sort_values(sorted, channels);
    for (int64_t c = 0; c < channels; c++)
        live[c] = variances[c] > LIVE_SHARE * sorted[channels / 2];
    qc_error_stats_clear(&stats);
    return live;
}

static double channel_sqnr_db(const QcComparison *comparison, int64_t channel, double *scratch) {
    int64_t width = comparison->actual->width;
    double signal = 0, noise = 0;
    qc_affine_rows(comparison->expected, channel, 1, scratch, NULL);
    qc_affine_rows(comparison->actual, channel, 1, scratch + width, NULL);
    for (int64_t i = 0; i < width; i++) {
        signal += scratch[i] * scratch[i];
        noise += (scratch[i] - scratch[width + i]) * (scratch[i] - scratch[width + i]);
    }
    return qc_sqnr_db(signal, noise);
}

static bool report_clipped_weights(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    double sqnr = qc_sqnr_db(comparison->weight_signal, comparison->weight_noise);
    if (comparison->clipped_share < CLIPPED_SHARE || sqnr > CLIPPED_DB)
        return false;
    QcFinding *finding = qc_report(form->probe->check, form->probe->node, &QC_RANGE_CLIPPED,
                                   "the weight's scale is so small that %.1f%% of the weights are cut off",
                                   100 * comparison->clipped_share);
    qc_finding_detail(finding, "that leaves the weights %.1f dB", sqnr);
    qc_finding_help(finding, "take the weight's scale from its largest value: weight: {observer: minmax}");
    finding->impact = comparison->weight_noise / comparison->weight_signal;
    return true;
}

void qc_check_weight_collapse(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    const QcAffine *layer = comparison->actual;
    if (!layer->weight.scale || report_clipped_weights(form))
        return;
    g_autofree bool *live = NULL;
    g_autofree double *scratch = g_new(double, 2 * layer->width);
    int64_t flattened = 0, first = 0;
    for (int64_t c = 0; c < layer->channels; c++) {
        if (!(channel_sqnr_db(comparison, c, scratch) < FLATTENED_DB))
            continue;
        live = live ? live : live_channels(form->probe, comparison->expected, layer->channels);
        if (live[c] && flattened++ == 0)
            first = c;
    }
    if (flattened == 0)
        return;
    QcFinding *finding =
        qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_COLLAPSE,
                  "the weight's scale flattens %d of %d channels", (int)flattened, (int)layer->channels);
    qc_finding_detail(finding, "channel %d keeps %.1f dB of its weights, and its output varies in float",
                      (int)first, channel_sqnr_db(comparison, first, scratch));
    qc_finding_figure(finding, "channels", (double)flattened);
    /* One huge channel flattens the rest and keeps the tensor's SQNR high, so channels are counted too. */
    finding->impact = fmax(comparison->weight_noise / comparison->weight_signal,
                           pow((double)flattened / (double)layer->channels, 2));
    if (layer->weight.axis != QC_NONE)
        qc_finding_help(finding, "take each channel's scale from its own largest weight");
}

/* An int32 bias has the accumulator's scale, where what rounds away could not have counted. */
static double narrow_bias_sqnr_db(const QcComparison *comparison) {
    const QcAffine *expected = comparison->expected, *actual = comparison->actual;
    if (!actual || !actual->stored_bias.scale || actual->stored_bias.stored->dtype == QC_I32)
        return NAN;
    double signal = 0, noise = 0;
    for (int64_t c = 0; c < actual->channels; c++) {
        signal += pow(expected->bias[c], 2);
        noise += pow(actual->bias[c] - expected->bias[c], 2);
    }
    return qc_sqnr_db(signal, noise);
}

void qc_check_constant_collapse(const QcForm *form) {
    const QcCoarseConstant *coarsest = &form->comparison->coarsest;
    double bias_db = narrow_bias_sqnr_db(form->comparison);
    bool is_bias = bias_db < FLATTENED_DB;
    if (qc_reported(form->probe->node, &QC_WEIGHT_COLLAPSE) ||
        !(is_bias || (coarsest->reader && coarsest->sqnr_db < FLATTENED_DB)))
        return;
    g_autofree char *what =
        is_bias ? g_strdup("the bias")
                : g_strdup_printf("operand %d of the %s", coarsest->operand + 1, coarsest->reader->op);
    double sqnr = is_bias ? bias_db : coarsest->sqnr_db;
    QcFinding *finding = qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_COLLAPSE,
                                   "the scale of %s flattens its values", what);
    qc_finding_detail(finding, "they keep %.1f dB", sqnr);
    qc_finding_figure(finding, "sqnr_db", sqnr);
    qc_finding_help(finding, "take this constant's scale from its own largest value");
    finding->impact = pow(10, -sqnr / 10);
}
