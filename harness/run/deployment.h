/* The user's own file on the job's runtime, as it is deployed: opened once, untapped, and given every batch.
 * The batches on which it departs most from exact arithmetic are then put on trial. */
#pragma once

#include "harness/subject/job/job.h"
#include "harness/trial.h"

typedef struct QcDeployment QcDeployment;

QcDeployment *qc_deployment_new(const QcJob *job, GError **error);
void qc_deployment_free(QcDeployment *self);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcDeployment, qc_deployment_free)

/* Runs the batch that starts at sample `first`. *actual and *exact, if asked for, receive outputs in the form
 * of the job's model. *actual stays NULL once the runtime has failed. */
bool qc_deployment_run(QcDeployment *self, const QcBatch *batch, int64_t first, QcFrame **actual,
                       QcFrame **exact, GError **error);
/* Judges what it has run, and tracks down a fault. *finding is NULL if there is none. The diagnosis must be
 * cleared before the deployment is freed. */
bool qc_deployment_judge(QcDeployment *self, QcDiagnosis *diagnosis, QcFinding **finding, GError **error);
/* The same, into a result. *doubt is set if it was NULL, and the run could not have shown a fault. */
bool qc_deployment_report(QcDeployment *self, QcResult *result, char **doubt, GError **error);
