/* The float kernel on the shapes that Winograd's method takes, against the definition. */
#include <math.h>
#include <string.h>

#include "reference/exec/plan.h"
#include "reference/tensor/simd.h"
#include "tests/support/graphs.h"
#include "tests/support/testing.h"

static void assert_matches_definition(int channels, int filters, int height, int width, double poison) {
    g_autofree char *text =
        g_strdup_printf("m (float[2,%d,%d,%d] x, float[%d,%d,3,3] w, float[%d] b) => (float[] y)"
                        "{ y = Conv <pads = [1,1,1,1]> (x, w, b) }",
                        channels, height, width, filters, channels, filters);
    g_autoptr(QcGraph) graph = test_graph(text, 1);
    g_autoptr(QcFrame) inputs = test_inputs(graph, 3);
    qc_tensor_set(inputs->at[0], 5 * width, poison);
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_float);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcFrame) values = qc_plan_run(plan, inputs->at, (QcRunOptions){0}, &error);
    assert_no_error(error);
    g_autoptr(QcTensor) expected = test_output(graph, inputs);
    assert_tensors_near(values->at[graph->outputs[0]], expected, 1e-6 * qc_tensor_max_abs(expected));
    bool used = strcmp(plan->steps[0].kernel->implementation, "winograd") == 0;
    assert_int_equal(used, qc_cpu_vectors() == QC_AVX2 && isfinite(poison));
}

static void odd_and_even_planes_agree(G_GNUC_UNUSED void **state) {
    const int shapes[][4] = {{32, 32, 14, 14}, {33, 37, 13, 9},  {40, 36, 7, 70}, {32, 32, 7, 7},
                             {32, 35, 21, 8},  {34, 32, 12, 31}, {32, 32, 9, 30}};
    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++)
        assert_matches_definition(shapes[i][0], shapes[i][1], shapes[i][2], shapes[i][3], 1);
}

static void an_infinity_stays_one(G_GNUC_UNUSED void **state) {
    assert_matches_definition(32, 32, 14, 14, INFINITY);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(odd_and_even_planes_agree),
        cmocka_unit_test(an_infinity_stays_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
