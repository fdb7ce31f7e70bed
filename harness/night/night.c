#include "harness/night/night.h"

#include <errno.h>
#include <fnmatch.h>
#include <unistd.h>

#include "harness/data/files.h"
#include "harness/night/apart.h"
#include "harness/night/roll.h"
#include "harness/run/run_folder.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

#define NOT_FINISHED "the night ended before this suite did, or is still going on"
#define VANISHED "the baseline has this suite, and tonight does not; put it back, or retire it with --accept"

bool qc_night_accepts(const QcNight *night, const char *suite) {
    for (GStrv glob = night->accept; glob && *glob; glob++)
        if (fnmatch(*glob, suite, FNM_NOESCAPE) == 0)
            return true;
    return false;
}

static bool has_file(const char *folder, const char *suite, const char *name) {
    g_autofree char *run = g_build_filename(folder, suite, NULL), *file = qc_staging_find(run, name);
    return g_file_test(file, G_FILE_TEST_EXISTS);
}

static bool has_run(const char *folder, const char *suite) {
    return folder && has_file(folder, suite, "result.json");
}

/* One that could not run has just a junit.xml, and must stay missed when that night is the next baseline. */
static void add_suites_below(const char *root, const char *within, int depth, GPtrArray *suites) {
    g_autofree char *folder = g_build_filename(root, within, NULL);
    g_auto(GStrv) names = depth < QC_MAX_SUITE_DEPTH ? qc_folder_names(folder, NULL) : NULL;
    for (GStrv name = names; name && *name; name++) {
        g_autofree char *suite = g_build_filename(within, *name, NULL);
        bool is_night = has_file(root, suite, "index.html");
        if (has_run(root, suite) || (has_file(root, suite, "junit.xml") && !is_night))
            g_ptr_array_add(suites, g_steal_pointer(&suite));
        else if (!is_night)
            add_suites_below(root, suite, depth + 1, suites);
    }
}

GPtrArray *qc_night_suites_in(const char *folder) {
    GPtrArray *suites = g_ptr_array_new_with_free_func(g_free);
    if (folder)
        add_suites_below(folder, "", 0, suites);
    return suites;
}

/* A suite that the baseline lacks is new, but a baseline that lacks them all is the wrong folder. */
static bool check_baseline(const QcNight *night, const GArray *suites, GError **error) {
    bool found = !night->baseline || night->owns_baseline;
    if (!found && access(night->baseline, F_OK) != 0)
        return qc_file_fail(night->baseline, errno, error);
    for (guint i = 0; !found && i < suites->len; i++)
        found = has_run(night->baseline, g_array_index(suites, QcListedSuite, i).name);
    return found || qc_fail(error,
                            "%s: for several suites, --baseline is the folder that holds their earlier runs, "
                            "such as %s/result.json",
                            night->baseline, g_array_index(suites, QcListedSuite, 0).name);
}

/* A new suite moves others to another shard. Their baselines stay here, so they run here as well. */
static bool is_due(const QcNight *night, QcShard shard, const GArray *suites, guint index) {
    return qc_shard_holds(shard, index) ||
           (night->owns_baseline &&
            has_run(night->baseline, g_array_index(suites, QcListedSuite, index).name));
}

/* Every shard tells of them, since each may have a baseline of its own. */
static void add_vanished(const QcNight *night, const GArray *suites, QcRoll *roll) {
    g_autoptr(GPtrArray) earlier = qc_night_suites_in(night->baseline);
    for (guint i = 0; i < earlier->len; i++) {
        const char *name = earlier->pdata[i];
        g_autofree char *folder = g_build_filename(night->out, name, NULL);
        if (qc_suite_list_has(suites, name))
            continue;
        if (qc_night_accepts(night, name))
            qc_run_folder_set_aside(folder, NULL);
        else
            qc_roll_add_absent(roll, night->out, name, VANISHED);
    }
}

/* Offline, a suite is skipped only if nobody counts on it: it was not named, and has no baseline. */
static void play_suite(const QcNight *night, const QcListedSuite *listed, QcSuiteOutcome *outcome) {
    bool has_baseline = has_run(night->baseline, listed->name);
    g_autofree char *baseline = has_baseline && !qc_night_accepts(night, listed->name)
                                    ? g_build_filename(night->baseline, listed->name, NULL)
                                    : NULL;
    g_autoptr(GError) problem = NULL;
    qc_run_apart(night->run, &(QcSuiteRun){listed->path, outcome->folder, baseline, night->context},
                 night->seconds, &problem);
    outcome->result = problem ? NULL : qc_result_load_bare(outcome->folder, &problem);
    g_free(outcome->error);
    outcome->error = problem ? g_strdup(problem->message) : NULL;
    outcome->skipped =
        listed->found_below && !has_baseline && g_error_matches(problem, QC_ERROR, QC_ERROR_OFFLINE);
    g_autofree char *printable = qc_text_printable(listed->name);
    if (problem)
        qc_run_folder_set_aside(outcome->folder, outcome);
    else if (night->baseline && !has_baseline && !night->owns_baseline)
        (void)fprintf(stderr, "note: the baseline has no run of %s\n", printable);
}

static bool play_suites(const QcNight *night, const GArray *suites, QcRoll *roll, GError **error) {
    for (guint i = 0, next = 0; i < suites->len; i++) {
        if (!is_due(night, roll->shard, suites, i))
            continue;
        if (!qc_roll_write(roll, night->out, error))
            return false;
        play_suite(night, &g_array_index(suites, QcListedSuite, i),
                   &g_array_index(roll->outcomes, QcSuiteOutcome, next++));
    }
    return qc_roll_finish(roll, night->out, error);
}

GArray *qc_night_play(const QcNight *night, GError **error) {
    g_auto(QcRoll) roll = qc_roll_new();
    if (night->shard && !qc_shard_parse(night->shard, &roll.shard, error))
        return NULL;
    if (qc_same_file(night->baseline, night->out)) {
        qc_fail(error, QC_OWN_BASELINE, night->baseline);
        return NULL;
    }
    g_autoptr(GError) problem = NULL;
    g_autoptr(GArray) suites = qc_suite_list(night->paths, &problem);
    if (!suites || !check_baseline(night, suites, &problem)) {
        qc_roll_revoke(night->out, roll.shard, problem->message);
        g_propagate_error(error, g_steal_pointer(&problem));
        return NULL;
    }
    qc_roll_clear_others(night->out, roll.shard);
    for (guint i = 0; i < suites->len; i++) {
        const char *name = g_array_index(suites, QcListedSuite, i).name;
        g_ptr_array_add(roll.all, g_strdup(name));
        if (is_due(night, roll.shard, suites, i))
            qc_roll_add_absent(&roll, night->out, name, NOT_FINISHED);
    }
    add_vanished(night, suites, &roll);
    return play_suites(night, suites, &roll, error) ? g_steal_pointer(&roll.outcomes) : NULL;
}
