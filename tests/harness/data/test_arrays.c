/* Array files as users have them: each gives the samples of a clean file, or a message naming the cause. */
#include <hdf5.h>
#include <math.h>
#include <string.h>

#include "tests/support/data_files.h"

#define IMAGES "float[N,3,2,5] x"
#define ROWS "float[N,3] x"

static const char *ranged(const char *path, const char *range) {
    g_autofree char *both = g_strconcat(path, range, NULL);
    return g_intern_string(both);
}

static void every_dtype_byte_order_and_layout_gives_the_same(G_GNUC_UNUSED void **state) {
    const QcDtype dtypes[] = {QC_F16, QC_F32, QC_F64, QC_I16, QC_U32, QC_I64};
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(7, 3, 2, 5));
    g_autoptr(QcTensor) middle = qc_tensor_rows(clean, 2, 4);
    for (size_t form = 0; form < 4 * G_N_ELEMENTS(dtypes); form++) {
        TestArray array = {"x", clean, dtypes[form / 4], .big_endian = form & 1, .fortran = form & 2};
        const char *paths[] = {test_write_npy("x.npy", array),
                               test_write_npz("stored.npz", TEST_ARRAYS(array), false),
                               test_write_npz("deflated.npz", TEST_ARRAYS(array), true)};
        for (size_t i = 0; i < G_N_ELEMENTS(paths); i++) {
            assert_true(qc_tensor_equal(test_samples(test_data(IMAGES, paths[i], NULL)), clean));
            assert_true(
                qc_tensor_equal(test_samples(test_data(IMAGES, ranged(paths[i], "[2:-1]"), NULL)), middle));
        }
    }
}

static void rows_of_a_large_member_come_in_any_order(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(6, 10000));
    const int64_t order[] = {3, 5, 0, 1, 5, 4, 2};
    for (int form = 0; form < 4; form++) {
        const char *path = test_write_npz("x.npz", TEST_ARRAYS({"x", clean, .fortran = form & 1}), form & 2);
        QcDataset *data = test_data("float[N,S] x", path, NULL);
        for (size_t i = 0; i < G_N_ELEMENTS(order); i++) {
            g_autoptr(QcTensor) row = qc_tensor_rows(clean, order[i], 1);
            assert_true(qc_tensor_equal(test_batch(data, order[i], 1)->inputs->at[0], row));
        }
    }
}

static void bfloat16_widens_exactly(G_GNUC_UNUSED void **state) {
    const char *path =
        test_write_safetensors("x.safetensors",
                               "{\"__metadata__\": {\"a\": \"[{\"}, \"pad\": {\"dtype\": \"F8_E4M3\", "
                               "\"shape\": [2], \"data_offsets\": [0, 2]},"
                               " \"x\": {\"dtype\": \"BF16\", \"shape\": [2, 3], \"data_offsets\": [2, 14]}}",
                               "..\x80\x3f\x20\xc0\x49\x40\x80\xff\x00\x00\x81\x47", 14);
    g_autoptr(QcTensor) expected =
        qc_tensor_from(QC_F32, QC_SHAPE(2, 3), (double[]){1, -2.5, 3.140625, -INFINITY, 0, 66048});
    g_autoptr(QcTensor) last = qc_tensor_rows(expected, 1, 1);
    assert_tensors_near(test_samples(test_data(ROWS, path, NULL)), expected, 0);
    assert_tensors_near(test_samples(test_data(ROWS, ranged(path, "[1:]"), NULL)), last, 0);
    assert_contains(test_data_refusal("float[N] x, float[N] pad", path, NULL), "[2,3] does not fit");
    assert_contains(test_data_refusal("float[N,3] x, float[N] pad", path, NULL),
                    "'pad' cannot be read: F8_E4M3");
    assert_contains(test_data_refusal(ROWS, test_cut(path, -1), NULL), "cut short before the end of 'x'");
}

static void hdf5_binds_by_path(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(5, 3)), other = test_counting(QC_SHAPE(5, 2));
    const char *path = test_write_hdf5("x.h5", TEST_ARRAYS({"a/b", other}, {"x", clean, .big_endian = true}));
    const QcBatch *batch = test_batch(test_data("float[N,3] x, float[N,2] \"/a/b\"", path, NULL), 0, 9);
    assert_true(qc_tensor_equal(batch->inputs->at[0], clean));
    assert_true(qc_tensor_equal(batch->inputs->at[1], other));
    assert_contains(test_data_refusal(ROWS, test_cut(path, -200), NULL), "cut short");
}

