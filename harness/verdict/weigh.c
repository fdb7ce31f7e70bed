/* Whether the outputs are usable, and what each poor choice does to them. */
#include <math.h>

#include "harness/ladder/bounds/rounding.h"
#include "harness/verdict.h"

const QcCause QC_OUTPUT_RUINED = {
    "output-ruined",
    "any",
    QC_QUALITY,
    "an output, or a part of one, is lost in noise",
    "Every node may be faithful and the model still be useless. Each output is measured over all samples, "
    "and so is each tensor that a Concat brought into it. The finding names the few quantizers, weights or "
    "casts whose undoing wins back most. When another error explains the loss, this is only a note.",
    "leave the nodes that are named float; `qcheck tune` finds the fewest, and --min-sqnr sets another limit",
};

const QcCause QC_OUTPUT_DEGRADED = {
    "output-degraded",
    "any",
    QC_QUALITY,
    "an output, or a part of one, keeps little of its signal",
    "It is measured and blamed as output-ruined is, and lies between the two limits. Whether that is good "
    "enough depends on the task, so measure its accuracy too.",
    "leave the nodes that are named float; `qcheck tune` finds the fewest, and --min-sqnr sets another limit",
};

typedef enum { USABLE, DEGRADED, RUINED } Grade;

static double variance(double squares, double sum, double count) {
    return squares / count - pow(sum / count, 2);
}

/* What varies in float by little more than its own rounding has nothing to lose. */
static bool is_flattened(const QcThreshold *policy, const QcPartSums *sums) {
    double share = policy[QC_FLAT_SHARE].value, ours = variance(sums->signal, sums->sum, sums->count);
    return ours > QC_WORKING_FORMAT->epsilon * sums->signal / sums->count &&
           variance(sums->actual_squares, sums->actual_sum, sums->count) < share * ours;
}

/* A bound of the user's replaces the limits of a whole output. Its parts, which the bound cannot see, keep
 * the lower of the two. */
static Grade grade(const QcCheck *check, const QcPart *part, const QcPartSums *sums) {
    const QcThreshold *policy = check->policy;
    const QcGraph *graph = check->pipeline->reference;
    double floor = NAN, db = qc_part_db(sums), ruined_db = policy[QC_RUINED_DB].value;
    bool bounded =
        qc_expectations_bound(&check->job->suite->expect, check->result->outputs->pdata[part->output],
                              graph->n_outputs == 1, &floor);
    if (part->kind != QC_PART_VALUES) {
        if (!bounded && 100 * sums->agreed < policy[QC_TOKEN_AGREEMENT].value * sums->positions)
            return RUINED;
        return !bounded && !(sums->divergence <= policy[QC_TOKEN_DIVERGENCE].value * sums->positions)
                   ? DEGRADED
                   : USABLE;
    }
    if (((!bounded || !part->whole) && db < fmin(ruined_db, floor)) ||
        (!(floor < ruined_db) && is_flattened(policy, sums)))
        return RUINED;
    return !bounded && db < policy[QC_DEGRADED_DB].value ? DEGRADED : USABLE;
}

/* Of an output's parts, or with QC_NONE of all: the whole if it fares as badly as any. */
static int worst_part(const QcCheck *check, const QcGauge *gauge, const QcPartSums *sums, int output) {
    int worst = QC_NONE;
    double most = -INFINITY;
    for (int p = 0; p < gauge->n_parts; p++) {
        const QcPart *part = &gauge->parts[p];
        double loss = qc_part_loss(part, &sums[p]),
               badness = 4 * grade(check, part, &sums[p]) + 2 * part->whole + loss / (1 + loss);
        if ((output == QC_NONE || part->output == output) && sums[p].count > 0 && badness > most) {
            most = badness;
            worst = p;
        }
    }
    return worst;
}

static char *describe(const QcCheck *check, const QcGauge *gauge, int p, const QcPartSums *sums) {
    const QcPart *part = &gauge->parts[p];
    const char *output = gauge->graph->values[gauge->graph->outputs[part->output]]->name;
    double agreement = 100 * sums->agreed / sums->positions;
    g_autofree char *name = part->whole
                                ? g_strdup_printf("'%s'", output)
                                : g_strdup_printf("the part '%s' of '%s'", qc_part_name(gauge, p), output);
    if (part->kind == QC_PART_TOKENS)
        return g_strdup_printf("%s agrees on %.1f%% of the tokens, with a KL divergence of %.2g", name,
                               agreement, sums->divergence / sums->positions);
    if (part->kind == QC_PART_CLASSES)
        return g_strdup_printf("%s agrees in %.1f%% of its choices", name, agreement);
    if (isinf(sums->noise) || isnan(qc_part_db(sums)))
        return g_strdup_printf("%s is %s", name, isinf(sums->noise) ? "not finite" : "zero in float");
    return g_strdup_printf("%s keeps %.1f dB%s", name, qc_part_db(sums),
                           is_flattened(check->policy, sums) ? ", and is flattened to nearly one value" : "");
}

