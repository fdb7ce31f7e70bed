/* Measures each quantizer in the float model. One pass shadows it with every scheme that it could have, and
 * others carry its error alone through to the outputs. */
#include <math.h>

#include "harness/tools/tune/tuner.h"
#include "reports/render/terminal.h"

static const struct {
    QcObserverKind kind;
    double percentile;
} OBSERVERS[QC_MAX_OPTIONS - 1] = {{QC_OBSERVER_MINMAX, 99.99},
                                   {QC_OBSERVER_HISTOGRAM, 99.99},
                                   {QC_OBSERVER_PERCENTILE, 99.999},
                                   {QC_OBSERVER_PERCENTILE, 99.99}};

static const QcUnit *owner_of(const QcTuner *tuner, const QcQuantizer *quantizer) {
    return &tuner->units[g_array_index(quantizer->owners, int, 0)];
}

static QcScheme with_observer(QcScheme scheme, size_t observer) {
    scheme.observer = OBSERVERS[observer].kind;
    scheme.percentile = OBSERVERS[observer].percentile;
    return scheme;
}

static bool add_activation_options(QcTuner *tuner) {
    const GArray *slots = tuner->start->observed->slots;
    g_autofree QcChoice *choices = qc_start_choices(tuner);
    for (guint s = 0; s < slots->len; s++) {
        QcQuantizer *quantizer = &tuner->quantizers[s];
        quantizer->options[quantizer->n_options++] =
            (QcOption){owner_of(tuner, quantizer)->start.activation, g_array_index(slots, QcSlot, s).qparams};
    }
    for (size_t o = 0; o < G_N_ELEMENTS(OBSERVERS); o++) {
        for (int unit = 0; unit < tuner->n_units; unit++)
            choices[unit].qconfig.activation = with_observer(choices[unit].qconfig.activation, o);
        g_autoptr(GArray) calibrated = qc_calibrated_slots(tuner, choices);
        if (!calibrated)
            return false;
        g_assert(calibrated->len == slots->len);
        for (guint s = 0; s < slots->len; s++) {
            QcQuantizer *quantizer = &tuner->quantizers[s];
            QcQparams qparams = g_array_index(calibrated, QcQparams, s);
            if (!qc_qparams_equal(qparams, quantizer->options[0].qparams))
                quantizer->options[quantizer->n_options++] =
                    (QcOption){with_observer(quantizer->options[0].scheme, o), qparams};
        }
    }
    return true;
}

static int step_of(const QcTuner *tuner, int unit) {
    return tuner->start->reference_plan->step_of_node[tuner->units[unit].first];
}

static void add_weight_option(const QcTuner *tuner, QcQuantizer *quantizer, QcScheme scheme) {
    if (quantizer->n_options > 0 && qc_scheme_equal(&scheme, &quantizer->options[0].scheme))
        return;
    QcGraph *body = qc_graph_copy(tuner->start->reference_plan->steps[step_of(tuner, quantizer->layer)].body);
    QcNode *layer = body->nodes[0];
    const QcTensor *weight = qc_graph_constant(body, layer->inputs[1]);
    int axis = qc_layer_weight_axis(layer, weight->shape.rank);
    QcQconfig qconfig = tuner->units[quantizer->layer].start;
    qconfig.weight = scheme;
    QcScheme applied = qc_weight_scheme(&qconfig, layer);
    g_autoptr(QcTensor) scale = NULL;
    g_autoptr(QcTensor) zero = NULL;
    qc_weight_qparams(&applied, weight, axis, &scale, &zero);
    g_autoptr(QcTensor) integers = qc_weight_quantize(&applied, weight, axis, scale, zero);
    QcParameter rounded = {integers, scale, zero, scale->shape.rank > 0 ? axis : QC_NONE};
    layer->inputs[1] = qc_graph_add_constant(body, "rounded", qc_parameter_real(&rounded, weight->dtype));
    quantizer->options[quantizer->n_options++] = (QcOption){scheme, .body = body, qc_kernel_float(body)};
}

