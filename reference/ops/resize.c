/* Resize. Each axis maps its outputs to input coordinates. Nearest then copies elements, and the other modes
 * filter one axis after another in double. */
#include "reference/ops/view.h"

typedef enum { NEAREST, LINEAR, CUBIC } Mode;
typedef enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, TF_NEAREST } Transform;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } Rounding;
typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } Policy;

enum { ROI = 1, SCALES, SIZES };

typedef struct {
    int mode, transform, rounding, policy;
    QcShape in, out;
    double scale[QC_MAX_RANK], start[QC_MAX_RANK], end[QC_MAX_RANK];
    bool antialias, exclude_outside, by_sizes;
    double cubic_a, extrapolation;
} Resize;

static bool read_attributes(QcCall *call, Resize *resize) {
    static const char *const MODES[] = {"nearest", "linear", "cubic", NULL};
    static const char *const TRANSFORMS[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",   "align_corners",
        "asymmetric", "tf_crop_and_resize",   "tf_half_pixel_for_nn", NULL};
    static const char *const ROUNDINGS[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", NULL};
    static const char *const POLICIES[] = {"stretch", "not_larger", "not_smaller", NULL};
    *resize = (Resize){
        .in = call->in[0].shape,
        .out = call->in[0].shape,
        .scale = {1, 1, 1, 1, 1, 1, 1, 1},
        .end = {1, 1, 1, 1, 1, 1, 1, 1},
        .antialias = qc_node_int(call->node, "antialias", 0) != 0,
        .exclude_outside = qc_node_int(call->node, "exclude_outside", 0) != 0,
        .cubic_a = qc_node_float(call->node, "cubic_coeff_a", -0.75),
        .extrapolation = qc_node_float(call->node, "extrapolation_value", 0),
    };
    return qc_check_choice(call, "mode", MODES, &resize->mode) &&
           qc_check_choice(call, "coordinate_transformation_mode", TRANSFORMS, &resize->transform) &&
           qc_check_choice(call, "nearest_mode", ROUNDINGS, &resize->rounding) &&
           qc_check_choice(call, "keep_aspect_ratio_policy", POLICIES, &resize->policy);
}

/* Exporters write an empty tensor for an input that they omit. */
static bool is_given(const QcCall *call, int input) {
    return qc_has_input(call, input) &&
           qc_dims_product(call->in[input].shape, 0, call->in[input].shape.rank) != 0;
}

static int64_t size_from(double length) {
    return (int64_t)fmin(length, 0x1p62);
}

static bool read_scales(QcCall *call, const QcList *axes, Resize *resize) {
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->at[i], in = resize->in.dims[axis];
        double scale = resize->scale[axis] = call->x[SCALES] ? qc_tensor_get(call->x[SCALES], i) : NAN;
        if (call->x[SCALES] && !(scale > 0 && scale < 0x1p40))
            return qc_reject(call, "a scale is %g, and must be positive and finite", scale);
        /* In float, as runtimes do: there 10 * 0.7f is 7, and in double it falls just short. */
        if (scale != 1)
            resize->out.dims[axis] =
                in < 0 || !call->x[SCALES] ? QC_UNKNOWN : size_from((float)((double)in * scale));
    }
    return true;
}

static bool read_sizes(QcCall *call, const QcList *axes, Resize *resize) {
    QcShape sizes;
    if (!qc_shape_of_input(call, SIZES, &sizes))
        return false;
    resize->by_sizes = true;
    bool known = qc_shape_is_known(sizes);
    double common = NAN;
    for (int i = 0; i < axes->count; i++) {
        int64_t axis = axes->at[i];
        resize->out.dims[axis] = sizes.rank < 0 ? QC_UNKNOWN : sizes.dims[i];
        if (resize->in.dims[axis] == 0 && resize->out.dims[axis] > 0)
            return qc_reject(call, "axis %" PRId64 " is empty, and cannot grow", axis);
        known &= resize->in.dims[axis] >= 0;
        resize->scale[axis] = (double)resize->out.dims[axis] / (double)MAX(resize->in.dims[axis], 1);
        common = (resize->policy == NOT_LARGER ? fmin : fmax)(common, resize->scale[axis]);
    }
    for (int i = 0; resize->policy != STRETCH && i < axes->count; i++) {
        int64_t axis = axes->at[i];
        resize->scale[axis] = common;
        resize->out.dims[axis] =
            known ? size_from(round(common * (double)resize->in.dims[axis])) : QC_UNKNOWN;
    }
    return true;
}

