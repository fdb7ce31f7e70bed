/* qcheck eval */
#include <inttypes.h>
#include <stdio.h>

#include "harness/cli/command.h"

static int eval_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {"inputs preprocess weights"};
    g_autofree char *out = NULL;
    gboolean all = FALSE;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "The HDF5 file to write, or a new folder for .npy files",
         "FILE|DIR/"},
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "Write every tensor, not just the outputs", NULL},
        {0},
    };
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    if (paths && !out)
        return qc_fail(error, "`qcheck eval` needs a file to write; pass --out FILE.h5");
    g_autoptr(qcheck_job) job = paths ? qc_job_open_with_flags(paths[0], &flags, error) : NULL;
    int64_t samples = job ? qcheck_job_eval(job, out, all, QC_API_ERROR(error)) : 0;
    if (samples == 0)
        return QC_EXIT_COULD_NOT_RUN;
    for (int i = 0; qcheck_job_note(job, i); i++)
        qc_command_note(stdout, qcheck_job_note(job, i));
    printf("wrote %s: %" PRId64 " sample%s\n", out, samples, samples == 1 ? "" : "s");
    return QC_EXIT_PASS;
}

const QcCommand QC_EVAL_COMMAND = {
    "eval",
    "MODEL|SUITE",
    "Run a model once on the reference executor, and save its outputs",
    "  qcheck eval model.onnx --inputs samples.npz --out outputs.h5",
    1,
    1,
    eval_main,
};
