/* The saturation model against a literal pairwise loop, and against oneDNN itself where this CPU
 * saturates. */
#include <math.h>

#include "quantized/kernels.h"
#include "quantized/kernels/saturation.h"
#include "quantized/kernels/specialists.h"
#include "reference/kernels/base/eval.h"
#include "reference/kernels/base/product.h"
#include "tests/support/layers.h"
#include "tests/support/saturates.h"
#include "tests/support/testing.h"

static TestLayer full_range(TestLayer layer, QcDtype input) {
    layer.input = input;
    layer.weight = QC_I8;
    layer.largest_weight = 127;
    layer.activation = NULL;
    return layer;
}

/* Whether oneDNN takes the layer as one primitive, or leaves it to the exact kernel. */
static bool runs_in_int8(const TestCase *test) {
    QcKernel *kernel = qc_kernel_onednn_layer(test->body);
    QcShortcut *shortcut = (QcShortcut *)kernel;
    g_autoptr(QcTensor) output = kernel ? shortcut->attempt(shortcut, test->inputs->at, NULL) : NULL;
    qc_kernel_free(kernel);
    return output != NULL;
}

static QcSaturation *saturation_of(const TestCase *test, QcLayer *layer) {
    assert_true(qc_layer_of(test->body, layer));
    return qc_saturation_new(layer);
}

static double literal_error(const QcLayer *layer, const QcProduct *product, const QcTensor *input,
                            size_t index, QcPairOrder order) {
    double shift = input->dtype == QC_I8 ? 128 : 0, error = 0, pair = 0;
    int64_t members = 0;
    size_t input_at = 0, weight_at = 0;
    for (int64_t tap = 0; tap < product->taps; tap++) {
        bool inside = qc_product_tap(product, index, tap, &input_at, &weight_at);
        if (order == QC_PAIRS_BY_CHANNEL)
            members = 0;
        for (int64_t i = 0; i < product->depth && (inside || order == QC_PAIRS_FLATTENED); i++) {
            double x = inside ? qc_tensor_get(input, input_at + i * product->input_step)
                              : layer->input_qparams.zero_point;
            double term =
                (x + shift) * qc_tensor_get(layer->weight.stored, weight_at + i * product->weight_step);
            pair = members++ % 2 ? pair + term : term;
            error += CLAMP(pair, INT16_MIN, INT16_MAX) - pair;
        }
    }
    return error * layer->input_qparams.scale *
           qc_tensor_get(layer->weight.scale, qc_parameter_slice(&layer->weight, weight_at));
}

static void both_orders_match_a_literal_loop_and_keep_the_bounds(G_GNUC_UNUSED void **state) {
    int saturated = 0;
    for (int seed = 0; seed < 120; seed++) {
        QcRandom random = qc_random_new(seed, "literal");
        TestLayer spec = full_range(test_layer_random(&random), seed % 3 ? QC_U8 : QC_I8);
        g_auto(TestCase) test = test_layer_build(&spec, &random);
        QcLayer layer;
        g_autoptr(QcSaturation) saturation = saturation_of(&test, &layer);
        const QcTensor *input = test.inputs->at[0];
        QcProduct product;
        assert_true(qc_product_of(layer.core, input->shape, layer.weight.stored->shape, &product));
        size_t count = product.outer * product.channels * product.plane;
        for (QcPairOrder order = 0; saturation && order < QC_PAIRS_COUNT; order++) {
            g_autoptr(QcTensor) errors = qc_saturation_error(saturation, input, order);
            saturated += errors != NULL;
            for (size_t index = 0; index < count; index += 1 + count / 150) {
                double expected = literal_error(&layer, &product, input, index, order), lowest, highest;
                assert_near(errors ? qc_tensor_get(errors, index) : 0, expected, 1e-12);
                qc_saturation_bounds(saturation, input, index, &lowest, &highest);
                assert_true(lowest - 1e-12 <= expected && expected <= highest + 1e-12);
            }
        }
    }
    assert_true(saturated > 120);
}

