/* The bytes of a file, or of a member of a zip file, read at any offset. Reading on from the last offset
 * costs nothing extra; going back in a compressed member starts it again. */
#pragma once

#include <stdint.h>

#include "reference/tensor/error.h"

struct zip;
typedef struct QcStream QcStream;

QcStream *qc_stream_of_file(const char *path, GError **error);
QcStream *qc_stream_of_member(struct zip *zip, uint64_t index, uint64_t size, bool compressed);
void qc_stream_free(QcStream *stream);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcStream, qc_stream_free)

uint64_t qc_stream_size(const QcStream *stream);
bool qc_stream_read(QcStream *stream, uint64_t offset, size_t size, void *bytes, GError **error);
void qc_stream_rest(QcStream *stream); /* frees a member's decompressor until the next read */
