#include "harness/pairing/factors.h"

#include <stdlib.h>

#include "harness/pairing/columns.h"
#include "reference/tensor/simd.h"

enum { AGREEING_ERRORS = 5, MAX_ROUNDS = 400, TILE_ROWS = 32 };
static const double VARIANCE_OF_A_STEP = 1.0 / 12;
static const double USELESS_ERROR = 0.2;

bool qc_estimates_agree(QcEstimate a, QcEstimate b) {
    return fabs(a.log - b.log) <= AGREEING_ERRORS * hypot(a.error, b.error);
}

QcEstimate qc_estimate_quotient(QcEstimate a, QcEstimate b) {
    return (QcEstimate){a.log - b.log, hypot(a.error, b.error)};
}

static double weight_of(QcEstimate estimate) {
    return 1 / (estimate.error * estimate.error + pow(qc_format(QC_F64)->epsilon, 2));
}

static int ascending(const void *a, const void *b) {
    double first = ((const QcEstimate *)a)->log, second = ((const QcEstimate *)b)->log;
    return (first > second) - (first < second);
}

QcEstimate qc_estimates_pool(QcEstimate *estimates, size_t count) {
    double total = 0, below = 0, sum = 0;
    for (size_t i = 0; i < count; i++)
        total += sqrt(weight_of(estimates[i]));
    if (total == 0)
        return QC_NO_ESTIMATE;
    qsort(estimates, count, sizeof *estimates, ascending);
    size_t median = 0;
    while (median + 1 < count && (below += sqrt(weight_of(estimates[median]))) < total / 2)
        median++;
    total = 0;
    for (size_t i = 0; i < count; i++) {
        double weight = qc_estimates_agree(estimates[i], estimates[median]) ? weight_of(estimates[i]) : 0;
        total += weight;
        sum += weight * estimates[i].log;
    }
    return (QcEstimate){sum / total, 1 / sqrt(total)};
}

/* One row of both layers, within the tile that was last read. */
typedef struct {
    int64_t width;
    double *ours, *theirs, *steps;
    double *tile;
} Row;

static Row new_row(int64_t width) {
    return (Row){width, .tile = g_new(double, 3 * TILE_ROWS * width)};
}

/* Rows are read in order, from the start of a tile. Their tiniest weights may have been flushed to zero, so
 * no step is taken to be finer than the row's own. */
QC_VECTORIZED static void read_row(Row *row, const QcGains *ours, const QcGains *theirs, int64_t channel) {
    int64_t width = row->width, count = MIN(TILE_ROWS, ours->channels - channel);
    row->ours = row->tile + channel % TILE_ROWS * width;
    double *weights = row->theirs = row->ours + TILE_ROWS * width,
           *steps = row->steps = weights + TILE_ROWS * width, largest = 0;
    if (channel % TILE_ROWS == 0) {
        qc_gains_rows(ours, channel, count, row->ours, steps);
        qc_gains_rows(theirs, channel, count, weights, steps);
    }
#pragma omp simd reduction(max : largest)
    for (int64_t i = 0; i < width; i++)
        largest = MAX(largest, fabs(weights[i]));
    double finest = theirs->epsilon * largest + qc_format(QC_F32)->smallest;
    for (int64_t i = 0; i < width; i++)
        steps[i] += finest;
}

/* A symmetric block's range is one level short on one side, so its largest weights may be `pinned`. */
QC_VECTORIZED static bool row_differs(const Row *row, double epsilon, double pinned) {
    const double *ours = row->ours, *theirs = row->theirs, *steps = row->steps;
    double outside = 0;
#pragma omp simd reduction(+ : outside)
    for (int64_t i = 0; i < row->width; i++) {
        double reach =
            fabs(theirs[i]) < fabs(ours[i]) && fabs(theirs[i]) >= pinned * steps[i] ? steps[i] : steps[i] / 2;
        outside += fabs(theirs[i] - ours[i]) > reach + 4 * epsilon * fabs(ours[i]) ? 1.0 : 0.0;
    }
    return outside > 0;
}

bool qc_weights_differ(const QcGains *ours, const QcGains *theirs) {
    const QcParameter *weight = &theirs->rows.parameter;
    double pinned = weight->block ? qc_format_levels(qc_format(weight->stored->dtype)) / 2 - 1.5 : INFINITY;
    g_autofree QcColumn *columns =
        ours->has_layer ? qc_compare_columns(&ours->rows, &theirs->rows, 4 * theirs->epsilon) : NULL;
    bool differ = false;
#pragma omp parallel reduction(|| : differ) if (ours->channels * ours->rows.width > QC_PARALLEL_ELEMENTS)
    {
        Row row = new_row(ours->rows.width);
#pragma omp for
        for (int64_t first = 0; first < ours->channels; first += TILE_ROWS) {
            int64_t end = MIN(first + TILE_ROWS, ours->channels);
            bool is_close = columns != NULL;
            for (int64_t c = first; is_close && c < end; c++)
                is_close = columns[c].is_close && ours->gain[c] == theirs->gain[c];
            for (int64_t c = first; !is_close && !differ && c < end; c++) {
                read_row(&row, ours, theirs, c);
                differ = row_differs(&row, theirs->epsilon, pinned);
            }
        }
        g_free(row.tile);
    }
    return differ;
}

