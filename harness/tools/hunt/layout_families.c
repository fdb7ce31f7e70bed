/* Movements that optimizers cancel, merge or push through their neighbours. */
#include "harness/tools/hunt/families.h"

static int between_transposes(QcSketch *s) {
    int x = qc_put_start(s, qc_odds(s, 50) ? 4 : 2, 4), rank = qc_shape_of(s, x).rank;
    QcShape order = rank == 4 && qc_odds(s, 40) ? QC_SHAPE(0, 3, 1, 2) : qc_any_order(s, rank), back = order;
    for (int i = 0; i < order.rank; i++)
        back.dims[order.dims[i]] = i;
    int y = qc_step_any(s, qc_put_transpose(s, x, order));
    if (qc_odds(s, 30))
        y = qc_step_any(s, y);
    return qc_shape_of(s, y).rank == rank && qc_odds(s, 75) ? qc_put_transpose(s, y, back)
                                                            : qc_step_transpose(s, y);
}

static int moves(QcSketch *s) {
    int y = qc_put_start(s, 1, 4);
    for (int count = qc_roll(s, 2, 4); count > 0; count--)
        y = qc_odds(s, 60)   ? qc_step_move(s, y)
            : qc_odds(s, 50) ? qc_step_reshape(s, y)
                             : qc_step_transpose(s, y);
    return qc_odds(s, 50) ? qc_step_activation(s, y) : y;
}

/* A target shape that is put together from pieces of a shape, which need not be the input's own. */
static int computed_reshape(QcSketch *s) {
    int x = qc_put_start(s, 2, 4), rank = qc_shape_of(s, x).rank;
    int measured = qc_odds(s, 60) ? x : qc_odds(s, 50) ? qc_step_transpose(s, x) : qc_step_activation(s, x);
    int start = qc_odds(s, 25), shape = qc_put(s, QC_IDS(measured), "Shape start=%s", start ? "1" : "");
    int pieces[3], count = qc_roll(s, 2, MIN(rank, 3)),
                   open = qc_odds(s, 70) ? count - 1 : qc_roll(s, 0, count - 1);
    for (int i = 0; i < count; i++) {
        if (i == open) {
            pieces[i] = qc_put_ints(s, QC_SHAPE(-1));
            continue;
        }
        int index = qc_odds(s, 70) ? i : qc_any_axis(s, rank - start);
        int size = qc_put(s, QC_IDS(shape, qc_put_tensor(s, qc_tensor_scalar(QC_I64, index))), "Gather");
        pieces[i] = qc_put(s, QC_IDS(size, qc_put_ints(s, QC_SHAPE(0))), "Unsqueeze");
    }
    return qc_put(s, QC_IDS(x, qc_put(s, pieces, count, "Concat axis=0")), "Reshape allowzero=||1");
}

/* Gathers and slices that cover an axis, as a Split would. */
static int pieces(QcSketch *s) {
    int x = qc_put_start(s, 2, 4), y = x;
    QcShape shape = qc_shape_of(s, x);
    int axis = qc_roll(s, 0, shape.rank - 1), size = (int)MIN(shape.dims[axis], 6), kind = qc_roll(s, 0, 3);
    for (int at = 0; at < size; at++) {
        int index = qc_slip(s) ? qc_roll(s, 0, size - 1) : at, form = kind < 3 ? kind : qc_roll(s, 0, 2);
        if (at > 0)
            qc_graph_mark_output(s->graph, y);
        if (form == 2) {
            int width = qc_roll(s, 1, 2);
            y = qc_put_slice(s, x, QC_SHAPE(index), QC_SHAPE(index + width), QC_SHAPE(axis),
                             QC_SHAPE(qc_slip(s) ? 2 : 1));
            at += width - 1;
        } else {
            index -= qc_odds(s, 20) ? size : 0;
            y = qc_put(s, QC_IDS(x, qc_put_uniform(s, QC_I64, qc_shape_filled(form, 1), index, index)),
                       "Gather axis=%d|%d", axis, axis - shape.rank);
        }
    }
    return y;
}

