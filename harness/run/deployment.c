#include "harness/run/deployment.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/run/runtime_cause.h"
#include "harness/subject/pipeline/interface.h"
#include "reference/passes.h"

/* Each output has two witnesses: the batch with the most error, and that with the highest peak. */
enum { BY_ENERGY, BY_PEAK, CRITERIA };

typedef struct {
    double score;
    int64_t first, samples;
    QcFrame *inputs, *actual;
} Witness;

struct QcDeployment {
    const QcJob *job;
    QcRuntime *runtime;
    QcGraph *graph; /* as stated */
    int64_t opset;
    const char *path; /* NULL if the runtime cannot be given a file as it is */
    QcEnd *inputs, *outputs;

    QcTrial *trial; /* from the first batch on */
    Witness *witnesses, latest;
    QcOutcome outcome; /* right, until the runtime has failed or is judged */
    int64_t samples;   /* that it has run */
};

static bool load_file(QcDeployment *self, GError **error) {
    const QcJob *job = self->job;
    const QcSuite *suite = job->suite;
    const char *path = job->candidate ? suite->candidate : suite->model;
    if (job->candidate ? job->shares_weights : qc_suite_gives_weights(suite))
        path = NULL;
    self->opset = QC_OPSET;
    self->graph = path ? qc_onnx_load_stated(path, qc_suite_conditions(suite), &self->opset, error)
                       : qc_graph_copy(job->candidate ? job->candidate : job->model);
    self->path = path && !g_str_has_suffix(path, ".onnxtxt") ? path : NULL;
    if (!self->graph || !job->candidate)
        return self->graph != NULL;
    g_autoptr(QcGraph) folded = qc_graph_fold(job->candidate, error);
    return folded && qc_match_ends(folded, job->model, &self->inputs, &self->outputs, error);
}

static char *runtime_text(const QcSuite *suite) {
    if (!suite->precision || strstr(suite->runtime, "precision="))
        return g_strdup(suite->runtime);
    return g_strconcat(suite->runtime, strchr(suite->runtime, ':') ? "," : ":",
                       "precision=", suite->precision, NULL);
}

QcDeployment *qc_deployment_new(const QcJob *job, GError **error) {
    g_autoptr(QcDeployment) self = g_new0(QcDeployment, 1);
    g_autofree char *text = runtime_text(job->suite);
    GError *problem = NULL;
    self->job = job;
    if (!(self->runtime = qc_runtime_new(text, error)) || !load_file(self, error) ||
        (!qc_runtime_start(self->runtime, &problem) &&
         !qc_outcome_of_failure(problem, &self->outcome, error)))
        return NULL;
    self->witnesses = g_new0(Witness, CRITERIA * self->graph->n_outputs + 1);
    return g_steal_pointer(&self);
}

static void set_witness(Witness *witness, const Witness *to, double score) {
    qc_frame_free(witness->inputs);
    qc_frame_free(witness->actual);
    *witness = (Witness){score, to->first, to->samples, to->inputs ? qc_frame_copy(to->inputs) : NULL,
                         to->actual ? qc_frame_copy(to->actual) : NULL};
}

void qc_deployment_free(QcDeployment *self) {
    if (!self)
        return;
    for (int i = 0; self->witnesses && i < CRITERIA * self->graph->n_outputs; i++)
        set_witness(&self->witnesses[i], &(Witness){0}, 0);
    set_witness(&self->latest, &(Witness){0}, 0);
    qc_outcome_clear(&self->outcome);
    qc_trial_free(self->trial);
    qc_runtime_free(self->runtime);
    qc_graph_free(self->graph);
    g_free(self->witnesses);
    g_free(self->inputs);
    g_free(self->outputs);
    g_free(self);
}

