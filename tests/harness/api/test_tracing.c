/* Tracing through the public header: what it computes, and what it refuses. */
#include <math.h>

#include "harness/api/private.h"
#include "tests/support/testing.h"

static qcheck_tensor *vector(qcheck_dtype dtype, int64_t count, const void *data) {
    return qcheck_tensor_new(dtype, 1, &count, data, NULL);
}

static qcheck_value vector_input(qcheck_graph *graph, const char *name, qcheck_dtype dtype) {
    return qcheck_input(graph, name, dtype, 1, (int64_t[]){-1});
}

static qcheck_tensor *run(qcheck_graph *graph, const char *name, const qcheck_tensor *a,
                          const qcheck_tensor *b) {
    g_autoptr(GError) error = NULL;
    qcheck_tensor *result = NULL;
    qcheck_graph_run(graph, (const qcheck_tensor *[]){a, b}, b ? 2 : 1, name ? &name : NULL, &result, 1,
                     QC_API_ERROR(&error));
    assert_no_error(error);
    return result;
}

#define assert_holds(tensor, type, ...)                                                                      \
    do {                                                                                                     \
        g_autoptr(qcheck_tensor) actual = tensor;                                                            \
        const type expected[] = {__VA_ARGS__};                                                               \
        assert_int_equal(actual->count, G_N_ELEMENTS(expected));                                             \
        assert_memory_equal(actual->data, expected, sizeof expected);                                        \
    } while (0)

#define assert_mistake(graph, part)                                                                          \
    do {                                                                                                     \
        g_autoptr(GError) mistake = (GError *)qcheck_graph_take_error(graph);                                \
        assert_contains(mistake ? mistake->message : "no mistake", part);                                    \
    } while (0)

static void scalars_stand_on_either_side(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_value x = vector_input(graph, "x", QCHECK_FLOAT32), n = vector_input(graph, "n", QCHECK_INT32);
    qcheck_value two = qcheck_scalar(graph, 2);
    qcheck_binary(graph, "left", "Sub", two, x);
    qcheck_binary(graph, "right", "Sub", x, two);
    qcheck_binary(graph, "whole", "Mul", two, n);
    qcheck_apply(graph, "picked", "Gather", NULL, (qcheck_value[]){x, qcheck_scalar(graph, 1)}, 2);
    qcheck_apply(graph, "chosen", "Where", NULL,
                 (qcheck_value[]){qcheck_binary(graph, NULL, "Less", x, two), two, n}, 3);
    qcheck_output(graph, NULL,
                  qcheck_apply(graph, "capped", "Clip", NULL, (qcheck_value[]){x, NULL, two}, 3));
    g_autoptr(qcheck_tensor) xs = vector(QCHECK_FLOAT32, 2, (float[]){0.5F, 7});
    g_autoptr(qcheck_tensor) ns = vector(QCHECK_INT32, 2, (int32_t[]){-3, 4});
    assert_holds(run(graph, "left", xs, ns), float, 1.5F, -5);
    assert_holds(run(graph, "right", xs, ns), float, -1.5F, 5);
    assert_holds(run(graph, "whole", xs, ns), int32_t, -6, 8);
    assert_holds(run(graph, "picked", xs, ns), float, 7);
    assert_holds(run(graph, "chosen", xs, ns), int32_t, 2, 4);
    assert_holds(run(graph, NULL, xs, ns), float, 0.5F, 2);
    assert_null(qcheck_binary(graph, NULL, "Mul", n, qcheck_scalar(graph, 0.5)));
    assert_mistake(graph, "0.5 is no int32");
}

static qcheck_tensor *compute(const char *op, const qcheck_tensor *a, const qcheck_tensor *b) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_value first = vector_input(graph, "a", a->dtype);
    qcheck_output(graph, "y", qcheck_binary(graph, NULL, op, first, vector_input(graph, "b", b->dtype)));
    return run(graph, NULL, a, b);
}

static void floor_division_is_right_for_every_int8(G_GNUC_UNUSED void **state) {
    static int8_t a[1 << 16], b[1 << 16];
    for (int i = 0; i < 1 << 16; i++) {
        a[i] = (int8_t)(i / 256 - 128);
        b[i] = (int8_t)(i % 256 == 128 ? 1 : i % 256 - 128);
    }
    g_autoptr(qcheck_tensor) as = vector(QCHECK_INT8, 1 << 16, a), bs = vector(QCHECK_INT8, 1 << 16, b);
    g_autoptr(qcheck_tensor) y = compute("qcheck.FloorDiv", as, bs);
    for (int i = 0; i < 1 << 16; i++)
        assert_int_equal(((const uint8_t *)y->data)[i], (uint8_t)(int)floor((double)a[i] / b[i]));
}

