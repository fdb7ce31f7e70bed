/* Runs a configuration end to end. It goes through the pipeline's own passes, and a range is calibrated only
 * the first time that it comes up. */
#include <math.h>

#include "harness/run/outputs.h"
#include "harness/tools/tune/tuner.h"
#include "quantized/kernels/saturation.h"
#include "reports/render/terminal.h"

static const size_t MAX_KEPT_BYTES = (size_t)256 << 20;

static bool read_samples(QcTuner *tuner, int64_t first, int64_t wanted, QcSamples *samples) {
    const QcPlan *plan = tuner->start->reference_plan;
    *samples = (QcSamples){.first = first};
    if (!qc_dataset_read(tuner->job->inputs, first, wanted, &samples->batch, &tuner->error))
        return false;
    QcRunOptions options = {.keep_all = tuner->sequences.mask != QC_NONE};
    g_autoptr(QcFrame) values = qc_plan_run(plan, samples->batch.inputs->at, options, &tuner->error);
    if (values && options.keep_all)
        samples->padding = qc_padding_of(&tuner->sequences, values);
    samples->outputs = qc_frame_new(tuner->n_outputs);
    for (int i = 0; values && i < tuner->n_outputs; i++)
        samples->outputs->at[i] = qc_tensor_ref(values->at[plan->graph->outputs[i]]);
    return values != NULL;
}

static void clear_samples(void *pointer) {
    QcSamples *samples = pointer;
    qc_frame_free(samples->batch.inputs);
    qc_frame_free(samples->outputs);
    qc_padding_clear(&samples->padding);
}

bool qc_load_tuning_samples(QcTuner *tuner) {
    int64_t size = 0, total = qc_dataset_count(tuner->job->inputs), half = total / 2;
    guint most = isnan(tuner->target->max_top1_drop) ? QC_TUNING_BATCHES : QC_TUNING_BATCHES_FOR_TOP1;
    tuner->samples = g_array_new(FALSE, FALSE, sizeof(QcSamples));
    g_array_set_clear_func(tuner->samples, clear_samples);
    tuner->unseen_outputs = g_ptr_array_new_with_free_func((GDestroyNotify)qc_frame_free);
    if (!qc_batch_size(tuner->job->inputs, &size, &tuner->error) ||
        !qc_sequences_find(tuner->start->reference, tuner->job->suite->mask, &tuner->sequences,
                           &tuner->error))
        return false;
    while (tuner->tuning_samples < half &&
           (tuner->samples->len < most || tuner->tuning_samples < QC_TUNING_SAMPLES)) {
        QcSamples samples;
        int64_t first = tuner->tuning_samples;
        bool read = read_samples(tuner, first, MIN(size, half - first), &samples);
        samples.batch.samples = MIN(samples.batch.samples, half - first); /* a fixed batch may hold more */
        g_array_append_val(tuner->samples, samples);
        tuner->tuning_samples += samples.batch.samples;
        if (!read)
            return false;
    }
    const QcSamples *first = &g_array_index(tuner->samples, QcSamples, 0);
    tuner->classifier = qc_find_classifier(tuner->job, first->outputs, first->batch.rows);
    return true;
}

/* By slot: its scheme and its tensors, or NULL where the operator fixes the range. */
static GPtrArray *slot_keys(const QcObserved *observed) {
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < observed->slots->len; i++) {
        const QcObserver *observer = g_array_index(observed->slots, QcSlot, i).observer;
        g_ptr_array_add(keys, observer ? qc_qconfig_text(&(QcQconfig){*qc_observer_scheme(observer),
                                                                      qc_qconfig_defaults().weight})
                                       : NULL);
    }
    for (int n = 0; n < observed->graph->n_nodes; n++) {
        const QcNode *node = observed->graph->nodes[n];
        if (!qc_observed_slot(observed, node))
            continue;
        void **key = &keys->pdata[qc_node_int(node, "slot", 0)];
        g_autofree char *shorter = *key;
        *key = shorter ? g_strdup_printf("%s %d", shorter, node->inputs[0]) : NULL;
    }
    return keys;
}

static void remember(QcTuner *tuner, const QcObserved *observed, const GPtrArray *keys) {
    for (guint i = 0; i < keys->len; i++)
        if (keys->pdata[i])
            g_hash_table_insert(
                tuner->calibrated, g_strdup(keys->pdata[i]),
                g_memdup2(&g_array_index(observed->slots, QcSlot, i).qparams, sizeof(QcQparams)));
}

