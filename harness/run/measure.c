/* Each batch goes through the reference, whose tensors are all kept; through the subject end to end, so that
 * error accumulates; and through each segment of the subject alone, fed the reference's tensors. */
#include "harness/run/measure.h"

#include <math.h>

#include "harness/ladder.h"
#include "harness/ladder/recorded.h"
#include "harness/run/leaves.h"
#include "harness/run/outputs.h"
#include "reports/render/terminal.h"

enum {
    MIN_REPLAYED = 2,
    REPLAYED_IF_SMALL = 8,
    SMALL_MODEL_PARAMETERS = 1000000,
    MAX_LATE_REPLAYS = 3, /* for each node */
};

typedef struct {
    QcCheck *check;
    QcRunFolder *folder;
    QcOutputs *outputs;
    QcRecorded *recorded;
    int64_t to_replay;
    int *late_replays;

    QcBatch batch;
    int64_t number, first;
    bool logged, replayed;
    QcFrame *floats;
    QcFrame *fed;    /* the reference's tensors in the subject's forms */
    QcFrame *shadow; /* the values of the segment that is being shadowed */
} Measurement;

static bool log_tensor(const Measurement *run, const QcNodeCheck *node, const char *lane,
                       const QcTensor *tensor, QcQparams qparams, GError **error) {
    if (!run->logged || qc_leaves_hide(run->check, node, lane))
        return true;
    g_autoptr(QcTensor) trimmed = qc_batch_trim(&run->batch, tensor);
    return qc_run_folder_log(run->folder, node->segment->tensor, lane, run->number, trimmed, qparams, error);
}

/* The mean square error of this batch. Shapes that differ are the ladder's to report. */
static double compare(const Measurement *run, const QcNodeCheck *node, QcErrorStats *stats,
                      const QcTensor *actual, QcQparams qparams) {
    const QcTensor *expected = run->floats->at[node->segment->reference_value];
    if (!qc_shape_equal(expected->shape, actual->shape))
        return INFINITY;
    g_autoptr(QcTensor) ours = qc_batch_trim(&run->batch, expected);
    g_autoptr(QcTensor) theirs = qc_batch_trim(&run->batch, actual);
    int axis = node->row->channel_axis < ours->shape.rank ? node->row->channel_axis : QC_NONE;
    return qc_error_stats_add(stats, ours, theirs, qparams, axis) / (double)MAX(ours->count, 1);
}

static bool measure_inputs(const Measurement *run, GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    QcResult *result = run->check->result;
    for (int i = 0; i < graph->n_inputs; i++) {
        g_autoptr(QcTensor) input = qc_batch_trim(&run->batch, run->batch.inputs->at[i]);
        const char *name = graph->values[graph->inputs[i]]->name;
        if (run->number == 0)
            qc_result_add_input(result, name)->picture = qc_input_picture(input);
        qc_range_stats_add(&((QcInputResult *)result->inputs->pdata[i])->range, input, QC_UNQUANTIZED);
        if (run->logged && !qc_run_folder_log_input(run->folder, name, run->number, input, error))
            return false;
    }
    return true;
}

QcFrame *qc_subject_inputs(const QcCheck *check, const QcFrame *floats) {
    const QcGraph *graph = check->pipeline->lowered;
    QcFrame *inputs = qc_frame_new(graph->n_inputs);
    for (int i = 0; i < graph->n_inputs; i++)
        inputs->at[i] = qc_view_feed(&check->pairing->views[graph->inputs[i]],
                                     floats->at[check->pairing->twin[graph->inputs[i]]]);
    return inputs;
}

/* A new worst error of half the range, as a wrap gives. */
static bool leapt(const QcNodeCheck *node, const QcErrorStats *stats, double worst_before) {
    QcQparams qparams = node->segment->view.qparams;
    return qparams.dtype != QC_UNDEFINED && stats->max_abs_error > worst_before &&
           stats->max_abs_error > (qc_qparams_high(qparams) - qc_qparams_low(qparams)) / 2;
}

static bool visit_quantized(int index, QcFrame *values, void *data, GError **error) {
    Measurement *run = data;
    const QcStep *step = &run->check->pipeline->plan->steps[index];
    for (int i = 0; i < step->body->n_outputs; i++) {
        QcNodeCheck *node = qc_check_writer_of(run->check, step->outputs[i]);
        if (!node || node->segment->subject_value != step->outputs[i])
            continue;
        double worst_before = node->row->cumulative.max_abs_error;
        g_autoptr(QcTensor) actual = qc_view_align(&node->segment->view, values->at[step->outputs[i]]);
        compare(run, node, &node->row->cumulative, actual, node->segment->view.qparams);
        /* Accumulated error can push a value past a range that the shadow run stays within. */
        if (leapt(node, &node->row->cumulative, worst_before))
            qc_ladder_check_kernel(run->check, node, step, values, i);
        if (!log_tensor(run, node, "quantized", actual, node->segment->view.qparams, error))
            return false;
    }
    return qc_saturation_watch(run->check, index, values, true, error);
}

