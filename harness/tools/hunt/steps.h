/* Single operators with random settings, from which the families are put together. Each takes a float tensor,
 * and gives one. */
#pragma once

#include "harness/tools/hunt/sketch.h"

/* That compute (steps.c). */
int qc_step_any(QcSketch *s, int x); /* of either kind */
int qc_step_activation(QcSketch *s, int x);
int qc_step_clamp(QcSketch *s, int x);
int qc_step_arithmetic(QcSketch *s, int x);
int qc_step_softmax(QcSketch *s, int x);
int qc_step_reduce(QcSketch *s, int x);
int qc_step_batch_norm(QcSketch *s, int x);
int qc_step_layer_norm(QcSketch *s, int x);
int qc_step_where(QcSketch *s, int x);
int qc_step_pool(QcSketch *s, int x);
int qc_step_conv(QcSketch *s, int x);
int qc_step_resize(QcSketch *s, int x);

/* That only move elements (moves.c). */
int qc_step_move(QcSketch *s, int x); /* any of them */
int qc_step_transpose(QcSketch *s, int x);
int qc_step_reshape(QcSketch *s, int x);
int qc_step_pad(QcSketch *s, int x);

int qc_put_transpose(QcSketch *s, int x, QcShape order);
int qc_put_reshape(QcSketch *s, int x, QcShape shape);
int qc_put_slice(QcSketch *s, int x, QcShape starts, QcShape ends, QcShape axes, QcShape steps);
/* Another tensor of this shape: an input, a constant, or one that the graph has already. */
int qc_put_other(QcSketch *s, QcShape shape);
