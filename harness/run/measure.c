/* Each batch goes through the reference, whose tensors are all kept; through the subject end to end, so that
 * error accumulates; and through each segment of the subject alone, fed the reference's tensors. Then a
 * few samples, chosen by what they showed, go down the ladder. */
#include "harness/run/measure.h"

#include <math.h>

#include "harness/ladder.h"
#include "harness/ladder/recorded.h"
#include "harness/run/chooser.h"
#include "harness/run/decode.h"
#include "harness/run/leaves.h"
#include "harness/run/outputs.h"
#include "reference/kernels/base/eval.h"
#include "reports/render/terminal.h"

enum {
    MIN_REPLAYED = 2,
    REPLAYED_IF_SMALL = 8,
    SMALL_MODEL_PARAMETERS = 1000000,

};

typedef struct {
    QcCheck *check;
    QcRunFolder *folder;
    QcOutputs *outputs;
    QcRecorded *recorded;
    QcPartSums *sums;
    QcBench *bench;
    QcChooser *chooser;
    QcDeployment *deployment;

    QcBatch batch;
    int64_t number, first;
    bool logged;
    int64_t step;                      /* of decoding; 0 for the given tokens */
    int64_t earlier;                   /* the tokens of the steps before it */
    QcFrame *own_outputs, *own_inputs; /* the subject's, while it decodes */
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

/* What counts of a tensor of the reference's value. Padding becomes NaN, which statistics leave out where
 * both sides have it; integers are dequantized for that. */
static QcTensor *counted(const Measurement *run, int value, const QcTensor *tensor, QcQparams qparams) {
    const QcPadding *padding = &run->check->padding;
    g_autoptr(QcTensor) real = !padding->any || qc_dtype_is_float(tensor->dtype) ? qc_tensor_ref(tensor)
                               : qparams.dtype == QC_UNDEFINED ? qc_tensor_cast(tensor, QC_F64)
                                                               : qc_dequantize(tensor, qparams, QC_F64);
    g_autoptr(QcTensor) filled = qc_padding_fill(padding, value, real, NAN);
    return qc_batch_trim(&run->batch, filled);
}

static void add_range(const Measurement *run, QcRangeStats *range, int value, QcQparams qparams) {
    g_autoptr(QcTensor) tensor = counted(run, value, run->floats->at[value], QC_UNQUANTIZED);
    double nans = range->nans;
    qc_range_stats_add(range, tensor, qparams);
    if (!run->check->padding.any)
        return;
    g_autoptr(QcTensor) zeroed = qc_padding_fill(&run->check->padding, value, run->floats->at[value], 0);
    g_autoptr(QcTensor) trimmed = qc_batch_trim(&run->batch, zeroed);
    QcRangeStats own = {0}; /* the NaNs that are no padding */
    qc_range_stats_add(&own, trimmed, QC_UNQUANTIZED);
    range->nans = nans + own.nans;
}

/* A key that both sides hide counts no more than padding does, whatever number each hides it with. */
static void leave_out_hidden_keys(QcTensor **ours, QcTensor **theirs) {
    g_autoptr(QcTensor) a = qc_scores_with_keys_hidden(*ours), b = qc_scores_with_keys_hidden(*theirs);
    for (size_t i = 0; i < a->count; i++) {
        double *first = (double *)a->data + i, *second = (double *)b->data + i;
        if (*first != *second && (*first == -INFINITY || *second == -INFINITY)) {
            *first = qc_tensor_get(*ours, i);
            *second = qc_tensor_get(*theirs, i);
        }
    }
    qc_tensor_unref(*ours);
    qc_tensor_unref(*theirs);
    *ours = g_steal_pointer(&a);
    *theirs = g_steal_pointer(&b);
}

/* Shapes that differ are the ladder's to report. */
static void compare(const Measurement *run, const QcNodeCheck *node, QcErrorStats *stats,
                    const QcTensor *actual, QcQparams qparams) {
    const QcTensor *expected = run->floats->at[node->segment->reference_value];
    if (!qc_shape_equal(expected->shape, actual->shape))
        return;
    int value = node->segment->reference_value;
    g_autoptr(QcTensor) ours = counted(run, value, expected, QC_UNQUANTIZED);
    g_autoptr(QcTensor) theirs = counted(run, value, actual, qparams);
    qparams = run->check->padding.any ? QC_UNQUANTIZED : qparams;
    if (run->check->roles[value].is_scores && node->segment->view.qparams.dtype == QC_UNDEFINED)
        leave_out_hidden_keys(&ours, &theirs);
    int axis = node->row->channel_axis < ours->shape.rank ? node->row->channel_axis : QC_NONE;
    double spoilt = stats->non_finite, noise = qc_error_stats_add(stats, ours, theirs, qparams, axis);
    if (stats == &node->row->shadow)
        qc_chooser_see_error(run->chooser, node->segment->index, ours, theirs, qparams,
                             stats->non_finite > spoilt ? INFINITY : noise);
}

static bool measure_inputs(const Measurement *run, GError **error) {
    const QcGraph *graph = run->check->pipeline->reference;
    QcResult *result = run->check->result;
    for (int i = 0; i < graph->n_inputs; i++) {
        g_autoptr(QcTensor) input = qc_batch_trim(&run->batch, run->batch.inputs->at[i]);
        const char *name = graph->values[graph->inputs[i]]->name;
        if (run->number == 0) {
            QcInputResult *row = qc_result_add_input(result, name);
            row->is_cache = qc_dataset_is_cache(run->check->job->inputs, i);
            row->picture = row->is_cache ? NULL : qc_input_picture(input);
        }
        qc_range_stats_add(&((QcInputResult *)result->inputs->pdata[i])->range, input, QC_UNQUANTIZED);
        if (run->logged && !qc_run_folder_log_input(run->folder, name, run->number, input, error))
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

static bool visit_quantized(int index, QcFrame *values, void *data, GError **error) {
    Measurement *run = data;
    const QcStep *step = &run->check->pipeline->plan->steps[index];
    bool suspect = false;
    for (int i = 0; i < step->body->n_outputs; i++) {
        QcNodeCheck *node = qc_check_writer_of(run->check, step->outputs[i]);
        if (!node || node->segment->subject_value != step->outputs[i])
            continue;
        double worst_before = node->row->cumulative.max_abs_error;
        g_autoptr(QcTensor) actual = qc_view_align(&node->segment->view, values->at[step->outputs[i]]);
        compare(run, node, &node->row->cumulative, actual, node->segment->view.qparams);
        /* Accumulated error can push a value past a range that the shadow run stays within. */
        suspect |= leapt(node, &node->row->cumulative, worst_before);
        if (!log_tensor(run, node, "quantized", actual, node->segment->view.qparams, error))
            return false;
    }
    return qc_saturation_watch(run->check, index, values, true, suspect, error);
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

/* Leaves the segment's values in run->shadow, and gives its output; or NULL with the problem. */
static QcTensor *run_shadow(Measurement *run, const QcSegment *segment, GError **problem) {
    feed_segment(run, segment);
    for (guint i = 0; i < segment->steps->len; i++)
        if (!qc_step_run(&run->check->pipeline->plan->steps[g_array_index(segment->steps, int, i)],
                         run->shadow, problem))
            return NULL;
    const QcTensor *constant = qc_graph_constant(run->check->pipeline->lowered, segment->subject_value);
    return qc_view_align(&segment->view, constant ? constant : run->shadow->at[segment->subject_value]);
}

static bool shadow_node(Measurement *run, QcNodeCheck *node, GError **error) {
    const QcSegment *segment = node->segment;
    const QcTensor *expected = run->floats->at[segment->reference_value];
    GError *problem = NULL;
    g_autoptr(QcTensor) actual = run_shadow(run, segment, &problem);
    if (!actual)
        return note_breakdown(run->check, problem, error);
    add_range(run, &node->row->range, segment->reference_value, segment->view.qparams);
    double worst_before = node->row->shadow.max_abs_error;
    compare(run, node, &node->row->shadow, actual, segment->view.qparams);
    for (guint i = 0; i < segment->steps->len; i++)
        if (!qc_saturation_watch(run->check, g_array_index(segment->steps, int, i), run->shadow, false,
                                 leapt(node, &node->row->shadow, worst_before), error))
            return false;
    return log_tensor(run, node, "float", expected, QC_UNQUANTIZED, error) &&
           log_tensor(run, node, "shadow", actual, segment->view.qparams, error);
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
    g_autoptr(QcFrame) deployed = NULL;
    if (run->deployment &&
        !qc_deployment_run(run->deployment, &run->batch, run->first, &deployed, NULL, error))
        return false;
    g_auto(QcTargets) targets =
        qc_targets_of(run->bench->gauge, run->floats, run->batch.samples, run->batch.rows);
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
        const QcTensor *expected = run->floats->at[graph->outputs[i]];
        const QcErrorStats *stats = &((const QcOutputResult *)run->check->result->outputs->pdata[i])->error;
        double noise_before = stats->noise;
        g_autoptr(QcTensor) real =
            qparams.dtype == QC_UNDEFINED ? qc_tensor_ref(actual) : qc_dequantize(actual, qparams, QC_F64);
        g_autoptr(QcTensor) ours = counted(run, graph->outputs[i], expected, QC_UNQUANTIZED);
        g_autoptr(QcTensor) theirs = counted(run, graph->outputs[i], real, QC_UNQUANTIZED);
        if (run->own_outputs)
            qc_frame_take(run->own_outputs, i, qc_tensor_ref(real));
        if (!qc_outputs_add(run->outputs, i, ours, theirs, node ? node->row->channel_axis : QC_NONE,
                            &run->batch, run->first, error))
            return false;
        if (qc_padding_has_positions(&run->check->padding, graph->outputs[i], expected->shape))
            qc_outputs_add_positions(run->outputs, i, ours, theirs, &run->check->padding, run->earlier);
        qc_gauge_add(run->bench->gauge, &targets, i, real, run->sums);
        qc_chooser_see_error(run->chooser, QC_NONE, ours, theirs, QC_UNQUANTIZED,
                             stats->noise - noise_before);
    }
    return true;
}

/* Takes the batch's inputs through the reference. */
static bool begin_batch(Measurement *run, GError **error) {
    const QcPipeline *pipeline = run->check->pipeline;
    run->floats =
        qc_plan_run(pipeline->reference_plan, run->batch.inputs->at, (QcRunOptions){.keep_all = true}, error);
    run->fed = qc_frame_new(pipeline->lowered->n_values);
    run->shadow = qc_frame_new(pipeline->lowered->n_values);
    if (run->floats)
        run->check->padding = qc_padding_of(&run->bench->gauge->sequences, run->floats);
    return run->floats != NULL;
}

static void end_batch(Measurement *run) {
    QcFrame **frames[] = {&run->floats,       &run->fed,        &run->shadow,
                          &run->batch.inputs, &run->own_inputs, &run->check->own};
    for (size_t i = 0; i < G_N_ELEMENTS(frames); i++)
        g_clear_pointer(frames[i], qc_frame_free);
    qc_padding_clear(&run->check->padding);
}

/* Ends this step of decoding, and takes the next through the reference. */
static bool begin_step(Measurement *run, GError **error) {
    QcFrame *inputs = qc_decode_inputs(run->bench->gauge, run->floats, NULL, error);
    QcFrame *own = inputs && run->own_outputs
                       ? qc_decode_inputs(run->bench->gauge, run->floats, run->own_outputs, NULL)
                       : NULL;
    run->earlier += run->check->padding.length;
    end_batch(run);
    run->batch.inputs = inputs;
    run->own_inputs = own;
    if (inputs && begin_batch(run, error))
        return true;
    g_prefix_error(error, "while decoding: ");
    return false;
}

static bool measure_batch(Measurement *run, GError **error) {
    QcCheck *check = run->check;
    const QcPipeline *pipeline = check->pipeline;
    const QcFrame *floats = run->floats;
    if (run->step == 0 && !measure_inputs(run, error))
        return false;
    if (run->step == 0)
        qc_chooser_see_batch(run->chooser, &run->batch);
    check->masked |= check->padding.real != NULL;
    check->padded |= check->padding.any;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (run->number == 0 && run->step == 0)
            qc_check_describe(check, node, floats, run->batch.rows);
        if (!shadow_node(run, node, error))
            return false;
        clear_segment(run, node->segment);
    }
    if (!qc_leaves_shadow(check, floats, &run->batch, run->logged ? run->folder : NULL, run->number, error))
        return false;
    g_autoptr(QcFrame) own = run->own_inputs ? qc_graph_bind(pipeline->reference, run->own_inputs->at) : NULL;
    g_autoptr(QcFrame) inputs = qc_subject_inputs(check, own ? own : floats);
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcFrame) quantized = qc_plan_run(
        pipeline->plan, inputs->at, (QcRunOptions){.visit = visit_quantized, .data = run}, &problem);
    if (!quantized)
        return note_breakdown(check, g_steal_pointer(&problem), error);
    return (!run->recorded || measure_recording(run, inputs, error)) &&
           measure_outputs(run, quantized, error);
}

/* The given tokens, and then each step of decoding. Only the former are logged. */
static bool measure_steps(Measurement *run, GError **error) {
    const QcCheck *check = run->check;
    int64_t steps = check->job->suite->decode;
    bool logged = run->logged;
    g_autoptr(QcFrame) outputs = steps ? qc_frame_new(check->pipeline->reference->n_outputs) : NULL;
    run->own_outputs = outputs;
    run->step = 0;
    bool measured = measure_batch(run, error);
    for (run->logged = false; measured && run->step++ < steps;)
        measured = begin_step(run, error) && measure_batch(run, error);
    run->logged = logged;
    run->own_outputs = NULL;
    return measured;
}

static int64_t samples_to_replay(const QcGraph *graph) {
    size_t parameters = 0;
    for (int value = 0; value < graph->n_values; value++)
        parameters += graph->values[value]->constant ? graph->values[value]->constant->count : 0;
    return parameters < SMALL_MODEL_PARAMETERS ? REPLAYED_IF_SMALL : MIN_REPLAYED;
}

/* A scale that is computed from a whole batch would make each sample's figures depend on its neighbours. And
 * samples of different lengths decode best apart. */
bool qc_measure_batch_size(const QcCheck *check, int64_t *size, GError **error) {
    const QcGraph *graph = check->pipeline->lowered;
    *size = check->job->suite->batch ? check->job->suite->batch : check->job->suite->decode > 0;
    for (int n = 0; *size == 0 && n < graph->n_nodes; n++)
        *size = qc_node_has(graph->nodes[n], QC_OP_QUANTIZE) && graph->nodes[n]->n_outputs > 1;
    check->result->batch_size = *size;
    if (*size > 0)
        return true;
    return qc_batch_size(check->job->inputs, size, error);
}

static bool measure_all(Measurement *run, int64_t size, GError **error) {
    QcDataset *data = run->check->job->inputs;
    QcResult *result = run->check->result;
    int64_t total = result->samples = qc_dataset_count(data),
            keep = run->folder ? run->check->job->suite->keep : 0;
    const QcJob *job = run->check->job;
    bool at_once = run->recorded && qc_recorded_needs_one_batch(run->recorded) &&
                   !(job->suite->batch && qc_recording_splits(job->recording, total));
    result->decode_steps = job->suite->decode;
    for (; run->first < total; run->first += run->batch.samples, run->number++) {
        run->logged = run->first < keep;
        run->earlier = 0;
        int64_t wanted = MIN(size, run->logged && !job->suite->batch ? keep - run->first : size);
        bool measured = qc_dataset_read(data, run->first, at_once ? total : wanted, &run->batch, error) &&
                        begin_batch(run, error) && measure_steps(run, error);
        end_batch(run);
        if (!measured)
            return false;
        if (run->number == 0 && result->batch_size) /* the model, the files or a recording may fix another */
            result->batch_size = run->batch.rows;
        result->samples_kept += run->logged ? run->batch.samples : 0;
        qc_progress_show("checking", run->first + run->batch.samples, total);
    }
    return true;
}

/* At every node; or, for an `odd` sample, at those whose error stands out on it. */
static void descend(Measurement *run, int64_t odd) {
    QcCheck *check = run->check;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (odd != QC_NONE && qc_chooser_odd_for(run->chooser, node->segment->index) != odd)
            continue;
        g_autoptr(QcTensor) actual = run_shadow(run, node->segment, NULL);
        qc_ladder_descend(check, node, run->floats, actual ? run->shadow : NULL, actual);
        clear_segment(run, node->segment);
    }
}

