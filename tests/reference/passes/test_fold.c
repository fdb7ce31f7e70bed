/* Inference and folding, on graphs written as exporters write them. */
#include <string.h>

#include "reference/kernels/base/eval.h"
#include "reference/onnx.h"
#include "reference/passes.h"
#include "reference/tensor/random.h"
#include "tests/support/testing.h"

static QcGraph *parse(const char *text) {
    g_autofree char *model = g_strconcat("<ir_version: 10, opset_import: [\"\" : 21]> g ", text, NULL);
    g_autoptr(GError) error = NULL;
    QcGraph *graph = qc_onnx_parse_text(model, &error);
    assert_no_error(error);
    return graph;
}

static const QcValue *value_of(const QcGraph *graph, const char *name) {
    int id = qc_graph_find_value(graph, name);
    assert_int_not_equal(id, QC_NONE);
    return graph->values[id];
}

static void assert_ops(const QcGraph *graph, const char *expected) {
    g_autoptr(GString) ops = g_string_new(NULL);
    for (int n = 0; n < graph->n_nodes; n++)
        g_string_append_printf(ops, "%s%s", n ? " " : "", graph->nodes[n]->op);
    assert_string_equal(ops->str, expected);
}

static void assert_shape(const QcGraph *graph, const char *name, const char *expected) {
    const QcValue *value = value_of(graph, name);
    g_autoptr(GString) text = g_string_new(NULL);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        g_string_append(text, axis ? "," : "");
        if (value->shape.dims[axis] >= 0)
            g_string_append_printf(text, "%d", (int)value->shape.dims[axis]);
        else
            g_string_append(text, value->dim_names[axis] ? value->dim_names[axis] : "?");
    }
    assert_string_equal(text->str, expected);
}

/* Each unknown axis gets its own size, from `size` up. */
static void assert_same_outputs(const QcGraph *source, const QcGraph *folded, int64_t size) {
    QcRandom random = qc_random_new(size, "inputs");
    g_autoptr(QcFrame) inputs = qc_frame_new(source->n_inputs);
    for (int i = 0; i < source->n_inputs; i++) {
        const QcValue *input = source->values[source->inputs[i]];
        QcShape shape = input->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = shape.dims[axis] < 0 ? size + axis : shape.dims[axis];
        g_autoptr(QcTensor) noise = qc_random_tensor(&random, shape, 0, 3);
        inputs->at[i] = qc_tensor_cast(noise, input->dtype);
        assert_string_equal(folded->values[folded->inputs[i]]->name, input->name);
    }
    g_autoptr(GError) error = NULL;
    g_autoptr(QcFrame) before = qc_graph_eval(source, inputs->at, QC_AS_DECLARED, &error);
    assert_no_error(error);
    g_autoptr(QcFrame) after = qc_graph_eval(folded, inputs->at, QC_AS_DECLARED, &error);
    assert_no_error(error);
    assert_int_equal(folded->n_outputs, source->n_outputs);
    for (int i = 0; i < source->n_outputs; i++) {
        assert_string_equal(folded->values[folded->outputs[i]]->name,
                            source->values[source->outputs[i]]->name);
        assert_true(qc_tensor_equal(before->at[source->outputs[i]], after->at[folded->outputs[i]]));
    }
}

/* Folds to exactly these operators, and keeps the outputs and their names. */
static QcGraph *fold_to(const char *ops, const char *text) {
    g_autoptr(QcGraph) source = parse(text);
    g_autoptr(GError) error = NULL;
    QcGraph *folded = qc_graph_fold(source, &error);
    assert_no_error(error);
    assert_ops(folded, ops);
    assert_same_outputs(source, folded, 1);
    assert_same_outputs(source, folded, 4);
    return folded;
}

#define assert_folds_to(ops, text) qc_graph_free(fold_to(ops, text))

#define NUMBERS                                                                                              \
    "<int64 i0 = {0}, int64 i1 = {1}, int64[1] v0 = {0}, int64[1] v1 = {1}, int64[1] v2 = {2},"              \
    " int64[1] v3 = {3}, int64[1] open = {-1}>"

