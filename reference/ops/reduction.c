/* Reductions, and other operators that look along a whole axis: ArgMax, TopK and CumSum. */
#include <stdlib.h>

#include "reference/ops/functions.h"
#include "reference/ops/view.h"

typedef enum { SUM, MEAN, PRODUCT, MAXIMUM, MINIMUM, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP } Reduction;

static bool read_reduced_axes(QcCall *call, bool reduced[QC_MAX_RANK]) {
    QcList axes;
    if (!qc_list_of_input(call, 1, &axes) || !qc_check_axes(call, &axes, call->in[0].shape.rank))
        return false;
    if (axes.count == 0 && qc_node_int(call->node, "noop_with_empty_axes", 0) == 0)
        axes = qc_list_of_all_axes(call->in[0].shape.rank);
    for (int i = 0; i < axes.count; i++)
        reduced[axes.at[i]] = true;
    return true;
}

static bool keeps_dims(const QcCall *call) {
    return qc_node_int(call->node, "keepdims", 1) != 0;
}

static QcShape reduced_shape(const QcCall *call, const bool *reduced) {
    QcShape input = call->in[0].shape, shape = {0};
    for (int axis = 0; axis < input.rank; axis++)
        if (!reduced[axis] || keeps_dims(call))
            shape.dims[shape.rank++] = reduced[axis] ? 1 : input.dims[axis];
    return shape;
}

static bool infer_reduce(QcCall *call) {
    bool reduced[QC_MAX_RANK] = {false};
    if (qc_is_pending(call, 1)) {
        call->out[0].shape = qc_shape_unknown(keeps_dims(call) ? call->in[0].shape.rank : QC_UNKNOWN);
        return true;
    }
    if (!read_reduced_axes(call, reduced))
        return false;
    call->out[0].shape = reduced_shape(call, reduced);
    return true;
}

#define FOLD(expression)                                                                                     \
    for (size_t i = 0; i < count; i++) {                                                                     \
        double x = values[i];                                                                                \
        total = (expression);                                                                                \
    }                                                                                                        \
    return total

static double fold_chunk(Reduction reduction, const double *values, size_t count, double total,
                         double shift) {
    switch (reduction) {
    case PRODUCT:
        FOLD(total * x);
    case MAXIMUM:
        FOLD(qc_max(total, x));
    case MINIMUM:
        FOLD(qc_min(total, x));
    case L1:
        FOLD(total + fabs(x));
    case L2:
    case SUM_SQUARE:
        FOLD(total + x * x);
    case LOG_SUM_EXP:
        FOLD(total + qc_exp(x - shift));
    default:
        return total + qc_sum(values, count);
    }
}

static double neutral_of(Reduction reduction) {
    return reduction == MAXIMUM ? -INFINITY : reduction == MINIMUM ? INFINITY : reduction == PRODUCT;
}

static double reduce_reals(Reduction reduction, const QcView *view, size_t first, size_t length) {
    double shift = reduction == LOG_SUM_EXP ? reduce_reals(MAXIMUM, view, first, length) : 0;
    if (!isfinite(shift))
        return shift;
    double total = neutral_of(reduction), values[QC_CHUNK];
    for (size_t done = 0; done < length; done += QC_CHUNK) {
        size_t count = MIN((size_t)QC_CHUNK, length - done);
        qc_view_read(view, first + done, count, values);
        total = fold_chunk(reduction, values, count, total, shift);
    }
    if (reduction == LOG_SUM || reduction == LOG_SUM_EXP)
        return shift + log(total);
    return reduction == MEAN ? total / (double)length : reduction == L2 ? sqrt(total) : total;
}

static int64_t fold_int(Reduction reduction, int64_t total, int64_t x, bool is_unsigned) {
    uint64_t sum = total, term = x;
    if (reduction == MAXIMUM || reduction == MINIMUM)
        return (is_unsigned ? term > sum : x > total) == (reduction == MAXIMUM) ? x : total;
    if (reduction == PRODUCT)
        return (int64_t)(sum * term);
    if (reduction == L1 && x < 0 && !is_unsigned)
        term = -term;
    return (int64_t)(sum + (reduction == SUM_SQUARE ? term * term : term));
}

static int64_t reduce_ints(Reduction reduction, const QcView *view, size_t first, size_t length) {
    bool is_unsigned = view->tensor->dtype == QC_U64;
    int64_t total = reduction == PRODUCT, values[QC_CHUNK];
    if (reduction == MAXIMUM || reduction == MINIMUM)
        qc_view_read_ints(view, first, 1, &total);
    for (size_t done = 0; done < length; done += QC_CHUNK) {
        size_t count = MIN((size_t)QC_CHUNK, length - done);
        qc_view_read_ints(view, first + done, count, values);
        for (size_t i = 0; i < count; i++)
            total = fold_int(reduction, total, values[i], is_unsigned);
    }
    if (reduction != MEAN)
        return total;
    return is_unsigned ? (int64_t)((uint64_t)total / length) : total / (int64_t)length;
}

