/* The inside of an archive. Each format lists its arrays, and supplies a function that reads rows. */
#pragma once

#include "harness/data.h"
#include "harness/data/stream.h"

#define QC_MAX_ARRAYS 100000

typedef struct {
    QcArrayInfo info;
    bool swapped, fortran, bfloat16; /* as stored; a bfloat16 array is listed as float32 */
    uint64_t offset;                 /* of its bytes in the stream */
    QcStream *stream;                /* its own zip member; NULL where it lies in the archive's stream */
    QcTensor *window;                /* rows of a Fortran-order array, from `window_first` on */
    int64_t window_first;
    char *file;     /* in a folder */
    int64_t handle; /* an open HDF5 dataset, or 0 */
} QcArray;

struct QcArchive {
    char *path;
    GPtrArray *arrays; /* of QcArray */
    GHashTable *indices;
    GPtrArray *skipped;
    GHashTable *skip_reasons; /* by name */
    QcStream *stream;
    struct zip *zip;
    int64_t handle; /* an open HDF5 file */
    /* Fills `rows`, which has the array's dtype and trailing axes, from row `first` on. */
    bool (*read)(QcArchive *archive, QcArray *array, int64_t first, QcTensor *rows, GError **error);
    void (*close)(QcArchive *archive); /* may be NULL */
};

QcArchive *qc_archive_new(const char *path); /* an empty one */
/* Checks the name and that the size fits 63 bits. */
QcArray *qc_archive_add(QcArchive *archive, const char *name, QcDtype dtype, QcShape shape, GError **error);
void qc_archive_skip(QcArchive *archive, const char *name, const char *why);
uint64_t qc_array_stored_bytes(const QcArray *array);
/* Turns bytes as stored, which lie at the start of the tensor, into its elements. */
void qc_array_decode(const QcArray *array, QcTensor *rows);

/* These list the arrays of archive->path. Their errors leave the path out. */
bool qc_npy_open(QcArchive *archive, GError **error);
bool qc_npy_folder_open(QcArchive *archive, GError **error);
bool qc_npz_open(QcArchive *archive, GError **error);
bool qc_safetensors_open(QcArchive *archive, GError **error);
bool qc_hdf5_open(QcArchive *archive, GError **error);
bool qc_protos_open(QcArchive *archive, GError **error);

/* Lists an .npy file of a folder. Its errors name the file. */
QcArray *qc_npy_add_file(QcArchive *archive, const char *name, const char *file, GError **error);

/* The test_data_set_N folders in a folder, by rising N (protos.c). */
GStrv qc_test_set_names(const char *folder);
