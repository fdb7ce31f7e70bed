/* Decides whether a form of the node is sound, and if not, asks the detectors in turn. */
#include "harness/ladder/rungs/form.h"

#include <math.h>

#include "harness/ladder/causes/detectors.h"

/* The next node that is no dequantizer, and no part of the layer's per-channel arithmetic. */
static const QcNode *next_operator(const QcGraph *graph, const QcAffine *layer, int *n) {
    while (++*n < graph->n_nodes)
        if (!qc_node_has(graph->nodes[*n], QC_OP_DEQUANTIZE) &&
            !(layer && layer->absorbed[*n] && graph->nodes[*n] != layer->core))
            return graph->nodes[*n];
    return NULL;
}

/* Graphs that are spelled alike cannot part ways on other inputs. */
static bool spelled_alike(const QcGraph *source, const QcComparison *comparison) {
    for (int a = -1, b = -1;;) {
        const QcNode *ours = next_operator(source, comparison->expected, &a),
                     *theirs = next_operator(comparison->form, comparison->actual, &b);
        if (!ours || !theirs)
            return !ours && !theirs;
        if (!qc_nodes_are_set_alike(ours, theirs) ||
            (ours->n_inputs != theirs->n_inputs && !qc_node_has(ours, QC_OP_LAYER)))
            return false;
    }
}

/* Another tool may change several parameters so that the changes cancel, or spell the node in a way that
 * leaves its parameters without counterparts. One changed parameter in an unchanged structure has no
 * excuse. */
static bool is_a_sound_rewrite(const QcForm *form) {
    const QcComparison *comparison = form->comparison;
    const QcSegment *segment = form->probe->node->segment;
    int changed = comparison->n_odd + (comparison->weights.channels || comparison->biases.channels);
    if (!form->probe->check->pipeline->foreign || (form->sound && changed < 2) ||
        (changed == 0 && !comparison->unmatched))
        return false;
    bool within =
        qc_output_within_rounding(form->probe, form->graph, form->window) ||
        (segment->floored && qc_output_within_rounding(form->probe, segment->floored, form->window));
    form->probe->node->by_output |= within;
    return within;
}

static void report_unexplained(const QcForm *form, QcResidual restored) {
    const QcProbe *probe = form->probe;
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcTensor) output = qc_replay(probe, form->graph, &problem);
    QcObservation *seen = qc_report(probe->check, probe->node, &QC_UNEXPLAINED,
                                    "the node does not compute what the source does");
    qc_stage(seen, form->is_subject && probe->node->segment->fused ? QC_RUNG_QUANTIZATION : QC_RUNG_FUSION);
    if (form->comparison->weights.channels > 0)
        qc_describe_mismatch(seen, form, &form->comparison->weights);
    for (int i = 0; i < form->graph->n_inputs; i++)
        if (qc_graph_find_value(probe->node->segment->source,
                                form->graph->values[form->graph->inputs[i]]->name) == QC_NONE)
            qc_detail(seen, "it reads '%s', and the source does not",
                      form->graph->values[form->graph->inputs[i]]->name);
    if (!output)
        qc_detail(seen, "it cannot run on the reference's tensors: %s", problem->message);
    else if (!qc_shape_equal(output->shape, probe->expected->shape))
        qc_detail(seen, "its output is %s, and the source's %s", qc_shape_text(output->shape).text,
                  qc_shape_text(probe->expected->shape).text);
    else if (!restored.agrees)
        qc_detail(seen,
                  "even with the source's parameters it is off by up to %.3g; float rounding allows %.2g",
                  restored.largest, restored.allowed);
    if (probe->made_up)
        qc_detail(seen, "these samples do not show it; inputs that span the tensors' whole range do");
    qc_figure(seen, "sqnr_db", qc_sqnr_db(qc_energy(probe->expected), form->error));
}

