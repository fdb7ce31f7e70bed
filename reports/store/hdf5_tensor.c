/* Tensors to and from HDF5 datasets. Chunks are compressed here, on all threads, into the format that HDF5's
 * stock deflate filter reads: its own zlib is a third as fast, and runs on one thread. */
#include <libdeflate.h>
#include <string.h>

#include "reports/store/hdf5_file.h"

enum { CHUNK_BYTES = 128 << 10, PROBE_BYTES = 8 << 10, CHUNKS_AT_ONCE = 32, LEVEL = 1 };

typedef struct {
    const QcTensor *tensor;
    hsize_t dims[QC_MAX_RANK];
    int axis;                /* the one that chunks cut */
    size_t along, row_bytes; /* chunks along that axis; the bytes of one step on it */
} Chunking;

typedef struct {
    hsize_t offset[QC_MAX_RANK];
    void *bytes;
    size_t size;
} Chunk;

int qc_hdf5_chunk_shape(QcShape shape, QcDtype dtype, hsize_t *chunk) {
    size_t room = CHUNK_BYTES / qc_dtype_size(dtype);
    int cut = QC_UNKNOWN;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        size_t size = MAX(shape.dims[axis], 1), pieces = (size + room - 1) / room;
        chunk[axis] = (size + pieces - 1) / pieces;
        cut = cut == QC_UNKNOWN && pieces > 1 ? axis : cut;
        room = pieces > 1 ? 1 : room / size;
    }
    return MAX(cut, 0);
}

static void *deflate(const void *bytes, size_t count, size_t *size) {
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(LEVEL);
    size_t bound = libdeflate_zlib_compress_bound(compressor, count);
    void *packed = g_malloc(bound);
    *size = compressor ? libdeflate_zlib_compress(compressor, bytes, count, packed, bound) : 0;
    libdeflate_free_compressor(compressor);
    return packed;
}

/* A few stretches tell how well it shrinks. Floats are most of a log, and halving them, as a ReLU's zeros
 * allow, would triple the time it takes; they are compressed only if little is left. */
static bool compression_pays(const QcTensor *tensor) {
    enum { STRETCHES = 8, STRETCH = PROBE_BYTES / STRETCHES };
    size_t bytes = qc_tensor_bytes(tensor), size = 0;
    if (bytes < 2 * (size_t)PROBE_BYTES)
        return false;
    char probe[PROBE_BYTES];
    for (size_t i = 0; i < STRETCHES; i++)
        memcpy(probe + i * STRETCH, (const char *)tensor->data + bytes / 8 / STRETCHES * 8 * i, STRETCH);
    g_free(deflate(probe, sizeof probe, &size));
    return size < (qc_dtype_is_float(tensor->dtype) ? sizeof probe / 3 : sizeof probe * 3 / 4);
}

static Chunk pack_chunk(const Chunking *chunking, size_t index) {
    Chunk chunk = {0};
    const int64_t *dims = chunking->tensor->shape.dims;
    int axis = chunking->axis;
    size_t outer = index / chunking->along, first = index % chunking->along * chunking->dims[axis];
    const char *start =
        (const char *)chunking->tensor->data + (outer * dims[axis] + first) * chunking->row_bytes;
    chunk.offset[axis] = first;
    for (int before = axis - 1; before >= 0; outer /= dims[before--])
        chunk.offset[before] = outer % dims[before];

    size_t whole = chunking->dims[axis] * chunking->row_bytes;
    size_t present = (dims[axis] - first) * chunking->row_bytes;
    g_autofree char *padded = present < whole ? memcpy(g_malloc0(whole), start, present) : NULL;
    chunk.bytes = deflate(padded ? padded : start, whole, &chunk.size);
    return chunk;
}

static bool write_chunks(hid_t dataset, Chunking *chunking) {
    QcShape shape = chunking->tensor->shape;
    int axis = chunking->axis;
    g_assert(chunking->dims[axis] > 0);
    chunking->along = (shape.dims[axis] + chunking->dims[axis] - 1) / chunking->dims[axis];
    chunking->row_bytes =
        qc_shape_product(shape, axis + 1, shape.rank) * qc_dtype_size(chunking->tensor->dtype);
    size_t total = qc_shape_product(shape, 0, axis) * chunking->along;
    bool written = true;
    for (size_t first = 0; written && first < total; first += CHUNKS_AT_ONCE) {
        Chunk chunks[CHUNKS_AT_ONCE];
        size_t count = MIN((size_t)CHUNKS_AT_ONCE, total - first);
#pragma omp parallel for schedule(dynamic) if (count > 1)
        for (size_t i = 0; i < count; i++)
            chunks[i] = pack_chunk(chunking, first + i);
        for (size_t i = 0; i < count; i++) {
            written = written && chunks[i].size > 0 &&
                      H5Dwrite_chunk(dataset, H5P_DEFAULT, 0, chunks[i].offset, chunks[i].size,
                                     chunks[i].bytes) >= 0;
            g_free(chunks[i].bytes);
        }
    }
    return written;
}

