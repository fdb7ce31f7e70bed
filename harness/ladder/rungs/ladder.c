#include "harness/ladder.h"

#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/loss/loss.h"
#include "harness/ladder/rungs/kernel.h"
#include "harness/ladder/rungs/rungs.h"

const QcCause QC_UNCHECKED = {
    "unchecked",
    "any",
    QC_SEVERITY_WARNING,
    "no check was possible at this node",
    "The node could not be replayed, or lies in a stretch of several layers that could not be paired one by "
    "one. "
    "Unless an error is found, a run in which an output depends on an unchecked node is inconclusive.",
    "check the float model that the candidate was made from, after the same graph optimizations",
};

void qc_ladder_begin(QcCheck *check) {
    qc_check_rules(check);
    qc_check_qparams(check);
}

/* Takes each of the node's steps down the kernel rung. Gives what its last quantizer was fed, exactly. */
static QcTensor *descend_kernels(const QcProbe *probe, const QcFrame *shadow) {
    const QcSegment *segment = probe->node->segment;
    QcTensor *unrounded = NULL;
    bool harmless_floors = qc_floors_are_harmless(probe);
    for (guint s = 0; s < segment->steps->len; s++) {
        const QcStep *step = &probe->check->pipeline->plan->steps[g_array_index(segment->steps, int, s)];
        g_autoptr(QcFrame) inputs = qc_step_inputs(step, shadow);
        g_autoptr(QcFrame) exact = qc_quirk_replay(step, inputs, QC_QUIRK_NONE);
        int own_output = QC_NONE;
        for (int i = 0; exact && i < step->body->n_outputs; i++) {
            qc_judge_kernel(probe->check, probe->node,
                            &(QcKernelCase){step, inputs, i, shadow->at[step->outputs[i]]}, exact);
            own_output = step->outputs[i] == segment->subject_value ? step->body->outputs[i] : own_output;
        }
        if (exact)
            qc_note_inner_quantizers(probe->node, step->body, exact, own_output, harmless_floors);
        g_autoptr(QcTensor) held = own_output != QC_NONE ? qc_unrounded(step->body, exact, own_output) : NULL;
        unrounded = held ? qc_view_align(&segment->view, held) : unrounded;
    }
    return unrounded;
}

void qc_ladder_check_kernel(QcCheck *check, QcNodeCheck *node, const QcStep *step, const QcFrame *values,
                            int output) {
    g_autoptr(QcFrame) inputs = qc_step_inputs(step, values);
    g_autoptr(QcFrame) exact =
        qc_has_kernel_error(node) ? NULL : qc_quirk_replay(step, inputs, QC_QUIRK_NONE);
    if (exact)
        qc_judge_kernel(check, node, &(QcKernelCase){step, inputs, output, values->at[step->outputs[output]]},
                        exact);
}

void qc_ladder_descend(QcCheck *check, QcNodeCheck *node, const QcFrame *floats, const QcFrame *shadow,
                       const QcTensor *actual) {
    g_autoptr(GError) problem = NULL;
    QcProbe probe = {check, node, floats};
    /* A cast to float16 inside the model rounds on both sides, and the forms are compared without it. */
    const QcGraph *source = node->segment->source;
    g_autoptr(QcGraph) uncast = qc_graph_has(source, QC_OP_CAST) ? qc_strip_quantizers(source, false) : NULL;
    g_autoptr(QcTensor) expected = probe.expected = qc_replay(&probe, uncast ? uncast : source, &problem);
    if (!expected) {
        node->unchecked = node->unchecked ? node->unchecked : g_strdup(problem->message);
        return;
    }
    probe.typical = qc_mean_magnitude(expected);
    if (!node->form.wrong)
        qc_judge_forms(&probe);
    qc_check_varying_quantizers(&probe);
    g_autoptr(QcTensor) unrounded = shadow ? descend_kernels(&probe, shadow) : NULL;
    qc_quantizer_see(&node->output, expected);
    if (unrounded && qc_shape_equal(unrounded->shape, expected->shape))
        qc_itemise_loss(&probe, unrounded, actual);
    node->replays++;
}

/* Judged by its output alone, a long stretch has too much rounding noise for a quiet fault to stand out. */
static void settle_coverage(QcCheck *check, QcNodeCheck *node) {
    enum { MAX_LAYERS_BY_OUTPUT = 8 };
    int layers = qc_count_layers(node->segment->source);
    if (node->form.by_output && layers > MAX_LAYERS_BY_OUTPUT && node->row->quantized &&
        !node->segment->rewritten && !node->unchecked)
        node->unchecked = g_strdup_printf("its %d layers could not be paired one by one", layers);
    node->row->checked = !node->unchecked;
    if (node->unchecked)
        qc_report(check, node, &QC_UNCHECKED, "nothing checked this node: %s", node->unchecked);
    else if (node->form.by_output)
        g_ptr_array_add(
            check->result->notes,
            g_strdup_printf("'%s' (%s) is rewritten in the candidate, and its inner tensors are unpaired; "
                            "its output agrees within the parameters' rounding",
                            node->segment->tensor, node->ops));
    if (node->form.tuned)
        g_ptr_array_add(
            check->result->notes,
            g_strdup_printf("the parameters of '%s' were moved, in a way that does not raise its error",
                            node->segment->tensor));
}

bool qc_ladder_finish(QcCheck *check, GError **error) {
    qc_excuse_tuned_file(check);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        qc_publish_loss(node);
        qc_check_fusion_missed(check, node);
        qc_check_ranges(check, node);
        qc_check_vacuous_output(check, node);
        settle_coverage(check, node);
    }
    qc_check_non_finite(check);
    qc_sift_findings(check);
    if (!qc_weigh_poor_choices(check, error))
        return false;
    qc_merge_shared_ranges(check, &QC_RANGE_CLIPPED);
    qc_merge_shared_ranges(check, &QC_RANGE_WASTED);
    return true;
}
