/* The inside of a reproduction: the run rebuilt, a cut through its graphs, and a sample that shows the
 * fault. */
#pragma once

#include "harness/pairing.h"
#include "reports/store/staging.h"

typedef struct {
    const QcResult *run;
    const QcFinding *finding;
    QcSuite *suite;
    QcJob *job;
    QcPipeline *pipeline;
    QcPairing *pairing;
    bool in_kernel; /* the graphs are sound, and a kernel or the recording departs from them */
    bool *recorded; /* by segment, when the finding is in a recording; else NULL */
} QcScene;

/* cut.c */
typedef enum { QC_CUT_GROUP, QC_CUT_NEIGHBOURS, QC_CUT_MODEL } QcExtent;

/* The graphs have the same float inputs and outputs, under the model's own tensor names. */
typedef struct {
    GPtrArray *segments, *outputs; /* of QcSegment, lent */
    GArray *inputs;                /* values of the reference */
    QcGraph *source, *subject;
    QcGraph *fused; /* NULL for a foreign subject */
} QcCut;

QcCut *qc_cut_new(const QcScene *scene, QcExtent extent); /* NULL if the finding is at no segment */
void qc_cut_free(QcCut *cut);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcCut, qc_cut_free)

/* witness.c */
typedef struct {
    int64_t sample;
    double score;
    QcFrame
        *given; /* by value of the reference: as the float run, the quantized run or the recording had it */
} QcWitness;

bool qc_find_recorded_segments(QcScene *scene, GError **error);
/* The few samples from `first` up to `end` in which the cut errs most, the worst first. */
GArray *qc_find_witnesses(const QcScene *scene, const QcCut *cut, int64_t first, int64_t end, GError **error);
QcFrame *qc_cut_inputs(const QcCut *cut, const QcFrame *given);
/* The cut's outputs as the subject's kernels give them, or as the recording has them. */
QcFrame *qc_cut_actual(const QcScene *scene, const QcCut *cut, const QcFrame *given, GError **error);

/* files.c */
typedef enum {
    QC_AS_FLOAT_CANDIDATE,
    QC_AS_QUANTIZED_CANDIDATE,
    QC_AS_RECORDING,
    QC_AS_PIPELINE, /* qcheck's own passes run again, with the rules and any injected fault */
} QcCaseForm;

typedef struct {
    const QcScene *scene;
    const QcCut *cut;
    const QcWitness *witness;
    QcCaseForm form;
    bool injected; /* the pipeline gets the run's `inject` key */
} QcCase;

bool qc_case_write(const QcCase *test, QcStaging *folder, GError **error);
/* `again` is the finding that the suite gave. */
bool qc_case_describe(const QcCase *test, const QcFinding *again, QcStaging *folder, GError **error);
