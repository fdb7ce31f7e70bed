#include "harness/trial/envelope.h"

#include <math.h>

#include "harness/ladder/bounds/probe.h"
#include "harness/verdict.h"

enum {
    MOST_PAIRS = 16, /* of noisy runs. The two of a pair have opposite noise, so one crosses any near edge. */
    ENOUGH_PAIRS = 4,    /* to tell their scatter */
    LARGE_RUN = 1000000, /* elements; such a run is not repeated for a gross error */
    GROSS = 8,
    SAMPLED = 4096,
};

/* Of one output. Energies are sums of squared distances from the centre. */
typedef struct {
    size_t count;
    double *centre; /* NAN where exact arithmetic is not finite, so that anything goes */
    double *reach;  /* the furthest that a right run has been */
    bool *wild;     /* a right run was not finite */
    double typical; /* reach */
    double grain;   /* in steps, if the output is a quantizer's integers */
    double signal, exact_energy, allowed;
    double sum, squares; /* of the energies of the pairs */
} Spread;

struct QcEnvelope {
    QcOracle *oracle;
    const QcFrame *inputs;
    QcFrame *exact;
    Spread *spreads; /* NULL until they are needed */
    int pairs;
    bool has_ties;
    QcPassage passage;
};

QcEnvelope *qc_envelope_new(QcOracle *oracle, const QcFrame *inputs, GError **error) {
    QcFrame *exact = qc_oracle_exact(oracle, inputs, error);
    return exact ? g_memdup2(&(QcEnvelope){oracle, inputs, exact}, sizeof(QcEnvelope)) : NULL;
}

void qc_envelope_free(QcEnvelope *envelope) {
    if (!envelope)
        return;
    for (int i = 0; envelope->spreads && i < envelope->exact->count; i++) {
        g_free(envelope->spreads[i].centre);
        g_free(envelope->spreads[i].reach);
        g_free(envelope->spreads[i].wild);
    }
    g_free(envelope->spreads);
    qc_frame_free(envelope->exact);
    g_free(envelope);
}

const QcFrame *qc_envelope_exact(const QcEnvelope *envelope) {
    return envelope->exact;
}

static bool counts(const Spread *spread, size_t index) {
    return fabs(spread->centre[index]) < QC_MASK_MAGNITUDE;
}

/* Takes in a right run, and gives its energy. */
static double admit(Spread *spread, const QcFrame *outputs, int output) {
    const QcTensor *tensor = outputs ? outputs->at[output] : NULL;
    double energy = 0;
    for (size_t i = 0; tensor && tensor->count == spread->count && i < spread->count; i++) {
        double distance = fabs(qc_tensor_get(tensor, i) - spread->centre[i]);
        spread->wild[i] |= !isfinite(distance);
        if (!isfinite(distance))
            continue;
        spread->reach[i] = fmax(spread->reach[i], distance);
        energy += counts(spread, i) ? distance * distance : 0;
    }
    return energy;
}

static void allow(Spread *spread, double energy) {
    spread->allowed = fmax(spread->allowed, energy);
}

