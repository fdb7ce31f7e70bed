/* What is known of each value before a run. Inference records it in the graph, and folding acts on it. */
#pragma once

#include "reference/ops/op.h"

typedef struct {
    QcOperand *operands; /* by value, with symbols for unknown dimensions */
    QcFrame *contents;   /* where all elements are known */
    QcFrame *partials;   /* where only some are: pieces of shapes */
    GPtrArray *names;    /* of the symbols; NULL for one without a name */
    int n_input_symbols; /* the first symbols, which are the inputs' and so are never 0 */
} QcFacts;

/* Contents are worked out for small tensors, which shapes may depend on, and with `weights` for large
 * ones. */
QcFacts *qc_facts_new(const QcGraph *graph, bool weights, GError **error);
void qc_facts_free(QcFacts *facts);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFacts, qc_facts_free)

/* The first output of an inferred call whose inputs are pieces of shapes, or NULL (partial.c). */
QcTensor *qc_partial_result(QcCall *call);
bool qc_has_symbols(const QcTensor *tensor);
