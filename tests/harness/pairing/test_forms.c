/* Files that hold the model in another form: other ends, another layout, quantizers in other places. */
#include <string.h>

#include "harness/run.h"
#include "reference/graph/qparams.h"
#include "reference/kernels/base/eval.h"
#include "reference/passes.h"
#include "tests/support/twins.h"

#define WEIGHTS "float[4,3,3,3] w1, float[4] b1, float[4,4,1,1] w2, float[5,8,1,1] w3, float[4] gain"
#define CONSTANTS                                                                                            \
    "<float s = {0.04}, uint8 z = {128}, uint8 floor = {0}, float s2 = {0.05}, int8 signed = {0}, int64[2] " \
    "behind = {1, 2}>"
#define FIRST "Transpose <perm = [0,3,1,2]>"
#define LAST "Transpose <perm = [0,2,3,1]>"

static QcGraph *channels_first(void) {
    return test_seeded_graph(
        "g (float[N,3,6,6] x, " WEIGHTS ") => (y) " CONSTANTS "{"
        "c1 = Conv <pads = [1,1,1,1]> (x, w1, b1) r = Relu(c1) c2 = Conv(r, w2) sum = Add(c2, r)"
        "gains = Unsqueeze(gain, behind) m = Mul(sum, gains) both = Concat <axis = 1> (m, r)"
        "y = Conv(both, w3) }");
}

/* As a device's toolchain writes it: NHWC throughout, integers at both ends, and a range for the ReLU. */
static QcGraph *channels_last(const char *joined, const char *second_reader) {
    return test_seeded_graph(
        "g (uint8[N,6,6,3] pixels, " WEIGHTS ") => (scores) " CONSTANTS "{"
        "t0 = " FIRST
        "(pixels) d0 = DequantizeLinear(t0, s, z) c1 = Conv <pads = [1,1,1,1]> (d0, w1, b1) t1 = " LAST
        "(c1) q1 = QuantizeLinear(t1, s, floor) d1 = DequantizeLinear(q1, s, floor)"
        "again = DequantizeLinear(q1, %s, floor) t2 = " FIRST "(d1) c2 = Conv(t2, w2) t3 = " LAST "(c2)"
        "sum = Add(t3, again) m = Mul(sum, gain) both = Concat <axis = 3> (%s) t4 = " FIRST "(both)"
        "c3 = Conv(t4, w3) t5 = " LAST "(c3) scores = QuantizeLinear(t5, s, signed) }",
        second_reader, joined);
}

static void takes_integers_with_their_channels_last(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = channels_first();
    const char *notes = test_expect(model, channels_last("m, d1", "s"), "", "x r c2 sum m both y");
    assert_contains(notes, "takes 'pixels' as uint8, with scale 0.04 and zero point 128");
    assert_contains(notes, "gives 'scores' as [?,6,6,5], which was transposed to the model's [?,5,6,6]");
    assert_null(strstr(notes, "unpaired"));
}

static void names_faults_in_another_layout(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = channels_first();
    test_expect(model, channels_last("m, d1", "s2"), "qparams-mismatch@r", NULL);
    test_expect(model, channels_last("d1, m", "s"), "input-miswired@both", NULL);
}

static void reads_a_recording_in_the_layout_of_its_file(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = channels_first(), candidate = channels_last("m, d1", "s");
    g_autoptr(QcJob) job = test_twins_job(model, candidate, 0);
    QcBatch batch;
    assert_true(qc_dataset_read(job->inputs, 0, qc_dataset_count(job->inputs), &batch, NULL));
    g_autoptr(QcFrame) inputs = batch.inputs;
    g_autoptr(QcTensor) turned = qc_tensor_transpose(inputs->at[0], (int[]){0, 2, 3, 1});
    g_autoptr(QcTensor) pixels = qc_quantize(turned, (QcQparams){QC_U8, 0.04F, 128});
    g_autoptr(QcFrame) values = qc_graph_eval(candidate, &pixels, QC_AS_DECLARED, NULL);
    job->recording = qc_recording_new();
    for (const char *const *name = (const char *[]){"q1", "both", "scores", NULL}; *name; name++)
        qc_recording_add(job->recording, *name, values->at[qc_graph_find_value(candidate, *name)]);
    g_autoptr(GError) error = NULL;
    g_autoptr(QcResult) result = qc_job_run(job, NULL, &error);
    assert_no_error(error);
    assert_string_equal(test_errors(result), "");
    assert_null(strstr(test_notes(result), "not in the model"));
}

