/* From what was observed to a verdict: weigh it, resolve it into findings, and settle the run. */
#pragma once

#include "harness/ladder/check/check.h"
#include "harness/verdict/bench.h"
#include "harness/verdict/causes.h"
#include "harness/verdict/expect.h"

extern const QcThreshold QC_POLICY[QC_POLICY_COUNT];

/* Observes how good the outputs are, given their sums over all samples, and measures what each poor choice
 * does to them (weigh.c). */
void qc_weigh(QcCheck *check, const QcPartSums *sums, QcBench *bench);
/* Adds to `seen` the few culprits whose undoing wins back most of that part (blame.c). */
void qc_blame(QcObservation *seen, QcBench *bench, int part);

/* Gives each observation its severity, or the reason why it is no finding. It measures nothing
 * (resolve.c). */
void qc_resolve(const QcCheck *check, QcResult *result);

/* Applies the baseline, `expect` and `allow`, merges and ranks the findings, and gives the verdict. With a
 * `doubt`, a run without an error is inconclusive (settle.c). */
void qc_settle(const QcJob *job, const char *doubt, QcResult *result);

/* What the file's producer tells of the tool that made it (advice.c). All accept NULL. */
void qc_advise(const QcGraph *candidate, QcFinding *finding);
bool qc_producer_quantizes(const char *producer);
const char *qc_exclusion_advice(const QcGraph *candidate,
                                bool of_casts); /* how to have it skip a list of nodes */
