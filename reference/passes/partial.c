/* Shape arithmetic with unknown dimensions. A piece of a shape is a small int64 tensor in which symbols are
 * special numbers, so the ordinary kernels can move them about. Arithmetic on a symbol gives a multiple of it
 * or an unknown. */
#include "reference/ops.h"
#include "reference/ops/view.h"
#include "reference/passes/infer.h"

enum { MAX_PIECE = 64, MAX_OPERANDS = 64 };

#define UNKNOWN_ELEMENT (QC_PARTIAL_BASE + QC_UNKNOWN)

bool qc_has_symbols(const QcTensor *tensor) {
    for (size_t i = 0; tensor->dtype == QC_I64 && i < tensor->count; i++)
        if (qc_is_symbolic(qc_tensor_get_int(tensor, i)))
            return true;
    return false;
}

static bool is_small(QcShape shape) {
    return qc_shape_is_known(shape) && qc_shape_product(shape, 0, shape.rank) <= MAX_PIECE;
}

/* Whether the operator copies this input's elements, without looking at them. */
static bool only_moves(const QcNode *node, int input) {
    if (qc_node_is(node, "Where"))
        return input > 0;
    return qc_node_is(node, "Concat") ||
           (input == 0 && qc_node_is_any(node, "Cast Expand Flatten Gather Identity Reshape Slice Squeeze "
                                               "Transpose Unsqueeze"));
}

static bool is_arithmetic(const QcNode *node) {
    return qc_node_is_any(node, "Add Sub Mul Div Equal");
}

static bool holds_sizes(QcDtype dtype) {
    return dtype == QC_I64 || dtype == QC_I32;
}

/* The inputs as far as they are known, or false if that is no help. */
static bool gather_pieces(const QcCall *call, QcFrame *pieces) {
    bool any_partial = false;
    for (int i = 0; i < call->node->n_inputs; i++) {
        QcOperand in = call->in[i];
        bool may_be_partial = only_moves(call->node, i) || is_arithmetic(call->node);
        if (call->x[i] && may_be_partial && (!is_small(in.shape) || qc_has_symbols(call->x[i])))
            return false;
        bool widen = call->x[i] && may_be_partial && in.dtype == QC_I32;
        pieces->at[i] = widen ? qc_tensor_cast(call->x[i], QC_I64) : qc_tensor_ref(call->x[i]);
        if (!qc_is_pending(call, i))
            continue;
        if (!may_be_partial || !holds_sizes(in.dtype) || !is_small(in.shape))
            return false;
        any_partial = true;
        pieces->at[i] = in.partial ? qc_tensor_ref(in.partial) : qc_tensor_empty(QC_I64, in.shape);
        for (size_t j = 0; !in.partial && j < pieces->at[i]->count; j++)
            ((int64_t *)pieces->at[i]->data)[j] = UNKNOWN_ELEMENT;
    }
    return any_partial;
}

/* A symbol is a size, so it equals itself and no negative number. */
static bool equality_is_known(int64_t a, int64_t b) {
    if (a == UNKNOWN_ELEMENT || b == UNKNOWN_ELEMENT)
        return false;
    return qc_is_symbolic(a) && qc_is_symbolic(b) ? a == b : a < 0 && b < 0;
}

static int64_t as_dim(int64_t element) {
    return qc_is_symbolic(element) ? element - QC_PARTIAL_BASE : MAX(element, QC_UNKNOWN);
}

static int64_t symbolic_result(const QcNode *node, int64_t a, int64_t b) {
    if (qc_node_has(node, QC_OP_SHIFT))
        return b == 0 ? a : a == 0 && qc_node_is(node, "Add") ? b : UNKNOWN_ELEMENT;
    return qc_element_of_dim(qc_node_is(node, "Mul") ? qc_dims_product(QC_SHAPE(as_dim(a), as_dim(b)), 0, 2)
                                                     : qc_dims_quotient(as_dim(a), as_dim(b)));
}

/* Mends the elements that the kernel computed from a symbol as if it were a number. */
static bool mend_arithmetic(const QcNode *node, const QcFrame *pieces, QcTensor *result) {
    int64_t operands[2][MAX_PIECE];
    for (int side = 0; side < 2; side++) {
        QcView view = qc_view_broadcast(pieces->at[side], result->shape);
        qc_view_read_ints(&view, 0, result->count, operands[side]);
    }
    for (size_t i = 0; i < result->count; i++) {
        int64_t a = operands[0][i], b = operands[1][i];
        if (!qc_is_symbolic(a) && !qc_is_symbolic(b)) {
            if (qc_is_symbolic(qc_tensor_get_int(result, i)))
                return false;
        } else if (!qc_node_is(node, "Equal")) {
            ((int64_t *)result->data)[i] = symbolic_result(node, a, b);
        } else if (!equality_is_known(a, b)) {
            return false;
        }
    }
    return true;
}

/* Converters from TensorFlow compute shapes in int32. Their pieces stay int64 here, unless one would wrap. */
static bool fits_int32(const QcTensor *piece) {
    for (size_t i = 0; i < piece->count; i++) {
        int64_t element = qc_tensor_get_int(piece, i);
        if (!qc_is_symbolic(element) && (element < INT32_MIN || element > INT32_MAX))
            return false;
    }
    return true;
}

QcTensor *qc_partial_result(QcCall *call) {
    const QcNode *node = call->node;
    QcOperand out = call->out[0];
    if (node->n_outputs != 1 || node->n_inputs > MAX_OPERANDS || !is_small(out.shape) ||
        (!holds_sizes(out.dtype) && !qc_node_is(node, "Equal")))
        return NULL;
    if (qc_node_has(node, QC_OP_MEASURE))
        return qc_call_run(call) ? g_steal_pointer(&call->y[0]) : NULL;
    g_autoptr(QcFrame) pieces = qc_frame_new(node->n_inputs);
    if (!gather_pieces(call, pieces))
        return NULL;
    g_autoptr(QcTensor) result = qc_node_is(node, "Cast") ? qc_tensor_ref(pieces->at[0]) : NULL;
    /* A kernel that fails here fails in the run too, which reports it. */
    if ((!result && !qc_operator_run(node, pieces->at, &result, NULL)) ||
        (is_arithmetic(node) && !mend_arithmetic(node, pieces, result)) ||
        (out.dtype == QC_I32 && !fits_int32(result)))
        return NULL;
    return qc_has_symbols(result) ? g_steal_pointer(&result) : qc_tensor_cast(result, out.dtype);
}
