#include "harness/subject/job/job.h"

#include "harness/subject/job/ends.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "reports/render/terminal.h"

/* Enough to keep the kernels busy, and few enough for a batch's activations to stay in memory. */
enum { BATCH_ELEMENTS = 200000, MAX_BATCH = 16 };

static bool open_data(QcJob *job, bool calibrates, GError **error) {
    const QcSuite *suite = job->suite;
    if (!job->inputs && suite->inputs &&
        !(job->inputs = qc_dataset_open(suite->inputs, job->model, suite->preprocess, error)))
        return false;
    if (!job->calibration && suite->calibration && (calibrates || !job->inputs) &&
        !(job->calibration = qc_dataset_open(suite->calibration, job->model, suite->preprocess, error)))
        return false;
    if (!job->inputs)
        job->inputs = g_steal_pointer(&job->calibration);
    return true;
}

static bool fail_without_data(const QcSuite *suite, GError **error) {
    return qc_fail(error, "%s: there is no data to run on; pass --inputs DATA, or set `inputs` in the suite",
                   suite->model ? suite->model : suite->name);
}

bool qc_job_open_inputs(QcJob *job, GError **error) {
    return open_data(job, false, error) && (job->inputs || fail_without_data(job->suite, error));
}

/* A candidate may leave its parameters to the suite's `weights`, as the model does. */
static bool share_weights(const QcGraph *model, QcGraph *candidate) {
    int declared = candidate->n_inputs;
    for (int i = declared - 1; i >= 0; i--) { /* an input that gets a value leaves the list */
        const QcValue *input = candidate->values[candidate->inputs[i]];
        int twin = qc_graph_find_value(model, input->name);
        const QcTensor *weight = twin == QC_NONE ? NULL : qc_graph_constant(model, twin);
        if (weight && weight->dtype == input->dtype && qc_shape_equal(weight->shape, input->shape))
            qc_graph_set_constant(candidate, candidate->inputs[i], qc_tensor_ref(weight));
    }
    return candidate->n_inputs < declared;
}

static bool load_candidate(QcJob *job, GError **error) {
    g_autoptr(GError) problem = NULL;
    bool invalid = false;
    job->candidate =
        qc_onnx_load_suspect(job->suite->candidate, qc_suite_conditions(job->suite), &invalid, &problem);
    if (invalid)
        job->candidate_flaw = g_strdup(problem->message);
    else if (problem)
        g_propagate_error(error, g_steal_pointer(&problem));
    job->shares_weights =
        job->candidate && qc_suite_gives_weights(job->suite) && share_weights(job->model, job->candidate);
    return job->candidate || invalid;
}

bool qc_job_open_candidate(QcJob *job, GError **error) {
    if (job->suite->candidate && !load_candidate(job, error))
        return false;
    job->fixed_sizes = job->candidate ? qc_take_fixed_sizes(job->model, job->candidate) : NULL;
    if (!job->fixed_sizes)
        return true;
    g_autoptr(QcGraph) open = job->model;
    job->model = qc_graph_fold(open, error);
    return job->model || qc_job_explain_sizes(job, error);
}

bool qc_job_explain_sizes(const QcJob *job, GError **error) {
    if (job->fixed_sizes)
        g_prefix_error(error, "%s: ", job->fixed_sizes);
    return false;
}

bool qc_job_open_rest(QcJob *job, bool need_inputs, GError **error) {
    const QcSuite *suite = job->suite;
    if ((suite->recorded &&
         !(job->recording = qc_recording_open(suite->recorded, job->model, job->candidate, error))) ||
        (suite->expected && !(job->expected = qc_recording_open(suite->expected, job->model, NULL, error))))
        return false;
    if (!open_data(job, !job->candidate && !job->recording, error))
        return qc_job_explain_sizes(job, error);
    if (!job->inputs)
        return !need_inputs || fail_without_data(suite, error);
    QcBatch first;
    if (qc_dataset_read(job->inputs, 0, 1, &first, NULL)) { /* or else the run says why not */
        job->workload = qc_workload_of(job->model, &first);
        qc_frame_free(first.inputs);
    }
    return qc_dataset_labels(job->inputs, suite->labels, suite->classes, &job->labels, error);
}

QcJob *qc_job_open(const QcSuite *suite, bool need_inputs, GError **error) {
    g_autoptr(QcJob) job = g_new0(QcJob, 1);
    job->suite = suite;
    qc_progress_show("loading", 0, 2);
    job->model = qc_suite_load_model(suite, error);
    qc_progress_show("loading", 1, 2);
    bool opened =
        job->model && qc_job_open_candidate(job, error) && qc_job_open_rest(job, need_inputs, error);
    qc_progress_show("loading", 2, 2);
    return opened ? g_steal_pointer(&job) : NULL;
}

bool qc_job_check_files(const QcJob *job, GError **error) {
    const QcGraph *graphs[] = {job->model, job->candidate, NULL};
    for (const QcGraph **graph = graphs; *graph; graph++)
        for (int id = 0; id < (*graph)->n_values; id++)
            if (!qc_tensor_check_file((*graph)->values[id]->constant, error))
                return false;
    return true;
}

void qc_job_free(QcJob *job) {
    if (!job)
        return;
    g_clear_pointer(&job->inputs, qc_dataset_free);
    g_clear_pointer(&job->calibration, qc_dataset_free);
    qc_recording_free(job->recording);
    qc_recording_free(job->expected);
    qc_tensor_unref(job->labels);
    qc_graph_free(job->candidate);
    g_free(job->candidate_flaw);
    g_free(job->fixed_sizes);
    g_free(job->workload.elements);
    qc_graph_free(job->model);
    g_free(job);
}

void qc_job_add_data_notes(const QcJob *job, GPtrArray *notes) {
    const QcDataset *datasets[] = {job->inputs, job->calibration};
    if (job->fixed_sizes && !g_ptr_array_find_with_equal_func(notes, job->fixed_sizes, g_str_equal, NULL))
        g_ptr_array_add(notes, g_strdup(job->fixed_sizes));
    for (size_t d = 0; d < G_N_ELEMENTS(datasets); d++) {
        const GPtrArray *own = datasets[d] ? qc_dataset_notes(datasets[d]) : NULL;
        for (guint i = 0; own && i < own->len; i++)
            if (!g_ptr_array_find_with_equal_func(notes, own->pdata[i], g_str_equal, NULL))
                g_ptr_array_add(notes, g_strdup(own->pdata[i]));
    }
}

bool qc_batch_size(QcDataset *dataset, int64_t *samples, GError **error) {
    QcBatch batch;
    if (!qc_dataset_read(dataset, 0, 1, &batch, error))
        return false;
    size_t elements = 1;
    for (int i = 0; i < batch.inputs->count; i++)
        elements += batch.inputs->at[i]->count / MAX(batch.rows, 1);
    qc_frame_free(batch.inputs);
    *samples = CLAMP((int64_t)(BATCH_ELEMENTS / elements), 1, MAX_BATCH);
    return true;
}
