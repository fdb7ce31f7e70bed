#include "harness/verdict/bench.h"

#include <math.h>

#include "reports/render/terminal.h"
#include "reports/store/text.h"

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
    return bench;
}

void qc_bench_clear(QcBench *bench) {
    g_clear_pointer(&bench->batches, g_array_unref);
    g_clear_pointer(&bench->culprits, qc_culprits_free);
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
    const double MULTIPLY_ADDS = 1e11, FEWEST = 16, MOST = 96;
    double cost = 1;
    for (int n = 0; n < bench->check->n_nodes; n++)
        cost += bench->check->nodes[n].row->multiply_adds * (double)bench->samples;
    return (int)CLAMP(MULTIPLY_ADDS / cost, FEWEST, MOST);
}

QcFrame *qc_subject_outputs(const QcCheck *check, const QcPlan *plan, const QcFrame *inputs, GError **error) {
    const QcGraph *lowered = check->pipeline->lowered;
    g_autoptr(QcFrame) values = qc_plan_run(plan, inputs->at, (QcRunOptions){0}, error);
    QcFrame *outputs = qc_frame_new(check->pipeline->reference->n_outputs);
    for (int i = 0; values && i < outputs->count; i++) {
        int place = 0;
        while (place + 1 < lowered->n_outputs && lowered->outputs[place] != check->pairing->outputs[i])
            place++;
        const QcView *view = &check->pairing->views[check->pairing->outputs[i]];
        g_autoptr(QcTensor) held = qc_view_align(view, values->at[plan->graph->outputs[place]]);
        outputs->at[i] = view->qparams.dtype == QC_UNDEFINED ? qc_tensor_ref(held)
                                                             : qc_dequantize(held, view->qparams, QC_F32);
    }
    return outputs;
}

typedef enum { AGAINST_FLOAT, AGAINST_UNQUANTIZED, AS_UNQUANTIZED } Purpose;

static QcPartSums *run(QcBench *bench, const bool *undone, Purpose purpose) {
    g_autoptr(QcGraph) edited = qc_culprits_undo(bench->culprits, undone, true);
    g_autoptr(QcGraph) graph = bench->culprits->has_streamed ? qc_lower(edited) : g_steal_pointer(&edited);
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_float);
    QcPartSums *sums = g_new0(QcPartSums, bench->gauge->n_parts + 1);
    for (guint b = 0; b < bench->batches->len; b++) {
        Batch *batch = &g_array_index(bench->batches, Batch, b);
        g_autoptr(QcFrame) outputs = qc_subject_outputs(bench->check, plan, batch->inputs, NULL);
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

QcPartSums *qc_bench_undo(QcBench *bench, const bool *undone) {
    qc_bench_culprits(bench);
    return run(bench, undone, AGAINST_FLOAT);
}

QcPartSums *qc_bench_alone(QcBench *bench, const bool *kept) {
    int count = qc_bench_culprits(bench)->count;
    g_autofree bool *undone = g_new(bool, count + 1);
    for (int c = 0; c < count; c++)
        undone[c] = true;
    if (bench->batches->len > 0 && !g_array_index(bench->batches, Batch, 0).unquantized)
        g_free(run(bench, undone, AS_UNQUANTIZED));
    for (int c = 0; c < count; c++)
        undone[c] = !kept[c];
    return run(bench, undone, AGAINST_UNQUANTIZED);
}

static QcSuspects try_alone(QcBench *bench, int part, int first, int end) {
    g_autofree bool *kept = g_new0(bool, bench->culprits->count + 1);
    for (int c = first; c < end; c++)
        kept[c] = true;
    g_autofree QcPartSums *sums = qc_bench_alone(bench, kept);
    QcSuspects suspects = {first, end};
    for (int p = 0; p < bench->gauge->n_parts; p++)
        suspects.loss += part == p || part == QC_NONE ? qc_part_loss(&bench->gauge->parts[p], &sums[p]) : 0;
    return suspects;
}

static int worst_first(const void *a, const void *b) {
    return (((const QcSuspects *)a)->loss < ((const QcSuspects *)b)->loss) -
           (((const QcSuspects *)a)->loss > ((const QcSuspects *)b)->loss);
}

GArray *qc_bench_rank(QcBench *bench, int part, int wanted, int trials) {
    GArray *ranked = g_array_new(FALSE, FALSE, sizeof(QcSuspects));
    int count = qc_bench_culprits(bench)->count;
    g_autoptr(GArray) groups = g_array_new(FALSE, FALSE, sizeof(QcSuspects));
    for (int first = 0, size = count <= trials ? 1 : count; first < count; first += size)
        g_array_append_vals(groups, (QcSuspects[]){try_alone(bench, part, first, first + size)}, 1);
    int budget = trials;
    for (g_array_sort(groups, worst_first); groups->len > 0 && ranked->len < (guint)wanted;) {
        qc_progress_show("blaming", budget - MAX(trials, 1), budget);
        QcSuspects worst = g_array_index(groups, QcSuspects, 0);
        int middle = (worst.first + worst.end) / 2;
        g_array_remove_index(groups, 0);
        if (middle == worst.first) {
            g_array_append_val(ranked, worst);
        } else if ((trials -= 2) >= 0 || ranked->len == 0) {
            QcSuspects halves[] = {try_alone(bench, part, worst.first, middle),
                                   try_alone(bench, part, middle, worst.end)};
            /* With no trials to spare, it follows the worse half down to one culprit. */
            g_array_set_size(groups, trials < 0 ? 0 : groups->len);
            g_array_sort(g_array_append_vals(groups, halves, 2), worst_first);
        }
    }
    qc_progress_show("blaming", budget, budget);
    g_array_sort(ranked, worst_first);
    return ranked;
}