/* The tensor with its reduced axes last, so that each result's terms follow one another. */
static QcView reduced_last(const QcTensor *tensor, const bool *reduced) {
    QcView view = {tensor};
    for (int pass = 0; pass < 2; pass++)
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            if (reduced[axis] == pass)
                qc_view_add_axis(&view, tensor->shape.dims[axis], qc_stride_of(tensor->shape, axis));
    return view;
}

static bool run_reduce(QcCall *call) {
    Reduction reduction = *(const Reduction *)call->op->detail;
    QcTensor *y = call->y[0];
    bool reduced[QC_MAX_RANK] = {false};
    if (!read_reduced_axes(call, reduced))
        return false;
    QcView view = reduced_last(call->x[0], reduced);
    size_t length = call->x[0]->count / y->count;
    bool whole = !qc_dtype_is_float(y->dtype) && length > 0 && reduction != L2 && reduction != LOG_SUM &&
                 reduction != LOG_SUM_EXP;
#pragma omp parallel for if (call->x[0]->count > QC_PARALLEL_ELEMENTS)
    for (size_t i = 0; i < y->count; i++) {
        if (whole) {
            qc_write_ints(y, i, 1, &(int64_t){reduce_ints(reduction, &view, i * length, length)});
        } else {
            double total = reduce_reals(reduction, &view, i * length, length);
            qc_tensor_set(y, i, y->dtype == QC_BOOL ? total > 0 : total);
        }
    }
    return true;
}

/* A number that orders elements exactly, whatever their dtype. NaN is the largest. */
static int64_t rank_of(const QcTensor *tensor, size_t index) {
    if (!qc_dtype_is_float(tensor->dtype))
        return qc_tensor_get_int(tensor, index) ^ (tensor->dtype == QC_U64 ? INT64_MIN : 0);
    double value = qc_tensor_get(tensor, index), magnitude = fabs(value);
    int64_t bits = 0;
    memcpy(&bits, &magnitude, sizeof bits);
    return isnan(value) ? INT64_MAX : value < 0 ? -bits : bits;
}

static size_t lane_start(QcLanes lanes, size_t lane) {
    return lane / lanes.inner * lanes.length * lanes.inner + lane % lanes.inner;
}

static bool infer_arg(QcCall *call) {
    bool reduced[QC_MAX_RANK] = {false};
    int axis = 0;
    if (!qc_check_axis(call, qc_node_int(call->node, "axis", 0), call->in[0].shape.rank, &axis))
        return false;
    reduced[axis] = true;
    call->out[0].shape = reduced_shape(call, reduced);
    return call->in[0].shape.dims[axis] != 0 || qc_reject(call, "axis %d is empty", axis);
}

static bool run_arg(QcCall *call) {
    const QcTensor *x = call->x[0];
    QcLanes lanes = qc_lanes_of(x->shape, qc_axis_of(call, 0));
    bool last = qc_node_int(call->node, "select_last_index", 0) != 0,
         least = qc_node_is(call->node, "ArgMin");
#pragma omp parallel for if (x->count > QC_PARALLEL_ELEMENTS)
    for (size_t lane = 0; lane < call->y[0]->count; lane++) {
        size_t start = lane_start(lanes, lane);
        int64_t best = INT64_MIN, *chosen = (int64_t *)call->y[0]->data + lane;
        for (size_t i = 0; i < lanes.length; i++) {
            int64_t rank = rank_of(x, start + i * lanes.inner);
            bool is_nan = rank == INT64_MAX && qc_dtype_is_float(x->dtype); /* wins both ways, as in numpy */
            rank = least && !is_nan ? ~rank : rank;
            if (i == 0 || rank > best || (last && rank == best)) {
                best = rank;
                *chosen = (int64_t)i;
            }
        }
    }
    return true;
}

static bool infer_top_k(QcCall *call) {
    QcShape shape = call->in[0].shape;
    int axis = 0;
    if (!qc_check_axis(call, qc_node_int(call->node, "axis", -1), shape.rank, &axis) ||
        !qc_check_count(call, 1, 1))
        return false;
    int64_t k = call->x[1] ? qc_tensor_get_int(call->x[1], 0) : QC_UNKNOWN;
    if (call->x[1] && (k < 0 || (shape.dims[axis] >= 0 && k > shape.dims[axis])))
        return qc_reject(call, "k = %" PRId64 " is out of range for axis %d of %s", k, axis,
                         qc_dims_text(shape).text);
    shape.dims[axis] = k;
    call->out[0].shape = call->out[1].shape = shape;
    return true;
}

