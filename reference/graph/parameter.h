/* Parameters as they are stored: a view of the model's own bytes, with the scales that make them real. */
#pragma once

#include "reference/graph/graph.h"

/* A value that is fixed before the run: a constant, or the DequantizeLinear of one. Tensors are lent. */
typedef struct {
    const QcTensor *stored;
    const QcTensor *scale;      /* NULL for a plain constant; else one element, or one per slice of `axis` */
    const QcTensor *zero_point; /* may be NULL */
    int axis;                   /* not negative; QC_NONE with one scale */
    /* If not 0, `scale` has the stored shape, but with one element for every `block` along `axis`. */
    int64_t block;
} QcParameter;

bool qc_parameter_of(const QcGraph *graph, int value, QcParameter *parameter);
bool qc_real_parameter_of(const QcGraph *graph, int value, QcParameter *parameter); /* no plain integers */
/* Whether it is a matrix too large to be expanded. Products and lookups read such a one a tile at a time. */
bool qc_parameter_is_streamed(const QcParameter *parameter);
size_t qc_parameter_slice(const QcParameter *parameter, size_t index); /* which scale an element has */
QcTensor *qc_parameter_real(const QcParameter *parameter, QcDtype dtype);
double qc_parameter_max_abs(const QcParameter *parameter); /* over the finite real values */
/* The real values of some elements, and the size of their steps (0 without a scale); either may be NULL. */
void qc_parameter_read(const QcParameter *parameter, size_t first, size_t count, double *values,
                       double *steps);
/* The scale and the zero point of each of some elements. */
void qc_parameter_grid(const QcParameter *parameter, size_t first, size_t count, double *scales,
                       double *zeros);
void qc_dequantize_doubles(double *values, size_t count, double scale, double zero);

/* A weight as a matrix with a row for each output channel, whichever axis holds those. */
typedef struct {
    QcParameter parameter;
    int64_t count, width;
    int64_t per_group, run; /* rows of a group, and elements of a row that lie side by side */
} QcRows;

/* `groups` split the first axis, and each has its own rows along `axis`, as in a ConvTranspose. */
QcRows qc_rows_of(const QcParameter *weight, int axis, int64_t groups);
size_t qc_rows_index(const QcRows *rows, int64_t row, int64_t column); /* among the stored elements */
/* A tile of `count` rows, as qc_parameter_read gives them. */
void qc_rows_read(const QcRows *rows, int64_t first, int64_t count, double *values, double *steps);
