/* qcheck nightly */
#include "harness/cli/running.h"
#include "harness/night/history.h"

#define DEFAULT_HISTORY "reports/nightly"
enum { DEFAULT_NIGHTS = 7 };

/* A mistake on the command line must not leave last night's summary standing. */
static void note_failed_start(char **argv) {
    g_autofree char *folder = NULL, *name = NULL;
    const GOptionEntry entries[] = {
        {"history", 0, 0, G_OPTION_ARG_FILENAME, &folder}, {"name", 0, 0, G_OPTION_ARG_FILENAME, &name}, {0}};
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_auto(GStrv) words = g_strdupv(argv);
    g_option_context_set_ignore_unknown_options(context, TRUE);
    g_option_context_set_help_enabled(context, FALSE);
    g_option_context_add_main_entries(context, entries, NULL);
    if (g_option_context_parse_strv(context, &words, NULL) &&
        g_file_test(folder ? folder : DEFAULT_HISTORY, G_FILE_TEST_IS_DIR))
        qc_history_add_night(&(QcHistory){folder ? folder : DEFAULT_HISTORY, name, G_MAXINT}, NULL, NULL);
}

static int nightly_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcRunning) running = {0};
    g_autofree char *folder = NULL, *name = NULL;
    int nights = DEFAULT_NIGHTS;
    const GOptionEntry entries[] = {
        {"history", 0, 0, G_OPTION_ARG_FILENAME, &folder,
         "Where everything is kept (default: " DEFAULT_HISTORY ")", "DIR"},
        {"name", 0, 0, G_OPTION_ARG_FILENAME, &name, "The night's name (default: the time in UTC)", "NAME"},
        {"nights", 0, 0, G_OPTION_ARG_INT, &nights, "Nights that keep their runs (default: 7)", "N"},
        {0},
    };
    g_auto(GStrv) paths = qc_running_parse(&running, command, argv, entries, error);
    if (!paths || (nights < 1 && !qc_fail(error, "--nights takes a number from 1"))) {
        note_failed_start(argv);
        return QC_EXIT_COULD_NOT_RUN;
    }
    char *const shipped[] = {"suites", NULL};
    QcNight night = qc_running_night(&running, paths[0] ? paths : shipped);
    return qc_history_add_night(&(QcHistory){folder ? folder : DEFAULT_HISTORY, name, nights}, &night, error);
}

const QcCommand QC_NIGHTLY_COMMAND = {
    "nightly",
    "[SUITE...]",
    "Run suites against their baselines, renew those, and keep a history",
    "  qcheck nightly suites\n  qcheck nightly suites --accept unet",
    0,
    G_MAXINT,
    nightly_main,
};
