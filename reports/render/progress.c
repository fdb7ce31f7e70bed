/* What goes to stderr: the progress bar, and errors, which must wipe it first. */
#include <math.h>
#include <unistd.h>

#include "reports/render/terminal.h"
#include "reports/render/wording.h"
#include "reports/store/text.h"

static bool progress_drawn;

static void wipe_progress(void) {
    if (progress_drawn)
        fputs("\r\033[K", stderr);
    progress_drawn = false;
}

/* Further lines are indented, so that a name with a newline cannot pass for a line of ours. */
void qc_terminal_print_error(const GError *error) {
    g_autoptr(GString) out = g_string_new(NULL);
    qc_append_styled(out, qc_terminal_has_colour(stderr), qc_severity_style(QC_SEVERITY_ERROR), "error");
    g_auto(GStrv) lines = g_strsplit(error->message, "\n", -1);
    for (GStrv line = lines; *line; line++) {
        g_autofree char *printable = qc_text_printable(*line);
        g_string_append_printf(out, "%s%s", line == lines ? ": " : "\n       ", printable);
    }
    wipe_progress();
    fflush(stdout);
    fprintf(stderr, "%s\n", out->str);
}

static char *time_left(double seconds) {
    if (!(seconds >= 1 && seconds < INFINITY))
        return g_strdup("");
    return seconds < 90 ? g_strdup_printf(", about %.0f s left", seconds)
                        : g_strdup_printf(", about %.0f min left", seconds / 60);
}

void qc_progress_show(const char *label, int64_t done, int64_t total) {
    static const char FULL[] = "========================";
    enum { WIDTH = sizeof FULL - 1, REDRAW_MICROSECONDS = 50000, LINE_MICROSECONDS = 30000000 };
    static struct {
        guint label;
        int64_t began, first, last, shown;
    } stage;
    int64_t now = g_get_monotonic_time();
    if (stage.label != g_str_hash(label) || done < stage.last)
        stage = (__typeof__(stage)){g_str_hash(label), now, done, .shown = now};
    stage.last = done;
    if (done >= total) {
        stage.label = 0;
        wipe_progress();
        return;
    }
    if (progress_drawn && now - stage.shown < REDRAW_MICROSECONDS)
        return;
    /* A log gets a line now and then, so that a long run is not taken for a hung one. */
    static int redraws = -1;
    redraws = redraws < 0 ? isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0 : redraws;
    if (!redraws && now - stage.shown < LINE_MICROSECONDS)
        return;
    double spent = (double)(now - stage.began) / G_USEC_PER_SEC, share = (double)MAX(done, 0) / (double)total;
    g_autofree char *shown = qc_text_shorten(label, 32),
                    *left = time_left(
                        spent < 0.5 ? 0 : spent * (double)(total - done) / (double)(done - stage.first));
    if (redraws)
        fprintf(stderr, "\r%s [%-*.*s] %d%%%s\033[K", shown, WIDTH, (int)(WIDTH * share), FULL,
                (int)(100 * share), left);
    else
        fprintf(stderr, "%s: %d%%%s\n", shown, (int)(100 * share), left);
    progress_drawn = redraws;
    stage.shown = now;
}
