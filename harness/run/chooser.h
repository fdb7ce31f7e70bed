/* Chooses the samples to replay by what they hold, so that their order makes no difference. */
#pragma once

#include "harness/data.h"
#include "reports/stats/statistics.h"

typedef struct QcChooser QcChooser;

QcChooser *qc_chooser_new(int nodes);
void qc_chooser_free(QcChooser *chooser);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcChooser, qc_chooser_free)

/* Each batch in turn; then, for that batch, each node's shadow output, and with QC_NONE the model's outputs.
 * `noise` is the error's energy over the whole batch, within `spans`. */
void qc_chooser_see_batch(QcChooser *chooser, const QcBatch *batch);
void qc_chooser_see_error(QcChooser *chooser, int node, const QcTensor *expected, const QcTensor *actual,
                          QcQparams qparams, const GArray *spans, double noise);

/* Whether the latest sample has the worst outputs so far, and so would be the only one chosen. */
bool qc_chooser_saw_noisiest(const QcChooser *chooser);

/* The indices (int64_t) of `count` samples for every node: that with the worst outputs, that with the largest
 * input, and others by their content. */
GArray *qc_chooser_common(const QcChooser *chooser, int count);
/* Up to `count` more, on which some node's own error stands out; and which that is for a node, or QC_NONE. */
GArray *qc_chooser_odd(const QcChooser *chooser, const GArray *common, int count);
int64_t qc_chooser_odd_for(const QcChooser *chooser, int node);
