/* qcheck run */
#include <stdio.h>

#include "harness/cli/command.h"
#include "harness/cli/suite_list.h"
#include "harness/inject.h"
#include "harness/job.h"
#include "reports/summary.h"
#include "reports/terminal.h"

typedef struct {
    QcSuiteFlags flags;
    char *out, *baseline, *shard;
    char *command_line;
} RunOptions;

static void clear_options(RunOptions *options) {
    qc_suite_flags_clear(&options->flags);
    g_free(options->out);
    g_free(options->baseline);
    g_free(options->shard);
    g_free(options->command_line);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RunOptions, clear_options)

static char *quote_command_line(char **argv) {
    GString *line = g_string_new("qcheck");
    for (; *argv; argv++) {
        g_autofree char *word = g_regex_match_simple("^[\\w./=:@+-]+$", *argv, G_REGEX_RAW, 0)
                                    ? g_strdup(*argv)
                                    : g_shell_quote(*argv);
        g_string_append_printf(line, " %s", word);
    }
    return g_string_free(line, FALSE);
}

static QcResult *run_suite(const QcSuite *suite, const RunOptions *options, const char *out,
                           const char *baseline_path, GError **error) {
    g_autoptr(QcResult) baseline = NULL;
    if (baseline_path && !(baseline = qc_result_load(baseline_path, error)))
        return NULL;
    g_autoptr(QcJob) job = qc_job_open(suite, true, error);
    g_autoptr(QcRunFolder) folder = job ? qc_run_folder_open(out, error) : NULL;
    if (!folder)
        return NULL;
    job->baseline = baseline;
    job->command = options->command_line;
    g_autoptr(QcResult) result = qc_job_run(job, folder, error);
    return result && qc_run_folder_commit(folder, result, error) ? g_steal_pointer(&result) : NULL;
}

static int exit_code(const QcResult *result) {
    static const int CODES[] = {[QC_VERDICT_PASS] = QC_EXIT_PASS,
                                [QC_VERDICT_FAIL] = QC_EXIT_FAIL,
                                [QC_VERDICT_INCONCLUSIVE] = QC_EXIT_INCONCLUSIVE};
    return result ? CODES[result->verdict] : QC_EXIT_COULD_NOT_RUN;
}

static int run_one(const char *path, const RunOptions *options, GError **error) {
    g_autoptr(QcSuite) suite = qc_suite_open_with_flags(path, &options->flags, error);
    if (!suite)
        return QC_EXIT_COULD_NOT_RUN;
    g_autofree char *out =
        options->out ? g_strdup(options->out) : g_build_filename(QC_RUNS_FOLDER, suite->name, NULL);
    g_autoptr(QcResult) result = run_suite(suite, options, out, options->baseline, error);
    if (result)
        qc_terminal_print_result(stdout, result, out);
    return exit_code(result);
}

/* A suite that the baseline lacks is new, which is no failure. */
static QcResult *run_listed(const QcListedSuite *listed, const RunOptions *options, const char *out,
                            GError **error) {
    g_autoptr(QcSuite) suite = qc_suite_open_with_flags(listed->path, &options->flags, error);
    g_autofree char *baseline =
        options->baseline ? g_build_filename(options->baseline, listed->name, "result.json", NULL) : NULL;
    bool is_new = baseline && !g_file_test(baseline, G_FILE_TEST_EXISTS);
    if (is_new)
        (void)fprintf(stderr, "note: the baseline has no run of %s\n", listed->name);
    return suite ? run_suite(suite, options, out, is_new ? NULL : baseline, error) : NULL;
}

static void free_result(void *result) {
    if (result)
        qc_result_free(result);
}

static int run_several(const GArray *suites, const RunOptions *options, GError **error) {
    const char *parent = options->out ? options->out : QC_RUNS_FOLDER;
    g_autoptr(GPtrArray) results = g_ptr_array_new_with_free_func(free_result);
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree QcSuiteOutcome *outcomes = g_new0(QcSuiteOutcome, suites->len + 1);
    int code = QC_EXIT_PASS;
    if (options->baseline && !g_file_test(options->baseline, G_FILE_TEST_IS_DIR))
        return qc_fail(error,
                       "%s: for several suites, --baseline is the folder that holds their earlier runs",
                       options->baseline);
    for (guint i = 0; i < suites->len; i++) {
        const QcListedSuite *listed = &g_array_index(suites, QcListedSuite, i);
        g_autoptr(GError) problem = NULL;
        char *out = g_build_filename(parent, listed->name, NULL);
        QcResult *result = run_listed(listed, options, out, &problem);
        char *message = problem ? g_strdup(problem->message) : NULL;
        outcomes[i] = (QcSuiteOutcome){listed->name, out, result, message};
        g_ptr_array_add(results, result);
        g_ptr_array_add(strings, out);
        g_ptr_array_add(strings, message);
        /* Of the codes that are not 0, the lowest wins. */
        if (exit_code(result) != QC_EXIT_PASS && (code == QC_EXIT_PASS || exit_code(result) < code))
            code = exit_code(result);
    }
    qc_summary_print(stdout, outcomes, (int)suites->len, parent);
    qc_summary_write(parent, outcomes, (int)suites->len, error);
    return code;
}

static int run_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(RunOptions) options = {.command_line = quote_command_line(argv)};
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &options.out,
         "Where to store the run (default: " QC_RUNS_FOLDER "/<suite>)", "DIR"},
        {"baseline", 0, 0, G_OPTION_ARG_FILENAME, &options.baseline,
         "Fail if a node is worse than in this run", "RUN"},
        {"shard", 0, 0, G_OPTION_ARG_FILENAME, &options.shard,
         "Run part I of N of the suites, counting from 1", "I/N"},
        {0},
    };
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &options.flags, error);
    if (!paths)
        return QC_EXIT_COULD_NOT_RUN;
    if (g_strcmp0(qc_suite_flag(&options.flags, "inject"), "list") == 0) {
        qc_faults_print(stdout);
        return QC_EXIT_PASS;
    }
    if (!paths[0])
        return qc_fail(error, "`qcheck run` needs a suite or a model, as in:\n%s", command->example);
    g_autoptr(GArray) suites = qc_suite_list(paths, error);
    if (!suites)
        return QC_EXIT_COULD_NOT_RUN;
    if (!paths[1] && !options.shard && !g_array_index(suites, QcListedSuite, 0).found_below)
        return run_one(g_array_index(suites, QcListedSuite, 0).path, &options, error);
    if (options.shard && !qc_suite_list_shard(suites, options.shard, error))
        return QC_EXIT_COULD_NOT_RUN;
    return run_several(suites, &options, error);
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
