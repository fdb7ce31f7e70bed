/* A run names its files by their absolute paths. On another machine each is looked for by the end of its
 * path, the longest first; the run's checksums then tell whether the right ones were found. */
#include <string.h>

#include "harness/data/dataset.h"
#include "harness/tools/repro.h"

static char *find_above(const char *start, const char *ending) {
    g_autofree char *folder = g_canonicalize_filename(start, NULL);
    for (char *end = folder + strlen(folder); end; end = strrchr(folder, '/')) {
        *end = '\0';
        g_autofree char *path = g_strconcat(folder, ending, NULL);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            return g_steal_pointer(&path);
    }
    return NULL;
}

static char *find_moved(const char *path, const char *run) {
    char *found = NULL;
    for (const char *ending = strchr(path, '/'); !found && ending; ending = strchr(ending + 1, '/'))
        if (!(found = find_above(run, ending)))
            found = find_above(".", ending);
    return found;
}

void qc_repro_find_files(QcResult *run, const char *place) {
    static const char *const KEYS[] = {"model",   "weights",   "inputs",   "calibration", "labels",
                                       "classes", "candidate", "recorded", "expected"};
    for (size_t i = 0; i < G_N_ELEMENTS(KEYS); i++) {
        const char *stored = json_string_value(json_object_get(run->settings, KEYS[i]));
        g_autofree char *path = stored ? qc_data_without_range(stored) : NULL;
        g_autofree char *found =
            path && !g_file_test(path, G_FILE_TEST_EXISTS) ? find_moved(path, place) : NULL;
        g_autofree char *ranged = found ? g_strconcat(found, stored + strlen(path), NULL) : NULL;
        if (ranged)
            json_object_set_new(run->settings, KEYS[i], json_string(ranged));
    }
}
