/* ONNX Runtime's operators on weights of a few bits, with a scale for each block. Each becomes a blocked
 * DequantizeLinear of the same packed codes, and the float operator. */
#include <float.h>
#include <inttypes.h>
#include <string.h>

#include "reference/onnx/expansion.h"

enum { LEAST_BLOCK = 16, LARGEST_BLOCK = 1 << 20, ACCURACY_OF_INT8 = 4 };

typedef struct {
    QcDtype dtype; /* of the codes */
    int64_t block, per_byte;
} Packing;

static bool read_packing(QcExpansion *e, int64_t usual_block, Packing *packing) {
    int64_t bits = qc_node_int(e->node, "bits", 4), block = qc_node_int(e->node, "block_size", usual_block);
    *packing = (Packing){bits == 2   ? QC_U2
                         : bits == 4 ? QC_U4
                                     : QC_U8,
                         block,
                         bits == 2   ? 4
                         : bits == 4 ? 2
                                     : 1};
    if (bits != 2 && bits != 4 && bits != 8)
        return qc_unsupported(e->error, "it has %" PRId64 " bits, and 2, 4 and 8 are supported", bits);
    return (block >= LEAST_BLOCK && block <= LARGEST_BLOCK && (block & (block - 1)) == 0) ||
           qc_fail(e->error, "its block_size is %" PRId64 ", and must be a power of two from %d to %d", block,
                   LEAST_BLOCK, LARGEST_BLOCK);
}

static int64_t whole(int64_t count, int64_t each) {
    return (count + each - 1) / each;
}

/* Tools write these flat or with axes, so only their count is checked. */
static const QcTensor *constant_input(QcExpansion *e, int index, const char *role, int64_t count) {
    const QcTensor *tensor = qc_graph_constant(e->graph, qc_expand_input(e, index));
    if (!tensor)
        qc_unsupported(e->error, "its %s must be an initializer", role);
    else if (count != QC_UNKNOWN && tensor->count != (size_t)count)
        qc_fail(e->error, "its %s '%s' has %zu elements, and its sizes, bits and block_size need %" PRId64,
                role, e->graph->values[qc_expand_input(e, index)]->name, tensor->count, count);
    else
        return tensor;
    return NULL;
}

/* Each row of the bytes starts a row of codes, and may end in padding. */
static QcTensor *unpack_rows(const QcTensor *bytes, Packing packing, QcShape shape) {
    size_t width = shape.dims[shape.rank - 1], rows = qc_shape_product(shape, 0, shape.rank - 1);
    size_t padded = rows ? bytes->count / rows * packing.per_byte : width;
    if (padded == width)
        return qc_tensor_reinterpret(bytes, packing.dtype, shape);
    g_autoptr(QcTensor) all = qc_tensor_reinterpret(bytes, packing.dtype, QC_SHAPE((int64_t)(rows * padded)));
    QcTensor *codes = qc_tensor_empty(packing.dtype, shape);
    g_autofree double *row = g_new(double, width + 1);
    for (size_t r = 0; r < rows; r++) {
        qc_tensor_read(all, r * padded, width, row);
        qc_tensor_write(codes, r * width, width, row);
    }
    return codes;
}

/* In the shape of the scales: packed like the codes, floats, or else the middle of the codes' range. */
static QcTensor *zero_points(QcExpansion *e, Packing packing, QcShape shape) {
    if (qc_expand_input(e, 3) == QC_NONE) {
        QcTensor *middle = qc_tensor_empty(packing.dtype, shape);
        memset(middle->data,
               packing.per_byte == 4   ? 0xaa
               : packing.per_byte == 2 ? 0x88
                                       : 0x80,
               qc_tensor_bytes(middle));
        return middle;
    }
    bool packed = qc_expand_type(e, qc_expand_input(e, 3))->dtype == QC_U8;
    int64_t rows = (int64_t)qc_shape_product(shape, 0, shape.rank - 1), width = shape.dims[shape.rank - 1];
    const QcTensor *given =
        constant_input(e, 3, "zero point", rows * (packed ? whole(width, packing.per_byte) : width));
    return !given ? NULL : packed ? unpack_rows(given, packing, shape) : qc_tensor_reshape(given, shape);
}

