/* Conv and ConvTranspose as matrix products over a zero-padded input: weights times patches, per sample and
 * group. In a ConvTranspose, outputs that lie a stride apart use the same taps, so each such phase is a
 * product of its own. A Conv has one phase. */
#include "reference/ops/matrix_product.h"
#include "reference/ops/window.h"

bool qc_infer_convolution(QcCall *call, int weight, int bias) {
    QcConvolution geometry;
    if (!qc_convolution_of(call->node, call->in[0].shape, call->in[weight].shape, &geometry, call->error))
        return false;
    call->out[0].shape = geometry.output;
    return bias == QC_NONE || qc_check_count(call, bias, geometry.out_channels);
}

typedef struct {
    QcTensor *tensor;
    int64_t before[3], size[3];
} Padded;

/* Without its tensor yet. */
static Padded measure_padding(const QcConvolution *g) {
    Padded padded = {0};
    for (int axis = 0; axis < 3; axis++) {
        int64_t reach = (g->kernel[axis] - 1) * g->dilation[axis], pad = g->pad_before[axis];
        int64_t stride = g->stride[axis], end = g->out[axis] - 1;
        int64_t lowest = g->transposed ? qc_divide_up(pad - reach, stride) : -pad;
        int64_t highest = g->transposed ? qc_divide_down(end + pad, stride) : end * stride + reach - pad;
        padded.before[axis] = MAX(-lowest, 0);
        padded.size[axis] = padded.before[axis] + MAX(highest + 1, g->in[axis]);
    }
    return padded;
}

/* Wide pads with a stride or dilation to match could ask gigabytes of zeros for a handful of elements. */
static bool is_mostly_padding(const QcConvolution *g, const Padded *padded) {
    double plane = (double)padded->size[0] * (double)padded->size[1] * (double)padded->size[2];
    return g->in_channels > 0 && plane > 65536 + 16 * (double)(qc_volume(g->in) + qc_volume(g->out));
}

static void convolve_by_definition(const QcConvolution *g, const QcTensor *input, const QcTensor *weight,
                                   const QcTensor *bias, QcTensor *result) {
    for (size_t i = 0; i < result->count; i++) {
        double shift = bias ? qc_tensor_get(bias, i / qc_volume(g->out) % g->out_channels) : 0;
        qc_tensor_set(result, i, qc_convolution_element(g, input, weight, i, NULL) + shift);
    }
}

static bool pad_input(const QcConvolution *g, const QcTensor *input, Padded *padded, GError **error) {
    const int64_t *size = padded->size, *before = padded->before;
    if (memcmp(size, g->in, sizeof g->in) == 0) {
        padded->tensor = qc_tensor_ref(input);
        return true;
    }
    int64_t planes = g->batch * g->in_channels, element = (int64_t)qc_dtype_size(input->dtype);
    padded->tensor = qc_tensor_new(input->dtype, QC_SHAPE(planes, size[0], size[1], size[2]), error);
    if (!padded->tensor)
        return false;
#pragma omp parallel for if (padded->tensor->count > QC_PARALLEL_ELEMENTS)
    for (int64_t plane = 0; plane < planes; plane++) {
        char *to = qc_element(padded->tensor, plane * qc_volume(size));
        const char *from = qc_element(input, plane * qc_volume(g->in));
        memset(to, 0, qc_volume(size) * element);
        for (int64_t d = before[0]; d < before[0] + g->in[0]; d++)
            for (int64_t h = before[1]; h < before[1] + g->in[1]; h++, from += g->in[2] * element)
                memcpy(to + ((d * size[1] + h) * size[2] + before[2]) * element, from, g->in[2] * element);
    }
    return true;
}

/* Along one axis, output first_out + j * out_step sums, over t, the weight at first_tap + t * tap_step times
 * the input at first_in + j * in_per_out + t * in_per_tap. */
typedef struct {
    int64_t outs, first_out, out_step;
    int64_t taps, first_tap, tap_step;
    int64_t first_in, in_per_out, in_per_tap;
} Phase;

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : greatest_common_divisor(b, a % b);
}

static Phase phase_of(const QcConvolution *g, int axis, int64_t first_out) {
    int64_t stride = g->stride[axis], dilation = g->dilation[axis], pad = g->pad_before[axis];
    if (!g->transposed)
        return (Phase){g->out[axis], 0, 1, g->kernel[axis], 0, 1, -pad, stride, dilation};
    int64_t tap = 0, tap_step = stride / greatest_common_divisor(stride, dilation);
    while (tap < g->kernel[axis] && (first_out + pad - tap * dilation) % stride != 0)
        tap++;
    return (Phase){
        .outs = qc_divide_up(g->out[axis] - first_out, stride),
        .first_out = first_out,
        .out_step = stride,
        .taps = qc_divide_up(g->kernel[axis] - tap, tap_step),
        .first_tap = tap,
        .tap_step = tap_step,
        .first_in = (first_out + pad - tap * dilation) / stride,
        .in_per_out = 1,
        .in_per_tap = -tap_step * dilation / stride,
    };
}

