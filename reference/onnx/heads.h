/* What every fused attention is made of, spelled in standard operators, in the order that exporters spell it:
 * heads are split, rotated and joined to their cache, and then they attend. */
#pragma once

#include "reference/onnx/expansion.h"

typedef struct {
    int query, key, value; /* [batch, heads, length, size] */
    bool grouped;          /* the keys and values may have fewer heads than the query */
    int biases[2];         /* added to the scores, or QC_NONE */
    int start; /* the first query's place among the keys, a scalar or [batch,1,1,1]; QC_NONE is 0 */
    int64_t behind, ahead; /* how many keys a query sees before and after its own place; negative for all */
    int lengths;           /* of each sample's keys, as [batch,1,1,1]; or QC_NONE */
    int sink;              /* a score that only enlarges the softmax's denominator; or QC_NONE */
    bool clears_blind;     /* a query that sees no key gives zeros rather than NaN */
    int stages[4];         /* results: the scores when scaled, capped and masked, and the weights */
} QcHeads;

/* Every query sees every key. */
QcHeads qc_heads_new(int query, int key, int value);
/* Takes `scale` and `softcap` from the node. Gives [batch, heads, length, size]. */
int qc_heads_attend(QcExpansion *e, QcHeads *heads, int output);
int qc_heads_split(QcExpansion *e, int value, int64_t count);
void qc_heads_merge(QcExpansion *e, int value); /* into the node's first output */
/* The keys or values of `past`, which may be QC_NONE, and then the new ones. */
int qc_heads_append(QcExpansion *e, int past, int fresh, int output);
/* 0 where `attends` is true, and else the penalty. */
int qc_heads_bias(QcExpansion *e, int attends, double penalty);

/* Turns the pairs of each head's first `width` elements. `cos` and `sin` hold one angle for each pair, as
 * [batch, length, width / 2] (rotary.c). */
int qc_heads_rotate(QcExpansion *e, int value, int cos, int sin, int64_t width, bool interleaved, int output);
