#include "reports/store/checksum.h"

#include <glib.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <stdio.h>

/* OpenSSL's, as GLib's own takes seconds longer for a language model. */
char *qc_file_sha256(const char *path) {
    FILE *file = path && g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    unsigned char block[1 << 16];
    unsigned length = 0;
    bool whole = sum && EVP_DigestInit_ex(sum, EVP_sha256(), NULL);
    while (whole && !feof(file))
        whole = EVP_DigestUpdate(sum, block, fread(block, 1, sizeof block, file)) && !ferror(file);
    whole = whole && EVP_DigestFinal_ex(sum, block, &length);
    EVP_MD_CTX_free(sum);
    (void)fclose(file);
    GString *digits = g_string_new(NULL);
    for (unsigned i = 0; i < length; i++)
        g_string_append_printf(digits, "%02x", block[i]);
    return g_string_free(digits, !whole);
}
