/* From samples to batches: several inputs, fixed batch sizes, test_data_set folders, seeds and tensors. */
#include <math.h>

#include "reference/onnx.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"

#define TOKENS "int64[N,S] x, bool[N,S] mask, float scale"

static void assert_holds(const QcTensor *tensor, QcDtype dtype, QcShape shape, const double *values) {
    g_autoptr(QcTensor) expected = qc_tensor_from(dtype, shape, values);
    assert_int_equal(tensor->dtype, dtype);
    assert_tensors_near(tensor, expected, 0);
}

static void inputs_bind_by_name_and_get_their_dtypes(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) ids = test_counting(QC_SHAPE(3, 2)), scale = qc_tensor_scalar(QC_F64, 0.5);
    g_autoptr(QcTensor) mask = qc_tensor_from(QC_I64, QC_SHAPE(3, 2), (double[]){1, 1, 1, 0, 0, 1});
    for (int as_bool = 0; as_bool < 2; as_bool++) {
        const char *path = test_write_npz(
            "x.npz",
            TEST_ARRAYS({"scale", scale}, {"mask", mask, as_bool ? QC_BOOL : QC_I64}, {"x", ids, QC_I32}),
            true);
        QcTensor *const *fed = test_batch(test_data(TOKENS, path, NULL), 1, 8)->inputs->at;
        assert_holds(fed[0], QC_I64, QC_SHAPE(2, 2), (double[]){2, 3, 4, 5});
        assert_holds(fed[1], QC_BOOL, QC_SHAPE(2, 2), (double[]){1, 0, 0, 1});
        assert_holds(fed[2], QC_F32, QC_SCALAR, (double[]){0.5});
    }
}

static void inputs_that_do_not_fit_are_refused(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) ids = test_counting(QC_SHAPE(3, 2)), fewer = test_counting(QC_SHAPE(1, 2));
    g_autoptr(QcTensor) odd = qc_tensor_from(QC_F64, QC_SHAPE(2), (double[]){1.5, 1e6});
    const char *path = test_write_npz(
        "x.npz", TEST_ARRAYS({"x", ids}, {"mask", ids}, {"fewer", fewer}, {"odd", odd}), false);
    const char *cases[][2] = {
        {"int64[N,S] x, bool[N,S] mask", "the value 2 does not fit the model's input 'mask', which is bool"},
        {"int64[N,S] x, int64[2] odd", "the value 1.5 does not fit"},
        {"int64[N,S] x, float16[2] odd", "the value 1e+06 does not fit"},
        {"int64[N,S] x, int64[N,S] fewer", "'x' has 3 samples and 'fewer' has 1"},
        {"int64[N,S] x, int64[N,S] types", "no array is named after the model's input 'types'"},
        {"int64[N,3] x", "the shape [3,2] does not fit the model's input 'x', which is [N,3]"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_contains(test_data_refusal(cases[i][0], path, NULL), cases[i][1]);
    assert_contains(test_data_refusal(TOKENS, test_write_npy("x.npy", (TestArray){"", ids}), NULL),
                    "an .npy file holds one array, and the model has 3 inputs");
}

static void samples_may_lie_along_another_axis_or_none(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(3, 2)), states = test_counting(QC_SHAPE(2, 3));
    g_autoptr(QcTensor) causal = test_counting(QC_SHAPE(2, 2));
    const char *path =
        test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"h", states}, {"causal", causal}), false);
    QcDataset *data = test_data("float[N,S] x, float[2,N] h, float[S,S] causal", path, NULL);
    QcTensor *const *fed = test_batch(data, 1, 2)->inputs->at;
    assert_holds(fed[1], QC_F32, QC_SHAPE(2, 2), (double[]){1, 2, 4, 5});
    assert_tensors_near(fed[2], causal, 0);
}

static void a_fixed_batch_is_filled_with_real_samples(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(5, 1)), shared = test_counting(QC_SHAPE(3));
    const char *path = test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"twin", x}, {"shared", shared}), false);
    QcDataset *data = test_data("float[3,1] x, float[3,1] twin, float[3] shared", path, NULL);
    const QcBatch *batch = test_batch(data, 0, 1);
    assert_int_equal(batch->samples, 3);
    batch = test_batch(data, 3, 16);
    assert_int_equal(batch->samples, 2);
    assert_int_equal(batch->rows, 3);
    assert_holds(batch->inputs->at[0], QC_F32, QC_SHAPE(3, 1), (double[]){3, 4, 3});
    assert_holds(batch->inputs->at[1], QC_F32, QC_SHAPE(3, 1), (double[]){3, 4, 3});
    assert_tensors_near(batch->inputs->at[2], shared, 0);
}

static void the_filling_stays_out_of_the_result(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(6, 2));
    test_write_npy("six.npy", (TestArray){"", x});
    test_write("four.onnxtxt", "g (float[4,2] x) => (y) { y = Relu(x) }");
    g_autoptr(TestRun) run = test_qcheck("eval four.onnxtxt --inputs six.npy --out six.h5");
    assert_exit(run, 0);
    assert_tensors_near(test_samples(test_data("float[N,2] x", test_path("six.h5"), NULL)), x, 0);
}

