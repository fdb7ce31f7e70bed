/* One job from start to verdict. */
#include <inttypes.h>
#include <math.h>

#include "harness/ladder.h"
#include "harness/ladder/rungs/rewrites.h"
#include "harness/pairing/unpaired.h"
#include "harness/run.h"
#include "harness/run/environment.h"
#include "harness/run/leaves.h"
#include "harness/run/measure.h"
#include "harness/verdict/expect.h"

/* Whether the job was to quantize the model itself, with a qconfig for at least some nodes. */
static bool asks_to_quantize(const QcJob *job, const QcPipeline *pipeline) {
    bool asks = false;
    for (guint i = 0; pipeline && !pipeline->foreign && i < job->suite->rules->len; i++)
        asks |= ((const QcRule *)job->suite->rules->pdata[i])->qconfig != NULL;
    return asks;
}

static void add_notes(const QcCheck *check) {
    const QcJob *job = check->job;
    QcResult *result = check->result;
    qc_job_add_data_notes(job, result->notes);
    int64_t shared = job->calibration ? qc_dataset_overlap(job->calibration, job->inputs) : 0;
    if (!check->pipeline->foreign && !job->calibration)
        g_ptr_array_add(
            result->notes,
            g_strdup("calibrated on the inputs themselves, which hides clipping; pass --calibration DATA"));
    else if (shared > 0)
        g_ptr_array_add(result->notes,
                        g_strdup_printf("%" PRId64
                                        " of the inputs were also used to calibrate, which hides clipping; "
                                        "take ranges, as in DATA[:32] and DATA[32:]",
                                        shared));
    if (!job->recording && !asks_to_quantize(job, check->pipeline) && qc_result_tally(result).quantized == 0)
        g_ptr_array_add(result->notes, g_strdup("no node is quantized, so float was compared with float"));
    if (job->labels && isnan(result->float_top1))
        g_ptr_array_add(result->notes,
                        g_strdup("the labels went unused, as no output holds one score per class"));
    for (int s = 0; s < check->pipeline->plan->n_steps; s++) {
        const QcKernel *kernel = check->pipeline->plan->steps[s].kernel;
        QcNodeCheck *node = qc_check_writer_of(check, check->pipeline->plan->steps[s].outputs[0]);
        if (node && check->pairing->of_step[s] != QC_NONE &&
            (!node->row->kernel || g_str_has_prefix(kernel->implementation, "onednn"))) {
            g_free(node->row->kernel);
            node->row->kernel = g_strdup(kernel->implementation);
        }
        if (node && kernel->slow_fallback)
            g_ptr_array_add(result->notes, g_strdup_printf("'%s' ran on a slow fallback (%s)",
                                                           node->row->tensor, kernel->implementation));
    }
}

static void settle_verdict(QcResult *result, bool constant_outputs, bool should_quantize) {
    const QcNodeResult *unchecked = NULL;
    for (guint i = 0; !unchecked && i < result->nodes->len; i++)
        if (!((const QcNodeResult *)result->nodes->pdata[i])->checked)
            unchecked = result->nodes->pdata[i];
    qc_result_sort_findings(result);
    result->verdict = qc_result_has_error(result) ? QC_VERDICT_FAIL : QC_VERDICT_PASS;
    bool found_what_it_sought =
        result->findings->len > 0 &&
        ((const QcFinding *)result->findings->pdata[0])->severity == QC_SEVERITY_ERROR;
    if (result->verdict == QC_VERDICT_FAIL || found_what_it_sought)
        return;
    if (unchecked)
        result->verdict_reason =
            g_strdup_printf("the outputs depend on '%s', which nothing checked", unchecked->tensor);
    else if (constant_outputs)
        result->verdict_reason =
            g_strdup("the reference's outputs are constant, so these samples could not show a fault");
    else if (result->nodes->len == 0)
        result->verdict_reason = g_strdup("the model has no node to check");
    else if (should_quantize && qc_result_tally(result).quantized == 0)
        result->verdict_reason = g_strdup("the qconfig quantized no node, so float was compared with float");
    if (result->verdict_reason)
        result->verdict = QC_VERDICT_INCONCLUSIVE;
}

QcPairing *qc_job_pair(const QcJob *job, const QcPipeline *pipeline, GError **error) {
    g_autofree const char **matches = job->candidate ? NULL : qc_match_by_name(pipeline);
    if (matches)
        return qc_pairing_new(pipeline, matches, error);
    QcBatch batch = {0};
    int64_t size = 0;
    if (!qc_batch_size(job->inputs, &size, error) ||
        !qc_dataset_read(job->inputs, 0, CLAMP(size, 2, 4), &batch, error))
        return NULL;
    g_autoptr(QcFrame) inputs = batch.inputs;
    matches = qc_match_by_values(pipeline, inputs, error);
    return matches ? qc_pair_past_rewrites(job, pipeline, matches, inputs, error) : NULL;
}

/* A candidate that cannot run is invalid, unless the ladder found the node that is to blame. */
static void report_breakdown(const QcCheck *check) {
    const char *reason = check->pipeline->shape_clash ? check->pipeline->shape_clash : check->breakdown;
    if (reason && qc_result_has_error(check->result))
        g_ptr_array_add(check->result->notes,
                        g_strdup_printf("the candidate cannot run to its end: %s", reason));
    else if (reason)
        qc_report_general(check->result, &QC_INVALID_MODEL, "the candidate cannot run to its end: %s",
                          reason);
}

static bool check_pipeline(const QcJob *job, const QcPipeline *pipeline, QcRunFolder *folder,
                           QcResult *result, bool *constant_outputs, GError **error) {
    g_autoptr(QcPairing) pairing = qc_job_pair(job, pipeline, error);
    g_autoptr(QcCheck) check = pairing ? qc_check_new(job, pipeline, pairing, result) : NULL;
    g_autoptr(QcLeaves) leaves = NULL;
    if (!check || (job->suite->leaf && !(leaves = check->leaves = qc_leaves_new(check, error))))
        return false;
    result->calibration_samples = pipeline->calibration_samples;
    qc_ladder_begin(check);
    if (!qc_measure(check, folder, constant_outputs, error) || !qc_ladder_finish(check, error))
        return false;
    report_breakdown(check);
    if (job->candidate)
        qc_report_unpaired(pipeline, pairing, result);
    add_notes(check);
    qc_leaves_merge_rows(check);
    return true;
}

QcResult *qc_job_run(const QcJob *job, QcRunFolder *folder, GError **error) {
    int64_t start = g_get_monotonic_time();
    g_autoptr(QcResult) result = qc_result_new(job->suite->name);
    g_autoptr(GError) problem = NULL;
    bool invalid = false, constant_outputs = false;
    if (!qc_expectations_validate(&job->suite->expect, job->model, error))
        return NULL;
    GThread *hashing = qc_hash_model(job);
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, QC_STAGE_LOWERED, &invalid, &problem);
    g_autofree char *sha256 = g_thread_join(hashing);
    if (invalid) {
        qc_report_general(result, &QC_INVALID_MODEL, "%s", problem->message);
    } else if (!pipeline || !check_pipeline(job, pipeline, folder, result, &constant_outputs, &problem)) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    qc_describe_environment(job, pipeline ? pipeline->backend->name : job->suite->backend, sha256, result);
    if (job->baseline && !invalid)
        qc_baseline_apply(job->baseline, result);
    qc_expectations_apply(&job->suite->expect, result);
    settle_verdict(result, constant_outputs, asks_to_quantize(job, pipeline));
    result->seconds = (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC;
    return qc_job_check_files(job, error) ? g_steal_pointer(&result) : NULL;
}
