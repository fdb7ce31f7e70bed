/* The map between integers and reals: real = (integer - zero_point) * scale. */
#pragma once

#include "reference/graph/parameter.h"

/* For a whole tensor. With a scale of 1 and no zero point it also describes a tensor that is not
 * quantized. */
typedef struct {
    QcDtype dtype;
    double scale;
    int32_t zero_point;
    int32_t spare[2]; /* levels at the bottom and the top of the dtype that the writer leaves unused */
} QcQparams;

#define QC_UNQUANTIZED ((QcQparams){QC_UNDEFINED, 1, 0})

/* ONNX spells a quantizer of fewer bits as a QuantizeLinear and a Clip of its integers. Here that is one
 * node, with the Clip's limits in this attribute; saving it gives the two again. */
#define QC_LEVELS "levels"

bool qc_qparams_equal(QcQparams a, QcQparams b); /* whether they read an integer alike */
QcFormat qc_qparams_integers(QcQparams qparams); /* without the spare levels */
QcQparams qc_qparams_narrowed(QcQparams qparams, const QcNode *writer); /* to its QC_LEVELS, if any */
double qc_qparams_low(QcQparams qparams); /* the real range that the integers span */
double qc_qparams_high(QcQparams qparams);
/* Of a QuantizeLinear or DequantizeLinear; false for other nodes, for per-axis or computed ones, and for
 * levels that are packed or floats. */
bool qc_qparams_of_node(const QcGraph *graph, const QcNode *node, QcQparams *qparams);
/* Appends a QuantizeLinear or a DequantizeLinear from `input` to `output`. */
QcNode *qc_qparams_add_node(QcGraph *graph, const char *op, QcQparams qparams, int input, int output);

/* As QuantizeLinear and DequantizeLinear do. A float64 input is divided in double, any other in float. */
QcTensor *qc_quantize(const QcTensor *real, QcQparams qparams);
QcTensor *qc_dequantize(const QcTensor *integers, QcQparams qparams, QcDtype dtype);
