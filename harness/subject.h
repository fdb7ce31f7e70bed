/* The graphs of one job: the reference, and the subject at each stage on its way to int8. */
#pragma once

#include "harness/subject/job/job.h"
#include "quantized/passes.h"

typedef enum {
    QC_STAGE_SOURCE,
    QC_STAGE_FUSED,
    QC_STAGE_OBSERVED,
    QC_STAGE_QUANTIZED,
    QC_STAGE_LOWERED
} QcStage;

typedef struct {
    const QcBackend *backend;
    const QcGraph *source;
    QcGraph *rescaled;  /* the source, if it is no longer the job's model */
    QcGraph *reference; /* fused as the rules imply; no fault reaches it */

    /* The subject. One that another tool made is `foreign`, and starts at `quantized`. */
    bool foreign;
    bool implied_bias_scales; /* its file stores biases as bare integers, as QOperator does */
    char *shape_clash;        /* why its shapes do not fit together, if they had to be forgotten */
    GPtrArray *adaptations;   /* notes on what was changed in either graph to compare them */
    QcAssignment *assignment;
    GArray *conflicts;  /* QcMatch in the source, refused because their qconfigs differ */
    GHashTable *masked; /* names of nodes left float because they handle attention masks */
    QcGraph *fused;
    QcObserved *observed;
    QcGraph *quantized, *lowered;
    int64_t calibration_samples;

    QcPlan *reference_plan, *plan; /* at QC_STAGE_LOWERED */
} QcPipeline;

/* Goes as far as `stage`. *invalid, if asked for, tells that the error is the candidate breaking the spec. */
QcPipeline *qc_pipeline_new(const QcJob *job, QcStage stage, bool *invalid, GError **error);
const QcGraph *qc_pipeline_graph(const QcPipeline *pipeline, QcStage stage); /* NULL if it has none */
/* Takes a graph with the model's outputs as the source of a lowered candidate. */
void qc_pipeline_rescale(QcPipeline *pipeline, const QcJob *job, QcGraph *rescaled);
void qc_pipeline_free(QcPipeline *pipeline);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcPipeline, qc_pipeline_free)

/* Runs the job's calibration data through the observers, and takes their qparams. */
bool qc_job_calibrate(const QcJob *job, QcObserved *observed, GError **error);
