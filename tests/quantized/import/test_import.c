/* The QDQ import: the form that it gives, and that every tensor keeps the values of the integer operators. */
#include <string.h>

#include "quantized/import.h"
#include "reference/graph/qparams.h"
#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

static const char CONSTANTS[] =
    "float s = {0.03}, uint8 z = {101}, float s2 = {0.071}, uint8 z2 = {7}, float nought = {0},"
    "int8[2,2,1,1] k = {50, -30, 20, 90}, int8[2,2] w = {11, -70, 45, 23}, float[2] ws = {0.011, 0.017},"
    "int8 wz = {3}, int32[2] bias = {900, -400}, float[1,2,1,1] shift = {0.4, -2}, float[2,1] rows = {1, 2},"
    "int64[8] pads = {0,0,1,0,0,0,0,1}, int64[1] flat = {4}";

static void assert_same_values(const QcGraph *before, const QcGraph *after) {
    QcRandom random = qc_random_new(3, "x");
    g_autoptr(QcTensor) input = qc_random_tensor(&random, QC_SHAPE(1, 2, 2, 2), 0, 1);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcFrame) expected = qc_graph_eval(before, &input, QC_AS_DECLARED, &error);
    assert_no_error(error);
    g_autoptr(QcFrame) actual = qc_graph_eval(after, &input, QC_AS_DECLARED, &error);
    assert_no_error(error);
    for (int id = 0; id < before->n_values; id++) {
        int kept = qc_graph_find_value(after, before->values[id]->name);
        if (kept != QC_NONE)
            assert_tensors_near(actual->at[kept], expected->at[id], 1e-5);
    }
}

/* `ops` lists the imported graph's nodes, with Q and DQ for short. */
static void assert_imports_as(const char *nodes, const char *ops) {
    g_autofree char *text = g_strdup_printf("g (float[1,2,2,2] x) => (y) <%s> { %s }", CONSTANTS, nodes);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcGraph) loaded = qc_onnx_parse_text(text, &error);
    g_autoptr(QcGraph) folded = loaded ? qc_graph_fold(loaded, &error) : NULL;
    g_autoptr(QcGraph) imported = folded ? qc_qdq_import(folded, &error) : NULL;
    assert_no_error(error);
    g_autoptr(GString) listed = g_string_new(NULL);
    for (int n = 0; imported && n < imported->n_nodes; n++)
        g_string_append_printf(listed, "%s%s", n ? " " : "", imported->nodes[n]->op);
    g_string_replace(listed, "DequantizeLinear", "DQ", 0);
    g_string_replace(listed, "QuantizeLinear", "Q", 0);
    assert_string_equal(listed->str, ops);
    if (!imported)
        return;
    assert_same_values(folded, imported);
    g_autofree char *saved = qc_onnx_print(imported, (QcOnnxStyle){0});
    assert_null(strstr(saved, QC_LEVELS));
    g_autoptr(QcGraph) again = qc_onnx_parse_text(saved, &error);
    assert_no_error(error);
    assert_same_values(folded, again);
}

#define STATIC "q = QuantizeLinear(x, s, z) "
#define DYNAMIC "q, qs, qz = DynamicQuantizeLinear(x) "

static void qlinear_operators_become_qdq(G_GNUC_UNUSED void **state) {
    assert_imports_as(STATIC "y = QLinearConv <pads = [1,0,0,1]> (q, s, z, k, ws, wz, s, z, bias)",
                      "Q DQ DQ DQ Conv Q");
    assert_imports_as(STATIC "y = QLinearMatMul(q, s, z, w, ws, wz, s, z)", "Q DQ DQ MatMul Q");
}

static void rescaled_integer_operators_become_float(G_GNUC_UNUSED void **state) {
    assert_imports_as(DYNAMIC
                      "i = MatMulInteger(q, w, qz, wz) f = Cast <to = 1> (i) p = Mul(ws, qs) y = Mul(f, p)",
                      "DynamicQ DQ DQ MatMul");
    assert_imports_as(DYNAMIC
                      "i = MatMulInteger(q, w, qz) f = Cast <to = 1> (i) p = Mul(f, qs) y = Mul(ws, p)",
                      "DynamicQ DQ DQ MatMul");
    assert_imports_as(
        DYNAMIC
        "i = ConvInteger(q, k, qz, wz) f = Cast <to = 1> (i) p = Mul(qs, s2) m = Mul(f, p) y = Add(m, shift)",
        "DynamicQ DQ DQ Conv");
    assert_imports_as(STATIC "i = MatMulInteger(q, w, z) f = Cast <to = 1> (i) c = Mul(ws, s) y = Mul(f, c)",
                      "Q DQ DQ MatMul");
}

