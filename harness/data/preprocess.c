#include "harness/data/preprocess.h"

#include <math.h>
#include <string.h>

QcPreprocess *qc_preprocess_new(void) {
    QcPreprocess *preprocess = g_new(QcPreprocess, 1);
    *preprocess = (QcPreprocess){.fill = 114, /* the grey that YOLO models are trained with */
                                 .divide = 1,
                                 .mean = g_array_new(FALSE, FALSE, sizeof(double)),
                                 .std = g_array_new(FALSE, FALSE, sizeof(double))};
    return preprocess;
}

void qc_preprocess_free(QcPreprocess *preprocess) {
    if (!preprocess)
        return;
    g_array_unref(preprocess->mean);
    g_array_unref(preprocess->std);
    g_free(preprocess);
}

bool qc_preprocess_moves_pixels(const QcPreprocess *preprocess) {
    return preprocess->short_side || preprocess->resize.height || preprocess->crop.height ||
           preprocess->channels != QC_CHANNELS_RGB;
}

static QcImageSize size_of(const QcTensor *image) {
    return (QcImageSize){image->shape.dims[0], image->shape.dims[1]};
}

/* ITU-R 601 luma, in Pillow's fixed point. */
static QcTensor *to_grey(const QcTensor *image) {
    QcTensor *grey = qc_tensor_empty(image->dtype, QC_SHAPE(image->shape.dims[0], image->shape.dims[1], 1));
    for (size_t i = 0; i < grey->count; i++) {
        if (image->dtype == QC_U8) {
            const uint8_t *rgb = (const uint8_t *)image->data + 3 * i;
            ((uint8_t *)grey->data)[i] =
                (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
        } else {
            const float *rgb = (const float *)image->data + 3 * i;
            ((float *)grey->data)[i] = 0.299F * rgb[0] + 0.587F * rgb[1] + 0.114F * rgb[2];
        }
    }
    return grey;
}

static QcTensor *pick_three(const QcTensor *image, const int *sources) {
    QcTensor *result = qc_tensor_empty(image->dtype, QC_SHAPE(image->shape.dims[0], image->shape.dims[1], 3));
    size_t size = qc_dtype_size(image->dtype), channels = image->shape.dims[2];
    for (size_t i = 0; i < result->count; i++)
        memcpy((char *)result->data + i * size,
               (const char *)image->data + (i / 3 * channels + sources[i % 3]) * size, size);
    return result;
}

/* Beyond the image, the window holds `fill`. */
static QcTensor *cut_window(const QcTensor *image, int64_t top, int64_t left, QcImageSize size, double fill,
                            GError **error) {
    const int64_t *dims = image->shape.dims;
    QcTensor *window = qc_tensor_new(image->dtype, QC_SHAPE(size.height, size.width, dims[2]), error);
    if (!window)
        return NULL;
    bool inside = top >= 0 && left >= 0 && top + size.height <= dims[0] && left + size.width <= dims[1];
    for (size_t i = 0; !inside && i < window->count; i++)
        qc_tensor_set(window, i, fill);
    size_t pixel = dims[2] * qc_dtype_size(image->dtype);
    int64_t from = MAX(left, 0), to = MIN(left + size.width, dims[1]);
    for (int64_t y = MAX(top, 0); y < MIN(top + size.height, dims[0]); y++)
        memcpy((char *)window->data + ((y - top) * size.width + from - left) * pixel,
               (const char *)image->data + (y * dims[1] + from) * pixel, (to - from) * pixel);
    return window;
}

/* As torchvision's CenterCrop: Python rounds a half to even, and a small image is padded. */
static int64_t centre(int64_t have, int64_t want) {
    return have >= want ? (int64_t)nearbyint((double)(have - want) / 2) : -((want - have) / 2);
}

static QcTensor *centre_window(const QcTensor *image, QcImageSize size, double fill, GError **error) {
    QcImageSize have = size_of(image);
    return cut_window(image, centre(have.height, size.height), centre(have.width, size.width), size, fill,
                      error);
}

static QcImageSize resized_size(const QcPreprocess *preprocess, QcImageSize have) {
    int64_t side = preprocess->short_side;
    QcImageSize want = preprocess->resize;
    if (side)
        return have.height <= have.width ? (QcImageSize){side, side * have.width / have.height}
                                         : (QcImageSize){side * have.height / have.width, side};
    if (!preprocess->letterbox)
        return want.height ? want : have;
    double ratio = MIN((double)want.height / (double)have.height, (double)want.width / (double)have.width);
    return (QcImageSize){MAX((int64_t)nearbyint((double)have.height * ratio), 1),
                         MAX((int64_t)nearbyint((double)have.width * ratio), 1)};
}

static void replace(QcTensor **image, QcTensor *next) {
    qc_tensor_unref(*image);
    *image = next;
}

QcTensor *qc_preprocess_image(const QcPreprocess *preprocess, const QcTensor *image, int64_t channels,
                              GError **error) {
    if (image->count == 0) {
        qc_fail(error, "the image is empty");
        return NULL;
    }
    bool grey = preprocess->channels == QC_CHANNELS_GREY || channels == 1;
    QcTensor *result = grey && image->shape.dims[2] == 3 ? to_grey(image) : qc_tensor_ref(image);
    replace(&result,
            qc_image_resize(result, resized_size(preprocess, size_of(image)), preprocess->filter, error));
    if (result && preprocess->letterbox)
        replace(&result, centre_window(result, preprocess->resize, (double)preprocess->fill, error));
    if (result && preprocess->crop.height)
        replace(&result, centre_window(result, preprocess->crop, 0, error));
    if (result && result->shape.dims[2] == 1 && (channels == 3 || (channels == QC_UNKNOWN && !grey)))
        replace(&result, pick_three(result, (const int[]){0, 0, 0}));
    if (result && result->shape.dims[2] == 3 && preprocess->channels == QC_CHANNELS_BGR)
        replace(&result, pick_three(result, (const int[]){2, 1, 0}));
    return result;
}

static float of_channel(const GArray *values, size_t channel, float fallback) {
    return values->len ? (float)g_array_index(values, double, channel % values->len) : fallback;
}

QcTensor *qc_preprocess_values(const QcPreprocess *preprocess, const QcTensor *tensor, int axis,
                               GError **error) {
    const GArray *mean = preprocess->mean, *std = preprocess->std;
    size_t channels = axis < tensor->shape.rank ? tensor->shape.dims[axis] : 1;
    size_t run = qc_shape_product(tensor->shape, axis + 1, tensor->shape.rank);
    const GArray *odd = mean->len > 1 && mean->len != channels ? mean
                        : std->len > 1 && std->len != channels ? std
                                                               : NULL;
    if (odd) {
        qc_fail(error,
                "`preprocess` has %u values for %s, and the input has %zu channels; give one, or one each",
                odd->len, odd == mean ? "mean" : "std", channels);
        return NULL;
    }
    if (preprocess->divide == 1 && !mean->len && !std->len)
        return qc_tensor_ref(tensor);
    g_autoptr(QcTensor) floats = qc_tensor_cast(tensor, QC_F32);
    QcTensor *result = qc_tensor_empty(QC_F32, tensor->shape);
    const float *from = floats->data, divide = (float)preprocess->divide;
    float *to = result->data;
    for (size_t first = 0; first < result->count; first += run) {
        float shift = of_channel(mean, first / run, 0), spread = of_channel(std, first / run, 1);
        for (size_t i = first; i < first + run; i++)
            to[i] = (from[i] / divide - shift) / spread;
    }
    return result;
}
