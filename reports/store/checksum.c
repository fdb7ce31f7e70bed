#include "reports/store/checksum.h"

#include <glib.h>
#include <stdbool.h>
#include <stdio.h>

char *qc_file_sha256(const char *path) {
    FILE *file = path && g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA256);
    guchar block[1 << 16];
    while (!feof(file) && !ferror(file))
        g_checksum_update(checksum, block, (gssize)fread(block, 1, sizeof block, file));
    bool whole = !ferror(file);
    (void)fclose(file);
    return whole ? g_strdup(g_checksum_get_string(checksum)) : NULL;
}
