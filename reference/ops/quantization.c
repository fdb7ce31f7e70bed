/* QuantizeLinear, DequantizeLinear, and the operators on quantized integers. Sums of integer products are
 * taken in double, where they are exact. Any scale is accepted: judging scales is the harness's job. */
#include "reference/graph/qparams.h"
#include "reference/ops/matrix_product.h"
#include "reference/ops/view.h"

static int64_t count_of(const QcCall *call, int input) {
    QcShape shape = call->in[input].shape;
    return shape.rank < 0 ? QC_UNKNOWN : qc_dims_product(shape, 0, shape.rank);
}

static bool check_blocks(QcCall *call, int64_t block) {
    QcShape wanted = call->in[0].shape;
    int axis = 0;
    if (block < 0)
        return qc_reject(call, "its block_size is %" PRId64 ", and must not be negative", block);
    if (wanted.rank < 0 || !qc_check_axis(call, qc_node_int(call->node, "axis", 1), wanted.rank, &axis))
        return wanted.rank < 0;
    int64_t length = wanted.dims[axis];
    wanted.dims[axis] = length < 0 ? QC_UNKNOWN : length / block + (length % block != 0);
    for (int input = 1; input <= 2; input++) {
        QcShape shape = call->in[input].shape;
        bool fits = shape.rank == wanted.rank;
        for (int i = 0; fits && i < shape.rank; i++)
            fits = !qc_dims_differ(shape.dims[i], wanted.dims[i]);
        if (qc_has_input(call, input) && shape.rank >= 0 && !fits)
            return qc_reject(call,
                             "its %s has shape %s, and blocks of %" PRId64 " along axis %d of %s need %s",
                             input == 1 ? "scale" : "zero point", qc_dims_text(shape).text, block, axis,
                             qc_dims_text(call->in[0].shape).text, qc_dims_text(wanted).text);
    }
    return true;
}

static bool infer_linear(QcCall *call) {
    QcShape shape = call->in[0].shape;
    int64_t scales = count_of(call, 1);
    int axis = 0;
    int64_t block = qc_node_int(call->node, "block_size", 0);
    if (block != 0 && scales != 1)
        return check_blocks(call, block) && qc_infer_same(call);
    if (scales >= 0 && scales != 1 && shape.rank >= 0 &&
        (!qc_check_rank(call, 1, 1, 1) ||
         !qc_check_axis(call, qc_node_int(call->node, "axis", 1), shape.rank, &axis) ||
         !qc_check_count(call, 1, shape.dims[axis])))
        return false;
    return qc_check_count(call, 2, scales) && qc_infer_same(call);
}

static bool infer_quantize(QcCall *call) {
    int64_t asked = qc_node_int(call->node, "output_dtype", QC_UNDEFINED);
    int64_t dtype = qc_has_input(call, 2) ? call->in[2].dtype : asked != QC_UNDEFINED ? asked : QC_U8;
    bool is_narrow = dtype > QC_BF16 && dtype < QC_DTYPE_END && qc_format((QcDtype)dtype)->bits > 0;
    if ((dtype < QC_U8 || dtype > QC_I32) && !is_narrow)
        return qc_unsupported(call->error, "quantizing to ONNX element type %" PRId64 " is not supported",
                              dtype);
    call->out[0].dtype = (QcDtype)dtype;
    return infer_linear(call);
}

/* A vector as a tensor that broadcasts along one axis of a shape. */
static QcTensor *along_axis(const QcTensor *vector, int axis, int rank) {
    QcShape shape = {rank - axis, {(int64_t)vector->count, 1, 1, 1, 1, 1, 1, 1}};
    return qc_tensor_reshape(vector, vector->count == 1 ? QC_SCALAR : shape);
}

static QcQparams qparams_of(QcDtype dtype, const QcTensor *scale, const QcTensor *zero) {
    return (QcQparams){dtype, qc_tensor_get(scale, 0), zero ? (int32_t)qc_tensor_get_int(zero, 0) : 0};
}

static QcParameter grid_of(const QcCall *call, const QcTensor *levels) {
    bool single = call->x[1]->count == 1;
    return (QcParameter){levels, call->x[1], call->x[2], single ? QC_NONE : qc_axis_of(call, 1),
                         single ? 0 : qc_node_int(call->node, "block_size", 0)};
}

/* As qc_quantize does, with a scale and a zero point for each element. Float levels round as they are
 * written. */