static void every_command_says_what_it_converted(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(2, 6, 5, 3));
    test_write_npy("nhwc.npy", (TestArray){"", x, QC_F64});
    test_write("planes/model.onnxtxt", "g (float[N,3,6,5] x) => (y) { y = Sigmoid(x) }");
    test_write("planes/suite.yaml", "model: model.onnxtxt\ninputs: ../nhwc.npy\n");
    g_autoptr(TestRun) eval = test_qcheck("eval planes --out planes.h5"), run = test_qcheck("run planes"),
                       graph = test_qcheck("graph planes --stage quantized");
    const char *texts[] = {eval->out, run->out, graph->err};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        assert_contains(texts[i], "note: the data for 'x' is transposed from NHWC to NCHW\n");
        assert_contains(texts[i], "note: the data for 'x' is converted from float64 to float32\n");
    }
    test_write("planes/suite.yaml",
               "model: model.onnxtxt\ninputs: ../nhwc.npy\ncandidate: not-made-yet.onnx\n");
    g_autoptr(TestRun) early = test_qcheck("eval planes --out planes.h5");
    assert_exit(early, 0);
}

static void images_that_every_batch_shares_are_converted_too(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(4, 3, 6, 5)), style = test_counting(QC_SHAPE(2, 3, 6, 5));
    g_autoptr(QcTensor) last = qc_tensor_transpose(style, (const int[]){0, 2, 3, 1}),
                        none = qc_tensor_rows(style, 0, 0);
    const char *inputs = "float[N,3,6,5] x, float[M,3,6,5] style";
    const char *path = test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"style", last}), false);
    assert_tensors_near(test_batch(test_data(inputs, path, NULL), 1, 1)->inputs->at[1], style, 0);
    path = test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"style", none}), false);
    assert_contains(test_data_refusal(inputs, path, "{crop: [6, 5]}"), "style: the array holds no images");
    assert_contains(test_data_refusal("float[N,3] x", path, "{crop: 2}"), "has steps for images");
}

static void save_proto(const char *set, const char *file, const char *name, QcShape shape) {
    g_autofree char *path = g_build_filename(set, file, NULL);
    g_autoptr(QcTensor) tensor = test_counting(shape);
    assert_true(qc_onnx_save_tensor(tensor, name, test_path(path), NULL));
}

static void test_sets_come_in_turn_with_their_own_shapes(G_GNUC_UNUSED void **state) {
    const int numbers[] = {0, 2, 10};
    for (int i = 0; i < 3; i++) {
        g_autofree char *set = g_strdup_printf("sets/test_data_set_%d", numbers[i]);
        save_proto(set, "input_0.pb", "", QC_SHAPE(2, 3 + i));
        save_proto(set, "input_1.pb", "", QC_SHAPE(2));
        save_proto(set, "output_0.pb", "y", QC_SHAPE(9));
    }
    test_write("sets/model.onnx", "");
    const char *inputs = "float[N,S] x, float[N] length";
    QcDataset *data = test_data(inputs, test_path("sets"), NULL);
    assert_int_equal(qc_dataset_count(data), 6);
    for (int i = 5; i >= 0; i--) {
        const QcBatch *batch = test_batch(data, i, 16);
        assert_int_equal(batch->samples, 2 - i % 2);
        assert_int_equal(batch->inputs->at[0]->shape.dims[1], 3 + i / 2);
        assert_near(qc_tensor_get(batch->inputs->at[1], 0), i % 2, 0);
    }
    g_autoptr(QcTensor) second = test_counting(QC_SHAPE(2, 4));
    assert_tensors_near(test_samples(test_data(inputs, test_path("sets/test_data_set_2"), NULL)), second, 0);
    assert_tensors_near(test_samples(test_data(inputs, test_path("sets[2:4]"), NULL)), second, 0);
    assert_contains(test_data_refusal("float[N,3] x", test_path("sets"), NULL),
                    "test_data_set_2/input_0: the shape [2,4]");

    test_write("sets.onnxtxt", "g (float[N,S] x) => (y) { y = Softmax(x) }");
    g_autoptr(TestRun) run = test_qcheck("run sets.onnxtxt --inputs sets --out run");
    assert_exit(run, 0);
}

static void a_tensors_own_name_beats_its_files_number(G_GNUC_UNUSED void **state) {
    save_proto("named", "input_0.pb", "b", QC_SHAPE(1, 2));
    save_proto("named", "input_1.pb", "x", QC_SHAPE(1, 3));
    QcDataset *data = test_data("float[N,A] x, float[N,B] b", test_path("named"), NULL);
    assert_int_equal(test_samples(data)->count, 3);
    assert_contains(test_data_refusal("float[N,A] x, float[N,B] c", test_path("named"), NULL),
                    "no array is named after the model's input 'c'");
}

