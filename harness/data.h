/* The samples that a model is fed, from files or from a seed. They are read on demand, so memory does not
 * grow with their number. */
#pragma once

#include "reference/graph/graph.h"

/* Named arrays in .npy, .npz, .safetensors, HDF5 or a folder of TensorProto or .npy files, in native byte
 * order and row-major whatever the file holds. An .npy file has one array, with an empty name. */
typedef struct QcArchive QcArchive;

typedef struct {
    char *name;
    QcDtype dtype;
    QcShape shape;
} QcArrayInfo;

QcArchive *qc_archive_open(const char *path, GError **error);
bool qc_archive_is_known(const char *path); /* by its content, whatever its ending */
void qc_archive_free(QcArchive *archive);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcArchive, qc_archive_free)
int qc_archive_count(const QcArchive *archive);
const QcArrayInfo *qc_archive_info(const QcArchive *archive, int array);
int qc_archive_find(const QcArchive *archive, const char *name); /* or QC_NONE */
QcTensor *qc_archive_read(QcArchive *archive, int array, GError **error);
QcTensor *qc_archive_read_rows(QcArchive *archive, int array, int64_t first, int64_t count, GError **error);
/* Strings, "name (why)", for the arrays that are left out because they hold no plain numbers. */
const GPtrArray *qc_archive_skipped(const QcArchive *archive);

typedef struct QcPreprocess QcPreprocess;

/* Where samples come from. */
typedef struct {
    char *path; /* may end in a range, as in "pixels.npz[128:]"; NULL for seeded samples */
    uint64_t seed;
    int64_t samples;
    GHashTable *dims;   /* the size (int64_t *) of a symbolic axis, by its name; may be NULL */
    GHashTable *ranges; /* the lowest and highest value (double[2]) of an input, by its name; may be NULL */
    bool range_moved;   /* since the labels were named, so labels for just a range are another range's */
} QcDataSpec;

void qc_data_spec_free(QcDataSpec *spec);               /* and all that it holds; accepts NULL */
bool qc_data_same_source(const char *a, const char *b); /* two paths name one file or folder, ranges aside */
bool qc_data_same_range(const char *a, const char *b);
/* For QcConditions: whether the files of a QcDataSpec, which may be NULL, set this input to true. */
bool qc_data_switches_on(const char *input, const void *data_spec);

typedef struct {
    QcFrame *inputs; /* in the graph's order, preprocessed, with its dtypes and layout */
    int64_t samples;
    int64_t rows; /* above `samples` when a fixed batch size made the last batch repeat some */
} QcBatch;

typedef struct QcDataset QcDataset;

/* Binds arrays to the graph's inputs, and refuses at once what does not fit. `preprocess` may be NULL; it
 * and the graph must outlive the dataset. */
QcDataset *qc_dataset_open(const QcDataSpec *spec, const QcGraph *graph, const QcPreprocess *preprocess,
                           GError **error);
/* Over tensors in memory, in the graph's order, with samples along the first axis. */
QcDataset *qc_dataset_of_tensors(const QcFrame *inputs, const QcGraph *graph, GError **error);
void qc_dataset_free(QcDataset *dataset);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcDataset, qc_dataset_free)

bool qc_dataset_is_seeded(const QcDataset *dataset);
/* Of its samples, in whatever order and format; NULL if one cannot be read (checksum.c). */
char *qc_dataset_checksum(QcDataset *dataset);
bool qc_dataset_is_cache(const QcDataset *dataset, int input); /* one that starts empty without data */
int64_t qc_dataset_count(const QcDataset *dataset);
void qc_dataset_truncate(QcDataset *dataset, int64_t most); /* keeps the first samples */
/* Reads from sample `first` on: `wanted` samples, unless the data ends, the model fixes its batch size, or
 * the files fix the batches, as test_data_set folders do. The caller frees batch->inputs. */
bool qc_dataset_read(QcDataset *dataset, int64_t first, int64_t wanted, QcBatch *batch, GError **error);
/* The same for the samples that `indices` names: as many of the first as go together in one batch. */
bool qc_dataset_gather(QcDataset *dataset, const int64_t *indices, int64_t wanted, QcBatch *batch,
                       GError **error);
/* A batch of at most `wanted` samples that are drawn by what they hold, so that their order in the data does
 * not matter (draw.c). */
QcFrame *qc_dataset_draw(QcDataset *dataset, int64_t wanted, GError **error);
/* One class per sample, as int64. With a NULL path, the labels that the data itself holds (class subfolders,
 * or an array called labels); *labels is NULL if it holds none. `classes` is a file of their names, or
 * NULL. */
bool qc_dataset_labels(QcDataset *dataset, const char *path, const char *classes, QcTensor **labels,
                       GError **error);
int64_t qc_dataset_overlap(const QcDataset *a,
                           const QcDataset *b); /* samples that both take from one file or seed */
const GPtrArray *qc_dataset_notes(const QcDataset *dataset); /* strings: what was skipped or converted */
/* The first sample of an image input as uint8 [height, width, 1 or 3], stretched to its own range; or
 * NULL. */
QcTensor *qc_input_picture(const QcTensor *input);
