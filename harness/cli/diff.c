/* qcheck diff */
#include "harness/tools/diff.h"

#include "harness/cli/command.h"

static int diff_main(const QcCommand *command, char **argv, GError **error) {
    g_autofree char *out = NULL;
    gboolean exact = FALSE;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "Write the differences, B - A", "FILE.h5"},
        {"exact", 0, 0, G_OPTION_ARG_NONE, &exact, "For files of tensors: count float rounding as well"},
        {0},
    };
    g_auto(GStrv) operands = qc_command_parse(command, argv, entries, NULL, error);
    bool differ = false;
    if (!operands || !qc_diff(stdout, &(QcDiffOptions){operands[0], operands[1], out, exact}, &differ, error))
        return QC_EXIT_COULD_NOT_RUN;
    return differ ? QC_EXIT_FAIL : QC_EXIT_PASS;
}

const QcCommand QC_DIFF_COMMAND = {
    .name = "diff",
    .operands = "A B",
    .summary = "Find where two runs, or two files of tensors, first diverge",
    .example =
        "  qcheck diff monday/resnet18 tuesday/resnet18\n  qcheck diff host.npz device.h5 --out gap.h5",
    .min_operands = 2,
    .max_operands = 2,
    .main = diff_main,
};
