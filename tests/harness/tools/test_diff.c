/* qcheck diff, of runs and of dumps. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "harness/data.h"
#include "harness/tools/diff.h"
#include "reference/tensor/random.h"
#include "reports/store/dump.h"
#include "reports/store/hdf5_file.h"
#include "reports/store/result_json.h"
#include "tests/support/sample_run.h"
#include "tests/support/testing.h"

static char *compared(QcDiffOptions options, bool expected) {
    Capture capture;
    g_autoptr(GError) error = NULL;
    bool differ = !expected;
    qc_diff(capture_start(&capture), &options, &differ, &error);
    char *text = capture_end(&capture);
    assert_no_error(error);
    assert_contains(text, expected ? "DIFFERENT" : "SAME");
    assert_int_equal(differ, expected);
    return text;
}

static void assert_refused(QcDiffOptions options, const char *reason) {
    g_autoptr(GError) error = NULL;
    bool differ = false;
    assert_false(qc_diff(stdout, &options, &differ, &error));
    assert_contains(error->message, reason);
}

static const char *store_json(const char *name, const QcResult *result) {
    g_autofree char *json = qc_result_to_json(result);
    return test_write(name, json);
}

static void rounding_and_the_ties_it_flips_are_no_divergence(G_GNUC_UNUSED void **state) {
    const char *a = sample_store("a", (SampleOptions){0});
    const char *b = sample_store("b", (SampleOptions){.jitter = 5e-6});
    g_autofree char *text = compared((QcDiffOptions){a, b, test_path("ties.h5")}, false);
    assert_contains(text, "changed: threads: 2 -> 1");

    g_autoptr(QcArchive) differences = qc_archive_open(test_path("ties.h5"), NULL);
    g_autoptr(QcTensor) flipped =
        qc_archive_read(differences, qc_archive_find(differences, "layer3:shadow"), NULL);
    assert_int_equal(flipped->shape.dims[0], SAMPLE_BATCH * SAMPLE_BATCHES);
    assert_near(qc_tensor_max_abs(flipped), 0.04, 1e-3);
    g_free(compared((QcDiffOptions){test_path("a/activations.h5"), test_path("b/result.json")}, false));
}

static void a_fifth_of_a_step_in_one_channel_is(G_GNUC_UNUSED void **state) {
    const char *a = sample_store("a", (SampleOptions){0});
    const char *b = sample_store("b", (SampleOptions){.jitter = 1e-6, .bias_steps = 0.2});
    g_autofree char *text = compared((QcDiffOptions){a, b}, true);
    assert_true(g_str_has_prefix(text, "first divergence: layer2\n  --> conv2 (ConvReLU)\n"));
    assert_contains(text, "mean error moved in 1 of 8 channels; in channel 5,");
    assert_contains(text, "DIFFERENT 1 of 4 rows");
}

static void other_weights_and_other_data_are_placed(G_GNUC_UNUSED void **state) {
    const char *a = sample_store("a", (SampleOptions){.name = HOSTILE_NAME});
    const char *b = sample_store("b", (SampleOptions){.name = HOSTILE_NAME, .float_shift = 0.002});
    g_autofree char *weights = compared((QcDiffOptions){a, b}, true);
    assert_true(g_str_has_prefix(weights, "first divergence: ../`touch x`"));
    assert_contains(weights, "float run's mean moved in 1 of 8 channels; in channel 5,");
    assert_null(strchr(weights, '\033'));

    g_autofree char *data =
        compared((QcDiffOptions){a, sample_store("b", (SampleOptions){.data_seed = 1})}, true);
    assert_true(g_str_has_prefix(data, "first divergence: image\n   = the two runs were fed other data\n"));
}

static void unfuse(QcResult *result) {
    QcNodeResult *relu = result->nodes->pdata[1];
    g_free(relu->op);
    g_free(relu->qconfig);
    g_strfreev(relu->nodes);
    relu->op = g_strdup("Relu");
    relu->qconfig = g_strdup("fbgemm");
    relu->nodes = g_strsplit("relu1", " ", -1);
    qc_result_add_node(result, "conv1_output")->nodes = g_strsplit("conv1", " ", -1);
    g_ptr_array_insert(result->nodes, 1, g_ptr_array_steal_index(result->nodes, 4));
}

static void rescale(QcResult *result) {
    ((QcNodeResult *)result->nodes->pdata[1])->qparams.scale *= 1.01;
}

static void leave_float(QcResult *result) {
    ((QcNodeResult *)result->nodes->pdata[1])->quantized = false;
}

static void drop_row(QcResult *result) {
    g_ptr_array_remove_index(result->nodes, 1);
}

static void add_error(QcResult *result) {
    sample_finding(result, "bias-mismatch", QC_SEVERITY_ERROR, "layer1");
}

static void add_nan(QcResult *result) {
    ((QcNodeResult *)result->nodes->pdata[1])->cumulative.non_finite = 1;
}

static void add_cumulative_noise(QcResult *result) {
    for (int row = 1; row < 4; row++)
        ((QcNodeResult *)result->nodes->pdata[row])->cumulative.noise *= 4;
}

static void result_json_alone_tells_what_changed(G_GNUC_UNUSED void **state) {
    const struct {
        void (*change)(QcResult *);
        const char *told;
    } cases[] = {
        {unfuse, "fusion: ConvReLU (conv1, relu1) in A, Relu (relu1) in B"},
        {unfuse, "changed: its qconfig: default -> fbgemm"},
        {rescale, "scale 0.0404,"},
        {leave_float, "it is quantized in A only"},
        {drop_row, "it is missing from B"},
        {add_error, "only B has error[bias-mismatch]"},
        {add_nan, "NaNs or infinities in B only"},
        {add_cumulative_noise, "cumulative SQNR"},
    };
    const char *a = sample_store("a", (SampleOptions){0});
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcResult) result = sample_result((SampleOptions){0}, NULL);
        cases[i].change(result);
        const char *b = store_json("changed.json", result);
        g_autofree char *text = compared((QcDiffOptions){a, b}, true);
        g_autofree char *reversed = compared((QcDiffOptions){b, a}, true);
        assert_contains(text, cases[i].told);
        assert_contains(text, "changed.json has no log");
        assert_contains(text, "DIFFERENT 1 of 4 rows, first at layer1");
        assert_contains(reversed, "DIFFERENT 1 of 4 rows, first at layer1");
    }
    g_autoptr(QcResult) biased = sample_result((SampleOptions){.bias_steps = 1}, NULL);
    g_autofree char *text = compared((QcDiffOptions){a, store_json("changed.json", biased)}, true);
    assert_contains(text, "first at layer2");
}

static void an_output_or_a_verdict_alone_can_differ(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = sample_result((SampleOptions){0}, NULL);
    const char *a = store_json("before.json", result);
    result->verdict = QC_VERDICT_INCONCLUSIVE;
    g_autofree char *verdict = compared((QcDiffOptions){a, store_json("after.json", result)}, true);
    assert_contains(verdict, "changed: verdict: pass -> inconclusive");
    result->verdict = QC_VERDICT_PASS;
    ((QcOutputResult *)result->outputs->pdata[0])->error.noise *= 4;
    g_autofree char *output = compared((QcDiffOptions){a, store_json("after.json", result)}, true);
    assert_contains(output, "first divergence: layer3\n   = quantized SQNR");
}

/* "stem" comes before "head" in the file, though not in the alphabet. Takes `head` over. */
static const char *store_dump(const char *name, const QcTensor *stem, QcTensor *head) {
    g_autoptr(QcDump) dump = qc_dump_open(test_path(name), NULL);
    assert_true(qc_dump_append(dump, "/stem", stem, NULL));
    assert_true(!head || qc_dump_append(dump, "/head", head, NULL));
    assert_true(qc_dump_commit(dump, NULL));
    qc_tensor_unref(head);
    return test_path(name);
}

