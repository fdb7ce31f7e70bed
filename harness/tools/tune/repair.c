/* One repair: check the candidate, search on the first samples, and confirm on the rest and by a run. */
#include "harness/tools/tune/repair.h"

#include <math.h>

#include "harness/run.h"
#include "harness/verdict.h"
#include "reference/onnx.h"
#include "reference/passes.h"

enum { MAX_CULPRITS = 2 * QC_MAX_UNITS, MAX_ROUNDS = 8 };

static void clear_repair(QcRepair *repair) {
    for (int c = 0; repair->undoings && c < repair->culprits->count; c++)
        g_array_unref(repair->undoings[c].segments);
    void *plain[] = {repair->inputs,   repair->outputs, repair->undoings,
                     repair->floor_db, repair->undone,  repair->tuning_start,
                     repair->tuned,    repair->before,  repair->after};
    for (size_t i = 0; i < G_N_ELEMENTS(plain); i++)
        g_free(plain[i]);
    g_clear_pointer(&repair->batches, g_array_unref);
    qc_bench_clear(&repair->bench);
    g_clear_pointer(&repair->gauge, qc_gauge_free);
    qc_check_free(repair->check);
    qc_pairing_free(repair->pairing);
    qc_pipeline_free(repair->pipeline);
    qc_result_free(repair->start);
    qc_result_free(repair->rows);
    qc_result_free(repair->result);
    g_clear_error(&repair->error);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcRepair, clear_repair)

static bool find_culprits(QcRepair *repair) {
    const QcJob *job = repair->job;
    GError **error = &repair->error;
    if (job->suite->inject)
        return qc_fail(
            error, "an injected fault would be written to the file; drop --inject, or pass --inject null");
    if (!job->candidate)
        return qc_fail(error, "%s", job->candidate_flaw);
    for (int i = 0; i < job->candidate->n_inputs; i++)
        if (job->candidate->values[job->candidate->inputs[i]]->pin)
            return qc_fail(error,
                           "the candidate branches on its input '%s', and a repaired file would lose one "
                           "branch; tune a file that has only one",
                           job->candidate->values[job->candidate->inputs[i]]->name);
    g_autoptr(QcGraph) folded = qc_graph_fold(job->candidate, error);
    if (!folded || !qc_match_ends(folded, job->model, &repair->inputs, &repair->outputs, error) ||
        !(repair->pipeline = qc_pipeline_new(job, QC_STAGE_LOWERED, NULL, error)) ||
        !(repair->pairing = qc_job_pair(job, repair->pipeline, error)))
        return false;
    repair->rows = qc_result_new("tune");
    repair->check = qc_check_new(job, repair->pipeline, repair->pairing, repair->rows, QC_POLICY);
    repair->gauge = qc_gauge_new(repair->pipeline->reference, job->suite->mask, error);
    if (!repair->gauge)
        return false;
    repair->bench = qc_bench_new(repair->check, repair->gauge);
    repair->culprits = qc_bench_culprits(&repair->bench);
    if (repair->culprits->count == 0)
        return qc_fail(error,
                       "the candidate has no quantizer, cast or rounded weight to undo; pass --candidate "
                       "null to tune qcheck's own quantization of the model");
    if (repair->culprits->count > MAX_CULPRITS)
        return qc_fail_as(error, QC_ERROR_LIMIT,
                          "the candidate has %d %s, and tuning takes %d; tune a part of it",
                          repair->culprits->count, qc_culprits_noun(repair->culprits), MAX_CULPRITS);
    qc_find_undoings(repair);
    return true;
}

static bool measures(const QcRepair *repair, const char *output) {
    for (int p = 0; p < repair->gauge->n_parts; p++)
        if (repair->gauge->parts[p].kind != QC_PART_CLASSES &&
            (!output || g_str_equal(output, qc_repair_output_name(repair, p))))
            return true;
    return false;
}

static bool check_targets(QcRepair *repair) {
    const GArray *bounds = repair->target->min_sqnr_db;
    if (!measures(repair, NULL))
        return qc_fail(&repair->error,
                       "every output holds integers or a cache, which have no SQNR to tune for; "
                       "end both models at their scores");
    for (guint b = 0; b < bounds->len; b++)
        if (!measures(repair, g_array_index(bounds, QcBound, b).output))
            return qc_fail(&repair->error, "--min-sqnr: '%s' holds integers or a cache; name another output",
                           g_array_index(bounds, QcBound, b).output);
    if (!isnan(repair->target->max_top1_drop) && repair->classifier == QC_NONE)
        return qc_fail(&repair->error,
                       "--max-top1-drop needs an output that holds one score per class; use --min-sqnr");
    return true;
}

static bool prepare(QcRepair *repair) {
    if (!find_culprits(repair) || !qc_repair_load_samples(repair) || !check_targets(repair))
        return false;
    repair->undone = g_new0(bool, repair->culprits->count);
    if (!(repair->tuning_start = qc_repair_try(repair, repair->undone)) ||
        !(repair->before = qc_repair_try_unseen(repair, repair->undone)))
        return false;
    repair->tuned =
        g_memdup2(repair->tuning_start, sizeof(QcRepairScore) + repair->gauge->n_parts * sizeof(QcPartSums));
    repair->floor_db = g_new(double, repair->gauge->n_parts);
    for (int p = 0; p < repair->gauge->n_parts; p++)
        repair->floor_db[p] = qc_part_target_db(repair, p, repair->tuning_start);
    repair->min_int8 = isnan(repair->target->min_int8) ? qc_repair_int8_percent(repair, repair->undone) / 2
                                                       : repair->target->min_int8;
    return true;
}

