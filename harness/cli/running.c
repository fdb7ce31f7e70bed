#include "harness/cli/running.h"

void qc_running_clear(QcRunning *running) {
    qc_suite_flags_clear(&running->flags);
    g_free(running->shard);
    g_free(running->command_line);
    g_strfreev(running->accept);
}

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

GStrv qc_running_parse(QcRunning *running, const QcCommand *command, char **argv, const GOptionEntry *own,
                       GError **error) {
    const GOptionEntry shared[] = {
        {"accept", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &running->accept,
         "These suites changed, or went, on purpose; may be repeated", "GLOB"},
        {"shard", 0, 0, G_OPTION_ARG_FILENAME, &running->shard,
         "Run part I of N of the suites, counting from 1", "I/N"},
        {"timeout", 0, 0, G_OPTION_ARG_DOUBLE, &running->seconds, "End a suite that takes longer", "SECONDS"},
    };
    g_autoptr(GArray) entries = g_array_new(TRUE, FALSE, sizeof(GOptionEntry));
    for (; own->long_name; own++)
        g_array_append_vals(entries, own, 1);
    g_array_append_vals(entries, shared, G_N_ELEMENTS(shared));
    running->command_line = quote_command_line(argv);
    g_auto(GStrv) paths =
        qc_command_parse(command, argv, (const GOptionEntry *)entries->data, &running->flags, error);
    if (paths && !(running->seconds >= 0)) {
        qc_fail(error, "--timeout takes a number of seconds, or 0 for no limit");
        return NULL;
    }
    return g_steal_pointer(&paths);
}

qcheck_result *qc_running_check(const QcSuiteRun *run, GError **error) {
    const QcRunning *running = run->context;
    g_autoptr(qcheck_job) job = qc_job_open_with_flags(run->suite, &running->flags, error);
    if (!job)
        return NULL;
    qc_api_job_set_command(job, running->command_line);
    qcheck_job_set(job, "out", run->out, QC_API_ERROR(error));
    qcheck_job_set(job, "baseline", run->baseline, QC_API_ERROR(error));
    return qcheck_job_check(job, QC_API_ERROR(error));
}

static int store_run(const void *run, GError **error) {
    g_autoptr(qcheck_result) result = qc_running_check(run, error);
    return (int)qcheck_result_verdict(result);
}

QcNight qc_running_night(const QcRunning *running, char *const *paths) {
    return (QcNight){paths,
                     .shard = running->shard,
                     .accept = running->accept,
                     .seconds = running->seconds,
                     .run = store_run,
                     .context = running};
}
