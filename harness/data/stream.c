#include "harness/data/stream.h"

#include <errno.h>
#include <zip.h>

#include "harness/data/files.h"

struct QcStream {
    uint64_t size, position;
    FILE *file;
    zip_t *zip; /* lent */
    uint64_t index;
    bool compressed;
    zip_file_t *member;
};

QcStream *qc_stream_of_file(const char *path, GError **error) {
    QcStream stream = {0};
    stream.file = qc_file_open(path, &stream.size, error);
    return stream.file ? g_memdup2(&stream, sizeof stream) : NULL;
}

QcStream *qc_stream_of_member(struct zip *zip, uint64_t index, uint64_t size, bool compressed) {
    QcStream stream = {.size = size, .zip = zip, .index = index, .compressed = compressed};
    return g_memdup2(&stream, sizeof stream);
}

void qc_stream_rest(QcStream *stream) {
    g_clear_pointer(&stream->member, zip_fclose);
}

void qc_stream_free(QcStream *stream) {
    if (!stream)
        return;
    qc_stream_rest(stream);
    g_clear_pointer(&stream->file, fclose);
    g_free(stream);
}

uint64_t qc_stream_size(const QcStream *stream) {
    return stream->size;
}

static bool fail_damaged(QcStream *stream, GError **error) {
    zip_error_t *cause = stream->member ? zip_file_get_error(stream->member) : zip_get_error(stream->zip);
    qc_fail(error, "the zip file is damaged (%s); write or fetch it again",
            zip_error_code_zip(cause) ? zip_error_strerror(cause)
                                      : "a member has another size than it claims");
    qc_stream_rest(stream);
    return false;
}

static bool read_on(QcStream *stream, size_t size, void *bytes) {
    stream->position += size;
    return zip_fread(stream->member, bytes, size) == (zip_int64_t)size;
}

static bool move_to(QcStream *stream, uint64_t offset) {
    char block[32768];
    if (offset < stream->position)
        qc_stream_rest(stream);
    if (!stream->member) {
        stream->position = 0;
        stream->member = zip_fopen_index(stream->zip, stream->index, 0);
    }
    if (!stream->member)
        return false;
    /* Short gaps are read, which keeps the checksum running. */
    if (!stream->compressed && offset - stream->position > sizeof block) {
        stream->position = offset;
        return zip_fseek(stream->member, (zip_int64_t)offset, SEEK_SET) == 0;
    }
    while (stream->position < offset)
        if (!read_on(stream, MIN(sizeof block, offset - stream->position), block))
            return false;
    return true;
}

static bool read_member(QcStream *stream, uint64_t offset, size_t size, void *bytes, GError **error) {
    if (!move_to(stream, offset) || !read_on(stream, size, bytes))
        return fail_damaged(stream, error);
    if (stream->position < stream->size)
        return true;
    char beyond = 0; /* libzip compares the checksum when it meets the end */
    if (zip_fread(stream->member, &beyond, 1) != 0)
        return fail_damaged(stream, error);
    qc_stream_rest(stream);
    return true;
}

bool qc_stream_read(QcStream *stream, uint64_t offset, size_t size, void *bytes, GError **error) {
    if (offset > stream->size || size > stream->size - offset)
        return qc_fail(error, "the file is cut short; write or fetch it again");
    if (size == 0)
        return true;
    if (!stream->file)
        return read_member(stream, offset, size, bytes, error);
    if (fseeko(stream->file, (off_t)offset, SEEK_SET) != 0 || fread(bytes, 1, size, stream->file) != size)
        return qc_fail_as(error, QC_ERROR_IO, "cannot read it: %s",
                          feof(stream->file) ? "it has shrunk" : g_strerror(errno));
    return true;
}
