/* Ends are paired by name where they share one, else by shape and order. */
#include "harness/subject/job/ends.h"

typedef struct {
    const QcGraph *graph;
    const int *values;
    int count;
} Ends;

int qc_sizes_agreeing(QcShape ours, QcShape theirs, QcAxisOrder order) {
    int agreeing = 0;
    for (int axis = 1; ours.rank == theirs.rank && axis < ours.rank; axis++) {
        int64_t size = ours.dims[order.rank ? order.axes[axis] : axis];
        if (size != theirs.dims[axis] && size != QC_UNKNOWN && theirs.dims[axis] != QC_UNKNOWN)
            return -1;
        agreeing += size == theirs.dims[axis] && size != QC_UNKNOWN;
    }
    return ours.rank == theirs.rank || ours.rank == QC_UNKNOWN || theirs.rank == QC_UNKNOWN ? agreeing : -1;
}

static bool may_be_equal(QcShape a, QcShape b) {
    return qc_sizes_agreeing(a, b, (QcAxisOrder){0}) >= 0;
}

QcAxisOrder qc_channels_last(int rank) {
    QcAxisOrder order = {MAX(rank, 0)};
    for (int axis = 1; axis < rank; axis++)
        order.axes[axis] = axis + 1 < rank ? axis + 1 : 1;
    return order;
}

QcAxisOrder qc_layout_of(QcShape ours, QcShape theirs) {
    QcAxisOrder best = {0}, last = qc_channels_last(ours.rank),
                orders[] = {last, qc_axis_order_inverse(last)};
    for (size_t i = 0; i < G_N_ELEMENTS(orders); i++)
        if (qc_sizes_agreeing(ours, theirs, orders[i]) > qc_sizes_agreeing(ours, theirs, best))
            best = orders[i];
    return best;
}

typedef enum { BY_NAME, BY_SHAPE, BY_TURNED_SHAPE, BY_ORDER } Criterion;

static bool fits(const QcValue *ours, const QcValue *theirs, Criterion criterion) {
    if (criterion == BY_NAME)
        return g_str_equal(ours->name, theirs->name);
    if (criterion == BY_TURNED_SHAPE)
        return qc_layout_of(ours->shape, theirs->shape).rank > 0;
    return criterion == BY_ORDER || may_be_equal(ours->shape, theirs->shape);
}

static int *pair_ends(Ends ours, Ends theirs) {
    int *partner = qc_ids_new(ours.count);
    g_autofree bool *taken = g_new0(bool, theirs.count + 1);
    for (Criterion criterion = BY_NAME; criterion <= BY_ORDER; criterion++) {
        for (int i = 0; i < ours.count; i++) {
            for (int j = 0; partner[i] == QC_NONE && j < theirs.count; j++) {
                if (!taken[j] && fits(ours.graph->values[ours.values[i]],
                                      theirs.graph->values[theirs.values[j]], criterion)) {
                    partner[i] = j;
                    taken[j] = true;
                }
            }
        }
    }
    return partner;
}

int *qc_likely_inputs(const QcGraph *model, const QcGraph *candidate) {
    return pair_ends((Ends){model, model->inputs, model->n_inputs},
                     (Ends){candidate, candidate->inputs, candidate->n_inputs});
}

int *qc_pair_inputs(const QcGraph *model, const QcGraph *candidate, GError **error) {
    if (model->n_inputs != candidate->n_inputs) {
        qc_fail(error,
                "the candidate has %d inputs and the model %d; pass the float model that it was made from",
                candidate->n_inputs, model->n_inputs);
        return NULL;
    }
    g_autofree int *partner = qc_likely_inputs(model, candidate);
    for (int i = 0; i < model->n_inputs; i++) {
        const QcValue *ours = model->values[model->inputs[i]],
                      *theirs = candidate->values[candidate->inputs[partner[i]]];
        if (!may_be_equal(ours->shape, theirs->shape) ||
            qc_dtype_is_float(ours->dtype) != qc_dtype_is_float(theirs->dtype)) {
            qc_fail(error,
                    "the candidate's input '%s' is %s %s, and the model's '%s' is %s %s; both must take the "
                    "same data, as it is, with its channels moved, or quantized by a constant scale",
                    theirs->name, qc_format(theirs->dtype)->name, qc_shape_text(theirs->shape).text,
                    ours->name, qc_format(ours->dtype)->name, qc_shape_text(ours->shape).text);
            return NULL;
        }
    }
    return g_steal_pointer(&partner);
}

int *qc_pair_outputs(const QcGraph *model, const QcGraph *candidate, GError **error) {
    if (model->n_outputs > candidate->n_outputs) {
        qc_fail(error,
                "the candidate has %d outputs and the model %d; pass the float model that it was made from",
                candidate->n_outputs, model->n_outputs);
        return NULL;
    }
    return pair_ends((Ends){model, model->outputs, model->n_outputs},
                     (Ends){candidate, candidate->outputs, candidate->n_outputs});
}

static bool take_sizes(QcShape *ours, QcShape theirs) {
    QcAxisOrder order = qc_layout_of(*ours, theirs);
    bool fits = ours->rank == theirs.rank && qc_sizes_agreeing(*ours, theirs, order) >= 0, taken = false;
    for (int axis = 0; fits && axis < theirs.rank; axis++) {
        int64_t *size = &ours->dims[order.rank ? order.axes[axis] : axis];
        if (*size == QC_UNKNOWN && theirs.dims[axis] > 0) {
            *size = theirs.dims[axis];
            taken = true;
        }
    }
    return taken;
}

char *qc_take_fixed_sizes(QcGraph *model, const QcGraph *candidate) {
    g_autofree int *partner = qc_likely_inputs(model, candidate);
    const QcValue *first = NULL;
    for (int i = 0; i < model->n_inputs; i++) {
        QcValue *ours = model->values[model->inputs[i]];
        if (partner[i] != QC_NONE &&
            take_sizes(&ours->shape, candidate->values[candidate->inputs[partner[i]]]->shape) && !first)
            first = ours;
    }
    return first ? g_strdup_printf(
                       "the candidate fixes sizes that the model leaves open, so both take '%s' as %s",
                       first->name, qc_shape_text(first->shape).text)
                 : NULL;
}