static bool read_region(QcCall *call, const QcList *axes, Resize *resize) {
    if (resize->transform != CROP || !is_given(call, ROI))
        return true;
    if (!qc_check_count(call, ROI, 2 * axes->count))
        return false;
    for (int i = 0; call->x[ROI] && i < axes->count; i++) {
        resize->start[axes->at[i]] = qc_tensor_get(call->x[ROI], i);
        resize->end[axes->at[i]] = qc_tensor_get(call->x[ROI], axes->count + i);
    }
    return true;
}

static bool read_resize(QcCall *call, Resize *resize) {
    QcList axes;
    if (!read_attributes(call, resize) || !qc_list_of_attribute(call, "axes", &axes) ||
        !qc_check_axes(call, &axes, resize->in.rank))
        return false;
    if (axes.count == 0)
        axes = qc_list_of_all_axes(resize->in.rank);
    int input = is_given(call, SIZES) ? SIZES : SCALES;
    if (!is_given(call, input) || (input == SIZES && call->x[SCALES] && call->x[SCALES]->count > 0))
        return qc_reject(call, "exactly one of scales and sizes must be given");
    return qc_check_count(call, input, axes.count) && read_region(call, &axes, resize) &&
           (input == SIZES ? read_sizes : read_scales)(call, &axes, resize);
}

static bool infer_resize(QcCall *call) {
    Resize resize;
    bool valid = read_resize(call, &resize);
    call->out[0].shape = resize.out;
    return valid;
}

/* At a tie the last bit picks the nearest pixel. A given scale such as 1.2 is rounded to float, and dividing
 * in float, as runtimes do, finds the tie that was meant. */
static double unscale(const Resize *resize, int axis, double x) {
    return resize->mode == NEAREST && !resize->by_sizes ? (float)x / (float)resize->scale[axis]
                                                        : x / resize->scale[axis];
}

/* Where an output lies in the input; NaN if a crop puts it outside. */
static double coordinate_of(const Resize *resize, int axis, int64_t index) {
    double x = (double)index, scale = resize->scale[axis];
    double in = (double)resize->in.dims[axis], out = (double)resize->out.dims[axis];
    double start = resize->start[axis], end = resize->end[axis];
    switch (resize->transform) {
    case SYMMETRIC:
        return in / 2 * (1 - out / (scale * in)) + unscale(resize, axis, x + 0.5) - 0.5;
    case PYTORCH:
        return out > 1 ? unscale(resize, axis, x + 0.5) - 0.5 : 0;
    case ALIGN_CORNERS:
        return out > 1 ? x * (in - 1) / (out - 1) : 0;
    case ASYMMETRIC:
        return unscale(resize, axis, x);
    case TF_NEAREST:
        return unscale(resize, axis, x + 0.5);
    case CROP:
        x = out > 1 ? start * (in - 1) + x * (end - start) * (in - 1) / (out - 1)
                    : (start + end) * (in - 1) / 2;
        return x >= 0 && x <= in - 1 ? x : NAN;
    default:
        return unscale(resize, axis, x + 0.5) - 0.5;
    }
}

static bool is_untouched(const Resize *resize, int axis) {
    return resize->scale[axis] == 1 && resize->start[axis] == 0 && resize->end[axis] == 1;
}

static int64_t nearest_source(const Resize *resize, int axis, int64_t index) {
    double x = coordinate_of(resize, axis, index), tie = rint(2 * x) / 2;
    if (isnan(x))
        return QC_NONE;
    /* Sizes make the coordinate a ratio of integers, which comes this near to a tie only by being one. */
    if (resize->by_sizes && resize->transform != CROP)
        x = fabs(x - tie) < 1e-14 * (double)resize->in.dims[axis] ? tie : x;
    else
        x = (float)x;
    const double rounded[] = {ceil(x - 0.5), floor(x + 0.5), floor(x), ceil(x)};
    return CLAMP((int64_t)rounded[resize->rounding], 0, resize->in.dims[axis] - 1);
}

static void resize_nearest(const Resize *resize, const QcTensor *x, QcTensor *y) {
    int64_t *sources[QC_MAX_RANK] = {NULL};
    for (int axis = 0; axis < resize->out.rank; axis++) {
        sources[axis] = g_new(int64_t, resize->out.dims[axis]);
        for (int64_t i = 0; i < resize->out.dims[axis]; i++)
            sources[axis][i] = is_untouched(resize, axis) ? i : nearest_source(resize, axis, i);
    }
    g_autoptr(QcTensor) fill = qc_tensor_scalar(y->dtype, resize->extrapolation);
    qc_remap(x, sources, fill->data, y);
    for (int axis = 0; axis < resize->out.rank; axis++)
        g_free(sources[axis]);
}

