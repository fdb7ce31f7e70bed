/* Runs the subject over one batch, judging each recorded tensor as its step comes up. */
#include "harness/ladder/bounds/probe.h"
#include "harness/ladder/recorded/taps.h"
#include "harness/ladder/rungs/kernel.h"

static void clear_tap(void *pointer) {
    QcTap *tap = pointer;
    qc_tensor_unref(tap->raw);
    g_clear_pointer(&tap->steps, g_array_unref);
    g_clear_pointer(&tap->witnesses, g_array_unref);
    qc_departure_clear(&tap->failure);
    qc_error_stats_clear(&tap->recorded);
    qc_error_stats_clear(&tap->exact);
}

QcRecorded *qc_recorded_new(QcCheck *check, GError **error) {
    g_autoptr(QcRecorded) recorded = g_new0(QcRecorded, 1);
    recorded->check = check;
    recorded->comparable_steps = G_MAXINT;
    const QcFormat *declared = qc_format_named(check->job->suite->precision);
    recorded->precision = declared == QC_WORKING_FORMAT ? NULL : declared;
    recorded->taps = g_array_new(FALSE, FALSE, sizeof(QcTap));
    g_array_set_clear_func(recorded->taps, clear_tap);
    if (!qc_taps_bind(recorded, error))
        return NULL;
    for (guint i = 0; i < recorded->taps->len; i++) {
        int twin = g_array_index(recorded->taps, QcTap, i).twin;
        if (twin != QC_NONE && check->pairing->of_reference[twin] != QC_NONE)
            check->nodes[check->pairing->of_reference[twin]].is_recorded = true;
    }
    for (int n = 0; n < check->n_nodes; n++)
        check->nodes[n].is_recorded |= recorded->tap_of_node[n] != QC_NONE;
    return g_steal_pointer(&recorded);
}

void qc_recorded_free(QcRecorded *recorded) {
    if (!recorded)
        return;
    g_array_unref(recorded->taps);
    qc_plan_free(recorded->plan);
    qc_graph_free(recorded->graph);
    g_free(recorded->tap_of_value);
    g_free(recorded->tap_of_node);
    g_free(recorded->replaced);
    g_free(recorded->is_data);
    g_free(recorded);
}

bool qc_recorded_needs_one_batch(const QcRecorded *recorded) {
    const QcJob *job = recorded->check->job;
    for (int n = 0; n < recorded->graph->n_nodes; n++)
        if (qc_node_is(recorded->graph->nodes[n], "DynamicQuantizeLinear"))
            return true;
    return !qc_recording_splits(job->recording, qc_dataset_count(job->inputs));
}

typedef struct {
    QcRecorded *recorded;
    const QcFrame *floats;
    const QcBatch *batch;
    int64_t number, first;
} Replay;

/* Reads the tap's tensor, and gives it in the form of the computed one. Floats keep their recorded width. */
static QcTensor *read_tap(const Replay *replay, QcTap *tap, const QcTensor *computed, GError **error) {
    const QcJob *job = replay->recorded->check->job;
    const char *place = qc_recording_place(job->recording);
    QcRecordedPart part = {
        replay->number,
        replay->first,
        replay->batch->samples,
        qc_dataset_count(job->inputs),
        computed->shape,
        {computed->dtype, QC_F32, qc_dtype_is_float(computed->dtype) ? QC_F16 : QC_UNDEFINED}};
    g_autoptr(QcTensor) raw = qc_recording_read(job->recording, tap->name, part, error);
    if (!raw)
        return NULL;
    qc_tensor_unref(tap->raw);
    tap->raw = qc_tensor_ref(raw);
    bool lacks_unit_axes = raw->count == computed->count && raw->shape.rank != computed->shape.rank;
    if (!qc_shape_equal(raw->shape, computed->shape) && !lacks_unit_axes) {
        qc_fail(error,
                "%s: '%s' is %s for these samples, and the model computes %s; record it on the same inputs, "
                "in the model's own layout",
                place, tap->name, qc_shape_text(raw->shape).text, qc_shape_text(computed->shape).text);
        return NULL;
    }
    qc_tensor_unref(tap->raw);
    tap->raw = qc_tensor_reshape(raw, computed->shape);
    bool is_real = qc_dtype_is_float(raw->dtype);
    if (is_real && (tap->reading.dtype != QC_UNDEFINED || qc_dtype_is_float(computed->dtype)))
        return tap->reading.dtype != QC_UNDEFINED ? qc_quantize(tap->raw, tap->reading)
                                                  : qc_tensor_ref(tap->raw);
    g_autoptr(QcTensor) converted = qc_tensor_cast(tap->raw, computed->dtype);
    g_autoptr(QcTensor) back = qc_tensor_cast(converted, raw->dtype);
    if (!qc_dtype_is_float(computed->dtype) && qc_tensor_equal(back, tap->raw))
        return g_steal_pointer(&converted);
    qc_fail(error, "%s: '%s' is %s, and the model computes %s; record it in that dtype", place, tap->name,
            qc_format(raw->dtype)->name, qc_format(computed->dtype)->name);
    return NULL;
}