static QcRungEnd diagnose(QcForm *form, QcResidual restored) {
    const QcComparison *comparison = form->comparison;
    QcNodeCheck *node = form->probe->node;
    if (is_a_sound_rewrite(form))
        return QC_RUNG_EXCUSED;
    form->error = qc_form_residual(form, form->graph, comparison->format).energy;
    bool approximate = !form->sound && qc_explain_approximation(form), known = node->moved && form->sound;
    form->sound |= approximate;
    if (approximate && qc_parameters_agree(comparison))
        return QC_RUNG_EXCUSED;
    if (!known && !(form->sound && qc_parameters_agree(comparison)) && qc_explain_attention(form))
        return QC_RUNG_BROKEN;
    /* A changed attribute, such as Gemm's alpha, may show as changed parameters. */
    if (!known && !(form->sound && qc_parameters_agree(comparison)) && qc_explain_structure(form))
        return QC_RUNG_BROKEN;
    /* With two faults at one node, restoring the parameters leaves a little; they are named all the same. */
    if (!known && (form->sound || restored.energy < form->error / 4) &&
        (qc_explain_weights(form) || qc_explain_constant(form) ||
         (comparison->biases.channels > 0 && !comparison->beyond_a_step && qc_explain_bias(form))))
        return QC_RUNG_BROKEN;
    if (form->sound && qc_parameters_agree(comparison))
        return QC_RUNG_HELD;
    if (form->sound && form->is_subject) {
        qc_observe_moves(form);
        return QC_RUNG_EXCUSED;
    }
    report_unexplained(form, restored);
    return QC_RUNG_BROKEN;
}

/* A range can stand for a ReLU or a Clip. Any other activation that it seems to imply was lost. */
static QcWindow window_for(const QcSegment *segment, bool is_subject) {
    const QcNode *last = qc_graph_producer(segment->source, segment->source->outputs[0]);
    return qc_window_of(is_subject && !qc_node_has(last, QC_OP_LEAK) ? segment->view.qparams
                                                                     : QC_UNQUANTIZED);
}

static bool is_only_a_product(const QcAffine *layer) {
    const QcGraph *graph = layer->graph;
    bool bare = qc_node_has(layer->core, QC_OP_BATCHED) && graph->n_inputs == 1 &&
                layer->core->inputs[0] == graph->inputs[0] && layer->output == graph->outputs[0];
    for (int n = 0; bare && n < graph->n_nodes; n++)
        bare = graph->nodes[n] == layer->core || qc_node_has(graph->nodes[n], QC_OP_DEQUANTIZE);
    return bare;
}

/* With the source's weights, it would be the source itself. */
static bool restores_the_source(const QcComparison *comparison) {
    if (!comparison->actual || !is_only_a_product(comparison->actual) ||
        !is_only_a_product(comparison->expected))
        return false;
    const QcGraph *ours = comparison->expected->graph, *theirs = comparison->form;
    return g_str_equal(ours->values[ours->inputs[0]]->name, theirs->values[theirs->inputs[0]]->name);
}

static QcResidual replay_restored(QcForm *form) {
    QcResidual restored = restores_the_source(form->comparison)
                              ? (QcResidual){true}
                              : qc_form_residual(form, form->comparison->restored, form->comparison->format);
    form->sound = restored.agrees;
    return restored;
}

/* Where one graph reads a tensor and the other a transposed copy, made-up inputs would set the two apart. */
static bool alone_reads_a_moved_tensor(const QcGraph *reference, const QcGraph *graph, const QcGraph *other) {
    bool reads = false;
    for (int i = 0; i < graph->n_inputs; i++) {
        const char *name = graph->values[graph->inputs[i]]->name;
        reads |= qc_graph_find_value(other, name) == QC_NONE &&
                 qc_node_has(qc_graph_producer(reference, qc_graph_find_value(reference, name)), QC_OP_MOVER);
    }
    return reads;
}

