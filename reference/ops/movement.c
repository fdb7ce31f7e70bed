/* Operators that move elements by a regular pattern, whatever their dtype. */
#include "reference/ops/view.h"

static bool read_permutation(QcCall *call, QcList *order) {
    int rank = call->in[0].shape.rank;
    if (!qc_list_of_attribute(call, "perm", order))
        return false;
    if (order->count == 0)
        for (; order->count < rank; order->count++)
            order->at[order->count] = rank - 1 - order->count;
    if (order->count != rank)
        return qc_reject(call, "perm has %d axes, and the input has %d", order->count, rank);
    return qc_check_axes(call, order, rank);
}

static bool infer_transpose(QcCall *call) {
    QcList order;
    if (!read_permutation(call, &order))
        return false;
    call->out[0].shape.rank = order.count;
    for (int axis = 0; axis < order.count; axis++)
        call->out[0].shape.dims[axis] = call->in[0].shape.dims[order.at[axis]];
    return true;
}

static bool permute(QcCall *call, QcShape shape, const int64_t *order) {
    QcView view = {call->x[0]};
    for (int axis = 0; axis < shape.rank; axis++)
        qc_view_add_axis(&view, shape.dims[order[axis]], qc_stride_of(shape, (int)order[axis]));
    qc_view_copy(&view, call->y[0]);
    return true;
}

static bool run_transpose(QcCall *call) {
    QcList order;
    return read_permutation(call, &order) && permute(call, call->x[0]->shape, order.at);
}

static bool infer_blocks(QcCall *call) {
    int64_t size = qc_node_int(call->node, "blocksize", 0);
    QcShape shape = call->in[0].shape;
    if (!qc_check_rank(call, 0, 4, 4))
        return false;
    if (size < 1 || size > 1024)
        return qc_reject(call, "blocksize must lie between 1 and 1024");
    for (int axis = 1; axis < 4; axis++) {
        int64_t factor = axis == 1 ? size * size : size, dim = shape.dims[axis];
        bool shrinks = (axis == 1) == qc_node_is(call->node, "DepthToSpace");
        if (shrinks && dim >= 0 && dim % factor != 0)
            return qc_reject(call, "blocksize = %" PRId64 " does not divide the shape %s", size,
                             qc_dims_text(call->in[0].shape).text);
        shape.dims[axis] = dim < 0 ? QC_UNKNOWN : shrinks ? dim / factor : dim * factor;
    }
    call->out[0].shape = shape;
    return true;
}

static bool run_depth_to_space(QcCall *call) {
    const int64_t *in = call->x[0]->shape.dims;
    int64_t size = qc_node_int(call->node, "blocksize", 0), channels = call->y[0]->shape.dims[1];
    int channels_first = 0;
    if (!qc_check_choice(call, "mode", (const char *const[]){"DCR", "CRD", NULL}, &channels_first))
        return false;
    if (channels_first)
        return permute(call, QC_SHAPE(in[0], channels, size, size, in[2], in[3]),
                       (int64_t[]){0, 1, 4, 2, 5, 3});
    return permute(call, QC_SHAPE(in[0], size, size, channels, in[2], in[3]), (int64_t[]){0, 3, 4, 1, 5, 2});
}

static bool run_space_to_depth(QcCall *call) {
    const int64_t *in = call->x[0]->shape.dims;
    int64_t size = qc_node_int(call->node, "blocksize", 0);
    return permute(call, QC_SHAPE(in[0], in[1], in[2] / size, size, in[3] / size, size),
                   (int64_t[]){0, 3, 5, 1, 2, 4});
}

static bool infer_concat(QcCall *call) {
    QcShape shape = call->in[0].shape;
    int along = 0;
    if (!qc_node_attribute(call->node, "axis"))
        return qc_reject(call, "the attribute axis is missing");
    if (!qc_check_axis(call, qc_node_int(call->node, "axis", 0), shape.rank, &along))
        return false;
    for (int i = 1; i < call->node->n_inputs; i++) {
        QcShape part = call->in[i].shape;
        bool fits = part.rank == shape.rank;
        for (int axis = 0; fits && axis < shape.rank; axis++) {
            int64_t *dim = &shape.dims[axis], other = part.dims[axis];
            fits = axis == along || !qc_dims_differ(*dim, other);
            if (axis == along)
                *dim = *dim < 0 || other < 0 ? QC_UNKNOWN : MIN(*dim + other, 2 * QC_MAX_ELEMENTS);
            else if (other >= 0)
                *dim = other;
        }
        if (!fits)
            return qc_reject(call, "the shapes %s and %s cannot be joined along axis %d",
                             qc_dims_text(call->in[0].shape).text, qc_dims_text(part).text, along);
    }
    call->out[0].shape = shape;
    return true;
}

