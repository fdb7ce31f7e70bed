/* Images as users have them, and preprocessing. Resizing is held against Pillow in scripts/crosschecks/. */
#include <math.h>
#include <unistd.h>

#include "tests/support/data_files.h"

#define PLAIN ((TestImageStyle){0})
#define RAW "{divide: 1}"

/* Channels last, so that a sample reads like the image itself. */
#define RGB "float[N,H,W,3] x"
#define GREY "float[N,H,W,1] x"

static QcTensor *pixels_of(QcShape shape, const double *values) {
    return qc_tensor_from(QC_U8, shape, values);
}

static void assert_fed(QcDataset *data, QcShape shape, const double *values, double tolerance) {
    g_autoptr(QcTensor) expected = qc_tensor_from(QC_F32, shape, values);
    assert_tensors_near(test_samples(data), expected, tolerance);
}

static void every_kind_of_png_gives_rgb(G_GNUC_UNUSED void **state) {
    const double colour[] = {10, 20, 30, 200, 150, 100}, grey[] = {10, 10, 10, 200, 200, 200},
                 deep[] = {1, 258, 4095, 65535, 0, 300},
                 deep_grey[] = {0x0a77, 0x0a77, 0x0a77, 0xc801, 0xc801, 0xc801};
    const struct {
        QcDtype dtype;
        int channels;
        const double *stored, *fed;
        const char *note;
    } cases[] = {
        {QC_U8, 3, colour, colour, ""},
        {QC_U8, 1, (double[]){10, 200}, grey, ""},
        {QC_U8, 2, (double[]){10, 0, 200, 99}, grey, "alpha"},
        {QC_U8, 4, (double[]){10, 20, 30, 0, 200, 150, 100, 99}, colour, "alpha"},
        {QC_U16, 1, (double[]){0x0a77, 0xc801}, deep_grey, "16-bit"},
        {QC_U16, 3, deep, deep, "16-bit"},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcTensor) pixels =
            qc_tensor_from(cases[i / 2].dtype, QC_SHAPE(2, 1, cases[i / 2].channels), cases[i / 2].stored);
        QcDataset *data = test_data(RGB, test_write_png("x.png", pixels, (TestImageStyle){i % 2}), RAW);
        assert_fed(data, QC_SHAPE(1, 2, 1, 3), cases[i / 2].fed, 0);
        assert_contains(test_dataset_notes(data), cases[i / 2].note);
    }
    double unit[G_N_ELEMENTS(deep)];
    for (size_t i = 0; i < G_N_ELEMENTS(deep); i++)
        unit[i] = deep[i] / 65535;
    assert_fed(test_data(RGB, test_path("x.png"), "{divide: 65535}"), QC_SHAPE(1, 2, 1, 3), unit, 1e-7);
    assert_fed(test_data(RGB, test_path("x.png"), "{divide: 255}"), QC_SHAPE(1, 2, 1, 3), unit, 1e-7);
    assert_contains(test_data_refusal("uint8[N,H,W,3] x", test_path("x.png"), NULL), "258 does not fit");

    g_autoptr(QcTensor) shallow = qc_tensor_zeros(QC_U8, QC_SHAPE(2, 1, 1)),
                        tall = qc_tensor_cast(shallow, QC_U16);
    test_write_png("mixed/a.png", shallow, (TestImageStyle){0});
    test_write_png("mixed/b.png", tall, (TestImageStyle){0});
    assert_contains(test_data_refusal(RGB, test_path("mixed"), RAW), "some images have 8 bits and some 16");
}

static void every_kind_of_jpeg_gives_rgb(G_GNUC_UNUSED void **state) {
    const struct {
        int channels;
        const double *stored, *fed;
    } cases[] = {{3, (double[]){200, 100, 50}, (double[]){200, 100, 50}},
                 {1, (double[]){77}, (double[]){77, 77, 77}},
                 {4, (double[]){250, 125, 0, 204}, (double[]){200, 100, 0}}}; /* inks are stored inverted */
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcTensor) pixels = pixels_of(QC_SHAPE(1, 1, cases[i / 2].channels), cases[i / 2].stored);
        const char *path = test_write_jpeg("x.JPEG", pixels, (TestImageStyle){i % 2});
        assert_fed(test_data(RGB, path, RAW), QC_SHAPE(1, 1, 1, 3), cases[i / 2].fed, 1);
    }
}

