/* Steps that only move elements. */
#include "harness/tools/hunt/steps.h"

int qc_put_transpose(QcSketch *s, int x, QcShape order) {
    bool reverses = true;
    for (int i = 0; i < order.rank; i++)
        reverses &= order.dims[i] == order.rank - 1 - i;
    return order.rank == 0 || (reverses && qc_odds(s, 30))
               ? qc_put(s, QC_IDS(x), "Transpose")
               : qc_put(s, QC_IDS(x), "Transpose perm=%s", qc_list_text(order).text);
}

int qc_put_reshape(QcSketch *s, int x, QcShape shape) {
    QcShape old = qc_shape_of(s, x);
    for (int i = 0; i < MIN(shape.rank, old.rank); i++)
        if (shape.dims[i] == old.dims[i] && qc_odds(s, 25))
            shape.dims[i] = 0;
    if (shape.rank > 0 && qc_odds(s, 35))
        shape.dims[qc_roll(s, 0, shape.rank - 1)] = -1;
    return qc_put(s, QC_IDS(x, qc_put_ints(s, shape)), "Reshape");
}

int qc_put_slice(QcSketch *s, int x, QcShape starts, QcShape ends, QcShape axes, QcShape steps) {
    int from = qc_put_ints(s, starts), to = qc_put_ints(s, ends), along = qc_put_ints(s, axes);
    bool plain = qc_shape_equal(steps, qc_shape_filled(steps.rank, 1)) && qc_odds(s, 50);
    return qc_put(s, QC_IDS(x, from, to, along, plain ? QC_NONE : qc_put_ints(s, steps)), "Slice");
}

int qc_put_other(QcSketch *s, QcShape shape) {
    for (int id = 0; id < s->graph->n_values; id++)
        if (s->values->at[id]->dtype == QC_F32 && qc_shape_equal(qc_shape_of(s, id), shape) && qc_odds(s, 20))
            return id;
    return qc_odds(s, 50) ? qc_put_input(s, shape) : qc_put_weight(s, shape);
}

int qc_step_transpose(QcSketch *s, int x) {
    return qc_put_transpose(s, x, qc_any_order(s, qc_shape_of(s, x).rank));
}

/* Shuffles the sizes, or joins two neighbours, or adds an axis of 1. */
int qc_step_reshape(QcSketch *s, int x) {
    QcShape old = qc_shape_of(s, x), shape = {0};
    if (qc_odds(s, 35))
        return qc_put_reshape(s, x, qc_shape_permuted(old, qc_any_order(s, old.rank)));
    int joined = qc_roll(s, 0, old.rank), added = qc_roll(s, -old.rank, old.rank);
    for (int i = 0; i < old.rank; i++) {
        if (i == added)
            shape.dims[shape.rank++] = 1;
        if (i == joined && i > 0)
            shape.dims[shape.rank - 1] *= old.dims[i];
        else
            shape.dims[shape.rank++] = old.dims[i];
    }
    return qc_put_reshape(s, x, shape);
}

static int flatten(QcSketch *s, int x) {
    return qc_put(s, QC_IDS(x), "Flatten axis=%d", qc_any_axis(s, qc_shape_of(s, x).rank));
}

static int unsqueeze(QcSketch *s, int x) {
    int count = qc_roll(s, 1, 2), rank = MIN(qc_shape_of(s, x).rank + count, QC_MAX_RANK);
    QcShape axes = qc_any_order(s, rank);
    axes.rank = count;
    axes.dims[0] -= qc_odds(s, 40) ? rank : 0;
    return qc_put(s, QC_IDS(x, qc_put_ints(s, axes)), "Unsqueeze");
}

static int squeeze(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), axes = {0};
    for (int i = 0; i < shape.rank; i++)
        if (shape.dims[i] == 1 && (axes.rank == 0 || qc_odds(s, 50)))
            axes.dims[axes.rank++] = qc_odds(s, 40) ? i - shape.rank : i;
    if (axes.rank == 0)
        return unsqueeze(s, x);
    return qc_put(s, QC_IDS(x, qc_odds(s, 20) ? QC_NONE : qc_put_ints(s, axes)), "Squeeze");
}

static int slice(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), axes = qc_any_order(s, shape.rank);
    axes.rank = qc_roll(s, 1, MIN(shape.rank, 2));
    QcShape starts = axes, ends = axes, steps = axes;
    for (int i = 0; i < axes.rank; i++) {
        int64_t size = shape.dims[axes.dims[i]];
        steps.dims[i] = (int64_t)qc_pick(s, "1|1|1|2|-1|-2");
        bool forward = steps.dims[i] > 0;
        starts.dims[i] = qc_odds(s, 50) ? (forward ? 0 : -1) : qc_roll(s, -size, size - 1);
        ends.dims[i] = qc_odds(s, 60) ? (forward ? INT64_MAX : INT64_MIN) : qc_roll(s, -size, size);
        axes.dims[i] -= qc_odds(s, 30) ? shape.rank : 0;
    }
    return qc_put_slice(s, x, starts, ends, axes, steps);
}

