/* Weights that stay in their file, and what happens when the file changes. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/run.h"
#include "include/qcheck.h"
#include "reference/onnx.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

enum { SIDE = 160 };

static QcTensor *seeded(uint64_t seed) {
    QcRandom random = qc_random_new(seed, "w");
    return qc_random_tensor(&random, QC_SHAPE(SIDE, SIDE), 0, 1);
}

/* The graph's name comes before the weight, so its length moves the weight in the file. */
static const char *save_layer(const QcTensor *weight, int name_length) {
    g_autofree char *name = g_strnfill(name_length, 'g');
    g_autoptr(QcGraph) graph = qc_graph_new(name);
    int x = qc_graph_add_input(graph, "x", QC_F32, QC_SHAPE(1, SIDE));
    int w = qc_graph_add_constant(graph, "w", qc_tensor_ref(weight));
    qc_graph_mark_output(graph, qc_graph_apply(graph, "MatMul", "y", QC_IDS(x, w))->outputs[0]);
    assert_true(qc_onnx_save(graph, test_path("m.onnx"), (QcOnnxStyle){0}, NULL));
    return test_path("m.onnx");
}

static QcTensor *load_weight(const char *path) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph = qc_onnx_load(path, &error);
    assert_no_error(error);
    return qc_tensor_reshape(qc_graph_constant(graph, qc_graph_find_value(graph, "w")), QC_SHAPE(SIDE, SIDE));
}

static const char *save_aligned(const QcTensor *weight) {
    for (int length = 1; length <= 4; length++) {
        g_autoptr(QcTensor) loaded = load_weight(save_layer(weight, length));
        if (qc_tensor_is_mapped(loaded))
            break;
    }
    return test_path("m.onnx");
}

static void a_view_outlives_its_graph_and_its_file(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) weight = seeded(1);
    g_autoptr(QcTensor) other = seeded(2);
    int mapped = 0;
    for (int length = 1; length <= 4; length++) {
        g_autoptr(QcTensor) loaded = load_weight(save_layer(weight, length));
        save_layer(other, length);
        mapped += qc_tensor_is_mapped(loaded);
        assert_int_equal((uintptr_t)loaded->data % sizeof(float), 0);
        assert_true(qc_tensor_equal(loaded, weight) && qc_tensor_check_file(loaded, NULL));
    }
    assert_int_equal(mapped, 1);
}

static void external_data_is_mapped_where_it_is_aligned(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) weight = seeded(1);
    for (int offset = 5000; offset < 5002; offset++) {
        g_autoptr(GString) bytes = g_string_new(NULL);
        g_string_printf(bytes, "%*s", offset, "");
        g_string_append_len(bytes, weight->data, (gssize)qc_tensor_bytes(weight));
        g_autofree char *text = g_strdup_printf(
            "g () => (w) <float[%d,%d] w = [location: \"w.bin\", offset: \"%d\"]> {}", SIDE, SIDE, offset);
        assert_true(g_file_set_contents(test_path("w.bin"), bytes->str, (gssize)bytes->len, NULL));
        g_autoptr(QcTensor) loaded = load_weight(test_write("m.onnxtxt", text));
        assert_int_equal(qc_tensor_is_mapped(loaded), offset % 4 == 0);
        assert_true(qc_tensor_equal(loaded, weight));
    }
}

static void a_run_refuses_a_file_that_was_written_to(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) weight = seeded(1);
    g_autoptr(GError) error = NULL;
    const char *path = save_aligned(weight);
    /* An old date, as the clock of a file system is coarse. */
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{1}, {1}}, 0), 0);
    g_autoptr(QcSuite) suite = qc_suite_open(path, NULL);
    assert_true(qc_suite_override(suite, "inputs", "{seed: 1}", NULL));
    g_autoptr(QcJob) job = qc_job_open(suite, true, NULL);
    g_autoptr(QcResult) before = qc_job_run(job, NULL, &error);
    assert_no_error(error);
    assert_non_null(before);
    int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "\0\0\0\0", 4, 5000), 4);
    close(file);
    assert_null(qc_job_run(job, NULL, &error));
    assert_contains(error->message, "m.onnx was written to during the run");
}

static void the_library_hands_out_copies(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) weight = seeded(1);
    const char *path = save_aligned(weight);
    qcheck_graph *graph = qcheck_graph_load(path, NULL);
    assert_int_equal(truncate(path, 0), 0);
    assert_memory_equal(qcheck_graph_describe(graph, qcheck_graph_find(graph, "w"))->constant->data,
                        weight->data, qc_tensor_bytes(weight));
    qcheck_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_view_outlives_its_graph_and_its_file),
        cmocka_unit_test(external_data_is_mapped_where_it_is_aligned),
        cmocka_unit_test(a_run_refuses_a_file_that_was_written_to),
        cmocka_unit_test(the_library_hands_out_copies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