static void add_weight_options(const QcTuner *tuner, QcQuantizer *quantizer) {
    const QcUnit *unit = &tuner->units[quantizer->layer];
    QcScheme scheme = unit->start.weight;
    add_weight_option(tuner, quantizer, scheme);
    scheme.per_channel = true;
    for (scheme.bits = 7; unit->patterns && scheme.bits <= 8; scheme.bits++)
        add_weight_option(tuner, quantizer, scheme);
}

static QcErrorStats compare(const QcTensor *expected, const QcTensor *actual, QcQparams qparams) {
    QcErrorStats stats = {0};
    if (qc_shape_equal(expected->shape, actual->shape))
        qc_error_stats_add(&stats, expected, actual, qparams, QC_NONE);
    return stats; /* without channels it holds no memory */
}

/* Runs the step with the option's weights. */
static bool run_rounded(QcTuner *tuner, const QcStep *step, const QcOption *option, QcFrame *values) {
    QcStep rounded = *step;
    rounded.body = option->body;
    rounded.kernel = option->kernel;
    return qc_step_run(&rounded, values, &tuner->error);
}

static bool shadow(QcTuner *tuner, const QcQuantizer *quantizer, QcOption *option, QcFrame *floats) {
    for (guint i = 0; i < quantizer->values->len; i++) {
        const QcTensor *real = floats->at[g_array_index(quantizer->values, int, i)];
        g_autoptr(QcTensor) integers = qc_quantize(real, option->qparams);
        option->own_noise += compare(real, integers, option->qparams).noise;
    }
    if (quantizer->layer == QC_NONE)
        return true;
    const QcStep *step = &tuner->start->reference_plan->steps[step_of(tuner, quantizer->layer)];
    QcTensor *expected = qc_tensor_ref(floats->at[step->outputs[0]]);
    bool ran = run_rounded(tuner, step, option, floats);
    if (ran)
        option->own_noise += compare(expected, floats->at[step->outputs[0]], QC_UNQUANTIZED).noise;
    qc_frame_take(floats, step->outputs[0], expected);
    return ran;
}

static guint ranking_batches(const QcTuner *tuner) {
    guint count = MIN(tuner->samples->len, (guint)QC_RANKING_BATCHES);
    while (count < tuner->samples->len &&
           g_array_index(tuner->samples, QcSamples, count).first < QC_RANKING_SAMPLES)
        count++;
    return count;
}

static QcFrame *run_float(QcTuner *tuner, guint batch) {
    return qc_plan_run(tuner->start->reference_plan,
                       g_array_index(tuner->samples, QcSamples, batch).batch.inputs->at,
                       (QcRunOptions){.keep_all = true}, &tuner->error);
}

bool qc_shadow_options(QcTuner *tuner) {
    if (!add_activation_options(tuner))
        return false;
    for (QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++)
        if (quantizer->layer != QC_NONE)
            add_weight_options(tuner, quantizer);
    for (guint b = 0; b < ranking_batches(tuner); b++) {
        g_autoptr(QcFrame) floats = run_float(tuner, b);
        if (!floats)
            return false;
        if (b == 0)
            qc_count_work(tuner, floats, g_array_index(tuner->samples, QcSamples, b).batch.rows);
        for (QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++)
            for (int o = 0; o < quantizer->n_options; o++)
                if (!shadow(tuner, quantizer, &quantizer->options[o], floats))
                    return false;
        qc_progress_show("shadowing", b + 1, ranking_batches(tuner));
    }
    return true;
}

/* Rounds those of the quantizer's tensors that the step writes; with QC_NONE, the graph's inputs. */
static void round_tensors(const QcPlan *plan, int step, const QcQuantizer *quantizer, const QcOption *option,
                          QcFrame *values) {
    for (guint i = 0; i < quantizer->values->len; i++) {
        int value = g_array_index(quantizer->values, int, i);
        if (qc_plan_writer(plan, value) != step)
            continue;
        g_autoptr(QcTensor) integers = qc_quantize(values->at[value], option->qparams);
        qc_frame_take(values, value, qc_dequantize(integers, option->qparams, QC_F32));
    }
}

