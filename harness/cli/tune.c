/* qcheck tune */
#include "harness/tools/tune.h"

#include <math.h>
#include <string.h>

#include "harness/cli/command.h"
#include "harness/night/suite_list.h"

/* Leaves *value alone if the flag is absent. */
static bool parse_number(const char *flag, const char *text, double low, double high, double *value,
                         GError **error) {
    char *end = NULL;
    if (!text)
        return true;
    *value = g_ascii_strtod(text, &end);
    if (end == text || *end || !(*value >= low && *value <= high))
        return qc_fail(error, "--%s %s: expected a number from %g to %g", flag, text, low, high);
    return true;
}

/* The bounds borrow their names from the words. */
static bool parse_bounds(GStrv words, GArray *bounds, GError **error) {
    for (; words && *words; words++) {
        char *equals = strrchr(*words, '=');
        QcBound bound = {equals ? *words : NULL};
        if (equals)
            *equals = '\0';
        if (!parse_number("min-sqnr", equals ? equals + 1 : *words, 0, QC_MAX_SQNR_DB, &bound.value, error))
            return false;
        g_array_insert_val(bounds, equals ? bounds->len : 0, bound); /* so that a named output wins */
    }
    return true;
}

static int tune_main(const QcCommand *command, char **argv, GError **error) {
    g_auto(QcSuiteFlags) flags = {"inputs calibration labels classes preprocess weights qconfig backend "
                                  "candidate recorded inject leaf mask batch allow"};
    g_auto(GStrv) sqnr = NULL;
    g_autofree char *gain = NULL, *drop = NULL, *int8 = NULL, *out = NULL;
    const GOptionEntry entries[] = {
        {"min-sqnr", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &sqnr,
         "The SQNR that every output must reach, or the one named; may be repeated", "[OUTPUT=]DB"},
        {"min-gain", 0, 0, G_OPTION_ARG_FILENAME, &gain, "What every output must gain over the start", "DB"},
        {"max-top1-drop", 0, 0, G_OPTION_ARG_FILENAME, &drop,
         "The top-1 accuracy that may be lost; needs labels", "POINTS"},
        {"min-int8", 0, 0, G_OPTION_ARG_FILENAME, &int8,
         "Multiply-adds to keep in int8 (default: half of those at the start)", "PERCENT"},
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out,
         "Where to write the results (default: " QC_RUNS_FOLDER "/<suite>-tuned)", "DIR"},
        {0},
    };
    g_autoptr(GArray) bounds = g_array_new(FALSE, FALSE, sizeof(QcBound));
    QcTarget target = {bounds, NAN, NAN, NAN};
    g_auto(GStrv) paths = qc_command_parse(command, argv, entries, &flags, error);
    if (!paths || !parse_bounds(sqnr, bounds, error) ||
        !parse_number("min-gain", gain, 0, QC_MAX_SQNR_DB, &target.min_gain_db, error) ||
        !parse_number("max-top1-drop", drop, 0, 100, &target.max_top1_drop, error) ||
        !parse_number("min-int8", int8, 0, 100, &target.min_int8, error))
        return QC_EXIT_COULD_NOT_RUN;
    if (!sqnr && !gain && !drop)
        return qc_fail(error, "`qcheck tune` needs --min-sqnr, --min-gain or --max-top1-drop, as in:\n%s",
                       command->example);
    g_autoptr(qcheck_job) request = qc_job_open_with_flags(paths[0], &flags, error);
    const QcSuite *suite = request ? qc_api_job_suite(request) : NULL;
    if (!suite)
        return QC_EXIT_COULD_NOT_RUN;
    g_autofree char *folder =
        out ? g_strdup(out) : g_strconcat(QC_RUNS_FOLDER "/", suite->name, "-tuned", NULL);
    QcTuneOutcome outcome = qc_tune(suite, &target, folder, stdout, error);
    return outcome == QC_TUNE_MET             ? QC_EXIT_PASS
           : outcome == QC_TUNE_COULD_NOT_RUN ? QC_EXIT_COULD_NOT_RUN
                                              : QC_EXIT_FAIL;
}

const QcCommand QC_TUNE_COMMAND = {
    "tune",
    "SUITE|MODEL",
    "Find the cheapest qconfig, or repair of a candidate, that meets a target",
    "  qcheck tune suites/mobilenet --min-sqnr 30\n"
    "  qcheck tune model.onnx --candidate int8.onnx --inputs photos/ --min-gain 8\n"
    "  qcheck tune model.onnx --inputs photos/ --labels labels.csv --max-top1-drop 0.5 --out tuned",
    1,
    1,
    tune_main,
};