static void a_dataset_that_was_never_written_is_not_zeros(G_GNUC_UNUSED void **state) {
    hid_t file = H5Fcreate(test_path("unwritten.h5"), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){4, 3}, NULL);
    H5Dclose(H5Dcreate2(file, "x", H5T_IEEE_F32LE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    H5Sclose(space);
    H5Fclose(file);
    assert_contains(test_data_refusal(ROWS, test_path("unwritten.h5"), NULL), "never written");
}

static const char *write_first_rows(const char *name, hsize_t rows) {
    hid_t file = H5Fcreate(test_path(name), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){5, 3}, NULL), creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 2, (hsize_t[]){2, 2});
    hid_t dataset = H5Dcreate2(file, "x", H5T_IEEE_F32LE, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    g_autoptr(QcTensor) values = test_counting(QC_SHAPE(5, 3));
    H5Sselect_hyperslab(space, H5S_SELECT_SET, (hsize_t[]){0, 0}, NULL, (hsize_t[]){rows, 3}, NULL);
    H5Dwrite(dataset, H5T_NATIVE_FLOAT, space, space, H5P_DEFAULT, values->data);
    H5Dclose(dataset);
    H5Pclose(creation);
    H5Sclose(space);
    H5Fclose(file);
    return test_path(name);
}

static void a_half_written_dataset_is_not_padded_with_zeros(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) whole = test_counting(QC_SHAPE(5, 3));
    assert_tensors_near(test_samples(test_data(ROWS, write_first_rows("whole.h5", 5), NULL)), whole, 0);
    assert_contains(test_data_refusal(ROWS, write_first_rows("part.h5", 4), NULL),
                    "only a part of it was written");
}

/* The dataset's header gets a version that no HDF5 has yet. */
static void a_newer_hdf5_format_is_refused_with_the_version_that_qcheck_reads(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) values = test_counting(QC_SHAPE(5, 3));
    const char *path = test_write_hdf5("newer.h5", TEST_ARRAYS({"x", values}));
    hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    H5G_stat_t header;
    H5Gget_objinfo(file, "x", true, &header);
    H5Fclose(file);
    g_autofree char *bytes = NULL;
    size_t size = 0;
    assert_true(g_file_get_contents(path, &bytes, &size, NULL));
    bytes[header.objno[0]] = 99;
    assert_true(g_file_set_contents(path, bytes, (gssize)size, NULL));
    assert_contains(test_data_refusal(ROWS, path, NULL),
                    "newer than qcheck's HDF5 " G_STRINGIFY(H5_VERS_MAJOR) "." G_STRINGIFY(H5_VERS_MINOR));
}

static void the_only_input_takes_the_only_array_that_fits(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(3, 3)), other = test_counting(QC_SHAPE(3, 2));
    const char *path =
        test_write_npz("x.npz", TEST_ARRAYS({"labels", clean}, {"a", other}, {"b", clean}), false);
    QcDataset *data = test_data(ROWS, path, NULL);
    assert_true(qc_tensor_equal(test_samples(data), clean));
    assert_contains(test_dataset_notes(data), "the array 'b' feeds the input 'x'");
    assert_contains(test_data_refusal("float[N,S] x", path, NULL), "it holds labels, a and b");
}

static void nothing_stands_in_for_an_unreadable_array(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) fitting = test_counting(QC_SHAPE(3, 3));
    const char *path = test_write_npz("x.npz", TEST_ARRAYS({"other", fitting}), false);
    test_zip_add(path, "x.npy", test_write_npy_header("objects.npy", "|O", "3,", 40), false);
    assert_contains(test_data_refusal(ROWS, path, NULL), "'x' cannot be read: pickled Python objects");
    path = test_write_npz("x.npz", TEST_ARRAYS({"labels", fitting}), false);
    test_zip_add(path, "images.npy", test_write_npy_header("raw.npy", "|V2", "3,", 6), false);
    assert_contains(test_data_refusal(ROWS, path, NULL), "images (raw bytes, as numpy saves bfloat16");
}

