#include "harness/cli/out_model.h"

#include <stdio.h>
#include <sys/stat.h>

#include "harness/data/files.h"

/* Either form starts with ir_version, and then names its producer. */
static bool was_saved_by_qcheck(const char *path) {
    char start[64] = "";
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    size_t length = fread(start, 1, sizeof start - 1, file);
    (void)fclose(file);
    return length > 0 &&
           g_regex_match_simple("^(\\x08.\\x12\\x06qcheck|<ir_version: \\d+, producer_name: \"qcheck\")",
                                start, G_REGEX_RAW | G_REGEX_DOTALL, 0);
}

bool qc_check_out_model(const QcSuite *suite, const char *path, GError **error) {
    struct stat file;
    g_autofree char *data = g_strconcat(path, QC_EXTERNAL_SUFFIX, NULL);
    if (lstat(data, &file) == 0 && !was_saved_by_qcheck(path))
        return qc_fail_as(error, QC_ERROR_IO,
                          "%s is in the way of a large model's weights; move it, or choose another --out",
                          data);
    if (lstat(path, &file) != 0)
        return true;
    if (!S_ISLNK(file.st_mode) && (qc_same_file(path, suite->model) || qc_same_file(path, suite->candidate)))
        return qc_fail(error, "--out would replace %s, which is being read; choose another file", path);
    if (!S_ISREG(file.st_mode) || (file.st_size > 0 && !was_saved_by_qcheck(path)))
        return qc_fail_as(
            error, QC_ERROR_IO,
            "%s is in the way, and is no model that qcheck wrote; move it, or choose another --out", path);
    return true;
}