static QcFrame *file_inputs(const QcDeployment *self, const QcFrame *inputs) {
    QcFrame *given = qc_frame_copy(inputs);
    for (int i = 0; self->inputs && i < inputs->count; i++)
        qc_frame_take(given, self->inputs[i].index, qc_end_feed(&self->inputs[i], inputs->at[i]));
    return given;
}

static QcFrame *model_outputs(const QcDeployment *self, const QcFrame *outputs) {
    QcFrame *read = qc_frame_new(self->job->model->n_outputs);
    for (int i = 0; i < read->count; i++)
        read->at[i] = self->outputs ? qc_end_read(&self->outputs[i], outputs->at[self->outputs[i].index])
                                    : qc_tensor_ref(outputs->at[i]);
    return read;
}

static void keep_witnesses(QcDeployment *self) {
    for (int o = 0; o < self->graph->n_outputs; o++) {
        QcErrorStats stats = {0};
        qc_error_stats_add(&stats, qc_trial_exact(self->trial)->at[o], self->latest.actual->at[o],
                           QC_UNQUANTIZED, QC_NONE);
        double signal = fmax(stats.signal, G_MINFLOAT),
               scores[CRITERIA] = {stats.non_finite > 0 ? INFINITY : stats.noise / signal,
                                   stats.max_abs_error * sqrt(stats.count / signal)};
        for (int criterion = 0; criterion < CRITERIA; criterion++)
            if (scores[criterion] > self->witnesses[o * CRITERIA + criterion].score)
                set_witness(&self->witnesses[o * CRITERIA + criterion], &self->latest, scores[criterion]);
        qc_error_stats_clear(&stats);
    }
}

bool qc_deployment_run(QcDeployment *self, const QcBatch *batch, int64_t first, QcFrame **actual,
                       QcFrame **exact, GError **error) {
    if (self->outcome.kind != QC_RIGHT)
        return true;
    g_autoptr(QcFrame) inputs = file_inputs(self, batch->inputs);
    bool opens = !self->trial;
    if (opens ? !(self->trial = qc_trial_new(self->runtime, (QcStated){self->graph, self->opset}, self->path,
                                             inputs, error))
              : !qc_trial_set_inputs(self->trial, inputs, error))
        return false;
    set_witness(&self->latest, &(Witness){0, first, batch->samples, inputs}, 0);
    GError *problem = NULL;
    if (!opens || qc_trial_open(self->trial, (QcSwitches){0}, &problem))
        self->latest.actual = qc_runtime_run(self->runtime, self->graph, inputs, &problem);
    if (!self->latest.actual)
        return qc_outcome_of_failure(problem, &self->outcome, error);
    if (!qc_trial_fits(self->trial, self->latest.actual, &self->outcome))
        return true;
    keep_witnesses(self);
    self->samples += batch->samples;
    if (actual)
        *actual = model_outputs(self, self->latest.actual);
    if (exact)
        *exact = model_outputs(self, qc_trial_exact(self->trial));
    return true;
}

static bool was_tried(const QcDeployment *self, const Witness *witness) {
    for (const Witness *earlier = self->witnesses; earlier < witness; earlier++)
        if (earlier->actual && earlier->first == witness->first)
            return true;
    return false;
}

/* Leaves the first wrong outcome, or else the right one that could hide most. */
static bool try_witnesses(QcDeployment *self, GError **error) {
    self->outcome.allowed_db = NAN;
    for (const Witness *witness = self->witnesses;
         witness < self->witnesses + (ptrdiff_t)CRITERIA * self->graph->n_outputs; witness++) {
        g_auto(QcOutcome) outcome = {0};
        if (!witness->actual || was_tried(self, witness))
            continue;
        if (!qc_trial_set_inputs(self->trial, witness->inputs, error) ||
            !qc_trial_judge(self->trial, witness->actual, &outcome, error))
            return false;
        if (outcome.kind != QC_RIGHT || outcome.blind ||
            (!self->outcome.blind && !(outcome.allowed_db >= self->outcome.allowed_db))) {
            QcOutcome earlier = self->outcome;
            self->outcome = outcome;
            outcome = earlier;
        }
        if (self->outcome.kind != QC_RIGHT) {
            set_witness(&self->latest, witness, 0);
            break;
        }
    }
    return true;
}

