/* The few quantizers, casts or weights that an output's loss comes from, confirmed by undoing them. */
#include <math.h>

#include "harness/verdict.h"
#include "reports/store/text.h"

enum { MOST_BLAMED = 8 };
/* Suspects that make less than this share of the loss that is left are not worth a trial. */
static const double NEGLIGIBLE = 0.1;
static const double ENOUGH = 0.8; /* of what undoing them all wins */

static char *quality_text(const QcPart *part, double loss) {
    if (part->kind == QC_PART_VALUES)
        return g_strdup_printf("%.1f dB", qc_sqnr_db(1, loss));
    return part->kind == QC_PART_TOKENS ? g_strdup_printf("a divergence of %.2g", loss)
                                        : g_strdup_printf("%.1f%% agreement", 100 * (1 - loss));
}

static double loss_without(QcBench *bench, int part, const GArray *ranked, guint count) {
    g_autofree bool *undone = g_new0(bool, bench->culprits->count + 1);
    for (guint i = 0; i < count; i++)
        undone[g_array_index(ranked, QcSuspect, i).culprit] = true;
    g_autofree QcPartSums *sums = qc_bench_undo(bench, undone);
    return sums[part].count > 0 ? qc_part_loss(&bench->gauge->parts[part], &sums[part]) : NAN;
}

static double loss_of_the_rest(const GArray *ranked, guint first) {
    double sum = 0;
    for (guint i = first; i < ranked->len; i++)
        sum += g_array_index(ranked, QcSuspect, i).loss;
    return sum;
}

static void list_culprits(QcObservation *seen, const QcBench *bench, int part, const GArray *ranked,
                          guint count) {
    json_t *list = json_array();
    for (guint i = 0; i < count; i++) {
        const QcSuspect *suspect = &g_array_index(ranked, QcSuspect, i);
        const QcCulprit *culprit = &bench->culprits->at[suspect->culprit];
        g_autofree char *name = qc_culprit_text(culprit),
                        *alone = quality_text(&bench->gauge->parts[part], suspect->loss),
                        *tensor = qc_text_valid(culprit->node->segment->tensor);
        qc_detail(seen, "  %s (%s); alone, %s", name, culprit->node->ops, alone);
        json_array_append_new(list,
                              json_pack("{ss ss sf}", "tensor", tensor, "kind", qc_culprit_kind(culprit),
                                        "alone_db", qc_sqnr_db(1, suspect->loss)));
    }
    json_object_set_new(seen->account->evidence, "blame", list);
}

void qc_blame(QcObservation *seen, QcBench *bench, int part) {
    g_autoptr(GArray) ranked = qc_bench_rank(bench, part, MOST_BLAMED);
    double losses[MOST_BLAMED + 1] = {0}, least = INFINITY;
    for (guint count = 0; count <= ranked->len; count++) {
        bool tried = count == ranked->len || (count & (count - 1)) == 0;
        losses[count] = tried ? loss_without(bench, part, ranked, count) : NAN;
        least = fmin(least, losses[count]);
        if (count > 0 && loss_of_the_rest(ranked, count) < NEGLIGIBLE * losses[count])
            g_array_set_size(ranked, count);
    }
    if (!(least < losses[0])) {
        qc_detail(seen, "none of the %s that can be undone wins any of it back",
                  qc_culprits_noun(bench->culprits));
        return;
    }
    /* Undoing more than makes the output usable would name what does no harm. */
    double goal = fmax(losses[0] * pow(least / losses[0], ENOUGH),
                       fmin(losses[0] / 10, pow(10, -bench->check->policy[QC_POOR_DB].value / 10)));
    guint count = 1;
    while (count < ranked->len && !(losses[count] <= goal))
        count++;
    double gain = qc_sqnr_db(losses[0], losses[count]);
    g_autofree char *before = quality_text(&bench->gauge->parts[part], losses[0]),
                    *after = quality_text(&bench->gauge->parts[part], losses[count]),
                    *samples = qc_bench_text(bench);
    qc_detail(seen, "undoing %u of the %d %s takes it from %s to %s, on %s:", count, bench->culprits->count,
              qc_culprits_noun(bench->culprits), before, after, samples);
    qc_figure(seen, "gain_db", gain);
    list_culprits(seen, bench, part, ranked, count);
}
