/* The shipped 4-bit decoder and its faulty twin, as a user sees them. */
#include "tests/support/command.h"

static void the_decoder_passes_with_a_row_for_each_layer(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = test_qcheck("run suites/decoder --out run");
    assert_exit(run, 0);
    assert_contains(run->out, "8 quantized; 0 errors");
    assert_contains(run->out, "\nlayers.0 ");
    assert_contains(run->out, "\nlayers.1 ");
    assert_null(strstr(run->out, "layers.1.qkv"));

    g_autoptr(TestRun) layer = test_qcheck("show run layers.1");
    assert_contains(layer->out, "layers.1.qkv");
    assert_null(strstr(layer->out, "layers.0"));
    assert_qcheck(0, "layers.1.qkv", "show run 1");
    assert_qcheck(0, "layers.0.qkv", "show run --all");
    assert_qcheck(2, "has no row for 'layers.2'", "show run layers.2");

    g_autoptr(json_t) result = test_result("run");
    const json_t *logits = json_array_get(json_object_get(result, "outputs"), 0);
    assert_int_equal(json_array_size(json_object_get(logits, "position_sqnr_db")), 12 + 3);
}

static void its_twin_fails_in_the_second_attention_alone(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "1 expected finding", "run suites/decoder-injected --out twin");
    assert_qcheck(1, "interleaved rotary pairs",
                  "run suites/decoder --candidate suites/decoder-injected/int4.onnxtxt --out twin");
    const char *errors = test_findings("twin", "error");
    assert_true(g_str_has_prefix(errors, "attribute-changed@layers.1.attention"));
    assert_null(strstr(errors, "layers.0"));
    assert_null(strstr(errors, "unexplained"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_decoder_passes_with_a_row_for_each_layer),
        cmocka_unit_test(its_twin_fails_in_the_second_attention_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
