/* Compares the models' outputs, batch by batch: error, worst sample, top-1, and whether they ever vary. */
#pragma once

#include "harness/subject/job/job.h"
#include "reports/stats/padding.h"

typedef struct QcOutputs QcOutputs;

QcOutputs *qc_outputs_new(const QcJob *job, const QcGraph *graph, QcResult *result);
void qc_outputs_free(QcOutputs *outputs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(QcOutputs, qc_outputs_free)

/* Adds output number `index` of a batch that starts at sample `first`. Both are real, and trimmed. */
bool qc_outputs_add(QcOutputs *outputs, int index, const QcTensor *expected, const QcTensor *actual,
                    int channel_axis, const QcBatch *batch, int64_t first, GError **error);
bool qc_outputs_are_constant(const QcOutputs *outputs); /* all of the reference's */

/* Without the rows that only filled a fixed batch. */
QcTensor *qc_batch_trim(const QcBatch *batch, const QcTensor *tensor);
/* Of one sample of an output. */
bool qc_holds_class_scores(const QcTensor *sample);
int64_t qc_top_class(const QcTensor *scores);
/* For an output of [samples, tokens, ...]. Without a mask, `earlier` says how many tokens came before. */
void qc_outputs_add_positions(QcOutputs *outputs, int index, const QcTensor *ours, const QcTensor *theirs,
                              const QcPadding *padding, int64_t earlier);
