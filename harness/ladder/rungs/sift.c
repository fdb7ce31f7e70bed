/* One fault gives one finding: this withdraws those that are only the echo of another, and ranks the rest. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/rungs/rungs.h"

static bool has_unsound_qparams(const QcNodeCheck *node) {
    return qc_reported(node, &QC_UNCALIBRATED) || qc_reported(node, &QC_QPARAMS_MISMATCH) ||
           (node && !qc_scale_is_usable(node->segment->view.qparams.scale));
}

static void withdraw_all(QcCheck *check, QcNodeCheck *node, const QcCause *const *causes) {
    for (; *causes; causes++)
        qc_withdraw(check, node, *causes);
}

static bool has_other_error(const QcNodeCheck *node, const QcCause *cause) {
    for (guint i = 0; i < node->findings->len; i++) {
        const QcFinding *finding = node->findings->pdata[i];
        if (finding->severity == QC_SEVERITY_ERROR && !qc_finding_is(finding, cause))
            return true;
    }
    return false;
}

/* A bias is stored in its input's scale, and a dropped ReLU relies on its output's zero point. */
static void sift_qparams_echoes(QcCheck *check, QcNodeCheck *node, bool *unsound) {
    bool reads_unsound = node->misled, reads_unusable = false;
    for (guint i = 0; i < node->segment->inputs->len; i++) {
        const QcNodeCheck *input = qc_check_input_node(check, node, i);
        if (!input || !unsound[input->segment->index])
            continue;
        reads_unsound = true;
        reads_unusable |= !qc_scale_is_usable(input->segment->view.qparams.scale);
        unsound[node->segment->index] |=
            qc_qparams_equal(input->segment->view.qparams, node->segment->view.qparams);
    }
    if (reads_unsound && check->pipeline->foreign)
        withdraw_all(check, node, (const QcCause *[]){&QC_BIAS_MISMATCH, &QC_BIAS_OVERFLOW, NULL});
    if (reads_unsound)
        qc_withdraw(check, node, &QC_BIAS_SCALE);
    if (reads_unusable)
        withdraw_all(check, node, (const QcCause *[]){&QC_UNEXPLAINED, &QC_INPUT_MISWIRED, NULL});
    if (has_unsound_qparams(node)) {
        unsound[node->segment->index] = true;
        qc_withdraw(check, node, &QC_ACTIVATION_CHANGED);
    }
}

/* A node that reads the wrong integers still has the qparams of the right ones. */
static void sift_miswired_reader(QcCheck *check, QcNodeCheck *node) {
    const QcFinding *finding = qc_reported(node, &QC_QPARAMS_MISMATCH);
    const char *reader = finding ? json_string_value(json_object_get(finding->evidence, "reader")) : NULL;
    if (reader && qc_reported(qc_check_node_of(check, reader), &QC_INPUT_MISWIRED))
        qc_withdraw(check, node, &QC_QPARAMS_MISMATCH);
}

/* Nodes that were lost are missed by each of their readers. The tensor that stands in for theirs was
 * calibrated in that part, as when the range took over a ReLU that came after them. */
static void sift_lost_nodes(QcCheck *check) {
    g_autoptr(GHashTable) first_to_miss = g_hash_table_new(g_str_hash, g_str_equal);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        const QcFinding *finding = qc_reported(node, &QC_INPUT_MISWIRED);
        const char *skipped =
            finding ? json_string_value(json_object_get(finding->evidence, "skipped")) : NULL;
        const char *read = skipped ? json_string_value(json_object_get(finding->evidence, "reads")) : NULL;
        if (!read)
            continue;
        qc_withdraw(check, qc_check_node_of(check, read), &QC_RANGE_CLIPPED);
        QcFinding *first = g_hash_table_lookup(first_to_miss, skipped);
        if (first) {
            qc_finding_detail(first, "'%s' misses it too, and reads '%s'", node->segment->tensor, read);
            qc_withdraw(check, node, &QC_INPUT_MISWIRED);
        } else {
            g_hash_table_insert(first_to_miss, (void *)skipped, (void *)finding);
        }
    }
}

bool qc_reads_marked(const QcCheck *check, const QcNodeCheck *node, const bool *marks) {
    for (guint i = 0; i < node->segment->inputs->len; i++) {
        const QcNodeCheck *input = qc_check_input_node(check, node, i);
        if (input && marks[input->segment->index])
            return true;
    }
    return false;
}

void qc_sift_findings(QcCheck *check) {
    /* Ranges are calibrated on the subject, so after a fault they need not suit the reference. */
    const QcCause *const AFTER_A_FAULT[] = {&QC_RANGE_CLIPPED, &QC_RANGE_WASTED, &QC_WEIGHT_COLLAPSE, NULL};
    g_autofree bool *tainted = g_new0(bool, check->n_nodes + 1);
    g_autofree bool *unsound = g_new0(bool, check->n_nodes + 1);
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        bool after_a_fault = qc_reads_marked(check, node, tainted);
        sift_miswired_reader(check, node);
        sift_qparams_echoes(check, node, unsound);
        if (after_a_fault && !check->pipeline->foreign)
            qc_withdraw(check, node, &QC_UNCALIBRATED);
        if (after_a_fault || has_other_error(node, &QC_NON_FINITE))
            qc_withdraw(check, node, &QC_NON_FINITE);
        else if (qc_reported(node, &QC_NON_FINITE))
            qc_withdraw(check, node, &QC_UNEXPLAINED);
        tainted[node->segment->index] = after_a_fault || qc_has_error(node);
        if (tainted[node->segment->index])
            withdraw_all(check, node, AFTER_A_FAULT);
        for (guint i = 0; i < node->findings->len; i++) {
            QcFinding *finding = node->findings->pdata[i];
            double share = node->row->shadow.noise / node->row->shadow.signal;
            if (finding->severity == QC_SEVERITY_ERROR && finding->impact == 0)
                finding->impact = isfinite(share) ? share : 1;
        }
    }
    sift_lost_nodes(check);
}

static bool have_one_range(const QcFinding *a, const QcFinding *b) {
    return json_equal(json_object_get(a->evidence, "range_low"), json_object_get(b->evidence, "range_low")) &&
           json_equal(json_object_get(a->evidence, "range_high"), json_object_get(b->evidence, "range_high"));
}

/* The operands of a Concat share their range, which is one choice and so one finding. */
void qc_merge_shared_ranges(QcCheck *check, const QcCause *cause) {
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        QcFinding *finding = qc_reported(node, cause), *first = NULL;
        for (guint i = 0; finding && !first && i < kept->len; i++)
            first = have_one_range(kept->pdata[i], finding) ? kept->pdata[i] : NULL;
        if (!first) {
            if (finding)
                g_ptr_array_add(kept, finding);
            continue;
        }
        if (finding->severity < first->severity || finding->impact > first->impact)
            qc_finding_detail(first, "'%s' has the same range, and keeps %.1f dB", finding->tensor,
                              -10 * log10(finding->impact));
        first->severity = MIN(first->severity, finding->severity);
        first->impact = fmax(first->impact, finding->impact);
        qc_withdraw(check, node, cause);
    }
}
