/* The geometry of a Conv or ConvTranspose, with auto_pad and output_shape resolved. It always has three
 * spatial axes: with fewer, the leading ones have size 1. */
#pragma once

#include "reference/graph/graph.h"

typedef struct {
    bool transposed;
    int spatial_rank;
    int64_t batch, groups, in_channels, out_channels; /* channels are counted over all groups */
    int64_t in[3], out[3], kernel[3], stride[3], dilation[3];
    /* Conv reads in = out * stride + tap * dilation - pad_before; ConvTranspose swaps in and out. There,
     * pad_after has output_padding taken off, and either pad may be negative. */
    int64_t pad_before[3], pad_after[3];
    QcShape output;
} QcConvolution;

bool qc_convolution_of(const QcNode *node, QcShape input, QcShape weight, QcConvolution *geometry,
                       GError **error);

/* One output element without the bias, by the definition. *magnitude receives the sum of |term|. */
double qc_convolution_element(const QcConvolution *geometry, const QcTensor *input, const QcTensor *weight,
                              size_t index, double *magnitude);

/* Where along an axis a tap reads for an output, or QC_NONE. */
int64_t qc_convolution_source(const QcConvolution *g, int axis, int64_t out, int64_t tap);
