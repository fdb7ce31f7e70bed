/* Which candidates break the specification of their opset. ONNX Runtime runs those that are called valid
 * here, and refuses the others. */
#include "reference/onnx.h"
#include "tests/support/testing.h"

typedef struct {
    int opset;
    const char *declarations, *nodes, *flaw;
} Example;

static const char *write_model(const Example *example) {
    g_autofree char *text = g_strdup_printf(
        "<opset_import: [\"\" : %d]> g (float[2,2] x) => (float[2,2] y) <float s = {1}, %s> { %s }",
        example->opset, example->declarations, example->nodes);
    return test_write("m.onnxtxt", text);
}

static void assert_judged(const char *path, const char *flaw) {
    g_autoptr(GError) error = NULL;
    bool invalid = false;
    qc_graph_free(qc_onnx_load_suspect(path, (QcConditions){0}, &invalid, &error));
    if (flaw)
        assert_contains(error ? error->message : "it loads", flaw);
    else
        assert_no_error(error);
    assert_int_equal(invalid, flaw != NULL);
}

#define QDQ "q = QuantizeLinear (x, s, z) y = DequantizeLinear (q, s, z)"
#define WEIGHT(operands) "d = DequantizeLinear " operands " y = Add (x, d)"

static void types_operators_and_attributes_wait_for_their_opset(G_GNUC_UNUSED void **state) {
    static const Example FIRST_ALLOWED[] = {
        {10, "uint8 z = {0}", QDQ, "the operator needs opset 10"},
        {21, "uint16 z = {0}", QDQ, "'z' is uint16, which needs opset 21"},
        {19, "float16 h = {15360}, int8 w = {1}", "d = DequantizeLinear (w, h) y = Cast <to = 1> (d)",
         "'h' is float16, which needs opset 19"},
        {23, "float16 h = {15360}", "q = QuantizeLinear (x, h) y = Cast <to = 1> (q)", "must have one type"},
        {21, "uint8 z = {0}", "q = QuantizeLinear <block_size = 0> (x, s) y = Cast <to = 1> (q)",
         "`block_size` needs opset 21"},
        {11, "uint8 z = {0}", "y = Gemm (x, x)", "input 2 is missing"},
        {14, "uint8 z = {0}", "y = HardSwish (x)", "the operator needs opset 14"},
        {14, "int8 w = {1}", "r = Relu (w) y = Cast <to = 1> (r)", "'w' is int8, which needs opset 14"},
        {18, "int64[1] axes = {0}", "m = ReduceMean (x, axes) y = Add (x, m)", "input 1 is one too many"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(FIRST_ALLOWED); i++) {
        Example example = FIRST_ALLOWED[i];
        assert_judged(write_model(&example), NULL);
        example.opset--;
        assert_judged(write_model(&example), example.flaw);
    }
}

static void operands_must_fit_at_every_opset(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {21, "int8 w = {1}, uint8 z = {0}", WEIGHT("(w, s, z)"), "'w' and 'z' are int8 and uint8"},
        {21, "float w = {1}", WEIGHT("(w, s)"), "'w' is float32, and must be"},
        {21, "int8[2,2] w = {1, 2, 3, 4}, float[2,1] t = {1, 2}", WEIGHT("<axis = 0> (w, t)"),
         "scalar or a vector"},
        {21, "int8[2,2] w = {1, 2, 3, 4}, float[2,1] t = {1, 2}", WEIGHT("<block_size = 2> (w, t)")},
        {21, "int8 z = {0}", "q = QuantizeLinear <output_dtype = 2> (x, s, z) y = Cast <to = 1> (q)",
         "must agree"},
        {21, "float16 b = {0}", "y = Gemm (x, x, b)", "'x' and 'b' are float32 and float16"},
        {21, "uint8 z = {0}", "h = Cast <to = 10> (x) r = Relu (h) y = Mul (x, r)", "'x' and 'r' are"},
        {21, "int8 z = {0}", "q = QuantizeLinear (x, s) y = DequantizeLinear (q, s, z)", "uint8 and int8"},
        {13, "int8 z = {0}, uint8 u = {0}",
         "q = QuantizeLinear (x, s, z) a = com.microsoft.QLinearAdd (q, s, z, q, s, z, s, u) y = Cast <to = "
         "1> (a)",
         "int8 and uint8"},
        /* ONNX Runtime writes these at any opset. */
        {13, "uint16 z = {0}",
         "q = com.microsoft.QuantizeLinear (x, s, z) y = com.microsoft.DequantizeLinear (q, s, z)"},
        {11, "float[2] g = {1, 1}", "y = LayerNormalization (x, g)"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(EXAMPLES); i++)
        assert_judged(write_model(&EXAMPLES[i]), EXAMPLES[i].flaw);
}

static void a_declared_type_counts_where_a_runtime_reads_it(G_GNUC_UNUSED void **state) {
    static const Example EXAMPLES[] = {
        {17, "float16[2,2] t", "t = Relu (x) y = Neg (t)",
         "'t' is float32, and the file declares it as float16"},
        {17, "uint8 z = {0}", "y = Cast <to = 10> (x)",
         "'y' is float16, and the file declares it as float32"},
        {17, "float16[2,2] y", "y = Relu (x)"},
        {17, "float16 s", "y = Add (x, s)"},
        {17, "float16 c", "c = Constant <value = float {1}> () y = Add (x, c)"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(EXAMPLES); i++)
        assert_judged(write_model(&EXAMPLES[i]), EXAMPLES[i].flaw);
}

/* A float model is not what gets deployed, so one that qcheck can run is good enough. */
static void only_a_suspect_is_held_to_its_opset(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        qc_onnx_load(write_model(&(Example){13, "uint8 z = {0}", "y = HardSwish (x)"}), NULL);
    assert_non_null(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_operators_and_attributes_wait_for_their_opset),
        cmocka_unit_test(operands_must_fit_at_every_opset),
        cmocka_unit_test(a_declared_type_counts_where_a_runtime_reads_it),
        cmocka_unit_test(only_a_suspect_is_held_to_its_opset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
