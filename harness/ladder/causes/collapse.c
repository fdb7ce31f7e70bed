/* Weights and other constants that are rounded correctly, with a scale that ruins them. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_WEIGHT_COLLAPSE = {
    "weight-collapse",
    "quantization",
    QC_CHOICE,
    "one scale flattens channels of a weight, or a constant",
    "A channel whose weights are far smaller than the largest gets a level or two of a shared scale. That is "
    "legal, and often harmless, as when the channel is dead in float too. So it is weighed at the outputs.",
    "quantize this weight per channel: weight: {per_channel: true}",
};

static double channel_sqnr_db(const QcComparison *comparison, int64_t channel, double *scratch) {
    int64_t width = comparison->actual->width;
    double signal = 0, noise = 0;
    qc_affine_rows(comparison->expected, channel, 1, scratch, NULL);
    qc_affine_rows(comparison->actual, channel, 1, scratch + width, NULL);
    for (int64_t i = 0; i < width; i++) {
        signal += scratch[i] * scratch[i];
        noise += (scratch[i] - scratch[width + i]) * (scratch[i] - scratch[width + i]);
    }
    return signal > 0 ? qc_sqnr_db(signal, noise) : NAN;
}

static QcObservation *report_weights(const QcForm *form, double flattened_db) {
    const QcComparison *comparison = form->comparison;
    const QcAffine *layer = comparison->actual;
    double sqnr = qc_sqnr_db(comparison->weight_signal, comparison->weight_noise);
    if (comparison->clipped_share > 0 && sqnr < form->probe->check->policy[QC_POOR_DB].value) {
        QcObservation *seen =
            qc_report(form->probe->check, form->probe->node, &QC_RANGE_CLIPPED,
                      "the weight's scale is so small that %.2g%% of the weights are cut off",
                      100 * comparison->clipped_share);
        qc_detail(seen, "that leaves the weights %.1f dB", seen->kept_db = sqnr);
        qc_help(seen, "take the weight's scale from its largest value: weight: {observer: minmax}");
        return seen;
    }
    g_autofree double *scratch = g_new(double, 2 * layer->width);
    int64_t flattened = 0;
    for (int64_t c = 0; comparison->flattest_db < flattened_db && c < layer->channels; c++)
        flattened += channel_sqnr_db(comparison, c, scratch) < flattened_db;
    if (flattened == 0)
        return NULL;
    QcObservation *seen =
        qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_COLLAPSE,
                  "the weight's scale flattens %d of %d channels", (int)flattened, (int)layer->channels);
    qc_detail(seen, "the worst of them keeps %.1f dB of its weights", comparison->flattest_db);
    qc_figure(seen, "channels", flattened);
    /* One huge channel flattens the rest and keeps the tensor's SQNR high, so channels are counted too. */
    seen->kept_db = fmin(sqnr, qc_sqnr_db((double)layer->channels, (double)flattened));
    if (layer->weight.axis != QC_NONE)
        qc_help(seen, "take each channel's scale from its own largest weight");
    return seen;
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

void qc_check_collapse(const QcForm *form) {
    const QcCoarseConstant *coarsest = &form->comparison->coarsest;
    double flattened_db = form->probe->check->policy[QC_FLATTENED_DB].value,
           bias_db = narrow_bias_sqnr_db(form->comparison);
    bool is_bias = bias_db < flattened_db;
    if ((form->comparison->actual && form->comparison->actual->weight.scale &&
         report_weights(form, flattened_db)) ||
        !(is_bias || (coarsest->reader && coarsest->sqnr_db < flattened_db)))
        return;
    g_autofree char *what =
        is_bias ? g_strdup("the bias")
                : g_strdup_printf("operand %d of the %s", coarsest->operand + 1, coarsest->reader->op);
    QcObservation *seen = qc_report(form->probe->check, form->probe->node, &QC_WEIGHT_COLLAPSE,
                                    "the scale of %s flattens its values", what);
    qc_detail(seen, "they keep %.1f dB", seen->kept_db = is_bias ? bias_db : coarsest->sqnr_db);
    qc_figure(seen, "sqnr_db", seen->kept_db);
    qc_help(seen, "take this constant's scale from its own largest value");
}
