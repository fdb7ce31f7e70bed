/* Cheaper formulas that tools put in on purpose. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_APPROXIMATION = {
    "approximation",
    "fusion",
    QC_REMARK,
    "a function is replaced by a known approximation of it",
    "With the approximation in both graphs, the node agrees with the source to float rounding. Known are the "
    "tanh and the sigmoid form of Gelu. The finding gives the cost.",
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

bool qc_explain_approximation(const QcForm *form) {
    const QcGraph *source = form->probe->node->segment->source, *restored = form->comparison->restored;
    bool may = qc_graph_has(source, QC_OP_GAUSSIAN) || qc_graph_has(restored, QC_OP_GAUSSIAN);
    for (const Formula *formula = FORMULAS; may && formula < FORMULAS + G_N_ELEMENTS(FORMULAS); formula++) {
        g_auto(QcProbe) probe = *form->probe;
        probe.expected = replay_with(&probe, source, formula);
        g_autoptr(QcTensor) actual = probe.expected ? replay_with(&probe, restored, formula) : NULL;
        if (!actual ||
            !(qc_residual(&probe, actual, form->window, form->comparison->format).agrees ||
              (form->comparison->unmatched && qc_output_within_rounding(&probe, form->graph, form->window))))
            continue;
        if (qc_reported(probe.node, &QC_APPROXIMATION))
            return true;
        double sqnr = qc_sqnr_db(qc_energy(form->probe->expected),
                                 qc_form_residual(form, restored, form->comparison->format).energy);
        QcObservation *seen =
            qc_report(probe.check, probe.node, &QC_APPROXIMATION,
                      "one graph has Gelu's %s form, and the other the exact one", formula->name);
        qc_detail(seen, "that alone leaves the node %.1f dB%s", sqnr,
                  probe.made_up ? ", on inputs that span its range" : "");
        qc_figure(seen, "sqnr_db", sqnr);
        seen->account->impact = pow(10, -sqnr / 10);
        return true;
    }
    return false;
}
