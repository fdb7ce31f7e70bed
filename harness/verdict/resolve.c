/* One fault gives one finding. An observation that is only the echo of another is recorded with its
 * reason. */
#include <math.h>

#include "harness/ladder/causes/detectors.h"
#include "harness/verdict.h"

const QcCause QC_WEIGHTS_DIFFER = {
    "weights-differ",
    "any",
    QC_MISTAKE,
    "most layers have other weights than the float model",
    "The weights have moved with no pattern, so the file was trained further, as by quantization-aware "
    "training, or comes from another checkpoint. Structure, qparams and kernels are still checked.",
    "pass the float model that has the candidate's weights, or accept it with --allow weights-differ",
};

/* What is known of a node once those before it are resolved. */
typedef struct {
    bool faulty;  /* an error stands here or upstream */
    bool cut;     /* a range here or upstream ruins the outputs */
    bool unsound; /* its qparams are wrong */
    bool reads_unusable;
} State;

typedef struct {
    const QcCheck *check;
    QcResult *result;
    QcFinding *weights_differ;
    bool biases_corrected;
    GHashTable *first_to_miss; /* by a tensor that nothing computes: the finding of its first reader */
    GHashTable *stand_ins;     /* the nodes that are read in the place of those */
} Resolution;

static QcSeverity severity_of(const Resolution *run, const QcObservation *seen) {
    const QcThreshold *policy = run->check->policy;
    bool felt = seen->output_share >= policy[QC_FELT_SHARE].value;
    switch (seen->kind) {
    case QC_LATENT:
        return seen->node && seen->node->row->recorded.count > 0 &&
                       !qc_rung_is_broken(seen->node, QC_RUNG_KERNEL)
                   ? QC_SEVERITY_WARNING
                   : QC_SEVERITY_ERROR;
    case QC_REROUNDED:
    case QC_MOVED:
        if (!(seen->channel_rise <= policy[QC_LITTLE_CHANNEL_RISE].value) ||
            seen->stray > policy[QC_STRAY_BIAS].value)
            return QC_SEVERITY_ERROR;
        if (seen->rise <= policy[QC_LITTLE_RISE].value)
            return QC_SEVERITY_NOTE;
        return run->biases_corrected && seen->cause == &QC_BIAS_MISMATCH &&
                       seen->rise <= policy[QC_CORRECTED_RISE].value
                   ? QC_SEVERITY_WARNING
                   : QC_SEVERITY_ERROR;
    case QC_CHOICE:
        if (seen->ruins ||
            (seen->cause == &QC_WEIGHT_COLLAPSE && seen->output_db < policy[QC_COLLAPSE_DB].value && felt &&
             seen->kept_db < policy[QC_FLATTENED_DB].value) ||
            (seen->loses_sign && seen->output_db < policy[QC_LOST_SIGN_DB].value))
            return QC_SEVERITY_ERROR;
        return felt || seen->output_db < policy[QC_RUINED_DB].value ? QC_SEVERITY_WARNING : QC_SEVERITY_NOTE;
    case QC_QUALITY:
        return qc_usual_severity(seen->cause);
    default:
        return seen->kind == QC_REMARK ? QC_SEVERITY_WARNING : QC_SEVERITY_ERROR;
    }
}

static bool has_unsound_qparams(const QcNodeCheck *node) {
    const QcObservation *mismatch = qc_reported(node, &QC_QPARAMS_MISMATCH);
    return qc_reported(node, &QC_UNCALIBRATED) || !qc_scale_is_usable(node->segment->view.qparams.scale) ||
           (mismatch && !qc_reported(mismatch->reader, &QC_INPUT_MISWIRED));
}

static bool has_mistake(const QcNodeCheck *node, const QcCause *of, const QcCause *but, const QcCause *nor) {
    for (guint i = 0; i < node->seen->len; i++) {
        const QcObservation *seen = node->seen->pdata[i];
        if (seen->kind == QC_MISTAKE && (of ? seen->cause == of : seen->cause != but && seen->cause != nor))
            return true;
    }
    return false;
}

/* `before` is the state of the node's inputs. */
static const char *echo_of_qparams(const QcObservation *seen, State before, bool foreign) {
    const QcCause *cause = seen->cause;
    if (cause == &QC_QPARAMS_MISMATCH && qc_reported(seen->reader, &QC_INPUT_MISWIRED))
        return "its reader is fed the wrong tensor, and has the qparams of the right one";
    if ((before.unsound || seen->node->misled) &&
        (cause == &QC_BIAS_SCALE || (foreign && (cause == &QC_BIAS_MISMATCH || cause == &QC_BIAS_OVERFLOW))))
        return "a bias is stored in its input's scale, which is wrong";
    if (before.reads_unusable && (cause == &QC_UNEXPLAINED || cause == &QC_INPUT_MISWIRED))
        return "its input has no usable scale";
    if (cause == &QC_ACTIVATION_CHANGED && has_unsound_qparams(seen->node))
        return "the range that stood for the activation is wrong";
    return NULL;
}

static bool inherits_range(const QcCheck *check, const QcObservation *seen) {
    for (guint i = 0; seen->range.dtype != QC_UNDEFINED && i < seen->node->segment->inputs->len; i++) {
        const QcObservation *earlier = qc_reported(qc_check_input_node(check, seen->node, i), seen->cause);
        if (earlier && qc_qparams_equal(earlier->range, seen->range) && earlier->output_db == seen->output_db)
            return true;
    }
    return false;
}

