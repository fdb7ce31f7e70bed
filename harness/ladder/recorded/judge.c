/* Judges the recorded tensors once every sample is in, and looks for the cause of those that are wrong.
 *
 * Where a tensor lies several steps after the last one, ties fall differently along the way and their effects
 * spread, so elements cannot be compared. The recording must instead be about as near to the float run as
 * exact arithmetic is. */
#include "harness/ladder/recorded/stretch.h"
#include "harness/ladder/rungs/kernel.h"

enum {
    MAX_SINGLE_STEPS = 64, /* tried one at a time */
    SHORT_STRETCH = 16,    /* steps, that are tried one at a time even without a clear loss */
    MANY_TIES = 16,
    ENOUGH_ELEMENTS = 256, /* that differ, for a partial fit to be no luck */
};
static const double SEARCH_WORK = 4e10;

/* Two healthy runs have independent noise of one size; the ratio of their energies scatters as
 * 1/sqrt(count). */
static bool is_clearly_further(const QcRecorded *all, const QcTap *tap) {
    const QcThreshold *policy = all->check->policy;
    const QcErrorStats *recorded = &tap->recorded, *exact = &tap->exact;
    double rounding = qc_rounding_energy(qc_tap_format(all, tap), recorded->signal);
    bool further =
        recorded->noise >
        (policy[QC_STRETCH_NOISE].value + 6 / sqrt(fmax(recorded->count, 1))) * exact->noise + rounding;
    double per_channel = recorded->count / (double)MAX(recorded->channels, 1);
    for (int64_t c = 0; c < recorded->channels && recorded->channels == exact->channels; c++)
        further |= recorded->channel_noise[c] >
                   (policy[QC_STRETCH_CHANNEL_NOISE].value + 32 / sqrt(per_channel)) *
                           (exact->channel_noise[c] + exact->noise / (double)exact->channels) +
                       rounding;
    return further;
}

static bool is_wrong(const QcRecorded *recorded, const QcTap *tap) {
    return tap->witnesses && (tap->depth == 0 || is_clearly_further(recorded, tap));
}

static void describe(QcObservation *seen, const QcStretch *stretch) {
    const QcTap *tap = stretch->tap;
    if (tap->depth == 0) {
        double sqnr = qc_sqnr_db(stretch->signal, stretch->apart);
        qc_detail(seen,
                  "on the worst samples, the recorded '%s' has %.1f dB against exact arithmetic from the "
                  "same inputs",
                  tap->name, sqnr);
        qc_figure(seen, "sqnr_db", sqnr);
        seen->account->impact = fmin(stretch->apart / stretch->signal, G_MAXFLOAT);
        return;
    }
    double recorded = qc_error_stats_sqnr_db(&tap->recorded), exact = qc_error_stats_sqnr_db(&tap->exact);
    qc_detail(seen,
              "the recorded '%s' has %.1f dB against the float run, and exact arithmetic from the "
              "same inputs %.1f dB",
              tap->name, recorded, exact);
    qc_figure(seen, "recorded_sqnr_db", recorded);
    qc_figure(seen, "exact_sqnr_db", exact);
    seen->account->impact =
        fmax(tap->recorded.noise - tap->exact.noise, 0) / fmax(tap->recorded.signal, G_MINDOUBLE);
}

/* NULL if the node's fault is known already. */
static QcObservation *report_edit(const QcStretch *stretch, const QcHypothesis *guess, bool proven) {
    QcNodeCheck *node = qc_hypothesis_node(stretch, guess);
    if (qc_rung_is_broken(node, QC_RUNG_KERNEL))
        return NULL;
    QcObservation *seen =
        qc_quirk_report(stretch->recorded->check, node, stretch->steps[guess->blamed], &guess->story);
    double percent = 100 * (1 - guess->left / stretch->apart);
    describe(seen, stretch);
    if (guess->edit.op)
        qc_detail(seen, "a replay with that mistake in every %s removes %.1f%% of the difference",
                  guess->edit.op, percent);
    else
        qc_detail(seen, "a replay with that mistake%s removes %.1f%% of the difference",
                  stretch->n_steps > 1 ? ", which first shows at this node," : "", percent);
    qc_figure(seen, "explained_percent", percent);
    if (guess->story.doubt)
        qc_detail(seen, "a recording cannot tell this from %s", guess->story.doubt);
    if (!proven) {
        seen->kind = QC_REMARK;
        qc_detail(seen, "that is too little to prove it");
        qc_help(seen, "record this node's inputs and its output, to be sure");
    }
    qc_rung_ends(node, QC_RUNG_KERNEL, seen->kind == QC_MISTAKE ? QC_RUNG_BROKEN : QC_RUNG_EXCUSED);
    return seen;
}

