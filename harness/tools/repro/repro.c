/* Rebuilds the run, and tries cases from the smallest up. Each is written and then run from its files, and
 * the first that gives the finding again is kept. */
#include "harness/tools/repro.h"

#include <string.h>

#include "harness/run.h"
#include "harness/run/environment.h"
#include "harness/tools/repro/runtime.h"
#include "harness/tools/repro/scene.h"
#include "harness/verdict/baseline.h"
#include "harness/verdict/causes.h"
#include "reports/store/checksum.h"
#include "reports/store/text.h"

enum { FIRST_SAMPLES = 16, GROWTH = 8 };

static bool is_of_the_outputs(const QcFinding *finding) {
    const QcCause *cause = qc_cause_find(finding->cause);
    return cause && cause->kind == QC_QUALITY;
}

static bool is_at_a_node(const QcFinding *finding) {
    return finding->tensor && !is_of_the_outputs(finding) && !qc_finding_is(finding, &QC_INVALID_MODEL) &&
           !qc_finding_is(finding, &QC_EXPORT_DIFFERS);
}

static bool is_chosen(const QcFinding *finding, guint index, const char *choice) {
    guint64 number = 0;
    if (!choice)
        return is_at_a_node(finding);
    if (g_ascii_string_to_unsigned(choice, 10, 0, G_MAXUINT64, &number, NULL))
        return number == index + 1;
    const char *at = strchr(choice, '@');
    g_autofree char *cause = g_strndup(choice, strcspn(choice, "@"));
    return (!*cause || g_str_equal(cause, finding->cause)) &&
           (!at || qc_finding_covers(finding, at + 1) ||
            g_strv_contains((const char *const *)finding->nodes, at + 1));
}

/* A finding that lists many nodes is cut out at the one that is asked for. The run keeps the copy. */
static const QcFinding *moved_to(const QcResult *run, const QcFinding *finding, const char *tensor) {
    g_autoptr(GHashTable) rows = qc_result_index(run);
    const QcNodeResult *row = qc_result_lookup(rows, tensor);
    if (!row || g_str_equal(finding->tensor, tensor) || !qc_finding_covers(finding, tensor))
        return finding;
    QcFinding *moved = qc_finding_copy(finding);
    g_free(moved->tensor);
    g_strfreev(moved->nodes);
    moved->tensor = g_strdup(tensor);
    moved->nodes = g_strdupv(row->nodes);
    g_ptr_array_add(run->findings, moved);
    return moved;
}

const QcFinding *qc_repro_choose(const QcResult *run, const char *choice, GError **error) {
    const GPtrArray *findings = run->findings;
    const QcFinding *chosen = NULL;
    for (guint i = 0; !chosen && i < findings->len; i++)
        chosen = is_chosen(findings->pdata[i], i, choice) ? findings->pdata[i] : NULL;
    if (chosen && is_at_a_node(chosen))
        return choice && strchr(choice, '@') ? moved_to(run, chosen, strchr(choice, '@') + 1) : chosen;
    if (findings->len == 0)
        qc_fail(error, "the run has no finding, so there is nothing to reproduce");
    else if (chosen || !choice)
        qc_fail(error,
                "the finding %s is about the run as a whole, so no part of the model shows it; `qcheck "
                "show` lists the findings, and --finding picks one",
                (chosen ? chosen : (const QcFinding *)findings->pdata[0])->cause);
    else
        qc_fail(error,
                "--finding %s: the run has no such finding; give a number from 1 to %u, CAUSE or CAUSE@NODE",
                choice, findings->len);
    return NULL;
}

static void clear_scene(QcScene *scene) {
    g_free(scene->recorded);
    qc_pairing_free(scene->pairing);
    qc_pipeline_free(scene->pipeline);
    qc_job_free(scene->job);
    qc_suite_free(scene->suite);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcScene, clear_scene)