static QcObservation *observe_output(QcCheck *check, const QcGauge *gauge, int p, const QcPartSums *sums) {
    const QcPart *part = &gauge->parts[p];
    const QcOutputResult *output = check->result->outputs->pdata[part->output];
    Grade worst = grade(check, part, sums);
    g_autofree char *words = describe(check, gauge, p, sums);
    QcObservation *seen =
        worst == USABLE ? NULL
                        : qc_report(check, qc_check_node_of(check, output->tensor),
                                    worst == RUINED ? &QC_OUTPUT_RUINED : &QC_OUTPUT_DEGRADED, "%s", words);
    if (!seen)
        return NULL;
    seen->account->impact = qc_part_loss(part, sums);
    qc_figure(seen, "sqnr_db", qc_part_db(sums));
    if (check->padded)
        qc_detail(seen, "padding is left out of that figure");
    return seen;
}

/* A recording is judged by what the runtime gave, which no quantizer may be to blame for. */
static bool runtime_is_to_blame(const QcCheck *check, QcObservation *seen) {
    const QcNodeResult *row = seen->node ? seen->node->row : NULL;
    if (!row || !(row->recorded.noise > 4 * row->cumulative.noise))
        return false;
    qc_detail(seen, "in exact arithmetic the file keeps %.1f dB, so it is the runtime that loses it",
              qc_error_stats_sqnr_db(&row->cumulative));
    if (check->job->recording)
        qc_help(seen,
                "record the tensors before this one too, to find the node at which the runtime goes wrong");
    return true;
}

static void weigh_outputs(QcCheck *check, const QcPartSums *sums, QcBench *bench, bool explained) {
    const QcGauge *gauge = bench->gauge;
    struct {
        QcObservation *seen;
        int part;
    } worst[3] = {0}; /* that is ruined, that is degraded, and that misses its bound */
    for (int i = 0; i < gauge->graph->n_outputs; i++) {
        QcOutputResult *output = check->result->outputs->pdata[i];
        int part = worst_part(check, gauge, sums, i), whole = part;
        while (whole > 0 && !gauge->parts[whole].whole)
            whole--;
        QcObservation *seen = part == QC_NONE ? NULL : observe_output(check, gauge, part, &sums[part]),
                      *missed = qc_observe_min_sqnr(check, output);
        int slot = seen && seen->cause == &QC_OUTPUT_DEGRADED;
        if (seen && (!worst[slot].seen || seen->account->impact > worst[slot].seen->account->impact))
            worst[slot].seen = seen, worst[slot].part = part;
        if (missed && whole != QC_NONE && !worst[2].seen)
            worst[2].seen = missed, worst[2].part = whole;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(worst); i++)
        if (worst[i].seen && !explained && !runtime_is_to_blame(check, worst[i].seen))
            qc_blame(worst[i].seen, bench, worst[i].part);
    int part = worst_part(check, gauge, sums, QC_NONE);
    g_autofree char *words = part == QC_NONE ? NULL : describe(check, gauge, part, &sums[part]);
    if (words)
        check->result->quality = g_strdup_printf(
            "%s: %s",
            worst[2].seen ? "below their bound"
                          : (const char *[]){"usable", "degraded",
                                             "ruined"}[grade(check, &gauge->parts[part], &sums[part])],
            words);
}

static bool mark_culprits(const QcCulprits *culprits, const QcObservation *choice, bool *kept) {
    bool found = false;
    for (int n = 0; n < culprits->graph->n_nodes; n++) {
        const QcCulpritRole *role = &culprits->roles[n];
        QcQparams qparams = choice->range; /* stays so where the scale is computed */
        qc_qparams_of_node(culprits->graph, culprits->graph->nodes[n], &qparams);
        if (role->culprit != QC_NONE && role->owner == choice->node &&
            (role->original
                 ? choice->range.dtype == QC_UNDEFINED
                 : choice->range.dtype != QC_UNDEFINED && qc_qparams_equal(qparams, choice->range)))
            found = kept[role->culprit] = true;
    }
    return found;
}

