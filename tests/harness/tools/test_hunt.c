/* The graphs of a hunt, and hunts of a runner with a planted fault. */
#include "harness/tools/hunt/generate.h"
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/ops/traits.h"
#include "tests/support/command.h"
#include "tests/support/graphs.h"

#define RUNNER "cmd:" QCHECK_BINARY_DIR "/tests/faulty-runner"

static void every_graph_is_valid_and_runs(G_GNUC_UNUSED void **state) {
    int count = 8 * qc_hunt_family_count(), quantized = 0, older = 0;
    for (int number = 0; number < count; number++) {
        g_auto(QcDrawn) drawn = qc_hunt_draw(5, number);
        g_autoptr(GError) error = NULL;
        bool invalid;
        g_autoptr(QcGraph) read =
            qc_stated_save((QcStated){drawn.graph, drawn.opset}, test_path("a.onnx"), &error)
                ? qc_onnx_load_suspect(test_path("a.onnx"), (QcConditions){0}, &invalid, &error)
                : NULL;
        g_autoptr(QcFrame) values =
            read ? qc_graph_eval(read, drawn.inputs->at, QC_AS_DECLARED, &error) : NULL;
        assert_no_error(error);
        assert_non_null(values);
        quantized += qc_graph_has(read, QC_OP_QDQ);
        older += drawn.opset < QC_OPSET;
    }
    assert_in_range(quantized, count / 8, count / 2);
    assert_in_range(older, count / 4, count * 3 / 4);
}

static char *text_of(uint64_t seed, int number) {
    g_auto(QcDrawn) drawn = qc_hunt_draw(seed, number);
    for (int i = 0; i < drawn.inputs->count; i++)
        qc_graph_set_constant(drawn.graph, drawn.graph->inputs[0], qc_tensor_ref(drawn.inputs->at[i]));
    return qc_onnx_print(drawn.graph, (QcOnnxStyle){0});
}

static void a_seed_gives_the_same_graphs_and_inputs(G_GNUC_UNUSED void **state) {
    for (int number = 0; number < qc_hunt_family_count(); number++) {
        g_autofree char *first = text_of(1, number), *other = text_of(2, number), *again = text_of(1, number);
        assert_string_equal(first, again);
        assert_string_not_equal(first, other);
    }
}

/* The names in a folder, in order. */
static char *listing(const char *folder) {
    g_autoptr(GDir) dir = g_dir_open(test_path(folder), 0, NULL);
    GList *names = NULL;
    GString *text = g_string_new(NULL);
    for (const char *name; (name = g_dir_read_name(dir));)
        names = g_list_insert_sorted(names, g_strdup(name), (GCompareFunc)g_strcmp0);
    for (GList *name = names; name; name = name->next)
        g_string_append_printf(text, "%s%s", text->len ? " " : "", (char *)name->data);
    g_list_free_full(names, g_free);
    return g_string_free(text, FALSE);
}

static void assert_listing(const char *folder, const char *expected) {
    g_autofree char *names = listing(folder);
    assert_string_equal(names, expected);
}

static void a_healthy_runner_passes(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, " 0 wrong, 0 that", "hunt --runtime " RUNNER " --graphs 200 --out healthy");
    assert_listing("healthy", "");
}

static void a_fault_of_many_graphs_is_written_once_and_shrunk(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = test_qcheck("hunt --runtime " RUNNER ",bug=kernel --graphs 200 --out once");
    assert_exit(run, 1);
    assert_contains(run->out, "FAIL  1 distinct fault in Faulty 1.0");
    assert_null(g_strrstr(run->out, " 1 wrong"));
    assert_listing("once", "kernel-Sigmoid");
    g_autoptr(QcGraph) piece = qc_onnx_load(test_path("once/kernel-Sigmoid/model.onnx"), NULL);
    assert_int_equal(piece->n_nodes, 1);
    assert_qcheck(1, "Sigmoid", "run once/kernel-Sigmoid --runtime " RUNNER ",bug=kernel");
    assert_qcheck(0, "PASS", "run once/kernel-Sigmoid --runtime " RUNNER);
}

static void it_goes_on_past_a_crash_and_names_the_optimizer(G_GNUC_UNUSED void **state) {
    g_autoptr(TestRun) run = test_qcheck("hunt --runtime " RUNNER ",bug=abort --graphs 1300 --out crash");
    assert_exit(run, 1);
    assert_contains(run->out, "switching off PadFusion cures it");
    assert_contains(run->out, "1300 graphs of seed 0");
    assert_listing("crash", "PadFusion-Pad-MaxPool-Neg-crash");
}

static void what_is_there_stays(G_GNUC_UNUSED void **state) {
    const char *mine = test_write("used/kernel-Sigmoid/model.onnx", "mine");
    assert_qcheck(1, "used/kernel-Sigmoid-2", "hunt --runtime " RUNNER ",bug=kernel --graphs 100 --out used");
    g_autofree char *text = NULL;
    assert_true(g_file_get_contents(mine, &text, NULL, NULL));
    assert_string_equal(text, "mine");
    assert_listing("used/kernel-Sigmoid", "model.onnx");
}

static void a_runner_that_refuses_everything_does_not_pass(G_GNUC_UNUSED void **state) {
    assert_qcheck(3, "it last said: no such kernel",
                  "hunt --runtime " RUNNER ",bug=refuse --graphs 5 --out no");
}

static void bad_flags_are_named(G_GNUC_UNUSED void **state) {
    test_write("file", "");
    assert_qcheck(2, "needs --runtime and --out", "hunt --out x");
    assert_qcheck(2, "--seconds 0: expected a whole number, 1 or more",
                  "hunt --runtime x --out x --seconds 0");
    assert_qcheck(2, "--seed -1: expected", "hunt --runtime x --out x --seed=-1");
    assert_qcheck(2, "takes only options", "hunt model.onnx");
    assert_qcheck(2, "--out file: cannot write", "hunt --runtime " RUNNER " --out file");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_graph_is_valid_and_runs),
        cmocka_unit_test(a_seed_gives_the_same_graphs_and_inputs),
        cmocka_unit_test(a_healthy_runner_passes),
        cmocka_unit_test(a_fault_of_many_graphs_is_written_once_and_shrunk),
        cmocka_unit_test(it_goes_on_past_a_crash_and_names_the_optimizer),
        cmocka_unit_test(what_is_there_stays),
        cmocka_unit_test(a_runner_that_refuses_everything_does_not_pass),
        cmocka_unit_test(bad_flags_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