static QcTensor *three(QcDtype dtype, double a, double b, double c) {
    return qc_tensor_from(dtype, QC_SHAPE(3), (double[]){a, b, c});
}

static void dumps_differ_by_value_shape_presence_and_nan(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) stem = three(QC_F32, NAN, -INFINITY, 1);
    const char *a = store_dump("a.h5", stem, three(QC_F32, -1e9, 2, 3));
    const struct {
        QcTensor *head;
        const char *told;
    } cases[] = {
        {three(QC_F32, -1e9, 2.01, 3), "1 of 3 elements differ; at [1], 2 in A and 2.00999999 in B"},
        {three(QC_F32, -1e9, 2, NAN), "1 by a NaN or an infinity"},
        {qc_tensor_zeros(QC_F32, QC_SHAPE(1, 3)), "its shape is [3] in A and [1,3] in B"},
        {NULL, "it is missing from B"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const char *b = store_dump("b.h5", stem, cases[i].head);
        g_autofree char *text = compared((QcDiffOptions){a, b}, true);
        assert_true(g_str_has_prefix(text, "first difference: /head\n"));
        assert_contains(text, cases[i].told);
        g_free(compared((QcDiffOptions){b, a}, true));
    }
    const char *rounded = store_dump("b.h5", stem, three(QC_F64, -1e9, 2.000001, 3));
    g_autofree char *text = compared((QcDiffOptions){a, rounded}, false);
    assert_contains(text, "0 different, 1 within float rounding, 1 equal");
    g_free(compared((QcDiffOptions){a, rounded, .exact = true}, true));
}

