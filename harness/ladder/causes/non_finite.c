/* Finds where a NaN or an infinity that matters first appears. */
#include "harness/ladder/causes/detectors.h"

const QcCause QC_NON_FINITE = {
    "non-finite",
    "any",
    QC_MISTAKE,
    "a NaN or an infinity appears that the reference lacks, or reaches an output",
    "The finding is at the first tensor that holds one. Infinities that both sides share and that vanish "
    "again, as in attention masks, are left out of the statistics and are no finding.",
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

void qc_check_non_finite(QcCheck *check) {
    check_reference(check);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        const QcNodeResult *row = node->row;
        double count = MAX(row->cumulative.non_finite, MAX(row->shadow.non_finite, row->recorded.non_finite));
        /* Integers hold no NaN, and cannot follow the reference into an infinity. */
        if (count == 0 || qc_reported(node, &QC_NON_FINITE) ||
            (holds_non_finite(&row->range) && (row->qparams.dtype != QC_UNDEFINED || row->range.nans > 0)))
            continue;
        /* A mask's lowest float becomes -inf in float16, and means the same. */
        if (row->range.min < -1e30 && row->range.infinities == 0)
            continue;
        qc_report(check, node, &QC_NON_FINITE, "%.0f values are NaN or infinite, and the reference's are not",
                  count)
            ->account->impact = G_MAXDOUBLE;
        return;
    }
}
