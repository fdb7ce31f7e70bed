/* Fits an edit's numbers to the recording by Gauss-Newton, on replays whose quantizers do not round. */
#include <string.h>

#include "harness/ladder/recorded/stretch.h"

enum { MAX_ROUNDS = 12, MAX_HALVINGS = 4, MAX_WIDTH = 256 };
static const double NUDGE = 1e-3;

/* Numbers that each reach one channel of the recorded tensor are nudged together, and solved for apart:
 * number k * groups + g belongs to group g. */
typedef struct {
    const QcStretch *stretch;
    const QcHypothesis *guess;
    guint samples;
    size_t groups, width, run; /* elements of one group that lie side by side; 0 for all */
} Fit;

static bool keeps_channels_apart(const QcStretch *stretch, int edited) {
    const QcTraits BY_CHANNEL = QC_OP_ACTIVATION | QC_OP_POINTWISE | QC_OP_QDQ | QC_OP_CAST | QC_OP_POOL |
                                QC_OP_GLOBAL_POOL | QC_OP_FIXED_NORM | QC_OP_RESAMPLE;
    for (int s = edited + 1; s < stretch->n_steps; s++)
        for (int n = 0; n < stretch->steps[s]->body->n_nodes; n++)
            if (!qc_node_has(stretch->steps[s]->body->nodes[n], BY_CHANNEL))
                return false;
    return true;
}

static Fit lay_out(const QcStretch *stretch, const QcHypothesis *guess, guint samples) {
    QcShape shape = ((QcSpecimen *)stretch->samples->pdata[0])->recorded->shape;
    int axis = guess->story.axis;
    size_t count = guess->story.n_numbers;
    if (axis == QC_NONE || axis >= shape.rank || shape.dims[axis] < 2 || count % shape.dims[axis] != 0 ||
        !keeps_channels_apart(stretch, guess->scope))
        return (Fit){stretch, guess, samples, 1, count};
    return (Fit){stretch,
                 guess,
                 samples,
                 shape.dims[axis],
                 count / shape.dims[axis],
                 qc_shape_product(shape, axis + 1, shape.rank)};
}

static size_t group_of(const Fit *fit, size_t element) {
    return fit->run > 0 && fit->groups > 1 ? element / fit->run % fit->groups : 0;
}

static QcTensor *output_with(const Fit *fit, guint sample, const double *numbers) {
    QcHypothesis guess = qc_hypothesis(fit->guess->edit, fit->guess->scope);
    guess.edit.numbers = numbers;
    guess.edit.smooth = true;
    return qc_hypothesis_output(fit->stretch, fit->stretch->samples->pdata[sample], &guess);
}

static const QcTensor *recorded_in(const Fit *fit, guint sample) {
    return ((QcSpecimen *)fit->stretch->samples->pdata[sample])->recorded;
}

static double measure(const Fit *fit, const double *numbers, QcFrame *outputs) {
    double sum = 0;
    for (guint i = 0; i < fit->samples; i++) {
        qc_frame_take(outputs, (int)i, output_with(fit, i, numbers));
        sum += qc_gaps(outputs->at[i], recorded_in(fit, i));
    }
    return sum;
}

static void subtract(const QcTensor *a, const QcTensor *b, double divisor, double *difference) {
    for (size_t i = 0; i < b->count; i++) {
        double ours = a ? ((const double *)a->data)[i] : NAN, theirs = ((const double *)b->data)[i];
        difference[i] = isfinite(ours - theirs) && qc_gap(theirs, ours) > 0 ? (ours - theirs) / divisor : 0;
    }
}

