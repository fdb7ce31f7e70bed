/* A poor but legal choice is a warning. It becomes an error when it destroys its tensor's signal and the
 * outputs show it: the float model, with that one tensor as the subject computes it, must lose its outputs.
 */
#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "harness/ladder/rungs/rungs.h"

static const double OUTPUT_DB = 15;
/* Losing every negative value is no observer's choice, so less harm proves it. */
static const double OUTPUT_DB_AFTER_A_FLOOR = 25;
enum { MAX_WEIGHED = 8 }; /* each costs a float run */

typedef struct {
    const QcCheck *check;
    const QcSegment *segment;
} Substitution;

static bool substitute(int index, QcFrame *values, void *data, GError **error) {
    const Substitution *substitution = data;
    const QcSegment *segment = substitution->segment;
    if (qc_plan_writer(substitution->check->pipeline->reference_plan, segment->reference_value) != index)
        return true;
    g_autoptr(QcTensor) output =
        qc_replay(&(QcProbe){(QcCheck *)substitution->check, .floats = values}, segment->subject, error);
    const QcTensor *old = values->at[segment->reference_value];
    if (output && qc_shape_equal(output->shape, old->shape))
        qc_frame_take(values, segment->reference_value, qc_tensor_cast(output, old->dtype));
    return output != NULL;
}

/* Plain SQNR flatters an output that is mostly a constant, such as a detector's scores. */
static double worst_output_db(const QcCheck *check, const QcFrame *clean, const QcFrame *harmed) {
    enum { ENOUGH_FOR_A_MEAN = 64 };
    const QcGraph *graph = check->pipeline->reference;
    double worst = QC_MAX_SQNR_DB;
    for (int i = 0; i < graph->n_outputs; i++) {
        const QcTensor *ours = clean->at[graph->outputs[i]], *theirs = harmed->at[graph->outputs[i]];
        const QcNodeCheck *node = qc_check_node_of(check, graph->values[graph->outputs[i]]->name);
        QcErrorStats stats = {0};
        if (qc_shape_equal(ours->shape, theirs->shape))
            qc_error_stats_add(&stats, ours, theirs, QC_UNQUANTIZED,
                               node && ours->shape.rank == 3 ? node->row->channel_axis : QC_NONE);
        bool has_means = stats.channels > 0 && stats.count >= ENOUGH_FOR_A_MEAN * (double)stats.channels;
        worst = fmin(worst, has_means ? qc_error_stats_mean_removed_sqnr_db(&stats)
                                      : qc_error_stats_sqnr_db(&stats));
        qc_error_stats_clear(&stats);
    }
    return worst;
}

static bool measure_harm(const QcCheck *check, const QcNodeCheck *node, double *sqnr_db, GError **error) {
    const QcPlan *plan = check->pipeline->reference_plan;
    const QcSegment *segment = node->segment;
    QcBatch batch;
    int64_t size = 0;
    if (!qc_batch_size(check->job->inputs, &size, error) ||
        !qc_dataset_read(check->job->inputs, 0, size, &batch, error))
        return false;
    g_autoptr(QcFrame) inputs = batch.inputs;
    g_autoptr(QcFrame) clean = qc_plan_run(plan, inputs->at, (QcRunOptions){.keep_all = true}, error);
    for (int i = 0; clean && node->row->is_input && i < inputs->count; i++) {
        g_autoptr(QcTensor) rounded =
            plan->graph->inputs[i] == segment->reference_value
                ? qc_replay(&(QcProbe){(QcCheck *)check, .floats = clean}, segment->subject, NULL)
                : NULL;
        if (rounded)
            qc_frame_take(inputs, i, qc_tensor_cast(rounded, inputs->at[i]->dtype));
    }
    Substitution substitution = {check, segment};
    g_autoptr(QcFrame) harmed =
        clean ? qc_plan_run(plan, inputs->at, (QcRunOptions){true, substitute, &substitution}, error) : NULL;
    if (harmed)
        *sqnr_db = worst_output_db(check, clean, harmed);
    return harmed != NULL;
}

static bool acts_as_relu(const QcFinding *finding) {
    return finding && json_object_get(finding->evidence, "acts_as_relu");
}

static bool weigh_node(QcCheck *check, QcNodeCheck *node, int *weighed, GError **error) {
    const QcCause *const POOR_CHOICES[] = {&QC_RANGE_CLIPPED, &QC_RANGE_WASTED, &QC_WEIGHT_COLLAPSE};
    for (size_t i = 0; i < G_N_ELEMENTS(POOR_CHOICES) && !qc_has_error(node); i++) {
        QcFinding *finding = qc_reported(node, POOR_CHOICES[i]);
        double sqnr = 0;
        if (finding && POOR_CHOICES[i] == &QC_WEIGHT_COLLAPSE)
            finding->impact =
                fmax(finding->impact, node->loss.signal > 0 ? node->loss.weight / node->loss.signal : 0);
        if (!finding || !(acts_as_relu(finding) || qc_destroys(finding->impact)) ||
            ((*weighed)++ >= MAX_WEIGHED && qc_result_has_error(check->result)))
            continue;
        if (!measure_harm(check, node, &sqnr, error))
            return false;
        qc_finding_detail(finding, "with this node alone quantized, the outputs keep %.1f dB", sqnr);
        qc_finding_figure(finding, "output_sqnr_db", sqnr);
        if (sqnr < (acts_as_relu(finding) ? OUTPUT_DB_AFTER_A_FLOOR : OUTPUT_DB))
            finding->severity = QC_SEVERITY_ERROR;
    }
    return true;
}

bool qc_weigh_poor_choices(QcCheck *check, GError **error) {
    /* After an added ReLU, ranges were calibrated on its values, and need not suit the reference. */
    g_autofree bool *rectified = g_new0(bool, check->n_nodes + 1);
    int weighed = 0;
    for (QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        if (qc_reads_marked(check, node, rectified)) {
            rectified[node->segment->index] = true;
            qc_withdraw(check, node, &QC_RANGE_CLIPPED);
        }
        if (!weigh_node(check, node, &weighed, error))
            return false;
        const QcFinding *clipped = qc_reported(node, &QC_RANGE_CLIPPED);
        rectified[node->segment->index] |= acts_as_relu(clipped) && clipped->severity == QC_SEVERITY_ERROR;
    }
    return true;
}