static int dequantize_blocks(QcExpansion *e, const int *operands, int64_t axis, int64_t block) {
    QcNode *node = qc_expand_node(e, "DequantizeLinear", QC_NONE, operands, 3);
    qc_node_set_int(node, "axis", axis);
    qc_node_set_int(node, "block_size", block);
    return node->outputs[0];
}

/* With group indices, each input has the scale of the block that they name. */
static bool regroup(QcExpansion *e, QcFrame *parts, int64_t *block) {
    QcShape shape = parts->at[0]->shape;
    int64_t blocks = parts->at[1]->shape.dims[1];
    const QcTensor *groups = constant_input(e, 4, "g_idx", QC_UNKNOWN);
    if (!groups || groups->count < (size_t)shape.dims[1])
        return groups && qc_fail(e->error, "its g_idx has %zu elements, and K is %" PRId64, groups->count,
                                 shape.dims[1]);
    for (int64_t k = 0; k < shape.dims[1]; k++)
        if (qc_tensor_get_int(groups, k) < 0 || qc_tensor_get_int(groups, k) >= blocks)
            return qc_fail(e->error, "its g_idx names block %" PRId64 " of %" PRId64,
                           qc_tensor_get_int(groups, k), blocks);
    for (int part = 1; part < 3; part++) {
        QcTensor *each = qc_tensor_new(parts->at[part]->dtype, shape, e->error);
        for (size_t i = 0; each && i < each->count; i++)
            qc_tensor_set(each, i,
                          qc_tensor_get(parts->at[part], i / shape.dims[1] * blocks +
                                                             qc_tensor_get_int(groups, i % shape.dims[1])));
        if (!each)
            return false;
        qc_frame_take(parts, part, each);
    }
    *block = 1;
    return true;
}

/* At accuracy_level 4 the kernel rounds each block of each row of its input to int8, which the file does not
 * show. */
static int round_input(QcExpansion *e, int64_t width, int64_t block) {
    int input = qc_expand_input(e, 0), rank = qc_expand_rank(e, input), padded = input;
    if (rank < 1 || rank >= QC_MAX_RANK)
        return rank == QC_UNKNOWN ? QC_NONE : input;
    int64_t blocks = whole(width, block), split[QC_MAX_RANK] = {0};
    split[rank - 1] = blocks;
    split[rank] = block;
    if (width % block)
        padded = qc_expand_apply(e, "Pad",
                                 QC_IDS(input, qc_expand_ints(e, QC_INTS(0, blocks * block - width)), QC_NONE,
                                        qc_expand_ints(e, QC_INTS(-1))));
    int parts = qc_expand_apply(
        e, "Reshape", QC_IDS(qc_expand_apply(e, "Abs", QC_IDS(padded)), qc_expand_ints(e, split, rank + 1)));
    QcNode *largest = qc_expand_node(e, "ReduceMax", QC_NONE, QC_IDS(parts, qc_expand_ints(e, QC_INTS(-1))));
    qc_node_set_int(largest, "keepdims", 0);
    int scale = qc_expand_apply(e, "Div", QC_IDS(largest->outputs[0], qc_expand_scalar(e, INT8_MAX, input)));
    double least = qc_format(qc_expand_type(e, input)->dtype)->smallest;
    scale = qc_expand_apply(e, "Max", QC_IDS(scale, qc_expand_scalar(e, MAX(least, FLT_MIN), input)));
    QcNode *quantize = qc_expand_node(e, "QuantizeLinear", QC_NONE, QC_IDS(input, scale));
    qc_node_set_int(quantize, "axis", rank - 1);
    qc_node_set_int(quantize, "block_size", block);
    qc_node_set_int(quantize, "output_dtype", QC_I8);
    return dequantize_blocks(e, (int[]){quantize->outputs[0], scale, QC_NONE}, rank - 1, block);
}