static void exif_orientation_turns_an_image_upright(G_GNUC_UNUSED void **state) {
    const double upright[8][6] = {{10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40},
                                  {60, 50, 40, 30, 20, 10}, {40, 50, 60, 10, 20, 30},
                                  {10, 40, 20, 50, 30, 60}, {40, 10, 50, 20, 60, 30},
                                  {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
    g_autoptr(QcTensor) stored = pixels_of(QC_SHAPE(2, 3, 1), upright[0]);
    for (int i = 0; i < 8; i++) {
        TestImageStyle style = {.orientation = i + 1};
        QcShape shape = i < 4 ? QC_SHAPE(1, 2, 3, 1) : QC_SHAPE(1, 3, 2, 1);
        assert_fed(test_data(GREY, test_write_jpeg("x.jpg", stored, style), RAW), shape, upright[i], 2);
        assert_fed(test_data(GREY, test_write_png("x.png", stored, style), RAW), shape, upright[i], 0);
    }
}

static void channels_are_swapped_before_the_mean_applies(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) pixels = pixels_of(QC_SHAPE(2, 1, 3), (double[]){200, 100, 50, 0, 0, 255});
    const char *paths[] = {test_write_png("x.png", pixels, PLAIN),
                           test_write_npy("x.npy", (TestArray){"", pixels})};
    for (int i = 0; i < 2; i++) {
        assert_fed(test_data("float[N,3,H,W] x", paths[i], "{channels: bgr, mean: [1, 2, 3]}"),
                   QC_SHAPE(1, 3, 2, 1), (double[]){49, 254, 98, -2, 197, -3}, 0);
        /* 0.299 R + 0.587 G + 0.114 B */
        assert_fed(test_data(GREY, paths[i], "{channels: grey}"), QC_SHAPE(1, 2, 1, 1), (double[]){124, 29},
                   0);
        assert_fed(test_data(RGB, paths[i], "{channels: gray}"), QC_SHAPE(1, 2, 1, 3),
                   (double[]){124, 124, 124, 29, 29, 29}, 0);
    }
    assert_fed(test_data("uint8[N,H,W,1] x", paths[0], NULL), QC_SHAPE(1, 2, 1, 1), (double[]){124, 29}, 0);
}

static void resize_letterbox_and_crop_place_the_pixels(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) pixels = pixels_of(QC_SHAPE(2, 4, 1), (double[]){10, 20, 30, 40, 50, 60, 70, 80});
    const char *path = test_write_png("x.png", pixels, PLAIN);
    const struct {
        const char *preprocess;
        int height, width;
        const double *fed;
    } cases[] = {
        {"{resize: 1, filter: box}", 1, 2, (double[]){35, 55}},
        {"{resize: [2, 2], filter: nearest}", 2, 2, (double[]){20, 40, 60, 80}},
        {"{resize: [1, 4]}", 1, 4, (double[]){30, 40, 50, 60}},
        {"{letterbox: [4, 2], filter: box}", 4, 2, (double[]){114, 114, 35, 55, 114, 114, 114, 114}},
        {"{resize: [1, 4], letterbox: true, fill: 7, filter: box}", 1, 4, (double[]){7, 35, 55, 7}},
        {"{crop: 2}", 2, 2, (double[]){20, 30, 60, 70}},
        {"{crop: [4, 1]}", 4, 1, (double[]){0, 30, 70, 0}},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_fed(test_data(GREY, path, cases[i].preprocess),
                   QC_SHAPE(1, cases[i].height, cases[i].width, 1), cases[i].fed, 0);
    assert_contains(test_data_refusal("float[N,3,8,8] x", path, RAW), "the image comes out as [3,2,4]");
    assert_contains(test_data_refusal(RGB, path, NULL), "these are uint8 pixels");
    assert_contains(test_data_refusal("float[N,8] x", path, RAW), "images feed an input with four axes");
}

static void write_flat(const char *name, int width, double value) {
    g_autoptr(QcTensor) pixels = pixels_of(QC_SHAPE(1, width, 1), (double[]){value, value});
    test_write_png(name, pixels, PLAIN);
}

static void a_folder_is_sorted_and_strays_are_skipped(G_GNUC_UNUSED void **state) {
    write_flat("photos/b.JPEG", 1, 3); /* a PNG under another name, as in ImageNet */
    write_flat("photos/a/z.png", 1, 2);
    write_flat("photos/Z.PNG", 1, 1);
    test_write("photos/Thumbs.db", "?");
    test_write("photos/._b.JPEG", "?");
    test_write("photos/__MACOSX/c.png", "?");
    assert_int_equal(symlink("..", test_path("photos/a/up")), 0);
    QcDataset *data = test_data(GREY, test_path("photos"), RAW);
    assert_fed(data, QC_SHAPE(3, 1, 1, 1), (double[]){1, 2, 3}, 0);
    assert_contains(test_dataset_notes(data), "skipped what is not JPEG or PNG: Thumbs.db\n");
    assert_fed(test_data(GREY, test_path("photos/[1:]"), RAW), QC_SHAPE(2, 1, 1, 1), (double[]){2, 3}, 0);

    write_flat("photos/c.png", 2, 4);
    data = test_data(GREY, test_path("photos"), RAW);
    assert_int_equal(test_batch(data, 0, 4)->samples, 3);
    assert_int_equal(test_batch(data, 3, 4)->inputs->at[0]->count, 2);
    test_write("none/a.webp", "?");
    assert_contains(test_data_refusal(GREY, test_path("none"), RAW), "no JPEG or PNG images");
}

static void a_damaged_image_is_named(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) counting = test_counting(QC_SHAPE(16, 5, 3)),
                        pixels = qc_tensor_cast(counting, QC_U8);
    test_write_jpeg("bad/a.jpg", pixels, PLAIN);
    test_cut(test_write_jpeg("bad/b.jpg", pixels, PLAIN), -20);
    assert_contains(test_data_refusal(RGB, test_path("bad"), RAW),
                    "b.jpg: cannot decode the image (Premature end");
    test_cut(test_write_png("bad/b.jpg", pixels, PLAIN), -20);
    assert_contains(test_data_refusal(RGB, test_path("bad"), RAW), "b.jpg: cannot decode the image");
    test_write("bad/b.jpg", "version https://git-lfs.github.com/spec/v1\n");
    assert_contains(test_data_refusal(RGB, test_path("bad"), RAW), "b.jpg: this is a Git LFS pointer");
}

