/* Measures a model's outputs part by part, with padding left out. The parts of an output are the whole of it,
 * and then each tensor that a Concat brought in: a detector's scores drown beside its boxes. */
#pragma once

#include "reports/stats/padding.h"

typedef enum {
    QC_PART_VALUES,
    QC_PART_TOKENS,  /* scores over a vocabulary, at each position */
    QC_PART_CLASSES, /* what an ArgMax chose */
} QcPartKind;

typedef struct {
    int output, value; /* of the graph */
    QcPartKind kind;
    bool whole;
} QcPart;

typedef struct {
    const QcGraph *graph;
    int n_parts; /* a key-value cache has none, nor has an output of other integers */
    QcPart *parts;
    GArray *joins;  /* the nodes between the parts and the outputs */
    GArray *caches; /* of QcCache */
    QcSequences sequences;
} QcGauge;

QcGauge *qc_gauge_new(const QcGraph *graph, const char *mask, GError **error); /* as for qc_sequences_find */
void qc_gauge_free(QcGauge *gauge);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcGauge, qc_gauge_free)
const char *qc_part_name(const QcGauge *gauge, int part);

/* One batch of the float run. Its frames go by output. */
typedef struct {
    QcFrame *expected;
    QcFrame *origins; /* the value from which each element came; NULL for an output of one part */
    QcPadding padding;
    QcTensor *tokens; /* that the scores should foretell, each from those before it; or NULL */
    int64_t samples, rows;
    bool decoded; /* its tokens were not given, and so make no sentence to be pooled */
} QcTargets;

/* `values` holds the graph's tensors. Rows past `samples` only fill the batch. */
QcTargets qc_targets_of(const QcGauge *gauge, const QcFrame *values, int64_t samples, int64_t rows);
void qc_targets_clear(QcTargets *targets);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcTargets, qc_targets_clear)

typedef struct {
    double count, signal, noise;
    double sum, actual_sum, actual_squares;
    double positions, agreed, divergence;      /* of tokens or classes */
    double foretold, float_surprise, surprise; /* the given tokens, and their negative log likelihoods */
    double pooled, cosines; /* the samples of hidden states, and the cosines of their means */
} QcPartSums;

/* `sums` goes by part. */
void qc_gauge_add(const QcGauge *gauge, const QcTargets *targets, int output, const QcTensor *actual,
                  QcPartSums *sums);
double qc_part_db(const QcPartSums *sums); /* NAN without a signal */
/* What undoing a culprit should lessen: the noise over the signal, the divergence, or the share that
 * disagrees. */
double qc_part_loss(const QcPart *part, const QcPartSums *sums);
