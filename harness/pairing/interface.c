/* Pairs two models' inputs and outputs: by name where they share one, else by shape and order. */
#include "harness/pairing.h"

typedef struct {
    const QcGraph *graph;
    const int *values;
    int count;
} Ends;

static bool may_be_equal(QcShape a, QcShape b) {
    for (int axis = 1; a.rank == b.rank && axis < a.rank; axis++)
        if (a.dims[axis] != b.dims[axis] && a.dims[axis] != QC_UNKNOWN && b.dims[axis] != QC_UNKNOWN)
            return false;
    return a.rank == b.rank || a.rank == QC_UNKNOWN || b.rank == QC_UNKNOWN;
}

typedef enum { BY_NAME, BY_SHAPE, BY_ORDER } Criterion;

static bool fits(const QcValue *ours, const QcValue *theirs, Criterion criterion) {
    if (criterion == BY_NAME)
        return g_str_equal(ours->name, theirs->name);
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

int *qc_pair_inputs(const QcGraph *reference, const QcGraph *subject, GError **error) {
    if (reference->n_inputs != subject->n_inputs) {
        qc_fail(error,
                "the candidate has %d inputs and the model %d; pass the float model that it was made from",
                subject->n_inputs, reference->n_inputs);
        return NULL;
    }
    g_autofree int *partner = pair_ends((Ends){reference, reference->inputs, reference->n_inputs},
                                        (Ends){subject, subject->inputs, subject->n_inputs});
    for (int i = 0; i < reference->n_inputs; i++) {
        const QcValue *ours = reference->values[reference->inputs[i]],
                      *theirs = subject->values[subject->inputs[partner[i]]];
        if (!may_be_equal(ours->shape, theirs->shape) ||
            qc_dtype_is_float(ours->dtype) != qc_dtype_is_float(theirs->dtype)) {
            qc_fail(error,
                    "the candidate's input '%s' is %s %s, and the model's '%s' is %s %s; both must take the "
                    "same data",
                    theirs->name, qc_format(theirs->dtype)->name, qc_shape_text(theirs->shape).text,
                    ours->name, qc_format(ours->dtype)->name, qc_shape_text(ours->shape).text);
            return NULL;
        }
    }
    return g_steal_pointer(&partner);
}

int *qc_pair_outputs(const QcGraph *reference, const QcGraph *subject, GError **error) {
    if (reference->n_outputs > subject->n_outputs) {
        qc_fail(error,
                "the candidate has %d outputs and the model %d; pass the float model that it was made from",
                subject->n_outputs, reference->n_outputs);
        return NULL;
    }
    return pair_ends((Ends){reference, reference->outputs, reference->n_outputs},
                     (Ends){subject, subject->outputs, subject->n_outputs});
}