/* Copies between a tensor and its consecutive parts along an axis. */
static bool copy_parts(const QcTensor *whole, QcTensor *const *parts, int n_parts, int axis, bool join) {
    size_t rows = qc_shape_product(whole->shape, 0, axis), pitch = qc_tensor_bytes(whole) / rows;
#pragma omp parallel for if (whole->count > QC_PARALLEL_ELEMENTS && rows > 1)
    for (size_t row = 0; row < rows; row++) {
        char *in_whole = (char *)whole->data + row * pitch;
        for (int i = 0; i < n_parts; i++) {
            size_t length = qc_tensor_bytes(parts[i]) / rows;
            char *in_part = (char *)parts[i]->data + row * length;
            memcpy(join ? in_whole : in_part, join ? in_part : in_whole, length);
            in_whole += length;
        }
    }
    return true;
}

static bool run_concat(QcCall *call) {
    return copy_parts(call->y[0], call->x, call->node->n_inputs, qc_axis_of(call, 0), true);
}

static bool infer_split(QcCall *call) {
    int axis = 0, parts = call->node->n_outputs;
    if (!qc_check_axis(call, qc_node_int(call->node, "axis", 0), call->in[0].shape.rank, &axis) ||
        !qc_check_count(call, 1, parts))
        return false;
    int64_t total = call->in[0].shape.dims[axis], sum = 0;
    bool known = qc_has_input(call, 1) ? call->x[1] != NULL : total >= 0, fits = true;
    for (int i = 0; i < parts; i++) {
        int64_t size = QC_UNKNOWN;
        if (known) {
            size =
                call->x[1] ? qc_tensor_get_int(call->x[1], i) : MIN((total + parts - 1) / parts, total - sum);
            fits &= size >= 0 && !__builtin_add_overflow(sum, size, &sum);
        }
        call->out[i].shape = call->in[0].shape;
        call->out[i].shape.dims[axis] = size;
    }
    if (known && (!fits || qc_dims_differ(sum, total)))
        return qc_reject(call, "the sizes do not add up to axis %d of %s", axis,
                         qc_dims_text(call->in[0].shape).text);
    return true;
}

static bool run_split(QcCall *call) {
    return copy_parts(call->x[0], call->y, call->node->n_outputs, qc_axis_of(call, 0), false);
}

typedef struct {
    QcShape shape;
    int64_t starts[QC_MAX_RANK], steps[QC_MAX_RANK];
} Slice;

static void slice_axis(Slice *slice, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t dim = slice->shape.dims[axis];
    if (dim < 0) {
        bool whole = start == 0 && end >= INT32_MAX && step == 1;
        slice->shape.dims[axis] = whole ? dim : QC_UNKNOWN;
        return;
    }
    step = CLAMP(step, -dim - 1, dim + 1);
    start += start < 0 ? dim : 0;
    end += end < 0 ? dim : 0;
    start = MIN(MAX(start, 0), step > 0 ? dim : dim - 1);
    end = step > 0 ? CLAMP(end, 0, dim) : CLAMP(end, -1, dim - 1);
    slice->shape.dims[axis] = MAX((end - start + step + (step > 0 ? -1 : 1)) / step, 0);
    slice->starts[axis] = start;
    slice->steps[axis] = step;
}

static bool read_slice(QcCall *call, Slice *slice) {
    QcShape input = call->in[0].shape;
    *slice = (Slice){input, {0}, {1, 1, 1, 1, 1, 1, 1, 1}};
    QcList starts, ends, axes, steps;
    if (!qc_list_of_input(call, 1, &starts) || !qc_list_of_input(call, 2, &ends) ||
        !qc_list_of_input(call, 3, &axes) || !qc_list_of_input(call, 4, &steps))
        return false;
    if (!call->x[3] && (qc_has_input(call, 3) || !call->x[1])) {
        slice->shape = qc_shape_unknown(input.rank);
        return true;
    }
    if (!call->x[3])
        axes = qc_list_of_all_axes(starts.count);
    if (!qc_check_axes(call, &axes, input.rank) || !qc_check_count(call, 1, axes.count) ||
        !qc_check_count(call, 2, axes.count) || !qc_check_count(call, 4, axes.count))
        return false;
    for (int i = 0; i < axes.count; i++) {
        if (call->x[4] && steps.at[i] == 0)
            return qc_reject(call, "a step is 0");
        if (call->x[1] && call->x[2] && !qc_is_pending(call, 4))
            slice_axis(slice, (int)axes.at[i], starts.at[i], ends.at[i], call->x[4] ? steps.at[i] : 1);
        else
            slice->shape.dims[axes.at[i]] = QC_UNKNOWN;
    }
    return true;
}

