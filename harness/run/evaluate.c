#include "harness/run/evaluate.h"

#include "harness/run/outputs.h"
#include "reference/exec/plan.h"
#include "reports/render/terminal.h"
#include "reports/store/dump.h"
#include "reports/store/npy_folder.h"

typedef struct {
    QcDump *dump;
    const char *folder; /* in its place */
    int64_t batches;
} Target;

static bool dump_batch(Target *target, const QcGraph *graph, const QcFrame *values, const bool *wanted,
                       const QcBatch *batch, GError **error) {
    for (int value = 0; value < graph->n_values; value++) {
        g_autoptr(QcTensor) tensor =
            wanted[value] && values->at[value] ? qc_batch_trim(batch, values->at[value]) : NULL;
        const char *name = graph->values[value]->name;
        if (tensor &&
            !(target->dump ? qc_dump_append(target->dump, name, tensor, error)
                           : qc_npy_folder_add(target->folder, name, target->batches, tensor, error)))
            return false;
    }
    target->batches++;
    return true;
}

bool qc_evaluate_to_file(const QcJob *job, const char *path, bool all, GError **error) {
    const QcGraph *graph = job->model;
    g_autofree bool *wanted = g_new0(bool, graph->n_values + 1);
    for (int value = 0; all && value < graph->n_values; value++)
        wanted[value] = !graph->values[value]->constant;
    for (int i = 0; i < graph->n_outputs; i++)
        wanted[graph->outputs[i]] = true;
    int64_t size = 0, total = qc_dataset_count(job->inputs);
    g_autoptr(QcDump) dump = NULL;
    if (!qc_batch_size(job->inputs, &size, error) ||
        !(g_str_has_suffix(path, "/") ? qc_npy_folder_create(path, error)
                                      : (dump = qc_dump_open(path, error)) != NULL))
        return false;
    Target target = {dump, path};
    g_autoptr(QcPlan) plan = qc_plan_new(graph, qc_kernel_float);
    for (int64_t first = 0; first < total;) {
        QcBatch batch;
        if (!qc_dataset_read(job->inputs, first, size, &batch, error))
            return false;
        g_autoptr(QcFrame) inputs = batch.inputs;
        g_autoptr(QcFrame) values = qc_plan_run(plan, inputs->at, (QcRunOptions){.keep_all = all}, error);
        if (!values || !dump_batch(&target, graph, values, wanted, &batch, error))
            return false;
        first += batch.samples;
        qc_progress_show("evaluating", first, total);
    }
    return !dump || qc_dump_commit(dump, error);
}
