#include "harness/cli/suite_list.h"

#include <string.h>

enum { MAX_DEPTH = 16, MAX_SHARDS = 100000 };

char *qc_suite_locate(const char *path) {
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    if (!program || g_file_test(path, G_FILE_TEST_EXISTS) || !g_str_has_prefix(path, "suites"))
        return g_strdup(path);
    g_autofree char *folder = g_path_get_dirname(program);
    g_autofree char *relative = g_build_filename(QCHECK_DATA_FROM_BIN, path, NULL);
    g_autofree char *installed = g_canonicalize_filename(relative, folder);
    return g_strdup(g_file_test(installed, G_FILE_TEST_EXISTS) ? installed : path);
}

static bool is_folder_of_suites(const char *path) {
    g_autofree char *file = g_build_filename(path, "suite.yaml", NULL);
    return g_file_test(path, G_FILE_TEST_IS_DIR) && !g_file_test(file, G_FILE_TEST_EXISTS);
}

static bool is_listed(const GArray *suites, const char *name) {
    for (guint i = 0; i < suites->len; i++)
        if (g_str_equal(g_array_index(suites, QcListedSuite, i).name, name))
            return true;
    return false;
}

static void add_suite(GArray *suites, const char *path, const char *name, bool found_below) {
    QcListedSuite suite = {g_strdup(path), g_strdup(name), found_below};
    for (int copy = 2; is_listed(suites, suite.name); copy++) {
        g_free(suite.name);
        suite.name = g_strdup_printf("%s-%d", name, copy);
    }
    g_array_append_val(suites, suite);
}

static int by_bytes(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void add_below(GArray *suites, const char *folder, const char *prefix, int depth) {
    g_autoptr(GDir) directory = g_dir_open(folder, 0, NULL);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    for (const char *entry; directory && (entry = g_dir_read_name(directory));)
        if (entry[0] != '.')
            g_ptr_array_add(entries, g_strdup(entry));
    g_ptr_array_sort(entries, by_bytes);
    for (guint i = 0; i < entries->len; i++) {
        g_autofree char *path = g_build_filename(folder, entries->pdata[i], NULL);
        g_autofree char *name = g_build_filename(prefix, entries->pdata[i], NULL);
        if (!g_file_test(path, G_FILE_TEST_IS_DIR))
            continue;
        if (!is_folder_of_suites(path))
            add_suite(suites, path, name, true);
        else if (depth < MAX_DEPTH && !g_file_test(path, G_FILE_TEST_IS_SYMLINK))
            add_below(suites, path, name, depth + 1);
    }
}

static char *name_of(const char *path) {
    g_autofree char *whole = g_canonicalize_filename(path, NULL);
    g_autofree char *folder =
        g_str_has_suffix(whole, "/suite.yaml") ? g_path_get_dirname(whole) : g_strdup(whole);
    char *name = g_path_get_basename(folder), *dot = strrchr(name, '.');
    if (dot && dot != name && !g_file_test(folder, G_FILE_TEST_IS_DIR))
        *dot = '\0';
    return name;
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
        g_autofree char *name = name_of(path);
        guint before = suites->len;
        if (is_folder_of_suites(path))
            add_below(suites, path, "", 0);
        else
            add_suite(suites, path, name, false);
        if (suites->len == before) {
            qc_fail(error,
                    "%s: there is no suite.yaml in this folder or below it; name a suite or a model file",
                    path);
            return NULL;
        }
    }
    return g_steal_pointer(&suites);
}

char *qc_suite_list_shard(GArray *suites, const char *shard, GError **error) {
    g_auto(GStrv) parts = g_strsplit(shard, "/", -1);
    guint64 index = 0, count = 0;
    if (g_strv_length(parts) != 2 || !g_ascii_string_to_unsigned(parts[1], 10, 1, MAX_SHARDS, &count, NULL) ||
        !g_ascii_string_to_unsigned(parts[0], 10, 1, count, &index, NULL)) {
        qc_fail(error, "--shard %s: write I/N with I from 1 to N, as in --shard 1/4", shard);
        return NULL;
    }
    for (guint i = suites->len; i-- > 0;)
        if (i % count != index - 1)
            g_array_remove_index(suites, i);
    return count == 1 ? g_strdup("") : g_strdup_printf("-%d-of-%d", (int)index, (int)count);
}
