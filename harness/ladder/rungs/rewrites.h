/* Rewrites that change inner tensors and cancel further on: cross-layer equalization, SmoothQuant, a scale
 * that moved into a weight. Their inner tensors only seem to have twins. */
#pragma once

#include "harness/pairing.h"

/* Pairs a candidate by `matches`, less those inside a rewrite that a replay on `inputs` shows to cancel. */
QcPairing *qc_pair_past_rewrites(const QcJob *job, const QcPipeline *pipeline, const char **matches,
                                 const QcFrame *inputs, GError **error);