static bool open_job(QcScene *scene, GError **error) {
    const char *then = qc_result_environment(scene->run, "model_sha256");
    if (!json_object_get(scene->run->settings, "model"))
        return qc_fail(error,
                       "the run does not name its model's file; save the model, and run it from there");
    if (!(scene->suite = qc_suite_from_json(scene->run->settings, "result.json", error)))
        return false;
    g_autofree char *now = qc_file_sha256(scene->suite->model);
    if (then && now && !g_str_equal(then, now))
        return qc_fail(error, "%s has changed since the run; put back the file with sha256 %s, or run again",
                       scene->suite->model, then);
    if (!(scene->job = qc_job_open(scene->suite, true, error))) {
        g_prefix_error(error, "the run's files have moved or changed, so start from the folder that holds "
                              "them, or run again: ");
        return false;
    }
    g_autoptr(json_t) checksums = json_object();
    qc_describe_data(scene->job, checksums);
    const char *changed = qc_changed_data(scene->run->environment, checksums);
    return !changed ||
           qc_fail(error, "the run had other %s than its suite has now; put back the files, or run again",
                   changed);
}

static bool open_scene(QcScene *scene, GError **error) {
    scene->in_kernel = g_str_equal(scene->finding->stage, "kernel");
    if (!open_job(scene, error) ||
        !(scene->pipeline = qc_pipeline_new(scene->job, QC_STAGE_LOWERED, NULL, error)) ||
        !(scene->pairing = qc_job_pair(scene->job, scene->pipeline, error)))
        return false;
    bool in_recording =
        scene->job->recording && scene->in_kernel && scene->finding->severity == QC_SEVERITY_ERROR;
    return !in_recording || qc_find_recorded_segments(scene, error);
}

static bool has_cause(const QcResult *result, const char *cause) {
    for (guint i = 0; i < result->findings->len; i++)
        if (g_str_equal(((const QcFinding *)result->findings->pdata[i])->cause, cause))
            return true;
    return false;
}

/* The same cause at the same tensor, no less grave, and beside no error that only the cutting made. */
static const QcFinding *find_again(const QcScene *scene, const QcResult *result) {
    const QcFinding *wanted = scene->finding, *found = NULL;
    for (guint i = 0; i < result->findings->len; i++) {
        const QcFinding *finding = result->findings->pdata[i];
        g_autofree char *tensor = qc_text_valid(finding->tensor);
        if (finding->severity == QC_SEVERITY_ERROR && !is_of_the_outputs(finding) &&
            !has_cause(scene->run, finding->cause))
            return NULL;
        if (!found && g_str_equal(finding->cause, wanted->cause) && finding->severity <= wanted->severity &&
            (g_strcmp0(tensor, wanted->tensor) == 0 || qc_finding_covers(finding, wanted->tensor)))
            found = finding;
    }
    return found;
}

typedef struct {
    const QcScene *scene;
    QcStaging *folder;
    QcReproduction *made;
    GError *error; /* in writing; a case that cannot run has only failed */
} Attempts;

static bool is_over(const Attempts *attempts) {
    return attempts->made->reproduced || attempts->error;
}

static void attempt(Attempts *attempts, QcCase test) {
    if (is_over(attempts))
        return;
    attempts->made->attempts++;
    qc_staging_discard(attempts->folder);
    if (!qc_case_write(&test, attempts->folder, &attempts->error)) {
        if (attempts->error->code != QC_ERROR_IO)
            g_clear_error(&attempts->error);
        return;
    }
    g_autoptr(QcSuite) suite = qc_suite_open(qc_staging_draft(attempts->folder), NULL);
    g_autoptr(QcJob) job = suite ? qc_job_open(suite, true, NULL) : NULL;
    g_autoptr(QcResult) result = job ? qc_job_run(job, NULL, NULL) : NULL;
    const QcFinding *again = result ? find_again(attempts->scene, result) : NULL;
    if (again && qc_case_describe(&test, again, attempts->folder, &attempts->error))
        *attempts->made = (QcReproduction){true, attempts->made->attempts, test.cut->source->n_nodes,
                                           test.witness->sample, test.form != QC_AS_PIPELINE};
}

