#include "reference/kernels/base/product.h"

#include <math.h>

#include "reference/kernels.h"
#include "reference/ops/traits.h"
#include "reference/tensor/random.h"

static bool convolution_product(const QcNode *core, QcProduct *product) {
    QcConvolution *geometry = &product->convolution;
    if (!qc_convolution_of(core, product->input, product->weight, geometry, NULL))
        return false;
    product->convolves = true;
    product->output = geometry->output;
    product->channels = geometry->out_channels;
    product->plane = geometry->out[0] * geometry->out[1] * geometry->out[2];
    product->taps = geometry->kernel[0] * geometry->kernel[1] * geometry->kernel[2];
    product->depth = geometry->in_channels / geometry->groups;
    product->input_step = geometry->in[0] * geometry->in[1] * geometry->in[2];
    product->weight_step = product->taps * (geometry->transposed ? product->weight.dims[1] : 1);
    return true;
}

static bool matrix_product(const QcNode *core, QcProduct *product) {
    QcShape input = product->input, weight = product->weight;
    bool gemm = qc_node_is(core, "Gemm");
    if (gemm ? input.rank != 2 || weight.rank != 2 : weight.rank < 2 || input.rank < MIN(weight.rank - 1, 2))
        return false;
    bool flip_input = product->transpose_input = gemm && qc_node_int(core, "transA", 0);
    bool flip_weight = product->transpose_weight = gemm && qc_node_int(core, "transB", 0);
    int64_t rows = qc_dim_from_end(input, flip_input ? 1 : 2);
    product->depth = qc_dim_from_end(input, flip_input ? 2 : 1);
    product->channels = qc_dim_from_end(weight, flip_weight ? 2 : 1);
    product->plane = product->taps = 1;
    product->input_step = flip_input ? rows : 1;
    product->weight_step = flip_weight ? 1 : product->channels;
    int rank = product->output.rank = weight.rank == 2 ? input.rank : MAX(input.rank, weight.rank);
    for (int back = 1; back <= rank; back++) {
        int64_t a = qc_dim_from_end(input, back), b = qc_dim_from_end(weight, back);
        if (back > 2 && a != b && a != 1 && b != 1)
            return false;
        product->output.dims[rank - back] = back == 1 ? product->channels : back == 2 ? rows : MAX(a, b);
    }
    return qc_dim_from_end(weight, flip_weight ? 1 : 2) == product->depth;
}

static bool has_usable_size(QcShape shape) {
    double count = 1;
    for (int axis = 0; axis < shape.rank; axis++)
        count *= (double)shape.dims[axis];
    return count >= 1 && count * sizeof(double) <= (double)QC_MAX_TENSOR_BYTES;
}

bool qc_product_of(const QcNode *core, QcShape input, QcShape weight, QcProduct *product) {
    *product = (QcProduct){.input = input, .weight = weight};
    bool convolves = qc_node_has(core, QC_OP_CONVOLUTION);
    if (!has_usable_size(input) || !has_usable_size(weight) ||
        !(convolves ? convolution_product(core, product) : matrix_product(core, product)) ||
        !has_usable_size(product->output))
        return false;
    size_t count = qc_shape_product(product->output, 0, product->output.rank);
    product->outer = (int64_t)count / product->channels / product->plane;
    return true;
}

double qc_product_work(const QcProduct *product) {
    return (double)(product->outer * product->channels * product->plane) *
           (double)(product->taps * product->depth);
}

static bool convolution_tap(const QcProduct *product, size_t index, int64_t tap, size_t *input,
                            size_t *weight) {
    const QcConvolution *geometry = &product->convolution;
    int64_t channel = qc_product_channel(product, index), per_group = product->channels / geometry->groups;
    int64_t first_channel = channel / per_group * product->depth;
    int64_t filter =
        geometry->transposed ? first_channel * per_group + channel % per_group : channel * product->depth;
    *weight = filter * product->taps + tap;
    int64_t place = index % product->plane, offset = 0, stride = 1;
    for (int axis = 2; axis >= 3 - geometry->spatial_rank; axis--) {
        int64_t in =
            qc_convolution_source(geometry, axis, place % geometry->out[axis], tap % geometry->kernel[axis]);
        if (in == QC_NONE)
            return false;
        offset += in * stride;
        stride *= geometry->in[axis];
        place /= geometry->out[axis];
        tap /= geometry->kernel[axis];
    }
    size_t sample = index / product->plane / product->channels;
    *input = (sample * geometry->in_channels + first_channel) * product->input_step + offset;
    return true;
}

