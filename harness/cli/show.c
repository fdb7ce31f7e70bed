/* qcheck show */
#include "reports/render/show.h"

#include "harness/cli/command.h"

static int show_main(const QcCommand *command, char **argv, GError **error) {
    gboolean all = FALSE;
    g_autofree char *out = NULL;
    const GOptionEntry entries[] = {
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "Leave out no row and no warning"},
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out,
         "Write the node's logged tensors to a new folder, as .npy files", "DIR"},
        {0},
    };
    g_auto(GStrv) operands = qc_command_parse(command, argv, entries, NULL, error);
    if (operands && out && !operands[1])
        return qc_fail(error,
                       "--out writes one node's tensors; name it, as in `qcheck show RUN TENSOR --out DIR`");
    if (operands && out)
        return qc_show_save_node(operands[0], operands[1], out, error) ? QC_EXIT_PASS : QC_EXIT_COULD_NOT_RUN;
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
