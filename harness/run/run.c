/* One job from start to verdict. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/ladder.h"
#include "harness/pairing/unpaired.h"
#include "harness/run.h"
#include "harness/run/alone.h"
#include "harness/run/decode.h"
#include "harness/run/environment.h"
#include "harness/run/leaves.h"
#include "harness/run/measure.h"
#include "harness/verdict.h"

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
    if (!job->recording && !asks_to_quantize(job, check->pipeline) &&
        !qc_graph_has(check->pipeline->quantized, QC_OP_QDQ))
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

static bool stays_float(const QcGraph *graph) {
    for (int n = 0; n < graph->n_nodes; n++)
        if (qc_node_has(graph->nodes[n], QC_OP_QDQ) || qc_is_float_cast(graph, graph->nodes[n]))
            return false;
    return true;
}

/* Why this run could not have shown a fault; or NULL. */
static char *find_doubt(const QcCheck *check, bool constant_outputs) {
    const QcJob *job = check->job;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++)
        if (!node->row->checked)
            return g_strdup_printf("the outputs depend on '%s', which nothing checked", node->row->tensor);
    if (constant_outputs)
        return g_strdup("the reference's outputs are constant, so these samples could not show a fault");
    if (check->n_nodes == 0)
        return g_strdup("the model has no node to check");
    if (asks_to_quantize(job, check->pipeline) && qc_result_tally(check->result).quantized == 0)
        return g_strdup("the qconfig quantized no node, so float was compared with float");
    if (job->candidate && qc_producer_quantizes(job->candidate->producer) &&
        stays_float(check->pipeline->quantized))
        return g_strdup(
            "a quantizer wrote the candidate and quantized nothing, so float was compared with float");
    return NULL;
}

QcPairing *qc_job_pair(const QcJob *job, QcPipeline *pipeline, GError **error) {
    g_autofree const char **matches = job->candidate ? NULL : qc_match_by_name(pipeline);
    return matches ? qc_pairing_new(pipeline, matches, error) : qc_pair_candidate(job, pipeline, error);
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

/* The place of a flaw is the first tensor of the model that the node which the message names leads to. */
static void report_invalid(const QcJob *job, const char *message, QcResult *result) {
    QcFinding *finding = qc_report_general(result, &QC_INVALID_MODEL, "%s", message);
    const QcGraph *graph = job->candidate;
    g_autofree bool *spoilt = graph ? g_new0(bool, graph->n_values + 1) : NULL;
    for (int n = 0; graph && !finding->tensor && n < graph->n_nodes; n++) {
        const QcNode *node = graph->nodes[n];
        g_autofree char *quoted = g_strdup_printf("node '%s'", node->name);
        bool is_spoilt = strstr(message, quoted) != NULL;
        for (int i = 0; i < node->n_inputs; i++)
            is_spoilt |= node->inputs[i] != QC_NONE && spoilt[node->inputs[i]];
        if (!is_spoilt || node->outputs[0] == QC_NONE)
            continue;
        const char *name = graph->values[node->outputs[0]]->name;
        spoilt[node->outputs[0]] = true;
        if (qc_graph_producer(job->model, qc_graph_find_value(job->model, name)))
            finding->tensor = g_strdup(name);
    }
}

static bool check_pipeline(const QcJob *job, QcPipeline *pipeline, QcRunFolder *folder, QcResult *result,
                           char **doubt, GError **error) {
    g_autoptr(QcDeployment) deployment = NULL;
    if (job->suite->runtime && !pipeline->shape_clash && !(deployment = qc_deployment_new(job, error)))
        return false;
    g_autoptr(QcPairing) pairing = qc_job_pair(job, pipeline, error);
    g_autoptr(QcCheck) check = pairing ? qc_check_new(job, pipeline, pairing, result, QC_POLICY) : NULL;
    g_autoptr(QcLeaves) leaves = NULL;
    if (!check || (job->suite->leaf && !(leaves = check->leaves = qc_leaves_new(check, error))))
        return false;
    result->calibration_samples = pipeline->calibration_samples;
    qc_ladder_begin(check);
    g_autoptr(QcGauge) gauge = qc_gauge_new(pipeline->reference, job->suite->mask, error);
    if (!gauge || !qc_decode_validate(job, gauge, error))
        return false;
    g_autofree QcPartSums *sums = g_new0(QcPartSums, gauge->n_parts + 1);
    g_auto(QcBench) bench = qc_bench_new(check, gauge);
    g_auto(QcKeeper) keeper = {0};
    bool constant_outputs = false;
    if (!qc_measure(check, deployment, folder, &keeper, sums, &bench, &constant_outputs, error))
        return false;
    qc_ladder_finish(check);
    /* Makes room for the trials of blame. */
    qc_plan_renew_kernels(pipeline->reference_plan, qc_kernel_float);
    qc_weigh(check, sums, &bench);
    qc_resolve(check, result);
    *doubt = find_doubt(check, constant_outputs);
    report_breakdown(check);
    if (job->candidate)
        qc_report_unpaired(pipeline, pairing, result);
    add_notes(check);
    if (!qc_keeper_finish(&keeper, gauge, error))
        return false;
    qc_leaves_merge_rows(check);
    return !deployment || qc_deployment_report(deployment, result, doubt, error);
}

static bool check_subject(const QcJob *job, QcRunFolder *folder, QcResult *result, char **doubt,
                          const char **backend, GError **error) {
    if (job->suite->runtime && (job->recording || job->suite->inject))
        return qc_fail(error,
                       "--runtime runs a file as it is, so it goes with neither --recorded nor --inject");
    if (job->suite->runtime && job->expected && !job->candidate)
        return qc_fail(
            error,
            "--expected goes with --runtime only if there is a candidate; pass the model as --candidate too");
    if (job->suite->runtime && job->suite->decode)
        return qc_fail(error, "--decode does not go with --runtime; give the runtime a cache in the inputs");
    if (job->suite->runtime && !job->candidate && !job->candidate_flaw) {
        g_autoptr(QcDeployment) deployment = qc_deployment_new(job, error);
        *backend = NULL;
        return deployment && qc_check_alone(job, deployment, result, doubt, error);
    }
    g_autoptr(GError) problem = NULL;
    bool invalid = false;
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, QC_STAGE_LOWERED, &invalid, &problem);
    if (pipeline) {
        *backend = pipeline->backend->name;
        return check_pipeline(job, pipeline, folder, result, doubt, error);
    }
    if (invalid) {
        report_invalid(job, problem->message, result);
        *doubt = g_strdup("the candidate is invalid, so nothing was checked");
    } else {
        g_propagate_error(error, g_steal_pointer(&problem));
    }
    return invalid;
}

QcResult *qc_job_run(const QcJob *job, QcRunFolder *folder, GError **error) {
    int64_t start = g_get_monotonic_time();
    g_autoptr(QcResult) result = qc_result_new(job->suite->name);
    g_autofree char *doubt = NULL;
    const char *backend = job->suite->backend;
    if (!qc_expectations_validate(&job->suite->expect, job->model, error) ||
        !qc_allow_validate(job->suite->allow, error))
        return NULL;
    GThread *hashing = qc_hash_model(job);
    bool checked = check_subject(job, folder, result, &doubt, &backend, error);
    g_autofree char *sha256 = g_thread_join(hashing);
    if (!checked)
        return NULL;
    qc_describe_environment(job, backend, sha256, result);
    qc_settle(job, doubt, result);
    result->seconds = (double)(g_get_monotonic_time() - start) / G_USEC_PER_SEC;
    return qc_job_check_files(job, error) ? g_steal_pointer(&result) : NULL;
}
