#include "reports/store/checksum.h"

#include <glib.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <stdio.h>

void qc_digest(const void *bytes, size_t size, uint64_t words[QC_DIGEST_WORDS]) {
    if (!EVP_Digest(bytes, size, (unsigned char *)words, NULL, EVP_sha256(), NULL))
        g_error("OpenSSL has no SHA-256");
}

static char *in_hex(const unsigned char *digest) {
    GString *digits = g_string_new(NULL);
    for (size_t i = 0; i < QC_DIGEST_WORDS * sizeof(uint64_t); i++)
        g_string_append_printf(digits, "%02x", digest[i]);
    return g_string_free(digits, FALSE);
}

char *qc_bytes_sha256(const void *bytes, size_t size) {
    uint64_t words[QC_DIGEST_WORDS];
    qc_digest(bytes, size, words);
    return in_hex((const unsigned char *)words);
}

/* OpenSSL's, as GLib's own takes seconds longer for a language model. */
char *qc_file_sha256(const char *path) {
    FILE *file = path && g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    EVP_MD_CTX *sum = EVP_MD_CTX_new();
    unsigned char block[1 << 16];
    bool whole = sum && EVP_DigestInit_ex(sum, EVP_sha256(), NULL);
    while (whole && !feof(file))
        whole = EVP_DigestUpdate(sum, block, fread(block, 1, sizeof block, file)) && !ferror(file);
    whole = whole && EVP_DigestFinal_ex(sum, block, NULL);
    EVP_MD_CTX_free(sum);
    (void)fclose(file);
    return whole ? in_hex(block) : NULL;
}
