/* What tells one fault of a runtime from another: how it shows, what cures it, and the operators it needs. */
#pragma once

#include "harness/trial.h"

typedef struct {
    QcOutcomeKind kind; /* a wrong shape counts as wrong values */
    QcCureKind cure;
    GStrv optimizers;
    GStrv ops; /* each once, in running order */
} QcFault;

/* `piece` is NULL if the graph could not be shrunk. Its operators then say nothing. */
QcFault *qc_fault_new(QcOutcomeKind kind, const QcCure *cure, const QcGraph *piece);
void qc_fault_free(QcFault *fault);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcFault, qc_fault_free)

bool qc_fault_is_same(const QcFault *a, const QcFault *b);
/* Whether a graph that went wrong in this way has what the fault needs. */
bool qc_fault_may_lie_in(const QcFault *fault, QcOutcomeKind kind, const QcGraph *graph);
char *qc_fault_name(const QcFault *fault); /* safe as the name of a folder */
