#include <locale.h>
#include <malloc.h>
#include <signal.h>

#include "harness/cli/command.h"

int main(G_GNUC_UNUSED int argc, char **argv) {
    /* Only the character set: numbers in files keep their point in every locale. */
    (void)setlocale(LC_CTYPE, "");
    /* A file past its size limit is then an error that can be reported. */
    (void)signal(SIGXFSZ, SIG_IGN);
#ifdef __GLIBC__
    /* Activations are freed and made again for every batch; returning them to the system costs page faults.
     */
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 128 << 20);
#endif
    return qc_cli_main(argv);
}
