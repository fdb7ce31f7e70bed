#include "harness/ladder.h"

#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/loss/loss.h"
#include "harness/ladder/rungs/form.h"
#include "harness/ladder/rungs/kernel.h"

const QcCause QC_UNCHECKED = {
    "unchecked",
    "any",
    QC_REMARK,
    "no check was possible at this node",
    "The node could not be replayed, or lies in a stretch of several layers that could not be paired one by "
    "one. Unless an error is found, a run in which an output depends on an unchecked node is inconclusive.",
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
    if (segment->steps->len == 0)
        qc_rung_ends(probe->node, QC_RUNG_KERNEL, QC_RUNG_HELD);
    for (guint s = 0; s < segment->steps->len; s++) {
        const QcStep *step = &probe->check->pipeline->plan->steps[g_array_index(segment->steps, int, s)];
        g_autoptr(QcFrame) inputs = qc_step_inputs(step, shadow);
        g_autoptr(QcFrame) exact = qc_exact_replay(step, inputs);
        int own_output = QC_NONE;
        for (int i = 0; exact && i < step->body->n_outputs; i++) {
            qc_judge_kernel(probe->check, probe->node,
                            &(QcKernelCase){step, inputs, i, shadow->at[step->outputs[i]]}, exact);
            own_output = step->outputs[i] == segment->subject_value ? step->body->outputs[i] : own_output;
        }
        if (!exact && !probe->node->unchecked)
            probe->node->unchecked =
                g_strdup_printf("its %s could not be replayed in exact arithmetic", step->op);
        if (exact)
            qc_note_inner_quantizers(probe->node, step->body, exact, own_output, harmless_floors);
        g_autoptr(QcTensor) held = own_output != QC_NONE ? qc_unrounded(step->body, exact, own_output) : NULL;
        unrounded = held ? qc_view_align(&segment->view, held) : unrounded;
    }
    return unrounded;
}

void qc_ladder_descend(QcCheck *check, QcNodeCheck *node, const QcFrame *floats, const GArray *rows,
                       const QcFrame *shadow, const QcTensor *actual) {
    g_autoptr(GError) problem = NULL;
    g_auto(QcProbe) probe = {check, node, floats, .rows = rows};
    if (!qc_probe_begin(&probe, &problem)) {
        node->unchecked = node->unchecked ? node->unchecked : g_strdup(problem->message);
        return;
    }
    const QcTensor *expected = probe.expected;
    qc_judge_forms(&probe);
    qc_check_varying_quantizers(&probe);
    g_autoptr(QcTensor) unrounded = shadow ? descend_kernels(&probe, shadow) : NULL;
    g_autoptr(QcTensor) unpadded =
        qc_padding_fill(&check->padding, node->segment->reference_value, expected, 0);
    qc_quantizer_see(&node->output, unpadded);
    if (unrounded && qc_shape_equal(unrounded->shape, expected->shape))
        qc_itemise_loss(&probe, unrounded, actual);
    node->replays++;
}

/* Judged by its output alone, a long stretch has too much rounding noise for a quiet fault to stand out. */
static void settle_coverage(QcCheck *check, QcNodeCheck *node) {
    enum { MAX_LAYERS_BY_OUTPUT = 8 };
    int layers = qc_count_layers(node->segment->source);
    if (node->by_output && layers > MAX_LAYERS_BY_OUTPUT && node->row->quantized && !node->unchecked)
        node->unchecked = g_strdup_printf("its %d layers could not be paired one by one", layers);
    for (guint i = 0; i < node->seen->len; i++) {
        const QcObservation *seen = node->seen->pdata[i];
        for (QcRung rung = 0; rung < QC_RUNG_COUNT; rung++)
            if (g_str_equal(seen->account->stage, qc_rung_names[rung]))
                qc_rung_ends(node, rung, seen->kind == QC_MISTAKE ? QC_RUNG_BROKEN : QC_RUNG_UNKNOWN);
    }
    qc_rung_ends(node, QC_RUNG_CONFIG, QC_RUNG_HELD);
    node->row->checked = !node->unchecked;
    bool broken = false; /* then the node's fault is known, whatever could not be tried after it */
    for (QcRung rung = 0; rung < QC_RUNG_COUNT; rung++) {
        qc_rung_ends(node, rung, QC_RUNG_SKIPPED);
        broken |= qc_rung_is_broken(node, rung);
        node->row->checked &= broken || node->row->rungs[rung] != QC_RUNG_SKIPPED;
    }
    if (!node->row->checked)
        qc_report(check, node, &QC_UNCHECKED, "nothing checked this node: %s",
                  node->unchecked ? node->unchecked : "its kernel did not run, or has no usable scale");
}

static void note_rewrites(QcCheck *check) {
    const QcNodeCheck *first = NULL;
    int count = 0;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (node->by_output && node->row->checked && count++ == 0)
            first = node;
    g_autofree char *others =
        count > 1 ? g_strdup_printf("; the same holds for %d more", count - 1) : g_strdup("");
    if (first)
        g_ptr_array_add(
            check->result->notes,
            g_strdup_printf("'%s' (%s) is rewritten in the candidate, and its inner tensors are unpaired; "
                            "its output agrees within the parameters' rounding%s",
                            first->segment->tensor, first->ops, others));
}

void qc_ladder_finish(QcCheck *check) {
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        for (QcRung rung = QC_RUNG_FUSION; node->segment->unchanged && rung < QC_RUNG_COUNT; rung++) {
            qc_rung_ends(node, rung, QC_RUNG_HELD);
            node->loss.signal = node->row->range.signal;
        }
        qc_publish_loss(node);
        qc_weigh_moves(node);
        qc_check_fusion_missed(check, node);
        qc_check_ranges(check, node);
        qc_check_vacuous_output(check, node);
        settle_coverage(check, node);
    }
    note_rewrites(check);
    qc_check_non_finite(check);
    qc_check_vacuous_mask(check);
}
