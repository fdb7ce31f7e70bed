#include "harness/run/alone.h"

#include "harness/run/outputs.h"
#include "harness/verdict/expect.h"
#include "reports/render/terminal.h"

static bool measure_batch(QcDeployment *deployment, QcOutputs *outputs, const QcBatch *batch, int64_t first,
                          GError **error) {
    g_autoptr(QcFrame) actual = NULL;
    g_autoptr(QcFrame) exact = NULL;
    if (!qc_deployment_run(deployment, batch, first, &actual, &exact, error))
        return false;
    for (int i = 0; actual && i < actual->count; i++) {
        g_autoptr(QcTensor) ours = qc_batch_trim(batch, exact->at[i]);
        g_autoptr(QcTensor) theirs = qc_batch_trim(batch, actual->at[i]);
        if (!qc_outputs_add(outputs, i, ours, theirs, QC_NONE, batch, first, error))
            return false;
    }
    return true;
}

static void measure_inputs(const QcJob *job, const QcBatch *batch, QcResult *result) {
    const QcGraph *graph = job->model;
    for (int i = 0; i < graph->n_inputs; i++) {
        g_autoptr(QcTensor) input = qc_batch_trim(batch, batch->inputs->at[i]);
        if ((guint)i == result->inputs->len)
            qc_result_add_input(result, graph->values[graph->inputs[i]]->name)->is_cache =
                qc_dataset_is_cache(job->inputs, i);
        qc_range_stats_add(&((QcInputResult *)result->inputs->pdata[i])->range, input, QC_UNQUANTIZED);
    }
}

bool qc_check_alone(const QcJob *job, QcDeployment *deployment, QcResult *result, char **doubt,
                    GError **error) {
    if (job->baseline)
        return qc_fail(error,
                       "--baseline compares nodes, and a run on a runtime has none without a --candidate; "
                       "use `qcheck diff` on the two runs");
    g_autoptr(QcOutputs) outputs = qc_outputs_new(job, job->model, result);
    int64_t size = result->batch_size = job->suite->batch,
            total = result->samples = qc_dataset_count(job->inputs);
    if (size == 0 && !qc_batch_size(job->inputs, &size, error))
        return false;
    for (int64_t first = 0; first < total;) {
        QcBatch batch;
        if (!qc_dataset_read(job->inputs, first, size, &batch, error))
            return false;
        G_GNUC_UNUSED g_autoptr(QcFrame) inputs = batch.inputs;
        measure_inputs(job, &batch, result);
        if (!measure_batch(deployment, outputs, &batch, first, error))
            return false;
        first += batch.samples;
        qc_progress_show("checking", first, total);
    }
    if (!qc_deployment_report(deployment, result, doubt, error))
        return false;
    if (!*doubt && qc_outputs_are_constant(outputs))
        *doubt = g_strdup("the file's outputs are constant, so these samples could not show a fault");
    qc_expectations_hold_sqnr(&job->suite->expect, result);
    qc_job_add_data_notes(job, result->notes);
    return true;
}
