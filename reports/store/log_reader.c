#include "reports/store/log_reader.h"

#include <inttypes.h>
#include <math.h>

#include "reports/store/log_writer.h"
#include "reports/store/staging.h"

struct QcLog {
    char *path;
    hid_t file;
};

static bool check_log(const QcLog *log, const QcResult *result, GError **error) {
    double format = qc_hdf5_get_real(log->file, "format", NAN);
    g_autofree char *run_id = qc_hdf5_get_text(log->file, "run_id");
    if (format > QC_RESULT_FORMAT)
        return qc_unsupported(error, "%s has format %g, and this qcheck reads format %d; update qcheck",
                              log->path, format, QC_RESULT_FORMAT);
    if (format != QC_RESULT_FORMAT)
        return qc_fail(error, "%s is damaged, or no log of qcheck's; repeat the run", log->path);
    if (result && g_strcmp0(run_id, result->run_id) != 0)
        return qc_fail(error, "%s belongs to another run", log->path);
    return true;
}

QcLog *qc_log_open(const char *run, const QcResult *result, GError **error) {
    g_autofree char *folder = g_file_test(run, G_FILE_TEST_IS_DIR) ? g_strdup(run) : g_path_get_dirname(run);
    g_autoptr(QcLog) log = g_new(QcLog, 1);
    log->path = qc_staging_find(folder, "activations.h5");
    log->file = qc_hdf5_open_file(log->path);
    if (!g_file_test(log->path, G_FILE_TEST_EXISTS)) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_NOENT, "%s is missing; give a run's whole folder",
                    log->path);
        return NULL;
    }
    return check_log(log, result, error) ? g_steal_pointer(&log) : NULL;
}

void qc_log_free(QcLog *log) {
    if (!log)
        return;
    qc_hdf5_close(&log->file);
    g_free(log->path);
    g_free(log);
}

static char *place_of(const char *section, const char *tensor, const char *below) {
    g_autofree char *link = qc_log_link(tensor);
    return g_strjoin("/", "", section, link, below, NULL);
}

static herr_t collect_batch(G_GNUC_UNUSED hid_t group, const char *link, G_GNUC_UNUSED const H5L_info_t *info,
                            void *batches) {
    gint64 batch = 0;
    if (g_ascii_string_to_signed(link, 10, 0, INT64_MAX, &batch, NULL))
        g_array_append_val(batches, batch);
    return 0;
}

static int compare_batches(const void *first, const void *second) {
    int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

GArray *qc_log_batches(QcLog *log, const char *tensor, const char *run) {
    g_autofree char *place = place_of(run ? "nodes" : "inputs", tensor, run);
    GArray *batches = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_auto(QcHandle) group = H5Gopen2(log->file, place, H5P_DEFAULT);
    H5Literate(group, H5_INDEX_NAME, H5_ITER_INC, NULL, collect_batch, batches);
    g_array_sort(batches, compare_batches);
    return batches;
}

static QcTensor *read_at(const QcLog *log, const char *place, QcQparams *qparams, GError **error) {
    g_auto(QcHandle) dataset = H5Dopen2(log->file, place, H5P_DEFAULT);
    QcTensor *tensor = qc_hdf5_read_tensor(dataset, error);
    if (!tensor) {
        g_prefix_error(error, "%s: %s: ", log->path, place);
    } else if (qparams) {
        double zero = qc_hdf5_get_real(dataset, "zero_point", 0);
        *qparams =
            (QcQparams){qc_dtype_is_float(tensor->dtype) ? QC_UNDEFINED : tensor->dtype,
                        qc_hdf5_get_real(dataset, "scale", 1), fabs(zero) <= INT32_MAX ? (int32_t)zero : 0};
    }
    return tensor;
}

QcTensor *qc_log_read(QcLog *log, const char *tensor, const char *run, int64_t batch, QcQparams *qparams,
                      GError **error) {
    g_autofree char *group = place_of(run ? "nodes" : "inputs", tensor, run);
    g_autofree char *place = g_strdup_printf("%s/%" PRId64, group, batch);
    return read_at(log, place, qparams, error);
}

static void complete_channels(hid_t group, const char *link, QcErrorStats *stats) {
    g_auto(QcHandle) dataset = H5Dopen2(group, link, H5P_DEFAULT);
    g_autoptr(QcTensor) sums = dataset >= 0 ? qc_hdf5_read_tensor(dataset, NULL) : NULL;
    if (!sums || sums->dtype != QC_F64 || sums->shape.rank != 2 || sums->shape.dims[0] != QC_CHANNEL_SUMS ||
        sums->count == 0)
        return;
    qc_error_stats_set_channels(stats, sums->shape.dims[1]);
    qc_tensor_read(sums, 0, sums->count, stats->channel_signal);
}

static void complete_histogram(hid_t group, QcRangeStats *range) {
    g_auto(QcHandle) dataset = H5Dopen2(group, "histogram", H5P_DEFAULT);
    g_autoptr(QcTensor) counts = dataset >= 0 ? qc_hdf5_read_tensor(dataset, NULL) : NULL;
    if (!counts || counts->count != QC_HISTOGRAM_BINS)
        return;
    qc_tensor_read(counts, 0, counts->count, range->histogram);
    range->histogram_low = qc_hdf5_get_real(dataset, "low", 0);
    range->histogram_high = qc_hdf5_get_real(dataset, "high", 0);
}

void qc_log_complete(QcLog *log, QcResult *result) {
    for (guint i = 0; i < result->nodes->len; i++) {
        QcNodeResult *node = result->nodes->pdata[i];
        g_autofree char *place = place_of("nodes", node->tensor, NULL);
        g_auto(QcHandle) group = H5Gopen2(log->file, place, H5P_DEFAULT);
        complete_channels(group, "cumulative_channels", &node->cumulative);
        complete_channels(group, "shadow_channels", &node->shadow);
        complete_channels(group, "recorded_channels", &node->recorded);
        complete_histogram(group, &node->range);
    }
    for (guint i = 0; i < result->inputs->len; i++) {
        QcInputResult *input = result->inputs->pdata[i];
        g_autofree char *place = place_of("pictures", input->tensor, NULL);
        if (!input->picture)
            input->picture = read_at(log, place, NULL, NULL);
    }
}
