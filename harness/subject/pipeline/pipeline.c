#include "harness/subject.h"

#include "harness/subject/inject.h"
#include "harness/subject/job/scope.h"
#include "harness/subject/pipeline/interface.h"
#include "reference/passes.h"
#include "reports/render/terminal.h"

typedef struct {
    const QcPipeline *pipeline;
    char *const *leaves;
    QcFault *fault;    /* NULL for the reference */
    GArray *conflicts; /* NULL for the subject */
    int last_conflict; /* the head of the last one, whose shorter matches are the same conflict */
} FusionPolicy;

static bool crosses_leaf(char *const *leaves, const QcGraph *graph, const QcMatch *match) {
    g_autofree char *first = qc_leaf_of(leaves, graph->nodes[match->nodes[0]]->name);
    for (int i = 1; i < match->count; i++) {
        g_autofree char *other = qc_leaf_of(leaves, graph->nodes[match->nodes[i]]->name);
        if (g_strcmp0(first, other) != 0)
            return true;
    }
    return false;
}

static bool may_fuse(const QcGraph *graph, const QcMatch *match, void *data) {
    FusionPolicy *policy = data;
    const QcAssignment *assignment = policy->pipeline->assignment;
    if (crosses_leaf(policy->leaves, graph, match))
        return false;
    for (int i = 1; assignment && i < match->count; i++) {
        if (qc_qconfig_equal(qc_assigned_qconfig(assignment, graph->nodes[match->nodes[0]]->name),
                             qc_assigned_qconfig(assignment, graph->nodes[match->nodes[i]]->name)))
            continue;
        if (policy->conflicts && policy->last_conflict != match->nodes[0])
            g_array_append_val(policy->conflicts, *match);
        policy->last_conflict = match->nodes[0];
        return false;
    }
    return !qc_fault_refuses_fusion(policy->fault, graph, match);
}

static QcGraph *fuse(const QcPipeline *pipeline, const QcJob *job, QcFault *fault, GArray *conflicts) {
    FusionPolicy policy = {pipeline, job->suite->leaf, fault, conflicts, QC_NONE};
    return qc_fuse(pipeline->source, pipeline->backend->patterns, may_fuse, &policy);
}

bool qc_job_calibrate(const QcJob *job, QcObserved *observed, GError **error) {
    QcDataset *data = job->calibration ? job->calibration : job->inputs;
    g_autoptr(QcPlan) plan = qc_plan_new(observed->graph, qc_kernel_float);
    int64_t size = 0, total = qc_dataset_count(data);
    if (!qc_batch_size(data, &size, error))
        return false;
    for (int64_t first = 0; first < total;) {
        QcBatch batch;
        if (!qc_dataset_read(data, first, size, &batch, error))
            return false;
        g_autoptr(QcFrame) inputs = batch.inputs;
        if (!qc_calibrate(observed, plan, inputs->at, error))
            return false;
        first += batch.samples;
        qc_progress_show("calibrating", first, total);
    }
    qc_collect_qparams(observed);
    return true;
}

/* No integer range holds both a mask's -inf and the values beside it, so such groups stay float. */
static bool leave_masks_float(QcPipeline *pipeline) {
    const QcGraph *fused = pipeline->fused, *graph = pipeline->observed->graph;
    g_autofree bool *is_mask = g_new0(bool, graph->n_values + 1); /* observing keeps the fused graph's ids */
    for (int n = 0; n < graph->n_nodes; n++) {
        const QcSlot *slot = qc_observed_slot(pipeline->observed, graph->nodes[n]);
        if (slot && slot->observer && qc_observer_saw_mask(slot->observer))
            is_mask[graph->nodes[n]->inputs[0]] = true;
    }
    for (int first = 0, end = 0; first < fused->n_nodes; first = end) {
        bool touches = false;
        end = qc_graph_group_end(fused, first);
        for (int n = first; n < end; n++) {
            const QcNode *node = fused->nodes[n];
            for (int i = 0; i < node->n_inputs; i++)
                touches |= node->inputs[i] != QC_NONE && is_mask[node->inputs[i]];
            touches |= node->outputs[0] != QC_NONE && is_mask[node->outputs[0]];
        }
        const char *head = fused->nodes[first]->name;
        if (touches && g_hash_table_contains(pipeline->observed->qconfigs, head)) {
            qc_assignment_leave_float(pipeline->assignment, head);
            g_hash_table_add(pipeline->masked, g_strdup(head));
        }
    }
    return g_hash_table_size(pipeline->masked) > 0;
}

static void observe(QcPipeline *pipeline, QcFault *fault) {
    qc_observed_free(pipeline->observed);
    pipeline->observed = qc_observe(pipeline->fused, pipeline->assignment, pipeline->backend);
    qc_fault_strike(fault, QC_AFTER_OBSERVING, pipeline);
}

