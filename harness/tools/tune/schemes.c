/* The changes that cost nothing at run time: per-channel weights, other observers, and an eighth bit for
 * weights that do not saturate with it. */
#include "harness/tools/tune/tuner.h"

/* Shares of an output's noise. */
static const double NEGLIGIBLE = 0.001, LARGE = 0.02;
static const double CLEARLY_LESS = 0.9;
enum { MAX_HALVINGS = 2 };

typedef struct {
    const QcQuantizer *quantizer;
    const QcOption *option;
    double gain; /* shares of the outputs' noise, summed */
} Change;

static int by_gain(const void *a, const void *b) {
    const Change *first = a, *second = b;
    return (first->gain < second->gain) - (first->gain > second->gain);
}

static void apply(const QcTuner *tuner, const Change *change, QcChoice *choices) {
    for (guint i = 0; i < change->quantizer->owners->len; i++) {
        int unit = g_array_index(change->quantizer->owners, int, i);
        QcQconfig *qconfig = &choices[unit].qconfig;
        if (change->quantizer->layer != QC_NONE) {
            qconfig->weight = change->option->scheme;
        } else if (tuner->units[unit].patterns) {
            qconfig->activation.observer = change->option->scheme.observer;
            qconfig->activation.percentile = change->option->scheme.percentile;
        }
    }
}

/* In some output, and at the cost of none: one that loses on these samples may lose more on others. */
static bool is_better(const QcTuner *tuner, const QcScore *score) {
    bool gains = false, loses = false;
    for (int i = 0; i < tuner->n_outputs; i++) {
        gains |= qc_score_db(score, i) > qc_score_db(tuner->score, i);
        loses |= qc_score_db(score, i) < qc_score_db(tuner->score, i);
    }
    return gains && !loses;
}

/* Keeps the changes if together they help, and else tries each half. */
static void try_changes(QcTuner *tuner, const Change *changes, guint count, int halvings) {
    if (count == 0 || tuner->error || qc_meets_floors(tuner, tuner->score))
        return;
    g_autofree QcChoice *choices = g_memdup2(tuner->choices, tuner->n_units * sizeof *choices);
    for (guint i = count; i-- > 0;) /* where two set one unit, the greater gain wins */
        apply(tuner, &changes[i], choices);
    g_autofree QcScore *score = qc_try(tuner, choices, false);
    if (score && is_better(tuner, score)) {
        qc_adopt(tuner, choices, g_steal_pointer(&score));
    } else if (count > 1 && halvings > 0) {
        try_changes(tuner, changes, count / 2, halvings - 1);
        try_changes(tuner, changes + count / 2, count - count / 2, halvings - 1);
    }
}

static double predicted_gain(const QcTuner *tuner, const QcQuantizer *quantizer, const QcOption *option,
                             const double *totals) {
    const QcOption *current = qc_option_in(quantizer, tuner->choices);
    double gain = 0;
    for (int i = 0; i < tuner->n_outputs; i++)
        if (totals[i] > 0)
            gain += (qc_option_effect(quantizer, current, i) - qc_option_effect(quantizer, option, i)) /
                    totals[i];
    return gain;
}

static bool is_allowed(const QcTuner *tuner, const QcQuantizer *quantizer, const QcOption *option, int bits) {
    const QcUnit *unit = &tuner->units[quantizer->layer];
    if (option->scheme.bits == 7)
        return true;
    return option == quantizer->options ? !unit->saturated : bits == 8 && !unit->saturates;
}

/* Among the start and the options of at most so many bits; NULL if none is allowed. */
static const QcOption *best_weights(const QcTuner *tuner, const QcQuantizer *quantizer, int bits,
                                    const double *totals) {
    const QcOption *best = NULL;
    for (const QcOption *option = quantizer->options; option < quantizer->options + quantizer->n_options;
         option++)
        if (is_allowed(tuner, quantizer, option, bits) &&
            (!best || predicted_gain(tuner, quantizer, option, totals) >
                          predicted_gain(tuner, quantizer, best, totals)))
            best = option;
    return best;
}

static GArray *weight_changes(const QcTuner *tuner, int bits) {
    g_autofree double *totals = qc_total_effects(tuner, tuner->choices);
    GArray *changes = g_array_new(FALSE, FALSE, sizeof(Change));
    for (const QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        if (quantizer->layer == QC_NONE || tuner->choices[quantizer->layer].is_float)
            continue;
        Change change = {quantizer, best_weights(tuner, quantizer, bits, totals)};
        change.gain = change.option ? predicted_gain(tuner, quantizer, change.option, totals) : 0;
        if (change.gain > NEGLIGIBLE)
            g_array_append_val(changes, change);
    }
    g_array_sort(changes, by_gain);
    return changes;
}

