/* Culprits mask each other, so each is ranked by what it does alone. The search takes the shortest run from
 * the top of that ranking which meets the target, and then puts back each culprit that it can do without. */
#include <math.h>

#include "harness/tools/tune/repair.h"
#include "reports/render/terminal.h"

/* Trials scatter by this much, as every later rounding falls anew. */
static const double SCATTER_DB = 0.1;
static const double LEAST_COST_PERCENT = 0.5; /* so that a float node without multiply-adds is not free */

const char *qc_repair_output_name(const QcRepair *repair, int part) {
    const QcGraph *graph = repair->gauge->graph;
    return graph->values[graph->outputs[repair->gauge->parts[part].output]]->name;
}

/* As in a run with that bound, a part of an output need only not be ruined. */
double qc_part_target_db(const QcRepair *repair, int part, const QcRepairScore *start) {
    const QcPart *parts = repair->gauge->parts;
    int whole = part;
    while (!parts[whole].whole)
        whole--;
    if (parts[part].kind == QC_PART_CLASSES || isnan(qc_part_db(&start->parts[part])))
        return -INFINITY;
    double target =
        qc_target_db(repair->target, qc_repair_output_name(repair, part), qc_part_db(&start->parts[whole]));
    return part == whole ? target : fmin(target, repair->check->policy[QC_RUINED_DB].value);
}

static bool top1_falls_short(const QcRepair *repair, const QcRepairScore *score) {
    return qc_top1_falls_short(repair->target, qc_top1_drop(score->top1));
}

/* What the parts lack of their floors, in all. */
static double lack_db(const QcRepair *repair, const QcRepairScore *score) {
    double lack = 0;
    for (int p = 0; p < repair->gauge->n_parts; p++)
        lack += fmax(repair->floor_db[p] - qc_part_db(&score->parts[p]), 0);
    return lack;
}

bool qc_repair_meets_floors(const QcRepair *repair, const QcRepairScore *score) {
    return lack_db(repair, score) == 0 && !top1_falls_short(repair, score);
}

/* The noise of a part counts against what it may keep. Top-1 does not say how much that is. */
static void weigh_alone(QcRepair *repair, int culprit) {
    QcUndoing *undoing = &repair->undoings[culprit];
    g_autofree bool *kept = g_new0(bool, repair->culprits->count);
    kept[culprit] = true;
    g_autofree QcPartSums *alone = qc_bench_alone(&repair->bench, kept);
    for (int p = 0; p < repair->gauge->n_parts; p++) {
        const QcPart *part = &repair->gauge->parts[p];
        double db = part->kind == QC_PART_CLASSES ? NAN : qc_part_db(&alone[p]), needed = repair->floor_db[p];
        if (part->output == repair->classifier && !isnan(repair->target->max_top1_drop))
            needed = fmax(needed, qc_part_db(&repair->tuning_start->parts[p]));
        undoing->alone_db = fmin(undoing->alone_db, db);
        undoing->harm += db < QC_MAX_SQNR_DB ? pow(10, (needed - db) / 10) : 0;
    }
}

static double int8_percent_without(const QcRepair *repair, const bool *chosen) {
    g_autofree bool *undone = qc_with_companions(repair, chosen);
    return qc_repair_int8_percent(repair, undone);
}

static bool is_affordable(const QcRepair *repair, const bool *chosen) {
    return int8_percent_without(repair, chosen) >= repair->min_int8 - 1e-9;
}

static int highest_first(const void *a, const void *b, void *priorities) {
    double first = ((double *)priorities)[*(const int *)a], second = ((double *)priorities)[*(const int *)b];
    return (first < second) - (first > second);
}

/* By harm, or if `thrifty` by harm for the work that leaves int8. Those that would take too much of it are
 * left out, which *cut tells. */