static void channels_move_to_where_the_model_has_them(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) first = test_counting(QC_SHAPE(2, 3, 6, 5));
    g_autoptr(QcTensor) last = qc_tensor_transpose(first, (const int[]){0, 2, 3, 1});
    QcDataset *data = test_data("float[N,3,H,W] x", test_write_npy("x.npy", (TestArray){"", last}), NULL);
    assert_true(qc_tensor_equal(test_samples(data), first));
    assert_contains(test_dataset_notes(data), "NHWC to NCHW");
    data = test_data("float[N,H,W,3] x", test_write_npy("x.npy", (TestArray){"", first}), NULL);
    assert_true(qc_tensor_equal(test_samples(data), last));
    assert_contains(test_dataset_notes(data), "NCHW to NHWC");
}

static void missing_and_extra_axes_are_understood(G_GNUC_UNUSED void **state) {
    const struct {
        const char *input, *preprocess, *note;
        QcShape stored, fed;
    } cases[] = {
        {ROWS, NULL, "one sample", QC_SHAPE(3), QC_SHAPE(1, 3)},
        {IMAGES, NULL, "one sample", QC_SHAPE(3, 2, 5), QC_SHAPE(1, 3, 2, 5)},
        {"float[1,3,2,5] x", NULL, "one sample", QC_SHAPE(3, 2, 5), QC_SHAPE(1, 3, 2, 5)},
        {"float[N,1,6,5] x", NULL, "one sample", QC_SHAPE(6, 5, 1), QC_SHAPE(1, 1, 6, 5)},
        {"float[N,1,6,5] x", NULL, "greyscale", QC_SHAPE(4, 6, 5), QC_SHAPE(4, 1, 6, 5)},
        {"float[N,6,5,1] x", NULL, "greyscale", QC_SHAPE(4, 6, 5), QC_SHAPE(4, 6, 5, 1)},
        {"float[N,1,6,5] x", NULL, "greyscale", QC_SHAPE(6, 5), QC_SHAPE(1, 1, 6, 5)},
        {"float[N,1,6,5] x", "{crop: [6, 5]}", "greyscale", QC_SHAPE(3, 6, 5), QC_SHAPE(3, 1, 6, 5)},
        {IMAGES, NULL, "stack of batches", QC_SHAPE(2, 3, 3, 2, 5), QC_SHAPE(6, 3, 2, 5)},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcTensor) stored = test_counting(cases[i].stored), fed = test_counting(cases[i].fed);
        QcDataset *data =
            test_data(cases[i].input, test_write_npy("x.npy", (TestArray){"", stored}), cases[i].preprocess);
        assert_tensors_near(test_samples(data), fed, 0);
        assert_contains(test_dataset_notes(data), cases[i].note);
    }
}

static void pixels_are_scaled_once(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) pixels =
        qc_tensor_from(QC_U8, QC_SHAPE(1, 1, 2, 3), (double[]){0, 51, 255, 102, 204, 0});
    g_autoptr(QcTensor) scaled =
        qc_tensor_from(QC_F32, QC_SHAPE(1, 3, 1, 2), (double[]){-1, -0.2, 0, 2.4, 1, 0});
    const char *input = "float[N,3,1,2] x", *path = test_write_npy("x.npy", (TestArray){"", pixels});
    const char *usual = "{divide: 255, mean: [0.5, 0.2, 0], std: [0.5, 0.25, 1]}";
    assert_tensors_near(test_samples(test_data(input, path, usual)), scaled, 1e-6);
    assert_contains(test_data_refusal(input, path, NULL), "these are uint8 pixels");
    assert_contains(test_data_refusal(input, path, "{mean: [1, 2]}"), "2 values for mean");
    assert_contains(test_dataset_notes(test_data(input, path, "{mean: 0.5}")), "is `divide: 255` missing?");
    assert_null(strstr(test_dataset_notes(test_data(input, path, "{mean: 127}")), "divide"));
    path = test_write_npy("x.npy", (TestArray){"", scaled});
    assert_contains(test_data_refusal(input, path, usual), "these are not pixels from 0 to 255");
}