static void improve_weights(QcTuner *tuner, int bits) {
    if (qc_meets_floors(tuner, tuner->score))
        return;
    g_autoptr(GArray) changes = weight_changes(tuner, bits);
    if (bits == 8 && changes->len > 0) {
        g_autofree QcChoice *choices = g_memdup2(tuner->choices, tuner->n_units * sizeof *choices);
        for (guint i = 0; i < changes->len; i++)
            apply(tuner, &g_array_index(changes, Change, i), choices);
        g_free(qc_try(tuner, choices, true));
        g_array_unref(changes);
        changes = weight_changes(tuner, bits);
    }
    try_changes(tuner, (Change *)changes->data, changes->len, MAX_HALVINGS);
}

/* Errors of one size need not travel alike, so a quantizer that matters has every option carried through. */
static void want_options(QcTuner *tuner) {
    g_autofree QcChoice *start = qc_start_choices(tuner);
    g_autofree double *totals = qc_total_effects(tuner, start);
    for (QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        double share = qc_start_share(tuner, quantizer, totals);
        QcOption *best = quantizer->options;
        for (QcOption *option = best; option < quantizer->options + quantizer->n_options; option++) {
            option->wanted |= share > LARGE;
            best = option->own_noise < best->own_noise ? option : best;
        }
        best->wanted |= quantizer->layer == QC_NONE && share > NEGLIGIBLE &&
                        best->own_noise < CLEARLY_LESS * quantizer->options[0].own_noise;
    }
}

static bool is_set_by_its_writer(const QcTuner *tuner, const QcQuantizer *quantizer) {
    const QcNode *writer = qc_graph_producer(tuner->start->fused, g_array_index(quantizer->values, int, 0));
    return writer && qc_unit_of(tuner, writer->name) != QC_NONE;
}

static void improve_observers(QcTuner *tuner) {
    if (qc_meets_floors(tuner, tuner->score))
        return;
    g_autofree double *totals = qc_total_effects(tuner, tuner->choices);
    g_autoptr(GArray) together = g_array_new(FALSE, FALSE, sizeof(Change));
    g_autoptr(GArray) apart = g_array_new(FALSE, FALSE, sizeof(Change));

    for (const QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        Change best = {quantizer, NULL, NEGLIGIBLE};
        for (int o = 1; quantizer->layer == QC_NONE && o < quantizer->n_options; o++) {
            const QcOption *option = &quantizer->options[o];
            double gain = option->effect ? predicted_gain(tuner, quantizer, option, totals) : 0;
            best = gain > best.gain ? (Change){quantizer, option, gain} : best;
        }
        /* An input shares its reader's scheme with that reader's output, which the change may harm. */
        if (best.option)
            g_array_append_val(is_set_by_its_writer(tuner, quantizer) ? together : apart, best);
    }
    g_array_sort(together, by_gain);
    try_changes(tuner, (Change *)together->data, together->len, MAX_HALVINGS);
    for (guint i = 0; i < apart->len; i++)
        try_changes(tuner, &g_array_index(apart, Change, i), 1, 0);
}

void qc_improve_schemes(QcTuner *tuner) {
    if (qc_meets_floors(tuner, tuner->score))
        return;
    want_options(tuner);
    if (!qc_measure_effects(tuner))
        return;
    improve_weights(tuner, 7);
    improve_observers(tuner);
    improve_weights(tuner, 8);
}

bool qc_proposes_8_bits(const QcTuner *tuner, int unit) {
    const QcChoice *choice = &tuner->choices[unit];
    return !choice->is_float && choice->qconfig.weight.bits == 8 &&
           !qc_scheme_equal(&choice->qconfig.weight, &tuner->units[unit].start.weight);
}

bool qc_avoid_saturation(QcTuner *tuner) {
    g_autofree double *totals = qc_total_effects(tuner, tuner->choices);
    bool changed = false;
    for (const QcQuantizer *quantizer = tuner->quantizers; quantizer->values; quantizer++) {
        const QcOption *current =
            quantizer->layer == QC_NONE ? NULL : qc_option_in(quantizer, tuner->choices);
        const QcOption *safe = current && !is_allowed(tuner, quantizer, current, 8)
                                   ? best_weights(tuner, quantizer, 8, totals)
                                   : NULL;
        if (safe)
            apply(tuner, &(Change){quantizer, safe}, tuner->choices);
        changed |= safe != NULL;
    }
    QcScore *score = changed ? qc_try(tuner, tuner->choices, false) : NULL;
    if (score)
        qc_adopt(tuner, tuner->choices, score);
    return changed;
}
