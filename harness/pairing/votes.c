/* Each unknown factor has three witnesses: the weights of the nodes that write it, worked out from the inputs
 * on; those of the nodes that read it, from the outputs back; and the writers' biases. The factors between
 * one set of writers and their readers are a region, which is rescaled if most of them cancel. A channel
 * that does not is given the factor that leaves the difference in one layer's rows, where the ladder names
 * it. */
#include "harness/pairing/factors.h"
#include "harness/pairing/flow.h"
#include "harness/pairing/sites.h"

typedef enum { WRITERS, READERS, BIASES, WITNESSES } Witness;

typedef struct {
    GArray *said[WITNESSES]; /* QcEstimate; NULL once they are pooled */
    QcEstimate pooled[WITNESSES];
    bool read_alone; /* by a layer with one input to a group, which can show it as a factor of its rows */
    bool stated;     /* by a Mul that only the candidate has */
} Unknown;

typedef struct {
    QcEstimate *rows, *inputs;
} Fit;

typedef struct {
    const QcSites *sites;
    Unknown *unknowns; /* by label */
    Fit *fits;         /* by site */
    int *regions;      /* sets of labels */
} Vote;

static void say(Vote *vote, int label, Witness witness, QcEstimate estimate) {
    Unknown *unknown = &vote->unknowns[label];
    if (label < QC_FIRST_UNKNOWN)
        return;
    if (!unknown->said[witness])
        unknown->said[witness] =
            g_array_append_val(g_array_new(FALSE, FALSE, sizeof(QcEstimate)), unknown->pooled[witness]);
    g_array_append_val(unknown->said[witness], estimate);
}

static QcEstimate heard(Vote *vote, int label, Witness witness) {
    Unknown *unknown = &vote->unknowns[label];
    g_autoptr(GArray) said = g_steal_pointer(&unknown->said[witness]);
    if (said)
        unknown->pooled[witness] = qc_estimates_pool((QcEstimate *)said->data, said->len);
    return label == QC_NO_FACTOR ? QC_FACTOR_OF_ONE : unknown->pooled[witness];
}

typedef struct {
    const int *labels;
    const QcEstimate *fitted;
    int64_t per_group;
} End;

/* What is known at one end of a layer settles the factor that the fit left open, and so tells of the
 * other. */
static void pass_on(Vote *vote, Witness witness, int64_t groups, End from, End to) {
    g_autofree QcEstimate *open = g_new(QcEstimate, from.per_group);
    for (int64_t g = 0; g < groups; g++) {
        for (int64_t i = 0, at = g * from.per_group; i < from.per_group; i++, at++)
            open[i] = qc_estimate_quotient(from.fitted[at], heard(vote, from.labels[at], witness));
        QcEstimate common = qc_estimates_pool(open, from.per_group);
        for (int64_t at = g * to.per_group; at < (g + 1) * to.per_group; at++)
            say(vote, to.labels[at], witness, qc_estimate_quotient(to.fitted[at], common));
    }
}

/* Gives one of the unknowns among the labels, which are now of one region; or QC_NONE. */
static int join_region(Vote *vote, const int *labels, int64_t count) {
    int first = QC_NONE;
    for (int64_t i = 0; i < count; i++)
        if (labels[i] >= QC_FIRST_UNKNOWN)
            first = qc_sets_join(vote->regions, first == QC_NONE ? labels[i] : first, labels[i]);
    return first;
}

static void hear_site(Vote *vote, guint index, Witness witness) {
    const QcSite *site = &g_array_index(vote->sites->sites, QcSite, index);
    const QcGains *ours = site->ours;
    const Fit *fit = &vote->fits[index];
    End in = {site->in, fit->inputs, ours->group_inputs},
        out = {site->out, fit->rows, ours->channels / ours->groups};
    if (fit->rows)
        pass_on(vote, witness, ours->groups, witness == WRITERS ? in : out, witness == WRITERS ? out : in);
}