static bool infer_slice(QcCall *call) {
    Slice slice;
    bool valid = read_slice(call, &slice);
    call->out[0].shape = slice.shape;
    return valid;
}

static bool run_slice(QcCall *call) {
    Slice slice;
    if (!read_slice(call, &slice))
        return false;
    QcView view = {call->x[0]};
    for (int axis = 0; axis < slice.shape.rank; axis++) {
        int64_t stride = qc_stride_of(call->x[0]->shape, axis);
        view.offset += slice.starts[axis] * stride;
        qc_view_add_axis(&view, slice.shape.dims[axis], slice.steps[axis] * stride);
    }
    qc_view_copy(&view, call->y[0]);
    return true;
}

static bool infer_expand(QcCall *call) {
    QcShape target;
    return qc_shape_of_input(call, 1, &target) &&
           (target.rank < 0 || qc_check_broadcast(call, call->in[0].shape, target, &call->out[0].shape));
}

static bool run_expand(QcCall *call) {
    QcView view = qc_view_broadcast(call->x[0], call->y[0]->shape);
    qc_view_copy(&view, call->y[0]);
    return true;
}

static bool infer_tile(QcCall *call) {
    QcShape input = call->in[0].shape, repeats;
    if (!qc_check_count(call, 1, input.rank) || !qc_shape_of_input(call, 1, &repeats))
        return false;
    call->out[0].shape = qc_shape_unknown(input.rank);
    for (int axis = 0; axis < repeats.rank; axis++) {
        QcShape pair = QC_SHAPE(repeats.dims[axis], input.dims[axis]);
        if (!qc_check_size(pair, call->error))
            return false;
        call->out[0].shape.dims[axis] = qc_dims_product(pair, 0, 2);
    }
    return true;
}

static bool run_tile(QcCall *call) {
    QcShape input = call->x[0]->shape;
    QcView view = {call->x[0]};
    for (int axis = 0; axis < input.rank; axis++) {
        qc_view_add_axis(&view, qc_tensor_get_int(call->x[1], axis), 0);
        qc_view_add_axis(&view, input.dims[axis], qc_stride_of(input, axis));
    }
    qc_view_copy(&view, call->y[0]);
    return true;
}

typedef enum { CONSTANT, REFLECT, EDGE, WRAP } PadMode;

typedef struct {
    int mode;
    int64_t before[QC_MAX_RANK], after[QC_MAX_RANK];
} Pads;

static bool read_pads(QcCall *call, Pads *pads) {
    static const char *const MODES[] = {"constant", "reflect", "edge", "wrap", NULL};
    int rank = call->in[0].shape.rank;
    QcList amounts, axes = qc_list_of_all_axes(rank);
    *pads = (Pads){0};
    if (!qc_check_choice(call, "mode", MODES, &pads->mode) ||
        (call->x[3] && !qc_list_of_input(call, 3, &axes)) || !qc_check_axes(call, &axes, rank) ||
        !qc_check_count(call, 1, 2 * axes.count) || !qc_list_of_input(call, 1, &amounts))
        return false;
    for (int i = 0; i < axes.count; i++) {
        pads->before[axes.at[i]] = CLAMP(amounts.at[i], -2 * QC_MAX_ELEMENTS, 2 * QC_MAX_ELEMENTS);
        pads->after[axes.at[i]] =
            CLAMP(amounts.at[axes.count + i], -2 * QC_MAX_ELEMENTS, 2 * QC_MAX_ELEMENTS);
    }
    return true;
}

/* Negative pads crop first; the modes then repeat what is left. */
static int64_t kept_of(const Pads *pads, int axis, int64_t dim) {
    return dim + MIN(pads->before[axis], 0) + MIN(pads->after[axis], 0);
}