static void add_to_stretch(Replay *replay, QcTap *tap, const QcTensor *actual, const QcFrame *values) {
    const QcTensor *expected = replay->floats->at[tap->twin], *computed = values->at[tap->value];
    QcQparams qparams = qc_written_qparams(replay->recorded->graph, tap->value);
    int axis = tap->node && tap->node->row->channel_axis < expected->shape.rank ? tap->node->row->channel_axis
                                                                                : QC_NONE;
    if (!qc_shape_equal(expected->shape, actual->shape))
        return;
    qc_error_stats_add(&tap->recorded, expected, actual, qparams, axis);
    qc_error_stats_add(&tap->exact, expected, computed, qparams, axis);
    qc_tap_witness(replay->recorded, tap, values, actual);
}

/* A fault that no quirk gives waits for the other batches, as one may be too little to tell its cause. */
static void check_step(Replay *replay, QcTap *tap, const QcKernelCase *subject, const QcFrame *values) {
    g_autoptr(QcFrame) exact = tap->failure.values ? NULL : qc_exact_replay(subject->step, subject->inputs);
    if (exact && !qc_try_kernel(replay->recorded->check, tap->node, subject, exact))
        tap->failure = qc_departure_of(replay->recorded, tap, values, subject->actual);
    if (tap->failure.values)
        qc_tap_witness(replay->recorded, tap, values, subject->actual);
}

/* The share of the recording's distance from its integers that is left without the step's quantizer. */
static double left_without_quantizer(const QcKernelCase *subject, const QcTensor *real,
                                     const QcTensor *rounded) {
    const QcGraph *body = subject->step->body;
    g_autoptr(QcFrame) exact = qc_exact_replay(subject->step, subject->inputs);
    g_autoptr(QcTensor) unrounded = exact ? qc_unrounded(body, exact, body->outputs[subject->output]) : NULL;
    return qc_distance(real, unrounded) / qc_distance(real, rounded);
}

/* A dequantized tensor is judged by its integers, which hides whatever lies outside their range. A runtime
 * may skip a quantizer, but not a ReLU that the range stands for. */
