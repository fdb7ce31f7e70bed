/* Decides whether a form of the node is sound, and if not, asks the detectors in turn. */
#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/rungs/rungs.h"

#include <math.h>

const QcCause QC_UNEXPLAINED = {
    "unexplained",
    "any",
    QC_SEVERITY_ERROR,
    "the node differs by more than rounding, and no known mistake fits",
    "The difference is real: the node was fed the reference's own tensors, and broke the bound of its stage. "
    "Every known mistake was replayed, and none removes the residual, so none is named.",
    "compare this node's parameters and attributes in the two graphs; `qcheck repro` cuts it out",
};

static bool same_operand(const QcGraph *a, int first, const QcGraph *b, int second) {
    if (first != second || first == QC_NONE)
        return first == second;
    const QcTensor *ours = a->values[first]->constant, *theirs = b->values[second]->constant;
    if (ours || theirs)
        return ours && theirs && qc_tensor_equal(ours, theirs);
    return qc_graph_producer(a, first) || g_str_equal(a->values[first]->name, b->values[second]->name);
}

/* Of pruned graphs, whose ids follow from their structure. */
static bool same_graph(const QcGraph *a, const QcGraph *b) {
    bool same = b && a->n_nodes == b->n_nodes && a->n_values == b->n_values &&
                same_operand(a, a->outputs[0], b, b->outputs[0]);
    for (int n = 0; same && n < a->n_nodes; n++) {
        const QcNode *ours = a->nodes[n], *theirs = b->nodes[n];
        same = ours->op == theirs->op && ours->n_inputs == theirs->n_inputs &&
               ours->n_attributes == theirs->n_attributes;
        for (int i = 0; same && i < ours->n_inputs; i++)
            same = same_operand(a, ours->inputs[i], b, theirs->inputs[i]);
        for (int i = 0; same && i < ours->n_attributes; i++)
            same =
                qc_attribute_equal(&ours->attributes[i], qc_node_attribute(theirs, ours->attributes[i].name));
    }
    return same;
}

/* Another tool may change several parameters so that the changes cancel, or spell the node in a way that
 * leaves its parameters without counterparts. One changed parameter in an unchanged structure has no excuse.
 */
static bool is_a_sound_rewrite(const QcForm *form, bool same_structure) {
    const QcComparison *comparison = form->comparison;
    const QcSegment *segment = form->probe->node->segment;
    int changed = comparison->n_odd + (comparison->weights.channels || comparison->biases.channels);
    if (!form->probe->check->pipeline->foreign || (same_structure && changed < 2))
        return false;
    /* A ReLU inside the segment may have gone into the range of the quantizer after it. */
    if (changed == 0 && !comparison->unmatched)
        return segment->floored && qc_form_agrees(form, segment->floored);
    return form->probe->node->form.by_output =
               qc_output_within_rounding(form->probe, form->graph, form->window) ||
               (segment->floored && qc_output_within_rounding(form->probe, segment->floored, form->window));
}

static void report_unexplained(const QcForm *form, QcResidual residual) {
    const QcProbe *probe = form->probe;
    const QcMismatch *weights = &form->comparison->weights;
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcTensor) output = qc_replay(probe, form->graph, &problem);
    QcFinding *finding = qc_report(probe->check, probe->node, &QC_UNEXPLAINED,
                                   "the node does not compute what the source does");
    qc_finding_stage(finding, form->is_subject && probe->node->segment->fused ? "quantization" : "fusion");
    if (weights->channels > 0)
        qc_finding_detail(
            finding, "weights differ in %d channels, by up to %.3g (channel %d); rounding allows %.2g",
            (int)weights->channels, weights->difference, (int)weights->worst_channel, weights->allowed);
    if (!output)
        qc_finding_detail(finding, "it cannot run on the reference's tensors: %s", problem->message);
    else if (!qc_shape_equal(output->shape, probe->expected->shape))
        qc_finding_detail(finding, "its output is %s, and the source's %s", qc_shape_text(output->shape).text,
                          qc_shape_text(probe->expected->shape).text);
    else if (!residual.agrees)
        qc_finding_detail(
            finding, "even with the source's parameters it is off by up to %.3g; float rounding allows %.2g",
            residual.largest, residual.allowed);
    qc_finding_figure(finding, "sqnr_db", qc_sqnr_db(qc_energy(probe->expected), form->before));
}

static bool explain_parameters(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    if (comparison->weights.channels > 0)
        return qc_explain_weights(form);
    if (comparison->biases.channels > 0 && qc_explain_bias(form))
        return true;
    if (comparison->n_odd > 0)
        qc_explain_constant(form);
    return comparison->n_odd > 0;
}