static void try_quirks(const QcStretch *stretch, int scope, QcHypothesis *best) {
    for (const QcEditKind *kind = QC_QUIRKS; kind->apply; kind++) {
        for (int variant = 0; variant < kind->variants && best->left > 0; variant++) {
            QcHypothesis guess = qc_hypothesis((QcEdit){kind, variant}, scope);
            qc_hypothesis_measure(stretch, &guess);
            *best = guess.left < best->left ? guess : *best;
        }
    }
}

static QcHypothesis find_quirk(const QcStretch *stretch, bool wrong) {
    QcHypothesis best = qc_hypothesis((QcEdit){0}, 0);
    try_quirks(stretch, QC_EVERY_STEP, &best);
    int singles = wrong || stretch->n_steps <= SHORT_STRETCH ? MIN(stretch->n_steps, MAX_SINGLE_STEPS) : 0;
    for (int step = 0; stretch->n_steps > 1 && step < singles; step++)
        try_quirks(stretch, step, &best);
    for (int scope = QC_EVERY_KERNEL; singles > 1 && scope >= QC_EVERY_LAYER; scope--)
        try_quirks(stretch, scope, &best);
    return best;
}

typedef enum { NO_FIT, SUSPECT, CONFIRMED } Fit;

/* Ties alone leave a healthy recording nearer to exact arithmetic than to any quirk. Exceptions are few
 * elements, where some quirk fits by luck, and operators that devices may approximate with a bias. */
static Fit judge_quirk(const QcStretch *stretch, const QcHypothesis *best, bool wrong) {
    if (best->blamed == QC_NONE)
        return NO_FIT;
    double left = best->left / stretch->apart;
    bool telling = !best->beyond_layers && stretch->differing >= ENOUGH_ELEMENTS;
    if (left < (telling ? 0.5 : wrong ? 0.25 : 1.0 / MANY_TIES))
        return CONFIRMED;
    return telling && !wrong && left < 0.75 ? SUSPECT : NO_FIT;
}

static void report_loss(const QcStretch *stretch, bool cut_short) {
    QcObservation *seen = qc_report(stretch->recorded->check, stretch->tap->node, &QC_UNEXPLAINED,
                                    "the recording is clearly further from float than exact arithmetic is");
    qc_stage(seen, QC_RUNG_KERNEL);
    describe(seen, stretch);
    qc_detail(seen, "the fault lies in one of the %d steps that lead here from the last recorded tensors",
              stretch->n_steps);
    if (cut_short)
        qc_detail(seen, "those are too many to try every known mistake at each");
    qc_help(seen, "record the tensors in between, to find the node");
}

static void report_step(const QcStretch *stretch) {
    const QcTap *tap = stretch->tap;
    const QcStep *step = stretch->steps[stretch->n_steps - 1];
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, tap->failure.values);
    g_autoptr(QcFrame) exact = qc_exact_replay(step, inputs);
    int output = qc_ids_find(step->outputs, step->body->n_outputs, tap->value);
    qc_judge_kernel(stretch->recorded->check, tap->node,
                    &(QcKernelCase){step, inputs, output, tap->failure.recorded, .recorded = true}, exact);
}

/* Without a clear loss, an edit may only be following ties, or what a device may add. Those move no integer
 * by more than a step beyond the allowances, unless a layer sums them up, as it does a zero point that is
 * off. Nor do they give a layer's exact sums a pattern. */
static bool proves_itself(const QcStretch *stretch, const QcHypothesis *guess) {
    double allowance = 0;
    for (int s = 0; s < stretch->n_steps; s++)
        allowance += qc_device_allowance(stretch->recorded->check->policy, stretch->steps[s]->body);
    if (guess->reach > 1 + allowance && (allowance == 0 || guess->story.cause != &QC_QPARAMS_MISMATCH))
        return true;
    return (guess->story.n_numbers == 0 || !guess->beyond_layers) && stretch->differing >= ENOUGH_ELEMENTS &&
           guess->left < stretch->apart / MANY_TIES;
}

/* Where there is no clear loss, a known mistake may still reproduce the recording, however little it
 * costs. */
