/* SHA-256. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { QC_DIGEST_WORDS = 4 };

void qc_digest(const void *bytes, size_t size, uint64_t words[QC_DIGEST_WORDS]);
char *qc_bytes_sha256(const void *bytes, size_t size); /* in hex */
char *qc_file_sha256(const char *path); /* in hex; NULL unless it is a plain file that can be read whole */