static bool quantize(QcPipeline *pipeline, const QcJob *job, QcStage stage, QcFault *fault, GError **error) {
    if (qc_fault_strikes_at(fault, QC_BEFORE_FUSING)) {
        /* This fault changes the rules themselves, which the reference follows too. */
        qc_fault_strike(fault, QC_BEFORE_FUSING, pipeline);
        qc_graph_free(pipeline->reference);
        pipeline->reference = fuse(pipeline, job, NULL, g_array_set_size(pipeline->conflicts, 0));
    }
    pipeline->fused = qc_fault_strikes_at(fault, QC_WHILE_FUSING) ? fuse(pipeline, job, fault, NULL)
                                                                  : qc_graph_copy(pipeline->reference);
    qc_fault_strike(fault, QC_AFTER_FUSING, pipeline);
    if (stage == QC_STAGE_FUSED)
        return true;
    observe(pipeline, fault);
    if (stage == QC_STAGE_OBSERVED)
        return true;
    QcDataset *data = job->calibration ? job->calibration : job->inputs;
    if (!data)
        return qc_fail(error, "quantizing needs data to calibrate on; pass --calibration DATA");
    pipeline->calibration_samples = qc_dataset_count(data);
    if (!qc_job_calibrate(job, pipeline->observed, error))
        return false;
    if (leave_masks_float(pipeline)) {
        observe(pipeline, fault);
        if (!qc_job_calibrate(job, pipeline->observed, error))
            return false;
    }
    qc_fault_strike(fault, QC_AFTER_CALIBRATING, pipeline);
    pipeline->quantized = qc_convert(pipeline->observed);
    return true;
}

/* A wrong stride makes shapes clash far from its node. With the sizes unknown, the ladder can find that
 * node. */
static QcGraph *fold_candidate(QcPipeline *pipeline, const QcGraph *candidate, GError **error) {
    g_autoptr(GError) problem = NULL;
    QcGraph *folded = qc_graph_fold(candidate, &problem);
    if (folded)
        return folded;
    g_autoptr(QcGraph) sizeless = qc_graph_copy(candidate);
    for (int i = 0; i < sizeless->n_inputs; i++) {
        QcValue *input = sizeless->values[sizeless->inputs[i]];
        for (int axis = 0; axis < input->shape.rank; axis++)
            input->shape.dims[axis] = QC_UNKNOWN;
    }
    if (problem->code == QC_ERROR_INVALID && (folded = qc_graph_fold(sizeless, NULL)))
        pipeline->shape_clash = g_strdup(problem->message);
    else
        g_propagate_error(error, g_steal_pointer(&problem));
    return folded;
}

/* QLinearConv has no operand for it, and QGemm's was made up when the file was loaded. */
static bool implies_bias_scale(const QcGraph *graph, const QcNode *node) {
    const QcNode *bias =
        qc_node_has(node, QC_OP_LAYER) ? qc_graph_producer(graph, qc_node_input(node, 2)) : NULL;
    return qc_node_is(node, "QLinearConv") ||
           (qc_node_is(bias, "DequantizeLinear") &&
            qc_node_is(qc_graph_producer(graph, qc_node_input(bias, 1)), "Mul"));
}

/* In QDQ form with the model's interface and layout, so that no later stage needs a case for either. */
static QcGraph *normalize(QcPipeline *pipeline, const QcJob *job, const QcGraph *folded, GError **error) {
    const QcGraph *model = job->model;
    g_autoptr(GHashTable) turned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(QcGraph) shuffled = qc_in_canonical_order(folded);
    g_autoptr(QcGraph) ordered = qc_graph_prune(shuffled);
    g_autoptr(QcGraph) fitted = qc_adopt_interface(ordered, model, turned, pipeline->adaptations, error);
    g_autoptr(QcGraph) laid_out = fitted ? qc_adopt_layout(fitted, model, turned, error) : NULL;
    g_autoptr(QcGraph) imported = laid_out ? qc_qdq_import(laid_out, error) : NULL;
    if (job->recording)
        qc_recording_turn(job->recording, turned);
    return imported ? qc_recover_grids(imported, model, error) : NULL;
}

static bool import_candidate(QcPipeline *pipeline, const QcJob *job, GError **error) {
    const QcGraph *candidate = job->candidate ? job->candidate : job->model;
    g_autoptr(QcGraph) folded = fold_candidate(pipeline, candidate, error);
    if (!folded)
        return false;
    g_autoptr(QcGraph) imported =
        job->candidate ? normalize(pipeline, job, folded, error) : qc_qdq_import(folded, error);
    if (!imported)
        return false;
    for (int n = 0; n < candidate->n_nodes; n++)
        pipeline->implied_bias_scales |= implies_bias_scale(candidate, candidate->nodes[n]);
    pipeline->quantized = qc_label_groups(imported, pipeline->backend->patterns);
    return true;
}

