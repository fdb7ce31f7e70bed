/* Leaves nodes in float until the target is met: first those that remove the most noise for the least work.
 * The ranking proposes each step and a trial decides it. At the end, steps that are not needed are undone. */
#include <math.h>
#include <string.h>

#include "harness/tools/tune/tuner.h"

/* Trials scatter by a few percent, as every later rounding falls anew. A step must promise more than that. */
static const double LEAST_STEP = 0.05, SCATTER_DB = 0.1;
static const double LARGE_LAYER = 0.005;  /* of the multiply-adds */
static const double WORK_PER_ELEMENT = 4; /* in multiply-adds, so that a float Add is not free */

/* A quantizer goes once all its units are float. Short of that, floating only those without weights keeps a
 * skip connection exact, or parts the tensors of a Concat; what that gains is a guess until it is tried. */
typedef enum { REMOVE, RELIEVE, KINDS } Kind;

typedef struct {
    QcTuner *tuner;
    bool *tried;    /* by quantizer and kind */
    double *needed; /* by output: the share of its noise that has still to go */
    double *totals;
    GArray **touching; /* by unit: its quantizers */
} Search;

static bool top1_falls_short(const QcTuner *tuner, const QcScore *score) {
    return qc_top1_falls_short(tuner->target, qc_top1_drop(score->top1));
}

bool qc_meets_floors(const QcTuner *tuner, const QcScore *score) {
    for (int i = 0; i < tuner->n_outputs; i++)
        if (qc_score_db(score, i) < tuner->floor_db[i])
            return false;
    return !top1_falls_short(tuner, score);
}

void qc_adopt(QcTuner *tuner, const QcChoice *choices, QcScore *score) {
    memmove(tuner->choices, choices, tuner->n_units * sizeof *choices);
    g_free(tuner->score);
    tuner->score = score;
}

static void set_float(QcChoice *choices, const GArray *units, bool is_float) {
    for (guint i = 0; i < units->len; i++)
        choices[g_array_index(units, int, i)].is_float = is_float;
}

static double work_of(const QcTuner *tuner, const GArray *units) {
    double work = 1;
    for (guint i = 0; i < units->len; i++) {
        const QcUnit *unit = &tuner->units[g_array_index(units, int, i)];
        work += unit->multiply_adds + WORK_PER_ELEMENT * unit->elements;
    }
    return work;
}

static GArray *units_of_move(const QcTuner *tuner, const QcChoice *choices, int move) {
    const GArray *all = tuner->quantizers[move / KINDS].units;
    GArray *units = g_array_new(FALSE, FALSE, sizeof(int));
    for (guint i = 0; i < all->len; i++) {
        int unit = g_array_index(all, int, i);
        if (!choices[unit].is_float && tuner->units[unit].patterns &&
            (move % KINDS == REMOVE || !tuner->units[unit].weighted))
            g_array_append_val(units, unit);
    }
    return units;
}

/* The shares of noise that the move should remove, as far as they are needed. Leaves `choices` as it was. */
static double promise_of(const Search *search, QcChoice *choices, int move, const GArray *units) {
    const QcTuner *tuner = search->tuner;
    g_autoptr(GPtrArray) touched = g_ptr_array_new();
    g_autofree double *removed = g_new0(double, tuner->n_outputs);
    for (guint i = 0; i < units->len; i++) {
        const GArray *quantizers = search->touching[g_array_index(units, int, i)];
        for (guint q = 0; q < quantizers->len; q++)
            if (!g_ptr_array_find(touched, &tuner->quantizers[g_array_index(quantizers, int, q)], NULL))
                g_ptr_array_add(touched, &tuner->quantizers[g_array_index(quantizers, int, q)]);
    }
    for (guint q = 0; q < touched->len; q++) {
        const QcQuantizer *quantizer = touched->pdata[q];
        const QcOption *option = qc_option_in(quantizer, choices);
        set_float(choices, units, true);
        double part = !qc_option_in(quantizer, choices)                                          ? 1
                      : move % KINDS == RELIEVE && quantizer == &tuner->quantizers[move / KINDS] ? 0.5
                                                                                                 : 0;
        set_float(choices, units, false);
        for (int i = 0; i < tuner->n_outputs; i++)
            removed[i] += part * qc_option_effect(quantizer, option, i);
    }
    double promise = 0;
    for (int i = 0; i < tuner->n_outputs; i++)
        promise += search->totals[i] > 0 ? fmin(removed[i] / search->totals[i], search->needed[i]) : 0;
    return promise;
}

static bool is_affordable(const QcTuner *tuner, QcChoice *choices, const GArray *units) {
    set_float(choices, units, true);
    bool affordable = qc_int8_percent(tuner, choices) > 0 && qc_keeps_enough_int8(tuner, choices);
    set_float(choices, units, false);
    return affordable;
}

static int best_move(const Search *search, QcChoice *choices, double *promise) {
    int best = QC_NONE;
    double best_yield = 0;
    for (int move = 0; move < search->tuner->n_quantizers * KINDS; move++) {
        g_autoptr(GArray) units = search->tried[move] ? NULL : units_of_move(search->tuner, choices, move);
        double gain = units && units->len > 0 ? promise_of(search, choices, move, units) : 0;
        if (!units || gain == 0 || (move % KINDS == RELIEVE && gain < LEAST_STEP / 4))
            continue;
        double yield = gain / work_of(search->tuner, units);
        if (yield > best_yield && is_affordable(search->tuner, choices, units)) {
            best = move;
            best_yield = yield;
            *promise = gain;
        }
    }
    return best;
}

