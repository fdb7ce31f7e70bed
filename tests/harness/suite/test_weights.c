/* Weights from a file, and from a URL. A script stands in for curl, so nothing is fetched. */
#include <signal.h>
#include <sys/stat.h>

#include "harness/data/files.h"
#include "harness/suite/weights.h"
#include "tests/support/command.h"
#include "tests/support/data_files.h"

#define URL "https://example.invalid/weights.npz"
#define MODEL "g (float[N,2] x, float[2,2] w, float[2] b) => (y) { y = Gemm(x, w, b) }"

static const char *write_weights(const char *name, const char *weight_name, QcShape weight_shape) {
    g_autoptr(QcTensor) w = test_counting(weight_shape), b = test_counting(QC_SHAPE(2));
    return test_write_npz(name, TEST_ARRAYS({"b", b}, {weight_name, w, QC_F16}, {"steps", b}), true);
}

static QcGraph *load_with(const char *weights, GError **error) {
    g_autoptr(QcSuite) suite = qc_suite_open(test_write("model.onnxtxt", MODEL), NULL);
    assert_true(qc_suite_override(suite, "weights", weights, NULL));
    return qc_suite_load_model(suite, error);
}

static void assert_loads(const char *weights) {
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) graph = load_with(weights, &error);
    g_autoptr(QcTensor) expected = test_counting(QC_SHAPE(2, 2));
    assert_no_error(error);
    assert_int_equal(graph->n_inputs, 1);
    assert_true(qc_tensor_equal(qc_graph_constant(graph, qc_graph_find_value(graph, "w")), expected));
}

static const char *refusal_of(const char *weights) {
    g_autoptr(GError) error = NULL;
    assert_null(load_with(weights, &error));
    return g_intern_string(error->message);
}

static void a_file_binds_by_name(G_GNUC_UNUSED void **state) {
    assert_loads(write_weights("w.npz", "w", QC_SHAPE(2, 2)));
    assert_contains(refusal_of(write_weights("w.npz", "module.w", QC_SHAPE(2, 2))),
                    "it has 'module.w', so take the prefix off");
    assert_contains(refusal_of(write_weights("w.npz", "w", QC_SHAPE(4))),
                    "w (float16 [4], not float32 [2,2])");
}

/* The script has the served file in $served, and the one that it should write in $out. */
static void fake_curl(const char *script) {
    g_autofree char *text = g_strdup_printf("#!/bin/sh\nPATH=/usr/bin:/bin served='%s'\nwhile [ \"$1\" != "
                                            "--output ]; do shift; done\nout=$2\n%s\n",
                                            test_path("served.npz"), script);
    assert_int_equal(chmod(test_write("bin/curl", text), 0755), 0);
}

typedef struct {
    const char *spec, *cached, *cache;
} Download;

/* Starts with an empty cache, and with no curl to be found but the script. */
static Download prepare_download(const char *cache) {
    g_autofree char *bytes = NULL;
    gsize size = 0;
    assert_true(g_file_get_contents(write_weights("served.npz", "w", QC_SHAPE(2, 2)), &bytes, &size, NULL));
    g_autofree char *sha256 = g_compute_checksum_for_data(G_CHECKSUM_SHA256, (const guchar *)bytes, size);
    g_autofree char *spec = g_strdup_printf("{url: '" URL "', sha256: %s}", sha256);
    g_autofree char *folder = g_build_filename(test_path(cache), "qcheck", NULL);
    g_autofree char *cached = g_build_filename(folder, sha256, NULL);
    g_setenv("PATH", test_path("bin"), TRUE);
    g_setenv("XDG_CACHE_HOME", test_path(cache), TRUE);
    return (Download){g_intern_string(spec), g_intern_string(cached), g_intern_string(folder)};
}

static void a_download_is_kept_and_checked_on_every_use(G_GNUC_UNUSED void **state) {
    Download download = prepare_download("kept");
    fake_curl("cp \"$served\" \"$out\"");
    assert_loads(download.spec);
    fake_curl("exit 7");
    assert_loads(download.spec);
    test_cut(download.cached, -1);
    assert_contains(refusal_of(download.spec), "the download failed");
    fake_curl("cp \"$served\" \"$out\"");
    assert_loads(download.spec);
}

static void a_cut_download_leaves_nothing(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"echo 'curl: (18) transfer closed' >&2; exit 18",
         URL ": the download failed (curl: (18) transfer closed)"},
        {"exit 0", "what arrived has the sha256"},
        {"kill -KILL $$", "the download failed (curl was stopped by a signal)"},
    };
    Download download = prepare_download("cut");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *script = g_strconcat("head -c 100 \"$served\" >\"$out\"; ", cases[i][0], NULL);
        fake_curl(script);
        assert_contains(refusal_of(download.spec), cases[i][1]);
        g_auto(GStrv) left = qc_folder_names(download.cache, NULL);
        assert_null(left[0]);
    }
    g_setenv("PATH", test_path("nowhere"), TRUE);
    assert_contains(refusal_of(download.spec), "install curl");
}

static void a_run_killed_while_fetching_leaves_nothing_that_looks_whole(G_GNUC_UNUSED void **state) {
    Download download = prepare_download("killed");
    test_write("model.onnxtxt", MODEL);
    fake_curl("head -c 100 \"$served\" >\"$out\"; kill -KILL $PPID");
    g_autoptr(TestRun) run =
        test_qcheck("graph model.onnxtxt --stage source --weights \"%s\"", download.spec);
    assert_exit(run, 128 + SIGKILL);
    g_auto(GStrv) left = qc_folder_names(download.cache, NULL);
    assert_int_equal(g_strv_length(left), 1);
    assert_contains(left[0], ".partial-");
    fake_curl("cp \"$served\" \"$out\"");
    assert_loads(download.spec);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_binds_by_name),
        cmocka_unit_test(a_download_is_kept_and_checked_on_every_use),
        cmocka_unit_test(a_cut_download_leaves_nothing),
        cmocka_unit_test(a_run_killed_while_fetching_leaves_nothing_that_looks_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
