/* Every finding of the injection sweep's quick slice reproduces from its folder. */
#include <stdio.h>

#include "harness/run.h"
#include "harness/tools/repro.h"
#include "reference/passes/fusion.h"
#include "tests/support/sweep.h"
#include "tests/support/testing.h"

typedef struct {
    int findings, failed, frozen, wider;
    GHashTable *causes;
} Tally;

static bool gives_first(const char *folder, const QcFinding *wanted) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcSuite) suite = qc_suite_open(folder, &error);
    g_autoptr(QcJob) job = suite ? qc_job_open(suite, true, &error) : NULL;
    g_autoptr(QcResult) result = job ? qc_job_run(job, NULL, &error) : NULL;
    assert_no_error(error);
    const QcFinding *first = result && result->findings->len ? result->findings->pdata[0] : NULL;
    return first && result->samples == 1 && g_str_equal(first->cause, wanted->cause) &&
           g_strcmp0(first->tensor, wanted->tensor) == 0 && first->severity <= wanted->severity;
}

static void reproduce(const TestPlant *plant, void *data) {
    Tally *tally = data;
    const QcFinding *finding = qc_repro_choose(plant->result, NULL, NULL);
    g_autoptr(GError) error = NULL;
    QcReproduction made = {0};
    if (!finding)
        return;
    const char *folder = test_path("case");
    bool reproduced = qc_repro(plant->result, finding, NULL, folder, &made, &error) && made.reproduced &&
                      gives_first(folder, finding);
    if (!reproduced)
        printf("%s --inject %s: %s was not reproduced. %s\n", plant->suite_path, plant->inject,
               finding->cause, error ? error->message : "");
    /* A quantizer of an input, and a mismatch, need the reader too. */
    bool needs_reader = !finding->nodes[0] || g_str_equal(finding->cause, "qparams-mismatch");
    bool wider = made.nodes > (int)g_strv_length(finding->nodes) + (needs_reader ? QC_MAX_GROUP : 0);
    if (wider)
        printf("%s --inject %s: the case has %d nodes\n", plant->suite_path, plant->inject, made.nodes);
    tally->findings++;
    tally->failed += !reproduced;
    tally->frozen += made.frozen;
    tally->wider += wider;
    g_hash_table_add(tally->causes, g_strdup(finding->cause));
}

static void every_finding_reproduces(G_GNUC_UNUSED void **state) {
    g_autoptr(GHashTable) causes = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Tally tally = {.causes = causes};
    TestSweep sweep = {.visit = reproduce, .data = &tally};
    test_sweep_quick_slice(&sweep);
    printf("%d findings of %u causes: %d failed, %d frozen into files, %d needed more than the group\n",
           tally.findings, g_hash_table_size(causes), tally.failed, tally.frozen, tally.wider);
    assert_true(tally.findings >= sweep.right_cause && tally.findings > 100);
    assert_int_equal(tally.failed, 0);
    assert_int_equal(tally.wider, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_finding_reproduces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
