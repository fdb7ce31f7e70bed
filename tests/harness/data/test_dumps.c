/* Folders with a file for each sample or tensor, as inputs and as recordings. */
#include "tests/support/command.h"
#include "tests/support/data_files.h"

enum { SAMPLES = 12 }; /* past 9, so that names sort wrongly by their letters */

static void write_file(const char *name, const QcTensor *values) {
    if (g_str_has_suffix(name, ".npy"))
        test_write_npy(name, (TestArray){"", values});
    else
        test_write_bytes(name, values->data, qc_tensor_bytes(values));
}

/* "#" stands for the sample's number; without one, a single file holds all. */
static void write_dump(const char *pattern, const QcTensor *all) {
    g_auto(GStrv) halves = g_strsplit(pattern, "#", 2);
    for (int sample = 0; sample < (halves[1] ? SAMPLES : 1); sample++) {
        g_autofree char *name =
            halves[1] ? g_strdup_printf("%s%d%s", halves[0], sample, halves[1]) : g_strdup(pattern);
        g_autoptr(QcTensor) rows = qc_tensor_rows(all, sample, halves[1] ? 1 : SAMPLES);
        write_file(name, rows);
    }
}

static void every_layout_gives_the_same_samples(G_GNUC_UNUSED void **state) {
    static const char *const LAYOUTS[][3] = {
        {"a", "a/Result_#/x.raw", "a/Result_#/in_0.raw"},
        {"b", "b/x/#.npy", "b/in.0/#.npy"},
        {"c", "c/x_#.bin", "c/in.0_#.bin"},
        {"d", "d/x.npy", "d/in.0.raw"},
        {"e", "e/#-x.npy", "e/#-in_0_native.raw"},
    };
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(SAMPLES, 3)),
                        counted = test_counting(QC_SHAPE(SAMPLES, 2)),
                        other = qc_tensor_cast(counted, QC_I16);
    for (size_t i = 0; i < G_N_ELEMENTS(LAYOUTS); i++) {
        write_dump(LAYOUTS[i][1], x);
        write_dump(LAYOUTS[i][2], other);
        const QcBatch *batch = test_batch(
            test_data("float[N,3] x, int16[N,2] \"in.0\"", test_path(LAYOUTS[i][0]), NULL), 0, SAMPLES);
        assert_tensors_near(batch->inputs->at[0], x, 0);
        assert_tensors_near(batch->inputs->at[1], other, 0);
    }
    write_dump("sole/frame#.raw", x);
    assert_tensors_near(test_samples(test_data("float[N,3] x", test_path("sole"), NULL)), x, 0);
    assert_tensors_near(test_samples(test_data("float[N,T] x", test_path("sole"), NULL)), x, 0);
}

static void a_file_that_does_not_fit_is_named(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(SAMPLES, 3));
    write_dump("f/#/x.raw", x);
    assert_contains(test_data_refusal("uint8[N,3] x", test_path("f"), NULL),
                    "0/x.raw: it has 12 bytes, and the model's input 'x', which is uint8 [N,3], takes 3;");
    assert_contains(test_data_refusal("float[N,H,W] x", test_path("f"), NULL), "a raw file has no shape");
    assert_contains(test_data_refusal("float[N,3] x, float[N,3] z", test_path("f"), NULL), "input 'z'");
    write_dump("f/#/z.raw", x);
    assert_int_equal(remove(test_path("f/7/z.raw")), 0);
    assert_contains(test_data_refusal("float[N,3] x, float[N,3] z", test_path("f"), NULL),
                    "7/x.raw: this sample has no file for the input 'z'");
}

#define RUN "run model.onnxtxt --inputs in --out run --recorded "

static void a_dumped_recording_is_judged(G_GNUC_UNUSED void **state) {
    test_write("model.onnxtxt", "m (float[N,3] x) => (y) <float[3] b = {-20, 1, -7}> { \"/add/out:0\" = Add "
                                "(x, b) y = Relu (\"/add/out:0\") }");
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(SAMPLES, 3)), sum = test_counting(x->shape),
                        y = test_counting(x->shape);
    for (size_t i = 0; i < x->count; i++) {
        qc_tensor_set(sum, i, (double)i + (double[]){-20, 1, -7}[i % 3]);
        qc_tensor_set(y, i, MAX(qc_tensor_get(sum, i), 0));
    }
    write_dump("in/#.raw", x);
    write_dump("device/Result_#/_add_out_0.raw", sum);
    write_dump("device/Result_#/y.raw", y);
    write_dump("whole/%2Fadd%2Fout:0.npy", sum);
    write_dump("whole/y.bin", y);
    write_dump("outputs/out#.npy", y);
    assert_qcheck(0, "2 judged element by element", RUN "device");
    assert_qcheck(0, "2 judged element by element", RUN "whole");
    assert_qcheck(0, "0 errors", RUN "outputs");

    write_dump("device/Result_#/y.raw", sum);
    assert_qcheck(1, "error[activation-changed]", RUN "device");
    test_cut(test_path("device/Result_10/y.raw"), 8);
    assert_qcheck(2, "Result_10/y.raw: it has 8 bytes, and 'y' takes 12 as float32", RUN "device");
    assert_int_equal(remove(test_path("outputs/out3.npy")), 0);
    assert_qcheck(2, "has 11 files for 12 samples", RUN "outputs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_the_same_samples),
        cmocka_unit_test(a_file_that_does_not_fit_is_named),
        cmocka_unit_test(a_dumped_recording_is_judged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