typedef struct {
    int64_t rank, index;
} Entry;

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return a->rank != b->rank ? (a->rank > b->rank ? 1 : -1) : (a->index > b->index) - (a->index < b->index);
}

static bool run_top_k(QcCall *call) {
    const QcTensor *x = call->x[0];
    int axis = qc_axis_of(call, -1);
    QcLanes in = qc_lanes_of(x->shape, axis), out = qc_lanes_of(call->y[0]->shape, axis);
    int64_t flip = qc_node_int(call->node, "largest", 1) ? -1 : 0;
    g_autofree Entry *entries = g_new(Entry, in.length);
    for (size_t lane = 0; lane < in.outer * in.inner; lane++) {
        size_t from = lane_start(in, lane), to = lane_start(out, lane);
        for (size_t i = 0; i < in.length; i++)
            entries[i] = (Entry){rank_of(x, from + i * in.inner) ^ flip, (int64_t)i};
        qsort(entries, in.length, sizeof *entries, compare_entries);
        for (size_t i = 0; i < out.length; i++, to += out.inner) {
            memcpy(qc_element(call->y[0], to), qc_element(x, from + entries[i].index * in.inner),
                   qc_dtype_size(x->dtype));
            if (call->y[1])
                ((int64_t *)call->y[1]->data)[to] = entries[i].index;
        }
    }
    return true;
}

static bool infer_cumulative_sum(QcCall *call) {
    return qc_check_count(call, 1, 1) && qc_infer_same(call);
}

static bool run_cumulative_sum(QcCall *call) {
    const QcTensor *x = call->x[0];
    int axis = 0;
    if (!qc_check_axis(call, qc_tensor_get_int(call->x[1], 0), x->shape.rank, &axis))
        return false;
    QcLanes lanes = qc_lanes_of(x->shape, axis);
    bool exclusive = qc_node_int(call->node, "exclusive", 0), reverse = qc_node_int(call->node, "reverse", 0);
    for (size_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
        double real = 0;
        uint64_t whole = 0;
        for (size_t i = 0; i < lanes.length; i++) {
            size_t at = lane_start(lanes, lane) + (reverse ? lanes.length - 1 - i : i) * lanes.inner;
            if (qc_dtype_is_float(x->dtype)) {
                qc_tensor_set(call->y[0], at, exclusive ? real : real + qc_tensor_get(x, at));
                real += qc_tensor_get(x, at);
            } else {
                uint64_t term = qc_tensor_get_int(x, at);
                qc_write_ints(call->y[0], at, 1, &(int64_t){(int64_t)(exclusive ? whole : whole + term)});
                whole += term;
            }
        }
    }
    return true;
}

#define REDUCE(reduction, traits)                                                                            \
    "T", infer_reduce, run_reduce, (&(const Reduction){reduction}), QC_OP_SETTINGS | (traits),               \
        "keepdims:i noop_with_empty_axes:i"

const QcOperator QC_REDUCTION_OPERATORS[] = {
    {"ArgMax", "N", "i", infer_arg, run_arg, .attributes = "axis:i keepdims:i select_last_index:i"},
    {"ArgMin", "N", "i", infer_arg, run_arg, .attributes = "axis:i keepdims:i select_last_index:i"},
    {"CumSum", "Ni", "T", infer_cumulative_sum, run_cumulative_sum, .attributes = "exclusive:i reverse:i"},
    {"ReduceL1", "N|i", REDUCE(L1, 0)},
    {"ReduceL2", "N|i", REDUCE(L2, 0)},
    {"ReduceLogSum", "N|i", REDUCE(LOG_SUM, 0)},
    {"ReduceLogSumExp", "N|i", REDUCE(LOG_SUM_EXP, 0)},
    {"ReduceMax", "A|i", REDUCE(MAXIMUM, 0)},
    {"ReduceMean", "N|i", REDUCE(MEAN, QC_OP_BLEND)},
    {"ReduceMin", "A|i", REDUCE(MINIMUM, 0)},
    {"ReduceProd", "N|i", REDUCE(PRODUCT, 0)},
    {"ReduceSum", "N|i", REDUCE(SUM, 0)},
    {"ReduceSumSquare", "N|i", REDUCE(SUM_SQUARE, 0)},
    {"TopK", "Ni", "Ti", infer_top_k, run_top_k, .attributes = "axis:i largest:i sorted:i"},
    {NULL},
};
