/* Judges a recorded tensor that lies several steps after the last one. Ties fall differently along the way
 * and their effects spread, so elements cannot be compared. The recording must instead be about as near to
 * the float run as exact arithmetic is. */
#include <math.h>

#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/recorded/taps.h"
#include "harness/ladder/rungs/kernel.h"
#include "quantized/kernels.h"

enum {
    MAX_SINGLE_STEPS = 64, /* tried one at a time */
    SHORT_STRETCH = 16,    /* steps, that are tried one at a time even without a clear loss */
    MANY_TIES = 16,
    ENOUGH_ELEMENTS = 256, /* that differ, for a partial fit to be no luck */
};

/* Where a quirk is tried, other than at one step. A host often quantizes the inputs, and a device does the
 * rest. */
enum { EVERY_STEP = -1, EVERY_KERNEL = -2, EVERY_LAYER = -3 };

static bool is_in_scope(const QcPlan *plan, int scope, int index) {
    const QcGraph *body = plan->steps[index].body;
    if (scope == EVERY_KERNEL)
        return !qc_node_is(body->nodes[0], "QuantizeLinear");
    return scope == EVERY_LAYER ? qc_count_layers(body) > 0 : scope == EVERY_STEP || scope == index;
}

static const QcFormat *coarsest_float(const QcGraph *graph, const QcFormat *format) {
    for (int value = 0; value < graph->n_values; value++)
        format = qc_format_coarser(format, qc_format(graph->values[value]->dtype));
    return format;
}

/* Two healthy runs have independent noise of one size; the ratio of their energies scatters as 1/sqrt(count).
 */
static bool is_clearly_further(const QcThreshold *policy, const QcTap *tap, const QcGraph *stretch) {
    const QcErrorStats *recorded = &tap->recorded, *exact = &tap->exact;
    double rounding =
        pow(qc_rounding_share(coarsest_float(stretch, qc_format(tap->raw->dtype)), 800, 10), 2) *
        recorded->signal;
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

typedef struct {
    const QcPlan *plan;
    QcQuirk quirk;
    int scope;
    bool changed;
    int blamed; /* the first step that it changed beyond ties; one at which it is legal only if there is no
                   other */
    bool beyond_layers; /* it changed a step that is no layer */
} Trial;

/* Where every element is a tie, as when GELU adds 127.5 steps, truncation is a fair way to break them. */
static void note_change(Trial *trial, int index, const QcKernelCase *change) {
    const QcStep *steps = trial->plan->steps;
    trial->changed = true;
    trial->beyond_layers |= qc_count_layers(steps[index].body) == 0;
    if (trial->blamed != QC_NONE && (!qc_quirk_is_legal(&steps[trial->blamed], trial->quirk) ||
                                     qc_quirk_is_legal(&steps[index], trial->quirk)))
        return;
    g_autoptr(QcFrame) exact = qc_quirk_replay(change->step, change->inputs, QC_QUIRK_NONE);
    if (!exact || !qc_differs_only_at_ties(change, exact))
        trial->blamed = index;
}

static bool apply_quirk(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    Trial *trial = data;
    const QcStep *step = &trial->plan->steps[index];
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) quirky =
        is_in_scope(trial->plan, trial->scope, index) ? qc_quirk_replay(step, inputs, trial->quirk) : NULL;
    for (int i = 0; quirky && i < step->body->n_outputs; i++) {
        QcTensor *output =
            qc_tensor_cast(quirky->at[step->body->outputs[i]], values->at[step->outputs[i]]->dtype);
        if (!qc_tensor_equal(output, values->at[step->outputs[i]]))
            note_change(trial, index, &(QcKernelCase){step, inputs, i, output});
        qc_frame_take(values, step->outputs[i], output);
    }
    return true;
}

static double distance_with(Trial *trial, const QcTap *tap) {
    g_autoptr(QcFrame) values =
        qc_plan_run(trial->plan, tap->witness->at, (QcRunOptions){.visit = apply_quirk, .data = trial}, NULL);
    if (!values || !trial->changed)
        return INFINITY;
    g_autoptr(QcTensor) ours = qc_tensor_cast(values->at[trial->plan->graph->outputs[0]], QC_F64);
    g_autoptr(QcTensor) theirs = qc_tensor_cast(tap->witness->at[tap->witness->count - 1], QC_F64);
    return qc_distance(ours, theirs);
}