/* A failure that took several batches to come has no place in the model. */
static bool recurs(QcDeployment *self, bool *again, GError **error) {
    g_auto(QcOutcome) outcome = {0};
    *again = self->trial && self->outcome.kind != QC_HUNG && self->outcome.kind != QC_GARBLED;
    if (!*again)
        return true;
    bool ran = qc_trial_run(self->trial, (QcSwitches){0}, &outcome, error);
    *again = outcome.kind == self->outcome.kind;
    return ran;
}

bool qc_deployment_judge(QcDeployment *self, QcDiagnosis *diagnosis, QcFinding **finding, GError **error) {
    bool again = false;
    if (self->outcome.kind == QC_RIGHT && !try_witnesses(self, error))
        return false;
    if (self->outcome.kind == QC_RIGHT)
        return true;
    if (!recurs(self, &again, error) ||
        (again && !qc_trial_diagnose(self->trial, self->outcome.kind, diagnosis, error)))
        return false;
    *finding = qc_diagnosis_finding(self->runtime, &self->outcome, diagnosis);
    qc_name_runtime_cause(self->runtime, diagnosis, *finding);
    if (self->trial && !again && self->outcome.kind != QC_HUNG && self->outcome.kind != QC_GARBLED)
        qc_finding_detail(*finding,
                          "it did not happen again on the same samples, so it could not be narrowed down");
    if (self->trial) {
        qc_finding_figure(*finding, "first_sample", (double)self->latest.first);
        qc_finding_figure(*finding, "samples", (double)self->latest.samples);
    }
    return true;
}

static void note_what_could_hide(const QcDeployment *self, QcResult *result) {
    const QcOutcome *outcome = &self->outcome;
    const char *title = qc_runtime_title(self->runtime);
    g_ptr_array_add(result->notes,
                    isnan(outcome->allowed_db)
                        ? g_strdup_printf("%s gave the outputs of exact arithmetic", title)
                        : g_strdup_printf("only the outputs of %s were seen, so a fault shows only if it "
                                          "costs more than rounding: against a run with no rounding, '%s' "
                                          "keeps %.1f dB on its worst batch, and %.1f dB would still pass",
                                          title,
                                          self->graph->values[self->graph->outputs[outcome->output]]->name,
                                          outcome->sqnr_db, outcome->allowed_db));
}

bool qc_deployment_report(QcDeployment *self, QcResult *result, char **doubt, GError **error) {
    g_auto(QcDiagnosis) diagnosis = {0};
    QcFinding *finding = NULL;
    if (!qc_deployment_judge(self, &diagnosis, &finding, error))
        return false;
    json_object_set_new(result->environment, "runtime", json_string(qc_runtime_title(self->runtime)));
    json_object_set_new(result->environment, "runtime_sessions",
                        json_integer(qc_runtime_opened(self->runtime)));
    int64_t total = qc_dataset_count(self->job->inputs);
    if (finding)
        g_ptr_array_add(result->findings, finding);
    else if (self->samples > 0)
        note_what_could_hide(self, result);
    if (self->samples < total)
        g_ptr_array_add(
            result->notes,
            g_strdup_printf("the runtime gave outputs for %" PRId64 " of %" PRId64 " samples%s",
                            self->samples, total,
                            self->job->candidate ? "; the rest count as exact arithmetic has them" : ""));
    if (!*doubt && self->samples < total)
        *doubt = g_strdup("the runtime did not run every sample");
    if (!*doubt && self->outcome.blind)
        *doubt = g_strdup(
            "the runtime is far from exact arithmetic, but in this model rounding alone could do that");
    return true;
}
