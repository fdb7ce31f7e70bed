/* One tuning run: check the start, search on the first samples, and confirm on the rest. */
#include <math.h>

#include "harness/run.h"
#include "harness/suite/keys.h"
#include "harness/tools/tune/repair.h"
#include "harness/tools/tune/tuner.h"
#include "harness/verdict/causes.h"

enum { MAX_RAISES = 3, CHECKED_BATCHES = 4 };

static void clear_quantizer(QcQuantizer *quantizer) {
    for (QcOption *option = quantizer->options; option < quantizer->options + quantizer->n_options;
         option++) {
        qc_kernel_free(option->kernel);
        qc_graph_free(option->body);
        g_free(option->effect);
    }
    g_array_unref(quantizer->values);
    g_array_unref(quantizer->units);
    g_array_unref(quantizer->owners);
}

static void clear_tuner(QcTuner *tuner) {
    for (int q = 0; q < tuner->n_quantizers; q++)
        clear_quantizer(&tuner->quantizers[q]);
    for (int unit = 0; unit < tuner->n_units; unit++)
        g_clear_pointer(&tuner->units[unit].patterns, g_ptr_array_unref);
    g_clear_pointer(&tuner->unit_of_node, g_hash_table_unref);
    g_clear_pointer(&tuner->calibrated, g_hash_table_unref);
    g_clear_pointer(&tuner->samples, g_array_unref);
    g_clear_pointer(&tuner->unseen_outputs, g_ptr_array_unref);
    g_clear_pointer(&tuner->floated, g_ptr_array_unref);
    void *plain[] = {tuner->quantizers, tuner->units, tuner->choices, tuner->score, tuner->floor_db};
    for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
        g_free(plain[i]);
    qc_pipeline_free(tuner->start);
    g_clear_error(&tuner->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcTuner, clear_tuner)

static void clear_round(QcConfirmation *confirmed) {
    g_clear_pointer(&confirmed->pipeline, qc_pipeline_free);
    g_clear_pointer(&confirmed->result, qc_result_free);
    g_clear_pointer(&confirmed->after, g_free);
    g_clear_pointer(&confirmed->suite.rules, g_ptr_array_unref);
}

static void clear_confirmation(QcConfirmation *confirmed) {
    clear_round(confirmed);
    g_free(confirmed->start);
    g_free(confirmed->before);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcConfirmation, clear_confirmation)

static bool check_request(const QcJob *job, const QcTarget *target, GError **error) {
    for (guint b = 0; b < target->min_sqnr_db->len; b++) {
        const char *name = g_array_index(target->min_sqnr_db, QcBound, b).output;
        bool known = !name;
        for (int i = 0; !known && i < job->model->n_outputs; i++)
            known = g_str_equal(name, job->model->values[job->model->outputs[i]]->name);
        if (!known)
            return qc_fail(error, "--min-sqnr: the model has no output '%s'; its first is '%s'", name,
                           job->model->values[job->model->outputs[0]]->name);
    }
    if (!isnan(target->max_top1_drop) && !job->labels)
        return qc_fail(error, "--max-top1-drop needs labels; pass --labels FILE");
    if (qc_dataset_count(job->inputs) < 2)
        return qc_fail(error,
                       "tuning needs at least 2 samples, so that it can confirm on one that it has not "
                       "seen; pass more --inputs");
    return true;
}

/* Before any sample runs, so that the refusal comes at once. */
static bool check_size(const QcJob *job, GError **error) {
    g_autoptr(QcPipeline) pipeline = qc_pipeline_new(job, QC_STAGE_OBSERVED, NULL, error);
    if (!pipeline)
        return false;
    const QcGraph *graph = pipeline->fused;
    int units = 0;
    for (int first = 0; first < graph->n_nodes; first = qc_graph_group_end(graph, first))
        units += g_hash_table_contains(pipeline->observed->qconfigs, graph->nodes[first]->name);
    if (units == 0)
        return qc_fail(error,
                       "the qconfig quantizes no node, so there is nothing to tune; pass --qconfig default");
    if (units > QC_MAX_UNITS)
        return qc_fail_as(error, QC_ERROR_LIMIT,
                          "the model has %d quantized nodes, and tuning takes %d; tune a part of it", units,
                          QC_MAX_UNITS);
    return true;
}

static bool prepare(QcTuner *tuner) {
    GError **error = &tuner->error;
    if (tuner->job->suite->inject)
        return qc_fail(error, "no qconfig describes an injected fault; drop --inject, or pass --inject null");
    if (!(tuner->start = qc_pipeline_new(tuner->job, QC_STAGE_LOWERED, NULL, error)))
        return false;
    tuner->n_outputs = tuner->start->reference->n_outputs;
    qc_find_units(tuner);
    qc_find_quantizers(tuner);
    tuner->choices = qc_start_choices(tuner);
    tuner->floated = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);

    if (!qc_load_tuning_samples(tuner) || !(tuner->score = qc_try(tuner, tuner->choices, false)))
        return false;
    if (!isnan(tuner->target->max_top1_drop) && tuner->classifier == QC_NONE)
        return qc_fail(error,
                       "--max-top1-drop needs an output that holds one score per class; use --min-sqnr");
    tuner->floor_db = g_new(double, tuner->n_outputs);
    for (int i = 0; i < tuner->n_outputs; i++)
        tuner->floor_db[i] = qc_output_target_db(tuner, i, qc_score_db(tuner->score, i));
    if (!qc_shadow_options(tuner))
        return false;
    tuner->min_int8 =
        isnan(tuner->target->min_int8) ? qc_int8_percent(tuner, tuner->choices) / 2 : tuner->target->min_int8;
    return qc_measure_effects(tuner);
}

