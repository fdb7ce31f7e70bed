/* The script and the output are files in memory, so no pipe can fill up, and all there is to wait for is the
 * child's end. */
#include "reports/render/gnuplot.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_OUTPUT_BYTES = 64 << 20, POLL_MICROSECONDS = 1000 };

typedef struct {
    int script, output, complaints;
} Streams;

static void close_streams(Streams *streams) {
    close(streams->script);
    close(streams->output);
    close(streams->complaints);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Streams, close_streams)

/* In a group of its own, so that a wrapper script's children can be ended with it. */
static void prepare_child(G_GNUC_UNUSED void *data) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES});
}

static char *read_stream(int stream) {
    off_t size = lseek(stream, 0, SEEK_END);
    size = CLAMP(size, 0, MAX_OUTPUT_BYTES);
    char *text = g_malloc(size + 1);
    ssize_t length = pread(stream, text, size, 0);
    text[MAX(length, 0)] = '\0';
    return text;
}

/* False if it had to be killed. A host that reaps children itself leaves the status at 0. */
static bool wait_for(GPid child, int timeout_ms, int *status) {
    gint64 deadline = g_get_monotonic_time() + (gint64)timeout_ms * 1000;
    while (waitpid(child, status, WNOHANG) == 0) {
        if (g_get_monotonic_time() > deadline) {
            kill(-child, SIGKILL);
            waitpid(child, status, 0);
            return false;
        }
        g_usleep(POLL_MICROSECONDS);
    }
    return true;
}

static bool run(const Streams *streams, const char *script, int timeout_ms, GError **error) {
    g_autofree char *program = g_find_program_in_path("gnuplot");
    if (!program)
        return qc_fail_as(error, QC_ERROR_IO,
                          "gnuplot is not installed; install Debian's gnuplot-nox, or conda-forge's gnuplot");
    if (pwrite(streams->script, script, strlen(script), 0) != (ssize_t)strlen(script))
        return qc_fail_as(error, QC_ERROR_IO, "gnuplot's script could not be handed over");
    GPid child = 0;
    if (!g_spawn_async_with_fds(NULL, (char *[]){program, "--default-settings", NULL}, NULL,
                                G_SPAWN_DO_NOT_REAP_CHILD, prepare_child, NULL, &child, streams->script,
                                streams->output, streams->complaints, error))
        return false;
    int status = 0;
    if (!wait_for(child, timeout_ms, &status))
        return qc_fail_as(error, QC_ERROR_IO, "gnuplot did not finish within %g s", timeout_ms / 1000.0);
    if (status == 0)
        return true;
    g_autofree char *complaints = read_stream(streams->complaints);
    char *last = strrchr(g_strchomp(complaints), '\n');
    return qc_fail_as(error, QC_ERROR_IO, "gnuplot failed%s%.200s", *complaints ? ": " : "",
                      g_strchug(last ? last : complaints));
}

/* glibc has memfd_create only from 2.27 on. */
static int memory_file(void) {
    enum { CLOSE_ON_EXEC = 1 };
    return (int)syscall(SYS_memfd_create, "gnuplot", CLOSE_ON_EXEC);
}

char *qc_gnuplot_run(const char *script, int timeout_ms, GError **error) {
    g_auto(Streams) streams = {memory_file(), memory_file(), memory_file()};
    return run(&streams, script, timeout_ms, error) ? read_stream(streams.output) : NULL;
}
