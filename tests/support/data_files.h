/* Writes array and image files from their specifications, and reads samples back as a model gets them. Each
 * writer takes a name in the scratch folder, and gives the path. */
#pragma once

#include "harness/data.h"
#include "tests/support/testing.h"

/* 0, 1, 2, ... in row-major order, as float32. */
QcTensor *test_counting(QcShape shape);

const char *test_write_bytes(const char *name, const void *bytes, size_t size);
/* Keeps a file's first `size` bytes; if negative, drops that many from its end. */
const char *test_cut(const char *path, long size);

typedef struct {
    const char *name;
    const QcTensor *tensor;
    QcDtype dtype; /* to store it as; its own if left out */
    bool big_endian, fortran;
} TestArray;

#define TEST_ARRAYS(...) ((const TestArray[]){__VA_ARGS__, {0}})

const char *test_write_npy(const char *name, TestArray array);
/* A header of any content, before `size` bytes of zeros. */
const char *test_write_npy_header(const char *name, const char *descr, const char *shape, size_t size);
const char *test_write_npz(const char *name, const TestArray *arrays, bool compressed);
void test_zip_add(const char *zip, const char *member, const char *file, bool compressed);
const char *test_write_safetensors(const char *name, const char *table, const void *bytes, size_t size);
const char *test_write_hdf5(const char *name, const TestArray *arrays); /* float32, chunked and deflated */

typedef struct {
    bool progressive; /* interlaced, for PNG */
    int orientation;  /* as in EXIF; 0 for none */
} TestImageStyle;

/* Pixels are [height, width, channels], uint8 or for PNG uint16. Four channels are RGBA, or in JPEG CMYK. */
const char *test_write_png(const char *name, const QcTensor *pixels, TestImageStyle style);
const char *test_write_jpeg(const char *name, const QcTensor *pixels, TestImageStyle style);

/* Data opened for a model with the given inputs, such as "float[N,3] x", the first of which is called x.
 * `preprocess` is YAML or NULL. All that these functions give is lent until the next test_data_open. */
QcDataset *test_data_open(const char *inputs, const char *path, const char *preprocess, GError **error);
QcDataset *test_data(const char *inputs, const char *path, const char *preprocess); /* must open */
const QcBatch *test_batch(QcDataset *dataset, int64_t first, int64_t wanted);
const QcTensor *test_samples(QcDataset *dataset); /* the first input of one batch that holds them all */
const char *test_dataset_notes(const QcDataset *dataset);
/* Why the data cannot be opened or read to its end. */
const char *test_data_refusal(const char *inputs, const char *path, const char *preprocess);