static bool run_quantize(QcCall *call) {
    const QcTensor *x = call->x[0];
    QcTensor *y = call->y[0];
    const QcFormat *format = qc_format(y->dtype);
    if (call->x[1]->count == 1 && format->epsilon == 0)
        return qc_replace_result(
            call,
            qc_quantize(x, qc_qparams_narrowed(qparams_of(y->dtype, call->x[1], call->x[2]), call->node)));
    QcParameter grid = grid_of(call, y);
    double top = qc_node_int(call->node, "saturate", 1) ? format->max : INFINITY;
#pragma omp parallel for if (x->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < x->count; first += QC_CHUNK) {
        double values[QC_CHUNK], scales[QC_CHUNK], zeros[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, x->count - first);
        qc_tensor_read(x, first, count, values);
        qc_parameter_grid(&grid, first, count, scales, zeros);
        for (size_t i = 0; i < count; i++) {
            double steps = x->dtype == QC_F64 ? values[i] / scales[i] : (float)(values[i] / scales[i]);
            values[i] = format->epsilon > 0 ? CLAMP(steps + zeros[i], -top, top)
                                            : fmax(rint(steps) + zeros[i], format->min);
        }
        qc_tensor_write(y, first, count, values);
    }
    return true;
}

static bool infer_dequantize(QcCall *call) {
    call->out[0].dtype = call->in[1].dtype;
    return infer_linear(call);
}

static bool run_dequantize(QcCall *call) {
    QcParameter parameter = grid_of(call, call->x[0]);
    return qc_replace_result(call, qc_parameter_real(&parameter, call->y[0]->dtype));
}

static bool infer_dynamic_quantize(QcCall *call) {
    call->out[0].dtype = QC_U8;
    call->out[1].shape = QC_SCALAR;
    call->out[2] = (QcOperand){QC_U8, QC_SCALAR};
    return qc_infer_same(call);
}

/* Each step rounds to float unless the input is float64, since runtimes must agree on the integers. */
static double rounded_like(const QcTensor *tensor, double value) {
    return tensor->dtype == QC_F64 ? value : (float)value;
}

QC_VECTORIZED static void widen_range(const double *values, size_t count, double *lowest, double *highest) {
    double low = *lowest, high = *highest;
#pragma omp simd reduction(min : low) reduction(max : high)
    for (size_t i = 0; i < count; i++) {
        low = MIN(values[i], low);
        high = MAX(values[i], high);
    }
    *lowest = low;
    *highest = high;
}

static bool run_dynamic_quantize(QcCall *call) {
    const QcTensor *x = call->x[0];
    double low = 0, high = 0;
#pragma omp parallel for reduction(min : low) reduction(max : high) if (x->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < x->count; first += QC_CHUNK) {
        double values[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, x->count - first);
        qc_tensor_read(x, first, count, values);
        widen_range(values, count, &low, &high);
    }
    double scale = high == low ? 1 : rounded_like(x, rounded_like(x, high - low) / UINT8_MAX);
    double zero = fmin(fmax(rint(rounded_like(x, -low / scale)), 0), UINT8_MAX);
    if (call->y[1])
        qc_tensor_set(call->y[1], 0, scale);
    if (call->y[2])
        qc_tensor_set(call->y[2], 0, zero);
    return qc_replace_result(call, qc_quantize(x, (QcQparams){QC_U8, scale, (int32_t)zero}));
}

/* Where an integer operator has each operand; QC_NONE for those that it lacks. */
typedef struct {
    bool convolves;
    int right, scales[2], zeros[2], output_scale, output_zero, bias;
} Form;

/* A scale or zero point, shaped to broadcast over its operand, or for `result` over the product. A vector
 * runs along the output channels of a weight, the rows of a left matrix, or the columns of a right one. */
static QcTensor *spread_over(const QcCall *call, int side, int input, bool result) {
    const Form *form = call->op->detail;
    const QcTensor *given = call->x[input];
    int rank = call->x[0]->shape.rank;
    if (form->convolves)
        return along_axis(given, result, rank);
    if (given->shape.rank == 1 || given->count == 1)
        return along_axis(given, side, 2);
    return qc_tensor_ref(given);
}

static bool check_parameter(QcCall *call, int side, int input) {
    const Form *form = call->op->detail;
    if (input == QC_NONE || !qc_has_input(call, input) || count_of(call, input) < 0 ||
        count_of(call, input) == 1)
        return true;
    QcShape operand = call->in[side ? form->right : 0].shape;
    if (form->convolves)
        return qc_check_count(call, input, side ? operand.dims[0] : 1);
    if (call->in[0].shape.rank < 2 || call->in[form->right].shape.rank < 2)
        return qc_check_count(call, input, 1);
    if (call->in[input].shape.rank == 1)
        return qc_check_count(call, input, operand.dims[operand.rank - 2 + side]);
    operand.dims[operand.rank - 1 - side] = 1;
    return qc_check_stretch(call, input, operand);
}

static bool infer_integer_product(QcCall *call) {
    const Form *form = call->op->detail;
    bool requantizes = form->output_scale != QC_NONE;
    call->out[0].dtype = requantizes ? call->in[form->output_zero].dtype : QC_I32;
    if (call->in[0].shape.rank < 0 || call->in[form->right].shape.rank < 0)
        return true;
    if (!(form->convolves ? qc_infer_convolution(call, form->right, form->bias)
                          : qc_infer_matmul(call, form->right)))
        return false;
    for (int side = 0; side < 2; side++)
        if (!check_parameter(call, side, form->scales[side]) ||
            !check_parameter(call, side, form->zeros[side]))
            return false;
    return !requantizes ||
           (qc_check_count(call, form->output_scale, 1) && qc_check_count(call, form->output_zero, 1));
}