/* With every scale 1 and a float output, oneDNN hands over its integer sums. */
static void pairs_by_channel_are_what_onednn_does(G_GNUC_UNUSED void **state) {
    int saturated[3] = {0};
    for (int seed = 0; seed < 300; seed++) {
        QcRandom random = qc_random_new(seed, "onednn");
        TestLayer spec = full_range(test_layer_random(&random), seed % 3 ? QC_U8 : QC_I8);
        spec.bias = spec.residual = false;
        g_auto(TestCase) test = test_layer_build(&spec, &random);
        test_fill(test_case_constant(&test, "x_real_scale"), 1);
        test_fill(test_case_constant(&test, "w_scale"), 1);
        g_autoptr(QcKernel) kernel = qc_kernel_onednn(test.body);
        g_autoptr(QcTensor) actual = test_kernel_run(kernel, &test);
        g_autoptr(QcFrame) values = qc_graph_eval(test.body, test.inputs->at, QC_IN_DOUBLE, NULL);
        QcLayer layer;
        g_autoptr(QcSaturation) saturation = saturation_of(&test, &layer);
        bool saturates = saturation && test_onednn_saturates() && runs_in_int8(&test);
        g_autoptr(QcTensor) errors =
            saturates ? qc_saturation_error(saturation, test.inputs->at[0], QC_PAIRS_BY_CHANNEL) : NULL;
        saturated[qc_node_is(layer.core, "Conv")            ? 0
                  : qc_node_is(layer.core, "ConvTranspose") ? 1
                                                            : 2] += errors != NULL;
        for (size_t i = 0; i < actual->count; i++) {
            double expected =
                qc_tensor_get(values->at[test.body->outputs[0]], i) + (errors ? qc_tensor_get(errors, i) : 0);
            if (qc_tensor_get(actual, i) != expected)
                fail_msg("%s on %s: element %zu is %.0f, not %.0f", test_layer_text(&spec),
                         kernel->implementation, i, qc_tensor_get(actual, i), expected);
        }
    }
    for (int kind = 0; kind < 3; kind++)
        assert_int_equal(saturated[kind] > 0, test_onednn_saturates());
}

static void a_pair_saturates_from_the_first_unit_past_int16(G_GNUC_UNUSED void **state) {
    static const struct {
        double weights[2], inputs[2], error;
    } CASES[] = {
        {{127, 2}, {255, 191}, 0}, /* 32767 */
        {{127, 3}, {254, 170}, -1},
        {{-128, -1}, {255, 128}, 0}, /* -32768 */
        {{-128, -1}, {255, 129}, 1},
        {{127, 127}, {255, 255}, 32767 - 64770},
        {{-128, -128}, {255, 255}, 65280 - 32768},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        QcRandom random = qc_random_new(1, "edge");
        TestLayer spec = full_range(test_layer_conv(2, 1, 1, 1), QC_U8);
        g_auto(TestCase) test = test_layer_build(&spec, &random);
        test_fill(test_case_constant(&test, "x_real_scale"), 0.5);
        test_fill(test_case_constant(&test, "w_scale"), 4);
        qc_tensor_write(test_case_constant(&test, "w"), 0, 2, CASES[i].weights);
        qc_tensor_write(test.inputs->at[0], 0, 2, CASES[i].inputs);
        QcLayer layer;
        g_autoptr(QcSaturation) saturation = saturation_of(&test, &layer);
        g_autoptr(QcTensor) errors = qc_saturation_error(saturation, test.inputs->at[0], QC_PAIRS_FLATTENED);
        assert_int_equal(errors != NULL, CASES[i].error != 0);
        assert_near(errors ? qc_tensor_get(errors, 0) : 0, 2 * CASES[i].error, 0);
        double lowest, highest;
        qc_saturation_bounds(saturation, test.inputs->at[0], 0, &lowest, &highest);
        assert_int_equal(highest > lowest, CASES[i].error != 0);
    }
}

static bool can_saturate(TestLayer spec) {
    QcRandom random = qc_random_new(1, "safe");
    g_auto(TestCase) test = test_layer_build(&spec, &random);
    QcLayer layer;
    g_autoptr(QcSaturation) saturation = saturation_of(&test, &layer);
    return saturation != NULL;
}

static void safe_layers_have_no_model(G_GNUC_UNUSED void **state) {
    TestLayer risky = full_range(test_layer_conv(8, 8, 4, 3), QC_U8), narrow = risky, depthwise = risky,
              unsigned_weights = risky;
    narrow.largest_weight = 63;
    depthwise.groups = 8, depthwise.ins = depthwise.outs = 1;
    unsigned_weights.weight = QC_U8;
    assert_true(can_saturate(risky));
    assert_false(can_saturate(narrow));
    assert_false(can_saturate(depthwise));
    assert_false(can_saturate(unsigned_weights));
    assert_false(can_saturate(full_range(risky, QC_U16)));
    assert_false(can_saturate(test_layer_conv(8, 8, 4, 3)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_orders_match_a_literal_loop_and_keep_the_bounds),
        cmocka_unit_test(pairs_by_channel_are_what_onednn_does),
        cmocka_unit_test(a_pair_saturates_from_the_first_unit_past_int16),
        cmocka_unit_test(safe_layers_have_no_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