static void takes_channels_first_for_a_model_that_has_them_last(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = test_seeded_graph("g (float[N,6,6,3] x, " WEIGHTS ") => (y) { t = " FIRST
                                                 "(x) c = Conv(t, w1, b1) r = Relu(c) y = " LAST "(r) }");
    test_expect(model,
                test_seeded_graph("g (float[N,3,6,6] in, " WEIGHTS
                                  ") => (out) { c = Conv(in, w1, b1) out = Relu(c) }"),
                "", "t r y");
}

static void refuses_integers_that_have_no_scale(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = test_seeded_graph("g (float[N,4] x) => (y) { y = Relu(x) }");
    g_autoptr(QcGraph) candidate =
        test_seeded_graph("g (int8[N,4] x) => (y) { f = Cast <to = 1> (x) y = Relu(f) }");
    g_autoptr(QcJob) job = test_twins_job(model, candidate, 0);
    g_autoptr(GError) error = NULL;
    assert_null(qc_job_run(job, NULL, &error));
    assert_contains(error->message, "input 'x' is int8 [?,4], and the model's 'x' is float32");
}

static QcGraph *pooled(const char *nodes) {
    return test_seeded_graph("g (float[N,3,6,6] x, " WEIGHTS ") => (y) " CONSTANTS
                             "{ c = Conv(x, w1, b1) %s y = Conv(p, w2) }",
                             nodes);
}

#define POOL "MaxPool <kernel_shape = [2,2]>"
#define QDQ(from, to, zero)                                                                                  \
    " q" to " = QuantizeLinear(" from ", s, " zero ") " to " = DequantizeLinear(q" to ", s, " zero ") "

static void follows_a_relu_past_a_pool(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) before = pooled("r = Relu(c) p = " POOL "(r)"),
                       after = pooled("m = " POOL "(c) p = Relu(m)");
    test_expect(before, qc_graph_copy(after), "", "p y");
    test_expect(after, qc_graph_copy(before), "", "p y");
    test_expect(before, pooled("m = " POOL "(c)" QDQ("m", "p", "floor")), "", "p y");
    test_expect(before, pooled(QDQ("c", "d", "z") "m = " POOL "(d)" QDQ("m", "p", "floor")), "", "p y");
    test_expect(after, pooled(QDQ("c", "d", "floor") "p = " POOL "(d)"), "", "p y");
    test_expect(before, pooled("m = " POOL "(c)" QDQ("m", "p", "z")), "activation-changed@r", NULL);
}

static void a_range_is_a_relu_only_to_its_readers(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = pooled("r = Relu(c) t = Tanh(r) p = Add(t, r)");
    test_expect(model, pooled(QDQ("c", "a", "floor") QDQ("c", "b", "floor") "t = Tanh(a) p = Add(t, b)"), "",
                "r t p y");
    test_expect(model, pooled(QDQ("c", "a", "floor") "t = Tanh(a) p = Add(t, c)"), "activation-changed@r",
                NULL);
}

#define NARROW(top)                                                                                          \
    "low = Constant <value = int8 {-8}> () high = Constant <value = int8 {" top                              \
    "}> () t = Constant <value = "                                                                           \
    "float {0.9}> () q = QuantizeLinear(c, t, signed) n = Clip(q, low, high) p = DequantizeLinear(n, t, "    \
    "signed)"

static void a_clip_to_fewer_bits_is_part_of_its_quantizer(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = pooled("p = Identity(c)");
    assert_null(strstr(test_expect(model, pooled(NARROW("7")), "", NULL), "unpaired"));
    test_expect(model, pooled(NARROW("6")), "activation-changed@c", NULL);
}

static void a_transpose_may_move_past_a_residual(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,6,6,4] x, float[4,4,1,1] w, float[4,4] v) => (y) { s = Tanh(x) t = " FIRST
        "(s) c = Conv(t, w) u = " LAST "(c) m = MatMul(u, v) %s y = Softmax(r) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "b = " FIRST "(m) a = Add(b, t) r = " LAST "(a)");
    test_expect(model, test_seeded_graph(GRAPH, "r = Add(m, s)"), "", NULL);
    test_expect(model, test_seeded_graph(GRAPH, "r = Add(m, x)"), "@y", NULL);
}

#define TOKENS                                                                                               \
    "g (float[N,5,12] x, float[12,12] w, float[12] b, float[12,12] v, float[12] a) => (y) <int64[2] rows = " \
    "{-1, 12}, int64[3] back = {-1, 5, 12}, int64[4] heads = {-1, 5, 3, 4}, float two = {2}, float s = "     \
    "{0.03}, "                                                                                               \
    "int8 z = {3}> { %s t = Tanh(h) u = Reshape(t, back) %s y = Softmax(o) }"
#define AS_MATMULS "m = MatMul(x, w) l = Add(m, b) h = Reshape(l, heads)", "n = MatMul(u, v) o = Add(n, a)"
#define FIRST_GEMM(weight) "f = Reshape(x, rows) g = Gemm(f, " weight ", b) h = Reshape(g, heads)"
#define SECOND_GEMM "e = Reshape(u, rows) k = Gemm(e, v, a) o = Reshape(k, back)"

