/* HDF5 files: each dataset of numbers is an array, named by its path without the leading slash. */
#include <math.h>

#include "harness/data/archive.h"
#include "reports/store/hdf5_file.h"

enum { MOST_CACHE_BYTES = 256 << 20, CACHE_SLOTS = 65521, MOST_DEPTH = 64 };

#define HDF5_VERSION                                                                                         \
    G_STRINGIFY(H5_VERS_MAJOR) "." G_STRINGIFY(H5_VERS_MINOR) "." G_STRINGIFY(H5_VERS_RELEASE)
#define UNREADABLE                                                                                           \
    "the file is in a format newer than qcheck's HDF5 " HDF5_VERSION                                         \
    " reads, or is damaged; write it again, without libver=\"latest\""

typedef struct {
    QcArchive *archive;
    GError **error;
    bool failed; /* with `error` set */
} Listing;

static bool is_bfloat16(hid_t type) {
    return H5Tget_class(type) == H5T_FLOAT && H5Tget_size(type) == 2 && H5Tget_ebias(type) == 127;
}

static QcDtype dtype_of(hid_t type) {
    size_t size = H5Tget_size(type);
    H5T_class_t kind = H5Tget_class(type);
    if (kind == H5T_ENUM) /* as h5py writes bool */
        return size == 1 && H5Tget_nmembers(type) == 2 ? QC_BOOL : QC_UNDEFINED;
    if ((kind != H5T_FLOAT && kind != H5T_INTEGER) || H5Tget_precision(type) != 8 * size)
        return QC_UNDEFINED;
    if (kind == H5T_FLOAT)
        return size == 4 || is_bfloat16(type) ? QC_F32
               : size == 2                    ? QC_F16
               : size == 8                    ? QC_F64
                                              : QC_UNDEFINED;
    static const QcDtype INTEGERS[2][9] = {{[1] = QC_U8, [2] = QC_U16, [4] = QC_U32, [8] = QC_U64},
                                           {[1] = QC_I8, [2] = QC_I16, [4] = QC_I32, [8] = QC_I64}};
    return size <= 8 ? INTEGERS[H5Tget_sign(type) == H5T_SGN_2][size] : QC_UNDEFINED;
}

static const char *storage_problem(hid_t dataset, QcShape shape) {
    g_auto(QcHandle) creation = H5Dget_create_plist(dataset);
    if (H5Pget_external_count(creation) > 0 || H5Pget_layout(creation) == H5D_VIRTUAL)
        return "its values lie in other files";
    if (H5Pall_filters_avail(creation) <= 0)
        return "its compression needs a plug-in; write it with gzip or none";
    if (qc_shape_product(shape, 0, shape.rank) > 0 && H5Dget_storage_size(dataset) == 0)
        return "it was created and never written"; /* HDF5 would give zeros */
    return NULL;
}

static bool list_dataset(QcArchive *archive, hid_t dataset, const char *name, GError **error) {
    g_auto(QcHandle) type = H5Dget_type(dataset);
    QcDtype dtype = dtype_of(type);
    bool bfloat16 = is_bfloat16(type), big_endian = H5Tget_order(type) == H5T_ORDER_BE;
    QcShape shape = {0};
    const char *problem = dtype == QC_UNDEFINED             ? "strings or records"
                          : !qc_hdf5_shape(dataset, &shape) ? "no shape, or too many axes"
                                                            : storage_problem(dataset, shape);
    if (problem) {
        qc_archive_skip(archive, name, problem);
        return true;
    }
    QcArray *array = qc_archive_add(archive, name, dtype, shape, error);
    if (array) {
        array->bfloat16 = bfloat16;
        array->swapped = big_endian != (G_BYTE_ORDER == G_BIG_ENDIAN);
    }
    return array != NULL;
}

static herr_t visit(hid_t root, const char *name, const H5L_info_t *link, void *context) {
    Listing *listing = context;
    int depth = 0;
    for (const char *letter = name; *letter; letter++)
        depth += *letter == '/';
    if (depth > MOST_DEPTH) {
        listing->failed =
            !qc_fail_as(listing->error, QC_ERROR_LIMIT, "its groups nest past the limit of %d", MOST_DEPTH);
        return -1;
    }
    if (link->type != H5L_TYPE_HARD) {
        qc_archive_skip(listing->archive, name, "a link; store the array itself under that name");
        return 0;
    }
    g_auto(QcHandle) object = H5Oopen(root, name, H5P_DEFAULT);
    if (object < 0) {
        listing->failed = !qc_fail(listing->error, "cannot open '%s': " UNREADABLE, name);
        return -1;
    }
    listing->failed =
        H5Iget_type(object) == H5I_DATASET && !list_dataset(listing->archive, object, name, listing->error);
    return listing->failed ? -1 : 0;
}