static void check_beyond_range(const Replay *replay, const QcTap *tap, const QcKernelCase *subject) {
    if (!qc_dtype_is_float(tap->raw->dtype) || tap->reading.dtype == QC_UNDEFINED || tap->twin == QC_NONE ||
        !tap->node || qc_rung_is_broken(tap->node, QC_RUNG_KERNEL))
        return;
    double low = qc_qparams_low(tap->reading), high = qc_qparams_high(tap->reading),
           step = tap->reading.scale;
    g_autoptr(QcTensor) real = qc_tensor_cast(tap->raw, QC_F64);
    g_autoptr(QcTensor) inside = qc_clamp(real, low - step, high + step);
    if (qc_distance(real, inside) == 0)
        return;
    g_autoptr(QcTensor) expected = qc_tensor_cast(replay->floats->at[tap->twin], QC_F64);
    g_autoptr(QcTensor) rounded = qc_dequantize(subject->actual, tap->reading, QC_F64);
    double signal = qc_energy(expected), as_recorded = qc_distance(real, expected),
           as_integers = qc_distance(rounded, expected);
    if (!(as_recorded > 2 * as_integers))
        return;
    double left = left_without_quantizer(subject, real, rounded);
    bool drops_relu = low == 0 && left < replay->recorded->check->policy[QC_LEFT_SHARE].value;
    QcObservation *seen =
        qc_report(replay->recorded->check, tap->node, drops_relu ? &QC_ACTIVATION_CHANGED : &QC_UNEXPLAINED,
                  "the recorded '%s' has values outside its range, %.4g to %.4g", tap->name, low, high);
    qc_stage(seen, QC_RUNG_KERNEL);
    qc_detail(seen, "it has %.1f dB against the float run, and %.1f dB once it is quantized",
              qc_sqnr_db(signal, as_recorded), qc_sqnr_db(signal, as_integers));
    if (drops_relu)
        qc_detail(seen, "that range stands for a ReLU; a replay without it removes %.1f%% of the difference",
                  100 * (1 - left));
    qc_help(seen, "a runtime that drops this quantizer must still clamp to its range");
    qc_rung_ends(tap->node, QC_RUNG_KERNEL, QC_RUNG_BROKEN);
}

/* A window that is misread may give another shape. Nothing after it can be compared then. */
static bool explains_shape(const Replay *replay, QcTap *tap, const QcFrame *values) {
    const QcTensor *raw = tap->raw, *computed = values->at[tap->value];
    if (!raw || raw->shape.rank != computed->shape.rank || raw->count == 0 || computed->count == 0 ||
        qc_shape_equal(raw->shape, computed->shape) || raw->shape.dims[0] != computed->shape.dims[0])
        return false;
    g_autoptr(QcTensor) actual = qc_dtype_is_float(raw->dtype) && tap->reading.dtype != QC_UNDEFINED
                                     ? qc_quantize(raw, tap->reading)
                                     : qc_tensor_ref(raw);
    g_clear_pointer(&tap->witnesses, g_array_unref);
    qc_tap_witness(replay->recorded, tap, values, actual);
    bool explained = qc_judge_shape(replay->recorded, tap);
    g_clear_pointer(&tap->witnesses, g_array_unref);
    return explained;
}

static bool visit(int index, QcFrame *values, void *data, GError **error) {
    Replay *replay = data;
    QcRecorded *recorded = replay->recorded;
    const QcStep *step = &recorded->plan->steps[index];
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    for (int i = 0; i < step->body->n_outputs; i++) {
        int value = step->outputs[i];
        if (recorded->tap_of_value[value] == QC_NONE)
            continue;
        QcTap *tap = &g_array_index(recorded->taps, QcTap, recorded->tap_of_value[value]);
        const QcTensor *computed = values->at[value];
        g_clear_pointer(&tap->raw, qc_tensor_unref);
        if (index >= recorded->comparable_steps)
            continue;
        g_autoptr(QcTensor) actual = read_tap(replay, tap, computed, error);
        if (!actual) {
            if (!explains_shape(replay, tap, values))
                return false;
            g_clear_error(error);
            g_clear_pointer(&tap->raw, qc_tensor_unref);
            recorded->comparable_steps = index;
            continue;
        }
        QcKernelCase subject = {step, inputs, i, actual, .recorded = true};
        if (tap->depth > 0 && tap->twin != QC_NONE)
            add_to_stretch(replay, tap, actual, values);
        else if (tap->depth == 0 && !qc_tensor_equal(actual, computed))
            check_step(replay, tap, &subject, values);
        check_beyond_range(replay, tap, &subject);
        if (recorded->replaced[value])
            qc_frame_take(values, value, qc_tensor_cast(actual, computed->dtype));
    }
    return true;
}

