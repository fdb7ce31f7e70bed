/* Labels from tables as people and spreadsheets save them, from arrays, and from class folders. */
#include <inttypes.h>

#include "reference/onnx.h"
#include "tests/support/data_files.h"

#define THREE_CLASSES "float[N,3] x"

/* "2 0 1", "none", or the error. */
static const char *named_labels_of(QcDataset *data, const char *path, const char *classes) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcTensor) labels = NULL;
    if (!qc_dataset_labels(data, path, classes, &labels, &error))
        return g_intern_string(error->message);
    g_autoptr(GString) text = g_string_new(labels ? "" : "none");
    for (size_t i = 0; labels && i < labels->count; i++)
        g_string_append_printf(text, "%s%" PRId64, i ? " " : "", qc_tensor_get_int(labels, i));
    return g_intern_string(text->str);
}

static const char *labels_of(QcDataset *data, const char *path) {
    return named_labels_of(data, path, NULL);
}

/* Names are separated by spaces. */
static QcDataset *images_in(const char *folder, const char *names) {
    g_autoptr(QcTensor) pixels = qc_tensor_zeros(QC_U8, QC_SHAPE(1, 1, 1));
    g_auto(GStrv) files = g_strsplit(names, " ", -1);
    for (int i = 0; files[i]; i++) {
        g_autofree char *name = g_build_filename(folder, files[i], NULL);
        test_write_png(name, pixels, (TestImageStyle){0});
    }
    return test_data("uint8[N,1,1,1] x", test_path(folder), NULL);
}

static void every_spelling_of_a_table_gives_the_same(G_GNUC_UNUSED void **state) {
    const char *tables[] = {
        "file,label\nc.png,1\na.png,2\nbé.png,0\nabsent.png,5\n",
        "\ufefffile,label\r\nc.png,1\r\na.png,2\r\nbé.png,0\r\n",
        "file;label\rc.png;1,0\ra.png;2,0\rb\xe9.png;0,0\r",
        "Validation set, March 2024;;\n\nClass ID;File;Width\n1;c.png;640\n2;a.png;640\n;;\n0;bé.png;640",
        "c.png 1\na.png 2\nbe\xcc\x81.png 0\n",
        "c\t1\na\t2\nbé\t0\n",
        ",path,target\n0,\"C:\\my, photos\\c.png\",1\n1, \"/x/a.png\" , 2\n2,bé.png,0\n",
        "# file, \"label\n  c.png   1\n  a.png   2 \n  bé.png  0\n",
        "\ufeff\"A, b\"\nfile,n,label\nc.png,\"x\r\n# \"\"y\"\"\",1\na.png,,2\nbé.png,5\",0\n",
        "a;b,c.png,1\n\"x, y\",a.png,2\nz,bé.png,0\n",
        "c.png,1\t\na.png,2\t\nbé.png,0\t\n",
        "2;\n0;\n1;\n",
        "2\n0\n1\n",
        "Labels 2024\n2.000000e+00\n0.000000e+00\n1.000000e+00\n\n",
    };
    QcDataset *data = images_in("flat", "a.png bé.png c.png");
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        assert_string_equal(labels_of(data, test_write("labels.csv", tables[i])), "2 0 1");
    const char utf16[] = {'\xff', '\xfe', '2', 0, '\n', 0, '0', 0, '\n', 0, '1', 0};
    assert_string_equal(labels_of(data, test_write_bytes("labels.txt", utf16, sizeof utf16)), "2 0 1");
    assert_string_equal(
        labels_of(images_in("numbered", "10.png 9.png"), test_write("labels.csv", "id,label\n9,4\n10,7\n")),
        "7 4");
    images_in("many", "1.png 10.png 2.png");
    data = test_data("uint8[N,1,1,1] x", test_path("many[:2]"), NULL);
    assert_string_equal(labels_of(data, test_write("labels.csv", "id,label\n10,7\n1,4\n")), "4 7");
}