/* The expected values are Python's. */
static void floor_division_of_other_types(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_tensor) a = vector(QCHECK_INT64, 3, (int64_t[]){INT64_MIN, INT64_MAX, -7});
    g_autoptr(qcheck_tensor) b = vector(QCHECK_INT64, 3, (int64_t[]){3, -2, -2});
    assert_holds(compute("qcheck.FloorDiv", a, b), int64_t, -3074457345618258603, -4611686018427387904, 3);
    g_autoptr(qcheck_tensor) x = vector(QCHECK_FLOAT64, 4, (double[]){1, -7.5, 7.5, -6});
    g_autoptr(qcheck_tensor) y = vector(QCHECK_FLOAT64, 4, (double[]){0.1, 2, -2, 3});
    assert_holds(compute("qcheck.FloorDiv", x, y), double, 9, -4, -4, -2);
    g_autoptr(qcheck_tensor) u = vector(QCHECK_UINT8, 1, (uint8_t[]){255}),
                             v = vector(QCHECK_UINT8, 1, (uint8_t[]){2});
    assert_holds(compute("qcheck.FloorDiv", u, v), uint8_t, 127);
    assert_holds(compute("qcheck.ShiftRight", u, v), uint8_t, 63);
    assert_holds(compute("qcheck.ShiftLeft", u, v), uint8_t, 252);
}

static void shifts_keep_the_sign(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_tensor) a = vector(QCHECK_INT32, 5, (int32_t[]){-5, 5, INT32_MIN, -1, -9});
    g_autoptr(qcheck_tensor) b = vector(QCHECK_INT32, 5, (int32_t[]){1, 1, 31, 0, 40});
    assert_holds(compute("qcheck.ShiftRight", a, b), int32_t, -3, 2, -1, -1, -1);
    assert_holds(compute("qcheck.ShiftLeft", a, b), int32_t, -10, 10, 0, -1, 0);
    g_autoptr(qcheck_tensor) wide = vector(QCHECK_INT64, 1, (int64_t[]){-4611686018427387903});
    g_autoptr(qcheck_tensor) one = vector(QCHECK_INT64, 1, (int64_t[]){1});
    assert_holds(compute("qcheck.ShiftRight", wide, one), int64_t, -2305843009213693952);
    assert_holds(compute("qcheck.ShiftLeft", wide, one), int64_t, -9223372036854775806);
}

static void max_comes_with_its_index_through_a_file(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_value x = qcheck_input(graph, "x", QCHECK_FLOAT32, 2, (int64_t[]){-1, 3}), pair[2];
    assert_true(
        qcheck_apply_many(graph, NULL, "qcheck.MaxWithIndex", "axis = -1, keepdims = 0", &x, 1, pair, 2));
    qcheck_output(graph, "best", pair[0]);
    qcheck_output(graph, "where", pair[1]);
    assert_true(qcheck_graph_save(graph, test_path("max.onnx"), NULL));
    g_autoptr(qcheck_graph) loaded = qcheck_graph_load(test_path("max.onnx"), NULL);
    const qcheck_value_info *second = qcheck_graph_describe(loaded, qcheck_graph_output(loaded, 1));
    assert_string_equal(second->name, "where");
    assert_int_equal(second->dtype, QCHECK_INT64);
    assert_int_equal(second->rank, 1);
    assert_null(qcheck_graph_output(loaded, 2));
    g_autoptr(qcheck_tensor) rows =
        qcheck_tensor_new(QCHECK_FLOAT32, 2, (int64_t[]){2, 3}, (float[]){1, 9, 2, -4, -5, -3}, NULL);
    qcheck_tensor *results[2];
    assert_true(qcheck_graph_run(loaded, (const qcheck_tensor *[]){rows}, 1, NULL, results, 2, NULL));
    assert_holds(results[0], float, 9, -3);
    assert_holds(results[1], int64_t, 1, 2);
}

