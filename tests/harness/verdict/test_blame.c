/* Which quantizers, casts and weights a poor output is blamed on. */
#include "tests/support/chain.h"

static const char *blamed(void) {
    g_autoptr(json_t) result = test_result("run");
    const json_t *findings = json_object_get(result, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *blame =
            json_object_get(json_object_get(json_array_get(findings, i), "evidence"), "blame");
        if (blame)
            return test_culprits(blame, NULL, NULL);
    }
    return "";
}

static double run_chain_db(TestChain chain) {
    test_write_chain(chain);
    g_autoptr(TestRun) run = test_qcheck("run " TEST_CHAIN " --out run");
    assert_in_range(run->code, 0, 1);
    g_autoptr(json_t) result = test_result("run");
    return json_number_value(
        json_object_get(json_array_get(json_object_get(result, "outputs"), 0), "sqnr_db"));
}

/* The two round the same values to the same grid, so that undoing either alone wins nothing. */
static void culprits_that_mask_each_other_are_both_named(G_GNUC_UNUSED void **state) {
    double first = run_chain_db((TestChain){.coarse = "b"}),
           second = run_chain_db((TestChain){.coarse = "c"}),
           both = run_chain_db((TestChain){.coarse = "bc"});
    assert_near(first, both, 0.5);
    assert_near(second, both, 0.5);
    assert_string_equal(blamed(), "quantizer:b quantizer:c");
}

static void weights_are_named(G_GNUC_UNUSED void **state) {
    run_chain_db((TestChain){TEST_DYNAMIC, .coarse_weights = "d"});
    assert_string_equal(blamed(), "weights:d");
}

static void the_cast_that_ruins_a_float16_file_is_named(G_GNUC_UNUSED void **state) {
    test_write_offset();
    assert_qcheck(1, "the cast of 'x' to float16", "run " TEST_OFFSET " --out run");
    assert_string_equal(test_findings("run", "error"), "output-ruined@y");
    assert_string_equal(blamed(), "cast:x");
}

static void a_constant_that_float16_rounds_is_named(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt",
               "m (float[N,2] x) => (float[N,2] y) <float mean = {1000.2}> { y = Sub(x, mean) }");
    test_write("half.onnxtxt", "m (float[N,2] x) => (float[N,2] y) <float16 mean = {25552}>"
                               "{ h = Cast <to = 10> (x) t = Sub(h, mean) y = Cast <to = 1> (t) }");
    assert_qcheck(1, "output-ruined",
                  "run model.onnxtxt --candidate half.onnxtxt --out run "
                  "--inputs '{seed: 1, samples: 64, range: {x: [999.9, 1000.5]}}'");
    assert_string_equal(blamed(), "cast:x weights:y");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(culprits_that_mask_each_other_are_both_named),
        cmocka_unit_test(weights_are_named),
        cmocka_unit_test(the_cast_that_ruins_a_float16_file_is_named),
        cmocka_unit_test(a_constant_that_float16_rounds_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
