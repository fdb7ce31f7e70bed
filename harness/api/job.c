/* A caller's job: a suite, in which graphs and tensors in memory may stand in for files. */
#include "harness/api/batches.h"
#include "harness/api/graph.h"
#include "harness/data/files.h"
#include "harness/run.h"
#include "harness/run/evaluate.h"
#include "harness/subject.h"
#include "harness/suite/weights.h"
#include "reference/passes.h"

enum { CALIBRATION, INPUTS, RECORDED, ROLES };
static const char *const ROLE_KEYS[ROLES] = {"calibration", "inputs", "recorded"};

struct qcheck_job {
    QcSuite *suite;
    QcGraph *model, *candidate; /* these and the batches are NULL where the suite's keys hold */
    QcBatches *batches[ROLES];
    GPtrArray *traced_leaves, *notes;
    char *out, *baseline, *command;
};

static qcheck_job *new_job(QcSuite *suite) {
    qcheck_job *job = g_new0(qcheck_job, 1);
    job->suite = suite;
    job->traced_leaves = g_ptr_array_new_with_free_func(g_free);
    job->notes = g_ptr_array_new_with_free_func(g_free);
    return job;
}

static void declare_traced_leaves(qcheck_job *job) {
    guint count = job->suite->leaf ? g_strv_length(job->suite->leaf) : 0;
    for (guint i = 0; i < job->traced_leaves->len; i++) {
        const char *leaf = job->traced_leaves->pdata[i];
        if (count > 0 && g_strv_contains((const char *const *)job->suite->leaf, leaf))
            continue;
        job->suite->leaf = g_renew(char *, job->suite->leaf, count + 2);
        job->suite->leaf[count++] = g_strdup(leaf);
        job->suite->leaf[count] = NULL;
    }
}

qcheck_job *qcheck_job_new(const qcheck_graph *model, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    QcGraph *finished = qc_api_given(model, slot) ? qc_api_graph_finished(model, slot) : NULL;
    if (!finished)
        return NULL;
    qcheck_job *job = new_job(qc_suite_new(finished->name));
    job->model = finished;
    for (guint i = 0; i < model->leaves->len; i++)
        g_ptr_array_add(job->traced_leaves, g_strdup(model->leaves->pdata[i]));
    declare_traced_leaves(job);
    return job;
}

qcheck_job *qcheck_job_open(const char *path, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    QcSuite *suite = qc_api_given(path, slot) ? qc_suite_open(path, slot) : NULL;
    return suite ? new_job(suite) : NULL;
}

void qcheck_job_free(qcheck_job *job) {
    if (!job)
        return;
    for (int role = 0; role < ROLES; role++)
        qc_batches_free(job->batches[role]);
    qc_suite_free(job->suite);
    qc_graph_free(job->model);
    qc_graph_free(job->candidate);
    g_ptr_array_unref(job->traced_leaves);
    g_ptr_array_unref(job->notes);
    g_free(job->out);
    g_free(job->baseline);
    g_free(job->command);
    g_free(job);
}

QcSuite *qc_api_job_suite(const qcheck_job *job) {
    return job->suite;
}

static bool replace_text(char **text, const char *value) {
    g_free(*text);
    *text = g_strdup(value);
    return true;
}

void qc_api_job_set_command(qcheck_job *job, const char *command) {
    replace_text(&job->command, command);
}

static int role_of(const char *key) {
    for (int role = 0; role < ROLES; role++)
        if (g_str_equal(key, ROLE_KEYS[role]))
            return role;
    return QC_NONE;
}

bool qcheck_job_set(qcheck_job *job, const char *key, const char *value, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    if (!qc_api_given(job, slot) || !qc_api_given(key, slot))
        return false;
    if (g_str_equal(key, "out") || g_str_equal(key, "baseline"))
        return value && !*value ? qc_fail(slot, "--%s: the path is empty", key)
                                : replace_text(g_str_equal(key, "out") ? &job->out : &job->baseline, value);
    if (g_str_equal(key, "model"))
        return qc_fail(slot, "a job keeps its model; make another job");
    if (!qc_suite_override(job->suite, key, value, slot))
        return false;
    if (role_of(key) != QC_NONE)
        g_clear_pointer(&job->batches[role_of(key)], qc_batches_free);
    if (g_str_equal(key, "candidate"))
        g_clear_pointer(&job->candidate, qc_graph_free);
    if (g_str_equal(key, "leaf"))
        declare_traced_leaves(job);
    return true;
}

bool qcheck_job_add(qcheck_job *job, const char *key, const char *name, const qcheck_tensor *batch,
                    qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    if (!qc_api_given(job, slot) || !qc_api_given(key, slot) || !qc_api_given(name, slot) ||
        !qc_api_given(batch, slot))
        return false;
    int role = role_of(key);
    if (role == QC_NONE)
        return qc_fail(slot, "batches go to \"calibration\", \"inputs\" or \"recorded\", not to \"%s\"", key);
    const QcTensor *inside = qc_api_tensor_inside(batch, slot);
    if (!inside)
        return false;
    if (!job->batches[role]) {
        if (!qc_suite_override(job->suite, key, NULL, slot))
            return false;
        job->batches[role] = qc_batches_new();
    }
    return qc_batches_add(job->batches[role], name, inside, slot);
}

bool qcheck_job_set_candidate(qcheck_job *job, const qcheck_graph *candidate, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    if (!qc_api_given(job, slot) || !qc_api_given(candidate, slot))
        return false;
    g_autoptr(QcGraph) finished = qc_api_graph_finished(candidate, slot);
    if (!finished || !qcheck_job_set(job, "candidate", NULL, error))
        return false;
    job->candidate = g_steal_pointer(&finished);
    return true;
}

