/* A tape or a rerun gives what a whole run does, while it holds only a part. */
#include "reference/exec/rerun.h"
#include "reference/exec/tape.h"
#include "reference/kernels/base/eval.h"
#include "reference/kernels/base/shortcut.h"
#include "tests/support/graphs.h"
#include "tests/support/testing.h"

static void spent_tensors_go_and_come_back(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = test_graph("m (float[300,300] x) => (y) { a = Sin (x) b = Cos (a) c = Sin (b) "
                                          "d = Cos (c) e = Sin (d) y = Add (e, a) }",
                                          1);
    g_autoptr(QcFrame) inputs = test_inputs(graph, 1),
                       whole = qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, NULL);
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_plain);
    g_autoptr(QcTape) tape = qc_tape_new(plan, inputs->at, 0);
    int a = qc_graph_find_value(graph, "a"), b = qc_graph_find_value(graph, "b"),
        c = qc_graph_find_value(graph, "c"), e = qc_graph_find_value(graph, "e");
    qc_tape_hold(tape, c);
    assert_tensors_near(qc_tape_get(tape, e, NULL), whole->at[e], 0);
    qc_tape_settle(tape);
    assert_null(qc_tape_values(tape)->at[graph->outputs[0]]);
    assert_null(qc_tape_values(tape)->at[b]);
    assert_non_null(qc_tape_values(tape)->at[a]);
    assert_non_null(qc_tape_values(tape)->at[c]);
    qc_tape_release(tape, c);
    qc_tape_settle(tape);
    assert_null(qc_tape_values(tape)->at[c]);
    assert_tensors_near(qc_tape_get(tape, c, NULL), whole->at[c], 0);
    assert_tensors_near(qc_tape_get(tape, graph->outputs[0], NULL), whole->at[graph->outputs[0]], 0);
}

static int kernel_runs;

static QcTensor *count_and_decline(G_GNUC_UNUSED QcShortcut *shortcut, G_GNUC_UNUSED QcTensor *const *inputs,
                                   G_GNUC_UNUSED GError **error) {
    kernel_runs++;
    return NULL;
}

static QcKernel *counting_kernel(const QcGraph *body) {
    return qc_shortcut_init(g_new(QcShortcut, 1), count_and_decline, NULL, qc_kernel_plain(body));
}

static void a_rerun_computes_only_what_can_have_changed(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *first, *factor;
        int runs;
    } CASES[] = {{"Sin", "2", 4}, {"Sin", "3", 2}, {"Sin", "3", 0}, {"Tanh", "3", 4}};
    g_autoptr(QcRerun) rerun = qc_rerun_new(counting_kernel);
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *text = g_strdup_printf("m (float[30,30] x) => (y) <float k = {%s}> { a = %s (x) b = "
                                                "Cos (a) c = Mul (b, k) y = Sin (c) }",
                                                CASES[i].factor, CASES[i].first);
        QcGraph *graph = test_graph(text, 1);
        qc_rerun_take(rerun, graph);
        for (guint batch = 0; batch < 2; batch++) {
            g_autoptr(QcFrame) inputs = test_inputs(graph, batch),
                               whole = qc_graph_eval(graph, inputs->at, QC_AS_DECLARED, NULL);
            kernel_runs = 0;
            g_autoptr(QcFrame) values = qc_rerun_batch(rerun, batch, inputs->at, 1 << 20, NULL);
            assert_tensors_near(values->at[graph->outputs[0]], whole->at[graph->outputs[0]], 0);
            assert_int_equal(kernel_runs, CASES[i].runs);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(spent_tensors_go_and_come_back),
                                       cmocka_unit_test(a_rerun_computes_only_what_can_have_changed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