/* A detector that goes by letter statistics takes these for other alphabets, above all if they come late. */
static void a_lone_accent_is_read_in_every_encoding(G_GNUC_UNUSED void **state) {
    const char *names[] = {"café", "façade", "niño", "l’été…"}, *encodings[] = {"UTF-8", "CP1252", "UTF-16"};
    g_autofree char *gap = g_strnfill(100000, '\n');
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *folder = g_strdup_printf("accent-%zu", i),
                        *file = g_strconcat(names[i], ".png", NULL);
        g_autofree char *table = g_strdup_printf("file,label\n%s%s,7\n", gap, file);
        QcDataset *data = images_in(folder, file);
        for (size_t k = 0; k < G_N_ELEMENTS(encodings); k++) {
            gsize size = 0;
            g_autofree char *bytes = g_convert(table, -1, encodings[k], "UTF-8", NULL, &size, NULL);
            assert_string_equal(labels_of(data, test_write_bytes("labels.csv", bytes, size)), "7");
        }
    }
}

static void a_table_that_is_unclear_gets_its_line(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"file,label\na/x.png,1\nb/x.png,n/a\n",
         ":3: expected a class index, a plain whole number from 0 up, not 'n/a'"},
        {"1\n-1\n", ":2: expected a class index"},
        {"label,note\r\n1,\"a\r\nb\"\r\n\r\n-1,c\r\n", ":5: expected a class index"},
        {"a/x.png,1\nb/x.png,\"1\n", ":2: a quote is never closed"},
        {"1\r-1\r", ":2: expected a class index"},
        {"1", "there are 1 labels for 2 samples"},
        {"1\n1.000\n", ":2: expected a class index"},
        {"a/x.png,cat\nb/x.png,dog\n", "for names, list the classes"},
        {"a/x.png,1,2\nb/x.png,3,4\n", "several columns could be the labels"},
        {"x.png,1\n", ":1: several images are called 'x.png'"},
        {"a/x.png,1\n", "no row names the image 'b/x.png'"},
        {"a/x.png,1\nb/x.png,1\na/x.png,2\n", ":3: 'a/x.png' has another label further up"},
        {"\"a/x.png,1\n", ":1: a quote is never closed"},
        {"1\n2\n3\n", "there are 3 labels for 2 samples"},
        {"", "it holds no class indices"},
    };
    QcDataset *data = images_in("twins", "a/x.png b/x.png");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_contains(labels_of(data, test_write("labels.csv", cases[i][0])), cases[i][1]);
}

static void row_numbers_are_never_labels(G_GNUC_UNUSED void **state) {
    const char *tables[] = {
        ",file,breed\n0,a.png,Great Dane\n1,b.png,pug\n2,c.png,collie\n",
        ",file,breed\n7,c.png,collie\n2,a.png,great_dane\n40,b.png,Pug\n",
        "Unnamed: 0,file,breed\n2,c.png,collie\n0,a.png,great dane\n1,b.png,pug\n",
        "1;a.png;great dane\n2;b.png;pug\n3;c.png;collie\n",
        "file,row,breed\na.png,1,great dane\nb.png,2,pug\nc.png,3,collie\n",
        ",0\n0,great dane\n1,pug\n2,collie\n",
        "great dane\npug\ncollie\n",
    };
    const char *classes = test_write("classes.txt", "pug\r\ncollie\r\ngreat dane\r\n");
    QcDataset *data = images_in("dogs", "a.png b.png c.png");
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        assert_contains(labels_of(data, test_write("labels.csv", tables[i])), "pass --classes");
        assert_string_equal(named_labels_of(data, test_path("labels.csv"), classes), "2 0 1");
    }
    assert_string_equal(
        labels_of(data, test_write("labels.csv", ",file,kind\n0,a.png,2\n1,b.png,0\n2,c.png,1\n")), "2 0 1");
    assert_contains(
        named_labels_of(data, test_write("labels.csv", "a.png,pug\nb.png,pig\nc.png,pug\n"), classes),
        ":2: 'pig' is the name of no class");
    data = images_in("kennel", "collie/c.png great_dane/a.png pug/b.png");
    assert_string_equal(labels_of(data, test_write("labels.csv", tables[0])), "0 1 2");
    assert_string_equal(named_labels_of(data, NULL, classes), "1 2 0");
}