/* That a candidate cannot run is a finding. Takes the problem, and passes on any other. */
static bool note_breakdown(QcCheck *check, GError *problem, GError **error) {
    if (!check->job->candidate || !g_error_matches(problem, QC_ERROR, QC_ERROR_INVALID)) {
        g_propagate_error(error, problem);
        return false;
    }
    check->breakdown = check->breakdown ? check->breakdown : g_strdup(problem->message);
    g_error_free(problem);
    return true;
}

static void feed_segment(Measurement *run, const QcSegment *segment) {
    for (guint i = 0; i < segment->inputs->len; i++) {
        int value = g_array_index(segment->inputs, int, i);
        if (!run->fed->at[value])
            run->fed->at[value] = qc_view_feed(&run->check->pairing->views[value],
                                               run->floats->at[run->check->pairing->twin[value]]);
        qc_frame_take(run->shadow, value, qc_tensor_ref(run->fed->at[value]));
    }
}

static void clear_segment(Measurement *run, const QcSegment *segment) {
    for (guint i = 0; i < segment->inputs->len; i++)
        qc_frame_take(run->shadow, g_array_index(segment->inputs, int, i), NULL);
    for (guint s = 0; s < segment->steps->len; s++) {
        const QcStep *step = &run->check->pipeline->plan->steps[g_array_index(segment->steps, int, s)];
        for (int i = 0; i < step->body->n_outputs; i++)
            qc_frame_take(run->shadow, step->outputs[i], NULL);
    }
}

static bool looks_wrong(const QcNodeCheck *node, double noise, double worst_before) {
    return leapt(node, &node->row->shadow, worst_before) || !(noise <= 4 * node->usual_noise);
}

static bool shadow_node(Measurement *run, QcNodeCheck *node, GError **error) {
    const QcSegment *segment = node->segment;
    const QcTensor *expected = run->floats->at[segment->reference_value];
    feed_segment(run, segment);
    for (guint i = 0; i < segment->steps->len; i++) {
        int step = g_array_index(segment->steps, int, i);
        GError *problem = NULL;
        if (!qc_step_run(&run->check->pipeline->plan->steps[step], run->shadow, &problem)) {
            qc_ladder_descend(run->check, node, run->floats, NULL, NULL);
            clear_segment(run, segment);
            return note_breakdown(run->check, problem, error);
        }
        if (!qc_saturation_watch(run->check, step, run->shadow, false, error))
            return false;
    }
    const QcTensor *constant = qc_graph_constant(run->check->pipeline->lowered, segment->subject_value);
    g_autoptr(QcTensor) actual =
        qc_view_align(&segment->view, constant ? constant : run->shadow->at[segment->subject_value]);
    g_autoptr(QcTensor) trimmed = qc_batch_trim(&run->batch, expected);
    qc_range_stats_add(&node->row->range, trimmed, segment->view.qparams);
    double worst_before = node->row->shadow.max_abs_error;
    double noise = compare(run, node, &node->row->shadow, actual, segment->view.qparams);
    int *late = &run->late_replays[segment->index];
    if (run->replayed || node->replays == 0 ||
        (*late < MAX_LATE_REPLAYS && !qc_has_error(node) && looks_wrong(node, noise, worst_before))) {
        *late += !run->replayed;
        node->usual_noise = fmax(node->usual_noise, noise);
        qc_ladder_descend(run->check, node, run->floats, run->shadow, actual);
    }
    bool logged = log_tensor(run, node, "float", expected, QC_UNQUANTIZED, error) &&
                  log_tensor(run, node, "shadow", actual, segment->view.qparams, error);
    clear_segment(run, segment);
    return logged;
}

static bool measure_recording(Measurement *run, const QcFrame *inputs, GError **error) {
    if (!qc_recorded_check(run->recorded, inputs, run->floats, &run->batch, run->number, run->first, error))
        return false;
    for (QcNodeCheck *node = run->check->nodes; node < run->check->nodes + run->check->n_nodes; node++) {
        QcQparams qparams;
        const QcTensor *tensor = qc_recorded_tensor(run->recorded, node, &qparams);
        if (!tensor)
            continue;
        compare(run, node, &node->row->recorded, tensor, qparams);
        if (!log_tensor(run, node, "recorded", tensor, qparams, error))
            return false;
    }
    return true;
}

