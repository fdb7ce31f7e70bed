/* Least squares finds a factor to a few hundredths of a step of the largest weight, which leaves some weights
 * a little over half a step from the candidate's. The tool's true factors leave none. So each such weight
 * pushes the two factors that it depends on, until all are within their bounds. */
#include "harness/pairing/sites.h"

enum { MAX_SWEEPS = 400 };

/* The logarithm of factor `out` less that of factor `in` lies between these. */
typedef struct {
    int out, in;
    double low, high;
} Bound;

static double reach_of(const QcEstimate *factors, int out, int in) {
    return QC_POLISHING_ERRORS * (factors[out].error + factors[in].error);
}

/* Only bounds that the factors could reach. A row that breaks many for good was not rounded to the
 * nearest. */
static void bound_row(const QcSite *site, const QcEstimate *factors, int64_t channel, double *memory,
                      GArray *bounds) {
    int64_t width = site->ours->rows.width, broken = 0;
    double *ours = memory, *theirs = memory + width, *steps = theirs + width;
    guint before = bounds->len;
    qc_gains_rows(site->ours, channel, 1, ours, steps);
    qc_gains_rows(site->theirs, channel, 1, theirs, steps);
    for (int64_t i = 0; i < width; i++) {
        Bound bound = {site->out[channel], site->in[qc_gains_input_of(site->ours, channel, i)]};
        double ratio = theirs[i] / ours[i], slack = steps[i] / 2 / fabs(ours[i]);
        double reach = reach_of(factors, bound.out, bound.in),
               now = factors[bound.out].log - factors[bound.in].log;
        if (!isfinite(ratio) || reach == 0 || bound.out == bound.in)
            continue;
        bound.low = log(fmax(ratio - slack, 0));
        bound.high = log(fmax(ratio + slack, 0));
        double margin = fmin(now - bound.low, bound.high - now);
        broken += !(margin >= -reach);
        if (fabs(margin) < reach)
            g_array_append_val(bounds, bound);
    }
    if (broken > 1 + width / 32)
        g_array_set_size(bounds, before);
}

/* The less sure factor moves more. Going a little past the bound is what brings this to an end. */
static bool push(const Bound *bound, const QcEstimate *start, QcEstimate *factors) {
    const double OVERSHOOT = 1.6;
    QcEstimate *out = &factors[bound->out], *in = &factors[bound->in];
    double now = out->log - in->log, gap = CLAMP(now, bound->low, bound->high) - now;
    if (fabs(gap) <= qc_format(QC_F32)->epsilon)
        return false;
    double share = pow(out->error / hypot(out->error, in->error), 2);
    out->log += OVERSHOOT * gap * share;
    in->log -= OVERSHOOT * gap * (1 - share);
    for (int side = 0; side < 2; side++) {
        int label = side ? bound->out : bound->in;
        double reach = QC_POLISHING_ERRORS * start[label].error;
        factors[label].log = CLAMP(factors[label].log, start[label].log - reach, start[label].log + reach);
    }
    return true;
}

void qc_sites_polish(const QcSites *sites, QcEstimate *factors) {
    g_autoptr(GArray) bounds = g_array_new(FALSE, FALSE, sizeof(Bound));
    bool moved = false;
    for (int label = 0; label < sites->n_labels; label++)
        moved |= factors[label].error > 0;
    for (guint s = 0; moved && s < sites->sites->len; s++) {
        const QcSite *site = &g_array_index(sites->sites, QcSite, s);
        g_autofree double *memory = g_new(double, 3 * site->ours->rows.width);
        for (int64_t c = 0; c < site->ours->channels; c++)
            bound_row(site, factors, c, memory, bounds);
    }
    g_autofree QcEstimate *start = g_memdup2(factors, sites->n_labels * sizeof *factors);
    for (int sweep = 0; moved && sweep < MAX_SWEEPS; sweep++) {
        moved = false;
        for (guint i = 0; i < bounds->len; i++)
            moved |= push(&g_array_index(bounds, Bound, i), start, factors);
    }
}