static void ranges_are_as_in_python(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(5, 3));
    const char *path = test_write_npy("x.npy", (TestArray){"", clean});
    const struct {
        const char *range;
        int first, count;
    } cases[] = {{"[:]", 0, 5},   {"[3:]", 3, 2},    {"[:2]", 0, 2},
                 {"[-2:]", 3, 2}, {"[-9:-4]", 0, 1}, {"[4:9]", 4, 1}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcTensor) rows = qc_tensor_rows(clean, cases[i].first, cases[i].count);
        assert_tensors_near(test_samples(test_data(ROWS, ranged(path, cases[i].range), NULL)), rows, 0);
    }
    assert_contains(test_data_refusal(ROWS, ranged(path, "[5:]"), NULL), "takes none of the 5 samples");
    assert_contains(test_data_refusal(ROWS, ranged(path, "[::2]"), NULL), "a range is written [first:end]");
}

static void another_kind_of_file_is_named(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {{"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
                              {"\x80\2}q", "PyTorch .pt"},
                              {"<!DOCTYPE html>", "web page"},
                              {"", "the file is empty"},
                              {"1,2,3\n", "save the arrays with numpy.savez"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_contains(test_data_refusal(ROWS, test_write("other.npz", cases[i][0]), NULL), cases[i][1]);
    test_zip_add(test_path("x.pt"), "archive/data.pkl", test_write("data.pkl", "\x80\2"), false);
    assert_contains(test_data_refusal(ROWS, test_path("x.pt"), NULL), "this is a PyTorch .pt file");
    assert_contains(test_data_refusal(ROWS, test_path("ohter.npz"), NULL), "did you mean 'other.npz'?");
    assert_contains(test_data_refusal(ROWS, test_path("*.jpg"), NULL), "name a folder, not a pattern");
}

static void damage_is_named(G_GNUC_UNUSED void **state) {
    assert_contains(test_data_refusal(ROWS, test_write_npy_header("x.npy", "<f4", "2, 3", 23), NULL),
                    "cut short");
    assert_contains(test_data_refusal(ROWS, test_write_npy_header("x.npy", "<f4", "2, 3", 99), NULL),
                    "second numpy.save");
    assert_contains(test_data_refusal(ROWS, test_write_npy_header("x.npy", "<f4", "0, 3", 0), NULL),
                    "no samples");
    assert_contains(
        test_data_refusal("float[N,S] x", test_write_npy_header("x.npy", "<f4", "999999999, 0", 0), NULL),
        "the samples are empty");
    g_autoptr(QcTensor) clean = test_counting(QC_SHAPE(50, 3));
    const char *path = test_write_npz("x.npz", TEST_ARRAYS({"x", clean}), false);
    g_autofree char *bytes = NULL;
    gsize size = 0;
    assert_true(g_file_get_contents(path, &bytes, &size, NULL));
    assert_contains(test_data_refusal(ROWS, test_cut(path, -30), NULL), "cut short or damaged");
    bytes[size / 2] ^= 1;
    assert_contains(test_data_refusal(ROWS, test_write_bytes("x.npz", bytes, size), NULL), "CRC error");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_byte_order_and_layout_gives_the_same),
        cmocka_unit_test(rows_of_a_large_member_come_in_any_order),
        cmocka_unit_test(bfloat16_widens_exactly),
        cmocka_unit_test(hdf5_binds_by_path),
        cmocka_unit_test(a_dataset_that_was_never_written_is_not_zeros),
        cmocka_unit_test(the_only_input_takes_the_only_array_that_fits),
        cmocka_unit_test(nothing_stands_in_for_an_unreadable_array),
        cmocka_unit_test(channels_move_to_where_the_model_has_them),
        cmocka_unit_test(missing_and_extra_axes_are_understood),
        cmocka_unit_test(pixels_are_scaled_once),
        cmocka_unit_test(ranges_are_as_in_python),
        cmocka_unit_test(another_kind_of_file_is_named),
        cmocka_unit_test(damage_is_named),
        cmocka_unit_test(a_half_written_dataset_is_not_padded_with_zeros),
        cmocka_unit_test(a_newer_hdf5_format_is_refused_with_the_version_that_qcheck_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
