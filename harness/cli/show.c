/* qcheck show */
#include "reports/render/show.h"

#include "harness/cli/command.h"

static int show_main(const QcCommand *command, char **argv, GError **error) {
    gboolean all = FALSE;
    const GOptionEntry entries[] = {
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "Leave out no row and no warning"},
        {0},
    };
    g_auto(GStrv) operands = qc_command_parse(command, argv, entries, NULL, error);
    bool shown = operands && (operands[1] ? qc_show_node(stdout, operands[0], operands[1], error)
                                          : qc_show_run(stdout, operands[0], all, error));
    return shown ? QC_EXIT_PASS : QC_EXIT_COULD_NOT_RUN;
}

const QcCommand QC_SHOW_COMMAND = {
    .name = "show",
    .operands = "RUN [TENSOR|LAYER]",
    .summary = "Print a stored run, a layer's nodes, or one node's loss, worst channels, worst elements and "
               "histogram",
    .example = "  qcheck show reports/runs/resnet18\n  qcheck show reports/runs/resnet18 '#3'",
    .min_operands = 1,
    .max_operands = 2,
    .main = show_main,
};
