/* The map between integers and reals: real = (integer - zero_point) * scale. */
#pragma once

#include "reference/graph/graph.h"

/* For a whole tensor. With a scale of 1 and no zero point it also describes a tensor that is not quantized.
 */
typedef struct {
    QcDtype dtype;
    double scale;
    int32_t zero_point;
} QcQparams;

#define QC_UNQUANTIZED ((QcQparams){QC_UNDEFINED, 1, 0})

bool qc_qparams_equal(QcQparams a, QcQparams b);
double qc_qparams_low(QcQparams qparams); /* the real range that the integers span */
double qc_qparams_high(QcQparams qparams);
/* Of a QuantizeLinear or DequantizeLinear; false for other nodes, and for per-axis or computed ones. */
bool qc_qparams_of_node(const QcGraph *graph, const QcNode *node, QcQparams *qparams);
/* Appends a QuantizeLinear or a DequantizeLinear from `input` to `output`. */
QcNode *qc_qparams_add_node(QcGraph *graph, const char *op, QcQparams qparams, int input, int output);

/* As QuantizeLinear and DequantizeLinear do. A float64 input is divided in double, any other in float. */
QcTensor *qc_quantize(const QcTensor *real, QcQparams qparams);
QcTensor *qc_dequantize(const QcTensor *integers, QcQparams qparams, QcDtype dtype);

/* A value that is fixed before the run: a constant, or the DequantizeLinear of one. Tensors are lent. */
typedef struct {
    const QcTensor *stored;
    const QcTensor *scale;      /* NULL for a plain constant; else one element, or one per slice of `axis` */
    const QcTensor *zero_point; /* may be NULL */
    int axis;                   /* not negative; QC_NONE with one scale */
} QcParameter;

bool qc_parameter_of(const QcGraph *graph, int value, QcParameter *parameter);
size_t qc_parameter_slice(const QcParameter *parameter, size_t index); /* which scale an element has */
QcTensor *qc_parameter_real(const QcParameter *parameter, QcDtype dtype);
