/* Quantizers for sketches, with ranges from the values that they will see. */
#pragma once

#include "harness/tools/hunt/sketch.h"

QcDtype qc_any_integers(QcSketch *s);
/* QuantizeLinear and DequantizeLinear. Now and then the range clips, or each channel has its own. */
int qc_put_qdq(QcSketch *s, int x, QcDtype dtype);
/* Draws the float sketch's graph again in QDQ form, as a quantizer would, with a few quantizers left out. */
QcSketch *qc_sketch_quantize(const QcSketch *plain);
/* Not one with quantizers of its own, nor one that compares or rounds: on a grid, ties would decide. */
bool qc_sketch_can_quantize(const QcSketch *plain);