/* Tuning that was fitted to other samples and fails on these looks just like a quiet fault. */
static void mention_tuning(const QcForm *form, QcTuning tuning) {
    const double PLAUSIBLE_DB = 3;
    QcNodeCheck *node = form->probe->node;
    if (!tuning.rerounded && !(form->comparison->weights.channels == 0 && tuning.cost_db < PLAUSIBLE_DB))
        return;
    QcFinding *finding = node->findings->pdata[node->findings->len - 1];
    qc_finding_detail(finding,
                      "%s would look like this, but on the replayed samples it does not help: against plain "
                      "rounding the error changes by %+.2f dB",
                      tuning.rerounded ? "adaptive rounding" : "bias correction", tuning.cost_db);
    /* The bias's scale is judged here, as this finding may yet become a warning. */
    if (tuning.slight && (tuning.rerounded || qc_finding_is(finding, &QC_BIAS_MISMATCH)) &&
        !qc_check_bias_scale(form))
        node->form.doubted = finding;
}

static void diagnose(QcForm *form, QcResidual restored) {
    const QcComparison *comparison = form->comparison;
    if (is_a_sound_rewrite(form, restored.agrees))
        return;
    form->before = qc_form_residual(form, form->graph, comparison->format).energy;
    form->after = restored.agrees ? 0 : restored.energy;
    if (qc_explain_structure(form))
        return;
    /* With two faults at one node, restoring the parameters leaves a little; they are named all the same. */
    bool confirmed = restored.agrees || form->after < form->before / 4;
    QcTuning tuning =
        confirmed && comparison->n_odd == 0 ? qc_judge_tuning(form) : (QcTuning){.cost_db = NAN};
    if (tuning.excused)
        return;
    /* Within a step of the source's, weights would fit some factor by chance. */
    if (!confirmed || tuning.rerounded || !explain_parameters(form))
        report_unexplained(form, restored);
    mention_tuning(form, tuning);
}

/* A range can stand for a ReLU or a Clip. Any other activation that it seems to imply was lost. */
static QcWindow window_for(const QcSegment *segment, bool is_subject) {
    const QcNode *last = qc_graph_producer(segment->source, segment->source->outputs[0]);
    bool bends = qc_node_has(last, QC_OP_LEAK);
    return qc_window_of(is_subject && !bends ? segment->view.qparams : QC_UNQUANTIZED);
}

/* Gives the restored graph if the form is sound. One that equals `known_sound` needs no replay. */
static QcGraph *judge(const QcProbe *probe, const QcGraph *graph, bool is_subject,
                      const QcGraph *known_sound) {
    const QcSegment *segment = probe->node->segment;
    g_autoptr(QcComparison) comparison = qc_compare_parameters(segment->source, graph);
    QcForm form = {probe, graph, is_subject, window_for(segment, is_subject), comparison};
    bool needs_replay = !same_graph(comparison->restored, known_sound);
    probe->node->form.one_structure |= !needs_replay;
    QcResidual restored =
        needs_replay ? qc_form_residual(&form, comparison->restored, comparison->format) : (QcResidual){true};
    if (is_subject && comparison->actual && comparison->weight_noise > 0)
        probe->node->row->weight_sqnr_db = qc_sqnr_db(comparison->weight_signal, comparison->weight_noise);
    guint known = probe->node->findings->len;
    bool first_look = is_subject && probe->node->replays == 0, has_layer = comparison->actual != NULL;
    if (!restored.agrees || !qc_parameters_agree(comparison))
        diagnose(&form, restored);
    probe->node->form.wrong =
        probe->node->findings->len > known || (first_look && has_layer && qc_check_bias_scale(&form));
    if (first_look && has_layer && !probe->node->form.wrong) {
        qc_check_weight_collapse(&form);
        qc_check_vacuous_norm(&form);
    }
    if (first_look && !probe->node->form.wrong)
        qc_check_constant_collapse(&form);
    return restored.agrees ? g_steal_pointer(&comparison->restored) : NULL;
}

void qc_judge_forms(const QcProbe *probe) {
    const QcSegment *segment = probe->node->segment;
    g_autoptr(QcGraph) fused = segment->fused && !probe->node->form.one_structure
                                   ? qc_strip_quantizers(segment->fused, false)
                                   : NULL;
    g_autoptr(QcGraph) sound = fused ? judge(probe, fused, false, NULL) : NULL;
    if (!probe->node->form.wrong)
        qc_graph_free(judge(probe, segment->bare, true, sound));
}