/* Which matrix of a broadcast operand goes into matrix `batch` of the output. */
static size_t broadcast_matrix(QcShape operand, QcShape output, size_t batch) {
    size_t matrix = 0, stride = 1;
    for (int back = 3; back <= operand.rank; back++) {
        matrix += batch % qc_dim_from_end(output, back) % qc_dim_from_end(operand, back) * stride;
        stride *= qc_dim_from_end(operand, back);
        batch /= qc_dim_from_end(output, back);
    }
    return matrix;
}

bool qc_product_tap(const QcProduct *product, size_t index, int64_t tap, size_t *input, size_t *weight) {
    if (product->convolves)
        return convolution_tap(product, index, tap, input, weight);
    size_t rows = qc_dim_from_end(product->output, 2), depth = product->depth, columns = product->channels;
    size_t column = index % columns, row = index / columns % rows, batch = index / columns / rows;
    *input = broadcast_matrix(product->input, product->output, batch) * rows * depth +
             (product->transpose_input ? row : row * depth);
    *weight = broadcast_matrix(product->weight, product->output, batch) * depth * columns +
              (product->transpose_weight ? column * depth : column);
    return true;
}

enum { RUN = 256 };

static void read_real(const QcParameter *operand, size_t first, size_t step, size_t count, double *values) {
    if (step == 1)
        qc_tensor_read(operand->stored, first, count, values);
    for (size_t i = 0; step != 1 && i < count; i++)
        values[i] = qc_tensor_get_inline(operand->stored, first + i * step);
    if (!operand->scale)
        return;
    /* The terms of a sum run along one axis. Blocks aside, they share a scale, or no two neighbours do. */
    bool shared = !operand->block && (count < 2 || qc_parameter_slice(operand, first) ==
                                                       qc_parameter_slice(operand, first + step));
    double scale = 0, zero = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || !shared) {
            size_t slice = qc_parameter_slice(operand, first + i * step);
            scale = qc_tensor_get(operand->scale, slice);
            zero = operand->zero_point ? qc_tensor_get(operand->zero_point, slice) : 0;
        }
        values[i] = (values[i] - zero) * scale;
    }
}

double qc_product_element(const QcProduct *product, const QcParameter *input, const QcParameter *weight,
                          size_t index, double *magnitude) {
    if (product->convolves && !input->scale && !weight->scale)
        return qc_convolution_element(&product->convolution, input->stored, weight->stored, index, magnitude);
    double sum = 0, absolute = 0, x[RUN], w[RUN];
    for (int64_t tap = 0; tap < product->taps; tap++) {
        size_t input_at, weight_at;
        if (!qc_product_tap(product, index, tap, &input_at, &weight_at))
            continue;
        for (int64_t first = 0; first < product->depth; first += RUN) {
            size_t count = MIN(RUN, product->depth - first);
            read_real(input, input_at + first * product->input_step, product->input_step, count, x);
            read_real(weight, weight_at + first * product->weight_step, product->weight_step, count, w);
            for (size_t i = 0; i < count; i++) {
                sum += x[i] * w[i];
                absolute += fabs(x[i] * w[i]);
            }
        }
    }
    *magnitude = absolute;
    return sum;
}

int qc_sampler_pick(QcSampler *sampler, size_t count, size_t indices[QC_MAX_SAMPLES]) {
    enum { ROUTINE_SAMPLES = 3 };
    QcRandom random = {sampler->runs++};
    bool new_shape = count != sampler->last_count;
    int samples = new_shape ? QC_MAX_SAMPLES : ROUTINE_SAMPLES;
    for (int i = 0; i < samples; i++)
        indices[i] = count <= (size_t)samples ? (size_t)i : qc_random_bits(&random) % count;
    if (count <= (size_t)samples)
        samples = (int)count;
    if (new_shape) { /* the corners, where padding and loop tails meet */
        indices[0] = 0;
        indices[samples - 1] = count - 1;
    }
    sampler->last_count = count;
    return samples;
}

bool qc_sampler_fail(const QcNode *core, const char *implementation, size_t index, double actual,
                     double expected, GError **error) {
    if (!g_str_has_prefix(implementation, "onednn:"))
        return qc_unsupported(
            error,
            "node '%s' (%s): qcheck's own %s kernel gives %.9g for output element %zu, where the plain "
            "kernel gives %.9g; please report this, and set ONEDNN_MAX_CPU_ISA=SSE41 to run without that "
            "kernel",
            core->name, core->op, implementation, actual, index, expected);
    return qc_unsupported(
        error,
        "node '%s' (%s): %s of oneDNN %s gives %.9g for output element %zu, where the plain "
        "kernel gives %.9g; this oneDNN cannot serve as a reference for that shape, so build "
        "qcheck against another version (-DONEDNN_ROOT)",
        core->name, core->op, implementation, qc_onednn_version(), actual, index, expected);
}