hid_t qc_hdf5_write_tensor(hid_t parent, const char *link, const QcTensor *tensor) {
    if (qc_dtype_common(tensor->dtype) != tensor->dtype) {
        g_autoptr(QcTensor) common = qc_tensor_cast(tensor, qc_dtype_common(tensor->dtype));
        return qc_hdf5_write_tensor(parent, link, common);
    }
    g_auto(QcHandle) type = qc_hdf5_type(tensor->dtype);
    g_auto(QcHandle) space = qc_hdf5_space(tensor->shape, NULL);
    g_auto(QcHandle) layout = H5Pcreate(H5P_DATASET_CREATE);
    Chunking chunking = {tensor};
    bool compress = compression_pays(tensor);
    if (compress) {
        chunking.axis = qc_hdf5_chunk_shape(tensor->shape, tensor->dtype, chunking.dims);
        H5Pset_chunk(layout, tensor->shape.rank, chunking.dims);
        H5Pset_deflate(layout, LEVEL);
    }
    hid_t dataset = H5Dcreate2(parent, link, type, space, H5P_DEFAULT, layout, H5P_DEFAULT);
    bool written = compress ? write_chunks(dataset, &chunking)
                            : H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor->data) >= 0;
    if (!written)
        qc_hdf5_close(&dataset);
    return dataset;
}

bool qc_hdf5_put_tensor(hid_t parent, const char *link, const QcTensor *tensor) {
    hid_t dataset = qc_hdf5_write_tensor(parent, link, tensor);
    return qc_hdf5_close(&dataset);
}

static QcDtype dtype_of(hid_t dataset) {
    g_auto(QcHandle) stored = H5Dget_type(dataset);
    for (QcDtype dtype = QC_F32; dtype <= QC_U64; dtype++) {
        g_auto(QcHandle) type = qc_dtype_size(dtype) ? qc_hdf5_type(dtype) : H5I_INVALID_HID;
        if (type >= 0 && H5Tequal(type, stored) > 0)
            return dtype;
    }
    return QC_UNDEFINED;
}

bool qc_hdf5_shape(hid_t dataset, QcShape *shape) {
    g_auto(QcHandle) space = H5Dget_space(dataset);
    hsize_t dims[QC_MAX_RANK] = {0};
    shape->rank = H5Sget_simple_extent_ndims(space);
    bool usable = shape->rank >= 0 && shape->rank <= QC_MAX_RANK &&
                  H5Sget_simple_extent_type(space) != H5S_NULL &&
                  H5Sget_simple_extent_dims(space, dims, NULL) >= 0;
    for (int axis = 0; usable && axis < shape->rank; axis++)
        shape->dims[axis] = (int64_t)dims[axis];
    return usable;
}

bool qc_hdf5_transfer(hid_t dataset, hid_t type, int64_t first, const QcTensor *tensor, bool write) {
    hsize_t start[QC_MAX_RANK] = {first}, count[QC_MAX_RANK] = {1};
    g_auto(QcHandle) memory = qc_hdf5_space(tensor->shape, NULL);
    g_auto(QcHandle) stored = H5Dget_space(dataset);
    return H5Sget_simple_extent_dims(memory, count, NULL) >= 0 &&
           (H5Sget_simple_extent_ndims(stored) == 0 ||
            H5Sselect_hyperslab(stored, H5S_SELECT_SET, start, NULL, count, NULL) >= 0) &&
           (write ? H5Dwrite(dataset, type, memory, stored, H5P_DEFAULT, tensor->data)
                  : H5Dread(dataset, type, memory, stored, H5P_DEFAULT, tensor->data)) >= 0;
}

QcTensor *qc_hdf5_read_tensor(hid_t dataset, GError **error) {
    QcShape shape = {0};
    QcDtype dtype = dtype_of(dataset);
    if (!qc_hdf5_shape(dataset, &shape) || dtype == QC_UNDEFINED) {
        qc_fail(error, "it is missing, or no tensor");
        return NULL;
    }
    g_autoptr(QcTensor) tensor = qc_tensor_new(dtype, shape, error);
    if (!tensor)
        return NULL;
    g_auto(QcHandle) type = qc_hdf5_type(dtype);
    if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, tensor->data) < 0) {
        qc_fail(error, "its data is damaged");
        return NULL;
    }
    return g_steal_pointer(&tensor);
}