/* Gives the largest need. Top-1 does not say how much noise is too much, so it asks for all of it. */
static double assess_needs(Search *search) {
    const QcTuner *tuner = search->tuner;
    double largest = 0;
    for (int i = 0; i < tuner->n_outputs; i++) {
        search->needed[i] =
            i == tuner->classifier && top1_falls_short(tuner, tuner->score)
                ? 1
                : fmax(1 - pow(10, (qc_score_db(tuner->score, i) - tuner->floor_db[i]) / 10), 0);
        largest = fmax(largest, search->needed[i]);
    }
    g_free(search->totals);
    search->totals = qc_total_effects(tuner, tuner->choices);
    return largest;
}

/* False once nothing is left to try. */
static bool take_step(Search *search) {
    QcTuner *tuner = search->tuner;
    g_autofree QcChoice *choices = g_memdup2(tuner->choices, tuner->n_units * sizeof *choices);
    g_autoptr(GArray) step = g_array_new(FALSE, FALSE, sizeof(int));
    double wanted = fmin(assess_needs(search), LEAST_STEP), promised = 0, promise = 0, gain = 0;
    bool guessed = false;
    for (int move; promised < wanted && (move = best_move(search, choices, &promise)) != QC_NONE;) {
        g_autoptr(GArray) units = units_of_move(tuner, choices, move);
        g_array_append_vals(step, units->data, units->len);
        set_float(choices, units, true);
        search->tried[move] = true;
        guessed |= move % KINDS == RELIEVE;
        promised += promise;
    }
    g_autofree QcScore *score = step->len > 0 ? qc_try(tuner, choices, false) : NULL;
    if (!score)
        return false;
    for (int i = 0; i < tuner->n_outputs; i++)
        gain += search->needed[i] > 0 ? qc_score_db(score, i) - qc_score_db(tuner->score, i) : 0;
    if (gain > (guessed ? 0 : -SCATTER_DB) || qc_meets_floors(tuner, score)) {
        qc_adopt(tuner, choices, g_steal_pointer(&score));
        g_ptr_array_add(tuner->floated, g_steal_pointer(&step));
    }
    return true;
}

static int by_falling_work(const void *a, const void *b, void *tuner) {
    double first = work_of(tuner, *(GArray *const *)a), second = work_of(tuner, *(GArray *const *)b);
    return (first < second) - (first > second);
}

static bool undo_if_spare(QcTuner *tuner, const GArray *units) {
    g_autofree QcChoice *choices = g_memdup2(tuner->choices, tuner->n_units * sizeof *choices);
    set_float(choices, units, false);
    g_autofree QcScore *score = qc_try(tuner, choices, false);
    if (!score || !qc_meets_floors(tuner, score))
        return false;
    qc_adopt(tuner, choices, g_steal_pointer(&score));
    return true;
}

/* The costliest first. Of a step that is needed, a large layer may still not be. */
static void undo_spare_steps(QcTuner *tuner) {
    g_autoptr(GArray) layer = g_array_set_size(g_array_new(FALSE, FALSE, sizeof(int)), 1);
    g_ptr_array_sort_with_data(tuner->floated, by_falling_work, tuner);
    for (guint s = 0; s < tuner->floated->len;) {
        GArray *step = tuner->floated->pdata[s];
        if (undo_if_spare(tuner, step)) {
            g_ptr_array_remove_index(tuner->floated, s);
            continue;
        }
        for (guint i = step->len; step->len > 1 && i-- > 0;) {
            int unit = g_array_index(layer, int, 0) = g_array_index(step, int, i);
            if (tuner->units[unit].multiply_adds > LARGE_LAYER * tuner->multiply_adds &&
                undo_if_spare(tuner, layer))
                g_array_remove_index(step, i);
        }
        s++;
    }
}

void qc_leave_nodes_float(QcTuner *tuner) {
    if (qc_meets_floors(tuner, tuner->score))
        return;
    g_autofree bool *tried = g_new0(bool, (size_t)KINDS * tuner->n_quantizers);
    g_autofree double *needed = g_new0(double, tuner->n_outputs);
    g_autoptr(GPtrArray) touching = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (int unit = 0; unit < tuner->n_units; unit++)
        g_ptr_array_add(touching, g_array_new(FALSE, FALSE, sizeof(int)));
    for (int q = 0; q < tuner->n_quantizers; q++) {
        for (guint i = 0; i < tuner->quantizers[q].units->len; i++)
            g_array_append_val(touching->pdata[g_array_index(tuner->quantizers[q].units, int, i)], q);
        /* The weights that were chosen from the shadow pass are now carried through too. */
        QcOption *option = (QcOption *)qc_option_in(&tuner->quantizers[q], tuner->choices);
        if (option)
            option->wanted = true;
    }
    Search search = {tuner, tried, needed, NULL, (GArray **)touching->pdata};
    bool going = qc_measure_effects(tuner);
    while (going && !qc_meets_floors(tuner, tuner->score))
        going = take_step(&search);
    if (going)
        undo_spare_steps(tuner);
    g_free(search.totals);
}
