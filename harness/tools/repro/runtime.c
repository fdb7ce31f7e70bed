#include "harness/tools/repro/runtime.h"

#include "harness/run/deployment.h"

static int64_t figure_of(const QcFinding *finding, const char *key) {
    return (int64_t)CLAMP(json_number_value(json_object_get(finding->evidence, key)), 0, G_MAXINT32);
}

static bool run_samples(const QcJob *job, QcDeployment *deployment, int64_t first, int64_t end, int64_t size,
                        GError **error) {
    while (first < end) {
        QcBatch batch;
        if (!qc_dataset_read(job->inputs, first, size, &batch, error))
            return false;
        bool ran = qc_deployment_run(deployment, &batch, first, NULL, NULL, error);
        qc_frame_free(batch.inputs);
        if (!ran)
            return false;
        first += batch.samples;
    }
    return true;
}

/* A runtime's finding knows its batch and must come again as it was. A recording's knows neither its batch
 * nor its node as well as the runtime can tell them. */
bool qc_repro_on_runtime(const QcJob *job, const QcFinding *finding, const char *out, QcReproduction *made,
                         GError **error) {
    bool recorded = !json_object_get(finding->evidence, "runtime");
    int64_t total = qc_dataset_count(job->inputs), first = MIN(figure_of(finding, "first_sample"), total - 1),
            size = MAX(figure_of(finding, "samples"), 1);
    g_autoptr(QcDeployment) deployment = qc_deployment_new(job, error);
    g_auto(QcDiagnosis) diagnosis = {0};
    QcFinding *again = NULL;
    if (!deployment || (recorded && !qc_batch_size(job->inputs, &size, error)) ||
        !run_samples(job, deployment, first, recorded ? total : first + 1, size, error) ||
        !qc_deployment_judge(deployment, &diagnosis, &again, error))
        return false;
    *made = (QcReproduction){.attempts = 1, .frozen = true};
    made->reproduced =
        again && diagnosis.piece &&
        (recorded ? diagnosis.outcome.kind == QC_WRONG_VALUES : g_str_equal(again->cause, finding->cause));
    if (made->reproduced) {
        made->nodes = qc_trial_graph(diagnosis.piece)->n_nodes;
        made->sample = figure_of(again, "first_sample");
        made->cause = g_strdup(again->cause);
        made->tensor = g_strdup(again->tensor);
    }
    bool written = !made->reproduced || qc_diagnosis_write(&diagnosis, again, out, error);
    qc_finding_free(again);
    return written;
}
