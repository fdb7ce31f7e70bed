/* Tries every edit at every node of a stretch. An edit is the answer if the recording would be a healthy
 * one of the edited stretch; of several, the one that leaves least, unless it needs more numbers to do so. */
#include "harness/ladder/recorded/stretch.h"

static const QcEditKind *const EXACT_EDITS[] = {QC_APPROXIMATIONS, QC_STRUCTURE_EDITS, QC_PARAMETER_EDITS,
                                                QC_QPARAM_EDITS,   QC_ATTRIBUTE_EDITS, NULL};
static const QcEditKind *const FITTED_EDITS[] = {QC_FITTED_STRUCTURE_EDITS, QC_FITTED_ATTRIBUTE_EDITS,
                                                 QC_FITTED_PARAMETER_EDITS, QC_FITTED_QPARAM_EDITS,
                                                 QC_CHANNEL_EDITS,          NULL};
static const QcEditKind *const QUIET_EDITS[] = {QC_FITTED_PARAMETER_EDITS, NULL};
static const double NOTHING_LEFT = 1e-5; /* of the difference: no other edit could do clearly better */
/* Elements that must differ for each fitted number, as those could follow any few. */
static const double FOR_A_FIT = 4, FOR_AN_EXACT_FIT = 2;

typedef struct {
    const QcStretch *stretch;
    double noise, last_work;
    QcSearch found;
    bool any_shape;
    bool only_layers; /* whose sums are exact on any device, so that a small factor is no approximation */
} Search;

typedef struct {
    double recorded, exact;
} Distances;

/* From the replay whose quantizers do not round. */
static Distances distances_from_smooth(const QcStretch *stretch, const QcHypothesis *guess) {
    Distances sums = {0};
    for (guint i = 0; stretch->quantizes && i < stretch->samples->len; i++) {
        QcSpecimen *sample = stretch->samples->pdata[i];
        QcHypothesis again = qc_hypothesis(guess->edit, guess->scope);
        g_autoptr(QcTensor) rounded = qc_hypothesis_output(stretch, sample, &again);
        again.edit.smooth = true;
        g_autoptr(QcTensor) smooth = qc_hypothesis_output(stretch, sample, &again);
        sums.recorded += qc_gaps(smooth, sample->recorded);
        sums.exact += qc_gaps(smooth, rounded);
    }
    return sums;
}

/* With quantizers, the recording must be about as near to the smooth replay as the rounded one is. */
static bool leaves_only_rounding(const Search *search, const QcHypothesis *guess) {
    const QcStretch *stretch = search->stretch;
    double allowed = stretch->rounding + search->noise;
    if (guess->left <= allowed)
        return true;
    Distances from = distances_from_smooth(stretch, guess);
    double factor = stretch->recorded->check->policy[QC_STRETCH_NOISE].value + 6 / sqrt(stretch->elements);
    return from.exact > 0 && isfinite(from.exact) && from.recorded <= factor * from.exact + allowed;
}

/* Ties that fall the other way leave a recording as near to the smooth replay as it was. */
static bool may_be_ties(const Search *search) {
    const double LITTLE = 1.0 / 3;
    Distances from = distances_from_smooth(search->stretch, &search->found.guess);
    return !(from.recorded - from.exact > LITTLE * search->stretch->apart);
}

static void consider(Search *search, QcHypothesis guess) {
    const QcStretch *stretch = search->stretch;
    QcHypothesis *best = &search->found.guess;
    qc_hypothesis_measure(stretch, &guess);
    double numbers = 0, least = NOTHING_LEFT * stretch->apart;
    for (int i = 0; i < guess.story.n_numbers; i++)
        numbers += guess.edit.numbers[i] != 0;
    bool better = (guess.story.n_numbers > 0 && guess.edit.kind != best->edit.kind ? 2 : 1.1) *
                      (guess.left + least) <
                  best->left + least,
         as_good = guess.left <= 1.1 * best->left + least && guess.story.n_numbers <= best->story.n_numbers;
    if (guess.blamed == QC_NONE || !(better || as_good) ||
        stretch->differing < (guess.left < least ? FOR_AN_EXACT_FIT : FOR_A_FIT) * numbers ||
        !(guess.left < stretch->recorded->check->policy[QC_LEFT_SHARE].value * stretch->apart) ||
        !leaves_only_rounding(search, &guess))
        return;
    if (better) {
        guess.edit.numbers = NULL;
        search->found = (QcSearch){guess};
    } else if (qc_hypothesis_node(stretch, &guess) != qc_hypothesis_node(stretch, best)) {
        search->found.rival = qc_hypothesis_node(stretch, &guess);
    }
}

