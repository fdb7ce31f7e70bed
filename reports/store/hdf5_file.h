/* The part of HDF5 that the log and dumps share. Whatever writes gives false on failure, also when only
 * closing fails, which is how a full disk may show. */
#pragma once

#include <hdf5.h>

#include "reference/tensor/tensor.h"

/* The root attribute `kind`, by which qcheck knows its own files. */
#define QC_HDF5_LOG "qcheck log"
#define QC_HDF5_DUMP "qcheck dump"

/* Call it before anything else uses HDF5: a file that could not be closed would crash HDF5's exit handler.
 * It also silences HDF5, and turns a file size limit from a signal into an error. */
void qc_hdf5_init(void);

/* Any HDF5 handle, for g_auto. Negative when there is none; HDF5 passes that on as a failure. */
typedef hid_t QcHandle;
bool qc_hdf5_close(QcHandle *handle);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcHandle, qc_hdf5_close)

hid_t qc_hdf5_create(const char *path, const char *kind);
hid_t qc_hdf5_open_file(const char *path); /* to read */
bool qc_hdf5_is_kind(const char *path, const char *kind);
bool qc_hdf5_write_failed(GError **error, const char *path); /* sets the error from errno, and gives false */

/* A tensor's name as one link: % and / are percent-encoded, as are "." and bytes that are not UTF-8. The
 * empty name is "%". */
char *qc_hdf5_encode(const char *tensor);
char *qc_hdf5_decode(const char *link);
hid_t qc_hdf5_group(hid_t parent, const char *link); /* opens or creates it */

hid_t qc_hdf5_type(QcDtype dtype); /* as h5py has it; the caller closes it */
hid_t qc_hdf5_text_type(void);
hid_t qc_hdf5_space(QcShape shape, const hsize_t *limits);
/* Chunks that each are one stretch of a row-major tensor. Gives the axis that they cut. */
int qc_hdf5_chunk_shape(QcShape shape, QcDtype dtype, hsize_t *chunk);

bool qc_hdf5_set_text(hid_t object, const char *key, const char *value);
bool qc_hdf5_set_real(hid_t object, const char *key, double value);
bool qc_hdf5_set_integer(hid_t object, const char *key, int64_t value);
char *qc_hdf5_get_text(hid_t object, const char *key); /* or NULL */
double qc_hdf5_get_real(hid_t object, const char *key, double otherwise);

/* Compresses it if that pays. Gives the open dataset. */
hid_t qc_hdf5_write_tensor(hid_t parent, const char *link, const QcTensor *tensor);
bool qc_hdf5_put_tensor(hid_t parent, const char *link, const QcTensor *tensor); /* and closes it */
QcTensor *qc_hdf5_read_tensor(hid_t dataset, GError **error);
bool qc_hdf5_shape(hid_t dataset, QcShape *shape); /* false if it has none, or too many axes */
/* Between the tensor and the dataset's rows from `first` on. A scalar counts as one row. */
bool qc_hdf5_transfer(hid_t dataset, hid_t type, int64_t first, const QcTensor *tensor, bool write);