/* Only the steps that the error reaches run again. */
static bool carry_to_outputs(QcTuner *tuner, const QcQuantizer *quantizer, QcOption *option,
                             const QcSamples *samples, const QcFrame *floats) {
    const QcPlan *plan = tuner->start->reference_plan;
    g_autoptr(QcFrame) values = qc_frame_copy(floats);
    round_tensors(plan, QC_NONE, quantizer, option, values);
    for (int s = 0; s < plan->n_steps; s++) {
        const QcStep *step = &plan->steps[s];
        bool reached = false, own = quantizer->layer != QC_NONE && s == step_of(tuner, quantizer->layer);
        for (int i = 0; i < step->body->n_inputs; i++)
            reached |= values->at[step->inputs[i]] != floats->at[step->inputs[i]];
        if (own ? !run_rounded(tuner, step, option, values)
                : reached && !qc_step_run(step, values, &tuner->error))
            return false;
        round_tensors(plan, s, quantizer, option, values);
        for (int i = 0; i < step->body->n_inputs; i++)
            if (plan->last_reader[step->inputs[i]] == s)
                qc_frame_take(values, step->inputs[i], NULL);
    }
    for (int i = 0; i < tuner->n_outputs; i++) {
        QcErrorStats sums = qc_output_error(tuner, samples, i, values->at[plan->graph->outputs[i]]);
        option->effect[i] += sums.signal > 0 ? sums.noise / sums.signal / ranking_batches(tuner) : 0;
    }
    return true;
}

bool qc_measure_effects(QcTuner *tuner) {
    g_autoptr(GPtrArray) pending = g_ptr_array_new(); /* a quantizer, then its option */
    for (QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        for (QcOption *option = quantizer->options; option < quantizer->options + quantizer->n_options;
             option++) {
            if (option->effect || !(option->wanted || option == quantizer->options))
                continue;
            option->effect = g_new0(double, tuner->n_outputs);
            g_ptr_array_add(pending, quantizer);
            g_ptr_array_add(pending, option);
        }
    }
    for (guint b = 0; pending->len > 0 && b < ranking_batches(tuner) && !tuner->error; b++) {
        g_autoptr(QcFrame) floats = run_float(tuner, b);
        for (guint i = 0; floats && i < pending->len; i += 2) {
            if (!carry_to_outputs(tuner, pending->pdata[i], pending->pdata[i + 1],
                                  &g_array_index(tuner->samples, QcSamples, b), floats))
                return false;
            qc_progress_show("ranking", b * pending->len + i + 2, ranking_batches(tuner) * pending->len);
        }
    }
    return !tuner->error;
}

const QcOption *qc_option_in(const QcQuantizer *quantizer, const QcChoice *choices) {
    bool gone = true;
    for (guint i = 0; i < quantizer->units->len; i++)
        gone &= choices[g_array_index(quantizer->units, int, i)].is_float;
    if (gone)
        return NULL;
    const QcQconfig *qconfig = &choices[g_array_index(quantizer->owners, int, 0)].qconfig;
    for (int o = 1; o < quantizer->n_options; o++)
        if (qc_scheme_equal(&quantizer->options[o].scheme,
                            quantizer->layer == QC_NONE ? &qconfig->activation : &qconfig->weight))
            return &quantizer->options[o];
    return quantizer->options;
}

/* An option that was only shadowed is taken to scale with its own noise. */
double qc_option_effect(const QcQuantizer *quantizer, const QcOption *option, int output) {
    const QcOption *start = quantizer->options;
    if (!option || option->effect)
        return option ? option->effect[output] : 0;
    g_assert(start->effect);
    return start->effect[output] * (start->own_noise > 0 ? option->own_noise / start->own_noise : 1);
}

double *qc_total_effects(const QcTuner *tuner, const QcChoice *choices) {
    double *totals = g_new0(double, tuner->n_outputs);
    for (const QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        const QcOption *option = qc_option_in(quantizer, choices);
        for (int i = 0; i < tuner->n_outputs; i++)
            totals[i] += qc_option_effect(quantizer, option, i);
    }
    return totals;
}

double qc_start_share(const QcTuner *tuner, const QcQuantizer *quantizer, const double *totals) {
    double share = 0;
    for (int i = 0; i < tuner->n_outputs; i++)
        share = totals[i] > 0 ? fmax(share, quantizer->options[0].effect[i] / totals[i]) : share;
    return share;
}