/* Each group's normal equations have `width` rows, with the right-hand side as their last column. */
static void add_equations(const Fit *fit, guint sample, const double *numbers, const QcTensor *output,
                          double *equations) {
    size_t count = output->count, width = fit->width, run = fit->run ? fit->run : count;
    g_autofree double *columns = g_new(double, (width + 1) * count);
    for (size_t k = 0; k < width; k++) {
        g_autofree double *nudged = g_memdup2(numbers, width * fit->groups * sizeof *numbers);
        for (size_t g = 0; g < fit->groups; g++)
            nudged[k * fit->groups + g] += NUDGE;
        g_autoptr(QcTensor) moved = output_with(fit, sample, nudged);
        subtract(moved, output, NUDGE, columns + k * count);
    }
    subtract(recorded_in(fit, sample), output, 1, columns + width * count);
    for (size_t first = 0; first < count; first += run) {
        double *rows = equations + group_of(fit, first) * width * (width + 1);
        for (size_t k = 0; k < width; k++) {
            for (size_t j = k; j <= width; j++) {
                double sum = 0;
#pragma omp simd reduction(+ : sum)
                for (size_t i = first; i < first + run; i++)
                    sum += columns[k * count + i] * columns[j * count + i];
                rows[k * (width + 1) + j] += sum;
            }
        }
    }
}

/* Only the upper triangle is filled. A little damping keeps numbers still that nothing tells apart. */
static void solve(double *rows, size_t width, double *moves, size_t stride) {
    size_t length = width + 1;
    for (size_t k = 0; k < width; k++)
        rows[k * length + k] = rows[k * length + k] * (1 + 1e-6) + G_MINFLOAT;
    for (size_t k = 0; k < width; k++)
        for (size_t i = k + 1; i < width; i++)
            for (size_t j = i; j <= width; j++)
                rows[i * length + j] -= rows[k * length + i] / rows[k * length + k] * rows[k * length + j];
    for (size_t k = width; k-- > 0;) {
        double rest = rows[k * length + width];
        for (size_t j = k + 1; j < width; j++)
            rest -= rows[k * length + j] * moves[j * stride];
        moves[k * stride] = rest / rows[k * length + k];
    }
}

/* A channel that is right as it stands gets no number, which could only follow its rounding. */
static bool *find_differing_groups(const Fit *fit) {
    bool *differs = g_new0(bool, fit->groups);
    double least = fit->stretch->apart / fit->stretch->elements / 1024;
    for (guint s = 0; s < fit->samples; s++) {
        const QcSpecimen *sample = fit->stretch->samples->pdata[s];
        const QcTensor *exact = sample->values[0]->at[fit->stretch->tap->value];
        for (size_t i = 0; i < exact->count; i++)
            differs[group_of(fit, i)] |=
                qc_gap(qc_tensor_get(exact, i), qc_tensor_get(sample->recorded, i)) > least;
    }
    return differs;
}

static double *find_moves(const Fit *fit, const double *numbers, const QcFrame *outputs,
                          const bool *differs) {
    size_t size = fit->width * (fit->width + 1);
    g_autofree double *equations = g_new0(double, fit->groups *size);
    for (guint i = 0; i < fit->samples; i++)
        add_equations(fit, i, numbers, outputs->at[i], equations);
    double *moves = g_new0(double, fit->groups * fit->width);
    for (size_t g = 0; g < fit->groups; g++)
        if (differs[g])
            solve(equations + g * size, fit->width, moves + g, fit->groups);
    return moves;
}

bool qc_fit(const QcStretch *stretch, const QcHypothesis *guess, double *numbers, guint samples) {
    Fit fit = lay_out(stretch, guess, samples);
    size_t count = fit.groups * fit.width;
    g_autoptr(QcFrame) outputs = qc_frame_new((int)samples);
    g_autofree bool *differs = find_differing_groups(&fit);
    g_autofree double *tried = g_memdup2(numbers, count * sizeof *numbers);
    double work = stretch->recorded->work_left, left = measure(&fit, numbers, outputs);
    work -= stretch->recorded->work_left;
    if (fit.width > MAX_WIDTH || work * (double)fit.width > stretch->recorded->work_left / 16)
        return false;
    for (int round = 0; round < MAX_ROUNDS && isfinite(left); round++) {
        g_autofree double *moves = find_moves(&fit, numbers, outputs, differs);
        double before = left;
        for (int halvings = 0; halvings <= MAX_HALVINGS && left == before; halvings++) {
            for (size_t i = 0; i < count; i++)
                tried[i] = numbers[i] + ldexp(moves[i], -halvings);
            left = fmin(left, measure(&fit, tried, outputs));
        }
        if (left < before)
            memcpy(numbers, tried, count * sizeof *numbers);
        if (left > 0.9 * before || left < 1e-9 * stretch->apart)
            break;
    }
    return true;
}
