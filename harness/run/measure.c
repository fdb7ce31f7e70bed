/* Each batch goes through the subject end to end, so that error accumulates. As each of its tensors comes up,
 * the reference is taken as far as its twin, and that segment of the subject runs alone, fed the reference's
 * tensors. */
#include "harness/run/measure.h"

#include <math.h>
#include <string.h>

#include "harness/ladder.h"
#include "harness/ladder/recorded.h"
#include "harness/run/exported.h"
#include "harness/run/leaves.h"
#include "harness/run/outputs.h"
#include "harness/run/pass.h"
#include "harness/run/replay.h"
#include "harness/run/room.h"
#include "reference/kernels/base/eval.h"
#include "reports/render/terminal.h"

/* Of a batch's largest tensor. More would only fall out of the caches. */
static const double BATCH_ELEMENTS = 4e6;

typedef struct {
    QcPass pass;
    QcCheck *check;
    const QcKeeper *keeper;
    QcOutputs *outputs;
    QcRecorded *recorded;
    QcPartSums *sums;
    QcChooser *chooser;
    QcDeployment *deployment;
    QcErrorStats *exported; /* by output; NULL unless the job has `expected` */

    QcBench *bench;
    QcLandmarks *landmarks; /* of this batch; or NULL */

    int64_t number, first;
    bool logged, one_at_a_time;
    int64_t step;   /* of decoding; 0 for the given tokens */
    bool *shadowed; /* by node, in this batch */
    int n_shadowed;
    GError *failure; /* of anything but the subject's own kernels */
} Measurement;

static bool log_tensor(const Measurement *run, const QcNodeCheck *node, const char *lane,
                       const QcTensor *tensor, QcQparams qparams, GError **error) {
    return !run->logged ||
           qc_keeper_log(run->keeper, node, lane, &run->pass.batch, run->number, tensor, qparams, error);
}

static const QcTensor *expected_of(const Measurement *run, const QcNodeCheck *node) {
    return qc_tape_values(run->check->tape)->at[node->segment->reference_value];
}

/* What counts of an output. Padding becomes NaN, which statistics leave out where both sides have it. */
static QcTensor *counted(const Measurement *run, int value, const QcTensor *tensor) {
    const QcPadding *padding = &run->check->padding;
    g_autoptr(QcTensor) real = !padding->any || qc_dtype_is_float(tensor->dtype)
                                   ? qc_tensor_ref(tensor)
                                   : qc_tensor_cast(tensor, QC_F64);
    g_autoptr(QcTensor) filled = qc_padding_fill(padding, value, real, NAN);
    return qc_batch_trim(&run->pass.batch, filled);
}

static void add_range(const Measurement *run, const QcNodeCheck *node) {
    const QcTensor *expected = expected_of(run, node);
    g_autoptr(GArray) real =
        qc_padding_spans(&run->check->padding, node->segment->reference_value, expected->shape);
    g_autoptr(QcTensor) trimmed = qc_batch_trim(&run->pass.batch, expected);
    qc_range_stats_add_within(&node->row->range, trimmed, node->segment->view.qparams, real);
}

/* Shapes that differ are the ladder's to report. A key that both sides hide counts no more than padding does,
 * whatever number each hides it with. */
static void compare(const Measurement *run, const QcNodeCheck *node, QcErrorStats *stats,
                    const QcTensor *actual, QcQparams qparams) {
    const QcTensor *expected = expected_of(run, node);
    if (!qc_shape_equal(expected->shape, actual->shape))
        return;
    int value = node->segment->reference_value;
    g_autoptr(QcTensor) ours = qc_batch_trim(&run->pass.batch, expected);
    g_autoptr(QcTensor) theirs = qc_batch_trim(&run->pass.batch, actual);
    g_autoptr(GArray) real = qc_padding_spans(&run->check->padding, value, expected->shape);
    g_autoptr(GArray) seen =
        run->check->roles[value].is_scores && node->segment->view.qparams.dtype == QC_UNDEFINED
            ? qc_spans_of_seen_keys(ours, theirs, &node->row->range, real)
            : NULL;
    int axis = node->row->channel_axis < ours->shape.rank ? node->row->channel_axis : QC_NONE;
    double spoilt = stats->non_finite,
           noise = qc_error_stats_add_within(stats, ours, theirs, qparams, axis, seen ? seen : real);
    if (stats == &node->row->shadow)
        qc_chooser_see_error(run->chooser, node->segment->index, ours, theirs, qparams, seen ? seen : real,
                             stats->non_finite > spoilt ? INFINITY : noise);
}

