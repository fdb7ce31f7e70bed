/* Finds the culprits that do most harm, in few trials. Culprits mask each other, so each is tried alone; but
 * a trial costs a run. What each did at its own node says which to try first. The others are tried in ever
 * larger groups, and the worst groups are halved. */
#include <math.h>
#include <stdlib.h>

#include "harness/verdict/bench.h"
#include "reports/render/terminal.h"

typedef struct {
    int first, end; /* in the order of suspicion */
    double loss;
} Group;

typedef struct {
    QcBench *bench;
    int part, trials, budget;
    QcSuspect *order; /* with the noise that each makes at its node, over the signal there */
    GArray *groups;
} Search;

/* Nothing comes after an output to weaken its noise, and a softmax over it may make much of little. */
static double suspicion(const QcCheck *check, const QcCulprit *culprit) {
    const QcNodeCheck *node = culprit->node;
    const QcGraph *graph = check->pipeline->reference;
    const QcLossSums *loss = &node->loss;
    double own =
        culprit->kind == QC_CULPRIT_WEIGHTS ? loss->weight : loss->output + loss->clipping + loss->inner;
    double share = culprit->kind == QC_CULPRIT_CAST
                       ? 1
                       : own / (loss->input + loss->weight + loss->output + loss->clipping + loss->inner);
    double varying = qc_error_stats_mean_removed_sqnr_db(&node->row->shadow), /* lowest for a constant */
        db = fmin(varying > -QC_MAX_SQNR_DB ? varying : NAN, qc_error_stats_sqnr_db(&node->row->shadow));
    bool is_output = qc_ids_find(graph->outputs, graph->n_outputs, node->segment->reference_value) != QC_NONE;
    double noise = share * pow(10, -db / 10) *
                   (is_output && node->row->multiply_adds > 0 && node->row->shape.rank == 3 ? 10 : 1);
    /* One huge value can hide how the others fare. */
    for (guint i = 0; culprit->kind == QC_CULPRIT_QUANTIZER && i < node->seen->len; i++) {
        const QcObservation *seen = node->seen->pdata[i];
        noise = seen->kind == QC_CHOICE && seen->range.dtype != QC_UNDEFINED
                    ? fmax(noise, pow(10, -seen->kept_db / 10))
                    : noise;
    }
    return isnan(noise) ? 0 : (float)noise; /* the order of the samples changes the last digits */
}

static int worst_suspect_first(const void *first, const void *second) {
    const QcSuspect *a = first, *b = second;
    return a->loss != b->loss ? (a->loss < b->loss) - (a->loss > b->loss) : a->culprit - b->culprit;
}

static int worst_group_first(const void *a, const void *b) {
    return (((const Group *)a)->loss < ((const Group *)b)->loss) -
           (((const Group *)a)->loss > ((const Group *)b)->loss);
}

static double loss_of(const Search *search, int first, int end) {
    QcBench *bench = search->bench;
    g_autofree bool *kept = g_new0(bool, bench->culprits->count + 1);
    for (int i = first; i < end; i++)
        kept[search->order[i].culprit] = true;
    g_autofree QcPartSums *sums = qc_bench_alone(bench, kept);
    return qc_part_loss(&bench->gauge->parts[search->part], &sums[search->part]);
}

static double try_group(Search *search, int first, int end) {
    Group group = {first, end, loss_of(search, first, end)};
    g_array_append_val(search->groups, group);
    search->trials--;
    qc_progress_show("blaming", search->budget - MAX(search->trials, 1), search->budget);
    return group.loss;
}

/* Where trials are dear, it stops once those that it has tried explain most of the loss. */
static void try_all(Search *search, int singles) {
    enum { GROWTH = 3 };
    const double MOST = 0.75;
    int count = search->bench->culprits->count;
    double explained = 0, enough = search->bench->check->job->workload.is_heavy
                                       ? MOST * loss_of(search, 0, count)
                                       : INFINITY;
    for (int first = 0, end = 0; first < count && search->trials > 0 && !(explained >= enough); first = end) {
        end = first < singles ? first + 1 : search->trials == 1 ? count : MIN(GROWTH * first, count);
        explained += try_group(search, first, end);
    }
}

GArray *qc_bench_rank(QcBench *bench, int part, int wanted) {
    int count = qc_bench_culprits(bench)->count, budget = qc_bench_budget(bench);
    g_autofree QcSuspect *order = g_new(QcSuspect, count + 1);
    for (int c = 0; c < count; c++)
        order[c] = (QcSuspect){c, suspicion(bench->check, &bench->culprits->at[c])};
    qsort(order, count, sizeof *order, worst_suspect_first);
    g_autoptr(GArray) groups = g_array_new(FALSE, FALSE, sizeof(Group));
    Search search = {bench, part, budget, budget, order, groups};
    try_all(&search, count <= budget ? count : MIN(MAX(budget / 2, 2), 2 * wanted));
    GArray *ranked = g_array_new(FALSE, FALSE, sizeof(QcSuspect));
    while (groups->len > 0 && ranked->len < (guint)wanted) {
        g_array_sort(groups, worst_group_first);
        Group worst = g_array_index(groups, Group, 0);
        int middle = (worst.first + worst.end) / 2;
        g_array_remove_index(groups, 0);
        if (middle == worst.first) {
            g_array_append_vals(ranked, &(QcSuspect){order[worst.first].culprit, worst.loss}, 1);
        } else if (search.trials >= 2 * (int)g_bit_storage(worst.end - worst.first - 1) ||
                   (ranked->len == 0 && search.trials > -budget && !bench->check->job->workload.is_heavy)) {
            try_group(&search, worst.first, middle);
            try_group(&search, middle, worst.end);
        }
    }
    qc_progress_show("blaming", budget, budget);
    g_array_sort(ranked, worst_suspect_first);
    return ranked;
}
