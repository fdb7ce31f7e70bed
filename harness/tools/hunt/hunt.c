#include "harness/tools/hunt.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "harness/run/runtime_cause.h"
#include "harness/tools/hunt/generate.h"
#include "harness/tools/hunt/symptom.h"
#include "reports/store/text.h"

static const double PATIENCE = 20; /* seconds, for a graph that takes milliseconds */

typedef struct {
    QcRuntime *runtime;
    QcHuntPlan plan;
    FILE *stream;
    QcHuntTally *tally;
    GPtrArray *faults;
    GTimer *timer;
    double shown; /* when progress was last shown */
    char *last_refusal;
} Hunt;

static int64_t graphs_run(const QcHuntTally *tally) {
    return tally->right + tally->wrong + tally->unsupported + tally->unjudged;
}

/* A terminal gets one line that is rewritten, and a log a new line now and then. */
static void show_progress(Hunt *hunt) {
    bool live = isatty(STDERR_FILENO);
    double now = g_timer_elapsed(hunt->timer, NULL);
    if (now - hunt->shown < (live ? 0.2 : 10))
        return;
    hunt->shown = now;
    (void)fprintf(stderr, "%s%.0f s: %" PRId64 " graphs, %d fault%s%s", live ? "\r\033[K" : "", now,
                  graphs_run(hunt->tally), hunt->tally->faults, qc_plural(hunt->tally->faults),
                  live ? "\r" : "\n");
}

static void wipe_progress(void) {
    if (isatty(STDERR_FILENO))
        (void)fputs("\r\033[K", stderr);
}

/* Making the folder is what claims its name, so nothing is ever written over. */
static char *claim_folder(const char *out, const QcSymptom *fault, GError **error) {
    g_autofree char *name = qc_symptom_name(fault), *first = g_build_filename(out, name, NULL);
    for (int number = 1;; number++) {
        g_autofree char *folder = number == 1 ? g_strdup(first) : g_strdup_printf("%s-%d", first, number);
        if (mkdir(folder, 0777) == 0)
            return g_steal_pointer(&folder);
        if (errno != EEXIST) {
            qc_fail_as(error, QC_ERROR_IO, "%s: cannot make the folder: %s", folder, g_strerror(errno));
            return NULL;
        }
    }
}

static char *details_of(const QcFinding *finding) {
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < finding->details->len; i++) {
        g_autofree char *detail = qc_text_printable(finding->details->pdata[i]);
        g_string_append_printf(text, "  = %s\n", detail);
    }
    return g_string_free(text, FALSE);
}

/* The evidence for a cause is left to the folder's README. */
static bool report(Hunt *hunt, const QcSymptom *fault, const QcDiagnosis *diagnosis, const char *family,
                   GError **error) {
    g_autoptr(QcFinding) finding = qc_diagnosis_finding(hunt->runtime, &diagnosis->outcome, diagnosis);
    int nodes = qc_trial_graph(diagnosis->piece)->n_nodes;
    qc_finding_detail(finding, "%d node%s, cut from graph %" PRId64 " of seed %" PRIu64 " (%s)", nodes,
                      qc_plural(nodes), graphs_run(hunt->tally), hunt->plan.seed, family);
    g_autofree char *details = details_of(finding), *folder = claim_folder(hunt->plan.out, fault, error);
    qc_name_runtime_cause(hunt->runtime, diagnosis, finding);
    if (!folder || !qc_diagnosis_write(diagnosis, finding, folder, error))
        return false;
    g_autofree char *place = qc_text_shell(folder), *message = qc_text_printable(finding->message);
    wipe_progress();
    (void)fprintf(hunt->stream, "%s\n  error[%s]: %s\n%s", place, finding->cause, message, details);
    (void)fflush(hunt->stream);
    return true;
}

/* One run with a known fault's optimizers off spares the whole search. */
static bool check_known(const Hunt *hunt, QcTrial *trial, QcOutcomeKind kind, bool *known, GError **error) {
    g_auto(QcOutcome) outcome = {0};
    for (guint i = 0; i < hunt->faults->len && !*known; i++) {
        const QcSymptom *fault = hunt->faults->pdata[i];
        if (!*fault->optimizers || !qc_symptom_may_lie_in(fault, kind, qc_trial_graph(trial)))
            continue;
        if (!qc_trial_run(trial, (QcSwitches){(const char *const *)fault->optimizers}, &outcome, error))
            return false;
        *known = outcome.kind == QC_RIGHT;
    }
    return true;
}

