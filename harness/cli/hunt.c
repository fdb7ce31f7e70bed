/* qcheck hunt */
#include "harness/tools/hunt.h"

#include <math.h>

#include "harness/cli/command.h"

#define USUAL_SECONDS 60

/* Leaves *value alone if the flag is absent. */
static bool parse_count(const char *flag, const char *text, uint64_t least, uint64_t *value, GError **error) {
    guint64 number = *value;
    if (text && !g_ascii_string_to_unsigned(text, 10, least, G_MAXUINT64, &number, NULL))
        return qc_fail(error, "--%s %s: expected a whole number, %d or more", flag, text, (int)least);
    *value = number;
    return true;
}

static int hunt_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {""};
    g_autofree char *name = NULL, *seconds = NULL, *graphs = NULL, *seed = NULL, *out = NULL;
    const GOptionEntry entries[] = {
        {"runtime", 0, 0, G_OPTION_ARG_FILENAME, &name,
         "The runtime to test: onnxruntime, openvino or cmd:PROGRAM", "NAME[:OPTION=VALUE,...]"},
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out, "Where to write a folder for each fault", "DIR"},
        {"seconds", 0, 0, G_OPTION_ARG_FILENAME, &seconds,
         "How long to hunt (default: " G_STRINGIFY(USUAL_SECONDS) ", unless --graphs is given)", "N"},
        {"graphs", 0, 0, G_OPTION_ARG_FILENAME, &graphs, "How many graphs to try at most", "N"},
        {"seed", 0, 0, G_OPTION_ARG_FILENAME, &seed, "Which graphs to try (default: 0)", "S"},
        {0},
    };
    g_auto(GStrv) operands = qc_command_parse(command, argv, entries, &flags, error);
    uint64_t time = graphs ? 0 : USUAL_SECONDS, count = 0;
    QcHuntPlan plan = {.out = out};
    if (!operands || !parse_count("seconds", seconds, 1, &time, error) ||
        !parse_count("graphs", graphs, 1, &count, error) || !parse_count("seed", seed, 0, &plan.seed, error))
        return QC_EXIT_COULD_NOT_RUN;
    if (!name || !out)
        return qc_fail(error, "`qcheck hunt` needs --runtime and --out, as in:\n%s", command->example);
    plan.seconds = time ? (double)time : INFINITY;
    plan.graphs = count ? (double)count : INFINITY;
    g_autoptr(QcRuntime) runtime = qc_runtime_new(name, error);
    QcHuntTally tally;
    if (!runtime || !qc_hunt(runtime, plan, stdout, &tally, error))
        return QC_EXIT_COULD_NOT_RUN;
    return tally.faults > 0 ? QC_EXIT_FAIL : tally.right > 0 ? QC_EXIT_PASS : QC_EXIT_INCONCLUSIVE;
}

const QcCommand QC_HUNT_COMMAND = {
    "hunt",
    "",
    "Search a runtime for faults, with random graphs",
    "  qcheck hunt --runtime onnxruntime --seconds 240 --out bugs\n"
    "  qcheck hunt --runtime openvino:precision=float32 --graphs 2000 --seed 7 --out bugs",
    0,
    0,
    hunt_main,
};