static bool measure_inputs(const Measurement *run, GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    QcResult *result = run->check->result;
    for (int i = 0; i < graph->n_inputs; i++) {
        g_autoptr(QcTensor) input = qc_batch_trim(&run->pass.batch, run->pass.batch.inputs->at[i]);
        const char *name = graph->values[graph->inputs[i]]->name;
        if (run->number == 0) {
            QcInputResult *row = qc_result_add_input(result, name);
            row->is_cache = qc_dataset_is_cache(run->check->job->inputs, i);
            row->picture = row->is_cache ? NULL : qc_input_picture(input);
        }
        qc_range_stats_add(&((QcInputResult *)result->inputs->pdata[i])->range, input, QC_UNQUANTIZED);
        if (run->logged && !qc_run_folder_log_input(run->keeper->folder, name, run->number, input, error))
            return false;
    }
    return true;
}

/* A new worst error of half the range, as a wrap gives. */
static bool leapt(const QcNodeCheck *node, const QcErrorStats *stats, double worst_before) {
    QcQparams qparams = node->segment->view.qparams;
    return qparams.dtype != QC_UNDEFINED && stats->max_abs_error > worst_before &&
           stats->max_abs_error > (qc_qparams_high(qparams) - qc_qparams_low(qparams)) / 2;
}

/* That a candidate cannot run is a finding. Takes the problem, and passes on any other. */
static bool note_breakdown(QcCheck *check, GError *problem, GError **error) {
    if (!check->job->candidate || !problem || problem->code != QC_ERROR_INVALID) {
        g_propagate_error(error, problem);
        return false;
    }
    check->breakdown = check->breakdown ? check->breakdown : g_strdup(problem->message);
    g_error_free(problem);
    return true;
}

static bool shadow_node(Measurement *run, QcNodeCheck *node, GError **error) {
    const QcSegment *segment = node->segment;
    const QcFrame *floats = qc_pass_reach(&run->pass, segment, error);
    if (!floats)
        return false;
    const QcTensor *expected = floats->at[segment->reference_value];
    if (run->number == 0 && run->step == 0)
        qc_check_describe(run->check, node, floats, run->pass.batch.rows);
    GError *problem = NULL;
    g_autoptr(QcTensor) actual =
        segment->unchanged ? qc_tensor_ref(expected) : qc_pass_shadow(&run->pass, segment, floats, &problem);
    if (!actual)
        return note_breakdown(run->check, problem, error);
    add_range(run, node);
    double worst_before = node->row->shadow.max_abs_error;
    if (!segment->unchanged)
        compare(run, node, &node->row->shadow, actual, segment->view.qparams);
    for (guint i = 0; !segment->unchanged && i < segment->steps->len; i++)
        if (!qc_saturation_watch(run->check, g_array_index(segment->steps, int, i), run->pass.shadow, false,
                                 leapt(node, &node->row->shadow, worst_before), error))
            return false;
    return log_tensor(run, node, "float", expected, QC_UNQUANTIZED, error) &&
           log_tensor(run, node, "shadow", actual, segment->view.qparams, error);
}

static void leave_node(Measurement *run, const QcNodeCheck *node) {
    int64_t nodes = run->check->n_nodes, steps = run->check->job->suite->decode + 1,
            samples = run->pass.batch.samples;
    qc_pass_leave(&run->pass, node->segment);
    run->shadowed[node->segment->index] = true;
    qc_progress_show("checking",
                     run->first * steps * nodes + samples * (run->step * nodes + ++run->n_shadowed),
                     run->check->result->samples * steps * nodes);
}

/* A row takes the axis of its channels from the rows that it reads, so those come first. */
static bool shadow_inputs(Measurement *run, const QcNodeCheck *node, GError **error) {
    for (char **name = node->row->inputs; *name; name++) {
        QcNodeCheck *input = qc_check_node_of(run->check, *name);
        if (!input || run->shadowed[input->segment->index] ||
            qc_plan_writer(run->check->pipeline->plan, input->segment->subject_value) != QC_NONE)
            continue;
        if (!shadow_node(run, input, error))
            return false;
        leave_node(run, input);
    }
    return true;
}

