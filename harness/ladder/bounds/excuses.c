/* Changes that other tools make on purpose. Each is excused only when a replay shows it harmless. */
#include <math.h>

#include "harness/ladder/bounds/form.h"
#include "reference/tensor/random.h"

/* Every parameter moved by its whole tolerance has three times the energy of true rounding. */
static const double NOISE_ALLOWED = 2, CHANNEL_NOISE_ALLOWED = 16;

static QcTensor *shake(const QcParameter *parameter, QcRandom *random) {
    QcTensor *shaken = qc_tensor_empty(QC_F64, parameter->stored->shape);
    double *values = shaken->data, relative = 4 * qc_parameter_format(parameter)->epsilon, step = 0;
    bool rounded = qc_parameter_is_rounded(parameter);
    for (size_t i = 0; i < shaken->count; i++) {
        qc_parameter_read(parameter, i, 1, &values[i], rounded ? &step : NULL);
        if (isfinite(values[i]))
            values[i] += (qc_random_bits(random) & 1 ? 1 : -1) * (step / 2 + relative * fabs(values[i]));
    }
    return shaken;
}

static QcGraph *shake_parameters(const QcGraph *graph, uint64_t seed) {
    QcGraph *shaken = qc_graph_copy(graph);
    QcRandom random = qc_random_new(seed, "shake");
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = shaken->nodes[n];
        bool is_arithmetic = qc_node_has(node, QC_OP_LAYER | QC_OP_ARITHMETIC | QC_OP_LEAK | QC_OP_ANY_NORM);
        for (int i = 0; i < node->n_inputs; i++) {
            QcParameter parameter;
            if (node->inputs[i] != QC_NONE && qc_parameter_of(graph, node->inputs[i], &parameter) &&
                (parameter.scale || (is_arithmetic && qc_dtype_is_float(parameter.stored->dtype))))
                node->inputs[i] = qc_graph_add_constant(shaken, "shaken", shake(&parameter, &random));
        }
    }
    return shaken;
}

static void add_error(QcErrorStats *stats, const QcProbe *probe, const QcTensor *from, const QcTensor *to,
                      QcWindow window) {
    g_autoptr(QcTensor) ours = qc_clamp(from, window.low, window.high);
    g_autoptr(QcTensor) theirs = qc_clamp(to, window.low, window.high);
    int axis = probe->node->row->channel_axis;
    qc_error_stats_add(stats, ours, theirs, QC_UNQUANTIZED, axis < ours->shape.rank ? axis : QC_NONE);
}

static bool is_no_worse(const QcErrorStats *error, const QcErrorStats *bound, double overall,
                        double per_channel, double floor) {
    bool within = error->non_finite == 0 && error->noise <= overall * bound->noise + floor;
    for (int64_t c = 0; within && error->channels == bound->channels && c < error->channels; c++)
        within = error->channel_noise[c] <=
                 per_channel * (bound->channel_noise[c] + bound->noise / (double)error->channels) + floor;
    return within;
}

bool qc_output_within_rounding(const QcProbe *probe, const QcGraph *graph, QcWindow window) {
    enum { SHAKES = 2 };
    g_autoptr(QcTensor) output = qc_replay(probe, graph, NULL);
    if (!output || !qc_shape_equal(output->shape, probe->expected->shape))
        return false;
    QcErrorStats error = {0}, rounding = {0};
    add_error(&error, probe, probe->expected, output, window);
    for (int seed = 0; seed < SHAKES; seed++) {
        g_autoptr(QcGraph) shaken = shake_parameters(graph, seed);
        g_autoptr(QcTensor) moved = qc_replay(probe, shaken, NULL);
        if (moved)
            add_error(&rounding, probe, output, moved, window);
    }
    bool within = is_no_worse(&error, &rounding, NOISE_ALLOWED / SHAKES, CHANNEL_NOISE_ALLOWED / SHAKES,
                              1e-12 * error.signal);
    qc_error_stats_clear(&error);
    qc_error_stats_clear(&rounding);
    return within;
}

