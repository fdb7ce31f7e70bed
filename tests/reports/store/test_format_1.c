/* format-1/ holds two suites and their runs as qcheck 0.1.0 stored them, with the paths in `settings` made
 * relative. Every later release must open them whole, so they are never made anew: a new format gets a new
 * folder. `run/` comes from device.yaml, and pipeline.json from pipeline.yaml. */
#include <math.h>
#include <unistd.h>

#include "reports/store/hdf5_file.h"
#include "reports/store/log_reader.h"
#include "reports/store/result_json.h"
#include "tests/support/command.h"
#include "tests/support/sample_run.h"

#define FROZEN QCHECK_SOURCE_DIR "/tests/reports/store/format-1"

static int link_the_files(G_GNUC_UNUSED void **state) {
    g_autoptr(GDir) listing = g_dir_open(FROZEN, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(FROZEN, name, NULL);
        assert_int_equal(symlink(path, test_path(name)), 0);
    }
    sample_hide_gnuplot();
    return 0;
}

static QcResult *load(const char *name) {
    g_autoptr(GError) error = NULL;
    QcResult *result = qc_result_load(test_path(name), &error);
    assert_no_error(error);
    return result;
}

/* Objects may have gained fields. */
static void assert_kept(const char *key, json_t *then, const json_t *now) {
    const char *name = NULL;
    json_t *field = NULL;
    json_object_foreach(then, name, field) assert_kept(name, field, json_object_get(now, name));
    assert_int_equal(json_array_size(now), json_array_size(then));
    for (size_t i = 0; i < json_array_size(then); i++)
        assert_kept(key, json_array_get(then, i), json_array_get(now, i));
    if (json_is_real(then) && json_is_real(now))
        assert_near(json_real_value(now), json_real_value(then), 1e-9 * fabs(json_real_value(then)));
    else if (!json_is_object(then) && !json_is_array(then) && !json_equal(then, now))
        fail_msg("`%s` was lost or changed", key);
}

static void every_field_of_a_result_is_read(G_GNUC_UNUSED void **state) {
    const char *names[] = {"run/result.json", "pipeline.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autoptr(QcResult) result = load(names[i]);
        g_autofree char *text = qc_result_to_json(result);
        g_autoptr(json_t) then = json_load_file(test_path(names[i]), 0, NULL),
                          now = json_loads(text, 0, NULL);
        assert_int_equal(json_object_del(then, "format"), 0);
        assert_kept(names[i], then, now);
    }
}

/* Gives how many datasets it read: the run's one batch, and its sums by channel. */
static int check_run(QcLog *log, const char *tensor, const char *run, const QcErrorStats *stats) {
    g_autoptr(GArray) batches = qc_log_batches(log, tensor, run);
    assert_int_equal(batches->len, stats->batches);
    if (batches->len == 0)
        return 0;
    QcQparams qparams = QC_UNQUANTIZED;
    g_autoptr(QcTensor) reference = qc_log_read(log, tensor, "float", 0, NULL, NULL);
    g_autoptr(QcTensor) other = qc_log_read(log, tensor, run, 0, &qparams, NULL);
    double noise = 0, by_channel = 0;
    for (size_t i = 0; i < reference->count; i++)
        noise += pow(
            (qc_tensor_get(other, i) - qparams.zero_point) * qparams.scale - qc_tensor_get(reference, i), 2);
    for (int64_t c = 0; c < stats->channels; c++)
        by_channel += stats->channel_noise[c];
    assert_near(noise, stats->noise, 1e-4 * noise);
    assert_near(by_channel, stats->noise, 1e-9 * noise);
    return 2;
}

static herr_t count_dataset(hid_t file, const char *name, G_GNUC_UNUSED const H5L_info_t *info, void *count) {
    g_auto(QcHandle) object = H5Oopen(file, name, H5P_DEFAULT);
    *(int *)count += H5Iget_type(object) == H5I_DATASET;
    return 0;
}

static void every_dataset_of_the_log_is_read(G_GNUC_UNUSED void **state) {
    g_autoptr(QcResult) result = load("run");
    g_autoptr(QcLog) log = qc_log_open(test_path("run"), result, NULL);
    assert_non_null(log);
    const QcInputResult *input = result->inputs->pdata[0];
    g_autoptr(QcTensor) fed = qc_log_read(log, "image", NULL, 0, NULL, NULL);
    assert_near(qc_tensor_max_abs(fed), fmax(-input->range.min, input->range.max), 1e-9);
    assert_true(qc_shape_equal(input->picture->shape, QC_SHAPE(4, 4, 3)));
    int read = 2, stored = 0;
    for (guint row = 0; row < result->nodes->len; row++) {
        const QcNodeResult *node = result->nodes->pdata[row];
        double binned = 0;
        for (int bin = 0; bin < QC_HISTOGRAM_BINS; bin++)
            binned += node->range.histogram[bin];
        assert_near(binned, node->range.count, 1e-6);
        read += 2 + check_run(log, node->tensor, "quantized", &node->cumulative) +
                check_run(log, node->tensor, "shadow", &node->shadow) +
                check_run(log, node->tensor, "recorded", &node->recorded);
    }
    g_auto(QcHandle) file = qc_hdf5_open_file(test_path("run/activations.h5"));
    assert_true(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, count_dataset, &stored) >= 0);
    assert_int_equal(read + 1, stored); /* /summary repeats result.json, for other programs */
}

static void every_command_takes_the_run(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "FAIL device: 3 of 3 nodes checked, 2 quantized; 1 error", "show run");
    assert_qcheck(0, "worst of 4 channels, recorded run", "show run /head/scores");
    assert_qcheck(0, "REPRODUCED  bias-mismatch at 'relu'", "repro run --out case");
    assert_qcheck(0, "REPRODUCED  bias-mismatch at 'relu'", "repro pipeline.json --out case");
}

/* The diff holds the seeded inputs and weights to the logged ones, too. */
static void the_suites_give_the_same_runs(G_GNUC_UNUSED void **state) {
    assert_qcheck(0, "1 expected finding", "run pipeline.yaml --baseline pipeline.json --out again");
    assert_qcheck(0, "SAME", "diff pipeline.json again");
    assert_qcheck(1, "error[bias-mismatch]", "run device.yaml --baseline run --out again");
    assert_qcheck(0, "SAME", "diff run again");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_of_a_result_is_read),
        cmocka_unit_test(every_dataset_of_the_log_is_read),
        cmocka_unit_test(every_command_takes_the_run),
        cmocka_unit_test(the_suites_give_the_same_runs),
    };
    return cmocka_run_group_tests(tests, link_the_files, NULL);
}