bool qc_biases_agree(const QcGains *ours, const QcGains *theirs) {
    for (int64_t c = 0; c < ours->channels; c++)
        if (!(fabs(ours->bias[c] - theirs->bias[c]) <= ours->bias_step[c] + theirs->bias_step[c]))
            return false;
    return true;
}

/* Of y = factor * x, with both in steps of y. */
typedef struct {
    double xx, xy, residual, count;
    double factor;   /* as it stood while `residual` was summed */
    double absorbed; /* of xx: a row in which one input is all that counts tells nothing of that input */
    double error;    /* of `factor`, from that */
} Line;

static void add_point(Line *line, double x, double y) {
    line->xx += x * x;
    line->xy += x * y;
    line->residual += pow(y - line->factor * x, 2);
    line->count++;
}

static QcEstimate estimate_of(const Line *line) {
    /* Rounding is no longer noise when the weights are of a step or so: it shrinks them. */
    const double SHRINKING = 0.02;
    double energy = line->xy * line->xy / line->xx;
    double scatter = fmax(VARIANCE_OF_A_STEP, line->residual / fmax(line->count - 1, 1));
    double error = sqrt(scatter / energy) + SHRINKING * line->count / energy;
    return line->xy > 0 && error < USELESS_ERROR ? (QcEstimate){log(line->xy / line->xx), error}
                                                 : QC_NO_ESTIMATE;
}

static double factor_of(const Line *line) {
    return line->xy > 0 && isfinite(line->xy / line->xx) ? line->xy / line->xx : 0;
}

/* Fits each row to the inputs' factors so far, and sums what the inputs' next factors need. */
static void fit_round(const QcGains *ours, const QcGains *theirs, Row *row, Line *columns, QcEstimate *rows) {
    int64_t run = row->width / ours->group_inputs;
    for (int64_t c = 0; c < ours->channels; c++) {
        Line *own = columns + qc_gains_input_of(ours, c, 0), line = {0};
        double inherited = 0;
        read_row(row, ours, theirs, c);
        for (int pass = 0; pass < 2; pass++) {
            line = (Line){.factor = factor_of(&line)};
            for (int64_t i = 0; i < row->width; i++)
                add_point(&line, row->ours[i] * own[i / run].factor / row->steps[i],
                          row->theirs[i] / row->steps[i]);
        }
        rows[c] = estimate_of(&line);
        for (int64_t input = 0; ours->group_inputs > 1 && line.factor > 0 && input < ours->group_inputs;
             input++) {
            double energy = 0;
            for (int64_t i = input * run; i < (input + 1) * run; i++)
                energy += row->ours[i] * row->ours[i] / (row->steps[i] * row->steps[i]);
            double share = energy * own[input].factor * own[input].factor / line.xx;
            own[input].absorbed += share * energy * line.factor * line.factor;
            inherited += share * share * own[input].error * own[input].error;
        }
        rows[c].error = hypot(rows[c].error, sqrt(inherited));
        for (int64_t i = 0; line.factor > 0 && i < row->width; i++)
            add_point(&own[i / run], row->ours[i] * line.factor / row->steps[i],
                      row->theirs[i] / row->steps[i]);
    }
}

void qc_fit_factors(const QcGains *ours, const QcGains *theirs, QcEstimate *rows, QcEstimate *inputs) {
    const double SETTLED = 0.05; /* of a standard error */
    int64_t count = ours->groups * ours->group_inputs;
    Row row = new_row(ours->rows.width);
    g_autofree Line *columns = g_new0(Line, count);
    for (int64_t i = 0; i < count; i++)
        columns[i] = (Line){.factor = 1};
    bool settled = false;
    for (int round = 0; !settled && round < MAX_ROUNDS; round++) {
        fit_round(ours, theirs, &row, columns, rows);
        settled = round > 0;
        for (int64_t i = 0; i < count; i++) {
            QcEstimate column = estimate_of(&columns[i]);
            /* A round takes an input only this share of its way. */
            double free = fmax(1 - columns[i].absorbed / columns[i].xx, qc_format(QC_F32)->epsilon);
            column.error /= sqrt(free);
            column = column.error < USELESS_ERROR ? column : QC_NO_ESTIMATE;
            settled &= isinf(column.error) ||
                       fabs(column.log - log(columns[i].factor)) <= SETTLED * free * column.error;
            inputs[i] = (QcEstimate){-column.log, column.error};
            columns[i] = (Line){.factor = factor_of(&columns[i]), .error = fmin(column.error, USELESS_ERROR)};
        }
    }
    g_free(row.tile);
}

static QcEstimate ratio_of(double ours, double our_step, double theirs, double their_step) {
    double factor = theirs / ours,
           error = sqrt(VARIANCE_OF_A_STEP) * (their_step + factor * our_step) / fabs(theirs);
    return factor > 0 && isfinite(factor) && error < USELESS_ERROR ? (QcEstimate){log(factor), error}
                                                                   : QC_NO_ESTIMATE;
}

/* Where both keep their norm, its beta tells more than the whole bias, which has the gain's rounding too. */
QcEstimate qc_bias_factor(const QcGains *ours, const QcGains *theirs, int64_t c) {
    QcEstimate by_beta = ratio_of(ours->beta[c], ours->beta_step[c], theirs->beta[c], theirs->beta_step[c]),
               by_bias = ratio_of(ours->bias[c], ours->bias_step[c], theirs->bias[c], theirs->bias_step[c]);
    return by_beta.error < by_bias.error && qc_estimates_agree(by_beta, by_bias) ? by_beta : by_bias;
}
