#include "harness/ladder/bounds/form.h"

#include <math.h>

#include "reference/tensor/random.h"

/* Every parameter moved by its whole tolerance has three times the energy of true rounding. */
static const double NOISE_ALLOWED = 2, CHANNEL_NOISE_ALLOWED = 16;

QcResidual qc_form_residual(const QcForm *form, const QcGraph *graph, const QcFormat *format) {
    g_autoptr(QcTensor) output = qc_replay(form->probe, graph, NULL);
    return qc_residual(form->probe, output, form->window, format);
}

bool qc_form_agrees(const QcForm *form, const QcGraph *edited) {
    g_autoptr(QcComparison) comparison = qc_compare_parameters(form->probe->node->segment->source, edited);
    if (comparison->unmatched)
        return qc_output_within_rounding(form->probe, edited, form->window);
    /* Parameters that differ as much without the edit are another matter, and are judged apart. */
    const QcComparison *unedited = form->comparison;
    bool as_before = comparison->n_odd == 0 && unedited->actual && comparison->actual &&
                     comparison->weights.difference == unedited->weights.difference &&
                     comparison->biases.difference == unedited->biases.difference && !form->sound;
    return (qc_parameters_agree(comparison) || as_before) &&
           qc_form_residual(form, comparison->restored, comparison->format).agrees;
}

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

bool qc_output_within_rounding(const QcProbe *probe, const QcGraph *graph, QcWindow window) {
    enum { SHAKES = 2 };
    g_autoptr(QcTensor) output = qc_replay(probe, graph, NULL);
    if (!output || !qc_shape_equal(output->shape, probe->expected->shape))
        return false;
    QcErrorStats error = {0}, rounding = {0};
    qc_add_error(&error, probe, probe->expected, output, window);
    for (int seed = 0; seed < SHAKES; seed++) {
        g_autoptr(QcGraph) shaken = shake_parameters(graph, seed);
        g_autoptr(QcTensor) moved = qc_replay(probe, shaken, NULL);
        if (moved)
            qc_add_error(&rounding, probe, output, moved, window);
    }
    double dust = 1e-12 * error.signal, per_channel = rounding.noise / (double)MAX(error.channels, 1);
    bool within = error.non_finite == 0 && error.noise <= NOISE_ALLOWED / SHAKES * rounding.noise + dust;
    for (int64_t c = 0; within && error.channels == rounding.channels && c < error.channels; c++)
        within = error.channel_noise[c] <=
                 CHANNEL_NOISE_ALLOWED / SHAKES * (rounding.channel_noise[c] + per_channel) + dust;
    qc_error_stats_clear(&error);
    qc_error_stats_clear(&rounding);
    return within;
}

void qc_confirm(QcObservation *seen, const QcForm *form, const char *remedy, const QcGraph *edited) {
    double left = qc_form_residual(form, edited, form->comparison->format).energy;
    if (form->probe->made_up)
        qc_detail(seen, "these samples do not show it; inputs that span the tensors' whole range do");
    bool is_hidden = form->error == 0 || fabs(1 - left / form->error) < 5e-4; /* it would print as 0.0% */
    if (is_hidden) {
        qc_detail(seen, "the replayed samples do not show it, but the parameters prove it");
    } else if (isinf(form->error)) {
        qc_detail(seen, "after %s, the node keeps %.1f dB", remedy,
                  qc_sqnr_db(qc_energy(form->probe->expected), left));
    } else {
        double percent = 100 * (1 - left / form->error);
        qc_detail(seen, "%s removes %.1f%% of the error%s", remedy, percent,
                  percent < 99 && form->sound ? ", which includes the rounding of its parameters" : "");
        qc_figure(seen, "explained_percent", percent);
    }
}

QcGraph *qc_form_with_layer(const QcForm *form, const QcTensor *weights, const double *bias) {
    const QcAffine *actual = form->comparison->actual;
    QcAffine other = *actual;
    g_autofree double *ones = g_new(double, actual->channels);
    for (int64_t c = 0; c < actual->channels; c++)
        ones[c] = 1;
    other.bias = (double *)bias;
    if (weights) {
        other.weight = (QcParameter){weights, .axis = QC_NONE};
        other.rows = qc_rows_of(&other.weight, 0, 1);
        other.gain = ones;
    }
    g_autoptr(QcGraph) graph = qc_graph_copy_values(form->graph);
    for (int n = 0; n < form->graph->n_nodes; n++) {
        if (form->graph->nodes[n] == actual->core)
            qc_affine_append(graph, actual, &other);
        else if (!actual->absorbed[n])
            qc_graph_copy_node(graph, form->graph->nodes[n]);
    }
    return qc_graph_prune(graph);
}
