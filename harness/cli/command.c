#include "harness/cli/command.h"

#include <omp.h>
#include <string.h>

#include "harness/night/suite_list.h"
#include "harness/suite/rules_text.h"
#include "reports/store/text.h"

enum { MAX_THREADS = 1024 };

static const struct {
    const char *key, *placeholder, *description;
} SUITE_FLAGS[QC_SUITE_FLAG_COUNT] = {
    {"inputs", "DATA",
     "Samples: .npy, .npz, .safetensors, HDF5 or a folder of files; DATA[8:] takes a range"},
    {"calibration", "DATA", "Samples to calibrate on (default: the inputs)"},
    {"labels", "FILE", "A class for each input, for top-1"},
    {"classes", "FILE", "The names of the model's classes, one a line"},
    {"preprocess", "YAML", "Such as '{resize: 256, crop: 224, divide: 255}'"},
    {"weights", "FILE", "Weights by name, or '{seed: N}'"},
    {"qconfig", "PRESET|FILE", "default, x86, fbgemm, onednn, qnnpack, or a file of rules"},
    {"backend", "NAME", "onednn or exact"},
    {"candidate", "FILE", "Check this optimized or quantized model, made by another tool"},
    {"recorded", "DATA", "Check these tensors, which another runtime computed"},
    {"expected", "DATA", "The float outputs in the framework that the model was exported from"},
    {"runtime", "NAME[:OPTIONS]", "Run the file on onnxruntime, openvino or cmd:PROGRAM"},
    {"precision", "FORMAT", "The runtime computes floats in tf32, float16 or bfloat16"},
    {"inject", "FAULT[@NODE]", "Plant a fault; `run --inject list` names them"},
    {"leaf", "GLOB", "Treat these scopes as single units"},
    {"mask", "INPUT|none", "The input that tells tokens from padding (default: found from the graph)"},
    {"decode", "N", "Decode this many more tokens, each side with its own cache"},
    {"batch", "N", "Samples to run at a time, on which dynamic quantization depends"},
    {"keep", "N|all", "Samples to log in full (default: 2, within 256 MiB)"},
    {"allow", "CAUSE[@GLOB]", "Accept this finding; may be repeated"},
    {"min-sqnr", "[OUTPUT=]DB", "The SQNR that the outputs must keep, in place of the default limits"},
};

void qc_suite_flags_clear(QcSuiteFlags *flags) {
    for (int i = 0; i < QC_SUITE_FLAG_COUNT; i++)
        g_free(flags->values[i]);
    g_strfreev(flags->allowed);
}

const char *qc_suite_flag(const QcSuiteFlags *flags, const char *key) {
    for (int i = 0; i < QC_SUITE_FLAG_COUNT; i++)
        if (g_str_equal(SUITE_FLAGS[i].key, key))
            return flags->values[i];
    return NULL;
}

qcheck_job *qc_job_open_with_flags(const char *path, const QcSuiteFlags *flags, GError **error) {
    g_autofree char *located = qc_suite_locate(path);
    g_autoptr(qcheck_job) job = qcheck_job_open(located, QC_API_ERROR(error));
    for (int i = 0; job && i < QC_SUITE_FLAG_COUNT; i++)
        if (flags->values[i] &&
            !qcheck_job_set(job, SUITE_FLAGS[i].key, flags->values[i], QC_API_ERROR(error)))
            return NULL;
    return g_steal_pointer(&job);
}

void qc_command_note(FILE *stream, const char *note) {
    g_autofree char *printable = qc_text_printable(note);
    (void)fprintf(stream, "note: %s\n", printable);
}

