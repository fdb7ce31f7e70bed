/* From findings to the verdict: what the user accepts, what explains what, and what is told once. */
#include <math.h>

#include "harness/verdict.h"
#include "harness/verdict/baseline.h"
#include "reports/store/text.h"

/* What should be read first: a bug, then a choice that does harm, then what they do to the outputs. */
typedef enum { BUG, CHOICE, SYMPTOM } Tier;

static Tier tier_of(const QcFinding *finding) {
    QcKind kind = qc_cause_find(finding->cause)->kind;
    return kind == QC_QUALITY ? SYMPTOM : kind == QC_CHOICE ? CHOICE : BUG;
}

/* A bound is the user's own word, so only an error that fails the run makes its miss a mere symptom. And
 * `allow` covers no other cause, so an allowed error explains nothing. */
static void demote_symptoms(const QcResult *result) {
    bool explained = false, failing = false;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        bool explains = finding->severity == QC_SEVERITY_ERROR && tier_of(finding) != SYMPTOM;
        explained |= explains && !finding->allowed;
        failing |= (explains || qc_finding_is(finding, &QC_REGRESSION)) && !finding->expected;
    }
    for (guint i = 0; i < result->findings->len; i++) {
        QcFinding *finding = result->findings->pdata[i];
        if (json_object_get(finding->evidence, "bound")
                ? failing
                : explained && (qc_finding_is(finding, &QC_OUTPUT_RUINED) ||
                                qc_finding_is(finding, &QC_OUTPUT_DEGRADED))) {
            finding->severity = QC_SEVERITY_NOTE;
            qc_finding_help(finding, "mend the errors above first, since they may be why");
        }
    }
}

static void demote_findings_on_a_wrong_export(const QcResult *result) {
    bool wrong = false;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        wrong |= qc_finding_is(finding, &QC_EXPORT_DIFFERS) && !finding->expected;
    }
    for (guint i = 0; wrong && i < result->findings->len; i++)
        if (!qc_finding_is(result->findings->pdata[i], &QC_EXPORT_DIFFERS))
            ((QcFinding *)result->findings->pdata[i])->severity = QC_SEVERITY_NOTE;
}

static int gravest_first(const void *first, const void *second) {
    const QcFinding *a = *(QcFinding *const *)first, *b = *(QcFinding *const *)second;
    int order = ((int)a->severity - (int)b->severity) * 8 + (a->allowed - b->allowed) * 4 +
                ((int)tier_of(a) - (int)tier_of(b));
    return order ? order
                 : (fmax(a->impact, 0) < fmax(b->impact, 0)) - (fmax(a->impact, 0) > fmax(b->impact, 0));
}

static void merge(QcResult *result, const GPtrArray *alike, GHashTable *merged) {
    enum { NAMED = 4 };
    QcFinding *first = alike->pdata[0];
    g_autoptr(GString) names = g_string_new(NULL);
    json_t *tensors = json_array();
    for (guint i = 0; i < alike->len; i++) {
        QcFinding *finding = alike->pdata[i];
        g_autofree char *tensor = qc_text_valid(finding->tensor);
        json_array_append_new(tensors, json_string(tensor));
        if (i > 0 && i <= NAMED)
            g_string_append_printf(names, "%s'%s'", i > 1 ? ", " : "", tensor);
        if (i > 0 && g_hash_table_add(merged, finding))
            qc_result_suppress(result, finding, "it is listed in the finding of this cause");
    }
    qc_finding_detail(first, "%u more node%s the same cause: %s%s", alike->len - 1,
                      alike->len == 2 ? " has" : "s have", names->str, alike->len > NAMED + 1 ? ", ..." : "");
    json_object_set_new(first->evidence, "tensors", tensors);
}

/* Two errors are as likely two faults as one, and each is worth reading. */
static void merge_shared_causes(QcResult *result) {
    g_autoptr(GHashTable) kinds =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GHashTable) merged = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) groups = g_ptr_array_new();
    for (guint i = 0; i < result->findings->len; i++) {
        QcFinding *finding = result->findings->pdata[i];
        g_autofree char *kind = g_strdup_printf("%d %d %d %s %s", finding->severity, finding->expected,
                                                finding->allowed, finding->stage, finding->cause);
        if (!finding->tensor || qc_finding_is(finding, &QC_EXPECTATION))
            continue;
        if (!g_hash_table_contains(kinds, kind)) {
            g_ptr_array_add(groups, g_ptr_array_new());
            g_hash_table_insert(kinds, g_strdup(kind), groups->pdata[groups->len - 1]);
        }
        g_ptr_array_add(g_hash_table_lookup(kinds, kind), finding);
    }
    for (guint i = 0; i < groups->len; i++) {
        const GPtrArray *alike = groups->pdata[i];
        if (alike->len > (((const QcFinding *)alike->pdata[0])->severity == QC_SEVERITY_ERROR ? 2 : 1))
            merge(result, alike, merged);
    }
    for (guint i = result->findings->len; i-- > 0;)
        if (g_hash_table_contains(merged, result->findings->pdata[i]))
            g_ptr_array_remove_index(result->findings, i);
}

static char *faithfulness(const QcResult *result, const char *to) {
    const QcFinding *allowed = NULL;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        if (finding->severity != QC_SEVERITY_ERROR || tier_of(finding) != BUG)
            continue;
        if (!finding->allowed)
            return g_strdup_printf("not faithful to %s (%s%s%s)", to, finding->cause,
                                   finding->tensor ? " at " : "", finding->tensor ? finding->tensor : "");
        allowed = finding;
    }
    return g_strconcat(result->verdict_reason ? "not known to be " : "", "faithful to ", to,
                       allowed && !result->verdict_reason ? ", but for what is allowed" : "", NULL);
}

void qc_settle(const QcJob *job, const char *doubt, QcResult *result) {
    g_autofree char *incomparable =
        job->baseline && result->nodes->len > 0 ? qc_baseline_apply(job->baseline, result) : NULL;
    qc_expectations_apply(&job->suite->expect, result);
    qc_allow_apply(job->suite->allow, result);
    demote_symptoms(result);
    demote_findings_on_a_wrong_export(result);
    g_ptr_array_sort(result->findings, gravest_first);
    merge_shared_causes(result);
    for (guint i = 0; job->candidate && i < result->findings->len; i++)
        qc_advise(job->candidate, result->findings->pdata[i]);
    const QcFinding *first = result->findings->len ? result->findings->pdata[0] : NULL;
    bool found_what_it_sought = first && first->severity == QC_SEVERITY_ERROR && !first->allowed;
    result->verdict_reason = found_what_it_sought ? NULL : g_strdup(doubt);
    result->verdict = qc_result_has_error(result) ? QC_VERDICT_FAIL
                      : result->verdict_reason    ? QC_VERDICT_INCONCLUSIVE
                                                  : QC_VERDICT_PASS;
    result->faithfulness = faithfulness(
        result,
        job->suite->runtime && !job->suite->candidate && !job->candidate ? "the file" : "the float model");
    if (incomparable && result->verdict == QC_VERDICT_PASS) {
        result->verdict = QC_VERDICT_INCONCLUSIVE;
        result->verdict_reason = g_steal_pointer(&incomparable);
    } else if (incomparable) {
        g_ptr_array_add(result->notes, g_steal_pointer(&incomparable));
    }
}
