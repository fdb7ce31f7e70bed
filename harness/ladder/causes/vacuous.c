/* Checks that passed only because they could not have failed. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"

const QcCause QC_VACUOUS_CHECK = {
    "vacuous-check",
    "config",
    QC_REMARK,
    "these weights or data could not reveal a fault here",
    "A freshly made BatchNorm has beta = mean = 0, so its folded bias is zero, and a fold that loses the "
    "bias passes. Likewise a node whose output is zero for every sample agrees with any node that gives "
    "zero, and a mask that hides nothing cannot show that it is ignored.",
    "use trained weights, or seeded ones (weights: {seed: 1}), whose statistics are far from the defaults",
};

void qc_check_vacuous_norm(const QcForm *form) {
    const QcAffine *folded = form->comparison->expected;
    g_autoptr(QcAffine) bare = folded->has_norm ? qc_affine_new(folded->graph, false) : NULL;
    bool adds_nothing = bare != NULL, scales_nothing = bare != NULL;
    for (int64_t c = 0; bare && c < folded->channels; c++) {
        double gain = folded->gain[c] / bare->gain[c];
        adds_nothing &= fabs(folded->bias[c] - bare->bias[c] * gain) <= 1e-9 * fabs(folded->bias[c]);
        scales_nothing &= fabs(gain - 1) < 1e-3;
    }
    if (!adds_nothing && !scales_nothing)
        return;
    QcObservation *seen = qc_report(form->probe->check, form->probe->node, &QC_VACUOUS_CHECK,
                                    "this BatchNorm could not show a fault in its fold");
    if (adds_nothing)
        qc_detail(seen,
                  "beta - mean*gamma/sqrt(var+eps) is 0 in every channel, so losing it would change nothing");
    if (scales_nothing)
        qc_detail(seen, "gamma/sqrt(var+eps) is 1 in every channel, so losing it would change nothing");
}

void qc_check_vacuous_mask(QcCheck *check) {
    const QcSequences *sequences = check->padding.sequences;
    if (check->masked && !check->padded)
        qc_help(
            qc_report(check, NULL, &QC_VACUOUS_CHECK,
                      "'%s' masks no position, so a subject that ignores it would pass",
                      sequences->graph->values[sequences->mask]->name),
            "use texts of different lengths, padded to the longest; or pass --mask none if you never pad");
}

static bool is_all_zero(const QcNodeCheck *node) {
    return node && node->row->range.count > 0 && node->row->range.signal == 0;
}

void qc_check_vacuous_output(QcCheck *check, QcNodeCheck *node) {
    QcAttentionRole role = check->roles[node->segment->reference_value];
    bool inherited = false, is_mask = true;
    for (guint i = 0; i < node->segment->inputs->len; i++)
        inherited |= is_all_zero(qc_check_input_node(check, node, i));
    for (int i = 0; i < node->segment->source->n_inputs; i++)
        is_mask &= !qc_dtype_is_float(node->segment->source->values[node->segment->source->inputs[i]]->dtype);
    if (is_all_zero(node) && !inherited && !is_mask && !(role.is_mask && role.attention != QC_NONE))
        qc_help(qc_report(check, node, &QC_VACUOUS_CHECK, "the output is zero for every sample"),
                "use samples that make this tensor vary");
}
