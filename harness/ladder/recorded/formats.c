/* Holds a recording against a float format. The bounds are measured, by emulating the format on the same
 * samples: a worst-case bound on a long sum would be larger than the sum. */
#include "harness/ladder/recorded/stretch.h"

typedef struct {
    double energy, largest;
} Noise;

static void add_noise(Noise *noise, const QcTensor *exact, const QcTensor *other) {
    for (size_t i = 0; other && i < exact->count; i++) {
        double gap = qc_gap(qc_tensor_get(exact, i), qc_tensor_get(other, i));
        noise->energy += gap;
        noise->largest = fmax(noise->largest, gap);
    }
}

static bool folds_any(const QcStretch *stretch) {
    for (int s = 0; s < stretch->n_steps; s++)
        if (stretch->folds[s] && qc_graph_has(stretch->steps[s]->body, QC_OP_FIXED_NORM))
            return true;
    return false;
}

static Noise run_emulation(const QcStretch *stretch, QcHypothesis *guess) {
    Noise noise = {0};
    guess->left = 0;
    for (guint i = 0; i < stretch->samples->len; i++) {
        QcSpecimen *sample = stretch->samples->pdata[i];
        g_autoptr(QcTensor) output = qc_hypothesis_output(stretch, sample, guess);
        guess->left += qc_gaps(output, sample->recorded);
        add_noise(&noise, sample->values[0]->at[stretch->tap->value], output);
    }
    return noise;
}

QcEmulation qc_emulate(const QcStretch *stretch, const QcFormat *format) {
    QcEmulation emulation = {qc_hypothesis((QcEdit){0}, 0)};
    Noise most = {0}, recorded = {0};
    double factor = stretch->recorded->check->policy[QC_PRECISION_NOISE].value;
    for (int variant = 0; variant < QC_EMULATIONS.variants; variant += folds_any(stretch) ? 1 : 2) {
        if (qc_emulated_format(variant) != format)
            continue;
        QcHypothesis guess = qc_hypothesis((QcEdit){&QC_EMULATIONS, variant}, QC_EVERY_STEP);
        Noise noise = run_emulation(stretch, &guess);
        if (isfinite(noise.energy))
            most = (Noise){fmax(most.energy, noise.energy), fmax(most.largest, noise.largest)};
        double correlation =
            (stretch->apart + noise.energy - guess.left) / 2 / sqrt(stretch->apart * noise.energy);
        if (guess.blamed != QC_NONE && noise.energy < factor * stretch->apart &&
            (emulation.best.blamed == QC_NONE || correlation > emulation.correlation))
            emulation = (QcEmulation){guess, correlation};
    }
    for (guint i = 0; i < stretch->samples->len; i++) {
        const QcSpecimen *sample = stretch->samples->pdata[i];
        add_noise(&recorded, sample->values[0]->at[stretch->tap->value], sample->recorded);
    }
    /* The largest of a few errors scatters more than their sum does. */
    emulation.noise = factor * most.energy;
    emulation.holds = recorded.energy <= emulation.noise + stretch->rounding &&
                      recorded.largest <= factor * factor * most.largest + stretch->rounding;
    return emulation;
}

bool qc_fits_format(const QcStretch *stretch, const QcFormat *format) {
    enum { NO_LUCK = 4 };
    int rounded = 0;
    for (guint s = 0; s < stretch->samples->len; s++) {
        const QcSpecimen *sample = stretch->samples->pdata[s];
        for (size_t i = 0; i < sample->recorded->count; i++) {
            double theirs = qc_tensor_get(sample->recorded, i),
                   ours = qc_tensor_get(sample->values[0]->at[stretch->tap->value], i);
            if (qc_format_round(format, theirs, false) != theirs)
                return false;
            rounded += qc_format_round(format, ours, false) != ours;
        }
    }
    return rounded >= NO_LUCK;
}
