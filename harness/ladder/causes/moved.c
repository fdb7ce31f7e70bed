/* Parameters that are not the source's, and fit no mistake: bias correction, adaptive rounding, further
 * training, or damage. What they are depends on what they do to the node, which is measured here. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_UNEXPLAINED = {
    "unexplained",
    "any",
    QC_MISTAKE,
    "the node differs by more than rounding, and no known mistake fits",
    "The difference is real: the node was fed the reference's own tensors, and broke the bound of its stage. "
    "Every known mistake was replayed, and none removes the residual, so none is named. Weights that moved "
    "with no pattern, as by adaptive rounding, are only a note if the node is little the worse for it.",
    "compare this node's parameters and attributes in the two graphs; `qcheck repro` cuts it out",
};

void qc_describe_mismatch(QcObservation *seen, const QcForm *form, const QcMismatch *mismatch) {
    const QcAffine *layer = form->comparison->actual;
    bool is_bias = mismatch == &form->comparison->biases;
    qc_detail(seen, "%s in %d of %d channels, by up to %.3g (channel %d); %srounding allows %.2g",
              is_bias ? "the node is off by a constant" : "weights differ", (int)mismatch->channels,
              (int)layer->channels, mismatch->difference, (int)mismatch->worst_channel,
              (is_bias ? layer->stored_bias : layer->weight).scale ? "" : "float ", mismatch->allowed);
    qc_figure(seen, "channels", mismatch->channels);
    qc_figure(seen, "worst_channel", mismatch->worst_channel);
    qc_figure(seen, "difference", mismatch->difference);
    qc_figure(seen, "allowed", mismatch->allowed);
}

/* Each weight at its nearest step, and the source's bias. *rule receives a rounding that gives every
 * weight. */
static QcGraph *rounded_plainly(const QcForm *form, const char **rule) {
    static const char *const RULES[] = {"toward zero", "down", "up"};
    const QcAffine *actual = form->comparison->actual;
    g_autoptr(QcTensor) rows = qc_tensor_empty(QC_F64, QC_SHAPE(actual->channels, actual->width));
    g_autofree double *theirs = g_new(double, 2 * actual->width);
    size_t misses[G_N_ELEMENTS(RULES)] = {0};
    for (int64_t c = 0; c < actual->channels; c++) {
        double *row = (double *)rows->data + c * actual->width, *steps = theirs + actual->width;
        qc_affine_rows(form->comparison->expected, c, 1, row, NULL);
        qc_affine_rows(actual, c, 1, theirs, steps);
        for (int64_t i = 0; i < actual->width && steps[i] > 0; i++) {
            double move = (theirs[i] - row[i]) / steps[i], moves[] = {row[i] < 0 ? -move : move, move, -move};
            for (size_t r = 0; r < G_N_ELEMENTS(RULES); r++)
                misses[r] += moves[r] > 0.01;
            row[i] = rint(row[i] / steps[i]) * steps[i];
        }
    }
    for (size_t r = 0; actual->weight.scale && !form->comparison->beyond_a_step && r < G_N_ELEMENTS(RULES);
         r++)
        *rule = misses[r] == 0 && form->comparison->weights.channels > 0 ? RULES[r] : *rule;
    return qc_form_with_layer(form, rows, form->comparison->expected->bias);
}

static QcObservation *report(const QcForm *form, const char *rule, const QcGraph *plain) {
    const QcComparison *comparison = form->comparison;
    QcCheck *check = form->probe->check;
    QcNodeCheck *node = form->probe->node;
    bool rerounded =
        comparison->actual->weight.scale && !comparison->beyond_a_step &&
        comparison->mismatch_noise >= check->policy[QC_REROUNDING_NOISE].value * comparison->nearest_noise;
    bool weights = comparison->weights.channels > 0;
    QcObservation *seen =
        !weights ? qc_report(check, node, &QC_BIAS_MISMATCH, "the bias has moved, as by bias correction")
        : rule   ? qc_report(check, node, &QC_ROUNDING_MODE,
                             "the weights are rounded %s, not to the nearest step", rule)
                 : qc_report(check, node, &QC_UNEXPLAINED,
                           rerounded ? "the weights are rounded by another rule, as by adaptive rounding"
                                       : "the weights have moved, with no pattern");
    seen->kind = weights && !rerounded && !rule ? QC_MOVED : QC_REROUNDED;
    seen->of_parameters = !rule;
    qc_stage(seen, QC_RUNG_QUANTIZATION);
    qc_help(
        seen,
        rule ? "round the weights to the nearest step"
             : "if no tuning method was meant to change this layer, compare its parameters in the two files");
    qc_describe_mismatch(seen, form, weights ? &comparison->weights : &comparison->biases);
    if (rule)
        qc_confirm(seen, form, "rounding them to the nearest", plain);
    return seen;
}