static void fit_site(Vote *vote, guint index) {
    const QcSite *site = &g_array_index(vote->sites->sites, QcSite, index);
    int in = join_region(vote, site->in, site->n_in),
        out = join_region(vote, site->out, site->ours->channels);
    if (in == QC_NONE && out == QC_NONE)
        return;
    Fit *fit = &vote->fits[index];
    *fit = (Fit){g_new(QcEstimate, site->ours->channels), g_new(QcEstimate, site->n_in)};
    qc_fit_factors(site->ours, site->theirs, fit->rows, fit->inputs);
    for (int64_t c = 0; c < site->ours->channels; c++)
        say(vote, site->out[c], BIASES, qc_bias_factor(site->ours, site->theirs, c));
    for (int64_t i = 0; i < site->n_in; i++) {
        vote->unknowns[site->in[i]].read_alone |= site->ours->group_inputs == 1;
        double factor = site->smoothing ? site->smoothing->gain[i] : 0;
        if (!(factor > 0 && isfinite(factor)))
            continue;
        /* Like a bias, the Mul's constant is bound by its own step. */
        QcEstimate stored = {log(factor),
                             (site->smoothing->gain_step[i] / factor + site->smoothing->epsilon) / sqrt(12)};
        vote->unknowns[site->in[i]].stated = true;
        say(vote, site->in[i], WRITERS, stored);
        say(vote, site->in[i], BIASES, stored);
    }
}

typedef struct {
    int both,
        one_sided; /* channels that writers and readers changed; and that one did and the other did not */
    int changed, cancel; /* by either; and of those, by the same factor */
    int proportional;    /* or by factors in the region's usual ratio */
    int uneven;          /* whose readers' factor is not the region's usual one */
    int biases, true_biases;
} Tally;

static Tally tally_region(const Unknown *unknowns, const GArray *labels) {
    g_autofree QcEstimate *ratios = g_new(QcEstimate, labels->len), *factors = g_new(QcEstimate, labels->len);
    for (guint i = 0; i < labels->len; i++) {
        const QcEstimate *by = unknowns[g_array_index(labels, int, i)].pooled;
        ratios[i] = qc_estimate_quotient(by[WRITERS], by[READERS]);
        factors[i] = by[READERS];
    }
    QcEstimate ratio = qc_estimates_pool(ratios, labels->len),
               usual = qc_estimates_pool(factors, labels->len);
    Tally tally = {0};
    for (guint i = 0; i < labels->len; i++) {
        const QcEstimate *by = unknowns[g_array_index(labels, int, i)].pooled;
        int sides = !qc_estimates_agree(by[WRITERS], QC_FACTOR_OF_ONE) +
                    !qc_estimates_agree(by[READERS], QC_FACTOR_OF_ONE);
        bool cancels = qc_estimates_agree(by[WRITERS], by[READERS]);
        tally.both += sides == 2;
        tally.one_sided += sides == 1 && !cancels;
        tally.changed += sides > 0;
        tally.cancel += sides > 0 && cancels;
        tally.proportional +=
            sides > 0 && qc_estimates_agree(qc_estimate_quotient(by[WRITERS], by[READERS]), ratio);
        tally.uneven += !qc_estimates_agree(by[READERS], usual);
        tally.biases += isfinite(by[BIASES].error);
        tally.true_biases += isfinite(by[BIASES].error) && (qc_estimates_agree(by[BIASES], by[WRITERS]) ||
                                                            qc_estimates_agree(by[BIASES], by[READERS]));
    }
    return tally;
}

static QcEstimate choose_factor(const Unknown *unknown, bool trusts_biases, bool region_cancels) {
    QcEstimate writers = unknown->pooled[WRITERS], readers = unknown->pooled[READERS];
    QcEstimate bias = trusts_biases ? unknown->pooled[BIASES] : QC_NO_ESTIMATE;
    bool blames_readers = !qc_estimates_agree(bias, readers) && qc_estimates_agree(bias, writers) &&
                          (unknown->read_alone || !region_cancels);
    QcEstimate chosen = blames_readers ? writers : readers;
    if (qc_estimates_agree(writers, readers))
        chosen = qc_estimates_pool((QcEstimate[]){writers, readers}, 2);
    /* A bias is often exact, and never more than half a step off. */
    double half_step = sqrt(3) * bias.error, reach = QC_POLISHING_ERRORS * chosen.error;
    double low = fmax(bias.log + log1p(-half_step), chosen.log - reach),
           high = fmin(bias.log + log1p(half_step), chosen.log + reach);
    if (low <= high && isfinite(half_step))
        return (QcEstimate){(low + high) / 2, (high - low) / 2 / QC_POLISHING_ERRORS};
    return isfinite(chosen.error) ? chosen : QC_FACTOR_OF_ONE;
}