static bool calibrate(QcTuner *tuner, QcObserved *observed) {
    if (!tuner->calibrated) {
        g_autoptr(GPtrArray) first_keys = slot_keys(tuner->start->observed);
        tuner->calibrated = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
        remember(tuner, tuner->start->observed, first_keys);
    }
    g_autoptr(GPtrArray) keys = slot_keys(observed);
    bool complete = true;
    for (guint i = 0; i < keys->len; i++) {
        QcSlot *slot = &g_array_index(observed->slots, QcSlot, i);
        const QcQparams *known =
            keys->pdata[i] ? g_hash_table_lookup(tuner->calibrated, keys->pdata[i]) : NULL;
        if (known) {
            slot->qparams = *known;
            g_clear_pointer(&slot->observer, qc_observer_free);
        }
        complete &= !slot->observer;
    }
    if (!complete && !qc_job_calibrate(tuner->job, observed, &tuner->error))
        return false;
    remember(tuner, observed, keys);
    return true;
}

/* The result borrows the rules. */
static QcObserved *observe(QcTuner *tuner, const GPtrArray *rules) {
    const QcPipeline *start = tuner->start;
    if (tuner->error)
        return NULL;
    g_autoptr(QcAssignment) assignment = qc_assignment_new(start->source, rules, start->backend);
    for (int n = 0; n < start->source->n_nodes; n++)
        if (g_hash_table_contains(start->masked, start->source->nodes[n]->name))
            qc_assignment_leave_float(assignment, start->source->nodes[n]->name);
    g_autoptr(QcObserved) observed = qc_observe(start->fused, assignment, start->backend);
    return calibrate(tuner, observed) ? g_steal_pointer(&observed) : NULL;
}

GArray *qc_calibrated_slots(QcTuner *tuner, const QcChoice *choices) {
    g_autoptr(GPtrArray) rules = qc_choices_rules(tuner, choices);
    g_autoptr(QcObserved) observed = observe(tuner, rules);
    GArray *qparams = observed ? g_array_new(FALSE, FALSE, sizeof(QcQparams)) : NULL;
    for (guint i = 0; observed && i < observed->slots->len; i++)
        g_array_append_val(qparams, g_array_index(observed->slots, QcSlot, i).qparams);
    return qparams;
}

typedef struct {
    QcTuner *tuner;
    const QcPlan *plan;
} Watch;

static bool watch_saturation(int index, QcFrame *values, void *data, G_GNUC_UNUSED GError **error) {
    const Watch *watch = data;
    const QcStep *step = &watch->plan->steps[index];
    QcLayer layer;
    int unit = step->body->n_outputs == 1 && qc_layer_of(step->body, &layer)
                   ? qc_unit_of(watch->tuner, layer.core->name)
                   : QC_NONE;
    g_autoptr(QcSaturation) saturation =
        unit != QC_NONE && !watch->tuner->units[unit].saturates ? qc_saturation_new(&layer) : NULL;
    for (QcPairOrder order = 0; saturation && order < QC_PAIRS_COUNT; order++) {
        g_autoptr(QcTensor) lost =
            qc_saturation_error(saturation, values->at[step->inputs[layer.input]], order);
        watch->tuner->units[unit].saturates |= lost != NULL;
    }
    return true;
}

static QcTensor *without_padding(const QcTuner *tuner, const QcSamples *samples, int output,
                                 const QcTensor *whole) {
    g_autoptr(QcTensor) filled =
        qc_padding_fill(&samples->padding, tuner->start->reference->outputs[output], whole, 0);
    return qc_batch_trim(&samples->batch, filled);
}

QcErrorStats qc_output_error(const QcTuner *tuner, const QcSamples *samples, int output,
                             const QcTensor *actual) {
    g_autoptr(QcTensor) ours = without_padding(tuner, samples, output, samples->outputs->at[output]),
                        theirs = without_padding(tuner, samples, output, actual);
    QcErrorStats stats = {0}; /* without channels it holds no memory */
    bool comparable = qc_shape_equal(ours->shape, theirs->shape);
    if (comparable)
        qc_error_stats_add(&stats, ours, theirs, QC_UNQUANTIZED, QC_NONE);
    stats.noise = comparable && stats.non_finite == 0 ? stats.noise : INFINITY;
    return stats;
}

