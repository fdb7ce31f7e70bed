/* Where a graph attends, however that is spelled. An attention is a softmax over keys, with all that leads to
 * it from the layers before, and from it to the layer after. */
#pragma once

#include "reports/stats/statistics.h"

typedef struct {
    int attention;  /* the value of its weights; QC_NONE outside of any. What several share is the first's */
    bool is_scores; /* it goes into the softmax as it is, or as a term of a sum */
    bool is_result; /* the weights, or what is made of them */
    bool is_mask;   /* no layer or table has had a part in it */
} QcAttentionRole;

QcAttentionRole *qc_attention_roles(const QcGraph *graph); /* by value */
bool qc_weighs_keys(const QcGraph *graph, const QcNode *node);

/* Tools hide a key with -10000, with the lowest float or with -inf, and all mean the same. This gives the
 * scores as float64, with -inf for each. */
QcTensor *qc_scores_with_keys_hidden(const QcTensor *scores);
/* Those of `spans` without the keys that both sides hide. NULL if none can be hidden in that range, which
 * holds `ours`. */
GArray *qc_spans_of_seen_keys(const QcTensor *ours, const QcTensor *theirs, const QcRangeStats *range,
                              const GArray *spans);
