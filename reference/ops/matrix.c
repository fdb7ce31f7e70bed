/* Gemm and MatMul. */
#include "reference/ops/matrix_product.h"
#include "reference/ops/view.h"

/* A tensor as a stack of matrices, broadcast to `stack`. Axes of size 1 stretch too. */
static QcMatrices matrices_of(const QcTensor *tensor, QcShape shape, QcShape stack, int64_t rows,
                              int64_t columns) {
    int64_t strides[QC_MAX_RANK + 2] = {0};
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis + stack.rank + 2 - shape.rank] = shape.dims[axis] == 1 ? 0 : qc_stride_of(shape, axis);
    QcMatrices matrices = {tensor, qc_offsets_new(1, 0), qc_offsets_new(rows, strides[stack.rank]),
                           qc_offsets_new(columns, strides[stack.rank + 1])};
    for (int axis = 0; axis < stack.rank; axis++)
        qc_offsets_nest(&matrices.batches, stack.dims[axis], strides[axis]);
    return matrices;
}

static bool check_inner(QcCall *call, int right, int64_t a, int64_t b) {
    return !qc_dims_differ(a, b) ||
           qc_reject(call,
                     "the shapes %s and %s cannot be multiplied: %" PRId64 " columns meet %" PRId64 " rows",
                     qc_dims_text(call->in[0].shape).text, qc_dims_text(call->in[right].shape).text, a, b);
}

static bool is_transposed(const QcCall *call, int input) {
    return qc_node_int(call->node, input == 0 ? "transA" : "transB", 0) != 0;
}

static bool infer_gemm(QcCall *call) {
    if (!qc_check_rank(call, 0, 2, 2) || !qc_check_rank(call, 1, 2, 2))
        return false;
    const int64_t *a = call->in[0].shape.dims, *b = call->in[1].shape.dims;
    bool flip_a = is_transposed(call, 0), flip_b = is_transposed(call, 1);
    call->out[0].shape = QC_SHAPE(a[flip_a], b[!flip_b]);
    return check_inner(call, 1, a[!flip_a], b[flip_b]) && qc_check_stretch(call, 2, call->out[0].shape);
}

static QcMatrices gemm_operand(const QcCall *call, int input) {
    QcShape shape = call->x[input]->shape;
    QcMatrices stored = matrices_of(call->x[input], shape, QC_SCALAR, shape.dims[0], shape.dims[1]);
    return is_transposed(call, input)
               ? (QcMatrices){stored.tensor, stored.batches, stored.columns, stored.rows}
               : stored;
}

static bool run_gemm(QcCall *call) {
    QcShape shape = call->y[0]->shape;
    g_auto(QcMatrixProduct) product = {
        .a = gemm_operand(call, 0),
        .b = gemm_operand(call, 1),
        .c = matrices_of(call->y[0], shape, QC_SCALAR, shape.dims[0], shape.dims[1]),
        .alpha = qc_node_float(call->node, "alpha", 1),
        .beta = qc_node_float(call->node, "beta", 1),
    };
    product.b.parameter = call->weight;
    if (call->x[2] && product.beta != 0)
        product.addend = matrices_of(call->x[2], call->x[2]->shape, QC_SCALAR, shape.dims[0], shape.dims[1]);
    qc_matrix_product_run(&product);
    return true;
}

static QcShape stack_of(QcShape shape) {
    shape.rank = MAX(shape.rank - 2, 0);
    return shape;
}

bool qc_infer_matmul(QcCall *call, int right) {
    QcShape a = call->in[0].shape, b = call->in[right].shape, *result = &call->out[0].shape;
    if (!qc_check_rank(call, 0, 1, QC_MAX_RANK) || !qc_check_rank(call, right, 1, QC_MAX_RANK) ||
        !check_inner(call, right, a.dims[a.rank - 1], b.dims[MAX(b.rank - 2, 0)]) ||
        !qc_check_broadcast(call, stack_of(a), stack_of(b), result))
        return false;
    if (a.rank > 1)
        result->dims[result->rank++] = a.dims[a.rank - 2];
    if (b.rank > 1)
        result->dims[result->rank++] = b.dims[b.rank - 1];
    return true;
}

void qc_matmul(const QcTensor *left, const QcTensor *right, const QcParameter *real, QcTensor *result) {
    QcShape a = left->shape, b = right->shape, stack = result->shape;
    stack.rank = MAX(stack_of(a).rank, stack_of(b).rank);
    if (b.rank == 1)
        b = QC_SHAPE(b.dims[0], 1);
    /* With one right matrix, the whole left stack is one tall matrix. */
    if (b.rank == 2 || a.rank == 1)
        a = QC_SHAPE((int64_t)qc_shape_product(a, 0, a.rank - 1), a.dims[a.rank - 1]);
    if (b.rank == 2)
        stack = QC_SCALAR;
    int64_t rows = a.dims[a.rank - 2], depth = a.dims[a.rank - 1], columns = b.dims[b.rank - 1];
    g_auto(QcMatrixProduct) product = {
        .a = matrices_of(left, a, stack, rows, depth),
        .b = matrices_of(right, b, stack, depth, columns),
        .c = {result, qc_offsets_new((int64_t)qc_shape_product(stack, 0, stack.rank), rows * columns),
              qc_offsets_new(rows, columns), qc_offsets_new(columns, 1)},
        .alpha = 1,
    };
    product.b.parameter = real;
    qc_matrix_product_run(&product);
}

static bool infer_matmul(QcCall *call) {
    return qc_infer_matmul(call, 1);
}

static bool run_matmul(QcCall *call) {
    qc_matmul(call->x[0], call->x[1], call->weight, call->y[0]);
    return true;
}

const QcOperator QC_MATRIX_OPERATORS[] = {
    {"Gemm", "FF|F", "T", infer_gemm, run_gemm, .traits = QC_OP_MATRIX,
     .attributes = "alpha:f beta:f transA:i transB:i", .weight_axis = 1},
    {"MatMul", "NN", "T", infer_matmul, run_matmul, .traits = QC_OP_MATRIX | QC_OP_BATCHED | QC_OP_ORDERED,
     .weight_axis = -1},
    {NULL},
};