static bool add_batch(QcTuner *tuner, const QcPlan *plan, const QcSamples *samples, bool watch,
                      QcScore *score) {
    QcRunOptions options = {.visit = watch ? watch_saturation : NULL, .data = &(Watch){tuner, plan}};
    g_autoptr(QcFrame) values = qc_plan_run(plan, samples->batch.inputs->at, options, &tuner->error);
    for (int i = 0; values && i < tuner->n_outputs; i++) {
        const QcTensor *actual = values->at[plan->graph->outputs[i]];
        QcErrorStats stats = qc_output_error(tuner, samples, i, actual);
        score->outputs[i].signal += stats.signal;
        score->outputs[i].noise += stats.noise;
        if (i == tuner->classifier && qc_shape_equal(actual->shape, samples->outputs->at[i]->shape) &&
            actual->shape.dims[0] == samples->batch.rows)
            qc_top1_add(&score->top1, tuner->job, samples->first, samples->batch.samples,
                        samples->outputs->at[i], actual);
    }
    score->top1.samples += samples->batch.samples;
    return values != NULL;
}

static QcScore *new_score(const QcTuner *tuner) {
    return g_malloc0(sizeof(QcScore) + tuner->n_outputs * sizeof((QcScore *)NULL)->outputs[0]);
}

QcScore *qc_try(QcTuner *tuner, const QcChoice *choices, bool watch) {
    g_autoptr(GPtrArray) rules = qc_choices_rules(tuner, choices);
    g_autoptr(QcObserved) observed = observe(tuner, rules);
    if (!observed)
        return NULL;
    g_autoptr(QcGraph) quantized = qc_convert(observed);
    g_autoptr(QcGraph) lowered = qc_lower(quantized);
    g_autoptr(QcPlan) plan = qc_plan_new(lowered, tuner->start->backend->make_kernel);
    g_autofree QcScore *score = new_score(tuner);
    g_autofree char *label = g_strdup_printf("trial %d", ++tuner->trials);
    for (guint i = 0; i < tuner->samples->len; i++) {
        if (!add_batch(tuner, plan, &g_array_index(tuner->samples, QcSamples, i), watch, score))
            return NULL;
        qc_progress_show(label, i + 1, tuner->samples->len);
    }
    return g_steal_pointer(&score);
}

static bool read_unseen(QcTuner *tuner, guint number, int64_t first, int64_t wanted, QcSamples *samples) {
    if (number < tuner->unseen_outputs->len) {
        *samples = (QcSamples){.first = first, qc_frame_copy(tuner->unseen_outputs->pdata[number])};
        return qc_dataset_read(tuner->job->inputs, first, wanted, &samples->batch, &tuner->error);
    }
    if (!read_samples(tuner, first, wanted, samples))
        return false;
    for (int i = 0; i < tuner->n_outputs; i++)
        tuner->unseen_bytes += qc_tensor_bytes(samples->outputs->at[i]);
    if (tuner->unseen_bytes <= MAX_KEPT_BYTES && tuner->sequences.mask == QC_NONE)
        g_ptr_array_add(tuner->unseen_outputs, qc_frame_copy(samples->outputs));
    return true;
}

QcScore *qc_try_unseen(QcTuner *tuner, const QcPlan *plan, bool watch) {
    g_autofree QcScore *score = new_score(tuner);
    int64_t size = 0, total = qc_dataset_count(tuner->job->inputs);
    if (tuner->error || !qc_batch_size(tuner->job->inputs, &size, &tuner->error))
        return NULL;
    for (guint number = 0; tuner->tuning_samples + score->top1.samples < total; number++) {
        QcSamples samples;
        bool added =
            read_unseen(tuner, number, tuner->tuning_samples + score->top1.samples, size, &samples) &&
            add_batch(tuner, plan, &samples, watch, score);
        clear_samples(&samples);
        if (!added)
            return NULL;
        qc_progress_show("confirming", score->top1.samples, total - tuner->tuning_samples);
    }
    return g_steal_pointer(&score);
}

QcScore *qc_score_sum(const QcTuner *tuner, const QcScore *a, const QcScore *b) {
    QcScore *sum = new_score(tuner);
    sum->top1 = (QcTop1){a->top1.samples + b->top1.samples, a->top1.float_right + b->top1.float_right,
                         a->top1.right + b->top1.right};
    for (int i = 0; i < tuner->n_outputs; i++) {
        sum->outputs[i].signal = a->outputs[i].signal + b->outputs[i].signal;
        sum->outputs[i].noise = a->outputs[i].noise + b->outputs[i].noise;
    }
    return sum;
}

double qc_score_db(const QcScore *score, int output) {
    double noise = score->outputs[output].noise;
    return noise == 0     ? QC_MAX_SQNR_DB
           : isinf(noise) ? -QC_MAX_SQNR_DB
                          : qc_sqnr_db(score->outputs[output].signal, noise);
}