/* The samples may never take the branch, or pass the limit, at which two spellings differ. */
static QcRungEnd judge_on_any_input(QcForm form) {
    const QcGraph *reference = form.probe->check->pipeline->reference,
                  *source = form.probe->node->segment->source;
    if (alone_reads_a_moved_tensor(reference, source, form.graph) ||
        alone_reads_a_moved_tensor(reference, form.graph, source))
        return QC_RUNG_HELD;
    g_autoptr(QcFrame) inputs = qc_probe_inputs(form.probe, form.graph);
    g_auto(QcProbe) probe = {form.probe->check, form.probe->node, inputs, .made_up = true, form.probe->rows};
    form.probe = &probe;
    QcResidual restored = qc_probe_begin(&probe, NULL) ? replay_restored(&form) : (QcResidual){true};
    return restored.agrees ? QC_RUNG_HELD : diagnose(&form, restored);
}

static void judge(const QcProbe *probe, const QcGraph *graph, QcRung rung) {
    QcNodeCheck *node = probe->node;
    const QcSegment *segment = node->segment;
    bool is_subject = rung == QC_RUNG_QUANTIZATION, first_look = node->replays == 0;
    g_autoptr(QcComparison) of_fused = is_subject ? NULL : qc_compare_parameters(segment->source, graph);
    QcComparison *comparison = is_subject ? qc_subject_comparison(node) : of_fused;
    QcForm form = {probe, graph, is_subject, window_for(segment, is_subject), comparison};
    QcResidual restored = replay_restored(&form);
    /* A ReLU inside the segment may have gone into the range of the quantizer after it. */
    g_autoptr(QcComparison) floored = is_subject && !form.sound && segment->floored
                                          ? qc_compare_parameters(segment->source, segment->floored)
                                          : NULL;
    QcForm with_floors = {probe, segment->floored, true, form.window, floored};
    if (floored && replay_restored(&with_floors).agrees)
        form = with_floors;
    if (is_subject && comparison->actual && comparison->weight_noise > 0)
        node->row->weight_sqnr_db = qc_sqnr_db(comparison->weight_signal, comparison->weight_noise);
    bool agrees =
        form.sound && qc_parameters_agree(comparison) && !(first_look && comparison->clipped_share > 0);
    bool mistaken = first_look && (qc_check_epsilon(&form) || (agrees && qc_check_window(&form)));
    QcRungEnd end = mistaken ? QC_RUNG_BROKEN : agrees ? QC_RUNG_HELD : diagnose(&form, restored);
    if (first_look && form.sound && end != QC_RUNG_BROKEN && !(is_subject && segment->floored) &&
        !spelled_alike(segment->source, comparison)) {
        QcRungEnd elsewhere = judge_on_any_input(form);
        end = MAX(end, elsewhere);
    }
    qc_rung_ends(node, rung, end);
    if (!is_subject || !first_look || end == QC_RUNG_BROKEN)
        return;
    qc_check_collapse(&form);
    if (comparison->actual) {
        qc_check_bias_scale(&form);
        qc_check_vacuous_norm(&form);
    }
}

void qc_judge_forms(const QcProbe *probe) {
    QcNodeCheck *node = probe->node;
    /* Later samples go through the quantized form, which has the fused one's structure. */
    g_autoptr(QcGraph) fused =
        node->segment->fused && node->replays == 0 ? qc_strip_quantizers(node->segment->fused, false) : NULL;
    if (fused)
        judge(probe, fused, QC_RUNG_FUSION);
    if (!qc_rung_is_broken(node, QC_RUNG_FUSION) && !qc_rung_is_broken(node, QC_RUNG_QUANTIZATION))
        judge(probe, node->segment->bare, QC_RUNG_QUANTIZATION);
    /* Another tool's file has one form, which answers for both rungs. */
    if (!node->segment->fused)
        qc_rung_ends(node, QC_RUNG_FUSION, node->row->rungs[QC_RUNG_QUANTIZATION]);
}
