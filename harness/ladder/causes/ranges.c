/* Whether each activation quantizer's range suits the values that it is given. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "reference/kernels/base/layer.h"
#include "reference/tensor/simd.h"

const QcCause QC_RANGE_CLIPPED = {
    "range-clipped",
    "quantization",
    QC_CHOICE,
    "the data exceeds the quantizer's range",
    "Clipping costs this tensor more than rounding does. The calibration data did not look like these "
    "inputs; at a graph input, it was probably preprocessed in another way. It is weighed at the outputs.",
    "calibrate on more samples, drawn like the inputs",
};

const QcCause QC_RANGE_WASTED = {
    "range-wasted",
    "quantization",
    QC_CHOICE,
    "the data uses few of the quantizer's levels",
    "The range is far wider than most values, so rounding drowns them. Outliers, mask constants and a Concat "
    "of unlike tensors that share one range all do this. It is weighed at the outputs.",
    "use a histogram or percentile observer here, or leave the node float; `qcheck tune` tries both",
};

QC_VECTORIZED static void add_rounding(const double *values, size_t count, QcQuantizerUse *use) {
    double low = qc_qparams_low(use->qparams), high = qc_qparams_high(use->qparams),
           scale = use->qparams.scale, signal = 0, noise = 0;
#pragma omp simd reduction(+ : signal, noise)
    for (size_t i = 0; i < count; i++) {
        /* Beside a mask's constants, it is the other values that carry the signal. */
        double value = fabs(values[i]) < QC_MASK_MAGNITUDE ? values[i] : 0;
        double inside = value < low    ? low
                        : value > high ? high
                                       : value,
               error = inside - rint(inside / scale) * scale;
        signal += value * value;
        noise += error * error;
    }
    use->signal += signal;
    use->rounding_noise += noise;
}

void qc_quantizer_see(QcQuantizerUse *use, const QcTensor *real) {
    if (use->qparams.dtype != QC_UNDEFINED && qc_scale_is_usable(use->qparams.scale))
        add_rounding(real->data, real->count, use);
}

QcQuantizerUse *qc_inner_quantizer(QcNodeCheck *node, const char *name, QcQparams qparams) {
    for (guint i = 0; i < node->inner->len; i++)
        if (g_str_equal(((QcQuantizerUse *)node->inner->pdata[i])->name, name))
            return node->inner->pdata[i];
    QcQuantizerUse *use = g_new(QcQuantizerUse, 1);
    *use = (QcQuantizerUse){g_strdup(name), qparams};
    g_ptr_array_add(node->inner, use);
    return use;
}

static double error_of(const QcProbe *probe, const QcGraph *graph) {
    g_autoptr(QcTensor) output = qc_replay(probe, graph, NULL);
    return qc_residual(probe, output, qc_window_of(probe->node->segment->view.qparams), QC_WORKING_FORMAT)
        .energy;
}

bool qc_floors_are_harmless(const QcProbe *probe) {
    const QcSegment *segment = probe->node->segment;
    return segment->floored && error_of(probe, segment->floored) <= 2 * error_of(probe, segment->bare);
}

void qc_note_inner_quantizers(QcNodeCheck *node, const QcGraph *body, const QcFrame *values, int own_output,
                              bool harmless_floors) {
    for (int n = 0; n < body->n_nodes; n++) {
        const QcNode *quantizer = body->nodes[n];
        QcQparams qparams;
        if (quantizer->outputs[0] == own_output || !qc_node_is(quantizer, "QuantizeLinear") ||
            !qc_qparams_of_node(body, quantizer, &qparams))
            continue;
        QcQuantizerUse *use = qc_inner_quantizer(node, body->values[quantizer->outputs[0]]->name, qparams);
        g_autoptr(QcTensor) wide = qc_tensor_cast(values->at[quantizer->inputs[0]], QC_F64);
        g_autoptr(QcTensor) real =
            qc_clamp(wide, harmless_floors && qc_qparams_low(qparams) == 0 ? 0 : -INFINITY, INFINITY);
        qc_range_stats_add(&use->range, real, qparams);
        qc_quantizer_see(use, real);
    }
}