static void seeded_integers_keep_to_their_range(G_GNUC_UNUSED void **state) {
    QcDataset *data = test_data(TOKENS, "{seed: 1, samples: 40, dims: {S: 5}, range: {x: [-2, 7]}}", NULL);
    QcTensor *const *fed = test_batch(data, 0, 40)->inputs->at;
    double low = INFINITY, high = -INFINITY;
    assert_int_equal(fed[0]->count, 200);
    for (size_t i = 0; i < fed[0]->count; i++) {
        low = MIN(low, qc_tensor_get(fed[0], i));
        high = MAX(high, qc_tensor_get(fed[0], i));
        assert_int_equal(qc_tensor_get_int(fed[1], i), 1);
    }
    assert_near(low, -2, 0);
    assert_near(high, 7, 0);
    assert_contains(test_data_refusal(TOKENS, "{seed: 1}", NULL), "the axis 'S' needs a size");
    assert_contains(test_data_refusal(TOKENS, "{seed: 1, dims: {S: 5}}", NULL), "range: {x: [0, 9]}");
    assert_contains(test_data_refusal(TOKENS, "{seed: 1, dims: {T: 5}}", NULL), "no symbolic axis 'T'");
}

static void parameters_without_values_ask_for_weights(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(2, 1, 2, 2));
    g_autoptr(QcTensor) pixels = qc_tensor_zeros(QC_U8, QC_SHAPE(2, 2, 1));
    test_write("bare.onnxtxt",
               "g (float[N,1,2,2] x, float[1,1,1,1] w, float[1] b) => (y) { y = Conv(x, w, b) }");
    save_proto("bare", "input_0.pb", "x", x->shape);
    const char *sources[] = {test_write_npy("x.npy", (TestArray){"", x}), test_path("bare"), "{seed: 1}",
                             test_write_png("x.png", pixels, (TestImageStyle){0})};
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++) {
        g_autoptr(TestRun) run = test_qcheck("run bare.onnxtxt --inputs '%s'", sources[i]);
        assert_exit(run, 2);
        assert_contains(run->err, "declares its parameters as inputs (w and b)");
    }
}

static void tensors_in_memory_are_batched_like_files(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_onnx_parse_text("g (int64[2,1] x, float k) => (y) { y = Neg(x) }", NULL);
    g_autoptr(QcFrame) given = qc_frame_new(2), too_few = qc_frame_new(1);
    g_autoptr(GError) error = NULL;
    given->at[0] = test_counting(QC_SHAPE(3, 1));
    assert_null(qc_dataset_of_tensors(given, graph, &error));
    assert_contains(error->message, "no tensor is given for the input 'k'");
    g_clear_error(&error);
    assert_null(qc_dataset_of_tensors(too_few, graph, &error));
    assert_contains(error->message, "the model has 2 inputs");
    given->at[1] = qc_tensor_scalar(QC_F32, 7);
    g_autoptr(QcDataset) data = qc_dataset_of_tensors(given, graph, NULL);
    assert_int_equal(qc_dataset_count(data), 3);
    const QcBatch *batch = test_batch(data, 2, 1);
    assert_holds(batch->inputs->at[0], QC_I64, QC_SHAPE(2, 1), (double[]){2, 2});
    assert_holds(batch->inputs->at[1], QC_F32, QC_SCALAR, (double[]){7});
}

static void overlap_counts_the_samples_that_two_ranges_share(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_onnx_parse_text("g (float[N,1] x) => (y) { y = Neg(x) }", NULL);
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(9, 1));
    test_write_npy("x.npy", (TestArray){"", x});
    test_write_npy("copy.npy", (TestArray){"", x});
    const char *others[] = {"x.npy[5:]", "./x.npy[4:]", "x.npy[-6:8]", "copy.npy"};
    g_autoptr(QcDataset) head =
        qc_dataset_open(&(QcDataSpec){(char *)test_path("x.npy[:5]")}, graph, NULL, NULL);
    for (int i = 0; i < 4; i++) {
        g_autoptr(QcDataset) other =
            qc_dataset_open(&(QcDataSpec){(char *)test_path(others[i])}, graph, NULL, NULL);
        assert_int_equal(qc_dataset_overlap(head, other), i % 3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inputs_bind_by_name_and_get_their_dtypes),
        cmocka_unit_test(inputs_that_do_not_fit_are_refused),
        cmocka_unit_test(samples_may_lie_along_another_axis_or_none),
        cmocka_unit_test(a_fixed_batch_is_filled_with_real_samples),
        cmocka_unit_test(the_filling_stays_out_of_the_result),
        cmocka_unit_test(every_command_says_what_it_converted),
        cmocka_unit_test(images_that_every_batch_shares_are_converted_too),
        cmocka_unit_test(test_sets_come_in_turn_with_their_own_shapes),
        cmocka_unit_test(a_tensors_own_name_beats_its_files_number),
        cmocka_unit_test(seeded_integers_keep_to_their_range),
        cmocka_unit_test(parameters_without_values_ask_for_weights),
        cmocka_unit_test(tensors_in_memory_are_batched_like_files),
        cmocka_unit_test(overlap_counts_the_samples_that_two_ranges_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