static void a_flattening_reshape_gets_a_constant_target(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        fold_to("Reshape", "(float[N,3,4] x) => (float[] y)" NUMBERS "{ s = Shape(x) n = Gather(s, i0)"
                           " u = Unsqueeze(n, v0) t = Concat<axis=0>(u, open, v2) y = Reshape(x, t) }");
    assert_shape(graph, "y", "N,6,2");
}

static void heads_split_with_two_symbols(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        fold_to("Reshape Transpose",
                "(float[B,S,6] x) => (float[] y)" NUMBERS
                "{ s = Shape(x) front = Slice(s, v0, v2) width = Slice(s, v2, v3) head = Div(width, v2)"
                " t = Concat<axis=0>(front, v2, head) r = Reshape<allowzero=1>(x, t)"
                " y = Transpose<perm=[0,2,1,3]>(r) }");
    assert_shape(graph, "y", "B,2,S,3");
}

static void one_computed_size_becomes_minus_one(G_GNUC_UNUSED void **state) {
    assert_folds_to("Reshape", "(float[B,S,3] x) => (float[] y)" NUMBERS
                               "{ s = Shape(x) b = Gather(s, v0) l = Gather(s, v1) n = Mul(b, l)"
                               " t = Concat<axis=0>(n, v3) y = Reshape(x, t) }");
}

static void the_batch_survives_being_merged(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = fold_to(
        "Reshape Reshape",
        "(float[N,3,2] x) => (float[] y)" NUMBERS
        "{ s = Shape(x) n = Gather(s, v0) rows = Mul(n, v3) t = Concat<axis=0>(rows, v2) m = Reshape(x, t)"
        " back = Concat<axis=0>(v2, open, v3) y = Reshape(m, back) }");
    assert_shape(graph, "m", "?,2");
    assert_shape(graph, "y", "2,N,3");
}

static void shapes_computed_in_int32_fold(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = fold_to(
        "Reshape",
        "(float[N,1,6] x) => (float[] y) <int64[1] v0 = {0}, int64[1] v1 = {1},"
        " int64[1] v2 = {2}, int32[1] two = {2}> { s = Shape(x) c = Cast<to=6>(s) n = Slice(c, v0, v1)"
        " w = Gather(c, v2) h = Div(w, two) t = Concat<axis=0>(n, two, h) l = Cast<to=7>(t) y = Reshape(x, "
        "l) }");
    assert_shape(graph, "y", "N,2,3");
}

static void a_size_that_may_be_zero_rules_out_minus_one(G_GNUC_UNUSED void **state) {
    assert_folds_to(
        "Sub NonZero Gather Gather Shape Gather Shape Gather Concat Reshape",
        "(float[N] x, float[N,M,1] z) => (float[] y)" NUMBERS "{ none = Sub(x, x) found = NonZero(none)"
        " rows = Gather(found, i0) g = Gather(z, rows) s = Shape(g) k = Gather(s, v0) u = Shape(z)"
        " m = Gather(u, v1) t = Concat<axis=0>(k, v1, m) y = Reshape(g, t) }");
}

static void swapped_sizes_stay_computed(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        fold_to("Shape Gather Gather Concat Reshape",
                "(float[B,S] x) => (float[] y)" NUMBERS "{ s = Shape(x) b = Gather(s, v0) l = Gather(s, v1)"
                " t = Concat<axis=0>(l, b) y = Reshape(x, t) }");
    assert_shape(graph, "y", "S,B");
    assert_folds_to("Shape Gather Gather Concat Reshape", "(float[None,None] x) => (float[] y)" NUMBERS
                                                          "{ s = Shape(x) b = Gather(s, v0) l = Gather(s, v1)"
                                                          " t = Concat<axis=0>(l, b) y = Reshape(x, t) }");
}

static void append_random_step(GString *text, QcRandom *random, int step) {
    const char *ops[] = {"Add", "Sub", "Mul", "Mul", "Div", "Div"};
    int a = (int)qc_random_int(random, 0, step - 1), b = (int)qc_random_int(random, 0, step - 1);
    int kind = (int)qc_random_int(random, 0, 8);
    if (kind < 6)
        g_string_append_printf(text, " e%d = %s(e%d, e%d)", step, ops[kind], a, b);
    else if (kind == 6)
        g_string_append_printf(text, " c%d = Cast<to=6>(e%d) e%d = Cast<to=7>(c%d)", step, a, step, step);
    else
        g_string_append_printf(text, " c%d = Equal(e%d, e%d) e%d = Where(c%d, e2, e%d)", step, a, b, step,
                               step, b);
}

