/* The shipped suites, and what each one from PyTorch's history must show. */
#include "quantized/kernels.h"
#include "tests/support/command.h"
#include "tests/support/saturates.h"

static void resnet18_passes(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = test_qcheck("run suites/resnet18 --inputs '{seed: 3, samples: 2}'");
    assert_exit(run, 0);
    assert_contains(run->out, "24 of 24 nodes checked, 24 quantized; 0 errors, 0 warnings");
    assert_contains(run->out, "do not predict accuracy");
}

/* Calibrated on its own inputs, the shadow run stays within the range, and the end-to-end run does not. */
static void a_wrap_that_only_accumulated_error_reaches_is_found(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run =
        test_qcheck("run suites/mlp --calibration '{seed: 1, samples: 8}' --inputs '{seed: 1, samples: 8}' "
                    "--inject wrap-overflow@logits --out wrap");
    assert_exit(run, 1);
    assert_string_equal(test_findings("wrap", "error"), "wraparound@logits");
}

static void each_form_finds_exactly_its_fault(G_GNUC_UNUSED void **state) {
    static const char *const SUITES[][2] = {
        {"partial-equality", "fusion-missed@relu"},
        {"conv-bn-fold", "bias-mismatch@unbiased.bn"},
        {"linear-leaky-relu", "activation-changed@normed.leaky"},
        {"observer-removal", "uncalibrated@stem"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(SUITES); i++) {
        g_autoptr(TestRun) healthy = test_qcheck("run suites/%s --out healthy", SUITES[i][0]);
        g_autoptr(TestRun) injected = test_qcheck("run suites/%s-injected --out injected", SUITES[i][0]);
        g_autoptr(TestRun) cured =
            test_qcheck("run suites/%s-injected --inject null --out cured", SUITES[i][0]);
        assert_exit(healthy, 0);
        assert_string_equal(test_findings("healthy", "error"), "");
        assert_exit(injected, 0);
        assert_string_equal(test_findings("injected", "error"), SUITES[i][1]);
        assert_exit(cured, 1);
        assert_contains(cured->out, "the suite expects to find");
    }
}

static void qconfigs_compared_by_identity_cost_decibels(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = test_qcheck("run suites/partial-equality --inject qconfig-identity --out apart");
    g_autoptr(TestRun) healthy = test_qcheck("run suites/partial-equality --out fused");
    assert_exit(healthy, 0);
    assert_exit(run, 1);
    assert_string_equal(test_findings("apart", "error"), "fusion-missed@relu");
    assert_contains(run->out, "equal in every field");

    /* The cost that one run states is what two runs measure. */
    g_autoptr(json_t) apart = test_result("apart");
    g_autoptr(json_t) fused = test_result("fused");
    double cost = 0, with = 0, without = 0;
    assert_int_equal(json_unpack(apart, "{s:[{s:{s:F}}],s:[{},{s:F}]}", "findings", "evidence", "cost_db",
                                 &cost, "nodes", "shadow_sqnr_db", &without),
                     0);
    assert_int_equal(json_unpack(fused, "{s:[{},{s:F}]}", "nodes", "shadow_sqnr_db", &with), 0);
    assert_true(cost > 1.5);
    assert_near(cost, with - without, 0.7);
}

static void different_qconfigs_conflict(G_GNUC_UNUSED void **state) {
    test_write("rules.yaml", "global: null\nop_type: {Linear: fbgemm, Relu: qnnpack}\n");
    g_autoptr(TestRun) run = test_qcheck("run suites/partial-equality --qconfig rules.yaml --out conflict");
    assert_exit(run, 1);
    assert_string_equal(test_findings("conflict", "error"), "qconfig-conflict@relu");
    assert_contains(run->out, "activation.bits: 7 against 8");
    assert_contains(run->out, "weight.per_channel: true against false");
}

static void a_fresh_batch_norm_proves_nothing(G_GNUC_UNUSED void **state) {
    test_write("fresh.onnxtxt",
               "fresh (float[N,2,4,4] x) => (float[] y)"
               "<float[2,2,1,1] w = {0.5, -1, 2, 0.25}, float[2] one = {1, 1}, float[2] zero = {0, 0}>"
               "{ t = Conv(x, w) y = BatchNormalization(t, one, zero, zero, one) }");
    g_autoptr(TestRun) run = test_qcheck(
        "run fresh.onnxtxt --inputs '{seed: 1, samples: 8}' --inject drop-folded-bias --out fresh");
    assert_exit(run, 0);
    assert_string_equal(test_findings("fresh", "warning"), "vacuous-check@y");
}

static void leaky_relu_fuses_on_onednn_only(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) fused = test_qcheck("run suites/linear-leaky-relu --out fused");
    g_autoptr(TestRun) apart = test_qcheck("run suites/linear-leaky-relu --backend exact");
    g_autoptr(json_t) result = test_result("fused");
    for (size_t i = 1; i <= 2; i++) {
        const json_t *node = json_array_get(json_object_get(result, "nodes"), i);
        assert_string_equal(json_string_value(json_object_get(node, "op")), "LinearLeakyReLU");
        assert_contains(json_string_value(json_object_get(node, "kernel")), "onednn:");
    }
    assert_exit(fused, 0);
    assert_exit(apart, 0);
    assert_contains(apart->out, " LeakyRelu ");
    assert_contains(apart->out, "4 of 4 nodes checked");
}

static void full_range_saturates_without_vnni(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) real = test_qcheck("run suites/conv-bn-fold --qconfig onednn --out real");
    g_autoptr(TestRun) exact =
        test_qcheck("run suites/conv-bn-fold --qconfig onednn --backend exact --out exact");
    g_autoptr(TestRun) planted = test_qcheck("run suites/conv-bn-fold --qconfig onednn --backend exact "
                                             "--inject saturate-pairs@biased.conv --out planted");
    assert_exit(real, test_onednn_saturates() ? 1 : 0);
    assert_contains(test_findings("real", test_onednn_saturates() ? "error" : "warning"),
                    "accumulator-saturation@biased.bn");
    assert_contains(real->out, "use 7-bit weights");
    assert_exit(exact, 0);
    assert_contains(test_findings("exact", "warning"), "accumulator-saturation@biased.bn");
    assert_exit(planted, 1);
    assert_string_equal(test_findings("planted", "error"), "accumulator-saturation@biased.bn");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resnet18_passes),
        cmocka_unit_test(a_wrap_that_only_accumulated_error_reaches_is_found),
        cmocka_unit_test(each_form_finds_exactly_its_fault),
        cmocka_unit_test(qconfigs_compared_by_identity_cost_decibels),
        cmocka_unit_test(different_qconfigs_conflict),
        cmocka_unit_test(a_fresh_batch_norm_proves_nothing),
        cmocka_unit_test(leaky_relu_fuses_on_onednn_only),
        cmocka_unit_test(full_range_saturates_without_vnni),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