/* A chunk may span many rows. The cache holds one layer of chunks, so that none is unpacked twice. */
static hid_t open_dataset(const QcArchive *archive, const QcArray *array) {
    hid_t dataset = H5Dopen2(archive->handle, array->info.name, H5P_DEFAULT);
    g_auto(QcHandle) creation = H5Dget_create_plist(dataset);
    hsize_t chunk[QC_MAX_RANK] = {0};
    if (H5Pget_layout(creation) != H5D_CHUNKED || H5Pget_chunk(creation, QC_MAX_RANK, chunk) <= 0)
        return dataset;
    double bytes = (double)chunk[0] * (double)qc_dtype_size(array->info.dtype);
    for (int axis = 1; axis < array->info.shape.rank; axis++)
        bytes *= (double)(array->info.shape.dims[axis] + chunk[axis] - 1);
    H5Dclose(dataset);
    g_auto(QcHandle) access = H5Pcreate(H5P_DATASET_ACCESS);
    H5Pset_chunk_cache(access, CACHE_SLOTS, (size_t)MIN(bytes, MOST_CACHE_BYTES), 1);
    return H5Dopen2(archive->handle, array->info.name, access);
}

static void close_dataset(QcArray *array) {
    if (array->handle > 0)
        H5Dclose(array->handle);
    array->handle = 0;
}

/* HDF5 would give zeros for the chunks that were never written. */
static bool lacks_chunks(hid_t dataset, QcShape shape) {
    g_auto(QcHandle) creation = H5Dget_create_plist(dataset);
    hsize_t chunk[QC_MAX_RANK], written = 0;
    if (H5Pget_layout(creation) != H5D_CHUNKED || H5Pget_chunk(creation, QC_MAX_RANK, chunk) != shape.rank)
        return false;
    double needed = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        needed *= ceil((double)shape.dims[axis] / (double)chunk[axis]);
    g_auto(QcHandle) space = H5Dget_space(dataset);
    return H5Dget_num_chunks(dataset, space, &written) >= 0 && (double)written < needed;
}

static bool read_rows(QcArchive *archive, QcArray *array, int64_t first, QcTensor *rows, GError **error) {
    if (array->handle <= 0) {
        array->handle = open_dataset(archive, array);
        if (lacks_chunks(array->handle, array->info.shape)) {
            close_dataset(array);
            return qc_fail(error, "only a part of it was written; write every row, or create it smaller");
        }
    }
    /* Read in the file's own type, since HDF5 1.10 has no float16. */
    g_auto(QcHandle) type = H5Dget_type(array->handle);
    bool done = qc_hdf5_transfer(array->handle, type, first, rows, false);
    if (rows->shape.rank == 0 || first + rows->shape.dims[0] == array->info.shape.dims[0])
        close_dataset(array);
    if (!done)
        return qc_fail(error, "the dataset is damaged; write or fetch the file again");
    qc_array_decode(array, rows);
    return true;
}

static void close_file(QcArchive *archive) {
    for (guint i = 0; i < archive->arrays->len; i++)
        close_dataset(archive->arrays->pdata[i]);
    H5Fclose(archive->handle);
}

bool qc_hdf5_open(QcArchive *archive, GError **error) {
    H5dont_atexit(); /* counts only before the library's first use, and the log's writer relies on it */
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    archive->handle = H5Fopen(archive->path, H5F_ACC_RDONLY, H5P_DEFAULT);
    if (archive->handle < 0)
        return qc_fail(error, "cannot open it as HDF5: it is cut short, of another format, or still open in "
                              "the program that writes it");
    archive->read = read_rows;
    archive->close = close_file;
    Listing listing = {archive, error};
    /* In the order of writing where the file tracks it; HDF5 goes by name where it does not. */
    if (H5Lvisit(archive->handle, H5_INDEX_CRT_ORDER, H5_ITER_INC, visit, &listing) >= 0)
        return true;
    return !listing.failed && qc_fail(error, "cannot list its datasets: " UNREADABLE);
}
