/* From what a file holds to what the model takes: the layout, then preprocessing, then the dtype. */
#include <math.h>

#include "harness/data/dataset.h"
#include "harness/data/preprocess.h"

static int64_t wanted_channels(const QcPort *port) {
    return port->value->shape.rank == 4 ? port->value->shape.dims[port->channel_axis] : QC_UNKNOWN;
}

static bool moves_pixels(const QcDataset *dataset, const QcPort *port) {
    return port->preprocessed && qc_preprocess_moves_pixels(dataset->preprocess);
}

/* Where a batch has its channels, or QC_NONE if it cannot be made to fit. The model's own layout wins. */
static int find_channel_axis(const QcDataset *dataset, const QcPort *port, QcShape shape) {
    int own = port->channel_axis, other = 4 - own;
    bool moves = moves_pixels(dataset, port);
    if (!moves && qc_port_accepts(port, shape))
        return own;
    if (shape.rank != 4 || (port->value->shape.rank != 4 && port->value->shape.rank != QC_UNKNOWN))
        return QC_NONE;
    if (!moves) {
        const int64_t *d = shape.dims;
        QcShape moved = own == 1 ? QC_SHAPE(d[0], d[3], d[1], d[2]) : QC_SHAPE(d[0], d[2], d[3], d[1]);
        return port->sample_axis <= 0 && qc_port_accepts(port, moved) ? other : QC_NONE;
    }
    const int64_t choices[] = {wanted_channels(port), 3, 1};
    for (size_t i = 0; i < G_N_ELEMENTS(choices); i++)
        if (shape.dims[own] == choices[i] || shape.dims[other] == choices[i])
            return shape.dims[own] == choices[i] ? own : other;
    return QC_NONE;
}

bool qc_convert_accepts(const QcDataset *dataset, const QcPort *port, QcShape shape) {
    return find_channel_axis(dataset, port, shape) != QC_NONE;
}

/* Floats may round; nothing else may change. */
static QcTensor *cast_safely(const QcPort *port, const QcTensor *tensor, GError **error) {
    QcDtype dtype = port->value->dtype == QC_UNDEFINED ? tensor->dtype : port->value->dtype;
    g_autoptr(QcTensor) cast = qc_tensor_cast(tensor, dtype);
    bool rounds = qc_dtype_is_float(dtype),
         widens = rounds && qc_format(dtype)->max >= qc_format(tensor->dtype)->max;
    for (size_t i = 0; dtype != tensor->dtype && !widens && i < tensor->count; i++) {
        double before = qc_tensor_get(tensor, i), after = qc_tensor_get(cast, i);
        if (rounds ? isfinite(before) && !isfinite(after) : before != after) {
            qc_fail(error, "the value %g does not fit the model's input '%s', which is %s", before,
                    port->value->name, qc_format(dtype)->name);
            return NULL;
        }
    }
    return g_steal_pointer(&cast);
}

static QcTensor *finish(const QcDataset *dataset, const QcPort *port, const QcTensor *tensor,
                        int channel_axis, GError **error) {
    if (port->preprocessed) {
        g_autoptr(QcTensor) scaled = qc_preprocess_values(dataset->preprocess, tensor, channel_axis, error);
        return scaled ? cast_safely(port, scaled, error) : NULL;
    }
    if (!dataset->preprocess && dataset->path && tensor->dtype == QC_U8 && port->value->shape.rank == 4 &&
        qc_dtype_is_float(port->value->dtype) && qc_tensor_max_abs(tensor) > 1) {
        qc_fail(error,
                "these are uint8 pixels, and the input '%s' is %s; say how to scale them, as in --preprocess "
                "'{divide: 255, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}', or '{divide: 1}' "
                "for 0 to 255",
                port->value->name, qc_format(port->value->dtype)->name);
        return NULL;
    }
    return cast_safely(port, tensor, error);
}

bool qc_convert_scales_16_bits(const QcDataset *dataset, const QcPort *port) {
    return port->preprocessed && dataset->preprocess->divide == UINT8_MAX;
}

/* They are moved as floats, and then are whole numbers again, as in Pillow. */
static QcTensor *preprocess_16_bits(const QcDataset *dataset, const QcPort *port, const QcPreprocess *steps,
                                    const QcTensor *image, GError **error) {
    float unit = qc_convert_scales_16_bits(dataset, port) ? UINT16_MAX / UINT8_MAX : 1;
    QcPreprocess deep = *steps;
    deep.fill *= (int)unit;
    g_autoptr(QcTensor) floats = qc_tensor_cast(image, QC_F32);
    QcTensor *pixels = qc_preprocess_image(&deep, floats, wanted_channels(port), error);
    float *values = pixels ? pixels->data : NULL;
    for (size_t i = 0; pixels && i < pixels->count; i++)
        values[i] = roundf(CLAMP(values[i], 0, UINT16_MAX)) / unit;
    return pixels;
}

