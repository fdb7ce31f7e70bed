/* Pairs the subject with the reference. A tensor that both graphs have is an anchor, and what lies between
 * anchors is a segment: the unit that is shadowed, judged and reported. */
#pragma once

#include "harness/pairing/view.h"
#include "harness/subject.h"

/* Each graph of a segment reads floats under the source's tensor names and has one float output, so they
 * can be replayed against one another. */
typedef struct {
    int index;
    const char *tensor;
    int reference_value, subject_value; /* in the reference, and in the lowered graph */
    QcView view;                        /* of the subject's value */
    QcGraph *source;
    QcGraph *fused;                  /* the subject's float form; NULL for a foreign subject */
    QcGraph *subject;                /* with the quantizers that feed it and a dequantizer after it */
    QcGraph *bare;                   /* the same without quantizers on its activations */
    QcGraph *floored;                /* and with a Relu for each inner range from 0; NULL if it has none */
    GArray *reference_steps, *steps; /* of the two plans, in running order */
    GArray *inputs;                  /* the anchors that it reads, as values of the lowered graph */
    bool unchanged; /* the subject is the source, node for node and bit for bit, so the reference's run is its
                       own too */
} QcSegment;

typedef struct {
    GPtrArray *segments; /* in the reference's order */
    int *twin;           /* by value of the lowered graph: the reference's value, or QC_NONE */
    QcView *views;       /* by the same: how it holds its twin */
    int *of_reference;   /* by value of the reference: the segment that ends in it, or QC_NONE */
    int *of_step;        /* by step of the subject's plan: the first segment that runs it */
    int *outputs;        /* by output of the reference: its value in the lowered graph */
} QcPairing;

/* `matches` gives, by value of the reference, the name of the subject's tensor that equals it, or NULL. */
QcPairing *qc_pairing_new(const QcPipeline *pipeline, const char *const *matches, GError **error);
void qc_pairing_free(QcPairing *pairing);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPairing, qc_pairing_free)

/* qcheck's own passes keep names. */
const char **qc_match_by_name(const QcPipeline *pipeline);
/* Other tools do not, so their graphs are matched by structure, and by values on a few of the job's samples.
 * Where the candidate has rescaled channels by factors that cancel, the pipeline's source is rescaled too. */
QcPairing *qc_pair_candidate(const QcJob *job, QcPipeline *pipeline, GError **error);

/* The nodes behind `output`, in running order, back to the values that `stops` marks (cone.c). */
GArray *qc_cone_nodes(const QcGraph *graph, int output, const bool *stops);
QcGraph *qc_cone(const QcGraph *graph, int output, const bool *stops);
