/* Why a layer's bias is not the source's, and whether it is stored in the accumulator's scale. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_BIAS_MISMATCH = {
    "bias-mismatch",
    "fusion",
    QC_MISTAKE,
    "the bias is lost, doubled or otherwise wrong, in some or all channels",
    "The bias must equal (bias - mean) * gamma / sqrt(variance + epsilon) + beta, up to a step and the "
    "rounding of those terms. It is compared before the activation, which could hide it. A bias that moved "
    "with no pattern, as by bias correction, is only a note if the node is little the worse for it.",
    "the fused bias is (bias - mean) * gamma / sqrt(variance + epsilon) + beta, added once",
};

const QcCause QC_BIAS_SCALE = {
    "bias-scale",
    "quantization",
    QC_LATENT,
    "the bias's scale is not the input's scale times the weight's",
    "Integer kernels add the int32 bias straight to the accumulator, whose scale is input scale * weight "
    "scale. With any other, the model is right when run literally, and wrong once a runtime fuses it. It is "
    "only a warning where a recording shows that the runtime honours the bias's own scale.",
    "quantize the bias with input scale * weight scale, again whenever either changes",
};

const QcCause QC_BIAS_OVERFLOW = {
    "bias-overflow",
    "quantization",
    QC_MISTAKE,
    "the bias does not fit int32 at its scale",
    "A channel whose weights are nearly zero gets a tiny scale, and its bias then needs more than 2^31 "
    "steps.",
    "widen the weight scale of such channels until bias / (input scale * weight scale) fits",
};

static bool input_scale(const QcForm *form, double *scale) {
    const QcGraph *subject = form->probe->node->segment->subject;
    const QcNode *core = form->comparison->actual->core;
    const QcNode *layer =
        qc_graph_producer(subject, qc_graph_find_value(subject, form->graph->values[core->outputs[0]]->name));
    QcQparams qparams;
    if (!form->is_subject ||
        !qc_qparams_of_node(subject, qc_graph_producer(subject, layer->inputs[0]), &qparams))
        return false;
    *scale = qparams.scale;
    return true;
}

bool qc_bias_scales(const QcForm *form, int64_t channel, double *product, double *declared) {
    const QcAffine *layer = form->comparison->actual;
    const QcParameter *bias = &layer->stored_bias;
    double scale = 0;
    if (!bias->scale || bias->stored->dtype != QC_I32 || isnan(qc_affine_scale(layer, channel)) ||
        qc_node_float(layer->core, "alpha", 1) != 1 || qc_node_float(layer->core, "beta", 1) != 1 ||
        !input_scale(form, &scale))
        return false;
    *product = scale * qc_affine_scale(layer, channel);
    *declared = qc_tensor_get(bias->scale, channel % bias->scale->count);
    return true;
}

static QcObservation *report_scale(const QcForm *form) {
    const QcAffine *layer = form->comparison->actual;
    double worst = 1, product = 0, declared = 0;
    int64_t wrong = 0, worst_channel = 0;
    for (int64_t c = 0; c < layer->channels && qc_bias_scales(form, c, &product, &declared); c++) {
        /* Denormal scales have lost digits. */
        if (fabs(declared - product) <= 8 * layer->format->epsilon * fabs(product) +
                                            fmax(layer->format->smallest, 2 * QC_WORKING_FORMAT->smallest))
            continue;
        if (wrong++ == 0 || fabs(log(fabs(declared / product))) > fabs(log(fabs(worst)))) {
            worst = declared / product;
            worst_channel = c;
        }
    }
    if (wrong == 0)
        return NULL;
    QcObservation *seen = qc_report(form->probe->check, form->probe->node, &QC_BIAS_SCALE,
                                    "the bias's scale is %.5g times the accumulator's", worst);
    qc_bias_scales(form, worst_channel, &product, &declared);
    qc_detail(seen,
              "it is %.6g in channel %d, and input scale * weight scale is %.6g; %d of %d channels differ",
              declared, (int)worst_channel, product, (int)wrong, (int)layer->channels);
    qc_figure(seen, "ratio", worst);
    return seen;
}

void qc_check_bias_scale(const QcForm *form) {
    QcObservation *seen = report_scale(form);
    if (seen)
        qc_detail(seen, "run literally the bias is right; an integer kernel would add it in the wrong scale");
}

static bool overflows(const QcComparison *comparison) {
    const QcParameter *bias = &comparison->actual->stored_bias;
    if (!bias->scale || bias->stored->dtype != QC_I32)
        return false;
    int64_t c = comparison->biases.worst_channel;
    double wanted = comparison->expected->bias[c] / qc_tensor_get(bias->scale, c % bias->scale->count);
    double stored = qc_tensor_get(bias->stored, c % bias->stored->count);
    const QcFormat *integers = qc_format(bias->stored->dtype);
    bool wrapped = fabs(remainder(wanted - stored, qc_format_levels(integers))) <= 1 + 1e-6 * fabs(wanted),
         pinned = fabs(stored) >= -integers->min * (1 - QC_WORKING_FORMAT->epsilon);
    return fabs(wanted) > integers->max && isfinite(wanted) && (pinned || wrapped);
}