QcTensor *qc_convert_image(const QcDataset *dataset, const QcPort *port, const QcTensor *image,
                           GError **error) {
    g_autoptr(QcPreprocess) none = port->preprocessed ? NULL : qc_preprocess_new();
    const QcPreprocess *steps = none ? none : dataset->preprocess;
    g_autoptr(QcTensor) pixels = image->dtype == QC_U16
                                     ? preprocess_16_bits(dataset, port, steps, image, error)
                                     : qc_preprocess_image(steps, image, wanted_channels(port), error);
    if (!pixels)
        return NULL;
    g_autoptr(QcTensor) sample = qc_move_axis(pixels, 2, port->channel_axis - 1);
    const int64_t *dims = sample->shape.dims;
    if (!qc_port_accepts(port, QC_SHAPE(1, dims[0], dims[1], dims[2]))) {
        g_autofree char *wanted = qc_port_shape(port);
        qc_fail(error,
                "the image comes out as %s, and the model's input '%s' is %s; make them agree with `resize`, "
                "`crop` or `channels` in --preprocess",
                qc_shape_text(sample->shape).text, port->value->name, wanted);
        return NULL;
    }
    return finish(dataset, port, sample, port->channel_axis - 1, error);
}

static QcTensor *convert_each(const QcDataset *dataset, const QcPort *port, const QcTensor *batch,
                              int channel_axis, GError **error) {
    g_autoptr(QcTensor) typed = qc_tensor_cast(batch, batch->dtype == QC_U8 ? QC_U8 : QC_F32);
    g_autoptr(QcTensor) images = qc_move_axis(typed, channel_axis, 3);
    const int64_t *dims = images->shape.dims;
    if (dims[0] == 0) {
        qc_fail(error, "the array holds no images");
        return NULL;
    }
    g_autoptr(QcFrame) samples = qc_frame_new((int)dims[0]);
    for (int i = 0; i < samples->count; i++) {
        g_autoptr(QcTensor) row = qc_tensor_rows(images, i, 1);
        g_autoptr(QcTensor) image = qc_tensor_reshape(row, QC_SHAPE(dims[1], dims[2], dims[3]));
        qc_frame_take(samples, i, qc_convert_image(dataset, port, image, error));
        if (!samples->at[i])
            return NULL;
    }
    return qc_stack(samples->at, samples->count, error);
}

/* Dividing data that was scaled already would feed the model a near constant, and nothing would complain. */
static bool check_not_scaled(const QcPreprocess *preprocess, const QcTensor *batch, GError **error) {
    if (!qc_dtype_is_float(batch->dtype) || batch->shape.rank != 4 || preprocess->divide < 127 ||
        preprocess->divide > 256)
        return true;
    double peak = qc_tensor_max_abs(batch);
    bool whole = true;
    for (size_t i = 0; peak < 8 && whole && i < batch->count; i++)
        whole = qc_tensor_get(batch, i) == floor(qc_tensor_get(batch, i));
    return whole ||
           qc_fail(error,
                   "no value exceeds %.3g, so these are not pixels from 0 to 255, yet `preprocess` divides "
                   "them by %g; if they are ready for the model, pass --preprocess null",
                   peak, preprocess->divide);
}

void qc_convert_note_pixel_scale(QcDataset *dataset, const QcPort *port) {
    if (!port->preprocessed || dataset->preprocess->divide != 1 || dataset->preprocess->mean->len == 0)
        return;
    double mean = g_array_index(dataset->preprocess->mean, double, 0);
    if (mean > 0 && mean < 1)
        qc_dataset_note(
            dataset,
            "the pixels run from 0 to 255, and `preprocess` has a mean of %g; is `divide: 255` missing?",
            mean);
}

QcTensor *qc_convert_batch(QcDataset *dataset, const QcPort *port, const QcTensor *batch, GError **error) {
    int channel_axis = find_channel_axis(dataset, port, batch->shape);
    g_assert(channel_axis != QC_NONE);
    if (channel_axis != port->channel_axis)
        qc_dataset_note(dataset, "the data for '%s' is transposed from %s", port->value->name,
                        channel_axis == 3 ? "NHWC to NCHW" : "NCHW to NHWC");
    if (!port->preprocessed && batch->dtype != port->value->dtype)
        qc_dataset_note(dataset, "the data for '%s' is converted from %s to %s", port->value->name,
                        qc_format(batch->dtype)->name, qc_format(port->value->dtype)->name);
    if (port->preprocessed && !check_not_scaled(dataset->preprocess, batch, error))
        return NULL;
    if (batch->dtype == QC_U8)
        qc_convert_note_pixel_scale(dataset, port);
    if (moves_pixels(dataset, port))
        return convert_each(dataset, port, batch, channel_axis, error);
    g_autoptr(QcTensor) moved = qc_move_axis(batch, channel_axis, port->channel_axis);
    return finish(dataset, port, moved, port->channel_axis, error);
}
