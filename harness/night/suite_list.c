#include "harness/night/suite_list.h"

#include <sys/stat.h>

#include "harness/data/files.h"
#include "harness/suite.h"

enum { MAX_SHARDS = 100000 };

char *qc_suite_locate(const char *path) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    if (!program || g_file_test(path, G_FILE_TEST_EXISTS) || !g_str_has_prefix(path, "suites"))
        return g_strdup(path);
    g_autofree char *folder = g_path_get_dirname(program);
    g_autofree char *relative = g_build_filename(QCHECK_DATA_FROM_BIN, path, NULL);
    g_autofree char *installed = g_canonicalize_filename(relative, folder);
    return g_strdup(g_file_test(installed, G_FILE_TEST_EXISTS) ? installed : path);
}

static bool has_entry(const char *folder, const char *name) {
    struct stat status;
    g_autofree char *path = g_build_filename(folder, name, NULL);
    return lstat(path, &status) == 0;
}

/* A broken link or a suite.yml still marks a suite, which then fails to open rather than go unrun. */
static bool is_folder_of_suites(const char *path) {
    return g_file_test(path, G_FILE_TEST_IS_DIR) && !has_entry(path, "suite.yaml") &&
           !has_entry(path, "suite.yml");
}

bool qc_is_folder_of_suites(const char *path) {
    g_autofree char *located = qc_suite_locate(path);
    return is_folder_of_suites(located);
}

bool qc_suite_list_has(const GArray *suites, const char *name) {
    for (guint i = 0; i < suites->len; i++)
        if (g_str_equal(g_array_index(suites, QcListedSuite, i).name, name))
            return true;
    return false;
}

static void add_suite(GArray *suites, const char *path, const char *name, bool found_below) {
    QcListedSuite suite = {g_strdup(path), g_strdup(name), found_below};
    for (int copy = 2; qc_suite_list_has(suites, suite.name); copy++) {
        g_free(suite.name);
        suite.name = g_strdup_printf("%s-%d", name, copy);
    }
    g_array_append_val(suites, suite);
}

/* A folder that cannot be read may hold suites, so to pass over it could hide a failure. */
static bool add_below(GArray *suites, const char *folder, const char *prefix, int depth, GError **error) {
    g_auto(GStrv) entries = qc_folder_names(folder, error);
    for (char **entry = entries; entry && *entry; entry++) {
        g_autofree char *path = g_build_filename(folder, *entry, NULL);
        g_autofree char *name = g_build_filename(prefix, *entry, NULL);
        if (!g_file_test(path, G_FILE_TEST_IS_DIR))
            continue;
        if (!is_folder_of_suites(path))
            add_suite(suites, path, name, true);
        else if (depth < QC_MAX_SUITE_DEPTH && !g_file_test(path, G_FILE_TEST_IS_SYMLINK) &&
                 !add_below(suites, path, name, depth + 1, error))
            return false;
    }
    return entries != NULL;
}

static void clear_listed(void *suite) {
    g_free(((QcListedSuite *)suite)->path);
    g_free(((QcListedSuite *)suite)->name);
}

GArray *qc_suite_list(char *const *paths, GError **error) {
    g_autoptr(GArray) suites = g_array_new(FALSE, FALSE, sizeof(QcListedSuite));
    g_array_set_clear_func(suites, clear_listed);
    for (; *paths; paths++) {
        g_autofree char *path = qc_suite_locate(*paths);
        g_autofree char *name = qc_suite_name(path);
        guint before = suites->len;
        if (!is_folder_of_suites(path))
            add_suite(suites, path, name, false);
        else if (!add_below(suites, path, "", 0, error))
            return NULL;
        if (suites->len == before) {
            qc_fail(error,
                    "%s: there is no suite.yaml in this folder or below it; name a suite or a model file",
                    path);
            return NULL;
        }
    }
    return g_steal_pointer(&suites);
}

bool qc_shard_parse(const char *text, QcShard *shard, GError **error) {
    g_auto(GStrv) parts = g_strsplit(text, "/", -1);
    guint64 number = 0, count = 0;
    if (g_strv_length(parts) != 2 || !g_ascii_string_to_unsigned(parts[1], 10, 1, MAX_SHARDS, &count, NULL) ||
        !g_ascii_string_to_unsigned(parts[0], 10, 1, count, &number, NULL))
        return qc_fail(error, "--shard %s: write I/N with I from 1 to N, as in --shard 1/4", text);
    *shard = (QcShard){(int)number, (int)count};
    return true;
}