/* The factor by which the bias is off, if one serves every channel that differs; else NAN. */
static double common_factor(const QcComparison *comparison) {
    const QcAffine *expected = comparison->expected, *actual = comparison->actual;
    /* Any one number fits some factor, and so do numbers of a few steps. Of two, more steps are needed. */
    bool telling = comparison->biases.channels > 1 &&
                   comparison->biases.difference >
                       (comparison->biases.channels > 2 ? 4 : 32) * comparison->biases.allowed;
    double factor =
        actual->bias[comparison->biases.worst_channel] / expected->bias[comparison->biases.worst_channel];
    for (int64_t c = 0; c < actual->channels; c++) {
        double allowed = (1 + fabs(factor)) * 2 * actual->bias_slack[c] +
                         1e-3 * fabs(factor - 1) * expected->bias_terms[c];
        if (!(fabs(actual->bias[c] - factor * expected->bias[c]) <= allowed))
            return NAN;
    }
    return telling || fabs(remainder(factor, 0.5)) < 1e-2 * fabs(factor - 1) ? factor : NAN;
}

static QcObservation *report_mismatch(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    QcCheck *check = form->probe->check;
    QcNodeCheck *node = form->probe->node;
    const char *bias = comparison->expected->has_norm ? "the folded bias" : "the bias";
    double factor = common_factor(comparison);
    if (factor == 0) {
        QcObservation *seen = qc_report(check, node, &QC_BIAS_MISMATCH, "%s is missing", bias);
        if (comparison->expected->has_norm && !comparison->expected->stored_bias.stored)
            qc_help(seen, "this %s has no bias of its own, so the fold must create one",
                    comparison->expected->core->op);
        return seen;
    }
    /* Tuning moves every channel a little. A few that stand far out, beside others that are right,
     * slipped. */
    bool few = 2 * comparison->biases.channels <= comparison->actual->channels &&
               comparison->biases.difference >
                   sqrt(check->policy[QC_PATTERN_GAIN].value) * 2 * comparison->biases.allowed;
    if (isnan(factor) && !few && form->is_subject)
        return NULL;
    if (isnan(factor)) {
        QcObservation *seen =
            qc_report(check, node, &QC_BIAS_MISMATCH, "%s is wrong in %d of %d channels", bias,
                      (int)comparison->biases.channels, (int)comparison->actual->channels);
        seen->of_parameters = true;
        return seen;
    }
    bool is_a_slip = fabs(factor - 2) < 1e-2 || fabs(factor - 0.5) < 1e-2 || factor < 0;
    const QcParameter *stored = &comparison->actual->stored_bias;
    bool implied = check->pipeline->implied_bias_scales && stored->scale;
    QcObservation *seen = qc_report(check, node, implied && !is_a_slip ? &QC_BIAS_SCALE : &QC_BIAS_MISMATCH,
                                    "%s is %.4g times what it should be", bias, factor);
    if (implied)
        qc_detail(seen, "the file stores no bias scale, so it cannot tell a wrong one "
                        "(bias-scale) from a wrong bias (bias-mismatch)");
    else if (stored->scale && stored->stored->dtype != QC_I32)
        qc_detail(seen, "the bias has a scale of its own, so the file cannot tell a wrong one "
                        "(bias-scale) from a wrong bias (bias-mismatch)");
    qc_figure(seen, "factor", factor);
    return seen;
}

bool qc_explain_bias(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    QcObservation *seen =
        overflows(comparison)
            ? qc_report(form->probe->check, form->probe->node, &QC_BIAS_OVERFLOW,
                        "the bias of channel %d does not fit int32", (int)comparison->biases.worst_channel)
            : report_scale(form);
    if (!seen && !(seen = report_mismatch(form)))
        return false;
    g_autoptr(QcGraph) edited = qc_form_with_layer(form, NULL, comparison->expected->bias);
    seen->kind = QC_MISTAKE;
    qc_describe_mismatch(seen, form, &comparison->biases);
    qc_confirm(seen, form,
               comparison->expected->has_norm ? "restoring beta + (bias - mean)*gamma/sqrt(var+eps)"
                                              : "restoring the source's bias",
               edited);
    if (!comparison->expected->has_norm && seen->cause == &QC_BIAS_MISMATCH)
        qc_help(seen, "carry the layer's bias over as it is, and add it once");
    return true;
}
