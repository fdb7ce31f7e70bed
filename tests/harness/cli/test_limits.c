/* Input past a limit of docs/limits.md is refused in one second of processor time and 2 GiB of address space.
 * The system enforces both, so a busy machine changes nothing. */
#include <hdf5.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/support/data_files.h"

#if defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

#define WITH_INPUTS "run rows.onnxtxt --inputs "
#define NOISE " --inputs '{seed: 1, samples: 9999}'"

/* AddressSanitizer reserves terabytes, and is several times slower. */
static void confine(G_GNUC_UNUSED void *data) {
    setrlimit(RLIMIT_CPU, &(struct rlimit){SANITIZED ? 20 : 1, SANITIZED ? 20 : 1});
    if (!SANITIZED)
        setrlimit(RLIMIT_AS, &(struct rlimit){(rlim_t)2 << 30, (rlim_t)2 << 30});
}

static void assert_refused(const char *arguments, const char *cause) {
    g_autofree char *line = g_strconcat("'" QCHECK_BINARY_DIR "/qcheck' ", arguments, NULL), *message = NULL;
    g_auto(GStrv) argv = NULL;
    int status = 0;
    assert_true(g_shell_parse_argv(line, NULL, &argv, NULL));
    assert_true(g_spawn_sync(test_path("."), argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, confine, NULL, NULL,
                             &message, &status, NULL));
    if (!WIFEXITED(status))
        fail_msg("qcheck %s: stopped by signal %d, before it could say \"%s\"", arguments, WTERMSIG(status),
                 cause);
    assert_contains(message, cause);
    assert_int_equal(WEXITSTATUS(status), 2);
}

/* In `part`, @ stands for its number and ^ for the number before. */
static char *repeated(const char *head, const char *part, int count, const char *tail) {
    GString *text = g_string_new(head);
    for (int i = 1; i <= count; i++)
        for (const char *letter = part; *letter; letter++) {
            if (*letter == '@' || *letter == '^')
                g_string_append_printf(text, "%d", i - (*letter == '^'));
            else
                g_string_append_c(text, *letter);
        }
    return g_string_free(g_string_append(text, tail), FALSE);
}

static void write_repeated(const char *name, const char *head, const char *part, int count,
                           const char *tail) {
    g_autofree char *text = repeated(head, part, count, tail);
    test_write(name, text);
}

static void absurd_dimensions_in_a_model(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"g (float[N,1000000,1000000] x) => (y) { y = Relu(x) }", "limit of 4 GiB"},
        {"g (float[1000,1000,2000] x) => (y) { y = Relu(x) }", "limit of 4 GiB"},
        {"g (float[N,4294967296,4294967296] x) => (y) { y = Relu(x) }", "limit"},
        {"g (float[N,1,1,1,1,1,1,1,1] x) => (y) { y = Relu(x) }", "limit"},
        {"g (float[N,1] x) => (y) <float[99999,99999] w = {1}> { y = Add(x, w) }", "limit of 4 GiB"},
        {"g (float[N,3] x) => (y) <int64[3] s = {1000000000,1,3}> { y = Expand(x, s) }", "limit of 4 GiB"},
        {"g (float[N,1] x) => (y) <int64[2] s = {1,9999999999}> { c = ConstantOfShape(s) y = Add(x, c) }",
         "limit of 4 GiB"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        test_write("m.onnxtxt", cases[i][0]);
        assert_refused("run m.onnxtxt" NOISE, cases[i][1]);
    }
    test_write("m.onnxtxt", "g (float[1000,S] x) => (y) { y = Relu(x) }");
    assert_refused("run m.onnxtxt --inputs '{seed: 1, samples: 1000, dims: {S: 9999999}}'", "limit of 4 GiB");
    test_write("m.onnxtxt", "g (float[N,30000] x, float[30000,30000] w) => (y) { y = MatMul(x, w) }");
    assert_refused("run m.onnxtxt --weights '{seed: 1}'" NOISE, "limit");
}

