/* qcheck eval */
#include <inttypes.h>
#include <stdio.h>

#include "harness/cli/command.h"
#include "harness/evaluate.h"

static int eval_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {"inputs preprocess weights"};
    g_autofree char *out = NULL;
    gboolean all = FALSE;
    const GOptionEntry entries[] = {
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "The HDF5 file to write", "FILE"},
        {"all", 0, 0, G_OPTION_ARG_NONE, &all, "Write every tensor, not just the outputs", NULL},
        {0},
    };
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    if (paths && !out)
        return qc_fail(error, "`qcheck eval` needs a file to write; pass --out FILE.h5");
    g_autoptr(QcSuite) suite = paths ? qc_suite_open_with_flags(paths[0], &flags, error) : NULL;
    g_autoptr(QcJob) job = suite ? qc_job_open(suite, true, error) : NULL;
    if (!job || !qc_evaluate_to_file(job, out, all, error))
        return QC_EXIT_COULD_NOT_RUN;
    int64_t samples = qc_dataset_count(job->inputs);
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