static bool proposes_8_bits(const QcTuner *tuner) {
    for (int unit = 0; unit < tuner->n_units; unit++)
        if (qc_proposes_8_bits(tuner, unit))
            return true;
    return false;
}

/* From the rules alone, as `qcheck run` builds it. */
static bool confirm_on_unseen(QcTuner *tuner, QcConfirmation *confirmed) {
    clear_round(confirmed);
    confirmed->rounds++;
    confirmed->suite = *tuner->job->suite;
    confirmed->suite.rules = qc_choices_rules(tuner, tuner->choices);
    confirmed->job = *tuner->job;
    confirmed->job.suite = &confirmed->suite;
    return !tuner->error &&
           (confirmed->pipeline = qc_pipeline_new(&confirmed->job, QC_STAGE_LOWERED, NULL, &tuner->error)) &&
           (confirmed->after = qc_try_unseen(tuner, confirmed->pipeline->plan, proposes_8_bits(tuner)));
}

/* The whole ladder, on every sample. */
static bool confirm_by_run(QcTuner *tuner, QcConfirmation *confirmed) {
    if (!(confirmed->result = qc_job_run(&confirmed->job, NULL, &tuner->error)))
        return false;
    for (guint i = 0; i < confirmed->result->findings->len; i++) {
        const QcFinding *finding = confirmed->result->findings->pdata[i];
        for (guint n = 0;
             qc_finding_is(finding, &QC_ACCUMULATOR_SATURATION) && n < confirmed->result->nodes->len; n++) {
            const QcNodeResult *row = confirmed->result->nodes->pdata[n];
            int unit = row->nodes[0] && qc_finding_covers(finding, row->tensor)
                           ? qc_unit_of(tuner, row->nodes[0])
                           : QC_NONE;
            if (unit == QC_NONE)
                continue;
            tuner->units[unit].saturates = true;
            tuner->units[unit].saturated |= finding->severity == QC_SEVERITY_ERROR;
        }
    }
    return true;
}

/* By how much an output misses the target, on the unseen samples or in the run; not positive if it meets
 * it. */
static double shortfall_db(const QcTuner *tuner, const QcConfirmation *confirmed, int output) {
    const QcResult *result = confirmed->result;
    double lack = qc_output_target_db(tuner, output, qc_score_db(confirmed->before, output)) -
                  qc_score_db(confirmed->after, output);
    double drop = qc_top1_drop(confirmed->after->top1);
    if (result) {
        lack = fmax(lack, qc_output_target_db(tuner, output, qc_score_db(confirmed->start, output)) -
                              qc_result_output_db(result, output));
        drop = fmax(drop, result->float_top1 - result->quantized_top1);
    }
    return output == tuner->classifier && qc_top1_falls_short(tuner->target, drop)
               ? fmax(lack, QC_TOP1_STEP_DB)
               : lack;
}

static bool falls_short(const QcTuner *tuner, const QcConfirmation *confirmed) {
    for (int i = 0; i < tuner->n_outputs; i++)
        if (shortfall_db(tuner, confirmed, i) > 0)
            return true;
    return false;
}

