/* qcheck repro */
#include "harness/tools/repro.h"

#include <inttypes.h>
#include <stdio.h>

#include "harness/cli/command.h"
#include "reports/store/text.h"

static void print_outcome(const QcFinding *finding, const QcReproduction *made, const char *out) {
    g_autofree char *cause = qc_text_printable(made->cause ? made->cause : finding->cause),
                    *tensor = qc_text_printable(made->tensor ? made->tensor : finding->tensor);
    g_autofree char *folder = qc_text_shell(out);
    if (made->reproduced)
        printf("REPRODUCED  %s at '%s', with %d node%s and sample %" PRId64 "\n      qcheck run %s\n", cause,
               tensor, made->nodes, qc_plural(made->nodes), made->sample, folder);
    else
        printf(
            "NOT REPRODUCED  no single sample gave %s at '%s' again (%d case%s run), so nothing was written\n"
            "help: the finding may need several samples, or the run's own CPU; if its files have changed, "
            "run again\n",
            cause, tensor, made->attempts, qc_plural(made->attempts));
}

static int repro_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {"runtime"};
    g_autofree char *out = NULL, *choice = NULL;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "Where to write the suite", "DIR"},
        {"finding", 0, 0, G_OPTION_ARG_FILENAME, &choice,
         "Which finding, counting from 1 (default: the first at a node)", "N|CAUSE[@NODE]"},
        {0},
    };
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    if (!paths)
        return QC_EXIT_COULD_NOT_RUN;
    if (!out)
        return qc_fail(error, "`qcheck repro` needs --out DIR, as in:\n%s", command->example);
    g_autoptr(QcResult) run = qc_result_load(paths[0], error);
    const QcFinding *finding = run ? qc_repro_choose(run, choice, error) : NULL;
    QcReproduction made;
    if (finding)
        qc_repro_find_files(run, paths[0]);
    if (!finding || !qc_repro(run, finding, qc_suite_flag(&flags, "runtime"), out, &made, error))
        return QC_EXIT_COULD_NOT_RUN;
    print_outcome(finding, &made, out);
    g_free(made.cause);
    g_free(made.tensor);
    return made.reproduced ? QC_EXIT_PASS : QC_EXIT_FAIL;
}

const QcCommand QC_REPRO_COMMAND = {
    "repro",
    "RUN",
    "Shrink a finding to the smallest suite that shows it",
    "  qcheck repro reports/runs/resnet18 --out case\n"
    "  qcheck repro reports/runs/resnet18 --finding padding-value@conv1 --out case",
    1,
    1,
    repro_main,
};
