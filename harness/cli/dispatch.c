/* The table of commands, and the way from a command line to one of them. */
#include <stdio.h>

#include "harness/cli/command.h"
#include "reference/kernels.h"
#include "reports/render/terminal.h"

static const QcCommand *const COMMANDS[] = {
    &QC_RUN_COMMAND,  &QC_GRAPH_COMMAND,   &QC_EVAL_COMMAND,  &QC_SHOW_COMMAND,
    &QC_DIFF_COMMAND, &QC_EXPLAIN_COMMAND, &QC_REPRO_COMMAND, &QC_TUNE_COMMAND,
    &QC_HUNT_COMMAND, &QC_NIGHTLY_COMMAND, &QC_MERGE_COMMAND,
};

static void print_usage(FILE *stream) {
    (void)fputs(
        "qcheck tells a quantization bug from quantization loss, and names the node and the cause.\n\n"
        "Usage: qcheck COMMAND [OPTION...]\n\n",
        stream);
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++)
        (void)fprintf(stream, "  %-8s %s\n", COMMANDS[i]->name, COMMANDS[i]->summary);
    (void)fprintf(stream,
                  "\nExample:\n%s\n\n`qcheck COMMAND --help` has the options.\n"
                  "Exit codes: 0 passed, 1 errors found, 2 could not run, 3 inconclusive.\n",
                  QC_RUN_COMMAND.example);
}

static int dispatch(char **argv, GError **error) {
    if (g_str_equal(argv[0], "--version")) {
        printf("qcheck %s (oneDNN %s)\n", QCHECK_VERSION, qc_onednn_version());
        return QC_EXIT_PASS;
    }
    if (g_str_equal(argv[0], "help") && argv[1] && !g_str_equal(argv[1], "help"))
        return dispatch((char *[]){argv[1], "--help", NULL}, error);
    if (g_str_equal(argv[0], "--help") || g_str_equal(argv[0], "-h") || g_str_equal(argv[0], "help")) {
        print_usage(stdout);
        return QC_EXIT_PASS;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(COMMANDS); i++) {
        if (g_str_equal(argv[0], COMMANDS[i]->name)) {
            g_autofree char *program = g_strconcat("qcheck ", argv[0], NULL);
            g_set_prgname(program);
            return COMMANDS[i]->main(COMMANDS[i], argv, error);
        }
    }
    return qc_fail(error, "there is no command '%s'; `qcheck --help` lists them", argv[0]);
}

int qc_cli_main(char **argv) {
    if (!argv[0] || !argv[1]) {
        print_usage(stderr);
        return QC_EXIT_COULD_NOT_RUN;
    }
    g_autoptr(GError) error = NULL;
    int code = dispatch(argv + 1, &error);
    if ((fflush(stdout) != 0 || ferror(stdout)) && !error)
        qc_fail_as(&error, QC_ERROR_IO, "could not write to the standard output");
    if (error)
        qc_terminal_print_error(error);
    return error ? QC_EXIT_COULD_NOT_RUN : code;
}
