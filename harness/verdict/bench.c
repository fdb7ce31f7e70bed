#include "harness/verdict/bench.h"

#include <math.h>

#include "reports/store/text.h"

/* Of one trial's tensors, for the next. */
static size_t room_to_keep(const QcBench *bench) {
    return (size_t)(bench->check->job->workload.is_heavy ? 64 << 20 : 6 << 20) / bench->batches->len;
}

typedef struct {
    QcFrame *inputs; /* the subject's */
    QcTargets targets;
    QcFrame *unquantized; /* the outputs with every culprit undone, once they are needed */
} Batch;

static void clear_batch(void *pointer) {
    Batch *batch = pointer;
    qc_frame_free(batch->inputs);
    qc_frame_free(batch->unquantized);
    qc_targets_clear(&batch->targets);
}

QcBench qc_bench_new(const QcCheck *check, const QcGauge *gauge) {
    QcBench bench = {check, gauge, g_array_new(FALSE, FALSE, sizeof(Batch))};
    g_array_set_clear_func(bench.batches, clear_batch);
    bench.trials = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, g_free);
    for (size_t i = 0; i < G_N_ELEMENTS(bench.reruns); i++)
        bench.reruns[i] = qc_rerun_new(qc_kernel_float);
    return bench;
}

void qc_bench_clear(QcBench *bench) {
    g_clear_pointer(&bench->batches, g_array_unref);
    for (size_t i = 0; i < G_N_ELEMENTS(bench->reruns); i++)
        g_clear_pointer(&bench->reruns[i], qc_rerun_free);
    g_clear_pointer(&bench->culprits, qc_culprits_free);
    g_clear_pointer(&bench->landmarks, qc_landmarks_free);
    g_clear_pointer(&bench->trials, g_hash_table_unref);
}

void qc_bench_add(QcBench *bench, const QcFrame *floats, const QcBatch *batch) {
    Batch kept = {qc_subject_inputs(bench->check, floats),
                  qc_targets_of(bench->gauge, floats, batch->samples, batch->rows)};
    g_array_append_val(bench->batches, kept);
    bench->samples += batch->samples;
}

const QcCulprits *qc_bench_culprits(QcBench *bench) {
    return bench->culprits = bench->culprits ? bench->culprits : qc_culprits_new(bench->check);
}

char *qc_bench_text(const QcBench *bench) {
    return bench->tokens ? g_strdup_printf("the first %d tokens of the replayed sample", (int)bench->tokens)
                         : g_strdup_printf("the %d replayed sample%s", (int)bench->samples,
                                           qc_plural((double)bench->samples));
}

int qc_bench_budget(const QcBench *bench) {
    enum { IF_HEAVY = 2, IF_BRIEF = 10 };
    const double MULTIPLY_ADDS = 5e10, FEWEST = 16, MOST = 96;
    if (bench->check->job->workload.is_heavy)
        return bench->tokens ? IF_BRIEF : IF_HEAVY;
    double cost = 1;
    for (int n = 0; n < bench->check->n_nodes; n++)
        cost += bench->check->nodes[n].row->multiply_adds * (double)bench->samples;
    return (int)CLAMP(MULTIPLY_ADDS / cost, FEWEST, MOST);
}

QcFrame *qc_subject_outputs(const QcCheck *check, const QcGraph *graph, const QcFrame *values) {
    const QcGraph *lowered = check->pipeline->lowered;
    QcFrame *outputs = qc_frame_new(check->pipeline->reference->n_outputs);
    for (int i = 0; values && i < outputs->count; i++) {
        int place = 0;
        while (place + 1 < lowered->n_outputs && lowered->outputs[place] != check->pairing->outputs[i])
            place++;
        const QcView *view = &check->pairing->views[check->pairing->outputs[i]];
        g_autoptr(QcTensor) held = qc_view_align(view, values->at[graph->outputs[place]]);
        outputs->at[i] = view->qparams.dtype == QC_UNDEFINED ? qc_tensor_ref(held)
                                                             : qc_dequantize(held, view->qparams, QC_F32);
    }
    return outputs;
}

