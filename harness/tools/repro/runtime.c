#include "harness/tools/repro/runtime.h"

#include "harness/run/deployment.h"

static int64_t figure_of(const QcFinding *finding, const char *key) {
    return (int64_t)CLAMP(json_number_value(json_object_get(finding->evidence, key)), 0, G_MAXINT32);
}

bool qc_repro_on_runtime(const QcJob *job, const QcFinding *finding, const char *out, QcReproduction *made,
                         GError **error) {
    int64_t first = MIN(figure_of(finding, "first_sample"), qc_dataset_count(job->inputs) - 1);
    g_autoptr(QcDeployment) deployment = qc_deployment_new(job, error);
    g_auto(QcDiagnosis) diagnosis = {0};
    QcBatch batch;
    if (!deployment ||
        !qc_dataset_read(job->inputs, first, MAX(figure_of(finding, "samples"), 1), &batch, error))
        return false;
    G_GNUC_UNUSED g_autoptr(QcFrame) inputs = batch.inputs;
    QcFinding *again = NULL;
    if (!qc_deployment_run(deployment, &batch, first, NULL, NULL, error) ||
        !qc_deployment_judge(deployment, &diagnosis, &again, error))
        return false;
    bool same = again && diagnosis.piece && g_str_equal(again->cause, finding->cause);
    *made = (QcReproduction){same, 1, same ? qc_trial_graph(diagnosis.piece)->n_nodes : 0, first, true};
    bool written = !same || qc_diagnosis_write(&diagnosis, again, out, error);
    qc_finding_free(again);
    return written;
}