static void subfolders_are_classes(G_GNUC_UNUSED void **state) {
    assert_string_equal(labels_of(images_in("named", "dog/a.png cat/b.png cat/deep/c.png emu/a.png"), NULL),
                        "0 0 1 2");
    assert_string_equal(labels_of(test_data("uint8[N,1,1,1] x", test_path("named[2:]"), NULL), NULL), "1 2");
    assert_string_equal(labels_of(images_in("indices", "2/a.png 10/a.png"), NULL), "10 2");
    assert_string_equal(labels_of(images_in("mixed", "cat/a.png dog/a.png loose.png"), NULL), "none");
    assert_string_equal(labels_of(images_in("single", "val/a.png"), NULL), "none");
}

static void arrays_hold_indices_or_one_hot_rows(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(3, 3));
    g_autoptr(QcTensor) column = qc_tensor_from(QC_U8, QC_SHAPE(3, 1), (double[]){2, 0, 1});
    g_autoptr(QcTensor) one_hot = qc_tensor_from(QC_F32, x->shape, (double[]){0, 0, 1, 1, 0, 0, 0, 1, 0});
    test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"labels", column}), false);
    QcDataset *data = test_data(THREE_CLASSES, test_path("x.npz[1:]"), NULL);
    assert_string_equal(labels_of(data, NULL), "0 1");
    assert_string_equal(labels_of(data, test_write_npy("labels.npy", (TestArray){"", one_hot})), "0 1");
    assert_string_equal(labels_of(data, test_write("range.txt", "2\n1\n")), "2 1");
    assert_contains(labels_of(data, test_write("from-one.txt", "3\n1\n")), "do the labels count from 1?");
    assert_contains(labels_of(data, test_write_npy("labels.npy", (TestArray){"", x})),
                    "neither a class index");

    data =
        test_data(THREE_CLASSES, test_write_npz("y.npz", TEST_ARRAYS({"x", x}, {"targets", x}), false), NULL);
    assert_string_equal(labels_of(data, NULL), "none");
    assert_contains(test_dataset_notes(data), "'targets' is not used as labels");
}

static void an_array_that_only_looks_like_labels_is_left_alone(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(3, 3)), indices = test_counting(QC_SHAPE(3));
    g_autoptr(QcTensor) from_one = qc_tensor_from(QC_I64, QC_SHAPE(3), (double[]){1, 2, 3});
    QcDataset *data = test_data(
        THREE_CLASSES, test_write_npz("z.npz", TEST_ARRAYS({"x", x}, {"target", from_one}), false), NULL);
    assert_string_equal(labels_of(data, NULL), "none");
    assert_contains(test_dataset_notes(data), "do the labels count from 1?");
    assert_contains(labels_of(data, test_write_npy_header("hollow.npy", "<f4", "500000000, 0", 0)),
                    "there are 500000000 labels");

    assert_true(qc_onnx_save_tensor(x, "x", test_path("sets/test_data_set_0/input_0.pb"), NULL));
    assert_true(qc_onnx_save_tensor(indices, "y", test_path("sets/test_data_set_0/output_0.pb"), NULL));
    assert_string_equal(labels_of(test_data(THREE_CLASSES, test_path("sets"), NULL), NULL), "none");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_table_gives_the_same),
        cmocka_unit_test(a_lone_accent_is_read_in_every_encoding),
        cmocka_unit_test(a_table_that_is_unclear_gets_its_line),
        cmocka_unit_test(row_numbers_are_never_labels),
        cmocka_unit_test(subfolders_are_classes),
        cmocka_unit_test(arrays_hold_indices_or_one_hot_rows),
        cmocka_unit_test(an_array_that_only_looks_like_labels_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
