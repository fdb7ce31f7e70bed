/* The places where the candidate's parameters differ from the source's, and the unknown factors between. */
#pragma once

#include "harness/pairing/factors.h"
#include "harness/pairing/matching.h"

typedef struct {
    QcGains *ours, *theirs;
    int *in, *out; /* a label of flow.h for each channel */
    int64_t n_in;
    /* A Mul before the layer that only the candidate has. Layers that share it share their labels `in`. */
    QcGains *smoothing;
} QcSite;

typedef struct {
    GArray *sites; /* in running order */
    int n_labels;  /* equal unknowns have one label */
} QcSites;

QcSites qc_sites_find(const QcGraph *source, const QcMatching *matching);
void qc_sites_clear(QcSites *sites);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcSites, qc_sites_clear)

/* By label: its factor, which is 1 unless both the nodes that write it and those that read it have another.
 * Where they do and disagree, the writers' outputs are marked among the candidate's values (votes.c). */
QcEstimate *qc_sites_vote(const QcSites *sites, bool *disputed);

enum { QC_POLISHING_ERRORS = 6 };
/* Moves the factors, by so many of their errors at most, to where every weight is the nearest to its own
 * (polish.c). */
void qc_sites_polish(const QcSites *sites, QcEstimate *factors);