/* As onnx-simplifier writes a Linear over tokens, with neighbouring Reshapes merged. */
static void a_gemm_may_take_the_rows_of_a_matmul(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = test_seeded_graph(TOKENS, AS_MATMULS);
    g_autoptr(QcGraph) flat = test_seeded_graph(TOKENS, FIRST_GEMM("w"), SECOND_GEMM);
    test_expect(model, test_as_file(flat), "", "h t u o y");
    test_expect(flat, test_as_file(model), "", NULL);
    test_expect(model, test_seeded_graph(TOKENS, "big = Mul(w, two) " FIRST_GEMM("big"), SECOND_GEMM),
                "weight-factor@h", "h t u o y");
    test_expect(model, test_seeded_graph(TOKENS, "turned = Transpose(w) " FIRST_GEMM("turned"), SECOND_GEMM),
                "weight-layout@h", "h t u o y");
}

static void a_quantizer_after_a_reshape_splits_no_fusion(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = test_seeded_graph(TOKENS, AS_MATMULS);
    g_autoptr(QcGraph) candidate =
        test_seeded_graph(TOKENS, FIRST_GEMM("w"),
                          "e = Reshape(u, rows) q = QuantizeLinear(e, s, z) d = DequantizeLinear(q, s, z) k "
                          "= Gemm(d, v, a) o = Reshape(k, back)");
    g_autoptr(QcJob) job = test_twins_job(model, candidate, 0);
    g_autoptr(QcResult) result = qc_job_run(job, NULL, NULL);
    assert_int_equal(result->verdict, QC_VERDICT_PASS);
    for (guint i = 0; i < result->findings->len; i++)
        assert_string_not_equal(((const QcFinding *)result->findings->pdata[i])->cause, "fusion-missed");
}

#define LAYER_SCALE(layer, gain)                                                                             \
    test_seeded_graph("g (float[N,5,12] x, float[12,12] w, float[12] b, float[12] gain, float[12] other) "   \
                      "=> (y) <int64[2] rows = {-1, 12}, int64[3] back = {-1, 5, 12}, float two = {2}> { "   \
                      "big = Mul(w, two) " layer " s = Mul(l, " gain ") y = Add(s, x) }")

static void a_gain_may_follow_the_reshape_of_a_gemm(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = LAYER_SCALE("m = MatMul(x, w) l = Add(m, b)", "gain");
    test_expect(model, LAYER_SCALE("f = Reshape(x, rows) g = Gemm(f, w, b) l = Reshape(g, back)", "gain"), "",
                "l s y");
    test_expect(model, LAYER_SCALE("f = Reshape(x, rows) g = Gemm(f, big, b) l = Reshape(g, back)", "gain"),
                "weight-factor@l", "l s y");
}

/* ONNX Runtime folds the factor into a FusedMatMul. The mask then makes any scores look alike. */
static void a_factor_may_move_past_a_product(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,3,8] x) => (y) <float four = {4}, float quarter = {0.25}, float half = {0.5}, float "
        "lowest = {-3e38}, bool[3] hidden = {0, 0, 1}> { q = Tanh(x) k = Transpose <perm = [0,2,1]> (x) %s "
        "masked = Where(hidden, lowest, s) y = Softmax(masked) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "d = Div(q, four) s = MatMul(d, k)");
    test_expect(model, test_seeded_graph(GRAPH, "p = MatMul(q, k) s = Mul(p, quarter)"), "",
                "q k s masked y");
    g_autoptr(QcGraph) wrong = test_seeded_graph(GRAPH, "p = MatMul(q, k) s = Mul(p, half)");
    g_autoptr(QcJob) job = test_twins_job(model, wrong, 0);
    g_autoptr(QcResult) result = qc_job_run(job, NULL, NULL);
    assert_int_equal(result->verdict, QC_VERDICT_FAIL);
}

/* Adding 1 and taking it off rounds small elements by many times their own precision, as a fold in another
 * order does. */
static void a_computed_constant_may_be_folded_otherwise(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] = "g (float[N,40] x, float[40,40] a, float[40,40] b, float[40] c, float[40] d) "
                                "=> (y) <float one = {1}, float slip = {0.001}> { ab = Sub(a, b) cd = Sub(c, "
                                "d) %s m = MatMul(x, w) t = Tanh(m) y = Add(t, shift) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "w = Identity(ab) shift = Identity(cd)");
    test_expect(model,
                test_seeded_graph(GRAPH, "a1 = Add(a, one) b1 = Add(b, one) w = Sub(a1, b1) c1 = Add(c, one) "
                                         "d1 = Add(d, one) shift = Sub(c1, d1)"),
                "", NULL);
    test_expect(model, test_seeded_graph(GRAPH, "w = Add(ab, slip) shift = Identity(cd)"), "@m", NULL);
    test_expect(model, test_seeded_graph(GRAPH, "w = Identity(ab) shift = Add(cd, slip)"), "bias-mismatch@y",
                NULL);
}

