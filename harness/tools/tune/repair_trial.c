/* Runs the candidate end to end, with some of its culprits undone. */
#include <math.h>

#include "harness/run/measure.h"
#include "harness/tools/tune/repair.h"
#include "reports/render/terminal.h"

typedef struct {
    int64_t first;
    QcFrame *inputs; /* the subject's */
    QcTargets targets;
} Batch;

static void clear_batch(void *pointer) {
    Batch *batch = pointer;
    qc_frame_free(batch->inputs);
    qc_targets_clear(&batch->targets);
}

/* Takes no sample from `end` on. Gives the float model's values, and leaves nothing in `batch` on an
 * error. */
static QcFrame *read_batch(QcRepair *repair, int64_t first, int64_t end, Batch *batch) {
    QcBatch read;
    if (!qc_dataset_read(repair->job->inputs, first, MIN(repair->batch_size, end - first), &read,
                         &repair->error))
        return NULL;
    g_autoptr(QcFrame) inputs = read.inputs;
    QcFrame *floats = qc_plan_run(repair->pipeline->reference_plan, inputs->at,
                                  (QcRunOptions){.keep_all = true}, &repair->error);
    if (floats) /* a fixed batch may hold more than was asked for */
        *batch = (Batch){first, qc_subject_inputs(repair->check, floats),
                         qc_targets_of(repair->gauge, floats, MIN(read.samples, end - first), read.rows)};
    return floats;
}

bool qc_repair_load_samples(QcRepair *repair) {
    QcCheck *check = repair->check;
    int64_t half = qc_dataset_count(repair->job->inputs) / 2;
    guint most = isnan(repair->target->max_top1_drop) ? QC_TUNING_BATCHES : QC_TUNING_BATCHES_FOR_TOP1;
    GArray *batches = repair->batches = g_array_new(FALSE, FALSE, sizeof(Batch));
    g_array_set_clear_func(batches, clear_batch);
    if (!qc_measure_batch_size(check, &repair->batch_size, &repair->error))
        return false;
    while (repair->tuning_samples < half &&
           (batches->len < most || repair->tuning_samples < QC_TUNING_SAMPLES)) {
        Batch batch;
        g_autoptr(QcFrame) floats = read_batch(repair, repair->tuning_samples, half, &batch);
        if (!floats)
            return false;
        for (int n = 0; batches->len == 0 && n < check->n_nodes; n++)
            qc_check_describe(check, &check->nodes[n], floats, batch.targets.rows);
        if (batches->len < QC_RANKING_BATCHES || repair->tuning_samples < QC_RANKING_SAMPLES)
            qc_bench_add(&repair->bench, floats, &(QcBatch){NULL, batch.targets.samples, batch.targets.rows});
        g_array_append_val(batches, batch);
        repair->tuning_samples += batch.targets.samples;
    }
    const QcTargets *first = &g_array_index(batches, Batch, 0).targets;
    repair->classifier = qc_find_classifier(repair->job, first->expected, first->rows);
    return true;
}

static bool add_batch(QcRepair *repair, const QcPlan *plan, const Batch *batch, QcRepairScore *score) {
    g_autoptr(QcFrame) values = qc_plan_run(plan, batch->inputs->at, (QcRunOptions){0}, &repair->error);
    g_autoptr(QcFrame) outputs = qc_subject_outputs(repair->check, plan->graph, values);
    if (repair->error)
        return false;
    for (int p = 0; p < repair->gauge->n_parts; p++) {
        int i = repair->gauge->parts[p].output;
        if (!repair->gauge->parts[p].whole)
            continue;
        if (!qc_shape_equal(outputs->at[i]->shape, batch->targets.expected->at[i]->shape)) {
            score->parts[p].noise = INFINITY;
            continue;
        }
        qc_gauge_add(repair->gauge, &batch->targets, i, outputs->at[i], score->parts);
        if (i == repair->classifier)
            qc_top1_add(&score->top1, repair->job, batch->first, batch->targets.samples,
                        batch->targets.expected->at[i], outputs->at[i]);
    }
    score->top1.samples += batch->targets.samples;
    return true;
}

static QcRepairScore *new_score(const QcRepair *repair) {
    return g_malloc0(sizeof(QcRepairScore) + repair->gauge->n_parts * sizeof(QcPartSums));
}

QcRepairScore *qc_repair_try(QcRepair *repair, const bool *undone) {
    if (repair->error)
        return NULL;
    g_autoptr(QcGraph) graph = qc_culprits_undo(repair->culprits, undone, true);
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_float);
    g_autofree QcRepairScore *score = new_score(repair);
    g_autofree char *label = g_strdup_printf("trial %d", ++repair->trials);
    for (guint i = 0; i < repair->batches->len; i++) {
        if (!add_batch(repair, plan, &g_array_index(repair->batches, Batch, i), score))
            return NULL;
        qc_progress_show(label, i + 1, repair->batches->len);
    }
    return g_steal_pointer(&score);
}

QcRepairScore *qc_repair_try_unseen(QcRepair *repair, const bool *undone) {
    g_autoptr(QcGraph) graph = qc_culprits_undo(repair->culprits, undone, true);
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_float);
    g_autofree QcRepairScore *score = new_score(repair);
    int64_t total = qc_dataset_count(repair->job->inputs);
    while (!repair->error && repair->tuning_samples + score->top1.samples < total) {
        Batch batch;
        g_autoptr(QcFrame) floats =
            read_batch(repair, repair->tuning_samples + score->top1.samples, total, &batch);
        if (!floats)
            return NULL;
        add_batch(repair, plan, &batch, score);
        clear_batch(&batch);
        qc_progress_show("confirming", score->top1.samples, total - repair->tuning_samples);
    }
    return repair->error ? NULL : g_steal_pointer(&score);
}
