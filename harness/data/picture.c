/* One sample as the model saw it, for the report. */
#include <math.h>

#include "harness/data.h"

QcTensor *qc_input_picture(const QcTensor *input) {
    const int64_t *dims = input->shape.dims;
    if (input->shape.rank != 4 || input->count == 0)
        return NULL;
    bool channels_first = dims[1] == 1 || dims[1] == 3;
    int64_t height = dims[channels_first ? 2 : 1], width = dims[channels_first ? 3 : 2],
            channels = dims[channels_first ? 1 : 3];
    if ((channels != 1 && channels != 3) || height < 2 || width < 2)
        return NULL;
    g_autoptr(QcTensor) first = qc_tensor_rows(input, 0, 1);
    g_autoptr(QcTensor) pixels =
        channels_first ? qc_tensor_transpose(first, (const int[]){0, 2, 3, 1}) : qc_tensor_ref(first);
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < pixels->count; i++) {
        double value = qc_tensor_get(pixels, i);
        low = isfinite(value) ? MIN(low, value) : low;
        high = isfinite(value) ? MAX(high, value) : high;
    }
    QcTensor *picture = qc_tensor_empty(QC_U8, QC_SHAPE(height, width, channels));
    for (size_t i = 0; i < pixels->count; i++)
        qc_tensor_set(picture, i,
                      high > low ? round((qc_tensor_get(pixels, i) - low) / (high - low) * 255) : 128);
    return picture;
}