/* Gives whether the region is disputed. */
static bool settle_region(const Vote *vote, const GArray *labels, QcEstimate *factors) {
    Tally tally = tally_region(vote->unknowns, labels);
    bool cancels = 2 * tally.cancel > tally.changed, two_sided = tally.both > tally.one_sided;
    /* Uneven factors in one ratio are an equalization, and one wrong scale besides. */
    bool rescaled = two_sided && (cancels || (2 * tally.proportional > tally.changed && tally.uneven > 0));
    /* Bias correction leaves the biases with nothing to tell. */
    bool trusts_biases = tally.true_biases >= 0.9 * tally.biases;
    for (guint i = 0; i < labels->len; i++) {
        int label = g_array_index(labels, int, i);
        const Unknown *unknown = &vote->unknowns[label];
        if (rescaled)
            factors[label] = choose_factor(unknown, trusts_biases, cancels);
        else if (unknown->stated) /* the weights must undo it, and the ladder says how they fail to */
            factors[label] = (QcEstimate){unknown->pooled[WRITERS].log, 0};
    }
    return two_sided && !rescaled;
}

static void settle(Vote *vote, QcEstimate *factors, bool *disputed) {
    int count = vote->sites->n_labels;
    g_autofree GArray **members = g_new0(GArray *, (guint)count);
    g_autofree bool *in_dispute = g_new0(bool, (guint)count);
    for (int label = QC_FIRST_UNKNOWN; label < count; label++) {
        for (Witness witness = WRITERS; witness < WITNESSES; witness++)
            heard(vote, label, witness);
        GArray **region = &members[qc_set_of(vote->regions, label)];
        *region = *region ? *region : g_array_new(FALSE, FALSE, sizeof(int));
        g_array_append_val(*region, label);
    }
    for (int region = 0; region < count; region++) {
        g_autoptr(GArray) labels = members[region];
        in_dispute[region] = labels && settle_region(vote, labels, factors);
    }
    for (guint i = 0; i < vote->sites->sites->len; i++) {
        const QcSite *site = &g_array_index(vote->sites->sites, QcSite, i);
        for (int64_t c = 0; site->theirs->output != QC_NONE && c < site->ours->channels; c++)
            disputed[site->theirs->output] |= in_dispute[qc_set_of(vote->regions, site->out[c])];
    }
}

QcEstimate *qc_sites_vote(const QcSites *sites, bool *disputed) {
    guint n_sites = sites->sites->len;
    g_autofree Unknown *unknowns = g_new0(Unknown, sites->n_labels);
    g_autofree Fit *fits = g_new0(Fit, n_sites + 1);
    g_autofree int *regions = g_new(int, sites->n_labels);
    QcEstimate *factors = g_new(QcEstimate, sites->n_labels);
    for (int label = 0; label < sites->n_labels; label++) {
        unknowns[label] = (Unknown){.pooled = {QC_NO_ESTIMATE, QC_NO_ESTIMATE, QC_NO_ESTIMATE}};
        regions[label] = label;
        factors[label] = QC_FACTOR_OF_ONE;
    }
    Vote vote = {sites, unknowns, fits, regions};
    for (guint i = 0; i < n_sites; i++) {
        fit_site(&vote, i);
        hear_site(&vote, i, WRITERS);
    }
    for (guint i = n_sites; i > 0; i--) {
        hear_site(&vote, i - 1, READERS);
        g_free(fits[i - 1].rows);
        g_free(fits[i - 1].inputs);
    }
    settle(&vote, factors, disputed);
    return factors;
}