/* A recorded output is what the user's runtime really gave, so it is the one that counts. */
static bool measure_outputs(Measurement *run, const QcFrame *quantized, GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcNodeCheck *node = qc_check_node_of(run->check, graph->values[graph->outputs[i]]->name);
        int value = run->check->pairing->outputs[i];
        QcQparams qparams;
        const QcTensor *actual =
            run->recorded && node ? qc_recorded_tensor(run->recorded, node, &qparams) : NULL;
        g_autoptr(QcTensor) computed =
            actual ? NULL : qc_view_align(&run->check->pairing->views[value], quantized->at[value]);
        if (computed) {
            actual = computed;
            qparams = run->check->pairing->views[value].qparams;
        }
        if (!qc_outputs_add(run->outputs, i, run->floats->at[graph->outputs[i]], actual, qparams, &run->batch,
                            run->first, error))
            return false;
    }
    return true;
}

static bool measure_batch(Measurement *run, GError **error) {
    QcCheck *check = run->check;
    const QcPipeline *pipeline = check->pipeline;
    g_autoptr(QcFrame) floats = run->floats =
        qc_plan_run(pipeline->reference_plan, run->batch.inputs->at, (QcRunOptions){.keep_all = true}, error);
    g_autoptr(QcFrame) fed = qc_frame_new(pipeline->lowered->n_values);
    g_autoptr(QcFrame) shadow = qc_frame_new(pipeline->lowered->n_values);
    run->fed = fed;
    run->shadow = shadow;
    if (!floats || !measure_inputs(run, error))
        return false;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (run->number == 0)
            qc_check_describe(check, node, floats, run->batch.rows);
        if (!shadow_node(run, node, error))
            return false;
    }
    if (!qc_leaves_shadow(check, floats, &run->batch, run->logged ? run->folder : NULL, run->number, error))
        return false;
    g_autoptr(QcFrame) inputs = qc_subject_inputs(check, floats);
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcFrame) quantized = qc_plan_run(
        pipeline->plan, inputs->at, (QcRunOptions){.visit = visit_quantized, .data = run}, &problem);
    if (!quantized)
        return note_breakdown(check, g_steal_pointer(&problem), error);
    return (!run->recorded || measure_recording(run, inputs, error)) &&
           measure_outputs(run, quantized, error);
}

static int64_t samples_to_replay(const QcGraph *graph) {
    size_t parameters = 0;
    for (int value = 0; value < graph->n_values; value++)
        parameters += graph->values[value]->constant ? graph->values[value]->constant->count : 0;
    return parameters < SMALL_MODEL_PARAMETERS ? REPLAYED_IF_SMALL : MIN_REPLAYED;
}

static bool measure_all(Measurement *run, GError **error) {
    QcDataset *data = run->check->job->inputs;
    QcResult *result = run->check->result;
    int64_t size = 0, total = result->samples = qc_dataset_count(data),
            keep = run->folder ? run->check->job->suite->keep : 0;
    if (!qc_batch_size(data, &size, error))
        return false;
    run->to_replay = CLAMP(size, MIN_REPLAYED, samples_to_replay(run->check->pipeline->source));
    bool at_once = run->recorded && qc_recorded_needs_one_batch(run->recorded);
    for (; run->first < total; run->first += run->batch.samples, run->number++) {
        run->logged = run->first < keep;
        run->replayed = run->first < run->to_replay;
        int64_t wanted = MIN(size, MIN(run->logged ? keep - run->first : size,
                                       run->replayed ? run->to_replay - run->first : size));
        if (!qc_dataset_read(data, run->first, at_once ? total : wanted, &run->batch, error))
            return false;
        bool measured = measure_batch(run, error);
        qc_frame_free(run->batch.inputs);
        if (!measured)
            return false;
        result->samples_kept += run->logged ? run->batch.samples : 0;
        result->samples_replayed += run->replayed ? run->batch.samples : 0;
        qc_progress_show("checking", run->first + run->batch.samples, total);
    }
    return true;
}

bool qc_measure(QcCheck *check, QcRunFolder *folder, bool *constant_outputs, GError **error) {
    g_autoptr(QcOutputs) outputs = qc_outputs_new(check);
    g_autoptr(QcRecorded) recorded = NULL;
    g_autoptr(QcSaturationWatch) saturation = qc_saturation_watch_new(check->pipeline->plan);
    check->saturation = saturation;
    g_autofree int *late_replays = g_new0(int, check->n_nodes + 1);
    if (check->job->recording && !(recorded = qc_recorded_new(check, error)))
        return false;
    Measurement run = {check, folder, outputs, recorded, .late_replays = late_replays};
    if (!measure_all(&run, error) || (recorded && !qc_recorded_finish(recorded, error)))
        return false;
    *constant_outputs = qc_outputs_are_constant(outputs);
    return true;
}