/* Where nothing could be cut, the whole graph is the test case, and the trial and its outcome are taken. */
static bool track_down(Hunt *hunt, QcTrial **trial, QcOutcome *outcome, const char *family, GError **error) {
    g_auto(QcDiagnosis) diagnosis = {0};
    bool known = false;
    if (!check_known(hunt, *trial, outcome->kind, &known, error))
        return false;
    if (known)
        return true;
    if (!qc_trial_diagnose(*trial, outcome->kind, &diagnosis, error))
        return false;
    bool whole = !diagnosis.piece;
    if (whole) {
        qc_outcome_clear(&diagnosis.outcome);
        diagnosis.piece = g_steal_pointer(trial);
        diagnosis.outcome = *outcome;
        *outcome = (QcOutcome){0};
    }
    g_autoptr(QcSymptom) fault = qc_symptom_new(diagnosis.outcome.kind, &diagnosis.cure,
                                                whole ? NULL : qc_trial_graph(diagnosis.piece));
    for (guint i = 0; i < hunt->faults->len; i++)
        if (qc_symptom_is_same(hunt->faults->pdata[i], fault))
            return true;
    if (!report(hunt, fault, &diagnosis, family, error))
        return false;
    g_ptr_array_add(hunt->faults, g_steal_pointer(&fault));
    hunt->tally->faults++;
    return true;
}

static bool try_graph(Hunt *hunt, GError **error) {
    QcHuntTally *tally = hunt->tally;
    g_auto(QcDrawn) drawn = qc_hunt_draw(hunt->plan.seed, graphs_run(tally));
    g_autoptr(GError) problem = NULL;
    g_autoptr(QcTrial) trial =
        qc_trial_new(hunt->runtime, (QcStated){drawn.graph, drawn.opset}, NULL, drawn.inputs, &problem);
    if (!trial) {
        g_autofree char *why = qc_text_printable(problem->message);
        wipe_progress();
        (void)fprintf(hunt->stream, "note: qcheck itself cannot compute graph %" PRId64 ": %s\n",
                      graphs_run(tally), why);
        tally->unjudged++;
        return true;
    }
    g_auto(QcOutcome) outcome = {0}, plain = {0};
    if (!qc_trial_run(trial, (QcSwitches){0}, &outcome, error) ||
        (outcome.kind == QC_REFUSED &&
         !qc_trial_run(trial, (QcSwitches){.unoptimized = true}, &plain, error)))
        return false;
    if (outcome.kind == QC_RIGHT) {
        ++*(outcome.blind ? &tally->unjudged : &tally->right);
    } else if (plain.kind == QC_REFUSED) {
        g_free(hunt->last_refusal);
        hunt->last_refusal = qc_text_printable(plain.words);
        tally->unsupported++;
    } else {
        if (!track_down(hunt, &trial, &outcome, drawn.family, error))
            return false;
        tally->wrong++;
    }
    return true;
}

static void print_tally(const Hunt *hunt) {
    const QcHuntTally *tally = hunt->tally;
    g_autofree char *title = qc_text_printable(qc_runtime_title(hunt->runtime));
    (void)fprintf(
        hunt->stream,
        "%s%" PRId64 " graphs of seed %" PRIu64 " in %.0f s: %" PRId64 " right, %" PRId64 " wrong, %" PRId64
        " that the runtime does not support, %" PRId64 " that could not be judged\n",
        tally->faults ? "\n" : "", graphs_run(tally), hunt->plan.seed, g_timer_elapsed(hunt->timer, NULL),
        tally->right, tally->wrong, tally->unsupported, tally->unjudged);
    if (tally->faults > 0)
        (void)fprintf(hunt->stream,
                      "FAIL  %d distinct fault%s in %s; each folder's README.md says how to see it\n",
                      tally->faults, qc_plural(tally->faults), title);
    else if (tally->right > 0)
        (void)fprintf(hunt->stream, "PASS  no fault found in %s\n", title);
    else
        (void)fprintf(hunt->stream, "INCONCLUSIVE  no graph could be judged on %s%s%s\n", title,
                      hunt->last_refusal ? "; it last said: " : "",
                      hunt->last_refusal ? hunt->last_refusal : "");
}

bool qc_hunt(QcRuntime *runtime, QcHuntPlan plan, FILE *stream, QcHuntTally *tally, GError **error) {
    *tally = (QcHuntTally){0};
    if (!qc_runtime_start(runtime, error))
        return false;
    if (g_mkdir_with_parents(plan.out, 0777) != 0 || access(plan.out, W_OK | X_OK) != 0)
        return qc_fail_as(error, QC_ERROR_IO, "--out %s: cannot write to a folder there: %s", plan.out,
                          g_strerror(errno));
    qc_runtime_set_patience(runtime, PATIENCE);
    g_autoptr(GPtrArray) faults = g_ptr_array_new_with_free_func((GDestroyNotify)qc_symptom_free);
    g_autoptr(GTimer) timer = g_timer_new();
    Hunt hunt = {runtime, plan, stream, tally, faults, timer};
    bool sound = true;
    while (sound && (double)graphs_run(tally) < plan.graphs && g_timer_elapsed(timer, NULL) < plan.seconds) {
        sound = try_graph(&hunt, error);
        show_progress(&hunt);
    }
    wipe_progress();
    if (sound)
        print_tally(&hunt);
    else
        g_prefix_error(error, "graph %" PRId64 " of seed %" PRIu64 ": ", graphs_run(tally), plan.seed);
    g_free(hunt.last_refusal);
    return sound;
}