/* Then it is the float model once every culprit is undone, and no run needs to show that. */
static bool differs_only_by_culprits(const QcBench *bench) {
    const QcCheck *check = bench->check;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (node->row->rungs[QC_RUNG_QUANTIZATION] != QC_RUNG_HELD ||
            node->row->rungs[QC_RUNG_FUSION] != QC_RUNG_HELD || node->misled)
            return false;
    for (guint i = 0; i < check->seen->len; i++)
        if (((const QcObservation *)check->seen->pdata[i])->kind == QC_MISTAKE)
            return false;
    return !bench->culprits->has_casts;
}

typedef enum { AGAINST_FLOAT, AGAINST_UNQUANTIZED, AS_UNQUANTIZED } Purpose;

/* Only one at a time has packed weights. */
static QcRerun *nearest_rerun(QcBench *bench, const bool *undone) {
    int count = 0;
    for (int c = 0; c < bench->culprits->count; c++)
        count += undone[c];
    QcRerun *nearest = bench->reruns[2 * count > bench->culprits->count];
    if (bench->latest && bench->latest != nearest)
        qc_rerun_rest(bench->latest);
    return bench->latest = nearest;
}

static QcPartSums *run(QcBench *bench, const bool *undone, Purpose purpose) {
    QcGraph *graph = qc_culprits_undo(bench->culprits, undone, true);
    QcRerun *rerun = nearest_rerun(bench, undone);
    qc_rerun_take(rerun, graph);
    if (bench->landmarks && differs_only_by_culprits(bench))
        qc_landmarks_give(bench->landmarks, bench->culprits, undone, graph, rerun);
    QcPartSums *sums = g_new0(QcPartSums, bench->gauge->n_parts + 1);
    for (guint b = 0; b < bench->batches->len; b++) {
        Batch *batch = &g_array_index(bench->batches, Batch, b);
        g_autoptr(QcFrame) values = qc_rerun_batch(rerun, b, batch->inputs->at, room_to_keep(bench), NULL);
        g_autoptr(QcFrame) outputs = qc_subject_outputs(bench->check, graph, values);
        QcTargets targets = batch->targets;
        if (purpose == AS_UNQUANTIZED)
            batch->unquantized = g_steal_pointer(&outputs);
        if (purpose == AGAINST_UNQUANTIZED)
            targets.expected = batch->unquantized;
        for (int i = 0; outputs && i < outputs->count; i++)
            if (outputs->at[i] && targets.expected->at[i] &&
                qc_shape_equal(outputs->at[i]->shape, batch->targets.expected->at[i]->shape))
                qc_gauge_add(bench->gauge, &targets, i, outputs->at[i], sums);
    }
    return sums;
}

static QcPartSums *run_once(QcBench *bench, const bool *undone, Purpose purpose) {
    GByteArray *words =
        g_byte_array_append(g_byte_array_new(), (const guint8 *)undone, bench->culprits->count);
    g_autoptr(GBytes) key = g_byte_array_free_to_bytes(g_byte_array_append(words, &(guint8){purpose}, 1));
    if (!g_hash_table_contains(bench->trials, key))
        g_hash_table_insert(bench->trials, g_bytes_ref(key), run(bench, undone, purpose));
    return g_memdup2(g_hash_table_lookup(bench->trials, key),
                     (bench->gauge->n_parts + 1) * sizeof(QcPartSums));
}

QcPartSums *qc_bench_undo(QcBench *bench, const bool *undone) {
    qc_bench_culprits(bench);
    return run_once(bench, undone, AGAINST_FLOAT);
}

QcPartSums *qc_bench_alone(QcBench *bench, const bool *kept) {
    int count = qc_bench_culprits(bench)->count;
    g_autofree bool *undone = g_new(bool, count + 1);
    for (int c = 0; c < count; c++)
        undone[c] = true;
    bool is_float = differs_only_by_culprits(bench);
    if (!is_float && bench->batches->len > 0 && !g_array_index(bench->batches, Batch, 0).unquantized)
        g_free(run(bench, undone, AS_UNQUANTIZED));
    for (int c = 0; c < count; c++)
        undone[c] = !kept[c];
    return run_once(bench, undone, is_float ? AGAINST_FLOAT : AGAINST_UNQUANTIZED);
}
