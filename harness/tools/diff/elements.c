/* Compares two tensors element by element. */
#include <math.h>

#include "harness/tools/diff/parts.h"
#include "reference/tensor/simd.h"

/* Attention masks hold -10,000 or less, and a fill for a minimum is near the largest float. In the RMS they
 * would excuse any error in the other elements. */
static const double MASKED = -9000;

static double rms_of(const QcTensor *tensor) {
    double values[QC_CHUNK], squares = 0, count = 0;
    for (size_t first = 0; first < tensor->count; first += QC_CHUNK) {
        size_t length = MIN((size_t)QC_CHUNK, tensor->count - first);
        qc_tensor_read(tensor, first, length, values);
        for (size_t i = 0; i < length; i++) {
            bool counted = values[i] > MASKED && values[i] < QC_MASK_MAGNITUDE;
            squares += counted ? values[i] * values[i] : 0;
            count += counted;
        }
    }
    return count > 0 ? sqrt(squares / count) : 0;
}

static bool is_wide_integer(const QcTensor *tensor) {
    return tensor->dtype == QC_I64 || tensor->dtype == QC_U64;
}

/* Doubles cannot tell large 64-bit integers apart, so those are subtracted as they are. */
static void read_piece(const QcTensor *a, const QcTensor *b, size_t first, size_t count, double *from,
                       double *to, double *differences) {
    qc_tensor_read(a, first, count, from);
    qc_tensor_read(b, first, count, to);
    bool wide = is_wide_integer(a) && is_wide_integer(b);
    for (size_t i = 0; i < count; i++) {
        bool same = from[i] == to[i] || (isnan(from[i]) && isnan(to[i]));
        differences[i] = same ? 0 : to[i] - from[i];
        if (same && wide)
            differences[i] = (double)(int64_t)((uint64_t)qc_tensor_get_int(b, first + i) -
                                               (uint64_t)qc_tensor_get_int(a, first + i));
    }
}

static void add_element(QcGap *gap, size_t index, double a, double b, double size, double allowed) {
    gap->unequal++;
    if (isfinite(a) && isfinite(b)) {
        gap->noise += size * size;
        gap->largest = MAX(gap->largest, size);
        if (size <= allowed)
            return;
    } else {
        gap->non_finite++;
        size = INFINITY;
    }
    gap->beyond++;
    if (size > gap->worst) {
        gap->worst = size;
        gap->worst_a = a;
        gap->worst_b = b;
        gap->worst_index = index;
    }
}

void qc_gap_add(QcGap *gap, const QcTensor *a, const QcTensor *b, double relative, double absolute) {
    g_assert(a->count == b->count);
    double rms = relative > 0 ? rms_of(a) : 0, from[QC_CHUNK], to[QC_CHUNK], differences[QC_CHUNK];
    for (size_t first = 0; first < a->count; first += QC_CHUNK) {
        size_t count = MIN((size_t)QC_CHUNK, a->count - first);
        read_piece(a, b, first, count, from, to, differences);
        for (size_t i = 0; i < count; i++) {
            gap->signal += isfinite(from[i]) ? from[i] * from[i] : 0;
            if (differences[i] != 0)
                add_element(gap, (size_t)gap->count + first + i, from[i], to[i], fabs(differences[i]),
                            absolute + relative * (fabs(from[i]) + rms));
        }
    }
    gap->count += a->count;
}

char *qc_gap_describe(const QcGap *gap, QcShape shape) {
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%.0f of %.0f elements differ", gap->beyond, gap->count);
    if (gap->non_finite > 0)
        g_string_append_printf(text, ", %.0f by a NaN or an infinity", gap->non_finite);
    g_string_append_printf(text, "; at %s, %.9g in A and %.9g in B",
                           qc_shape_text(qc_coordinates(shape, gap->worst_index)).text, gap->worst_a,
                           gap->worst_b);
    return g_string_free(text, FALSE);
}

double qc_gap_rounding(QcDtype a, QcDtype b) {
    double epsilon = MAX(qc_format(a)->epsilon, qc_format(b)->epsilon);
    return qc_dtype_is_float(a) && qc_dtype_is_float(b) ? MAX(QC_DIFF_ROUNDING, 4 * epsilon) : 0;
}

QcTensor *qc_gap_subtract(const QcTensor *a, const QcTensor *b) {
    bool wide = qc_dtype_size(a->dtype) == 8 || qc_dtype_size(b->dtype) == 8;
    QcTensor *result = qc_tensor_empty(wide ? QC_F64 : QC_F32, a->shape);
    double from[QC_CHUNK], to[QC_CHUNK], differences[QC_CHUNK];
    for (size_t first = 0; first < a->count; first += QC_CHUNK) {
        size_t count = MIN((size_t)QC_CHUNK, a->count - first);
        read_piece(a, b, first, count, from, to, differences);
        qc_tensor_write(result, first, count, differences);
    }
    return result;
}