static void try_quirks(const QcTap *tap, int scope, Trial *best, double *best_distance) {
    for (QcQuirk quirk = QC_QUIRK_NONE + 1; (quirk < QC_QUIRK_COUNT) && (*best_distance > 0); quirk++) {
        Trial trial = {best->plan, quirk, scope, .blamed = QC_NONE};
        double distance = distance_with(&trial, tap);
        if (distance < *best_distance) {
            *best = trial;
            *best_distance = distance;
        }
    }
}

static void describe(QcObservation *seen, const QcTap *tap) {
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

typedef enum { NO_FIT, SUSPECT, CONFIRMED } Fit;

/* Ties alone leave a healthy recording nearer to exact arithmetic than to any quirk. Exceptions are few
 * elements, where some quirk fits by luck, and operators that devices may approximate with a bias. */
static Fit judge_fit(const QcTap *tap, const Trial *best, double distance, bool further) {
    if (best->blamed == QC_NONE)
        return NO_FIT;
    double elements = (double)tap->witness->at[tap->witness->count - 1]->count, left = distance / tap->apart;
    bool telling = !best->beyond_layers && fmin(elements, tap->apart) >= ENOUGH_ELEMENTS;
    if (left < (telling ? 0.5 : further ? 0.25 : 1.0 / MANY_TIES))
        return CONFIRMED;
    return telling && !further && left < 0.75 ? SUSPECT : NO_FIT;
}

static void report_quirk(const QcRecorded *recorded, const QcTap *tap, const Trial *best, double distance,
                         Fit fit) {
    const QcStep *step = &best->plan->steps[best->blamed];
    QcNodeCheck *node = qc_recorded_node_of(
        recorded, qc_graph_find_value(recorded->graph, best->plan->graph->values[step->outputs[0]]->name));
    if (qc_rung_is_broken(node, QC_RUNG_KERNEL))
        return;
    QcObservation *seen = qc_quirk_report(recorded->check, node, step, best->quirk);
    describe(seen, tap);
    qc_detail(seen,
              "a replay with that mistake, which first shows at this node, removes %.1f%% of the difference",
              100 * (1 - distance / tap->apart));
    qc_figure(seen, "explained_percent", 100 * (1 - distance / tap->apart));
    if (fit == SUSPECT) {
        seen->kind = QC_REMARK;
        qc_detail(seen, "that is too little to prove it");
        qc_help(seen, "record this node's inputs and its output, to be sure");
    }
    qc_rung_ends(node, QC_RUNG_KERNEL, seen->kind == QC_MISTAKE ? QC_RUNG_BROKEN : QC_RUNG_EXCUSED);
}

static void report_loss(const QcRecorded *recorded, const QcTap *tap, int steps) {
    QcObservation *seen = qc_report(recorded->check, tap->node, &QC_UNEXPLAINED,
                                    "the recording is clearly further from float than exact arithmetic is");
    qc_stage(seen, QC_RUNG_KERNEL);
    describe(seen, tap);
    qc_detail(seen, "the fault lies in one of the %d steps that lead here from the last recorded tensors",
              steps);
    qc_help(seen, "record the tensors in between, to find the node");
}

void qc_judge_stretch(const QcRecorded *recorded, const QcTap *tap) {
    const QcTensor *sample = tap->witness->at[tap->witness->count - 1];
    g_autoptr(QcGraph) stretch = qc_cone(recorded->graph, tap->value, recorded->replaced);
    bool further = is_clearly_further(recorded->check->policy, tap, stretch);
    /* In integers a known quirk may reproduce the recording, however little it costs. */
    if (!further && (qc_dtype_is_float(sample->dtype) || tap->apart < MANY_TIES))
        return;
    g_autoptr(QcPlan) plan = qc_plan_new(stretch, qc_kernel_exact);
    Trial best = {plan, .blamed = QC_NONE};
    double distance = INFINITY;
    try_quirks(tap, EVERY_STEP, &best, &distance);
    int singles = further || plan->n_steps <= SHORT_STRETCH ? MIN(plan->n_steps, MAX_SINGLE_STEPS) : 0;
    for (int step = 0; distance > 0 && plan->n_steps > 1 && step < singles; step++)
        try_quirks(tap, step, &best, &distance);
    for (int scope = EVERY_KERNEL; singles > 1 && scope >= EVERY_LAYER; scope--)
        try_quirks(tap, scope, &best, &distance);
    Fit fit = judge_fit(tap, &best, distance, further);
    if (fit != NO_FIT)
        report_quirk(recorded, tap, &best, distance, fit);
    else if (further && !(distance < tap->apart / MANY_TIES)) /* or else ties explain it */
        report_loss(recorded, tap, plan->n_steps);
}
