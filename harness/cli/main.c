#include <locale.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "harness/cli/command.h"

/* An idle OpenMP thread spins for milliseconds by default. On a busy machine it then holds the core that its
 * partner needs, and a run takes twenty times as long. libgomp reads its settings only while it loads, so the
 * program starts itself again; if it cannot, it just goes on. */
static void restart_with_brief_spinning(char **argv) {
    if (getenv("GOMP_SPINCOUNT") || getenv("OMP_WAIT_POLICY"))
        return;
    g_autofree char *program = g_file_read_link("/proc/self/exe", NULL);
    /* The same restart lets malloc use huge pages, on which weights stream faster. */
    setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", false);
    if (program && setenv("GOMP_SPINCOUNT", "12000", 1) == 0)
        execv(program, argv);
}

/* Weights are mapped, and a page that their file no longer has is a signal. */
static void report_lost_page(G_GNUC_UNUSED int number) {
    static const char TEXT[] =
        "error: a model's file was cut short during the run; run again once it is whole\n";
    (void)!write(STDERR_FILENO, TEXT, sizeof TEXT - 1);
    _exit(QC_EXIT_COULD_NOT_RUN);
}

int main(G_GNUC_UNUSED int argc, char **argv) {
    restart_with_brief_spinning(argv);
    /* Only the character set: numbers in files keep their point in every locale. */
    (void)setlocale(LC_CTYPE, "");
    /* A file past its size limit is then an error that can be reported. */
    (void)signal(SIGXFSZ, SIG_IGN);
    (void)signal(SIGBUS, report_lost_page);
#ifdef __GLIBC__
    /* Activations are freed and made again for every batch; returning them to the system costs page
     * faults. */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
    return qc_cli_main(argv);
}