static void folds_a_norm_that_only_the_candidate_keeps(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,3,6,6] x, " WEIGHTS ") => (y) <float[4] var = {4, 0.25, 9, 0.5}, int64[3] rows = {1, 2, "
        "3}> { root = Sqrt(var) f = Div(gain, root) fs = Unsqueeze(f, rows) "
        "w = Mul(w1, fs) off = Mul(b1, f) b = Sub(b1, off) %s y = Relu(n) }";
    static const char KEPT[] = "c = Conv(x, w1) n = BatchNormalization <epsilon = %g> (c, gain, b1, b1, var)";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "n = Conv(x, w, b)");
    g_autofree char *sound = g_strdup_printf(KEPT, 0.0), *faulty = g_strdup_printf(KEPT, 0.01);
    assert_null(strstr(test_expect(model, test_seeded_graph(GRAPH, sound), "", "y"), "rewritten"));
    test_expect(model, test_seeded_graph(GRAPH, faulty), "weight-factor@y", "y");
}

static void reads_a_weight_that_was_quantized_twice(G_GNUC_UNUSED void **state) {
    static const char GRAPH[] =
        "g (float[N,8] x, float[6,8] w) => (y) <float s = {0.01}, int8 z = {0}> { %s y = MatMul(x, t) }";
    g_autoptr(QcGraph) model = test_seeded_graph(GRAPH, "t = Transpose(w)");
    g_autoptr(QcGraph) candidate =
        test_seeded_graph(GRAPH, QDQ("w", "d", "z") "u = Transpose(d)" QDQ("u", "t", "z"));
    g_autoptr(QcJob) job = test_twins_job(model, candidate, 0);
    g_autoptr(QcResult) result = qc_job_run(job, NULL, NULL);
    assert_string_equal(test_errors(result), "");
    assert_int_equal(qc_result_tally(result).quantized, 1);
    assert_int_equal(result->unpaired_candidate_nodes, 0);
}

/* With each parameter's DequantizeLinear folded into a float constant. */
static QcGraph *with_float_parameters(const QcGraph *model) {
    g_autoptr(QcGraph) graph = test_quantized(model);
    for (int n = 0; n < graph->n_nodes; n++) {
        QcNode *node = graph->nodes[n];
        QcParameter parameter;
        for (int i = 1; qc_node_has(node, QC_OP_LAYER) && i < node->n_inputs; i++)
            if (qc_parameter_of(graph, node->inputs[i], &parameter))
                node->inputs[i] =
                    qc_graph_add_constant(graph, node->name, qc_parameter_real(&parameter, QC_F32));
    }
    return qc_graph_prune(graph);
}

static void finds_the_grid_of_folded_weights(G_GNUC_UNUSED void **state) {
    g_autoptr(QcGraph) model = pooled("p = Relu(c)"), faulty = qc_graph_copy(model);
    test_expect(model, with_float_parameters(model), "", "x p y");
    test_scale_slices(faulty, "w2", 0, 1.1);
    test_expect(model, with_float_parameters(faulty), "weight-factor@y", NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_integers_with_their_channels_last),
        cmocka_unit_test(names_faults_in_another_layout),
        cmocka_unit_test(reads_a_recording_in_the_layout_of_its_file),
        cmocka_unit_test(takes_channels_first_for_a_model_that_has_them_last),
        cmocka_unit_test(refuses_integers_that_have_no_scale),
        cmocka_unit_test(follows_a_relu_past_a_pool),
        cmocka_unit_test(a_range_is_a_relu_only_to_its_readers),
        cmocka_unit_test(a_clip_to_fewer_bits_is_part_of_its_quantizer),
        cmocka_unit_test(a_transpose_may_move_past_a_residual),
        cmocka_unit_test(a_gemm_may_take_the_rows_of_a_matmul),
        cmocka_unit_test(a_quantizer_after_a_reshape_splits_no_fusion),
        cmocka_unit_test(a_gain_may_follow_the_reshape_of_a_gemm),
        cmocka_unit_test(a_factor_may_move_past_a_product),
        cmocka_unit_test(a_computed_constant_may_be_folded_otherwise),
        cmocka_unit_test(folds_a_norm_that_only_the_candidate_keeps),
        cmocka_unit_test(reads_a_weight_that_was_quantized_twice),
        cmocka_unit_test(finds_the_grid_of_folded_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
