/* What ONNX's own cases leave out: exact integers, NaN, bad scales, mixed widths, large tensors and
 * errors. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/ops.h"
#include "reference/tensor/random.h"
#include "tests/support/operators.h"
#include "tests/support/testing.h"

static QcGraph *parse(const char *inputs, const char *constants, const char *call) {
    g_autofree char *text =
        g_strdup_printf("<ir_version: 10, opset_import: [\"\" : 21]> g (%s) => (float[] y) <%s> { y = %s }",
                        inputs, constants, call);
    g_autoptr(GError) error = NULL;
    QcGraph *graph = qc_onnx_parse_text(text, &error);
    assert_no_error(error);
    return graph;
}

static QcTensor *evaluate(const QcGraph *graph, QcTensor *const *inputs, GError **error) {
    g_autoptr(QcFrame) values = qc_graph_eval(graph, inputs, QC_AS_DECLARED, error);
    return values ? qc_tensor_ref(values->at[graph->outputs[0]]) : NULL;
}

typedef struct {
    const char *call, *constants; /* the constant e is the expected result */
} Example;

static const Example EXAMPLES[] = {
    /* 9007199254740993 is 2^53 + 1, the first integer that double lacks. */
    {"Add(a, b)", "int64 a = {9007199254740992}, int64 b = {1}, int64 e = {9007199254740993}"},
    {"Equal(a, b)", "int64 a = {9007199254740992}, int64 b = {9007199254740993}, bool e = {0}"},
    {"Neg(a)", "int64 a = {9007199254740993}, int64 e = {-9007199254740993}"},
    {"Clip(a, b)", "int64[2] a = {1, 9007199254740993}, int64 b = {2}, int64[2] e = {2, 9007199254740993}"},
    {"ReduceSum(a)", "int64[2] a = {9007199254740992, 1}, int64[1] e = {9007199254740993}"},
    {"ArgMax(a)", "int64[2] a = {9007199254740992, 9007199254740993}, int64[1] e = {1}"},
    {"MatMul(a, b)", "int64[2] a = {9007199254740992, 1}, int64[2] b = {1, 1}, int64 e = {9007199254740993}"},
    {"Pow(a, b)",
     "int64[3] a = {3, 2, -1}, int64[3] b = {39, -1, -3}, int64[3] e = {4052555153018976267, 0, -1}"},
    {"Div(a, b)", "int64[3] a = {-7, 5, -9223372036854775808}, int64[3] b = {2, 0, -1},"
                  "int64[3] e = {-3, 0, -9223372036854775808}"},
    {"Mod(a, b)",
     "int64[3] a = {-7, 5, -9223372036854775808}, int64[3] b = {2, 0, -1}, int64[3] e = {1, 0, 0}"},
    {"Less(a, b)", "uint64 a = {1}, uint64 b = {18446744073709551615}, bool e = {1}"},
    {"Add(a, a)", "uint8 a = {200}, uint8 e = {144}"},
    {"Cast<to=2>(a)", "int64[2] a = {-1, 9007199254740993}, uint8[2] e = {255, 1}"},
    {"BitShift<direction=\"LEFT\">(a, b)", "uint8 a = {129}, uint8[2] b = {1, 200}, uint8[2] e = {2, 0}"},
    {"BitwiseAnd(a, b)", "int8 a = {-4}, int8 b = {7}, int8 e = {4}"},
    {"BitwiseOr(a, b)", "int8 a = {-4}, int8 b = {5}, int8 e = {-3}"},
    {"BitwiseXor(a, b)", "int8 a = {-4}, int8 b = {5}, int8 e = {-7}"},
    {"BitwiseNot(a)", "uint16 a = {5}, uint16 e = {65530}"},

    {"Relu(a)", "float[3] a = {nan, -inf, inf}, float[3] e = {nan, 0, inf}"},
    {"Clip(a, b, c)", "float[3] a = {nan, -1, 9}, float b = {0}, float c = {6}, float[3] e = {nan, 0, 6}"},
    {"MaxPool<kernel_shape=[2]>(a)",
     "float[1,1,5] a = {1, nan, 2, -inf, -inf}, float[1,1,4] e = {nan, nan, 2, -inf}"},
    {"MaxPool<kernel_shape=[2], pads=[1,0]>(a)", "int8[1,1,2] a = {-128, -5}, int8[1,1,2] e = {-128, -5}"},
    {"Max(a, b)", "float[2] a = {nan, 1}, float[2] b = {1, nan}, float[2] e = {nan, nan}"},
    {"Softmax(a)",
     "float[2,3] a = {-inf, 1000, 1000, 1, nan, 2}, float[2,3] e = {0, 0.5, 0.5, nan, nan, nan}"},

    {"Add(a, b)", "float a = {1}, double b = {1e-12}, double e = {1.000000000001}"},
    {"Concat<axis=0>(a, b)", "float[1] a = {1}, double[1] b = {0.1}, double[2] e = {1, 0.1}"},
    {"Pad(a, b, c)", "double[3] a = {1, 2, 3}, int64[2] b = {-1, 1}, float c = {7}, double[3] e = {2, 3, 7}"},
    {"Pad<mode=\"wrap\">(a, b)", "float[2] a = {1, 2}, int64[2] b = {3, 1}, float[6] e = {2, 1, 2, 1, 2, 1}"},
    {"Slice(a, b, c, d, c)", "float[3] a = {1, 2, 3}, int64[1] b = {9223372036854775807},"
                             "int64[1] c = {-9223372036854775808}, int64[1] d = {0}, float[1] e = {3}"},

    {"QuantizeLinear(a, s, z)",
     "float[4] a = {1, 3, -900, 900}, float s = {2}, int8 z = {1}, int8[4] e = {1, 3, -128, 127}"},
    {"QuantizeLinear(a, s)", "float[3] a = {1, -1, 0}, float s = {0}, uint8[3] e = {255, 0, 0}"},
    {"QuantizeLinear<axis=0>(a, s, z)", "float[4] a = {4, 4, 4, 4}, float[4] s = {0, -2, inf, nan},"
                                        "int16[4] z = {9, 9, 9, 9}, int16[4] e = {32767, 7, 9, -32768}"},
    {"QuantizeLinear<axis=-1>(a, s, z)",
     "float[1,2] a = {1e30, -6}, float[2] s = {1, 2}, int32[2] z = {0, 0},"
     "int32[1,2] e = {2147483647, -3}"},
    /* 0.75 / 0.1f rounds to the tie 7.5 in float, and is 7.4999999 in double. */
    {"QuantizeLinear(a, s)", "float a = {0.75}, float s = {0.1}, uint8 e = {8}"},
    {"QuantizeLinear(a, s)", "double a = {0.75}, float s = {0.1}, uint8 e = {7}"},
    {"QuantizeLinear<axis=0>(a, s)", "float[2] a = {0.75, 1}, float[2] s = {0.1, 1}, uint8[2] e = {8, 1}"},
    {"QuantizeLinear<axis=0>(a, s)", "double[2] a = {0.75, 1}, float[2] s = {0.1, 1}, uint8[2] e = {7, 1}"},
    {"DequantizeLinear(a, s)", "int32 a = {16777217}, double s = {0.5}, double e = {8388608.5}"},
    {"MatMulInteger(a, b, c, d)",
     "uint8[2,1] a = {5, 7}, int8[1,2] b = {3, -3}, uint8[2] c = {1, 2}, int8[2] d = {1, -1},"
     "int32[2,2] e = {8, -8, 10, -10}"},
    {"QLinearConv<pads=[1,0]>(a, s, z, w, t, u, s, z, b)",
     "uint8[1,1,1] a = {14}, float s = {0.5}, uint8 z = {10}, int8[2,1,2] w = {9, 3, 9, 3}, float[2] t = {1, "
     "0.5},"
     "int8[2] u = {0, 1}, int32[2] b = {1, 4}, uint8[1,2,1] e = {23, 16}"},

    /* Padded in full, this input would take 16 TiB. Only the middle tap meets it. */
    {"Conv<dilations=[1048576,1048576], pads=[1048576,1048576,1048576,1048576]>(a, w, b)",
     "float[1,1,1,2] a = {1, 2}, float[2,1,3,3] w = {9,9,9,9,3,9,9,9,9,9,9,9,9,5,9,9,9,9}, float[2] b = {10, "
     "20},"
     "float[1,2,1,2] e = {13, 16, 25, 30}"},
    {"AveragePool<kernel_shape=[1000], strides=[500], pads=[999,999]>(a)",
     "float[1,1,2] a = {1, 2}, float[1,1,3] e = {1, 1.5, 2}"},
    {"LpPool<kernel_shape=[2]>(a)", "float[1,1,3] a = {3, -4, 0}, float[1,1,2] e = {5, 4}"},
    {"GlobalLpPool<p=1>(a)", "float[1,1,3] a = {3, -4, 0}, float[1,1,1] e = {7}"},
    {"LpNormalization<axis=0>(a)", "float[2,2] a = {3, 0, -4, 0}, float[2,2] e = {0.6, 0, -0.8, 0}"},
    {"GroupNormalization<num_groups=2, epsilon=3.0>(a, s, b)",
     "float[1,4,1] a = {1, 3, 9, 7}, float[4] s = {2, 4, 6, 8}, float[4] b = {10, 20, 30, 40}, float[1,4,1] "
     "e = {9, 22, 33, 36}"},
    {"Einsum<equation=\"i,j,j->i\">(a, b, a)",
     "float[2] a = {1, 2}, float[2] b = {3, 4}, float[2] e = {11, 22}"},
};