static void names_pair_across_spellings_and_nothing_is_passed_over(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) stem = three(QC_F32, 1, 2, 3);
    const char *a = store_dump("a.h5", stem, NULL), *b = test_path("paths.h5");
    for (int linked = 0; linked < 2; linked++) {
        hid_t file = qc_hdf5_create(b, "another tool's");
        assert_true(qc_hdf5_put_tensor(file, "/stem", stem));
        assert_true(!linked || H5Lcreate_soft("/elsewhere", file, "head", H5P_DEFAULT, H5P_DEFAULT) >= 0);
        assert_true(qc_hdf5_close(&file));
        g_autofree char *text = compared((QcDiffOptions){a, b}, linked);
        assert_contains(text, linked ? "it cannot be read from B" : "1 equal");
    }
}

static void integers_must_be_equal(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) large = qc_tensor_scalar(QC_I64, 0x1p60);
    const char *a = store_dump("a.h5", large, NULL);
    (*(int64_t *)large->data)++;
    g_free(compared((QcDiffOptions){a, store_dump("b.h5", large, NULL)}, true));
}

static void a_large_dump_is_compared_in_pieces(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "stem");
    g_autoptr(QcTensor) stem = qc_random_tensor(&random, QC_SHAPE(5, 300000), 0, 1);
    qc_tensor_set(stem, 4 * 300000 + 7, 1);
    const char *a = store_dump("a.h5", stem, three(QC_F32, 1, 2, 3));
    qc_tensor_set(stem, 4 * 300000 + 7, 1.25);
    const char *b = store_dump("b.h5", stem, three(QC_F32, 1, 2, 4));
    g_autofree char *text = compared((QcDiffOptions){a, b, test_path("gap.h5")}, true);
    assert_true(
        g_str_has_prefix(text, "first difference: /stem\n   = 1 of 1500000 elements differ; at [4,7]"));

    g_autoptr(QcArchive) gap = qc_archive_open(test_path("gap.h5"), NULL);
    g_autoptr(QcTensor) actual = qc_archive_read(gap, qc_archive_find(gap, "%2Fstem"), NULL);
    g_autoptr(QcTensor) expected = qc_tensor_zeros(QC_F32, stem->shape);
    qc_tensor_set(expected, 4 * 300000 + 7, 0.25);
    assert_true(qc_tensor_equal(actual, expected));
}

static void what_cannot_be_compared_is_an_error(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) stem = three(QC_F32, 1, 2, 3);
    const char *dump = store_dump("a.h5", stem, NULL), *run = sample_store("a", (SampleOptions){0});
    assert_refused((QcDiffOptions){dump, test_path("absent")}, "cannot find");
    assert_refused((QcDiffOptions){dump, run}, "is a run, and");
    assert_refused((QcDiffOptions){dump, dump, dump}, "which is being compared");
    assert_refused((QcDiffOptions){run, run, test_path("a/activations.h5")}, "is in the way");
    const char *damaged = sample_store("damaged", (SampleOptions){0});
    test_write("damaged/activations.h5", "cut short");
    assert_refused((QcDiffOptions){run, damaged}, "activations.h5 is damaged");
}

static void a_fill_value_excuses_no_other_element(G_GNUC_UNUSED void **state) {
    const double fills[] = {-FLT_MAX, -10000, FLT_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(fills); i++) {
        g_autoptr(QcTensor) a = three(QC_F32, fills[i], 2, 3), b = three(QC_F32, fills[i], 2.01, 3);
        g_free(compared((QcDiffOptions){store_dump("a.h5", a, NULL), store_dump("b.h5", b, NULL)}, true));
    }
}

int main(void) {
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rounding_and_the_ties_it_flips_are_no_divergence),
        cmocka_unit_test(a_fifth_of_a_step_in_one_channel_is),
        cmocka_unit_test(other_weights_and_other_data_are_placed),
        cmocka_unit_test(result_json_alone_tells_what_changed),
        cmocka_unit_test(an_output_or_a_verdict_alone_can_differ),
        cmocka_unit_test(dumps_differ_by_value_shape_presence_and_nan),
        cmocka_unit_test(names_pair_across_spellings_and_nothing_is_passed_over),
        cmocka_unit_test(integers_must_be_equal),
        cmocka_unit_test(a_large_dump_is_compared_in_pieces),
        cmocka_unit_test(what_cannot_be_compared_is_an_error),
        cmocka_unit_test(a_fill_value_excuses_no_other_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