/* 2.7 GB is within the limit, so only the few bytes that are there tell that it is not worth reserving. */
static void a_shape_is_held_against_the_file_before_memory_is_reserved(G_GNUC_UNUSED void **state) {
    test_write("m.onnxtxt", "g (float[N,1] x) => (y) <float[671088640] w = {1}> { y = Add(x, w) }");
    assert_refused("run m.onnxtxt" NOISE, "more than the text could hold");
    const char *cases[][2] = {{"", "it has 0 values"},
                              {"\x4a\4abcd", "it has 4 bytes"},
                              {"\x70\1\x6a\x10\x0a\x08location\x12\4x.pb", "is cut short"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        write_repeated("x.pb", "\x08\x80\x80\x80\xc0\2\x10\1", "", 0, cases[i][0]);
        assert_refused(WITH_INPUTS "x.pb", cases[i][1]);
    }
}

static void cycles_nesting_and_expansion_in_a_model(G_GNUC_UNUSED void **state) {
    test_write("m.onnxtxt", "g (float[N,1] x) => (y) { y = Add(x, z) z = Neg(y) }");
    assert_refused("run m.onnxtxt" NOISE, "cycle");
    test_write("m.onnxtxt",
               "g (float[N,1] x) => (y) { y = l.F(x) } <domain: \"l\"> F (a) => (b) { b = l.F(a) }");
    assert_refused("run m.onnxtxt" NOISE, "32");
    write_repeated("m.onnxtxt",
                   "g (float[N,1] x) => (y) { y = l.F30(x) } <domain: \"l\"> F0 (a) => (b) { b = Neg(a) }",
                   "<domain: \"l\"> F@ (a) => (c) { b = l.F^(a) c = l.F^(b) }", 30, "");
    assert_refused("run m.onnxtxt" NOISE, "limit");
    write_repeated("m.onnxtxt", "g (bool x) => (y) {", " y = If (x) <then_branch = g () => (y) {", 50000, "");
    assert_refused("run m.onnxtxt" NOISE, "32");
    write_repeated("m.onnxtxt", "g (float[N,1] x) => (y) { y = Neg <a = 1", ", a@ = 1", 50000, "> (x) }");
    assert_refused("run m.onnxtxt" NOISE, "256");
}

/* Graph, node, attribute, graph, ...: protobuf-c would recurse until the stack ends. */
static void deep_nesting_in_a_binary_model(G_GNUC_UNUSED void **state) {
    enum { FIELDS = 1 + 3 * 20000, HEAD = 5 };
    static const uint8_t TAGS[] = {6 << 3 | 2, 1 << 3 | 2, 5 << 3 | 2};
    g_autofree uint8_t *bytes = g_malloc(FIELDS * HEAD);
    for (size_t i = 0; i < FIELDS; i++) {
        bytes[i * HEAD] = i ? TAGS[i % 3] : 7 << 3 | 2;
        for (size_t digit = 0, length = (FIELDS - 1 - i) * HEAD; digit < HEAD - 1; digit++, length >>= 7)
            bytes[i * HEAD + 1 + digit] = (length & 0x7f) | (digit < HEAD - 2 ? 0x80 : 0);
    }
    test_write_bytes("m.onnx", bytes, FIELDS * HEAD);
    assert_refused("run m.onnx" NOISE, "m.onnx: ");
}

static void absurd_dimensions_in_data(G_GNUC_UNUSED void **state) {
    test_write_npy_header("x.npy", "<f4", "4294967296, 4294967296, 4", 16);
    assert_refused(WITH_INPUTS "x.npy", "impossible shape");
    test_write_npy_header("x.npy", "<f4", "1000000, 1000000", 16);
    assert_refused(WITH_INPUTS "x.npy", "cut short");
    test_write_npy_header("x.npy", "<f4", "1,1,1,1,1,1,1,1,1", 4);
    assert_refused(WITH_INPUTS "x.npy", "limit of 8");
    test_write_npy_header("x.npy", "<f4", "1000000000000000, 0", 0);
    assert_refused(WITH_INPUTS "x.npy", "its samples are past the limit");
    assert_refused(WITH_INPUTS "'{seed: 1, samples: 1000000001}'", "from 1 to 1000000000");
    assert_refused(WITH_INPUTS "x.npy --preprocess '{crop: 16384}'", "limit of 120000000 pixels");

    g_autoptr(QcTensor) pixel = qc_tensor_zeros(QC_U8, QC_SHAPE(1, 1, 1));
    g_autofree char *jpeg = NULL;
    gsize size = 0;
    assert_true(
        g_file_get_contents(test_write_jpeg("x.jpg", pixel, (TestImageStyle){0}), &jpeg, &size, NULL));
    memset((char *)memmem(jpeg, size, "\xff\xc0", 2) + 5, 0xee, 4); /* the frame's height and width */
    test_write_bytes("x.jpg", jpeg, size);
    assert_refused("run images.onnxtxt --inputs x.jpg", "61166 by 61166 is past the limit");
    g_autoptr(QcTensor) line = qc_tensor_zeros(QC_U8, QC_SHAPE(1, 9999, 1));
    test_write_png("line.png", line, (TestImageStyle){0});
    assert_refused("run images.onnxtxt --inputs line.png --preprocess '{resize: 999}'", "past the limit");
    test_write_png("deep/1/2/3/4/5/6/7/8/9/x.png", pixel, (TestImageStyle){0});
    assert_refused("run images.onnxtxt --inputs deep", "limit of 8 levels");
}

/* A chunked dataset stores only the chunks that were written, whatever its shape. */
static void write_sparse_hdf5(hsize_t rows, hsize_t columns) {
    const hsize_t one[] = {1, 1};
    hid_t file = H5Fcreate(test_path("x.h5"), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT);
    hid_t space = H5Screate_simple(2, (hsize_t[]){rows, columns}, NULL),
          creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_chunk(creation, 2, one);
    hid_t dataset = H5Dcreate2(file, "x", H5T_NATIVE_FLOAT, space, H5P_DEFAULT, creation, H5P_DEFAULT);
    assert_true(H5Dwrite_chunk(dataset, H5P_DEFAULT, 0, (hsize_t[]){0, 0}, sizeof(float), &(float){1}) >= 0);
    H5Dclose(dataset);
    H5Pclose(creation);
    H5Sclose(space);
    H5Fclose(file);
}

static void absurd_shapes_and_nesting_in_hdf5(G_GNUC_UNUSED void **state) {
    write_sparse_hdf5((hsize_t)1 << 50, 3);
    assert_refused(WITH_INPUTS "x.h5", "its samples are past the limit");
    write_sparse_hdf5(3, (hsize_t)1 << 40);
    assert_refused(WITH_INPUTS "x.h5", "limit of 4 GiB");
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(1, 1));
    g_autofree char *name = repeated("", "g/", 100, "x");
    test_write_hdf5("x.h5", TEST_ARRAYS({name, x}));
    assert_refused(WITH_INPUTS "x.h5", "nest past the limit of 64");
}