/* Options are taken as file names, so that their bytes pass through in any locale. */
static void add_suite_flags(GOptionContext *context, QcSuiteFlags *flags) {
    GOptionEntry entries[QC_SUITE_FLAG_COUNT + 2] = {0}, *entry = entries;
    for (int i = 0; i < QC_SUITE_FLAG_COUNT; i++)
        if (!flags->keys || strstr(flags->keys, SUITE_FLAGS[i].key))
            *entry++ = (GOptionEntry){SUITE_FLAGS[i].key,
                                      0,
                                      0,
                                      g_str_equal(SUITE_FLAGS[i].key, "allow") ? G_OPTION_ARG_FILENAME_ARRAY
                                                                               : G_OPTION_ARG_FILENAME,
                                      g_str_equal(SUITE_FLAGS[i].key, "allow") ? (void *)&flags->allowed
                                                                               : (void *)&flags->values[i],
                                      SUITE_FLAGS[i].description,
                                      SUITE_FLAGS[i].placeholder};
    flags->threads = MIN(omp_get_max_threads(), MAX_THREADS);
    *entry = (GOptionEntry){
        "threads", 0, 0, G_OPTION_ARG_INT, &flags->threads, "Threads to use (default: all cores)", "N"};
    g_option_context_add_main_entries(context, entries, NULL);
}

/* Several --allow become one list. A single one may be a list already, or null. */
static void join_allowed(QcSuiteFlags *flags) {
    for (int i = 0; flags->allowed && i < QC_SUITE_FLAG_COUNT; i++) {
        if (!g_str_equal(SUITE_FLAGS[i].key, "allow"))
            continue;
        g_autoptr(GString) list = g_string_new(NULL);
        for (GStrv entry = flags->allowed; *entry; entry++) {
            g_autofree char *quoted = qc_yaml_quote(*entry);
            g_string_append_printf(list, "%s%s", list->len ? ", " : "[", quoted);
        }
        flags->values[i] =
            flags->allowed[1] ? g_strconcat(list->str, "]", NULL) : g_strdup(flags->allowed[0]);
    }
}

static bool check_operands(const QcCommand *command, GStrv operands, GError **error) {
    int count = (int)g_strv_length(operands);
    if (count < command->min_operands)
        return qc_fail(error, "`qcheck %s` needs %s, as in:\n%s", command->name, command->operands,
                       command->example);
    if (count > command->max_operands)
        return qc_fail(error, "`qcheck %s` takes %s, and '%s' is one too many", command->name,
                       *command->operands ? command->operands : "only options",
                       operands[command->max_operands]);
    for (int i = 0; i < count; i++)
        if (!*operands[i])
            return qc_fail(error, "`qcheck %s` takes %s, and operand %d is empty", command->name,
                           command->operands, i + 1);
    return true;
}

/* An empty value is most likely a shell variable that was never set. */
static bool check_values(const GOptionEntry *entries, GError **error) {
    for (; entries && entries->long_name; entries++) {
        const char *value = entries->arg == G_OPTION_ARG_FILENAME ? *(char **)entries->arg_data : NULL;
        if (value && !*value)
            return qc_fail(error, "--%s: the value is empty; give %s", entries->long_name,
                           entries->arg_description);
    }
    return true;
}

GStrv qc_command_parse(const QcCommand *command, char **argv, const GOptionEntry *entries,
                       QcSuiteFlags *flags, GError **error) {
    g_autoptr(GOptionContext) context = g_option_context_new(command->operands);
    g_autofree char *example = g_strconcat("Example:\n", command->example, "\n", NULL);
    g_auto(GStrv) words = g_strdupv(argv);
    g_auto(GStrv) operands = NULL;
    const GOptionEntry remaining[] = {{G_OPTION_REMAINING, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &operands},
                                      {0}};
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, example);
    g_option_context_add_main_entries(context, remaining, NULL);
    if (entries)
        g_option_context_add_main_entries(context, entries, NULL);
    if (flags)
        add_suite_flags(context, flags);
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse_strv(context, &words, &problem)) {
        problem->message[0] = g_ascii_tolower(problem->message[0]);
        qc_fail(error, "%s; see `qcheck %s --help`", problem->message, command->name);
        return NULL;
    }
    if (flags && (flags->threads < 1 || flags->threads > MAX_THREADS)) {
        qc_fail(error, "--threads takes a number from 1 to %d", MAX_THREADS);
        return NULL;
    }
    if (flags) {
        omp_set_num_threads(flags->threads);
        join_allowed(flags);
    }
    if (!operands)
        operands = g_new0(char *, 1);
    return check_values(entries, error) && check_operands(command, operands, error)
               ? g_steal_pointer(&operands)
               : NULL;
}