/* The tuning samples flattered the choices, so the search aims that much higher on them. */
static bool raise_floors(QcTuner *tuner, const QcConfirmation *confirmed, int *raises) {
    if (!falls_short(tuner, confirmed) || !qc_meets_floors(tuner, tuner->score) || (*raises)++ >= MAX_RAISES)
        return false;
    for (int i = 0; i < tuner->n_outputs; i++)
        if (shortfall_db(tuner, confirmed, i) > 0)
            tuner->floor_db[i] =
                qc_score_db(tuner->score, i) + shortfall_db(tuner, confirmed, i) + QC_MARGIN_DB;
    return true;
}

/* Each further round raises the floors, which is bounded, or takes 8-bit weights from a layer for good. */
static bool search_and_confirm(QcTuner *tuner, QcConfirmation *confirmed) {
    if (!(confirmed->before = qc_try_unseen(tuner, tuner->start->plan, false)))
        return false;
    confirmed->start = qc_score_sum(tuner, tuner->score, confirmed->before);
    for (int raises = 0;;) {
        qc_improve_schemes(tuner);
        qc_leave_nodes_float(tuner);
        if (!confirm_on_unseen(tuner, confirmed))
            return false;
        if (qc_avoid_saturation(tuner) || raise_floors(tuner, confirmed, &raises))
            continue;
        if (!confirm_by_run(tuner, confirmed))
            return false;
        if (!qc_avoid_saturation(tuner) && !raise_floors(tuner, confirmed, &raises))
            break;
    }
    confirmed->met = !falls_short(tuner, confirmed) && qc_keeps_enough_int8(tuner, tuner->choices);
    return true;
}

/* The first samples show nearly every bug, and the confirming run shows the rest. */
static QcResult *check_start(const QcJob *job, GError **error) {
    const QcSuite *suite = job->suite;
    int64_t size = 0;
    g_autoptr(QcDataset) first = qc_dataset_open(suite->inputs ? suite->inputs : suite->calibration,
                                                 job->model, suite->preprocess, error);
    if (!first || !qc_batch_size(first, &size, error))
        return NULL;
    qc_dataset_truncate(first, CHECKED_BATCHES * size);
    QcJob shorter = *job;
    shorter.inputs = first;
    shorter.calibration = job->calibration ? job->calibration : job->inputs;
    return qc_job_run(&shorter, NULL, error);
}

static QcTuneOutcome tune_job(const QcJob *job, const QcTarget *target, const char *out, FILE *stream,
                              GError **error) {
    g_autoptr(QcStaging) folder =
        check_size(job, error) ? qc_staging_open(out, QC_TUNING_FILES, error) : NULL;
    g_auto(QcTuner) tuner = {job, target};
    g_auto(QcConfirmation) confirmed = {0};
    g_autoptr(QcResult) start = folder ? check_start(job, error) : NULL;
    if (!start)
        return QC_TUNE_COULD_NOT_RUN;
    if (qc_print_bugs(stream, start))
        return QC_TUNE_BLOCKED;
    if (!prepare(&tuner) || !search_and_confirm(&tuner, &confirmed)) {
        g_propagate_error(error, g_steal_pointer(&tuner.error));
        return QC_TUNE_COULD_NOT_RUN;
    }
    if (qc_print_bugs(stream, confirmed.result))
        return QC_TUNE_BLOCKED;
    if (!qc_write_tuning(&tuner, &confirmed, folder, error))
        return QC_TUNE_COULD_NOT_RUN;
    qc_print_tuning(stream, &tuner, &confirmed, out);
    return confirmed.met ? QC_TUNE_MET : QC_TUNE_OUT_OF_REACH;
}

QcTuneOutcome qc_tune(const QcSuite *suite, const QcTarget *target, const char *out, FILE *stream,
                      GError **error) {
    if (suite->recorded) {
        qc_fail(error,
                "a recording cannot be tuned, as it would have to be made again; pass --recorded null");
        return QC_TUNE_COULD_NOT_RUN;
    }
    QcSuite unexpecting = *suite;
    unexpecting.runtime = NULL; /* trials run on qcheck's own kernels, and so must what confirms them */
    qc_expectations_init(&unexpecting.expect);
    g_autoptr(QcJob) job = qc_job_open(&unexpecting, true, error);
    QcTuneOutcome outcome = !job || !check_request(job, target, error) ? QC_TUNE_COULD_NOT_RUN
                            : suite->candidate ? qc_repair(job, target, out, stream, error)
                                               : tune_job(job, target, out, stream, error);
    qc_expectations_clear(&unexpecting.expect);
    return outcome;
}
