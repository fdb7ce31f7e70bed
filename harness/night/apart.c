#include "harness/night/apart.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 2000 };

/* In memory that both processes share. */
typedef struct {
    bool finished, failed;
    int value, error_code;
    char message[1 << 14];
} Report;

static G_NORETURN void be_the_child(QcTask task, const void *context, pid_t parent, Report *report) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    g_autoptr(GError) error = NULL;
    report->value = task(context, &error);
    if (error) {
        report->failed = true;
        report->error_code = error->domain == QC_ERROR ? error->code : QC_ERROR_INVALID;
        g_strlcpy(report->message, error->message, sizeof report->message);
    }
    report->finished = fflush(NULL) == 0;
    _exit(EXIT_SUCCESS);
}

/* False if it had to be killed. */
static bool await_end(pid_t child, double seconds, int *status) {
    double deadline = (double)g_get_monotonic_time() + seconds * G_USEC_PER_SEC;
    while (waitpid(child, status, seconds > 0 ? WNOHANG : 0) == 0) {
        if ((double)g_get_monotonic_time() > deadline) {
            kill(child, SIGKILL);
            waitpid(child, status, 0);
            return false;
        }
        g_usleep(POLL_MICROSECONDS);
    }
    return true;
}

static void tell_end(const Report *report, int status, GError **error) {
    if (WIFSIGNALED(status))
        qc_fail(error, "its process died of signal %d (%s); %s", WTERMSIG(status),
                g_strsignal(WTERMSIG(status)),
                WTERMSIG(status) == SIGKILL ? "if memory ran out, give it more, or a smaller --batch"
                                            : "run this suite alone to see why");
    else if (!report->finished)
        qc_fail(error, "its process ended early; run this suite alone to see why");
    else if (report->failed)
        qc_fail_as(error, report->error_code, "%s", report->message);
}

int qc_run_apart(QcTask task, const void *context, double seconds, GError **error) {
    Report *report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED)
        return qc_fail(error, "cannot start a process: %s", g_strerror(errno));
    (void)fflush(NULL);
    pid_t parent = getpid(), child = fork();
    int status = 0;
    if (child == 0)
        be_the_child(task, context, parent, report);
    if (child < 0)
        qc_fail(error, "cannot start a process: %s", g_strerror(errno));
    else if (await_end(child, seconds, &status))
        tell_end(report, status, error);
    else
        qc_fail_as(error, QC_ERROR_LIMIT, "it did not finish within %g s; raise --timeout", seconds);
    int value = report->value;
    munmap(report, sizeof *report);
    return value;
}