static bool check_inputs(const Replay *replay, const QcFrame *inputs, GError **error) {
    const QcRecorded *recorded = replay->recorded;
    for (int i = 0; i < inputs->count; i++) {
        int index = recorded->tap_of_value[recorded->graph->inputs[i]];
        if (index == QC_NONE)
            continue;
        QcTap *tap = &g_array_index(recorded->taps, QcTap, index);
        g_autoptr(QcTensor) actual = read_tap(replay, tap, inputs->at[i], error);
        if (!actual)
            return false;
        g_autoptr(QcTensor) ours = qc_tensor_cast(inputs->at[i], QC_F64);
        g_autoptr(QcTensor) theirs = qc_tensor_cast(actual, QC_F64);
        if (qc_distance(ours, theirs) > pow(qc_format(QC_BF16)->epsilon / 2, 2) * qc_energy(ours))
            return qc_fail(error,
                           "%s: its input '%s' is not what --inputs gives; pass the same samples, "
                           "preprocessed in the same way",
                           qc_recording_place(recorded->check->job->recording), tap->name);
    }
    return true;
}

bool qc_recorded_check(QcRecorded *recorded, const QcFrame *inputs, const QcFrame *floats,
                       const QcBatch *batch, int64_t number, int64_t first, GError **error) {
    Replay replay = {recorded, floats, batch, number, first};
    g_autoptr(QcFrame) values =
        check_inputs(&replay, inputs, error)
            ? qc_plan_run(recorded->plan, inputs->at, (QcRunOptions){true, visit, &replay}, error)
            : NULL;
    return values != NULL;
}

const QcTensor *qc_recorded_tensor(const QcRecorded *recorded, const QcNodeCheck *node, QcQparams *qparams) {
    int index = recorded->tap_of_node[node->segment->index];
    const QcTap *tap = index == QC_NONE ? NULL : &g_array_index(recorded->taps, QcTap, index);
    if (!tap || !tap->raw)
        return NULL;
    *qparams = qc_dtype_is_float(tap->raw->dtype) ? QC_UNQUANTIZED : tap->reading;
    return tap->raw;
}

/* A recording of the float model is never further from float than the candidate is, and so could not fail. */
static bool check_outputs(const QcRecorded *recorded, GError **error) {
    const double FLOAT_ROUNDING_DB = 90, QUANTIZED_DB = 50;
    const QcCheck *check = recorded->check;
    const QcGraph *graph = check->pipeline->reference;
    for (int i = 0; i < graph->n_outputs; i++) {
        const char *name = graph->values[graph->outputs[i]]->name;
        const QcNodeCheck *node = qc_check_node_of(check, name);
        if (!node)
            continue;
        if (recorded->tap_of_node[node->segment->index] == QC_NONE)
            g_ptr_array_add(
                check->result->notes,
                g_strdup_printf(
                    "the output '%s' is not recorded, so its figures are of exact arithmetic, and "
                    "the runtime is checked only as far as the recording goes",
                    name));
        else if (node->row->recorded.count > 0 &&
                 qc_error_stats_sqnr_db(&node->row->recorded) > FLOAT_ROUNDING_DB &&
                 qc_error_stats_sqnr_db(&node->row->cumulative) < QUANTIZED_DB)
            return qc_fail(
                error,
                "%s: '%s' is what the float model gives, with no trace of quantization; record the candidate",
                qc_recording_place(check->job->recording), name);
    }
    return true;
}

bool qc_recorded_finish(QcRecorded *recorded, GError **error) {
    if (!check_outputs(recorded, error))
        return false;
    int strict = 0, stretches = 0, unused = 0;
    for (guint i = 0; i < recorded->taps->len; i++) {
        const QcTap *tap = &g_array_index(recorded->taps, QcTap, i);
        if (!qc_graph_producer(recorded->graph, tap->value))
            continue;
        bool compared = recorded->replaced[tap->value] &&
                        qc_plan_writer(recorded->plan, tap->value) <= recorded->comparable_steps;
        strict += compared && tap->depth == 0;
        stretches += compared && tap->depth > 0;
        unused += !compared;
    }
    qc_judge_taps(recorded);
    if (strict + stretches == 0)
        return qc_fail(
            error,
            "%s: none of its tensors has a twin in the float model to be judged by; record the outputs too",
            qc_recording_place(recorded->check->job->recording));
    g_ptr_array_add(recorded->check->result->notes,
                    g_strdup_printf("recorded tensors: %d judged element by element, %d over a longer "
                                    "stretch, where only a clear loss shows, and %d not at all",
                                    strict, stretches, unused));
    return true;
}
