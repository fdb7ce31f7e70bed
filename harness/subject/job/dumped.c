#include "harness/subject/job/dumped.h"

#include <inttypes.h>

#include "harness/data.h"
#include "harness/data/files.h"
#include "harness/data/stream.h"

/* Samples `first` to `first + count` of the `held` that a file has. */
typedef struct {
    int64_t first, count, held;
} Slice;

static QcTensor *read_raw(const char *file, const char *tensor, const QcRecordedPart *part, Slice slice,
                          GError **error) {
    g_autoptr(QcStream) stream = qc_stream_of_file(file, error);
    if (!stream)
        return NULL;
    uint64_t each = qc_shape_product(part->shape, 0, part->shape.rank) / part->count,
             held = qc_stream_size(stream);
    for (size_t i = 0; i < G_N_ELEMENTS(part->dtypes); i++) {
        uint64_t bytes = part->dtypes[i] == QC_UNDEFINED ? 0 : each * qc_dtype_size(part->dtypes[i]);
        if (bytes == 0 || bytes * slice.held != held)
            continue;
        g_autoptr(QcTensor) values =
            qc_tensor_new(part->dtypes[i], QC_SHAPE((int64_t)each * slice.count), error);
        return values && qc_stream_read(stream, bytes * slice.first, bytes * slice.count, values->data, error)
                   ? g_steal_pointer(&values)
                   : NULL;
    }
    qc_fail(error,
            "%s: it has %" PRIu64 " bytes, and '%s' takes %" PRIu64 " as %s, for %" PRId64
            " of the samples; record it on the same inputs, or save it as .npy",
            file, held, tensor, each * slice.held * qc_dtype_size(part->dtypes[0]),
            qc_format(part->dtypes[0])->name, slice.held);
    return NULL;
}

static QcTensor *read_npy(const char *file, Slice slice, GError **error) {
    g_autoptr(QcArchive) archive = qc_archive_open(file, error);
    if (!archive)
        return NULL;
    QcShape shape = qc_archive_info(archive, 0)->shape;
    if (slice.count == slice.held || shape.rank == 0 || shape.dims[0] % slice.held != 0)
        return qc_archive_read(archive, 0, error);
    int64_t rows = shape.dims[0] / slice.held;
    return qc_archive_read_rows(archive, 0, slice.first * rows, slice.count * rows, error);
}

static QcTensor *read_file(const QcDumped *dumped, int64_t index, const QcRecordedPart *part, Slice slice,
                           GError **error) {
    const char *file = dumped->files->pdata[index];
    return qc_file_has_ending(file, QC_RAW_ENDINGS) ? read_raw(file, dumped->tensor, part, slice, error)
                                                    : read_npy(file, slice, error);
}

/* A device with a fixed batch writes as many samples to each file. */
QcTensor *qc_dumped_read(const QcDumped *dumped, const QcRecordedPart *part, GError **error) {
    int64_t files = dumped->files->len, per_file = part->total / files, end = part->first + part->count;
    if (part->total % files != 0) {
        qc_fail(error, "%s: '%s' has %" PRId64 " files for %" PRId64 " samples; record each sample once",
                (const char *)dumped->files->pdata[0], dumped->tensor, files, part->total);
        return NULL;
    }
    int64_t first_file = part->first / per_file;
    g_autoptr(QcFrame) pieces = qc_frame_new((int)((end - 1) / per_file + 1 - first_file));
    size_t elements = 0;
    for (int i = 0; i < pieces->count; i++) {
        int64_t start = (first_file + i) * per_file, from = MAX(part->first, start);
        Slice slice = {from - start, MIN(end, start + per_file) - from, per_file};
        if (!(pieces->at[i] = read_file(dumped, first_file + i, part, slice, error)))
            return NULL;
        elements += pieces->at[i]->count;
        if (pieces->at[i]->dtype != pieces->at[0]->dtype ||
            (pieces->at[i]->shape.rank > 1 &&
             !qc_shape_equal_but_rows(pieces->at[i]->shape, pieces->at[0]->shape))) {
            qc_fail(error,
                    "%s: its type or its shape is not that of the files before it; record each sample alike",
                    (const char *)dumped->files->pdata[first_file + i]);
            return NULL;
        }
    }
    /* A file that has the tensor's axes keeps them, so that another layout shows. */
    QcShape shape = pieces->at[0]->shape;
    if (shape.rank != part->shape.rank || shape.rank == 0)
        shape = elements == qc_shape_product(part->shape, 0, part->shape.rank) ? part->shape
                                                                               : QC_SHAPE((int64_t)elements);
    else
        shape.dims[0] = (int64_t)(elements / MAX(qc_shape_product(shape, 1, shape.rank), 1));
    return qc_tensor_join(pieces->at, pieces->count, shape, error);
}

bool qc_dumped_splits(const QcDumped *dumped, int64_t samples) {
    g_autoptr(QcArchive) lone =
        dumped->files->len == 1 ? qc_archive_open(dumped->files->pdata[0], NULL) : NULL;
    return !lone ||
           (qc_archive_info(lone, 0)->shape.rank > 0 && qc_archive_info(lone, 0)->shape.dims[0] == samples);
}