static bool measure_step(Measurement *run, int index, const QcFrame *values, GError **error) {
    const QcStep *step = &run->check->pipeline->plan->steps[index];
    bool suspect = false;
    for (int i = 0; i < step->body->n_outputs; i++) {
        QcNodeCheck *node = qc_check_writer_of(run->check, step->outputs[i]);
        if (!node || node->segment->subject_value != step->outputs[i])
            continue;
        if (!shadow_inputs(run, node, error) || !shadow_node(run, node, error))
            return false;
        double worst_before = node->row->cumulative.max_abs_error;
        g_autoptr(QcTensor) actual = qc_view_align(&node->segment->view, values->at[step->outputs[i]]);
        compare(run, node, &node->row->cumulative, actual, node->segment->view.qparams);
        if (run->landmarks)
            qc_landmarks_see(run->landmarks, node->segment, expected_of(run, node),
                             values->at[step->outputs[i]]);
        leave_node(run, node);
        /* Accumulated error can push a value past a range that the shadow run stays within. */
        suspect |= leapt(node, &node->row->cumulative, worst_before);
        if (!log_tensor(run, node, "quantized", actual, node->segment->view.qparams, error))
            return false;
    }
    return qc_saturation_watch(run->check, index, values, true, suspect, error);
}

static bool visit_quantized(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    return measure_step(data, index, values, &((Measurement *)data)->failure);
}

static bool measure_recording(Measurement *run, const QcFrame *inputs, const QcFrame *floats,
                              GError **error) {
    if (!qc_recorded_check(run->recorded, inputs, floats, &run->pass.batch, run->number, run->first, error))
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
static bool measure_outputs(Measurement *run, const QcFrame *floats, const QcFrame *quantized,
                            GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    g_autoptr(QcFrame) deployed = NULL;
    if (run->deployment &&
        !qc_deployment_run(run->deployment, &run->pass.batch, run->first, &deployed, NULL, error))
        return false;
    g_auto(QcTargets) targets =
        qc_targets_of(run->pass.gauge, floats, run->pass.batch.samples, run->pass.batch.rows);
    targets.decoded = run->step > 0;
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcNodeCheck *node = qc_check_node_of(run->check, graph->values[graph->outputs[i]]->name);
        int value = run->check->pairing->outputs[i];
        QcQparams qparams = QC_UNQUANTIZED;
        if (deployed && node) {
            compare(run, node, &node->row->recorded, deployed->at[i], qparams);
            if (!log_tensor(run, node, "recorded", deployed->at[i], qparams, error))
                return false;
        }
        const QcTensor *actual = deployed                ? deployed->at[i]
                                 : run->recorded && node ? qc_recorded_tensor(run->recorded, node, &qparams)
                                                         : NULL;
        g_autoptr(QcTensor) computed =
            actual ? NULL : qc_view_align(&run->check->pairing->views[value], quantized->at[value]);
        if (computed) {
            actual = computed;
            qparams = run->check->pairing->views[value].qparams;
        }
        const QcTensor *expected = floats->at[graph->outputs[i]];
        const QcErrorStats *stats = &((const QcOutputResult *)run->check->result->outputs->pdata[i])->error;
        double noise_before = stats->noise;
        g_autoptr(QcTensor) real =
            qparams.dtype == QC_UNDEFINED ? qc_tensor_ref(actual) : qc_dequantize(actual, qparams, QC_F64);
        g_autoptr(QcTensor) ours = counted(run, graph->outputs[i], expected);
        g_autoptr(QcTensor) theirs = counted(run, graph->outputs[i], real);
        if (run->pass.own_outputs)
            qc_frame_take(run->pass.own_outputs, i, qc_tensor_ref(real));
        if (!qc_outputs_add(run->outputs, i, ours, theirs, node ? node->row->channel_axis : QC_NONE,
                            &run->pass.batch, run->first, error))
            return false;
        if (qc_padding_has_positions(&run->check->padding, graph->outputs[i], expected->shape))
            qc_outputs_add_positions(run->outputs, i, ours, theirs, &run->check->padding, run->pass.earlier);
        qc_gauge_add(run->pass.gauge, &targets, i, real, run->sums);
        qc_chooser_see_error(run->chooser, QC_NONE, ours, theirs, QC_UNQUANTIZED, NULL,
                             stats->noise - noise_before);
    }
    return true;
}