int qc_step_pad(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x);
    const char *mode = qc_odds(s, 70) ? "|constant" : "reflect|edge|wrap";
    bool fills = *mode == '|', crops = fills && qc_odds(s, 10);
    int first = shape.rank > 2 && qc_odds(s, 85) ? 2 : 0;
    bool names_axes = first > 0 && qc_odds(s, 15);
    QcShape axes = {0};
    for (int i = names_axes ? first : 0; i < shape.rank; i++)
        axes.dims[axes.rank++] = i;
    QcTensor *pads = qc_tensor_zeros(QC_I64, QC_SHAPE(2 * axes.rank));
    for (size_t i = 0; i < pads->count; i++) {
        int64_t axis = axes.dims[i < (size_t)axes.rank ? i : i - (size_t)axes.rank];
        if (axis >= first)
            qc_tensor_set(pads, i,
                          qc_roll(s, -(crops && shape.dims[axis] > 2), MIN(shape.dims[axis] - 1, 2)));
    }
    int amounts = qc_put_tensor(s, pads);
    int value = fills && qc_odds(s, 50) ? qc_put_number(s, qc_pick(s, "0|0|1.5|-2")) : QC_NONE;
    return qc_put(s, QC_IDS(x, amounts, value, names_axes ? qc_put_ints(s, axes) : QC_NONE), "Pad mode=%s",
                  mode);
}

static int concat(QcSketch *s, int x) {
    int axis = qc_any_axis(s, qc_shape_of(s, x).rank);
    int other = qc_odds(s, 40) ? qc_step_activation(s, x) : qc_put_other(s, qc_shape_of(s, x));
    return qc_put(s, (int[]){x, other, x}, qc_roll(s, 1, 3), "Concat axis=%d", axis);
}

static int split(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x);
    int axis = qc_roll(s, 0, shape.rank - 1), first = qc_roll(s, 1, shape.dims[axis] - 1);
    int sizes = qc_odds(s, 60) ? qc_put_ints(s, QC_SHAPE(first, shape.dims[axis] - first)) : QC_NONE;
    g_autofree char *text = g_strdup_printf("Split axis=%d|%d num_outputs=%s", axis, axis - shape.rank,
                                            sizes == QC_NONE ? "2" : "");
    int parts = qc_put_many(s, 2, QC_IDS(x, sizes), text);
    if (qc_odds(s, 50))
        return parts + qc_roll(s, 0, 1);
    int lead = qc_roll(s, 0, 1);
    axis = qc_slip(s) ? qc_any_axis(s, shape.rank) : axis;
    return qc_put(s, QC_IDS(parts + lead, parts + 1 - lead), "Concat axis=%d", axis);
}

static int gather(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x), count = qc_any_shape(s, (int)qc_pick(s, "0|0|1|1|2"));
    int axis = qc_roll(s, 0, shape.rank - 1);
    double size = (double)shape.dims[axis];
    int indices = qc_put_uniform(s, QC_I64, count, -size, size - 1);
    return qc_put(s, QC_IDS(x, indices), "Gather axis=%d|%d", axis, axis - shape.rank);
}

static int tile(QcSketch *s, int x) {
    return qc_put(s, QC_IDS(x, qc_put_uniform(s, QC_I64, QC_SHAPE(qc_shape_of(s, x).rank), 1, 2)), "Tile");
}

static int expand(QcSketch *s, int x) {
    return qc_put(s, QC_IDS(x, qc_put_ints(s, qc_any_broadcast(s, x))), "Expand");
}

static int blocks(QcSketch *s, int x) {
    QcShape shape = qc_shape_of(s, x);
    if (shape.rank == 4 && shape.dims[1] % 4 == 0)
        return qc_put(s, QC_IDS(x), "DepthToSpace blocksize=2 mode=|DCR|CRD");
    if (shape.rank == 4 && shape.dims[2] % 2 == 0 && shape.dims[3] % 2 == 0)
        return qc_put(s, QC_IDS(x), "SpaceToDepth blocksize=2");
    return qc_put(s, QC_IDS(x), "Identity|Dropout");
}

int qc_step_move(QcSketch *s, int x) {
    static int (*const MOVES[])(QcSketch *, int) = {
        qc_step_transpose,
        qc_step_reshape,
        flatten,
        unsqueeze,
        squeeze,
        slice,
        qc_step_pad,
        concat,
        split,
        gather,
        tile,
        expand,
        blocks,
    };
    if (qc_shape_of(s, x).rank == 0)
        return unsqueeze(s, x);
    return MOVES[qc_roll(s, 0, G_N_ELEMENTS(MOVES) - 1)](s, x);
}
