/* Fetches a file once into the user's cache. A file gets its final name only after its checksum is right. */
#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/suite/weights.h"
#include "reports/store/checksum.h"
#include "reports/store/staging.h"

/* curl's codes for a proxy or host without an address, a refused connection, and a timeout. */
static bool is_unreachable(int status) {
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    return code == 5 || code == 6 || code == 7 || code == 28;
}

static bool run_curl(const char *url, const char *path, GError **error) {
    /* A transfer that stalls for a minute is given up. */
    g_auto(GStrv) options =
        g_strsplit("curl --fail --silent --show-error --location --globoff --proto =https,http "
                   "--connect-timeout 30 --speed-limit 1 --speed-time 60 --output",
                   " ", -1);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (int i = 0; options[i]; i++)
        g_strv_builder_add(builder, options[i]);
    g_strv_builder_add(builder, path);
    g_strv_builder_add(builder, "--url");
    g_strv_builder_add(builder, url);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    g_autofree char *complaint = NULL;
    int status = 0;
    if (isatty(STDERR_FILENO))
        g_printerr("fetching the weights into the cache, once\n");
    if (!g_spawn_sync(NULL, command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL,
                      &complaint, &status, NULL))
        return qc_fail_as(error, QC_ERROR_IO, "curl is needed to fetch it; install curl");
    if (!WIFEXITED(status))
        return qc_fail_as(error, QC_ERROR_IO,
                          "the download failed (curl was stopped by a signal); try again");
    if (WEXITSTATUS(status) != 0)
        return qc_fail_as(error, is_unreachable(status) ? QC_ERROR_OFFLINE : QC_ERROR_IO,
                          "the download failed (%.*s); try again", (int)strcspn(complaint, "\n"), complaint);
    return true;
}

static bool fetch(const char *url, const char *sha256, const char *partial, const char *path,
                  GError **error) {
    if (!run_curl(url, partial, error))
        return false;
    g_autofree char *actual = qc_file_sha256(partial);
    if (g_strcmp0(actual, sha256) != 0)
        return qc_fail(error, "what arrived has the sha256 %s, not %s; check the URL and the checksum",
                       actual ? actual : "of no readable file", sha256);
    if (!qc_sync(partial) || g_rename(partial, path) != 0)
        return qc_fail_as(error, QC_ERROR_IO, "cannot write %s: %s; set XDG_CACHE_HOME", path,
                          g_strerror(errno));
    return true;
}

/* Not g_get_user_cache_dir, which reads the environment only once. */
static char *cache_folder(void) {
    const char *base = g_getenv("XDG_CACHE_HOME");
    return base && g_path_is_absolute(base) ? g_build_filename(base, "qcheck", NULL)
                                            : g_build_filename(g_get_home_dir(), ".cache", "qcheck", NULL);
}

char *qc_download(const char *url, const char *sha256, GError **error) {
    g_autofree char *folder = cache_folder(), *path = g_build_filename(folder, sha256, NULL);
    g_autofree char *cached = qc_file_sha256(path), *partial = g_strconcat(path, ".partial-XXXXXX", NULL);
    if (g_strcmp0(cached, sha256) == 0)
        return g_steal_pointer(&path);
    int descriptor = g_mkdir_with_parents(folder, 0777) == 0 ? g_mkstemp_full(partial, O_WRONLY, 0666) : -1;
    if (descriptor < 0) {
        qc_fail_as(error, QC_ERROR_IO,
                   "cannot write to the cache %s: %s; set XDG_CACHE_HOME to a writable folder", folder,
                   g_strerror(errno));
        return NULL;
    }
    close(descriptor);
    g_autoptr(GError) failure = NULL;
    if (fetch(url, sha256, partial, path, &failure))
        return g_steal_pointer(&path);
    (void)g_unlink(partial);
    qc_fail_as(error, failure->code, "%s: %s, or fetch the file yourself and pass it with --weights", url,
               failure->message);
    return NULL;
}