static QcMatrices per_sample_and_group(const QcConvolution *g, const QcTensor *tensor, int64_t sample_stride,
                                       int64_t group_stride, QcOffsets rows, QcOffsets columns) {
    QcMatrices matrices = {tensor, qc_offsets_new(g->batch, sample_stride), rows, columns};
    qc_offsets_nest(&matrices.batches, g->groups, group_stride);
    return matrices;
}

/* The product over channels alone, to which each spatial axis is then added. */
static QcMatrixProduct channel_product(const QcConvolution *g, const Padded *input, const QcTensor *weight,
                                       const QcTensor *bias, QcTensor *result) {
    int64_t ins = g->in_channels / g->groups, outs = g->out_channels / g->groups;
    int64_t taps = qc_volume(g->kernel), in_plane = qc_volume(input->size), out_plane = qc_volume(g->out);
    return (QcMatrixProduct){
        .a = per_sample_and_group(g, weight, 0, ins * outs * taps,
                                  qc_offsets_new(outs, g->transposed ? taps : ins * taps),
                                  qc_offsets_new(ins, g->transposed ? outs * taps : taps)),
        .b = per_sample_and_group(g, input->tensor, g->in_channels * in_plane, ins * in_plane,
                                  qc_offsets_new(ins, in_plane), qc_offsets_new(1, 0)),
        .c = per_sample_and_group(g, result, g->out_channels * out_plane, outs * out_plane,
                                  qc_offsets_new(outs, out_plane), qc_offsets_new(1, 0)),
        .addend = per_sample_and_group(g, bias, 0, outs, qc_offsets_new(outs, 1), qc_offsets_new(1, 0)),
        .alpha = 1,
        .beta = 1,
    };
}

static int64_t stride_in(const int64_t sizes[3], int axis) {
    return axis == 2 ? 1 : sizes[axis + 1] * stride_in(sizes, axis + 1);
}

static void add_axis(QcMatrixProduct *product, const QcConvolution *g, const Padded *input, int axis,
                     Phase phase) {
    int64_t tap = stride_in(g->kernel, axis), in = stride_in(input->size, axis),
            out = stride_in(g->out, axis);
    product->a.first += phase.first_tap * tap;
    qc_offsets_nest(&product->a.columns, phase.taps, phase.tap_step * tap);
    product->b.first += (input->before[axis] + phase.first_in) * in;
    qc_offsets_nest(&product->b.rows, phase.taps, phase.in_per_tap * in);
    qc_offsets_nest(&product->b.columns, phase.outs, phase.in_per_out * in);
    product->c.first += phase.first_out * out;
    qc_offsets_nest(&product->c.columns, phase.outs, phase.out_step * out);
    qc_offsets_nest(&product->addend.columns, phase.outs, 0);
}

bool qc_convolve(const QcNode *node, const QcTensor *input, const QcTensor *weight, const QcTensor *bias,
                 QcTensor *result, GError **error) {
    QcConvolution g;
    if (!qc_convolution_of(node, input->shape, weight->shape, &g, error))
        return false;
    Padded padded = measure_padding(&g);
    if (is_mostly_padding(&g, &padded)) {
        convolve_by_definition(&g, input, weight, bias, result);
        return true;
    }
    if (!pad_input(&g, input, &padded, error))
        return false;
    int64_t phases[3];
    for (int axis = 0; axis < 3; axis++)
        phases[axis] = g.transposed ? MIN(g.stride[axis], g.out[axis]) : 1;
    for (int64_t phase = 0; phase < qc_volume(phases); phase++) {
        g_auto(QcMatrixProduct) product = channel_product(&g, &padded, weight, bias, result);
        for (int axis = 0; axis < 3; axis++)
            add_axis(&product, &g, &padded, axis,
                     phase_of(&g, axis, phase / stride_in(phases, axis) % phases[axis]));
        qc_matrix_product_run(&product);
    }
    qc_tensor_unref(padded.tensor);
    return true;
}

static bool infer_conv(QcCall *call) {
    return qc_infer_convolution(call, 1, 2);
}

static bool run_conv(QcCall *call) {
    return qc_convolve(call->node, call->x[0], call->x[1], call->x[2], call->y[0], call->error);
}

const QcOperator QC_CONVOLUTION_OPERATORS[] = {
    {"Conv", "FF|F", "T", infer_conv, run_conv, .traits = QC_OP_CONVOLUTION,
     .attributes = QC_CONV_ATTRIBUTES},
    {"ConvTranspose", "FF|F", "T", infer_conv, run_conv, .traits = QC_OP_CONVOLUTION | QC_OP_TRANSPOSED,
     .attributes =
         "auto_pad:s dilations:I group:i kernel_shape:I output_padding:I output_shape:I pads:I strides:I",
     .weight_axis = 1},
    {NULL},
};
