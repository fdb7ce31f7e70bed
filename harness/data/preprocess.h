/* From pixels to a model's input: channels, resize or letterbox, crop, then (x / divide - mean) / std.
 * An image is a [height, width, channels] tensor of uint8 or float32. */
#pragma once

#include "harness/data.h"

#define QC_MAX_IMAGE_SIDE 16384 /* of what preprocessing makes */
#define QC_MAX_IMAGE_PIXELS 120000000

typedef enum {
    QC_FILTER_BILINEAR,
    QC_FILTER_BICUBIC,
    QC_FILTER_NEAREST,
    QC_FILTER_LANCZOS,
    QC_FILTER_BOX
} QcFilter;

typedef enum { QC_CHANNELS_RGB, QC_CHANNELS_BGR, QC_CHANNELS_GREY } QcChannels;

typedef struct {
    int64_t height, width; /* both 0 where the step is left out */
} QcImageSize;

struct QcPreprocess {
    int64_t short_side; /* of a resize that keeps the aspect ratio; or 0 */
    QcImageSize resize, crop;
    bool letterbox; /* `resize` keeps the aspect ratio, and pads with `fill` */
    int64_t fill;
    QcFilter filter;
    QcChannels channels;
    double divide;
    GArray *mean, *std; /* of double: empty, one for all channels, or one each */
};

QcPreprocess *qc_preprocess_new(void); /* one that changes nothing */
void qc_preprocess_free(QcPreprocess *preprocess);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPreprocess, qc_preprocess_free)

bool qc_preprocess_moves_pixels(const QcPreprocess *preprocess); /* any step but the arithmetic */
/* The steps that move pixels. `channels` is the number that the model wants, or QC_UNKNOWN. */
QcTensor *qc_preprocess_image(const QcPreprocess *preprocess, const QcTensor *image, int64_t channels,
                              GError **error);
/* The arithmetic, in float32 as torchvision does it, with channels along `axis`. */
QcTensor *qc_preprocess_values(const QcPreprocess *preprocess, const QcTensor *tensor, int axis,
                               GError **error);

/* As Pillow's Image.resize, which antialiases (resample.c). */
QcTensor *qc_image_resize(const QcTensor *image, QcImageSize size, QcFilter filter, GError **error);
