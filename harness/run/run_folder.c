#include "harness/run/run_folder.h"

#include "reports/render/html.h"
#include "reports/render/junit.h"
#include "reports/store/log_writer.h"
#include "reports/store/result_json.h"
#include "reports/store/staging.h"

enum { GNUPLOT_MILLISECONDS = 10000 };

struct QcRunFolder {
    char *path;
    QcStaging *staging;
    hid_t log;
};

static GStrv file_names(void) {
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    const char *reports[] = {"result.json", "activations.h5", "junit.xml", "report.html"};
    for (size_t i = 0; i < G_N_ELEMENTS(reports); i++)
        g_strv_builder_add(names, reports[i]);
    for (int plot = 0; plot < QC_PLOT_COUNT; plot++) {
        g_autofree char *name = qc_plot_file(plot);
        g_strv_builder_add(names, name);
    }
    return g_strv_builder_end(names);
}

/* After a failure the log is closed, so that nothing can commit it. */
static bool check_logged(QcRunFolder *folder, bool written, GError **error) {
    if (written)
        return true;
    g_autofree char *path = g_build_filename(folder->path, "activations.h5", NULL);
    qc_hdf5_write_failed(error, path);
    qc_hdf5_close(&folder->log);
    return false;
}

QcRunFolder *qc_run_folder_open(const char *path, GError **error) {
    g_auto(GStrv) names = file_names();
    g_autoptr(QcRunFolder) folder = g_new(QcRunFolder, 1);
    QcFileSet files = {QC_RUN_FILES, (const char *const *)names};
    *folder = (QcRunFolder){g_strdup(path), qc_staging_open(path, files, error), H5I_INVALID_HID};
    if (!folder->staging)
        return NULL;
    folder->log = qc_hdf5_create(qc_staging_add(folder->staging, "activations.h5"), QC_HDF5_LOG);
    return check_logged(folder, folder->log >= 0, error) ? g_steal_pointer(&folder) : NULL;
}

const char *qc_run_folder_path(const QcRunFolder *folder) {
    return folder->path;
}

bool qc_run_folder_log(QcRunFolder *folder, const char *tensor, const char *run, int64_t batch,
                       const QcTensor *values, QcQparams qparams, GError **error) {
    return check_logged(folder, qc_log_write_batch(folder->log, tensor, run, batch, values, qparams), error);
}

bool qc_run_folder_log_input(QcRunFolder *folder, const char *tensor, int64_t batch, const QcTensor *values,
                             GError **error) {
    return check_logged(folder, qc_log_write_input(folder->log, tensor, batch, values), error);
}

typedef struct {
    QcResult *result;
    const char *path;
    QcPlots *plots; /* NULL if they could not be drawn */
    char *html, *json, *junit;
} Reports;

static void clear_reports(Reports *reports) {
    g_clear_pointer(&reports->plots, qc_plots_free);
    g_free(reports->html);
    g_free(reports->json);
    g_free(reports->junit);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Reports, clear_reports)

/* Runs beside the writing of the log, which does not read the notes. */
static void *render(void *data) {
    Reports *reports = data;
    QcResult *result = reports->result;
    g_autoptr(GError) problem = NULL;
    reports->plots = qc_plots_draw(result, GNUPLOT_MILLISECONDS, &problem);
    if (!reports->plots)
        g_ptr_array_add(result->notes, g_strconcat("the report has no plots: ", problem->message, NULL));
    reports->html = qc_html_report(result, reports->plots, reports->path);
    reports->json = qc_result_to_json(result);
    reports->junit = qc_junit_render(&(QcSuiteOutcome){result->suite, (char *)reports->path, result}, 1);
    return NULL;
}

static bool write_reports(QcStaging *staging, const Reports *reports, GError **error) {
    for (int plot = 0; reports->plots && plot < QC_PLOT_COUNT; plot++) {
        g_autofree char *name = qc_plot_file(plot);
        if (reports->plots->svg[plot] && !qc_staging_write(staging, name, reports->plots->svg[plot], error))
            return false;
    }
    return qc_staging_write(staging, "report.html", reports->html, error) &&
           qc_staging_write(staging, "result.json", reports->json, error) &&
           qc_staging_write(staging, "junit.xml", reports->junit, error);
}

bool qc_run_folder_commit(QcRunFolder *folder, QcResult *result, GError **error) {
    g_free(result->run_id);
    result->run_id = g_uuid_string_random();
    g_auto(Reports) reports = {result, folder->path};
    GThread *rendering = g_thread_new("reports", render, &reports);
    bool logged =
        check_logged(folder, qc_log_write_result(folder->log, result) && qc_hdf5_close(&folder->log), error);
    g_thread_join(rendering);
    if (!logged || !write_reports(folder->staging, &reports, error) ||
        !qc_staging_commit(folder->staging, error))
        return false;
    g_autofree char *earlier = g_build_filename(folder->path, QC_SET_ASIDE, NULL);
    qc_remove_tree(earlier);
    return true;
}

void qc_run_folder_free(QcRunFolder *folder) {
    if (!folder)
        return;
    qc_hdf5_close(&folder->log);
    qc_staging_free(folder->staging);
    g_free(folder->path);
    g_free(folder);
}

static void commit_absence(QcStaging *staging, const QcSuiteOutcome *absent) {
    g_autofree char *junit = absent ? qc_junit_render(absent, 1) : NULL;
    if (staging && (!junit || qc_staging_write(staging, "junit.xml", junit, NULL)))
        qc_staging_commit(staging, NULL);
}

void qc_run_folder_mark_begun(const char *path, const char *suite) {
    g_autofree char *junit = g_build_filename(path, "junit.xml", NULL);
    QcFileSet files = {"junit", (const char *[]){"junit.xml", NULL}};
    g_autoptr(QcStaging) staging =
        g_file_test(junit, G_FILE_TEST_EXISTS) ? qc_staging_open(path, files, NULL) : NULL;
    commit_absence(
        staging,
        &(QcSuiteOutcome){(char *)suite,
                          .error = "the last run here did not finish; any other file is an earlier run's"});
}

void qc_run_folder_set_aside(const char *path, const QcSuiteOutcome *absent) {
    g_auto(GStrv) names = file_names();
    g_autoptr(QcStaging) staging =
        qc_staging_open(path, (QcFileSet){QC_RUN_FILES, (const char *const *)names}, NULL);
    for (GStrv name = names; staging && *name; name++)
        if (!g_str_equal(*name, "junit.xml"))
            qc_staging_set_aside(staging, *name);
    commit_absence(staging, absent);
}