/* target = source - other, or source * other, where `other` is broadcast. */
static void combine(QcTensor *target, const QcTensor *source, const QcTensor *other, bool multiply) {
    QcView view = qc_view_broadcast(other, source->shape);
#pragma omp parallel for if (source->count > QC_PARALLEL_ELEMENTS)
    for (size_t first = 0; first < source->count; first += QC_CHUNK) {
        double values[QC_CHUNK], others[QC_CHUNK];
        size_t count = MIN((size_t)QC_CHUNK, source->count - first);
        qc_tensor_read(source, first, count, values);
        qc_view_read(&view, first, count, others);
        for (size_t i = 0; i < count; i++)
            values[i] = multiply ? values[i] * others[i] : values[i] - others[i];
        qc_tensor_write(target, first, count, values);
    }
}

/* An operand less its zero point; float32 holds that exactly. */
static QcTensor *centered(const QcCall *call, int side) {
    const Form *form = call->op->detail;
    const QcTensor *integers = call->x[side ? form->right : 0];
    if (!call->x[form->zeros[side]])
        return qc_tensor_cast(integers, QC_F32);
    g_autoptr(QcTensor) zero = spread_over(call, side, form->zeros[side], false);
    QcTensor *result = qc_tensor_empty(QC_F32, integers->shape);
    combine(result, integers, zero, false);
    return result;
}

static bool requantize(QcCall *call, QcTensor *sums) {
    const Form *form = call->op->detail;
    for (int side = 0; side < 2; side++) {
        g_autoptr(QcTensor) scale = spread_over(call, side, form->scales[side], true);
        combine(sums, sums, scale, true);
    }
    QcQparams qparams =
        qparams_of(call->y[0]->dtype, call->x[form->output_scale], call->x[form->output_zero]);
    return qc_replace_result(call, qc_quantize(sums, qparams));
}

static bool run_integer_product(QcCall *call) {
    const Form *form = call->op->detail;
    g_autoptr(QcTensor) sums = qc_tensor_new(QC_F64, call->y[0]->shape, call->error);
    if (!sums)
        return false;
    g_autoptr(QcTensor) left = centered(call, 0);
    g_autoptr(QcTensor) right = centered(call, 1);
    const QcTensor *bias = form->bias == QC_NONE ? NULL : call->x[form->bias];
    if (!form->convolves)
        qc_matmul(left, right, NULL, sums);
    else if (!qc_convolve(call->node, left, right, bias, sums, call->error))
        return false;
    if (form->output_scale != QC_NONE)
        return requantize(call, sums);
    for (size_t i = 0; i < sums->count; i++)
        ((uint32_t *)call->y[0]->data)[i] = (uint32_t)(int64_t)((const double *)sums->data)[i];
    return true;
}

#define FORM(...) infer_integer_product, run_integer_product, (&(const Form){__VA_ARGS__})

const QcOperator QC_QUANTIZATION_OPERATORS[] = {
    {"ConvInteger", "qq|qq", "?", FORM(true, 1, {QC_NONE, QC_NONE}, {2, 3}, QC_NONE, QC_NONE, QC_NONE),
     .traits = QC_OP_INTEGER_LAYER, .attributes = QC_CONV_ATTRIBUTES},
    {"DequantizeLinear", "nf|n", "?", infer_dequantize, run_dequantize, .traits = QC_OP_DEQUANTIZE,
     .attributes = "axis:i block_size:i"},
    {"DynamicQuantizeLinear", "F", "?T?", infer_dynamic_quantize, run_dynamic_quantize,
     .traits = QC_OP_QUANTIZE},
    {"MatMulInteger", "qq|qq", "?", FORM(false, 1, {QC_NONE, QC_NONE}, {2, 3}, QC_NONE, QC_NONE, QC_NONE),
     .traits = QC_OP_INTEGER_LAYER},
    {"QLinearConv", "qfqqfqfq|i", "?", FORM(true, 3, {1, 4}, {2, 5}, 6, 7, 8), .traits = QC_OP_INTEGER_LAYER,
     .attributes = QC_CONV_ATTRIBUTES},
    {"QLinearMatMul", "qfqqfqfq", "?", FORM(false, 3, {1, 4}, {2, 5}, 6, 7, QC_NONE),
     .traits = QC_OP_INTEGER_LAYER},
    {"QuantizeLinear", "nf|n", "?", infer_quantize, run_quantize, .traits = QC_OP_QUANTIZE,
     .attributes = "axis:i block_size:i output_dtype:i saturate:i " QC_LEVELS ":I"},
    {NULL},
};
