/* Judges a recorded tensor that lies several steps after the last one. Ties fall differently along the way
 * and their effects spread, so elements cannot be compared. The recording must instead be about as near to
 * the float run as exact arithmetic is. */
#include <math.h>

#include "harness/ladder/kernel.h"
#include "harness/ladder/probe.h"
#include "harness/recorded/taps.h"
#include "quantized/kernels.h"

enum {
    MAX_SINGLE_STEPS = 64, /* tried one at a time */
    SHORT_STRETCH = 16,    /* steps, that are tried one at a time even without a clear loss */
    MANY_TIES = 16,
    EVERY_STEP = -1,
};

static bool uses_float16(const QcGraph *graph) {
    for (int value = 0; value < graph->n_values; value++)
        if (graph->values[value]->dtype == QC_F16)
            return true;
    return false;
}

/* Two healthy runs have independent noise of one size; the ratio of their energies scatters as 1/sqrt(count).
 */
static bool is_clearly_further(const QcTap *tap, const QcGraph *stretch) {
    const QcErrorStats *recorded = &tap->recorded, *exact = &tap->exact;
    double rounding =
        pow(uses_float16(stretch) || tap->raw->dtype == QC_F16 ? 1e-2 : 1e-4, 2) * recorded->signal;
    bool further = recorded->noise > (1.5 + 6 / sqrt(fmax(recorded->count, 1))) * exact->noise + rounding;
    double per_channel = recorded->count / (double)MAX(recorded->channels, 1);
    for (int64_t c = 0; c < recorded->channels && recorded->channels == exact->channels; c++)
        further |= recorded->channel_noise[c] >
                   (8 + 32 / sqrt(per_channel)) *
                           (exact->channel_noise[c] + exact->noise / (double)exact->channels) +
                       rounding;
    return further;
}

typedef struct {
    const QcPlan *plan;
    QcQuirk quirk;
    int only_step;
    int first_changed;
} Trial;

static bool apply_quirk(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    Trial *trial = data;
    const QcStep *step = &trial->plan->steps[index];
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) quirky = trial->only_step == EVERY_STEP || trial->only_step == index
                                    ? qc_quirk_replay(step, inputs, trial->quirk)
                                    : NULL;
    for (int i = 0; quirky && i < step->body->n_outputs; i++) {
        QcTensor *output =
            qc_tensor_cast(quirky->at[step->body->outputs[i]], values->at[step->outputs[i]]->dtype);
        if (trial->first_changed == QC_NONE && !qc_tensor_equal(output, values->at[step->outputs[i]]))
            trial->first_changed = index;
        qc_frame_take(values, step->outputs[i], output);
    }
    return true;
}

static double distance_with(Trial *trial, const QcTap *tap) {
    g_autoptr(QcFrame) values =
        qc_plan_run(trial->plan, tap->witness->at, (QcRunOptions){.visit = apply_quirk, .data = trial}, NULL);
    if (!values || trial->first_changed == QC_NONE)
        return INFINITY;
    g_autoptr(QcTensor) ours = qc_tensor_cast(values->at[trial->plan->graph->outputs[0]], QC_F64);
    g_autoptr(QcTensor) theirs = qc_tensor_cast(tap->witness->at[tap->witness->count - 1], QC_F64);
    return qc_distance(ours, theirs);
}

static void try_quirks(const QcTap *tap, int only_step, Trial *best, double *best_distance) {
    for (QcQuirk quirk = QC_QUIRK_NONE + 1; (quirk < QC_QUIRK_COUNT) && (*best_distance > 0); quirk++) {
        Trial trial = {best->plan, quirk, only_step, QC_NONE};
        double distance = distance_with(&trial, tap);
        if (distance < *best_distance) {
            *best = trial;
            *best_distance = distance;
        }
    }
}

static void describe(QcFinding *finding, const QcTap *tap) {
    double recorded = qc_error_stats_sqnr_db(&tap->recorded), exact = qc_error_stats_sqnr_db(&tap->exact);
    qc_finding_detail(finding,
                      "the recorded '%s' has %.1f dB against the float run, and exact arithmetic from the "
                      "same inputs %.1f dB",
                      tap->name, recorded, exact);
    qc_finding_figure(finding, "recorded_sqnr_db", recorded);
    qc_finding_figure(finding, "exact_sqnr_db", exact);
    finding->impact =
        fmax(tap->recorded.noise - tap->exact.noise, 0) / fmax(tap->recorded.signal, G_MINDOUBLE);
}

void qc_judge_stretch(const QcRecorded *recorded, const QcTap *tap) {
    const QcTensor *sample = tap->witness->at[tap->witness->count - 1];
    g_autoptr(QcGraph) stretch = qc_cone(recorded->graph, tap->value, recorded->replaced);
    bool further = is_clearly_further(tap, stretch);
    /* In integers a known quirk may reproduce the recording, however little it costs. */
    if (!further && (qc_dtype_is_float(sample->dtype) || tap->apart < MANY_TIES))
        return;
    g_autoptr(QcPlan) plan = qc_plan_new(stretch, qc_kernel_exact);
    Trial best = {plan};
    double distance = INFINITY;
    try_quirks(tap, EVERY_STEP, &best, &distance);
    int singles = further || plan->n_steps <= SHORT_STRETCH ? MIN(plan->n_steps, MAX_SINGLE_STEPS) : 0;
    for (int step = 0; distance > 0 && plan->n_steps > 1 && step < singles; step++)
        try_quirks(tap, step, &best, &distance);

    /* Without a clear loss, only a match in all but a few ties counts. */
    QcFinding *finding = NULL;
    if (further ? distance < tap->apart / 4 : distance < tap->apart / MANY_TIES) {
        const QcStep *step = &plan->steps[best.first_changed];
        QcNodeCheck *node = qc_recorded_node_of(
            recorded, qc_graph_find_value(recorded->graph, stretch->values[step->outputs[0]]->name));
        if (node && node->bad_kernel)
            return;
        finding = qc_quirk_report(recorded->check, node, best.quirk);
        describe(finding, tap);
        qc_finding_confirm(finding, "a replay with that mistake, which first shows at this node,", tap->apart,
                           distance);
    } else if (further) {
        finding = qc_report(recorded->check, tap->node, &QC_UNEXPLAINED,
                            "the recording is clearly further from float than exact arithmetic is");
        g_free(finding->stage);
        finding->stage = g_strdup("kernel");
        describe(finding, tap);
        qc_finding_detail(
            finding, "the fault lies in one of the %d steps that lead here from the last recorded tensors",
            plan->n_steps);
        qc_finding_help(finding, "record the tensors in between, to find the node");
    }
}