static bool infer_pad(QcCall *call) {
    QcShape input = call->in[0].shape;
    Pads pads;
    call->out[0].shape = qc_shape_unknown(input.rank);
    if (qc_is_pending(call, 1) || qc_is_pending(call, 3))
        return true;
    if (!read_pads(call, &pads))
        return false;
    for (int axis = 0; axis < input.rank; axis++) {
        int64_t dim = input.dims[axis], growth = pads.before[axis] + pads.after[axis];
        bool repeats_nothing = pads.mode != CONSTANT && kept_of(&pads, axis, dim) <= 0 && dim + growth > 0;
        if (dim >= 0 && (dim + growth < 0 || repeats_nothing))
            return qc_reject(call, "the pads leave nothing of axis %d of %s", axis, qc_dims_text(input).text);
        call->out[0].shape.dims[axis] = dim >= 0 || growth == 0 ? dim + growth : QC_UNKNOWN;
    }
    return true;
}

static int64_t padded_source(PadMode mode, int64_t index, int64_t size) {
    if (index >= 0 && index < size)
        return index;
    if (mode == CONSTANT)
        return QC_NONE;
    if (mode == EDGE || size == 1)
        return index < 0 ? 0 : size - 1;
    int64_t period = mode == WRAP ? size : 2 * size - 2, place = (index % period + period) % period;
    return place < size ? place : period - place;
}

static bool run_pad(QcCall *call) {
    QcShape shape = call->y[0]->shape;
    Pads pads;
    if (!read_pads(call, &pads))
        return false;
    int64_t *sources[QC_MAX_RANK] = {NULL};
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t before = pads.before[axis], kept = kept_of(&pads, axis, call->x[0]->shape.dims[axis]);
        sources[axis] = g_new(int64_t, shape.dims[axis]);
        for (int64_t i = 0; i < shape.dims[axis]; i++) {
            int64_t source = padded_source(pads.mode, i - MAX(before, 0), kept);
            sources[axis][i] = source == QC_NONE ? QC_NONE : source + MAX(-before, 0);
        }
    }
    const uint64_t zero = 0;
    qc_remap(call->x[0], sources, call->x[2] && call->x[2]->count ? call->x[2]->data : &zero, call->y[0]);
    for (int axis = 0; axis < shape.rank; axis++)
        g_free(sources[axis]);
    return true;
}

static bool infer_trilu(QcCall *call) {
    return qc_check_rank(call, 0, 2, QC_MAX_RANK) && qc_check_count(call, 1, 1) && qc_infer_same(call);
}

static bool run_trilu(QcCall *call) {
    QcTensor *y = call->y[0];
    int64_t height = y->shape.dims[y->shape.rank - 2], width = y->shape.dims[y->shape.rank - 1];
    int64_t diagonal = call->x[1] ? CLAMP(qc_tensor_get_int(call->x[1], 0), -height, width) : 0;
    bool upper = qc_node_int(call->node, "upper", 1) != 0;
    memset(y->data, 0, qc_tensor_bytes(y));
    for (int64_t row = 0; row < (int64_t)y->count / width; row++) {
        int64_t edge = CLAMP(row % height + diagonal + !upper, 0, width);
        int64_t first = row * width + (upper ? edge : 0), count = upper ? width - edge : edge;
        memcpy(qc_element(y, first), qc_element(call->x[0], first), count * qc_dtype_size(y->dtype));
    }
    return true;
}

const QcOperator QC_MOVEMENT_OPERATORS[] = {
    {"Concat", "A*", "T", infer_concat, run_concat, .traits = QC_OP_ORDERED | QC_OP_JOIN | QC_OP_PICK,
     .attributes = "axis:i"},
    {"DepthToSpace", "A", "T", infer_blocks, run_depth_to_space, .attributes = "blocksize:i mode:s"},
    {"Expand", "Ai", "T", infer_expand, run_expand, .traits = QC_OP_PICK | QC_OP_SETTINGS},
    {"Pad", "Ai|Ai", "T", infer_pad, run_pad, .traits = QC_OP_PAD | QC_OP_SETTINGS, .attributes = "mode:s"},
    {"Slice", "Aii|ii", "T", infer_slice, run_slice, .traits = QC_OP_PICK | QC_OP_SETTINGS},
    {"SpaceToDepth", "A", "T", infer_blocks, run_space_to_depth, .attributes = "blocksize:i"},
    {"Split", "A|i", "T*", infer_split, run_split, .traits = QC_OP_PICK | QC_OP_SETTINGS,
     .attributes = "axis:i num_outputs:i"},
    {"Tile", "Ai", "T", infer_tile, run_tile, .traits = QC_OP_PICK | QC_OP_SETTINGS},
    {"Transpose", "A", "T", infer_transpose, run_transpose, .traits = QC_OP_PERMUTE, .attributes = "perm:I"},
    {"Trilu", "A|i", "T", infer_trilu, run_trilu, .attributes = "upper:i"},
    {NULL},
};