/* States another unpacked size in the zip's directory, which is all that a reader knows beforehand. */
static void claim_size(const char *name, uint32_t claimed) {
    g_autofree char *bytes = NULL;
    gsize size = 0;
    claimed = GUINT32_TO_LE(claimed);
    assert_true(g_file_get_contents(test_path(name), &bytes, &size, NULL));
    for (char *entry = bytes; (entry = memmem(entry + 1, size - (entry + 1 - bytes), "PK\1\2", 4));)
        memcpy(entry + 24, &claimed, sizeof claimed);
    test_write_bytes(name, bytes, size);
}

static void expansion_in_an_archive(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = test_counting(QC_SHAPE(1, 1));
    test_write_npz("x.npz", TEST_ARRAYS({"x", x}, {"b", x}, {"c", x}), true);
    claim_size("x.npz", 200 << 20);
    assert_refused(WITH_INPUTS "x.npz", "unpacks to more than 512 MiB");

    /* A member that is far larger than the directory and its own header admit. */
    enum { HIDDEN = 8 << 20 };
    g_autofree char *header = NULL;
    gsize size = 0;
    assert_true(g_file_get_contents(test_write_npy_header("x.npy", "<f4", "1, 1", 4), &header, &size, NULL));
    test_zip_add(test_path("liar.npz"), "x.npy", test_cut(test_path("x.npy"), HIDDEN), true);
    claim_size("liar.npz", size);
    assert_refused(WITH_INPUTS "liar.npz", "the zip file is");

    g_autofree char *many = repeated("{\"a\": [", "{},", 1000000, "{}]}"),
                    *deep = repeated("{\"a\": ", "[", 99999, "");
    test_write_safetensors("x.safetensors", many, "", 0);
    assert_refused(WITH_INPUTS "x.safetensors", "its arrays are past the limit of 100000");
    test_write_safetensors("x.safetensors", deep, "", 0);
    assert_refused(WITH_INPUTS "x.safetensors", "maximum parsing depth");
    test_write_bytes("x.safetensors", "\xff\xff\xff\xff\0\0\0\0{}", 10);
    assert_refused(WITH_INPUTS "x.safetensors", "limit of 16 MiB");
}

