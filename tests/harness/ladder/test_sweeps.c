/* A slice of each sweep. */
#include <omp.h>
#include <string.h>

#include "harness/subject/inject.h"
#include "tests/support/sweep.h"
#include "tests/support/testing.h"

static void note_fault(const TestPlant *plant, void *seen) {
    g_hash_table_add(seen, g_strndup(plant->inject, strcspn(plant->inject, "@")));
}

static void planted_faults_are_named(G_GNUC_UNUSED void **state) {
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    TestSweep sweep = {.verbose = true, .visit = note_fault, .data = seen};
    test_sweep_quick_slice(&sweep);
    assert_int_equal(sweep.right_cause, sweep.planted);
    assert_int_equal(sweep.extra_errors, 0);
    assert_true(sweep.quiet >= 40);

    /* These fit too few nodes for the slice to meet them. */
    static const char *const RARE[][2] = {{"flip-kernel", "unet"},
                                          {"shift-pads", "unet"},
                                          {"swap-pooling", "unet"},
                                          {"swap-operands", "unet"},
                                          {"pad-with-zero", "unet"}};
    for (size_t i = 0; i < G_N_ELEMENTS(RARE); i++) {
        g_autofree char *path = g_build_filename(QCHECK_SOURCE_DIR, "suites", RARE[i][1], NULL);
        g_autoptr(QcSuite) suite = qc_suite_open(path, NULL);
        sweep.only = RARE[i][0];
        sweep.stride = 1;
        if (!g_hash_table_contains(seen, sweep.only))
            test_sweep_faults(&sweep, path, suite);
    }
    assert_int_equal(sweep.right_cause, sweep.planted);
    for (const QcFaultKind *kind = QC_FAULTS; kind->name; kind++)
        if (!g_hash_table_contains(seen, kind->name) &&
            !strstr("qconfig-identity saturate-pairs", kind->name))
            fail_msg("%s was never planted", kind->name);
}

static void healthy_graphs_give_no_error(G_GNUC_UNUSED void **state) {
    TestHealth health = {0};
    test_sweep_healthy(&health, test_path("healthy"), 1, 120);
    assert_int_equal(health.graphs, 120);
    assert_int_equal(health.failed, 0);
    assert_int_equal(health.inconclusive, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(planted_faults_are_named),
        cmocka_unit_test(healthy_graphs_give_no_error),
    };
    omp_set_num_threads(1); /* the graphs are too small for more */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