/* Writes the file, and checks it from its bytes as `qcheck run` would. */
static bool confirm_by_run(QcRepair *repair, QcStaging *folder) {
    GError **error = &repair->error;
    g_autoptr(QcGraph) repaired = qc_repaired_graph(repair, error);
    qc_staging_discard(folder);
    const char *path = qc_staging_add(folder, "quantized.onnx");
    bool invalid = false;
    g_autoptr(QcGraph) loaded = repaired && qc_onnx_save(repaired, path, (QcOnnxStyle){0}, error)
                                    ? qc_onnx_load_suspect(path, (QcConditions){0}, &invalid, error)
                                    : NULL;
    if (!loaded)
        return false;
    g_free(loaded->producer); /* so that help still speaks of the user's tool */
    loaded->producer = g_strdup(repair->job->candidate->producer);
    QcJob job = *repair->job;
    job.candidate = loaded;
    repair->result = qc_job_run(&job, NULL, error);
    return repair->result != NULL;
}

/* By how much a part misses the target, on the unseen samples or in the run; not positive if it meets it. */
static double shortfall_db(const QcRepair *repair, int p) {
    const QcPart *part = &repair->gauge->parts[p];
    const QcResult *result = repair->result;
    double lack =
               fmax(qc_part_target_db(repair, p, repair->before) - qc_part_db(&repair->after->parts[p]), 0),
           drop = qc_top1_drop(repair->after->top1);
    if (result && part->whole && part->kind != QC_PART_CLASSES) {
        lack = fmax(lack, qc_target_db(repair->target, qc_repair_output_name(repair, p),
                                       qc_result_output_db(repair->start, part->output)) -
                              qc_result_output_db(result, part->output));
        drop = fmax(drop, result->float_top1 - result->quantized_top1);
    }
    return part->whole && part->output == repair->classifier && qc_top1_falls_short(repair->target, drop)
               ? fmax(lack, QC_TOP1_STEP_DB)
               : lack;
}

static bool falls_short(const QcRepair *repair) {
    for (int p = 0; p < repair->gauge->n_parts; p++)
        if (shortfall_db(repair, p) > 0)
            return true;
    return false;
}

/* The tuning samples flattered the choice, so the search aims that much higher on them. The margin doubles,
 * as what harms the unseen samples may rank low. */
static bool raise_floors(QcRepair *repair) {
    if (!falls_short(repair) || !qc_repair_meets_floors(repair, repair->tuned) ||
        repair->rounds == MAX_ROUNDS)
        return false;
    for (int p = 0; p < repair->gauge->n_parts; p++)
        if (shortfall_db(repair, p) > 0)
            repair->floor_db[p] = qc_part_db(&repair->tuned->parts[p]) + shortfall_db(repair, p) +
                                  ldexp(QC_MARGIN_DB, repair->rounds - 1);
    return true;
}

static bool search_and_confirm(QcRepair *repair, QcStaging *folder) {
    for (bool again = true; again;) {
        repair->rounds++;
        g_clear_pointer(&repair->after, g_free);
        g_clear_pointer(&repair->result, qc_result_free);
        if (!qc_repair_search(repair) || !(repair->after = qc_repair_try_unseen(repair, repair->undone)))
            return false;
        if (raise_floors(repair))
            continue;
        if (!confirm_by_run(repair, folder))
            return false;
        again = raise_floors(repair);
    }
    repair->met =
        !falls_short(repair) && qc_repair_int8_percent(repair, repair->undone) >= repair->min_int8 - 1e-9;
    return true;
}

QcTuneOutcome qc_repair(const QcJob *job, const QcTarget *target, const char *out, FILE *stream,
                        GError **error) {
    g_autoptr(QcStaging) folder = qc_staging_open(out, QC_REPAIR_FILES, error);
    /* On every sample, since undoing a quantizer could hide a bug from the confirming run. */
    g_auto(QcRepair) repair = {job, target, folder ? qc_job_run(job, NULL, error) : NULL};
    if (!repair.start)
        return QC_TUNE_COULD_NOT_RUN;
    if (qc_print_bugs(stream, repair.start))
        return QC_TUNE_BLOCKED;
    if (!prepare(&repair) || !search_and_confirm(&repair, folder)) {
        g_propagate_error(error, g_steal_pointer(&repair.error));
        return QC_TUNE_COULD_NOT_RUN;
    }
    if (qc_print_bugs(stream, repair.result)) {
        (void)fputs("note: it shows only once quantizers are undone; `qcheck run` does not find it\n",
                    stream);
        return QC_TUNE_BLOCKED;
    }
    if (!qc_write_repair(&repair, folder, error))
        return QC_TUNE_COULD_NOT_RUN;
    qc_print_repair(stream, &repair, out);
    return repair.met ? QC_TUNE_MET : QC_TUNE_OUT_OF_REACH;
}