static void aliases_nesting_and_size_in_a_suite(G_GNUC_UNUSED void **state) {
    write_repeated("suite.yaml", "a0: &a0 [x, x, x, x]\n",
                   "a@: &a@ [*a^, *a^, *a^, *a^, *a^, *a^, *a^, *a^]\n", 12, "");
    assert_refused("run suite.yaml", "with their aliases expanded");
    test_write("suite.yaml", "leaf: &a [*a]\n");
    assert_refused("run suite.yaml", "names no finished anchor");
    write_repeated("suite.yaml", "leaf: ", "[", 1000000, "");
    assert_refused("run suite.yaml", "limit of 16 levels");
    write_repeated("suite.yaml", "", "%TAG !a@! b\n", 100000, "---\nmodel: m\n");
    assert_refused("run suite.yaml", "%TAG directives are past the limit");
    test_cut(test_path("suite.yaml"), 5 << 20);
    assert_refused("run suite.yaml", "limit of 4 MiB");
}

static void size_in_a_label_table(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) pixel = qc_tensor_zeros(QC_U8, QC_SHAPE(1, 1, 1));
    test_write_png("x.png", pixel, (TestImageStyle){0});
    const char *command = "run images.onnxtxt --inputs x.png --labels labels.csv";
    write_repeated("labels.csv", "", "1\n", 4000001, "");
    assert_refused(command, "its cells are past the limit");
    test_cut(test_path("labels.csv"), 33 << 20);
    assert_refused(command, "limit of 32 MiB");
    write_repeated("labels.csv", "", "a/", 1000000, "x.png,1\n");
    assert_refused(command, "no row names the image");
}

static int write_models(G_GNUC_UNUSED void **state) {
    test_write("rows.onnxtxt", "g (float[N,S] x) => (y) { y = Relu(x) }");
    test_write("images.onnxtxt", "g (float[N,3,H,W] x) => (y) { y = Relu(x) }");
    g_setenv("OMP_NUM_THREADS", "1", TRUE); /* each thread's stack and heap would count */
    return 0;
}

static void size_and_nesting_in_a_result(G_GNUC_UNUSED void **state) {
    write_repeated("result.json", "{\"nodes\": ", "[", 1000000, "");
    assert_refused("show result.json", "maximum parsing depth");
    test_cut(test_path("result.json"), 513 << 20);
    assert_refused("show result.json", "limit of 512 MiB");
}

static void too_many_nodes_to_tune(G_GNUC_UNUSED void **state) {
    write_repeated("long.onnxtxt", "g (float[N,999] v0) => (v2001) {", " v@ = Sigmoid(v^)", 2001, "}");
    assert_refused("tune long.onnxtxt --min-sqnr 30 --out tuned" NOISE, "tuning takes 2000");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(absurd_dimensions_in_a_model),
        cmocka_unit_test(a_shape_is_held_against_the_file_before_memory_is_reserved),
        cmocka_unit_test(cycles_nesting_and_expansion_in_a_model),
        cmocka_unit_test(deep_nesting_in_a_binary_model),
        cmocka_unit_test(absurd_dimensions_in_data),
        cmocka_unit_test(absurd_shapes_and_nesting_in_hdf5),
        cmocka_unit_test(expansion_in_an_archive),
        cmocka_unit_test(aliases_nesting_and_size_in_a_suite),
        cmocka_unit_test(size_in_a_label_table),
        cmocka_unit_test(size_and_nesting_in_a_result),
        cmocka_unit_test(too_many_nodes_to_tune),
    };
    return cmocka_run_group_tests(tests, write_models, NULL);
}
