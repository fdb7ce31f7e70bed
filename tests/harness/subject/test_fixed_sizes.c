/* A candidate that was made for one batch size and length, of a model that takes any. */
#include "tests/support/command.h"
#include "tests/support/data_files.h"

#define RUN "run model.onnxtxt --candidate candidate.onnxtxt --out run "
#define SEEDED "--inputs '{seed: 1, samples: 5}'"

static void write_files(const char *input, const char *start, const char *rows) {
    test_write("model.onnxtxt", "g (float[N,2,H,W] x) => (y) <int64[2] rows = {0, -1}> {"
                                "t = Tanh(x) f = Reshape(t, rows) y = Softmax(f) }");
    g_autofree char *text = g_strdup_printf("g (float[%s] x) => (y) <int64[2] rows = {%s}> {"
                                            "z = %s(x) t = Tanh(z) f = Reshape(t, rows) y = Softmax(f) }",
                                            input, rows, start);
    test_write("candidate.onnxtxt", text);
}

static void both_run_at_the_sizes_of_the_candidate(G_GNUC_UNUSED void **state) {
    write_files("1,2,3,5", "Identity", "1, 30");
    assert_qcheck(0, "both take 'x' as [1,2,3,5]", RUN SEEDED);
    write_files("3,2,3,5", "Identity", "3, 30");
    assert_qcheck(0, "5 samples", RUN SEEDED);
    write_files("1,3,5,2", "Transpose <perm = [0,3,1,2]>", "1, 30");
    assert_qcheck(0, "both take 'x' as [1,2,3,5]", RUN SEEDED);
}

static void a_size_that_is_fixed_only_inside_is_a_fault(G_GNUC_UNUSED void **state) {
    write_files("N,2,3,5", "Identity", "1, -1");
    assert_qcheck(1, "FAIL", RUN SEEDED);
}

static void data_of_another_size_is_refused(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(2, 2, 4, 4));
    test_write_npy("x.npy", (TestArray){"x", x});
    write_files("1,2,3,5", "Identity", "1, 30");
    assert_qcheck(2, "the candidate fixes sizes", RUN "--inputs x.npy");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_run_at_the_sizes_of_the_candidate),
        cmocka_unit_test(a_size_that_is_fixed_only_inside_is_a_fault),
        cmocka_unit_test(data_of_another_size_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
