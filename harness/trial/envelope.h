/* How far from one another the right answers for one batch lie.
 *
 * One tie that falls the other way changes later roundings, so two right runs of a deep quantized model share
 * no element. What they share is their distance from the run that does not round at all. So the model is run
 * with noise in place of each rounding, and a runtime may lie about as far out as those runs do: over a whole
 * output, and in each element. The envelope only ever widens, so it takes no more runs than it needs. */
#pragma once

#include "harness/trial.h"
#include "harness/trial/oracle.h"

typedef struct QcEnvelope QcEnvelope;

QcEnvelope *qc_envelope_new(QcOracle *oracle, const QcFrame *inputs, GError **error); /* borrows both */
void qc_envelope_free(QcEnvelope *envelope);
const QcFrame *qc_envelope_exact(const QcEnvelope *envelope);

/* Fills in all of the outcome but `actual`. */
bool qc_envelope_judge(QcEnvelope *envelope, const QcFrame *actual, QcOutcome *outcome, GError **error);
/* How far an output may lie from exact arithmetic: in each element, and in the root of the mean square. Only
 * once values were judged wrong. */
QcTensor *qc_envelope_allowance(const QcEnvelope *envelope, int output, double *rms);

/* Whether each has the dtype and the shape of its counterpart; else the outcome says which has not. */
bool qc_outputs_fit(const QcGraph *graph, const QcFrame *exact, const QcFrame *actual, QcOutcome *outcome);