static void explain(const QcStretch *stretch, bool wrong, double noise) {
    bool finite = isfinite(stretch->apart);
    QcHypothesis quirk =
        finite && stretch->tap->depth > 0 ? find_quirk(stretch, wrong) : qc_hypothesis((QcEdit){0}, 0);
    bool reproduced = quirk.left < stretch->apart / MANY_TIES;
    bool worth_a_search =
        wrong || (stretch->n_steps <= SHORT_STRETCH &&
                  stretch->differing >= fmin(ENOUGH_ELEMENTS, stretch->elements / MANY_TIES));
    QcSearch found = finite && worth_a_search && quirk.left > stretch->apart / ENOUGH_ELEMENTS
                         ? qc_search(stretch, noise, wrong)
                         : (QcSearch){qc_hypothesis((QcEdit){0}, 0)};
    Fit fit = judge_quirk(stretch, &quirk, wrong);
    if (found.guess.left < quirk.left && (wrong || proves_itself(stretch, &found.guess))) {
        QcObservation *seen = report_edit(stretch, &found.guess, true);
        if (seen && found.rival)
            qc_detail(seen,
                      "a mistake at '%s' fits as well; record the tensors in between to tell them apart",
                      found.rival->segment->tensor);
    } else if (fit != NO_FIT) {
        report_edit(stretch, &quirk, fit == CONFIRMED);
    } else if (stretch->tap->depth == 0) {
        report_step(stretch);
    } else if (wrong && !reproduced) { /* or else ties explain it */
        report_loss(stretch, found.cut_short);
    }
}

bool qc_judge_shape(QcRecorded *recorded, const QcTap *tap) {
    recorded->work_left = SEARCH_WORK / 8;
    g_autoptr(QcStretch) stretch = qc_stretch_new(recorded, tap);
    QcHypothesis found = qc_search_shape(stretch).guess;
    if (found.blamed == QC_NONE)
        return false;
    QcNodeCheck *node = qc_hypothesis_node(stretch, &found);
    QcObservation *seen = qc_quirk_report(recorded->check, node, stretch->steps[found.blamed], &found.story);
    const QcDeparture *batch = &g_array_index(tap->witnesses, QcDeparture, 0);
    qc_detail(seen, "the recorded '%s' is %s, and the model computes %s", tap->name,
              qc_shape_text(batch->recorded->shape).text,
              qc_shape_text(batch->values->at[tap->value]->shape).text);
    qc_detail(seen, "a replay with that mistake gives the recorded shape, and its values to %.1f dB",
              qc_sqnr_db(stretch->signal, found.left));
    qc_detail(seen, "later tensors are not compared, so their figures are of exact arithmetic");
    seen->account->impact = 1;
    qc_rung_ends(node, QC_RUNG_KERNEL, QC_RUNG_BROKEN);
    return true;
}

static void report_format(const QcStretch *stretch, const QcEmulation *emulation) {
    const QcFormat *format = stretch->recorded->precision;
    QcObservation *seen = qc_report(stretch->recorded->check, qc_hypothesis_node(stretch, &emulation->best),
                                    &QC_REDUCED_PRECISION, "%s", emulation->best.story.words);
    describe(seen, stretch);
    qc_detail(seen,
              "an emulation of %s errs about as much, and its errors have a correlation of %.2f with those",
              format->name, emulation->correlation);
    qc_figure(seen, "correlation", emulation->correlation);
    if (qc_fits_format(stretch, format))
        qc_detail(seen, "the recorded numbers have no more bits than it has");
    qc_detail(seen, "every recorded tensor was held to the bounds of %s", format->name);
    json_object_set_new(seen->account->evidence, "precision", json_string(format->name));
    qc_help(seen,
            "ask the runtime for float32 (OpenVINO: INFERENCE_PRECISION_HINT=f32; ONNX Runtime on a GPU: "
            "use_tf32=0), or declare the format with --precision %s",
            format->name);
}

