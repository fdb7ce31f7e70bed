#include "harness/subject/runtimes/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/subject/runtimes/runtime.h"
#include "reports/store/text.h"

enum { MAX_ANSWER = 16 << 20, QUOTED = 200, GLANCE_MS = 50, FAREWELL_MS = 2000 };

struct QcChild {
    GPid pid;
    int socket; /* its standard input and output; unlike a pipe, it can be written without SIGPIPE */
    int log;
    bool broken;
    GString *heard;
};

/* Its own group lets us end its children too, but keeps Ctrl-C from it, so it must die with us. */
static void detach(G_GNUC_UNUSED void *data) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

QcChild *qc_child_start(char **argv, const char *log, GError **error) {
    g_autoptr(GError) problem = NULL;
    int ends[2], file = open(log, O_RDWR | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    if (file < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        qc_fail_as(error, QC_ERROR_IO, "cannot start %s: %s", argv[0], g_strerror(errno));
        if (file >= 0)
            close(file);
        return NULL;
    }
    QcChild *child = g_new(QcChild, 1);
    *child = (QcChild){0, ends[0], file, false, g_string_new(NULL)};
    bool started = g_spawn_async_with_fds(NULL, argv, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
                                          detach, NULL, &child->pid, ends[1], ends[1], file, &problem);
    close(ends[1]);
    if (started)
        return child;
    qc_fail_as(error, QC_ERROR_IO, "%s", problem->message);
    qc_child_free(child);
    return NULL;
}

/* It is left unreaped, so that its number still names its group. */
static bool has_ended(const QcChild *child, siginfo_t *end) {
    end->si_pid = 0;
    return waitid(P_PID, (id_t)child->pid, end, WEXITED | WNOHANG | WNOWAIT) != 0 || end->si_pid != 0;
}

static bool await_end(const QcChild *child, siginfo_t *end) {
    for (int waited = 0; waited < FAREWELL_MS && !has_ended(child, end); waited++)
        g_usleep(G_TIME_SPAN_MILLISECOND);
    return has_ended(child, end);
}

void qc_child_free(QcChild *child) {
    if (!child)
        return;
    close(child->socket);
    if (child->pid > 0) {
        if (!child->broken)
            await_end(child, &(siginfo_t){0});
        kill(-child->pid, SIGKILL);
        kill(child->pid, SIGKILL);
        waitpid(child->pid, NULL, 0);
    }
    close(child->log);
    g_string_free(child->heard, TRUE);
    g_free(child);
}

static char *last_words(const QcChild *child) {
    char tail[QUOTED + 1] = {0};
    if (pread(child->log, tail, QUOTED, MAX(lseek(child->log, 0, SEEK_END) - QUOTED, 0)) <= 0)
        return g_strdup("");
    const char *newline = strrchr(g_strchomp(tail), '\n');
    g_autofree char *line = qc_text_printable(newline ? newline + 1 : tail);
    return g_strconcat(*line ? ", after writing: " : "", line, NULL);
}

static bool fail_ended(const QcChild *child, GError **error) {
    siginfo_t end = {0};
    bool ended = await_end(child, &end);
    g_autofree char *words = last_words(child);
    g_autofree char *how =
        !ended ? g_strdup("closed its output")
        : end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED
            ? g_strdup_printf("died of signal %d (%s)", end.si_status, g_strsignal(end.si_status))
            : g_strdup_printf("exited with status %d", end.si_status);
    g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_CRASHED, "it %s%s", how, words);
    return false;
}

static bool fail_garbled(const QcChild *child, GError **error) {
    g_autofree char *start =
        g_strndup(child->heard->str, MIN(strcspn(child->heard->str, "\n"), (size_t)QUOTED));
    g_autofree char *quoted = qc_text_printable(start);
    g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_GARBLED,
                "it printed '%s', where one line of JSON was due", quoted);
    return false;
}

/* Sends `line`, and listens up to the end of a line. A child of the child may hold the socket open. */
static bool exchange(QcChild *child, const char *line, double seconds, GError **error) {
    double deadline = (double)g_get_monotonic_time() + seconds * G_USEC_PER_SEC;
    for (size_t left = strlen(line); (double)g_get_monotonic_time() < deadline;) {
        char piece[1 << 14];
        struct pollfd watch = {child->socket, (short)(left > 0 ? POLLIN | POLLOUT : POLLIN)};
        if (poll(&watch, 1, GLANCE_MS) <= 0 && has_ended(child, &(siginfo_t){0}))
            return fail_ended(child, error);
        ssize_t sent = left > 0 ? send(child->socket, line, left, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
        line += MAX(sent, 0);
        left -= (size_t)MAX(sent, 0);
        ssize_t got = recv(child->socket, piece, sizeof piece, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            return fail_ended(child, error);
        g_string_append_len(child->heard, piece, MAX(got, 0));
        if (got > 0 && memchr(piece, '\n', (size_t)got))
            return true;
        if (child->heard->len > MAX_ANSWER)
            return fail_garbled(child, error);
    }
    g_set_error(error, QC_RUNTIME_ERROR, QC_RUNTIME_HUNG, "it gave no answer in %g seconds", seconds);
    return false;
}

json_t *qc_child_ask(QcChild *child, const json_t *request, double seconds, GError **error) {
    char *text = json_dumps(request, JSON_COMPACT);
    g_autofree char *line = g_strconcat(text, "\n", NULL);
    free(text);
    g_string_truncate(child->heard, 0);
    child->broken = true;
    if (!exchange(child, line, seconds, error))
        return NULL;
    json_t *answer = json_loadb(child->heard->str, child->heard->len, 0, NULL);
    child->broken = !json_is_object(answer);
    if (!child->broken)
        return answer;
    json_decref(answer);
    fail_garbled(child, error);
    return NULL;
}
