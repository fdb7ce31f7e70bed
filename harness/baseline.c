/* Holds a run against an earlier one. */
#include <math.h>

#include "harness/expect.h"

const QcCause QC_REGRESSION = {
    "regression",
    "any",
    QC_SEVERITY_ERROR,
    "a node is worse than in the baseline",
    "The finding is at the first node that lost its fusion or its quantization, or whose own (shadow) SQNR "
    "fell by "
    "more than 1 dB. Another thread count, oneDNN version or way of breaking ties moves it far less.",
    "`qcheck diff BASELINE RUN` shows what changed around it; if that was meant, make this run the baseline",
};

static const double NODE_DROP_DB = 1, OUTPUT_DROP_DB = 2;
static const double FLOAT_ROUNDING_DB = 90; /* above this, a figure only tells how a kernel orders its sums */

/* The error energy of a small tensor swings when a few ties fall the other way. */
static bool fell(double before, double now, double drop_db, double count) {
    return fmin(before, FLOAT_ROUNDING_DB) - now > drop_db + 10 * log10(1 + 2 / sqrt(fmax(count, 1)));
}

static QcFinding *report(QcResult *result, const QcNodeResult *row, const char *message) {
    QcFinding *finding = qc_report_general(result, &QC_REGRESSION, "%s", message);
    finding->tensor = g_strdup(row->tensor);
    g_strfreev(finding->nodes);
    finding->nodes = g_strdupv(row->nodes);
    finding->ops = g_strdup(row->op);
    return finding;
}

static bool report_drop(QcResult *result, const QcNodeResult *row, const char *figure, double before,
                        double now) {
    g_autofree char *message =
        g_strdup_printf("the %s fell from %.1f dB in the baseline to %.1f dB", figure, before, now);
    QcFinding *finding = report(result, row, message);
    qc_finding_figure(finding, "baseline_db", before);
    qc_finding_figure(finding, "now_db", now);
    return true;
}

static bool compare_rows(QcResult *result, const QcNodeResult *old, const QcNodeResult *row) {
    if (old->fused && (!row->fused || g_strv_length(row->nodes) < g_strv_length(old->nodes)) &&
        !g_str_equal(old->op, row->op)) {
        qc_finding_detail(report(result, row, "the node lost its fusion"),
                          "the baseline ran %s, and this run %s", old->op, row->op);
        return true;
    }
    if (old->quantized && !row->quantized)
        return report(result, row, "the node was quantized in the baseline, and now runs in float") != NULL;
    double before = qc_error_stats_sqnr_db(&old->shadow), now = qc_error_stats_sqnr_db(&row->shadow);
    if (fell(before, now, NODE_DROP_DB, row->shadow.count))
        return report_drop(result, row, "node's own SQNR", before, now);
    if (fell(old->weight_sqnr_db, row->weight_sqnr_db, NODE_DROP_DB, INFINITY))
        return report_drop(result, row, "SQNR of its weights", old->weight_sqnr_db, row->weight_sqnr_db);
    before = qc_error_stats_sqnr_db(&old->recorded), now = qc_error_stats_sqnr_db(&row->recorded);
    return fell(before, now, OUTPUT_DROP_DB, row->recorded.count) &&
           report_drop(result, row, "recorded SQNR", before, now);
}

/* Many small losses can add up at an output with no node standing out. */
static void compare_outputs(QcResult *result, GHashTable *old_rows) {
    for (guint i = 0; i < result->nodes->len; i++) {
        const QcNodeResult *row = result->nodes->pdata[i], *old = g_hash_table_lookup(old_rows, row->tensor);
        for (guint o = 0; old && o < result->outputs->len; o++) {
            double before = qc_error_stats_sqnr_db(&old->cumulative),
                   now = qc_error_stats_sqnr_db(&row->cumulative);
            if (g_str_equal(((const QcOutputResult *)result->outputs->pdata[o])->tensor, row->tensor) &&
                fell(before, now, OUTPUT_DROP_DB, row->cumulative.count) &&
                report_drop(result, row, "output's SQNR", before, now))
                return;
        }
    }
}

void qc_baseline_apply(const QcResult *baseline, QcResult *result) {
    g_autoptr(GHashTable) by_tensor = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) by_node = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < baseline->nodes->len; i++) {
        QcNodeResult *old = baseline->nodes->pdata[i];
        g_hash_table_insert(by_tensor, old->tensor, old);
        for (char **name = old->nodes; old->fused && *name; name++)
            g_hash_table_insert(by_node, *name, old);
    }
    if (baseline->samples != result->samples ||
        !json_equal(json_object_get(baseline->environment, "model_sha256"),
                    json_object_get(result->environment, "model_sha256")))
        g_ptr_array_add(result->notes,
                        g_strdup("the baseline ran another model file or another number of samples"));
    guint compared = 0;
    for (guint i = 0; i < result->nodes->len; i++) {
        const QcNodeResult *row = result->nodes->pdata[i], *old = g_hash_table_lookup(by_tensor, row->tensor);
        if (!old && row->nodes[0])
            old = g_hash_table_lookup(by_node, row->nodes[0]);
        compared += old != NULL;
        /* A node that fuses more than it did has other figures, which are no loss. */
        if (old && g_strv_length(row->nodes) <= g_strv_length(old->nodes) && compare_rows(result, old, row))
            return;
    }
    if (compared == 0)
        qc_finding_help(
            qc_report_general(result, &QC_REGRESSION,
                              "the baseline has none of this run's tensors, so nothing could be compared"),
            "pass an earlier run of the same suite as --baseline");
    compare_outputs(result, by_tensor);
}