static bool measure_export(const Measurement *run, const QcFrame *floats, GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    QcRecordedPart part = {run->number, run->first, run->pass.batch.samples, run->check->result->samples};
    for (int i = 0; run->exported && run->step == 0 && i < graph->n_outputs; i++) {
        g_autoptr(QcTensor) computed = qc_batch_trim(&run->pass.batch, floats->at[graph->outputs[i]]);
        if (!qc_exported_add(run->check, i, computed, part, &run->exported[i], error))
            return false;
    }
    return true;
}

static bool measure_batch(Measurement *run, GError **error) {
    QcCheck *check = run->check;
    const QcPipeline *pipeline = check->pipeline;

    if (run->step == 0 && !measure_inputs(run, error))
        return false;
    if (run->step == 0)
        qc_chooser_see_batch(run->chooser, &run->pass.batch);
    check->masked |= check->padding.real != NULL;
    check->padded |= check->padding.any;
    memset(run->shadowed, 0, check->n_nodes * sizeof(bool));
    run->n_shadowed = 0;
    g_autoptr(QcFrame) own =
        run->pass.own_inputs ? qc_graph_bind(pipeline->reference, run->pass.own_inputs->at) : NULL;
    g_autoptr(QcFrame) inputs = qc_subject_inputs(check, own ? own : qc_tape_values(check->tape));
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcFrame) quantized = qc_plan_run(
        pipeline->plan, inputs->at, (QcRunOptions){.visit = visit_quantized, .data = run}, &problem);
    for (int n = 0; !run->failure && n < check->n_nodes; n++)
        if (!run->shadowed[n] && shadow_node(run, &check->nodes[n], &run->failure))
            leave_node(run, &check->nodes[n]);
    if (run->failure) {
        g_propagate_error(error, g_steal_pointer(&run->failure));
        return false;
    }
    const QcFrame *floats = qc_pass_finish(&run->pass, error);
    if (!floats || !measure_export(run, floats, error) ||
        !qc_leaves_shadow(check, floats, &run->pass.batch, run->logged ? run->keeper->folder : NULL,
                          run->number, error))
        return false;
    if (!quantized)
        return note_breakdown(check, g_steal_pointer(&problem), error);
    return (!run->recorded || measure_recording(run, inputs, floats, error)) &&
           measure_outputs(run, floats, quantized, error);
}

/* A heavy model's trials run on its noisiest sample, unless its first tokens will do. */
static bool may_be_tried(const Measurement *run) {
    const QcJob *job = run->check->job;
    if (!job->workload.is_heavy || !run->one_at_a_time || run->pass.batch.rows != 1 || job->suite->decode > 0)
        return false;
    g_autoptr(QcFrame) brief = qc_first_tokens(run->check->pipeline->reference, run->pass.batch.inputs);
    return !brief;
}

static void keep_landmarks_if_noisiest(Measurement *run) {
    if (!qc_chooser_saw_noisiest(run->chooser))
        return;
    g_clear_pointer(&run->bench->landmarks, qc_landmarks_free);
    run->bench->landmarks = g_steal_pointer(&run->landmarks);
    run->bench->landmarked = run->first;
}

/* The given tokens, and then each step of decoding. Only the former are logged. */
static bool measure_steps(Measurement *run, GError **error) {
    const QcCheck *check = run->check;
    int64_t steps = check->job->suite->decode;
    bool logged = run->logged;
    g_autoptr(QcFrame) outputs = steps ? qc_frame_new(check->pipeline->reference->n_outputs) : NULL;
    run->pass.own_outputs = outputs;
    run->step = 0;
    run->landmarks = may_be_tried(run) ? qc_landmarks_new(check->pipeline->plan) : NULL;
    bool measured = measure_batch(run, error);
    if (measured && check->job->workload.is_heavy)
        keep_landmarks_if_noisiest(run);
    g_clear_pointer(&run->landmarks, qc_landmarks_free);
    for (run->logged = false; measured && run->step++ < steps;)
        measured = qc_pass_decode(&run->pass, 0, error) && measure_batch(run, error);
    run->logged = logged;
    run->pass.own_outputs = NULL;
    return measured;
}

static int64_t given_batch(const QcJob *job) {
    return job->suite->batch || !job->recording
               ? job->suite->batch
               : qc_recording_batch(job->recording, qc_dataset_count(job->inputs));
}