/* Most edits are far off, which the worst sample alone shows. */
static bool is_promising(const QcStretch *stretch, QcHypothesis *guess) {
    QcSpecimen *worst = stretch->samples->pdata[0];
    g_autoptr(QcTensor) output = qc_hypothesis_output(stretch, worst, guess);
    return guess->changed && qc_gaps(output, worst->recorded) < worst->apart / 2;
}

/* Where one channel is wrong, few elements may differ: enough for one number, and too few for all. */
static void keep_largest(double *numbers, int count) {
    int largest = 0;
    for (int i = 1; i < count; i++)
        largest = fabs(numbers[i]) > fabs(numbers[largest]) ? i : largest;
    for (int i = 0; i < count; i++)
        numbers[i] = i == largest ? numbers[i] : 0;
}

/* Says whether the edit changed anything. */
static bool try_edit(Search *search, QcEdit edit, int scope) {
    const QcStretch *stretch = search->stretch;
    edit.any_shape = search->any_shape;
    QcHypothesis first = qc_hypothesis(edit, scope);
    bool promising = is_promising(stretch, &first);
    int count = first.story.n_numbers;
    g_autofree double *numbers = g_new0(double, count);
    edit.numbers = numbers;
    QcHypothesis guess = qc_hypothesis(edit, scope);
    if (count > 0) {
        QcHypothesis screened = guess;
        promising = count * FOR_AN_EXACT_FIT <= stretch->elements &&
                    (count > 1 || (qc_fit(stretch, &first, numbers, 1) && is_promising(stretch, &screened)));
        if (promising && !qc_fit(stretch, &first, numbers, stretch->samples->len)) {
            search->found.cut_short = true;
            promising = false;
        }
    }
    if (promising)
        consider(search, guess);
    if (promising && count > 1 && search->found.guess.blamed == QC_NONE) {
        keep_largest(numbers, count);
        consider(search, guess);
    }
    return first.changed;
}

/* A kernel that is wrong at one node is likely wrong at every node of its operator. Later steps come first,
 * as they cost least to replay. */
static void try_kind(Search *search, const QcEditKind *kind, bool everywhere) {
    const QcStretch *stretch = search->stretch;
    g_autoptr(GHashTable) places = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (int s = stretch->n_steps - 1; s >= 0; s--) {
        const QcGraph *body = stretch->steps[s]->body;
        if (search->only_layers && qc_count_layers(body) == 0)
            continue;
        for (int i = 0; i < body->n_nodes * kind->variants; i++) {
            QcEdit edit = {kind, i % kind->variants, body->nodes[i / kind->variants]};
            search->found.cut_short |= stretch->recorded->work_left < search->last_work;
            if (stretch->recorded->work_left < search->last_work || !qc_edit_may_apply(&edit, edit.node) ||
                !try_edit(search, edit, s) || !everywhere)
                continue;
            char *key = g_strdup_printf("%s %d", edit.node->op, edit.variant);
            int count = GPOINTER_TO_INT(g_hash_table_lookup(places, key)) + 1;
            g_hash_table_insert(places, key, GINT_TO_POINTER(count));
            if (count == 2)
                try_edit(search, (QcEdit){kind, edit.variant, .op = edit.node->op}, QC_EVERY_STEP);
        }
    }
}

static void try_lists(Search *search, const QcEditKind *const *lists, bool everywhere) {
    for (; *lists; lists++)
        for (const QcEditKind *kind = *lists;
             kind->apply && search->found.guess.left > NOTHING_LEFT * search->stretch->apart; kind++)
            try_kind(search, kind, everywhere);
}

/* Any mistake that drives a tensor past its range gives one value everywhere, so that points to none. */
static bool is_flattened(const QcStretch *stretch) {
    for (guint i = 0; i < stretch->samples->len; i++) {
        const QcTensor *recorded = ((const QcSpecimen *)stretch->samples->pdata[i])->recorded;
        if (recorded->count < 2 || !qc_tensor_is_flat(recorded))
            return false;
    }
    return true;
}

QcSearch qc_search(const QcStretch *stretch, double noise, bool wrong) {
    Search search = {stretch, noise, stretch->recorded->work_left / 4, {qc_hypothesis((QcEdit){0}, 0)}};
    if (is_flattened(stretch))
        return search.found;
    bool is_faint = !wrong && may_be_ties(&search);
    try_lists(&search, EXACT_EDITS, true);
    search.only_layers = is_faint;
    try_lists(&search, is_faint ? QUIET_EDITS : FITTED_EDITS, false);
    return search.found;
}

QcSearch qc_search_shape(const QcStretch *stretch) {
    Search search = {stretch, 0, 0, {qc_hypothesis((QcEdit){0}, 0)}, .any_shape = true};
    try_lists(&search, (const QcEditKind *const[]){QC_ATTRIBUTE_EDITS, NULL}, true);
    return search.found;
}
