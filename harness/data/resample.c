/* Resizes images to the very pixels that Pillow gives: across, then down; the filter widened when the image
 * shrinks; and for uint8, 22-bit fixed point with rounding after each pass. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "harness/data/preprocess.h"
#include "reference/tensor/simd.h"

enum { FRACTION_BITS = 22 };

static const double RADII[] = {[QC_FILTER_BILINEAR] = 1,
                               [QC_FILTER_BICUBIC] = 2,
                               [QC_FILTER_NEAREST] = 0,
                               [QC_FILTER_LANCZOS] = 3,
                               [QC_FILTER_BOX] = 0.5};

static double sinc(double x) {
    return x == 0 ? 1 : sin(G_PI * x) / (G_PI * x);
}

static double filter_at(QcFilter filter, double x) {
    double distance = fabs(x);
    if (filter == QC_FILTER_BOX)
        return x > -0.5 && x <= 0.5;
    if (distance >= RADII[filter])
        return 0;
    if (filter == QC_FILTER_BILINEAR)
        return 1 - distance;
    if (filter == QC_FILTER_LANCZOS)
        return sinc(x) * sinc(x / 3);
    return distance < 1 ? (1.5 * distance - 2.5) * distance * distance + 1 /* Keys' cubic with a = -0.5 */
                        : (((distance - 5) * distance + 8) * distance - 4) * -0.5;
}

/* The source pixels that make one output pixel. */
typedef struct {
    int64_t first, count;
    double *weights;
    int32_t *fixed;
} Taps;

static void find_taps(QcFilter filter, double scale, int64_t position, int64_t size, Taps *taps) {
    double centre = ((double)position + 0.5) * scale, widening = MAX(scale, 1),
           radius = RADII[filter] * widening, sum = 0;
    taps->first = MAX((int64_t)(centre - radius + 0.5), 0);
    taps->count = MIN((int64_t)(centre + radius + 0.5), size) - taps->first;
    for (int64_t i = 0; i < taps->count; i++) {
        taps->weights[i] = filter_at(filter, ((double)(taps->first + i) - centre + 0.5) * (1 / widening));
        sum += taps->weights[i];
    }
    for (int64_t i = 0; i < taps->count; i++) {
        taps->weights[i] /= sum == 0 ? 1 : sum;
        taps->fixed[i] = (int32_t)lround(taps->weights[i] * (1 << FRACTION_BITS));
    }
}

QC_VECTORIZED static void mix_bytes(const uint8_t *from, const Taps *taps, size_t width, int32_t *sums,
                                    uint8_t *to) {
    for (size_t x = 0; x < width; x++)
        sums[x] = 1 << (FRACTION_BITS - 1);
    for (int64_t i = 0; i < taps->count; i++) {
        int32_t weight = taps->fixed[i];
        for (size_t x = 0; x < width; x++)
            sums[x] += from[i * width + x] * weight;
    }
    for (size_t x = 0; x < width; x++)
        to[x] = (uint8_t)CLAMP(sums[x] >> FRACTION_BITS, 0, 255);
}

static void mix_floats(const float *from, const Taps *taps, size_t width, float *to) {
    for (size_t x = 0; x < width; x++) {
        double sum = 0;
        for (int64_t i = 0; i < taps->count; i++)
            sum += from[i * width + x] * taps->weights[i];
        to[x] = (float)sum;
    }
}

/* Resizes the first axis, so that the inner loops run over whole rows. */
static QcTensor *resize_rows(const QcTensor *image, int64_t rows, QcFilter filter, GError **error) {
    QcShape shape = image->shape;
    int64_t size = shape.dims[0];
    if (rows == size)
        return qc_tensor_ref(image);
    shape.dims[0] = rows;
    QcTensor *result = qc_tensor_new(image->dtype, shape, error);
    double scale = (double)size / (double)rows, nearest = scale / 2;
    size_t width = qc_shape_product(shape, 1, 3), row_bytes = width * qc_dtype_size(image->dtype);
    size_t most = MIN((size_t)(2 * RADII[filter] * MAX(scale, 1)) + 3, (size_t)size);
    g_autofree double *weights = g_new(double, most);
    g_autofree int32_t *fixed = g_new(int32_t, most), *sums = g_new(int32_t, width);
    for (int64_t row = 0; result && row < rows; row++) {
        Taps taps = {MIN((int64_t)nearest, size - 1), 1, weights, fixed};
        nearest += scale; /* summed, not multiplied: the rounding decides ties */
        if (filter != QC_FILTER_NEAREST)
            find_taps(filter, scale, row, size, &taps);
        const void *from = (const char *)image->data + taps.first * row_bytes;
        void *to = (char *)result->data + row * row_bytes;
        if (filter == QC_FILTER_NEAREST)
            memcpy(to, from, row_bytes);
        else if (image->dtype == QC_U8)
            mix_bytes(from, &taps, width, sums, to);
        else
            mix_floats(from, &taps, width, to);
    }
    return result;
}

/* Swaps rows and columns, a tile at a time, which keeps both sides in the cache. */
static QcTensor *turned(const QcTensor *image) {
    enum { TILE = 64 };
    size_t height = image->shape.dims[0], width = image->shape.dims[1],
           pixel = image->shape.dims[2] * qc_dtype_size(image->dtype);
    QcTensor *result = qc_tensor_empty(image->dtype, QC_SHAPE(width, height, image->shape.dims[2]));
    char *to = result->data;
    const char *from = image->data;
    for (size_t top = 0; top < height; top += TILE)
        for (size_t x = 0; x < width; x++)
            for (size_t y = top; y < MIN(top + TILE, height); y++) {
                if (pixel == 3) /* a constant size makes the copy inline */
                    memcpy(to + (x * height + y) * 3, from + (y * width + x) * 3, 3);
                else
                    memcpy(to + (x * height + y) * pixel, from + (y * width + x) * pixel, pixel);
            }
    return result;
}

QcTensor *qc_image_resize(const QcTensor *image, QcImageSize size, QcFilter filter, GError **error) {
    if ((double)MAX(size.height, image->shape.dims[0]) * (double)size.width > QC_MAX_IMAGE_PIXELS) {
        qc_fail_as(error, QC_ERROR_LIMIT,
                   "resizing it to %" PRId64 " by %" PRId64 " is past the limit of %d pixels", size.height,
                   size.width, QC_MAX_IMAGE_PIXELS);
        return NULL;
    }
    if (size.width == image->shape.dims[1])
        return resize_rows(image, size.height, filter, error);
    g_autoptr(QcTensor) columns = turned(image);
    g_autoptr(QcTensor) resized = resize_rows(columns, size.width, filter, error);
    g_autoptr(QcTensor) rows = resized ? turned(resized) : NULL;
    return rows ? resize_rows(rows, size.height, filter, error) : NULL;
}
