/* Cheaper formulas that tools put in on purpose. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/causes/quirks.h"

const QcCause QC_APPROXIMATION = {
    "approximation",
    "fusion",
    QC_REMARK,
    "a function is replaced by a known approximation of it",
    "With the approximation in both graphs, the node agrees with the source to float rounding. Known are the "
    "tanh and the sigmoid form of Gelu, and the fixed-point forms that tools give an average, a sigmoid or a "
    "leaky slope to imitate a device. The finding gives the cost.",
    "accept it with --allow approximation, or switch the approximation off in the tool that made the file",
};

/* erf(u) is about tanh(u * (linear + cubic * u^2)). */
typedef struct {
    const char *name;
    double linear, cubic;
} Formula;

static const Formula FORMULAS[] = {
    {"tanh", M_2_SQRTPI, M_2_SQRTPI * 2 * 0.044715},
    {"sigmoid", 1.702 * M_SQRT1_2, 0},
};

static int apply(QcGraph *graph, const char *op, int a, int b) {
    return qc_graph_apply(graph, op, op, (int[]){a, b}, b == QC_NONE ? 1 : 2)->outputs[0];
}

static int number(QcGraph *graph, double value) {
    return qc_graph_add_constant(graph, "number", qc_tensor_scalar(QC_F64, value));
}

static QcTensor *replay_with(const QcProbe *probe, const QcGraph *exact, const Formula *formula) {
    g_autoptr(QcGraph) graph = qc_graph_copy_values(exact);
    for (int n = 0; n < exact->n_nodes; n++) {
        const QcNode *node = exact->nodes[n];
        if (!qc_node_has(node, QC_OP_GAUSSIAN) ||
            !g_str_equal(qc_node_string(node, "approximate", "none"), "none")) {
            qc_graph_copy_node(graph, node);
            continue;
        }
        bool gates = qc_node_has(node, QC_OP_ACTIVATION);
        int x = node->inputs[0], u = gates ? apply(graph, "Mul", x, number(graph, M_SQRT1_2)) : x;
        int slope = apply(graph, "Mul", apply(graph, "Mul", u, u), number(graph, formula->cubic));
        int erf = apply(graph, "Tanh",
                        apply(graph, "Mul", u, apply(graph, "Add", slope, number(graph, formula->linear))),
                        QC_NONE);
        if (gates)
            apply(graph, "Mul", apply(graph, "Mul", x, number(graph, 0.5)),
                  apply(graph, "Add", erf, number(graph, 1)));
        qc_graph_redirect_output(graph, graph->n_nodes - 1, 0, node->outputs[0]);
    }
    return qc_replay(probe, graph, NULL);
}

static const Formula *gelu_formula(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source, *restored = form->comparison->restored;
    bool may = qc_graph_has(source, QC_OP_GAUSSIAN) || qc_graph_has(restored, QC_OP_GAUSSIAN);
    for (const Formula *formula = FORMULAS; may && formula < FORMULAS + G_N_ELEMENTS(FORMULAS); formula++) {
        g_auto(QcProbe) probe = *form->probe;
        probe.expected = replay_with(&probe, source, formula);
        g_autoptr(QcTensor) actual = probe.expected ? replay_with(&probe, restored, formula) : NULL;
        if (actual &&
            (qc_residual(&probe, actual, form->window, form->comparison->format).agrees ||
             (form->comparison->unmatched && qc_output_within_rounding(&probe, form->graph, form->window))))
            return formula;
    }
    return NULL;
}

/* Whether `actual` is `exact` rounded to some binary place, with three bits left at least. */
static bool is_in_fixed_point(double exact, double actual) {
    bool fits = false;
    for (int bits = 3; bits < 16; bits++) {
        double place = ldexp(1, ilogb(exact) + 1 - bits);
        fits |= fabs(actual - rint(exact / place) * place) <= 4 * QC_WORKING_FORMAT->epsilon * fabs(exact);
    }
    return fits;
}

/* What an average or a gate multiplies by; else NAN. */
static double slope_of(const QcNode *node, const QcFrame *values) {
    int rank = 0;
    const int64_t *window = qc_node_has(node, QC_OP_BLEND) ? qc_node_ints(node, "kernel_shape", &rank) : NULL;
    double share = 1;
    for (int i = 0; i < rank; i++)
        share /= (double)window[i];
    if (qc_node_has(node, QC_OP_BLEND))
        return window
                   ? share
                   : (double)values->at[node->outputs[0]]->count / (double)values->at[node->inputs[0]]->count;
    return qc_node_is(node, "HardSigmoid") ? qc_node_float(node, "alpha", 0.2) : NAN;
}