static void weigh_choice(QcObservation *choice, const QcPartSums *measured, const QcPartSums *together,
                         QcBench *bench) {
    const QcCheck *check = bench->check;
    g_autofree bool *kept = g_new0(bool, bench->culprits->count + 1);
    g_autofree QcPartSums *alone =
        mark_culprits(bench->culprits, choice, kept) ? qc_bench_alone(bench, kept) : NULL;
    for (int p = 0; alone && p < bench->gauge->n_parts; p++) {
        const QcPart *part = &bench->gauge->parts[p];
        double all = qc_part_loss(part, &together[p]),
               share = all > 0 ? qc_part_loss(part, &alone[p]) / all : 0;
        choice->output_db =
            fmin(choice->output_db, part->kind == QC_PART_VALUES ? qc_part_db(&alone[p]) : NAN);
        choice->output_share = fmax(choice->output_share, fmin(share, 1));
        choice->ruins |= grade(check, part, &measured[p]) == RUINED &&
                         grade(check, part, &together[p]) == RUINED &&
                         share >= check->policy[QC_FELT_SHARE].value;
        choice->account->impact = fmax(choice->account->impact, qc_part_loss(part, &alone[p]));
    }
    int worst = alone ? worst_part(check, bench->gauge, alone, QC_NONE) : QC_NONE;
    if (worst == QC_NONE)
        return;
    g_autofree char *words = describe(check, bench->gauge, worst, &alone[worst]);
    g_autofree char *samples = qc_bench_text(bench);
    qc_detail(choice, "on %s, with nothing else quantized, %s", samples, words);
    qc_detail(choice, "that is %s%.0f%% of the noise of the output that feels it most",
              100 * choice->output_share < 1 ? "under " : "", fmax(100 * choice->output_share, 1));
    qc_figure(choice, "output_sqnr_db", choice->output_db);
    qc_figure(choice, "output_share", choice->output_share);
}

static int most_suspect_first(const void *first, const void *second) {
    const QcObservation *a = *(QcObservation *const *)first, *b = *(QcObservation *const *)second;
    return a->loses_sign != b->loses_sign ? b->loses_sign - a->loses_sign
                                          : (a->kept_db > b->kept_db) - (a->kept_db < b->kept_db);
}

static double harm_db(const QcObservation *choice) {
    return fmin(qc_error_stats_sqnr_db(&choice->node->row->shadow),
                choice->range.dtype == QC_UNDEFINED ? NAN : choice->kept_db);
}

static int most_harmful_first(const void *first, const void *second) {
    double a = harm_db(*(QcObservation *const *)first), b = harm_db(*(QcObservation *const *)second);
    return (a > b) - (a < b);
}

static void weigh_choices(const QcCheck *check, const QcPartSums *measured, QcBench *bench) {
    g_autoptr(GPtrArray) choices = g_ptr_array_new();
    g_autofree bool *after_a_mistake = qc_check_downstream_of_mistakes(check);
    for (guint i = 0; i < check->seen->len; i++) {
        QcObservation *seen = check->seen->pdata[i];
        if (seen->kind == QC_CHOICE && !after_a_mistake[seen->node->segment->index])
            g_ptr_array_add(choices, seen);
    }
    if (choices->len == 0)
        return;
    /* A heavy model affords so few trials that they go where the harm was measured. */
    g_ptr_array_sort(choices, check->job->workload.is_heavy ? most_harmful_first : most_suspect_first);
    g_autofree bool *every = g_new(bool, qc_bench_culprits(bench)->count + 1);
    for (int c = 0; c < bench->culprits->count; c++)
        every[c] = true;
    g_autofree QcPartSums *together = qc_bench_alone(bench, every);
    for (guint i = 0; i < MIN(choices->len, (guint)qc_bench_budget(bench) / 3); i++)
        weigh_choice(choices->pdata[i], measured, together, bench);
}

/* With nothing to count, each is 0 / 0, and so undefined. */
static void publish_figures(const QcPart *part, const QcPartSums *sums, QcOutputResult *output) {
    output->pooled_cosine = sums->cosines / sums->pooled;
    if (part->kind != QC_PART_TOKENS)
        return;
    output->kl_divergence = sums->divergence / sums->positions;
    output->top1_agreement = 100 * sums->agreed / sums->positions;
    output->perplexity = exp(sums->surprise / sums->foretold);
    output->float_perplexity = exp(sums->float_surprise / sums->foretold);
}

void qc_weigh(QcCheck *check, const QcPartSums *sums, QcBench *bench) {
    for (int p = 0; p < bench->gauge->n_parts; p++) {
        const QcPart *part = &bench->gauge->parts[p];
        if (part->whole)
            publish_figures(part, &sums[p], check->result->outputs->pdata[part->output]);
    }
    bool explained = false;
    for (guint i = 0; i < check->seen->len; i++)
        explained |= ((const QcObservation *)check->seen->pdata[i])->kind == QC_MISTAKE;
    weigh_choices(check, sums, bench);
    weigh_outputs(check, sums, bench, explained && !check->job->suite->allow);
}
