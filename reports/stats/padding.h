/* Which positions of a batch hold tokens, and which only fill it up. A mask is found by its wiring: an input
 * of two axes that reaches a softmax over keys, and on the way passes no layer and indexes no table. */
#pragma once

#include "reports/stats/statistics.h"

/* How a model takes its sequences. Each value may be QC_NONE. */
typedef struct {
    const QcGraph *graph;
    int tokens;    /* the input that indexes the largest table */
    int mask;      /* an input */
    int attention; /* the weights of the first softmax that the mask reaches, or else of the first of all */
    int past;      /* an input that is a cache */
} QcSequences;

/* `mask` names an input, or is "none", or NULL to have it found. */
bool qc_sequences_find(const QcGraph *graph, const char *mask, QcSequences *sequences, GError **error);
const QcValue *qc_lookup_table(const QcGraph *graph, const QcNode *node); /* NULL if it is no lookup */

/* Of one batch. */
typedef struct {
    const QcSequences *sequences;
    QcTensor *real; /* bool [batch, past + length]; NULL without a mask */
    int64_t length; /* of the new tokens */
    bool any;       /* some position is padding */
    bool causal;    /* no token was seen to attend to a later one */
} QcPadding;

/* `values` holds the graph's tensors. */
QcPadding qc_padding_of(const QcSequences *sequences, const QcFrame *values);
void qc_padding_clear(QcPadding *padding);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QcPadding, qc_padding_clear)
bool qc_padding_is_real(const QcPadding *padding, int64_t row, int64_t position); /* among the new tokens */
int64_t qc_padding_earlier_tokens(const QcPadding *padding,
                                  int64_t row); /* the real ones of the past; it needs a mask */
/* Whether the graph's value, in this shape, is [batch, length, ...]. */
bool qc_padding_has_positions(const QcPadding *padding, int value, QcShape shape);

/* The spans of the graph's value, in this shape, that are no padding; NULL if it has none. */
GArray *qc_padding_spans(const QcPadding *padding, int value, QcShape shape);
/* A tensor of the graph's value with `filler` at the padded positions; or itself, if it has none. */
QcTensor *qc_padding_fill(const QcPadding *padding, int value, const QcTensor *tensor, double filler);
/* For the scores or results of an attention: zeroes what padded queries give, on which sound attentions
 * differ. Padded keys stay, or a lost mask would not show. */
QcTensor *qc_padding_clear_queries(const QcPadding *padding, int value, const QcTensor *tensor);