static QcGraph *load_model(const qcheck_job *job, GError **error) {
    if (!job->model)
        return qc_suite_load_model(job->suite, error);
    g_autoptr(QcGraph) copy = qc_graph_copy(job->model);
    return qc_weights_bind(copy, &job->suite->weights, error) ? qc_graph_fold(copy, error) : NULL;
}

static bool open_batches(const qcheck_job *job, QcJob *opened, GError **error) {
    QcBatches *const *batches = job->batches;
    if (batches[INPUTS] && !(opened->inputs = qc_batches_dataset(batches[INPUTS], opened->model, error)))
        return false;
    if (batches[CALIBRATION] &&
        !(opened->calibration = qc_batches_dataset(batches[CALIBRATION], opened->model, error)))
        return false;
    return !batches[RECORDED] || (opened->recording = qc_batches_recording(batches[RECORDED], error));
}

/* With its model and what lies in memory; the caller opens the files that it needs. */
static QcJob *open_job(qcheck_job *job, bool with_candidate, GError **error) {
    g_ptr_array_set_size(job->notes, 0);
    g_autoptr(QcJob) opened = g_new0(QcJob, 1);
    opened->suite = job->suite;
    opened->command = job->command;
    opened->candidate = job->candidate ? qc_graph_copy(job->candidate) : NULL;
    opened->model = load_model(job, error);
    bool ready = opened->model && (!with_candidate || qc_job_open_candidate(opened, error)) &&
                 (open_batches(job, opened, error) || qc_job_explain_sizes(opened, error));
    return ready ? g_steal_pointer(&opened) : NULL;
}

qcheck_graph *qcheck_job_graph(qcheck_job *job, const char *stage, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    if (!qc_api_given(job, slot) || !qc_api_given(stage, slot))
        return NULL;
    QcStage last = g_str_equal(stage, "quantized") ? QC_STAGE_QUANTIZED
                   : g_str_equal(stage, "fused")   ? QC_STAGE_FUSED
                                                   : QC_STAGE_SOURCE;
    if (last == QC_STAGE_SOURCE && !g_str_equal(stage, "source")) {
        qc_fail(slot, "there is no stage \"%s\"; choose source, fused or quantized", stage);
        return NULL;
    }
    g_autoptr(QcJob) opened = open_job(job, true, slot);
    g_autoptr(QcPipeline) pipeline =
        opened && qc_job_open_rest(opened, false, slot) ? qc_pipeline_new(opened, last, NULL, slot) : NULL;
    if (!pipeline)
        return NULL;
    if (last == QC_STAGE_QUANTIZED)
        qc_job_add_data_notes(opened, job->notes);
    g_autoptr(QcGraph) graph = qc_graph_copy(qc_pipeline_graph(pipeline, last));
    /* As in a file, groups are left for whoever runs the graph to find. */
    for (int n = 0; n < graph->n_nodes; n++) {
        graph->nodes[n]->group = QC_NONE;
        graph->nodes[n]->group_op = NULL;
    }
    return qc_graph_infer(graph, slot) ? qc_api_graph(g_steal_pointer(&graph), job->suite->leaf) : NULL;
}

int64_t qcheck_job_eval(qcheck_job *job, const char *path, bool every_tensor, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    g_autoptr(QcJob) opened =
        qc_api_given(job, slot) && qc_api_given(path, slot) ? open_job(job, false, slot) : NULL;
    if (!opened || !qc_job_open_inputs(opened, slot) ||
        !qc_evaluate_to_file(opened, path, every_tensor, slot))
        return 0;
    qc_job_add_data_notes(opened, job->notes);
    return qc_dataset_count(opened->inputs);
}

static bool is_stored_in(const char *run, const char *folder) {
    g_autofree char *file =
        g_file_test(run, G_FILE_TEST_IS_DIR) ? g_build_filename(run, "result.json", NULL) : g_strdup(run);
    g_autofree char *replaced = g_build_filename(folder, "result.json", NULL);
    return qc_same_file(file, replaced);
}

static QcResult *load_baseline(const qcheck_job *job, GError **error) {
    if (!job->out || !is_stored_in(job->baseline, job->out))
        return qc_result_load(job->baseline, error);
    qc_fail(error, QC_OWN_BASELINE, job->baseline);
    return NULL;
}

qcheck_result *qcheck_job_check(qcheck_job *job, qcheck_error **error) {
    GError **slot = qc_api_slot(error);
    g_autoptr(QcResult) baseline = NULL;
    if (!qc_api_given(job, slot) || (job->baseline && !(baseline = load_baseline(job, slot))))
        return NULL;
    g_autoptr(QcJob) opened = open_job(job, true, slot);
    g_autoptr(QcRunFolder) folder = NULL;
    if (!opened || !qc_job_open_rest(opened, true, slot) ||
        (job->out && !(folder = qc_run_folder_open(job->out, slot))))
        return NULL;
    opened->baseline = baseline;
    g_autoptr(QcResult) result = qc_job_run(opened, folder, slot);
    if (!result || (folder && !qc_run_folder_commit(folder, result, slot)))
        return NULL;
    for (guint i = 0; i < result->notes->len; i++)
        g_ptr_array_add(job->notes, g_strdup(result->notes->pdata[i]));
    return qc_api_result(g_steal_pointer(&result), job->out);
}

const char *qcheck_job_note(const qcheck_job *job, int index) {
    return job && index >= 0 && (guint)index < job->notes->len ? job->notes->pdata[index] : NULL;
}