/* The edit takes out each factor that turns an exact slope into a device's. Such a gate may stand for a
 * Sigmoid. */
static bool imitates_fixed_point(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source;
    bool may = form->probe->check->pipeline->foreign &&
               qc_graph_has(form->graph, QC_OP_BLEND | QC_OP_ACTIVATION),
         changed = false;
    g_autoptr(QcFrame) values = may ? qc_replay_values(form->probe, form->graph) : NULL;
    g_autoptr(QcGraph) edited = values ? qc_graph_copy(form->graph) : NULL;
    for (int n = 0; edited && n < edited->n_nodes; n++) {
        QcNode *node = edited->nodes[n],
               *writer = (QcNode *)qc_graph_producer(edited, qc_node_input(node, 0));
        const QcNode *ours = qc_node_has(node, QC_OP_LEAK) ? qc_counterpart(edited, node, source) : NULL;
        double leak = ours ? qc_node_float(ours, "alpha", NAN) : NAN,
               byte = qc_format_levels(qc_format(QC_U8));
        if (ours && rint(leak * byte) == qc_node_float(node, "alpha", NAN) * byte) {
            qc_node_set_float(node, "alpha", leak);
            changed = true;
        }
        const QcTensor *factor = qc_node_is(node, "Mul") ? qc_graph_constant(edited, node->inputs[1]) : NULL;
        double slope = factor && factor->count == 1 ? slope_of(writer, values) : NAN;
        if (!isnormal(slope) || !is_in_fixed_point(slope, slope * qc_tensor_get(factor, 0)))
            continue;
        changed = true;
        node->op = g_intern_static_string("Identity");
        node->n_inputs = 1;
        if (qc_node_is(qc_counterpart(edited, writer, source), "Sigmoid"))
            writer->op = g_intern_static_string("Sigmoid");
    }
    return changed && qc_form_agrees(form, edited);
}

bool qc_explain_approximation(const QcForm *form) {
    const QcProbe *probe = form->probe;
    const Formula *formula = gelu_formula(form);
    if (!formula && !imitates_fixed_point(form))
        return false;
    if (qc_reported(probe->node, &QC_APPROXIMATION))
        return true;
    double sqnr =
        qc_sqnr_db(qc_energy(probe->expected),
                   qc_form_residual(form, form->comparison->restored, form->comparison->format).energy);
    QcObservation *seen =
        formula ? qc_report(probe->check, probe->node, &QC_APPROXIMATION,
                            "one graph has Gelu's %s form, and the other the exact one", formula->name)
                : qc_report(probe->check, probe->node, &QC_APPROXIMATION,
                            "the subject has a device's fixed-point form of this function");
    qc_detail(seen, "that alone leaves the node %.1f dB%s", sqnr,
              probe->made_up ? ", on inputs that span its range" : "");
    qc_figure(seen, "sqnr_db", sqnr);
    seen->account->impact = pow(10, -sqnr / 10);
    return true;
}

/* The same in a runtime, which may also put the exact form in the place of the file's approximation. */
static bool approximate(QcSpot *spot) {
    const Formula *formula = &FORMULAS[spot->variant];
    if (spot->variant == 0 && !g_str_equal(qc_node_string(spot->node, "approximate", "none"), "none")) {
        qc_node_remove_attribute(spot->node, "approximate");
        return qc_spot_says(spot, "the model has Gelu's tanh form, and the runtime the exact one");
    }
    bool gates = qc_node_has(spot->node, QC_OP_ACTIVATION);
    QcTensor *result = qc_tensor_copy(qc_spot_operand(spot, 0));
    for (size_t i = 0; i < result->count; i++) {
        double x = qc_tensor_get(result, i), u = gates ? x * M_SQRT1_2 : x;
        double curve = tanh(u * (formula->linear + formula->cubic * u * u));
        qc_tensor_set(result, i, gates ? x * (1 + curve) / 2 : curve);
    }
    return qc_spot_gives(spot, result) && qc_spot_says(spot, "the runtime has Gelu's %s form", formula->name);
}

const QcEditKind QC_APPROXIMATIONS[] = {
    {&QC_APPROXIMATION, approximate, G_N_ELEMENTS(FORMULAS), QC_OP_GAUSSIAN},
    {NULL},
};