static bool suits(const QcScene *scene, const QcCut *cut, QcCaseForm form) {
    const char *stage = scene->finding->stage;
    bool happened = scene->in_kernel && scene->finding->severity == QC_SEVERITY_ERROR;
    switch (form) {
    case QC_AS_FLOAT_CANDIDATE:
        return cut->fused && (g_str_equal(stage, "fusion") || g_str_equal(stage, "any"));
    case QC_AS_QUANTIZED_CANDIDATE:
        return !happened && (scene->pipeline->foreign || !g_str_equal(stage, "config"));
    case QC_AS_RECORDING:
        return happened;
    default:
        return !scene->pipeline->foreign;
    }
}

/* Forms that freeze the fault into files come first. */
static void attempt_extent(Attempts *attempts, QcExtent extent, const GArray *witnesses) {
    const QcScene *scene = attempts->scene;
    g_autoptr(QcCut) cut = is_over(attempts) ? NULL : qc_cut_new(scene, extent);
    for (QcCaseForm form = 0; cut && form <= QC_AS_PIPELINE; form++) {
        for (guint i = 0; suits(scene, cut, form) && i < witnesses->len; i++) {
            const QcWitness *witness = &g_array_index(witnesses, QcWitness, i);
            attempt(attempts, (QcCase){scene, cut, witness, form, false});
            if (form == QC_AS_PIPELINE && scene->suite->inject)
                attempt(attempts, (QcCase){scene, cut, witness, form, true});
        }
    }
}

/* Most faults show in any sample, so the later ones are read only if the first ones fail. */
static void attempt_all(Attempts *attempts, const QcCut *group) {
    int64_t total = qc_dataset_count(attempts->scene->job->inputs);
    g_autoptr(GPtrArray) rounds = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (int64_t first = 0, end = FIRST_SAMPLES; first < total && !is_over(attempts);
         first = end, end *= GROWTH) {
        GArray *witnesses =
            qc_find_witnesses(attempts->scene, group, first, MIN(end, total), &attempts->error);
        if (!witnesses)
            return;
        g_ptr_array_add(rounds, witnesses);
        attempt_extent(attempts, QC_CUT_GROUP, witnesses);
    }
    for (QcExtent extent = QC_CUT_NEIGHBOURS; extent <= QC_CUT_MODEL; extent++)
        for (guint i = 0; i < rounds->len; i++)
            attempt_extent(attempts, extent, rounds->pdata[i]);
}

static bool repro_on_runtime(QcScene *scene, const char *runtime, const char *out, QcReproduction *made,
                             GError **error) {
    if (!open_job(scene, error) || (runtime && !qc_suite_override(scene->suite, "runtime", runtime, error)))
        return false;
    if (!scene->suite->runtime)
        return qc_fail(error, "the run's runtime was a program, which a stored run may not start; pass "
                              "--runtime cmd:PROGRAM again");
    return qc_repro_on_runtime(scene->job, scene->finding, out, made, error);
}

bool qc_repro(const QcResult *run, const QcFinding *finding, const char *runtime, const char *out,
              QcReproduction *made, GError **error) {
    static const char *const ALWAYS[] = {"suite.yaml", "model.onnx", "README.md", NULL};
    g_auto(QcScene) scene = {run, finding};
    *made = (QcReproduction){0};
    if (runtime && !g_str_equal(finding->stage, "kernel"))
        return qc_fail(error,
                       "the finding %s is about the file, so no runtime takes part; leave out --runtime",
                       finding->cause);
    if (runtime || json_object_get(finding->evidence, "runtime"))
        return repro_on_runtime(&scene, runtime, out, made, error);
    g_autoptr(QcStaging) folder =
        qc_staging_open(out, (QcFileSet){"repro", ALWAYS, .by_checksum = true}, error);
    if (!folder || !open_scene(&scene, error))
        return false;
    g_autoptr(QcCut) group = qc_cut_new(&scene, QC_CUT_GROUP);
    if (!group)
        return qc_fail(
            error, "no node of the model computes or reads '%s'; if the run's files have changed, run again",
            finding->tensor);
    Attempts attempts = {&scene, folder, made};
    attempt_all(&attempts, group);
    if (attempts.error) {
        g_propagate_error(error, attempts.error);
        return false;
    }
    return !made->reproduced || qc_staging_commit(folder, error);
}
