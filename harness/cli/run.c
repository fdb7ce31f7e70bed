/* qcheck run */
#include "harness/cli/running.h"
#include "harness/night/apart.h"
#include "harness/night/roll.h"
#include "harness/run/run_folder.h"
#include "harness/subject/inject.h"

static int print_run(const void *run, GError **error) {
    g_autoptr(qcheck_result) result = qc_running_check(run, error);
    qcheck_result_print(result, stdout);
    return (int)qcheck_result_verdict(result);
}

static int run_one(const char *path, const QcNight *night, GError **error) {
    g_autofree char *name = qc_suite_name(path), *located = qc_suite_locate(path);
    g_autofree char *out = night->out ? g_strdup(night->out) : g_build_filename(QC_RUNS_FOLDER, name, NULL);
    QcSuiteRun run = {path, out, qc_night_accepts(night, name) ? NULL : night->baseline, night->context};
    /* It may have been a whole folder of suites. */
    if (!g_file_test(located, G_FILE_TEST_EXISTS))
        qc_roll_revoke(out, QC_WHOLE_NIGHT, "the suites are gone; check their path");
    qc_run_folder_mark_begun(out, name);
    return night->seconds > 0 ? qc_run_apart(print_run, &run, night->seconds, error) : print_run(&run, error);
}

static int run_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcRunning) running = {0};
    g_autofree char *out = NULL, *baseline = NULL;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out,
         "Where to store the run (default: " QC_RUNS_FOLDER "/<suite>)", "DIR"},
        {"baseline", 0, 0, G_OPTION_ARG_FILENAME, &baseline, "Fail if a node is worse than in this run",
         "RUN"},
        {0},
    };
    g_auto(GStrv) paths = qc_running_parse(&running, command, argv, entries, error);
    if (!paths)
        return QC_EXIT_COULD_NOT_RUN;
    if (g_strcmp0(qc_suite_flag(&running.flags, "inject"), "list") == 0) {
        qc_faults_print(stdout);
        return QC_EXIT_PASS;
    }
    if (!paths[0])
        return qc_fail(error, "`qcheck run` needs a suite or a model, as in:\n%s", command->example);
    QcNight night = qc_running_night(&running, paths);
    night.out = out;
    night.baseline = baseline;
    if (!paths[1] && !night.shard && !qc_is_folder_of_suites(paths[0]))
        return run_one(paths[0], &night, error);
    night.out = out ? out : QC_RUNS_FOLDER;
    g_autoptr(GArray) outcomes = qc_night_play(&night, error);
    return outcomes ? qc_outcomes_status(outcomes) : QC_EXIT_COULD_NOT_RUN;
}

const QcCommand QC_RUN_COMMAND = {
    "run",
    "SUITE...|MODEL",
    "Run float and int8 side by side, and judge every node",
    "  qcheck run suites/resnet18\n"
    "  qcheck run model.onnx --inputs samples.npz --candidate model-int8.onnx",
    0,
    G_MAXINT,
    run_main,
};