static void examples_give_their_exact_results(G_GNUC_UNUSED void **state) {
    for (size_t i = 0; i < G_N_ELEMENTS(EXAMPLES); i++) {
        g_autoptr(QcGraph) graph = parse("", EXAMPLES[i].constants, EXAMPLES[i].call);
        g_autoptr(GError) error = NULL;
        g_autoptr(QcTensor) y = evaluate(graph, NULL, &error);
        assert_no_error(error);
        const QcTensor *e = qc_graph_constant(graph, qc_graph_find_value(graph, "e"));
        bool same = y->dtype == e->dtype && qc_shape_equal(y->shape, e->shape);
        for (size_t j = 0; same && j < y->count; j++) {
            double a = qc_tensor_get(y, j), b = qc_tensor_get(e, j);
            same = (a == b || (isnan(a) && isnan(b))) && qc_tensor_get_int(y, j) == qc_tensor_get_int(e, j);
        }
        if (!same)
            fail_msg("%s is wrong for %s", EXAMPLES[i].call, EXAMPLES[i].constants);
    }
}

static void bad_operands_are_explained(G_GNUC_UNUSED void **state) {
    const char *constants =
        "float[2,2] a = {1, 2, 3, 4}, float[1,1,2] x = {1, 2}, float[1,1,3] w = {1, 2, 3},"
        "int64[1] i = {3}, int64[2] huge = {100000, 100000}";
    const char *cases[][2] = {
        {"Gather(a, i)", "node 'y' (Gather): index 3 is out of range for axis 0 of [2,2]"},
        {"Reshape(a, i)", "the shape [2,2] cannot be reshaped to [3]"},
        {"Add(a, i)", "the operands are float32 and int64"},
        {"Add(a)", "input 1 is missing"},
        {"Relu(a, a)", "2 inputs are too many"},
        {"Sqrt(i)", "input 0 is int64, and must be a float"},
        {"Softmax<axis=2>(a)", "axis 2 is out of range for rank 2"},
        {"MatMul(a, w)", "2 columns meet 1 rows"},
        {"Conv(x, w)", "too small for the kernel"},
        {"Conv<strides=[0]>(w, x)", "strides holds 0"},
        {"Conv<group=2>(w, x)", "with group = 2 does not fit"},
        {"Gelu<approximate=\"fast\">(a)", "must be one of none, tanh"},
        {"ConstantOfShape(huge)", "past the limit of 4 GiB"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(QcGraph) graph = parse("", constants, cases[i][0]);
        g_autoptr(GError) error = NULL;
        assert_null(evaluate(graph, NULL, &error));
        assert_contains(error->message, cases[i][1]);
    }
}

static QcTensor *apply(const char *call, QcTensor *x, QcTensor *z) {
    g_autoptr(QcGraph) graph = parse("double[] x, double[] z", "int64[2] axes = {0, 2}", call);
    g_autoptr(GError) error = NULL;
    QcTensor *y = evaluate(graph, (QcTensor *[]){x, z}, &error);
    assert_no_error(error);
    return y;
}

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu(double x) {
    return x / 2 * (1 + erf(x / sqrt(2)));
}

static double gelu_tanh(double x) {
    return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
}

static double mish(double x) {
    return x * tanh(log1p(exp(x)));
}

static void functions_agree_with_libm_to_double_rounding(G_GNUC_UNUSED void **state) {
    const struct {
        const char *call;
        double (*exact)(double);
        double floor; /* of the size that the error is measured against, where a sum with 1 cancels */
    } functions[] = {
        {"Exp(x)", exp, DBL_MIN},   {"Erf(x)", erf, 0},   {"Sigmoid(x)", logistic, DBL_MIN},
        {"Tanh(x)", tanh, 0},       {"Gelu(x)", gelu, 1}, {"Gelu<approximate=\"tanh\">(x)", gelu_tanh, 1},
        {"Mish(x)", mish, DBL_MIN},
    };
    QcRandom random = qc_random_new(1, "arguments");
    g_autoptr(QcTensor) x = qc_tensor_empty(QC_F64, QC_SHAPE(40001));
    for (size_t i = 0; i < x->count; i++)
        qc_tensor_set(x, i, ldexp(qc_random_uniform(&random, -1, 1), (int)qc_random_int(&random, -12, 9)));
    qc_tensor_write(x, 0, 7, (double[]){0, NAN, INFINITY, 709.7, 710, -740, -1e300});
    for (size_t f = 0; f < G_N_ELEMENTS(functions); f++) {
        g_autoptr(QcTensor) y = apply(functions[f].call, x, x);
        for (size_t i = 0; i < x->count; i++) {
            double exact = functions[f].exact(qc_tensor_get(x, i));
            assert_near(qc_tensor_get(y, i), exact,
                        isinf(exact) ? 0 : 1e-14 * fmax(fabs(exact), functions[f].floor));
        }
    }
}

enum { A = 5, B = 37, C = 601 }; /* past one chunk in a row, and past the size for threads in all */

static double at(const QcTensor *tensor, size_t a, size_t b, size_t c) {
    const int64_t *dims = tensor->shape.dims;
    return qc_tensor_get(tensor, (a % dims[0] * dims[1] + b % dims[1]) * dims[2] + c % dims[2]);
}

static QcTensor *noise(QcShape shape) {
    QcRandom random = qc_random_new(shape.dims[0], "noise");
    g_autoptr(QcTensor) tensor = qc_random_tensor(&random, shape, 1, 2);
    return qc_tensor_cast(tensor, QC_F64);
}

static void large_tensors_match_naive_loops(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = noise(QC_SHAPE(A, B, C));
    g_autoptr(QcTensor) z = noise(QC_SHAPE(1, B, 1));
    g_autoptr(QcTensor) difference = apply("Sub(z, x)", x, z);
    g_autoptr(QcTensor) turned = apply("Transpose<perm=[2,0,1]>(x)", x, z);
    g_autoptr(QcTensor) softmax = apply("Softmax<axis=1>(x)", x, z);
    g_autoptr(QcTensor) pooled = apply("MaxPool<kernel_shape=[2], dilations=[3], pads=[3,0]>(x)", x, z);
    g_autoptr(QcTensor) squares = apply("Mul(z, z)", x, z);
    g_autoptr(QcTensor) batch = apply("BatchNormalization<epsilon=0.5>(x, z, z, z, z)", x, squares);
    for (size_t a = 0; a < A; a++)
        for (size_t c = 0; c < C; c++) {
            double total = 0;
            for (size_t b = 0; b < B; b++)
                total += exp(at(x, a, b, c));
            for (size_t b = 0; b < B; b++) {
                double value = at(x, a, b, c);
                assert_near(at(difference, a, b, c), at(z, a, b, c) - value, 0);
                assert_near(at(turned, c, a, b), value, 0);
                assert_near(at(softmax, a, b, c), exp(value) / total, 1e-14);
                assert_near(at(pooled, a, b, c), c < 3 ? value : fmax(value, at(x, a, b, c - 3)), 0);
                double own = at(squares, a, b, c);
                assert_near(at(batch, a, b, c), (value - own) / sqrt(own + 0.5) * own + own, 1e-12);
            }
        }
}

static void large_statistics_match_naive_loops(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = noise(QC_SHAPE(A, B, C));
    g_autoptr(QcTensor) z = noise(QC_SHAPE(1, 1, C));
    g_autoptr(QcTensor) sums = apply("ReduceSum(x, axes)", x, z);
    g_autoptr(QcTensor) means = apply("GlobalAveragePool(x)", x, z);
    g_autoptr(QcTensor) layer = apply("LayerNormalization<epsilon=0.5>(x, z, z)", x, z);
    for (size_t b = 0; b < B; b++) {
        double total = 0;
        for (size_t a = 0; a < A; a++) {
            double mean = 0, variance = 0;
            for (size_t c = 0; c < C; c++)
                mean += at(x, a, b, c) / C;
            for (size_t c = 0; c < C; c++)
                variance += pow(at(x, a, b, c) - mean, 2) / C;
            for (size_t c = 0; c < C; c++)
                assert_near(at(layer, a, b, c),
                            ((at(x, a, b, c) - mean) / sqrt(variance + 0.5) + 1) * at(z, a, b, c), 1e-12);
            assert_near(at(means, a, b, 0), mean, 1e-13);
            total += mean * C;
        }
        assert_near(at(sums, 0, b, 0), total, 1e-9);
    }
}

static void reshapes_share_their_data(G_GNUC_UNUSED void **state) {
    g_autoptr(QcTensor) x = noise(QC_SHAPE(2, 3));
    const char *calls[] = {"Flatten(x)", "Unsqueeze(x, axes)", "Squeeze(x)", "Identity(x)", "Dropout(x)"};
    for (size_t i = 0; i < G_N_ELEMENTS(calls); i++) {
        g_autoptr(QcTensor) y = apply(calls[i], x, x);
        assert_ptr_equal(y->data, x->data);
    }
}

static void the_manual_lists_exactly_the_table(G_GNUC_UNUSED void **state) {
    g_autoptr(GPtrArray) names = test_operator_names();
    g_autoptr(GString) list = g_string_new(NULL);
    g_string_printf(list, "## The %u operators\n\n", names->len - 1);
    for (guint i = 0; i < names->len; i++)
        if (!g_str_has_prefix(names->pdata[i], "qcheck."))
            g_string_append_printf(list, "%s%s", i ? ", " : "", (const char *)names->pdata[i]);
    g_string_append(list, ".\n");
    g_autofree char *page = NULL;
    assert_true(g_file_get_contents(QCHECK_SOURCE_DIR "/docs/operators.md", &page, NULL, NULL));
    if (!strstr(page, list->str)) {
        (void)fputs(list->str, stderr);
        fail_msg("docs/operators.md lacks the section above; run scripts/update-docs");
    }
}

/* With half_pixel, output i lies at ((2i + 1) in - out) / (2 out), which integers hold exactly. */
static void a_nearest_resize_to_sizes_breaks_ties_as_specified(G_GNUC_UNUSED void **state) {
    static const char *const MODES[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
    for (int64_t trial = 0; trial < 4 * 24 * 24; trial++) {
        int64_t mode = trial % 4, in = 1 + trial / 4 % 24, out = 1 + trial / 96;
        g_autofree char *size = g_strdup_printf(
            "int64[1] size = {%d}, int64 zero = {0}, int64 one = {1}, int64 end = {%d}", (int)out, (int)in);
        g_autofree char *call = g_strdup_printf(
            "Identity(r) x = Range(zero, end, one) r = Resize<nearest_mode=\"%s\">(x, , , size)",
            MODES[mode]);
        g_autoptr(QcGraph) graph = parse("", size, call);
        g_autoptr(QcTensor) picked = evaluate(graph, NULL, NULL);
        const int64_t nudges[] = {out - 1, out, 0, 2 * out - 1};
        for (int64_t i = 0; i < out; i++) {
            int64_t source = ((2 * i + 1) * in - out + nudges[mode]) / (2 * out);
            assert_int_equal(qc_tensor_get_int(picked, i), CLAMP(source, 0, in - 1));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(examples_give_their_exact_results),
        cmocka_unit_test(bad_operands_are_explained),
        cmocka_unit_test(functions_agree_with_libm_to_double_rounding),
        cmocka_unit_test(large_tensors_match_naive_loops),
        cmocka_unit_test(large_statistics_match_naive_loops),
        cmocka_unit_test(reshapes_share_their_data),
        cmocka_unit_test(the_manual_lists_exactly_the_table),
        cmocka_unit_test(a_nearest_resize_to_sizes_breaks_ties_as_specified),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
