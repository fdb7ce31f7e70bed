/* What tells one fault of a runtime from another: how it shows, what cures it, and the operators it needs. */
#pragma once

#include "harness/trial.h"

typedef struct {
    QcOutcomeKind kind; /* a wrong shape counts as wrong values */
    QcCureKind cure;
    GStrv optimizers;
    GStrv ops; /* each once, in running order */
} QcSymptom;

/* `piece` is NULL if the graph could not be shrunk. Its operators then say nothing. */
QcSymptom *qc_symptom_new(QcOutcomeKind kind, const QcCure *cure, const QcGraph *piece);
void qc_symptom_free(QcSymptom *fault);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcSymptom, qc_symptom_free)

bool qc_symptom_is_same(const QcSymptom *a, const QcSymptom *b);
/* Whether a graph that went wrong in this way has what the fault needs. */
bool qc_symptom_may_lie_in(const QcSymptom *fault, QcOutcomeKind kind, const QcGraph *graph);
char *qc_symptom_name(const QcSymptom *fault); /* safe as the name of a folder */