static void one_scale_goes_with_a_zero_point_for_each_channel(G_GNUC_UNUSED void **state) {
    assert_imports_as(
        DYNAMIC "each = Constant <value = int8[3] {1, -2, 3}> () three = Constant <value = int8[2,3] {9, -8, "
                "7, 6, 5, -4}> () "
                "i = MatMulInteger(q, three, qz, each) f = Cast <to = 1> (i) p = Mul(qs, s2) y = Mul(f, p)",
        "DynamicQ DQ DQ MatMul");
}

static void a_factor_that_is_no_scale_stays(G_GNUC_UNUSED void **state) {
    assert_imports_as(STATIC "i = MatMulInteger(q, w, z) f = Cast <to = 1> (i) y = Mul(f, rows)",
                      "Q MatMulInteger Cast Mul");
}

static void operators_on_integers_get_their_writers_qparams(G_GNUC_UNUSED void **state) {
    assert_imports_as(STATIC "m = MaxPool <kernel_shape = [2,1]> (q) t = Transpose(m) y = Pad(t, pads)",
                      "Q DQ MaxPool Q DQ Transpose Q DQ Pad Q");
    assert_imports_as(STATIC "a, y = Split <axis = 1, num_outputs = 2> (q)", "Q DQ Split Q");
    assert_imports_as("q = QuantizeLinear(x, s, wz) y = Relu(q)", "Q DQ Clip Q");
    assert_imports_as(STATIC "c = Cast <to = 2> (q) y = DequantizeLinear(c, s, z)", "Q DQ");
}

static void a_clip_to_fewer_bits_joins_its_quantizer(G_GNUC_UNUSED void **state) {
    static const char LIMITS[] =
        "low = Constant <value = uint8 {0}> () high = Constant <value = uint8 {%d}> () " STATIC
        "y = Clip(q, low, high)";
    g_autofree char *narrow = g_strdup_printf(LIMITS, 127), *activation = g_strdup_printf(LIMITS, 120);
    assert_imports_as(narrow, "Q");
    assert_imports_as(activation, "Q DQ Clip Q");
}

static void faults_stay_as_they_are(G_GNUC_UNUSED void **state) {
    assert_imports_as(STATIC "t = Transpose(q) y = DequantizeLinear(t, s2, z2)", "Q DQ Transpose Q DQ");
    assert_imports_as(STATIC "y = QLinearMatMul(q, s2, z2, w, ws, wz, s2, z2)", "Q DQ DQ MatMul Q");
    assert_imports_as(STATIC "r = QuantizeLinear(x, s2, z2) y = Concat <axis = 0> (q, r)",
                      "Q Q DQ DQ Concat Q");
    assert_imports_as("q = QuantizeLinear(x, nought, z) y = Transpose(q)", "Q Transpose");
}

static void parameters_are_read_directly(G_GNUC_UNUSED void **state) {
    assert_imports_as(
        "d = DequantizeLinear <axis = 0> (k, ws) f = Flatten(d) t = Transpose(f) y = MatMul(x, t)",
        "DQ MatMul");
    assert_imports_as("d = DequantizeLinear <axis = 0> (w, ws) y = Reshape(d, flat)", "DQ Reshape");
    assert_imports_as("i = ArgMax(x) g = Gather(w, i) y = DequantizeLinear(g, s, wz)", "ArgMax DQ Gather");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(qlinear_operators_become_qdq),
        cmocka_unit_test(rescaled_integer_operators_become_float),
        cmocka_unit_test(one_scale_goes_with_a_zero_point_for_each_channel),
        cmocka_unit_test(a_factor_that_is_no_scale_stays),
        cmocka_unit_test(operators_on_integers_get_their_writers_qparams),
        cmocka_unit_test(a_clip_to_fewer_bits_joins_its_quantizer),
        cmocka_unit_test(faults_stay_as_they_are),
        cmocka_unit_test(parameters_are_read_directly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