static bool build_subject(QcPipeline *pipeline, const QcJob *job, QcStage stage, QcFault *fault,
                          bool *invalid, GError **error) {
    g_autoptr(GError) problem = NULL;
    if (!pipeline->foreign)
        return quantize(pipeline, job, stage, fault, error);
    if (job->candidate_flaw) {
        if (invalid)
            *invalid = true;
        return qc_fail(error, "%s", job->candidate_flaw);
    }
    if (import_candidate(pipeline, job, &problem))
        return true;
    if (invalid)
        *invalid = problem->code == QC_ERROR_INVALID;
    g_propagate_prefixed_error(error, g_steal_pointer(&problem),
                               "%s: ", job->suite->candidate ? job->suite->candidate : "the candidate");
    return false;
}

/* The ladder needs a float reference: against a quantized one, every quantizer would look like a fault. */
static bool require_float_model(const QcJob *job, GError **error) {
    for (int n = 0; n < job->model->n_nodes; n++) {
        const QcNode *node = job->model->nodes[n];
        if (qc_node_has(node, QC_OP_QUANTIZE) || qc_node_is_any(node, "QLinearConv QLinearMatMul"))
            return qc_fail(error,
                           "%s is quantized already, at node '%s'; name the float model that it was made "
                           "from, and pass this one as --candidate",
                           job->suite->model ? job->suite->model : "the model", node->name);
    }
    return true;
}

QcPipeline *qc_pipeline_new(const QcJob *job, QcStage stage, bool *invalid, GError **error) {
    const QcSuite *suite = job->suite;
    g_autoptr(QcPipeline) pipeline = g_new0(QcPipeline, 1);
    pipeline->foreign = job->candidate || job->candidate_flaw || job->recording;
    pipeline->backend = qc_backend_find(suite->backend      ? suite->backend
                                        : pipeline->foreign ? "exact"
                                                            : "onednn");
    pipeline->source = job->model;
    pipeline->conflicts = g_array_new(FALSE, FALSE, sizeof(QcMatch));
    pipeline->adaptations = g_ptr_array_new_with_free_func(g_free);
    pipeline->masked = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    if (stage == QC_STAGE_SOURCE)
        return g_steal_pointer(&pipeline);
    if (!require_float_model(job, error))
        return NULL;
    if (!pipeline->foreign)
        pipeline->assignment = qc_assignment_new(job->model, suite->rules, pipeline->backend);
    pipeline->reference = fuse(pipeline, job, NULL, pipeline->conflicts);

    g_autoptr(QcFault) fault = NULL;
    if ((suite->inject && !(fault = qc_fault_new(suite->inject, pipeline, error))) ||
        !build_subject(pipeline, job, stage, fault, invalid, error))
        return NULL;
    if (pipeline->quantized)
        qc_fault_strike(fault, QC_AFTER_CONVERTING, pipeline);
    if (stage == QC_STAGE_LOWERED) {
        pipeline->lowered = qc_lower(pipeline->quantized);
        pipeline->plan = qc_plan_new(pipeline->lowered, pipeline->backend->make_kernel);
        pipeline->reference_plan = qc_plan_new(pipeline->reference, qc_kernel_float);
        qc_fault_strike(fault, QC_AFTER_LOWERING, pipeline);
    }
    return qc_fault_check_planted(fault, error) ? g_steal_pointer(&pipeline) : NULL;
}

void qc_pipeline_rescale(QcPipeline *pipeline, const QcJob *job, QcGraph *rescaled) {
    qc_plan_free(pipeline->reference_plan);
    qc_graph_free(pipeline->reference);
    qc_graph_free(pipeline->rescaled);
    pipeline->source = pipeline->rescaled = rescaled;
    pipeline->reference = fuse(pipeline, job, NULL, NULL);
    pipeline->reference_plan = qc_plan_new(pipeline->reference, qc_kernel_float);
}

void qc_pipeline_free(QcPipeline *pipeline) {
    if (!pipeline)
        return;
    qc_plan_free(pipeline->plan);
    qc_plan_free(pipeline->reference_plan);
    qc_graph_free(pipeline->lowered);
    qc_graph_free(pipeline->quantized);
    qc_observed_free(pipeline->observed);
    qc_graph_free(pipeline->fused);
    qc_graph_free(pipeline->reference);
    qc_graph_free(pipeline->rescaled);
    qc_assignment_free(pipeline->assignment);
    g_array_unref(pipeline->conflicts);
    g_hash_table_unref(pipeline->masked);
    g_ptr_array_unref(pipeline->adaptations);
    g_free(pipeline->shape_clash);
    g_free(pipeline);
}

const QcGraph *qc_pipeline_graph(const QcPipeline *pipeline, QcStage stage) {
    const QcGraph *graphs[] = {pipeline->source, pipeline->fused ? pipeline->fused : pipeline->reference,
                               pipeline->observed ? pipeline->observed->graph : NULL, pipeline->quantized,
                               pipeline->lowered};
    return graphs[stage];
}