static const char *echo_of(const Resolution *run, const QcObservation *seen, State before, bool faulty_here) {
    const QcCause *cause = seen->cause;
    const QcNodeCheck *node = seen->node;
    bool foreign = run->check->pipeline->foreign;
    if (run->weights_differ && (seen->of_parameters || seen->kind == QC_CHOICE))
        return "most layers have other weights";
    if ((seen->kind == QC_CHOICE && (before.faulty || faulty_here)) ||
        (cause == &QC_UNCALIBRATED && before.faulty && !foreign))
        return "after a fault, ranges are calibrated on other values than the float model has";
    if (inherits_range(run->check, seen))
        return "it only inherits the range of its input";
    if (cause == &QC_RANGE_CLIPPED && before.cut)
        return "an earlier range cuts these values off already";
    if (cause == &QC_RANGE_CLIPPED && g_hash_table_contains(run->stand_ins, node))
        return "its range was calibrated for the lost nodes after it";
    if (cause == &QC_NON_FINITE && (before.faulty || has_mistake(node, NULL, cause, &QC_UNEXPLAINED)))
        return "a fault here or upstream explains it";
    if (cause == &QC_UNEXPLAINED && !before.faulty && qc_reported(node, &QC_NON_FINITE))
        return "the node's output is not finite";
    if ((seen->kind == QC_REMARK || seen->kind == QC_LATENT) && has_mistake(node, cause, NULL, NULL))
        return "what it foresees did happen";
    QcFinding *first = seen->skipped ? g_hash_table_lookup(run->first_to_miss, seen->skipped) : NULL;
    if (first) {
        qc_finding_detail(first, "'%s' misses it too, and reads '%s'", node->segment->tensor, seen->reads);
        return "an earlier reader misses the same node";
    }
    return echo_of_qparams(seen, before, foreign);
}

static QcSeverity resolve_one(const Resolution *run, const QcObservation *seen, const char *reason) {
    if (reason) {
        qc_result_suppress(run->result, seen->account, reason);
        return QC_SEVERITY_NOTE;
    }
    QcFinding *finding = qc_finding_copy(seen->account);
    g_ptr_array_add(run->result->findings, finding);
    finding->severity = severity_of(run, seen);
    if (seen->node && finding->impact == 0) {
        double share = seen->node->row->shadow.noise / seen->node->row->shadow.signal;
        finding->impact = (isfinite(share) ? share : 1) *
                          (seen->kind == QC_CHOICE ? G_MINFLOAT : 1); /* it was not weighed */
    }
    if (seen->skipped)
        g_hash_table_insert(run->first_to_miss, (void *)seen->skipped, finding);
    return finding->severity;
}

static State resolve_node(const Resolution *run, const QcNodeCheck *node, const State *states) {
    State before = {0}, after = {.unsound = has_unsound_qparams(node)};
    for (guint i = 0; i < node->segment->inputs->len; i++) {
        const QcNodeCheck *input = qc_check_input_node(run->check, node, i);
        State state = input ? states[input->segment->index] : (State){0};
        before =
            (State){before.faulty || state.faulty, before.cut || state.cut, before.unsound || state.unsound,
                    before.reads_unusable ||
                        (state.unsound && !qc_scale_is_usable(input->segment->view.qparams.scale))};
        after.unsound |=
            state.unsound && qc_qparams_equal(input->segment->view.qparams, node->segment->view.qparams);
    }
    for (int choices = 0; choices < 2; choices++) {
        for (guint i = 0; i < node->seen->len; i++) {
            const QcObservation *seen = node->seen->pdata[i];
            if ((seen->kind == QC_CHOICE) != choices ||
                resolve_one(run, seen, echo_of(run, seen, before, after.faulty)) != QC_SEVERITY_ERROR)
                continue;
            after.faulty |= seen->kind < QC_CHOICE;
            after.cut |= seen->cause == &QC_RANGE_CLIPPED;
        }
    }
    after.faulty |= before.faulty;
    after.cut |= before.cut;
    return after;
}

/* Tuning that fits the weights to the data, as GPTQ does, leaves its layers the better for it, and does not
 * count. */
static QcFinding *find_other_weights(const QcCheck *check, QcResult *result) {
    int layers = 0, moved = 0;
    for (const QcNodeCheck *node = check->nodes; node < check->nodes + check->n_nodes; node++) {
        layers += qc_count_layers(node->segment->source) == 1;
        moved += node->moved && node->moved->kind == QC_MOVED &&
                 !(node->moved->tuned_share < check->policy[QC_TUNED_SHARE].value);
    }
    if (moved < 2 || moved <= check->policy[QC_MOST_LAYERS].value * layers)
        return NULL;
    QcFinding *finding =
        qc_report_general(result, &QC_WEIGHTS_DIFFER,
                          "the weights of %d of %d layers have moved, with no pattern", moved, layers);
    qc_finding_detail(finding, "the file was trained further, or comes from another checkpoint");
    qc_finding_figure(finding, "layers", moved);
    finding->impact = G_MAXFLOAT;
    return finding;
}

void qc_resolve(const QcCheck *check, QcResult *result) {
    g_autoptr(GHashTable) first_to_miss = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) stand_ins = g_hash_table_new(NULL, NULL);
    g_autofree State *states = g_new0(State, check->n_nodes + 1);
    Resolution run = {check, result, find_other_weights(check, result), false, first_to_miss, stand_ins};
    for (guint i = 0; i < check->seen->len; i++) {
        const QcObservation *seen = check->seen->pdata[i];
        run.biases_corrected |= seen->kind == QC_REROUNDED && seen->cause == &QC_BIAS_MISMATCH &&
                                seen->rise <= check->policy[QC_LITTLE_RISE].value;
        if (seen->reads)
            g_hash_table_add(stand_ins, qc_check_node_of(check, seen->reads));
        if (!seen->node)
            resolve_one(&run, seen, NULL);
    }
    for (int n = 0; n < check->n_nodes; n++)
        states[n] = resolve_node(&run, &check->nodes[n], states);
}