/* The node's inputs as the subject's own run has them. */
static QcFrame *own_inputs(const QcProbe *probe) {
    QcCheck *check = probe->check;
    const GArray *inputs = probe->node->segment->inputs;
    QcFrame *values = qc_frame_copy(probe->floats);
    for (guint i = 0; i < inputs->len; i++) {
        int value = g_array_index(inputs, int, i), twin = check->pairing->twin[value];
        const QcTensor *held = qc_tape_get(qc_check_own_tape(check), value, NULL),
                       *ours = probe->floats->at[twin];
        g_autoptr(QcTensor) real =
            held ? qc_as_reference(&check->pairing->views[value], held, ours->dtype) : NULL;
        bool is_cut = real && probe->rows && !qc_shape_equal(ours->shape, real->shape) &&
                      qc_shape_equal(qc_tape_shape(check->tape, twin), real->shape);
        if (real)
            qc_frame_take(values, twin, is_cut ? qc_pick_rows(real, probe->rows) : qc_tensor_ref(real));
    }
    return values;
}

void qc_observe_moves(const QcForm *form) {
    const char *rule = NULL;
    QcNodeCheck *node = form->probe->node;
    g_autoptr(QcGraph) plain = rounded_plainly(form, &rule);
    node->moved = node->moved ? node->moved : report(form, rule, plain);
    g_autoptr(QcFrame) own = own_inputs(form->probe);
    if (form->comparison->weights.channels == 0)
        qc_observe_correction(form, own);
    for (int run = 0; run < 2; run++) {
        QcProbe fed = *form->probe;
        fed.floats = run ? own : fed.floats;
        for (int i = 0; i < 2; i++) {
            g_autoptr(QcTensor) output = qc_replay(&fed, i ? plain : form->graph, NULL);
            if (output && qc_shape_equal(output->shape, fed.expected->shape))
                qc_add_error(&node->moved_errors[run][i], &fed, fed.expected, output, form->window);
        }
    }
}

/* Over that channel's noise and the usual channel's. The moves of all the others belong to both, since a
 * method that errs in every channel errs most where the rounding is coarsest. */
static double worst_channel_rise(const QcErrorStats *with, const QcErrorStats *without,
                                 const QcErrorStats *plain, double noise) {
    double worst = 0;
    for (int64_t c = 0;
         with->channels == plain->channels && without->channels == plain->channels && c < with->channels;
         c++) {
        double added = with->channel_noise[c] - without->channel_noise[c],
               by_others = fmax(with->noise - without->noise - added, 0),
               own = plain->channel_noise[c] * (1 + by_others / noise),
               usual = (noise + by_others) / (double)with->channels;
        worst = fmax(worst, added / (own + usual));
    }
    return worst;
}

/* Tuning is fitted to either run's inputs, so it is as harmless as the kinder of the two shows. */
void qc_weigh_moves(QcNodeCheck *node) {
    QcObservation *seen = node->moved;
    const QcErrorStats *plain = &node->moved_errors[0][1];
    if (!seen)
        return;
    double others = node->loss.input + node->loss.output + node->loss.inner + node->loss.clipping,
           dust = pow(QC_WORKING_FORMAT->epsilon, 2) * plain->signal + G_MINDOUBLE,
           noise = plain->noise + others + dust;
    seen->rise = seen->channel_rise = INFINITY;
    for (int run = 0; run < 2; run++) {
        const QcErrorStats *with = &node->moved_errors[run][0], *without = &node->moved_errors[run][1];
        double worst = worst_channel_rise(with, without, plain, noise);
        seen->rise =
            fmin(seen->rise, with->non_finite > 0 ? INFINITY : (with->noise - without->noise) / noise);
        seen->channel_rise = fmin(seen->channel_rise, worst);
    }
    seen->tuned_share = node->moved_errors[0][0].noise / (plain->noise + dust);
    double db = 10 * log10(1 + fmax(seen->rise, 0));
    if (seen->rise > 0)
        qc_detail(
            seen,
            "against plain rounding, that raises the node's noise by %.2f dB, and one channel's by %.1f dB",
            db, 10 * log10(1 + seen->channel_rise));
    else
        qc_detail(seen, "the node is no worse for it than with plain rounding");
    qc_weigh_correction(node, noise / plain->count);
    qc_figure(seen, "cost_db", db);
    seen->account->impact = fmin(fmax(seen->rise, 0) * noise / (plain->signal + G_MINDOUBLE), G_MAXFLOAT);
}