/* Of the formats that are coarser than what is known, the one whose emulation errs as the recording does. */
static bool find_format(const QcStretch *stretch, QcEmulation *evidence) {
    QcRecorded *recorded = stretch->recorded;
    const QcThreshold *policy = recorded->check->policy;
    const QcFormat *formats[] = {&QC_TF32, qc_format(QC_F16), qc_format(QC_BF16)},
                   *known = recorded->precision, *found = NULL;
    double least = fmin(
        fmax(policy[QC_EMULATION_FIT].value, sqrt(policy[QC_PATTERN_GAIN].value / stretch->differing)), 0.99);
    QcEmulation best = {.correlation = -1};
    bool proven = false;
    for (size_t i = 0; i < G_N_ELEMENTS(formats) && isfinite(stretch->apart); i++) {
        if (formats[i]->epsilon <= stretch->format->epsilon ||
            (known && formats[i]->epsilon <= known->epsilon && formats[i]->bits >= known->bits))
            continue;
        QcEmulation emulation = qc_emulate(stretch, formats[i]);
        bool stored = formats[i] != &QC_TF32 && qc_fits_format(stretch, formats[i]);
        if (!emulation.holds || emulation.best.blamed == QC_NONE ||
            !(stored || emulation.correlation > least) ||
            (stored == proven ? emulation.correlation <= best.correlation : proven))
            continue;
        best = emulation;
        found = formats[i];
        proven = stored;
    }
    /* A quiet mistake may lean the same way by luck, but its own edit does much better. */
    if (!found || (!proven && best.best.left > stretch->apart / MANY_TIES &&
                   qc_search(stretch, 0, true).guess.blamed != QC_NONE))
        return false;
    *evidence = best;
    recorded->precision = found;
    return true;
}

static bool has_quantizer(const QcRecorded *recorded, const QcTap *tap) {
    for (guint s = 0; s < tap->steps->len; s++)
        if (qc_graph_has(recorded->plan->steps[g_array_index(tap->steps, int, s)].body, QC_OP_QUANTIZE))
            return true;
    return false;
}

static void judge_tap(QcRecorded *recorded, const QcTap *tap) {
    bool wrong = is_wrong(recorded, tap);
    if (!tap->witnesses || (tap->depth == 0 && qc_rung_is_broken(tap->node, QC_RUNG_KERNEL)))
        return;
    if (!wrong && !has_quantizer(recorded, tap))
        return;
    g_autoptr(QcStretch) stretch = qc_stretch_new(recorded, tap);
    if (!wrong && (stretch->differing < MANY_TIES || stretch->apart <= stretch->rounding))
        return;
    QcEmulation emulation = recorded->precision ? qc_emulate(stretch, recorded->precision) : (QcEmulation){0};
    if (emulation.holds)
        qc_rung_ends(tap->node, QC_RUNG_KERNEL, QC_RUNG_EXCUSED);
    else
        explain(stretch, wrong, emulation.noise);
}

static GPtrArray *in_running_order(const QcRecorded *recorded) {
    GPtrArray *taps = g_ptr_array_new();
    const QcPlan *plan = recorded->plan;
    for (const QcStep *step = plan->steps; step < plan->steps + plan->n_steps; step++)
        for (int i = 0; i < step->body->n_outputs; i++)
            if (recorded->tap_of_value[step->outputs[i]] != QC_NONE)
                g_ptr_array_add(
                    taps, &g_array_index(recorded->taps, QcTap, recorded->tap_of_value[step->outputs[i]]));
    return taps;
}

/* Removes the taps that are within the runtime's format. A layer alone cannot tell TF32 from float16, so a
 * later tap may correct the format, and only the last one is reported. */
static void settle_format(QcRecorded *recorded, GPtrArray *taps) {
    g_autoptr(QcStretch) telling = NULL;
    QcEmulation evidence = {0};
    for (guint i = 0; i < taps->len; i++) {
        const QcTap *tap = taps->pdata[i];
        g_autoptr(QcStretch) stretch = is_wrong(recorded, tap) ? qc_stretch_new(recorded, tap) : NULL;
        if (!stretch || !(recorded->precision && qc_emulate(stretch, recorded->precision).holds)) {
            if (!stretch || !find_format(stretch, &evidence))
                continue;
            g_clear_pointer(&telling, qc_stretch_free);
            telling = g_steal_pointer(&stretch);
        }
        qc_rung_ends(tap->node, QC_RUNG_KERNEL, QC_RUNG_EXCUSED);
        taps->pdata[i] = NULL;
    }
    if (telling)
        report_format(telling, &evidence);
}

void qc_judge_taps(QcRecorded *recorded) {
    g_autoptr(GPtrArray) taps = in_running_order(recorded);
    recorded->work_left = SEARCH_WORK / 4;
    settle_format(recorded, taps);
    recorded->work_left = SEARCH_WORK;
    for (guint i = 0; i < taps->len; i++)
        if (taps->pdata[i])
            judge_tap(recorded, taps->pdata[i]);
}