static bool matmul_n_bits(QcExpansion *e) {
    static const char *const ROLES[] = {"codes", "scales", "zero_points"};
    int64_t width = qc_node_int(e->node, "K", 0), rows = qc_node_int(e->node, "N", 0);
    Packing packing;
    if (qc_node_int(e->node, "weight_prepacked", 0))
        return qc_unsupported(e->error,
                              "its weights are laid out for CUDA; quantize without weight_prepacked");
    if (width < 1 || rows < 1 || width > INT32_MAX || rows > INT32_MAX)
        return qc_fail(e->error,
                       "its K and N are %" PRId64 " and %" PRId64 ", and must be the weight's sizes", width,
                       rows);
    if (!read_packing(e, 0, &packing))
        return false;
    int64_t block = packing.block, blocks = whole(width, block);
    const QcTensor *bytes = constant_input(e, 1, "weight", rows * blocks * block / packing.per_byte);
    const QcTensor *scales = bytes ? constant_input(e, 2, "scale", rows * blocks) : NULL;
    if (!scales || bytes->dtype != QC_U8)
        return scales &&
               qc_fail(e->error, "its weight is %s, and must be uint8", qc_format(bytes->dtype)->name);
    g_autoptr(QcFrame) parts = qc_frame_new(3);
    parts->at[0] = unpack_rows(bytes, packing, QC_SHAPE(rows, width));
    parts->at[1] = qc_tensor_reshape(scales, QC_SHAPE(rows, blocks));
    parts->at[2] = zero_points(e, packing, QC_SHAPE(rows, blocks));
    if (!parts->at[2] || (qc_expand_input(e, 4) != QC_NONE && !regroup(e, parts, &block)))
        return false;
    bool rounds_input = qc_node_int(e->node, "accuracy_level", 0) == ACCURACY_OF_INT8 && block > 1 &&
                        !qc_dtype_is_float(parts->at[2]->dtype);
    int input = rounds_input ? round_input(e, width, block) : qc_expand_input(e, 0), operands[3];
    if (rounds_input && input == QC_NONE)
        return false;
    for (int i = 0; i < 3; i++)
        operands[i] = qc_expand_constant(e, ROLES[i], qc_tensor_transpose(parts->at[i], (int[]){1, 0}));
    qc_tensor_page_out(bytes);
    qc_tensor_page_out(scales);
    int weight = dequantize_blocks(e, operands, 0, block), bias = qc_expand_input(e, 5),
        output = qc_expand_output(e, 0);
    QcNode *core = qc_expand_core(e, "MatMul", bias == QC_NONE ? output : QC_NONE, QC_IDS(input, weight));
    if (bias != QC_NONE)
        qc_expand_node(e, "Add", output, QC_IDS(core->outputs[0], bias));
    return true;
}

/* A table of uint8 packs its codes along the last axis, and counts them from the middle of their range. */
static bool unpack_table(QcExpansion *e, Packing packing, int *operands) {
    const QcTensor *bytes = constant_input(e, 0, "table", QC_UNKNOWN);
    const QcTensor *scales = bytes ? constant_input(e, 2, "scale", QC_UNKNOWN) : NULL;
    if (!scales || bytes->shape.rank == 0 || scales->shape.rank != bytes->shape.rank)
        return scales &&
               qc_fail(e->error, "its table has shape %s and its scale %s, and they must have the same axes",
                       qc_shape_text(bytes->shape).text, qc_shape_text(scales->shape).text);
    QcTensor *zeros = zero_points(e, packing, scales->shape);
    if (!zeros)
        return false;
    QcShape shape = bytes->shape;
    shape.dims[shape.rank - 1] *= packing.per_byte;
    operands[0] = qc_expand_constant(e, "codes", qc_tensor_reinterpret(bytes, packing.dtype, shape));
    operands[2] = qc_expand_constant(e, "zero_points", zeros);
    return true;
}

static bool gather_blocks(QcExpansion *e) {
    int operands[] = {qc_expand_input(e, 0), qc_expand_input(e, 2), qc_expand_input(e, 3)};
    Packing packing;
    if (!read_packing(e, 128, &packing) ||
        (qc_expand_type(e, operands[0])->dtype == QC_U8 && !unpack_table(e, packing, operands)))
        return false;
    int table = dequantize_blocks(e, operands, qc_node_int(e->node, "quantize_axis", 1), packing.block);
    QcNode *core = qc_expand_core(e, "Gather", qc_expand_output(e, 0), QC_IDS(table, qc_expand_input(e, 1)));
    qc_node_set_int(core, "axis", qc_node_int(e->node, "gather_axis", 0));
    return true;
}

const QcExpansionRule QC_BLOCK_RULES[] = {
    {"com.microsoft.MatMulNBits", matmul_n_bits},
    {"com.microsoft.GatherBlockQuantized", gather_blocks},
    {0},
};