/* A scale that is computed from a whole batch would make each sample's figures depend on its neighbours. And
 * samples of different lengths decode best apart. */
bool qc_measure_batch_size(const QcCheck *check, int64_t *size, GError **error) {
    const QcGraph *graph = check->pipeline->lowered;
    *size = given_batch(check->job) ? given_batch(check->job) : check->job->suite->decode > 0;
    for (int n = 0; *size == 0 && n < graph->n_nodes; n++)
        *size = qc_node_has(graph->nodes[n], QC_OP_QUANTIZE) && graph->nodes[n]->n_outputs > 1;
    check->result->batch_size = *size;
    if (*size > 0)
        return true;
    if (!qc_batch_size(check->job->inputs, size, error))
        return false;
    *size = (int64_t)CLAMP(BATCH_ELEMENTS / (check->job->workload.largest + 1), 1, (double)*size);
    return true;
}

static bool measure_all(Measurement *run, int64_t size, GError **error) {
    QcDataset *data = run->check->job->inputs;
    QcResult *result = run->check->result;
    int64_t total = result->samples = qc_dataset_count(data), keep = run->keeper->samples;
    const QcJob *job = run->check->job;
    bool is_batched = given_batch(job) > 0;
    bool at_once = run->recorded && qc_recorded_needs_one_batch(run->recorded) &&
                   !(is_batched && qc_recording_splits(job->recording, total));
    result->decode_steps = job->suite->decode;
    if (!qc_require_memory(job, at_once ? total : MIN(size, total), error) ||
        (run->keeper->folder && !qc_require_disk(qc_run_folder_path(run->keeper->folder),
                                                 qc_keeper_least_bytes(run->keeper), error)))
        return false;
    for (; run->first < total; run->first += run->pass.batch.samples, run->number++) {
        run->logged = run->first < keep;
        run->pass.earlier = 0;
        int64_t wanted = MIN(size, run->logged && !is_batched ? keep - run->first : size);
        bool measured =
            qc_dataset_read(data, run->first, at_once ? total : wanted, &run->pass.batch, error) &&
            qc_pass_begin(&run->pass, 0, error) && measure_steps(run, error);
        qc_pass_end(&run->pass);
        if (!measured)
            return false;
        if (run->number == 0 && result->batch_size) /* the model, the files or a recording may fix another */
            result->batch_size = run->pass.batch.rows;
        result->samples_kept += run->logged ? run->pass.batch.samples : 0;
    }
    return true;
}

bool qc_measure(QcCheck *check, QcDeployment *deployment, QcRunFolder *folder, QcKeeper *keeper,
                QcPartSums *sums, QcBench *bench, bool *constant_outputs, GError **error) {
    g_autoptr(QcOutputs) outputs = qc_outputs_new(check->job, check->pipeline->reference, check->result);
    g_autoptr(QcChooser) chooser = qc_chooser_new(check->n_nodes);
    g_autoptr(QcRecorded) recorded = NULL;
    g_autoptr(QcSaturationWatch) saturation = qc_saturation_watch_new(check->pipeline->plan);
    check->saturation = saturation;
    int64_t size = 0;
    if ((check->job->recording && !(recorded = qc_recorded_new(check, error))) ||
        !qc_measure_batch_size(check, &size, error))
        return false;
    *keeper = qc_keeper_new(check, folder);
    g_autofree bool *shadowed = g_new(bool, check->n_nodes + 1);
    g_autofree QcErrorStats *exported =
        check->job->expected ? g_new0(QcErrorStats, bench->gauge->graph->n_outputs) : NULL;
    Measurement run = {{check, bench->gauge},
                       check,
                       keeper,
                       outputs,
                       recorded,
                       sums,
                       chooser,
                       deployment,
                       exported,
                       bench,
                       .one_at_a_time = size == 1,
                       .shadowed = shadowed};
    if (!measure_all(&run, size, error))
        return false;
    if (exported)
        qc_exported_report(check, exported);
    *constant_outputs = qc_outputs_are_constant(outputs);
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (node->segment->unchanged)
            node->row->shadow = qc_error_stats_of_reference(&node->row->cumulative);
    return qc_replay_samples(check, chooser, size, bench, error) &&
           (!recorded || qc_recorded_finish(recorded, error));
}
