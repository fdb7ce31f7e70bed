/* Operators whose result has a size that depends on the data, so that `run` allocates it. */
#include "reference/ops/op.h"

static bool infer_non_zero(QcCall *call) {
    call->out[0].shape = QC_SHAPE(call->in[0].shape.rank, QC_UNKNOWN);
    return true;
}

static bool run_non_zero(QcCall *call) {
    const QcTensor *x = call->x[0];
    int64_t found = 0;
    for (size_t i = 0; i < x->count; i++)
        found += qc_tensor_get(x, i) != 0;
    call->y[0] = qc_tensor_new(QC_I64, QC_SHAPE(x->shape.rank, found), call->error);
    if (!call->y[0])
        return false;
    int64_t *column = call->y[0]->data;
    for (size_t i = 0; i < x->count; i++) {
        if (qc_tensor_get(x, i) == 0)
            continue;
        int64_t rest = (int64_t)i;
        for (int axis = x->shape.rank - 1; axis >= 0; rest /= x->shape.dims[axis--])
            column[axis * found] = rest % x->shape.dims[axis];
        column++;
    }
    return true;
}

enum { BOXES, SCORES, MAX_PER_CLASS, MAX_OVERLAP, MIN_SCORE };

static bool infer_suppression(QcCall *call) {
    QcShape boxes = call->in[BOXES].shape, scores = call->in[SCORES].shape;
    if (!qc_check_rank(call, BOXES, 3, 3) || !qc_check_rank(call, SCORES, 3, 3))
        return false;
    if (qc_dims_differ(boxes.dims[0], scores.dims[0]) || qc_dims_differ(boxes.dims[1], scores.dims[2]) ||
        qc_dims_differ(boxes.dims[2], 4))
        return qc_reject(call, "boxes of shape %s do not fit scores of shape %s", qc_dims_text(boxes).text,
                         qc_dims_text(scores).text);
    call->out[0].shape = QC_SHAPE(QC_UNKNOWN, 3);
    return qc_check_count(call, MAX_PER_CLASS, 1) && qc_check_count(call, MAX_OVERLAP, 1) &&
           qc_check_count(call, MIN_SCORE, 1);
}

typedef struct {
    int64_t index;
    double score, low[2], high[2];
} Box;

static Box box_at(const QcCall *call, int64_t sample, int64_t index, double score) {
    bool centered = qc_node_int(call->node, "center_point_box", 0) != 0;
    double given[4];
    qc_tensor_read(call->x[BOXES], (sample * call->x[BOXES]->shape.dims[1] + index) * 4, 4, given);
    Box box = {index, score};
    for (int axis = 0; axis < 2; axis++) {
        double a = given[axis], b = given[axis + 2];
        box.low[axis] = centered ? a - b / 2 : fmin(a, b);
        box.high[axis] = centered ? a + b / 2 : fmax(a, b);
    }
    return box;
}

static double overlap_of(const Box *a, const Box *b) {
    double shared = 1, area_a = 1, area_b = 1;
    for (int axis = 0; axis < 2; axis++) {
        shared *= fmax(fmin(a->high[axis], b->high[axis]) - fmax(a->low[axis], b->low[axis]), 0);
        area_a *= a->high[axis] - a->low[axis];
        area_b *= b->high[axis] - b->low[axis];
    }
    return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

static int best_first(const void *left, const void *right) {
    const Box *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1)
                                : (a->index > b->index) - (a->index < b->index);
}

static double option_of(const QcCall *call, int input, double fallback) {
    return call->x[input] ? qc_tensor_get(call->x[input], 0) : fallback;
}

static void suppress(const QcCall *call, int64_t sample, int64_t category, GArray *selected) {
    const int64_t *dims = call->x[SCORES]->shape.dims;
    g_autoptr(GArray) candidates = g_array_new(false, false, sizeof(Box));
    for (int64_t i = 0; i < dims[2]; i++) {
        double score = qc_tensor_get(call->x[SCORES], (sample * dims[1] + category) * dims[2] + i);
        if (score > option_of(call, MIN_SCORE, -INFINITY)) {
            Box box = box_at(call, sample, i, score);
            g_array_append_val(candidates, box);
        }
    }
    g_array_sort(candidates, best_first);
    Box *boxes = (Box *)candidates->data; /* those that are kept move to the front */
    double most = option_of(call, MAX_PER_CLASS, 0), max_overlap = option_of(call, MAX_OVERLAP, 0);
    for (guint i = 0, kept = 0; i < candidates->len && kept < most; i++) {
        bool clear = true;
        /* In float, so that an overlap that equals the threshold there is not over it here. */
        for (guint j = 0; clear && j < kept; j++)
            clear = !((float)overlap_of(&boxes[i], &boxes[j]) > max_overlap);
        if (!clear)
            continue;
        boxes[kept++] = boxes[i];
        g_array_append_vals(selected, ((int64_t[]){sample, category, boxes[i].index}), 3);
    }
}

static bool run_suppression(QcCall *call) {
    const QcTensor *scores = call->x[SCORES];
    g_autoptr(GArray) selected = g_array_new(false, false, sizeof(int64_t));
    for (int64_t sample = 0; scores->count > 0 && sample < scores->shape.dims[0]; sample++)
        for (int64_t category = 0; category < scores->shape.dims[1]; category++)
            suppress(call, sample, category, selected);
    call->y[0] = qc_tensor_new(QC_I64, QC_SHAPE(selected->len / 3, 3), call->error);
    if (call->y[0] && selected->len > 0)
        memcpy(call->y[0]->data, selected->data, qc_tensor_bytes(call->y[0]));
    return call->y[0] != NULL;
}

const QcOperator QC_SELECTION_OPERATORS[] = {
    {"NonMaxSuppression", "ff|iff", "i", infer_suppression, run_suppression, .traits = QC_OP_COSTLY,
     .attributes = "center_point_box:i"},
    {"NonZero", "a", "i", infer_non_zero, run_non_zero},
    {NULL},
};
