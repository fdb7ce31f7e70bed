#include "harness/tools/diff.h"

#include "harness/data/files.h"
#include "harness/tools/diff/parts.h"
#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/hdf5_file.h"
#include "reports/store/staging.h"
#include "reports/store/text.h"

void qc_diff_say(QcDiff *diff, const char *style, const char *lead, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *printable = qc_text_printable(text);
    qc_append_styled(diff->out, diff->colour, style, lead);
    g_string_append_printf(diff->out, " %s\n", printable);
}

/* The run that a path stands for; NULL if it is none. */
static char *run_of(const char *path) {
    if (g_str_has_suffix(path, ".json"))
        return g_strdup(path);
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *folder = g_str_equal(name, "activations.h5") && qc_hdf5_is_kind(path, QC_HDF5_LOG)
                                  ? g_path_get_dirname(path)
                                  : g_strdup(path);
    g_autofree char *result = qc_staging_find(folder, "result.json");
    return g_file_test(result, G_FILE_TEST_EXISTS) ? g_steal_pointer(&folder) : NULL;
}

static bool check_side(const char *path, const char *out, GError **error) {
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return qc_fail_as(error, QC_ERROR_IO, "cannot find %s; give two runs, or two files of tensors", path);
    g_autofree char *index = g_build_filename(path, "index.html", NULL), *run = run_of(path);
    if (!run && g_file_test(index, G_FILE_TEST_EXISTS))
        return qc_fail(error, "%s holds the runs of several suites; name one of the folders in it", path);
    if (qc_same_file(path, out))
        return qc_fail(error, "--out would replace %s, which is being compared; choose another file", path);
    return true;
}

bool qc_diff(FILE *stream, const QcDiffOptions *options, bool *differ, GError **error) {
    if (!check_side(options->a, options->out, error) || !check_side(options->b, options->out, error))
        return false;
    g_autofree char *run_a = run_of(options->a);
    g_autofree char *run_b = run_of(options->b);
    if (!run_a != !run_b)
        return qc_fail(error,
                       "%s is a run, and %s is not; give two runs or two files of tensors, or check a file "
                       "against a model with qcheck run --recorded",
                       run_a ? options->a : options->b, run_a ? options->b : options->a);
    if (run_a && options->exact)
        return qc_fail(error, "--exact is for files of tensors, and these are runs; leave it out");
    g_autoptr(QcDump) dump = options->out ? qc_dump_open(options->out, error) : NULL;
    if (options->out && !dump)
        return false;

    QcDiffOptions runs = {run_a, run_b, options->out};
    g_autoptr(GString) out = g_string_new(NULL);
    QcDiff diff = {run_a ? &runs : options, out, qc_terminal_has_colour(stream), dump};
    if (!(run_a ? qc_diff_runs : qc_diff_dumps)(&diff, error) || (dump && !qc_dump_commit(dump, error)))
        return false;
    fputs(out->str, stream);
    *differ = diff.differ;
    return true;
}