static double weight_at(const Resize *resize, double distance) {
    double d = fabs(distance), a = resize->cubic_a;
    if (resize->mode == LINEAR)
        return fmax(1 - d, 0);
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

typedef struct {
    int64_t source; /* QC_NONE in all taps of an output that lies outside a crop */
    double weight;
} Tap;

/* Antialiasing widens the filter by the factor that the axis shrinks by. */
static double sharpness_of(const Resize *resize, int axis) {
    return resize->antialias ? fmin(resize->scale[axis], 1) : 1;
}

static void place_taps(const Resize *resize, int axis, int64_t index, Tap *taps, int64_t count) {
    double x = coordinate_of(resize, axis, index), total = 0;
    int64_t first = isnan(x) ? 0 : (int64_t)floor(x) - count / 2 + 1, last = resize->in.dims[axis] - 1;
    for (int64_t t = 0; t < count; t++) {
        int64_t source = first + t;
        bool excluded = resize->exclude_outside && (source < 0 || source > last);
        taps[t].source = isnan(x) ? QC_NONE : CLAMP(source, 0, last);
        taps[t].weight = excluded ? 0 : weight_at(resize, ((double)source - x) * sharpness_of(resize, axis));
        total += taps[t].weight;
    }
    for (int64_t t = 0; t < count; t++)
        taps[t].weight /= total;
}

QC_VECTORIZED static void filter_lanes(const double *restrict from, double *restrict to, size_t outs,
                                       size_t inner, const Tap *taps, int64_t count, double extrapolation) {
    for (size_t out = 0; out < outs; out++, taps += count, to += inner) {
        bool outside = taps[0].source == QC_NONE;
        for (size_t i = 0; i < inner; i++)
            to[i] = outside ? extrapolation : 0;
        for (int64_t t = 0; !outside && t < count; t++)
            for (size_t i = 0; taps[t].weight != 0 && i < inner; i++)
                to[i] += taps[t].weight * from[taps[t].source * inner + i];
    }
}

static QcTensor *filter_axis(const Resize *resize, int axis, const QcTensor *x, GError **error) {
    QcShape shape = x->shape;
    int64_t outs = shape.dims[axis] = resize->out.dims[axis];
    QcTensor *y = qc_tensor_new(QC_F64, shape, error);
    if (!y)
        return NULL;
    int64_t count = 2 * (int64_t)ceil((resize->mode == LINEAR ? 1 : 2) / sharpness_of(resize, axis));
    g_autofree Tap *taps = g_new0(Tap, outs * count);
    for (int64_t i = 0; i < outs; i++)
        place_taps(resize, axis, i, taps + i * count, count);
    QcLanes lanes = qc_lanes_of(x->shape, axis);
#pragma omp parallel for if (y->count > QC_PARALLEL_ELEMENTS)
    for (size_t outer = 0; outer < lanes.outer; outer++)
        filter_lanes((const double *)x->data + outer * lanes.length * lanes.inner,
                     (double *)y->data + outer * outs * lanes.inner, outs, lanes.inner, taps, count,
                     resize->extrapolation);
    return y;
}

static bool run_resize(QcCall *call) {
    QcTensor *y = call->y[0];
    Resize resize;
    if (!read_resize(call, &resize))
        return false;
    if (resize.mode == NEAREST) {
        resize_nearest(&resize, call->x[0], y);
        return true;
    }
    g_autoptr(QcTensor) result = qc_tensor_cast(call->x[0], QC_F64);
    for (int axis = resize.in.rank - 1; axis >= 0; axis--) {
        if (is_untouched(&resize, axis))
            continue;
        g_autoptr(QcTensor) previous = result;
        result = filter_axis(&resize, axis, previous, call->error);
        if (!result)
            return false;
    }
    if (qc_dtype_is_float(y->dtype))
        qc_tensor_write(y, 0, y->count, result->data);
    else
        for (size_t i = 0; i < y->count; i++)
            qc_tensor_set(y, i, rint(qc_tensor_get(result, i)));
    return true;
}

const QcOperator QC_RESIZE_OPERATORS[] = {
    {"Resize", "A|ffi", "T", infer_resize, run_resize,
     .traits = QC_OP_BLEND | QC_OP_RESAMPLE | QC_OP_SETTINGS,
     .attributes = "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i "
                   "extrapolation_value:f keep_aspect_ratio_policy:s mode:s nearest_mode:s"},
    {NULL},
};
