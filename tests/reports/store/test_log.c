/* What a run stores comes back: tensors from the log, figures from result.json, and dumps. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "harness/run.h"
#include "reference/tensor/random.h"
#include "reports/store/dump.h"
#include "reports/store/hdf5_file.h"
#include "reports/store/log_reader.h"
#include "reports/store/result_json.h"
#include "tests/support/sample_run.h"
#include "tests/support/testing.h"

static QcTensor *sparse_tensor(QcDtype dtype, QcShape shape) {
    QcRandom random = qc_random_new(dtype, "sparse");
    QcTensor *tensor = qc_tensor_zeros(dtype, shape);
    for (size_t i = 0; i < tensor->count; i += 1 + qc_random_int(&random, 0, 40))
        qc_tensor_set(tensor, i, (double)qc_random_int(&random, 1, 100));
    return tensor;
}

static void every_name_dtype_and_shape_comes_back(G_GNUC_UNUSED void **state) {
    const struct {
        const char *name;
        QcDtype dtype;
        QcShape shape;
    } cases[] = {
        {"x", QC_U8, QC_SHAPE(2, 7, 199, 201)},
        {"x/y", QC_F32, QC_SHAPE(3, 2, 70001)},
        {"/x", QC_I8, QC_SHAPE(300007)},
        {"%2Fx", QC_F16, QC_SHAPE(5, 3)},
        {".", QC_BOOL, QC_SHAPE(4)},
        {"", QC_I64, QC_SCALAR},
        {"..", QC_F64, QC_SHAPE(0, 3)},
        {HOSTILE_NAME, QC_U16, QC_SHAPE(1, 9000)},
    };
    g_autoptr(QcRunFolder) folder = qc_run_folder_open(test_path("shapes"), NULL);
    g_autoptr(QcResult) result = qc_result_new("shapes");
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcTensor) tensor = sparse_tensor(cases[i].dtype, cases[i].shape);
        for (int batch = 10; batch > 0; batch -= 8)
            assert_true(qc_run_folder_log(folder, cases[i].name, "shadow", batch, tensor,
                                          (QcQparams){cases[i].dtype, 0.1F, 3}, NULL));
        qc_result_add_node(result, cases[i].name);
    }
    assert_true(qc_run_folder_commit(folder, result, NULL));

    g_autoptr(QcLog) log = qc_log_open(test_path("shapes"), result, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        QcQparams qparams = QC_UNQUANTIZED;
        g_autoptr(QcTensor) expected = sparse_tensor(cases[i].dtype, cases[i].shape);
        g_autoptr(QcTensor) stored = qc_log_read(log, cases[i].name, "shadow", 10, &qparams, NULL);
        assert_true(stored && qc_tensor_equal(stored, expected));
        assert_true(qparams.scale == 0.1F && qparams.zero_point == 3);
    }
    g_autoptr(GArray) batches = qc_log_batches(log, "x", "shadow");
    assert_int_equal(batches->len, 2);
    assert_memory_equal(batches->data, ((int64_t[]){2, 10}), sizeof(int64_t[2]));
    g_autoptr(GError) error = NULL;
    assert_null(qc_log_read(log, "x", "float", 0, NULL, &error));
    assert_contains(error->message, "/nodes/x/float/0");

    g_auto(QcHandle) file = qc_hdf5_open_file(test_path("shapes/activations.h5"));
    const char *links[] = {"/nodes/%2Fx", "/nodes/%252Fx", "/nodes/%2E", "/nodes/%", "/nodes/.."};
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        assert_true(H5Lexists(file, links[i], H5P_DEFAULT) > 0);
    g_auto(QcHandle) dataset = H5Dopen2(file, "/nodes/x%2Fy/shadow/2", H5P_DEFAULT);
    assert_in_range(H5Dget_storage_size(dataset), 1, 3 * 2 * 70001);
}

static void result_json_alone_gives_every_figure_back(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = sample_result((SampleOptions){.name = HOSTILE_NAME}, NULL);
    QcFinding *finding = sample_finding(result, "bias-mismatch", QC_SEVERITY_WARNING, HOSTILE_NAME);
    qc_finding_detail(finding, "off by %d", 3);
    qc_finding_figure(finding, "channel", 17);
    qc_finding_figure(finding, "undefined", NAN);
    result->verdict = QC_VERDICT_INCONCLUSIVE;
    result->verdict_reason = g_strdup("the outputs are constant");
    result->agreement = 97.5;
    g_autofree char *written = qc_result_to_json(result);
    assert_contains(written, "\"evidence\": {\"channel\": 17, \"undefined\": null}");

    g_autoptr(GError) error = NULL;
    g_autoptr(QcResult) loaded = qc_result_load(test_write("alone/baseline.json", written), &error);
    assert_no_error(error);
    assert_int_equal(loaded->verdict, QC_VERDICT_INCONCLUSIVE);
    assert_near(loaded->agreement, 97.5, 0);
    assert_near(loaded->float_top1, NAN, 0);
    assert_string_equal(((QcFinding *)loaded->findings->pdata[0])->details->pdata[0], "off by 3");
    g_autoptr(GHashTable) index = qc_result_index(loaded);
    const QcNodeResult *before = result->nodes->pdata[2], *after = qc_result_lookup(index, HOSTILE_NAME);
    assert_true(qc_qparams_equal(before->qparams, after->qparams) &&
                qc_shape_equal(before->shape, after->shape));
    double (*figures[])(const QcErrorStats *) = {qc_error_stats_sqnr_db, qc_error_stats_cosine,
                                                 qc_error_stats_max_abs, qc_error_stats_mean_removed_sqnr_db};
    for (size_t i = 0; i < G_N_ELEMENTS(figures); i++)
        assert_near(figures[i](&after->shadow), figures[i](&before->shadow), 1e-9);
    assert_int_equal(qc_error_stats_worst_channel(&after->shadow, NULL),
                     qc_error_stats_worst_channel(&before->shadow, NULL));
    assert_memory_equal(&after->loss, &before->loss, sizeof after->loss);
    assert_int_equal(after->recorded.batches, 0);
}

static void the_log_adds_channels_unless_it_is_another_runs(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) expected = sample_result((SampleOptions){0}, NULL);
    g_autoptr(QcResult) loaded = qc_result_load(sample_store("whole", (SampleOptions){0}), NULL);
    const QcNodeResult *before = expected->nodes->pdata[1], *after = loaded->nodes->pdata[1];
    assert_memory_equal(after->shadow.channel_signal, before->shadow.channel_signal,
                        sizeof(double[QC_CHANNEL_SUMS * SAMPLE_CHANNELS]));
    assert_memory_equal(after->range.histogram, before->range.histogram, sizeof after->range.histogram);
    assert_non_null(((QcInputResult *)loaded->inputs->pdata[0])->picture);

    sample_store("other", (SampleOptions){0});
    assert_int_equal(rename(test_path("other/activations.h5"), test_path("whole/activations.h5")), 0);
    g_autoptr(QcResult) mixed = qc_result_load(test_path("whole"), NULL);
    assert_int_equal(((QcNodeResult *)mixed->nodes->pdata[1])->shadow.channels, 0);
    assert_contains(mixed->notes->pdata[mixed->notes->len - 1], "belongs to another run");
}

static void bad_results_are_refused_with_the_reason(G_GNUC_UNUSED void **state) {
    const char *cases[][2] = {
        {"{\"format\": 2}", "format 2, and this qcheck reads format 1; update qcheck"},
        {"{\"format\": 1, \"verd", "line 1"},
        {"[]", "no `format`"},
        {"{\"format\": 1, \"verdict\": \"fine\"}", "`verdict`"},
        {"{\"format\": 1, \"verdict\": \"pass\", \"findings\": []}", "`nodes` is missing"},
        {"{\"format\": 1, \"verdict\": \"pass\", \"findings\": [], \"nodes\": [7]}",
         "nodes[0] has no `tensor`"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GError) error = NULL;
        assert_null(qc_result_load(test_write("bad/result.json", cases[i][0]), &error));
        assert_contains(error->message, "bad/result.json: ");
        assert_contains(error->message, cases[i][1]);
    }
}

static void append(QcDump *dump, const char *name, QcShape shape, const double *values) {
    g_autoptr(QcTensor) tensor = qc_tensor_from(QC_F32, shape, values);
    assert_true(qc_dump_append(dump, name, tensor, NULL));
}

static void assert_stored(hid_t file, const char *place, QcShape shape, const double *values) {
    g_auto(QcHandle) dataset = H5Dopen2(file, place, H5P_DEFAULT);
    g_autoptr(QcTensor) stored = qc_hdf5_read_tensor(dataset, NULL);
    g_autoptr(QcTensor) expected = qc_tensor_from(QC_F32, shape, values);
    assert_non_null(stored);
    assert_tensors_near(stored, expected, 0);
}

static void a_dump_joins_batches_that_fit_together(G_GNUC_UNUSED void **state) {
    const double values[] = {1, 2, 3, 4, 5, 6};
    const char *path = test_path("dump/out.h5");
    g_autoptr(QcDump) dump = qc_dump_open(path, NULL);
    for (int i = 0; i < 2; i++) {
        append(dump, "/a", QC_SHAPE(2 - i, 2), values + 4 * i);
        append(dump, "scalars", QC_SCALAR, values + i);
        append(dump, "ragged", QC_SHAPE(1, 2), values + i);
        append(dump, "empty", QC_SHAPE(2, 0), values);
    }
    append(dump, "ragged", QC_SHAPE(1, 3), values);
    append(dump, "scalar", QC_SCALAR, values + 5);
    assert_int_not_equal(access(path, F_OK), 0);
    assert_true(qc_dump_commit(dump, NULL));

    g_auto(QcHandle) file = qc_hdf5_open_file(path);
    assert_stored(file, "%2Fa", QC_SHAPE(3, 2), values);
    assert_stored(file, "scalars", QC_SHAPE(2), values);
    assert_stored(file, "scalar", QC_SCALAR, values + 5);
    assert_stored(file, "empty", QC_SHAPE(4, 0), values);
    assert_stored(file, "ragged/1", QC_SHAPE(1, 2), values + 1);
    assert_stored(file, "ragged/2", QC_SHAPE(1, 3), values);
}

static void a_dump_replaces_only_a_dump_and_only_when_whole(G_GNUC_UNUSED void **state) {
    g_autoptr(GError) error = NULL;
    assert_null(qc_dump_open(test_write("mine.h5", "my data"), &error));
    assert_contains(error->message, "mine.h5 is in the way");

    const char *path = test_path("twice.h5");
    for (int round = 1; round <= 3; round++) {
        g_autoptr(QcDump) dump = qc_dump_open(path, NULL);
        assert_null(qc_dump_open(path, NULL));
        append(dump, "x", QC_SHAPE(1), (double[]){round});
        assert_true(round == 3 || qc_dump_commit(dump, NULL));
    }
    g_auto(QcHandle) file = qc_hdf5_open_file(path);
    assert_stored(file, "x", QC_SHAPE(1), (double[]){2});
    assert_int_not_equal(access(test_path(".twice.h5.qcheck-partial"), F_OK), 0);
}

int main(void) {
    sample_hide_gnuplot();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_name_dtype_and_shape_comes_back),
        cmocka_unit_test(result_json_alone_gives_every_figure_back),
        cmocka_unit_test(the_log_adds_channels_unless_it_is_another_runs),
        cmocka_unit_test(bad_results_are_refused_with_the_reason),
        cmocka_unit_test(a_dump_joins_batches_that_fit_together),
        cmocka_unit_test(a_dump_replaces_only_a_dump_and_only_when_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