static int range_gather(QcSketch *s) {
    int x = qc_put_start(s, 2, 4), axis = qc_roll(s, 0, qc_shape_of(s, x).rank - 1);
    int64_t size = qc_shape_of(s, x).dims[axis];
    int length = qc_put(
        s, QC_IDS(qc_put(s, QC_IDS(x), "Shape"), qc_put_tensor(s, qc_tensor_scalar(QC_I64, axis))), "Gather");
    int from = qc_put_uniform(s, QC_I64, QC_SCALAR, (double)-size, (double)size - 1);
    int step = qc_put_uniform(s, QC_I64, QC_SCALAR, 1, 2);
    return qc_put(s, QC_IDS(x, qc_put(s, QC_IDS(from, length, step), "Range")), "Gather axis=%d", axis);
}

static int even_image(QcSketch *s) {
    return s->tip != QC_NONE ? qc_put_start(s, 4, 4)
                             : qc_put_input(s, QC_SHAPE(qc_roll(s, 1, 2), 4, 2 * s->side, 2 * s->side));
}

/* The four phases of an image side by side, which in one order is SpaceToDepth. */
static int phases(QcSketch *s) {
    int x = even_image(s), parts[4];
    QcShape order = qc_odds(s, 50) ? QC_SHAPE(0, 1, 2, 3) : qc_any_order(s, 4);
    int64_t end = qc_slip(s) ? qc_shape_of(s, x).dims[2] - 2 : INT64_MAX;
    for (int i = 0; i < 4; i++)
        parts[i] = qc_put_slice(s, x, QC_SHAPE(order.dims[i] / 2, order.dims[i] % 2), QC_SHAPE(end, end),
                                QC_SHAPE(2, 3), QC_SHAPE(2, 2));
    return qc_put(s, parts, 4, "Concat axis=%s", qc_slip(s) ? "0|2" : "1|-3");
}

/* Reshape, Transpose and Reshape: a shuffle of channels or of pixels, in the right order or another. */
static int shuffle(QcSketch *s) {
    int x = even_image(s);
    QcShape shape = qc_shape_of(s, x);
    int64_t n = shape.dims[0], c = shape.dims[1], h = shape.dims[2], w = shape.dims[3];
    const QcShape forms[][3] = {
        {QC_SHAPE(n, 2, c / 2, h, w), QC_SHAPE(0, 2, 1, 3, 4), shape},
        {QC_SHAPE(n, 2, 2, c / 4, h, w), QC_SHAPE(0, 3, 4, 1, 5, 2), QC_SHAPE(n, c / 4, 2 * h, 2 * w)},
        {QC_SHAPE(n, c / 4, 2, 2, h, w), QC_SHAPE(0, 1, 4, 2, 5, 3), QC_SHAPE(n, c / 4, 2 * h, 2 * w)},
        {QC_SHAPE(n, c, h / 2, 2, w / 2, 2), QC_SHAPE(0, 3, 5, 1, 2, 4), QC_SHAPE(n, 4 * c, h / 2, w / 2)},
    };
    const QcShape *form = forms[qc_roll(s, 0, G_N_ELEMENTS(forms) - 1)];
    int parted = qc_put_reshape(s, x, form[0]);
    int moved = qc_put_transpose(s, parted, qc_odds(s, 30) ? qc_any_order(s, form[1].rank) : form[1]);
    return qc_put_reshape(s, moved, qc_slip(s) ? shape : form[2]);
}

const QcFamily QC_LAYOUT_FAMILIES[] = {
    {"between-transposes", between_transposes, 35},
    {"moves", moves, 35},
    {"computed-reshape", computed_reshape, 5},
    {"pieces", pieces, 5},
    {"range-gather", range_gather, 0},
    {"phases", phases, 10},
    {"shuffle", shuffle, 15},
    {0},
};
