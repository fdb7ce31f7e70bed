/* The geometry of convolutions and pools, and a convolution's definition. */
#include "reference/ops/window.h"

typedef enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER } Padding;

static bool read_padding(const QcNode *node, Padding *padding, GError **error) {
    static const char *const NAMES[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    int choice = 0;
    if (*qc_node_string(node, "auto_pad", "") &&
        !qc_check_choice(&(QcCall){node, .error = error}, "auto_pad", NAMES, &choice))
        return false;
    *padding = choice;
    return true;
}

/* Reads a number per spatial axis into the end of `first`, and likewise `second` if given. */
static bool read_per_axis(const QcNode *node, const char *name, int rank, int64_t least, int64_t *first,
                          int64_t *second, GError **error) {
    int count = 0, expected = second ? 2 * rank : rank;
    const int64_t *values = qc_node_ints(node, name, &count);
    if (count != 0 && count != expected)
        return qc_fail(error, "%s has %d numbers, and must have %d", name, count, expected);
    for (int i = 0; i < count; i++) {
        if (values[i] < least || values[i] > QC_MAX_WINDOW)
            return qc_fail(error, "%s holds %" PRId64 ", and must lie between %" PRId64 " and %" PRId64, name,
                           values[i], least, QC_MAX_WINDOW);
        (i < rank || !second ? first : second)[3 - rank + i % rank] = values[i];
    }
    return true;
}

static bool read_window(const QcNode *node, QcShape input, QcConvolution *g, GError **error) {
    if (input.rank > 5)
        return qc_unsupported(error, "the input has %d spatial axes; the limit is 3", input.rank - 2);
    if (input.rank < 3)
        return qc_fail(error, "the input has shape %s, and needs a batch, a channel and a spatial axis",
                       qc_dims_text(input).text);
    int rank = input.rank - 2;
    *g = (QcConvolution){.spatial_rank = rank, .batch = input.dims[0], .in_channels = input.dims[1]};
    for (int axis = 0; axis < 3; axis++) {
        g->in[axis] = axis < 3 - rank ? 1 : input.dims[axis + rank - 1];
        g->out[axis] = g->kernel[axis] = g->stride[axis] = g->dilation[axis] = 1;
    }
    return read_per_axis(node, "kernel_shape", rank, 1, g->kernel, NULL, error) &&
           read_per_axis(node, "strides", rank, 1, g->stride, NULL, error) &&
           read_per_axis(node, "dilations", rank, 1, g->dilation, NULL, error) &&
           read_per_axis(node, "pads", rank, 0, g->pad_before, g->pad_after, error);
}

static int64_t reach_of(const QcConvolution *g, int axis) {
    return (g->kernel[axis] - 1) * g->dilation[axis] + 1;
}

static void split_padding(QcConvolution *g, int axis, int64_t total, Padding padding) {
    int64_t half = qc_divide_down(total, 2);
    g->pad_before[axis] = padding == SAME_UPPER ? half : total - half;
    g->pad_after[axis] = total - g->pad_before[axis];
}

static void slide(QcConvolution *g, int axis, Padding padding, bool ceil_mode) {
    int64_t in = g->in[axis], stride = g->stride[axis], reach = reach_of(g, axis);
    if (padding >= SAME_UPPER)
        split_padding(g, axis, MAX((qc_divide_up(in, stride) - 1) * stride + reach - in, 0), padding);
    int64_t room = in + g->pad_before[axis] + g->pad_after[axis] - reach;
    g->out[axis] = qc_divide_down(room, stride) + 1;
    /* Rounding up adds a window, unless that would start in the padding. */
    if (ceil_mode && padding < SAME_UPPER) {
        g->out[axis] = qc_divide_up(room, stride) + 1;
        g->out[axis] -= (g->out[axis] - 1) * stride >= in + g->pad_before[axis];
    }
}

static void spread(QcConvolution *g, int axis, Padding padding, int64_t extra, int64_t wanted) {
    int64_t full = (g->in[axis] - 1) * g->stride[axis] + reach_of(g, axis) + extra;
    if (wanted > 0)
        split_padding(g, axis, full - wanted, padding);
    else if (padding >= SAME_UPPER)
        split_padding(g, axis, full - g->in[axis] * g->stride[axis], padding);
    /* Runtimes put all the room that the input cannot reach at the end. */
    if (g->pad_before[axis] < 0) {
        g->pad_after[axis] += g->pad_before[axis];
        g->pad_before[axis] = 0;
    }
    g->out[axis] = full - g->pad_before[axis] - g->pad_after[axis];
    g->pad_after[axis] -= extra;
}

static bool resolve_output(const QcNode *node, QcShape input, QcConvolution *g, bool ceil_mode,
                           GError **error) {
    Padding padding = EXPLICIT;
    int64_t extra[3] = {0}, wanted[3] = {0};
    if (!read_padding(node, &padding, error) ||
        !read_per_axis(node, "output_padding", g->spatial_rank, 0, extra, NULL, error) ||
        !read_per_axis(node, "output_shape", g->spatial_rank, 1, wanted, NULL, error))
        return false;
    g->output = (QcShape){input.rank, {g->batch, g->out_channels}};
    for (int axis = 3 - g->spatial_rank; axis < 3; axis++) {
        bool known = g->in[axis] >= 0 && g->kernel[axis] >= 0;
        if (padding != EXPLICIT)
            g->pad_before[axis] = g->pad_after[axis] = 0;
        if (!known)
            g->out[axis] = QC_UNKNOWN;
        else if (g->transposed)
            spread(g, axis, padding, extra[axis], wanted[axis]);
        else
            slide(g, axis, padding, ceil_mode);
        if (known && (g->out[axis] < 1 || g->in[axis] < 1))
            return qc_fail(error,
                           "the input of shape %s is too small for the kernel and pads; give a larger one",
                           qc_dims_text(input).text);
        g->output.dims[axis + g->spatial_rank - 1] = g->out[axis];
    }
    return qc_check_size(g->output, error);
}

bool qc_pool_of(const QcNode *node, QcShape input, QcConvolution *geometry, GError **error) {
    if (!read_window(node, input, geometry, error))
        return false;
    if (!qc_node_attribute(node, "kernel_shape"))
        return qc_fail(error, "the attribute kernel_shape is missing");
    geometry->groups = geometry->out_channels = geometry->in_channels;
    return resolve_output(node, input, geometry, qc_node_int(node, "ceil_mode", 0) != 0, error);
}

static bool read_weight(const QcNode *node, QcShape input, QcShape weight, QcConvolution *g, GError **error) {
    g->transposed = qc_node_is(node, "ConvTranspose");
    g->groups = qc_node_int(node, "group", 1);
    bool fits = weight.rank == input.rank && g->groups >= 1 && g->groups <= QC_MAX_WINDOW &&
                (weight.dims[0] < 0 || weight.dims[0] % g->groups == 0);
    if (fits) {
        int64_t over_groups = weight.dims[1] < 0 ? QC_UNKNOWN : weight.dims[1] * g->groups;
        g->out_channels = g->transposed ? over_groups : weight.dims[0];
        fits = !qc_dims_differ(g->in_channels, g->transposed ? weight.dims[0] : over_groups);
    }
    if (!fits)
        return qc_fail(error,
                       "a weight of shape %s with group = %" PRId64 " does not fit an input of shape %s",
                       qc_dims_text(weight).text, g->groups, qc_dims_text(input).text);
    bool declared = qc_node_attribute(node, "kernel_shape") != NULL;
    for (int axis = 3 - g->spatial_rank; axis < 3; axis++) {
        int64_t size = weight.dims[axis + g->spatial_rank - 1];
        if (size == 0 || (declared && qc_dims_differ(size, g->kernel[axis])))
            return qc_fail(error, "the weight's shape %s does not match kernel_shape",
                           qc_dims_text(weight).text);
        g->kernel[axis] = declared ? g->kernel[axis] : size;
    }
    return true;
}

bool qc_convolution_of(const QcNode *node, QcShape input, QcShape weight, QcConvolution *geometry,
                       GError **error) {
    return read_window(node, input, geometry, error) && read_weight(node, input, weight, geometry, error) &&
           resolve_output(node, input, geometry, false, error);
}

int64_t qc_convolution_source(const QcConvolution *g, int axis, int64_t out, int64_t tap) {
    int64_t shift = tap * g->dilation[axis] - g->pad_before[axis], stride = g->stride[axis];
    if (g->transposed && (out - shift) % stride != 0)
        return QC_NONE;
    int64_t in = g->transposed ? (out - shift) / stride : out * stride + shift;
    return in >= 0 && in < g->in[axis] ? in : QC_NONE;
}

double qc_convolution_element(const QcConvolution *geometry, const QcTensor *input, const QcTensor *weight,
                              size_t index, double *magnitude) {
    const QcConvolution *g = geometry;
    int64_t out[3], rest = (int64_t)index;
    for (int axis = 2; axis >= 0; rest /= g->out[axis--])
        out[axis] = rest % g->out[axis];
    int64_t sample = rest / g->out_channels, channel = rest % g->out_channels, taps = qc_volume(g->kernel);
    int64_t ins = g->in_channels / g->groups, outs = g->out_channels / g->groups, group = channel / outs;
    double sum = 0, total = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t d = qc_convolution_source(g, 0, out[0], tap / g->kernel[2] / g->kernel[1]);
        int64_t h = qc_convolution_source(g, 1, out[1], tap / g->kernel[2] % g->kernel[1]);
        int64_t w = qc_convolution_source(g, 2, out[2], tap % g->kernel[2]);
        for (int64_t c = 0; d != QC_NONE && h != QC_NONE && w != QC_NONE && c < ins; c++) {
            int64_t plane = sample * g->in_channels + group * ins + c;
            int64_t filter = g->transposed ? (group * ins + c) * outs + channel % outs : channel * ins + c;
            double term =
                qc_tensor_get_inline(input, ((plane * g->in[0] + d) * g->in[1] + h) * g->in[2] + w) *
                qc_tensor_get_inline(weight, filter * taps + tap);
            sum += term;
            total += fabs(term);
        }
    }
    if (magnitude)
        *magnitude = total;
    return sum;
}
