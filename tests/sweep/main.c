/* qcheck-sweep: the whole sweeps, whose figures the manual quotes. */
#include <stdio.h>

#include "harness/cli/command.h"
#include "reports/render/terminal.h"
#include "tests/support/sweep.h"

static int sweep_faults(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {"inputs calibration preprocess weights qconfig backend"};
    g_autofree char *only = NULL;
    const GOptionEntry entries[] = {
        {"only", 0, 0, G_OPTION_ARG_STRING, &only, "Plant just this fault", "FAULT"}, {0}};
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    bool met = true;
    for (char **path = paths; paths && *path; path++) {
        TestSweep sweep = {only, .verbose = true};
        g_autoptr(qcheck_job) job = qc_job_open_with_flags(*path, &flags, error);
        QcSuite *suite = job ? qc_api_job_suite(job) : NULL;
        if (!suite)
            break;
        test_sweep_faults(&sweep, *path, suite);
        printf("%s: %d plants, %d of them quiet; right node %d, right cause %d; %d gave a second error; %d "
               "more changed nothing; %d passed\n",
               suite->name, sweep.planted, sweep.quiet, sweep.right_node, sweep.right_cause,
               sweep.extra_errors, sweep.unchanged, sweep.passed);
        met &= sweep.right_node >= 0.98 * sweep.planted && sweep.right_cause >= 0.95 * sweep.planted;
    }
    return met ? QC_EXIT_PASS : QC_EXIT_FAIL;
}

static int sweep_healthy(const QcCommand *command, char **argv, GError **error) {
    int first = 1, count = 1000;
    const GOptionEntry entries[] = {{"first", 0, 0, G_OPTION_ARG_INT, &first, "The first seed", "N"},
                                    {"count", 0, 0, G_OPTION_ARG_INT, &count, "How many graphs", "N"},
                                    {0}};
    g_auto(GStrv) folder = qc_command_parse(command, argv, entries, NULL, error);
    TestHealth health = {0};
    if (folder) {
        test_sweep_healthy(&health, folder[0], first, count);
        printf("%d graphs, %d nodes: %d with an error, %d inconclusive; %d really saturated, %d ruined by "
               "quantization\n",
               health.graphs, health.nodes, health.failed, health.inconclusive, health.saturated,
               health.ruined);
    }
    return health.failed ? QC_EXIT_FAIL : QC_EXIT_PASS;
}

int main(int argc, char **argv) {
    static const QcCommand COMMANDS[] = {
        {"faults", "SUITE|MODEL...", "Plant every fault at every node that it fits",
         "  qcheck-sweep faults suites/mlp", 1, G_MAXINT, sweep_faults},
        {"healthy", "FOLDER", "Write random healthy suites to a folder, and run them",
         "  qcheck-sweep healthy build/healthy", 1, 1, sweep_healthy},
    };
    for (size_t i = 0; argc > 1 && i < G_N_ELEMENTS(COMMANDS); i++) {
        if (!g_str_equal(argv[1], COMMANDS[i].name))
            continue;
        g_autoptr(GError) error = NULL;
        int code = COMMANDS[i].main(&COMMANDS[i], argv + 1, &error);
        if (error)
            qc_terminal_print_error(error);
        return error ? QC_EXIT_COULD_NOT_RUN : code;
    }
    g_printerr("Usage:\n%s\n%s\n", COMMANDS[0].example, COMMANDS[1].example);
    return QC_EXIT_COULD_NOT_RUN;
}