static void a_finished_graph_can_be_extended(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    g_autoptr(qcheck_tensor) x = vector(QCHECK_FLOAT32, 2, (float[]){-2, 3});
    qcheck_value input = vector_input(graph, "x", QCHECK_FLOAT32);
    qcheck_output(graph, "y", qcheck_apply(graph, NULL, "LeakyRelu", "alpha = 2", &input, 1));
    assert_holds(run(graph, NULL, x, NULL), float, -4, 3);
    assert_true(qcheck_graph_save(graph, test_path("first.onnxtxt"), NULL));
    g_autoptr(qcheck_graph) loaded = qcheck_graph_load(test_path("first.onnxtxt"), NULL);
    for (int i = 0; i < 2; i++) {
        qcheck_graph *each = i ? loaded : graph;
        qcheck_value y = qcheck_graph_output(each, 0);
        qcheck_clear_outputs(each);
        qcheck_output(each, "z", qcheck_binary(each, NULL, "Mul", y, qcheck_graph_input(each, 0)));
        assert_holds(run(each, NULL, x, NULL), float, 8, 9);
        assert_holds(run(each, "x", x, NULL), float, -2, 3);
    }
}

static const char *refuse_tanh(qcheck_graph *graph, const qcheck_node *node, void *seen) {
    g_string_append_printf(seen, "%s=%s<%s>(%s)@%s ", node->name, node->op, node->attributes,
                           qcheck_graph_describe(graph, node->inputs[node->n_inputs - 1])->name, node->scope);
    return g_str_equal(node->op, "Tanh") ? "the device has no Tanh" : NULL;
}

static void the_hook_sees_scoped_nodes_and_may_refuse(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    g_autoptr(GString) seen = g_string_new(NULL);
    g_autoptr(qcheck_tensor) gain = vector(QCHECK_FLOAT32, 1, (float[]){3});
    qcheck_graph_set_hook(graph, refuse_tanh, seen);
    qcheck_value x = vector_input(graph, "x", QCHECK_FLOAT32);
    qcheck_scope_begin(graph, "outer", QCHECK_TRACE_THROUGH);
    qcheck_scope_begin(graph, "inner", QCHECK_TRACE_THROUGH);
    x = qcheck_binary(graph, "scaled", "Mul", x, qcheck_parameter(graph, "gain", gain));
    assert_null(qcheck_apply(graph, "act", "Tanh", NULL, &x, 1));
    assert_null(qcheck_apply(graph, "skipped", "Relu", NULL, &x, 1));
    qcheck_scope_end(graph);
    assert_false(qcheck_graph_save(graph, test_path("refused.onnx"), NULL));
    assert_mistake(graph, "'outer.inner.act' (Tanh) is refused: the device has no Tanh");
    assert_null(qcheck_graph_find(graph, "outer.inner.act"));
    assert_non_null(qcheck_apply(graph, "act", "Elu", "alpha = 0.5", &x, 1));
    assert_string_equal(seen->str, "outer.inner.scaled=Mul<>(outer.inner.gain)@outer.inner "
                                   "outer.inner.act=Tanh<>(outer.inner.scaled)@outer.inner "
                                   "outer.act=Elu<alpha = 0.5>(outer.inner.scaled)@outer ");
}

static void a_second_write_is_refused(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_value x = vector_input(graph, "x", QCHECK_FLOAT32), halves[2];
    qcheck_value y = qcheck_apply(graph, "y", "Relu", NULL, &x, 1);
    assert_null(qcheck_apply(graph, "x", "Relu", NULL, &x, 1));
    assert_mistake(graph, "'x' is written a second time");
    assert_null(qcheck_binary(graph, "y", "qcheck.FloorDiv", y, x));
    assert_mistake(graph, "'y' is written a second time");
    qcheck_output(graph, "x", y);
    assert_mistake(graph, "'x' is written a second time");
    assert_false(
        qcheck_apply_many(graph, (const char *[]){"h", "h"}, "Split", "num_outputs = 2", &x, 1, halves, 2));
    assert_mistake(graph, "'h' twice");
}

static const char *trace_in_hook(qcheck_graph *graph, G_GNUC_UNUSED const qcheck_node *node,
                                 G_GNUC_UNUSED void *data) {
    qcheck_scalar(graph, 1);
    return NULL;
}