static void random_shape_arithmetic_folds_soundly(G_GNUC_UNUSED void **state) {
    QcRandom random = qc_random_new(1, "arithmetic");
    for (int round = 0; round < 500; round++) {
        g_autoptr(GString) text =
            g_string_new("(float[A,B,6] x) => (int64[] e8, int64[] e9, int64[] e10, int64[] e11)" NUMBERS
                         "{ s = Shape(x) e0 = Gather(s, v0) e1 = Gather(s, v1) e2 = Gather(s, v2)"
                         " e3 = Identity(v0) e4 = Identity(v2) e5 = Identity(open)");
        for (int step = 6; step < 12; step++)
            append_random_step(text, &random, step);
        g_autoptr(QcGraph) source = parse(g_string_append(text, "}")->str);
        g_autoptr(QcGraph) folded = qc_graph_fold(source, NULL);
        for (int size = 1; size <= 6; size++)
            assert_same_outputs(source, folded, size);
    }
}

static void an_exported_expand_keeps_its_names(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = fold_to(
        "Shape Gather Concat Where Expand",
        "(float[N,2] x, float[1,3] token) => (float[] y)" NUMBERS
        "{ s = Shape(x) n = Gather(s, v0) t = Concat<axis=0>(n, open) k = Shape(t)"
        " ones = ConstantOfShape<value = int64[1] {1}>(k) minus = Mul(ones, open) same = Equal(t, minus)"
        " target = Where(same, ones, t) y = Expand(token, target) }");
    assert_shape(graph, "y", "N,3");
}

static void names_flow_through_a_network(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        parse("(float[N,3,H,8] x, float[4,3,3,3] w, float[4,5] v) => (float[7,7] y) <int64[2] t = {-1, 4}>"
              "{ c = Conv<strides=[2,2]>(x, w) p = GlobalAveragePool(c) f = Reshape(p, t) y = Gemm(f, v) }");
    assert_true(qc_graph_infer(graph, NULL));
    assert_shape(graph, "c", "N,4,?,3");
    assert_shape(graph, "y", "N,5");
    assert_int_equal(value_of(graph, "f")->dtype, QC_F32);
}

static void quantize_folds_and_dequantize_never_does(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph =
        fold_to("DequantizeLinear Neg Add",
                "(float[N,2] x) => (float[] y) <float[2] w = {1, -2}, float s = {0.5}, int8 z = {3}>"
                "{ q = QuantizeLinear(w, s, z) d = DequantizeLinear(q, s, z) n = Neg(d) y = Add(x, n) }");
    g_autoptr(QcTensor) expected = qc_tensor_from(QC_I8, QC_SHAPE(2), (double[]){5, -1});
    assert_true(qc_tensor_equal(value_of(graph, "q")->constant, expected));
}

static void outputs_keep_their_names(G_GNUC_UNUSED void **state) {
    assert_folds_to("Relu Neg", "(float[N] x) => (float[] y, float[] z)"
                                "{ a = Identity(x) r = Relu(a) d = Dropout(r) y = Identity(d) z = Neg(r) }");
    assert_folds_to("Relu Identity",
                    "(float[N] x) => (float[] y, float[] z) { r = Relu(x) y = Identity(r) z = Identity(r) }");
    assert_folds_to("Relu Identity",
                    "(float[N] x) => (float[] y, float[] r) { r = Relu(x) y = Identity(r) }");
    assert_folds_to("Identity", "(float[N] x) => (float[] y, float[N] x) { a = Identity(x) y = Dropout(a) }");
    assert_folds_to("", "(float[N,3] x) => (int64 y, int64 z)" NUMBERS
                        "{ s = Shape(x) y = Gather(s, i1) z = Identity(i0) }");
    assert_folds_to("Dropout", "(float[N] x) => (float[] y, bool[] mask) { y, mask = Dropout(x) }");
    assert_folds_to("Relu", "(float[N] x) => (float[] y) { a = qcheck.Observe(x) y = Relu(a) }");
}

