/* qcheck run */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "harness/cli/command.h"
#include "harness/cli/suite_list.h"
#include "harness/data/files.h"
#include "harness/subject/inject.h"
#include "reports/render/summary.h"
#include "reports/store/staging.h"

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

static qcheck_result *run_job(qcheck_job *job, const RunOptions *options, const char *out,
                              const char *baseline, GError **error) {
    qc_api_job_set_command(job, options->command_line);
    qcheck_job_set(job, "out", out, QC_API_ERROR(error));
    qcheck_job_set(job, "baseline", baseline, QC_API_ERROR(error));
    return qcheck_job_check(job, QC_API_ERROR(error));
}

static int exit_code(const qcheck_result *result) {
    return (int)qcheck_result_verdict(result);
}

static int run_one(const char *path, const RunOptions *options, GError **error) {
    g_autoptr(qcheck_job) job = qc_job_open_with_flags(path, &options->flags, error);
    if (!job)
        return QC_EXIT_COULD_NOT_RUN;
    g_autofree char *out = options->out ? g_strdup(options->out)
                                        : g_build_filename(QC_RUNS_FOLDER, qc_api_job_suite(job)->name, NULL);
    g_autoptr(qcheck_result) result = run_job(job, options, out, options->baseline, error);
    qcheck_result_print(result, stdout);
    return exit_code(result);
}

/* NULL if the baseline has no run of this suite. */
static char *baseline_of(const QcListedSuite *listed, const RunOptions *options) {
    if (!options->baseline)
        return NULL;
    g_autofree char *folder = g_build_filename(options->baseline, listed->name, NULL);
    g_autofree char *file = qc_staging_find(folder, "result.json");
    return g_file_test(file, G_FILE_TEST_EXISTS) ? g_steal_pointer(&folder) : NULL;
}

/* A suite that the baseline lacks is new, but a baseline that lacks them all is the wrong folder. */
static bool check_baselines(const GArray *suites, const RunOptions *options, GError **error) {
    bool found = !options->baseline;
    if (!found && access(options->baseline, F_OK) != 0)
        return qc_file_fail(options->baseline, errno, error);
    for (guint i = 0; !found && i < suites->len; i++) {
        g_autofree char *baseline = baseline_of(&g_array_index(suites, QcListedSuite, i), options);
        found = baseline != NULL;
    }
    return found || qc_fail(error,
                            "%s: for several suites, --baseline is the folder that holds their earlier runs, "
                            "such as %s/result.json",
                            options->baseline, g_array_index(suites, QcListedSuite, 0).name);
}

/* Offline, a suite is skipped only if nobody counts on it: it was not named, and has no baseline. */
static qcheck_result *run_listed(const QcListedSuite *listed, const RunOptions *options, const char *out,
                                 bool *skipped, GError **error) {
    g_autoptr(qcheck_job) job = qc_job_open_with_flags(listed->path, &options->flags, error);
    g_autofree char *baseline = baseline_of(listed, options);
    qcheck_result *result = job ? run_job(job, options, out, baseline, error) : NULL;
    if (result && options->baseline && !baseline)
        (void)fprintf(stderr, "note: the baseline has no run of %s\n", listed->name);
    *skipped = listed->found_below && !baseline && g_error_matches(*error, QC_ERROR, QC_ERROR_OFFLINE);
    return result;
}

static int run_several(const GArray *suites, const char *part, const RunOptions *options, GError **error) {
    const char *parent = options->out ? options->out : QC_RUNS_FOLDER;
    g_autoptr(GPtrArray) results = g_ptr_array_new_with_free_func((GDestroyNotify)qcheck_result_free);
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree QcSuiteOutcome *outcomes = g_new0(QcSuiteOutcome, suites->len + 1);
    int code = QC_EXIT_PASS;
    guint skips = 0;
    for (guint i = 0; i < suites->len; i++) {
        const QcListedSuite *listed = &g_array_index(suites, QcListedSuite, i);
        g_autoptr(GError) problem = NULL;
        char *out = g_build_filename(parent, listed->name, NULL);
        bool skipped = false;
        qcheck_result *result = run_listed(listed, options, out, &skipped, &problem);
        skips += skipped;
        char *message = problem ? g_strdup(problem->message) : NULL;
        outcomes[i] = (QcSuiteOutcome){listed->name, out, qc_api_result_inside(result), message, skipped};
        g_ptr_array_add(results, result);
        g_ptr_array_add(strings, out);
        g_ptr_array_add(strings, message);
        /* Of the codes that are not 0, the lowest wins. */
        if (!skipped && exit_code(result) != QC_EXIT_PASS &&
            (code == QC_EXIT_PASS || exit_code(result) < code))
            code = exit_code(result);
    }
    /* Skipping every suite is no pass. A shard cannot tell, as it sees only some. */
    if (skips == suites->len && !*part) {
        for (guint i = 0; i < suites->len; i++)
            outcomes[i].skipped = false;
        code = QC_EXIT_COULD_NOT_RUN;
    }
    bool written = qc_summary_write(parent, part, outcomes, (int)suites->len, error);
    qc_summary_print(stdout, outcomes, (int)suites->len, written ? parent : NULL, part);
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
    if (!check_baselines(suites, &options, error))
        return QC_EXIT_COULD_NOT_RUN;
    g_autofree char *part = options.shard ? qc_suite_list_shard(suites, options.shard, error) : g_strdup("");
    return part ? run_several(suites, part, &options, error) : QC_EXIT_COULD_NOT_RUN;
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