static bool begin(QcEnvelope *envelope, GError **error) {
    const QcGraph *graph = qc_oracle_graph(envelope->oracle);
    g_autoptr(QcFrame) unrounded = qc_oracle_vary(envelope->oracle, envelope->inputs,
                                                  (QcVariant){QC_UNROUNDED}, &envelope->passage, error);
    if (!unrounded)
        return false;
    envelope->spreads = g_new0(Spread, graph->n_outputs + 1);
    for (int o = 0; o < graph->n_outputs; o++) {
        const QcTensor *exact = envelope->exact->at[o],
                       *centre = unrounded->at[o]->count == exact->count ? unrounded->at[o] : exact;
        Spread *spread = &envelope->spreads[o];
        *spread = (Spread){exact->count, g_new(double, exact->count + 1), g_new0(double, exact->count + 1),
                           g_new0(bool, exact->count + 1)};
        const QcNode *writer = qc_graph_producer(graph, graph->outputs[o]);
        if (!qc_dtype_is_float(exact->dtype) && qc_node_has(writer, QC_OP_QUANTIZE))
            spread->grain = fmax(qc_quantizer_noise(graph, writer), 0.5);
        for (size_t i = 0; i < exact->count; i++) {
            double ours = qc_tensor_get(exact, i), middle = qc_tensor_get(centre, i);
            spread->centre[i] = !isfinite(ours) ? NAN : isfinite(middle) ? middle : ours;
            spread->signal += counts(spread, i) ? ours * ours : 0;
        }
        spread->exact_energy = admit(spread, envelope->exact, o);
        allow(spread, QC_POLICY[QC_STRETCH_NOISE].value * spread->exact_energy);
    }
    return true;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The upper decile. A few elements near a pole must not excuse the rest, and the many on an activation's flat
 * side say nothing of one that crosses its kink. */
static double typical_reach(const Spread *spread) {
    double sample[SAMPLED];
    size_t count = 0;
    for (size_t i = 0; i < spread->count; i += (spread->count / SAMPLED + 1) | 1)
        if (counts(spread, i) && spread->reach[i] > 0)
            sample[count++] = spread->reach[i];
    qsort(sample, count, sizeof *sample, ascending);
    return count ? sample[count * 9 / 10] : 0;
}

/* An output with few independent elements scatters much from run to run, and the pairs tell how much. */
static void add_noisy_pair(Spread *spread, double energy, int pairs) {
    energy += (double)spread->count * spread->grain * spread->grain * 2 / 3; /* two roundings of its own */
    spread->sum += energy;
    spread->squares += energy * energy;
    double mean = spread->sum / pairs, scatter = 0;
    if (pairs >= ENOUGH_PAIRS && mean > 0)
        scatter = sqrt(fmax(spread->squares - spread->sum * mean, 0) / (pairs - 1)) / mean;
    allow(spread,
          mean * pow(sqrt(QC_POLICY[QC_STRETCH_NOISE].value) + QC_POLICY[QC_RUNTIME_SCATTER].value * scatter,
                     2));
}

/* Noise may make a run fail, as by an index out of range. It then adds nothing. */
static void widen(QcEnvelope *envelope) {
    QcVariantKind kind = envelope->pairs == 1 && !envelope->has_ties ? QC_TIES : QC_NOISY;
    g_autoptr(QcFrame) up = qc_oracle_vary(envelope->oracle, envelope->inputs,
                                           (QcVariant){kind, 1, envelope->pairs}, &envelope->passage, NULL);
    g_autoptr(QcFrame) down = qc_oracle_vary(
        envelope->oracle, envelope->inputs, (QcVariant){kind, -1, envelope->pairs}, &envelope->passage, NULL);
    envelope->has_ties |= kind == QC_TIES;
    envelope->pairs += kind == QC_NOISY;
    for (int o = 0; o < envelope->exact->count; o++) {
        Spread *spread = &envelope->spreads[o];
        double first = admit(spread, up, o), second = admit(spread, down, o);
        if (kind == QC_TIES)
            allow(spread, QC_POLICY[QC_STRETCH_NOISE].value * fmax(first, second));
        else
            add_noisy_pair(spread, (first + second) / 2, envelope->pairs);
        spread->typical = typical_reach(spread);
    }
}

static double allowed_at(const Spread *spread, size_t index) {
    if (!counts(spread, index)) /* converters swap one mask for another */
        return fabs(spread->centre[index]) - QC_MASK_MAGNITUDE;
    return QC_POLICY[QC_RUNTIME_REACH].value *
           fmax(fmax(spread->reach[index], spread->typical), spread->grain);
}

typedef struct {
    double energy;
    size_t outside, non_finite;
    double largest, allowed; /* at the element that lies furthest outside */
} Departure;

static Departure measure(const QcEnvelope *envelope, const Spread *spread, const QcTensor *actual) {
    Departure departure = {0};
    for (size_t i = 0; i < spread->count; i++) {
        double value = qc_tensor_get(actual, i), distance = fabs(value - spread->centre[i]);
        if (isnan(spread->centre[i]) || (!counts(spread, i) && value * spread->centre[i] == INFINITY))
            continue;
        if (!isfinite(value)) {
            departure.non_finite += !spread->wild[i] && !envelope->passage.nan;
            continue;
        }
        double allowed = allowed_at(spread, i);
        departure.energy += counts(spread, i) ? distance * distance : 0;
        departure.outside += distance > allowed;
        if (distance - allowed > departure.largest - departure.allowed) {
            departure.largest = distance;
            departure.allowed = allowed;
        }
    }
    return departure;
}

static bool departs(const Spread *spread, Departure departure) {
    return departure.outside > 0 || departure.non_finite > 0 || departure.energy > spread->allowed;
}

static char *describe(const char *name, const Spread *spread, Departure departure) {
    if (departure.non_finite > 0)
        return g_strdup_printf("'%s' is not finite in %zu of %zu elements, where exact arithmetic is", name,
                               departure.non_finite, spread->count);
    if (departure.outside > 0)
        return g_strdup_printf(
            "'%s' is wrong in %zu of %zu elements, by up to %.3g, where rounding allows %.2g", name,
            departure.outside, spread->count, departure.largest, departure.allowed);
    return g_strdup_printf("'%s' keeps %.1f dB, where rounding leaves at least %.1f dB", name,
                           qc_sqnr_db(spread->signal, departure.energy),
                           qc_sqnr_db(spread->signal, spread->allowed));
}

static void tell(const QcEnvelope *envelope, int output, Departure departure, QcOutcome *outcome) {
    const Spread *spread = &envelope->spreads[output];
    outcome->output = output;
    outcome->sqnr_db = qc_sqnr_db(spread->signal, departure.energy);
    outcome->allowed_db = qc_sqnr_db(spread->signal, spread->allowed);
}

static bool is_settled(const QcEnvelope *envelope, const Spread *spread, Departure departure) {
    return envelope->pairs >= MOST_PAIRS ||
           (envelope->pairs >= ENOUGH_PAIRS && envelope->passage.elements > LARGE_RUN &&
            departure.energy > GROSS * spread->allowed);
}

bool qc_outputs_fit(const QcGraph *graph, const QcFrame *exact, const QcFrame *actual, QcOutcome *outcome) {
    for (int o = 0; o < exact->count; o++) {
        const QcTensor *ours = exact->at[o], *theirs = actual->at[o];
        if (ours->dtype == theirs->dtype && qc_shape_equal(ours->shape, theirs->shape))
            continue;
        outcome->kind = QC_WRONG_SHAPE;
        outcome->output = o;
        outcome->sqnr_db = outcome->allowed_db = NAN;
        outcome->words = g_strdup_printf("'%s' comes out as %s %s, where the file computes %s %s",
                                         graph->values[graph->outputs[o]]->name,
                                         qc_format(theirs->dtype)->name, qc_shape_text(theirs->shape).text,
                                         qc_format(ours->dtype)->name, qc_shape_text(ours->shape).text);
        return false;
    }
    return true;
}

bool qc_envelope_judge(QcEnvelope *envelope, const QcFrame *actual, QcOutcome *outcome, GError **error) {
    const QcGraph *graph = qc_oracle_graph(envelope->oracle);
    *outcome = (QcOutcome){QC_RIGHT, .sqnr_db = NAN, .allowed_db = NAN};
    if (!qc_outputs_fit(graph, envelope->exact, actual, outcome))
        return true;
    for (int o = 0; o < actual->count; o++) {
        if (qc_tensor_equal(actual->at[o], envelope->exact->at[o]))
            continue;
        if (!envelope->spreads && !begin(envelope, error))
            return false;
        const Spread *spread = &envelope->spreads[o];
        Departure departure = measure(envelope, spread, actual->at[o]);
        while (departs(spread, departure) && !is_settled(envelope, spread, departure)) {
            widen(envelope);
            departure = measure(envelope, spread, actual->at[o]);
        }
        if (departs(spread, departure)) {
            tell(envelope, o, departure, outcome);
            outcome->kind = QC_WRONG_VALUES;
            outcome->words = describe(graph->values[graph->outputs[o]]->name, spread, departure);
            outcome->blind = false;
            return true;
        }
        if (!(qc_sqnr_db(spread->signal, spread->allowed) >= outcome->allowed_db))
            tell(envelope, o, departure, outcome);
        g_autoptr(QcTensor) ours = qc_tensor_cast(envelope->exact->at[o], QC_F64);
        g_autoptr(QcTensor) theirs = qc_tensor_cast(actual->at[o], QC_F64);
        outcome->blind |= spread->signal > 0 && qc_distance(ours, theirs) > spread->signal / 2;
    }
    return true;
}

QcTensor *qc_envelope_allowance(const QcEnvelope *envelope, int output, double *rms) {
    const Spread *spread = &envelope->spreads[output];
    const QcTensor *exact = envelope->exact->at[output];
    QcTensor *allowed = qc_tensor_empty(QC_F32, exact->shape);
    for (size_t i = 0; i < spread->count; i++)
        qc_tensor_set(allowed, i, allowed_at(spread, i) + fabs(qc_tensor_get(exact, i) - spread->centre[i]));
    *rms = sqrt((spread->allowed + spread->exact_energy) / (double)MAX(spread->count, 1));
    return allowed;
}