/* The SQNR that rounding leaves the typical channel, if it drowns most of them; else NAN. One huge channel
 * sets the range and keeps the whole tensor's SQNR high. */
static double drowned_channels_db(const QcNodeCheck *node, const QcQuantizerUse *use) {
    const QcErrorStats *error = use->name ? &use->error : &node->row->shadow;
    double step_noise = pow(use->qparams.scale, 2) / 6 * error->count / (double)MAX(error->channels, 1),
           signal = 0, noise = 0;
    int64_t live = 0, drowned = 0;
    for (int64_t c = 0; c < error->channels; c++) {
        live += error->channel_signal[c] > 0;
        if (error->channel_signal[c] > 0 && error->channel_noise[c] > error->channel_signal[c] / 10 &&
            error->channel_noise[c] < step_noise) {
            drowned++;
            signal += error->channel_signal[c];
            noise += error->channel_noise[c];
        }
    }
    return 2 * drowned > live ? qc_sqnr_db(signal, noise) : NAN;
}

typedef struct {
    double rounding_db, clipping_db, drowned_db, levels_share;
} Fit;

static bool has_two_digits(double value) {
    double unit = pow(10, floor(log10(value * 1.001)) - 1);
    return fabs(value - rint(value / unit) * unit) <= qc_format(QC_F32)->epsilon * value;
}

/* A Clip that was dropped for the range leaves its limit as the range's top. An observer of unclipped values
 * stops at no round number, so a round top that the source's activation passes tells of another Clip. Gives
 * the source's limit then; else NAN. */
static double overruled_limit(const QcCheck *check, const QcNodeCheck *node, const QcQuantizerUse *use) {
    const QcGraph *source = node->segment->source;
    const QcNode *last = qc_graph_producer(source, source->outputs[0]);
    double top = qc_qparams_high(use->qparams);
    QcActivation activation;
    if (!check->pipeline->foreign || qc_rung_is_broken(node, QC_RUNG_QUANTIZATION) || use != &node->output ||
        !qc_node_has(last, QC_OP_CLAMP) || !qc_activation_of(source, last, &activation) ||
        !(use->range.max > top + use->qparams.scale) || !(top > 0 && has_two_digits(top)) ||
        has_two_digits(use->qparams.scale))
        return NAN;
    /* Without a limit of the source's own, only those of ReLU6 and ReLU1 are likelier than chance. */
    return isfinite(activation.high) || fabs(top - 6) < 1e-5 || fabs(top - 1) < 1e-5 ? activation.high : NAN;
}

/* A range that was set by hand is the same file, and is legal: so it must cost more than rounding does. And a
 * histogram that ends at the source's limit has a few round edges. */
static QcObservation *report_other_limit(QcCheck *check, QcNodeCheck *node, double limit, Fit fit) {
    enum { BINS = 2048 };
    const QcQuantizerUse *use = &node->output;
    double top = qc_qparams_high(use->qparams), bins = top / limit * BINS;
    bool is_an_edge = isfinite(limit) && fabs(bins - rint(bins)) < 1e-3,
         proven = fit.clipping_db < fit.rounding_db && !is_an_edge;
    QcObservation *seen = qc_report(
        check, node, proven ? &QC_ACTIVATION_CHANGED : &QC_RANGE_CLIPPED,
        "the range ends at exactly %g, and the source's activation goes on to %.4g", top, use->range.max);
    qc_detail(seen, "the files cannot tell an activation that stops there (activation-changed) from a "
                    "range that was set so (range-clipped)");
    qc_detail(seen, "cutting off %.2g%% of the values leaves %.1f dB, and rounding %.1f dB",
              100 * use->range.clipped / use->range.count, fit.clipping_db, fit.rounding_db);
    qc_help(seen, "check the activation's limit in the model that was calibrated");
    return seen;
}

