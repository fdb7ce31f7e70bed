/* A tape gives what a whole run does, while it holds only a part. */
#include "reference/exec/tape.h"
#include "reference/kernels/base/eval.h"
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

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(spent_tensors_go_and_come_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