static void a_constant_cast_like_a_variable_folds(G_GNUC_UNUSED void **state) {
    assert_folds_to("Mul", "(float[N] x) => (float[] y)" NUMBERS "{ two = CastLike(v2, x) y = Mul(x, two) }");
}

static void huge_fills_stay_nodes(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source =
        parse("() => (float[] y, float[] z) <int64[2] s = {30000, 30000}, float one = {1}>"
              "{ y = ConstantOfShape(s) z = Expand(one, s) }");
    g_autoptr(QcGraph) folded = qc_graph_fold(source, NULL);
    assert_ops(folded, "ConstantOfShape Expand");
    assert_shape(folded, "z", "30000,30000");
}

static void a_costly_constant_stays_a_node(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) source = parse("() => (int64[] y) <int64[2] s = {1000, 1000}>"
                                      "{ a = ConstantOfShape<value = int64[1] {1}>(s) y = MatMul(a, a) }");
    g_autoptr(QcGraph) folded = qc_graph_fold(source, NULL);
    assert_ops(folded, "MatMul");
    g_autoptr(QcGraph) outer = parse(
        "() => (y) <int64[1] s = {4000}> { a = ConstantOfShape(s) y = Einsum<equation = \"i,j->\">(a, a) }");
    g_autoptr(QcGraph) kept = qc_graph_fold(outer, NULL);
    assert_ops(kept, "Einsum");
}

static void assert_refused(const char *text, QcErrorCode code, const char *message) {
    g_autoptr(QcGraph) graph = parse(text);
    g_autoptr(GError) error = NULL;
    assert_null(qc_graph_fold(graph, &error));
    assert_contains(error->message, message);
    assert_int_equal(error->code, code);
}

static void errors_name_the_place(G_GNUC_UNUSED void **state) {
    assert_refused("(float[2] x) => (float[] y) { a = Det(x) b = Det(a) y = DFT(b) }", QC_ERROR_UNSUPPORTED,
                   "unsupported operators: Det (node 'a'), DFT (node 'y')");
    assert_refused("(float[N,2] x, float[3] z) => (float[] y) { y = Add(x, z) }", QC_ERROR_INVALID,
                   "node 'y' (Add): the shapes [?,2] and [3] do not broadcast");
    assert_refused("(float[4000000000,4000000000] x) => (float[] y) { y = Relu(x) }", QC_ERROR_LIMIT, "'x'");
}

static void a_long_chain_folds(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) graph = qc_graph_new("chain");
    int value = qc_graph_add_input(graph, "x", QC_F32, QC_SHAPE(QC_UNKNOWN, 2));
    for (int i = 0; i < 10000; i++)
        value = qc_graph_apply(graph, i % 2 ? "Identity" : "Relu", "v", &value, 1)->outputs[0];
    qc_graph_mark_output(graph, value);
    g_autoptr(QcGraph) folded = qc_graph_fold(graph, NULL);
    assert_int_equal(folded->n_nodes, 5000);
    assert_same_outputs(graph, folded, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flattening_reshape_gets_a_constant_target),
        cmocka_unit_test(heads_split_with_two_symbols),
        cmocka_unit_test(one_computed_size_becomes_minus_one),
        cmocka_unit_test(shapes_computed_in_int32_fold),
        cmocka_unit_test(a_size_that_may_be_zero_rules_out_minus_one),
        cmocka_unit_test(the_batch_survives_being_merged),
        cmocka_unit_test(swapped_sizes_stay_computed),
        cmocka_unit_test(random_shape_arithmetic_folds_soundly),
        cmocka_unit_test(an_exported_expand_keeps_its_names),
        cmocka_unit_test(names_flow_through_a_network),
        cmocka_unit_test(quantize_folds_and_dequantize_never_does),
        cmocka_unit_test(outputs_keep_their_names),
        cmocka_unit_test(a_constant_cast_like_a_variable_folds),
        cmocka_unit_test(huge_fills_stay_nodes),
        cmocka_unit_test(a_costly_constant_stays_a_node),
        cmocka_unit_test(errors_name_the_place),
        cmocka_unit_test(a_long_chain_folds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