static GArray *rank(const QcRepair *repair, bool thrifty, bool *cut) {
    GArray *ranked = g_array_new(FALSE, FALSE, sizeof(int));
    g_autofree bool *chosen = g_new0(bool, repair->culprits->count);
    g_autofree double *priorities = g_new(double, repair->culprits->count);
    double start = int8_percent_without(repair, chosen);
    for (int c = 0; c < repair->culprits->count; c++) {
        chosen[c] = true;
        priorities[c] = repair->undoings[c].harm /
                        (thrifty ? start - int8_percent_without(repair, chosen) + LEAST_COST_PERCENT : 1);
        chosen[c] = false;
        if (!repair->undoings[c].fixed && priorities[c] > 0)
            g_array_append_val(ranked, c);
    }
    g_array_sort_with_data(ranked, highest_first, priorities);
    for (guint i = 0; i < ranked->len;) {
        bool *taken = &chosen[g_array_index(ranked, int, i)];
        *taken = true;
        *taken = is_affordable(repair, chosen);
        *cut |= !*taken;
        if (*taken)
            i++;
        else
            g_array_remove_index(ranked, i);
    }
    return ranked;
}

static bool is_better(const QcRepair *repair, const QcRepairScore *score) {
    double gain = lack_db(repair, repair->tuned) - lack_db(repair, score);
    return gain > SCATTER_DB || (gain >= 0 && top1_falls_short(repair, repair->tuned) &&
                                 score->top1.right > repair->tuned->top1.right);
}

/* Says whether that meets the floors. It is adopted if so, or if it comes nearer than anything before. */
static bool try_chosen(QcRepair *repair, const bool *chosen) {
    g_autofree bool *undone = qc_with_companions(repair, chosen);
    g_autofree QcRepairScore *score = is_affordable(repair, chosen) ? qc_repair_try(repair, undone) : NULL;
    bool meets = score && qc_repair_meets_floors(repair, score);
    if (meets || (score && !qc_repair_meets_floors(repair, repair->tuned) && is_better(repair, score))) {
        g_free(repair->undone);
        g_free(repair->tuned);
        repair->undone = g_steal_pointer(&undone);
        repair->tuned = g_steal_pointer(&score);
    }
    return meets;
}

static bool *choose_top(const QcRepair *repair, const GArray *ranked, guint count) {
    bool *chosen = g_new0(bool, repair->culprits->count);
    for (guint i = 0; i < count; i++)
        chosen[g_array_index(ranked, int, i)] = true;
    return chosen;
}

/* By doubling, and then by halving; 0 if no run meets the floors. */
static guint shortest_run(QcRepair *repair, const GArray *ranked) {
    guint too_few = 0, enough = 0;
    while (enough ? too_few + 1 < enough : too_few < ranked->len) {
        guint count = enough ? (too_few + enough) / 2 : CLAMP(2 * too_few, 1, ranked->len);
        g_autofree bool *chosen = choose_top(repair, ranked, count);
        *(try_chosen(repair, chosen) ? &enough : &too_few) = count;
    }
    return enough;
}

static void search_ranking(QcRepair *repair, bool thrifty, bool *cut) {
    g_autoptr(GArray) ranked = rank(repair, thrifty, cut);
    guint count = shortest_run(repair, ranked);
    g_autofree bool *chosen = choose_top(repair, ranked, count);
    /* The run is too short without its last. */
    for (int i = (int)count - 2; i >= 0; i--) {
        bool *spare = &chosen[g_array_index(ranked, int, i)];
        *spare = false;
        *spare = !try_chosen(repair, chosen);
    }
}

bool qc_repair_search(QcRepair *repair) {
    if (qc_repair_meets_floors(repair, repair->tuned))
        return true;
    for (int c = 0; !repair->weighed && c < repair->culprits->count; c++) {
        weigh_alone(repair, c);
        qc_progress_show("ranking", c + 1, repair->culprits->count);
    }
    repair->weighed = true;
    bool cut = false;
    search_ranking(repair, false, &cut);
    if (cut && !qc_repair_meets_floors(repair, repair->tuned))
        search_ranking(repair, true, &cut);
    return !repair->error;
}