static void the_picture_of_an_input_spans_its_own_range(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) planes = test_counting(QC_SHAPE(2, 3, 2, 3)), flat = test_counting(QC_SHAPE(2, 18));
    g_autoptr(QcTensor) picture = qc_input_picture(planes);
    assert_string_equal(qc_shape_text(picture->shape).text, "[2,3,3]");
    for (size_t i = 0; i < picture->count; i++)
        assert_int_equal(qc_tensor_get_int(picture, i), 15 * (i % 3 * 6 + i / 3));
    g_autoptr(QcTensor) last = qc_tensor_from(QC_F32, QC_SHAPE(1, 2, 2, 1), (double[]){-1, NAN, INFINITY, 4});
    g_autoptr(QcTensor) grey = qc_input_picture(last),
                        expected = pixels_of(QC_SHAPE(2, 2, 1), (double[]){0, 0, 255, 255});
    assert_true(qc_tensor_equal(grey, expected));
    assert_null(qc_input_picture(flat));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_png_gives_rgb),
        cmocka_unit_test(every_kind_of_jpeg_gives_rgb),
        cmocka_unit_test(exif_orientation_turns_an_image_upright),
        cmocka_unit_test(channels_are_swapped_before_the_mean_applies),
        cmocka_unit_test(resize_letterbox_and_crop_place_the_pixels),
        cmocka_unit_test(a_folder_is_sorted_and_strays_are_skipped),
        cmocka_unit_test(a_damaged_image_is_named),
        cmocka_unit_test(the_picture_of_an_input_spans_its_own_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