static QcObservation *report_fit(QcCheck *check, QcNodeCheck *node, const QcQuantizerUse *use, Fit fit) {
    QcFormat integers = qc_qparams_integers(use->qparams);
    double levels = qc_format_levels(&integers);
    if (qc_scale_is_default(check, use->qparams.scale) &&
        (fit.levels_share < 0.5 || fit.clipping_db < fit.rounding_db))
        return qc_report(check, node, &QC_UNCALIBRATED,
                         "the tensor has the default scale of 1, which does not suit its values");
    if (!(fit.clipping_db < fit.rounding_db))
        return fit.levels_share < 0.5
                   ? qc_report(check, node, &QC_RANGE_WASTED,
                               "the values span %.0f of the range's %.0f levels",
                               ceil(fit.levels_share * levels), levels)
                   : qc_report(check, node, &QC_RANGE_WASTED,
                               "a few outliers set the range, and leave the other values few levels");
    QcObservation *seen =
        qc_report(check, node, &QC_RANGE_CLIPPED, "%.2g%% of the values lie outside the range",
                  100 * use->range.clipped / use->range.count);
    if (node->row->is_input)
        qc_help(seen, "preprocess the calibration data and the inputs in the same way");
    seen->loses_sign = !node->row->is_input && check->pipeline->foreign &&
                       qc_qparams_low(use->qparams) == 0 && use->range.min < -use->range.max / 4;
    if (seen->loses_sign)
        qc_detail(seen, "the range starts at 0, and so acts as a ReLU; the files cannot tell a wrong zero "
                        "point from an added ReLU (activation-changed)");
    return seen;
}

static bool shares_range(const QcCheck *check, const QcNodeCheck *node, QcQparams qparams) {
    bool shares = false;
    for (guint i = 0; i < node->segment->inputs->len; i++)
        shares |= qc_qparams_equal(
            check->pairing->views[g_array_index(node->segment->inputs, int, i)].qparams, qparams);
    return shares;
}

static void check_range(QcCheck *check, QcNodeCheck *node, const QcQuantizerUse *use) {
    QcQparams qparams = use->qparams;
    if (qparams.dtype == QC_UNDEFINED || !qc_scale_is_usable(qparams.scale) || use->range.count == 0)
        return;
    double low = qc_qparams_low(qparams), high = qc_qparams_high(qparams);
    Fit fit = {qc_sqnr_db(use->signal, use->rounding_noise),
               qc_sqnr_db(use->range.signal, use->range.clip_noise), drowned_channels_db(node, use),
               (fmin(fmax(use->range.max, 0), high) - fmax(fmin(use->range.min, 0), low)) / (high - low)};
    double limit = shares_range(check, node, qparams) ? NAN : overruled_limit(check, node, use),
           kept = fmin(fit.rounding_db, fit.clipping_db);
    /* Whole numbers need no other scale than 1, and lose nothing by it. */
    double poor = check->policy[QC_POOR_DB].value + (qc_scale_is_default(check, qparams.scale) ? 10 : 0);
    bool drowned = !(kept < poor) && fit.drowned_db < poor;
    if (isnan(limit) && !(kept < poor) && !drowned)
        return;
    fit.clipping_db = drowned ? INFINITY : fit.clipping_db;
    QcObservation *seen =
        isnan(limit) ? report_fit(check, node, use, fit) : report_other_limit(check, node, limit, fit);
    seen->range = qparams;
    seen->kept_db = drowned ? fit.drowned_db : kept;
    if (drowned)
        qc_detail(seen, "most channels lie within a step or two of zero; the figure below is theirs");
    if (use->name)
        qc_detail(seen, "the quantizer is inside the node, and writes '%s'", use->name);
    if (use->error.count > 0 && seen->cause == &QC_RANGE_WASTED)
        qc_help(seen, "leave the node float, or move the outliers into its weights, as SmoothQuant does");
    qc_detail(seen, "the%s range is %.4g to %.4g, and the values run from %.4g to %.4g",
              use->error.count > 0 ? " widest" : "", low, high, use->range.min, use->range.max);
    qc_detail(seen, "replayed on the float tensor, this quantizer alone leaves %.1f dB", seen->kept_db);
    qc_figure(seen, "sqnr_db", seen->kept_db);
    qc_figure(seen, "range_low", low);
    qc_figure(seen, "range_high", high);
}

void qc_check_ranges(QcCheck *check, QcNodeCheck *node) {
    node->output.range = node->row->range;
    for (guint i = 0; i < node->inner->len; i++)
        check_range(check, node, node->inner->pdata[i]);
    check_range(check, node, &node->output);
}
