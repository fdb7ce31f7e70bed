/* The inside of a dataset. A source (arrays, test sets, dumps, images or a seed) yields samples; dataset.c
 * adds the range, and batches of a fixed size. */
#pragma once

#include "harness/data.h"

#define QC_IMAGE_ENDINGS ".jpg .jpeg .jpe .jfif .png"
#define QC_MAX_SAMPLES 1000000000

/* How the model takes one input. */
typedef struct {
    const QcValue *value;
    int sample_axis;   /* QC_NONE where every batch gets the same tensor */
    int channel_axis;  /* 1, or 3 in an NHWC model */
    bool preprocessed; /* `preprocess` applies to it */
    bool optional;     /* the source may leave it out, and it then has this shape: */
    QcShape implied_shape;
} QcPort;

struct QcDataset {
    const QcGraph *graph;
    const QcPreprocess *preprocess;
    QcPort *ports;       /* in the graph's order */
    int lead;            /* the input whose first axis counts the samples; QC_NONE if all are scalars */
    int64_t fixed_batch; /* or 0 */
    char *path;          /* without the range; NULL for seeded samples and tensors */
    uint64_t seed;
    bool seeded;
    int64_t total;        /* samples in the source */
    int64_t first, count; /* of the range */
    bool range_moved;     /* as in QcDataSpec */
    GPtrArray *notes;

    /* What the source fills in, besides `total`. */
    void *source;
    void (*free)(void *source);
    /* Samples from `first` on, counted in the source. It may lower *count. */
    bool (*read)(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs, GError **error);
    QcArchive *archive;       /* owned; may hold labels */
    GPtrArray *files;         /* owned; each sample's path within the folder, if it has one */
    bool has_file_per_sample; /* of arrays; then a batch is gathered from them */
};

void qc_dataset_note(QcDataset *dataset, const char *format, ...) G_GNUC_PRINTF(2, 3); /* once */
char *qc_data_without_range(const char *path);
/* One sample of a batch, with each input's sample axis first. */
QcFrame *qc_dataset_cut_sample(const QcDataset *dataset, const QcFrame *batch, int64_t index);

/* The model's side (ports.c). */
bool qc_dataset_plan_ports(QcDataset *dataset, GError **error); /* ports, lead and fixed_batch */
/* Refuses a model whose weights were left as inputs, if `input` is one of them; else does nothing. */
bool qc_dataset_check_bound(const QcDataset *dataset, int input, GError **error);
/* "[N,3,224,224]", with the names of symbolic axes. */
char *qc_port_shape(const QcPort *port);
bool qc_port_accepts(const QcPort *port, QcShape shape); /* with any number of samples */
/* Refuses a shape of which even the smallest batch is too large; unknown dimensions count as 1. */
bool qc_port_check_size(const QcPort *port, QcShape shape, int64_t times, GError **error);
/* Joins tensors of one shape and dtype along a new first axis. */
QcTensor *qc_stack(QcTensor *const *samples, int64_t count, GError **error);
QcTensor *qc_move_axis(const QcTensor *tensor, int from, int to);

/* From what a file holds to what the model takes (convert.c). Errors leave the file out. */
/* A batch, with the model's rank: its layout, preprocessing and dtype. */
QcTensor *qc_convert_batch(QcDataset *dataset, const QcPort *port, const QcTensor *batch, GError **error);
/* One [height, width, channels] image, to one sample without a sample axis. Threads may share it. */
QcTensor *qc_convert_image(const QcDataset *dataset, const QcPort *port, const QcTensor *image,
                           GError **error);
/* `divide: 255` means to bring an image to 0 to 1, whatever its depth. */
bool qc_convert_scales_16_bits(const QcDataset *dataset, const QcPort *port);
/* For uint8 pixels: notes a `mean` that is meant for pixels from 0 to 1, where nothing divides them. */
void qc_convert_note_pixel_scale(QcDataset *dataset, const QcPort *port);
/* Whether a batch of this shape could be converted. */
bool qc_convert_accepts(const QcDataset *dataset, const QcPort *port, QcShape shape);

/* Inputs that the data may leave out (implied.c). */
void qc_dataset_plan_implied(QcDataset *dataset);
/* The source's `read`, and then those. */
bool qc_dataset_read_source(QcDataset *dataset, int64_t first, int64_t *count, QcFrame *inputs,
                            GError **error);

/* The sources. */
bool qc_seeded_open(QcDataset *dataset, const QcDataSpec *spec, GError **error);
bool qc_arrays_open(QcDataset *dataset, GError **error);
/* Adds the samples of the archive's arrays: one for each input, or QC_NONE. */
bool qc_arrays_add_part(QcDataset *dataset, const int *arrays, GError **error);
bool qc_dumped_inputs_open(QcDataset *dataset, GError **error);
bool qc_tensors_open(QcDataset *dataset, const QcFrame *inputs, GError **error);
bool qc_test_sets_open(QcDataset *dataset, GError **error);
bool qc_images_open(QcDataset *dataset, GError **error);
char *qc_image_path(const QcDataset *dataset, int64_t sample);