/* The same layer with each weight at its nearest step, and the source's bias. */
static QcGraph *round_to_nearest(const QcComparison *comparison) {
    const QcAffine *actual = comparison->actual;
    QcAffine nearest = *comparison->expected;
    g_autoptr(QcTensor) rows = qc_tensor_empty(QC_F64, QC_SHAPE(actual->channels, actual->width));
    nearest.weight = (QcParameter){rows, .axis = QC_NONE};
    nearest.rows = qc_rows_of(&nearest.weight, 0, 1);
    g_autofree double *steps = g_new(double, actual->width);
    g_autofree double *ones = nearest.gain = g_new(double, actual->channels);
    for (int64_t c = 0; c < actual->channels; c++) {
        double *row = (double *)rows->data + c * actual->width;
        qc_affine_rows(comparison->expected, c, 1, row, NULL);
        qc_affine_rows(actual, c, 1, NULL, steps);
        for (int64_t i = 0; i < actual->width; i++)
            row[i] = steps[i] > 0 ? rint(row[i] / steps[i]) * steps[i] : row[i];
        ones[c] = 1;
    }
    g_autoptr(QcGraph) graph = qc_graph_copy_values(comparison->form);
    for (int n = 0; n < comparison->form->n_nodes; n++) {
        if (comparison->form->nodes[n] == actual->core)
            qc_affine_append(graph, actual, &nearest);
        else if (!actual->absorbed[n])
            qc_graph_copy_node(graph, comparison->form->nodes[n]);
    }
    return qc_graph_prune(graph);
}

/* Every weight is at one of its two nearest steps, with no trend up, down or away from zero. */
static bool is_another_rounding(const QcComparison *comparison) {
    const QcAffine *actual = comparison->actual;
    g_autofree double *ours = g_new(double, 3 * actual->width);
    double *theirs = ours + actual->width, *steps = theirs + actual->width;
    double shift = 0, stretch = 0, squares = 0;
    for (int64_t c = 0; c < actual->channels; c++) {
        qc_affine_rows(comparison->expected, c, 1, ours, NULL);
        qc_affine_rows(actual, c, 1, theirs, steps);
        for (int64_t i = 0; i < actual->width; i++) {
            double move = (theirs[i] - ours[i]) / steps[i], level = ours[i] / steps[i];
            if (!(fabs(move) <= 1.001))
                return false;
            shift += move;
            stretch += move * level;
            squares += level * level;
        }
    }
    /* Four standard deviations, of moves that have a third of a step each. */
    return comparison->biases.channels == 0 &&
           fabs(shift) <= 4 * sqrt((double)actual->weight.stored->count) / 3 &&
           fabs(stretch) <= 4 * sqrt(squares) / 3;
}

/* Bias correction and adaptive rounding: the error must be lower than with plain rounding, and no channel
 * much the worse for it. */
QcTuning qc_judge_tuning(const QcForm *form) {
    const QcTuning NONE = {.cost_db = NAN};
    const QcProbe *probe = form->probe;
    const QcAffine *actual = form->comparison->actual;
    if (!probe->check->pipeline->foreign || !actual || !actual->weight.scale)
        return NONE;
    /* Such methods move most channels. A change to a few is a slip, even if it happens to help. */
    bool rerounded = is_another_rounding(form->comparison);
    if ((rerounded ? 4 : 2) * MAX(form->comparison->weights.channels, form->comparison->biases.channels) <
        actual->channels)
        return NONE;
    g_autoptr(QcGraph) nearest = round_to_nearest(form->comparison);
    g_autoptr(QcTensor) plain = qc_replay(probe, nearest, NULL);
    g_autoptr(QcTensor) moved = qc_replay(probe, form->graph, NULL);
    if (!plain || !moved || !qc_shape_equal(moved->shape, probe->expected->shape))
        return NONE;
    QcErrorStats with_moves = {0}, without = {0};
    add_error(&with_moves, probe, probe->expected, moved, form->window);
    add_error(&without, probe, probe->expected, plain, form->window);
    /* A rounding that was fitted to other samples may gain nothing on these few. */
    bool lower = rerounded ? is_no_worse(&with_moves, &without, 1.25, 4, 0)
                           : with_moves.noise < without.noise && is_no_worse(&with_moves, &without, 1, 4, 0);
    probe->node->form.tuned |= lower;
    probe->node->form.gains |= lower && with_moves.noise < without.noise;
    /* Rounding at random doubles the error, so no sane rounding does worse. Weights within a step can hide
     * no wrong channel, and a channel's error on a few samples scatters tenfold. */
    bool slight = rerounded ? is_no_worse(&with_moves, &without, NOISE_ALLOWED, CHANNEL_NOISE_ALLOWED, 0)
                            : is_no_worse(&with_moves, &without, 1.25, 4, 0);
    QcTuning tuning = {probe->node->form.tuned, rerounded, slight,
                       qc_sqnr_db(with_moves.noise, without.noise)};
    qc_error_stats_clear(&with_moves);
    qc_error_stats_clear(&without);
    return tuning;
}

void qc_excuse_tuned_file(QcCheck *check) {
    int gains = 0, doubts = 0;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        gains += node->form.gains;
        doubts += node->form.doubted != NULL;
    }
    if (gains < 2 || gains <= doubts)
        return;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (!node->form.doubted)
            continue;
        node->form.doubted->severity = QC_SEVERITY_WARNING;
        qc_finding_detail(node->form.doubted,
                          "this is only a warning, as %d other layers of the file gain by such changes",
                          gains);
    }
}