static void mistakes_are_named(G_GNUC_UNUSED void **state) {
    static const struct {
        const char *op, *attributes, *part;
    } CASES[] = {
        {"Relu_", NULL, "Relu_ is not supported"},
        {"qcheck.Observe", NULL, "qcheck.Observe is not supported"},
        {"Add", NULL, "input 1 is missing"},
        {"Softmax", "axes = 0", "no attribute `axes`; at opset 21 it has axis"},
        {"Softmax", "axis = [0]", "`axis` must be an integer"},
        {"Softmax", "axis = ", "cannot read the attributes"},
        {"Softmax", "axis = 3", "axis"},
        {"qcheck.FloorDiv", NULL, "takes 2 input(s)"},
    };
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_graph *other = qcheck_graph_new(NULL);
    qcheck_value x = vector_input(graph, "x", QCHECK_FLOAT32),
                 foreign = vector_input(other, "x", QCHECK_FLOAT32);
    qcheck_graph_free(other);
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        assert_null(qcheck_apply(graph, NULL, CASES[i].op, CASES[i].attributes, &x, 1));
        assert_mistake(graph, CASES[i].part);
    }
    qcheck_binary(graph, NULL, "Add", x, foreign);
    assert_mistake(graph, "input 1 is a value of another graph");
    qcheck_output(graph, "y", foreign);
    assert_mistake(graph, "from another graph");
    assert_null(qcheck_graph_describe(graph, foreign));
    qcheck_binary(graph, NULL, "qcheck.ShiftLeft", x, x);
    assert_mistake(graph, "must be integers");
    qcheck_apply(graph, NULL, "Relu", NULL, NULL, 1);
    assert_mistake(graph, "give an array");
    qcheck_scope_end(graph);
    assert_mistake(graph, "no scope is open");
    qcheck_input(graph, "deep", QCHECK_FLOAT32, 9, (int64_t[9]){0});
    assert_mistake(graph, "input 'deep': the rank is 9");
    qcheck_parameter(graph, "w", NULL);
    assert_mistake(graph, "parameter 'w': the tensor is NULL");
    qcheck_graph_set_hook(graph, trace_in_hook, NULL);
    assert_null(qcheck_apply(graph, NULL, "Relu", NULL, &x, 1));
    assert_mistake(graph, "a hook may look");
}

static void a_run_refuses_what_does_not_fit(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    qcheck_output(graph, "y", qcheck_input(graph, "x", QCHECK_FLOAT32, 1, (int64_t[]){2}));
    g_autoptr(qcheck_tensor) fitting = vector(QCHECK_FLOAT32, 2, (float[2]){0});
    g_autoptr(qcheck_tensor) longer = vector(QCHECK_FLOAT32, 3, (float[3]){0});
    const struct {
        const qcheck_tensor *input;
        int n_inputs;
        const char *name, *part;
    } cases[] = {{longer, 1, "y", "takes float32[2], and is given float32[3]"},
                 {NULL, 1, "y", "is given NULL"},
                 {fitting, 0, "y", "has 1 input(s)"},
                 {fitting, 1, "z", "no value 'z'"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        qcheck_error *error = NULL;
        qcheck_tensor *result = fitting;
        assert_false(
            qcheck_graph_run(graph, &cases[i].input, cases[i].n_inputs, &cases[i].name, &result, 1, &error));
        assert_null(result);
        assert_contains(qcheck_error_message(error), cases[i].part);
        qcheck_error_free(error);
    }
    assert_null(vector(QCHECK_FLOAT32, -1, ""));
    assert_null(vector(QCHECK_FLOAT32, INT64_MAX, ""));
    assert_null(vector(QCHECK_FLOAT32, 1, NULL));
    assert_null(vector((qcheck_dtype)8, 1, ""));
}

static void a_long_chain_traces_and_runs(G_GNUC_UNUSED void **state) {
    g_autoptr(qcheck_graph) graph = qcheck_graph_new(NULL);
    g_autoptr(qcheck_tensor) zero = vector(QCHECK_INT32, 1, (int32_t[]){0});
    qcheck_value x = vector_input(graph, "x", QCHECK_INT32), one = qcheck_scalar(graph, 1);
    for (int i = 0; i < 10000; i++)
        x = qcheck_binary(graph, NULL, "Add", x, one);
    qcheck_output(graph, "y", x);
    assert_holds(run(graph, NULL, zero, NULL), int32_t, 10000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_stand_on_either_side),
        cmocka_unit_test(floor_division_is_right_for_every_int8),
        cmocka_unit_test(floor_division_of_other_types),
        cmocka_unit_test(shifts_keep_the_sign),
        cmocka_unit_test(max_comes_with_its_index_through_a_file),
        cmocka_unit_test(a_finished_graph_can_be_extended),
        cmocka_unit_test(the_hook_sees_scoped_nodes_and_may_refuse),
        cmocka_unit_test(a_second_write_is_refused),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(a_run_refuses_what_does_not_fit),
        cmocka_unit_test(a_long_chain_traces_and_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
