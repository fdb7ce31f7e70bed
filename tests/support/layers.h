/* Seeded layers as kernel bodies, and the comparison of a kernel with the same body run in double. */
#pragma once

#include "reference/kernels.h"
#include "reference/kernels/base/layer.h"
#include "reference/tensor/random.h"

typedef struct {
    const char *op;                   /* Conv, ConvTranspose, Gemm or MatMul */
    int rank;                         /* spatial; of a MatMul, the axes before its rows */
    int64_t batch, groups, ins, outs; /* channels per group */
    int64_t size[3], kernel[3], stride[3], dilation[3], pads[2][3], output_padding[3];
    bool transpose_input, transpose_weight, bias, residual;
    const char *activation; /* an operator, or NULL */

    QcDtype input, output, weight; /* QC_UNDEFINED for float */
    int largest_weight;            /* in levels from the zero point */
    bool per_channel, weight_zero_points;
} TestLayer;

typedef struct {
    QcGraph *body;
    QcFrame *inputs;
} TestCase;

void test_case_clear(TestCase *test);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TestCase, test_case_clear)
TestCase test_case_new(void);
/* Adds an input of random values, and gives its real value: through a DequantizeLinear, unless it is
 * float. */
int test_case_input(TestCase *test, QcRandom *random, QcShape shape, QcQparams qparams);
/* Makes `value` the output, and infers. With a dtype it is quantized first, to a range that clips a
 * little. */
void test_case_finish(TestCase *test, int value, QcDtype dtype);
QcQparams test_random_qparams(QcRandom *random, QcDtype dtype);

TestLayer test_layer_random(QcRandom *random); /* float */
TestLayer test_layer_conv(int64_t ins, int64_t outs, int64_t size,
                          int64_t kernel); /* 2-D, padded, with a bias */
/* The weight is the constant "w", and its scale "w_scale". */
TestCase test_layer_build(const TestLayer *layer, QcRandom *random);
const char *test_layer_text(const TestLayer *layer); /* interned */

QcTensor *test_kernel_run(QcKernel *kernel, const TestCase *test);
/* A float output may be off by `tolerance` times the largest one. An integer output may be off by a step,
 * where the exact value is within `tolerance` steps of a tie. Prints the first element that is not. */
bool test_output_matches(const TestCase *test, const QcTensor *output, double tolerance);
/* Makes a kernel, runs it, asserts the above, and gives the implementation. */
const char *test_kernel_check(QcKernelMaker maker, const TestCase *test, double tolerance, const char *label);

/* For damaging a case. Constants are private to it, so they may be written to. */
QcTensor *test_case_constant(const TestCase *test, const char *name);
QcNode *test_case_node(const TestCase *test, const char *name);
void test_fill(QcTensor *tensor, double value);