/* Of the steps of decoding, the last has the longest cache. */
static bool replay_batch(Measurement *run, int64_t odd, GError **error) {
    int64_t steps = run->check->job->suite->decode;
    descend(run, odd);
    if (odd == QC_NONE) {
        qc_bench_add(run->bench, run->floats, &run->batch);
        run->check->result->samples_replayed += run->batch.samples;
    }
    for (int64_t step = 0; step < steps; step++)
        if (!begin_step(run, error))
            return false;
    if (steps > 0)
        descend(run, odd);
    return true;
}

static bool replay(Measurement *run, const GArray *chosen, int64_t size, bool odd, GError **error) {
    for (int64_t done = 0; done < chosen->len; done += run->batch.samples) {
        const int64_t *next = &g_array_index(chosen, int64_t, done);
        bool ready = qc_dataset_gather(run->check->job->inputs, next, MIN(size, chosen->len - done),
                                       &run->batch, error) &&
                     begin_batch(run, error) && replay_batch(run, odd ? *next : QC_NONE, error);
        end_batch(run);
        if (!ready)
            return false;
    }
    return true;
}

bool qc_measure(QcCheck *check, QcDeployment *deployment, QcRunFolder *folder, QcPartSums *sums,
                QcBench *bench, bool *constant_outputs, GError **error) {
    g_autoptr(QcOutputs) outputs = qc_outputs_new(check->job, check->pipeline->reference, check->result);
    g_autoptr(QcChooser) chooser = qc_chooser_new(check->n_nodes);
    g_autoptr(QcRecorded) recorded = NULL;
    g_autoptr(QcSaturationWatch) saturation = qc_saturation_watch_new(check->pipeline->plan);
    check->saturation = saturation;
    int64_t size = 0, usual_size = 0;
    if ((check->job->recording && !(recorded = qc_recorded_new(check, error))) ||
        !qc_measure_batch_size(check, &size, error) || !qc_batch_size(check->job->inputs, &usual_size, error))
        return false;
    Measurement run = {check, folder, outputs, recorded, sums, bench, chooser, deployment};
    if (!measure_all(&run, size, error))
        return false;
    *constant_outputs = qc_outputs_are_constant(outputs);
    int count = (int)CLAMP(usual_size, MIN_REPLAYED, samples_to_replay(check->pipeline->source));
    g_autoptr(GArray) common = qc_chooser_common(chooser, count);
    g_autoptr(GArray) odd = qc_chooser_odd(chooser, common, count);
    return replay(&run, common, size, false, error) && replay(&run, odd, 1, true, error) &&
           (!recorded || qc_recorded_finish(recorded, error));
}
