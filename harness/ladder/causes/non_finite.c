/* Finds where a NaN or an infinity that matters first appears. */
#include "harness/ladder/causes/detectors.h"

const QcCause QC_NON_FINITE = {
    "non-finite",
    "any",
    QC_MISTAKE,
    "a NaN or an infinity appears that the reference lacks, or reaches an output",
    "The finding is at the first tensor that holds one. Infinities that both sides share and that vanish "
    "again, as in attention masks, are left out of the statistics and are no finding. "
    "An overflow that vanishes again at no cost, as in a Tanh, is a warning.",
    "look for a division by zero, a negative variance, or a value past the range of float16",
};

static bool holds_non_finite(const QcRangeStats *range) {
    return range->nans + range->infinities > 0;
}

static QcNodeCheck *spoilt_input(const QcCheck *check, const QcNodeCheck *node) {
    for (char **input = node->row->inputs; *input; input++) {
        QcNodeCheck *earlier = qc_check_node_of(check, *input);
        if (earlier && holds_non_finite(&earlier->row->range))
            return earlier;
    }
    return NULL;
}

static void check_reference(QcCheck *check) {
    const QcGraph *graph = check->pipeline->reference;
    for (int i = 0; i < graph->n_outputs; i++) {
        QcNodeCheck *output = qc_check_node_of(check, graph->values[graph->outputs[i]]->name);
        if (!output || !holds_non_finite(&output->row->range))
            continue;
        QcNodeCheck *node = output;
        while (spoilt_input(check, node))
            node = spoilt_input(check, node);
        QcObservation *seen = qc_report(
            check, node, &QC_NON_FINITE, "the float model gives %s here, and its output '%s' is not finite",
            node->row->range.nans > 0 ? "NaN" : "an infinity", output->segment->tensor);
        seen->account->impact = G_MAXDOUBLE;
        for (guint n = 0; n < check->result->inputs->len; n++) {
            const QcInputResult *input = check->result->inputs->pdata[n];
            if (input->range.nans > 0)
                qc_help(seen, "the input '%s' holds NaN; clean the data", input->tensor);
        }
        return;
    }
}

static double spoilt_count(const QcNodeResult *row) {
    return MAX(row->cumulative.non_finite, MAX(row->shadow.non_finite, row->recorded.non_finite));
}

static bool is_spoilt(const QcCheck *check, const QcNodeCheck *node) {
    const QcNodeResult *row = node->row;
    /* Integers hold no NaN, and cannot follow the reference into an infinity. */
    if (spoilt_count(row) == 0 || qc_reported(node, &QC_NON_FINITE) ||
        (holds_non_finite(&row->range) && (row->qparams.dtype != QC_UNDEFINED || row->range.nans > 0)))
        return false;
    /* A key that only one side hides is a fault of the mask, which has its own finding. */
    if (check->roles[node->segment->reference_value].is_scores &&
        qc_rung_is_broken(node, QC_RUNG_QUANTIZATION))
        return false;
    /* A mask's lowest float becomes -inf in float16, and means the same. */
    return !(row->range.min < -QC_MASK_MAGNITUDE && row->range.infinities == 0);
}

static double noise_share(const QcErrorStats *stats) {
    return stats->signal > 0 ? stats->noise / stats->signal : 0;
}

/* Marks the nodes that the infinities of `start` spread to. Gives the first at which they vanish again, if
 * they do so everywhere without raising the noise, as when a Tanh flattens them; else NULL. */
static const QcNodeCheck *follow(const QcCheck *check, const QcNodeCheck *start, bool *reached) {
    const QcNodeCheck *absorber = NULL;
    bool harmless = start->row->recorded.non_finite == 0;
    reached[start->segment->index] = true;
    for (const QcNodeCheck *node = start + 1; node < check->nodes + check->n_nodes; node++) {
        bool reads = false;
        double before = 0;
        for (guint i = 0; i < node->segment->inputs->len; i++) {
            const QcNodeCheck *input = qc_check_input_node(check, node, i);
            reads |= input && reached[input->segment->index];
            before = fmax(before, input ? noise_share(&input->row->cumulative) : 0);
        }
        reached[node->segment->index] |= reads && node->row->cumulative.non_finite > 0;
        if (!reads || reached[node->segment->index])
            continue;
        absorber = absorber ? absorber : node;
        harmless &= noise_share(&node->row->cumulative) <=
                    check->policy[QC_ABSORBED_RISE].value * (before + noise_share(&node->row->shadow));
    }
    const QcGraph *graph = check->pipeline->reference;
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcNodeCheck *output = qc_check_node_of(check, graph->values[graph->outputs[i]]->name);
        harmless &= !output || !reached[output->segment->index];
    }
    return harmless ? absorber : NULL;
}

static QcObservation *report_start(QcCheck *check, QcNodeCheck *node) {
    const QcNodeResult *row = node->row;
    const QcFormat *format = qc_format(node->segment->view.dtype);
    double reach = fmax(-row->range.min, row->range.max);
    if (!qc_dtype_is_float(node->segment->view.dtype) || !(reach > format->max / 2) ||
        holds_non_finite(&row->range))
        return qc_report(check, node, &QC_NON_FINITE,
                         "%.0f values are NaN or infinite, and the reference's are not", spoilt_count(row));
    QcObservation *seen = qc_report(check, node, &QC_NON_FINITE, "%.0f values overflow %s here",
                                    spoilt_count(row), format->name);
    qc_detail(seen, "the float model's values reach %.3g, and %s ends at %g", reach, format->name,
              format->max);
    qc_help(seen, "keep this node in float32, with those after it that need its range");
    return seen;
}

void qc_check_non_finite(QcCheck *check) {
    check_reference(check);
    g_autofree bool *reached = g_new0(bool, check->n_nodes + 1);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (reached[node->segment->index] || !is_spoilt(check, node))
            continue;
        const QcNodeCheck *absorber = follow(check, node, reached);
        QcObservation *seen = report_start(check, node);
        if (!absorber) {
            seen->account->impact = G_MAXDOUBLE;
            return;
        }
        seen->kind = QC_REMARK;
        qc_detail(seen, "they vanish again at '%s', which keeps %.1f dB", absorber->segment->tensor,
                  qc_error_stats_sqnr_db(&absorber->row->cumulative));
    }
}
